"""Learn subspaces from data as it arrives: one sample at a time, in bounded memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streampca import migration
from streampca.core import storage
from streampca.core.errors import ModelFileError, NotFittedError, TooLargeError

if TYPE_CHECKING:
    from streampca.monitor import Monitor as Monitor
    from streampca.scatter.discriminants.model import DCA as DCA
    from streampca.scatter.discriminants.model import LDA as LDA
    from streampca.scatter.discriminants.rda import RDA as RDA
    from streampca.scatter.discriminants.ridge_dca import RidgeDCA as RidgeDCA
    from streampca.scatter.factors.model import FactorAnalysis as FactorAnalysis
    from streampca.scatter.pca import PCA as PCA
    from streampca.scatter.regression.pls import PLS as PLS
    from streampca.tracking.brockett import Brockett as Brockett
    from streampca.tracking.crls import CRLS as CRLS
    from streampca.tracking.psa import PSA as PSA
    from streampca.tracking.robust import RobustTracker as RobustTracker
    from streampca.windowed.embedding.models import CSA as CSA
    from streampca.windowed.embedding.models import DATER as DATER
    from streampca.windowed.embedding.models import KDA as KDA
    from streampca.windowed.embedding.models import LLE as LLE
    from streampca.windowed.embedding.models import LPP as LPP
    from streampca.windowed.embedding.models import MFA as MFA
    from streampca.windowed.embedding.models import GraphEmbedding as GraphEmbedding
    from streampca.windowed.embedding.models import Isomap as Isomap
    from streampca.windowed.embedding.models import KernelMFA as KernelMFA
    from streampca.windowed.embedding.models import KernelPCA as KernelPCA
    from streampca.windowed.embedding.models import LaplacianEigenmap as LaplacianEigenmap
    from streampca.windowed.embedding.models import TensorMFA as TensorMFA
    from streampca.windowed.gpca.model import GPCA as GPCA
    from streampca.windowed.robust.model import RobustPCA as RobustPCA

__version__ = "0.1.0"

_EMBEDDINGS = ["Isomap", "LLE", "LaplacianEigenmap", "LPP", "MFA", "KernelPCA", "KDA", "KernelMFA"]
_EMBEDDINGS += ["CSA", "DATER", "TensorMFA", "GraphEmbedding"]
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
    "RobustPCA": "windowed.robust.model",
    "RobustTracker": "tracking.robust",
    "GPCA": "windowed.gpca.model",
    **dict.fromkeys(_EMBEDDINGS, "windowed.embedding.models"),
    "Monitor": "monitor",
}
MODELS = tuple(_MODULES)
"""The names of all public models."""

__all__ = [*MODELS, "MODELS", "ModelFileError", "NotFittedError", "TooLargeError", "load"]


def load(path: storage.FilePath) -> Any:
    """The model or adapter that `save` wrote to `path`, ready to go on learning.

    Raises:
        ModelFileError: The file is damaged, is not a model, or comes from a newer release.
    """
    header, arrays = storage.read(path)
    with storage.blaming(path):
        kind, state = header["model"], header["state"]
        if kind == "Fleet":
            return __getattr__("plant").Fleet.from_record(storage.decode(state, arrays))
        library, _, name = kind.partition(".")
        if library in ("river", "sklearn"):
            adapter = getattr(import_module(f"{__name__}.adapters.{library}"), name)
            loaded = adapter.from_record(storage.decode(state, arrays))
            if model := vars(loaded).get("model") or vars(loaded).get("model_"):
                storage.restored(model.from_record, model.to_record())
            return loaded
        if kind not in _MODULES:
            raise ValueError(f"there is no model called {kind!r}")
        decode = migration.upgraded if header["format_version"] == 1 else storage.decode
        return storage.restored(__getattr__(kind).from_record, decode(state, arrays))


def __getattr__(name: str) -> Any:
    if name in ("streams", "plant", "plot", "vision"):
        return import_module(f"{__name__}.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
