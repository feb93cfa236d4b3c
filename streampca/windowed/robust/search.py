"""From a window to the best fit: warm from the last one, and cold whenever that might mislead."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from streampca.core.arrays import Floats, Ints
from streampca.core.linalg import randomized_svd
from streampca.core.resolution import NOISE_IN_STEPS
from streampca.core.subspace import Subspace
from streampca.windowed.robust.cells import CLIP, NO_WEIGHTS, RESOLUTION, Cells, median
from streampca.windowed.robust.fit import SLOWEST, Fit
from streampca.windowed.robust.regression import NARROW, RELAXATION, SCALE, WIDE, CellNoise, Steps

# Of the randomised SVD. A start need only be rough.
_SPARE_AXES, _ITERATIONS = 5, 2
# Annealing ends when a sweep leaves this share of the noise, or after this many sweeps.
_ANNEALED, _MOST_NARROW_SWEEPS = 0.9, 30
# The most sweeps, and the movement left to come, in standard errors, that ends them sooner. A
# robust fit may stop well inside its sampling error; a plain one must agree with PCA.
_ROBUST_STOP = (40, 0.08)
_PLAIN_STOP = (200, 1e-4)
# The first sweeps converge faster than later ones, so no better rate than this is assumed.
_QUICKEST = 0.1
# Components that only fit noise never come to rest. A fit that moves by less than this many
# standard errors a sweep, and no longer slows, is stopped once it has had this many sweeps.
_STALLED, _PATIENCE = 0.3, 15
# Sweeps that converge more slowly than this rate overshoot by this factor (successive
# over-relaxation, which is stable below 2). On real data that saves a third of them.
_SLOW, _OVER_RELAXATION = 0.6, 1.75
# A log ratio of misfits below this is a tie: medians are only measured to 1%.
_MARGIN = 0.02
# Fewer rows than this number, or this share, can lie along one direction by accident.
_FEW_ROWS, _FEW_SHARE = 3, 0.02
# Under this many times the most variance that noise can show, a component counts as unused.
_UNUSED = 3.0
# Among good rows, the median misfit is under this many times that of this quantile.
_MINORITY_RATIO, _MINORITY = 1.7, 0.05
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


def cold_fit(cells: Cells, k: int, seed: int) -> Fit:
    """A fit that depends on nothing but the window."""
    rng = np.random.default_rng(seed)
    if not cells.is_robust:
        return settle(_from_all_rows(cells, k, rng, np.inf))
    if cells.departs is not None:  # the most central of sparse rows are empty
        return _annealed(_from_all_rows(cells, k, rng, cells.spreads))
    fit = _annealed(_from_half(cells, k, rng))  # ordinary PCA would lock on to the wild rows
    if _favours_a_minority(fit):  # bad rows that lie together have captured a component
        fit = _better(fit, _annealed(_from_half(cells, k, rng, -fit.misfits)))
    # Rejected rows may be clusters that belong, if there is a component to spare for them.
    if _favours_a_minority(fit) or (_are_many((~fit.accepted).sum(), fit) and _unused_share(fit)):
        limits = np.quantile(abs(_filled(cells)), 1 - _FEW_SHARE, axis=0, method="higher")
        fit = _better(fit, _annealed(_from_all_rows(cells, k, rng, limits)))
    return fit


def _from_half(cells: Cells, k: int, rng: Generator, ranks: Floats | None = None) -> Fit:
    """Start from the directions of the rows that rank lowest, or else are nearest the medians."""
    typical = max(median(cells.spreads[cells.spreads > 0]), RESOLUTION)
    limits = CLIP * np.maximum(cells.spreads, typical)
    rows = _filled(cells).clip(-limits, limits)
    sizes = np.maximum(np.sqrt(np.einsum("ip,ip->i", rows, rows)), RESOLUTION)
    half = np.argsort(sizes if ranks is None else ranks, kind="stable")[: (len(rows) + k + 2) // 2]
    axes = randomized_svd(rows[half] / sizes[half, None], k + _SPARE_AXES, _ITERATIONS, rng)[1][:k]
    trust = np.full(len(rows), float(not cells.discounts_rows))
    trust[half] = 1.0
    return Fit(cells, (np.zeros(len(limits)), axes, rows @ axes.T), trust, cells.spreads)


def _from_all_rows(cells: Cells, k: int, rng: Generator, limits: Floats | float) -> Fit:
    """Start from PCA of every row, with the cells clipped to do no great harm."""
    rows = _filled(cells).clip(-limits, limits)
    mean = rows.mean(axis=0) * cells.center
    rows -= mean
    axes = randomized_svd(rows, k + _SPARE_AXES, _ITERATIONS, rng)[1][:k]
    return Fit(cells, (mean, axes, rows @ axes.T), np.ones(len(rows)), cells.spreads)


def _filled(cells: Cells) -> Floats:
    """The cells with the missing ones at the centre, and the light ones drawn towards it."""
    rows = np.where(np.isnan(cells.rows), 0.0, cells.rows)
    if len(cells.row_weights):
        rows *= np.minimum(cells.row_weights * cells.row_trust[:, None], 1)
    return rows


def settle(fit: Fit) -> Fit:
    """Sweep with the wide loss until the movement still to come is lost in the noise."""
    most_sweeps, tolerance = _ROBUST_STOP if fit.cells.is_robust else _PLAIN_STOP
    relaxation, last = RELAXATION if fit.cells.discounts_cells else 1.0, 0.0
    for n_done in range(most_sweeps):
        moved = fit.sweep(WIDE, relaxation)
        if last:
            fit.rate = min(max(moved / last, _QUICKEST), SLOWEST)
        if moved * fit.rate / (1 - fit.rate) < tolerance:
            break
        if fit.cells.is_robust and n_done >= _PATIENCE and SLOWEST * last < moved < _STALLED:
            break
        if last and moved < 1 and fit.rate > _SLOW:
            relaxation = _OVER_RELAXATION
        last = moved
    return fit


def fits_better(rival: Fit, holder: Fit) -> bool:
    """Whether `rival` is clearly closer to most rows."""
    return median(_log_ratios(rival, holder)) < -_MARGIN


def _annealed(fit: Fit) -> Fit:
    """Sweep with the narrow loss while the scale falls, which sheds the outliers by degrees."""
    fit.sweep(NARROW)
    for _ in range(_MOST_NARROW_SWEEPS):
        before = fit.noise.typical
        fit.sweep(NARROW)
        if fit.noise.typical > _ANNEALED * before:
            break
    return settle(fit)


def _better(holder: Fit, rival: Fit) -> Fit:
    """`rival` if it is closer, or as close and takes in more rows; else `holder`."""
    ratios = _log_ratios(rival, holder)
    is_as_close = median(ratios[holder.accepted]) < _MARGIN + _unused_share(holder)
    takes_more = _are_many(rival.accepted.sum() - holder.accepted.sum(), holder)
    return rival if median(ratios) < -_MARGIN or (is_as_close and takes_more) else holder


def _log_ratios(rival: Fit, holder: Fit) -> Floats:
    """For each row, the log of its misfit under `rival` over that under `holder`."""
    tolerances = np.sqrt(rival.noise.tolerances * holder.noise.tolerances)
    return np.log(rival.misfits_by(tolerances) / holder.misfits_by(tolerances))


def _unused_share(fit: Fit) -> float:
    """The share of the noise that is fitted by components which found no signal."""
    d, noise = len(fit.mean), np.square(np.maximum(fit.scales, fit.noise.typical)).mean()
    # Marchenko and Pastur: the most variance that a direction of pure noise shows.
    edge = noise * (1 + np.sqrt(d / fit.trust.sum())) ** 2
    is_unused = fit.variances < _UNUSED * edge
    return float(np.maximum(fit.variances, noise)[is_unused].sum() / (d * noise))


def _are_many(n_rows: int, fit: Fit) -> bool:
    return bool(n_rows >= max(_FEW_ROWS, _FEW_SHARE * len(fit.trust)))


def _favours_a_minority(fit: Fit) -> bool:
    """Whether a few rows fit far better than most."""
    ordered, n = np.sort(fit.misfits), len(fit.misfits)
    return bool(ordered[n // 2] > _MINORITY_RATIO * ordered[int(_MINORITY * n)])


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
    fit = cold_fit(cells, k, seed)
    if warm and cells.is_robust and fits_better(warm, fit):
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
    return settle(fit)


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
