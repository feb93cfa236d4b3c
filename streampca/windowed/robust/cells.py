"""A window's cells in units of their own spread, so that no fit depends on the data's scale."""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.core.solvers import randomized_svd
from streampca.windowed.robust.lines import MAD_TO_DEVIATION

# In these units: the least noise that a fit assumes, and a size whose square is still safe to sum.
RESOLUTION = 1e-9
_FARTHEST = 1e100
# The unit is at most this many of the least spread, so that the resolution is fine enough for every
# feature; but at least this share of the typical spread, which keeps medians in float32's range.
_MOST_UNIT, _LEAST_UNIT = 1e3, 1e-15
# What rounding leaves of a residual or a score, as a share of the spreads that went into it.
ROUNDING = 1e-13
# Fewer equal rows in a run than this may be chance.
_LEAST_FROZEN = 10
# Rows are sparse if fewer than this share of the varying features have a spread about their median,
_LEAST_SHARE_SPREAD = 0.1
# or if this share of them equal the medians, which shrinks every spread by a quarter or more.
_MOST_SHARE_RESTING = 0.2
# Fewer departures from a feature's usual value than this give no spread.
_LEAST_DEPARTURES = 5
# Sparse rows have a subspace if their top variance is this many times that of their cells shuffled.
_LEAST_STRUCTURE = 1.5
# For a first look, a cell is clipped to this many spreads.
CLIP = 2.0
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


def median(values: Floats) -> float:
    """The median, or 0 of nothing. On short arrays it is ten times quicker than numpy's."""
    ordered, n = np.sort(values), len(values)
    return float(ordered[(n - 1) // 2] + ordered[n // 2]) / 2 if n else 0.0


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
        departs: For sparse rows, which cells differ from their feature's usual value; else None.
            Medians of all the cells would be zero, so spreads and noise are measured on these.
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
        if not robust:
            spreads = _plain_spreads(rows - self.origin, center)
        else:
            usual, about = (self.origin, spreads) if center else medians_and_spreads(rows.T)
            if _are_sparse(rows, usual, about):
                departs = (rows != usual) & (rows == rows)
                reaches = departure_spreads(rows - usual, departs)
                if _have_a_subspace(np.where(departs, rows - usual, 0.0), reaches):
                    self.departs, spreads = departs, np.maximum(spreads, reaches)
        self.scale = np.where(spreads > 0, spreads, 1.0) if standardize else np.ones(len(spreads))
        spreads /= self.scale
        if spreads.any():
            typical, least = median(spreads[spreads > 0]), spreads[spreads > 0].min()
            self.unit = min(typical, max(_MOST_UNIT * least, _LEAST_UNIT * typical))
        else:  # whatever differs from the common value must stand out
            sizes = np.abs(rows - self.origin)
            self.unit = float(sizes.min(initial=1.0, where=sizes > 0))
        self.spreads = np.minimum(spreads, _FARTHEST * self.unit) / self.unit
        self.rows = in_units(rows, self.origin, self.unit * self.scale)
        self.features = self.rows.T.copy()
        if self.departs is not None:
            self.is_active = self.departs.any(axis=1)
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


def _have_a_subspace(departures: Floats, spreads: Floats) -> bool:
    """Horn's parallel analysis, which tells sparse data from spikes on a constant background."""
    if not spreads.any():
        return False
    rng, limit = np.random.default_rng(0), CLIP * median(spreads[spreads > 0])
    cells = departures.clip(-limit, limit, out=departures)
    cells /= limit
    shuffled = rng.permuted(cells, axis=1)
    np.negative(shuffled, out=shuffled, where=rng.integers(2, size=cells.shape, dtype=bool))
    cells -= cells.mean(axis=0)
    top, by_chance = (randomized_svd(m, rank=5, n_iterations=3)[0][0] for m in (cells, shuffled))
    return bool(top**2 > _LEAST_STRUCTURE * by_chance**2)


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
