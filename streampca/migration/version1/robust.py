"""RobustPCA from format version 1."""

from streampca.core.record import Record
from streampca.migration.version1 import common
from streampca.migration.version1.common import Old

_OPTIONS = "n_components window outliers center standardize whiten max_stale dtype seed"


def upgrade(old: Old) -> Record:
    return common.learner(old, _OPTIONS, _state)


def _state(old: Old) -> Record:
    return {
        **common.model(old, _solution),
        "window": common.window(old["_window"]),
        "cell_weights": old["_weights"] and common.window(old["_weights"]),
    }


def _solution(old: Old) -> Record:
    noise = old["cell_noise"]
    return {
        **common.subspace(old),
        "unit": old["unit"],
        "typical_noise": noise["typical"],
        "noise_scales": noise["tolerances"],
        "feature_spreads": noise["spreads"],
        "ridge": noise["ridge"],
        "is_sparse": False,
        "residual_scales": old["residual_scales"],
        "drift_factor": 1.0,
        "row_numbers": old["numbers"],
        "scores": old["scores"],
        "row_weights": old["trust"],
        "convergence_rate": old["rate"],
        "checked_summary": old["landmarks"],
    }
