"""Gather the rows of the periods that the user vouches for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from streampca.core.arrays import Floats, padded, reserve
from streampca.plant.asset import held_over, positions
from streampca.plant.periods import Period, within
from streampca.streams.tables import Block


class Lessons:
    """Each asset's healthy rows.

    Attributes:
        counts: The rows of each healthy period.
        is_over: Whether the latest row lay after them all.
    """

    def __init__(self, healthy: Sequence[Period], excluded: Sequence[Period]) -> None:
        self._healthy, self._excluded = healthy, excluded
        self.counts = np.zeros(len(healthy), int)
        self.is_over = False
        self._rows: dict[str | None, list[Floats]] = defaultdict(list)
        self._latest: dict[str | None, tuple[int, bool, bool]] = {}  # rows, running, taken
        self._size = 0

    def add(self, name: str | None, block: Block, places: NDArray[np.intp]) -> None:
        n_before, was_running, was_taken = self._latest.get(name, (0, True, False))
        instants, offsets = positions(block, places, n_before)
        running = np.ones(len(places), bool)
        if block.running is not None:
            running = held_over(block.running[places], was_running)
        usable = running & ~within(self._excluded, instants, offsets)
        inside = np.array([period.holds(instants, offsets) & usable for period in self._healthy])
        self.counts += inside.sum(axis=1)
        taken = np.logical_or.reduce(inside)
        is_break = ~np.concatenate([[was_taken], taken[:-1]])
        is_break |= False if block.gaps is None else block.gaps[places]
        self._latest[name] = n_before + len(places), bool(running[-1]), bool(taken[-1])
        self.is_over = all(period.end.after(instants, offsets)[-1] > 0 for period in self._healthy)
        if taken.any():  # an empty row tells the monitor that a new stretch begins
            rows = np.insert(
                block.values[places[taken]], np.flatnonzero(is_break[taken]), np.nan, 0
            )
            self._size += rows.size
            reserve(self._size, "the healthy periods", "choose shorter ones, or a longer --every")
            self._rows[name].append(rows)

    def taken(self, width: int) -> Iterator[tuple[str | None, Floats]]:
        """Each asset's rows, which are then let go."""
        for name in list(self._rows):
            parts = self._rows.pop(name)
            yield name, np.concatenate([padded(rows, (len(rows), width), np.nan) for rows in parts])
