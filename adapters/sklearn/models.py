"""Each model that transforms, as a scikit-learn estimator."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClusterMixin

import streampca
from streampca.adapters.options import Option, adapts
from streampca.adapters.sklearn.base import (
    Classifier,
    Transformer,
    WeightedTransformer,
    WindowedTransformer,
)
from streampca.core.arrays import Floats, Ints
from streampca.windowed.embedding.base import LABELLED_GRAPHS


@adapts(streampca.PCA)
class PCA(WeightedTransformer): ...


@adapts(streampca.CRLS)
class CRLS(Transformer): ...


@adapts(streampca.PSA)
class PSA(Transformer): ...


@adapts(streampca.Brockett)
class Brockett(Transformer): ...


@adapts(streampca.FactorAnalysis)
class FactorAnalysis(WeightedTransformer): ...


@adapts(streampca.LDA)
class LDA(Classifier): ...


@adapts(streampca.DCA)
class DCA(Classifier): ...


@adapts(streampca.RidgeDCA)
class RidgeDCA(WeightedTransformer): ...


class Decomposing(Transformer):
    """A transformer that tells a row's outliers from the rest."""

    def decompose(self, X: Any) -> tuple[Floats, Floats]:
        """The rows' low-rank parts and their outlier parts, which add up to them."""
        rows = self._rows_to_read(X)
        return self.model_.decompose_many(rows)

    def outlier_mask(self, X: Any) -> np.ndarray:
        """Which cells are outliers."""
        rows = self._rows_to_read(X)
        return self.model_.outlier_mask_many(rows)


@adapts(streampca.RobustPCA)
class RobustPCA(Decomposing, WindowedTransformer):
    def fit(self, X: Any, y: Any = None, weights: Any = None) -> Self:
        """Learn `X` afresh. `weights` has a number for each cell, or one column."""
        return self._learn(X, y, afresh=True, weights=weights)

    def partial_fit(self, X: Any, y: Any = None, weights: Any = None) -> Self:
        """Learn more rows, with `weights` as in `fit`."""
        return self._learn(X, y, afresh=False, weights=weights)


@adapts(streampca.RobustTracker)
class RobustTracker(Decomposing): ...


@adapts(streampca.GPCA)
class GPCA(ClusterMixin, WindowedTransformer):
    """A clusterer, whose transform gives the distance to each subspace.

    Attributes:
        labels_: The subspace of each row in the last call to `fit` or `partial_fit`.
    """

    n_clusters: int | None
    _options: ClassVar = {
        "n_clusters": Option(
            None, int | None, "scikit-learn's name for `n_subspaces`, which it overrides."
        )
    }

    def predict(self, X: Any) -> Ints:
        """The label of each row's subspace, or -1 if there is none."""
        rows = self._rows_to_read(X)
        return self.model_.predict_many(rows)

    def _new_model(self, **overrides: Any) -> Any:
        if self.n_clusters is not None:
            overrides["n_subspaces"] = self.n_clusters
        return super()._new_model(**overrides)

    def _learn(self, X: Any, y: Any, **how: Any) -> Self:
        self.labels_ = super()._learn(X, y, **how).predict(X)
        return self


@adapts(streampca.Isomap)
class Isomap(WindowedTransformer): ...


@adapts(streampca.LLE)
class LLE(WindowedTransformer): ...


@adapts(streampca.LaplacianEigenmap)
class LaplacianEigenmap(WindowedTransformer): ...


@adapts(streampca.LPP)
class LPP(WindowedTransformer): ...


@adapts(streampca.MFA)
class MFA(WindowedTransformer): ...


@adapts(streampca.KernelPCA)
class KernelPCA(WindowedTransformer): ...


@adapts(streampca.KDA)
class KDA(WindowedTransformer): ...


@adapts(streampca.KernelMFA)
class KernelMFA(WindowedTransformer): ...


@adapts(streampca.CSA)
class CSA(WindowedTransformer):
    _takes_matrices = True


@adapts(streampca.DATER)
class DATER(WindowedTransformer):
    _takes_matrices = True


@adapts(streampca.TensorMFA)
class TensorMFA(WindowedTransformer):
    _takes_matrices = True


@adapts(streampca.GraphEmbedding)
class GraphEmbedding(WindowedTransformer):
    graph: Any
    _takes_matrices = True

    @property
    def _needs_labels(self) -> bool:
        return self.graph in LABELLED_GRAPHS

    def _checked_labels(self, y: Any) -> Any:
        return y if callable(self.graph) else super()._checked_labels(y)
