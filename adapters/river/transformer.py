"""The bases of the transformers: dicts and frames in, and the same out."""

from math import prod
from typing import Any, ClassVar

import numpy as np
from river import base, compose
from river.utils import dataframe

from streampca.adapters.options import Option
from streampca.adapters.river import unions
from streampca.adapters.river.base import Estimator, Sample, table
from streampca.adapters.river.bounds import Bounds
from streampca.adapters.river.features import Table
from streampca.adapters.river.lessons import checked_label, checked_weight
from streampca.core import options
from streampca.core.checks import Batch, read_only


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

    def _prepare(self) -> None:
        if not isinstance(self.prefix, str | None):
            raise TypeError(f"prefix must be a string or None, not {self.prefix!r}")
        super()._prepare()
        self._keys: tuple[str, ...] = ()  # of the latest outputs
        self._may_be_in_union = False

    def transform_one(self, x: Sample) -> dict[Any, Any]:
        """The outputs for one sample. A feature that was never learned has no weight."""
        features = self._features
        row: Any = features.sparse_row(x) if features.is_sparse else features.whole_row(x)
        if row is None:
            row = features.filled(features.checked(x))
        if features.columns:
            outputs = self.model.transform_one(self._to_read(row)).tolist()
        else:
            outputs = [0.0] * self._first_width(len(x))
        keys = self._keys if len(self._keys) == len(outputs) else self._name_outputs(len(outputs))
        return dict(zip(keys, outputs))  # noqa: B905  (passing `strict` costs 3% of a row)

    def transform_many(self, X: Any) -> Any:
        """The outputs for each row, in a frame of the same library and with the same index."""
        given = Table(X, self._features.largest)
        if self._features.columns:
            outputs = self.model.transform_many(self._to_read(self._rows_of(given)))
        else:
            outputs = np.zeros((len(given), self._first_width(len(given.names))), self.model.dtype)
        keys = self._name_outputs(outputs.shape[1])
        return dataframe.to_native_frame(outputs, like=given.frame, columns=keys)

    def debug_one(self, x: Sample) -> str:
        """Tables of the sample as the model sees it, and of its outputs."""
        outputs = {key: f"{value:.6g}" for key, value in self.transform_one(x).items()}
        return f"{super().debug_one(x)}\n\n{table(outputs)}"

    def __add__(self, other: Any) -> compose.TransformerUnion:
        return unions.check(compose.TransformerUnion(self, other))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "prefix" and value != getattr(self, name, value):
            raise ValueError(
                "prefix cannot change, since later steps know the keys; "
                f"clone({{'prefix': {value!r}}}, include_attributes=True) makes a copy that has it"
            )
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_keys": (), "_may_be_in_union": True}

    def _name_outputs(self, count: int) -> tuple[str, ...]:
        if self._may_be_in_union:
            unions.check_those_around(self)
            self._may_be_in_union = False
        self._keys = self._output_keys(count)
        return self._keys

    def _output_keys(self, count: int | None = None) -> tuple[str, ...]:
        """The first `count` keys; by default, as many as there are sure to be."""
        prefix = type(self).__name__.lower() if self.prefix is None else self.prefix
        count = self._first_width(1) if count is None else count
        return tuple(f"{prefix}_{number}" for number in range(count))

    def _to_read(self, rows: Any) -> Any:
        """What the model is to transform, for one row or a frame's."""
        return rows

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


class Transformer(Transforming, base.MiniBatchTransformer):
    """A transformer that needs no labels."""

    def learn_one(self, x: Sample) -> None:
        """Learn one sample."""
        features = self._features
        if self._trial is None and (row := features.whole_row(x)) is not None:
            self.model.learn_one(row)  # as `_learn_one` would, two calls sooner
            features.last_learned = row
        else:
            self._learn_one(x)

    def learn_many(self, X: Any) -> None:
        """Learn the rows of a data frame in order. If one of them is bad, none is learned."""
        self._learn_many(X)


class WeightedTransformer(Transformer):
    """Takes river's `w`: a whole weight counts as that many copies of the sample."""

    def learn_one(self, x: Sample, w: float = 1.0) -> None:
        """Learn one sample."""
        self._learn_one(x, (), None if type(w) is float and w == 1 else checked_weight(w))

    def learn_many(self, X: Any, w: Any = 1.0) -> None:
        """Learn the rows of a data frame in order. `w` is one weight for all, or one for each."""
        self._learn_many(X, (), w)


class SupervisedTransformer(
    Transforming, base.MiniBatchSupervisedTransformer, base.SupervisedTransformer
):
    """A transformer that learns from labels.

    It needs both of river's bases. With only the first, a union would not pass it `y`. With only
    the second, a pipeline would train the next step on the raw features, yet predict from ours.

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
    _learned = (*Estimator._learned, "_bounds")
    _fixed_options: ClassVar = {"clip"}

    def _prepare(self) -> None:
        super()._prepare()
        is_needed = options.flag("clip", self.clip) and self._supervised
        self._bounds = Bounds() if is_needed else None

    def learn_one(self, x: Sample, y: Any = None) -> None:
        """Learn one sample and its label."""
        self._learn_one(x, self._given(checked_label(y)))

    def learn_many(self, X: Any, y: Any = None) -> None:
        """Learn the rows of a data frame and their labels. If one is bad, none is learned."""
        self._learn_many(X, self._given(y))

    def _teach_row(self, row: Any, labels: tuple[Any, ...], weight: Any) -> None:
        super()._teach_row(row, labels, weight)
        if self._bounds:
            self._bounds.learn(read_only(row[None]), None if weight is None else [weight])

    def _teach_rows(self, rows: Any, labels: tuple[Any, ...], weights: Any) -> None:
        super()._teach_rows(rows, labels, weights)
        if self._bounds:
            for start, block in Batch(rows).blocks():
                self._bounds.learn(block, None if weights is None else weights[start:])

    def _resize(self, width: int, past: str) -> None:
        super()._resize(width, past)
        if self._bounds:
            self._bounds.moments.widen(width, 0.0 if past == "zero" else np.nan)

    def _to_read(self, rows: Any) -> Any:
        return self._bounds.clipped(rows[:]) if self._bounds else rows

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
