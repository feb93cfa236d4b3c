"""The state that all scatter models share: a summary, and the rows not yet added to it."""

import math
from typing import Any

import numpy as np

from streampca.core.arrays import Floats, Ints, padded
from streampca.core.blas import one_blas_thread
from streampca.core.jit import kernel
from streampca.core.moments import decay_factor
from streampca.core.state import State
from streampca.scatter.covariance.incomplete import pooled_with_incomplete
from streampca.scatter.covariance.late import revised
from streampca.scatter.covariance.matrix import Covariance
from streampca.scatter.covariance.summary import Summary

_FEWEST_ROWS, _MOST_ROWS = 256, 1024
_SKETCH_BLOCK_CELLS = 2**20
_NO_CODES = np.empty(0, np.int64)


def block_rows(n_features: int, rank: int | None, weight: float) -> int:
    """How many rows are added at a time to a summary of this weight.

    Long blocks spread Python's overhead, but every read goes over the waiting rows again. So they
    grow as reads become rare.
    """
    if rank is None:
        return int(min(max(weight / 2, n_features, _FEWEST_ROWS), _MOST_ROWS))
    return min(max(rank // 2, _SKETCH_BLOCK_CELLS // n_features), max(rank, 64))


class Scatter(State):
    """Class means and the covariance within classes, of a stream with forgetting and missing cells.

    Blocks end at fixed row counts and reading changes nothing, so the state depends neither on
    how the rows were split nor on when they were read. A row with no cell counts for nothing.

    Args:
        n_features: The width of a row.
        half_life: In rows; None never forgets.
        rank: How many directions of the covariance to keep; None keeps the whole matrix.
        standardize: Whether the largest directions are judged with each feature at unit variance.
    """

    def __init__(
        self, n_features: int, half_life: float | None, rank: int | None, standardize: bool
    ) -> None:
        self.decay = decay_factor(half_life)
        self.rank = rank
        self.standardize = standardize
        self.n_classes = 1
        self._summary = Summary.empty(n_features)
        self._n_rows = 0  # with any cell, the waiting ones included
        self._n_waiting = 0
        self._block_rows = block_rows(n_features, rank, 0)
        self._rows = np.empty((0, n_features))
        self._codes = np.empty(0, np.int64)

    @property
    def weight(self) -> float:
        """The sum of the rows' weights, the newest weighing 1."""
        if self.decay == 1:
            return float(self._n_rows)
        return (1 - self.decay**self._n_rows) / (1 - self.decay)

    def learn(self, rows: Floats, codes: Ints | None = None) -> None:
        """Take in rows, each with its class number, which must be below `n_classes`."""
        codes = _NO_CODES if codes is None else codes
        start = 0
        while start < len(rows):
            if self._n_waiting == len(self._rows):
                self._resize(min(self._block_rows, 2 * self._n_waiting + len(rows)), rows.shape[1])
            start, n_waiting = _queue(rows, codes, start, self._rows, self._codes, self._n_waiting)
            self._n_rows += n_waiting - self._n_waiting
            self._n_waiting = n_waiting
            if n_waiting == self._block_rows:
                with one_blas_thread:
                    self._commit(self.summary())

    def summary(self) -> Summary:
        """All rows so far."""
        count = self._n_waiting
        past = self._summary.relabelled(self.n_classes).faded(self.decay**count)
        if not count:
            return past
        rows, codes = self._rows[:count], self._codes[:count]
        weights = np.ones(count) if self.decay == 1 else self.decay ** np.arange(count)[::-1]
        block = Summary.of(rows, codes, weights, self.n_classes)
        if math.isnan(block.means.sum()):
            whole = pooled_with_incomplete(past, rows, codes, weights, self.rank)
        else:
            if self.rank is None and count > _FEWEST_ROWS:  # pooling would copy every row
                block = block.holding(block.within.dense())
            whole = revised(past, block, self.rank).pooled(block)
        if self.rank is None and whole.within.is_tall():
            whole = whole.holding(whole.within.dense())
        return whole

    def merge(self, other: "Scatter", codes: Ints | None = None) -> None:
        """Take in `other`'s rows as if they came next. Its class c is `codes[c]` here."""
        first = self.summary().faded(self.decay**other._n_rows)
        second = other.summary().relabelled(self.n_classes, codes)
        self._n_rows += other._n_rows
        self._commit(revised(first, second, self.rank).pooled(revised(second, first, self.rank)))

    def adopt(self, mean: Floats, covariance: Floats, n_rows: int) -> None:
        """Stand for `n_rows` rows with this mean and this covariance, which divides by n - 1."""
        self._n_rows = n_rows
        weight, decay = self.weight, self.decay
        concentration = (1 + decay**n_rows) / (1 + decay) / weight
        means = np.array([[mean], [np.zeros(len(mean))]])
        matrix = covariance * (1 - concentration)
        within = Covariance(np.empty((0, len(mean))), np.zeros(len(mean)), matrix)
        self._commit(Summary(weight, concentration, np.ones(1), means, within))

    def widen(self, n_features: int, past: float, rank: int | None) -> None:
        """Append features, which were `past` in earlier rows, and keep `rank` directions."""
        width = self._rows.shape[1]
        size = block_rows(n_features, rank, self._summary.weight)
        if rank != self.rank or self._n_waiting >= size:
            summary, self.rank = self.summary(), rank
            self._commit(summary)
        self._block_rows = size
        self._summary = self._summary.widened(n_features - width, past)
        self._resize(self._n_waiting, n_features, past)

    def __getstate__(self) -> dict[str, Any]:
        """With room for the longest block, so that a file's size does not depend on the moment."""
        count, width = self._n_waiting, self._rows.shape[1]
        room = block_rows(width, self.rank, math.inf)
        rows = padded(self._rows[:count], (room, width))
        codes = padded(self._codes[:count], (room,))
        return super().__getstate__() | {"_rows": rows, "_codes": codes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._resize(self._n_waiting, self._rows.shape[1])

    def _resize(self, n_rows: int, n_features: int, fill: float = 0.0) -> None:
        self._rows = padded(self._rows, (n_rows, n_features), fill)
        self._codes = padded(self._codes, (n_rows,))

    def _commit(self, summary: Summary) -> None:
        if self.rank is None:
            within = summary.within.dense()
        else:
            factors = summary.standardization()[2] if self.standardize else None
            within = summary.within.truncated(self.rank, factors)
        self._summary, self._n_waiting = summary.holding(within), 0
        self._block_rows = block_rows(len(within.leftover), self.rank, summary.weight)
        self._rows = self._rows[: self._block_rows]


@kernel
def _queue(
    rows: Floats, codes: Ints, start: int, waiting: Floats, waiting_codes: Ints, count: int
) -> tuple[int, int]:
    """Copy rows that have any cell, from `start` on, until `waiting` is full.

    Returns the next row to copy and the number waiting. Without codes every row is of class 0.
    """
    while start < len(rows) and count < len(waiting):
        n_seen = 0
        for i in range(rows.shape[1]):
            waiting[count, i] = rows[start, i]
            n_seen += rows[start, i] == rows[start, i]
        waiting_codes[count] = codes[start] if len(codes) else 0
        count += n_seen > 0
        start += 1
    return start, count
