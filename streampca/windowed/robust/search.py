"""Where a fit starts, when it stops, and which of two fits is better."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.windowed.robust.cells import RESOLUTION, Cells
from streampca.windowed.robust.fit import Fit
from streampca.windowed.robust.noise import NARROW, WIDE

_MOST_NARROW_SWEEPS = 30
# The most sweeps, and the movement left to come, in standard errors, that ends them sooner.
_ROBUST_STOP = (60, 0.05)
_PLAIN_STOP = (200, 1e-4)


def cold_fit(cells: Cells, outliers: str, k: int, seed: int) -> Fit:
    """A fit that depends on nothing but the window."""
    rng = np.random.default_rng(seed)
    clipped = _clipped(cells, outliers)
    n = len(clipped)
    if outliers == "none":
        return settle(_start(cells, outliers, clipped, _leading_axes(clipped, k, rng), np.ones(n)))
    sizes = np.maximum(np.sqrt(np.einsum("ip,ip->i", clipped, clipped)), RESOLUTION)

    def fit_lowest_half(ranks: Floats) -> Fit:
        chosen = np.argsort(ranks, kind="stable")[: (n + k + 2) // 2]
        axes = _leading_axes(clipped[chosen] / sizes[chosen, None], k, rng)
        trust = np.full(n, float(outliers == "cells"))
        trust[chosen] = 1.0
        return _anneal(_start(cells, outliers, clipped, axes, trust))

    # Ordinary PCA would lock on to the wild rows, so start from those nearest the centre.
    fit = settle(fit_lowest_half(sizes))
    # Those may be the wrong ones, or too few kinds. Then the rows that fit worst know better.
    if _are_uneven(fit):
        rival = fit_lowest_half(-fit.misfits)
        if _deserves_settling(rival, fit) and beats(settle(rival), fit):
            return rival
    return fit


def settle(fit: Fit) -> Fit:
    """Sweep with the wide loss until nothing moves."""
    most_sweeps, tolerance = _ROBUST_STOP if fit.is_robust else _PLAIN_STOP
    # Reweighted steps fall short by a fifth, and slow sweeps gain from overshooting further.
    stride, last = 1.2 if fit.discounts_cells else 1.0, np.inf
    for _ in range(most_sweeps):
        moved = fit.sweep(WIDE, stride)
        rate = min(moved / last, 0.95)
        if moved * max(rate, 0.25) / (1 - rate) < tolerance:
            break
        if rate > 0.7 and moved < 1:
            stride = 1.5
        last = moved
    return fit


def beats(rival: Fit, holder: Fit) -> bool:
    """Whether `rival` fits the holder's own rows better, or as well and more rows besides."""
    loss = mean_loss(rival, holder)
    (n, k), d = holder.scores.shape, len(holder.mean)
    # What the holder gains by fitting noise with a component that it has no use for.
    allowance = _MARGIN + 2 / d + 2 / n
    return loss < -_MARGIN or (loss < allowance and _gains_rows(rival, holder))


def fits_better(rival: Fit, holder: Fit) -> bool:
    return mean_loss(rival, holder) < -_MARGIN


def mean_loss(rival: Fit, holder: Fit) -> float:
    """The mean log ratio of misfits on the rows that `holder` accepts, each row's say limited."""
    tolerances = np.sqrt(rival.noise.tolerances * holder.noise.tolerances)
    losses = np.log(rival.misfits_by(tolerances) / holder.misfits_by(tolerances))
    return float(np.clip(losses[holder.accepted], -0.5, 0.5).mean())


_MARGIN = 0.02


def _gains_rows(rival: Fit, holder: Fit) -> bool:
    return rival.accepted.sum() - holder.accepted.sum() >= max(3, 0.02 * len(holder.trust))


def _deserves_settling(rival: Fit, holder: Fit) -> bool:
    loss = mean_loss(rival, holder)
    return loss < -_MARGIN or (loss < 0.3 and _gains_rows(rival, holder))


def _start(cells: Cells, outliers: str, clipped: Floats, axes: Floats, trust: Floats) -> Fit:
    mean = np.zeros(axes.shape[1])
    return Fit(cells, outliers, mean, axes, clipped @ axes.T, trust, cells.spreads)


def _anneal(fit: Fit) -> Fit:
    """Sweep with the narrow loss while the scale falls, which sheds the outliers by degrees."""
    fit.sweep(NARROW)
    for _ in range(_MOST_NARROW_SWEEPS):
        before = fit.noise.typical
        moved = fit.sweep(NARROW)
        if fit.noise.typical > 0.9 * before or (moved < 1 and fit.noise.typical > 0.7 * before):
            break
    return fit


def _are_uneven(fit: Fit) -> bool:
    """Whether the rows' misfits differ by more than chance."""
    ordered = np.sort(fit.misfits)
    return bool(ordered[-1 - len(ordered) // 50] > 2.5 * ordered[len(ordered) // 20])


def _clipped(cells: Cells, outliers: str) -> Floats:
    clipped = np.where(np.isnan(cells.rows), 0.0, cells.rows)
    if len(cells.row_weights):
        clipped *= np.minimum(cells.row_weights, 1)
    if outliers == "none":
        return clipped
    limits = 2 * np.maximum(cells.spreads, 1.0 if cells.spreads.any() else RESOLUTION)
    return np.clip(clipped, -limits, limits, out=clipped)


def _leading_axes(rows: Floats, k: int, rng: np.random.Generator) -> Floats:
    """The top k right singular vectors, near enough, by randomised subspace iteration."""
    left = rng.normal(size=(len(rows), min(k + 5, *rows.shape)))
    for _ in range(2):
        left = np.linalg.qr(rows @ (left.T @ rows).T)[0]
    return np.linalg.svd((left.T @ rows).T, full_matrices=False)[0].T[:k].copy()
