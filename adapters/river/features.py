"""Turn dicts and data frames into checked rows, matching features by name."""

import re
from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping
from decimal import Decimal
from itertools import filterfalse
from math import hypot, nan
from numbers import Real
from operator import itemgetter
from struct import Struct
from typing import Any

import numpy as np
from river.utils import dataframe
from scipy import sparse

from streampca.core.arrays import Floats
from streampca.core.sparse import SparseRow

Values = Mapping[Hashable, float]

# Up to this share of their features, samples are sparse: they leave out what is zero.
SPARSE = 0.35
_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.uint8})
_FILLS = {"missing": nan, "zero": 0.0}
_DIGITS = re.compile(r"(\d+)")


class Features:
    """Gives each feature a column, and the value that it has in a sample that lacks it.

    Args:
        largest: The greatest magnitude that the model takes.

    Attributes:
        columns: Each feature's column, in their order.
        is_sparse: Whether the model is given sparse rows. Every fill is then zero.
        last_learned: The row of the latest sample that had every feature.
    """

    def __init__(self, largest: float) -> None:
        self.largest = largest
        self.columns: dict[Hashable, int] = {}
        self.fills = array("d")
        self.is_sparse = False
        self.last_learned: Floats | None = None
        self._drop_scratch()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._drop_scratch()

    def _drop_scratch(self) -> None:
        self._getter: Callable[[Any], tuple[Any, ...]] | None = None
        self._latest: tuple[tuple[Any, ...], Floats | None] = (), None
        self._latest_sparse: tuple[Values, SparseRow | None] = {}, None

    def new_among(self, names: Iterable[Hashable]) -> list[Hashable]:
        """Those without a column, sorted so that the order of a dict's keys cannot matter."""
        new = list(filterfalse(self.columns.__contains__, names))
        if len(new) > 1:
            new.sort(key=_natural_order)
        return new

    def extend(self, names: list[Hashable], absent: str) -> None:
        """Add columns, at a cost that does not grow with those there are."""
        for name in names:
            self.columns[name] = len(self.columns)
        self.fills.extend([_FILLS[absent]] * len(names))
        self.is_sparse &= absent == "zero"
        self._drop_scratch()

    def refill(self, absent: Callable[[Hashable], str]) -> None:
        """Change what each feature stands for when absent."""
        meanings = [absent(name) for name in self.columns]
        self.fills = array("d", [_FILLS[meaning] for meaning in meanings])
        self.is_sparse &= "missing" not in meanings

    def is_filled_by(self, absent: Callable[[Hashable], str]) -> bool:
        each = zip(self.columns, self.fills, strict=True)
        return all((fill == 0) == (absent(name) == "zero") for name, fill in each)

    def whole_row(self, x: Mapping[Any, Any]) -> Floats | None:
        """The quick way to a row: None unless `x` has a good number for just these features.

        A sample is usually read and then learned, so the latest row is kept. Do not change it.
        """
        # A subclass of dict, such as Counter, might make up the values that it lacks.
        if type(x) is not dict or len(x) != len(self.columns):
            return None
        if (getter := self._getter) is None:
            if len(x) < 2:  # an itemgetter of one name would not return a tuple
                return None
            getter = self._getter = itemgetter(*self.columns)
            self._pack_into: Callable[..., None] = Struct(f"{len(x)}d").pack_into
        latest_values, row = self._latest
        try:
            values = getter(x)
            if values == latest_values:
                return row
            # Adding is the quickest test that Python's numbers are real, but is slow for numpy's.
            is_real = type(values[0]) is float and type(sum(values)) is float
            if not (is_real or _PLAIN_NUMBERS.issuperset(map(type, values))):
                return None
            if not hypot(*values) < self.largest:
                return None
        except (KeyError, TypeError, ValueError, OverflowError):
            return None
        row = np.empty(len(values))
        self._pack_into(row, 0, *values)
        self._latest = values, row
        return row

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
        return {name: _number(value, self.largest, name) for name, value in x.items()}

    def row(self, x: Mapping[Any, Any]) -> Floats:
        """Any sample as a row. A feature without a column is checked, and left out."""
        row = self.whole_row(x)
        return self.filled(self.checked(x)) if row is None else row

    def filled(self, sample: Values) -> Floats:
        """A checked sample as a row."""
        row, columns = np.array(self.fills), self.columns
        for name, value in sample.items():
            if (column := columns.get(name)) is not None:
                row[column] = value
        return row

    def sparse_row(self, x: Mapping[Any, Any]) -> SparseRow:
        """Any sample as a row whose other cells are zero. The latest is kept: do not change it."""
        latest, row = self._latest_sparse
        if (
            row
            and type(x) is dict
            and _PLAIN_NUMBERS.issuperset(map(type, x.values()))
            and x == latest
        ):
            return row
        sample, columns = self.checked(x), self.columns
        if not sample.keys() <= columns.keys():
            sample = {name: value for name, value in sample.items() if name in columns}
        return self.listed(sample)

    def listed(self, sample: Values) -> SparseRow:
        """A checked sample of known features as a sparse row."""
        indices = np.fromiter(map(self.columns.__getitem__, sample), np.int64, len(sample))
        row = SparseRow(
            indices, np.fromiter(sample.values(), float, len(sample)), len(self.columns)
        )
        self._latest_sparse = {**sample}, row
        return row


class Table:
    """A data frame's checked cells. Those of a sparse pandas frame stay sparse."""

    def __init__(self, X: Any, largest: float) -> None:
        self.frame = dataframe.into_frame(X)
        self.names = self.frame.columns
        self.cells = _sparse_cells(X)
        if self.cells is None:
            self.cells = _dense_cells(self.frame, largest)
        values = self.cells.data if sparse.issparse(self.cells) else self.cells
        if (values > largest).any() or (values < -largest).any():
            row, column = (int(places[0]) for places in (abs(self.cells) > largest).nonzero())
            _number(self.cells[row, column], largest, self.names[column], row)

    def __len__(self) -> int:
        return self.cells.shape[0]

    def samples(self, rows: slice) -> list[Values]:
        return [dict(zip(self.names, row, strict=True)) for row in self.dense(rows).tolist()]

    def dense(self, rows: slice) -> Floats:
        return self.cells[rows].toarray() if sparse.issparse(self.cells) else self.cells[rows]

    def is_encoded(self) -> bool:
        """Whether it is what an encoder writes: sparse, or mostly zeros and otherwise positive."""
        if sparse.issparse(self.cells):
            return True
        n_positive = int(np.count_nonzero(self.cells > 0))
        return (
            len(self) > 1 and 0 < n_positive <= SPARSE * self.cells.size and self.cells.min() == 0
        )

    def greatest(self) -> Values:
        """The largest value in each column. A 1 is an int if the column holds those."""
        tops = self.cells.max(axis=0)
        tops = np.ravel(tops.toarray() if sparse.issparse(tops) else tops).tolist()
        native = self.frame.to_native()
        if hasattr(native, "iloc"):
            are_whole = [kind.kind in "biu" for kind in native.dtypes]
        else:
            are_whole = [not kind.is_float() for kind in self.frame.schema.values()]
        each = zip(self.names, tops, are_whole, strict=True)
        return {name: 1 if is_whole and top == 1 else top for name, top, is_whole in each}


class TableRows:
    """A table with the model's columns, which the core slices into blocks of rows."""

    def __init__(self, table: Table, features: Features) -> None:
        self.table, columns = table, features.columns
        self._sources = [i for i, name in enumerate(table.names) if name in columns]
        self._targets = [columns[table.names[i]] for i in self._sources]
        self._fills = np.array(features.fills)
        self.shape = len(table), len(columns)

    def __getitem__(self, rows: slice) -> Floats:
        cells = self.table.dense(rows)
        block = np.tile(self._fills, (len(cells), 1))
        block[:, self._targets] = cells[:, self._sources]
        return block

    def as_sparse(self) -> Any:
        """All the rows, with zero for every feature that the table lacks."""
        cells = sparse.csr_array(self.table.cells)[:, self._sources]
        indices = np.array(self._targets, np.int64)[cells.indices]
        return sparse.csr_array((cells.data, indices, cells.indptr), shape=self.shape)


def _natural_order(name: Hashable) -> tuple[list[Any], str]:
    """Puts "x2" before "x10", so that numbered pixels keep their places."""
    text = repr(str(name) if isinstance(name, str) else name)
    if type(name) is str and name.isalpha():  # a word, which a stream of texts brings all the time
        return [text], text
    pieces: list[Any] = _DIGITS.split(text)
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, text


def _sparse_cells(X: Any) -> Any:
    """The matrix of a pandas frame whose columns all leave out zeros, as river's encoders' do."""
    kinds = set(X.dtypes) if hasattr(X, "iloc") else ()
    if kinds and all(k.kind in "biuf" and getattr(k, "fill_value", 1) == 0 for k in kinds):
        return sparse.csr_array(X.sparse.to_coo(), dtype=float)
    return None


def _dense_cells(frame: Any, largest: float) -> Floats:
    if all(kind.is_numeric() for kind in frame.schema.values()):
        return dataframe.to_numpy(frame).reshape(frame.shape)
    # Converting it whole would parse text, and make numbers of dates.
    return np.column_stack([_column(series, largest) for series in frame.iter_columns()])


def _column(series: Any, largest: float) -> Floats:
    values, name = series.to_numpy(), series.name
    if values.dtype.kind in "biuf":
        return values.astype(float)
    return np.array([_number(v, largest, name, row) for row, v in enumerate(series.to_list())])


def _number(value: Any, largest: float, name: Hashable, row: int | None = None) -> float:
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
