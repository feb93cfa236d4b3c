"""Rows kept in a temporary file, to be read again or in time order, in bounded memory."""

import io
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from streampca.streams.tables.rows import Rows, gathered, groups, joined

_IN_MEMORY_BYTES = 2**16
SORTED_AT_ONCE = 2**22  # in units of `Rows.size`: some 30 MB


class Spool:
    """The file has no name and is read only by the object that wrote it, so pickle is safe."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115

    def put(self, rows: Any) -> int:
        """Keep the rows, and return their place."""
        place = self._file.seek(0, io.SEEK_END)
        try:
            pickle.dump(rows, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            where = f"{tempfile.gettempdir()} (the temporary folder; TMPDIR names another)"
            raise OSError(error.errno, error.strerror, where) from None
        return place

    def get(self, places: Iterable[int]) -> Iterator[Any]:
        for place in places:
            self._file.seek(place)
            yield pickle.load(self._file)

    def close(self) -> None:
        self._file.close()


def in_time_order(
    stream: Iterable[Rows], sample: np.ndarray, size: int, is_reversed: bool
) -> Iterator[Rows]:
    """Deal the rows out to stretches of time that each fit in memory, and sort each.

    Args:
        sample: An even sample of the rows' instants, which shows where to cut.
        size: The `Rows.size` of them all.
        is_reversed: Whether the newest come first, also among rows of one time.
    """

    def in_order(rows: Rows) -> Rows:
        rows = rows[::-1] if is_reversed else rows
        return rows[np.argsort(rows.instants, kind="stable")]

    n_stretches = 1 + size // SORTED_AT_ONCE
    if n_stretches == 1:
        yield from map(in_order, gathered(stream, 2 * SORTED_AT_ONCE + 2 * size))
        return
    cuts = np.quantile(sample, np.arange(1, n_stretches) / n_stretches)
    places: list[list[int]] = [[] for _ in range(n_stretches)]
    with closing(Spool()) as spool:
        for rows in gathered(stream, SORTED_AT_ONCE):
            for stretch, index in groups(np.searchsorted(cuts, rows.instants)):
                places[stretch].append(spool.put(rows[index]))
        for stretch_places in filter(None, places):
            yield in_order(joined(list(spool.get(stretch_places))))
