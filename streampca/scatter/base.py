"""The bases of models that read their answer off a `Scatter`."""

import math
from typing import Any, Self

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats, Ints, reserve
from streampca.core.checks import Batch
from streampca.core.labels import Supervised, checked_labels
from streampca.core.model import Model, Solution
from streampca.core.moments import decay_factor
from streampca.core.record import Fields, Record
from streampca.scatter.covariance.products import NARROW_WIDTH
from streampca.scatter.covariance.sketch import n_probes
from streampca.scatter.covariance.stream import Plan, Scatter, block_rows
from streampca.scatter.covariance.summary import Block
from streampca.scatter.covariance.window import WindowScatter
from streampca.scatter.weights import checked_row_weights

# Every model keeps the whole covariance up to this width.
EXACT_WIDTH = 2048
# Adding a block or solving holds about this many copies of the state at once.
_COPIES = 5
# With classes, a sketch keeps _CLASS_RANK directions, or as many as fit in _CLASS_CELLS. As many
# fill missing cells beyond _CLASS_FILLING_WIDTH.
_CLASS_RANK = 256
_CLASS_CELLS = 2**24
_CLASS_FILLING_WIDTH = 1024
# The rows of a batch that go into one product. A float32 product is then added up in float64,
# which longer blocks pay for.
_BATCH_ROWS, _SINGLE_BATCH_CELLS = 512, 2**22


class ScatterModel(Model[Solution]):
    """Learning, forgetting, widening and merging. A model solves from `_scatter.summary()`."""

    # Whether the model works on standardised features, which decides what a sketch keeps.
    standardize = False
    # What to tell a user whose rows are too wide.
    _way_out = "use fewer features"

    def __init__(
        self, *, half_life: float | None, window: int | None, **model_options: Any
    ) -> None:
        super().__init__(**model_options)
        self.half_life = options.half_life(half_life)
        self.window = None if window is None else options.integer("window", window)

    def learn_one(self, x: Any, y: Any = None, *, weights: Any = None) -> None:
        """Learn one row, `weights` times. A model that needs no labels ignores `y`."""
        if weights is None:
            return Model.learn_one(self, x)
        self._learn_row(x, y, weights)

    def learn_many(self, X: Any, y: Any = None, *, weights: Any = None) -> None:
        """Learn the rows of `X` in order. If one of them is bad, none is learned.

        `weights` has a number for each row. A whole weight is the same as repeating the row.
        """
        batch = self._checked_batch(X)
        if weights is not None:
            weights = checked_row_weights(weights, batch.n_rows)
        codes = self._admitted_codes(y, batch.n_rows, batch.width, weights)

        def learn(start: int, rows: Floats) -> None:
            part = slice(start, start + len(rows))
            block = Block.of(
                rows,
                None if codes is None else codes[part],
                None if weights is None else weights[part],
            )
            self._scatter.learn(block, is_batch=True)

        self._learn_batch(batch, learn, self._batch_rows(batch))

    def merge(self, other: Self) -> Self:
        """Take in what `other` has learned, as if its rows came next, and return this model.

        Both need the same class, options and width. `other` is left as it is.
        """
        self._check_mergeable(other)
        if not other._n_features:
            return self
        codes = self._admit_classes_of(other)
        self._start(other._n_features)
        self._flush()
        other._flush()
        self._scatter.merge(other._scatter, codes)  # type: ignore[arg-type]  # of one kind
        self._n_rows += other._n_rows
        self._take_names(other._column_names)
        self._expire()
        return self

    def _check_mergeable(self, other: Self) -> None:
        if type(other) is not type(self):
            raise TypeError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        theirs = other.get_options()
        for name, value in self.get_options().items():
            if name != "max_stale" and value != theirs[name]:
                raise ValueError(f"cannot merge: {name} is {value!r} here, {theirs[name]!r} there")
        if other._n_features and self._n_features not in (0, other._n_features):
            raise ValueError(
                f"cannot merge: rows have {self._n_features} features here, "
                f"{other._n_features} there"
            )
        self._check_same_columns(other)

    def _plan(self, n_features: int) -> Plan:
        """How to keep rows of this width: exactly, unless a model says otherwise."""
        return Plan(decay_factor(self.half_life), standardize=self.standardize)

    def _admitted_codes(
        self, y: Any, n_rows: int, n_features: int, weights: Floats | None
    ) -> Ints | None:
        """Check the labels, take in new classes, and return each row's class number."""
        return None

    def _admit_classes_of(self, other: Self) -> Ints | None:
        """The numbers that `other`'s classes have here."""
        return None

    def _learn_row(self, x: Any, y: Any, weight: Any) -> None:
        rows = Batch(self._checked_row(x)[None])
        weights = checked_row_weights(weight if np.ndim(weight) else [weight], 1)
        codes = self._admitted_codes([y], 1, rows.width, weights)
        self._start(rows.width)
        self._flush()
        self._scatter.learn(Block.of(next(rows.blocks())[1], codes, weights))
        self._n_rows += 1
        self._keep_names(x)

    def _batch_rows(self, batch: Batch) -> int:
        plan = self._plan(max(batch.width, 1))
        if batch.width <= NARROW_WIDTH or plan.rank or self.window:
            return 1
        is_single = plan.n_single and getattr(batch.source, "dtype", None) == np.float32
        return (
            min(_SINGLE_BATCH_CELLS // batch.width, 8 * _BATCH_ROWS) if is_single else _BATCH_ROWS
        )

    def _allocate(self, n_features: int) -> None:
        self._reserve(n_features)
        plan = self._plan(n_features)
        self._scatter: Scatter | WindowScatter = (
            WindowScatter(n_features, plan, self.window)
            if self.window
            else Scatter(n_features, plan)
        )

    def _widen(self, n_features: int, past: float) -> None:
        self._reserve(n_features, self._scatter.n_classes)
        self._scatter.widen(n_features, past, self._plan(n_features))

    def _learn(self, rows: Floats) -> None:
        self._scatter.learn(Block.of(rows))

    def _effective_count(self) -> float:
        return self._scatter.count

    def _before_new_options(self) -> None:
        super()._before_new_options()
        if self._n_features:
            self._scatter.commit()

    def _record(self) -> Record:
        return super()._record() | {"scatter": self._scatter.record()}

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        self._scatter.restore(saved.part("scatter"))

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
        n_rows = (rank or n_features) + block_rows(n_features, rank, math.inf, rank is None)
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
        self._learn_row(x, y, weights)

    def _plan(self, n_features: int) -> Plan:
        plan = super()._plan(n_features)
        rank = min(_CLASS_RANK, _CLASS_CELLS // n_features)
        rank = max(rank, 2 * (self.n_components or 0), 16)
        if n_features <= max(_CLASS_FILLING_WIDTH, 2 * rank):
            return plan
        is_exact = self.window or n_features <= EXACT_WIDTH
        return plan._replace(rank=None if is_exact else rank, filling_rank=rank)

    def _learn_labelled(self, rows: Floats, codes: Ints) -> None:
        self._scatter.learn(Block.of(rows, codes))

    def _reserve_classes(self, n_classes: int, n_features: int) -> None:
        self._reserve(n_features, n_classes)

    def _admit_labels(self, y: Any, n_features: int) -> None:
        super()._admit_labels(y, n_features)
        self._scatter.n_classes = len(self._labels)

    def _admitted_codes(self, y: Any, n_rows: int, n_features: int, weights: Floats | None) -> Ints:
        labels = checked_labels(y, n_rows)
        if n_rows and weights is not None and not weights.all():
            # A row without weight brings no class, unless the model would be left with none.
            self._labels.including(labels)
            counted = np.flatnonzero(weights)
            stand_in = labels[counted[0]] if len(counted) else [*self._labels.codes, labels[0]][0]
            labels = [label if w else stand_in for label, w in zip(labels, weights, strict=True)]
        if n_rows:
            self._admit_labels(labels, n_features)
        return self._labels.encode(labels)

    def _admit_classes_of(self, other: Self) -> Ints:
        self._admit_labels(other._labels.codes, other._n_features)
        return self._labels.encode(other._labels.codes)

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        saved.require(len(self._labels), "classes", "must not be empty")
