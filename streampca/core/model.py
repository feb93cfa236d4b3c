"""A model keeps a state, and publishes a solution that is worked out when somebody reads."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

import numpy as np
from numba import float64, intp
from numpy import ndarray

from streampca.core import options
from streampca.core.arrays import Floats
from streampca.core.blas import one_blas_thread
from streampca.core.checks import FLOAT64, LARGEST, Batch, read_only
from streampca.core.jit import ROW, ROWS, row_kernel
from streampca.core.learner import Learner
from streampca.core.record import Extent, Fields, Record

Solution = TypeVar("Solution")
Reader = Callable[[Solution, Floats], np.ndarray]

# Single rows wait in an inbox and are learned together, which spreads Python's overhead.
_INBOX_ROWS = 256
_INBOX_CELLS = 2**14
_LONGEST_WAIT = 2**60  # rows between solves, so that a huge max_stale still gives a 64-bit count


class Model(Learner, Generic[Solution]):
    """The verbs that every model shares, and the rule for when a read solves again."""

    _solving: AbstractContextManager[None] = one_blas_thread
    _learns_float32 = False  # whether, in a float32 model, `_learn` takes such rows unconverted

    _usual_max_stale: float | None = None  # set it to let `max_stale=None` stand for it

    def __init__(self, *, max_stale: float | None, dtype: str = "float64") -> None:
        super().__init__()
        is_usual = max_stale is None and self._usual_max_stale is not None
        self.max_stale = None if is_usual else options.number("max_stale", max_stale, least=0)
        self.dtype = options.dtype(dtype)
        self._largest = LARGEST[self.dtype]
        self._inbox = np.empty((0, 0))
        self._n_waiting = 0
        self._solution: Solution | None = None
        self._solved_at = -1  # the row count at the last solve, unless that was only an update
        self._fresh_until = -1  # the last row count at which that solution may be served

    @abstractmethod
    def _learn(self, rows: Floats) -> None:
        """Take in checked rows, without failing. How they come split must not matter.

        `_n_rows` counts the rows before these. The block is read-only and only lent.
        """

    @abstractmethod
    def _solve(self, previous: Solution | None) -> Solution:
        """Work out what to publish. `previous` may be narrower, or know fewer classes."""

    @abstractmethod
    def _transform(self, solution: Solution, rows: Floats) -> Floats:
        """The outputs for a block of checked rows, which may be empty or hold NaN."""

    @abstractmethod
    def _effective_count(self) -> float:
        """How many rows the state remembers."""

    def _update(self, previous: Solution) -> Solution | None:
        """A quick step from a solution that has merely gone stale; None to solve in full.

        It need not be exact. `refresh`, `learn_many` and `max_stale=0` always lead to `_solve`.
        """
        return None

    def _solution_record(self, solution: Solution) -> Record:
        """What is saved of a solution. The next one may start from it, so it cannot be derived."""
        raise NotImplementedError

    def _restored_solution(self, saved: Fields, width: Extent) -> Solution:
        """Undo `_solution_record`, for rows of `width`. It is called before the rest is restored.

        `width` is a range if the solution has expired: it may then be narrower than the model or
        know fewer classes, and only `_solve` will see it.
        """
        raise NotImplementedError

    def learn_one(self, x: Any, y: Any = None) -> None:
        """Learn one row. A model that needs no labels ignores `y`."""
        is_plain = type(x) is ndarray and x.dtype is FLOAT64 and x.strides == (8,)
        row = x if is_plain else self._as_row(x)
        room = _admit(row, self._inbox, self._n_waiting, self._largest)
        if room < 0:  # a bad row, or the first
            self._start(len(self._checked_row(row)))
            self._flush()
            self._inbox[0] = row
        self._n_waiting += 1
        if room <= 0:
            self._flush()
        if not is_plain:
            self._keep_names(x)

    def learn_many(self, X: Any, y: Any = None) -> None:
        """Learn the rows of `X` in order. If one of them is bad, none is learned."""
        self._learn_batch(self._checked_batch(X), lambda start, rows: self._learn(rows))

    def transform_one(self, x: Any) -> Floats:
        """The outputs for one row."""
        return self._read_one(self._transform, x).astype(self.dtype, copy=False)

    def transform_many(self, X: Any) -> Floats:
        """The outputs for each row of `X`."""
        return self._read_many(self._transform, X, self.dtype)

    def refresh(self) -> None:
        """Bring the published solution up to date now."""
        if self._n_features and self._solved_at != self.n_samples_seen_:
            self._expire()
            self._current()

    def widen(self, n_features: int, past: str = "missing") -> None:
        self._flush()
        super().widen(n_features, past)

    @property
    def n_samples_seen_(self) -> int:
        """The number of rows learned."""
        return super().n_samples_seen_ + self._n_waiting

    def to_record(self) -> Record:
        self._flush()
        return super().to_record()

    def _before_new_options(self) -> None:
        self._flush()
        self._expire()

    def _record(self) -> Record:
        if type(self)._solution_record is Model._solution_record:
            raise TypeError(f"{type(self).__name__} does not declare what it saves")
        solution = self._solution
        return super()._record() | {
            "solved_at": self._solved_at,
            "fresh_until": self._fresh_until,
            "solution": None if solution is None else self._solution_record(solution),
        }

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        self._solved_at = saved.integer("solved_at", -1, self._n_rows)
        self._fresh_until = saved.integer("fresh_until", -1)
        if saved.has("solution"):
            d = self._n_features
            width = d if self._fresh_until >= 0 else range(1, d + 1)
            self._solution = self._restored_solution(saved.part("solution"), width)

    def _current(self) -> Solution:
        """The published solution, solved again first if it is too stale."""
        if self._solution is None or self._n_rows + self._n_waiting > self._fresh_until:
            self._renew()
        return self._solution  # type: ignore[return-value]  # there is one now

    def _renew(self) -> None:
        self._require_fitted()
        self._flush()
        max_stale = self._usual_max_stale if self.max_stale is None else self.max_stale
        previous, updated = self._solution, None
        with self._solving:
            if max_stale and previous is not None and self._fresh_until >= 0:
                updated = self._update(previous)
            self._solution = self._solve(previous) if updated is None else updated
        self._solved_at = self._n_rows if updated is None else -1
        allowed = min((max_stale or 0) * self._effective_count(), _LONGEST_WAIT)
        self._fresh_until = self._n_rows + int(allowed)

    def _expire(self) -> None:
        """Make the next read solve again."""
        self._solved_at = self._fresh_until = -1

    def _flush(self) -> None:
        """Learn the rows in the inbox. Call it before touching the state outside the hooks."""
        if n_rows := self._n_waiting:
            self._n_waiting = 0
            self._learn(read_only(self._inbox[:n_rows]))
            self._n_rows += n_rows

    def _learn_batch(
        self, batch: Batch, learn: Callable[[int, Floats], None], fewest_rows: int = 1
    ) -> None:
        """Hand a checked batch to `learn(first_row, rows)`, block by block."""
        if batch.n_rows:
            self._start(batch.width)
            self._flush()
            self._keep_names(batch.source)
        self._expire()
        keep_float32 = self._learns_float32 and self.dtype == "float32"
        for start, rows in batch.blocks(keep_float32, fewest_rows):
            learn(start, rows)
            self._n_rows += len(rows)

    def _read_one(self, reader: Reader[Solution], x: Any) -> Any:
        """Answer for one row with `reader(solution, rows)`."""
        self._require_fitted()
        rows = read_only(self._checked_row(x)[None])
        return reader(self._current(), rows)[0]

    def _read_many(self, reader: Reader[Solution], X: Any, dtype: Any = None) -> np.ndarray:
        """Answer for a batch with `reader(solution, rows)`, block by block."""
        return self._map_blocks(reader, self._as_batch(X), self.n_features_in_, dtype)

    def _map_blocks(
        self, reader: Reader[Solution], batch: Batch, width: int, dtype: Any = None
    ) -> np.ndarray:
        batch.check(width, self._largest)
        solution = self._current()
        nothing = reader(solution, read_only(np.empty((0, width))))
        answers = np.empty((batch.n_rows, *nothing.shape[1:]), dtype or nothing.dtype)
        for start, rows in batch.blocks():
            answers[start : start + len(rows)] = reader(solution, rows)
        return answers

    def _published(self, array: Floats) -> Floats:
        """A copy for the user, so that nothing done to it reaches the model."""
        return array.astype(self.dtype)

    def _set_width(self, n_features: int) -> None:
        super()._set_width(n_features)
        self._make_inbox()
        self._expire()

    def _make_inbox(self) -> None:
        width = self._n_features
        n_rows = min(_INBOX_ROWS, max(1, _INBOX_CELLS // width)) if width else 0
        self._inbox = np.empty((n_rows, width))


@row_kernel(ROW, ROWS, intp, float64)
def _admit(x: Floats, inbox: Floats, slot: int, largest: float) -> int:
    """Copy `x` into the inbox and return the slots left, or -1 if it is not a good row."""
    if len(x) != inbox.shape[1] or slot >= len(inbox):
        return -1
    n_beyond = 0
    for i in range(len(x)):
        inbox[slot, i] = x[i]
        n_beyond += abs(x[i]) > largest
    return -1 if n_beyond else len(inbox) - slot - 1
