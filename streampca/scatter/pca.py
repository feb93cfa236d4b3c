"""Principal component analysis from a running covariance: exact, or sketched for wide rows."""

import warnings
from contextlib import nullcontext
from numbers import Integral
from typing import NamedTuple

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats
from streampca.core.blas import one_blas_thread
from streampca.core.record import Extent, Fields, Record
from streampca.core.subspace import Subspace, determined_variances
from streampca.scatter.base import EXACT_WIDTH
from streampca.scatter.covariance.following import can_follow, followed
from streampca.scatter.covariance.matrix import Covariance
from streampca.scatter.covariance.stream import Plan
from streampca.scatter.covariance.summary import Summary
from streampca.scatter.noise import count_above_noise
from streampca.scatter.principal import PrincipalSubspace, next_solution
from streampca.scatter.sparse.learning import SparseLearning

# Beyond EXACT_WIDTH and up to this one, method="auto" is exact unless a sketch is quicker: that is,
# unless the rows are _SKETCH_COST times as wide as it has directions.
OPEN_EXACT_WIDTH = 4096
_SKETCH_COST = 10
# Beyond this width, missing cells are filled from as many directions as a sketch would keep.
_FILLING_WIDTH = 512
# A flat spectrum needs this many directions for its variances to be right to 5%, if they fit.
_FEWEST_DIRECTIONS, _FEWEST_CELLS = 64, 2**20
# The directions that a sketch keeps for a share or all, and the most cells that they may take.
_OPEN_RANK = 512
_OPEN_CELLS = 2**25
_NO_AXES = np.empty((0, 0))


class _Problem(NamedTuple):
    """The covariance to solve, which `correction` makes unbiased, and what is published with it."""

    covariance: Covariance
    correction: float
    mean: Floats
    scale: Floats
    feature_variances: Floats


class PCA(SparseLearning):
    """Streaming principal component analysis that equals batch PCA.

    Args:
        n_components: A number of components; or a share of the variance between 0 and 1, for the
            fewest components that explain it, so that the output's width may change with each
            solve; or "auto", for those above the noise, which may change too; or None for all.
        method: "exact" keeps the d x d covariance. "sketch" keeps k + max(k, 16) directions or
            more, and is exact until it has more rows. "auto" is exact up to 2,048 features, and
            up to 4,096 where that is quicker or the number of components is open.
        half_life: The number of rows after which a row counts half. None never forgets.
        window: Learn from the latest so many rows only, exactly. None keeps all.
        center: Subtract the mean. False analyses the second moments about zero.
        standardize: Divide each feature by its standard deviation.
        whiten: True gives the outputs unit variance. "zca" also rotates them back into the
            input's axes, so there is one for each feature.
        steady: Rotate the outputs after each solve to match the previous ones, for a learner
            downstream. They are then not ordered, though `components_` still is.
        max_stale: A read solves again once the rows since the last solve pass this share of those
            remembered. 0 is always current. None is 0.01, or 0.25 for wide sparse rows.
        dtype: "float64" or "float32", for outputs and components. A float32 model also multiplies
            wide rows in float32, where that leaves each variance four digits.

    Examples:
        >>> from streampca import PCA
        >>> model = PCA(1)
        >>> for x in [[0, 0], [3, 4], [6, 8]]:
        ...     model.learn_one(x)
        >>> model.components_.round(2), model.explained_variance_.round(2)
        (array([[0.6, 0.8]]), array([25.]))
        >>> model.transform_one([9, 12]).round(2)
        array([10.])

    References:
        Chan, Golub and LeVeque (1983). Algorithms for computing the sample variance: analysis and
        recommendations. The American Statistician 37(3).

        Gavish and Donoho (2014). The optimal hard threshold for singular values is 4/sqrt(3).
        IEEE Transactions on Information Theory 60(8).
    """

    _learns_float32 = True
    _solving = nullcontext()  # limiting BLAS would take as long as following the last solution
    _usual_max_stale = 0.01
    _way_out = 'use method="sketch" with a small n_components'

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        method: str = "auto",
        half_life: float | None = None,
        window: int | None = None,
        center: bool = True,
        standardize: bool = False,
        whiten: bool | str = False,
        steady: bool = False,
        max_stale: float | None = None,
        dtype: str = "float64",
    ) -> None:
        super().__init__(
            half_life=half_life,
            window=window,
            steady=steady,
            whiten=whiten,
            max_stale=max_stale,
            dtype=dtype,
        )
        self.n_components = _count_or_share(n_components)
        self.method = options.choice("method", method, ("auto", "exact", "sketch"))
        if self.window and self.method == "sketch":
            raise ValueError('a window keeps its rows and is exact: leave out method="sketch"')
        self.center = options.flag("center", center)
        self.standardize = options.flag("standardize", standardize)

    @property
    def n_components_(self) -> int:
        """The number of components now published."""
        return len(self._current().components)

    @property
    def var_(self) -> Floats:
        """Each feature's variance, divided by n as in scikit-learn, before any scaling."""
        solution = self._current()
        assert isinstance(solution, PrincipalSubspace)
        return solution.feature_variances.copy()

    @property
    def total_variance_(self) -> float:
        """The variance along all directions: what `explained_variance_ratio_` is a share of."""
        return self._current().total

    def _plan(self, n_features: int) -> Plan:
        plan, k = super()._plan(n_features), self.n_components
        if isinstance(k, int):
            rank, filling_width = k + max(k, 16), _FILLING_WIDTH
            if self.dtype == "float32" and not self.standardize:
                plan = plan._replace(n_single=k)
        else:
            rank = max(16, min(_OPEN_RANK, _OPEN_CELLS // n_features))
            filling_width = OPEN_EXACT_WIDTH
        if self.method == "exact" or rank >= n_features:
            return plan
        if self.method == "auto":
            # A sketch and its block take 2 * rank rows: the whole matrix may be smaller.
            if n_features <= max(filling_width, 2 * rank):
                return plan
            exact_width = max(EXACT_WIDTH, min(_SKETCH_COST * rank, OPEN_EXACT_WIDTH))
            if self.window or n_features <= exact_width:
                return plan._replace(filling_rank=rank)
        fewest = min(_FEWEST_DIRECTIONS, n_features // 8, _FEWEST_CELLS // n_features)
        return plan._replace(rank=max(rank, fewest))

    def _solve(self, previous: Subspace | None) -> Subspace:
        with one_blas_thread:
            return self._solved_from(self._scatter.summary(), previous)

    def _update(self, previous: Subspace) -> Subspace | None:
        """Follow the last solution, if reads come about as often as it expires."""
        if self._holds_sparse_rows():
            with one_blas_thread:
                return super()._update(previous)
        k, d = previous.components.shape
        is_overdue = self._n_rows - self._fresh_until > 2 + 0.02 * self._fresh_until
        if is_overdue or k != (self.n_components or d) or not can_follow(k, d):
            return None
        assert isinstance(previous, PrincipalSubspace)
        if not (self.center and not self.standardize and (state := self._scatter.narrow_state())):
            return None if self._scatter.plan.rank else self._followed(previous)
        start = previous.components, previous.spare_axes, bool(self.whiten)
        is_good, fields = next_solution(*state + start)
        if not is_good:
            return None
        solution = PrincipalSubspace(*fields)
        if self.steady and self.whiten != "zca":
            spreads = np.sqrt(solution.variances)[:, None] if self.whiten else 1.0
            self._align(solution, previous, solution.components * spreads)
        return solution

    def _followed(self, previous: PrincipalSubspace) -> Subspace:
        with one_blas_thread:
            summary, k = self._scatter.summary(), len(previous.components)
            problem = self._problem(summary)
            if problem.covariance.is_tall():
                matrix, start = (
                    problem.covariance.gathered(),
                    (previous.components, previous.spare_axes),
                )
                variances, axes, is_good = followed(matrix, *start, summary.concentration)
                if is_good:
                    return self._principal(previous, problem, variances[:k], axes[:k], k, axes[k:])
            return self._solved_from(summary, previous)

    def _solved_from(self, summary: Summary, previous: Subspace | None) -> Subspace:
        problem = self._problem(summary)
        variances, axes, width = self._axes(problem.covariance, 1 / summary.concentration)
        return self._principal(previous, problem, variances, axes, width, _NO_AXES)

    def _problem(self, summary: Summary) -> _Problem:
        marginals = summary.marginals()
        mean, scale, inverse_scale = marginals.standardization()
        if self.center:
            covariance, correction = summary.within, summary.correction()
        else:
            covariance, correction = summary.within.plus(summary.means.sum(axis=0)), 1.0
            mean, inverse_scale = np.zeros(len(mean)), 1 / scale
        if self.standardize:
            covariance = covariance.scaled(inverse_scale)
        else:
            scale = np.ones(len(mean))
        return _Problem(covariance, correction, mean, scale, marginals.variance)

    def _principal(
        self,
        previous: Subspace | None,
        problem: _Problem,
        variances: Floats,
        axes: Floats,
        width: int,
        spare_axes: Floats,
    ) -> PrincipalSubspace:
        diagonal = problem.covariance.diagonal() * problem.correction
        subspace = self._publish(
            previous,
            width=width,
            axes=axes,
            variances=variances * problem.correction,
            total=float(diagonal.sum()),
            mean=problem.mean,
            scale=problem.scale,
            feature_variances=diagonal,
        )
        return PrincipalSubspace(
            **vars(subspace), feature_variances=problem.feature_variances, spare_axes=spare_axes
        )

    def _axes(self, covariance: Covariance, n_rows: float) -> tuple[Floats, Floats, int]:
        """The leading variances and their axes, and how many components to publish."""
        wanted, most = self.n_components, self._scatter.plan.rank or self._n_features
        if wanted is None or isinstance(wanted, int):
            count, is_single = wanted or most, self.dtype == "float32"
            solve = covariance.single_precision_axes if is_single else covariance.principal_axes
            return *solve(count), count
        diagonal = covariance.diagonal()
        total = float(diagonal.sum())
        enough = wanted * total if isinstance(wanted, float) else np.inf
        variances, axes = covariance.principal_axes(most, enough)
        axes = np.ascontiguousarray(axes)
        variances = determined_variances(axes, np.ascontiguousarray(variances), diagonal)
        if wanted == "auto":
            ordered, n_varying = np.sort(variances)[::-1], int(np.count_nonzero(diagonal))
            return variances, axes, max(1, count_above_noise(ordered, total, n_varying, n_rows))
        if len(variances) == most and variances.sum() < (1 - 1e-9) * enough:
            warnings.warn(
                f"the {most} directions of the sketch explain less than {wanted} "
                'of the variance; ask for a number of components, or use method="exact"',
                stacklevel=7,
            )
        return variances, axes, max(1, int(np.count_nonzero(variances)))

    def _solution_record(self, solution: Subspace) -> Record:
        assert isinstance(solution, PrincipalSubspace)
        record = super()._solution_record(solution)
        return record | {
            "feature_variances": solution.feature_variances,
            "spare_axes": solution.spare_axes if solution.spare_axes.size else None,
        }

    def _restored_solution(self, saved: Fields, width: Extent) -> Subspace:
        subspace = super()._restored_solution(saved, width)
        variances = saved.floats("feature_variances", subspace.mean.shape, 0)
        spare = saved.floats("spare_axes", (None, None)) if saved.has("spare_axes") else _NO_AXES
        return PrincipalSubspace(**vars(subspace), feature_variances=variances, spare_axes=spare)


def _count_or_share(value: object) -> int | float | str | None:
    if value is None:
        return None
    if isinstance(value, str):
        return options.choice("n_components", value, ("auto",))
    if isinstance(value, Integral):
        return options.integer("n_components", value)
    share = options.number("n_components", value)
    if not 0 < share < 1:
        raise ValueError(
            'n_components must be a whole number, a share between 0 and 1, "auto" or None, '
            f"not {value}"
        )
    return share
