"""How far a stream wanders from its subspace, beyond what the window's noise would suggest.

A video's background changes slowly and in more ways than there are components. A fit follows the
calmest stretches of its window very closely, so their residuals say little of the rows to come.
The stretches that it could not follow say more. They differ from bad rows in that the stream
reaches them by steps no larger than the noise.
"""

import numpy as np

from streampca.core.resolution import NOISE_IN_STEPS
from streampca.windowed.robust.cells import NO_WEIGHTS
from streampca.windowed.robust.fit import Fit
from streampca.windowed.robust.regression import SCALE, WIDE, Steps
from streampca.windowed.robust.spreads import median

# A step between rows of white noise is √2 typical misfits. One above this is a jump.
_JUMP = 2.0
# A step under this share of a row's misfit means a correlation above 0.75 with the row before.
_PERSISTENT = 0.7
# A stretch that gets further than this many typical misfits is a change or a fault.
_FARTHEST = 10.0
# With fewer cells, rows are alike by chance. Real plants of up to 43 sensors gained nothing from
# an allowance for drift either, and lost some of their spikes.
_LEAST_CELLS = 100
# New rows are judged by this many times the geometric mean of the typical and the farthest misfit.
# On a street scene their misfit is about that mean, but has far heavier tails than noise has.
_NEW_ROW_MARGIN = 3.5


def drift_factor(fit: Fit) -> float:
    """The noise scale to expect of new rows, as a multiple of the window's: 1 without drift."""
    if not fit.cells.discounts_cells or fit.cells.counts.max() <= _LEAST_CELLS:
        return 1.0
    # Readings in steps often repeat exactly, and a fit can then follow them closer than rounding.
    fitted = median(fit.misfits)
    typical = max(fitted, median(fit.cells.least_noise) / NOISE_IN_STEPS / 12**0.5)
    misfits = fit.misfits / typical
    is_far = (misfits > 1 + fit.chance) & (fit.cells.counts > _LEAST_CELLS)
    if not (misfits[is_far] < _FARTHEST).any():
        return 1.0

    changes = np.diff(fit.scores, axis=0), np.diff(fit.cells.rows, axis=0)
    problem = (*changes, NO_WEIGHTS, 0 * fit.mean, fit.axes)
    sizes = fit.noise.improve(problem, Steps(WIDE, relaxation=0.0))[SCALE]
    # steps[i] leads to row i. Rows with no cell in common say nothing of their distance.
    steps = np.r_[np.inf, np.where(sizes > 0, sizes / typical, np.inf), np.inf]
    is_joined, is_near = steps < _JUMP, np.r_[False, ~is_far, False]

    farthest = 0.0
    continues = is_joined & ~is_near[:-1] & ~is_near[1:]
    starts, ends = np.flatnonzero(is_far & ~continues[:-1]), np.flatnonzero(is_far & ~continues[1:])
    for start, end in zip(starts, ends + 1, strict=True):
        peak = start + misfits[start:end].argmax()
        is_persistent = min(steps[peak], steps[peak + 1]) < _PERSISTENT * misfits[peak]
        if (is_joined[start] or is_joined[end]) and is_persistent and misfits[peak] < _FARTHEST:
            farthest = max(farthest, misfits[peak])
    return max(1.0, _NEW_ROW_MARGIN * float(np.sqrt(farthest)) * typical / fitted)
