"""Hyperplanes that are too many for the algebra, found one at a time.

This is dual principal component pursuit (Tsakiris and Vidal): the normal of a hyperplane is a
direction along which many rows are near zero, and reweighted least squares finds such directions.
"""

import numpy as np

from streampca.windowed.gpca.seeding import Seed, spread, unit_rows

# Most random starts end at a chance alignment, so many run side by side.
_N_STARTS = 96
# Bounds the cost. EM then fits all the rows.
_MOST_ROWS = 1000
# The loss narrows through these widths, in standard deviations of the rows along a normal.
_WIDTHS = np.geomspace(0.5, 0.02, 30)
# A hyperplane takes the rows within this many times the median distance of its fair share.
_REACH = 4.0
# Keeps a weighted scatter matrix of unit rows invertible when they lie exactly on a hyperplane.
_RIDGE = 1e-6


def hyperplane_seed(white: np.ndarray, count: int, affine: bool) -> Seed:
    """Group whitened rows by the nearest of `count` hyperplanes."""
    rest = points = unit_rows(white, affine)
    rng, normals = np.random.default_rng(0), []
    for n_left in range(count, 0, -1):
        normals.append(_best_normal(rest, rng))
        distances = np.abs(rest @ normals[-1])
        is_far = distances > _REACH * np.quantile(distances, 1 / (2 * n_left))
        rest = rest[is_far] if is_far.any() else rest
    return Seed(np.abs(normals @ points.T).argmin(axis=0), np.full(count, white.shape[1] - 1))


def _best_normal(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Minimise sum log(width² + (x.b)²) over unit b, with a step of inverse iteration a width."""
    points = points[spread(len(points), _MOST_ROWS)]
    n, d = points.shape
    products = (points[:, :, None] * points[:, None, :]).reshape(n, d * d)
    normals = unit_rows(rng.standard_normal((_N_STARTS, d)))
    for width in _WIDTHS:
        weights = 1 / (width**2 / d + (normals @ points.T) ** 2)
        scatters = (weights @ products).reshape(-1, d, d) + _RIDGE * np.eye(d)
        normals = unit_rows(np.linalg.solve(scatters, normals[:, :, None])[:, :, 0])
    return normals[weights.sum(axis=1).argmax()]
