"""The scatter of the latest rows of a stream."""

from typing import NamedTuple

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.checks import read_only
from streampca.core.record import Fields, Record
from streampca.core.window import Window
from streampca.scatter.covariance.summary import Block, Summary
from streampca.scatter.states.summarised import DenseState, Plan, State, faded_count

_FEWEST_ROWS = 128  # in a block; with two for each feature, its summary is smaller than its rows


class _Span(NamedTuple):
    """Consecutive rows: their summary, and what they multiply earlier rows' weights by."""

    summary: Summary
    fade: float

    def then(self, later: "_Span") -> "_Span":
        n_classes = max(len(self.summary.shares), len(later.summary.shares))
        first = self.summary.relabelled(n_classes).faded(later.fade)
        whole = first.pooled(later.summary.relabelled(n_classes))
        return _Span(whole.compacted(), self.fade * later.fade)


class WindowState(State):
    """The latest `length` rows, whose summary is always exact.

    Nothing is ever subtracted, so a row that has left leaves no rounding error behind. The stream
    is cut into blocks, and the window at a pivot among them. Each block before the pivot has the
    summary from there to the pivot, and one summary runs from the pivot to the last whole block.
    A read pools those two with the rows at both ends, however long the window is. The summaries
    are made when first read, and depend only on the rows held and their place in the stream.
    """

    def __init__(self, n_features: int, plan: Plan, length: int) -> None:
        super().__init__(n_features, plan)
        self._rows = Window(length, (n_features,))
        self._codes = Window(length, dtype=np.int64)
        self._weights = Window(length)
        self._last_gap = -1  # the number of the latest row that lacks some cells, but not all
        self._forget_summaries()

    def count(self, n_waiting: int) -> float:
        n_rows = min(self._rows.n_added + n_waiting, len(self._rows.slots))
        return faded_count(n_rows, self.plan.decay)

    def learn(self, block: Block, is_batch: bool = False) -> Block:
        missing = np.isnan(block.rows)
        if missing.any():
            is_gappy = missing.any(axis=1) & ~missing.all(axis=1) & (block.weights > 0)
            if is_gappy.any():
                self._last_gap = self._rows.n_added + int(np.flatnonzero(is_gappy)[-1])
        for ring, items in zip((self._rows, self._codes, self._weights), block, strict=True):
            ring.append(items)
        return block.part(0, 0)

    def summary(self, waiting: Block) -> Summary:
        end = self._rows.n_added
        start = end - len(self._rows)
        if self._last_gap >= start:  # cells that were filled from a row must not outlive it
            state = DenseState(self.n_features, self.plan)
            state.n_classes = self.n_classes
            return state.summary(state.learn(self._block(start, end)))
        size = max(_FEWEST_ROWS, 2 * self.n_features)
        first, last = -(-start // size), end // size
        if last - first < 2:
            return self._span(start, end).summary
        head, tail = self._span(start, first * size), self._span(last * size, end)
        return head.then(self._whole_blocks(first, last, size)).then(tail).summary

    def departures(self, n_rows: int) -> tuple[int, Block, Floats]:
        """What the next `n_rows` push out, which must be no more than the window's length.

        Returns how many of them still find room; the rows that leave; and how far each has faded.
        """
        n_free = len(self._rows.slots) - len(self._rows)
        start = self._rows.n_added - len(self._rows)
        block = self._block(start, start + max(n_rows - n_free, 0))
        block = block._replace(rows=block.rows.copy())  # writable, like the inbox
        if self.plan.decay == 1:
            return n_free, block, np.ones(len(block.rows))
        rows, _, weights = self._held()
        ages = np.cumsum((weights * ~np.isnan(rows).all(axis=1))[::-1])[::-1]
        return n_free, block, self.plan.decay ** np.append(ages[1:], 0.0)[: len(block.rows)]

    def merge(self, other: "WindowState", waiting: Block, codes: Ints | None) -> None:
        """Take in `other`'s rows, as coming next. Its class c is `codes[c]` here."""
        block = other._held()
        self.learn(block if codes is None else block._replace(codes=codes[block.codes]))

    def widened(self, n_features: int, past: float, plan: Plan) -> State:
        self._rows.widen(n_features, past)
        self.n_features, self.plan = n_features, plan
        self._replace(self._held(), self._rows.n_added)
        return self

    def record(self) -> Record:
        return {"n_rows": self._rows.n_added, "window": self._held().record()}

    def restore(self, saved: Fields) -> None:
        n_added, (length, width) = saved.integer("n_rows"), self._rows.slots.shape
        held = Block.restored(saved.part("window"), min(n_added, length), width, self.n_classes)
        self._replace(held, n_added)

    def _replace(self, held: Block, n_added: int) -> None:
        for ring in self._rows, self._codes, self._weights:
            ring.n_added = n_added - len(held.rows)
        self._last_gap = -1
        self._forget_summaries()
        self.learn(held)

    def _forget_summaries(self) -> None:
        self._pivot = self._newer_end = -1  # in blocks
        self._older: list[_Span] = []  # item i covers the i blocks before the pivot
        self._newer: _Span | None = None

    def _whole_blocks(self, first: int, last: int, size: int) -> _Span:
        pivot = last - last % (len(self._rows.slots) // size)
        if pivot != self._pivot or self._newer is None:
            self._pivot = self._newer_end = pivot
            self._newer = self._span(0, 0)
            self._older = [self._newer]
        for number in range(pivot - len(self._older), first - 1, -1):
            self._older.append(self._span(number * size, (number + 1) * size).then(self._older[-1]))
        for number in range(self._newer_end, last):
            self._newer = self._newer.then(self._span(number * size, (number + 1) * size))
        self._newer_end = last
        return self._older[pivot - first].then(self._newer)

    def _span(self, start: int, end: int) -> _Span:
        block = self._block(start, end)
        if not (counts := (block.weights > 0) & ~np.isnan(block.rows[:, 0])).all():
            block = block.where(counts)
        summary = Summary.empty(self.n_features, self.n_classes)
        if not len(block.rows):
            return _Span(summary, 1.0)
        fade = self.plan.decay ** float(block.weights.sum())
        return _Span(summary.stacked(block, self.plan.decay).compacted(), fade)

    def _held(self) -> Block:
        return self._block(self._rows.n_added - len(self._rows), self._rows.n_added)

    def _block(self, start: int, end: int) -> Block:
        """A copy of the rows with these numbers."""
        places = np.arange(start, end) % len(self._rows.slots)
        rows = read_only(self._rows.slots[places])
        return Block(rows, self._codes.slots[places], self._weights.slots[places])
