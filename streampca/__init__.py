"""Learn subspaces from data as it arrives: one sample at a time, in bounded memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streampca import migration
from streampca.core import encoding, storage, trial
from streampca.core.errors import ModelFileError, NotFittedError, TooLargeError

if TYPE_CHECKING:
    from streampca.monitor import Monitor
    from streampca.scatter.discriminants.model import DCA, LDA
    from streampca.scatter.discriminants.rda import RDA
    from streampca.scatter.discriminants.ridge_dca import RidgeDCA
    from streampca.scatter.factors.model import FactorAnalysis
    from streampca.scatter.pca import PCA
    from streampca.scatter.regression.pls import PLS
    from streampca.tracking.brockett import Brockett
    from streampca.tracking.crls import CRLS
    from streampca.tracking.psa import PSA
    from streampca.tracking.robust import RobustTracker
    from streampca.windowed.embedding import (
        CSA,
        DATER,
        KDA,
        LLE,
        LPP,
        MFA,
        GraphEmbedding,
        Isomap,
        KernelMFA,
        KernelPCA,
        LaplacianEigenmap,
        TensorMFA,
    )
    from streampca.windowed.gpca import GPCA
    from streampca.windowed.robust import RobustPCA

__version__ = "0.1.0"

# Each model's module is imported on first use, so nobody waits for solvers that they never call.
_MODULES = {
    "PCA": "scatter.pca",
    "CRLS": "tracking.crls",
    "PSA": "tracking.psa",
    "Brockett": "tracking.brockett",
    "LDA": "scatter.discriminants.model",
    "DCA": "scatter.discriminants.model",
    "RidgeDCA": "scatter.discriminants.ridge_dca",
    "RDA": "scatter.discriminants.rda",
    "PLS": "scatter.regression.pls",
    "FactorAnalysis": "scatter.factors.model",
    "RobustPCA": "windowed.robust",
    "RobustTracker": "tracking.robust",
    "GPCA": "windowed.gpca",
    "Isomap": "windowed.embedding",
    "LLE": "windowed.embedding",
    "LaplacianEigenmap": "windowed.embedding",
    "LPP": "windowed.embedding",
    "MFA": "windowed.embedding",
    "KernelPCA": "windowed.embedding",
    "KDA": "windowed.embedding",
    "KernelMFA": "windowed.embedding",
    "CSA": "windowed.embedding",
    "DATER": "windowed.embedding",
    "TensorMFA": "windowed.embedding",
    "GraphEmbedding": "windowed.embedding",
    "Monitor": "monitor",
}
MODELS = tuple(_MODULES)
"""The names of all public models."""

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
    "MODELS",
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
    "LaplacianEigenmap",
    "ModelFileError",
    "Monitor",
    "NotFittedError",
    "RidgeDCA",
    "RobustPCA",
    "RobustTracker",
    "TensorMFA",
    "TooLargeError",
    "load",
]


def load(path: storage.FilePath) -> Any:
    """The model or adapter that `save` wrote to `path`, ready to go on learning.

    Raises:
        ModelFileError: The file is damaged, is not a model, or comes from a newer release.
    """
    with storage.reading(path) as saved:
        if saved.model == "Fleet":
            record = encoding.decode(saved.state, saved.arrays)
            return import_module(f"{__name__}.plant").Fleet.from_record(record)
        library, _, name = saved.model.partition(".")
        if library in ("river", "sklearn"):
            adapter = getattr(import_module(f"{__name__}.adapters.{library}"), name)
            loaded = adapter.from_record(encoding.decode(saved.state, saved.arrays))
            if model := vars(loaded).get("model") or vars(loaded).get("model_"):
                trial.restored(model.from_record, model.to_record())
            return loaded
        if saved.model not in _MODULES:
            raise ValueError(f"there is no model called {saved.model!r}")
        read = migration.upgraded if saved.version == 1 else encoding.decode
        return trial.restored(__getattr__(saved.model).from_record, read(saved.state, saved.arrays))


def __getattr__(name: str) -> Any:
    if name in ("streams", "plant", "plot", "vision"):
        return import_module(f"{__name__}.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
