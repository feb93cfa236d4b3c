"""The parts of a version 1 model that came from `core`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streampca.core.record import Record

Old = dict[str, Any]


def learner(old: Old, option_names: str, state: Callable[[Old], Record]) -> Record:
    """A whole record. `state` is asked only if the model had learned a row."""
    return {
        "options": {name: old[name] for name in option_names.split()},
        "metadata": old["metadata"],
        "n_features": old["_n_features"],
        "n_rows": old["_n_rows"],
        "feature_names": None,
        "state": state(old) if old["_n_features"] else None,
    }


def model(old: Old, solution: Callable[[Old], Record]) -> Record:
    """The fields of the state that `Model` and `Supervised` keep."""
    fields = {
        "solved_at": old["_solved_at"],
        "fresh_until": old["_fresh_until"],
        "solution": old["_solution"] and solution(old["_solution"]),
    }
    if "_labels" in old:
        fields["classes"] = list(old["_labels"]["codes"])
    return fields


def projection(old: Old) -> Record:
    return {
        "components": old["components"],
        "mean": old["table"][0],
        "scale": old["scale"],
        "matrix": old["table"][1:],
        "rotation": None,
    }


def subspace(old: Old) -> Record:
    return {
        "components": old["components"],
        "mean": old["table"][0],
        "scale": old["scale"],
        "variances": old["variances"],
        "total_variance": old["total"],
        "rotation": None,
    }


def window(old: Old) -> Record:
    slots, n_added = old["slots"], old["n_added"]
    held = np.arange(max(0, n_added - len(slots)), n_added)
    return {"items": slots[held % len(slots)], "n_added": n_added}


def moments(old: Old) -> Record:
    weights, origin, offset, variance = old["_table"]
    count, weight, squares, is_uneven = map(float, old["_totals"])
    return {
        "n_rows": int(count),
        "weight": weight,
        "squared_weights": squares,
        "feature_weights": weights if is_uneven else None,
        "mean": np.array([origin, offset]),
        "variance": variance,
    }
