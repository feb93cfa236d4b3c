"""Lists of nearest neighbours that follow a sliding window. A tie goes to the older row."""

from collections.abc import Callable

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.windowed.embedding.pairwise import blocks, squared_distances

ANY_CLASS, SAME_CLASS, OTHER_CLASS = range(3)


class NeighbourLists:
    """Each row's `k` nearest others, and as many spares to take the place of those that leave.

    Attributes:
        index: (n, 2k), nearest first. -1 marks an empty place.
        distance: The squared distances. At an empty place it is a bound: every row nearer than
            that is in the list.
    """

    def __init__(self, k: int, among: int) -> None:
        self.k, self.among = k, among
        self.index: Ints = np.empty((0, 2 * k), np.int64)
        self.distance: Floats = np.empty((0, 2 * k))

    def update(self, origins: Ints, codes: Ints, distances: Callable[[Ints], Floats]) -> None:
        """Move on to a window whose row i was row `origins[i]` before, or is new if that is -1."""
        self._carry_over(origins)
        self._search(np.flatnonzero(origins < 0), origins >= 0, codes, distances)
        last = self.k - 1
        run_out = (self.index[:, last] < 0) & (self.distance[:, last] < np.inf)
        self._search(np.flatnonzero(run_out), np.zeros_like(run_out), codes, distances)

    def _carry_over(self, origins: Ints) -> None:
        stayed = np.flatnonzero(origins >= 0)
        new_place = np.full(len(self.index) + 1, -1)  # its last entry takes -1 to -1
        new_place[origins[stayed]] = stayed
        index, distance = new_place[self.index[origins[stayed]]], self.distance[origins[stayed]]
        bound = distance[:, -1:]
        # A row right at the bound may tie with rows that never made the list.
        gone = (index < 0) | (distance == bound)
        index, distance = np.where(gone, -1, index), np.where(gone, bound, distance)
        order = np.argsort(gone, axis=1, kind="stable")
        self.index = np.empty((len(origins), 2 * self.k), np.int64)
        self.distance = np.empty(self.index.shape)
        self.index[stayed] = np.take_along_axis(index, order, axis=1)
        self.distance[stayed] = np.take_along_axis(distance, order, axis=1)

    def _search(
        self, seekers: Ints, listens: np.ndarray, codes: Ints, distances: Callable[[Ints], Floats]
    ) -> None:
        """Make new lists for `seekers`, and offer them to the rows marked in `listens`."""
        self.index[seekers], self.distance[seekers] = -1, np.inf
        for block in blocks(len(seekers), len(codes)):
            table = distances(seekers[block])
            _meet(table, seekers[block], listens, codes, self.among, self.index, self.distance)


def nearest(queries: Floats, rows: Floats, k: int) -> tuple[Ints, Floats]:
    """The `k` nearest of `rows` to each query, and their squared distances."""
    return _smallest(squared_distances(queries, rows), min(k, len(rows)))


@kernel
def _smallest(table: Floats, k: int) -> tuple[Ints, Floats]:
    index = np.zeros((len(table), k), np.int64)
    distance = np.full((len(table), k), np.inf)
    for t in range(len(table)):
        for j in range(table.shape[1]):
            if table[t, j] < distance[t, k - 1]:
                _insert(index[t], distance[t], j, table[t, j])
    return index, distance


@kernel
def _meet(
    table: Floats,
    seekers: Ints,
    listens: np.ndarray,
    codes: Ints,
    among: int,
    index: Ints,
    distance: Floats,
) -> None:
    """Enter each pair (seekers[t], j), at table[t, j], in the lists where it belongs."""
    last = index.shape[1] - 1
    for t in range(len(seekers)):
        i = seekers[t]
        for j in range(table.shape[1]):
            gap = table[t, j]
            suits_seeker = gap < distance[i, last]
            suits_listener = listens[j] and gap <= distance[j, last]
            if not (suits_seeker or suits_listener) or i == j:
                continue
            if among == ANY_CLASS or (codes[i] == codes[j]) == (among == SAME_CLASS):
                if suits_seeker:
                    _insert(index[i], distance[i], j, gap)
                if suits_listener and (gap < distance[j, last] or i < index[j, last]):
                    _insert(index[j], distance[j], i, gap)


@kernel
def _insert(index: Ints, distance: Floats, row: int, gap: float) -> None:
    """Put `row` in a list that is sorted by (distance, index), pushing out the last entry."""
    at = len(index) - 1
    while at and (gap < distance[at - 1] or (gap == distance[at - 1] and row < index[at - 1])):
        index[at], distance[at] = index[at - 1], distance[at - 1]
        at -= 1
    index[at], distance[at] = row, gap
