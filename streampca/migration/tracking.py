"""CRLS, PSA and Brockett from format version 1."""

from streampca.core.record import Record
from streampca.migration import common
from streampca.migration.common import Old

_OPTIONS = "n_components half_life center standardize whiten max_stale dtype"
_RULE_FIELDS = {"_energies": "unit_energies", "_factor": "output_cholesky", "_rotation": "rotation"}


def upgrade(old: Old) -> Record:
    return common.learner(old, _OPTIONS, _state)


def _state(old: Old) -> Record:
    k, d = old["_frame"]["axes"].shape
    return {
        **common.model(old, common.subspace),
        **{field: old[name] for name, field in _RULE_FIELDS.items() if name in old},
        "moments": common.moments(old["_moments"]),
        "weights": old["_weights"][:, :d],
        "axes": old["_frame"]["axes"],
        "scatter": old["_frame"]["scatter"],
        "rows_since_restart": old["_age"],
        "segment": {
            "length": old["_leg_length"],
            "n_rows": old["_leg_rows"],
            "scale": old["_leg_scale"],
            "scatter": old["_recent"][:, :k],
            "earlier_energy": old["_energy_before_leg"],
        },
    }
