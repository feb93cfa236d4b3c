"""The values that pass from stage to stage, and a spool that keeps them in bounded memory."""

import io
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streampca.core.arrays import Floats, Ints, padded
from streampca.streams.tables import cells

Flags = NDArray[np.bool_]
# A plain NaN is a cell that says nothing, and one with a minus sign says that its sensor has no
# value. A value is held over the first kind, but not over the second.
BAD = float(np.copysign(np.nan, -1))
FEW = 20  # rows: a query to polars costs as much as reading this many in Python


def is_blank(values: Floats) -> Flags:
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
    assets: Ints
    labels: Ints
    tags: Ints | None = None
    gaps: Flags | None = None  # these two are as in `Block`
    jumps: Floats | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: Any) -> "Rows":
        if not isinstance(index, slice) and index.dtype == bool:
            index = index.nonzero()[0]
            if len(index) == len(self):
                return self
            if len(index) and index[-1] - index[0] + 1 == len(index):  # a slice copies nothing
                index = slice(index[0], index[-1] + 1)
        return Rows(**{k: v[index] for k, v in vars(self).items() if v is not None})

    def but(self, **changes: Any) -> "Rows":
        return Rows(**vars(self) | changes)

    @property
    def instants(self) -> Floats:
        """The times on a clock that never changes."""
        return self.walls - self.offsets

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
        """Equal for rows of one asset, time and values, also once empty columns have joined."""
        blanks = np.full(self.values.shape[1], np.nan).view(np.uint64).sum()
        bits = self.values.view(np.uint64).sum(axis=1) - blanks
        return bits ^ (self.instants.view(np.uint64) + self.assets.astype(np.uint64))


class Words(NamedTuple):
    """A column of text as its distinct cells, and the place of each row's among them."""

    distinct: list[str]
    places: Ints

    @classmethod
    def of(cls, texts: pl.Series | list[Any]) -> "Words":
        if isinstance(texts, pl.Series) and len(texts) > FEW:
            distinct = texts.unique(maintain_order=True)
            return cls(distinct.to_list(), texts.cast(pl.Enum(distinct)).to_physical().to_numpy())
        texts = texts if isinstance(texts, list) else texts.to_list()
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        return cls(list(places), np.fromiter(map(places.get, texts), int, len(texts)))

    def joined(self, other: "Words") -> "Words":
        """Each row's two words, with a dot between them."""
        pairs = self.places.astype(int) * len(other.distinct) + other.places
        pairs, firsts, places = np.unique(pairs, return_index=True, return_inverse=True)
        order = np.argsort(firsts)
        indices = zip(*divmod(pairs[order], len(other.distinct)), strict=True)
        words = [f"{self.distinct[own]}.{other.distinct[its]}".strip(".") for own, its in indices]
        return Words(words, np.argsort(order)[places])


class Numbering:
    """Numbers the assets, labels or tags of a table in their order of arrival. 0 is none."""

    def __init__(self) -> None:
        self.names, self._numbers = [""], {"": 0}

    def number(self, name: str) -> int:
        if (number := self._numbers.setdefault(name, len(self.names))) == len(self.names):
            self.names.append(name)
        return number

    def numbers(self, words: Words) -> Ints:
        own = [self._numbers.get(w) or self.number(cells.class_name(w)) for w in words.distinct]
        return np.array(own, np.int32).take(words.places)


class Piece(NamedTuple):
    """Rows of one file, whose values are those of `columns`."""

    rows: Rows
    columns: list[str]
    words: dict[str, Words]  # the columns that may name a tag, an asset or a quality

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


class Spool:
    """The file has no name and is read only by the object that wrote it, so pickle is safe."""

    def __init__(self, room: int) -> None:
        self._file = tempfile.SpooledTemporaryFile(1)  # noqa: SIM115
        self._room = room

    def put(self, rows: Any, size: int) -> Any:
        """Returns what `get` needs: the rows while there is room in memory, or else their place."""
        self._room -= size
        if self._room >= 0:
            return rows
        place = self._file.seek(0, io.SEEK_END)
        try:
            pickle.dump(rows, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            where = f"{tempfile.gettempdir()} (the temporary folder; TMPDIR names another)"
            raise OSError(error.errno, error.strerror, where) from None
        return place

    def get(self, place: Any) -> Any:
        if not isinstance(place, int):
            return place
        self._file.seek(place)
        return pickle.load(self._file)

    def close(self) -> None:
        self._file.close()
