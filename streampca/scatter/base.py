"""The bases of models that read their answer off class means and a covariance."""

import math
from typing import Any, Self

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats, Ints, padded, reserve
from streampca.core.checks import Batch, read_only
from streampca.core.interrupts import uninterrupted
from streampca.core.labels import Supervised, checked_labels
from streampca.core.model import Model, Solution
from streampca.core.moments import decay_factor
from streampca.core.record import Fields, Record
from streampca.scatter.covariance.complete import NARROW_WIDTH
from streampca.scatter.covariance.running import RunningDirections, RunningMoments, may_suit
from streampca.scatter.covariance.sketch import n_probes
from streampca.scatter.covariance.stepping import Axes
from streampca.scatter.covariance.summary import Block, Summary, checked_row_weights
from streampca.scatter.states import summarised
from streampca.scatter.states.summarised import COMPLETE_ROWS, Plan, State, summarised_state
from streampca.scatter.states.window import WindowState

# Every model keeps the whole covariance up to this width.
EXACT_WIDTH = 2048
# Adding a block or solving holds about this many copies of the state at once.
_COPIES = 5
# With classes, a sketch keeps _CLASS_RANK directions, or as many as fit in _CLASS_CELLS. As many
# fill missing cells beyond _CLASS_FILLING_WIDTH.
_CLASS_RANK = 256
_CLASS_CELLS = 2**24
_CLASS_FILLING_WIDTH = 1024
# A batch is learned in blocks of about so many cells, within these numbers of rows. They are longer
# if they need no copy, and in float32, whose product is then added up in float64.
_BATCH_CELLS, _UNCOPIED_BATCH_CELLS, _SINGLE_BATCH_CELLS = 2**17, 2**20, 2**22
_FEWEST_BATCH_ROWS, _MOST_BATCH_ROWS = 512, 2**14
_LONGEST_INBOX = 512  # in rows
# A read that is later than this share of the rows, or so many if that is more, solves in full.
_LONGEST_PAUSE, _SHORT_PAUSE = 0.02, 256


class ScatterModel(Model[Solution]):
    """Learning, forgetting, widening and merging.

    A model solves in full from `_summary()`. For a few new rows it may `_step` instead.
    """

    # Whether the model works on standardised features, which decides what a sketch keeps.
    standardize = False
    ridge: float | str | None = None  # the option, in a model that adds one to the covariance
    # What to tell a user whose rows are too wide.
    _way_out = "use fewer features"

    def __init__(
        self, *, half_life: float | None, window: int | None, **model_options: Any
    ) -> None:
        super().__init__(**model_options)
        self.half_life = options.half_life(half_life)
        self._decay = decay_factor(self.half_life)
        self.window = None if window is None else options.integer("window", window)
        self._running: RunningMoments | None = None
        self._axes: Axes | None = None  # for models that step eigenvectors
        self._source: Summary | RunningMoments | None = None  # only while a read solves

    def learn_one(self, x: Any, y: Any = None, *, weights: Any = None) -> None:
        """Learn one row, `weights` times. A model that needs no labels ignores `y`."""
        if weights is None:
            return Model.learn_one(self, x)
        self._learn_weighted(x, y, weights)

    def learn_many(self, X: Any, y: Any = None, *, weights: Any = None) -> None:
        """Learn the rows of `X` in order. If one of them is bad, none is learned.

        `weights` has a number for each row. A whole weight is the same as repeating the row.
        """
        batch = self._checked_batch(X)
        if weights is not None:
            weights = checked_row_weights(weights, batch.n_rows)

        def learn(start: int, rows: Floats, codes: Ints | None = None) -> None:
            part = None if weights is None else weights[start : start + len(rows)]
            self._learn_block(Block.of(rows, codes, part))

        if isinstance(self, LabelledScatterModel):
            labels = self._counted_labels(y, batch.n_rows, weights)
            self._learn_labelled_batch(batch, labels, learn, self._batch_rows(batch))
        else:
            self._learn_batch(batch, learn, self._batch_rows(batch))

    @uninterrupted
    def merge(self, other: Self) -> Self:
        """Take in what `other` has learned, as if its rows came next, and return this model.

        Both need the same class, options and width. `other` is left as it is.
        """
        self._check_mergeable(other)
        if not other._n_features:
            return self
        codes, n_rows = None, other.n_samples_seen_
        if isinstance(self, LabelledScatterModel) and isinstance(other, LabelledScatterModel):
            self._admit_labels(other._labels.codes, other._n_features)
            codes = self._labels.encode(other._labels.codes)
        self._start(other._n_features)
        self._end_block()
        other._flush()
        self._state.merge(other._state, other._waiting(), codes)  # type: ignore[attr-defined]
        self._n_rows += n_rows
        self._take_names(other._column_names)
        self._make_inbox()
        self._expire()
        return self

    def widen(self, n_features: int, past: str = "missing") -> None:
        super(Model, self).widen(n_features, past)  # `_widen` flushes, once it is sure to succeed

    def to_record(self) -> Record:
        """Rows in the inbox are saved as such, so that saving changes no later read by a bit."""
        return super(Model, self).to_record() | {"n_rows": self._n_rows + self._n_waiting}

    def _can_step(self, solution: Solution) -> bool:
        """Whether `_step` suits this solution, and would be quicker than solving."""
        return False

    def _step(self, solution: Solution, running: RunningMoments) -> bool:
        """Bring `solution` up to date in place, or leave it and return False to solve in full."""
        return False

    def _stepped_axes(self, solution: Solution) -> int:
        """How many leading eigenvectors `_step` depends on; 0 if it needs the whole matrix."""
        return 0

    def _summary(self) -> Summary:
        """All rows so far, for `_solve`."""
        summary = self._source = self._state.summary(self._waiting())
        return summary

    def _renew(self) -> None:
        running, n_waiting = self._running, self._n_waiting
        if not (
            running is not None
            and self._n_rows + n_waiting <= self._fresh_until + 2
            and running.catch_up(self._inbox, self._inbox_codes, self._inbox_weights, n_waiting)
        ):
            running = self._caught_up() if self._may_step() else None
        self._source = running
        if running is not None and self._step(self._solution, running):  # type: ignore[arg-type]
            self._publish_step(running.count)
        else:
            self._solve_in_full()

    def _solve_in_full(self) -> None:
        self._running = self._axes = None
        super()._renew()
        self._source = None

    def _may_step(self) -> bool:
        """Reads must come about as often as the solution goes stale, and a matrix must pay."""
        n_rows, fresh_until, d = self._n_rows + self._n_waiting, self._fresh_until, self._n_features
        if fresh_until < 0 or self._solution is None or self.max_stale == 0:
            return False
        if (pause := n_rows - fresh_until) > 2 + _LONGEST_PAUSE * fresh_until:
            return False
        if pause > _SHORT_PAUSE and pause > _LONGEST_PAUSE * self._effective_count():
            return False
        does_pay = d <= NARROW_WIDTH or d <= 4 * min(n_rows, self.window or n_rows)
        return does_pay and self._state.is_exact and self._can_step(self._solution)

    def _caught_up(self) -> RunningMoments:
        """The running moments of all rows: the last ones if they will do, else a fresh copy."""
        running, rows, codes = self._running, self._inbox, self._inbox_codes
        if running and running.catch_up(rows, codes, self._inbox_weights, self._n_waiting):
            return running
        self._flush()
        waiting, inbox = self._waiting(), (self._inbox, self._inbox_codes, self._inbox_weights)
        # An unfinished block is slow to summarise, so first try to follow it row by row.
        for n_rows in (len(waiting.rows),) if running else (0, len(waiting.rows)):
            summary = self._state.summary(waiting.part(0, n_rows))
            running = self._running_copy(summary, n_rows, running is None or running.has_gap)
            if running.catch_up(*inbox, self._n_waiting):
                break
        assert running is not None
        self._running = running
        return running

    def _running_copy(self, summary: Summary, n_rows: int, as_directions: bool) -> RunningMoments:
        """Of a summary with `n_rows` of the inbox: as a few directions if they may and will do."""
        arguments = summary, self._state.plan.decay, n_rows, self._state.count(n_rows)
        k = self._stepped_axes(self._solution) if as_directions and self._solution else 0
        running: RunningMoments | None = None
        if may_suit(k, self._n_features):
            directions = RunningDirections(*arguments, k, self._state.plan.standardize, self.ridge)
            running = directions if directions.has_gap else None
        running = running or RunningMoments(*arguments)
        if isinstance(self._state, WindowState):
            running.departures = self._state.departures(len(self._inbox))
        return running

    def _remembered_weight(self) -> float:
        return self._source.weight if self._source else self._effective_count()

    def _expire(self) -> None:
        super()._expire()
        self._running = self._axes = None

    def _check_mergeable(self, other: Self) -> None:
        if type(other) is not type(self):
            raise TypeError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        theirs = other.get_options()
        for name, value in self.get_options().items():
            if name != "max_stale" and value != theirs[name]:
                raise ValueError(f"cannot merge: {name} is {value!r} here, {theirs[name]!r} there")
        if other._n_features and self._n_features not in (0, other._n_features):
            widths = f"{self._n_features} features here, {other._n_features} there"
            raise ValueError(f"cannot merge: rows have {widths}")
        self._check_same_columns(other)

    def _plan(self, n_features: int) -> Plan:
        """How to keep rows of this width: exactly, unless a model says otherwise."""
        return Plan(self._decay, standardize=self.standardize)

    @uninterrupted
    def _learn_weighted(self, x: Any, y: Any, weight: Any) -> None:
        row = self._checked_row(x)
        weights = checked_row_weights(weight if np.ndim(weight) else [weight], 1)
        code = 0
        if isinstance(self, LabelledScatterModel):
            labels = self._counted_labels([y], 1, weights)
            self._admit_labels(labels, len(row))
            code = self._labels.codes[labels[0]]
        self._inbox_codes[self._n_waiting] = code
        self._queue(row, weights.item())
        if isinstance(self, Supervised):
            self._count_class(code, weights.item())
        self._keep_names(x)

    def _waiting(self) -> Block:
        n_rows = self._n_waiting
        rows = read_only(self._inbox[:n_rows])
        return Block(rows, self._inbox_codes[:n_rows], self._inbox_weights[:n_rows])

    def _learn(self, rows: Floats) -> None:
        self._learn_block(Block.of(rows))

    def _learn_waiting(self) -> None:
        self._leave_waiting(self._state.learn(self._waiting()))

    def _learn_block(self, block: Block) -> None:
        """Learn a batch's rows, which the caller then adds to `_n_rows`."""
        while self._n_waiting and len(block.rows):  # finish the block that is under way
            n_rows = min(len(block.rows), self._state.block_rows - self._n_waiting)
            self._leave_waiting(block.part(0, n_rows), self._n_waiting)
            block = block.part(n_rows)
            self._learn_waiting()
        if len(block.rows):
            self._leave_waiting(self._state.learn(block, is_batch=True))

    def _end_block(self) -> None:
        self._flush()
        self._state.end_block(waiting := self._waiting())
        self._leave_waiting(waiting.part(0, 0))

    def _leave_waiting(self, block: Block, slot: int = 0) -> None:
        """Make these the inbox's rows from `slot` on. The count of all rows stays as it is."""
        n_before, end = self._n_waiting, slot + len(block.rows)
        self._running, self._n_waiting = None, slot
        if len(self._inbox) != self._inbox_rows():
            self._make_inbox()
        if end > slot:
            self._inbox[slot:end], self._inbox_codes[slot:end] = block.rows, block.codes
            self._inbox_weights[slot:end] = block.weights
        self._inbox_weights[end:n_before] = 1.0
        self._n_rows, self._n_waiting = self._n_rows + n_before - end, end

    def _inbox_rows(self) -> int:
        n_rows, block_rows = super()._inbox_rows(), self._state.block_rows
        if self._state.is_exact:  # running moments take d x d numbers to make, so they must last
            n_rows = max(n_rows, min(self._n_features // 2, _LONGEST_INBOX))
        if self.window:  # so that no row leaves the window while it waits
            return min(n_rows, self.window)
        return max(n_rows // block_rows, 1) * block_rows

    def _batch_rows(self, batch: Batch) -> int:
        plan = self._plan(width := max(batch.width, 1))
        if plan.rank or self.window:
            return 1
        n_cells = _UNCOPIED_BATCH_CELLS if batch.is_viewed() else _BATCH_CELLS
        if plan.n_single and getattr(batch.source, "dtype", None) == np.float32:
            n_cells = _SINGLE_BATCH_CELLS if width > NARROW_WIDTH else _UNCOPIED_BATCH_CELLS
        n_rows = min(max(n_cells // width, _FEWEST_BATCH_ROWS), _MOST_BATCH_ROWS)
        return n_rows // COMPLETE_ROWS * COMPLETE_ROWS  # whole blocks, so that none waits

    def _allocate(self, n_features: int) -> None:
        self._reserve(n_features)
        plan = self._plan(n_features)
        self._state: State = (
            WindowState(n_features, plan, self.window)
            if self.window
            else summarised_state(n_features, plan)
        )

    def _widen(self, n_features: int, past: float) -> None:
        self._reserve(n_features, self._state.n_classes)
        self._flush()
        plan, old = self._plan(n_features), self._state.plan
        # Which wide rows wait depends on how they were split, and must not matter to a filling.
        is_wide = old.rank is None and self._n_features > NARROW_WIDTH
        if plan.rank != old.rank or (is_wide and math.isnan(past)):
            self._end_block()
        rows, codes, weights = self._waiting()
        rows = read_only(padded(rows, (len(rows), n_features), past))
        state = self._state.widened(n_features, past, plan)
        waiting = state.learn(Block(rows, codes, weights)) if len(rows) else self._waiting()
        self._state, self._n_features, self._inbox = state, n_features, np.empty((0, 0))
        self._leave_waiting(waiting)

    def _effective_count(self) -> float:
        return self._state.count(self._n_waiting)

    def _before_new_options(self) -> None:
        super()._before_new_options()
        if self._n_features:
            self._end_block()

    def _record(self) -> Record:
        return super()._record() | {
            "scatter": self._state.record(),
            "waiting": self._waiting().record() if self._n_waiting else None,
            "running": self._running and self._running.record(),
            "stepped_axes": self._axes and self._axes.record(),
        }

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        d, part, n_classes = self._n_features, saved.part("scatter"), self._state.n_classes
        if isinstance(self._state, summarised.SummarisedState):  # a saved sketch stays one
            rank = part.integer("rank", 1, d) if part.has("rank") else None
            self._state = summarised_state(d, self._state.plan._replace(rank=rank))
            self._state.n_classes = n_classes
        self._state.restore(part)
        self._make_inbox()
        if saved.has("waiting"):
            n_rows = range(1, min(len(self._inbox), self._n_rows + 1))
            self._leave_waiting(Block.restored(saved.part("waiting"), n_rows, d, n_classes))
        if saved.has("running"):
            part, blank = saved.part("running"), Summary.empty(d, n_classes)
            self._running = self._running_copy(blank, 0, as_directions="directions" in part)
            self._running.restore(part)
        if saved.has("stepped_axes"):
            k = len(getattr(self._solution, "components", ()))
            saved.require(0 < k <= d, "stepped_axes", "must go with a solution")
            self._axes = Axes(np.zeros((k, d)), k)
            self._axes.restore(saved.part("stepped_axes"))

    def _reserve(self, n_features: int, n_classes: int = 1) -> None:
        what = f"{type(self).__name__} on {n_features:,} features"
        if n_classes > 1:
            what += f" in {n_classes:,} classes"
        n_components = getattr(self, "n_components", None)
        if isinstance(n_components, int):
            reserve(2 * n_components * n_features, "the components", "lower n_components")
        if self.window:
            # The rows, and two summaries for each 128 of them or more.
            n_rows = 2 * self.window + _COPIES * min(self.window, n_features)
            n_rows += 2 * n_classes * (_COPIES + self.window // 128)
            reserve(n_rows * (n_features + 1), what, "use a shorter window, or half_life")
            return
        rank = self._plan(n_features).rank
        n_rows = (rank or n_features) + summarised.block_rows(n_features, rank, math.inf, not rank)
        n_rows += n_probes(n_features) if rank else 0
        reserve(_COPIES * (n_rows + 2 * n_classes) * n_features, what, self._way_out)


class LabelledScatterModel(ScatterModel[Solution], Supervised[Solution]):
    """A `ScatterModel` whose rows come in classes."""

    n_components: int | None
    _way_out = "use fewer features, classes or components"

    def learn_one(self, x: Any, y: Any = None, *, weights: Any = None) -> None:
        """Learn one row and its label, `weights` times."""
        if weights is None:
            return Supervised.learn_one(self, x, y)
        self._learn_weighted(x, y, weights)

    def _plan(self, n_features: int) -> Plan:
        plan = super()._plan(n_features)
        rank = min(_CLASS_RANK, _CLASS_CELLS // n_features)
        rank = max(rank, 2 * (self.n_components or 0), 16)
        if n_features <= max(_CLASS_FILLING_WIDTH, 2 * rank):
            return plan
        is_exact = self.window or n_features <= EXACT_WIDTH
        return plan._replace(rank=None if is_exact else rank, filling_rank=rank)

    def _learn_labelled(self, rows: Floats, codes: Ints) -> None:
        self._learn_block(Block.of(rows, codes))

    def _reserve_classes(self, n_classes: int, n_features: int) -> None:
        self._reserve(n_features, n_classes)

    def _admit_labels(self, y: Any, n_features: int) -> None:
        super()._admit_labels(y, n_features)
        self._state.n_classes = len(self._labels)

    def _class_weights(self) -> Floats | None:
        source = self._source
        return None if source is None else source.shares * source.weight

    def _counted_labels(self, y: Any, n_rows: int, weights: Floats | None) -> Any:
        """Checked labels. A row without weight brings no class, unless there would be none."""
        labels = checked_labels(y, n_rows)
        if not n_rows or weights is None or weights.all():
            return labels
        self._labels.including(labels)
        counted = np.flatnonzero(weights)
        stand_in = labels[counted[0]] if len(counted) else [*self._labels.codes, labels[0]][0]
        return [label if w else stand_in for label, w in zip(labels, weights, strict=True)]

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        saved.require(len(self._labels), "classes", "must not be empty")
