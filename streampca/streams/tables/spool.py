"""Rows kept aside, to be read again or in time order, in bounded memory."""

import io
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.streams.tables.rows import Rows, gathered, groups, joined
from streampca.streams.tables.timing.sequence import LEAP, STAYING

IN_MEMORY = 2**23  # numbers, of 8 bytes
SORTED_AT_ONCE = 2**22
_ONE_IN = 256  # instants are sampled, to cut a file into stretches for sorting
_MOST_JUMPS = 20


class Spool:
    """The file has no name and is read only by the object that wrote it, so pickle is safe."""

    def __init__(self, room: int | None = None) -> None:
        self._file = tempfile.SpooledTemporaryFile(1)  # noqa: SIM115
        self._room = IN_MEMORY if room is None else room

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


class Sorter:
    """Tells a file that is out of order from one with a wrong clock, and sorts it."""

    def __init__(self) -> None:
        self.n_rising = self.n_falling = self._size = 0
        self.latest = -np.inf
        self.is_disordered, self._sample, self._recent = False, list[Floats](), list[Rows]()

    def study(self, rows: Rows) -> None:
        instants, self._recent = rows.instants, [*self._recent[-3:], rows]
        steps = np.diff(instants, prepend=self._sample[-1][0] if self._sample else instants[0])
        self._sample.append(instants[::-_ONE_IN].copy())
        self._size, self.latest = self._size + rows.size, max(self.latest, instants.max())
        self.n_rising += int(np.sum(steps > 0))
        self.n_falling += len(falls := np.flatnonzero(steps < 0))
        self.is_disordered |= self.n_falling > _MOST_JUMPS
        if len(falls) and not self.is_disordered:
            falls += len(recent := joined(self._recent)) - len(rows)
            self.is_disordered = not all(_is_wrong_clock(recent, row) for row in falls.tolist())

    def sorted(self, stream: Iterable[Rows]) -> Iterator[Rows]:
        """Deal the rows out to stretches of time that each fit in memory, and sort each."""
        n_stretches, self._recent = 1 + self._size // SORTED_AT_ONCE, []
        cuts = np.quantile(np.concatenate(self._sample), np.arange(1, n_stretches) / n_stretches)
        places: list[list[Any]] = [[] for _ in range(n_stretches)]
        with closing(Spool(SORTED_AT_ONCE)) as spool:
            for rows in gathered(stream, SORTED_AT_ONCE):
                for stretch, index in groups(np.searchsorted(cuts, rows.instants)):
                    places[stretch].append(spool.put(part := rows[index], part.size))
            for rows in (joined(list(map(spool.get, each))) for each in places if each):
                # If the newest come first, they do so also among the rows of one time.
                order = np.arange(len(rows))[:: -1 if self.n_falling > self.n_rising else 1]
                yield rows[order[np.argsort(rows.instants[order], kind="stable")]]


def _is_wrong_clock(rows: Rows, row: int) -> bool:
    """Whether a step back belongs to a stray time, or brings covered times with other values."""
    is_same = rows.assets == rows.assets[row]
    is_same &= rows.tags is None or rows.tags == rows.tags[row]
    own, at = rows[is_same], np.count_nonzero(is_same[:row])
    before, after, prints = own.instants[:at], own.instants[at:][:STAYING], own.fingerprints()
    if len(distinct := np.unique(before)) < STAYING or after[0] >= before[-1]:
        return False
    is_leap = before[-1] - after[0] > LEAP * np.median(np.diff(distinct))
    is_brief = (
        np.sum(before > after[0]) < STAYING or after[0] < distinct[0] < before[-1] < after[-1]
    )
    is_covered = np.sum((before >= after[0]) & (before <= after[-1])) > STAYING / 2
    is_new = after[-1] <= before[-1] and not np.isin(prints[at:][:STAYING], prints[:at]).any()
    return bool((is_leap and is_brief) or (is_covered and is_new))
