"""Principal component analysis from a running covariance: exact, or sketched for wide rows."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self, cast

import numpy as np
from numpy import ndarray

from streampca.core import options, sparse
from streampca.core.arrays import Floats, padded, reserve
from streampca.core.interrupts import allow_interrupt, uninterrupted
from streampca.core.model import Model
from streampca.core.record import Extent, Fields, Record
from streampca.core.sparse import SparseBlock
from streampca.core.subspace import Subspace, SubspaceModel, determined_variances
from streampca.scatter.base import EXACT_WIDTH, ScatterModel
from streampca.scatter.covariance.eigen import count_above_noise
from streampca.scatter.covariance.matrix import Covariance
from streampca.scatter.covariance.running import VARIANCE, RunningMoments
from streampca.scatter.covariance.stepping import LEAST_VARIANCE, Axes, can_step
from streampca.scatter.covariance.summary import Summary, checked_row_weights
from streampca.scatter.states.sparse import SparseCovariance, SparseState
from streampca.scatter.states.summarised import Plan, SummarisedState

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
# Up to this width, or so many columns a component, a dense covariance is as cheap as sparse rows.
_DENSE_WIDTH, _DENSE_COLUMNS_AN_AXIS = 256, 4
# A solve goes over all sparse rows again, so it comes seldom. That loses up to 2% of the variance.
_MAX_STALE, _SPARSE_MAX_STALE = 0.01, 0.25
_SPARSE_COPIES = 4  # of the components, while a solution is made
_SPARSE_BLOCK_ROWS = 2**12


@dataclass(eq=False)
class PrincipalSubspace(Subspace):
    """A subspace, and each feature's variance over its observed cells, divided by their weight."""

    feature_variances: Floats


class ScatterSubspaceModel(ScatterModel[Subspace], SubspaceModel):
    """The base of `PCA` and `RidgeDCA`, whose components are a covariance's eigenvectors."""

    n_components: int | float | str | None
    _counts_rows_by_size = True

    def _can_step(self, solution: Subspace) -> bool:
        (k, d), variances = solution.components.shape, solution.variances
        return self._axes is not None or (
            k == (self.n_components or d)
            and can_step(k, d, self.steady)
            and variances[-1] > LEAST_VARIANCE * variances[0]
        )

    def _stepped_axes(self, solution: Subspace) -> int:
        # Axes are sought outside the span of the class means, which may hold the largest ones.
        return len(solution.components) + self._state.n_classes - 1

    def _step_axes(
        self,
        solution: Subspace,
        running: RunningMoments,
        features: Floats,
        excluded: Floats | None,
        published: Floats,
    ) -> bool:
        """Step the components of `features`' covariance, and publish them with `published`."""
        stepped = self._axes = self._axes or Axes(solution.components, len(solution.components))
        if is_good := stepped.step(running, features, excluded):
            axes, variances = stepped.leading
            self._republish(solution, axes, variances, published)
        return is_good


class PCA(ScatterSubspaceModel):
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
            large batches in float32, where that leaves each variance four digits.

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
    _has_usual_max_stale = True
    _way_out = 'use method="sketch" with a small n_components'
    _is_all_sparse = False  # whether every row so far has come sparse and complete
    # While the solution lacks the latest columns: the last row count at which it may be served.
    _narrow_until = -1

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

    def learn_one(self, x: Any, y: Any = None, *, weights: Any = None) -> None:
        """Learn one row, dense or sparse, `weights` times."""
        if type(x) is ndarray and weights is None and not self._is_all_sparse:
            return Model.learn_one(self, x)
        given = None if weights is None else np.ravel(weights)
        if block := self._sparse_block(x, sparse.checked_row):
            if self._learned_sparse(block, given):
                return
            x = block.dense()[0]
        elif self._is_all_sparse:
            self._checked_row(x)
            self._turn_dense(given, 1)
        super().learn_one(x, weights=weights)

    def learn_many(self, X: Any, y: Any = None, *, weights: Any = None) -> None:
        has_sparse_rows = sparse.is_sparse(X) and (batch := self._as_batch(X)).n_rows
        if has_sparse_rows and (block := self._sparse_block(batch.source, sparse.checked_rows)):
            if self._learned_sparse(block, weights, is_batch=True):
                return
        elif self._is_all_sparse and (n_rows := self._checked_batch(X).n_rows):
            self._turn_dense(weights, n_rows)
        super().learn_many(X, weights=weights)

    @uninterrupted
    def merge(self, other: Self) -> Self:
        self._check_mergeable(other)
        if not other._n_features:
            return self
        if isinstance(theirs := other._state, SparseState):
            can_append = not theirs.has_summary and other is not self
            if can_append and (self._is_all_sparse or not self._n_features):
                self._is_all_sparse = True
                self._start(other._n_features)
                cast(SparseState, self._state).learn_sparse(*theirs.held_rows())
                self._n_rows += other._n_rows
                self._expire()
                return self
            other = other.from_record(other.to_record())
            other._turn_dense()
        if (self._n_features and self._state.is_sparse) or not other._is_all_sparse:
            self._turn_dense()
        return super().merge(other)

    @uninterrupted
    def widen(self, n_features: int, past: str = "missing") -> None:
        fresh_until, allowance = max(self._fresh_until, self._narrow_until), self._allowance
        super().widen(n_features, past)
        if self._is_all_sparse and self._fresh_until < 0:  # columns of zeros have no weight
            self._narrow_until, self._allowance = fresh_until, allowance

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

    def _allocate(self, n_features: int) -> None:
        if self._is_wide_sparse(n_features):
            self._reserve_sparse(n_features)
            self._state = SparseState(n_features, self._plan(n_features))
        else:
            super()._allocate(n_features)

    def _widen(self, n_features: int, past: float) -> None:
        if self._is_all_sparse and past != 0:
            self._reserve(n_features)
            self._turn_dense()
        if not self._is_wide_sparse(n_features):
            return super()._widen(n_features, past)
        self._reserve_sparse(n_features)
        if isinstance(self._state, SummarisedState):
            self._end_block()
            self._state = SparseState.after(self._state, n_features, self._plan(n_features))
        self._state = self._state.widened(n_features, past, self._plan(n_features))

    def _sparse_block(self, rows: Any, checked: Callable[..., SparseBlock]) -> SparseBlock | None:
        """The rows, checked, if they and all before them are sparse and complete."""
        may_stay = self._is_all_sparse if self._n_features else self._may_keep_sparse()
        if not (may_stay and sparse.is_sparse(rows)):
            return None
        block = checked(rows, self._n_features, self._largest)
        return None if block.has_missing else block

    def _may_keep_sparse(self) -> bool:
        return isinstance(self.n_components, int) and self.method != "exact" and not self.window

    def _is_wide_sparse(self, n_features: int) -> bool:
        k = cast(int, self.n_components)
        return self._is_all_sparse and n_features > max(_DENSE_WIDTH, _DENSE_COLUMNS_AN_AXIS * k)

    def _reserve_sparse(self, n_features: int) -> None:
        n_values = _SPARSE_COPIES * cast(int, self.n_components) * n_features
        reserve(n_values, "the components", "lower n_components")

    @uninterrupted
    def _learned_sparse(self, block: SparseBlock, given: Any, is_batch: bool = False) -> bool:
        """Learn checked rows, unless they are so narrow that the caller should make them dense."""
        n_rows = block.n_rows
        weights = np.ones(n_rows) if given is None else checked_row_weights(given, n_rows)
        if is_batch:
            self._expire()
        self._is_all_sparse = True
        self._start(block.width)
        if not isinstance(state := self._state, SparseState):
            return False
        for start in range(0, n_rows, _SPARSE_BLOCK_ROWS):
            allow_interrupt()
            part = weights[start : start + _SPARSE_BLOCK_ROWS]
            starts = block.starts[start : start + len(part) + 1]
            state.learn_sparse(block._replace(starts=starts), part)
            self._n_rows += len(part)
        if (solution := self._solution) and max(self._fresh_until, self._narrow_until) >= 0:
            squares = sparse.standard_squares(*block[1:3], solution.table, solution.scale)
            self._allowance -= weights[0] * (1 + min(squares / (solution.total or 1.0), 1e150)) / 2
            if self._allowance < 0:
                self._pad_solution()
                self._make_stale()
        return True

    @uninterrupted
    def _turn_dense(self, weights: Any = None, n_rows: int = 0) -> None:
        """For good. `weights` are those of the rows that cause it, and must be sound."""
        if weights is not None:
            checked_row_weights(weights, n_rows)
        if self._n_features and isinstance(self._state, SparseState):
            self._reserve(self._n_features)
            self._state = self._state.to_dense()
            self._set_width(self._n_features)
        self._pad_solution()
        self._is_all_sparse = False

    def _inbox_rows(self) -> int:
        return 0 if self._state.is_sparse else super()._inbox_rows()

    def _stale_share(self) -> float:
        if self.max_stale is None:
            return _SPARSE_MAX_STALE if self._state.is_sparse else _MAX_STALE
        return self.max_stale

    def _measure(self, solution: Subspace, gauge: Floats) -> None:
        if not self._state.is_sparse:
            super()._measure(solution, gauge)

    def _for_sparse_rows(self) -> Subspace:
        if self._n_rows + self._n_waiting <= self._narrow_until and self._solution:
            return self._solution
        return self._current()

    def _solve_in_full(self) -> None:
        self._pad_solution()
        if self._solution is None or not self._is_fresh():
            super()._solve_in_full()

    def _expire(self) -> None:
        super()._expire()
        self._narrow_until = -1

    def _pad_solution(self) -> None:
        """Give a solution that is still fresh the columns that it lacks."""
        if self._narrow_until < 0:
            return
        narrow: Any = self._solution
        d = self._n_features
        self._solution = replace(
            narrow,
            components=padded(narrow.components, (len(narrow.components), d)),
            table=padded(narrow.table, (len(narrow.table), d)),
            scale=padded(narrow.scale, (d,), 1.0),
            feature_variances=padded(narrow.feature_variances, (d,)),
        )
        self._set_gauge(self._solution, self._allowance)
        self._fresh_until, self._narrow_until = self._narrow_until, -1

    def _solve(self, previous: Subspace | None) -> Subspace:
        return self._solved_from(self._summary(), previous)

    def _update(self, previous: Subspace) -> Subspace | None:
        """For sparse rows, two steps of subspace iteration. They cannot find a new component."""
        is_near = previous.variances.all() and self._n_rows <= 1.5 * self._fresh_until
        if not (self._state.is_sparse and is_near):
            return None
        summary = self._summary()
        assert isinstance(summary.within, SparseCovariance)
        summary.within.guess = previous.components
        return self._solved_from(summary, previous)

    def _step(self, solution: Subspace, running: RunningMoments) -> bool:
        features = running.features(self.center, self.standardize, self.center)
        solution.feature_variances = features[VARIANCE]  # type: ignore[attr-defined]
        return self._step_axes(solution, running, features, None, features)

    def _solved_from(self, summary: Summary, previous: Subspace | None) -> Subspace:
        marginals = summary.marginals()
        mean, scale, inverse_scale = marginals.standardization()
        if self.center:
            covariance, correction = summary.within, summary.correction()
        else:
            covariance, correction = summary.within.plus(summary.means.sum(axis=0)), 1.0
            mean, inverse_scale = np.zeros(len(mean)), 1 / scale
        if self.standardize:
            covariance = covariance.scaled(inverse_scale)
        variances, axes, width = self._eigenpairs(covariance, 1 / summary.concentration)
        diagonal = covariance.diagonal() * correction
        subspace = self._publish(
            previous,
            width=width,
            axes=axes,
            variances=variances * correction,
            total=float(diagonal.sum()),
            mean=mean,
            scale=scale if self.standardize else np.ones(len(mean)),
            feature_variances=diagonal,
        )
        return PrincipalSubspace(**vars(subspace), feature_variances=marginals.variance)

    def _eigenpairs(self, covariance: Covariance, n_rows: float) -> tuple[Floats, Floats, int]:
        """The leading variances and their axes, and how many components to publish."""
        wanted, most = self.n_components, self._state.plan.rank or self._n_features
        if wanted is None or isinstance(wanted, int):
            count = wanted or most
            return *covariance.principal_axes(count, is_single=self.dtype == "float32"), count
        diagonal = covariance.diagonal()
        total = float(diagonal.sum())
        enough = wanted * total if isinstance(wanted, float) else np.inf
        variances, axes = covariance.principal_axes(most, enough)
        variances = determined_variances(axes, variances, diagonal)
        if wanted == "auto":
            ordered, n_varying = np.sort(variances)[::-1], int(np.count_nonzero(diagonal))
            return variances, axes, max(1, count_above_noise(ordered, total, n_varying, n_rows))
        if len(variances) == most and variances.sum() < (1 - 1e-9) * enough:
            warnings.warn(
                f"the {most} directions of the sketch explain less than {wanted} "
                'of the variance; ask for a number of components, or use method="exact"',
                stacklevel=8,
            )
        return variances, axes, max(1, int(np.count_nonzero(variances)))

    def _record(self) -> Record:
        self._pad_solution()
        return super()._record() | ({"is_all_sparse": True} if self._is_all_sparse else {})

    def _restore_layout(self, saved: Fields) -> None:
        if "is_all_sparse" in saved:
            self._is_all_sparse = saved.flag("is_all_sparse")
            saved.require(self._may_keep_sparse(), "is_all_sparse", "does not go with the options")

    def _solution_record(self, solution: Subspace) -> Record:
        assert isinstance(solution, PrincipalSubspace)
        return super()._solution_record(solution) | {
            "feature_variances": solution.feature_variances
        }

    def _restored_solution(self, saved: Fields, width: Extent) -> Subspace:
        subspace = super()._restored_solution(saved, width)
        variances = saved.floats("feature_variances", subspace.mean.shape, 0)
        return PrincipalSubspace(**vars(subspace), feature_variances=variances)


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
