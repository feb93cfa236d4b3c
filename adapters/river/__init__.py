"""Every model as a river estimator: dicts in and out, with features matched by name."""

from typing import Any

from river.base import Clusterer

import streampca
from streampca.adapters.base import load_adapter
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


class CRLS(Invertible, core=streampca.CRLS): ...


class PSA(Invertible, core=streampca.PSA): ...


class Brockett(Invertible, core=streampca.Brockett): ...


class FactorAnalysis(Weighted, Invertible, core=streampca.FactorAnalysis): ...


class LDA(WeightedSupervised, Supervised, core=streampca.LDA): ...


class DCA(WeightedSupervised, Supervised, core=streampca.DCA): ...


class RDA(WeightedSupervised, Supervised, core=streampca.RDA): ...


class PLS(WeightedSupervised, Supervised, core=streampca.PLS): ...


class RidgeDCA(WeightedSupervised, Supervised, Invertible, core=streampca.RidgeDCA): ...


class RobustPCA(Decomposing, core=streampca.RobustPCA): ...


class RobustTracker(Decomposing, core=streampca.RobustTracker): ...


class GPCA(Transformer, Clusterer, core=streampca.GPCA):
    """A clusterer, whose transform gives the distance to each subspace."""

    def predict_one(self, x: Sample) -> int:
        """The label of the sample's subspace, or -1 while there is none."""
        row = self._features.row(x)
        return self.model.predict_one(row) if len(row) else -1

    def _first_width(self, n_features: int) -> int:
        return self.model._n_labels


class Isomap(Transformer, core=streampca.Isomap): ...


class LLE(Transformer, core=streampca.LLE): ...


class LaplacianEigenmap(Transformer, core=streampca.LaplacianEigenmap): ...


class LPP(Transformer, core=streampca.LPP): ...


class MFA(Supervised, core=streampca.MFA): ...


class KernelPCA(Transformer, core=streampca.KernelPCA): ...


class KDA(Supervised, core=streampca.KDA): ...


class KernelMFA(Supervised, core=streampca.KernelMFA): ...


class CSA(Invertible, core=streampca.CSA): ...


class DATER(Supervised, core=streampca.DATER): ...


class TensorMFA(Supervised, core=streampca.TensorMFA): ...


class GraphEmbedding(Supervised, core=streampca.GraphEmbedding):
    """Is supervised if its graph needs labels, or is a function, which is given any there are."""

    @property
    def _supervised(self) -> bool:
        return self.model.needs_labels or callable(self.model.graph)
