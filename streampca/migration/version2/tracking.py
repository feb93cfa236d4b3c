"""CRLS, PSA, Brockett and RobustTracker, from format version 2."""

from typing import Any

import numpy as np

Record = dict[str, Any]
_TOTALS = "weight", "segment_weight", "n_filled"
_POLL = "poll", "poll_mean", "poll_scales", "poll_axes"
_WIDEST_WITH_STEPS = 4096  # in version 2, rows of 256 features or more kept no steps


def upgrade(model: str, record: Record) -> Record:
    if model in ("CRLS", "PSA", "Brockett") and (state := record["state"]):
        k = len(state["axes"])
        rates = {"unit_energies": np.zeros(k), "output_cholesky": np.zeros((k, k))}
        state = state | {name: zeros for name, zeros in rates.items() if state.get(name) is None}
        if old := state["imputer"]:
            state["imputer"] = {name: old[name] for name in old if name not in _TOTALS}
            state["imputer"]["totals"] = np.array([old[name] for name in _TOTALS], float)
        return record | {"state": state}
    if model == "RobustTracker" and (state := record["state"]):
        solution = state["solution"] and _with_tracker(state["solution"])
        return record | {"state": _with_tracker(state) | {"solution": solution}}
    return record


def _with_tracker(holder: Record) -> Record:
    """A poll that was under way begins again, since it now keeps whole rows."""
    if not (old := holder.get("tracker")):
        return holder
    d, n_rows = len(old["mean"]), len(old["poll"]) and len(old["poll"]) + 20
    new = {name: old[name] for name in old if name not in _POLL}
    if not len(old["step_sizes"]) and d <= _WIDEST_WITH_STEPS:
        new |= dict.fromkeys(("step_sizes", "step_votes", "step_starts"), np.zeros(d))
    return holder | {"tracker": new | {"polled_rows": np.zeros((n_rows, d + 1)), "n_polled": 0}}
