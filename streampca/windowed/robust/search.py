"""When a fit stops, and which of several starts gave the best one."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.windowed.robust.cells import RESOLUTION, Cells, median
from streampca.windowed.robust.fit import SLOWEST, Fit
from streampca.windowed.robust.noise import NARROW, STRIDE, WIDE
from streampca.windowed.robust.starts import Starts

_MOST_NARROW_SWEEPS = 30
# The most sweeps, and the movement left to come, in standard errors, that ends them sooner.
_ROBUST_STOP = (40, 0.08)
_PLAIN_STOP = (200, 1e-4)
# A stalled fit gets this many sweeps to find a way on.
_PATIENCE = 15
# A subspace that stands clear of the rest is reached at a far better rate than this.
_SLOW = 0.65
# A log ratio of misfits below this is a tie.
_MARGIN = 0.02


def cold_fit(cells: Cells, outliers: str, k: int, seed: int) -> Fit:
    """A fit that depends on nothing but the window."""
    starts = Starts(cells, outliers, k, seed)
    if outliers == "none":
        return settle(starts.from_all(share_clipped=0.0))
    if cells.departs is not None:  # the most central of sparse rows are empty
        return settle(_anneal(starts.from_clipped()))
    # Ordinary PCA would lock on to the wild rows. Each further start is tried only on a sign of
    # the fault that it mends.
    fit = settle(_anneal(starts.from_central_rows()))
    if fit.rate > _SLOW or _favours_a_minority(fit):
        fit = _better(fit, starts.from_typical_rows())
    if _favours_a_minority(fit):
        fit = _better(fit, starts.from_lowest_half(-fit.misfits))
    # Rejected rows may be clusters that belong, if there is a component to spare for them.
    if _favours_a_minority(fit) or (_are_many((~fit.accepted).sum(), fit) and _idle_share(fit)):
        fit = _better(fit, starts.from_all(share_clipped=0.02))
    return fit


def settle(fit: Fit) -> Fit:
    """Sweep with the wide loss until the movement still to come is lost in the noise."""
    most_sweeps, tolerance = _ROBUST_STOP if fit.is_robust else _PLAIN_STOP
    stride, last = STRIDE if fit.discounts_cells else 1.0, 0.0
    for n_done in range(most_sweeps):
        moved = fit.sweep(WIDE, stride)
        if last:
            fit.rate = min(max(moved / last, _quickest_rate(fit)), SLOWEST)
        if moved * fit.rate / (1 - fit.rate) < tolerance:
            break
        # Components that only fit noise never come to rest, and in time they take in outliers.
        is_stalled = fit.is_robust and last and SLOWEST * last < moved < 0.3
        if is_stalled and n_done >= _PATIENCE:
            break
        # Slow sweeps gain from overshooting: successive over-relaxation.
        if last and moved < 1 and fit.rate > 0.6:
            stride = 1.75
        last = moved
    return fit


def fits_better(rival: Fit, holder: Fit) -> bool:
    """Whether `rival` is clearly closer to most rows."""
    return median(_losses(rival, holder)) < -_MARGIN


def _quickest_rate(fit: Fit) -> float:
    """The best rate to hope for, as the noisiest direction outside rivals the weakest inside."""
    return max(0.1, float(fit.scales.max() ** 2 / max(fit.variances[-1], RESOLUTION**2)))


def _anneal(fit: Fit) -> Fit:
    """Sweep with the narrow loss while the scale falls, which sheds the outliers by degrees."""
    fit.sweep(NARROW)
    for _ in range(_MOST_NARROW_SWEEPS):
        before = fit.noise.typical
        moved = fit.sweep(NARROW)
        if fit.noise.typical > (0.8 if moved < 1 else 0.9) * before:
            break
    return fit


def _better(holder: Fit, start: Fit) -> Fit:
    """The fit from `start` if it is closer, or as close and takes in more rows; else `holder`."""
    rival = settle(_anneal(start))
    losses = _losses(rival, holder)
    is_as_close = median(losses[holder.accepted]) < _MARGIN + _idle_share(holder)
    takes_more = _are_many(rival.accepted.sum() - holder.accepted.sum(), holder)
    return rival if median(losses) < -_MARGIN or (is_as_close and takes_more) else holder


def _losses(rival: Fit, holder: Fit) -> Floats:
    """For each row, the log of its misfit under `rival` over that under `holder`."""
    tolerances = np.sqrt(rival.noise.tolerances * holder.noise.tolerances)
    return np.log(rival.misfits_by(tolerances) / holder.misfits_by(tolerances))


def _idle_share(fit: Fit) -> float:
    """The share of the noise that is fitted by components with nothing better to do."""
    d, noise = len(fit.mean), np.square(np.maximum(fit.scales, fit.noise.typical)).mean()
    # Marchenko and Pastur: the most variance that a direction of pure noise shows.
    edge = noise * (1 + np.sqrt(d / fit.trust.sum())) ** 2
    return float(np.maximum(fit.variances, noise)[fit.variances < 3 * edge].sum() / (d * noise))


def _are_many(n_rows: int, fit: Fit) -> bool:
    """Whether these are too many rows to share a component by accident."""
    return bool(n_rows >= max(3, 0.02 * len(fit.trust)))


def _favours_a_minority(fit: Fit) -> bool:
    """Whether a few rows fit far better than most, as when they have captured a component."""
    ordered = np.sort(fit.misfits)
    return bool(ordered[len(ordered) // 2] > 1.7 * ordered[len(ordered) // 20])
