"""The state of a PCA of sparse rows: the rows themselves, and a summary of those before them."""

import numpy as np

from streampca.core.arrays import TINY, Floats, Ints, padded
from streampca.core.jit import kernel
from streampca.core.record import Fields, Record
from streampca.core.sparse import SparseBlock
from streampca.scatter.covariance.matrix import Covariance
from streampca.scatter.covariance.sparse import SparseCovariance
from streampca.scatter.covariance.summary import Block, Summary, faded_weights
from streampca.scatter.states.base import Plan, State
from streampca.scatter.states.summarised import SummarisedState, summarised_state

# Rows are summarised once they have this many cells for each number in a summary, within bounds.
# The upper one is 200 MB.
_CELLS_A_NUMBER, _FEWEST_CELLS, _MOST_CELLS = 8, 2**18, 2**24
# Or once the oldest has faded to this weight, since every solve still goes over it.
_FADED, _FEWEST_ROWS = 1e-4, 256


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
        dense.hold(self._dense_summary(), *self._totals())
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
        start = 0
        while start < block.n_rows:
            room = self._room()
            self._make_room(block, start, room)
            start, self._n_rows, self._fade, self._count = _append(
                *block[:3], weights, start, room, self.plan.decay,
                self._starts, self._indices, self._values, self._weights, self._latest,
                self._n_rows, self._fade, self._count,
            )  # fmt: skip
            if _is_full(self._starts, self._n_rows, room, self._fade):
                self._summarise()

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

    def end_block(self, waiting: Block) -> None:
        self._summarise()

    def _summarise(self) -> None:
        if self._n_rows:
            self._past = self._dense_summary()
            self._n_past_rows, self._past_extra_weight = self._totals()
            self._clear()

    def _totals(self) -> tuple[int, float]:
        """The number of all rows, and the sum of their weights as given less that number."""
        extra_weight = float(self._weights[: self._n_rows].sum()) - self._n_rows
        return self._n_past_rows + self._n_rows, self._past_extra_weight + extra_weight

    def _dense_summary(self) -> Summary:
        """All rows so far, with a covariance of dense rows: exact, unless a sketch is planned."""
        summary, plan = self.summary(), self.plan
        assert isinstance(summary.within, SparseCovariance)
        if plan.rank is None:
            return summary.holding(_as_rows(summary.within.whole()))
        factors = summary.standardization()[2] if plan.standardize else None
        return summary.holding(summary.within.sketch(plan.rank, factors))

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
        self._indices = saved.integers("columns", (n_cells,), 0, self.n_features - 1).astype(
            np.int32
        )
        starts = self._starts = saved.integers("row_starts", (self._n_rows + 1,), 0, n_cells)
        are_sound = starts[0] == 0 and starts[-1] == n_cells and (np.diff(starts) >= 0).all()
        saved.require(are_sound, "row_starts", "must rise from 0 to the number of cells")

    def _room(self) -> int:
        n_numbers = (self.plan.rank or self.n_features) * self.n_features
        return min(max(_CELLS_A_NUMBER * n_numbers, _FEWEST_CELLS), _MOST_CELLS)

    def _make_room(self, block: SparseBlock, start: int, room: int) -> None:
        """For all that `_append` may take: it passes `room` by one row at most."""
        n_rows = min(self._n_rows + block.n_rows - start, max(room, self._n_rows + 1))
        n_held = int(self._starts[self._n_rows])
        n_cells = n_held + int(block.starts[-1] - block.starts[start])
        n_cells = min(n_cells, max(room, n_held) + self.n_features)
        if n_rows > len(self._weights):
            self._weights = _grown(self._weights, n_rows)
            self._starts = padded(self._starts, (len(self._weights) + 1,))
        if n_cells > len(self._values):
            self._values, self._indices = (
                _grown(a, n_cells) for a in (self._values, self._indices)
            )
        if self.n_features > len(self._latest):
            self._latest = _grown(self._latest, self.n_features)


def _grown(array: np.ndarray, length: int) -> np.ndarray:
    return padded(array, (max(length, len(array) + len(array) // 4),))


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
