"""Each model's state from format version 1, but for the monitor's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streampca.core.record import Record

Old = dict[str, Any]


def taken(old: Old, names: str = "", **renamed: str) -> Record:
    """Some fields under their own `names`, and others as new name="old name"."""
    return {new: old[name] for new, name in [*((n, n) for n in names.split()), *renamed.items()]}


def _model(old: Old, solution: Callable[[Old], Record]) -> Record:
    """The fields that `Model` and `Supervised` keep."""
    fields = taken(old, solved_at="_solved_at", fresh_until="_fresh_until")
    fields["solution"] = old["_solution"] and solution(old["_solution"])
    return fields | ({"classes": list(old["_labels"]["codes"])} if "_labels" in old else {})


def _axes(old: Old) -> Record:
    return taken(old, "components scale") | {"mean": old["table"][0], "rotation": None}


def _projection(old: Old) -> Record:
    return _axes(old) | {"matrix": old["table"][1:]}


def _subspace(old: Old) -> Record:
    return _axes(old) | taken(old, "variances", total_variance="total")


def _window(old: Old) -> Record:
    slots, n_added = old["slots"], old["n_added"]
    held = np.arange(max(0, n_added - len(slots)), n_added)
    return {"items": slots[held % len(slots)], "n_added": n_added}


def _triangle(matrix: np.ndarray | None) -> np.ndarray | None:
    return None if matrix is None else matrix[np.tril_indices(len(matrix))]


def scatter(old: Old) -> Record:
    solution = {"PCA": _principal, "RidgeDCA": _subspace, "FactorAnalysis": _factors}
    state, n = old["_scatter"], old["_scatter"]["_n_waiting"]
    sums, within = state["_summary"], state["_summary"]["within"]
    summary = taken(sums, "weight concentration", class_shares="shares", class_means="means")
    summary["observed"] = sums["observed"] and taken(sums["observed"], "coverage mean variance")
    summary["within"] = taken(within, "leftover", directions="rows")
    summary["within"] |= {"triangle": _triangle(within["matrix"]), "probes": None}
    waiting = {"rows": state["_rows"][:n], "classes": state["_codes"][:n], "weights": None}
    new = taken(state, "rank", n_rows="_n_rows", block_rows="_block_rows")
    new |= {"extra_weight": 0.0, "summary": summary, "waiting": waiting}
    return _model(old, solution.get(old["class"], _discriminants)) | {"scatter": new}


def _principal(old: Old) -> Record:
    return _subspace(old) | taken(old, "feature_variances") | {"spare_axes": None}


def _discriminants(old: Old) -> Record:
    rule, within = old["rule"], old["rule"]["within"]
    ridged = {"triangle": _triangle(within["_matrix"])}
    if within["_matrix"] is None:
        ridged |= taken(within, directions="_rows", noise="_noise")
    new = _projection(old) | taken(old, "separations", total_separation="total")
    new |= taken(rule, "priors", deviations="scale", class_offsets="offsets")
    return new | {"within": ridged}


def _factors(old: Old) -> Record:
    same = "pattern unrotated correlation uniquenesses deviations count"
    new = _projection(old) | taken(old, same, warnings_given="doubts", keeps_order="is_settled")
    return new | {"discrepancy": old["discrepancy"] if np.isfinite(old["discrepancy"]) else None}


def tracking(old: Old) -> Record:
    k, d = old["_frame"]["axes"].shape
    segment = taken(old, length="_leg_length", n_rows="_leg_rows", scale="_leg_scale")
    segment |= {"scatter": old["_recent"][:, :k], "careful": False, "limits": None}
    if (scale := segment["scale"]) is not None:  # a segment ended if a variance halved or doubled
        segment["limits"] = np.array([scale**2 / 2, scale**2 * 2, np.full(d, np.inf)])
    weights, origin, offset, variance = old["_moments"]["_table"]
    count, weight, squares, is_uneven = map(float, old["_moments"]["_totals"])
    moments: Record = {"n_rows": int(count), "weight": weight, "squared_weights": squares}
    moments |= {"mean": np.array([origin, offset]), "variance": variance}
    moments["feature_weights"] = weights if is_uneven else None
    rule = {"_energies": "unit_energies", "_factor": "output_cholesky", "_rotation": "rotation"}
    new = _model(old, _subspace) | ({"output_cholesky": None} if old["class"] == "CRLS" else {})
    new |= {field: old[name] for name, field in rule.items() if name in old}
    new |= taken(old["_frame"], "axes scatter") | taken(old, rows_since_restart="_age")
    new |= {"weights": old["_weights"][:, :d], "moments": moments, "segment": segment}
    return new | {"n_late_features": 0, "unsettled_until": 0, "imputer": None}


def robust(old: Old) -> Record:
    new = _model(old, _robust_fit) | {"window": _window(old["_window"])}
    return new | {"cell_weights": old["_weights"] and _window(old["_weights"])}


def _robust_fit(old: Old) -> Record:
    noise = old["cell_noise"]
    new = _subspace(old) | taken(old, "unit residual_scales scores", row_numbers="numbers")
    new |= taken(old, row_weights="trust", convergence_rate="rate", checked_summary="landmarks")
    new |= taken(noise, typical_noise="typical", noise_scales="tolerances")
    new |= taken(noise, "ridge", feature_spreads="spreads")
    return new | {"is_sparse": False, "drift_factor": 1.0}


def gpca(old: Old) -> Record:
    return _model(old, _union) | {"window": _window(old["_window"])}


def _union(old: Old) -> Record:
    def flat(subspace: Old) -> Record:
        return taken(subspace, "basis spreads", center="centre", n_rows="size")

    return taken(old, "units noise", has_structure="is_structure") | {
        "present": [
            {"label": label, **flat(each), "in_units": flat(fitted)}
            for (label, each), fitted in zip(old["present"].items(), old["fitted"], strict=True)
        ],
        "departed": [{"label": label, **flat(each)} for label, each in old["departed"].items()],
        "normals": [
            {"label": label, "bisectors": each["right"], "is_flipped": each["signs"] < 0}
            for label, each in old["normals"].items()
        ],
    }


def embedding(old: Old) -> Record:
    window = taken(_window(old["_window"]), "n_added", rows="items")
    window["classes"] = _window(old["_codes"])["items"]
    window["positions"] = np.arange(window["n_added"] - len(window["rows"]), window["n_added"])
    state = _model(old, _embedding_fit) | {"window": window}
    if "_shape" in old:
        state["sample_shape"] = old["_shape"] and np.array(old["_shape"])
    return state


def _embedding_fit(old: Old) -> Record:
    new = taken(old, "eigenvalues embedding weights", inverse_scale="gain")
    new["positions"] = old["first"] + np.arange(len(old["embedding"]))
    match old["class"]:
        case "TensorEmbeddingFit":
            columns = taken(old, eigenvalues="column_eigenvalues", weights="column_weights")
            return new | {"placement": "tensor", "mean": old["mean"], "columns": columns}
        case "LinearEmbeddingFit":
            return new | {"placement": "linear", "mean": old["mean"]}
        case "KernelFit":
            new |= taken(old, "rows centre") | taken(old["similarity"], "gamma")
            return new | {"placement": "kernel"}
    return new | {"placement": old.get("extension", "paths"), "rows": old["rows"]}
