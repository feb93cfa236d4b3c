"""Tell a glitch, a value far outside all before it, from a change that lasts.

A table of ranges has a column for each target and then for each input. A glitch lies outside its
column's range by more than that range's width. The margin grows fourfold with each glitch in a row,
so a new level is soon taken in. A column that has never varied has no glitches, so that a rare flag
is learned.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import inlined_kernel, kernel

RANGE_FIELDS = "lowest", "highest", "latest", "n_changes", "n_refused"
LOWEST, HIGHEST, _LATEST, _N_CHANGES, _N_REFUSED = range(5)
# The range of a few values says little, so the margin is wide until about this many have come.
_FEW = 20.0


def new_ranges(n_columns: int, past: float = np.nan) -> Floats:
    """For columns whose earlier values were all `past`."""
    return np.tile([[past], [past], [past], [0.0], [0.0]], n_columns)


def merge_ranges(ranges: Floats, later: Floats) -> None:
    """`later` may lack the targets' columns."""
    mine = ranges[:, -later.shape[1] :]
    mine[LOWEST] = np.fmin(mine[LOWEST], later[LOWEST])
    mine[HIGHEST] = np.fmax(mine[HIGHEST], later[HIGHEST])
    mine[_N_CHANGES] += later[_N_CHANGES]
    mine[[_LATEST, _N_REFUSED]] = later[[_LATEST, _N_REFUSED]]


@inlined_kernel
def is_glitch(value: float, ranges: Floats, i: int) -> bool:
    width = ranges[HIGHEST, i] - ranges[LOWEST, i]
    beyond = max(value - ranges[HIGHEST, i], ranges[LOWEST, i] - value)
    if not beyond > width > 0:
        return False
    doubt = 1 + (_FEW / max(ranges[_N_CHANGES, i], 1.0)) ** 2
    return beyond > width * doubt * 4.0 ** ranges[_N_REFUSED, i]


@kernel
def screen(row: Floats, ranges: Floats, is_applied: bool) -> None:
    """Learn a row's ranges. If `is_applied`, its glitches are left out, and replaced by NaN."""
    for i in range(len(row)):
        value = row[i]
        if is_applied and is_glitch(value, ranges, i):
            row[i] = np.nan
            ranges[_N_REFUSED, i] += 1
        elif value == value:
            if not value >= ranges[LOWEST, i]:
                ranges[LOWEST, i] = value
            if not value <= ranges[HIGHEST, i]:
                ranges[HIGHEST, i] = value
            ranges[_N_CHANGES, i] += abs(value - ranges[_LATEST, i]) > 0
            ranges[_LATEST, i], ranges[_N_REFUSED, i] = value, 0
