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
_SHIFT, _BLAME, _THRESHOLD, _UNIT = 0, 2, 3, 5  # a table's rows: two shifts, two thresholds


class Baseline(State):
    """Compares single standardised rows with the warm-up.

    It smooths two shifts for each sensor, in standard deviations: from its own mean, and from what
    the other sensors imply.

    Attributes:
        drift: Whether some shift has passed its threshold and not yet come back.
        height: The largest shift.
        sway: How much each sensor's mean varied between stretches of the warm-up, from 0 to 1.
    """

    def __init__(
        self, rows: Floats, floor: Floats, n_components: int | None, old: "Baseline | None"
    ) -> None:
        self._model = Gaussian(floor).fit(rows[:, None])
        if old is not None:
            self._model.inherit(old._model)
        self._solve_classic(len(rows), n_components)

        model, d = self._model, rows.shape[1]
        shifts = np.empty((len(rows), 2, d))
        for row, out in zip(rows[:, None], shifts, strict=True):
            complete(model.precision, model.mean, row, out)
        shifts[:, 1] *= model.unit
        sway = np.std([block.mean(axis=0) for block in np.array_split(shifts, N_BLOCKS)], axis=0)
        self.sway = sway[0].copy()
        self._table = np.zeros((6, d))
        # From 2 for white noise to 4.5 for a slow sensor, of which a warm-up sees few swings.
        self._table[_THRESHOLD : _THRESHOLD + 2] = 2 + 2.5 * np.minimum(sway, 1.0)
        self._table[_UNIT] = model.unit
        self.drift, self.height = False, 0.0
        if old is not None:
            self._table[:_THRESHOLD, : len(old.blame)] = old._table[:_THRESHOLD]
            self.drift = old.drift

    @property
    def blame(self) -> Floats:
        """The squared shifts of each sensor that is adrift, and 0 for the others."""
        return self._table[_BLAME]

    def observe(self, row: Floats) -> tuple[float, float]:
        """Update the drift with a (1, d) row, and return its T² and SPE."""
        model, filled = self._model, np.empty((2, row.shape[1]))
        complete(model.precision, model.mean, row, filled)
        worst, self.height, t2, spe = _observe(
            self._table, self._components, self._variances, row, filled
        )
        self.drift = worst > (_RELEASE if self.drift else 1.0)
        return t2, spe

    def _solve_classic(self, n: int, n_components: int | None) -> None:
        variances, axes = np.linalg.eigh(self._model.covariance)
        variances, axes = np.maximum(variances[::-1], RIDGE), axes[:, ::-1]
        if n_components is None:  # those above the Marchenko-Pastur edge of pure noise
            n_components = int((variances > (1 + math.sqrt(variances.sum() / n)) ** 2).sum())
        k = max(1, min(n_components, len(variances) - 1, n - 1))
        self._components, self._variances = axes[:, :k].T.copy(), variances[:k].copy()
        self.t2_limit = float(k * (n * n - 1) / (n * (n - k)) * fdtri(k, n - k, 0.99))
        # Box's scaled chi-squared, with the mean and variance of the residual.
        first, second = variances[k:].sum() + RIDGE, (variances[k:] ** 2).sum() + RIDGE**2
        self.spe_limit = float(second / first * chdtri(first**2 / second, 0.01))


@kernel
def _observe(
    table: Floats, components: Floats, variances: Floats, row: Floats, filled: Floats
) -> tuple[float, float, float, float]:
    """Both kernels below, for the price of one call from Python."""
    return _smooth(table, row, filled) + _classic(components, variances, filled[0])


@kernel
def _smooth(table: Floats, row: Floats, filled: Floats) -> tuple[float, float]:
    """shifts += 0.02 ([z, unit Pz] - shifts). Returns the largest, in thresholds and in sd."""
    d = row.shape[1]
    largest = _LARGEST_PUSH
    for j in range(d):
        largest = max(largest, abs(filled[1, j] * table[_UNIT, j]))
    # Residuals shrink together, so that the culprit stays ahead of its neighbours.
    shrink = _LARGEST_PUSH / largest
    worst = height = 0.0
    for j in range(d):
        z = 0.0 if np.isnan(row[0, j]) else min(max(filled[0, j], -_LARGEST_PUSH), _LARGEST_PUSH)
        residual = filled[1, j] * table[_UNIT, j] * shrink
        table[_SHIFT, j] += _SMOOTHING * (z - table[_SHIFT, j])
        table[_SHIFT + 1, j] += _SMOOTHING * (residual - table[_SHIFT + 1, j])
        own, relative = abs(table[_SHIFT, j]), abs(table[_SHIFT + 1, j])
        share = max(own / table[_THRESHOLD, j], relative / table[_THRESHOLD + 1, j])
        table[_BLAME, j] = own**2 + relative**2 if share > _RELEASE else 0.0
        worst, height = max(worst, share), max(height, own, relative)
    return worst, height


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
