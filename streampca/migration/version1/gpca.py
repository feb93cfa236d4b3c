"""GPCA from format version 1."""

from streampca.core.record import Record
from streampca.migration.version1 import common
from streampca.migration.version1.common import Old

_OPTIONS = "n_subspaces dimensions window affine max_subspaces max_stale dtype"


def upgrade(old: Old) -> Record:
    return common.learner(old, _OPTIONS, _state)


def _state(old: Old) -> Record:
    return {**common.model(old, _union), "window": common.window(old["_window"])}


def _union(old: Old) -> Record:
    return {
        "present": [
            {"label": label, **_subspace(each), "in_units": _subspace(fitted)}
            for (label, each), fitted in zip(old["present"].items(), old["fitted"], strict=True)
        ],
        "departed": [
            {"label": label, **_subspace(each)} for label, each in old["departed"].items()
        ],
        "normals": [
            {"label": label, "bisectors": each["right"], "is_flipped": each["signs"] < 0}
            for label, each in old["normals"].items()
        ],
        "units": old["units"],
        "noise": old["noise"],
        "has_structure": old["is_structure"],
    }


def _subspace(old: Old) -> Record:
    return {
        "center": old["centre"],
        "basis": old["basis"],
        "spreads": old["spreads"],
        "n_rows": old["size"],
    }
