"""Robust spreads of features, also of those that mostly hold one value.

The median distance of such a feature from its median is zero, so every other value would be an
outlier. A flag or a coarse sensor is therefore given the step in which it reads. In sparse rows,
such as counts or an idle machine's readings, spreads are measured on the cells that depart from
the usual value.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.resolution import resolutions
from streampca.core.solvers import randomized_svd

# Turns the median absolute value of normal noise into its standard deviation.
MAD_TO_DEVIATION = 1.4826
# For a first look, a cell is clipped to this many spreads, which spares 95% of normal ones.
CLIP = 2.0
# A feature is searched for a step if, of so many pairs of rows, at least so many agree in it.
_PAIRS, _LEAST_EQUAL = 64, 4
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


def median(values: Floats) -> float:
    """The median, or 0 of nothing. On short arrays it is ten times quicker than numpy's."""
    ordered, n = np.sort(values), len(values)
    return float(ordered[(n - 1) // 2] + ordered[n // 2]) / 2 if n else 0.0


def medians_and_spreads(lines: Floats, center: bool = True) -> tuple[Floats, Floats]:
    """Each line's median, or 0 without `center`, and 1.4826 median |cell - that|.

    Missing cells are left out, and a line with no other gives zeros.
    """
    ordered = lines.copy()
    ordered.sort()
    return _medians_and_spreads(ordered, center)


@kernel
def _medians_and_spreads(ordered: Floats, center: bool) -> tuple[Floats, Floats]:
    """In a sorted line the h cells nearest to any point are a run, so one sort gives both."""
    medians, spreads = np.zeros(len(ordered)), np.zeros(len(ordered))
    for p in range(len(ordered)):
        line, n = ordered[p], ordered.shape[1]
        while n and line[n - 1] != line[n - 1]:
            n -= 1
        if n == 0:
            continue
        middle = (line[(n - 1) // 2] + line[n // 2]) / 2 if center else 0.0
        for last in ((n - 1) // 2, n // 2):
            low, high = 0, n - 1 - last
            while low < high:  # find the start of the nearest run of last + 1 cells
                start = (low + high) // 2
                if middle - line[start] > line[start + last + 1] - middle:
                    low = start + 1
                else:
                    high = start
            spreads[p] += MAD_TO_DEVIATION * max(middle - line[low], line[low + last] - middle) / 2
        medians[p] = middle
    return medians, spreads


@kernel
def repeats(rows: Floats, others: Floats) -> np.ndarray:
    """Whether each row, wherever it is observed, equals that of `others`, which may be just one."""
    is_repeat = np.zeros(len(rows), np.bool_)
    for i in range(len(rows)):
        p, other = 0, i % len(others)
        while p < rows.shape[1] and (rows[i, p] == others[other, p] or np.isnan(rows[i, p])):
            p += 1
        is_repeat[i] = p == rows.shape[1]
    return is_repeat


def reading_steps(rows: Floats) -> Floats:
    """The resolution of each feature that has few values; 0 for the others.

    The rows are shuffled, so that a flag which changes only once is found too.
    """
    order, steps = np.random.default_rng(0).permutation(len(rows)), np.zeros(rows.shape[1])
    some = rows[order[: _PAIRS + 1]]
    if (is_coarse := (some[1:] == some[:-1]).sum(axis=0) >= _LEAST_EQUAL).any():
        steps[is_coarse] = resolutions(rows.compress(is_coarse, axis=1)[order])
    return steps


def departures(rows: Floats, medians: Floats, spreads: Floats) -> np.ndarray | None:
    """Which cells differ from their feature's median, if the rows are sparse and have structure."""
    n_spread, n_varying = np.count_nonzero(spreads), len(spreads)
    if n_spread < _LEAST_SHARE_SPREAD * n_varying:
        n_varying = (abs(rows - medians) > 0).any(axis=0).sum()
    often_rests = repeats(rows, medians[None]).sum() >= _MOST_SHARE_RESTING * len(rows)
    if n_spread >= _LEAST_SHARE_SPREAD * n_varying and not often_rests:
        return None
    departs = (rows != medians) & (rows == rows)
    offsets = np.where(departs, rows - medians, 0.0)
    if not (sizes := departure_spreads(offsets, departs)).any():
        return None
    # Horn's parallel analysis tells sparse data from spikes on a constant background.
    rng, limit = np.random.default_rng(0), CLIP * median(sizes[sizes > 0])
    cells = offsets.clip(-limit, limit, out=offsets)
    cells /= limit
    shuffled = rng.permuted(cells, axis=1)
    np.negative(shuffled, out=shuffled, where=rng.integers(2, size=cells.shape, dtype=bool))
    cells -= cells.mean(axis=0)
    top, by_chance = (randomized_svd(m, _RANK, _ITERATIONS)[0][0] for m in (cells, shuffled))
    return departs if top**2 > _LEAST_STRUCTURE * by_chance**2 else None


def departure_spreads(values: Floats, departs: np.ndarray) -> Floats:
    """1.4826 median |value| over each feature's cells that depart, or 0 if they are too few."""
    spreads = medians_and_spreads(np.where(departs, values, np.nan).T, center=False)[1]
    return spreads * (departs.sum(axis=0) >= _LEAST_DEPARTURES)
