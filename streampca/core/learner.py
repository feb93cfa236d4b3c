"""The base of everything that learns from rows: options, width, input checks and saving."""

import inspect
from abc import ABC, abstractmethod
from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np

from streampca.core import checks, options, storage
from streampca.core.arrays import Floats, Ints
from streampca.core.checks import FLOAT64, LARGEST, Batch, column_order, names_of, read_only
from streampca.core.errors import NotFittedError
from streampca.core.interrupts import uninterrupted
from streampca.core.record import Fields, Record


class Learner(ABC):
    """Learns its width from the first row, and refuses bad input before changing anything.

    Attributes:
        metadata: Yours to fill, with units for instance. It is saved with the model.
    """

    # The options that a model's record does not depend on, and which can so change at any time.
    _changeable: ClassVar[set[str]] = {"half_life", "max_stale"}

    def __init__(self) -> None:
        self.metadata: dict[str, Any] = {}
        self._n_features = 0  # until the first row
        self._n_rows = 0
        self._n_waiting = 0  # further rows, in a model that has an inbox
        self._column_names: list[str] = []  # of the first columns: widening adds unnamed ones
        self._largest = LARGEST["float64"]

    @abstractmethod
    def _allocate(self, n_features: int) -> None:
        """Make the state, calling `reserve` first."""

    @abstractmethod
    def _widen(self, n_features: int, past: float) -> None:
        """Add columns, calling `reserve` first. Earlier rows held `past` there: NaN or 0."""

    def _record(self) -> Record:
        """What going on learning needs, under names that are part of the file format.

        Extend the base class's record. Leave out scratch space and what can be derived.
        """
        return {}

    def _restore_layout(self, saved: Fields) -> None:
        """Read those fields of `_record` that decide what `_allocate` makes."""

    def _restore(self, saved: Fields) -> None:
        """Undo `_record`, in a model that `_allocate` has just made. Call the base class first."""

    @property
    def n_samples_seen_(self) -> int:
        """The number of rows learned."""
        self._require_fitted()
        return self._n_rows + self._n_waiting

    @property
    def n_features_in_(self) -> int:
        """The width of a row."""
        self._require_fitted()
        return self._n_features

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns, if any were learned. None for one that `widen` has added."""
        self._require_fitted()
        if not self._column_names:
            raise AttributeError(f"this {type(self).__name__} has learned no named columns")
        unnamed = [None] * (self._n_features - len(self._column_names))
        return np.array([*self._column_names, *unnamed], object)

    def get_options(self) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    @uninterrupted
    def set_options(self, **changes: Any) -> None:
        """Change options from now on. What was learned keeps its present weight.

        Raises:
            ValueError: The model has learned, and its state depends on one of these options.
        """
        present = self.get_options()
        wanted = type(self)(**present | changes).get_options()
        changed = {name: value for name, value in wanted.items() if value != present[name]}
        if not changed:
            return
        if self._n_features and (fixed := sorted(changed.keys() - self._changeable)):
            raise ValueError(
                f"{', '.join(fixed)} cannot change once this {type(self).__name__} has learned; "
                "make a new model"
            )
        self._before_new_options()
        record = self.to_record() | {"options": wanted}
        vars(self).update(vars(self.from_record(record)))

    def _before_new_options(self) -> None:
        """Finish whatever waits to be learned under the old options."""

    @uninterrupted
    def widen(self, n_features: int, past: str = "missing") -> None:
        """Append columns, up to `n_features`. Earlier rows count as "missing" or "zero" there."""
        options.integer("n_features", n_features, least=self.n_features_in_)
        options.choice("past", past, ("missing", "zero"))
        if n_features > self._n_features:
            self._widen(int(n_features), np.nan if past == "missing" else 0.0)
            self._set_width(int(n_features))

    def save(self, path: storage.FilePath) -> None:
        """Write the model to an `.npz` file, for `streampca.load`. An old file stays till then."""
        if not type(self).__module__.startswith("streampca."):
            raise TypeError(f"streampca.load would not know a {type(self).__name__}; use pickle")
        storage.write(path, type(self).__name__, self.to_record(), self.from_record)

    def to_record(self) -> Record:
        """The model as plain values and arrays, some of them its own. `save` writes these."""
        state = self._record() if self._n_features else None
        return {
            "format_version": storage.FORMAT_VERSION,
            "options": self.get_options(),
            "metadata": self.metadata,
            "n_features": self._n_features,
            "n_rows": self._n_rows + self._n_waiting,
            "feature_names": self._column_names or None,
            "state": state,
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Undo `to_record`. A wrong type, shape or range raises `ValueError` or `TypeError`."""
        model = cls.__new__(cls)
        model._take_record(record)
        return model

    def __getstate__(self) -> dict[str, Any]:
        """The record, and any attribute that the user has added."""
        record = self.to_record()
        added = {
            name: value
            for name, value in vars(self).items()
            if not (name.startswith("_") or name in record["options"] or name == "metadata")
        }
        return {"record": record, "added": added}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        self._take_record(pickled["record"])
        vars(self).update(pickled["added"])

    def _take_record(self, record: Record) -> None:
        # A user's subclass is upgraded as the model that it extends.
        ours = next(c for c in type(self).__mro__ if c.__module__.startswith("streampca."))
        saved = Fields(import_module("streampca.migration").current(ours.__name__, record))
        saved.choice("format_version", [storage.FORMAT_VERSION])
        type(self).__init__(self, **saved.value("options", dict))
        self.metadata = saved.value("metadata")
        n_features, self._n_rows = saved.integer("n_features"), saved.integer("n_rows")
        if saved.has("feature_names"):
            names = self._column_names = saved.value("feature_names", list)
            are_names = len(names) <= n_features and all(type(name) is str for name in names)
            saved.require(are_names, "feature_names", "must be text, for the first columns")
        saved.require(saved.has("state") == (n_features > 0), "state", "must go with n_features")
        if n_features:
            fields = saved.part("state")
            self._restore_layout(fields)
            self._start(n_features)
            self._restore(fields)
        saved.close()

    def __repr__(self) -> str:
        parameters = inspect.signature(type(self)).parameters
        changed = (
            f"{name}={value!r}"
            for name, value in self.get_options().items()
            if repr(value) != repr(parameters[name].default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def _require_fitted(self) -> None:
        if not self._n_features:
            raise NotFittedError(
                f"this {type(self).__name__} has learned nothing yet: "
                "call learn_one or learn_many first"
            )

    def _as_row(self, x: Any) -> Floats:
        """A sample as a contiguous float64 vector. Models of matrices flatten them here."""
        order = self._column_order(x)
        row = checks.as_row(x)
        return row if order is None else row[order]

    def _as_batch(self, X: Any) -> Batch:
        if self._column_names and isinstance(X, list | tuple) and any(map(names_of, X)):
            X = [Learner._as_row(self, x) for x in X]  # Series, each with an order of its own
        return Batch(X, self._column_order(X))

    def _column_order(self, rows: Any) -> Ints | None:
        """Which of a frame's or Series's columns to take, in turn; None takes them as they are."""
        if self._column_names and (given := names_of(rows)):
            return column_order(given, self._column_names, self._n_features)
        return None

    def _keep_names(self, rows: Any) -> None:
        """Call it with the user's own input, once that is learned."""
        if len(self._column_names) < self._n_features and (given := names_of(rows)):
            self._take_names(given)

    def _take_names(self, given: list[str]) -> None:
        if len(given) == self._n_features:  # an empty frame's width is never checked
            order = column_order(given, self._column_names, self._n_features)
            self._column_names = given if order is None else [given[place] for place in order]

    def _check_same_columns(self, other: "Learner") -> None:
        """Refuse to merge states whose columns have other names, or another order."""
        for mine, theirs in zip(self._column_names, other._column_names, strict=False):
            if mine != theirs:
                raise ValueError(
                    f"cannot merge: column {mine!r} stands here where {theirs!r} stands there; "
                    "teach both models the same columns in the same order"
                )

    def _checked_row(self, x: Any) -> Floats:
        """A good row, which may be the caller's own array: copy it to keep or change it."""
        if not (type(x) is np.ndarray and x.dtype is FLOAT64 and x.strides == (8,)):
            x = self._as_row(x)
        width = self._n_features
        if not 0 < width == len(x) or checks.beyond_in_row.call(x, self._largest):
            checks.check_rows(read_only(x[None]), width, self._largest)  # passes a first row
        return x

    def _checked_batch(self, X: Any) -> Batch:
        batch = self._as_batch(X)
        batch.check(self._n_features, self._largest)
        return batch

    def _start(self, n_features: int) -> None:
        """Fix the width, if this is the first row. Call it once all input has passed."""
        if not self._n_features:
            self._allocate(n_features)
            self._set_width(n_features)

    def _set_width(self, n_features: int) -> None:
        self._n_features = n_features
