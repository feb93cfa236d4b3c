"""Add rows that have every cell to a summary, with one pass to centre them and one product."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
from scipy.linalg.lapack import spstrf

from streampca.core.arrays import Floats, Ints, aligned_zeros
from streampca.core.blas import blas_threads, one_blas_thread
from streampca.core.jit import (
    IS_ONE_REGISTER,
    blas_function,
    inlined_kernel,
    kernel,
    lanes_of,
    load,
    spread,
    store,
)
from streampca.core.linalg import aligned_rows
from streampca.scatter.covariance.padded import add_outer
from streampca.scatter.covariance.summary import Block, Means, Summary, center_rows

# Up to this width, a kernel takes a batch a few rows at a time, which then stay in the cache.
NARROW_WIDTH = 128
# Where a vector is one register, tiles are a third quicker than OpenBLAS's symmetric product.
HAS_TILES = IS_ONE_REGISTER
_TILE_ROWS = 8  # by two vectors
# A panel's rows fit in the first-level cache. With an even number, panels would share its lines.
_PANEL_ROWS = 257
_GROUP = 8  # panels that stay in the second-level cache
# Below this many multiplications each, a product is over before more threads could help.
THREADED_WORK = 2**26
# Single precision has seven digits. It is used while that leaves four for the wanted variances.
_SINGLE_RANGE = 1e-3
_SINGLE_VARIANCES = 1e-20, 1e30  # well clear of underflow and overflow
_SPARE_FEATURES = 16


def added_at_once(past: Summary, block: Block, decay: float, n_wanted: int) -> Summary | None:
    """Add rows to the upper triangle of `past`'s own matrix; None if a cell is missing.

    The product of float32 rows stays in float32 if that resolves `n_wanted` leading variances.
    """
    upper, (n_rows, width) = past.within.matrix, block.rows.shape
    assert upper is not None
    residuals = np.empty((n_rows + min(n_rows, len(past.shares)), width), block.rows.dtype)
    n_used, keep, means = center_rows(*block, decay, past.moments(), residuals)
    if not n_used:
        return None
    if residuals.dtype == np.float64:
        add_products(residuals[:n_used], keep, upper)
        return Summary(*means, past.within)
    add_products(residuals[:n_used], 0.0, part := np.zeros(upper.shape, np.float32))
    if not _is_resolved(part, n_wanted):
        return added_at_once(past, block.in_float64(), decay, n_wanted)
    upper *= keep
    upper += part
    return Summary(*means, past.within)


def _is_resolved(upper: Floats, n_wanted: int) -> bool:
    """Whether `n_wanted` eigenvalues stand clear of a float32 matrix's rounding error.

    Those of the whole matrix are at least those of the part that its largest features span.
    """
    variances = upper.diagonal().astype(float)
    if not _SINGLE_VARIANCES[0] < variances.mean() < _SINGLE_VARIANCES[1]:
        return False
    largest = np.sort(np.argsort(-variances)[: n_wanted + _SPARE_FEATURES])
    part = upper.take(largest, 0).take(largest, 1)
    return spstrf(part.T, tol=_SINGLE_RANGE * variances.mean(), lower=1)[2] >= n_wanted


def added_by_blocks(past: Summary, block: Block, step: int, decay: float) -> tuple[int, Summary]:
    """As `added_at_once`, `step` narrow rows at a time, until a row lacks a cell or a weight.

    Also returns the number of rows added.
    """
    upper, n_residuals = past.within.matrix, step + min(step, len(past.shares))
    assert upper is not None
    if HAS_TILES:
        residuals, sums = aligned_zeros(n_residuals, d := len(upper)), upper
    else:
        width = -(-(d := len(upper)) // 8) * 8
        # With an even number of vectors, rows would compete for the same few cache lines.
        residuals, sums = aligned_zeros(n_residuals, width | 8), aligned_zeros(width, width)
        sums[:d, :d] = upper
    n_rows, means = _add_blocks(*block, step, decay, past.moments(), residuals, sums)
    upper[:] = sums[:d, :d]
    return n_rows, Summary(*means, past.within)


@kernel
def _add_blocks(
    rows: Floats,
    codes: Ints,
    weights: Floats,
    step: int,
    decay: float,
    past: Means,
    residuals: Floats,
    sums: Floats,
) -> tuple[int, Means]:
    start, zero = 0, np.int64(0)  # a literal 0 would have the callees compiled a second time
    for stop in range(step, len(rows) + 1, step):
        has_weights = True
        for t in range(start, stop):
            has_weights &= weights[t] > 0
        if not has_weights:
            break
        block = rows[start:stop], codes[start:stop], weights[start:stop]
        n_used, keep, past = center_rows(*block, decay, past, residuals)
        if not n_used:
            break
        if HAS_TILES:
            add_by_tiles(residuals[:n_used], keep, sums, zero, zero + 1)  # type: ignore[arg-type]
        else:
            add_outer(residuals, residuals[:n_used], keep, sums, zero)  # type: ignore[arg-type]
        start = stop
    return start, past


def add_products(rows: Floats, keep: float, upper: Floats) -> None:
    """upper = keep upper + rows' rows, in the upper triangle. Both have one type and C order."""
    n, d = rows.shape
    assert upper.shape == (d, d) and upper.dtype == rows.dtype
    assert upper.flags.c_contiguous and rows.flags.c_contiguous
    most_threads = n * d * d // THREADED_WORK
    if not HAS_TILES:
        with nullcontext() if most_threads > 1 else one_blas_thread():
            _add_by_blas(rows, keep, upper)
    elif most_threads < 2 or (n_threads := min(most_threads, blas_threads())) < 2:
        add_by_tiles(rows, keep, upper, 0, 1)
    else:
        with ThreadPoolExecutor(n_threads - 1) as pool:
            jobs = [
                pool.submit(add_by_tiles, rows, keep, upper, part, n_threads)
                for part in range(1, n_threads)
            ]
            add_by_tiles(rows, keep, upper, 0, n_threads)
            for job in jobs:
                job.result()


def _add_by_blas(rows: Floats, keep: float, upper: Floats) -> None:
    """To BLAS this is the lower triangle, which OpenBLAS fills a tenth sooner than the other."""
    if rows.dtype == np.float32:  # here numpy's BLAS is quicker than scipy's
        upper *= keep
        upper += rows.T @ rows
        return
    n, d = rows.shape
    width, count = ctypes.byref(ctypes.c_int(d)), ctypes.byref(ctypes.c_int(n))
    one, factor = ctypes.byref(ctypes.c_double(1)), ctypes.byref(ctypes.c_double(keep))
    syrk = blas_function("dsyrk", 10)
    syrk(b"L", b"N", width, count, one, rows.ctypes.data, width, factor, upper.ctypes.data, width)


@kernel
def add_by_tiles(rows: Floats, keep: float, upper: Floats, part: int, n_parts: int) -> None:
    """Add to every `n_parts`-th strip of the triangle, by tiles that stay in registers.

    The rows are first copied into panels, each two vectors wide, so that a tile reads its memory
    in order.
    """
    n, d = rows.shape
    side = 2 * lanes_of(rows)
    n_panels, height = -(-d // side), min(n, _PANEL_ROWS) | 1
    panels = aligned_rows(n_panels * height + _TILE_ROWS, side, rows)
    tile = panels[n_panels * height :]
    for first in range(0, n, height):
        count = min(height, n - first)
        for t in range(count):
            for p in range(d // side):
                for i in (0, side // 2):
                    store(panels, p * height + t, i, load(rows, first + t, p * side + i))
            for i in range(side if d % side else 0):
                column = d - d % side + i
                panels[d // side * height + t, i] = rows[first + t, column] if column < d else 0.0
        for left in range(0, d, _GROUP * side):
            right = min(d, left + _GROUP * side)
            for a in range(0, right, _TILE_ROWS):
                if a // side % n_parts != part:
                    continue
                for b in range(max(left, a // side * side), right, side):
                    _multiply(panels, a // side * height, a % side, b // side * height, count, tile)
                    _add_tile(tile, keep if first == 0 else 1.0, upper, a, b)


@inlined_kernel
def _multiply(panels: Floats, left: int, column: int, right: int, count: int, tile: Floats) -> None:
    """tile_ij = sum_t panels[left + t, column + i] panels[right + t, j]."""
    u0 = u1 = u2 = u3 = u4 = u5 = u6 = u7 = spread(0.0, panels)
    v0 = v1 = v2 = v3 = v4 = v5 = v6 = v7 = spread(0.0, panels)
    lanes, column = lanes_of(panels), max(column, 0)  # a sign that is known spares tests
    for t in range(count):
        x, y, at = load(panels, right + t, 0), load(panels, right + t, lanes), max(left, 0) + t
        z = spread(panels[at, column], panels)
        u0, v0 = u0 + z * x, v0 + z * y
        z = spread(panels[at, column + 1], panels)
        u1, v1 = u1 + z * x, v1 + z * y
        z = spread(panels[at, column + 2], panels)
        u2, v2 = u2 + z * x, v2 + z * y
        z = spread(panels[at, column + 3], panels)
        u3, v3 = u3 + z * x, v3 + z * y
        z = spread(panels[at, column + 4], panels)
        u4, v4 = u4 + z * x, v4 + z * y
        z = spread(panels[at, column + 5], panels)
        u5, v5 = u5 + z * x, v5 + z * y
        z = spread(panels[at, column + 6], panels)
        u6, v6 = u6 + z * x, v6 + z * y
        z = spread(panels[at, column + 7], panels)
        u7, v7 = u7 + z * x, v7 + z * y
    for i, u in enumerate((u0, u1, u2, u3, u4, u5, u6, u7)):
        store(tile, i, 0, u)
    for i, v in enumerate((v0, v1, v2, v3, v4, v5, v6, v7)):
        store(tile, i, lanes, v)


@inlined_kernel
def _add_tile(tile: Floats, keep: float, upper: Floats, a: int, b: int) -> None:
    """upper = keep upper + tile from row a and column b on, as far as `upper` reaches."""
    d, lanes = len(upper), lanes_of(upper)
    for i in range(min(_TILE_ROWS, d - a)):
        if b + 2 * lanes <= d:
            for j in (0, lanes):
                old = spread(keep, upper) * load(upper, a + i, b + j)
                store(upper, a + i, b + j, old + load(tile, i, j))
        else:
            for j in range(d - b):
                upper[a + i, b + j] = keep * upper[a + i, b + j] + tile[i, j]
