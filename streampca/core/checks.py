"""Turn what users pass into checked float64 rows: NaN is missing, and columns go by name."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from streampca.core import sparse
from streampca.core.arrays import Floats, Ints
from streampca.core.jit import LazyRowKernel, kernel

FLOAT64 = np.dtype(np.float64)
_FLOATS = (FLOAT64, np.dtype(np.float32))
_PLAIN_CELLS = {float, int, bool, type(None), np.float64}
# The largest magnitudes that leave room to sum squares.
LARGEST = {"float64": 1e150, "float32": 1e18}
# Blocks of this many cells stay in the second-level cache.
BLOCK_CELLS = 2**16


def as_row(x: Any) -> Floats:
    """One sample as a contiguous float64 vector, perhaps `x` itself. Sizes are not checked."""
    if isinstance(x, Mapping):
        raise TypeError("a row must be a list or array; streampca.adapters.river takes dicts")
    if sparse.is_sparse(x):
        return sparse.checked_row(x, 0, np.inf).dense()[0]
    cells = _as_array(x)
    if cells.ndim != 1:
        raise sparse.not_one_row(cells.shape)
    return _as_floats(cells[None], first_row=0)[0]


def check_rows(rows: Floats, width: int, largest: float, first_row: int = 0) -> None:
    """Raise unless `rows` has `width` columns (0 allows any) and no value beyond `largest`."""
    if rows.shape[1] == 0:
        raise ValueError(f"row {first_row} has no columns")
    if width and rows.shape[1] != width:
        raise ValueError(f"row {first_row} has {rows.shape[1]} columns, but {width} are expected")
    if _count_beyond(rows.ravel(), largest):
        row = next(t for t in range(len(rows)) if _count_beyond(rows[t], largest))
        column = np.argmax(np.abs(rows[row], dtype=FLOAT64) > largest)
        place = f"row {first_row + row}, column {column}"
        raise sparse.too_large(place, rows[row, column], largest)


class Batch:
    """Rows from an array, memmap, list, data frame or sparse matrix, converted block by block.

    `order` says which of the source's columns to take, in turn.
    """

    def __init__(self, source: Any, order: Ints | None = None) -> None:
        if hasattr(source, "tocsr"):
            source = source.tocsr()
        elif not hasattr(source, "shape") and hasattr(source, "__array__"):
            source = np.asarray(source)
        if hasattr(source, "shape"):
            shape = tuple(source.shape)
        elif isinstance(source, Sequence) and not isinstance(source, str | bytes):
            source = source if isinstance(source, list | tuple) else list(source)
            shape = (len(source), *_as_array(source[0]).shape) if source else (0,)
        else:
            raise TypeError(f"rows must be an array or a list, not {type(source).__name__}")
        if len(shape) != 2 and shape != (0,):
            raise ValueError(
                f"rows must be two-dimensional, but these have shape {shape}; "
                "the methods that end in _one take a single row"
            )
        self.source, self._order = source, order
        self._cells_of = _converter(source)
        self.n_rows, self.width = shape[0], shape[-1]

    def blocks(
        self, keep_float32: bool = False, fewest_rows: int = 1
    ) -> Iterator[tuple[int, Floats]]:
        """Yield each block, read-only and contiguous, with the number of its first row."""
        step = max(fewest_rows, BLOCK_CELLS // max(1, self.width))
        for start in range(0, self.n_rows, step):
            part = getattr(self.source, "iloc", self.source)[start : start + step]
            if keep_float32 and type(part) is np.ndarray and part.dtype == np.float32:
                yield start, read_only(np.ascontiguousarray(part))
                continue
            cells = (
                self._stack(part, start) if isinstance(part, list | tuple) else self._cells_of(part)
            )
            if self._order is not None:
                cells = cells[:, self._order]
            yield start, read_only(_as_floats(cells, start))

    def is_viewed(self) -> bool:
        """Whether the blocks are views of the source, and so cost no memory."""
        whole = self.source
        return type(whole) is np.ndarray and whole.dtype is FLOAT64 and whole.flags.c_contiguous

    def check(self, width: int, largest: float) -> None:
        """Look at every row, so that a bad one is found before any is learned."""
        whole = self.source
        is_plain = type(whole) is np.ndarray and whole.dtype in _FLOATS and whole.flags.carray
        if is_plain and len(whole):
            check_rows(read_only(whole), width, largest)  # in one call, which frees the GIL
        elif sparse.is_sparse(whole):
            sparse.checked_rows(whole, width, largest)
        else:
            for start, rows in self.blocks():
                check_rows(rows, width, largest, start)

    def _stack(self, rows: Sequence[Any], start: int) -> np.ndarray:
        arrays = [_as_array(row) for row in rows]
        for number, array in enumerate(arrays, start):
            if array.shape != (self.width,):
                raise ValueError(
                    f"row {number} has shape {array.shape}, but {self.width} columns are expected"
                )
        return np.concatenate([_as_floats(a[None], n) for n, a in enumerate(arrays, start)])


def _converter(source: Any) -> Callable[[Any], np.ndarray]:
    """What turns some of the source's rows into an array, with each cell still of its own kind."""
    if hasattr(source, "toarray"):
        return lambda part: part.toarray()
    if hasattr(source, "iloc"):
        return _from_pandas
    if hasattr(source, "iter_rows") and any(kind.is_temporal() for kind in source.dtypes):
        return lambda part: np.array(part.rows(), object)  # polars would cast dates to numbers
    if hasattr(source, "itercolumns"):  # Arrow has no common type for dates and numbers
        return lambda part: _side_by_side([np.asarray(column) for column in part.itercolumns()])
    return _as_array


def _from_pandas(frame: Any) -> np.ndarray:
    """`np.asarray` would make objects of all cells for one bool or nullable column."""
    kinds = list(frame.dtypes)
    is_numeric = np.array([kind.kind in "biuf" for kind in kinds], bool)
    if is_numeric.all():
        blank = {} if all(isinstance(kind, np.dtype) for kind in kinds) else {"na_value": np.nan}
        return frame.to_numpy(FLOAT64, **blank)
    cells = np.empty(frame.shape)
    try:
        cells[:, ~is_numeric] = _as_floats(frame.iloc[:, ~is_numeric].to_numpy(object), 0)
    except TypeError:  # the caller knows the cell's row and column
        return frame.to_numpy(object)
    cells[:, is_numeric] = _from_pandas(frame.iloc[:, is_numeric])
    return cells


def _side_by_side(columns: list[np.ndarray]) -> np.ndarray:
    if all(column.dtype.kind in "biuf" for column in columns):
        return np.column_stack(columns)
    return np.column_stack([np.fromiter(column, object) for column in columns])


def read_only(rows: Floats) -> Floats:
    """A view that cannot be written. Kernels then compile once, for memmaps too."""
    view = rows.view()
    view.setflags(write=False)
    return view


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return values
    try:
        cells = np.asarray(values)
    except ValueError:  # ragged
        return np.fromiter(values, dtype=object)
    # Beside one text cell numpy would make text of them all, and hide which it was.
    return cells if cells.dtype.kind in "biufOmM" else np.asarray(values, dtype=object)


def _as_floats(cells: np.ndarray, first_row: int) -> Floats:
    if type(cells) is not np.ndarray and isinstance(cells, np.ma.MaskedArray):
        kind = FLOAT64 if cells.dtype.kind in "biuf" else object
        cells = np.ma.filled(cells.astype(kind), np.nan)
    if cells.dtype.kind in "biuf":
        return np.ascontiguousarray(cells, dtype=FLOAT64)
    if cells.dtype.kind == "c" and cells.imag.any():
        # Point at the cell that made the array complex, not at the first one.
        cells = np.where(cells.imag == 0, cells.real.astype(object), cells.astype(object))
    if cells.dtype.kind == "O" and set(map(type, cells.flat)) <= _PLAIN_CELLS:
        with suppress(OverflowError):  # the loop below makes infinity of a huge whole number
            return cells.astype(FLOAT64, order="C")
    floats = np.empty(cells.shape)
    for (row, column), cell in np.ndenumerate(cells):
        floats[row, column] = _as_float(cell, first_row + row, column)
    return floats


def _as_float(cell: Any, row: int, column: int) -> float:
    if cell is None or type(cell).__name__ in ("MaskedConstant", "NAType"):
        return np.nan
    if not isinstance(cell, Real | Decimal | np.bool_) or isinstance(cell, np.timedelta64):
        raise TypeError(f"row {row}, column {column}: {cell!r:.40} is not a real number")
    try:
        return float(cell)
    except OverflowError:
        return np.inf


def _beyond(cells: Floats, largest: float) -> int:
    count = 0
    for i in range(len(cells)):
        count += abs(cells[i]) > largest
    return count


# How many cells pass `largest`: in a block of either float type, and in one float64 row.
_count_beyond, beyond_in_row = kernel(_beyond), LazyRowKernel(_beyond)


def names_of(rows: Any) -> list[str] | None:
    """The column names of a pandas, polars or Arrow table, or the index of a pandas Series.

    Labels that are all numbers or times are no names: they number the columns of a plain array,
    or the moments of a signal.
    """
    if isinstance(rows, np.ndarray | list | tuple):
        return None
    if hasattr(rows, "iloc"):
        labels = rows.axes[-1].tolist()
    else:
        labels = getattr(rows, "column_names", None) or getattr(rows, "columns", ())
    if any(isinstance(label, str | tuple) for label in labels):
        return list(map(str, labels))
    return None


def column_order(given: list[str], known: Sequence[str], width: int) -> Ints | None:
    """Where each of a model's `width` columns stands in `given`; None if they are in order.

    Only the first columns may be `known`. Those that are not take the new names as they come.
    """
    if given[: len(known)] == known and len(given) == width:
        return None
    for names in (given, known):
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"columns cannot be matched by name: {_listed(repeated)} repeated")
    places, learned = {name: place for place, name in enumerate(given)}, set(known)
    absent = [name for name in known if name not in places]
    new = [name for name in given if name not in learned]
    faults = [f"{_listed(absent)} missing"] if absent else []
    if len(known) + len(new) > width:
        faults.append(f"{_listed(new)} unknown")
    if faults:
        raise ValueError(f"columns are matched by name, and {'; '.join(faults)}")
    return np.array([places[name] for name in (*known, *new)])


def _listed(names: list[str], most: int = 5) -> str:
    shown = ", ".join(f"{name!r:.60}" for name in names[:most])
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return f"{shown}{more} {'is' if len(names) == 1 else 'are'}"
