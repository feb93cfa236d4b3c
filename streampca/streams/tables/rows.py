"""The value that passes from stage to stage: rows of typed cells."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core.arrays import Floats, Ints, padded

# In `values`, NaN is a cell that says nothing, and BAD one that says its sensor has no value.
# A value is held over the first kind, but not over the second.
BAD = np.inf
_LONGEST_TIME = 100  # characters; an array is as wide as its longest


@dataclass
class Rows:
    """Arrays with an entry for each row.

    Attributes:
        lines: Where each row stands in its file.
        values: (n, columns). With `tags`, (n, 1).
        times: The times as typed, in UTF-8, which is far quicker to copy and spool than strings.
        walls: The times by the plant's clock, in seconds; NaN if unreadable.
        offsets: How far that clock is ahead of UTC; NaN until it is known.
        dates: A date such as 01/02/2025, packed, until it is settled and added to `walls`.
        gaps: Whether a row does not follow on from the one before.
        words: (n, columns of names), as numbers in each column's vocabulary.
        tags: For rows that each hold one reading, the sensor's number.
        assets: The asset's number.
        labels: The class's number.
    """

    lines: Ints
    values: Floats
    times: NDArray[np.bytes_]
    walls: Floats
    offsets: Floats
    dates: Ints
    gaps: NDArray[np.bool_]
    words: Ints
    assets: Ints
    labels: Ints
    tags: Ints | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: Any) -> "Rows":
        return replace(self, **{k: v[index] for k, v in vars(self).items() if v is not None})

    @property
    def instants(self) -> Floats:
        """The times on a clock that never changes."""
        return self.walls - np.where(np.isnan(self.offsets), 0, self.offsets)

    @property
    def size(self) -> int:
        """About how many numbers' worth of memory the rows take."""
        return self.values.size + self.words.size + 12 * len(self)

    def readings(self) -> "Rows":
        """A row for each cell that says something."""
        if self.tags is not None:
            return self
        rows, tags = np.nonzero(~np.isnan(self.values))
        narrow = replace(self, values=self.values[:, :0])[rows]
        return replace(narrow, values=self.values[rows, tags][:, None], tags=tags)

    def by_asset(self) -> Iterator[tuple[int, "Rows"]]:
        for asset, index in groups(self.assets):
            yield asset, self[index]


def as_bytes(times: Sequence[str]) -> NDArray[np.bytes_]:
    if "".join(times).isascii() and max(map(len, times), default=0) <= _LONGEST_TIME:
        return np.array(times, np.bytes_)
    return np.array([time[:_LONGEST_TIME].encode(errors="replace") for time in times], np.bytes_)


def groups(keys: Ints) -> Iterator[tuple[int, Any]]:
    """Each distinct key, and where it stands."""
    if len(keys) and keys.min() == keys.max():
        yield int(keys[0]), slice(None)
    elif len(keys):
        order = np.argsort(keys, kind="stable")
        for index in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield int(keys[index[0]]), index


def widened(table: NDArray[Any], width: int) -> NDArray[Any]:
    """With the columns that came later, empty."""
    fill = np.nan if table.dtype.kind == "f" else 0
    return table if table.shape[1] == width else padded(table, (len(table), width), fill)


def joined(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    fields = {}
    for name, first in vars(parts[0]).items():
        if first is not None:
            arrays = [getattr(part, name) for part in parts]
            if first.ndim == 2:
                width = max(array.shape[1] for array in arrays)
                arrays = [widened(array, width) for array in arrays]
            fields[name] = np.concatenate(arrays)
    return Rows(**fields)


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
