"""Each model that transforms, as a river estimator."""

from collections.abc import Hashable
from typing import Any

from river import base

import streampca
from streampca.adapters.options import adapts
from streampca.adapters.river.base import Sample
from streampca.adapters.river.transformer import (
    Invertible,
    SupervisedTransformer,
    Transformer,
    WeightedSupervisedTransformer,
    WeightedTransformer,
)


@adapts(streampca.PCA)
class PCA(WeightedTransformer, Invertible):
    def _first_width(self, n_features: int) -> int:
        return n_features if self.model.n_components is None else super()._first_width(n_features)


@adapts(streampca.CRLS)
class CRLS(Transformer, Invertible): ...


@adapts(streampca.PSA)
class PSA(Transformer, Invertible): ...


@adapts(streampca.Brockett)
class Brockett(Transformer, Invertible): ...


@adapts(streampca.FactorAnalysis)
class FactorAnalysis(WeightedTransformer, Invertible): ...


@adapts(streampca.LDA)
class LDA(WeightedSupervisedTransformer): ...


@adapts(streampca.DCA)
class DCA(WeightedSupervisedTransformer): ...


@adapts(streampca.RDA)
class RDA(WeightedSupervisedTransformer): ...


@adapts(streampca.PLS)
class PLS(WeightedSupervisedTransformer): ...


@adapts(streampca.RidgeDCA)
class RidgeDCA(WeightedSupervisedTransformer, Invertible): ...


class Decomposing(Transformer, Invertible):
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


@adapts(streampca.RobustPCA)
class RobustPCA(Decomposing): ...


@adapts(streampca.RobustTracker)
class RobustTracker(Decomposing): ...


@adapts(streampca.GPCA)
class GPCA(Transformer, base.Clusterer):
    """A clusterer, whose transform gives the distance to each subspace."""

    def predict_one(self, x: Sample) -> int:
        """The label of the sample's subspace, or -1 while there is none."""
        row = self._features.row(x)
        return self.model.predict_one(row) if len(row) else -1

    def _first_width(self, n_features: int) -> int:
        return self.model._n_labels


@adapts(streampca.Isomap)
class Isomap(Transformer): ...


@adapts(streampca.LLE)
class LLE(Transformer): ...


@adapts(streampca.LaplacianEigenmap)
class LaplacianEigenmap(Transformer): ...


@adapts(streampca.LPP)
class LPP(Transformer): ...


@adapts(streampca.MFA)
class MFA(SupervisedTransformer): ...


@adapts(streampca.KernelPCA)
class KernelPCA(Transformer): ...


@adapts(streampca.KDA)
class KDA(SupervisedTransformer): ...


@adapts(streampca.KernelMFA)
class KernelMFA(SupervisedTransformer): ...


@adapts(streampca.CSA)
class CSA(Transformer, Invertible): ...


@adapts(streampca.DATER)
class DATER(SupervisedTransformer): ...


@adapts(streampca.TensorMFA)
class TensorMFA(SupervisedTransformer): ...


@adapts(streampca.GraphEmbedding)
class GraphEmbedding(SupervisedTransformer):
    """Is supervised if its graph needs labels, or is a function, which is given any there are."""

    @property
    def _supervised(self) -> bool:
        return self.model.needs_labels or callable(self.model.graph)

    def _given(self, y: Any) -> tuple[Any, ...]:
        is_used = self.model.needs_labels or (self._supervised and y is not None)
        return (y,) if is_used else ()
