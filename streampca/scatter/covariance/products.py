"""Sums of many rows' outer products, added to one triangle of a matrix in place."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from streampca.core.arrays import Floats
from streampca.core.jit import IS_COMPILED, kernel
from streampca.core.vectors import load, spread, store

# Up to this width, BLAS spends much of its time on repacking the rows, and tiles are quicker.
TILED_WIDTH = 128 if IS_COMPILED else 0
_TILE = 8  # the float64 numbers in a vector
_MIRROR_TILE = 32  # two such squares fit in the first-level cache


def outer_sum(rows: Floats) -> Floats:
    """rows' rows."""
    return rows.T @ rows


def add_by_blas(rows: Floats, keep: float, lower: Floats) -> None:
    """lower = keep lower + rows' rows, in the lower triangle. Both have one type and C order."""
    n, d = rows.shape
    assert lower.shape == (d, d) and lower.dtype == rows.dtype
    assert lower.flags.c_contiguous and rows.flags.c_contiguous
    is_single = rows.dtype == np.float32
    real = ctypes.c_float if is_single else ctypes.c_double
    width, count = ctypes.byref(ctypes.c_int(d)), ctypes.byref(ctypes.c_int(n))
    one, factor = ctypes.byref(real(1)), ctypes.byref(real(keep))
    syrk = _blas_function("ssyrk" if is_single else "dsyrk", 10)
    syrk(b"U", b"N", width, count, one, rows.ctypes.data, width, factor, lower.ctypes.data, width)


@cache
def _blas_function(name: str, n_arguments: int) -> Any:
    """scipy's own wrapper would hold the GIL, and numpy's cannot add to a matrix."""
    address = get_cython_function_address("scipy.linalg.cython_blas", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)


@kernel
def add_by_tiles(rows: Floats, keep: float, lower: Floats) -> None:
    """As `add_by_blas`, for a few narrow rows, by 8 x 8 tiles that stay in registers.

    Where 8 does not divide the width, the last tiles overlap their neighbours.
    """
    n, d = rows.shape
    if d < _TILE:
        for a in range(d):
            for b in range(a + 1):
                total = 0.0
                for t in range(n):
                    total += rows[t, a] * rows[t, b]
                lower[a, b] = keep * lower[a, b] + total
        return
    edge = np.empty((_TILE, _TILE))
    for p in range(0, d, _TILE):
        for q in range(0, p + 1, _TILE):
            a, b = max(min(p, d - _TILE), 0), max(min(q, d - _TILE), 0)
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = spread(0.0, lower)
            for t in range(np.uint64(n)):
                x = load(rows, t, b)
                s0 += spread(rows[t, a], lower) * x
                s1 += spread(rows[t, a + 1], lower) * x
                s2 += spread(rows[t, a + 2], lower) * x
                s3 += spread(rows[t, a + 3], lower) * x
                s4 += spread(rows[t, a + 4], lower) * x
                s5 += spread(rows[t, a + 5], lower) * x
                s6 += spread(rows[t, a + 6], lower) * x
                s7 += spread(rows[t, a + 7], lower) * x
            for i, s in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
                store(edge, i, 0, s)
            for i in range(p - a, _TILE):
                if b == q:
                    old = spread(keep, lower) * load(lower, a + i, b)
                    store(lower, a + i, b, old + load(edge, i, 0))
                else:
                    for j in range(q - b, _TILE):
                        lower[a + i, b + j] = keep * lower[a + i, b + j] + edge[i, j]


@kernel
def add_lower(part: Floats, keep: float, lower: Floats) -> None:
    """lower = keep lower + part, in the lower triangle."""
    for a in range(len(lower)):
        source, target = part[a], lower[a]
        for b in range(a + 1):
            target[b] = keep * target[b] + source[b]


@kernel
def mirror(matrix: Floats) -> None:
    """Copy the lower triangle to the upper one."""
    d = len(matrix)
    for p in range(0, d, _MIRROR_TILE):
        for q in range(p, d, _MIRROR_TILE):
            for a in range(np.uint64(p), np.uint64(min(p + _MIRROR_TILE, d))):
                for b in range(np.uint64(max(q, a)), np.uint64(min(q + _MIRROR_TILE, d))):
                    matrix[a, b] = matrix[b, a]
