"""Turn dicts and data frames into checked rows, matching features by name."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from decimal import Decimal
from math import hypot, nan
from numbers import Real
from operator import itemgetter
from struct import Struct
from typing import Any

import numpy as np
from river.utils import dataframe

from streampca.core.arrays import Floats

_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.uint8})


class Features:
    """Gives each feature a column. Never changes: `including` copies.

    Args:
        names: The features, in the order of their columns.
        absent: What stands for a feature that a sample lacks: NaN or 0.
        largest: The greatest magnitude that the model takes.
    """

    def __init__(self, names: Iterable[Hashable], absent: float, largest: float) -> None:
        self.names = tuple(names)
        self.absent = absent
        self.largest = largest
        self.columns = {name: column for column, name in enumerate(self.names)}
        # An itemgetter of one name would not return a tuple.
        self._values = itemgetter(*self.names) if len(self.names) > 1 else None
        self._pack_into: Callable[..., None] = Struct(f"{len(self.names)}d").pack_into
        self._latest: tuple[tuple[Any, ...], Floats | None] = (), None

    def __reduce__(self) -> tuple[Any, ...]:
        return Features, (self.names, self.absent, self.largest)

    def including(self, names: Iterable[Hashable], limit: int) -> "Features":
        """These features followed by any new ones in `names`; `self` if there are none."""
        # Sorted, so that the order of a dict's keys cannot matter.
        new = sorted((name for name in names if name not in self.columns), key=_natural_order)
        room = limit - len(self.names)
        if len(new) > room:
            raise ValueError(
                f"feature {new[room]!r} passes the limit of max_features={limit}: raise it, "
                "or bound the features first, with preprocessing.FeatureHasher or compose.Select"
            )
        return Features([*self.names, *new], self.absent, self.largest) if new else self

    def whole_row(self, x: Mapping[Any, Any]) -> Floats | None:
        """The quick way to a row: None unless `x` has a good number for just these features.

        A sample is usually read and then learned, so the latest row is kept. Do not change it.
        """
        # A subclass of dict, such as Counter, might make up the values that it lacks.
        if type(x) is not dict or len(x) != len(self.names) or self._values is None:
            return None
        latest_values, row = self._latest
        try:
            values = self._values(x)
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

    def row(self, x: Mapping[Any, Any]) -> Floats:
        """Any sample as a row. A feature without a column is checked, and left out."""
        if (row := self.whole_row(x)) is not None:
            return row
        row = np.full(len(self.names), self.absent)
        for name, value in named(x).items():
            if type(value) is not float or abs(value) > self.largest:
                value = _number(value, self.largest, f"feature {name!r}", name)
            if (column := self.columns.get(name)) is not None:
                row[column] = value
        return row


class FrameRows:
    """A data frame's checked cells, which the core slices into rows with the model's columns."""

    def __init__(self, frame: Any, features: Features) -> None:
        names = frame.columns
        self._cells = _cells(frame, features.largest)
        self._sources = [i for i, name in enumerate(names) if name in features.columns]
        self._targets = [features.columns[names[i]] for i in self._sources]
        self._absent = features.absent
        self.shape = len(frame), len(features.names)

    def __getitem__(self, rows: slice) -> Floats:
        cells = self._cells[rows]
        block = np.full((len(cells), self.shape[1]), self._absent)
        block[:, self._targets] = cells[:, self._sources]
        return block


def named(x: Any) -> Any:
    """`x`, if it is a sample whose values have names."""
    if not hasattr(x, "items"):
        raise TypeError(
            f"a sample must be a dict of features, not {type(x).__name__}; "
            "the models in streampca itself take arrays"
        )
    return x


def _natural_order(name: Hashable) -> tuple[list[Any], str]:
    """Puts "x2" before "x10", so that numbered pixels keep their places."""
    text = repr(str(name) if isinstance(name, str) else name)
    pieces = re.split(r"(\d+)", text)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], text


def _cells(frame: Any, largest: float) -> Floats:
    if all(kind.is_numeric() for kind in frame.schema.values()):
        cells = dataframe.to_numpy(frame).reshape(frame.shape)
    else:  # converting it whole would parse text, and make numbers of dates
        cells = np.column_stack([_column(series, largest) for series in frame.iter_columns()])
    for row, column in np.argwhere((cells > largest) | (cells < -largest))[:1]:
        name = frame.columns[column]
        _number(cells[row, column], largest, f"row {row}, feature {name!r}", name)
    return cells


def _column(series: Any, largest: float) -> Floats:
    values, name = series.to_numpy(), series.name
    if values.dtype.kind in "biuf":
        return values.astype(float)
    cells = enumerate(series.to_list())
    return np.array([_number(v, largest, f"row {i}, feature {name!r}", name) for i, v in cells])


def _number(value: Any, largest: float, where: str, name: Hashable) -> float:
    if value is None or type(value).__name__ in ("MaskedConstant", "NAType"):
        return nan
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
