"""From format version 1 to a record of version 2. No other code knows of version 1.

Version 1 dumped each object's attributes under its class name. Here such an object is a dict of
those attributes, with the name under "class".
"""

from typing import Any

from streampca.core.record import Record
from streampca.migration.version1 import models, monitor
from streampca.migration.version1.models import Old, taken

_LINEAR = "n_components half_life max_stale dtype"
_EMBEDDINGS = "GraphEmbedding Isomap LLE LaplacianEigenmap LPP MFA KernelPCA KDA KernelMFA"
_EMBEDDING = "graph form n_neighbors n_pairs ridge kernel gamma degree coef0 shape"
_WINDOWED = "n_components window max_stale dtype standardize"
_MONITOR = "warmup lags adapt feature_names half_life accept_after n_components"
# For some models, what converts their state, and the options that any of them had.
_FAMILIES = {
    "PCA": (models.scatter, f"{_LINEAR} method center standardize whiten"),
    "LDA": (models.scatter, f"{_LINEAR} ridge steady"),
    "DCA": (models.scatter, f"{_LINEAR} kind ridge steady"),
    "RidgeDCA": (models.scatter, f"{_LINEAR} standardize whiten"),
    "FactorAnalysis": (models.scatter, f"{_LINEAR} method rotation gamma standardize"),
    "CRLS PSA Brockett": (models.tracking, f"{_LINEAR} center standardize whiten"),
    "RobustPCA": (models.robust, f"{_WINDOWED} outliers center whiten seed"),
    "GPCA": (models.gpca, "window max_stale dtype n_subspaces dimensions affine max_subspaces"),
    f"{_EMBEDDINGS} CSA DATER TensorMFA": (models.embedding, f"{_WINDOWED} {_EMBEDDING}"),
    "Monitor": (monitor.state, _MONITOR),
}
_FAMILY_OF = {model: family for names, family in _FAMILIES.items() for model in names.split()}


def upgrade(old: Old) -> Record:
    state, options = _FAMILY_OF[old["class"]]
    new = taken(old, "metadata", n_features="_n_features", n_rows="_n_rows")
    new["options"] = {name: old[name] for name in options.split() if name in old}
    if old["class"] in ("GraphEmbedding", "KernelMFA") and old["ridge"] is None:
        new["options"]["ridge"] = _ridge_that_none_meant(old)
    if old["class"] == "Monitor":
        new["metadata"] = monitor.with_journal(old["metadata"], old["_n_rows"], old["_n_features"])
    return new | {"feature_names": None, "state": state(old) if old["_n_features"] else None}


def _ridge_that_none_meant(old: Old) -> float:
    graph, form = old.get("graph", "mfa"), old.get("form", "kernel")
    if form == "kernel" and old["kernel"] != "linear":
        return 1.0 if graph == "mfa" else 0.1
    return 1e-6 if graph in ("laplacian", "lle", "pca") else 0.1


def without_objects(value: Any) -> Any:
    """A header's encoded state, with each object turned into a record that names its class."""
    if isinstance(value, list):
        return [without_objects(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag != "object":
        return {tag: without_objects(content)}
    class_name, attributes = content
    fields = {name: without_objects(item) for name, item in attributes.items()}
    return {"record": fields | {"class": class_name}}
