"""The step in which each sensor reads, which is the least that its noise can be.

A coarse sensor may rest on one reading most of the time. Its median residual is then zero, and
without a floor every other reading would be an outlier.
"""

from streampca.core.arrays import Floats
from streampca.core.jit import kernel

# The rows of `steps`: a sensor's commonest rise, its lead over others, and where it last began.
RISE, LEAD, START = range(3)
# Readings in steps have a scale of at least this many steps, so that two steps are no outlier.
ROUNDING = 0.6
_SAME = 1e-3  # rises this alike are equal, but for the rounding of float32 or of printed digits
# A rise that recurs gains this many votes, and any other costs one. So a step wins even where
# outliers make most of the rises, and it is believed from its third rise on.
_MATCH, _BELIEVED, MOST_LEAD = 3.0, 5.0, 100.0


@kernel
def note_rises(x: Floats, last_row: Floats, steps: Floats) -> None:
    """Elect each sensor's step by a running majority vote. A spike rises once, and so cannot win.

    A fault code recurs as a step does. So a rise counts only if it lies on a grid with a third
    level: that of its last start, or zero.
    """
    for i in range(steps.shape[1]):
        low, high = last_row[i], x[i]
        rise = high - low
        if not rise > 0:
            continue
        if abs(rise - steps[RISE, i]) <= _SAME * rise:
            has_moved = abs(low - steps[START, i]) > rise / 2
            if has_moved or low == 0 or min(abs(low), abs(high)) >= (1 - _SAME) * rise:
                steps[LEAD, i] = min(steps[LEAD, i] + _MATCH, MOST_LEAD)
            steps[START, i] = low
        elif steps[LEAD, i] > 0:
            steps[LEAD, i] = max(steps[LEAD, i] - 1, 0.0)
        else:
            steps[RISE, i], steps[LEAD, i], steps[START, i] = rise, 1.0, low


@kernel
def raise_scales(scales: Floats, steps: Floats) -> None:
    for i in range(steps.shape[1]):
        if steps[LEAD, i] >= _BELIEVED:
            scales[i] = max(scales[i], ROUNDING * steps[RISE, i])
