"""Turn dicts and data frames into checked rows, matching features by name."""

import re
import struct
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from decimal import Decimal
from functools import partial
from itertools import filterfalse
from math import hypot, inf, nan
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np
from river.utils import dataframe
from scipy import sparse

from streampca.adapters.river.absent_keys import SPARSE, Absence, Values
from streampca.adapters.river.clipping import Bounds
from streampca.core.arrays import Floats
from streampca.core.record import Fields, Record
from streampca.core.sparse import SparseRow

_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.uint8})
_DIGITS = re.compile(r"(\d+)")


class Features:
    """Gives each feature a column, and the value that it has in a sample that lacks it.

    Attributes:
        largest: The greatest magnitude that the model takes.
        columns: Each feature's column, in their order.
        is_sparse: Whether the model is given sparse rows. Every fill is then zero.
        bounds: Those that a transform holds the features within, if it clips.
    """

    def __init__(self, largest: float, absence: Absence) -> None:
        self.largest, self.absence, self.is_sparse = largest, absence, False
        self.columns: dict[Hashable, int] = {}
        self.fills = array("d")
        self.bounds: Bounds | None = None
        self.learned_row: Any = None  # the latest that the bounds took in, and so would not clip
        self._getter: Callable[[Any], tuple[Any, ...]] | None = None

    def record(self) -> Record:
        usual, counts, largest_count = self.absence
        return {
            "keys": list(self.columns),
            "absent": usual,
            "counts": sorted(counts, key=repr),
            "largest_count": largest_count,
            "is_sparse": self.is_sparse,
            "bounds": self.bounds and self.bounds.record(),
        }

    def restore(self, saved: Fields, n_rows: int, n_features: int) -> None:
        usual, counts = saved.choice("absent", ("zero", "missing")), saved.value("counts", list)
        self.absence = Absence(usual, frozenset(counts), saved.choice("largest_count", (0, 1, inf)))
        self.is_sparse = saved.flag("is_sparse")
        self.extend(keys := saved.value("keys", list))
        saved.require(len(keys) == len(self.columns) == n_features, "keys", "must name each column")
        if saved.has("bounds") and self.bounds:
            self.bounds.restore(saved.part("bounds"), n_rows, n_features)

    def new_among(self, names: Iterable[Hashable]) -> list[Hashable]:
        """Those without a column, sorted so that the order of a dict's keys cannot matter."""
        new = list(filterfalse(self.columns.__contains__, names))
        return sorted(new, key=_natural_order) if len(new) > 1 else new

    def extend(self, names: list[Hashable], past: str = "missing") -> None:
        """Add columns, at a cost that does not grow with those there are."""
        for name in names:
            self.columns[name] = len(self.columns)
            self.fills.append(0.0 if self.absence.is_zero(name) else nan)
        if self.bounds:
            self.bounds.widen(len(self.columns), past)
        self._getter = None

    def refill(self, absence: Absence) -> None:
        """Change what each feature stands for when absent."""
        if absence != self.absence:
            self.absence, self._getter = absence, None
            self.fills = array("d", [0.0 if absence.is_zero(k) else nan for k in self.columns])
            self.is_sparse &= absence.usual == "zero"

    def quick_row(self, x: Mapping[Any, Any]) -> Floats | None:
        """A row, or None unless `x` has good numbers or NaN, for most features and no others.

        The row is always the same array: do not keep or change it. A sample is usually read and
        then learned, and the second time it is already there.
        """
        width = len(self.columns)
        # A subclass of dict, such as Counter, might make up the values that it lacks.
        if type(x) is not dict or self.is_sparse or 4 * len(x) <= width:
            return None
        if (getter := self._getter) is None:
            if width < 2:  # an itemgetter of one name would not return a tuple
                return None
            self._row, self._values = np.empty(width), tuple[Any, ...]()
            self._fill_row = partial(struct.Struct(f"{width}d").pack_into, self._row.data, 0)
            self._blank = dict(zip(self.columns, self.fills, strict=True))
            getter = self._getter = itemgetter(*self.columns)
        if len(x) != width and len(x := self._blank | x) != width:
            return None
        try:
            values = getter(x)
            if values == self._values:
                return self._row
            # Adding is the quickest test that Python's numbers are real, but is slow for numpy's.
            if not (type(values[0]) is float and type(size := sum(values)) is float):
                if not _PLAIN_NUMBERS.issuperset(map(type, values)):
                    return None
                size = hypot(*values)
            self._values, self.learned_row = (), None
            self._fill_row(*values)
        except (KeyError, TypeError, ValueError, OverflowError, struct.error):
            return None
        # Huge values that cancel in the sum are left for the model to refuse.
        if not abs(size) < self.largest and np.fmax.reduce(abs(self._row)) > self.largest:
            return None
        self._values = values
        return self._row

    def row(self, x: Mapping[Any, Any]) -> Any:
        """Any sample as a row. A feature without a column is checked, and left out."""
        row = self.quick_row(x)
        return self.row_of(self.checked(x)) if row is None else row

    def checked(self, x: Any) -> Values:
        """A sample as a dict of plain numbers, with NaN for a blank. It may be `x` itself."""
        if not hasattr(x, "items"):
            raise TypeError(
                f"a sample must be a dict of features, not {type(x).__name__}; "
                "the models in streampca itself take arrays"
            )
        if type(x) is dict and _PLAIN_NUMBERS.issuperset(map(type, x.values())):
            try:
                if hypot(*x.values()) < self.largest:
                    return x
            except OverflowError:
                pass
        return {name: checked_number(value, self.largest, name) for name, value in x.items()}

    def row_of(self, sample: Values) -> Any:
        """A checked sample as a row, dense or sparse."""
        columns = self.columns
        if self.is_sparse:
            if not sample.keys() <= columns.keys():
                sample = {name: value for name, value in sample.items() if name in columns}
            indices = np.fromiter(map(columns.__getitem__, sample), np.int64, len(sample))
            return SparseRow(indices, np.fromiter(sample.values(), float), len(columns))
        row = self.fills[:]
        for name, value in sample.items():
            if name in columns:
                row[columns[name]] = value
        return np.frombuffer(row)


class Table:
    """A data frame's checked cells. Iterating gives its columns' names, as a sample does."""

    def __init__(self, X: Any, largest: float) -> None:
        self.frame = dataframe.into_frame(X)
        self.names, self.n_rows = self.frame.columns, len(self.frame)
        self.cells = _cells(self.frame, largest)
        values = self.cells.data if sparse.issparse(self.cells) else self.cells
        if (values > largest).any() or (values < -largest).any():
            row, column = (int(places[0]) for places in (abs(self.cells) > largest).nonzero())
            checked_number(self.cells[row, column], largest, self.names[column], row)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.names)

    def samples(self, most: int) -> list[Values]:
        return [dict(zip(self, row, strict=True)) for row in self.dense(slice(most)).tolist()]

    def dense(self, rows: slice) -> Floats:
        return self.cells[rows].toarray() if sparse.issparse(self.cells) else self.cells[rows]

    def is_encoded(self) -> bool:
        """Whether it is what an encoder writes: sparse, or mostly zeros and otherwise positive."""
        if sparse.issparse(self.cells):
            return True
        is_mostly_zero = 0 < int((self.cells > 0).sum()) <= SPARSE * self.cells.size
        return self.n_rows > 1 and is_mostly_zero and self.cells.min() == 0

    def greatest(self) -> Values:
        """The largest value in each column. A 1 is an int unless the column holds floats."""
        tops = self.cells.max(axis=0)
        tops = np.ravel(tops.toarray() if sparse.issparse(tops) else tops).tolist()
        each = zip(self.frame.schema.items(), tops, strict=True)
        return {name: 1 if top == 1 and not kind.is_float() else top for (name, kind), top in each}

    def rows(self, features: Features) -> Any:
        """The rows with the model's columns."""
        rows = _Rows(self, features)
        return rows.as_sparse() if features.is_sparse else rows


class _Rows:
    """The core slices these into blocks, so a wide model never needs all its rows at once."""

    def __init__(self, table: Table, features: Features) -> None:
        self._table, columns = table, features.columns
        self._sources = [i for i, name in enumerate(table) if name in columns]
        self._targets = [columns[table.names[i]] for i in self._sources]
        self._fills = np.array(features.fills)
        self.shape = table.n_rows, len(columns)

    def __getitem__(self, rows: slice) -> Floats:
        cells = self._table.dense(rows)
        block = np.tile(self._fills, (len(cells), 1))
        block[:, self._targets] = cells[:, self._sources]
        return block

    def as_sparse(self) -> Any:
        cells = sparse.csr_array(self._table.cells)[:, self._sources]
        indices = np.array(self._targets, np.int64)[cells.indices]
        return sparse.csr_array((cells.data, indices, cells.indptr), shape=self.shape)


def _cells(frame: Any, largest: float) -> Any:
    """A pandas frame whose columns all leave out zeros, as river's encoders' do, stays sparse."""
    kinds = set(native.dtypes) if hasattr(native := frame.to_native(), "iloc") else ()
    if kinds and all(k.kind in "biuf" and getattr(k, "fill_value", 1) == 0 for k in kinds):
        return sparse.csr_array(native.sparse.to_coo(), dtype=float)
    if all(kind.is_numeric() for kind in frame.schema.values()):
        return dataframe.to_numpy(frame).reshape(frame.shape)
    # Converting it whole would parse text, and make numbers of dates.
    return np.column_stack([_column(series, largest) for series in frame.iter_columns()])


def _column(series: Any, largest: float) -> Any:
    if (values := series.to_numpy()).dtype.kind in "biuf":
        return values.astype(float)
    cells = enumerate(series.to_list())
    return [float(checked_number(value, largest, series.name, row)) for row, value in cells]


def _natural_order(name: Hashable) -> tuple[list[Any], str]:
    """Puts "x2" before "x10", so that numbered pixels keep their places."""
    text = repr(str(name) if isinstance(name, str) else name)
    pieces: list[Any] = _DIGITS.split(text)
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, text


def checked_number(value: Any, largest: float, name: Hashable, row: int | None = None) -> float:
    if type(value) in (float, int) and not abs(value) > largest:
        return value
    if value is None or type(value).__name__ in ("MaskedConstant", "NAType"):
        return nan
    where = f"feature {name!r}" if row is None else f"row {row}, feature {name!r}"
    if not isinstance(value, Real | Decimal | np.bool_) or isinstance(value, np.timedelta64):
        raise TypeError(
            f"{where} is {value!r:.40}, which is not a real number: encode it first, with "
            f"preprocessing.OneHotEncoder, or leave it out, with compose.Discard({name!r})"
        )
    if value == value and abs(value if isinstance(value, int) else float(value)) > largest:
        raise ValueError(
            f"{where} is too large: values must be finite and within ±{largest:g} "
            "(use None or NaN for a missing value)"
        )
    return float(value)
