"""The state that all scatter models share: a summary, and the rows not yet added to it."""

import copy
import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampca.core.arrays import Floats, Ints, padded
from streampca.core.blas import one_blas_thread
from streampca.core.checks import read_only
from streampca.core.jit import kernel
from streampca.core.record import Fields, Record
from streampca.scatter.covariance.complete import added_by_blas, added_by_tiles, stacked
from streampca.scatter.covariance.incomplete import pooled_with_incomplete
from streampca.scatter.covariance.late import pooled_parts, revised
from streampca.scatter.covariance.matrix import EPSILON, Covariance
from streampca.scatter.covariance.products import TILED_WIDTH, mirror
from streampca.scatter.covariance.sketch import sketched
from streampca.scatter.covariance.summary import Block, Summary, faded_weights

# Rows to a block: complete ones for a matrix, which then stay in the first-level cache; those with
# missing cells, which need enough to fill them from; and the most for a sketch.
_COMPLETE_ROWS = 64
_FEWEST_GAPPY_ROWS, _MOST_GAPPY_ROWS = 256, 1024
_MOST_SKETCH_ROWS, _SKETCH_BLOCK_CELLS = 512, 3 * 2**19
# Below this many multiplications, a product is over before more threads could help.
_THREADED_WORK = 2**25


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
        grown = 0 if is_gappy else min(count / 4, _MOST_SKETCH_ROWS)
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
        start, n_rows = 0, len(block.rows)
        may_skip_queue = True
        while start < n_rows:
            if may_skip_queue and self._is_in_place() and n_rows - start >= self._block_rows:
                if self._width() > TILED_WIDTH and is_batch:
                    self.commit()
                if not self._n_waiting and (is_batch or self._width() <= TILED_WIDTH):
                    start += self._add_directly(block.part(start, n_rows))
                    may_skip_queue = False
                    continue
            start = self._queue(block, start)

    def summary(self) -> Summary:
        """All rows so far."""
        past = self._committed()
        if not self._n_waiting:
            return past
        block, decay = self._waiting_block(), self.plan.decay
        if self._is_gappy:
            return self._with_gappy(past, block)
        if past.within.matrix is None:
            return stacked(past, block, decay)
        past = past.holding(
            Covariance(past.within.rows, past.within.leftover, past.within.matrix.copy())
        )
        if self._width() <= TILED_WIDTH:
            return added_by_tiles(past, block, decay, self._n_waiting)[0]
        whole = added_by_blas(past, block, decay, 0)
        assert whole is not None and whole.within.matrix is not None
        mirror(whole.within.matrix)
        return whole

    def commit(self) -> None:
        """End the block now."""
        if not self._n_waiting:
            return
        if self._is_in_place():
            self._add(self._waiting_block(), self._n_waiting)
            self._begin_block()
            return
        with self._threads(self._n_waiting * self._width() * (self.plan.rank or 0)):
            self._hold(self.summary())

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
        elif math.isnan(past) and self._is_in_place():
            self.commit()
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

    def _threads(self, work: int) -> AbstractContextManager[None]:
        return nullcontext() if work >= _THREADED_WORK else one_blas_thread

    def _committed(self) -> Summary:
        """The summary without the waiting rows."""
        if not self._is_mirrored:
            assert self._summary.within.matrix is not None
            mirror(self._summary.within.matrix)
            self._is_mirrored = True
        return self._summary.relabelled(self.n_classes)

    def _waiting_block(self) -> Block:
        rows, codes, weights = self._waiting.part(0, self._n_waiting)
        return Block(read_only(rows), codes, weights)

    def _queue(self, block: Block, start: int) -> int:
        """Let rows wait, from `start` until something else must be done. Return the next row."""
        n_waiting = self._n_waiting
        if n_waiting == len(self._waiting.rows):
            self._resize(min(self._block_rows, 2 * n_waiting + len(block.rows)), self._width())
        start, self._n_waiting, extra_weight, meets_gap = _copy_rows(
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

    def _add_directly(self, block: Block) -> int:
        """Add as many of the first rows as need not wait, and return their number."""
        if not block.weights.all():
            return 0
        n_rows = len(block.rows)
        if self._width() <= TILED_WIDTH:
            block = block.part(0, n_rows - n_rows % self._block_rows)
        n_added = self._add(block, self._block_rows)
        self._n_rows += n_added
        self._extra_weight += float(block.weights[:n_added].sum()) - n_added
        self._begin_block()
        return n_added

    def _add(self, block: Block, step: int) -> int:
        """Add rows to the exact covariance, stopping short of a missing cell. Return how many."""
        past, decay = self._summary.relabelled(self.n_classes), self.plan.decay
        n_rows, width = block.rows.shape
        if past.within.matrix is None:
            # Rows are quicker to solve from, and at first smaller than the matrix's triangle.
            if width > TILED_WIDTH and 2 * (len(past.within.rows) + n_rows) < width:
                if np.isnan(block.rows).any():
                    return 0
                self._summary = stacked(past, block.in_float64(), decay)
                return n_rows
            self._summary = past = past.holding(past.within.dense())
        if width <= TILED_WIDTH:
            self._summary, n_added = added_by_tiles(past, block.in_float64(), decay, step)
            return n_added
        with self._threads(n_rows * width * width):
            whole = added_by_blas(past, block, decay, self.plan.n_single)
        if whole is None:
            return 0
        self._summary, self._is_mirrored = whole, False
        return n_rows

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
            factors = summary.standardization()[2] if plan.standardize else None
            dtype = np.float32 if plan.n_single else np.float64
            within = sketched(summary.within, plan.rank, factors, dtype, self._n_rows)
        self._summary = replace(summary, within=within, means=np.ascontiguousarray(summary.means))
        self._is_gappy = summary.observed is not None
        self._begin_block()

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


@kernel
def _copy_rows(
    rows: Floats,
    codes: Ints,
    weights: Floats,
    start: int,
    waiting: Floats,
    waiting_codes: Ints,
    waiting_weights: Floats,
    count: int,
    allows_gaps: bool,
) -> tuple[int, int, float, bool]:
    """Copy rows that have a cell and a weight, from `start` on, until `waiting` is full.

    Returns the next row to copy, the number waiting, the copied rows' weight beyond 1 each, and
    whether it stopped at a row with a missing cell.
    """
    d, extra_weight = rows.shape[1], 0.0
    while start < len(rows) and count < len(waiting):
        n_seen, source, target = 0, rows[start], waiting[count]
        for i in range(d):
            target[i] = source[i]
            n_seen += source[i] == source[i]
        if n_seen > 0 and weights[start] > 0:
            if n_seen < d and not allows_gaps:
                return start, count, extra_weight, True
            waiting_codes[count], waiting_weights[count] = codes[start], weights[start]
            extra_weight += weights[start] - 1
            count += 1
        start += 1
    return start, count, extra_weight, False
