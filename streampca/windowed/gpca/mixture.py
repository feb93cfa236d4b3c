"""Refinement: expectation-maximisation for subspaces that share one level of noise.

Subspace j is a Gaussian with free variances along its first k_j axes and the noise variance
along the rest. One more Gaussian, round and wide, takes the outliers. Rows have unit mean square.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.optimize

from streampca.core.arrays import TINY, Floats, Ints
from streampca.core.jit import kernel
from streampca.core.linalg import (
    add_scaled,
    cholesky,
    cholesky_invert,
    cholesky_solve,
    dot,
    multiply,
)
from streampca.windowed.gpca.algebra import NOT_ZERO, Seed

# The least variance, which keeps the likelihood of exact rows finite and their precisions usable.
NOISE_FLOOR = 1e-10
# The outliers' class has twice the variance of the data, so that it does not compete for them.
_OUTLIER_VARIANCE = 2.0
# Its share starts small, stays above zero so that it can grow again, and never explains the bulk.
_FIRST_OUTLIERS, _LEAST_OUTLIERS, _MOST_OUTLIERS = 0.05, 1e-4, 0.3
# Variances along an axis, over that of the noise: twice its size, and five times.
_SURELY_NOISE, _SURELY_SIGNAL = 4.0, 25.0
# EM has settled when a round gains less than this a row, which changes no choice of model.
_SETTLED, _MOST_ROUNDS = 1e-3, 40
# It gives up if this many more rounds at the present pace would not beat the rival.
_ROUNDS_AHEAD = 10
# The size of a group without rows, which keeps its moments finite.
_EMPTY = 1e-12
_LEAST_LOG = -20.0  # a membership whose log is below this counts as zero, which saves its work


class Rows:
    """The rows that a mixture is fitted to. Put the complete ones first: they are quicker."""

    def __init__(self, values: Floats) -> None:
        self.count, self.width = values.shape
        self.n_complete = int(np.append(np.isnan(values).any(axis=1), True).argmax())
        self.filled = np.nan_to_num(values)
        self._incomplete = np.ascontiguousarray(values[self.n_complete :])
        self._columns = np.ones((self.width + 1, self.n_complete))  # each row and then a 1
        self._columns[:-1] = values[: self.n_complete].T

    def expect(
        self, centres: Floats, axes: Floats, variances: Floats, shares: Floats
    ) -> tuple[float, Floats, Floats, Floats]:
        """Return the log likelihood, the memberships m, the moments and the completed rows.

        Each Gaussian has orthonormal `axes` as rows and a variance along each. Its moments are the
        sum of m E[z z'], where z is a row and then a 1.
        """
        whiteners = axes / np.sqrt(variances)[:, :, None]
        constants = (np.log(shares) - 0.5 * np.log(variances).sum(axis=1))[:, None]
        maps = np.concatenate([whiteners, -whiteners @ centres[..., None]], axis=2).copy()
        memberships = constants.repeat(self.n_complete, axis=1)
        likelihood, moments = _expect_complete(self._columns, maps, memberships)
        if not len(rows := self._incomplete):
            return likelihood, memberships, moments, self.filled
        others, filled = constants.repeat(len(rows), axis=1), self.filled.copy()
        gaussians = centres, whiteners.mT @ whiteners
        likelihood += _add_incomplete(rows, *gaussians, others, moments, filled[self.n_complete :])
        return likelihood, np.hstack([memberships, others]), moments, filled


class Family(NamedTuple):
    """Which mixtures may be fitted.

    `dimensions` is one for all, one for each, or None for any. `coloured` noise has a variance
    for each normal, in order of size, that all subspaces share. It leaves no room for outliers:
    on real data their class would swallow a small subspace whole.
    """

    affine: bool
    dimensions: int | tuple[int, ...] | None
    coloured: bool = False
    exactly: int | None = None  # the number of subspaces, if that is known
    most: int = 1  # the most to look for if it is not

    def choices(self, width: int) -> Ints:
        """Return the dimensions that a proper subspace may have in `width` coordinates."""
        if self.dimensions is None:
            return np.arange(0 if self.affine else 1, width)
        return np.array(sorted({min(k, width - 1) for k in np.ravel(self.dimensions).tolist()}))

    def parameters(self, k: Ints, width: int) -> Floats:
        """Count the parameters for each dimension k: orientation, covariance, share and centre."""
        covariance = k * (width + 0.5 - k / 2)
        if self.coloured:
            covariance += (width - k) * (width - k - 1) / 2
        return covariance + (1 + width * self.affine)


@dataclass
class Subspaces:
    """Subspace j passes through `centres[j]` along the first `dimensions[j]` rows of `axes[j]`."""

    sizes: np.ndarray
    centres: np.ndarray
    axes: np.ndarray
    spectra: np.ndarray  # the measured variance along every axis, largest first
    dimensions: np.ndarray

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, chosen: np.ndarray) -> "Subspaces":
        return Subspaces(*(field[chosen] for field in vars(self).values()))

    def __add__(self, other: "Subspaces") -> "Subspaces":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Subspaces(*(np.concatenate(pair) for pair in pairs))

    @property
    def inside(self) -> np.ndarray:
        """Which axes lie in their subspace."""
        return np.arange(self.spectra.shape[1]) < self.dimensions[:, None]

    def noise(self) -> float:
        """Return the pooled variance along the normals."""
        n_values = self.sizes.dot(self.spectra.shape[1] - self.dimensions) or 1.0
        return max(sum(self.sizes.dot(~self.inside * self.spectra)) / n_values, NOISE_FLOOR)

    def variances(self, coloured: bool) -> np.ndarray:
        """Return the model's variance along every axis."""
        inside = self.inside
        if not coloured:
            return np.maximum(self.spectra * inside, self.noise())
        weights = ~inside * self.sizes[:, None]
        pooled = (weights * self.spectra).sum(axis=0) / (weights.sum(axis=0) + NOT_ZERO)
        return np.where(inside, np.maximum(self.spectra, pooled.max()), pooled)


class Fit(NamedTuple):
    """Refined subspaces with their cost, and each row's membership; the last is the outliers'."""

    subspaces: Subspaces
    cost: float
    memberships: np.ndarray
    filled: np.ndarray

    @property
    def n_outliers(self) -> float:
        return float(self.memberships[-1].sum())

    def members(self, j: int) -> Floats:
        """The rows that subspace j explains best; the outliers if j is the number of subspaces."""
        return self.filled[self.memberships.argmax(axis=0) == j]


def from_seed(rows: Floats, seed: Seed, family: Family) -> Subspaces:
    """Fit a subspace to each group of complete rows."""
    (groups, dimensions), points = seed, np.column_stack([rows, np.ones(len(rows))])
    if family.dimensions is not None:  # a projection may have cut them short
        dimensions = dimensions.clip(*family.choices(rows.shape[1])[[0, -1]])
    moments = [points[groups == j].T @ points[groups == j] for j in range(len(dimensions))]
    return _from_moments(np.array(moments), dimensions, family.affine)


def _from_moments(moments: Floats, dimensions: Ints, affine: bool) -> Subspaces:
    sizes = moments[:, -1, -1] + _EMPTY
    means = moments[:, :, :-1] / sizes[:, None, None]
    centres = means[:, -1] * affine
    spectra, axes = np.linalg.eigh(means[:, :-1] - centres[:, :, None] * centres[:, None, :])
    spectra = np.maximum(spectra[:, ::-1], NOISE_FLOOR)
    return Subspaces(sizes, centres, axes.mT[:, ::-1], spectra, dimensions)


def refine(
    rows: Rows, start: Subspaces, family: Family, rival: float = np.inf, most: Ints | None = None
) -> Fit:
    """Run EM until it settles, or its cost, which is BIC, plainly will not get below `rival`.

    `most` holds the largest dimension that each subspace may take.
    """
    subspaces, count = start, len(start)
    centres = np.zeros((count + 1, rows.width))
    axes = np.tile(np.eye(rows.width), (count + 1, 1, 1))
    variances = np.full((count + 1, rows.width), _OUTLIER_VARIANCE)
    most_outliers = NOT_ZERO if family.coloured else _MOST_OUTLIERS
    shares = np.full(count + 1, min(_FIRST_OUTLIERS, most_outliers))
    last = math.inf
    for remaining in reversed(range(_MOST_ROUNDS)):
        centres[:count], axes[:count] = subspaces.centres, subspaces.axes
        variances[:count] = subspaces.variances(family.coloured)
        shares[:count] = (1 - shares[count]) * subspaces.sizes / subspaces.sizes.sum()
        likelihood, memberships, moments, filled = rows.expect(centres, axes, variances, shares)
        before = subspaces.dimensions
        cost = family.parameters(before, rows.width).sum() * math.log(rows.count) - 2 * likelihood

        shares[count] = min(max(moments[-1, -1, -1] / rows.count, _LEAST_OUTLIERS), most_outliers)
        subspaces = _from_moments(moments[:-1], before, family.affine)
        subspaces.dimensions = _best_dimensions(subspaces, family, rows.count, most)
        progress, last = abs(last - cost), cost
        settled = progress < _SETTLED * rows.count and (before == subspaces.dimensions).all()
        if settled or cost - progress * min(remaining, _ROUNDS_AHEAD) > rival:
            break
    return Fit(subspaces, cost, memberships, filled)


def _best_dimensions(subspaces: Subspaces, family: Family, n_rows: int, most: Ints | None) -> Ints:
    """Choose each subspace's dimension by BIC, at the present level of noise."""
    count, width = subspaces.spectra.shape
    choices = family.choices(width)
    if len(choices) == 1:
        return choices.repeat(count)
    ratios = subspaces.spectra / subspaces.noise()
    saved = subspaces.sizes[:, None] * _savings(ratios, family.dimensions is None)
    if isinstance(family.dimensions, tuple):
        wanted = np.minimum(family.dimensions, width - 1)
        return wanted[scipy.optimize.linear_sum_assignment(-saved[:, wanted])[1]]
    costs = family.parameters(choices, width) * math.log(n_rows) - saved[:, choices]
    if most is not None:
        costs[choices > most[:, None]] = np.inf
    return choices[costs.argmin(axis=1)]


@kernel
def _savings(ratios: Floats, is_wary: bool) -> Floats:
    """saved[j, k]: how far -2 log likelihood falls, for each row, if subspace j has k dimensions.

    `ratios` are the variances over that of the noise. Noise is seldom quite round, so a wary choice
    takes a weak axis for part of it if the wider gap lies above.
    """
    saved = np.zeros(ratios.shape)
    for j in range(len(ratios)):
        is_signal = True
        for k in range(ratios.shape[1] - 1):
            ratio = ratios[j, k]
            is_weak = k > 0 and ratio < _SURELY_SIGNAL and ratios[j, k - 1] > ratio**2
            is_signal &= (ratio >= _SURELY_NOISE and not is_weak) if is_wary else ratio >= 1
            saved[j, k + 1] = saved[j, k] + (ratio - 1 - math.log(ratio)) * is_signal
    return saved


def single_gaussian(rows: Rows) -> Fit:
    """Fit the model of no structure: one Gaussian, with outliers.

    Its cost is that of the best probabilistic PCA, as few rows cannot pay for a full covariance.
    """
    everything = np.zeros(rows.count, int), np.array([rows.width - 1])
    family = Family(True, rows.width - 1)
    fit = refine(rows, from_seed(rows.filled, everything, family), family)
    smallest = fit.subspaces.spectra[0, ::-1]
    pooled = np.arange(1, rows.width + 1)
    losses = pooled * np.log(smallest.cumsum() / pooled) - np.log(smallest).cumsum()
    parameters = family.parameters(rows.width - pooled, rows.width)
    changes = fit.subspaces.sizes[0] * losses + (parameters - parameters[0]) * math.log(rows.count)
    return fit._replace(cost=fit.cost + changes.min())


@kernel
def _normalise(scores: Floats) -> float:
    """Turn log densities into memberships in place, and return sum_r log sum_j exp(scores)."""
    likelihood = 0.0
    for row in range(scores.shape[1]):
        top, total = -np.inf, 0.0
        for j in range(len(scores)):
            top = max(top, scores[j, row])
        for j in range(len(scores)):
            excess = scores[j, row] - top
            scores[j, row] = math.exp(excess) if _LEAST_LOG < excess < 0 else excess == 0
            total += scores[j, row]
        for j in range(len(scores)):
            scores[j, row] /= total
        likelihood += top if total == 1.0 else top + math.log(total)
    return likelihood


@kernel
def _expect_complete(columns: Floats, maps: Floats, scores: Floats) -> tuple[float, Floats]:
    """scores[j, r] -= |maps[j] z_r|² / 2 for each column z_r. They then become memberships."""
    size, n = columns.shape
    work, moments = np.empty((size - 1, n)), np.empty((len(maps), size, size))
    for j in range(len(maps)):
        multiply(maps[j], columns, work)
        for a in range(size - 1):
            for r in range(n):
                scores[j, r] -= 0.5 * work[a, r] ** 2
    likelihood = _normalise(scores)
    for j, a in np.ndindex(len(maps), size):
        for r in range(n):
            work[0, r] = scores[j, r] * columns[a, r]
        for b in range(a + 1):
            moments[j, a, b] = moments[j, b, a] = dot(work[0], columns[b])
    return likelihood, moments


@kernel
def _add_incomplete(
    rows: Floats, centres: Floats, inverses: Floats, scores: Floats, moments: Floats, filled: Floats
) -> float:
    """As `Rows.expect`, in place. `scores` go in as log constants, and come out as memberships.

    Given the observed cells o, a Gaussian with centre c and inverse covariance P expects the offset
    e_h = -inv(P_hh) P_ho (x_o - c_o) in the holes h, with covariance inv(P_hh). The row's log
    density is its constant less (e'P e + log det P_hh) / 2.
    """
    (count, width), likelihood = centres.shape, 0.0
    offsets, factors = np.empty(centres.shape), np.empty(inverses.shape)
    guess, z, own = np.empty(width), np.ones(width + 1), np.empty((count, 1))
    for r in range(len(rows)):
        holes = np.flatnonzero(np.isnan(rows[r]))
        for j in range(count):
            offset, factor, own[j, 0] = offsets[j], factors[j], scores[j, r]
            for i in range(width):
                offset[i] = 0.0 if math.isnan(rows[r, i]) else rows[r, i] - centres[j, i]
            for a, hole in enumerate(holes):
                guess[a] = -dot(inverses[j, hole], offset)
                for b in range(a + 1):
                    factor[a, b] = inverses[j, hole, holes[b]]
            cholesky(factor, len(holes), TINY)
            cholesky_solve(factor, guess, len(holes))
            for a, hole in enumerate(holes):
                offset[hole] = guess[a]
                own[j, 0] -= math.log(factor[a, a])
            for i in range(width):
                own[j, 0] -= 0.5 * offset[i] * dot(inverses[j, i], offset)
        likelihood += _normalise(own)
        for j in range(count):
            weight = scores[j, r] = own[j, 0]
            if weight == 0:
                continue
            for i in range(width):
                z[i] = offsets[j, i] + centres[j, i]
            for i in range(width + 1):
                add_scaled(moments[j, i], weight * z[i], z)
            cholesky_invert(factors[j], len(holes))
            for a, hole in enumerate(holes):
                filled[r, hole] += weight * z[hole]
                for b in range(len(holes)):
                    moments[j, hole, holes[b]] += weight * factors[j, a, b]
    return likelihood
