"""What the robust tracker learns of the noise as a whole: its floor, typical size and tail."""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.decomposition import OUTLYING
from streampca.core.jit import kernel
from streampca.core.resolution import NOISE_IN_STEPS
from streampca.tracking.robust.features import LEAST_SCALE
from streampca.tracking.robust.scores import (
    MEDIAN_OF_NORMAL,
    OBSERVED,
    PRECISION,
    RESIDUAL,
    RESIDUAL_ENERGY,
    SIZE,
    SMALLEST_FRAME,
    STEP,
    TAIL,
    TYPICAL,
    median_size,
)

TAIL_BINS = 6  # half-octaves of residual size, from OUTLYING scales up
# A scale can change by e to this power within the model's memory. It then jitters by a tenth.
SCALE_SPEED = 4.0
# In a drawing without noise the smallest step is the object itself. Real steps are finer than this.
_COARSEST_STEP = 1 / 64
_LEAST_TAIL_SHARE = 1e-3  # a bin with a smaller share of all cells counts as empty
_RISE = 1.1  # a bin with this many times the last one's count is a rise, not a plateau
_SHOULDER = 3.0  # the next fall is this much steeper, as after outliers that are all of one size


@kernel
def note_change(
    x: Floats, sample: Ints, last_row: Floats, summary: Floats, cells: Floats
) -> tuple[float, float]:
    """The size of the change from the last row, 0 if there is none; and the least scale allowed.

    The smallest change ever seen is taken for the step in which readings come.
    """
    smallest, largest, changes, is_known = np.inf, 0.0, cells[RESIDUAL], cells[OBSERVED]
    for n in range(len(sample)):
        cell = x[np.uint64(sample[n])]
        changes[n] = abs(cell - last_row[n])
        is_known[n] = changes[n] == changes[n]
        if cell == cell:
            smallest = min(smallest, changes[n] if changes[n] > 0 else np.inf)
            largest, last_row[n] = max(largest, abs(cell), changes[n] if is_known[n] else 0.0), cell
    summary[STEP] = min(summary[STEP], smallest)
    floor = max(NOISE_IN_STEPS * min(summary[STEP], _COARSEST_STEP * largest), LEAST_SCALE)
    if smallest == np.inf:
        return 0.0, floor
    for n in range(len(x) if len(x) < SMALLEST_FRAME else 0):
        is_known[n] = changes[n] > 0  # a flag that holds its value says nothing of its size
    return max(median_size(changes, is_known) / MEDIAN_OF_NORMAL, floor), floor


@kernel
def note_residuals(
    cells: Floats,
    misfit: float,
    kept: float,
    share: float,
    width: int,
    counts: Floats,
    summary: Floats,
) -> None:
    """Follow the good cells' squared residuals, and the tail. The last count is of all cells."""
    for j in range(len(counts)):
        counts[j] *= kept
    energy, n_good, n_observed = 0.0, 0.0, 0.0
    limit = OUTLYING * misfit
    for i in range(cells.shape[1]):
        is_good = cells[OBSERVED, i] * (cells[SIZE, i] <= limit * summary[TAIL])
        energy += is_good * (cells[RESIDUAL, i] / cells[PRECISION, i]) ** 2
        n_good += is_good
        n_observed += cells[OBSERVED, i]
    for size in cells[SIZE]:
        if limit < size < limit * 2 ** (TAIL_BINS / 2):
            counts[min(int(2 * np.log2(size / limit)), TAIL_BINS - 1)] += 1
    counts[TAIL_BINS] += n_observed
    summary[RESIDUAL_ENERGY] += share * (width * energy / max(n_good, 1) - summary[RESIDUAL_ENERGY])
    # It moves slowly, so that a wavering histogram does not make the mask flicker.
    summary[TAIL] *= (_tail_factor(counts) / summary[TAIL]) ** min(SCALE_SPEED * (1 - kept), 1.0)
    summary[TAIL] = max(summary[TAIL], 1.0)


@kernel
def _tail_factor(counts: Floats) -> float:
    """How far the noise reaches, in multiples of the usual limit.

    Shadows and compression give noise a tail far beyond a normal one's. It ends where the histogram
    of sizes empties, rises, or has a shoulder: from there on, outliers are the commoner cause.
    """
    end = 0
    while end < TAIL_BINS - 1 and counts[end] > _LEAST_TAIL_SHARE * counts[TAIL_BINS]:
        here, following = counts[end], counts[end + 1]
        is_shoulder = end < TAIL_BINS - 2 and following**2 > _SHOULDER * here * counts[end + 2]
        if following > _RISE * here or (is_shoulder and following > here / _SHOULDER**2):
            break
        end += 1
    has_fallen = counts[0] - counts[end] > 3 * np.sqrt(counts[0] + counts[end])  # not by chance
    return 2 ** ((end + 1) / 2) if has_fallen else 1.0


@kernel
def follow_typical(cells: Floats, floor: float, scatter: Floats, summary: Floats) -> None:
    """Bring the typical scale up to date, and with it all that is measured in it."""
    old = summary[TYPICAL]
    new = max(old / median_size(cells[PRECISION], cells[OBSERVED]), floor)
    summary[TYPICAL] = min(max(new, old / 2), old * 2)
    factor = (old / summary[TYPICAL]) ** 2
    scatter *= factor
    summary[RESIDUAL_ENERGY] *= factor
