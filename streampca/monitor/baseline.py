"""The warm-up's own model, kept for good: it gives drift, and the classic T² and SPE."""

import math

import numpy as np
from scipy.special import chdtri, fdtri

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.state import State
from streampca.monitor.conditioning import complete
from streampca.monitor.gaussian import RIDGE, Gaussian
from streampca.monitor.sensors import N_BLOCKS

_SMOOTHING = 0.02
_LARGEST_PUSH = 15.0  # so that a spike, smoothed, stays far below any threshold
_RELEASE = 0.7  # drift ends at this share of its threshold


class Baseline(State):
    """Compares single standardised rows with the warm-up.

    Attributes:
        shifts: (2, d) smoothed distances, in standard deviations: of each sensor from its mean,
            and from what the other sensors imply.
        drift: Whether one of them has passed its threshold and not yet come back.
    """

    def __init__(
        self, rows: Floats, floor: Floats, n_components: int | None, old: "Baseline | None"
    ) -> None:
        self._model = Gaussian(floor).fit(rows[:, None])
        if old is not None:
            self._model.inherit(old._model)
        self._solve_classic(len(rows), n_components)

        centred = rows - self._model.mean
        pulls = np.array([complete(self._model.precision, row) for row in centred])
        shifts = np.stack([centred, pulls / np.sqrt(self._model.stiffness)], axis=1)
        sway = np.std([block.mean(axis=0) for block in np.array_split(shifts, N_BLOCKS)], axis=0)
        # From 2 for white noise to 4.5 for a slow sensor, of which a warm-up sees few swings.
        self._thresholds = 2 + 2.5 * np.minimum(sway, 1.0)
        self.shifts = np.zeros_like(sway)
        self.drift = False
        if old is not None:
            self.shifts[:, : old.shifts.shape[1]], self.drift = old.shifts, old.drift

    def observe(self, row: Floats) -> tuple[float, float]:
        """Update the drift, and return the row's T² and SPE."""
        model = self._model
        centred = row - model.mean
        pull = complete(model.precision, centred)
        worst = _smooth(row, centred, pull, model.stiffness, self._thresholds, self.shifts)
        self.drift = worst > (_RELEASE if self.drift else 1.0)
        return _classic(self._components, self._variances, centred)

    def drift_blame(self) -> Floats:
        """The squared shift of each sensor that is adrift, and 0 for the others."""
        adrift = (np.abs(self.shifts) > _RELEASE * self._thresholds).any(axis=0)
        return (self.shifts**2).sum(axis=0) * adrift

    def _solve_classic(self, n: int, n_components: int | None) -> None:
        variances, axes = np.linalg.eigh(self._model.covariance)
        variances, axes = np.maximum(variances[::-1], RIDGE), axes[:, ::-1]
        if n_components is None:  # those above the Marchenko-Pastur edge of pure noise
            n_components = int((variances > (1 + math.sqrt(variances.sum() / n)) ** 2).sum())
        k = max(1, min(n_components, len(variances) - 1))
        self._components, self._variances = axes[:, :k].T.copy(), variances[:k].copy()
        self.t2_limit = float(k * (n * n - 1) / (n * (n - k)) * fdtri(k, n - k, 0.99))
        # Box's scaled chi-squared, with the mean and variance of the residual.
        first, second = variances[k:].sum() + RIDGE, (variances[k:] ** 2).sum() + RIDGE**2
        self.spe_limit = float(second / first * chdtri(first**2 / second, 0.01))


@kernel
def _smooth(
    row: Floats, z: Floats, pull: Floats, stiffness: Floats, thresholds: Floats, shifts: Floats
) -> float:
    """shifts += 0.02 ([z, Pz / sqrt(diag P)] - shifts). Returns max |shifts| / thresholds."""
    largest = _LARGEST_PUSH
    for j in range(len(z)):
        pull[j] /= np.sqrt(stiffness[j])
        largest = max(largest, abs(pull[j]))
    worst = 0.0
    for j in range(len(z)):
        level = 0.0 if np.isnan(row[j]) else min(max(z[j], -_LARGEST_PUSH), _LARGEST_PUSH)
        shifts[0, j] += _SMOOTHING * (level - shifts[0, j])
        # Residuals shrink together, so that the culprit stays ahead of its neighbours.
        shifts[1, j] += _SMOOTHING * (pull[j] * _LARGEST_PUSH / largest - shifts[1, j])
        for kind in range(2):
            worst = max(worst, abs(shifts[kind, j]) / thresholds[kind, j])
    return worst


@kernel
def _classic(components: Floats, variances: Floats, z: Floats) -> tuple[float, float]:
    """With y = components z: T² = sum(y² / variances), and SPE = |z|² - |y|²."""
    t2 = spe = 0.0
    for j in range(len(z)):
        spe += z[j] * z[j]
    for a in range(len(components)):
        y = 0.0
        for j in range(len(z)):
            y += components[a, j] * z[j]
        t2 += y * y / variances[a]
        spe -= y * y
    return t2, max(spe, 0.0)
