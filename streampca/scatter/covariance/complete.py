"""Add rows that have every cell to a summary, with one pass to centre them and one product."""

import numpy as np
from scipy.linalg.lapack import spstrf

from streampca.core.arrays import Floats, Ints
from streampca.core.checks import read_only
from streampca.core.jit import kernel
from streampca.scatter.covariance.matrix import Covariance
from streampca.scatter.covariance.products import HAS_TILES, add_by_tiles, add_lower, add_products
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
NO_ROWS = read_only(np.empty((0, 0)))


def added_at_once(past: Summary, block: Block, decay: float, n_wanted: int) -> Summary | None:
    """Add rows to the lower triangle of `past`'s own matrix; None if a cell is missing.

    The product of float32 rows stays in float32 if that resolves `n_wanted` leading variances.
    """
    lower, (n_rows, width) = past.within.matrix, block.rows.shape
    assert lower is not None
    residuals = np.empty((n_rows + min(n_rows, len(past.shares)), width), block.rows.dtype)
    n_used, keep, means = _center(*block, decay, means_of(past), residuals)
    if not n_used:
        return None
    if residuals.dtype == np.float32:
        part = np.zeros(lower.shape, np.float32)
        add_products(residuals[:n_used], 0.0, part)
        if not _is_resolved(part, n_wanted):
            return added_at_once(past, block.in_float64(), decay, n_wanted)
        add_lower(part, keep, lower)
    else:
        add_products(residuals[:n_used], keep, lower)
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


def _is_resolved(lower: Floats, n_wanted: int) -> bool:
    """Whether `n_wanted` eigenvalues stand clear of a float32 matrix's rounding error.

    Those of the whole matrix are at least those of the part that its largest features span.
    """
    variances = lower.diagonal().astype(float)
    if not _SINGLE_VARIANCES[0] < variances.mean() < _SINGLE_VARIANCES[1]:
        return False
    largest = np.sort(np.argsort(-variances)[: n_wanted + _SPARE_FEATURES])
    part = lower.take(largest, 0).take(largest, 1)
    return spstrf(part.T, tol=_SINGLE_RANGE * variances.mean(), overwrite_a=1)[2] >= n_wanted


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


@kernel
def add_narrow(
    rows: Floats,
    codes: Ints,
    weights: Floats,
    start: int,
    waiting: Floats,
    waiting_codes: Ints,
    waiting_weights: Floats,
    n_waiting: int,
    decay: float,
    past: Means,
    lower: Floats,
    ends_block: bool,
) -> tuple[int, int, int, float, Means]:
    """Add rows from `start` on to `lower`, in blocks as long as `waiting`, where the rest waits.

    With `ends_block`, the rows that wait are added first. It stops at a row with a missing cell.
    Returns that row, the number waiting, how many were taken in, their weight beyond 1 each, and
    the means.
    """
    step, n_taken, extra_weight, may_skip_queue = len(waiting), 0, 0.0, True
    while start < len(rows) or (ends_block and n_waiting):
        is_direct, weight = may_skip_queue and not n_waiting and start + step <= len(rows), 0.0
        for t in range(start, start + step * is_direct):
            is_direct, weight = is_direct and weights[t] > 0, weight + weights[t]
        if is_direct:
            block, classes = rows[start : start + step], codes[start : start + step]
            given = weights[start : start + step]
        else:
            if not ends_block:
                queue = waiting, waiting_codes, waiting_weights, n_waiting, False
                start, count, extra, _ = copy_rows(rows, codes, weights, start, *queue)
                n_taken, extra_weight = n_taken + count - n_waiting, extra_weight + extra
                if (n_waiting := count) < step:
                    break
            block, classes = waiting[:n_waiting], waiting_codes[:n_waiting]
            given, n_waiting, ends_block = waiting_weights[:n_waiting], 0, False
        # Both kinds of block pass here, since each call would be compiled on its own.
        residuals = np.empty((step + min(step, len(past[2])), len(lower)))
        n_used, keep, past = _center(block, classes, given, decay, past, residuals)
        may_skip_queue, residuals = n_used > 0, residuals[:n_used]
        if not n_used:
            continue
        if HAS_TILES:
            add_by_tiles(residuals, keep, lower, np.int64(0), np.int64(1))  # type: ignore[arg-type]
        else:
            add_lower(residuals.T @ residuals, keep, lower)
        if is_direct:
            start, n_taken = start + step, n_taken + step
            extra_weight += weight - step
    return start, n_waiting, n_taken, extra_weight, past


@kernel
def copy_rows(
    rows: Floats,
    codes: Ints,
    weights: Floats,
    start: int,
    waiting: Floats,
    waiting_codes: Ints,
    waiting_weights: Floats,
    count: int,
    allows_gaps: bool,
) -> tuple[int, int, float, bool]:
    """Copy rows that have a cell and a weight, from `start` on, until `waiting` is full.

    Returns the next row to copy, the number waiting, the copied rows' weight beyond 1 each, and
    whether it stopped at a row with a missing cell.
    """
    d, extra_weight = rows.shape[1], 0.0
    while start < len(rows) and count < len(waiting):
        n_seen, source, target = 0, rows[start], waiting[count]
        for i in range(d):
            target[i] = source[i]
            n_seen += source[i] == source[i]
        if n_seen > 0 and weights[start] > 0:
            if n_seen < d and not allows_gaps:
                return start, count, extra_weight, True
            waiting_codes[count], waiting_weights[count] = codes[start], weights[start]
            extra_weight += weights[start] - 1
            count += 1
        start += 1
    return start, count, extra_weight, False
