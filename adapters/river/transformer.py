"""The bases of the transformers: dicts and frames in, and the same out."""

from functools import lru_cache
from math import prod, sqrt
from typing import Any, ClassVar, Self

import numpy as np
from river import base
from river.utils import dataframe

from streampca.adapters.options import Option
from streampca.adapters.river.base import Estimator, Sample, table
from streampca.adapters.river.features import Features, FrameRows
from streampca.adapters.river.unions import free_prefix
from streampca.core import options
from streampca.core.checks import Batch, read_only
from streampca.core.moments import Moments


class Transforming(Estimator):
    """Names the outputs `{prefix}_0`, `{prefix}_1` and so on. They are zero before any learning."""

    prefix: str | None
    _options: ClassVar = {
        "prefix": Option(
            None,
            str | None,
            "How the outputs' keys begin. None is the class's name in lower case. In a union "
            "that already has the prefix, it gets a number.",
        )
    }

    def _prepare(self) -> None:
        if not isinstance(self.prefix, str | None):
            raise TypeError(f"prefix must be a string or None, not {self.prefix!r}")
        super()._prepare()
        self._key_prefix = self._asked_prefix

    @property
    def _asked_prefix(self) -> str:
        return type(self).__name__.lower() if self.prefix is None else self.prefix

    def transform_one(self, x: Sample) -> dict[Any, Any]:
        """The outputs for one sample. A feature that was never learned has no weight."""
        row = self._features.row(x)
        if len(row):
            outputs = self.model.transform_one(self._to_read(row)).tolist()
        else:
            outputs = [0.0] * self._first_width(len(x))
        keys = _keys(self._key_prefix, len(outputs))
        return dict(zip(keys, outputs))  # noqa: B905  (passing `strict` costs 3% of a row)

    def transform_many(self, X: Any) -> Any:
        """The outputs for each row, in a frame of the same library and with the same index."""
        frame = dataframe.into_frame(X)
        rows = FrameRows(frame, self._features)
        if self._features.names:
            outputs = self.model.transform_many(self._to_read(rows))
        else:
            outputs = np.zeros((len(frame), self._first_width(frame.shape[1])), self.model.dtype)
        keys = _keys(self._key_prefix, outputs.shape[1])
        return dataframe.to_native_frame(outputs, like=frame, columns=keys)

    def debug_one(self, x: Sample) -> str:
        """Tables of the sample as the model sees it, and of its outputs."""
        outputs = {key: f"{value:.6g}" for key, value in self.transform_one(x).items()}
        return f"{super().debug_one(x)}\n\n{table(outputs)}"

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """A new adapter with the same parameters, and with what was learned if that is asked."""
        clone = super().clone(new_params, include_attributes)
        wanted = self._key_prefix if clone.prefix == self.prefix else clone._asked_prefix
        clone._key_prefix = free_prefix(wanted, stem=clone._asked_prefix)
        return clone

    def _to_read(self, rows: Any) -> Any:
        """What the model is to transform, for one row or a frame's."""
        return rows

    def _first_width(self, n_features: int) -> int:
        """How many outputs the model will have after its first row."""
        if getattr(self.model, "whiten", False) == "zca":
            return n_features
        count = self.model.n_components
        return prod(count) if isinstance(count, tuple) else count if isinstance(count, int) else 1


class Transformer(Transforming, base.MiniBatchTransformer):
    """A transformer that needs no labels."""

    def learn_one(self, x: Sample) -> None:
        """Learn one sample."""
        if (row := self._features.whole_row(x)) is None:
            self._learn_one(x)
        else:
            self.model.learn_one(row)

    def learn_many(self, X: Any) -> None:
        """Learn the rows of a data frame in order. If one of them is bad, none is learned."""
        self._learn_many(X)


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

    def _prepare(self) -> None:
        super()._prepare()
        is_needed = options.flag("clip", self.clip) and self._supervised
        self._moments = Moments(0, half_life=None) if is_needed else None

    def learn_one(self, x: Sample, y: Any = None) -> None:
        """Learn one sample and its label."""
        row = self._learn_one(x, *self._given(y))
        if self._moments and row is not None:
            self._moments.update(read_only(row[None]))

    def learn_many(self, X: Any, y: Any = None) -> None:
        """Learn the rows of a data frame and their labels. If one is bad, none is learned."""
        rows = self._learn_many(X, *self._given(y))
        if self._moments and rows is not None:
            for _, block in Batch(rows).blocks():
                self._moments.update(block)

    def _resize(self, features: Features) -> None:
        super()._resize(features)
        if self._moments:
            self._moments.widen(len(features.names), features.absent)

    def _to_read(self, rows: Any) -> Any:
        if not (moments := self._moments):
            return rows
        mean, reach = moments.mean, np.sqrt(moments.variance) * sqrt(moments.weight)
        reach[reach == 0] = np.inf
        return np.minimum(np.maximum(rows[:], mean - reach), mean + reach)

    def _given(self, y: Any) -> tuple[Any, ...]:
        """The arguments that pass `y` on to the model."""
        return (y,)


@lru_cache(maxsize=256)
def _keys(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}_{number}" for number in range(count))
