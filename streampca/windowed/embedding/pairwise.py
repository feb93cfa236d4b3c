"""Arithmetic between pairs of rows.

A pair's value does not depend on the block that it is computed in, as it would with BLAS. That is
why a table kept up to date equals one built afresh, to the last bit.
"""

from collections.abc import Iterator

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.core.linalg import dot

CEILING = 1e303  # a window of such values still has a finite sum
_BLOCK_PAIRS = 2**17
_TILE_CELLS = 2**15
_LLE_RIDGE = 1e-3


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
def inner_products(queries: Floats, rows: Floats) -> Floats:
    """table[t, j] = queries[t] . rows[j]"""
    table = np.empty((len(queries), len(rows)))
    for j in range(len(rows)):
        for t in range(len(queries)):
            table[t, j] = dot(queries[t], rows[j])
    return table


def barycentres(queries: Floats, rows: Floats, neighbours: Ints) -> Floats:
    """The weights, summing to 1, that best rebuild each query from its neighbours among `rows`."""
    weights = np.empty(neighbours.shape)
    k = neighbours.shape[1]
    for block in blocks(len(queries), k * k):
        grams = _local_grams(queries[block], rows, neighbours[block])
        weights[block] = np.linalg.solve(grams, np.ones(k))
    return weights / weights.sum(axis=1, keepdims=True)


@kernel
def _local_grams(queries: Floats, rows: Floats, neighbours: Ints) -> Floats:
    """C / trace(C) + ridge I for each query x, with C_ab = (x_a - x) . (x_b - x)."""
    m, k = neighbours.shape
    grams = np.empty((m, k, k))
    for t in range(m):
        x, trace = queries[t], 0.0
        for a in range(k):
            for b in range(a + 1):
                first, second, total = rows[neighbours[t, a]], rows[neighbours[t, b]], 0.0
                for i in range(len(x)):
                    total += (first[i] - x[i]) * (second[i] - x[i])
                grams[t, a, b] = grams[t, b, a] = total
            trace += grams[t, a, a]
        for a in range(k):
            for b in range(k):
                grams[t, a, b] = grams[t, a, b] / trace if trace > 0 else 0.0
            grams[t, a, a] += _LLE_RIDGE
    return grams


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
