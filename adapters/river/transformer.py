"""The bases of the transformers: dicts and frames in, and the same out."""

from itertools import islice
from math import prod
from typing import Any, ClassVar

import numpy as np
from river import base
from river.utils import dataframe

from streampca.adapters.options import Option
from streampca.adapters.river.base import Estimator, Sample, table
from streampca.adapters.river.clipping import Bounds
from streampca.adapters.river.frames import Table
from streampca.adapters.river.inputs import checked_label, checked_weight
from streampca.core import options
from streampca.core.checks import Batch
from streampca.core.record import Fields, Record

# river 0.27 tells kinds of step apart by these bases. Later releases look at their methods.
_MiniBatch: Any = getattr(base, "MiniBatchTransformer", base.Transformer)
_SupervisedMiniBatch: Any = getattr(base, "MiniBatchSupervisedTransformer", base.Transformer)
_Supervised: Any = getattr(base, "SupervisedTransformer", object)
_USUAL_WEIGHT = 1.0


class Transforming(Estimator):
    """Names the outputs `{prefix}_0`, `{prefix}_1` and so on. They are zero before any learning."""

    prefix: str | None
    _options: ClassVar = {
        "prefix": Option(
            None,
            str | None,
            "How the outputs' keys begin. None is the class's name in lower case. Two adapters "
            "in one union need different ones.",
        ),
        "steady": Option(
            True, bool, "Is on here, since the next step learns from the outputs.", is_added=False
        ),
    }
    _own_attributes: ClassVar = {*Estimator._own_attributes, "_keys"}
    _bounds: Bounds | None = None
    _keys: tuple[str, ...] = ()  # of the latest outputs

    def _prepare(self) -> None:
        if not isinstance(self.prefix, str | None):
            raise TypeError(f"prefix must be a string or None, not {self.prefix!r}")
        super()._prepare()

    def transform_one(self, x: Sample) -> dict[Any, Any]:
        """The outputs for one sample. A feature that was never learned has no weight."""
        features = self._features
        row: Any = features.whole_row(x)
        if row is None:
            row = features.sparse_row(x) if features.is_sparse else features.row(x)
        if features.columns:
            row = self._bounds.clipped(row) if self._bounds else row
            outputs = self.model.transform_one(row).tolist()
        else:
            outputs = [0.0] * self._first_width(len(x))
        if len(keys := self._keys) != len(outputs):
            keys = self._keys = self._output_keys(len(outputs))
        return dict(zip(keys, outputs))  # noqa: B905  (passing `strict` costs 3% of a row)

    def transform_many(self, X: Any) -> Any:
        """The outputs for each row, in a frame of the same library and with the same index."""
        given = Table(X, self._features.largest)
        if self._features.columns:
            rows = self._rows_of(given)
            if self._bounds:
                rows = np.reshape([self._bounds.clipped(row).copy() for row in rows[:]], rows.shape)
            outputs = self.model.transform_many(rows)
        else:
            outputs = np.zeros((len(given), self._first_width(len(given.names))), self.model.dtype)
        keys = self._output_keys(outputs.shape[1])
        return dataframe.to_native_frame(outputs, like=given.frame, columns=keys)

    def debug_one(self, x: Sample) -> str:
        """Tables of the sample as the model sees it, and of its outputs."""
        outputs = {key: f"{value:.6g}" for key, value in self.transform_one(x).items()}
        return f"{super().debug_one(x)}\n\n{table(outputs)}"

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "prefix" and value != getattr(self, name, value):
            raise ValueError(
                "prefix cannot change, since later steps know the keys; "
                f"clone({{'prefix': {value!r}}}, include_attributes=True) makes a copy that has it"
            )
        super().__setattr__(name, value)

    def _output_keys(self, count: int | None = None) -> tuple[str, ...]:
        """The first `count` keys; by default, as many as there are sure to be."""
        prefix = type(self).__name__.lower() if self.prefix is None else self.prefix
        count = self._first_width(1) if count is None else count
        return tuple(f"{prefix}_{number}" for number in range(count))

    def _first_width(self, n_features: int) -> int:
        """How many outputs the model will have after its first row."""
        if getattr(self.model, "whiten", False) == "zca":
            return n_features
        count = self.model.n_components
        return prod(count) if isinstance(count, tuple) else count if isinstance(count, int) else 1


class Invertible(Transforming):
    """A transformer whose model can rebuild a row from its outputs."""

    def inverse_transform_one(self, x: Sample) -> dict[Any, float]:
        """The features that these outputs stand for. An output that is left out counts as zero."""
        outputs, columns = self._features.checked(x), self._features.columns
        if not columns:
            return {}
        width = self.model.transform_many(np.empty((0, len(columns)))).shape[1]
        keys = self._output_keys(width)
        if unknown := [key for key in outputs if key not in keys]:
            raise ValueError(f"{unknown[0]!r} is not an output; those are {keys[0]} to {keys[-1]}")
        return self._by_name(self.model.inverse_transform_one([outputs.get(k, 0) for k in keys]))


class Transformer(Transforming, _MiniBatch):
    """A transformer that needs no labels."""

    def learn_one(self, x: Sample) -> None:
        """Learn one sample."""
        self._learn_one(x)

    def learn_many(self, X: Any) -> None:
        """Learn the rows of a data frame in order. If one of them is bad, none is learned."""
        self._learn_many(X)


class WeightedTransformer(Transformer):
    """Takes river's `w`: a whole weight counts as that many copies of the sample."""

    def learn_one(self, x: Sample, w: float = _USUAL_WEIGHT) -> None:
        """Learn one sample."""
        features = self._features
        if (
            w is _USUAL_WEIGHT
            and self._trial is None
            and (row := features.whole_row(x)) is not None
        ):
            self.model.learn_one(row)  # as `_learn_one` would, three calls sooner
            features.last_learned = features.values
        else:
            self._learn_one(x, (), checked_weight(w))

    def learn_many(self, X: Any, w: Any = 1.0) -> None:
        """Learn the rows of a data frame in order. `w` is one weight for all, or one for each."""
        self._learn_many(X, (), w)


class SupervisedTransformer(Transforming, _SupervisedMiniBatch, _Supervised):
    """A transformer that learns from labels.

    A pipeline transforms a sample before this step has learned it. A feature that has hardly varied
    yet can then put the outputs hundreds of standard deviations out, and one such value spoils the
    next step's variances for thousands of samples. Hence `clip`, whose bound is Samuelson's.
    """

    clip: bool
    _options: ClassVar = {
        "clip": Option(
            True,
            bool,
            "In a transform, hold each feature within sqrt(n) standard deviations of the mean of "
            "the n samples learned. None of those is farther, so learning is not affected.",
        )
    }
    _own_attributes: ClassVar = {*Transforming._own_attributes, "_bounds"}
    _fixed_options: ClassVar = {"clip"}

    @property
    def _supervised(self) -> bool:
        return True

    def _begin_with(self, model: Any) -> None:
        super()._begin_with(model)
        # The samples behind a model that was assigned are unknown, and so are their bounds.
        is_needed = options.flag("clip", self.clip) and self._supervised and not model._n_features
        self._bounds = Bounds() if is_needed else None

    def _learned_record(self) -> Record:
        return super()._learned_record() | {"bounds": self._bounds and self._bounds.record()}

    def _restore_learned(self, saved: Fields) -> None:
        super()._restore_learned(saved)
        shape = self.model._n_rows, self.model._n_features
        self._bounds = (
            Bounds.restored(saved.part("bounds"), *shape) if saved.has("bounds") else None
        )

    def learn_one(self, x: Sample, y: Any = None) -> None:
        """Learn one sample and its label."""
        self._learn_one(x, self._given(checked_label(y)))

    def learn_many(self, X: Any, y: Any = None) -> None:
        """Learn the rows of a data frame and their labels. If one is bad, none is learned."""
        self._learn_many(X, self._given(y))

    def _teach_row(self, row: Any, labels: tuple[Any, ...], weight: Any) -> None:
        try:
            if weight is None:
                self.model.learn_one(row, *labels)
            else:
                self.model.learn_one(row, *labels, weights=weight)
            if self._bounds:
                self._bounds.learn(row, weight)
        except BaseException:  # an interrupt may have come between the two
            if self._bounds and self._bounds.n_rows < self.model.n_samples_seen_:
                self._bounds.learn(row, weight)
            raise

    def _teach_rows(self, rows: Any, labels: tuple[Any, ...], weights: Any) -> None:
        n_before = self.model.n_samples_seen_
        try:
            super()._teach_rows(rows, labels, weights)
        finally:  # an interrupt may have ended it after some leading rows
            if self._bounds:
                each = (row for _, block in Batch(rows).blocks() for row in block.copy())
                for t, row in enumerate(islice(each, self.model.n_samples_seen_ - n_before)):
                    self._bounds.learn(row, None if weights is None else weights[t])

    def _resize(self, width: int, past: str) -> None:
        super()._resize(width, past)
        if self._bounds:
            self._bounds.widen(width, past)

    def _given(self, y: Any) -> tuple[Any, ...]:
        """The arguments that pass `y` on to the model."""
        return (y,)


class WeightedSupervisedTransformer(SupervisedTransformer):
    """Takes river's `w`: a whole weight counts as that many copies of the sample."""

    def learn_one(self, x: Sample, y: Any = None, w: float = 1.0) -> None:
        """Learn one sample and its label."""
        self._learn_one(x, (checked_label(y),), checked_weight(w))

    def learn_many(self, X: Any, y: Any = None, w: Any = 1.0) -> None:
        """Learn a frame's rows and their labels. `w` is one weight for all, or one for each."""
        self._learn_many(X, (y,), w)
