"""The scatter model behind `PLS`, whose rows are their targets followed by their inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.core.alignment import steady_signs
from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.linear import LinearModel, Projection, restored_projection
from streampca.core.model import fill_gauge
from streampca.core.record import Extent, Fields, Record
from streampca.scatter.base import ScatterModel
from streampca.scatter.covariance.running import FACTOR, MEAN, SCALE, RunningMoments
from streampca.scatter.regression.extraction import extract

NOTHING: Floats = np.empty((0, 0))
_MOMENTS = np.array([MEAN, SCALE, FACTOR])


@dataclass(eq=False)
class Regression(Projection):
    """The components, and the regression on them.

    Attributes:
        units: (2, m + d), the means of the targets and inputs, and the deviations that standardise
            them, which are 0 for a constant one.
        loadings, slopes: As `extract` gives them.
        weight: Of the rows.
    """

    units: Floats
    loadings: Floats
    slopes: Floats
    weight: float


class JointModel(ScatterModel[Regression], LinearModel[Regression]):
    """With no targets it has no components, and only gives the inputs' mean and scale.

    Attributes:
        others: Such a solution, of more rows that count towards that mean and scale.
    """

    standardize = True
    n_targets = 0
    others: Regression | None = None

    def __init__(
        self, n_components: int | None, *, half_life: Any, window: Any, steady: bool, max_stale: Any
    ) -> None:
        super().__init__(half_life=half_life, window=window, steady=steady, max_stale=max_stale)
        self.n_components = n_components

    def _solve(self, previous: Regression | None) -> Regression:
        summary = self._summary()
        moments = np.array(summary.standardization())
        return self._regression(summary.within.to_array(), moments, summary, previous)

    def _can_step(self, solution: Regression) -> bool:
        return True

    def _step(self, solution: Regression, running: RunningMoments) -> bool:
        moments = running.features(True, True, False).take(_MOMENTS, 0)
        self._solution = self._regression(running.cells, moments, running, solution)
        return True

    def _regression(
        self, matrix: Floats, moments: Floats, rows: Any, previous: Regression | None
    ) -> Regression:
        """`rows` is a `Summary` or `RunningMoments`."""
        others, earlier = self.others, previous.components if previous else NOTHING
        share = others.weight / (rows.weight + others.weight) if others and others.weight else 0.0
        arrays = _fit(
            matrix, moments, self.n_targets, rows.concentration, self.n_components or 0,
            share, others.units if others else NOTHING, earlier,
        )  # fmt: skip
        solution = Regression(*arrays, rows.weight)
        if self.steady:
            patterns = solution.loadings[:, 1 + self.n_targets :] * solution.scale
            self._align(solution, previous, patterns)
        return solution

    def _measure(self, solution: Regression, gauge: Floats) -> None:
        fill_gauge(solution.units[0], solution.units[1], gauge)

    def _solution_record(self, solution: Regression) -> Record:
        names = "units", "loadings", "slopes", "weight"
        return solution.record() | {name: getattr(solution, name) for name in names}

    def _restored_solution(self, saved: Fields, width: Extent) -> Regression:
        m, n = self.n_targets, self._n_features
        widths = range(1, n - m + 1) if isinstance(width, range) else n - m
        projection = restored_projection(saved, self.n_components, widths)
        k, d = projection.components.shape
        return Regression(
            **vars(projection),
            units=saved.floats("units", (2, m + d)),
            loadings=saved.floats("loadings", (k, 1 + m + d)),
            slopes=saved.floats("slopes", (m, d)),
            weight=saved.number("weight", 0),
        )


@kernel
def _fit(
    matrix: Floats,
    moments: Floats,
    m: int,
    concentration: float,
    n_components: int,
    share: float,
    others: Floats,
    previous: Floats,
) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats]:
    """A `Regression`'s arrays. `moments` has the means, the scales, and the factors that
    standardise `matrix`. Rows with the units `others` have this share in the inputs' own.
    """
    units, factors, d = moments[:2], moments[2], moments.shape[1] - m
    mean, scale = units[0, m:].copy(), units[1, m:].copy()
    for i in range(m + d):
        units[1, i] = units[1, i] if factors[i] else 0.0
    for i in range(d if share else 0):
        z, own = others[0, i] - mean[i], units[1, m + i]
        pooled = np.sqrt((1 - share) * (own * own + share * z * z) + share * others[1, i] ** 2)
        mean[i] += share * z
        if pooled > 1e-15 * abs(mean[i]) + 1e-150:
            scale[i], units[1, m + i] = pooled, pooled
            factors[m + i] *= own / pooled
    axes, loadings, slopes = extract(matrix, factors, m, 1 / concentration, n_components)
    signs, table = steady_signs(axes, previous), np.empty((1 + len(axes), d))
    # scikit-learn standardises by the deviation with n - 1, and the outputs are to equal its own.
    shrink = np.sqrt(max(1 - concentration, 1e-15))
    for i in range(d):
        table[0, i] = mean[i]
    for a in range(len(axes)):
        sign = signs[a] if a < len(previous) else 1.0
        for i in range(d):
            axes[a, i] *= sign * shrink
            table[1 + a, i] = axes[a, i] / scale[i]
        for i in range(1, 1 + m + d):
            loadings[a, i] *= sign
    return axes, scale, table, units, loadings, slopes
