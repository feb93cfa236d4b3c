"""The rows of a window and the arithmetic of their pairs: distances, neighbours and kernels.

A pair's value does not depend on the block that it is computed in, as it would with BLAS. That is
why a table kept up to date equals one built afresh, to the last bit.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.checks import read_only
from streampca.core.jit import kernel
from streampca.core.linalg import cholesky, cholesky_solve, dot, multiply_transposed
from streampca.windowed.embedding.class_window import places_in

CEILING = 1e303  # a window of such values still has a finite sum
_BLOCK_PAIRS, _TILE_CELLS = 2**17, 2**15  # these stay in cache
_LLE_RIDGE = 1e-3
_BANDWIDTH_ROWS = 200
ALL_ROWS, CLASSMATES, RIVALS = range(3)  # among whom a row's neighbours are sought
# Each row's nearest others and their squared distances, nearest first; a tie goes to the older row.
# An empty place holds -1, and as its distance a bound: every row nearer than that is in the list.
Lists = tuple[Ints, Floats]


def blocks(n_queries: int, n_rows: int) -> Iterator[slice]:
    """Split queries so that a block's table against `n_rows` rows stays in cache."""
    step = max(16, _BLOCK_PAIRS // max(1, n_rows))
    return (slice(start, start + step) for start in range(0, n_queries, step))


@kernel
def squared_distances(queries: Floats, rows: Floats) -> Floats:
    """table[t, j] = |queries[t] - rows[j]|^2, from differences, so an offset costs no digits."""
    n, d = rows.shape
    table = np.empty((len(queries), n))
    tile = max(1, _TILE_CELLS // d)
    for start in range(0, n, tile):
        part = rows[start : start + tile]
        for t in range(len(queries)):
            x, out = queries[t], table[t, start:]
            for j in range(len(part)):
                total = 0.0
                for i in range(d):
                    total += (x[i] - part[j, i]) ** 2
                out[j] = total
    return table


@kernel
def nearest(queries: Floats, rows: Floats, k: int) -> tuple[Ints, Floats]:
    """The `k` nearest of `rows` to each query, and their squared distances."""
    table, k = squared_distances(queries, rows), min(k, len(rows))
    index, distance = np.zeros((len(table), k), np.int64), np.full((len(table), k), np.inf)
    for t in range(len(table)):
        for j in range(len(rows)):
            if table[t, j] < distance[t, k - 1]:
                _insert(index[t], distance[t], j, table[t, j])
    return index, distance


@kernel
def _insert(index: Ints, distance: Floats, row: int, gap: float) -> None:
    """Put `row` in a list that is sorted by (distance, index), pushing out the last entry."""
    at = len(index) - 1
    while at and (gap < distance[at - 1] or (gap == distance[at - 1] and row < index[at - 1])):
        index[at], distance[at] = index[at - 1], distance[at - 1]
        at -= 1
    index[at], distance[at] = row, gap


@kernel
def barycentres(queries: Floats, rows: Floats, neighbours: Ints) -> Floats:
    """The weights w, summing to 1, that best rebuild each query x from its neighbours in `rows`.

    They solve (C / trace(C) + ridge I) w = constant, with C_ab = (x_a - x) . (x_b - x).
    """
    k, d = neighbours.shape[1], rows.shape[1]
    weights, offsets, gram = np.ones(neighbours.shape), np.empty((k, d)), np.empty((k, k))
    for t in range(len(queries)):
        trace = 0.0
        for a in range(k):
            for i in range(d):
                offsets[a, i] = rows[neighbours[t, a], i] - queries[t, i]
                trace += offsets[a, i] ** 2
        for a in range(k):
            for b in range(a + 1):
                gram[a, b] = dot(offsets[a], offsets[b]) / trace if trace > 0 else 0.0
            gram[a, a] += _LLE_RIDGE
        cholesky(gram, k, _LLE_RIDGE / 2)
        cholesky_solve(gram, weights[t], k)
        weights[t] /= weights[t].sum()
    return weights


@kernel
def filled_from_nearest(queries: Floats, rows: Floats, variances: Floats) -> Floats:
    """`queries`, with each missing cell taken from the nearest row that has it, or else zero.

    A column's mean would put the row off the manifold, where it links sheets that should stay
    apart. A cell that a donor lacks adds the column's variance to its squared distance, or donors
    with few cells would be nearest by chance.
    """
    filled, d = queries.copy(), rows.shape[1]
    for t in range(len(queries)):
        x, missing, best = queries[t], np.flatnonzero(np.isnan(queries[t])), np.full(d, np.inf)
        filled[t][missing] = 0.0
        for j in range(len(rows) if len(missing) else 0):
            distance = 0.0
            for i in range(d):
                gap = x[i] - rows[j, i]
                distance += gap * gap if gap == gap else 0.0
                distance += variances[i] if rows[j, i] != rows[j, i] else 0.0
            for hole in missing:
                if distance < best[hole] and not np.isnan(rows[j, hole]):
                    best[hole], filled[t, hole] = distance, rows[j, hole]
    return filled


@dataclass(eq=False)
class Similarity:
    """A kernel in two steps: a raw value for each pair, which can be kept, and a cheap finish.

    For the RBF kernel the raw value is the squared distance, so the bandwidth is free to follow
    the data.
    """

    kind: str | Callable[..., Any]
    gamma: float | None
    degree: int
    coef0: float

    def raw(self, queries: Floats, rows: Floats) -> Floats:
        if self.kind == "rbf":
            return squared_distances(queries, rows)
        if callable(self.kind):
            values = _call(self.kind, read_only(queries), read_only(rows))
        else:
            multiply_transposed(rows, queries, products := np.empty((len(rows), len(queries))))
            values = ((self.gamma or 1 / rows.shape[1]) * products.T + self.coef0) ** self.degree
        return np.clip(values, -CEILING, CEILING)

    def finish(self, raw: Floats) -> Floats:
        if self.kind != "rbf" or self.gamma is None:
            return raw
        exponents = raw * -self.gamma
        return np.exp(exponents, out=exponents)

    def tuned(self, table: Floats) -> "Similarity":
        """With an RBF's open gamma set to 1 / the median squared distance of distinct rows."""
        if self.kind != "rbf" or self.gamma is not None:
            return self
        sample = table[:: max(1, len(table) // _BANDWIDTH_ROWS)]
        distinct = sample[sample > 1 / CEILING]
        return replace(self, gamma=1 / float(np.median(distinct)) if len(distinct) else 1.0)


def _call(function: Callable[..., Any], queries: Floats, rows: Floats) -> Floats:
    """A user's kernel, which takes either two blocks of rows or two single rows."""
    takes_blocks = False
    with suppress(ValueError, TypeError, IndexError):
        takes_blocks = np.shape(function(rows[[0, 0]], rows[[0, 0, 0]])) == (2, 3)
    if takes_blocks:
        values = np.asarray(function(queries, rows), dtype=float)
    else:
        values = np.array([[function(a, b) for b in rows] for a in queries], dtype=float)
    if values.shape != (len(queries), len(rows)) or np.isnan(values).any():
        raise ValueError("kernel(A, B) must give a number, not NaN, for each row of A and of B")
    return values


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

    def neighbours(self, k: int, among: int = ALL_ROWS) -> Lists:
        """Each row's `k` nearest others. As many spares are kept, to replace those that leave."""
        n = len(self.rows)
        k = max(1, min(k, n - 1))
        index, distance = np.full((n, 2 * k), -1), np.full((n, 2 * k), np.inf)

        def search(seeks: np.ndarray, listens: np.ndarray) -> None:
            seekers = np.flatnonzero(seeks)
            index[seekers], distance[seekers] = -1, np.inf
            for block in blocks(len(seekers), n):
                table = self.distances(seekers[block])
                _meet(table, seekers[block], listens, self.codes, among, (index, distance))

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
    table: Floats, seekers: Ints, listens: np.ndarray, codes: Ints, among: int, lists: Lists
) -> None:
    """Enter each pair (seekers[t], j), at table[t, j], in the lists where it belongs."""
    (index, distance), last = lists, lists[0].shape[1] - 1
    for t in range(len(seekers)):
        i = seekers[t]
        for j in range(table.shape[1]):
            gap = table[t, j]
            suits_seeker = gap < distance[i, last]
            suits_listener = listens[j] and gap <= distance[j, last]
            if not (suits_seeker or suits_listener) or i == j:
                continue
            if among == ALL_ROWS or (codes[i] == codes[j]) == (among == CLASSMATES):
                if suits_seeker:
                    _insert(index[i], distance[i], j, gap)
                if suits_listener and (gap < distance[j, last] or i < index[j, last]):
                    _insert(index[j], distance[j], i, gap)
