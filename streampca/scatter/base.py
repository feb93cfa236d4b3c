"""The bases of models that read their answer off a `Scatter`."""

import math
from abc import abstractmethod
from typing import Any, Self

from streampca.core import options
from streampca.core.arrays import Floats, Ints, reserve
from streampca.core.labels import Supervised
from streampca.core.model import Model, Solution
from streampca.scatter.covariance.stream import Scatter, block_rows

# Adding a block or solving holds about this many copies of the state at once.
_COPIES = 5
# With classes, the covariance is exact up to this width. Beyond it, a sketch keeps _CLASS_RANK
# directions, or as many as fit in _CLASS_CELLS.
CLASS_EXACT_WIDTH = 1024
_CLASS_RANK = 256
_CLASS_CELLS = 2**24


class ScatterModel(Model[Solution]):
    """Learning, forgetting, widening and merging. A model solves from `_scatter.summary()`."""

    # Whether the model works on standardised features, which decides what a sketch keeps.
    standardize = False
    # What to tell a user whose rows are too wide.
    _way_out = "use fewer features"

    def __init__(self, *, half_life: float | None, **model_options: Any) -> None:
        super().__init__(**model_options)
        self.half_life = options.half_life(half_life)

    @abstractmethod
    def _rank(self, n_features: int) -> int | None:
        """How many directions of the covariance to keep; None keeps the whole matrix."""

    def merge(self, other: Self) -> Self:
        """Take in what `other` has learned, as if its rows came next, and return this model.

        Both need the same class, options and width. `other` is left as it is.
        """
        if type(other) is not type(self):
            raise TypeError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        theirs = other.get_options()
        for name, value in self.get_options().items():
            if name != "max_stale" and value != theirs[name]:
                raise ValueError(f"cannot merge: {name} is {value!r} here, {theirs[name]!r} there")
        if not other._n_features:
            return self
        if self._n_features not in (0, other._n_features):
            raise ValueError(
                f"cannot merge: rows have {self._n_features} features here, "
                f"{other._n_features} there"
            )
        codes = self._admit_classes_of(other)
        self._start(other._n_features)
        self._flush()
        other._flush()
        self._scatter.merge(other._scatter, codes)
        self._n_rows += other._n_rows
        self._expire()
        return self

    def _admit_classes_of(self, other: Self) -> Ints | None:
        """The numbers that `other`'s classes have here."""
        return None

    def _allocate(self, n_features: int) -> None:
        self._reserve(n_features)
        self._scatter = Scatter(
            n_features, self.half_life, self._rank(n_features), self.standardize
        )

    def _widen(self, n_features: int, past: float) -> None:
        self._reserve(n_features, self._scatter.n_classes)
        self._scatter.widen(n_features, past, self._rank(n_features))

    def _learn(self, rows: Floats) -> None:
        self._scatter.learn(rows)

    def _effective_count(self) -> float:
        return self._scatter.weight

    def _reserve(self, n_features: int, n_classes: int = 1) -> None:
        rank = self._rank(n_features)
        n_rows = (rank or n_features) + block_rows(n_features, rank, math.inf) + 2 * n_classes
        n_components = getattr(self, "n_components", None)
        if isinstance(n_components, int):
            reserve(2 * n_components * n_features, "the components", "lower n_components")
        what = f"{type(self).__name__} on {n_features:,} features"
        if n_classes > 1:
            what += f" in {n_classes:,} classes"
        reserve(_COPIES * n_rows * n_features, what, self._way_out)


class LabelledScatterModel(Supervised[Solution], ScatterModel[Solution]):
    """A `ScatterModel` whose rows come in classes."""

    n_components: int | None
    _way_out = "use fewer features, classes or components"

    def _rank(self, n_features: int) -> int | None:
        rank = min(_CLASS_RANK, _CLASS_CELLS // n_features)
        rank = max(rank, 2 * (self.n_components or 0), 16)
        return None if n_features <= max(CLASS_EXACT_WIDTH, 2 * rank) else rank

    def _learn_labelled(self, rows: Floats, codes: Ints) -> None:
        self._scatter.learn(rows, codes)

    def _reserve_classes(self, n_classes: int, n_features: int) -> None:
        self._reserve(n_features, n_classes)

    def _admit_labels(self, y: Any, n_features: int) -> None:
        super()._admit_labels(y, n_features)
        self._scatter.n_classes = len(self._labels)

    def _admit_classes_of(self, other: Self) -> Ints:
        self._admit_labels(other._labels.codes, other._n_features)
        return self._labels.encode(other._labels.codes)
