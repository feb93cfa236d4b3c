"""RobustPCA and RobustTracker, from format version 2."""

from typing import Any

import numpy as np

_WIDEST_WITH_STEPS = 4096  # in version 2, rows of 256 features or more kept no steps


def upgrade(model: str, record: dict[str, Any]) -> dict[str, Any]:
    if model != "RobustTracker" or (state := record["state"]) is None:
        return record
    if (solution := state["solution"]) and "tracker" in solution:
        state = state | {"solution": _with_steps(solution)}
    return record | {"state": _with_steps(state)}


def _with_steps(holder: dict[str, Any]) -> dict[str, Any]:
    tracker = holder["tracker"]
    if not tracker or len(tracker["step_sizes"]) or len(tracker["mean"]) > _WIDEST_WITH_STEPS:
        return holder
    names = "step_sizes", "step_votes", "step_starts"
    return holder | {"tracker": tracker | {name: np.zeros(len(tracker["mean"])) for name in names}}
