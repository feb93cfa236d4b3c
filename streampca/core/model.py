"""A model keeps a state, and publishes a solution that is worked out when somebody reads."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
from numpy import ndarray

from streampca.core import options
from streampca.core.arrays import Floats, padded
from streampca.core.blas import NO_LIMIT, one_blas_thread
from streampca.core.checks import FLOAT64, LARGEST, Batch, read_only
from streampca.core.interrupts import allow_interrupt, interrupt_behind, uninterrupted
from streampca.core.jit import LazyRowKernel, kernel
from streampca.core.learner import Learner
from streampca.core.record import Extent, Fields, Record

Solution = TypeVar("Solution")
Reader = Callable[[Solution, Floats], np.ndarray]

# Single rows wait in an inbox and are learned together, which spreads Python's overhead.
_INBOX_ROWS = 256
_INBOX_CELLS = 2**14
_LONGEST_WAIT = 2**60  # rows between solves, so that a huge max_stale still gives a 64-bit count
# A solution is also stale once the new rows' squared deviations, or one class's new rows, come to
# this many times the share that `max_stale` allows. Ordinary rows then run out by count first.
STALE_SLACK = 4.0
# The rows of the gauge that `_admit` measures rows by. The allowance is its last row's first cell.
_MEAN, _INVERSE_SPREAD, _ALLOWANCE = range(3)
_REFUSED, _SPENT = -1, -2


class Model(Learner, Generic[Solution]):
    """The verbs that every model shares, and the rule for when a read solves again."""

    _limits_blas = True  # False where a solve is too small for BLAS to start threads
    _learns_float32 = False  # whether, in a float32 model, `_learn` takes such rows unconverted
    _has_usual_max_stale = False  # whether `max_stale` may be None, for `_stale_share` to settle

    def __init__(self, *, max_stale: float | None, dtype: str = "float64") -> None:
        super().__init__()
        is_usual = max_stale is None and self._has_usual_max_stale
        self.max_stale = None if is_usual else options.number("max_stale", max_stale, least=0)
        self.dtype = options.dtype(dtype)
        self._largest = LARGEST[self.dtype]
        self._inbox = np.empty((0, 0))
        self._inbox_codes, self._inbox_weights = np.zeros(1, np.int64), np.ones(0)
        self._gauge = np.zeros((3, 1))
        self._solution: Solution | None = None
        self._derived: Any = None  # whatever a model has worked out from that solution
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

    def _remembered_weight(self) -> float:
        """The sum of the remembered rows' weights, in a model whose rows can have any."""
        return self._effective_count()

    def _measure(self, solution: Solution, gauge: Floats) -> None:
        """Put each feature's mean in `gauge[0]`, and 1 / its standard deviation in `gauge[1]`.

        Rows far from these then make `solution` stale sooner. A robust model leaves them zero.
        """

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
        room = _admit.call(row, 1.0, self._inbox, self._n_waiting, self._largest, self._gauge)
        if room > 0:
            self._n_waiting += 1
        else:
            self._queue(row, 1.0, room)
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

    @uninterrupted
    def widen(self, n_features: int, past: str = "missing") -> None:
        self._flush()
        super().widen(n_features, past)

    def to_record(self) -> Record:
        self._flush()
        return super().to_record()

    def _before_new_options(self) -> None:
        self._flush()
        self._expire()

    def _record(self) -> Record:
        if type(self)._solution_record is Model._solution_record:
            raise TypeError(f"{type(self).__name__} does not declare what it saves")
        solution, allowance = self._solution, self._allowance
        is_limited = self._is_fresh() and allowance < np.inf
        return super()._record() | {
            "solved_at": self._solved_at,
            "fresh_until": self._fresh_until,
            **({"allowance": allowance} if is_limited else {}),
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
            if "allowance" in saved and self._fresh_until >= 0:
                self._set_gauge(self._solution, saved.number("allowance", 0))

    @property
    def _allowance(self) -> float:
        """How large the new rows may be in all, before the solution is stale."""
        return self._gauge.item(_ALLOWANCE, 0)

    @_allowance.setter
    def _allowance(self, value: float) -> None:
        self._gauge[_ALLOWANCE, 0] = value

    def _is_fresh(self) -> bool:
        return self._n_rows + self._n_waiting <= self._fresh_until

    def _current(self) -> Solution:
        """The published solution, solved again first if it is too stale."""
        if self._solution is None or self._n_rows + self._n_waiting > self._fresh_until:
            try:
                self._renew()
            except SystemError as error:
                raise interrupt_behind(error) from None
        return self._solution  # type: ignore[return-value]  # there is one now

    def _renew(self) -> None:
        """Solving changes no state, so it can be interrupted."""
        self._require_fitted()
        self._flush()
        previous, updated = self._solution, None
        with one_blas_thread() if self._limits_blas else NO_LIMIT:
            if self._stale_share() and previous is not None and self._fresh_until >= 0:
                updated = self._update(previous)
            self._solution = self._solve(previous) if updated is None else updated
        self._publish_step()
        if updated is None:
            self._solved_at = self._n_rows + self._n_waiting

    def _publish_step(self, count: float | None = None) -> None:
        """Serve the solution, which has just taken in all `count` rows, until it is stale."""
        share, self._derived = self._stale_share(), None
        allowed = share * (self._effective_count() if count is None else count)
        if n_allowed := 0 if allowed < 1 else int(min(allowed, _LONGEST_WAIT)):
            self._allow(STALE_SLACK * share)
        self._solved_at, self._fresh_until = -1, self._n_rows + self._n_waiting + n_allowed

    def _stale_share(self) -> float:
        return self.max_stale  # type: ignore[return-value]

    def _allow(self, share: float) -> None:
        """Let new rows, counted by their size, come to this share of those remembered."""
        self._set_gauge(self._solution, share * self._remembered_weight())  # type: ignore[arg-type]

    def _set_gauge(self, solution: Solution, allowance: float) -> None:
        self._measure(solution, self._gauge)
        self._gauge[_ALLOWANCE, 0] = allowance

    def _make_stale(self) -> None:
        """Make the next read take in the newest row, which a quick step may do."""
        self._allowance = np.inf
        self._fresh_until = min(self._fresh_until, self._n_rows + self._n_waiting - 1)

    def _expire(self) -> None:
        """Make the next read solve in full."""
        self._solved_at = self._fresh_until = -1

    @uninterrupted
    def _queue(self, row: Floats, weight: float, room: int = _REFUSED) -> None:
        """Put any row in the inbox, or refuse it. `room` is `_admit`'s answer, if it was asked."""
        if room == _REFUSED:  # a bad row, the first, or one that has not been offered
            self._start(len(self._checked_row(row)))
            if self._n_waiting == len(self._inbox):  # an error has kept it from being learned
                code = self._inbox_codes[self._n_waiting]
                self._flush()
                self._inbox_codes[self._n_waiting] = code
            slot, self._inbox_weights[self._n_waiting] = self._n_waiting, weight
            room = _admit.call(row, weight, self._inbox, slot, self._largest, self._gauge)
        self._n_waiting += 1
        if room == _SPENT:
            self._make_stale()
        if self._n_waiting == len(self._inbox):
            self._flush()

    @uninterrupted
    def _flush(self) -> None:
        """Learn the rows in the inbox. Call it before touching the state outside the hooks."""
        if self._n_waiting:
            self._learn_waiting()

    def _learn_waiting(self) -> None:
        self._learn(read_only(self._inbox[: self._n_waiting]))
        self._n_rows, self._n_waiting = self._n_rows + self._n_waiting, 0

    @uninterrupted
    def _learn_batch(
        self, batch: Batch, learn: Callable[[int, Floats], None], fewest_rows: int = 1
    ) -> None:
        """Hand a checked batch to `learn(first_row, rows)` in blocks. Ctrl-C acts between them."""
        if batch.n_rows:
            self._start(batch.width)
            self._flush()
            self._keep_names(batch.source)
        self._expire()
        keep_float32 = self._learns_float32 and self.dtype == "float32"
        for start, rows in batch.blocks(keep_float32, fewest_rows):
            learn(start, rows)
            self._n_rows += len(rows)
            allow_interrupt()

    def _read_one(self, reader: Reader[Solution], x: Any) -> Any:
        """Answer for one row with `reader(solution, rows)`."""
        self._require_fitted()
        rows = read_only(self._checked_row(x)[None])
        try:
            return reader(self._current(), rows)[0]
        except SystemError as error:
            raise interrupt_behind(error) from None

    def _read_many(self, reader: Reader[Solution], X: Any, dtype: Any = None) -> np.ndarray:
        """Answer for a batch with `reader(solution, rows)`, block by block."""
        return self._map_blocks(reader, self._as_batch(X), self.n_features_in_, dtype)

    def _map_blocks(
        self, reader: Reader[Solution], batch: Batch, width: int, dtype: Any = None
    ) -> np.ndarray:
        batch.check(width, self._largest)
        solution = self._current()
        try:
            nothing = reader(solution, read_only(np.empty((0, width))))
            answers = np.empty((batch.n_rows, *nothing.shape[1:]), dtype or nothing.dtype)
            for start, rows in batch.blocks():
                answers[start : start + len(rows)] = reader(solution, rows)
        except SystemError as error:
            raise interrupt_behind(error) from None
        return answers

    def _published(self, array: Floats) -> Floats:
        """A copy for the user, so that nothing done to it reaches the model."""
        return array.astype(self.dtype)

    def _set_width(self, n_features: int) -> None:
        super()._set_width(n_features)
        self._make_inbox()
        self._gauge, self._allowance = np.zeros((3, self._inbox.shape[1] or 1)), np.inf
        self._expire()

    def _make_inbox(self) -> None:
        n_rows, n_waiting = self._inbox_rows(), self._n_waiting
        self._inbox = padded(self._inbox[:n_waiting], (n_rows, self._n_features if n_rows else 0))
        # One more, so that a row's class can be written before the inbox is known to have room.
        self._inbox_codes = padded(self._inbox_codes[: n_waiting + 1], (n_rows + 1,))
        self._inbox_weights = padded(self._inbox_weights[:n_waiting], (n_rows,), 1.0)

    def _inbox_rows(self) -> int:
        return min(_INBOX_ROWS, max(1, _INBOX_CELLS // self._n_features))


@LazyRowKernel
def _admit(
    x: Floats, weight: float, inbox: Floats, slot: int, largest: float, gauge: Floats
) -> int:
    """Copy `x` into the inbox, and return the slots left, `_REFUSED` or `_SPENT`.

    The row's size, weight (1 + the mean of its squared standard scores) / 2, comes off the
    allowance. An ordinary row's is 1.
    """
    if len(x) != inbox.shape[1] or slot >= len(inbox):
        return _REFUSED
    n_beyond, squares = 0, 0.0
    for i in range(len(x)):
        inbox[slot, i] = x[i]
        n_beyond += abs(x[i]) > largest
        score = (x[i] - gauge[_MEAN, i]) * gauge[_INVERSE_SPREAD, i]
        squares += score * score if score == score else 0.0
    if n_beyond:
        return _REFUSED
    gauge[_ALLOWANCE, 0] -= weight * (1 + min(squares / len(x), largest)) / 2
    if gauge[_ALLOWANCE, 0] < 0:
        return _SPENT
    return len(inbox) - slot - 1


@kernel
def fill_gauge(mean: Floats, deviations: Floats, gauge: Floats) -> None:
    """For `_measure`, given standard deviations. A constant feature's counts as 1."""
    for i in range(len(mean)):
        gauge[_MEAN, i] = mean[i]
        gauge[_INVERSE_SPREAD, i] = 1 / deviations[i] if deviations[i] > 0 else 1.0
