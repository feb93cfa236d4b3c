"""The graph embeddings of version 1."""

import numpy as np

from streampca.core.record import Record
from streampca.migration.version1 import common
from streampca.migration.version1.common import Old

_OPTIONS = (
    "n_components graph form n_neighbors n_pairs ridge kernel gamma degree coef0 shape "
    "window standardize max_stale dtype"
)


def upgrade(old: Old) -> Record:
    names = [name for name in _OPTIONS.split() if name in old]
    record = common.learner(old, " ".join(names), _state)
    if old["class"] in ("GraphEmbedding", "KernelMFA") and old["ridge"] is None:
        record["options"]["ridge"] = _ridge_that_none_meant(old)
    return record


def _ridge_that_none_meant(old: Old) -> float:
    graph, form = old.get("graph", "mfa"), old.get("form", "kernel")
    if form == "kernel" and old["kernel"] != "linear":
        return 1.0 if graph == "mfa" else 0.1
    return 1e-6 if graph in ("laplacian", "lle", "pca") else 0.1


def _state(old: Old) -> Record:
    rows, codes = common.window(old["_window"]), common.window(old["_codes"])
    n_added = rows["n_added"]
    window = {
        "rows": rows["items"],
        "classes": codes["items"],
        "positions": np.arange(n_added - len(rows["items"]), n_added),
        "n_added": n_added,
    }
    state = common.model(old, _fit) | {"window": window}
    if "_shape" in old:
        state["sample_shape"] = old["_shape"] and np.array(old["_shape"])
    return state


def _fit(old: Old) -> Record:
    record = {name: old[name] for name in ("eigenvalues", "embedding", "weights")}
    record["positions"] = old["first"] + np.arange(len(old["embedding"]))
    record["inverse_scale"] = old["gain"]
    match old["class"]:
        case "TensorEmbeddingFit":
            columns = {"eigenvalues": old["column_eigenvalues"], "weights": old["column_weights"]}
            return record | {"placement": "tensor", "mean": old["mean"], "columns": columns}
        case "LinearEmbeddingFit":
            return record | {"placement": "linear", "mean": old["mean"]}
        case "KernelFit":
            kernel = {"centre": old["centre"], "gamma": old["similarity"]["gamma"]}
            return record | {"placement": "kernel", "rows": old["rows"]} | kernel
    return record | {"placement": old.get("extension", "paths"), "rows": old["rows"]}
