"""The state of a PCA of sparse rows: the rows themselves, and a summary of those before them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, eigsh

from streampca.core.arrays import TINY, Floats, Ints, padded
from streampca.core.jit import kernel
from streampca.core.record import Fields, Record
from streampca.core.sparse import SparseBlock
from streampca.scatter.covariance.matrix import Covariance, column_squares, reciprocal
from streampca.scatter.covariance.summary import Block, Summary, faded_weights
from streampca.scatter.states.summarised import Plan, State, SummarisedState, summarised_state

# Rows are summarised once they have this many cells for each number in a summary, within bounds.
# The upper one is 200 MB.
_CELLS_A_NUMBER, _FEWEST_CELLS, _MOST_CELLS = 8, 2**18, 2**24
# Or once the oldest has faded to this weight, since every solve still goes over it.
_FADED, _FEWEST_ROWS = 1e-4, 256
# Variances this far below the largest are sought again, once the larger ones are taken out.
_WELL_RESOLVED = 1e-4
_ROUNDING = 1e-28  # of the total variance: what taking them out leaves behind
_CONVERGED = 1e-9  # a residual, as a share of its eigenvalue
_FEW_ROWS = 64  # so many are quicker to solve as dense rows


class SparseState(State):
    """Keeps rows as they came, so the answer is exact until they have to be summarised.

    That happens at fixed rows, and reading changes nothing. A new column costs nothing: the
    summary is widened only when it is used.
    """

    is_exact, is_sparse = False, True
    block_rows = 0

    def __init__(self, n_features: int, plan: Plan) -> None:
        super().__init__(n_features, plan)
        self._count = 0.0  # the rows remembered, the newest counting 1
        self._n_past_rows, self._past_extra_weight = 0, 0.0  # as in `SummarisedState`
        self._past = Summary.empty(1)
        self._clear()

    @classmethod
    def after(cls, dense: SummarisedState, n_features: int, plan: Plan) -> "SparseState":
        """The state that goes on from a narrower one, of complete rows, with none waiting."""
        state, past = cls(n_features, plan), dense.summary(Block.of(np.empty((0, 0))))
        state._past, state._count = past.holding(_as_rows(past.within)), dense.count(0)
        state._n_past_rows, state._past_extra_weight = dense.n_rows, dense.extra_weight
        return state

    def to_dense(self) -> SummarisedState:
        """The state that the same rows would have given, had they come dense."""
        dense = summarised_state(self.n_features, self.plan)
        dense.hold(*self._summarised())
        return dense

    def count(self, n_waiting: int) -> float:
        return self._count

    def learn(self, block: Block, is_batch: bool = False) -> Block:
        raise TypeError("dense rows need the state from `to_dense`")

    def _clear(self) -> None:
        self._starts: Ints = np.zeros(1, np.int64)
        self._indices: Ints = np.zeros(0, np.int32)
        self._values: Floats = np.zeros(0)
        self._weights: Floats = np.zeros(0)
        self._latest = np.zeros(0, np.int64)  # scratch: where each column's last cell stands
        self._n_rows, self._fade = 0, 1.0

    @property
    def has_summary(self) -> bool:
        return self._past.weight > 0

    def learn_sparse(self, block: SparseBlock, weights: Floats) -> None:
        """Take in complete rows. One without weight counts for nothing."""
        assert len(weights) == block.n_rows and block.width <= self.n_features
        n_numbers = (self.plan.rank or self.n_features) * self.n_features
        start, room = 0, min(max(_CELLS_A_NUMBER * n_numbers, _FEWEST_CELLS), _MOST_CELLS)
        while start < block.n_rows:
            self._make_room(block, start, room)
            start, self._n_rows, self._fade, self._count = _append(
                *block[:3], weights, start, room, self.plan.decay,
                self._starts, self._indices, self._values, self._weights, self._latest,
                self._n_rows, self._fade, self._count,
            )  # fmt: skip
            if _is_full(self._starts, self._n_rows, room, self._fade):
                self.end_block()

    def held_rows(self) -> tuple[SparseBlock, Floats]:
        """The rows that are not yet summarised, and their weights as given."""
        starts = self._starts[: self._n_rows + 1]
        cells = self._indices[: starts[-1]], self._values[: starts[-1]]
        return SparseBlock(starts, *cells, self.n_features, False), self._weights[: self._n_rows]

    def summary(self, waiting: Block | None = None) -> Summary:
        past = self._past.widened(self.n_features - self._past.means.shape[2], 0.0)
        cells, given = self.held_rows()
        weights, concentration, fade = given, 1.0, 1.0
        if len(given):
            weights, concentration, fade = faded_weights(given, self.plan.decay)
        old, new = past.weight * fade, float(weights.sum())
        total = old + new
        old, new = (old / total, new / total) if total else (1.0, 0.0)
        mean, variance = np.zeros((2, self.n_features))
        _column_moments(*cells[:3], weights / (weights.sum() or 1.0), mean, variance)

        rows, shift = np.sqrt(old) * past.within.rows, past.means[:, 0].sum(axis=0) - mean
        within = SparseCovariance(
            np.concatenate([rows, np.sqrt(old * new) * shift[None]]) if old else rows,
            old * past.within.leftover,
            cells=cells,
            roots=np.sqrt(weights / (total or 1.0)),
            centre=mean,
            factors=np.where(variance > 0, 1.0, 0.0),  # so that a constant leaves no rounding
            squares=new * variance,
            n_sketched=len(rows),
        )
        concentration = old * old * past.concentration + new * new * concentration
        means = np.array([[mean], [old * shift]])
        return Summary(total, concentration, np.ones(1), means, within)

    def end_block(self, waiting: Block | None = None) -> None:
        if self._n_rows:
            self._past, self._n_past_rows, self._past_extra_weight = self._summarised()
            self._clear()

    def _summarised(self) -> tuple[Summary, int, float]:
        """All rows so far, as `SummarisedState.hold` takes them: exact, or a sketch."""
        summary, plan = self.summary(), self.plan
        sparse = cast(SparseCovariance, summary.within)
        factors = summary.standardization()[2] if plan.standardize else None
        within = sparse.sketch(plan.rank, factors) if plan.rank else _as_rows(sparse.whole())
        extra_weight = self._past_extra_weight + float(self.held_rows()[1].sum()) - self._n_rows
        return summary.holding(within), self._n_past_rows + self._n_rows, extra_weight

    def widened(self, n_features: int, past: float, plan: Plan) -> State:
        if past != 0:
            return self.to_dense().widened(n_features, past, plan)
        self.n_features = n_features
        self.plan = self.plan if self.plan.rank else plan  # a sketch stays the same at any width
        return self

    def record(self) -> Record:
        (starts, indices, values, *_), weights = self.held_rows()
        return {
            "count": self._count,
            "summary_rows": self._n_past_rows,
            "summary_extra_weight": self._past_extra_weight,
            "oldest_weight": self._fade,
            "summary_width": self._past.means.shape[2],
            "summary": self._past.record(),
            "row_starts": starts,
            "columns": indices.astype(np.int64),
            "values": values,
            "weights": weights,
        }

    def restore(self, saved: Fields) -> None:
        self._count, self._fade = saved.number("count", 0), saved.number("oldest_weight", 0, 1)
        self._n_past_rows = saved.integer("summary_rows")
        self._past_extra_weight = saved.number("summary_extra_weight")
        width = saved.integer("summary_width", 1, self.n_features)
        self._past = Summary.restored(saved.part("summary"), 1, width)
        is_plain = self._past.within.matrix is None and self._past.observed is None
        saved.require(is_plain, "summary", "must be directions of complete rows")
        self._weights = saved.floats("weights", (None,), TINY)
        self._values = saved.floats("values", (None,))
        self._n_rows, n_cells = len(self._weights), len(self._values)
        columns = saved.integers("columns", (n_cells,), 0, self.n_features - 1)
        self._indices = columns.astype(np.int32)
        starts = self._starts = saved.integers("row_starts", (self._n_rows + 1,), 0, n_cells)
        are_sound = starts[0] == 0 and starts[-1] == n_cells and (np.diff(starts) >= 0).all()
        saved.require(are_sound, "row_starts", "must rise from 0 to the number of cells")

    def _make_room(self, block: SparseBlock, start: int, room: int) -> None:
        """For all that `_append` may take: it passes `room` by one row at most."""
        n_rows, n_held = self._n_rows + block.n_rows - start, int(self._starts[self._n_rows])
        n_cells = n_held + int(block.starts[-1] - block.starts[start])
        n_cells = min(n_cells, max(room, n_held) + self.n_features)
        self._starts = _grown(self._starts, n_rows + 1)
        self._weights = _grown(self._weights, n_rows)
        self._values, self._indices = _grown(self._values, n_cells), _grown(self._indices, n_cells)
        self._latest = _grown(self._latest, self.n_features)


@dataclass(eq=False, kw_only=True)
class SparseCovariance(Covariance):
    """C = M'M + diag(leftover), where M stacks diag(roots) (X - centre) diag(factors) on `rows`.

    Attributes:
        cells: X, (n, d). It is never centred, which would fill it.
        squares: (d,), the diagonal of the sparse part of M'M.
        n_sketched: The first so many of `rows` are a sketch, which dropped `leftover`.
        guess: Rows near the leading axes. With them, one cheap step replaces the exact solve.
    """

    cells: SparseBlock
    roots: Floats
    centre: Floats
    factors: Floats
    squares: Floats
    n_sketched: int
    guess: Floats | None = None

    def scaled(self, factors: Floats) -> "SparseCovariance":
        return replace(
            self,
            rows=self.rows * factors,
            leftover=self.leftover * factors * factors,
            factors=self.factors * factors,
            squares=self.squares * factors * factors,
        )

    def diagonal(self) -> Floats:
        return self.squares + column_squares(self.rows) + self.leftover

    def principal_axes(
        self, count: int, enough: float = np.inf, is_single: bool = False
    ) -> tuple[Floats, Floats]:
        values, axes = self._axes(count)
        if self.leftover.any():  # the sketch has dropped nothing along its own directions
            kept = self.rows[: self.n_sketched]
            outside = axes - axes @ kept.T @ np.linalg.pinv(kept @ kept.T, hermitian=True) @ kept
            values = values + np.square(outside, out=outside) @ self.leftover
        return values, axes

    def whole(self) -> Covariance:
        """The same, as a d x d matrix."""
        weighted = diags_array(self.roots) @ self._matrix
        share, factors = self.roots @ self.roots, self.factors
        matrix = (weighted.T @ weighted).toarray() - share * np.outer(self.centre, self.centre)
        matrix = matrix * factors * factors[:, None] + self.rows.T @ self.rows
        # That difference loses the digits of a column whose mean outweighs its spread. Such a
        # column is more than half full, so there are few.
        for i in np.flatnonzero(share * np.square(self.centre * factors) > self.squares):
            unit = np.zeros((len(matrix), 1))
            unit[i] = 1.0
            matrix[i] = matrix[:, i] = self._transposed_times(self._times(unit))[:, 0]
        return Covariance(self.rows[:0], self.leftover, matrix)

    def sketch(self, rank: int, factors: Floats | None) -> Covariance:
        """`rank` directions, the largest once each feature is multiplied by its factor."""
        values, axes = (self if factors is None else self.scaled(factors)).principal_axes(rank)
        rows = np.sqrt(values)[:, None] * axes * (1.0 if factors is None else reciprocal(factors))
        return Covariance(rows, np.maximum(self.diagonal() - column_squares(rows), 0.0))

    def _axes(self, count: int) -> tuple[Floats, Floats]:
        n_rows, width = len(self.roots) + len(self.rows), len(self.centre)
        if n_rows <= max(_FEW_ROWS, count + 1):
            return self._axes_within(np.eye(n_rows), count)
        if self.guess is not None:  # a step of subspace iteration, on mixtures of M's rows
            start = np.linalg.qr(self._times(padded(self.guess.T, (width, len(self.guess)))))[0]
            mixtures = np.linalg.qr(self._times(self._transposed_times(start)))[0]
            return self._axes_within(mixtures, count)
        values, axes = np.zeros(0), np.zeros((0, width))
        least = _ROUNDING * self.diagonal().sum()
        while len(axes) < count:
            more_values, more_axes = self._lanczos(count - len(axes), axes, least)
            if not len(more_values):
                break
            values, axes = np.append(values, more_values), np.concatenate([axes, more_axes])
        return values, axes

    def _axes_within(self, mixtures: Floats, count: int) -> tuple[Floats, Floats]:
        return Covariance.of(self._transposed_times(mixtures).T.copy()).principal_axes(count)

    def _lanczos(self, count: int, known: Floats, least: float) -> tuple[Floats, Floats]:
        """The leading variances outside the `known` axes, as far as they are well resolved."""

        def outside(vectors: Floats) -> Floats:
            return vectors - known.T @ (known @ vectors) if len(known) else vectors

        def by_rows(mixtures: Floats) -> Floats:
            return self._times(outside(outside(self._transposed_times(mixtures))))

        def by_columns(vectors: Floats) -> Floats:
            return outside(outside(self._transposed_times(self._times(outside(vectors)))))

        n_rows, width = len(self.roots) + len(self.rows), len(self.centre)
        apply, size = (by_rows, n_rows) if n_rows < width else (by_columns, width)
        start = np.random.default_rng(1).normal(size=size)
        unit = abs(apply(start[:, None])).max()
        if not unit > max(least, 1e-290):
            return np.zeros(0), known[:0]
        operator = LinearOperator((size, size), lambda v: apply(v[:, None]) / unit, dtype=float)
        values, vectors = eigsh(operator, count, which="LA", v0=start, tol=_CONVERGED)
        vectors = vectors[:, values > _WELL_RESOLVED * values.max()][:, ::-1]
        if apply is by_rows:
            vectors = self._transposed_times(vectors)
        # Near the rounding error of the known axes, these are no longer quite orthogonal to them.
        # Left so, each round would magnify the last one's error.
        for _ in range(2 if len(known) else 1):
            vectors = np.linalg.qr(outside(vectors))[0]
        return column_squares(self._times(vectors)), np.ascontiguousarray(vectors.T)

    @cached_property
    def _matrix(self) -> csr_array:
        starts, indices, values, width, _ = self.cells
        return csr_array((values, indices, starts.astype(np.int32)), (len(self.roots), width))

    def _times(self, vectors: Floats) -> Floats:
        """M V, for V of shape (d, m)."""
        scaled = np.multiply(vectors, self.factors[:, None], order="C")
        products = (self._matrix @ scaled - self.centre @ scaled) * self.roots[:, None]
        return np.concatenate([products, self.rows @ vectors])

    def _transposed_times(self, mixtures: Floats) -> Floats:
        """M' U, for U with a row for each of M's."""
        weighted = mixtures[: len(self.roots)] * self.roots[:, None]
        products = self._matrix.T @ weighted
        products -= self.centre[:, None] * weighted.sum(axis=0)
        products *= self.factors[:, None]
        if len(self.rows):
            products += self.rows.T @ mixtures[len(self.roots) :]
        return products


def _grown(array: np.ndarray, length: int) -> np.ndarray:
    return array if length <= len(array) else padded(array, (max(length, 5 * len(array) // 4),))


def _as_rows(covariance: Covariance) -> Covariance:
    return Covariance(np.ascontiguousarray(covariance.factor()), covariance.leftover)


@kernel
def _is_full(starts: Ints, n_rows: int, room: int, fade: float) -> bool:
    return starts[n_rows] + n_rows >= room or (fade < _FADED and n_rows >= _FEWEST_ROWS)


@kernel
def _append(
    new_starts: Ints,
    new_indices: Ints,
    new_values: Floats,
    new_weights: Floats,
    t: int,
    room: int,
    decay: float,
    starts: Ints,
    indices: Ints,
    values: Floats,
    weights: Floats,
    latest: Ints,
    n_rows: int,
    fade: float,
    count: float,
) -> tuple[int, int, float, float]:
    """Copy rows from t on until the buffer is full, adding up a column's repeated cells.

    Returns the next row to copy, the number held, the oldest one's weight, and the count.
    """
    while t < len(new_weights):
        t += 1
        if new_weights[t - 1] == 0:
            continue
        first = end = starts[n_rows]
        for p in range(new_starts[t - 1], new_starts[t]):
            i = new_indices[p]
            if first <= latest[i] < end and indices[latest[i]] == i:
                values[latest[i]] += new_values[p]
            elif new_values[p] != 0:
                indices[end], values[end], latest[i] = i, new_values[p], end
                end += 1
        weights[n_rows], ageing = new_weights[t - 1], decay ** new_weights[t - 1]
        n_rows, fade, count = n_rows + 1, fade * ageing, count * ageing + 1
        starts[n_rows] = end
        if _is_full(starts, n_rows, room, fade):
            break
    return t, n_rows, fade, count


@kernel
def _column_moments(
    starts: Ints, indices: Ints, values: Floats, shares: Floats, mean: Floats, variance: Floats
) -> None:
    """Weighted moments in two passes. The zeros of column i add (1 - s_i) mean_i^2.

    A full column is measured from one of its values, so that a constant one has no variance.
    """
    n_rows, d = len(shares), len(mean)
    counts, filled, origin = np.zeros(d, np.int64), np.zeros(d), np.zeros(d)
    for t in range(n_rows):
        for p in range(starts[t], starts[t + 1]):
            i = indices[p]
            counts[i] += 1
            filled[i] += shares[t]
            origin[i] = values[p]
    for i in range(d):
        origin[i] = origin[i] if counts[i] == n_rows else 0.0
    for t in range(n_rows):
        for p in range(starts[t], starts[t + 1]):
            mean[indices[p]] += shares[t] * (values[p] - origin[indices[p]])
    for i in range(d):
        variance[i] = 0.0 if counts[i] == n_rows else max(1 - filled[i], 0.0) * mean[i] ** 2
        mean[i] += origin[i]
    for t in range(n_rows):
        for p in range(starts[t], starts[t + 1]):
            variance[indices[p]] += shares[t] * (values[p] - mean[indices[p]]) ** 2
