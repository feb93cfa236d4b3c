"""Add rows that have every cell to a summary, with one pass to centre them and one product."""

import numpy as np
from scipy.linalg.lapack import spstrf

from streampca.core.arrays import Floats, Ints, aligned_zeros
from streampca.core.jit import kernel
from streampca.scatter.covariance.matrix import Covariance
from streampca.scatter.covariance.padded import add_outer
from streampca.scatter.covariance.products import HAS_TILES, add_by_tiles, add_products
from streampca.scatter.covariance.summary import (
    Block,
    Summary,
    center_classes,
    faded_weights,
    pool_means,
)

# What `Summary` holds besides `within`: weight, concentration, shares and means.
Means = tuple[float, float, Floats, Floats]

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
    n_used, keep, means = _center(*block, decay, means_of(past), residuals)
    if not n_used:
        return None
    if residuals.dtype == np.float32:
        part = np.zeros(upper.shape, np.float32)
        add_products(residuals[:n_used], 0.0, part)
        if not _is_resolved(part, n_wanted):
            return added_at_once(past, block.in_float64(), decay, n_wanted)
        upper *= keep
        upper += part
    else:
        add_products(residuals[:n_used], keep, upper)
    return Summary(*means, past.within)


def stacked(past: Summary, block: Block, decay: float, dtype: type) -> Summary:
    """`past`, which has no matrix, with the centred rows of `block` below its own."""
    old, (n_rows, width) = past.within, block.rows.shape
    n_old = len(old.rows)
    stack = np.empty((n_old + n_rows + min(n_rows, len(past.shares)), width), dtype)
    n_used, keep, means = _center(*block, decay, means_of(past), stack[n_old:])
    np.multiply(old.rows, keep**0.5, out=stack[:n_old], dtype=dtype)
    probes = None if old.probes is None else np.multiply(old.probes, keep**0.5, dtype=dtype)
    return Summary(*means, Covariance(stack[: n_old + n_used], keep * old.leftover, None, probes))


def means_of(summary: Summary) -> Means:
    return summary.weight, summary.concentration, summary.shares, summary.means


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


@kernel
def _center(
    rows: Floats, codes: Ints, weights: Floats, decay: float, past: Means, residuals: Floats
) -> tuple[int, float, Means]:
    """Pool the rows' means with `past`, and write R such that the covariance becomes k C + R'R.

    Returns the number of rows in R, which is 0 if a cell is missing; k; and the pooled means.
    """
    old_weight, old_concentration, old_shares, old_means = past
    faded, concentration, fade = faded_weights(weights, decay)
    added = 0.0
    for t in range(len(faded)):
        added += faded[t]
    weight = old_weight * fade + added
    keep, share = old_weight * fade / weight, added / weight
    for t in range(len(faded)):
        faded[t] /= weight
    shares, means = np.zeros(len(old_shares)), np.zeros(old_means.shape)
    center_classes(rows, codes, faded, shares, means, residuals)
    n_missing = 0
    for c in range(len(shares)):
        for i in range(rows.shape[1]):
            n_missing += means[1, c, i] != means[1, c, i]
    if n_missing:
        return 0, keep, past
    pooled, shifts = pool_means(keep * old_shares, old_means, shares, means)
    n_used = len(rows)
    for c in range(len(shares)):
        if shares[c] > 0 and keep * old_shares[c] > 0:
            for i in range(rows.shape[1]):
                residuals[n_used, i] = shifts[c, i]
            n_used += 1
        shares[c] += keep * old_shares[c]
    concentration = keep * keep * old_concentration + share * share * concentration
    return n_used, keep, (weight, concentration, shares, pooled)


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
    n_rows, means = _add_blocks(*block, step, decay, means_of(past), residuals, sums)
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
        n_used, keep, past = _center(*block, decay, past, residuals)
        if not n_used:
            break
        if HAS_TILES:
            add_by_tiles(residuals[:n_used], keep, sums, zero, zero + 1)  # type: ignore[arg-type]
        else:
            add_outer(residuals, residuals[:n_used], keep, sums, zero)  # type: ignore[arg-type]
        start = stop
    return start, past
