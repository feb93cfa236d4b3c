"""Every model as a river estimator: dicts in and out, with features matched by name."""

from typing import Any

from river.base import Clusterer

import streampca
from streampca.adapters.base import adapted, load_adapter
from streampca.adapters.river import kinds, unions
from streampca.adapters.river.base import Sample, Weighted
from streampca.adapters.river.detectors import Monitor as Monitor
from streampca.adapters.river.detectors import ReconstructionDetector
from streampca.adapters.river.predictors import LDAClassifier, PLSRegressor, RDAClassifier
from streampca.core.storage import FilePath

__all__ = ["LDAClassifier", "PLSRegressor", "RDAClassifier", "ReconstructionDetector"]
__all__ += streampca.MODELS

unions.check_every_union()


def load(path: FilePath) -> Any:
    """The river adapter that `save` wrote to `path`, ready to go on learning."""
    return load_adapter("river", path)


class PCA(Weighted, kinds.Invertible, core=streampca.PCA):
    def _first_width(self, n_features: int) -> int:
        return n_features if self.model.n_components is None else super()._first_width(n_features)


class FactorAnalysis(Weighted, kinds.Invertible, core=streampca.FactorAnalysis): ...


class RidgeDCA(kinds.WeightedSupervised, kinds.Invertible, core=streampca.RidgeDCA): ...


class GPCA(kinds.Transformer, Clusterer, core=streampca.GPCA):
    """A clusterer, whose transform gives the distance to each subspace."""

    def predict_one(self, x: Sample) -> int:
        """The label of the sample's subspace, or -1 while there is none."""
        row = self._features.row(x)
        return self.model.predict_one(row) if len(row) else -1

    def _first_width(self, n_features: int) -> int:
        return self.model._n_labels


class GraphEmbedding(kinds.Supervised, core=streampca.GraphEmbedding):
    """Is supervised if its graph needs labels, or is a function, which is given any there are."""

    @property
    def _supervised(self) -> bool:
        return self.model.needs_labels or callable(self.model.graph)


CRLS = adapted(streampca.CRLS, kinds.Invertible)
PSA = adapted(streampca.PSA, kinds.Invertible)
Brockett = adapted(streampca.Brockett, kinds.Invertible)
LDA = adapted(streampca.LDA, kinds.WeightedSupervised)
DCA = adapted(streampca.DCA, kinds.WeightedSupervised)
RDA = adapted(streampca.RDA, kinds.WeightedSupervised)
PLS = adapted(streampca.PLS, kinds.WeightedSupervised)
RobustPCA = adapted(streampca.RobustPCA, kinds.Decomposing)
RobustTracker = adapted(streampca.RobustTracker, kinds.Decomposing)
Isomap = adapted(streampca.Isomap, kinds.Transformer)
LLE = adapted(streampca.LLE, kinds.Transformer)
LaplacianEigenmap = adapted(streampca.LaplacianEigenmap, kinds.Transformer)
LPP = adapted(streampca.LPP, kinds.Transformer)
MFA = adapted(streampca.MFA, kinds.Supervised)
KernelPCA = adapted(streampca.KernelPCA, kinds.Transformer)
KDA = adapted(streampca.KDA, kinds.Supervised)
KernelMFA = adapted(streampca.KernelMFA, kinds.Supervised)
CSA = adapted(streampca.CSA, kinds.Invertible)
DATER = adapted(streampca.DATER, kinds.Supervised)
TensorMFA = adapted(streampca.TensorMFA, kinds.Supervised)
