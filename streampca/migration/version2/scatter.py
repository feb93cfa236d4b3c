"""PCA, the discriminants and FactorAnalysis, from format version 2.

Version 2 counted the rows of an unfinished block as part of the state. Now they wait beside it.
"""

import math
from typing import Any

import numpy as np

Record = dict[str, Any]
_MODELS = {"PCA", "LDA", "DCA", "RidgeDCA", "FactorAnalysis"}


def upgrade(model: str, record: Record) -> Record:
    if model not in _MODELS or record["state"] is None:
        return record
    state = record["state"] | {"waiting": None, "running": None, "stepped_axes": None}
    if "waiting" in state["scatter"]:
        state["scatter"], state["waiting"] = _without_waiting(state["scatter"])
    elif "row_starts" in state["scatter"]:
        state["scatter"] = _sparse(
            state["scatter"], record["n_rows"], record["options"]["half_life"]
        )
    if (solution := state["solution"]) is not None:
        state["solution"] = {
            name: value for name, value in solution.items() if name != "spare_axes"
        }
        if model == "FactorAnalysis":
            del state["solution"]["count"], state["solution"]["discrepancy"]
            state["solution"]["n_steps"] = 0
        if model in ("LDA", "DCA"):
            state["solution"] |= {"newer_mean": None, "within": _factorised(solution["within"])}
    return record | {"state": state}


def _without_waiting(old: Record) -> tuple[Record, Record | None]:
    scatter = dict(old)
    waiting = scatter.pop("waiting")
    n_rows, weights = len(waiting["rows"]), waiting["weights"]
    scatter["n_rows"] = old["n_rows"] - n_rows
    if weights is not None:
        scatter["extra_weight"] = old["extra_weight"] - float(np.sum(weights) - n_rows)
    scatter["has_gaps"] = bool(np.isnan(waiting["rows"]).any())
    return scatter, waiting if n_rows else None


def _factorised(old: Record) -> Record:
    """A classifier's matrix is now saved as its Cholesky factor."""
    new = {name: value for name, value in old.items() if name != "triangle"} | {"factor": None}
    if old["triangle"] is None:
        return new
    width = math.isqrt(2 * len(old["triangle"]))
    matrix = np.zeros((width, width))
    matrix[np.tril_indices(width)] = old["triangle"]
    values, vectors = np.linalg.eigh(matrix)  # rounding may have left an eigenvalue below zero
    roots = vectors * np.sqrt(np.maximum(values, 1e-16 * values[-1]))
    upper = np.asarray(np.linalg.qr(roots.T, "r"))
    return new | {"factor": (upper * np.sign(upper.diagonal())[:, None])[np.triu_indices(width)]}


def _sparse(old: Record, n_rows: int, half_life: float | None) -> Record:
    """The weight that the summarised rows were given follows from what is left of it."""
    weight = given = old["summary"]["weight"]
    n_summarised = max(n_rows - len(old["weights"]), 0) if weight else 0
    if half_life is not None:
        unfilled = 1 - weight * (1 - 0.5 ** (1 / half_life))
        given = (
            -half_life * math.log2(unfilled)
            if unfilled > 1e-12
            else max(40 * half_life, n_summarised)
        )
    return old | {"summary_rows": n_summarised, "summary_extra_weight": float(given - n_summarised)}
