"""What the models of each form have in common: options, attributes, and the kind of sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.checks import Batch
from streampca.core.interrupts import uninterrupted
from streampca.core.record import Fields, Record
from streampca.windowed.embedding import fits
from streampca.windowed.embedding.base import Embedding, Function
from streampca.windowed.embedding.matrices import (
    FlatView,
    Shape,
    batch_shape,
    flattened,
    matrix_shape,
)


@dataclass(eq=False, repr=False, kw_only=True)
class AnyForm(Embedding):
    """The options of every embedding."""

    window: int = 1000
    standardize: bool = False
    max_stale: float = 0.1
    dtype: str = "float64"

    def _fit_with(self, attribute: str, *forms: str) -> Any:
        """The current fit, for an attribute that `GraphEmbedding` has only in some forms."""
        if self.form not in forms:
            raise AttributeError(f"the {self.form} form has no {attribute}")
        return self._current()


class DirectForm(AnyForm):
    form = "direct"


@dataclass(eq=False, repr=False, kw_only=True)
class LinearForm(AnyForm):
    form = "linear"
    steady: bool = True

    @property
    def components_(self) -> Floats:
        """(n_outputs, n_features): the outputs are `(x - mean_) / scale_ @ components_.T`."""
        return self._published(self._fit_with("components_", "linear", "tensor").components())

    @property
    def mean_(self) -> Floats:
        """The window's mean row. The Laplacian graph weights each row by its number of links."""
        return self._fit_with("mean_", "linear", "tensor").mean * self.scale_


@dataclass(eq=False, repr=False, kw_only=True)
class KernelForm(AnyForm):
    form = "kernel"
    kernel: str | Function = "rbf"
    gamma: float | None = None
    degree: int = 3
    coef0: float = 1.0

    @property
    def gamma_(self) -> float:
        """The `gamma` in use: yours, or the one chosen at the last refit."""
        fit = self._fit_with("gamma_", "kernel")
        chosen = fit.similarity.gamma if isinstance(fit, fits.KernelFit) else self.gamma
        return chosen or 1 / self._n_features


@dataclass(eq=False, repr=False, kw_only=True)
class TensorForm(LinearForm):
    form = "tensor"
    shape: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._shape = self.shape  # or the first sample's, if that is a matrix

    def learn_one(self, x: Any, y: Any = None) -> None:
        """Learn one sample: a matrix, or its cells as a flat row."""
        if self._n_features:
            return super().learn_one(x, y)
        self._learn_first(super().learn_one, x, y, matrix_shape(x))

    def learn_many(self, X: Any, y: Any = None) -> None:
        """Learn samples in order: matrices, or flat rows. If one is bad, none is learned."""
        if self._n_features:
            return super().learn_many(X, y)
        self._learn_first(super().learn_many, X, y, batch_shape(X))

    @uninterrupted
    def _learn_first(self, learn: Function, samples: Any, y: Any, found: Shape | None) -> None:
        try:
            learn(samples, y)
        finally:  # an interrupt may leave some leading samples learned
            if self._n_features:
                self._shape = self.shape or found

    @property
    def mode_components_(self) -> tuple[Floats, Floats]:
        """U1' and U2'. A centred sample X gives the outputs U1' X U2."""
        fit = self._fit_with("mode_components_", "tensor")
        return self._published(fit.weights.T), self._published(fit.column_weights.T)

    def _record(self) -> Record:
        return super()._record() | {"sample_shape": self._shape and np.array(self._shape)}

    def _restore(self, saved: Fields) -> None:
        if saved.has("sample_shape"):
            height, width = saved.integers("sample_shape", (2,), 1).tolist()
            self._shape = height, width
            is_right = height * width == self._n_features and self.shape in (None, self._shape)
            saved.require(is_right, "sample_shape", "does not fit the rows")
        super()._restore(saved)

    def _sample_shape(self) -> Shape:
        return self._shape or super()._sample_shape()

    def _expected(self, found: Shape) -> Shape:
        return self._sample_shape() if self._shape or self._n_features else found

    def _as_row(self, x: Any) -> Floats:
        if self.form == "tensor" and (found := matrix_shape(x)):
            x = flattened(x, self._expected(found))
        return super()._as_row(x)

    def _as_batch(self, X: Any) -> Batch:
        if self.form == "tensor" and (found := batch_shape(X)):
            X = FlatView(X, self._expected(found))
        return super()._as_batch(X)

    def _reserve(self, n_features: int) -> None:
        if self._shape and n_features != (n_cells := self._shape[0] * self._shape[1]):
            raise ValueError(
                f"row 0 has {n_features} columns, but samples of shape {self._shape} have {n_cells}"
            )
        super()._reserve(n_features)
