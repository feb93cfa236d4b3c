"""The values that pass from stage to stage: a file's typed columns, and then rows of sensors."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streampca.core.arrays import Floats, Ints, padded

# A plain NaN is a cell that says nothing, and one with a minus sign says that its sensor has no
# value. A value is held over the first kind, but not over the second.
BAD = float(np.copysign(np.nan, -1))


def is_blank(values: Floats) -> NDArray[np.bool_]:
    return np.isnan(values) & ~np.signbit(values)


@dataclass
class Rows:
    """Arrays with an entry for each row."""

    lines: Ints
    values: Floats  # (n, sensors), or with `tags` (n, 1): one reading of that sensor
    times: pl.Series  # as typed
    walls: Floats  # the seconds by the plant's clock, or NaN if the time is unreadable
    offsets: Floats  # how far that clock is ahead of UTC, or NaN until it is known
    dates: Ints  # a date such as 01/02/2025, packed, until its order is settled
    gaps: NDArray[np.bool_]  # whether a row does not follow on from the one before
    assets: Ints
    labels: Ints
    tags: Ints | None = None
    jumps: Floats | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: Any) -> "Rows":
        if not isinstance(index, slice) and index.dtype == bool:
            index = slice(None) if index.all() else np.flatnonzero(index)
        return Rows(**{k: v[index] for k, v in vars(self).items() if v is not None})

    def but(self, **changes: Any) -> "Rows":
        return Rows(**vars(self) | changes)

    @property
    def instants(self) -> Floats:
        """The times on a clock that never changes."""
        return self.walls - np.where(np.isnan(self.offsets), 0, self.offsets)

    @property
    def size(self) -> int:
        """About how many numbers' worth of memory the rows take."""
        return self.values.size + 12 * len(self)

    def readings(self) -> "Rows":
        """A row for each cell that says something."""
        if self.tags is not None:
            return self
        rows, tags = np.nonzero(~is_blank(self.values))
        narrow = self.but(values=self.values[:, :0])[rows]
        return narrow.but(values=self.values[rows, tags][:, None], tags=tags)

    def fingerprints(self) -> NDArray[np.uint64]:
        """Equal for rows of one asset, time and values. The first sensors are enough to tell."""
        values = self.values[:, :16]
        bits = np.where(np.isnan(values), 0, values).view(np.uint64)
        weights = np.arange(3, 3 + 2 * bits.shape[1], 2, dtype=np.uint64)
        return (bits @ weights) ^ (self.instants.view(np.uint64) + self.assets.astype(np.uint64))


class Words(NamedTuple):
    """A column of text as its distinct cells, and the place of each row's among them."""

    distinct: pl.Series
    places: Ints

    @classmethod
    def of(cls, column: pl.Series) -> "Words":
        texts = column.alias("").cast(pl.String).fill_null("")  # a name such as * is a pattern
        if len(texts) == 1:  # as on a live feed
            return cls(texts, np.zeros(1, np.uint8))
        distinct = texts.unique(maintain_order=True)
        return cls(distinct, texts.cast(pl.Enum(distinct)).to_physical().to_numpy())

    def joined(self, other: "Words") -> "Words":
        """Each row's two words, with a dot between them."""
        pairs = pl.DataFrame({"a": self.distinct[self.places], "b": other.distinct[other.places]})
        words = pl.concat_str(pl.all().str.strip_chars(), separator=".").str.strip_chars(".")
        return Words.of(pairs.select(words).to_series())


class Piece(NamedTuple):
    """Rows of one file, whose values are those of `columns`."""

    rows: Rows
    columns: list[str]
    words: dict[str, Words]
    doubts: dict[str, dict[int, str]]  # by column and row, a message for a number with two readings

    def take(self, columns: list[str]) -> Floats:
        """The values of some columns, which are empty if the file lacks them."""
        if columns == self.columns:
            return self.rows.values
        places = {name: place for place, name in enumerate(self.columns)}
        index = [places.get(name, len(places)) for name in columns]
        return widened(self.rows.values, max(len(places), max(index) + 1))[:, index]


def groups(keys: Ints) -> Iterator[tuple[int, Any]]:
    """Each distinct key, and where it stands."""
    if len(keys) and keys.min() == keys.max():
        yield int(keys[0]), slice(None)
    elif len(keys):
        order = np.argsort(keys, kind="stable")
        for index in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield int(keys[index[0]]), index


def widened(values: Floats, width: int) -> Floats:
    """With the columns that came later, empty."""
    return values if values.shape[1] == width else padded(values, (len(values), width), np.nan)


def joined(given: Sequence[Rows | None]) -> Rows:
    parts = [part for part in given if part] or [part for part in given if part is not None][:1]
    if len(parts) == 1:
        return parts[0]
    width = max(part.values.shape[1] for part in parts)
    columns = [vars(part.but(values=widened(part.values, width))) for part in parts]
    joiners: dict[str, Any] = {"times": lambda series: pl.concat(series, rechunk=True)}
    present = (name for name, value in columns[0].items() if value is not None)
    return Rows(**{k: joiners.get(k, np.concatenate)([c[k] for c in columns]) for k in present})


def gathered(stream: Iterable[Rows], size: int) -> Iterator[Rows]:
    """The same rows in parts of at least `size`."""
    parts, total = [], 0
    for rows in stream:
        parts.append(rows)
        total += rows.size
        if total >= size:
            whole, parts, total = joined(parts), [], 0
            yield whole
    if parts:
        yield joined(parts)
