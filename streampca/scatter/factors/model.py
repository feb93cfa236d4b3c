"""Exploratory factor analysis from a running covariance."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from streampca.core import options
from streampca.core.alignment import steady_signs
from streampca.core.arrays import Floats, padded, reserve
from streampca.core.checks import Batch, as_row
from streampca.core.jit import kernel
from streampca.core.linear import LinearModel, Projection, projection_table, restored_projection
from streampca.core.missing import fill_missing
from streampca.core.model import fill_gauge
from streampca.core.record import Extent, Fields, Record
from streampca.scatter.base import ScatterModel
from streampca.scatter.covariance.running import RunningMoments
from streampca.scatter.covariance.stepping import ROWS_LEFT_OUT, Axes, can_step
from streampca.scatter.factors import extraction
from streampca.scatter.factors.diagnostics import (
    FitTest,
    bartlett_test,
    degrees_of_freedom,
    problems_with,
    warn_once,
)
from streampca.scatter.factors.extraction import LEAST_UNIQUENESS
from streampca.scatter.factors.given_moments import checked_moments
from streampca.scatter.factors.rotation import checked_gamma, orthomax_gamma, rotation_matrix
from streampca.scatter.factors.stepping import publish_factors, step_extraction, step_rotation
from streampca.scatter.states.summarised import SummarisedState

_METHODS = {
    "ml": extraction.maximum_likelihood,
    "principal-axis": extraction.principal_axes,
    "principal": extraction.principal_components,
}
# Every stream starts with poor fits, so warnings are given only from this many rows a variable.
_ROWS_BEFORE_WARNING = 5
# An order that was found in fewer rows is chance, and not worth keeping.
_ROWS_BEFORE_ORDER = 100
_LONGEST_CLIMB = 4096  # rows between full solves, unless more are remembered


@dataclass(eq=False)
class Factors(Projection):
    """The factors of the standardised variables. A constant variable has zeros throughout.

    Attributes:
        pattern, unrotated: (d, k), the loadings after and before rotation.
        correlation: (k, k), between the rotated factors.
        uniquenesses, deviations: (d,); the latter are standard deviations, in the data's units.
        count: The effective number of rows.
        discrepancy: How badly maximum likelihood fits; infinite where there is no such measure.
        warned: The kinds of warning already given.
        n_rows: How many rows had been learned at the last full solve.
    """

    pattern: Floats
    unrotated: Floats
    correlation: Floats
    uniquenesses: Floats
    deviations: Floats
    count: float
    discrepancy: float
    warned: list[str]
    n_rows: int

    @property
    def is_settled(self) -> bool:
        """Whether later solutions keep this one's order."""
        return self.n_rows >= _ROWS_BEFORE_ORDER

    @property
    def variances(self) -> Floats:
        """The variables' variances, in the units of (x - mean) / scale."""
        return np.square(self.deviations / self.scale)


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
        half_life: The number of rows after which a row counts half. None never forgets.
        window: Learn from the latest so many rows only, exactly. None keeps all.
        standardize: Report loadings, communalities and uniquenesses for variables of unit
            variance, as R and SPSS do, and not in the data's units. The fit is the same.
        steady: Rotate the scores after each solve to match the previous ones, for a learner
            downstream. They then no longer stand for the factors in `loadings_` one by one.
        max_stale: A read solves again once the rows since the last solve pass this share of those
            remembered. 0 is always current.
        dtype: "float64" or "float32", for outputs and attributes. Sums are always float64.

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
        self.method = options.choice("method", method, tuple(_METHODS))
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
        mean, covariance = checked_moments(mean, batch)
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
        return self._published(np.square(factors.unrotated).sum(axis=1) * factors.variances)

    @property
    def uniquenesses_(self) -> Floats:
        """Each variable's variance that is its own."""
        factors = self._current()
        return self._published(factors.uniquenesses * factors.variances)

    @property
    def factor_correlation_(self) -> Floats:
        """(n_components, n_components): the identity, unless the rotation is "oblimin"."""
        return self._published(self._current().correlation)

    @property
    def explained_variance_(self) -> Floats:
        """What each factor explains of the variables, once each of them has unit variance."""
        factors = self._current()
        return self._published(_explained(factors.pattern, factors.correlation))

    @property
    def explained_variance_ratio_(self) -> Floats:
        """`explained_variance_`, as a share of the number of variables that vary."""
        return self.explained_variance_ / max(int(np.count_nonzero(self._current().deviations)), 1)

    def fit_test(self) -> FitTest:
        """Test whether `n_components` factors are enough. It needs method="ml"."""
        if self.method != "ml":
            raise ValueError('the test of fit needs method="ml"')
        self.refresh()  # a step does not work out the discrepancy
        factors = self._current()
        n_variables = int(np.count_nonzero(factors.deviations))
        return bartlett_test(factors.discrepancy, factors.count, n_variables, self.n_components)

    def inverse_transform_one(self, scores: Any) -> Floats:
        """The row that these factor scores predict."""
        return self.inverse_transform_many(as_row(scores)[None])[0]

    def inverse_transform_many(self, scores: Any) -> Floats:
        """The rows that these factor scores predict."""

        def predict(factors: Factors, block: Floats) -> Floats:
            scores = factors.ordered_outputs(np.nan_to_num(block))
            return scores @ factors.pattern.T * factors.deviations + factors.mean

        return self._map_blocks(predict, Batch(scores), self.n_components, self.dtype)

    def _reserve(self, n_features: int, n_classes: int = 1) -> None:
        what = f"{self.n_components:,} factors of {n_features:,} features"
        reserve(12 * max(n_features, self.n_components) ** 2, what, "use fewer, or use PCA")
        super()._reserve(n_features)

    def _solve(self, previous: Factors | None) -> Factors:
        summary, k = self._summary(), self.n_components
        mean, scale, inverse_scale = summary.standardization()
        covariance = summary.within.scaled(inverse_scale).to_array()
        varies = covariance.diagonal() > 1e-12
        root = np.sqrt(covariance.diagonal()[varies])  # 1, unless cells were missing
        correlation = covariance[np.ix_(varies, varies)] / root / root[:, None]
        deviations = scale * varies * summary.correction() ** 0.5

        unrotated, weights = np.zeros((2, len(mean), k))
        uniquenesses, turn, discrepancy = np.zeros(len(mean)), np.eye(k), np.inf
        problems: list[str] = []
        if varies.any():
            fit = _METHODS[self.method](correlation, k)
            m = fit.loadings.shape[1]
            unrotated[varies, :m], weights[varies, :m] = fit.loadings, fit.weights.T
            uniquenesses[varies], discrepancy = fit.uniquenesses, fit.discrepancy
            turn[:m, :m], problems = rotation_matrix(fit.loadings, self.rotation, self.gamma)
        turn[:] = _steadied(turn, unrotated, previous)
        pattern = np.ascontiguousarray(np.linalg.solve(turn, unrotated.T).T)

        count, given = 1 / summary.concentration, previous.warned if previous else []
        if count >= _ROWS_BEFORE_WARNING * varies.sum() > 0:
            if self.method != "principal":
                problems += problems_with(uniquenesses, k)
            given = warn_once(problems, given)
        divisors = np.where(varies, deviations, 1.0)
        scale = divisors if self.standardize else np.ones(len(mean))
        solution = Factors(
            components=pattern.T * (deviations / scale),
            scale=scale,
            table=projection_table(mean, (weights @ turn).T / divisors),
            pattern=pattern,
            unrotated=unrotated,
            correlation=turn.T @ turn if self.rotation == "oblimin" else np.eye(k),
            uniquenesses=uniquenesses,
            deviations=deviations,
            count=count,
            discrepancy=discrepancy,
            warned=given,
            n_rows=self.n_samples_seen_,
        )
        self._align(solution, previous, pattern.T * deviations)
        return solution

    def _can_step(self, solution: Factors) -> bool:
        k, d = solution.components.shape
        # Steps keep to one of the likelihood's peaks, so now and then a full solve looks again.
        longest_climb = min(solution.n_rows, max(_LONGEST_CLIMB, self._effective_count()))
        return (
            self.method != "principal-axis"
            and self.rotation != "oblimin"
            and solution.is_settled
            and self.n_samples_seen_ < solution.n_rows + longest_climb
            and can_step(k, d, True)
            and bool(solution.pattern.any(axis=0).all())
            and (self.method == "principal" or degrees_of_freedom(d, k) >= 0)
        )

    def _step(self, solution: Factors, running: RunningMoments) -> bool:
        (k, d), is_likelihood = solution.components.shape, self.method == "ml"
        if (stepped := self._axes) is None:
            noise = np.sqrt(np.maximum(solution.uniquenesses, LEAST_UNIQUENESS))
            stepped = self._axes = Axes(solution.unrotated.T / (noise if is_likelihood else 1.0), k)
        features, concentration = running.features(True, True, False), running.concentration
        uniquenesses = solution.uniquenesses.copy()
        factors = step_extraction(running, features, is_likelihood, stepped, uniquenesses)
        if factors is None:
            return False
        unrotated = factors[:, :d].T.copy()
        gamma = orthomax_gamma(self.rotation, self.gamma, k) if self.rotation else None
        step_rotation(factors, solution.pattern, gamma, (ROWS_LEFT_OUT * concentration) ** 0.5)
        if self.steady and solution.rotation is None:
            solution.rotation = np.eye(k)
        solution.__dict__.pop("by_column", None)
        publish_factors(
            factors, features, 1 / max(1 - concentration, 1e-15), self.standardize,
            solution.pattern, solution.deviations, solution.scale, solution.components,
            solution.table, solution.rotation,
        )  # fmt: skip
        solution.unrotated, solution.uniquenesses = unrotated, uniquenesses
        solution.count, solution.discrepancy = 1 / concentration, np.inf
        may_warn = (
            is_likelihood and not solution.warned and solution.count >= _ROWS_BEFORE_WARNING * d
        )
        if may_warn and (uniquenesses == LEAST_UNIQUENESS).any():
            solution.warned = warn_once(problems_with(uniquenesses, k), solution.warned)
        return True

    def _measure(self, solution: Factors, gauge: Floats) -> None:
        fill_gauge(solution.table[0], solution.deviations, gauge)

    def _solution_record(self, solution: Factors) -> Record:
        return solution.record() | {
            "pattern": solution.pattern,
            "unrotated": solution.unrotated,
            "correlation": solution.correlation,
            "uniquenesses": solution.uniquenesses,
            "deviations": solution.deviations,
            "count": solution.count,
            "discrepancy": solution.discrepancy if np.isfinite(solution.discrepancy) else None,
            "warnings_given": solution.warned,
            "n_rows": solution.n_rows,
        }

    def _restored_solution(self, saved: Fields, width: Extent) -> Factors:
        projection = restored_projection(saved, self.n_components, width)
        k, d = projection.components.shape
        warned = saved.value("warnings_given", list)
        saved.require(all(type(kind) is str for kind in warned), "warnings_given", "must be text")
        return Factors(
            **vars(projection),
            pattern=saved.floats("pattern", (d, k)),
            unrotated=saved.floats("unrotated", (d, k)),
            correlation=saved.floats("correlation", (k, k)),
            uniquenesses=saved.floats("uniquenesses", (d,), 0),
            deviations=saved.floats("deviations", (d,), 0),
            count=saved.number("count", 0),
            discrepancy=saved.number("discrepancy") if saved.has("discrepancy") else np.inf,
            warned=list(warned),
            n_rows=saved.integer("n_rows"),
        )

    def _deviations(self, solution: Factors, rows: Floats) -> Floats:
        """Missing cells get their expected value under the factor model."""
        deviations = rows - solution.mean
        if np.isnan(deviations).any():
            _fill(deviations, solution.unrotated, solution.uniquenesses, solution.deviations)
        return deviations


@kernel
def _fill(rows: Floats, loadings: Floats, uniquenesses: Floats, deviations: Floats) -> None:
    """Fill centred rows in place. In units of its own noise, every variable has the same."""
    (d, k), units = loadings.shape, np.empty(len(loadings))
    basis = np.empty((k, d))
    for i in range(d):
        noise = np.sqrt(max(uniquenesses[i], LEAST_UNIQUENESS))
        units[i] = noise * deviations[i] if deviations[i] > 0 else noise
        for j in range(k):
            basis[j, i] = loadings[i, j] / noise
    for t in range(len(rows)):
        for i in range(d):
            rows[t, i] /= units[i]
    fill_missing(rows, basis, np.ones(k), 1.0)
    for t in range(len(rows)):
        for i in range(d):
            rows[t, i] *= units[i]


def _steadied(turn: Floats, unrotated: Floats, previous: Factors | None) -> Floats:
    """`turn`, with the order and signs that bring the loadings nearest to the previous ones."""
    pattern = np.linalg.solve(turn, unrotated.T).T
    order = np.argsort(-_explained(pattern, turn.T @ turn), kind="stable")
    before = padded(previous.pattern, pattern.shape) if previous else np.zeros(pattern.shape)
    if previous and previous.is_settled:
        # A factor that is new matches nothing, and takes the first free place.
        ranks = np.arange(len(order), 0, -1)
        likeness = np.abs(before.T @ pattern[:, order]) + 1e-12 * np.outer(ranks, ranks)
        order = order[linear_sum_assignment(likeness, maximize=True)[1]]
    return turn[:, order] * steady_signs(pattern.T[order], before.T.copy())


def _explained(pattern: Floats, correlation: Floats) -> Floats:
    """diag(Phi B'B), which adds up to the sum of the communalities."""
    return (pattern @ correlation * pattern).sum(axis=0)
