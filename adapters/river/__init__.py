"""Every model as a river estimator: dicts in and out, with features matched by name."""

from typing import Any

from river.base import Clusterer

import streampca
from streampca.adapters.base import adapted, load_adapter
from streampca.adapters.river import unions
from streampca.adapters.river.base import Sample, Weighted, WeightedSupervised
from streampca.adapters.river.detectors import Monitor as Monitor
from streampca.adapters.river.detectors import ReconstructionDetector
from streampca.adapters.river.predictors import LDAClassifier, PLSRegressor, RDAClassifier
from streampca.adapters.river.transformer import Decomposing, Invertible, Supervised, Transformer
from streampca.core.storage import FilePath

__all__ = ["LDAClassifier", "PLSRegressor", "RDAClassifier", "ReconstructionDetector"]
__all__ += streampca.MODELS

unions.check_every_union()


def load(path: FilePath) -> Any:
    """The river adapter that `save` wrote to `path`, ready to go on learning."""
    return load_adapter("river", path)


class PCA(Weighted, Invertible, core=streampca.PCA):
    def _first_width(self, n_features: int) -> int:
        return n_features if self.model.n_components is None else super()._first_width(n_features)


class FactorAnalysis(Weighted, Invertible, core=streampca.FactorAnalysis): ...


class LDA(WeightedSupervised, Supervised, core=streampca.LDA): ...


class DCA(WeightedSupervised, Supervised, core=streampca.DCA): ...


class RDA(WeightedSupervised, Supervised, core=streampca.RDA): ...


class PLS(WeightedSupervised, Supervised, core=streampca.PLS): ...


class RidgeDCA(WeightedSupervised, Supervised, Invertible, core=streampca.RidgeDCA): ...


class GPCA(Transformer, Clusterer, core=streampca.GPCA):
    """A clusterer, whose transform gives the distance to each subspace."""

    def predict_one(self, x: Sample) -> int:
        """The label of the sample's subspace, or -1 while there is none."""
        row = self._features.row(x)
        return self.model.predict_one(row) if len(row) else -1

    def _first_width(self, n_features: int) -> int:
        return self.model._n_labels


class GraphEmbedding(Supervised, core=streampca.GraphEmbedding):
    """Is supervised if its graph needs labels, or is a function, which is given any there are."""

    @property
    def _supervised(self) -> bool:
        return self.model.needs_labels or callable(self.model.graph)


CRLS = adapted(streampca.CRLS, Invertible)
PSA = adapted(streampca.PSA, Invertible)
Brockett = adapted(streampca.Brockett, Invertible)
RobustPCA = adapted(streampca.RobustPCA, Decomposing)
RobustTracker = adapted(streampca.RobustTracker, Decomposing)
Isomap = adapted(streampca.Isomap, Transformer)
LLE = adapted(streampca.LLE, Transformer)
LaplacianEigenmap = adapted(streampca.LaplacianEigenmap, Transformer)
LPP = adapted(streampca.LPP, Transformer)
MFA = adapted(streampca.MFA, Supervised)
KernelPCA = adapted(streampca.KernelPCA, Transformer)
KDA = adapted(streampca.KDA, Supervised)
KernelMFA = adapted(streampca.KernelMFA, Supervised)
CSA = adapted(streampca.CSA, Invertible)
DATER = adapted(streampca.DATER, Supervised)
TensorMFA = adapted(streampca.TensorMFA, Supervised)
