"""Arithmetic between pairs of rows: distances, nearest rows, and the kernel form's kernels.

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
from streampca.core.linalg import dot, multiply_transposed
from streampca.core.solvers import cholesky, cholesky_solve

CEILING = 1e303  # a window of such values still has a finite sum
_BLOCK_PAIRS, _TILE_CELLS = 2**17, 2**15  # these stay in cache
_LLE_RIDGE = 1e-3
_BANDWIDTH_ROWS = 200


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
                insert(index[t], distance[t], j, table[t, j])
    return index, distance


@kernel
def insert(index: Ints, distance: Floats, row: int, gap: float) -> None:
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
    filled = queries.copy()
    d = rows.shape[1]
    best = np.empty(d)
    missing = np.empty(d, np.int64)
    for t in range(len(queries)):
        x, n_missing = queries[t], 0
        for i in range(d):
            if x[i] != x[i]:
                missing[n_missing], best[i], filled[t, i] = i, np.inf, 0.0
                n_missing += 1
        for j in range(len(rows) if n_missing else 0):
            distance = 0.0
            for i in range(d):
                gap = x[i] - rows[j, i]
                distance += gap * gap if gap == gap else 0.0
                distance += variances[i] if rows[j, i] != rows[j, i] else 0.0
            for i in missing[:n_missing]:
                if distance < best[i] and rows[j, i] == rows[j, i]:
                    best[i], filled[t, i] = distance, rows[j, i]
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
        raise ValueError(
            "kernel(A, B) must give a number, not NaN, for each pair of a row of A and a row of B"
        )
    return values
