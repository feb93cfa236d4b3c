"""The bases of the transformers: dicts and frames in, and the same out."""

from collections.abc import Hashable
from math import prod
from typing import Any, ClassVar

import numpy as np
from river import base
from river.utils import dataframe

from streampca.adapters.river.base import Estimator, Sample, WeightedWithY, tabulated
from streampca.adapters.river.clipping import Bounds
from streampca.adapters.river.rows import Table
from streampca.core import options

# river 0.27 tells kinds of step apart by these bases. Later releases look at their methods.
_MiniBatch: Any = getattr(base, "MiniBatchTransformer", base.Transformer)
_SupervisedMiniBatch: Any = getattr(base, "MiniBatchSupervisedTransformer", base.Transformer)
_Supervised: Any = getattr(base, "SupervisedTransformer", object)


class Transforming(Estimator):
    """Names the outputs `{prefix}_0`, `{prefix}_1` and so on. They are zero before any learning.

    Other Parameters:
        steady: Where the model has it, it is on here, since the next step learns from the outputs.
        prefix: How the outputs' keys begin. None is the class's name in lower case. Two adapters in
            one union need different ones.
    """

    prefix: str | None = None
    _core_defaults: ClassVar = {"steady": True}
    _output_names: tuple[str, ...] = ()  # of the latest outputs

    def _construct(self, *args: Any, **kwargs: Any) -> None:
        super()._construct(*args, **kwargs)
        if not isinstance(self.prefix, str | None):
            raise TypeError(f"prefix must be a string or None, not {self.prefix!r}")

    def transform_one(self, x: Sample) -> dict[Any, Any]:
        """The outputs for one sample. A feature that was never learned has no weight."""
        features = self._features
        if (row := features.quick_row(x)) is None:
            row = features.row_of(features.checked(x))
        if features.columns:
            if features.bounds and row is not features.learned_row:
                row = features.bounds.clipped(row)
            outputs = self.model.transform_one(row).tolist()
        else:
            outputs = [0.0] * self._first_width(len(x))
        if len(keys := self._output_names) != len(outputs):
            keys = self._output_names = self._output_keys(len(outputs))
        return dict(zip(keys, outputs))  # noqa: B905  (passing `strict` costs 3% of a row)

    def transform_many(self, X: Any) -> Any:
        """The outputs for each row, in a frame of the same library and with the same index."""
        table = Table(X, self._features.largest)
        if self._features.columns:
            rows = table.rows(self._features)
            if bounds := self._features.bounds:
                rows = np.reshape([bounds.clipped(row).copy() for row in rows[:]], rows.shape)
            outputs = self.model.transform_many(rows)
        else:
            width = self._first_width(len(table.names))
            outputs = np.zeros((table.n_rows, width), self.model.dtype)
        keys = self._output_keys(outputs.shape[1])
        return dataframe.to_native_frame(outputs, like=table.frame, columns=keys)

    def debug_one(self, x: Sample) -> str:
        """Tables of the sample as the model sees it, and of its outputs."""
        outputs = {key: f"{value:.6g}" for key, value in self.transform_one(x).items()}
        return f"{super().debug_one(x)}\n\n{tabulated(outputs)}"

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "prefix" and value != vars(self).get(name, value):
            raise ValueError(
                "prefix cannot change, since later steps know the keys; "
                f"clone({{'prefix': {value!r}}}, include_attributes=True) makes a copy that has it"
            )
        super().__setattr__(name, value)

    def _output_keys(self, count: int) -> tuple[str, ...]:
        prefix = type(self).__name__.lower() if self.prefix is None else self.prefix
        return tuple(f"{prefix}_{number}" for number in range(count))

    def _first_width(self, n_features: int) -> int:
        """How many outputs the model will have after its first row."""
        if getattr(self.model, "whiten", False) == "zca":
            return n_features
        count = self.model.n_components
        return prod(count) if isinstance(count, tuple) else count if isinstance(count, int) else 1


class Transformer(Transforming, _MiniBatch):
    """A transformer that needs no labels."""


class Invertible(Transformer):
    """A transformer whose model can rebuild a row from its outputs."""

    def inverse_transform_one(self, x: Sample) -> dict[Any, float]:
        """The features that these outputs stand for. An output that is left out counts as zero."""
        outputs, columns = self._features.checked(x), self._features.columns
        if not columns:
            return {}
        keys = self._output_keys(self.model.transform_many(np.empty((0, len(columns)))).shape[1])
        if unknown := [key for key in outputs if key not in keys]:
            raise ValueError(f"{unknown[0]!r} is not an output; those are {keys[0]} to {keys[-1]}")
        return self._by_name(self.model.inverse_transform_one([outputs.get(k, 0) for k in keys]))


class Decomposing(Invertible):
    """A transformer that tells a sample's outliers from the rest."""

    def decompose_one(self, x: Sample) -> tuple[dict[Hashable, float], dict[Hashable, float]]:
        """The low-rank part and the outlier part of each feature that has been learned."""
        if not len(row := self._features.row(x)):
            return {}, {}
        low_rank, outliers = self.model.decompose_one(row)
        return self._by_name(low_rank), self._by_name(outliers)

    def outlier_mask_one(self, x: Sample) -> dict[Hashable, bool]:
        """Whether each feature that has been learned is an outlier."""
        row = self._features.row(x)
        return self._by_name(self.model.outlier_mask_one(row)) if len(row) else {}


class Supervised(Transforming, _SupervisedMiniBatch, _Supervised):
    """A transformer that learns from labels.

    A pipeline transforms a sample before this step has learned it. A feature that has hardly varied
    yet can then put the outputs hundreds of standard deviations out, and one such value spoils the
    next step's variances for thousands of samples. Hence `clip`, whose bound is Samuelson's.

    Other Parameters:
        clip: In a transform, hold each feature within sqrt(n) standard deviations of the mean of
            the n samples learned. None of those is farther, so learning is not affected.
    """

    clip: bool = True
    _fixed_options: ClassVar = {"clip"}

    def learn_one(self, x: Sample, y: Any = None) -> None:
        """Learn one sample and its label."""
        self._learn_one(x, y)

    def learn_many(self, X: Any, y: Any = None) -> None:
        """Learn the rows of a data frame and their labels. If one is bad, none is learned."""
        self._learn_many(X, y)

    @property
    def _supervised(self) -> bool:
        return True

    def _begin_with(self, model: Any) -> None:
        super()._begin_with(model)
        if options.flag("clip", self.clip) and self._supervised:
            self._features.bounds = Bounds()


class WeightedSupervised(WeightedWithY, Supervised):
    """A transformer that learns from labels, and takes river's `w`."""
