"""Class labels, and the verbs of a model that learns from them."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from functools import cached_property
from typing import Any

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.checks import Batch, read_only
from streampca.core.interrupts import uninterrupted
from streampca.core.model import Model, Solution
from streampca.core.record import Fields, Record

MAX_CLASSES = 4096
_PLAIN = {bool, int, float, str, tuple}
_HASHABLE = {bool, int, float, str, np.bool_, np.int32, np.int64, np.float64, np.str_}
_LARGEST_FLOAT = np.finfo(float).max


def checked_labels(y: Any, n_rows: int) -> list[Any] | np.ndarray:
    """One plain value for each of `n_rows` rows, from a list, or a vector or column of any kind."""
    if not hasattr(y, "__len__") or isinstance(y, str | bytes | Mapping | Set):
        raise TypeError(f"y must be a list or array with a label for each row, not {y!r:.40}")
    if hasattr(y, "itercolumns") and y.num_columns == 1:
        y = y.column(0)
    if getattr(y, "null_count", 0) and hasattr(y, "to_pylist"):
        y = y.to_pylist()  # as an array, a null among Arrow's categories becomes one of them
    elif hasattr(y, "iloc") and y.shape[1:] in ((), (1,)):
        y = (y.iloc[:, 0] if y.ndim == 2 else y).tolist()  # numpy would lose time zones
    elif hasattr(y, "__array__"):
        cells = np.asanyarray(y)
        if cells.ndim == 0 or cells.shape[1:] not in ((), (1,)):
            raise ValueError(f"y must have one label for each row, but has shape {cells.shape}")
        if not (cells.dtype.kind in "mM" and hasattr(y, "to_list")):
            y = cells.tolist() if np.ma.is_masked(cells) else np.asarray(cells).reshape(-1)
    if not (isinstance(y, np.ndarray) and y.dtype.kind != "O"):
        y = list(y)
        if not set(map(type, y)) <= _PLAIN:
            y = list(map(plain_label, y))
    if len(y) != n_rows:
        raise ValueError(f"there are {n_rows} rows but {len(y)} labels")
    return y


def plain_label(label: Any) -> Any:
    """The value in an Arrow scalar, or in a tensor or list of one: those hash by identity."""
    if type(label) in _PLAIN or isinstance(label, np.generic):
        return label
    if hasattr(label, "as_py"):
        return label.as_py()
    if hasattr(label, "__array__") and (cells := np.asanyarray(label)).size == 1:
        return None if np.ma.is_masked(cells) else np.asarray(cells).reshape(-1)[0]
    return plain_label(label[0]) if type(label) is list and len(label) == 1 else label


class Labels:
    """Numbers the classes in order of first appearance. Never changes: `including` copies."""

    def __init__(self, values: Iterable[Hashable] = ()) -> None:
        self.codes = {value: code for code, value in enumerate(values)}

    def __len__(self) -> int:
        return len(self.codes)

    def including(self, labels: Iterable[Any]) -> "Labels":
        """These classes followed by any new ones in `labels`; `self` if there are none."""
        new: dict[Hashable, None] = {}
        for row, label in enumerate(labels):
            try:
                if label in self.codes or label in new:
                    continue
            except TypeError:
                raise TypeError(f"row {row}: the label {label!r:.40} is not hashable") from None
            if label is None or type(label).__name__ == "NAType" or label != label:
                raise ValueError(f"row {row}: the label is missing ({label!r}); pass it as y")
            if len(self) + len(new) == MAX_CLASSES:
                raise ValueError(
                    f"row {row}: the label {label!r:.40} passes the limit of {MAX_CLASSES} "
                    "classes; if the target is continuous, put it in bins first"
                )
            is_plain = isinstance(label, np.number | np.bool_ | np.character)
            new[label.item() if is_plain else label] = None
        return Labels([*self.codes, *new]) if new else self

    def encode(self, labels: Iterable[Any]) -> Ints:
        return np.fromiter(map(self.codes.__getitem__, labels), np.int64)

    @cached_property
    def published(self) -> list[Any]:
        """`classes` as a list, which is quicker for a single row."""
        return self.classes().tolist()

    def order(self) -> Ints:
        """The codes in published order: sorted by label where labels compare."""
        try:
            return self.encode(sorted(self.codes))
        except TypeError:
            return np.arange(len(self))

    def classes(self) -> np.ndarray:
        """The labels in published order. Mixed kinds and tuples stay Python objects."""
        values = list(self.codes)
        kinds = set(map(type, values))
        if len(kinds) == 1 and kinds <= {bool, int, float, str}:
            plain = np.array(values)
            if plain.tolist() == values:
                return plain[self.order()]
        return np.fromiter(values, object)[self.order()]


class Supervised(Model[Solution]):
    """A model whose rows come with a class label: any hashable value.

    Attributes:
        needs_labels: False for the few models that also learn when `y` is left out.
    """

    needs_labels = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._labels = Labels()
        # The weight that each class may gain before the solution is stale.
        self._class_allowances: list[float] = []

    @abstractmethod
    def _learn_labelled(self, rows: Floats, codes: Ints) -> None:
        """As `_learn`, with each row's class number; -1 is a row without a label."""

    def _reserve_classes(self, n_classes: int, n_features: int) -> None:
        """Refuse, through `reserve`, classes that would not fit. Change nothing."""

    def _class_weights(self) -> Floats | None:
        """The remembered weight of each class, by its number. A small class is stale sooner."""
        return None

    def learn_one(self, x: Any, y: Any = None) -> None:
        """Learn one row and its label."""
        code = self._labels.codes.get(y) if type(y) in _HASHABLE else None
        if code is None:
            return self._learn_unusual(x, y)
        self._inbox_codes[self._n_waiting] = code
        Model.learn_one(self, x)
        self._count_class(code, 1.0)

    def learn_many(self, X: Any, y: Any = None) -> None:
        """Learn the rows of `X` and their labels in order. If one is bad, none is learned."""
        if y is None and not self.needs_labels:
            return super().learn_many(X)
        batch = self._checked_batch(X)
        self._learn_labelled_batch(
            batch,
            checked_labels(y, batch.n_rows),
            lambda start, rows, codes: self._learn_labelled(rows, codes),
        )

    @uninterrupted
    def _learn_unusual(self, x: Any, y: Any) -> None:
        """Learn a row whose label is new, absent, or wrapped in an array."""
        row, code = self._checked_row(x), -1
        if y is not None or self.needs_labels:
            self._admit_labels([y := plain_label(y)], len(row))
            code = self._labels.codes[y]
        self._inbox_codes[self._n_waiting] = code
        self._queue(row, 1.0)
        self._count_class(code, 1.0)
        self._keep_names(x)

    def _learn_labelled_batch(
        self,
        batch: Batch,
        y: Iterable[Any],
        learn: Callable[[int, Floats, Ints], None],
        fewest_rows: int = 1,
    ) -> None:
        """A class is taken in with its first block, so an interrupt leaves none without rows."""
        labels = self._labels.including(y)
        if labels is not self._labels:
            self._reserve_classes(len(labels), batch.width)
        codes, values = labels.encode(y), list(labels.codes)

        def learn_block(start: int, rows: Floats) -> None:
            part = codes[start : start + len(rows)]
            if len(self._labels) < len(values):
                self._admit_labels(values[: part.max() + 1], batch.width)
            learn(start, rows, part)

        self._learn_batch(batch, learn_block, fewest_rows)

    def _count_class(self, code: int, weight: float) -> None:
        allowances = self._class_allowances
        if 0 <= code < len(allowances):
            allowances[code] -= weight
            if allowances[code] < 0:
                self._make_stale()

    def _allow(self, share: float) -> None:
        super()._allow(share)
        if (weights := self._class_weights()) is not None:
            self._class_allowances = [share * weight for weight in weights.tolist()]

    def _learn_waiting(self) -> None:
        n_rows = self._n_waiting
        self._learn_labelled(read_only(self._inbox[:n_rows]), self._inbox_codes[:n_rows].copy())
        self._n_rows, self._n_waiting = self._n_rows + n_rows, 0

    @property
    def classes_(self) -> np.ndarray:
        """The labels seen: sorted if they compare, else in order of first appearance."""
        self._require_fitted()
        return self._labels.classes()

    def _record(self) -> Record:
        record = super()._record() | {"classes": list(self._labels.codes)}
        if self._is_fresh() and self._class_allowances:
            record["class_allowances"] = np.minimum(self._class_allowances, _LARGEST_FLOAT)
        return record

    def _restore(self, saved: Fields) -> None:
        """The classes come first, so that the solution can be checked against them."""
        classes = saved.value("classes", list)
        self._admit_labels(classes, self._n_features)
        saved.require(len(self._labels) == len(classes), "classes", "must all differ")
        if "class_allowances" in saved:
            self._class_allowances = saved.floats("class_allowances", (len(classes),)).tolist()
        super()._restore(saved)

    def _learn(self, rows: Floats) -> None:
        self._learn_labelled(rows, np.full(len(rows), -1))

    def _admit_labels(self, y: Iterable[Any], n_features: int) -> None:
        labels = self._labels.including(y)
        if labels is not self._labels:
            self._reserve_classes(len(labels), n_features)
            self._start(n_features)
            self._flush()
            self._labels, self._class_allowances = labels, []
            self._expire()
