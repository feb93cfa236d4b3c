"""The bases of the transformers: dicts and frames in, and the same out."""

from functools import lru_cache
from math import prod
from typing import Any, ClassVar, Self

import numpy as np
from river import base
from river.utils import dataframe

from streampca.adapters.options import Option
from streampca.adapters.river.base import Estimator, Sample, table
from streampca.adapters.river.features import FrameRows
from streampca.adapters.river.unions import free_prefix


class Transforming(Estimator):
    """Names the outputs `{prefix}_0`, `{prefix}_1` and so on. They are zero before any learning."""

    prefix: str | None
    _options: ClassVar = {
        "prefix": Option(
            None,
            str | None,
            "How the outputs' keys begin. None is the class's name in lower case, which gets a "
            "number if it joins a union that already has it.",
        )
    }

    def _prepare(self) -> None:
        if not isinstance(self.prefix, str | None):
            raise TypeError(f"prefix must be a string or None, not {self.prefix!r}")
        super()._prepare()
        self._key_prefix = type(self).__name__.lower() if self.prefix is None else self.prefix

    def transform_one(self, x: Sample) -> dict[Any, Any]:
        """The outputs for one sample. A feature that was never learned has no weight."""
        row = self._features.row(x)
        if len(row):
            outputs = self.model.transform_one(row).tolist()
        else:
            outputs = [0.0] * self._first_width(len(x))
        return dict(zip(_keys(self._key_prefix, len(outputs)), outputs, strict=False))

    def transform_many(self, X: Any) -> Any:
        """The outputs for each row, in a frame of the same library and with the same index."""
        frame = dataframe.into_frame(X)
        rows = FrameRows(frame, self._features)
        if self._features.names:
            outputs = self.model.transform_many(rows)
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
        if clone.prefix is not None:
            clone._key_prefix = clone.prefix
        elif (prefix := free_prefix(clone._key_prefix)) != clone._key_prefix:
            clone.prefix = clone._key_prefix = prefix
        return clone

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
        self._learn_one(x)

    def learn_many(self, X: Any) -> None:
        """Learn the rows of a data frame in order. If one of them is bad, none is learned."""
        self._learn_many(X)


class SupervisedTransformer(
    Transforming, base.MiniBatchSupervisedTransformer, base.SupervisedTransformer
):
    """A transformer that learns from labels.

    It needs both of river's bases. With only the first, a union would not pass it `y`. With only
    the second, a pipeline would train the next step on the raw features, yet predict from ours.
    """

    def learn_one(self, x: Sample, y: Any = None) -> None:
        """Learn one sample and its label."""
        self._learn_one(x, *self._given(y))

    def learn_many(self, X: Any, y: Any = None) -> None:
        """Learn the rows of a data frame and their labels. If one is bad, none is learned."""
        self._learn_many(X, *self._given(y))

    def _given(self, y: Any) -> tuple[Any, ...]:
        """The arguments that pass `y` on to the model."""
        return (y,)


@lru_cache(maxsize=256)
def _keys(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}_{number}" for number in range(count))
