"""Rows whose features mostly hold one value, as counts or an idle machine's readings do.

The median distance of such a feature from its median is zero, and every other value would be an
outlier. So spreads and noise are measured on the cells that depart from the usual value.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.solvers import randomized_svd
from streampca.windowed.robust.medians import CLIP, median, medians_and_spreads

# Rows are sparse if fewer than this share of the varying features have a spread about their median,
_LEAST_SHARE_SPREAD = 0.1
# or if this share of them equal the medians, which shrinks every spread by a quarter or more.
_MOST_SHARE_RESTING = 0.2
# Fewer departures from a feature's usual value than this give no spread.
_LEAST_DEPARTURES = 5
# Sparse rows have a subspace if their top variance is this many times that of their cells shuffled.
_LEAST_STRUCTURE = 1.5
# Of the randomised SVD that finds the top variance, which need only be right to a tenth.
_RANK, _ITERATIONS = 5, 3


def departures(rows: Floats, medians: Floats, spreads: Floats) -> np.ndarray | None:
    """Which cells differ from their feature's median, if the rows are sparse and have structure."""
    if not _are_sparse(rows, medians, spreads):
        return None
    departs = (rows != medians) & (rows == rows)
    offsets = np.where(departs, rows - medians, 0.0)
    return departs if _have_a_subspace(offsets, departure_spreads(offsets, departs)) else None


def departure_spreads(values: Floats, departs: np.ndarray) -> Floats:
    """1.4826 median |value| over each feature's cells that depart, or 0 if they are too few."""
    spreads = medians_and_spreads(np.where(departs, values, np.nan).T, center=False)[1]
    return spreads * (departs.sum(axis=0) >= _LEAST_DEPARTURES)


def _are_sparse(rows: Floats, medians: Floats, spreads: Floats) -> bool:
    if _count_resting(rows, medians) >= _MOST_SHARE_RESTING * len(rows):
        return True
    n_spread = np.count_nonzero(spreads)
    if n_spread >= _LEAST_SHARE_SPREAD * len(spreads):
        return False
    return bool(n_spread < _LEAST_SHARE_SPREAD * (np.abs(rows - medians) > 0).any(axis=0).sum())


@kernel
def _count_resting(rows: Floats, medians: Floats) -> int:
    """How many rows equal the medians wherever they are observed."""
    count = 0
    for i in range(len(rows)):
        p = 0
        while p < len(medians) and not abs(rows[i, p] - medians[p]) > 0:
            p += 1
        count += p == len(medians)
    return count


def _have_a_subspace(offsets: Floats, spreads: Floats) -> bool:
    """Horn's parallel analysis, which tells sparse data from spikes on a constant background."""
    if not spreads.any():
        return False
    rng, limit = np.random.default_rng(0), CLIP * median(spreads[spreads > 0])
    cells = offsets.clip(-limit, limit, out=offsets)
    cells /= limit
    shuffled = rng.permuted(cells, axis=1)
    np.negative(shuffled, out=shuffled, where=rng.integers(2, size=cells.shape, dtype=bool))
    cells -= cells.mean(axis=0)
    top, by_chance = (randomized_svd(m, _RANK, _ITERATIONS)[0][0] for m in (cells, shuffled))
    return bool(top**2 > _LEAST_STRUCTURE * by_chance**2)
