"""Prepare a window: keep the rows that are evidence, and the coordinates that hold structure."""

from typing import NamedTuple

import numpy as np

from streampca.core.missing import fill_missing
from streampca.core.solvers import randomized_svd

# Rows may be noiseless points if the first so many changes of value visit no more places than
# there can be subspaces.
_CHANGES_SEEN, _FEW_POINTS = 200, 20
# The quantiles of the rows' sizes that count as usual and as large. Outliers are rarer than the
# first, and spikes than the second.
_USUAL, _LARGE = 0.75, 0.98
# A far cluster may be a subspace. It is a spike beyond this many large sizes, or so many usual
# ones that the others' noise would fall under the floor.
_SPIKE_OVER_LARGE, _SPIKE_OVER_USUAL = 10.0, 1e4
# Normal rows hardly ever reach this many usual sizes, so longer ones are shortened to it.
_LONGEST = 3.0

MOST_COORDINATES = 32  # a round of EM costs their square
_NARROW = 12  # up to this width, a gap in the spectrum is no reason to drop coordinates
ROUNDING = 1e-12  # a variance this far below the largest is zero, for float32 input too
# Halko, Martinsson and Tropp's advice for a randomised SVD where the spectrum falls slowly.
_SPARE_AXES, _ITERATIONS = 10, 3
# With as many coordinates as rows, every row would have a direction of its own.
_ROWS_PER_COORDINATE, _FEWEST_COORDINATES = 4, 3
# Rows lie exactly in a span, and not by chance, if they outnumber its rank by more than this.
SPARE_ROWS = 4
# Neighbouring variances of noise never differ by this ratio; nor, where cells are guesses, by this.
_GAP, _FILLED_GAP = 2.0, 3.0
# Kept beyond the signal's span, so that the noise can be measured and one subspace is a proper one.
_NOISE_COORDINATES = 2
# Guesses have settled when their mean squared change is this share of the noise.
_SETTLED, _MOST_FILLS = 1e-3, 40


def clean(window: np.ndarray, affine: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that are evidence, complete ones first, less an origin; and that origin."""
    rows = window[~np.isnan(window).all(axis=1)]
    origin = np.zeros(window.shape[1])
    if not len(rows):
        return rows, origin
    # A frozen stream repeats one row. So do noiseless points, whose repeats are kept.
    known = np.nan_to_num(rows)
    is_new = np.append(True, (known[1:] != known[:-1]).any(axis=1))
    if not affine or len({row.tobytes() for row in known[is_new][:_CHANGES_SEEN]}) > _FEW_POINTS:
        rows = rows[is_new]
    if affine:
        middles = (np.sum(~np.isnan(rows), axis=0) - 1) // 2
        origin = np.nan_to_num(np.sort(rows, axis=0)[middles, np.arange(len(origin))])
        rows = rows - origin
    sizes = np.nanmax(np.abs(rows), axis=1)
    if not affine:  # the origin lies on every subspace
        rows, sizes = rows[sizes > 0], sizes[sizes > 0]
    if sizes.any():
        usual, large = np.quantile(sizes[sizes > 0], [_USUAL, _LARGE], method="lower")
        if affine:
            rows = rows[sizes <= min(_SPIKE_OVER_LARGE * large, _SPIKE_OVER_USUAL * usual)]
        else:  # a shortened row stays on its subspace, and a spike becomes a mere outlier
            rows = rows * (np.minimum(sizes, _LONGEST * usual) / sizes)[:, None]
    return rows[np.argsort(np.isnan(rows).any(axis=1), kind="stable")], origin


class Projected(NamedTuple):
    """`coordinates` along orthonormal `axes`, of which the first `span` carry signal."""

    coordinates: np.ndarray
    axes: np.ndarray
    span: int
    filled: np.ndarray  # the rows before projection, with a guess in each missing cell
    is_exact: bool  # the rows lie exactly in the span of the axes, and not for want of rows


def principal_axes(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `count` leading mean squares and axes, at a cost linear in the rows' size."""
    rank = count + _SPARE_AXES
    if rows.shape[1] <= min(len(rows), _ITERATIONS * rank):  # an exact solve costs no more
        squares, axes = np.linalg.eigh(rows.T @ rows)
        squares, axes = np.maximum(squares[::-1], 0.0), axes.T[::-1]
    else:
        roots, axes = randomized_svd(rows, rank, _ITERATIONS)
        squares = roots**2
    return squares[:count] / len(rows), np.ascontiguousarray(axes[:count])


def project(rows: np.ndarray, least: int, is_enough: bool) -> Projected:
    """Project rows of unit mean square, keeping at least `least` coordinates if they have them.

    `is_enough` says that the subspaces span no more than that.
    Any projection maps a union of subspaces to another. Narrow rows keep their missing cells.
    """
    count, width = rows.shape
    affordable = min(MOST_COORDINATES, count // _ROWS_PER_COORDINATE)
    most, missing = min(max(affordable, least, _FEWEST_COORDINATES), width), np.isnan(rows)
    filled = _complete(rows, most) if missing.any() and most < width else np.nan_to_num(rows)
    variances, axes = principal_axes(filled, most + 1)
    rank = max(int(np.sum(variances > ROUNDING * variances[0])), 1)
    span = min(rank, most)
    gaps = np.flatnonzero(variances[: rank - 1] > _GAP * variances[1:rank])
    if width > _NARROW and rank > most - (most == width) and len(gaps):
        span = int(gaps[-1]) + 1
    if is_enough:
        span = min(span, least)
    if missing.any() and most == width:  # the mixture fills these cells better
        return Projected(rows, np.eye(width), span, filled, False)
    axes = axes[: min(least if is_enough else max(span + _NOISE_COORDINATES, least), rank, most)]
    is_exact = len(axes) == rank < min(width, count - SPARE_ROWS)
    return Projected(filled @ axes.T, axes, span, filled, is_exact)


def _complete(rows: np.ndarray, most: int) -> np.ndarray:
    """Fill missing cells from a low-rank fit, refitting until the guesses settle."""
    filled = np.nan_to_num(rows)
    for _ in range(_MOST_FILLS):
        variances, axes = principal_axes(filled, most + 1)
        # Stop at a gap if there is one: weaker directions are made of the guesses' own errors.
        beyond = _FILLED_GAP * variances[1:] + ROUNDING * variances[0]
        gaps = np.flatnonzero(variances[:-1] > beyond)
        noise = variances[gaps[-1] + 1 :].mean() if len(gaps) else variances[-1]
        strong = slice(gaps[-1] + 1) if len(gaps) else variances > _GAP * noise
        last, filled = filled, rows.copy()
        fill_missing(filled, axes[strong], variances[strong] - noise, noise)
        if np.mean((filled - last) ** 2) <= _SETTLED * noise + np.finfo(float).eps:
            break
    return filled
