"""CRLS, PSA and Brockett from format version 1."""

import numpy as np

from streampca.core.record import Record
from streampca.migration.version1 import common
from streampca.migration.version1.common import Old

_OPTIONS = "n_components half_life center standardize whiten max_stale dtype"
_RULE_FIELDS = {"_energies": "unit_energies", "_factor": "output_cholesky", "_rotation": "rotation"}


def upgrade(old: Old) -> Record:
    return common.learner(old, _OPTIONS, _state)


def _state(old: Old) -> Record:
    k, d = old["_frame"]["axes"].shape
    scale, limits = old["_leg_scale"], None
    if scale is not None:  # a segment ended if a variance halved or doubled
        limits = np.array([scale**2 / 2, scale**2 * 2, np.full(d, np.inf)])
    return {
        **common.model(old, common.subspace),
        **({"output_cholesky": None} if old["class"] == "CRLS" else {}),
        **{field: old[name] for name, field in _RULE_FIELDS.items() if name in old},
        "moments": common.moments(old["_moments"]),
        "weights": old["_weights"][:, :d],
        "axes": old["_frame"]["axes"],
        "scatter": old["_frame"]["scatter"],
        "rows_since_restart": old["_age"],
        "n_late_features": 0,
        "unsettled_until": 0,
        "segment": {
            "length": old["_leg_length"],
            "n_rows": old["_leg_rows"],
            "scale": scale,
            "scatter": old["_recent"][:, :k],
            "careful": False,
            "limits": limits,
        },
        "imputer": None,
    }
