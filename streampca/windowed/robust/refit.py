"""From a window to a solution: warm from the last one, and cold whenever that might mislead."""

from dataclasses import dataclass

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.resolution import NOISE_IN_STEPS
from streampca.core.subspace import Subspace
from streampca.windowed.robust import search
from streampca.windowed.robust.cells import NO_WEIGHTS, RESOLUTION, Cells, median
from streampca.windowed.robust.fit import Fit
from streampca.windowed.robust.regression import SCALE, WIDE, CellNoise, Steps

# A warm fit clings to an obsolete subspace, so it is checked against a cold one when any part of
# its summary has moved by this factor, which a steady stream does not reach by chance.
_CHANGED = 1.5
# Added to the share of rejected rows, so that a few more of them do not look like a change.
_REJECTED_ANYWAY = 0.1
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


@dataclass(eq=False)
class RobustSubspace(Subspace):
    """Adds what a robust transform needs, and what the next refit starts from."""

    unit: float  # (x - mean) / scale is divided by it, to be in the units of the other fields
    cell_noise: CellNoise
    residual_scales: Floats
    drift_factor: float  # how many times noisier than the window's rows new ones should be
    row_numbers: Ints  # the positions in the stream of the rows fitted
    scores: Floats
    row_weights: Floats
    convergence_rate: float
    checked_summary: Floats  # of the last fit that was checked against a cold one


def _summary(fit: Fit) -> Floats:
    """Logs of what holds steady while the stream does: noise, spreads, rows, share rejected."""
    n_rows = len(fit.trust)
    sizes = np.append(fit.noise.typical, np.sqrt(fit.variances) + RESOLUTION)
    counts = np.log([n_rows, _REJECTED_ANYWAY + np.count_nonzero(~fit.accepted) / n_rows])
    return np.append(np.log(sizes) + np.log(fit.cells.unit), counts)


def refit(
    cells: Cells, numbers: Ints, last: RobustSubspace | None, k: int, seed: int
) -> tuple[Fit, Floats]:
    """The fit of the rows with these `numbers`, and the summary to keep."""
    warm = _warm_fit(cells, numbers, last, k) if last else None
    if last and warm and np.abs(_summary(warm) - last.checked_summary).max() <= np.log(_CHANGED):
        return warm, last.checked_summary
    fit = search.cold_fit(cells, k, seed)
    if warm and cells.is_robust and search.fits_better(warm, fit):
        fit = warm
    return fit, _summary(fit)


def _warm_fit(cells: Cells, numbers: Ints, last: RobustSubspace, k: int) -> Fit | None:
    """None unless `last` has the same shape, a use for each component, most rows and like units."""
    if len(last.mean) != len(cells.origin):
        return None
    units = cells.unit * cells.scale
    stretches = np.log(last.unit * last.scale) - np.log(units)
    places = np.minimum(last.row_numbers.searchsorted(numbers), len(last.row_numbers) - 1)
    is_new = last.row_numbers[places] != numbers
    is_alike = np.count_nonzero(last.variances) == last.scores.shape[1] == k
    if not (is_alike and 2 * is_new.sum() < len(numbers) and abs(stretches).max() < 1):
        return None
    stretch = np.exp(stretches)
    mean, axes = (last.mean - cells.origin) / units, last.components[:k]
    scores, trust = last.scores.take(places, axis=0), last.row_weights[places]
    newcomers = (cells.rows[is_new] - mean) / stretch
    scores[is_new] = last.cell_noise.project(newcomers, axes, polish=False)
    # New rows are not trusted until the first sweep has seen how they fit.
    trust[is_new] = not cells.discounts_rows
    factors: tuple[Floats, ...]
    if (stretch == stretch[0]).all():
        factors = mean, axes, scores * stretch[0], last.variances[:k] / cells.unit**2
    else:
        columns, triangle = np.linalg.qr((axes * stretch).T)
        factors = mean, columns.T, scores @ triangle.T
    fit = Fit(cells, factors, trust, last.residual_scales * stretch)
    fit.rate = last.convergence_rate
    return search.settle(fit)


def drift_factor(fit: Fit) -> float:
    """The noise scale to expect of new rows, as a multiple of the window's: 1 without drift.

    A video's background changes slowly and in more ways than there are components. A fit follows
    the calmest stretches of its window very closely, so their residuals say little of the rows to
    come. The stretches that it could not follow say more. They differ from bad rows in that the
    stream reaches them by steps no larger than the noise.
    """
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
