"""Every model as a river estimator: dicts in and out, with features matched by name."""

from typing import Any

from streampca.adapters import records
from streampca.adapters.river import unions
from streampca.adapters.river.detectors import ReconstructionDetector
from streampca.adapters.river.models import (
    CRLS,
    CSA,
    DATER,
    DCA,
    GPCA,
    KDA,
    LDA,
    LLE,
    LPP,
    MFA,
    PCA,
    PLS,
    PSA,
    RDA,
    Brockett,
    FactorAnalysis,
    GraphEmbedding,
    Isomap,
    KernelMFA,
    KernelPCA,
    LaplacianEigenmap,
    RidgeDCA,
    RobustPCA,
    RobustTracker,
    TensorMFA,
)
from streampca.adapters.river.monitor import Monitor
from streampca.adapters.river.predictors import LDAClassifier, PLSRegressor, RDAClassifier
from streampca.core.storage import FilePath

__all__ = [
    "CRLS",
    "CSA",
    "DATER",
    "DCA",
    "GPCA",
    "KDA",
    "LDA",
    "LLE",
    "LPP",
    "MFA",
    "PCA",
    "PLS",
    "PSA",
    "RDA",
    "Brockett",
    "FactorAnalysis",
    "GraphEmbedding",
    "Isomap",
    "KernelMFA",
    "KernelPCA",
    "LDAClassifier",
    "LaplacianEigenmap",
    "Monitor",
    "PLSRegressor",
    "RDAClassifier",
    "ReconstructionDetector",
    "RidgeDCA",
    "RobustPCA",
    "RobustTracker",
    "TensorMFA",
]

unions.check_every_union()


def load(path: FilePath) -> Any:
    """The river adapter that `save` wrote to `path`, ready to go on learning."""
    return records.load("river", path)
