"""Turn dicts into checked rows, matching features by name."""

import re
import struct
from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping
from decimal import Decimal
from functools import partial
from itertools import filterfalse
from math import hypot, nan
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.record import Fields, Record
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
        last_learned: The values of the latest sample learned that had every feature.
        values: Those in the latest `whole_row`.
    """

    def __init__(self, largest: float) -> None:
        self.largest = largest
        self.columns: dict[Hashable, int] = {}
        self.fills = array("d")
        self.is_sparse = False
        self.last_learned: Any = None
        self._drop_scratch()

    def record(self) -> Record:
        return {
            "keys": list(self.columns),
            "is_zero_when_absent": np.array(self.fills) == 0,
            "is_sparse": self.is_sparse,
            "last_whole_row": None
            if self.last_learned is None
            else np.array(self.last_learned, float),
        }

    def restore(self, saved: Fields, n_features: int) -> None:
        keys = saved.value("keys", list)
        self.columns = {key: column for column, key in enumerate(keys)}
        saved.require(len(keys) == len(self.columns) == n_features, "keys", "must name each column")
        is_zero = saved.flags("is_zero_when_absent", (n_features,))
        self.fills = array("d", np.where(is_zero, 0.0, nan).tobytes())
        self.is_sparse = saved.flag("is_sparse")
        if saved.has("last_whole_row"):
            widths = range(n_features + 1)
            self.last_learned = saved.floats("last_whole_row", (widths,), missing=True)

    def _drop_scratch(self) -> None:
        self._getter: Callable[[Any], tuple[Any, ...]] | None = None
        self._blank: dict[Hashable, float] = {}
        self.values: tuple[Any, ...] = ()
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
        self._drop_scratch()

    def is_filled_by(self, absent: Callable[[Hashable], str]) -> bool:
        each = zip(self.columns, self.fills, strict=True)
        return all((fill == 0) == (absent(name) == "zero") for name, fill in each)

    def whole_row(self, x: Mapping[Any, Any]) -> Floats | None:
        """The quick way to a row: None unless `x` has a good number or NaN for just these features.

        The row is always the same array: do not keep or change it. A sample is usually read and
        then learned, and the second time it is already there.
        """
        # A subclass of dict, such as Counter, might make up the values that it lacks.
        if type(x) is not dict or len(x) != len(self.columns):
            return None
        if (getter := self._getter) is None:
            # An itemgetter of one name would not return a tuple.
            if len(x) < 2 or self.is_sparse:
                return None
            self._row = np.empty(len(x))
            self._fill_row = partial(struct.Struct(f"{len(x)}d").pack_into, self._row.data, 0)
            getter = self._getter = itemgetter(*self.columns)
        try:
            values = getter(x)
            if values == self.values:
                return self._row
            # Adding is the quickest test that Python's numbers are real, but is slow for numpy's.
            is_real = type(values[0]) is float and type(sum(values)) is float
            if not (is_real or _PLAIN_NUMBERS.issuperset(map(type, values))):
                return None
            self.values = ()
            self._fill_row(*values)
        except (KeyError, TypeError, ValueError, OverflowError, struct.error):
            return None
        # The length is NaN if a cell is, and only then are the cells looked at.
        if not hypot(*values) < self.largest and np.fmax.reduce(abs(self._row)) > self.largest:
            return None
        self.values = values
        return self._row

    def known_row(self, x: Mapping[Any, Any]) -> Floats | None:
        """As `whole_row`, for a sample that may lack some features."""
        if type(x) is dict and len(x) < len(self.columns) < 4 * len(x) and not self.is_sparse:
            self._blank = self._blank or dict(zip(self.columns, self.fills, strict=True))
            return self.whole_row(self._blank | x)
        return self.whole_row(x)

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

    def row(self, x: Mapping[Any, Any]) -> Floats:
        """Any sample as a row. A feature without a column is checked, and left out."""
        if (row := self.whole_row(x)) is None:
            row = self.known_row(x)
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


def _natural_order(name: Hashable) -> tuple[list[Any], str]:
    """Puts "x2" before "x10", so that numbered pixels keep their places."""
    text = repr(str(name) if isinstance(name, str) else name)
    if type(name) is str and name.isalpha():  # a word, which a stream of texts brings all the time
        return [text], text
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
