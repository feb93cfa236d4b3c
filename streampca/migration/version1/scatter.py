"""PCA, LDA, DCA, RidgeDCA and FactorAnalysis from format version 1."""

import numpy as np

from streampca.core.record import Record
from streampca.migration.version1 import common
from streampca.migration.version1.common import Old

_OPTIONS = {
    "PCA": "method center standardize whiten",
    "LDA": "ridge steady",
    "DCA": "kind ridge steady",
    "RidgeDCA": "standardize whiten",
    "FactorAnalysis": "method rotation gamma standardize",
}


def upgrade(old: Old) -> Record:
    names = f"n_components half_life max_stale dtype {_OPTIONS[old['class']]}"
    return common.learner(old, names, _state)


def _state(old: Old) -> Record:
    solution = {"PCA": _principal, "RidgeDCA": common.subspace, "FactorAnalysis": _factors}
    fields = common.model(old, solution.get(old["class"], _discriminants))
    return fields | {"scatter": _scatter(old["_scatter"])}


def _scatter(old: Old) -> Record:
    summary, n_waiting = old["_summary"], old["_n_waiting"]
    within, observed = summary["within"], summary["observed"]
    return {
        "rank": old["rank"],
        "n_rows": old["_n_rows"],
        "extra_weight": 0.0,
        "summary": {
            "weight": summary["weight"],
            "concentration": summary["concentration"],
            "class_shares": summary["shares"],
            "class_means": summary["means"],
            "within": {
                "directions": within["rows"],
                "leftover": within["leftover"],
                "triangle": _triangle(within["matrix"]),
                "probes": None,
            },
            "observed": observed and {n: observed[n] for n in ("coverage", "mean", "variance")},
        },
        "block_rows": old["_block_rows"],
        "waiting": {
            "rows": old["_rows"][:n_waiting],
            "classes": old["_codes"][:n_waiting],
            "weights": None,
        },
    }


def _principal(old: Old) -> Record:
    return common.subspace(old) | {
        "feature_variances": old["feature_variances"],
        "spare_axes": None,
    }


def _discriminants(old: Old) -> Record:
    rule, within = old["rule"], old["rule"]["within"]
    ridged = {"triangle": _triangle(within["_matrix"])}
    if within["_matrix"] is None:
        ridged |= {"directions": within["_rows"], "noise": within["_noise"]}
    return common.projection(old) | {
        "separations": old["separations"],
        "total_separation": old["total"],
        "priors": rule["priors"],
        "deviations": rule["scale"],
        "class_offsets": rule["offsets"],
        "within": ridged,
    }


def _factors(old: Old) -> Record:
    same = "pattern unrotated correlation uniquenesses deviations count"
    return {
        **common.projection(old),
        **{name: old[name] for name in same.split()},
        "discrepancy": old["discrepancy"] if np.isfinite(old["discrepancy"]) else None,
        "warnings_given": old["doubts"],
        "keeps_order": old["is_settled"],
    }


def _triangle(matrix: np.ndarray | None) -> np.ndarray | None:
    return None if matrix is None else matrix[np.tril_indices(len(matrix))]
