"""The interface of a scatter model's state, and the two states that are one summary."""

import copy
import math
from abc import ABC, abstractmethod
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.blas import one_blas_thread
from streampca.core.record import Fields, Record
from streampca.scatter.covariance import complete, incomplete
from streampca.scatter.covariance.complete import NARROW_WIDTH, THREADED_WORK
from streampca.scatter.covariance.matrix import Covariance, mirror
from streampca.scatter.covariance.sketch import sketched
from streampca.scatter.covariance.summary import Block, Summary

# Rows to a block: complete ones for a matrix, which then stay in the first-level cache; those with
# missing cells, which need enough to fill them from; and the most for a sketch.
COMPLETE_ROWS = 64
_FEWEST_GAPPY_ROWS, _MOST_GAPPY_ROWS = 256, 1024
_SHORT = 512  # narrow float32 rows that are quicker to convert than to multiply as they are
_MOST_SKETCH_ROWS, _SKETCH_BLOCK_CELLS = 512, 3 * 2**19


class Plan(NamedTuple):
    """How a model wants rows of one width kept.

    Attributes:
        decay: What older rows' weights are multiplied by when a row arrives.
        rank: How many directions of the covariance to keep; None keeps the whole matrix.
        filling_rank: From how many directions missing cells are filled; None uses all.
        standardize: Whether the largest directions are judged with each feature at unit variance.
        n_single: If not 0, products may be in float32 while that resolves so many variances.
    """

    decay: float
    rank: int | None = None
    filling_rank: int | None = None
    standardize: bool = False
    n_single: int = 0


class State(ABC):
    """Class means and the covariance within classes, of all rows but those that wait in the inbox.

    A state has no queue of its own. It takes rows in whole blocks, which end at fixed places in the
    stream, and hands the rest back. So it depends neither on how the rows were split nor on when
    they were read. A row with no cell or no weight counts for nothing.

    Attributes:
        block_rows: The length of the next block. The inbox must hold as many rows.
    """

    is_exact = True  # whether its covariance is, or soon becomes, a whole matrix
    is_sparse = False
    n_classes = 1
    block_rows = 1

    def __init__(self, n_features: int, plan: Plan) -> None:
        self.n_features, self.plan = n_features, plan

    @abstractmethod
    def count(self, n_waiting: int) -> float:
        """How many rows are remembered, the newest counting 1, with so many more in the inbox."""

    @abstractmethod
    def learn(self, block: Block, is_batch: bool = False) -> Block:
        """Take in whole blocks, and return the rows that must wait for more.

        A batch may be taken at once, though rounding then depends on where it ends.
        """

    @abstractmethod
    def summary(self, waiting: Block) -> Summary:
        """All rows so far, given those that `learn` returned. It is good until the next `learn`."""

    def end_block(self, waiting: Block) -> None:
        """Take in the rows that `learn` returned, without waiting for more."""

    @abstractmethod
    def widened(self, n_features: int, past: float, plan: Plan) -> "State":
        """The state with more features, which were `past` in earlier rows. It may be this one."""

    @abstractmethod
    def record(self) -> Record: ...

    @abstractmethod
    def restore(self, saved: Fields) -> None: ...


def faded_count(n_rows: float, decay: float) -> float:
    """The sum of the weights of so many rows, the newest weighing 1."""
    return n_rows if decay == 1 else (1 - decay**n_rows) / (1 - decay)


def block_rows(n_features: int, rank: int | None, count: float, is_gappy: bool = True) -> int:
    """How many rows are added at a time to a summary that remembers `count`.

    Long blocks spread the overhead, but a full solve goes over the waiting rows again, and a file
    must hold them. So they grow as solves become rare.
    """
    if rank is not None:
        grown = 0 if is_gappy else min(count / 2, n_features / 4, _MOST_SKETCH_ROWS)
        room = max(rank // 2, _SKETCH_BLOCK_CELLS // n_features)
        return int(min(max(rank, COMPLETE_ROWS, grown), room))
    if is_gappy:
        return int(min(max(count / 2, n_features, _FEWEST_GAPPY_ROWS), _MOST_GAPPY_ROWS))
    return max(COMPLETE_ROWS, n_features // 8)


def summarised_state(n_features: int, plan: Plan) -> "SummarisedState":
    return (SketchedState if plan.rank else DenseState)(n_features, plan)


class SummarisedState(State):
    """Blocks, missing cells and merging. A subclass decides in what form the covariance is kept."""

    def __init__(self, n_features: int, plan: Plan) -> None:
        super().__init__(n_features, plan)
        self._summary = Summary.empty(n_features)
        self.n_rows = 0  # those that count
        self.extra_weight = 0.0  # the sum of their weights as given, less their number
        self._is_gappy = False  # whether a cell has been missing
        self._begin_block()

    @abstractmethod
    def _compressed(self, summary: Summary, n_rows: int) -> Covariance:
        """The covariance of `summary`, which stands for `n_rows`, in the form that is kept."""

    def count(self, n_waiting: int) -> float:
        n_rows, decay = self.n_rows + n_waiting, self.plan.decay
        if self.extra_weight and n_rows:  # a heavy row ages the others as much as several would
            decay **= max(1 + self.extra_weight / n_rows, 0.0)
        # The second bound holds once the half-life has been raised.
        return min(faded_count(n_rows, decay), 2 / self._summary.concentration + n_waiting)

    def learn(self, block: Block, is_batch: bool = False) -> Block:
        if not len(block.rows):
            return block
        block, first_gap = block.counted()
        while True:
            if not self._is_gappy and first_gap < min(len(block.rows), self.block_rows):
                # The first block with missing cells begins here, however the rows were split.
                self.end_block(block.part(0, first_gap))
                block, self._is_gappy = block.part(first_gap), True
                self._begin_block()
            if len(block.rows) < (n_rows := self.block_rows):
                return block
            self.end_block(block.part(0, n_rows))
            block, first_gap = block.part(n_rows), first_gap - n_rows

    def summary(self, waiting: Block) -> Summary:
        return self._with(waiting) if len(waiting.rows) else self._held()

    def end_block(self, waiting: Block) -> None:
        if n_rows := len(waiting.rows):
            work = n_rows * self.n_features * (self.plan.rank or 0)
            with (
                nullcontext() if work >= THREADED_WORK and not self._is_gappy else one_blas_thread()
            ):
                whole = self._with(waiting)
                self.hold(whole, self.n_rows + n_rows, self.extra_weight + waiting.extra_weight())

    def merge(self, other: "SummarisedState", waiting: Block, codes: Ints | None) -> None:
        """Take in `other` and its waiting rows, as coming next. Its class c is `codes[c]` here."""
        n_rows = other.n_rows + len(waiting.rows)
        extra = other.extra_weight + waiting.extra_weight()
        first = self._held().faded(self.plan.decay ** max(n_rows + extra, 0.0))
        second = copy.deepcopy(other.summary(waiting)).relabelled(self.n_classes, codes)
        whole = incomplete.pooled_parts(first, second, self.plan.rank)
        self.hold(whole, self.n_rows + n_rows, self.extra_weight + extra)

    def hold(self, summary: Summary, n_rows: int, extra_weight: float) -> None:
        """Stand for `summary`, whose arrays become ours."""
        within, means = self._compressed(summary, n_rows), np.ascontiguousarray(summary.means)
        self._summary = replace(summary, within=within, means=means)
        self.n_rows, self.extra_weight = n_rows, extra_weight
        self._is_gappy = summary.observed is not None
        self._begin_block()

    def hold_moments(self, mean: Floats, covariance: Floats, n_rows: int) -> None:
        """Stand for `n_rows` rows with this mean and this covariance, which divides by n - 1."""
        decay, means = self.plan.decay, np.array([[mean], [np.zeros(len(mean))]])
        weight = float(faded_count(n_rows, decay))
        concentration = (1 + decay**n_rows) / (1 + decay) / weight
        within = Covariance.of_matrix(covariance * (1 - concentration))
        self.hold(Summary(weight, concentration, np.ones(1), means, within), n_rows, 0.0)

    def widened(self, n_features: int, past: float, plan: Plan) -> State:
        summary, wider = self._held(), summarised_state(n_features, plan)
        if plan.rank != self.plan.rank:
            summary = summary.holding(wider._compressed(summary, self.n_rows))
        wider._summary = summary.widened(n_features - self.n_features, past)
        wider.n_classes, wider.n_rows = self.n_classes, self.n_rows
        wider.extra_weight, wider._is_gappy = self.extra_weight, self._is_gappy or math.isnan(past)
        wider._begin_block()
        return wider

    def record(self) -> Record:
        return {
            "rank": self.plan.rank,
            "n_rows": self.n_rows,
            "extra_weight": self.extra_weight,
            "summary": self._held().record(),
            "block_rows": self.block_rows,
            "has_gaps": self._is_gappy,
        }

    def restore(self, saved: Fields) -> None:
        """The caller reads "rank", which decides the class."""
        self.n_rows, self.extra_weight = saved.integer("n_rows"), saved.number("extra_weight")
        self._summary = Summary.restored(saved.part("summary"), self.n_classes, self.n_features)
        within = self._summary.within
        is_whole = within.matrix is None or (self.plan.rank is None and not len(within.rows))
        saved.require(is_whole, "summary", "must hold a matrix or directions, not both")
        self.block_rows = saved.integer("block_rows", 1, max(_MOST_GAPPY_ROWS, self.n_features) + 1)
        self._is_gappy = saved.flag("has_gaps") or self._summary.observed is not None

    def _held(self) -> Summary:
        summary = self._summary.relabelled(self.n_classes)
        return summary.holding(summary.within.in_float64())

    def _with(self, block: Block) -> Summary:
        """The summary with these rows too."""
        plan = self.plan
        if self._is_gappy:
            ranks = plan.rank, plan.filling_rank
            return incomplete.pooled_with_incomplete(self._held(), block, plan.decay, *ranks)
        dtype = np.float32 if plan.rank and plan.n_single else np.float64
        return self._summary.relabelled(self.n_classes).stacked(block, plan.decay, dtype)

    def _begin_block(self) -> None:
        self.block_rows = block_rows(self.n_features, self.plan.rank, self.count(0), self._is_gappy)


class DenseState(SummarisedState):
    """The exact covariance. Until a cell is missing, rows are added to its matrix in place."""

    _is_mirrored = True  # False while only the matrix's upper triangle is up to date

    def learn(self, block: Block, is_batch: bool = False) -> Block:
        if not self._is_gappy and len(block.rows) >= self.block_rows:
            is_single = block.rows.itemsize == 4 and self.plan.n_single > 0
            if self.n_features <= NARROW_WIDTH and not (is_single and len(block.rows) > _SHORT):
                block = self._add_narrow(block.in_float64(), self.block_rows)
            elif is_batch and block.weights.all() and self._add_wide(block):
                block = block.part(0, 0)
        return super().learn(block)

    def end_block(self, waiting: Block) -> None:
        if self._is_gappy or not len(waiting.rows):
            return super().end_block(waiting)
        if self.n_features <= NARROW_WIDTH:
            self._add_narrow(waiting.in_float64(), len(waiting.rows))
        else:
            self._add_wide(waiting.in_float64())
        self._begin_block()

    def _add_narrow(self, block: Block, step: int) -> Block:
        """Add `step` rows at a time while all have every cell and a weight. Return the rest."""
        n_rows, whole = complete.added_by_blocks(self._as_matrix(), block, step, self.plan.decay)
        self._count_in(whole, block.part(0, n_rows))
        return block.part(n_rows)

    def _add_wide(self, block: Block) -> bool:
        """Add all the rows, unless a cell is missing."""
        within, plan = self._summary.within, self.plan
        # Rows are quicker to solve from, and at first smaller than the matrix's triangle.
        if within.matrix is None and 2 * (len(within.rows) + len(block.rows)) < self.n_features:
            whole = None if np.isnan(block.rows).any() else super()._with(block.in_float64())
        else:
            whole = complete.added_at_once(self._as_matrix(), block, plan.decay, plan.n_single)
        if whole:
            self._count_in(whole, block)
        return whole is not None

    def _as_matrix(self) -> Summary:
        past = self._summary.relabelled(self.n_classes)
        return past.holding(past.within.dense()) if past.within.matrix is None else past

    def _count_in(self, summary: Summary, block: Block) -> None:
        self._summary, self._is_mirrored = summary, summary.within.matrix is None
        self.n_rows += len(block.rows)
        self.extra_weight += block.extra_weight()

    def _held(self) -> Summary:
        if not self._is_mirrored and self._summary.within.matrix is not None:
            mirror(self._summary.within.matrix.T)
            self._is_mirrored = True
        return self._summary.relabelled(self.n_classes)

    def _with(self, block: Block) -> Summary:
        if self._is_gappy:
            whole = None
            if len(block.rows) == self.block_rows and self.plan.filling_rank is None:
                whole = incomplete.pooled_in_one_pass(self._held(), block, self.plan.decay)
            return whole or super()._with(block).compacted()
        if self._summary.within.matrix is None and self.n_features > NARROW_WIDTH:
            return super()._with(block)
        matrix = self._summary.within.to_array()
        past = self._summary.relabelled(self.n_classes).holding(Covariance.of_matrix(matrix))
        whole = complete.added_at_once(past, block, self.plan.decay, 0)
        mirror(matrix.T)
        assert whole is not None
        return whole

    def _compressed(self, summary: Summary, n_rows: int) -> Covariance:
        within = summary.within.dense()
        assert within.matrix is not None
        mirror(within.matrix.T)  # a file holds one triangle, so rounding must not part the two
        return within


class SketchedState(SummarisedState):
    """The covariance's leading directions, and a random sample of what they leave out."""

    is_exact = False

    def summary(self, waiting: Block) -> Summary:
        summary, n_waiting = super().summary(waiting), len(waiting.rows)
        within = summary.within
        if n_waiting > max(2 * (self.plan.rank or 0), COMPLETE_ROWS):  # cutting first is quicker
            within = self._compressed(summary, self.n_rows + n_waiting, is_read=True)
        return summary.holding(within.in_float64())

    def _compressed(self, summary: Summary, n_rows: int, is_read: bool = False) -> Covariance:
        factors = summary.standardization()[2] if self.plan.standardize else None
        return sketched(summary.within, self.plan.rank or 0, factors, n_rows, is_read)
