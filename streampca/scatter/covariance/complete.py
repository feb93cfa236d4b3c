"""Add rows that have every cell to a summary, with one pass to centre them and one product."""

import ctypes
from contextlib import nullcontext

import numpy as np
from scipy.linalg.lapack import spstrf

from streampca.core.arrays import Floats, Ints, aligned_zeros
from streampca.core.blas import one_blas_thread
from streampca.core.jit import blas_function, kernel
from streampca.scatter.covariance.padded import add_outer
from streampca.scatter.covariance.summary import Block, Means, Summary, center_rows

# Up to this width, a kernel takes a batch a few rows at a time, which then stay in the cache.
NARROW_WIDTH = 128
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
    with nullcontext() if n_used * width**2 >= 2 * THREADED_WORK else one_blas_thread():
        if residuals.dtype == np.float64:
            add_products(residuals[:n_used], keep, upper)
            return Summary(*means, past.within)
        part = residuals[:n_used].T @ residuals[:n_used]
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
    start, zero = 0, np.int64(0)  # a literal 0 would have the callee compiled a second time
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
        add_outer(residuals, residuals[:n_used], keep, sums, zero)  # type: ignore[arg-type]
        start = stop
    return start, past


def add_products(rows: Floats, keep: float, upper: Floats) -> None:
    """upper = keep upper + rows' rows, in the upper triangle. Both are float64, in C order.

    To BLAS this is the lower triangle, which OpenBLAS fills a tenth sooner than the other.
    """
    n, d = rows.shape
    assert upper.shape == (d, d) and upper.dtype == rows.dtype == np.float64
    assert upper.flags.c_contiguous and rows.flags.c_contiguous
    width, count = ctypes.byref(ctypes.c_int(d)), ctypes.byref(ctypes.c_int(n))
    one, factor = ctypes.byref(ctypes.c_double(1)), ctypes.byref(ctypes.c_double(keep))
    syrk = blas_function("dsyrk", 10)
    syrk(b"L", b"N", width, count, one, rows.ctypes.data, width, factor, upper.ctypes.data, width)
