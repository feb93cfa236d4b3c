"""A window's cells in units of their own spread, so that no fit depends on the data's scale."""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.core.resolution import NOISE_IN_STEPS, resolutions
from streampca.windowed.robust.medians import median, medians_and_spreads
from streampca.windowed.robust.sparsity import departure_spreads, departures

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
# A feature is searched for a step if, of so many pairs of rows, at least so many agree in it.
_PAIRS, _LEAST_EQUAL = 64, 4
NO_WEIGHTS: Floats = np.empty((0, 0))


@kernel
def in_units(rows: Floats, origin: Floats, units: Floats) -> Floats:
    """(rows - origin) / units, with wild cells held back from overflow."""
    result = np.empty(rows.shape)
    for i in range(rows.shape[0]):
        for p in range(rows.shape[1]):
            cell = (rows[i, p] - origin[p]) / units[p]
            cell = _FARTHEST if cell > _FARTHEST else cell
            result[i, p] = -_FARTHEST if cell < -_FARTHEST else cell
    return result


def frozen_rows(rows: Floats) -> np.ndarray:
    """The repeats in each long run of equal rows, unless such runs are most of the rows.

    Copies fit each other exactly, so a frozen feed would pass for the best of the data.
    """
    is_repeat = _repeats(rows.view(np.int64))  # as bits, so that missing cells compare equal
    if np.count_nonzero(is_repeat) < _LEAST_FROZEN - 1:
        return np.zeros(len(rows), bool)
    runs = np.cumsum(~is_repeat)
    is_frozen = np.bincount(runs)[runs] >= _LEAST_FROZEN
    return is_frozen & is_repeat & (2 * is_frozen.sum() <= len(rows))


@kernel
def _repeats(rows: Ints) -> np.ndarray:
    """Whether each row equals the one before."""
    is_repeat = np.zeros(len(rows), np.bool_)
    for i in range(1, len(rows)):
        p = 0
        while p < rows.shape[1] and rows[i, p] == rows[i - 1, p]:
            p += 1
        is_repeat[i] = p == rows.shape[1]
    return is_repeat


@kernel
def count_observed(rows: Floats, is_counted: np.ndarray) -> Ints:
    """How many cells each row has in the counted features."""
    counts = np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        count = 0
        for p in range(rows.shape[1]):
            count += (rows[i, p] == rows[i, p]) & is_counted[p]
        counts[i] = count
    return counts


class Cells:
    """(x - origin) / (unit * scale) for the rows of a window. It takes over `weights`.

    Attributes:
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
        self, rows: Floats, weights: Floats | None, *, center: bool, standardize: bool, robust: bool
    ) -> None:
        self.center = center
        self.origin, spreads = medians_and_spreads(rows.T, center)
        self.departs = None
        least_noise: Floats = np.zeros(len(spreads))
        if not robust:
            spreads = _plain_spreads(rows - self.origin, center)
        else:
            usual, about = (self.origin, spreads) if center else medians_and_spreads(rows.T)
            self.departs = departures(rows, usual, about)
            if self.departs is not None:
                spreads = np.maximum(spreads, departure_spreads(rows - usual, self.departs))
            least_noise = NOISE_IN_STEPS * _steps(rows)
            spreads = np.maximum(spreads, least_noise)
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
        self.rows = in_units(rows, self.origin, self.unit * self.scale)
        self.features = self.rows.T.copy()
        self.counts = count_observed(rows, spreads > 0)

        self.row_trust = np.ones(len(rows))
        self.row_weights = self.feature_weights = NO_WEIGHTS
        if weights is not None:
            weights[np.isnan(rows)] = np.nan
            means = _divide_by_means(weights)
            self.row_trust = means / means.mean()
            self.row_weights, self.feature_weights = weights, weights.T.copy()
            _divide_by_means(self.feature_weights)
            for array in (self.row_weights, self.feature_weights):
                array[np.isnan(array)] = 1.0


def _steps(rows: Floats) -> Floats:
    """The resolution of each feature that has few values; 0 for the others.

    The rows are shuffled, so that a flag which changes only once is found too.
    """
    order, steps = np.random.default_rng(0).permutation(len(rows)), np.zeros(rows.shape[1])
    some = rows[order[: _PAIRS + 1]]
    if (is_coarse := (some[1:] == some[:-1]).sum(axis=0) >= _LEAST_EQUAL).any():
        steps[is_coarse] = resolutions(rows.compress(is_coarse, axis=1)[order])
    return steps


def _plain_spreads(rows: Floats, center: bool) -> Floats:
    """Standard deviations, or root mean squares, safe from overflow and underflow."""
    counts = np.maximum((rows == rows).sum(axis=0), 1)
    np.nan_to_num(rows, copy=False)
    peaks = np.abs(rows).max(axis=0)
    rows /= np.where(peaks > 0, peaks, 1.0)
    means = rows.sum(axis=0) / counts if center else 0.0
    return peaks * np.sqrt(np.einsum("ip,ip->p", rows, rows) / counts - means**2)


def _divide_by_means(lines: Floats) -> Floats:
    """Give each line's observed cells mean 1, in place. Returns the old means."""
    counts = (lines == lines).sum(axis=1)
    means = np.nansum(lines, axis=1) / np.maximum(counts, 1)
    lines /= np.where(means > 0, means, 1.0)[:, None]
    return means
