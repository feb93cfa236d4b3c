"""Refinement: expectation-maximisation for subspaces that share one level of noise.

Subspace j is a Gaussian with free variances along its first k_j axes and the noise variance
along the rest. One more Gaussian, round and wide, takes the outliers. Rows have unit mean square.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.optimize

from streampca.windowed.gpca.gaussians import Rows
from streampca.windowed.gpca.polynomials import NOT_ZERO
from streampca.windowed.gpca.seeding import Seed

# The least variance, which keeps the likelihood of exact rows finite and their precisions usable.
NOISE_FLOOR = 1e-10
# The outliers' class is at least twice as wide as the data, so that it does not compete for them.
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


class Family(NamedTuple):
    """Which mixtures may be fitted.

    `dimensions` is one for all, one for each, or None for any. `coloured` noise has a variance
    for each normal, in order of size, that all subspaces share. It leaves no room for outliers:
    on real data their class would swallow a small subspace whole.
    """

    affine: bool
    dimensions: int | tuple[int, ...] | None
    coloured: bool = False

    def choices(self, width: int) -> list[int]:
        """Return the dimensions that a proper subspace may have in `width` coordinates."""
        if self.dimensions is None:
            return list(range(0 if self.affine else 1, width))
        return sorted({min(int(k), width - 1) for k in np.atleast_1d(self.dimensions)})

    def parameters(self, dimensions: np.ndarray, width: int) -> np.ndarray:
        """Count the free parameters of subspaces: orientation, covariance, share and centre."""
        k = dimensions
        covariance = k * (width - k) + k * (k + 1) / 2
        if self.coloured:
            covariance += (width - k) * (width - k - 1) / 2
        return covariance + 1 + (width if self.affine else 0)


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
        weights = ~self.inside * self.sizes[:, None]
        return max(float(np.vdot(weights, self.spectra) / (weights.sum() or 1.0)), NOISE_FLOOR)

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
    def groups(self) -> np.ndarray:
        """Each row's likeliest subspace, or the number of subspaces for an outlier."""
        return self.memberships.argmax(axis=0)

    @property
    def n_outliers(self) -> float:
        return float(self.memberships[-1].sum())

    @property
    def outlier_share(self) -> float:
        return self.n_outliers / len(self.filled)


def from_seed(rows: np.ndarray, seed: Seed, affine: bool) -> Subspaces:
    """Fit a subspace to each group of complete rows."""
    members = seed.groups == np.arange(len(seed.dimensions))[:, None]
    scatters = np.array([rows[member].T @ rows[member] for member in members])
    return _from_moments(members.sum(axis=1), members @ rows, scatters, seed.dimensions, affine)


def _from_moments(
    sizes: np.ndarray, sums: np.ndarray, scatters: np.ndarray, dimensions: np.ndarray, affine: bool
) -> Subspaces:
    sizes = sizes + _EMPTY
    centres = sums / sizes[:, None] if affine else np.zeros(sums.shape)
    covariances = scatters / sizes[:, None, None] - centres[:, :, None] * centres[:, None, :]
    spectra, axes = np.linalg.eigh(covariances)
    spectra = np.maximum(spectra[:, ::-1], NOISE_FLOOR)
    return Subspaces(sizes, centres, axes.mT[:, ::-1], spectra, dimensions)


def refine(
    rows: Rows,
    subspaces: Subspaces,
    family: Family,
    rival: float = math.inf,
    ceilings: np.ndarray | None = None,
) -> Fit:
    """Run EM until it settles, or its cost, which is BIC, plainly will not get below `rival`.

    `ceilings` holds the largest dimension that each subspace may take.
    """
    count = len(subspaces)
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
        likelihood, memberships, sums, scatters, filled = rows.expect(
            centres, axes, variances, shares
        )
        parameters = family.parameters(subspaces.dimensions, rows.width).sum()
        cost = parameters * math.log(rows.count) - 2 * likelihood

        sizes = memberships.sum(axis=1)
        shares[count] = min(max(sizes[count] / rows.count, _LEAST_OUTLIERS), most_outliers)
        variances[count] = max(
            scatters[count].trace() / (rows.width * sizes[count] + 1), _OUTLIER_VARIANCE
        )
        before = subspaces.dimensions
        subspaces = _from_moments(sizes[:-1], sums[:-1], scatters[:-1], before, family.affine)
        subspaces.dimensions = _best_dimensions(subspaces, family, rows.count, ceilings)
        progress, last = abs(last - cost), cost
        settled = progress < _SETTLED * rows.count and (before == subspaces.dimensions).all()
        if settled or cost - progress * min(remaining, _ROUNDS_AHEAD) > rival:
            break
    return Fit(subspaces, cost, memberships, filled)


def _best_dimensions(
    subspaces: Subspaces, family: Family, n_rows: int, ceilings: np.ndarray | None
) -> np.ndarray:
    """Choose each subspace's dimension by BIC, at the present level of noise."""
    count, width = subspaces.spectra.shape
    choices = np.array(family.choices(width))
    if len(choices) == 1:
        return choices.repeat(count)
    ratios = subspaces.spectra / subspaces.noise()
    # Freeing the variance along one more axis lowers -2 log likelihood by this much.
    savings = subspaces.sizes[:, None] * (ratios - 1 - np.log(ratios))
    is_noise = ratios < 1.0
    if family.dimensions is None:
        # Noise is seldom quite round: a weak axis is part of it if the wider gap lies above.
        is_noise = ratios < _SURELY_NOISE
        is_noise[:, 1:] |= (ratios[:, 1:] < _SURELY_SIGNAL) & (ratios[:, :-1] > ratios[:, 1:] ** 2)
    savings[np.logical_or.accumulate(is_noise, axis=1)] = 0.0
    saved = savings.cumsum(axis=1) - savings
    if isinstance(family.dimensions, tuple):
        wanted = np.minimum(family.dimensions, width - 1)
        return wanted[scipy.optimize.linear_sum_assignment(-saved[:, wanted])[1]]
    costs = family.parameters(choices, width) * math.log(n_rows) - saved[:, choices]
    if ceilings is not None:
        costs[choices > ceilings[:, None]] = np.inf
    return choices[costs.argmin(axis=1)]


def single_gaussian(rows: Rows) -> Fit:
    """Fit the model of no structure: one Gaussian, with outliers.

    Its cost is that of the best probabilistic PCA, as few rows cannot pay for a full covariance.
    """
    everything = Seed(np.zeros(rows.count, int), np.array([rows.width - 1]))
    family = Family(True, rows.width - 1)
    fit = refine(rows, from_seed(rows.filled, everything, True), family)
    smallest = fit.subspaces.spectra[0, ::-1]
    pooled = np.arange(1, rows.width + 1)
    losses = pooled * np.log(smallest.cumsum() / pooled) - np.log(smallest).cumsum()
    parameters = family.parameters(rows.width - pooled, rows.width)
    changes = fit.subspaces.sizes[0] * losses + (parameters - parameters[0]) * math.log(rows.count)
    return fit._replace(cost=fit.cost + changes.min())
