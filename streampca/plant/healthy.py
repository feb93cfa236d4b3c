"""Gather the rows of the periods that the user vouches for."""

from collections import defaultdict
from collections.abc import Iterator
from math import inf

import numpy as np

from streampca.core.arrays import Floats, padded, reserve
from streampca.monitor import Event
from streampca.plant.asset import Places, held_over, positions
from streampca.plant.periods import Periods
from streampca.streams.tables import Block


class HealthyRows:
    """Each asset's healthy rows.

    Attributes:
        counts: The rows of each healthy period.
        is_complete: Whether no more of them will come.
    """

    def __init__(self, periods: Periods, excluded: Periods) -> None:
        self.periods, self._excluded = periods, excluded
        self.counts = np.zeros(len(periods.texts), int)
        self.is_complete = False
        self._rows: dict[str | None, list[Floats]] = defaultdict(list)
        self._latest: dict[str | None, tuple[int, bool, bool]] = {}  # rows, running, taken
        self._size = 0

    def add(self, name: str | None, block: Block, places: Places, faults: list[Event]) -> None:
        """Take an asset's rows of a block, but none that is in one of its confirmed `faults`."""
        n_before, was_running, was_taken = self._latest.get(name, (0, True, False))
        instants, offsets = positions(block, places, n_before)
        running = np.ones(len(places), bool)
        if block.running is not None:
            running = held_over(block.running[places], was_running)
        usable = running & ~self._excluded.hold(instants, offsets).any(axis=0)
        for fault in faults:
            usable &= (instants < fault.start_instant) | (instants > (fault.end_instant or inf))
        inside = self.periods.hold(instants, offsets) & usable
        self.counts += inside.sum(axis=1)
        taken = np.logical_or.reduce(inside)
        is_break = ~np.concatenate([[was_taken], taken[:-1]])
        is_break |= False if block.gaps is None else block.gaps[places]
        self._latest[name] = n_before + len(places), bool(running[-1]), bool(taken[-1])
        self.is_complete = self.periods.are_over(instants, offsets)
        if taken.any():  # an empty row tells the monitor that a new stretch begins
            rows = np.column_stack([instants + offsets, block.values[places]])[taken]
            rows = np.insert(rows, np.flatnonzero(is_break[taken]), np.nan, 0)
            self._size += rows.size
            reserve(self._size, "the healthy periods", "choose shorter ones, or a longer --every")
            self._rows[name].append(rows)

    def taken(self, width: int) -> Iterator[tuple[str | None, Floats, Floats]]:
        """Each asset's name, times on the plant's clock, and rows. They are then let go."""
        for name in list(self._rows):
            parts = [padded(rows, (len(rows), 1 + width), np.nan) for rows in self._rows.pop(name)]
            rows = np.concatenate(parts)
            yield name, rows[:, 0], rows[:, 1:]
