"""The rows of a window, and what is known about their pairs from the refit before."""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.windowed.embedding.class_window import places_in
from streampca.windowed.embedding.pairwise import Similarity, blocks, insert, squared_distances

ANY_CLASS, SAME_CLASS, OTHER_CLASS = range(3)
# Each row's nearest others and their squared distances, nearest first; a tie goes to the older row.
# An empty place holds -1, and as its distance a bound: every row nearer than that is in the list.
Lists = tuple[Ints, Floats]


class Points:
    """What a graph is drawn on. Only pairs with a row that `earlier` lacks are measured again.

    Attributes:
        rows, codes, numbers: As in the window, but with no missing cell.
        similarity: The kernel, in the kernel form. Distances are then those of its feature space.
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
        self._origins = np.full(len(rows), -1)  # each row's place among the earlier points
        if earlier and earlier.rows.shape[1] == rows.shape[1]:
            places = places_in(numbers, earlier.numbers)
            is_same = (earlier.rows[places] == rows[: len(places)]).all(axis=1)
            self._origins[: len(places)] = np.where(is_same, places, -1)  # if not filled anew
        self._inherited: dict[int, Lists] = earlier._lists if earlier else {}
        self._lists: dict[int, Lists] = {}
        self.table: Floats = np.empty((0, 0))
        if similarity:
            self.table = _carried_table(earlier.table if earlier else self.table, self._origins)
            entered = np.flatnonzero(self._origins < 0)
            for block in blocks(len(entered), len(rows)):
                self.table[entered[block]] = values = similarity.raw(rows[entered[block]], rows)
                self.table[:, entered[block]] = values.T

    def distances(self, which: Ints) -> Floats:
        """The squared distances from the rows `which` to all rows."""
        if self.similarity is None:
            return squared_distances(self.rows[which], self.rows)
        if self.similarity.kind == "rbf":  # its feature space ranks pairs as the rows' own does
            return self.table[which]
        norms = self.table.diagonal()
        return np.maximum(norms[which, None] + norms - 2 * self.table[which], 0)

    def neighbours(self, k: int, among: int = ANY_CLASS) -> Lists:
        """Each row's `k` nearest others. As many spares are kept, to replace those that leave."""
        n = len(self.rows)
        k = max(1, min(k, n - 1))
        index, distance = np.full((n, 2 * k), -1), np.full((n, 2 * k), np.inf)

        def search(seeks: np.ndarray, listens: np.ndarray) -> None:
            seekers = np.flatnonzero(seeks)
            index[seekers], distance[seekers] = -1, np.inf
            for block in blocks(len(seekers), n):
                table = self.distances(seekers[block])
                _meet(table, seekers[block], listens, self.codes, among, index, distance)

        has_list, earlier = np.zeros(n, bool), self._inherited.pop(among, None)
        if earlier and earlier[0].shape[1] == 2 * k:
            has_list = self._origins >= 0
            index[has_list], distance[has_list] = _carried_lists(*earlier, self._origins)
        search(~has_list, listens=has_list)
        has_run_out = (index[:, k - 1] < 0) & (distance[:, k - 1] < np.inf)
        search(has_run_out, listens=np.zeros(n, bool))
        self._lists[among] = index, distance
        return index[:, :k].copy(), distance[:, :k].copy()


def _carried_lists(index: Ints, distance: Floats, origins: Ints) -> Lists:
    """The lists of the rows that have stayed, renumbered, and without the rows that have left."""
    stayed = np.flatnonzero(origins >= 0)
    new_place = np.full(len(index) + 1, -1)  # its last entry takes -1 to -1
    new_place[origins[stayed]] = stayed
    index, distance = new_place[index[origins[stayed]]], distance[origins[stayed]]
    # A row right at the bound may tie with rows that never made the list.
    gone = (index < 0) | (distance == distance[:, -1:])
    index, distance = np.where(gone, -1, index), np.where(gone, distance[:, -1:], distance)
    order = np.argsort(gone, axis=1, kind="stable")
    return np.take_along_axis(index, order, axis=1), np.take_along_axis(distance, order, axis=1)


@kernel
def _carried_table(table: Floats, origins: Ints) -> Floats:
    """moved[i, j] = table[origins[i], origins[j]], left unset where either is -1."""
    moved = np.empty((len(origins), len(origins)))
    for i in range(len(origins)):
        if origins[i] >= 0:
            source, target = table[origins[i]], moved[i]
            for j in range(len(origins)):
                target[j] = source[origins[j]]
    return moved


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
                    insert(index[i], distance[i], j, gap)
                if suits_listener and (gap < distance[j, last] or i < index[j, last]):
                    insert(index[j], distance[j], i, gap)
