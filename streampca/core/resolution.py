"""A sensor's resolution: the step in which its readings come.

A coarse sensor, a count or a flag may rest on one value most of the time. Its median residual is
then zero, and without a floor of about one step every other reading would be an outlier.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import inlined_kernel, kernel

# The rows of a table of steps, which has a column for each sensor: the candidate step, its votes,
# the reading that it last rose from, and the sensor's latest reading.
STEP, VOTES, START, LATEST = range(4)
MOST_VOTES = 100.0
# Readings in steps have a noise scale of at least this many steps, so two steps are no outlier.
NOISE_IN_STEPS = 0.6
# Two rises are equal, but for the rounding of float32 or of printed digits, if they differ by less
# than this share of themselves and this share of the readings.
_OF_RISE, _OF_READING = 1e-3, 1e-5
# The votes of a rise that matches the candidate, of a larger one, and of a smaller one. A larger
# rise may be several steps or a spike, but a smaller one should not happen at all.
_MATCH, _LARGER, _SMALLER = 3.0, -1.0, -10.0
_BELIEVED = 5.0  # votes, which a step has from its third rise on
_CODE_RATIO = 100.0  # a jump this many times the reading is to or from a fault code, such as -9999


def new_steps(n_sensors: int) -> Floats:
    """A table of steps for sensors that have not been read yet."""
    steps = np.zeros((4, n_sensors))
    steps[LATEST] = np.nan
    return steps


@kernel
def note_steps(x: Floats, steps: Floats) -> None:
    """Take in a row, which may hold NaN. Each sensor's step is elected by a running vote."""
    for i in range(steps.shape[1]):
        low, high = steps[LATEST, i], x[i]
        steps[LATEST, i] = high if high == high else low
        rise, step = high - low, steps[STEP, i]
        if not rise > 0:
            continue
        if abs(rise - step) <= min(_OF_RISE * rise, _OF_READING * (abs(low) + abs(high))):
            # A fault code recurs as a step does, but always between the same two levels.
            has_moved = abs(low - steps[START, i]) > rise / 2
            if has_moved or not 0 < _CODE_RATIO * min(abs(low), abs(high)) < rise:
                steps[VOTES, i] = min(steps[VOTES, i] + _MATCH, MOST_VOTES)
            steps[START, i] = low
            continue
        steps[VOTES, i] += _LARGER if rise > step else _SMALLER
        if steps[VOTES, i] < 0:
            steps[STEP, i], steps[VOTES, i], steps[START, i] = rise, 1.0, low


@inlined_kernel
def resolution(steps: Floats, sensor: int) -> float:
    """The sensor's step, or 0 if it has shown none."""
    return steps[STEP, sensor] if steps[VOTES, sensor] >= _BELIEVED else 0.0


def resolutions(rows: Floats) -> Floats:
    """The step of each column of consecutive rows, or 0 where there is none."""
    steps = new_steps(rows.shape[1])
    _note_all(np.require(rows, float, ["C", "W"]), steps)
    return np.where(steps[VOTES] >= _BELIEVED, steps[STEP], 0.0)


@kernel
def _note_all(rows: Floats, steps: Floats) -> None:
    for t in range(len(rows)):
        note_steps(rows[t], steps)
