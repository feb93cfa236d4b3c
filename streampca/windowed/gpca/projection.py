"""Bring rows down to the few coordinates that hold their structure."""

from typing import NamedTuple

import numpy as np

from streampca.core.missing import fill_missing
from streampca.core.solvers import randomized_svd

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
    if min(rows.shape) > _ITERATIONS * rank:  # else an exact solve costs no more
        roots, axes = randomized_svd(rows, rank, _ITERATIONS)
        squares = roots**2
    elif len(rows) >= rows.shape[1]:
        squares, axes = np.linalg.eigh(rows.T @ rows)
        squares, axes = np.maximum(squares[::-1], 0.0), axes.T[::-1]
    else:
        columns, roots, _ = np.linalg.svd(rows.T, full_matrices=False)
        squares, axes = roots**2, columns.T
    return squares[:count] / len(rows), np.ascontiguousarray(axes[:count])


def project(rows: np.ndarray, least: int, is_enough: bool) -> Projected:
    """Project rows of unit mean square, keeping at least `least` coordinates if they have them.

    `is_enough` says that the subspaces span no more than that.
    Any projection maps a union of subspaces to another. Narrow rows keep their missing cells.
    """
    count, width = rows.shape
    most = min(
        max(min(MOST_COORDINATES, count // _ROWS_PER_COORDINATE), least, _FEWEST_COORDINATES), width
    )
    missing = np.isnan(rows)
    filled = _complete(rows, most) if missing.any() else rows
    variances, axes = principal_axes(filled, most + 1)
    rank = max(int(np.sum(variances > ROUNDING * variances[0])), 1)
    span = min(rank, most)
    gaps = np.flatnonzero(variances[: rank - 1] > _GAP * variances[1:rank])
    if width > _NARROW and rank > most - (most == width) and len(gaps):
        span = int(gaps[-1]) + 1
    if is_enough:
        span = min(span, least)
    if missing.any() and most == width:
        return Projected(rows, np.eye(width), span, filled, False)
    axes = axes[: min(least if is_enough else max(span + _NOISE_COORDINATES, least), rank, most)]
    is_exact = len(axes) == rank < min(width, count - SPARE_ROWS)
    return Projected(filled @ axes.T, axes, span, filled, is_exact)


def _complete(rows: np.ndarray, most: int) -> np.ndarray:
    """Fill missing cells from a low-rank fit, refitting until the guesses settle."""
    filled = np.nan_to_num(rows)
    if most == rows.shape[1]:
        return filled  # the mixture will do better
    for _ in range(_MOST_FILLS):
        variances, axes = principal_axes(filled, most + 1)
        # Stop at a gap if there is one: weaker directions are made of the guesses' own errors.
        gaps = np.flatnonzero(
            variances[:-1] > _FILLED_GAP * variances[1:] + ROUNDING * variances[0]
        )
        noise = variances[gaps[-1] + 1 :].mean() if len(gaps) else variances[-1]
        strong = slice(gaps[-1] + 1) if len(gaps) else variances > _GAP * noise
        last, filled = filled, rows.copy()
        fill_missing(filled, axes[strong], variances[strong] - noise, noise)
        if np.mean((filled - last) ** 2) <= _SETTLED * noise + np.finfo(float).eps:
            break
    return filled
