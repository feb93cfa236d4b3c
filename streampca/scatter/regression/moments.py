"""The two scatter states behind `PLS`: of the rows that have a target, and of those without."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streampca.core.alignment import steady_signs
from streampca.core.arrays import TINY, Floats
from streampca.core.jit import kernel
from streampca.core.linear import LinearModel, Projection, restored_projection
from streampca.core.missing import fill_missing
from streampca.core.record import Extent, Fields, Record
from streampca.scatter.base import ScatterModel
from streampca.scatter.covariance.running import FACTOR, MEAN, SCALE, VARIANCE, RunningMoments
from streampca.scatter.regression.extraction import MOST_CHOSEN, extract

_NO_AXES, _MOMENTS = np.empty((0, 0)), np.array([MEAN, SCALE, FACTOR])


class Spread(NamedTuple):
    """The weight of some rows, and each feature's mean and variance in them."""

    weight: float
    mean: Floats
    variance: Floats


class InputsAlone(ScatterModel[Spread]):
    """The rows without a target."""

    def __init__(self, *, half_life: Any, window: Any, max_stale: Any) -> None:
        super().__init__(half_life=half_life, window=window, max_stale=max_stale)

    def _solve(self, previous: Spread | None) -> Spread:
        summary = self._summary()
        marginals = summary.marginals()
        return Spread(summary.weight, marginals.mean.sum(axis=0), marginals.variance)

    def _can_step(self, solution: Spread) -> bool:
        return True

    def _step(self, solution: Spread, running: RunningMoments) -> bool:
        features = running.features(True, True, False)
        self._solution = Spread(running.weight, features[MEAN], features[VARIANCE])
        return True

    def _transform(self, solution: Spread, rows: Floats) -> Floats:
        return rows - solution.mean

    def _solution_record(self, solution: Spread) -> Record:
        return solution._asdict()

    def _restored_solution(self, saved: Fields, width: Extent) -> Spread:
        mean = saved.floats("mean", (width,))
        return Spread(saved.number("weight", 0), mean, saved.floats("variance", mean.shape, 0))


@dataclass(eq=False)
class Regression(Projection):
    """The components, and the regression on them.

    Attributes:
        loadings: (k, 1 + m + d), each output's variance, and what one unit of it stands for in the
            standardised targets and inputs.
        moments: (2, m + d), the mean and scale of the targets and inputs, in rows with a target.
        coefficients: (m, d), in the data's units.
    """

    loadings: Floats
    moments: Floats
    coefficients: Floats

    def filled(self, rows: Floats) -> Floats:
        """New rows, with each missing cell at the value that the components lead one to expect."""
        mean, variances = self.moments[0, len(self.coefficients) :], self.loadings[:, 0]
        patterns = np.ascontiguousarray(self.loadings[:, -len(mean) :])
        noise = max(1 - variances @ np.square(patterns).mean(axis=1), 0.0)
        standard = np.clip((rows - mean) / self.scale, -1e100, 1e100)
        fill_missing(standard, patterns, variances.copy(), noise)
        return np.where(np.isnan(rows), mean + standard * self.scale, rows)


class Pairs(ScatterModel[Regression], LinearModel[Regression]):
    """The rows that have a target. Each is its targets followed by its inputs, so it can widen.

    Attributes:
        others: The rows without a target, which count towards the inputs' mean and scale.
    """

    standardize = True
    others: Spread | None = None

    def __init__(
        self, n_components: int | None, *, steady: bool, half_life: Any, window: Any, max_stale: Any
    ) -> None:
        super().__init__(steady=steady, half_life=half_life, window=window, max_stale=max_stale)
        self.n_components, self.n_targets = n_components, 0

    def _solve(self, previous: Regression | None) -> Regression:
        summary = self._summary()
        moments = np.array(summary.standardization())
        sizes = summary.weight, summary.concentration
        return self._regression(summary.within.to_array(), moments, *sizes, previous)

    def _can_step(self, solution: Regression) -> bool:
        return True

    def _step(self, solution: Regression, running: RunningMoments) -> bool:
        moments = running.features(True, True, False).take(_MOMENTS, 0)
        sizes = running.weight, running.concentration
        self._solution = self._regression(running.cells, moments, *sizes, solution)
        return True

    def _regression(
        self,
        matrix: Floats,
        moments: Floats,
        weight: float,
        concentration: float,
        previous: Regression | None,
    ) -> Regression:
        """`moments` has the mean, the scale, and the factors that standardise `matrix`, which
        may be padded.
        """
        inputs = moments[:2, self.n_targets :].copy()
        if self.others and self.others.weight:
            _pool(inputs, moments[2, self.n_targets :], weight, *self.others)
        earlier = previous.components if previous else _NO_AXES
        axes, table, loadings, coefficients = _fit(
            matrix, moments, inputs, concentration, self.n_components or 0, earlier
        )
        solution = Regression(axes, inputs[1], table, loadings, moments[:2], coefficients)
        if self.steady:
            self._align(solution, previous, loadings[:, -axes.shape[1] :] * solution.scale)
        return solution

    def _measure(self, solution: Regression, gauge: Floats) -> None:
        gauge[0] = solution.moments[0]
        np.reciprocal(solution.moments[1], gauge[1])

    def _solution_record(self, solution: Regression) -> Record:
        own = {name: getattr(solution, name) for name in ("loadings", "coefficients")}
        mean, scale = solution.moments
        return solution.record() | own | {"joint_mean": mean, "joint_scale": scale}

    def _restored_solution(self, saved: Fields, width: Extent) -> Regression:
        m, n = self.n_targets, self._n_features
        widths = range(1, n - m + 1) if isinstance(width, range) else n - m
        projection = restored_projection(saved, self.n_components, widths)
        k, d = projection.components.shape
        moments = saved.floats("joint_mean", (m + d,)), saved.floats("joint_scale", (m + d,), TINY)
        return Regression(
            **vars(projection),
            loadings=saved.floats("loadings", (k, 1 + m + d)),
            moments=np.array(moments),
            coefficients=saved.floats("coefficients", (m, d)),
        )


@kernel
def _pool(
    inputs: Floats, factors: Floats, weight: float, other: float, mean: Floats, variance: Floats
) -> None:
    """Turn the mean and scale in `inputs` into those of all rows, and let `factors` follow."""
    a = other / (weight + other)
    for i in range(len(mean)):
        z, own = mean[i] - inputs[0, i], inputs[1, i] if factors[i] else 0.0
        scale = np.sqrt((1 - a) * (own * own + a * z * z) + a * variance[i])
        inputs[0, i] += a * z
        if scale > 1e-15 * abs(inputs[0, i]) + 1e-150:
            inputs[1, i], factors[i] = scale, factors[i] * own / scale


@kernel
def _fit(
    matrix: Floats,
    moments: Floats,
    inputs: Floats,
    concentration: float,
    n_components: int,
    previous: Floats,
) -> tuple[Floats, Floats, Floats, Floats]:
    """A `Regression`'s axes, table, loadings and coefficients. 0 components chooses the number."""
    d = inputs.shape[1]
    m, k = moments.shape[1] - d, n_components or min(d, MOST_CHOSEN)
    axes, loadings = np.empty((k, d)), np.empty((k, 1 + m + d))
    count = extract(matrix, moments[2], 1 / concentration, not n_components, axes, loadings)
    k = n_components or max(count, 1)
    axes[count:], loadings[count:] = 0.0, 0.0
    signs = steady_signs(axes[:k], previous)
    # scikit-learn standardises by the deviation with n - 1, and the outputs are to equal its own.
    shrink = np.sqrt(max(1 - concentration, 1e-15))
    table, coefficients = np.empty((1 + k, d)), np.zeros((m, d))
    for i in range(d):
        table[0, i] = inputs[0, i]
    for a in range(k):
        sign = signs[a] if a < len(previous) else 1.0
        for j in range(m):
            gain = moments[1, j] * loadings[a, 1 + j]
            for i in range(d):
                coefficients[j, i] += gain * (axes[a, i] / inputs[1, i])
        for i in range(d):
            axes[a, i] *= sign * shrink
            table[1 + a, i] = axes[a, i] / inputs[1, i]
        for i in range(1, 1 + m + d):
            loadings[a, i] *= sign
    return axes[:k], table, loadings[:k], coefficients
