"""Where a fit starts, when it stops, and which of several starts gave the best one."""

import numpy as np
from numpy.random import Generator

from streampca.core.arrays import Floats
from streampca.core.linalg import randomized_svd
from streampca.windowed.robust.cells import CLIP, RESOLUTION, Cells, median
from streampca.windowed.robust.fit import SLOWEST, Fit
from streampca.windowed.robust.regression import NARROW, RELAXATION, WIDE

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
