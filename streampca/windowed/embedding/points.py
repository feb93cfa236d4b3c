"""The rows of a window, and what is known about their pairs from the refit before."""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.windowed.embedding.class_window import places_in
from streampca.windowed.embedding.neighbours import ANY_CLASS, NeighbourLists
from streampca.windowed.embedding.pairwise import blocks, squared_distances
from streampca.windowed.embedding.similarity import Similarity


class Points:
    """What a graph is drawn on. Only pairs with a new row in them are measured again.

    Args:
        rows: (n, d), oldest first, with no missing cell.
        codes: Each row's class number, or -1.
        numbers: Each row's position in the stream.
        similarity: The kernel, in the kernel form. Distances are then those of its feature space.
        earlier: The points of the last refit. Their neighbour lists are taken over.

    Attributes:
        table: With a kernel, its raw value for every pair.
    """

    def __init__(
        self,
        rows: Floats,
        codes: Ints,
        numbers: Ints,
        similarity: Similarity | None = None,
        earlier: "Points | None" = None,
    ) -> None:
        self.rows, self.codes, self.numbers, self.similarity = rows, codes, numbers, similarity
        self._origins = self._find_in(earlier)
        self._inherited: dict[int, NeighbourLists] = earlier._lists if earlier else {}
        self._lists: dict[int, NeighbourLists] = {}
        self.table: Floats = np.empty((0, 0))
        if similarity:
            self.table = _carried_over(earlier.table if earlier else self.table, self._origins)
            entered = np.flatnonzero(self._origins < 0)
            for block in blocks(len(entered), len(rows)):
                values = similarity.raw(rows[entered[block]], rows)
                self.table[entered[block]] = values
                self.table[:, entered[block]] = values.T

    def distances(self, which: Ints) -> Floats:
        """The squared distances from the rows `which` to all rows."""
        if self.similarity is None:
            return squared_distances(self.rows[which], self.rows)
        if self.similarity.kind == "rbf":  # its feature space ranks pairs as the rows' own does
            return self.table[which]
        norms = self.table.diagonal()
        return np.maximum(norms[which, None] + norms - 2 * self.table[which], 0)

    def neighbours(self, k: int, among: int = ANY_CLASS) -> tuple[Ints, Floats]:
        """Each row's `k` nearest others and their squared distances; -1 where there are fewer."""
        k = max(1, min(k, len(self.rows) - 1))
        lists, origins = self._inherited.pop(among, None), self._origins
        if lists is None or lists.k != k:
            lists, origins = NeighbourLists(k, among), np.full_like(origins, -1)
        lists.update(origins, self.codes, self.distances)
        self._lists[among] = lists
        return lists.index[:, :k].copy(), lists.distance[:, :k].copy()

    def _find_in(self, earlier: "Points | None") -> Ints:
        """Each row's place among the earlier points. One filled or scaled anew counts as new."""
        origins = np.full(len(self.rows), -1)
        if earlier and earlier.rows.shape[1] == self.rows.shape[1]:
            places = places_in(self.numbers, earlier.numbers)
            same = np.flatnonzero((earlier.rows[places] == self.rows[: len(places)]).all(axis=1))
            origins[same] = places[same]
        return origins


@kernel
def _carried_over(table: Floats, origins: Ints) -> Floats:
    """moved[i, j] = table[origins[i], origins[j]], left unset where either is -1."""
    moved = np.empty((len(origins), len(origins)))
    for i in range(len(origins)):
        if origins[i] >= 0:
            source, target = table[origins[i]], moved[i]
            for j in range(len(origins)):
                target[j] = source[origins[j]]
    return moved
