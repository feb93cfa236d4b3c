"""The state that all scatter models share: a summary, and the rows not yet added to it."""

import copy
import math
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampca.core.arrays import Floats, Ints, padded
from streampca.core.blas import one_blas_thread
from streampca.core.checks import read_only
from streampca.core.record import Fields, Record
from streampca.scatter.covariance.complete import (
    NO_ROWS,
    Means,
    add_narrow,
    added_at_once,
    copy_rows,
    means_of,
    stacked,
)
from streampca.scatter.covariance.incomplete import pooled_with_incomplete
from streampca.scatter.covariance.late import pooled_parts, revised
from streampca.scatter.covariance.matrix import EPSILON, Covariance
from streampca.scatter.covariance.products import NARROW_WIDTH, THREADED_WORK, mirror
from streampca.scatter.covariance.sketch import sketched
from streampca.scatter.covariance.summary import Block, Summary, faded_weights

# Rows to a block: complete ones for a matrix, which then stay in the first-level cache; those with
# missing cells, which need enough to fill them from; and the most for a sketch.
_COMPLETE_ROWS = 64
_FEWEST_GAPPY_ROWS, _MOST_GAPPY_ROWS = 256, 1024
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


def block_rows(n_features: int, rank: int | None, count: float, is_gappy: bool = True) -> int:
    """How many rows are added at a time to a summary that remembers `count`.

    Long blocks spread the overhead, but every read goes over the waiting rows again, and a file
    must hold them. So they grow as reads become rare.
    """
    if rank is not None:
        grown = 0 if is_gappy else min(count / 2, n_features / 4, _MOST_SKETCH_ROWS)
        room = max(rank // 2, _SKETCH_BLOCK_CELLS // n_features)
        return int(min(max(rank, _COMPLETE_ROWS, grown), room))
    if is_gappy:
        return int(min(max(count / 2, n_features, _FEWEST_GAPPY_ROWS), _MOST_GAPPY_ROWS))
    return max(_COMPLETE_ROWS, n_features // 8)


class Scatter:
    """Class means and the covariance within classes, of a stream with forgetting and missing cells.

    Reading changes nothing, and wherever more than rounding depends on the blocks, they end at
    fixed rows. So the state depends neither on how the rows were split nor on when they were read.
    A row with no cell or no weight counts for nothing.

    Until a cell is missing, an exact covariance is updated in place. What `summary` returns is
    therefore good only until the next row is learned.
    """

    def __init__(self, n_features: int, plan: Plan) -> None:
        self.plan = plan
        self.n_classes = 1
        self._summary = Summary.empty(n_features)
        if plan.rank is None and n_features <= NARROW_WIDTH:
            self._summary = self._summary.holding(self._summary.within.dense())
        self._is_mirrored = True  # False while only the matrix's lower triangle is up to date
        self._n_rows = 0  # that count, the waiting ones included
        self._extra_weight = 0.0  # the sum of their weights as given, less their number
        self._is_gappy = False  # whether a cell has been missing
        self._n_waiting = 0
        self._block_rows = block_rows(n_features, plan.rank, 0, False)
        self._waiting = Block.of(np.empty((0, n_features)))

    @property
    def count(self) -> float:
        """How many rows are remembered, the newest counting 1."""
        count, decay = float(self._n_rows), self.plan.decay
        if decay < 1 and count:
            decay **= max(1 + self._extra_weight / count, 0.0)
        if decay < 1:
            count = (1 - decay**count) / (1 - decay)
        # The second bound holds once the half-life has been raised.
        return min(count, 2 / self._summary.concentration + self._n_waiting)

    def learn(self, block: Block, is_batch: bool = False) -> None:
        """Take in rows whose class numbers are below `n_classes`.

        A batch may be added at once, though rounding then depends on where it ends.
        """
        start, (n_rows, width) = 0, block.rows.shape
        if width <= NARROW_WIDTH:
            block = block.in_float64()
        elif is_batch and self._is_in_place() and n_rows >= self._block_rows:
            self.commit()
            if block.weights.all() and self._added(block):
                self._n_rows += n_rows
                self._extra_weight += float(block.weights.sum()) - n_rows
                return
        while start < n_rows:
            if self._block_rows == _COMPLETE_ROWS:
                start = self._add_narrow(block, start)
            if start < n_rows:
                start = self._queue(block, start)

    def narrow_state(self) -> tuple[Floats, Ints, Floats, int, float, Means, Floats] | None:
        """The state as `add_narrow` takes it, if that kernel can add the waiting rows."""
        if not self._is_narrow():
            return None
        past = self._summary.relabelled(self.n_classes)
        assert past.within.matrix is not None
        return *self._waiting, self._n_waiting, self.plan.decay, means_of(past), past.within.matrix

    def summary(self) -> Summary:
        """All rows so far."""
        summary, rank = self._with_waiting(), self.plan.rank
        if not rank:
            return summary
        is_long = self._n_waiting > max(
            2 * rank, _COMPLETE_ROWS
        )  # then cutting it first is quicker
        within = self._sketched(summary, rank, is_read=True) if is_long else summary.within
        return summary.holding(within.in_float64())

    def commit(self) -> None:
        """End the block now."""
        if not self._n_waiting:
            return
        if self._is_in_place():
            self._added(self._waiting_block())
            self._begin_block()
            return
        work = self._n_waiting * self._width() * (self.plan.rank or 0)
        with nullcontext() if work >= THREADED_WORK and not self._is_gappy else one_blas_thread:
            self._hold(self._with_waiting())

    def merge(self, other: "Scatter", codes: Ints | None = None) -> None:
        """Take in `other`'s rows as if they came next. Its class c is `codes[c]` here."""
        elapsed = max(other._n_rows + other._extra_weight, 0.0)
        first = self.summary().faded(self.plan.decay**elapsed)
        second = copy.deepcopy(other.summary()).relabelled(self.n_classes, codes)
        self._n_rows += other._n_rows
        self._extra_weight += other._extra_weight
        self._hold(pooled_parts(first, second, self.plan.rank))

    def adopt(self, mean: Floats, covariance: Floats, n_rows: int) -> None:
        """Stand for `n_rows` rows with this mean and this covariance, which divides by n - 1."""
        self._n_rows, decay = n_rows, self.plan.decay
        weight = float(n_rows) if decay == 1 else (1 - decay**n_rows) / (1 - decay)
        concentration = (1 + decay**n_rows) / (1 + decay) / weight
        means = np.array([[mean], [np.zeros(len(mean))]])
        matrix = covariance * (1 - concentration)
        within = Covariance(np.empty((0, len(mean))), np.zeros(len(mean)), matrix)
        self._hold(Summary(weight, concentration, np.ones(1), means, within))

    def take(self, summary: Summary, count: float) -> None:
        """Stand for `summary`, of which `count` rows are remembered. Its arrays become ours."""
        decay = self.plan.decay
        if decay < 1 and count > 1:  # the stream that would leave so many
            count = math.log(max(1 - count * (1 - decay), EPSILON)) / math.log(max(decay, EPSILON))
        self._n_rows, self._extra_weight = round(count), 0.0
        if decay == 1:
            self._extra_weight = summary.weight - self._n_rows
        self._hold(summary)

    def widen(self, n_features: int, past: float, plan: Plan) -> None:
        """Append features, which were `past` in earlier rows."""
        if plan.rank != self.plan.rank:
            summary, self.plan = self.summary(), plan
            self._hold(summary)
        elif math.isnan(past) and self._is_in_place() and self._width() > NARROW_WIDTH:
            self.commit()  # which wide rows wait depends on how they were split
        self.plan = plan
        self._summary = self._committed().widened(n_features - self._width(), past)
        self._is_gappy |= math.isnan(past)
        self._resize(self._n_waiting, n_features, past)
        self._block_rows = max(self._next_block_rows(), self._n_waiting + 1)

    def record(self) -> Record:
        return {
            "rank": self.plan.rank,
            "n_rows": self._n_rows,
            "extra_weight": self._extra_weight,
            "summary": self._committed().record(),
            "block_rows": self._block_rows,
            "waiting": self._waiting_block().record(),
        }

    def restore(self, saved: Fields) -> None:
        """Undo `record`. A saved sketch stays one, whatever the plan is for new models."""
        width = self._width()
        rank = saved.integer("rank", 1, width) if saved.has("rank") else None
        self.plan = self.plan._replace(rank=rank)
        self._n_rows = saved.integer("n_rows")
        self._extra_weight = saved.number("extra_weight")
        self._summary = Summary.restored(saved.part("summary"), self.n_classes, width)
        within = self._summary.within
        is_whole = within.matrix is None or (rank is None and not len(within.rows))
        saved.require(is_whole, "summary", "must hold a matrix or directions, not both")
        self._block_rows = saved.integer("block_rows", 1, max(_MOST_GAPPY_ROWS, width) + 1)
        part, n_rows = saved.part("waiting"), range(self._block_rows)
        self._waiting = Block.restored(part, n_rows, width, self.n_classes)
        self._n_waiting = len(self._waiting.rows)
        missing = np.isnan(self._waiting.rows)
        do_count = self._waiting.weights.all() and not missing.all(axis=1).any()
        saved.require(do_count, "waiting", "must hold only rows that have a cell and a weight")
        self._is_gappy = bool(self._summary.observed or missing.any())

    def _width(self) -> int:
        return self._waiting.rows.shape[1]

    def _is_in_place(self) -> bool:
        return self.plan.rank is None and not self._is_gappy

    def _is_narrow(self) -> bool:
        matrix = self._summary.within.matrix
        return matrix is not None and len(matrix) <= NARROW_WIDTH and not self._is_gappy

    def _committed(self) -> Summary:
        """The summary without the waiting rows."""
        if not self._is_mirrored:
            assert self._summary.within.matrix is not None
            mirror(self._summary.within.matrix)
            self._is_mirrored = True
        summary = self._summary.relabelled(self.n_classes)
        return summary.holding(summary.within.in_float64())

    def _waiting_block(self) -> Block:
        rows, codes, weights = self._waiting.part(0, self._n_waiting)
        return Block(read_only(rows), codes, weights)

    def _queue(self, block: Block, start: int) -> int:
        """Let rows wait, from `start` until something else must be done. Return the next row."""
        n_waiting = self._n_waiting
        if n_waiting == len(self._waiting.rows):
            self._resize(min(self._block_rows, 2 * n_waiting + len(block.rows)), self._width())
        start, self._n_waiting, extra_weight, meets_gap = copy_rows(
            *block, start, *self._waiting, n_waiting, self._is_gappy
        )
        self._n_rows += self._n_waiting - n_waiting
        self._extra_weight += extra_weight
        if meets_gap:  # the first block with missing cells begins here, however rows were split
            self.commit()
            self._is_gappy = True
            self._begin_block()
        elif self._n_waiting == self._block_rows:
            self.commit()
        return start

    def _add_narrow(self, block: Block, start: int) -> int:
        """Take in narrow rows from `start` until one has a missing cell. Return the next row."""
        if len(self._waiting.rows) < _COMPLETE_ROWS and self._is_narrow():
            self._resize(_COMPLETE_ROWS, self._width())
        if (state := self.narrow_state()) is None:
            return start
        start, self._n_waiting, n_taken, extra_weight, means = add_narrow(
            block.rows, block.codes, block.weights, start, *state, False
        )
        self._summary, self._is_mirrored = Summary(*means, self._summary.within), False
        self._n_rows += n_taken
        self._extra_weight += extra_weight
        return start

    def _added(self, block: Block) -> bool:
        """Add rows to the exact covariance, unless a cell is missing."""
        past, decay = self._summary.relabelled(self.n_classes), self.plan.decay
        n_rows, width = block.rows.shape
        if past.within.matrix is None:
            # Rows are quicker to solve from, and at first smaller than the matrix's triangle.
            if width > NARROW_WIDTH and 2 * (len(past.within.rows) + n_rows) < width:
                if np.isnan(block.rows).any():
                    return False
                self._summary = stacked(past, block.in_float64(), decay, np.float64)
                return True
            self._summary = past = past.holding(past.within.dense())
        if (whole := added_at_once(past, block, decay, self.plan.n_single)) is not None:
            self._summary, self._is_mirrored = whole, False
        return whole is not None

    def _with_waiting(self) -> Summary:
        """All rows so far. A float32 sketch's are in float32."""
        if state := self.narrow_state():
            within, matrix = self._summary.within, state[6].copy()
            means = add_narrow(NO_ROWS, state[1], state[2], 0, *state[:6], matrix, True)[4]
            mirror(matrix)
            return Summary(*means, Covariance(within.rows, within.leftover, matrix))
        if not self._n_waiting:
            return self._committed()
        block, decay = self._waiting_block(), self.plan.decay
        if self._is_gappy:
            return self._with_gappy(self._committed(), block)
        if self._summary.within.matrix is None:
            past = self._summary.relabelled(self.n_classes)
            return stacked(past, block, decay, self._sketch_type())
        past = self._committed()
        assert past.within.matrix is not None
        past = past.holding(
            Covariance(past.within.rows, past.within.leftover, past.within.matrix.copy())
        )
        whole = added_at_once(past, block, decay, 0)
        assert whole is not None and whole.within.matrix is not None
        mirror(whole.within.matrix)
        return whole

    def _with_gappy(self, past: Summary, block: Block) -> Summary:
        weights, concentration, fade = faded_weights(block.weights, self.plan.decay)
        past, rank = past.faded(fade), self.plan.rank
        block = block._replace(weights=weights)
        new = Summary.of(block, self.n_classes, concentration)
        if math.isnan(new.means.sum()):
            whole = pooled_with_incomplete(past, block, concentration, rank, self.plan.filling_rank)
        else:
            if rank is None and len(weights) > _FEWEST_GAPPY_ROWS and new.within.is_tall():
                new = new.holding(new.within.dense())  # pooling would copy every row
            whole = revised(past, new, rank).pooled(new)
        if rank is None and whole.within.is_tall():
            whole = whole.holding(whole.within.dense())
        return whole

    def _hold(self, summary: Summary) -> None:
        """Make `summary`, which includes the waiting rows, the committed one."""
        plan = self.plan
        if plan.rank is None:
            within = summary.within.dense()
            assert within.matrix is not None
            mirror(within.matrix)  # a file holds one triangle, so rounding must not part the two
        else:
            within = self._sketched(summary, plan.rank)
        self._summary = replace(summary, within=within, means=np.ascontiguousarray(summary.means))
        self._is_gappy = summary.observed is not None
        self._begin_block()

    def _sketched(self, summary: Summary, rank: int, is_read: bool = False) -> Covariance:
        factors = summary.standardization()[2] if self.plan.standardize else None
        return sketched(summary.within, rank, factors, self._n_rows, is_read)

    def _sketch_type(self) -> type:
        return np.float32 if self.plan.rank and self.plan.n_single else np.float64

    def _begin_block(self) -> None:
        self._n_waiting = 0
        self._block_rows = self._next_block_rows()
        self._waiting = self._waiting.part(0, self._block_rows)

    def _next_block_rows(self) -> int:
        plan = self.plan
        return block_rows(self._width(), plan.rank, self.count, self._is_gappy)

    def _resize(self, n_rows: int, n_features: int, fill: float = 0.0) -> None:
        rows, codes, weights = self._waiting
        self._waiting = Block(
            padded(rows, (n_rows, n_features), fill),
            padded(codes, (n_rows,)),
            padded(weights, (n_rows,)),
        )
