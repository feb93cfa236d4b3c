"""When a PCA keeps its rows sparse, and how it moves between that state and the dense one."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy import ndarray

from streampca.core import sparse
from streampca.core.arrays import padded, reserve
from streampca.core.blas import one_blas_thread
from streampca.core.model import Model
from streampca.core.record import Fields, Record
from streampca.core.subspace import Subspace, SubspaceModel
from streampca.scatter.base import ScatterModel
from streampca.scatter.covariance.summary import Summary
from streampca.scatter.sparse.matrix import SparseCovariance
from streampca.scatter.sparse.stream import SparseScatter
from streampca.scatter.weights import checked_row_weights

# Up to this width, or so many columns a component, a dense covariance is as cheap.
_DENSE_WIDTH, _DENSE_COLUMNS_A_COMPONENT = 256, 4
# A solve goes over all the rows again, so it comes seldom. That loses up to 2% of the variance.
_MAX_STALE = 0.25
_COPIES = 4  # of the components, while a solution is made
_UNIT_WEIGHT = np.ones(1)


class SparseLearning(ScatterModel[Subspace], SubspaceModel):
    """Keeps wide rows sparse, for as long as all of them have come sparse and complete.

    The first row that is dense or has a missing cell turns the state into the dense one for good.
    """

    n_components: Any
    method: str
    _scatter: Any
    _is_all_sparse = False
    # While the solution lacks the latest columns: the last row count at which it may be served.
    _narrow_until = -1

    @abstractmethod
    def _solved_from(self, summary: Summary, previous: Subspace | None) -> Subspace: ...

    def learn_one(self, x: Any, y: Any = None, *, weights: Any = None) -> None:
        """Learn one row, dense or sparse, `weights` times."""
        if type(x) is ndarray and weights is None and not self._is_all_sparse:
            return Model.learn_one(self, x)
        if self._stays_sparse_with(x):
            block = sparse.checked_row(x, self._n_features, self._largest)
            if not block.has_missing:
                each = (
                    _UNIT_WEIGHT if weights is None else checked_row_weights(np.ravel(weights), 1)
                )
                if not self._learned_sparse(block, each):
                    super().learn_one(block.dense()[0], weights=weights)
                return
        if self._is_all_sparse:
            self._checked_row(x)
            self._turn_dense(None if weights is None else np.ravel(weights), 1)
        super().learn_one(x, weights=weights)

    def learn_many(self, X: Any, y: Any = None, *, weights: Any = None) -> None:
        """Learn the rows of `X`, dense or sparse, in order. If one is bad, none is learned.

        `weights` has a number for each row. A whole weight is the same as repeating the row.
        """
        if self._stays_sparse_with(X) and (batch := self._as_batch(X)).n_rows:
            X, n_rows = batch.source, batch.n_rows
            block = sparse.checked_rows(X, self._n_features, self._largest)
            if not block.has_missing:
                each = np.ones(n_rows) if weights is None else checked_row_weights(weights, n_rows)
                if self._learned_sparse(block, each):
                    return self._expire()
                return super().learn_many(X, weights=weights)
        if self._is_all_sparse and (n_rows := self._checked_batch(X).n_rows):
            self._turn_dense(weights, n_rows)
        super().learn_many(X, weights=weights)

    def merge(self, other: Self) -> Self:
        """Take in what `other` has learned, as if its rows came next, and return this model.

        Both need the same class, options and width. `other` is left as it is.
        """
        self._check_mergeable(other)
        if not other._n_features:
            return self
        if other._holds_sparse_rows():
            block, weights = other._scatter.held_rows()
            can_append = not other._scatter.has_summary and other is not self
            if can_append and (self._is_all_sparse or not self._n_features):
                n_rows = self._n_rows + other._n_rows
                self._learned_sparse(block, weights)
                self._n_rows = n_rows
                self._expire()
                return self
            other = other.from_record(other.to_record())
            other._turn_dense()
        if self._holds_sparse_rows() or not other._is_all_sparse:
            self._turn_dense()
        return super().merge(other)

    def widen(self, n_features: int, past: str = "missing") -> None:
        fresh_until = max(self._fresh_until, self._narrow_until)
        super().widen(n_features, past)
        if self._is_all_sparse and self._fresh_until < 0:  # columns of zeros have no weight
            self._narrow_until = fresh_until

    def _stays_sparse_with(self, rows: Any) -> bool:
        if self._n_features:
            return self._is_all_sparse and sparse.is_sparse(rows)
        return self._may_keep_sparse() and sparse.is_sparse(rows)

    def _may_keep_sparse(self) -> bool:
        return isinstance(self.n_components, int) and self.method != "exact" and not self.window

    def _is_wide(self, n_features: int) -> bool:
        least = max(_DENSE_WIDTH, _DENSE_COLUMNS_A_COMPONENT * (self.n_components or 0))
        return n_features > least

    def _holds_sparse_rows(self) -> bool:
        return self._is_all_sparse and isinstance(self._scatter, SparseScatter)

    def _learned_sparse(self, block: sparse.SparseBlock, weights: np.ndarray) -> bool:
        """Learn checked rows, unless they are so narrow that the caller should make them dense."""
        if not self._n_features:
            self._reserve_for(block.width, self._is_wide(block.width))
            self._is_all_sparse = True
            self._start(block.width)
        if not self._holds_sparse_rows():
            return False
        self._scatter.learn(block, weights)
        self._n_rows += block.n_rows
        return True

    def _turn_dense(self, weights: Any = None, n_rows: int = 0) -> None:
        """Before rows with these weights are learned, which must therefore be good."""
        if weights is not None:
            checked_row_weights(weights, n_rows)
        if self._holds_sparse_rows():
            held = self._scatter
            super()._allocate(self._n_features)
            self._scatter.take(held.dense_summary(), held.count)
            del self._usual_max_stale
        self._pad_solution()
        self._is_all_sparse = False
        self._flush()
        self._make_inbox()

    def _hold_sparse_rows(self, n_features: int, past: Summary, count: float) -> None:
        self._scatter = SparseScatter(n_features, self._plan(n_features), past, count)
        self._usual_max_stale = _MAX_STALE

    def _reserve_for(self, n_features: int, is_sparse: bool) -> None:
        if not is_sparse:
            return self._reserve(n_features)
        reserve(_COPIES * self.n_components * n_features, "the components", "lower n_components")

    def _allocate(self, n_features: int) -> None:
        if not (self._is_all_sparse and self._is_wide(n_features)):
            return super()._allocate(n_features)
        self._reserve_for(n_features, True)
        self._hold_sparse_rows(n_features, Summary.empty(1), 0.0)

    def _widen(self, n_features: int, past: float) -> None:
        if self._is_all_sparse and past != 0:
            self._reserve(n_features)
            self._turn_dense()
        if not (self._is_all_sparse and self._is_wide(n_features)):
            return super()._widen(n_features, past)
        self._reserve_for(n_features, True)
        if self._holds_sparse_rows():
            plan = self._scatter.plan  # a sketch stays the same at any width
            self._scatter.widen(n_features, plan if plan.rank else self._plan(n_features))
        else:
            self._hold_sparse_rows(n_features, self._scatter.summary(), self._scatter.count)

    def _make_inbox(self) -> None:
        if not self._holds_sparse_rows():  # which never wait
            super()._make_inbox()

    def _update(self, previous: Subspace) -> Subspace | None:
        if not self._holds_sparse_rows():
            return super()._update(previous)
        # One step follows a few new rows, but cannot find a component from nothing.
        if not previous.variances.all() or self._n_rows > 1.5 * self._fresh_until:
            return None
        summary = self._scatter.summary()
        assert isinstance(summary.within, SparseCovariance)
        summary.within.guess = previous.components
        with one_blas_thread:
            return self._solved_from(summary, previous)

    def _for_sparse_rows(self) -> Subspace:
        if self._n_rows + self._n_waiting <= self._narrow_until and self._solution:
            return self._solution
        return self._current()

    def _renew(self) -> None:
        self._pad_solution()
        if self._solution is None or self._n_rows + self._n_waiting > self._fresh_until:
            super()._renew()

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
        self._fresh_until, self._narrow_until = self._narrow_until, -1

    def _record(self) -> Record:
        self._pad_solution()
        return super()._record() | ({"is_all_sparse": True} if self._is_all_sparse else {})

    def _restore_layout(self, saved: Fields) -> None:
        if "is_all_sparse" in saved:
            self._is_all_sparse = saved.flag("is_all_sparse")
            saved.require(self._may_keep_sparse(), "is_all_sparse", "does not go with the options")
