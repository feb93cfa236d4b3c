"""A window's cells in units of their own spread, so that no fit depends on the data's scale.

A feature that mostly holds one value has no spread about its median, so every other value would be
an outlier. A flag or a coarse sensor is therefore given the step in which it reads. Sparse rows,
such as an idle machine's readings, are measured on the cells that depart from the usual value.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.linalg import randomized_svd
from streampca.core.resolution import NOISE_IN_STEPS, resolutions

# In these units: the least noise that a fit assumes, and a size whose square is still safe to sum.
RESOLUTION = 1e-9
_FARTHEST = 1e100
# The unit is at most this many of the least spread, so that the resolution is fine enough for every
# feature; but at least this share of the typical spread, which keeps medians in float32's range.
_MOST_UNIT, _LEAST_UNIT = 1e3, 1e-15
# What rounding leaves of a residual or a score, as a share of the spreads that went into it.
ROUNDING = 1e-13
_GRADED = 1e-6  # of the largest spread: below it, ten digits are left of a feature
# Fewer equal rows in a run than this may be chance.
_LEAST_FROZEN = 10
NO_WEIGHTS: Floats = np.empty((0, 0))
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


@kernel
def in_units(rows: Floats, origin: Floats, units: Floats) -> Floats:
    """(rows - origin) / units, with wild cells held back from overflow."""
    result = np.empty(rows.shape)
    for i in range(rows.shape[0]):
        for p in range(rows.shape[1]):
            cell = (rows[i, p] - origin[p]) / units[p]
            result[i, p] = np.copysign(_FARTHEST, cell) if abs(cell) > _FARTHEST else cell
    return result


def frozen_rows(rows: Floats) -> np.ndarray:
    """The repeats in each long run of equal rows, unless such runs are most of the rows.

    Copies fit each other exactly, so a frozen feed would pass for the best of the data.
    """
    is_repeat = np.append(False, _repeats(rows[1:], rows[:-1]))
    runs = np.cumsum(~is_repeat)
    is_frozen = np.bincount(runs)[runs] >= _LEAST_FROZEN
    return is_frozen & is_repeat & (2 * is_frozen.sum() <= len(rows))


class Cells:
    """(x - origin) / (unit * scale) for those rows of a window that say anything.

    Attributes:
        used: The places of those rows in the window.
        rows, features: The cells, (n, d), and their transpose. Missing ones are NaN.
        origin, scale: (d,). The scale is 1 unless standardised.
        unit: The spread of a typical feature, or less if some are far smaller.
        spreads: (d,), each feature's spread in these units; 0 if it mostly holds one value.
        least_noise: (d,), the noise scale that a flag, a count or a coarse sensor has at least.
        is_graded: Whether the spreads differ by many orders of magnitude.
        departs: For sparse rows, which cells differ from their feature's usual value; else None.
        counts: (n,), each row's observed cells in the features that have a spread.
        row_trust: (n,), the mean of the user's weights in each row, relative to all rows.
        row_weights, feature_weights: What is left of those weights, with mean 1 on each line.
    """

    def __init__(
        self, rows: Floats, weights: Floats | None, outliers: str, center: bool, standardize: bool
    ) -> None:
        self.center, self.is_robust = center, outliers != "none"
        self.discounts_cells = outliers in ("cells", "both")
        self.discounts_rows = outliers in ("rows", "both")
        if weights is not None:
            rows[weights == 0] = np.nan
        self.used = np.flatnonzero(~np.isnan(rows).all(axis=1))
        if self.discounts_rows:
            self.used = self.used[~frozen_rows(rows)[self.used]]
        if not len(self.used):  # one row of zeros determines nothing, as it should
            self.used, rows[-1], weights = np.array([len(rows) - 1]), 0.0, None
        if len(self.used) < len(rows):
            rows = rows[self.used]
        self._choose_units(rows, standardize)
        self.rows = in_units(rows, self.origin, self.unit * self.scale)
        self.features = self.rows.T.copy()
        self.counts = ((rows == rows) & (self.spreads > 0)).sum(axis=1)
        self.row_trust = np.ones(len(rows))
        self.row_weights = self.feature_weights = NO_WEIGHTS
        if weights is not None:
            is_seen = rows == rows
            self.row_weights, means = _relative(weights[self.used], is_seen)
            self.feature_weights, _ = _relative(self.row_weights.T.copy(), is_seen.T)
            self.row_trust = means / means.mean()

    def _choose_units(self, rows: Floats, standardize: bool) -> None:
        self.origin, spreads = medians_and_spreads(rows.T, self.center)
        self.departs = None
        least_noise: Floats = np.zeros(len(spreads))
        if self.is_robust:
            usual = (self.origin, spreads) if self.center else medians_and_spreads(rows.T)
            self.departs = departs = _departures(rows, *usual)
            if departs is not None:
                spreads = np.maximum(spreads, departure_spreads(rows - usual[0], departs))
            least_noise = NOISE_IN_STEPS * _reading_steps(rows)
            spreads = np.maximum(spreads, least_noise)
        else:
            spreads = _plain_spreads(rows - self.origin, self.center)
        self.scale = np.where(spreads > 0, spreads, 1.0) if standardize else np.ones(len(spreads))
        spreads /= self.scale
        if spreads.any():
            typical, least = median(spreads[spreads > 0]), spreads[spreads > 0].min()
            self.unit = min(typical, max(_MOST_UNIT * least, _LEAST_UNIT * typical))
        else:  # whatever differs from the common value must stand out
            sizes = np.abs(rows - self.origin)
            self.unit = float(sizes.min(initial=1.0, where=sizes > 0))
        self.spreads = np.minimum(spreads, _FARTHEST * self.unit) / self.unit
        self.least_noise = np.minimum(least_noise / self.scale, _FARTHEST * self.unit) / self.unit
        self.is_graded = bool(((spreads > 0) & (spreads < _GRADED * spreads.max())).any())


def _plain_spreads(rows: Floats, center: bool) -> Floats:
    """Standard deviations, or root mean squares, safe from overflow and underflow."""
    counts = np.maximum((rows == rows).sum(axis=0), 1)
    np.nan_to_num(rows, copy=False)
    peaks = np.abs(rows).max(axis=0)
    rows /= np.where(peaks > 0, peaks, 1.0)
    means = rows.sum(axis=0) / counts if center else 0.0
    return peaks * np.sqrt(np.einsum("ip,ip->p", rows, rows) / counts - means**2)


def _relative(weights: Floats, is_seen: np.ndarray) -> tuple[Floats, Floats]:
    """Give each line's observed cells a mean weight of 1, in place. Also returns the old means."""
    means = weights.sum(axis=1, where=is_seen) / np.maximum(is_seen.sum(axis=1), 1)
    weights /= np.where(means > 0, means, 1.0)[:, None]
    weights[~is_seen] = 1.0
    return weights, means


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
def _repeats(rows: Floats, others: Floats) -> np.ndarray:
    """Whether each row, wherever it is observed, equals that of `others`, which may be just one."""
    is_repeat = np.zeros(len(rows), np.bool_)
    for i in range(len(rows)):
        p, other = 0, i % len(others)
        while p < rows.shape[1] and (rows[i, p] == others[other, p] or np.isnan(rows[i, p])):
            p += 1
        is_repeat[i] = p == rows.shape[1]
    return is_repeat


def _reading_steps(rows: Floats) -> Floats:
    """The resolution of each feature that has few values; 0 for the others.

    The rows are shuffled, so that a flag which changes only once is found too.
    """
    order, steps = np.random.default_rng(0).permutation(len(rows)), np.zeros(rows.shape[1])
    some = rows[order[: _PAIRS + 1]]
    if (is_coarse := (some[1:] == some[:-1]).sum(axis=0) >= _LEAST_EQUAL).any():
        steps[is_coarse] = resolutions(rows.compress(is_coarse, axis=1)[order])
    return steps


def _departures(rows: Floats, medians: Floats, spreads: Floats) -> np.ndarray | None:
    """Which cells differ from their feature's median, if the rows are sparse and have structure."""
    n_spread, n_varying = np.count_nonzero(spreads), len(spreads)
    if n_spread < _LEAST_SHARE_SPREAD * n_varying:
        n_varying = (abs(rows - medians) > 0).any(axis=0).sum()
    often_rests = _repeats(rows, medians[None]).sum() >= _MOST_SHARE_RESTING * len(rows)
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
