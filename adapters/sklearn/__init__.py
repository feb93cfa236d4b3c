"""The models as scikit-learn estimators, and drop-ins for two of its own."""

from typing import Any

from streampca.adapters import records
from streampca.core.extras import needs
from streampca.core.storage import FilePath

with needs("scikit-learn", "streampca.adapters.sklearn"):
    import sklearn  # noqa: F401

from streampca.adapters.sklearn.incremental import IncrementalPCA
from streampca.adapters.sklearn.models import (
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
from streampca.adapters.sklearn.truncated import TruncatedSVD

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
    "IncrementalPCA",
    "Isomap",
    "KernelMFA",
    "KernelPCA",
    "LaplacianEigenmap",
    "RidgeDCA",
    "RobustPCA",
    "RobustTracker",
    "TensorMFA",
    "TruncatedSVD",
]


def load(path: FilePath) -> Any:
    """The scikit-learn adapter that `save` wrote to `path`, ready to go on learning."""
    return records.load("sklearn", path)
