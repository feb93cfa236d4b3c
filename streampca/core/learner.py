"""The base of everything that learns from rows: options, width, input checks and saving."""

import inspect
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numba import float64, intp

from streampca.core import options, state, storage
from streampca.core.arrays import Floats
from streampca.core.checks import FLOAT64, LARGEST, Batch, as_row, check_rows
from streampca.core.errors import NotFittedError
from streampca.core.jit import ROW, row_kernel
from streampca.core.record import Fields, Record
from streampca.core.state import State


class Learner(State, ABC):
    """Learns its width from the first row, and refuses bad input before changing anything.

    Attributes:
        metadata: Yours to fill, with column names for instance. It is saved with the model.
    """

    def __init__(self) -> None:
        self.metadata: dict[str, Any] = {}
        self._n_features = 0  # until the first row
        self._n_rows = 0
        self._column_names: list[Any] | None = None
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

    def _restore(self, saved: Fields) -> None:
        """Undo `_record`, in a model that `_allocate` has just made. Call the base class first."""

    @property
    def n_samples_seen_(self) -> int:
        """The number of rows learned."""
        self._require_fitted()
        return self._n_rows

    @property
    def n_features_in_(self) -> int:
        """The width of a row."""
        self._require_fitted()
        return self._n_features

    def get_options(self) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def widen(self, n_features: int, past: str = "missing") -> None:
        """Append columns, up to `n_features`. Earlier rows count as "missing" or "zero" there."""
        options.integer("n_features", n_features, least=self.n_features_in_)
        options.choice("past", past, ("missing", "zero"))
        if n_features > self._n_features:
            self._widen(int(n_features), np.nan if past == "missing" else 0.0)
            self._set_width(int(n_features))

    def save(self, path: storage.FilePath) -> None:
        """Write the model to an `.npz` file, for `streampca.load`. An old file stays till then."""
        if not state.is_declared(type(self)):
            return state.write(self, path)
        if not type(self).__module__.startswith("streampca."):
            raise TypeError(f"streampca.load would not know a {type(self).__name__}; use pickle")
        storage.write(path, type(self).__name__, self.to_record())

    def to_record(self) -> Record:
        """The model as plain values and arrays, some of them its own. `save` writes these."""
        state = self._record() if self._n_features else None
        return {
            "options": self.get_options(),
            "metadata": self.metadata,
            "n_features": self._n_features,
            "n_rows": self._n_rows,
            "feature_names": self._column_names,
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
        if not state.is_declared(type(self)):
            return super().__getstate__()
        record = self.to_record()
        added = {
            name: value
            for name, value in vars(self).items()
            if not (name.startswith("_") or name in record["options"] or name == "metadata")
        }
        return {"record": record, "added": added}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        if not state.is_declared(type(self)):
            return super().__setstate__({"_column_names": None} | pickled)
        self._take_record(pickled["record"])
        vars(self).update(pickled["added"])

    def _take_record(self, record: Record) -> None:
        saved = Fields(record)
        type(self).__init__(self, **saved.value("options", dict))
        self.metadata = saved.value("metadata")
        n_features, self._n_rows = saved.integer("n_features"), saved.integer("n_rows")
        if saved.has("feature_names"):
            self._column_names = saved.value("feature_names", list)
            saved.require(len(self._column_names) <= n_features, "feature_names", "are too many")
        saved.require(saved.has("state") == (n_features > 0), "state", "must go with n_features")
        if n_features:
            self._start(n_features)
            self._restore(saved.part("state"))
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
        return as_row(x)

    def _as_batch(self, X: Any) -> Batch:
        return Batch(X)

    def _checked_row(self, x: Any) -> Floats:
        """A good row, which may be the caller's own array: copy it to keep or change it."""
        if not (type(x) is np.ndarray and x.dtype is FLOAT64 and x.strides == (8,)):
            x = self._as_row(x)
        if not _is_good(x, self._n_features, self._largest):
            check_rows(x[None], self._n_features, self._largest)  # passes a good first row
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


@row_kernel(ROW, intp, float64)
def _is_good(x: Floats, width: int, largest: float) -> bool:
    n_beyond = 0
    for i in range(len(x)):
        n_beyond += abs(x[i]) > largest
    return len(x) == width > 0 and n_beyond == 0
