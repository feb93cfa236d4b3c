"""Exploratory factor analysis from a running covariance."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats, reserve
from streampca.core.checks import Batch, as_row
from streampca.core.jit import LazyRowKernel, kernel
from streampca.core.linalg import dot, fill_missing, multiply, product
from streampca.core.linear import LinearModel, Projection, restored_projection
from streampca.core.model import fill_gauge
from streampca.core.record import Extent, Fields, Record
from streampca.scatter.base import ScatterModel
from streampca.scatter.covariance.running import DIAGONAL, MEAN, SCALE, RunningMoments
from streampca.scatter.covariance.stepping import ROWS_LEFT_OUT, Axes, can_step
from streampca.scatter.covariance.summary import Summary
from streampca.scatter.factors import diagnostics
from streampca.scatter.factors.extraction import (
    CONSTANT,
    LEAST_UNIQUENESS,
    Extraction,
    climb,
    extract,
)
from streampca.scatter.factors.rotation import checked_gamma, places_of, rotation_matrix
from streampca.scatter.states.summarised import Plan, SummarisedState

# Every stream starts with poor fits, so warnings are given only from this many rows a variable.
_ROWS_BEFORE_WARNING = 5
# An order that was found in fewer rows is chance, and not worth keeping.
_ROWS_BEFORE_ORDER = 100
# Steps keep to one of the likelihood's peaks. So every few steps a second climb starts afresh, and
# the higher peak is kept.
_STEPS_BETWEEN_STARTS = 8


@dataclass(eq=False)
class Factors(Projection):
    """The factors of the standardised variables. A constant variable has zeros throughout.

    Attributes:
        deviations, uniquenesses: (d,); the former are standard deviations, in the data's units.
        pattern, unrotated: The loadings after rotation, (k, d), and up to k rows of those before.
        correlation: (k, k), between the rotated factors.
        warned: The kinds of warning already given.
        keeps_order: Whether later solutions keep this one's order.
        n_steps: Since the last full solve.
    """

    deviations: Floats
    pattern: Floats
    correlation: Floats
    uniquenesses: Floats
    unrotated: Floats
    warned: list[str]
    keeps_order: bool
    n_steps: int = 0


class FactorAnalysis(ScatterModel[Factors], LinearModel[Factors]):
    """Explains the variables' correlations by a few common factors, and noise of their own.

    The transform gives regression estimates of the factors, which do not depend on the variables'
    units. Factors come in order of explained variance up to the first solve with 100 rows or more,
    and from then on keep their place and sign.

    Args:
        n_components: The number of factors.
        method: "ml" (maximum likelihood), "principal-axis" or "principal" (components).
        rotation: "varimax", "quartimax", "equamax", "orthomax", "oblimin" (which lets factors
            correlate) or None. All use Kaiser normalisation.
        gamma: The weight of "orthomax" (default 1) or of "oblimin" (default 0, at most 0.8).
        standardize: Report loadings, communalities and uniquenesses for variables of unit
            variance, as R and SPSS do, and not in the data's units. The fit is the same.
        steady: Rotate the scores after each solve to match the previous ones, for a learner
            downstream. They then no longer stand for the factors in `loadings_` one by one.

    `half_life`, `window`, `max_stale` and `dtype` are as in `PCA`.

    Examples:
        >>> from streampca import FactorAnalysis
        >>> correlation = [[1, 0.72, 0.63], [0.72, 1, 0.56], [0.63, 0.56, 1]]
        >>> model = FactorAnalysis.from_covariance(correlation, 500, n_components=1)
        >>> model.loadings_.T.round(2)
        array([[0.9, 0.8, 0.7]])

    References:
        Jöreskog (1967). Some contributions to maximum likelihood factor analysis. Psychometrika
        32(4).
    """

    def __init__(
        self,
        n_components: int,
        *,
        method: str = "ml",
        rotation: str | None = "varimax",
        gamma: float | None = None,
        half_life: float | None = None,
        window: int | None = None,
        standardize: bool = False,
        steady: bool = False,
        max_stale: float = 0.01,
        dtype: str = "float64",
    ) -> None:
        super().__init__(
            half_life=half_life, window=window, steady=steady, max_stale=max_stale, dtype=dtype
        )
        self.n_components = options.integer("n_components", n_components)
        self.method = options.choice("method", method, ("ml", "principal-axis", "principal"))
        self.gamma = checked_gamma(rotation, gamma)
        self.rotation = rotation
        self.standardize = options.flag("standardize", standardize)

    @classmethod
    def from_covariance(
        cls, C: Any, n_samples: int, n_components: int, *, mean: Any = None, **model_options: Any
    ) -> Self:
        """The model of `n_samples` rows whose covariance or correlation matrix is `C`.

        It can transform, learn on and merge; for that, give the rows' `mean` unless it is zero.
        """
        model = cls(n_components, **model_options)
        n_samples = options.integer("n_samples", n_samples, least=2)
        batch = model._checked_batch(C)
        model._reserve(batch.width)
        mean, covariance = diagnostics.checked_moments(mean, batch)
        model._start(batch.width)
        if not isinstance(model._state, SummarisedState):
            raise ValueError("a window needs the rows themselves, not their covariance")
        model._state.hold_moments(mean, covariance, n_samples)
        model._n_rows = n_samples
        return model

    @property
    def loadings_(self) -> Floats:
        """(n_features, n_components): each variable's regression on the factors."""
        return self.components_.T

    @property
    def communalities_(self) -> Floats:
        """Each variable's variance that the factors explain."""
        factors = self._current()
        loadings = factors.unrotated * (factors.deviations / factors.scale)
        return self._published(np.square(loadings).sum(axis=0))

    @property
    def uniquenesses_(self) -> Floats:
        """Each variable's variance that is its own."""
        factors = self._current()
        return self._published(factors.uniquenesses * (factors.deviations / factors.scale) ** 2)

    @property
    def factor_correlation_(self) -> Floats:
        """(n_components, n_components): the identity, unless the rotation is "oblimin"."""
        return self._published(self._current().correlation)

    @property
    def explained_variance_(self) -> Floats:
        """What each factor explains of the variables, once each of them has unit variance."""
        factors = self._current()
        return self._published(np.vecdot(factors.correlation @ factors.pattern, factors.pattern))

    @property
    def explained_variance_ratio_(self) -> Floats:
        """`explained_variance_`, as a share of the number of variables that vary."""
        return self.explained_variance_ / max(int(np.count_nonzero(self._current().deviations)), 1)

    def fit_test(self) -> diagnostics.FitTest:
        """Test whether `n_components` factors are enough. It needs method="ml"."""
        if self.method != "ml":
            raise ValueError('the test of fit needs method="ml"')
        self.refresh()
        factors, summary = self._current(), self._state.summary(self._waiting())
        correlation, varies = _correlation(summary)
        loadings, k = factors.unrotated[:, varies], self.n_components
        fitted = loadings.T @ loadings + np.diag(factors.uniquenesses[varies])
        return diagnostics.bartlett_test(correlation, fitted, 1 / summary.concentration, k)

    def inverse_transform_one(self, scores: Any) -> Floats:
        """The row that these factor scores predict."""
        return self.inverse_transform_many(as_row(scores)[None])[0]

    def inverse_transform_many(self, scores: Any) -> Floats:
        """The rows that these factor scores predict."""

        def predict(factors: Factors, block: Floats) -> Floats:
            scores = factors.ordered_outputs(np.nan_to_num(block))
            return scores @ factors.pattern * factors.deviations + factors.mean

        return self._map_blocks(predict, Batch(scores), self.n_components, self.dtype)

    def _plan(self, n_features: int) -> Plan:
        return Plan(self._decay, standardize=True)  # whatever units the results are in

    def _reserve(self, n_features: int, n_classes: int = 1) -> None:
        what = f"{self.n_components:,} factors of {n_features:,} features"
        reserve(12 * max(n_features, self.n_components) ** 2, what, "use fewer, or use PCA")
        super()._reserve(n_features)

    def _solve(self, previous: Factors | None) -> Factors:
        summary, d = self._summary(), self._n_features
        correlation, varies = _correlation(summary)
        fit = Extraction(np.zeros((0, d)), np.zeros((0, d)), np.zeros(d))
        if varies.any():
            parts = extract(correlation, self.n_components, self.method)
            fit = Extraction._make(np.zeros((*part.shape[:-1], d)) for part in parts)
            for whole, part in zip(fit, parts, strict=True):
                whole[..., varies] = part
        features = np.zeros((3, d))
        features[[MEAN, SCALE, DIAGONAL]] = *summary.standardization()[:2], varies
        return self._rotated(fit, features, summary.concentration, previous)

    def _can_step(self, solution: Factors) -> bool:
        k, d = solution.pattern.shape
        is_identified = self.method == "ml" and diagnostics.degrees_of_freedom(d, k) >= 0
        is_whole = solution.keeps_order and len(solution.unrotated) == k
        return (is_identified or self.method == "principal") and is_whole and can_step(k, d, False)

    def _stepped_axes(self, solution: Factors) -> int:
        return self.n_components

    def _step(self, solution: Factors, running: RunningMoments) -> bool:
        start = solution.uniquenesses if self.method == "ml" else None
        if (axes := self._axes) is None:
            noise = 1.0 if start is None else np.sqrt(np.maximum(start, LEAST_UNIQUENESS))
            axes = self._axes = Axes(solution.unrotated / noise, self.n_components)
        features, n_steps = running.features(True, True, False), solution.n_steps + 1
        value, fit = climb(running, features, axes, start)
        if start is not None and n_steps % _STEPS_BETWEEN_STARTS == 0:
            rival = climb(running, features, axes, np.ones(len(start)))
            value, fit = rival if rival[0] < value else (value, fit)
        if value == np.inf:
            return False
        self._solution = self._rotated(fit, features, running.concentration, solution)
        self._solution.n_steps = n_steps
        return True

    def _rotated(
        self, fit: Extraction, features: Floats, concentration: float, previous: Factors | None
    ) -> Factors:
        """The solution to publish, after a step or a full solve."""
        k, d, warned = self.n_components, self._n_features, previous.warned if previous else []
        angle = (ROWS_LEFT_OUT * concentration) ** 0.5 if self._running else 0.0
        turn, problems = rotation_matrix(fit.loadings, self.rotation, self.gamma, angle)
        inverse = np.linalg.inv(turn).T.copy() if self.rotation == "oblimin" else turn
        order = (previous.pattern, previous.keeps_order) if previous else (np.zeros((k, d)), False)
        arrays = np.empty((k, d)), np.empty(d), np.empty((1 + k, d)), np.empty(d), np.empty((k, d))
        correlation, units = np.empty((k, k)), (features, concentration, self.standardize)
        n_varying = _publish.call(fit, (turn, inverse), order, units, (*arrays, correlation))
        is_settled = self._n_rows + self._n_waiting >= _ROWS_BEFORE_ORDER
        solution = Factors(*arrays, correlation, fit.uniquenesses, fit.loadings, warned, is_settled)
        if 1 / concentration >= _ROWS_BEFORE_WARNING * n_varying > 0:
            if self.method != "principal" and "Heywood case" not in warned:
                problems += diagnostics.problems_with(fit.uniquenesses, k)
            solution.warned = diagnostics.warn_once(problems, warned)
        if self.steady:
            self._align(solution, previous, solution.pattern * solution.deviations)
        return solution

    def _measure(self, solution: Factors, gauge: Floats) -> None:
        fill_gauge(solution.table[0], solution.deviations, gauge)

    def _deviations(self, solution: Factors, rows: Floats) -> Floats:
        """Missing cells get their expected value under the factor model."""
        deviations = rows - solution.mean
        _fill(deviations, solution.unrotated, solution.uniquenesses, solution.deviations)
        return deviations

    def _solution_record(self, solution: Factors) -> Record:
        names = "deviations", "uniquenesses", "correlation", "keeps_order", "n_steps"
        record = solution.record() | {name: getattr(solution, name) for name in names}
        record |= {"pattern": solution.pattern.T, "unrotated": solution.unrotated.T}
        return record | {"warnings_given": solution.warned}

    def _restored_solution(self, saved: Fields, width: Extent) -> Factors:
        projection = restored_projection(saved, self.n_components, width)
        k, d = projection.components.shape
        return Factors(
            **vars(projection),
            deviations=saved.floats("deviations", (d,), 0),
            uniquenesses=saved.floats("uniquenesses", (d,), 0),
            pattern=saved.floats("pattern", (d, k)).T.copy(),
            unrotated=saved.floats("unrotated", (d, range(k + 1))).T.copy(),
            correlation=saved.floats("correlation", (k, k)),
            warned=saved.texts("warnings_given"),
            keeps_order=saved.flag("keeps_order"),
            n_steps=saved.integer("n_steps"),
        )


def _correlation(summary: Summary) -> tuple[Floats, np.ndarray]:
    """Of the variables that vary, and which those are."""
    covariance = summary.within.scaled(summary.standardization()[2]).to_array()
    varies = covariance.diagonal() > CONSTANT
    root = np.sqrt(covariance.diagonal()[varies])  # 1, unless cells were missing
    return covariance[np.ix_(varies, varies)] / root / root[:, None], varies


@LazyRowKernel
@kernel
def _publish(fit: Extraction, turns: tuple, order: tuple, units: tuple, results: tuple) -> int:
    """Fill in the first six fields of `Factors`, and return how many variables vary."""
    (turn, inverse), (features, concentration, standardize) = turns, units
    components, scale, table, deviations, pattern, correlation = results
    (k, d), correction = pattern.shape, 1 / np.sqrt(max(1 - concentration, 1e-15))
    places = places_of(product(inverse, fit.loadings), product(turn, fit.loadings), *order)
    multiply(product(places, inverse), fit.loadings, pattern)
    placed = product(places, turn)
    multiply(placed, fit.weights, table[1:])
    for i in range(d):
        deviations[i] = features[SCALE, i] * correction * (features[DIAGONAL, i] > CONSTANT)
        table[0, i], scale[i] = features[MEAN, i], (deviations[i] or 1.0) if standardize else 1.0
    for j in range(k):
        for other in range(k):
            overlap = 0.0 if turn is inverse else dot(placed[j], placed[other])
            correlation[j, other] = 1.0 if j == other else overlap
        for i in range(d):
            components[j, i] = pattern[j, i] * (deviations[i] / scale[i])
            table[1 + j, i] /= deviations[i] or 1.0
    return int(np.count_nonzero(deviations))


@kernel
def _fill(rows: Floats, loadings: Floats, uniquenesses: Floats, deviations: Floats) -> None:
    """Fill centred rows in place. In units of its own noise, every variable has the same."""
    noise = np.sqrt(np.maximum(uniquenesses, LEAST_UNIQUENESS))
    units = noise * (deviations + (deviations == 0))
    rows /= units
    fill_missing(rows, loadings / noise, np.ones(len(loadings)), 1.0)
    rows *= units
