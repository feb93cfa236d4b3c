"""Partial least squares on the scatter of rows that are their targets followed by their inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import borrowed, inlined_kernel, kernel
from streampca.core.linalg import EXACT, add_scaled, dot, jacobi, multiply_transposed, steady_sign
from streampca.core.linear import LinearModel, Projection, restored_projection
from streampca.core.model import fill_gauge
from streampca.core.record import Extent, Fields, Record
from streampca.scatter.base import ScatterModel
from streampca.scatter.covariance.running import FACTOR, MEAN, SCALE, RunningMoments

NOTHING: Floats = np.empty((0, 0))
_MOMENTS = np.array([MEAN, SCALE, FACTOR])
_MOST_CHOSEN = 64  # components
_MOST_SHARE = 0.25  # of the degrees of freedom that are left, for one component
_PATIENCE = 3  # how many components are tried beyond the best
_NEGLIGIBLE = 1e-12  # of a unit covariance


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
        sizes = self.n_targets, self.n_components or 0, rows.concentration, share
        arrays = _fit(matrix, moments, sizes, others.units if others else NOTHING, earlier)
        solution = Regression(*arrays, weight=rows.weight)  # type: ignore[misc]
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
def _fit(matrix: Floats, moments: Floats, sizes: tuple, others: Floats, previous: Floats) -> tuple:
    """A `Regression`'s arrays. `moments` has the means, the scales, and the factors that
    standardise `matrix`. Rows with the units `others` have a share in the inputs' own.
    """
    m, n_components, concentration, share = sizes
    units, factors, d = moments[:2], moments[2], moments.shape[1] - m
    mean, scale = units[0, m:].copy(), units[1, m:].copy()
    units[1] *= factors > 0
    for i in range(d if share else 0):
        z, own = others[0, i] - mean[i], units[1, m + i]
        pooled = np.sqrt((1 - share) * (own * own + share * z * z) + share * others[1, i] ** 2)
        mean[i] += share * z
        if pooled > 1e-15 * abs(mean[i]) + 1e-150:
            scale[i], units[1, m + i] = pooled, pooled
            factors[m + i] *= own / pooled
    axes, loadings, slopes = extract(matrix, factors, m, 1 / concentration, n_components)
    # scikit-learn standardises by the deviation with n - 1, and the outputs are to equal its own.
    shrink = np.sqrt(max(1 - concentration, 1e-15))
    table = np.empty((1 + len(axes), d))
    table[0] = mean
    for a in range(len(axes)):
        sign = steady_sign(axes[a], previous[a]) if a < len(previous) else 1.0
        axes[a] *= sign * shrink
        loadings[a, 1:] *= sign
        table[1 + a] = axes[a] / scale
    return axes, scale, table, units, loadings, slopes


@kernel
def extract(
    matrix: Floats, factors: Floats, m: int, n_rows: float, n_components: int
) -> tuple[Floats, Floats, Floats]:
    """The axes r (k, d), the loadings v, q and p (k, 1 + m + d), and the slopes q'r (m, d).

    This is Dayal and MacGregor's kernel algorithm. The standardised rows have the covariance
    diag(factors) matrix diag(factors). With C its inputs' part and S (m, d) the cross part:

        w = the leading right singular vector of S;    r = w - sum of (p_j . w) r_j so far
        v = r C r';    p = r C / v;    q = S r' / v;    S -= v q' p

    If `n_components` is 0, the number is that with the least generalised cross-validation error,
    residual / (1 - degrees / n_rows)^2. A component is fitted to the targets, so it uses more than
    one degree of freedom: about the inputs' remaining variance over its own v.
    """
    d = len(factors) - m
    k = n_components or min(d, _MOST_CHOSEN)
    axes, loadings, slopes = np.empty((k, d)), np.empty((k, 1 + m + d)), np.zeros((m, d))
    cross, scaled, residual = np.empty((m, d)), np.zeros(m + d), 0.0
    matrix, all_axes, all_loadings = borrowed((matrix, axes, loadings))
    for j in range(m):
        residual += factors[j] * matrix[j, j] * factors[j]
        for i in range(d):
            cross[j, i] = factors[j] * matrix[j, m + i] * factors[m + i]
    rank = min(float(np.count_nonzero(factors[m:])), n_rows)
    count, least_error, trace, degrees = 0, residual, 0.0, 0.0
    for i in range(m, m + d):
        trace += factors[i] * matrix[i, i] * factors[i]
    for a in range(k):
        r, q, p = all_axes[a], all_loadings[a, 1 : 1 + m], all_loadings[a, 1 + m :]
        if not _leading_direction(cross, r):
            break
        for earlier in range(a):
            add_scaled(r, -dot(all_loadings[earlier, 1 + m :], r), all_axes[earlier])
        for i in range(d):
            scaled[m + i] = factors[m + i] * r[i]
        for i in range(d):
            p[i] = factors[m + i] * dot(scaled, matrix[m + i])
        variance = loadings[a, 0] = dot(p, r)
        if not variance > _NEGLIGIBLE * dot(r, r):
            break
        for i in range(d):
            p[i] /= variance
        for j in range(m):
            q[j] = dot(cross[j], r) / variance
            add_scaled(cross[j], -variance * q[j], p)
        residual -= variance * dot(q, q)
        share = min(trace / (variance * max(rank - a, 1)), _MOST_SHARE)
        degrees += share * (rank - degrees)
        trace = max(trace - variance * dot(p, p), 0.0)
        room = max(1 - degrees / n_rows, 0.0)
        if n_components or max(residual, _NEGLIGIBLE) < least_error * room * room:
            count, least_error = a + 1, max(residual, _NEGLIGIBLE) / (room * room)
        elif a >= count + _PATIENCE:
            break
    for a in range(count):
        for j in range(m):
            add_scaled(slopes[j], loadings[a, 1 + j], all_axes[a])
    k = n_components or max(count, 1)
    axes[count:k], loadings[count:k] = 0.0, 0.0
    return axes[:k], loadings[:k], slopes


@inlined_kernel
def _leading_direction(cross: Floats, direction: Floats) -> bool:
    """The leading right singular vector, with scikit-learn's sign. False if there is none."""
    m, largest = len(cross), 0.0
    for i in range(len(direction)):
        direction[i] = cross[0, i] if m == 1 else 0.0
    if m > 1:
        gram, mixtures = np.empty((m, m)), np.empty((m, m))
        multiply_transposed(cross, cross, gram)
        jacobi(gram, mixtures, EXACT)
        for j in range(m):
            add_scaled(direction, mixtures[0, j], cross[j])
    for i in range(len(direction)):
        largest = direction[i] if abs(direction[i]) > abs(largest) else largest
    length = np.copysign(np.sqrt(dot(direction, direction)), largest)
    for i in range(len(direction)):
        direction[i] /= length
    return abs(length) > _NEGLIGIBLE
