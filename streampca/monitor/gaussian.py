"""The mean and covariance of a few consecutive rows, learned from rows with holes."""

import math

import numpy as np
from scipy.linalg import lapack

from streampca.core.arrays import Floats
from streampca.core.blas import one_blas_thread
from streampca.core.state import State
from streampca.monitor import conditioning
from streampca.scatter.covariance.products import outer_sum

# Share of each variance added to the diagonal, so that duplicated and derived tags do no harm.
RIDGE = 1e-5
_MOST_EM_STEPS = 9


class Gaussian(State):
    """A normal distribution over windows: (depth, d) arrays of standardised rows, oldest first.

    Attributes:
        floor: (depth, d) variance that is allowed on top of what the data show.
        weight: The total weight of the windows learned.
        curvature: (d, d) C, such that a lasting shift s of the sensors adds s'Cs to the error.
        unit: (d,) the lasting shift of each sensor that adds 1 to the error, or 1 if that is less.
    """

    def __init__(self, floor: Floats) -> None:
        self.floor = floor
        self.mean = np.zeros(floor.size)
        self.covariance = np.eye(floor.size)
        self.weight = self.squared_weight = 0.0
        self.precision: Floats = np.eye(floor.size)

    def fit(self, windows: Floats, start: "Gaussian | None" = None) -> "Gaussian":
        """Estimate from these windows alone, by EM. A nearby `start` saves steps."""
        n, depth, d = windows.shape
        seen = np.isfinite(windows).sum(axis=0)
        # A sensor with fewer values than regressors would fit its neighbours by chance.
        dense = seen[-1] >= min(2 * depth * d, 0.75 * n)
        related = np.tile(np.outer(dense, dense) | np.eye(d, dtype=bool), (depth, depth))
        # Each step leaves about the missing share of the last step's error.
        lost = np.clip(1 - seen.min() / n, RIDGE, 0.9)
        steps = min(math.ceil(math.log(RIDGE) / math.log(lost)), _MOST_EM_STEPS)
        if start is not None:
            self.mean, self.precision, steps = start.mean, start.precision, math.ceil(steps / 3)
        for _ in range(steps):
            with one_blas_thread:
                self._absorb(windows, keep=0.0)
                self.covariance *= related
                self.refactor()
        return self

    def learn(self, windows: Floats, keep: float) -> None:
        """Add windows, after multiplying the weight of all earlier ones by `keep`."""
        with one_blas_thread:
            self._absorb(windows, keep)
            self.refactor()

    def inherit(self, old: "Gaussian", shift: Floats | float = 0.0) -> None:
        """Give the first sensors `old`'s distribution, shifted. The rest stay regressed on them."""
        depth, d = self.floor.shape
        known = np.tile(np.arange(d) < old.floor.shape[1], depth)
        corner = np.ix_(known, known)
        slopes = np.linalg.solve(self._floored()[corner], self.covariance[known]).T
        slopes[known] = np.eye(len(old.mean))
        old_mean = (old.mean.reshape(old.floor.shape) + shift).ravel()
        self.mean = self.mean + slopes @ (old_mean - self.mean[known])
        self.covariance += slopes @ (old.covariance - self.covariance[corner]) @ slopes.T
        # The ridge in that regression can leave a tiny negative variance.
        variances, axes = np.linalg.eigh(self.covariance)
        self.covariance = (axes * np.maximum(variances, 0.0)) @ axes.T
        self.refactor()

    def refactor(self) -> None:
        depth, d = self.floor.shape
        matrix = self._floored()
        newest = _whitening(matrix[-d:, -d:])
        whole = _whitening(matrix)
        # The whitening is triangular: its first rows see only the past, its last d the error.
        past, shifted = whole[:-d, :-d], whole[-d:].reshape(d, depth, d).sum(axis=1)
        self.precision, self.past_precision = outer_sum(whole), outer_sum(past)
        self._row_precision, self.curvature = outer_sum(newest), outer_sum(shifted)
        self.unit = np.maximum(self.curvature.diagonal(), 1.0) ** -0.5

    def error(self, window: Floats) -> tuple[float, Floats]:
        """The newest row's squared prediction error, and how hard each sensor pushes for a shift.

        The error is scaled so that a fresh row averages 1 a sensor, however few were learned.
        A push is a standardised residual, so it is about the shift that it asks for, in `unit`s.
        """
        pushes = np.empty(window.shape[1])
        distance, n_cells = conditioning.prediction_error(
            self.precision, self.past_precision, self.mean, self.unit, window, pushes
        )
        n = self.weight**2 / self.squared_weight
        return distance * max(n - n_cells - 2, 1.0) / (n + 1), pushes

    def blame(self, window: Floats) -> Floats:
        """Each sensor's squared distance from what all the others imply.

        It is summed over two views. The whole window shows a break in a sensor's course, and the
        newest row alone shows a bias with less noise.
        """
        d = window.shape[1]
        distances = np.zeros(d)
        conditioning.add_sensor_distances(self.precision, self.mean, window, distances)
        conditioning.add_sensor_distances(
            self._row_precision, self.mean[-d:], window[-1:], distances
        )
        return distances

    def _absorb(self, windows: Floats, keep: float) -> None:
        rows = windows.reshape(len(windows), -1) - self.mean
        scatter = self.covariance * (keep * self.weight)
        conditioning.expect(self.precision, rows, scatter)
        self.weight = keep * self.weight + len(rows)
        self.squared_weight = keep**2 * self.squared_weight + len(rows)
        shift = rows.sum(axis=0) / self.weight
        scatter += outer_sum(rows)
        scatter /= self.weight
        scatter -= np.outer(shift, shift)
        self.mean, self.covariance = self.mean + shift, scatter

    def _floored(self) -> Floats:
        matrix = self.covariance.copy()
        matrix.flat[:: len(matrix) + 1] += self.floor.ravel() + RIDGE * np.maximum(
            matrix.diagonal(), 1.0
        )
        return matrix


def _whitening(matrix: Floats) -> Floats:
    """The lower triangular W with W'W = matrix^-1, for a positive definite matrix."""
    factor, _ = lapack.dpotrf(matrix.T, lower=True)
    return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
