"""The sum of many rows' outer products."""

import numpy as np
from llvmlite.binding import get_host_cpu_features

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.vectors import load, spread, store

_TILE = 8  # the float64 numbers in a vector
# On narrow rows BLAS spends a third of its time on repacking them. The tiles beat it only where
# a vector is one register.
_WIDEST = 128 if get_host_cpu_features().get("avx512f") else 0
_CACHE_CELLS = 2**12


def outer_sum(rows: Floats) -> Floats:
    """rows' rows."""
    if _TILE <= rows.shape[1] <= _WIDEST and rows.flags.c_contiguous:
        return _tiled_outer_sum(rows)
    return rows.T @ rows


@kernel
def _tiled_outer_sum(rows: Floats) -> Floats:
    """S_ab = sum_t x_ta x_tb, by 8 x 8 tiles of the lower triangle that stay in registers.

    Where 8 does not divide the width, the last tiles overlap their neighbours.
    """
    n, d = rows.shape
    n_tiles, step = -(-d // _TILE), _CACHE_CELLS // d
    sums = np.zeros((n_tiles * _TILE, n_tiles * _TILE))
    for first in range(0, n, step):
        for p in range(0, len(sums), _TILE):
            for q in range(0, p + 1, _TILE):
                a, b = max(min(p, d - _TILE), 0), min(q, d - _TILE)
                s0, s1 = load(sums, p, q), load(sums, p + 1, q)
                s2, s3 = load(sums, p + 2, q), load(sums, p + 3, q)
                s4, s5 = load(sums, p + 4, q), load(sums, p + 5, q)
                s6, s7 = load(sums, p + 6, q), load(sums, p + 7, q)
                for t in range(np.uint64(first), np.uint64(min(first + step, n))):
                    x = load(rows, t, b)
                    s0 += spread(rows[t, a], sums) * x
                    s1 += spread(rows[t, a + 1], sums) * x
                    s2 += spread(rows[t, a + 2], sums) * x
                    s3 += spread(rows[t, a + 3], sums) * x
                    s4 += spread(rows[t, a + 4], sums) * x
                    s5 += spread(rows[t, a + 5], sums) * x
                    s6 += spread(rows[t, a + 6], sums) * x
                    s7 += spread(rows[t, a + 7], sums) * x
                for i, s in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
                    store(sums, p + i, q, s)
    result, overlap, last = np.empty((d, d)), len(sums) - d, len(sums) - _TILE
    for a in range(d):
        for b in range(a + 1):
            result[a, b] = result[b, a] = sums[a + overlap * (a >= last), b + overlap * (b >= last)]
    return result
