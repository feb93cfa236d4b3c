"""Tell real subspaces from the slices that any cloud of rows can be cut into.

Every test compares the fit with its own noise, so none depends on the scale of the data.
"""

import numpy as np

from streampca.windowed.gpca.mixture import Fit, Subspaces

_CONTRAST = 9.0  # a subspace is three times as long as it is thick, and as far from the others
_MEDIAN_SQUARE = 0.455  # of a standard normal
# The median of a few dozen normal rows often suggests as little as this share of their variance.
_LIGHT_TAILS = 0.7
# Whatever its tails, a subspace that is ten times as long as it is thick is real.
_LEAST_DISCOUNT = 0.09
# Subspaces must hold most rows; a single one, a clear majority.
_MOST_OUTLIERS, _MOST_ROWS = 0.5, 0.6
# With fewer rows than twice the coordinates and this many more, a spectrum has gaps by chance.
_SPARE_ROWS = 8
# Beyond twice its dimension, so many rows and this share of the outliers meet a subspace by chance.
_CHANCE_ROWS, _CHANCE_SHARE = 2.5, 1 / 6
# A direction belongs to a subspace if its rows' median square along it passes this many noise
# variances, and this share of the variance along it. Otherwise only a few stray rows lie there.
_OPEN_NOISE, _OPEN_SHARE = 2.0, 0.05


def is_thin(fit: Fit, affine: bool) -> bool:
    """Tell whether the subspaces hold most rows, and each is much longer than it is thick."""
    subspaces = fit.subspaces
    if fit.outlier_share > _MOST_OUTLIERS or too_small(subspaces, affine, fit.n_outliers).any():
        return False
    if len(subspaces) == 1:
        return stands_alone(fit)
    spectra, dimensions = subspaces.spectra, subspaces.dimensions
    thickness = np.maximum(spectra[np.arange(len(spectra)), dimensions], subspaces.noise())
    # A point has no length, so it is judged by the way to the nearest other centre.
    apart = ((subspaces.centres - subspaces.centres[:, None]) ** 2).sum(axis=2)
    np.fill_diagonal(apart, np.inf)
    discounts = [_tail_discount(fit, j) for j in range(len(subspaces))]
    lengths = np.where(dimensions > 0, spectra[:, 0] * discounts, apart.min(axis=1) / 2)
    return bool((lengths >= _CONTRAST * thickness).all())


def stands_alone(fit: Fit) -> bool:
    """Tell whether one subspace holds most rows, and has a clear gap in its spectrum."""
    subspaces, (count, width) = fit.subspaces, fit.filled.shape
    j = subspaces.sizes.argmax()
    k, members = subspaces.dimensions[j], fit.filled[fit.groups == j]
    if k == 0 or len(members) < max(2 * width + _SPARE_ROWS, _MOST_ROWS * count):
        return False
    # Measure about the mean: a round cloud far from the origin is not a line.
    along = members @ subspaces.axes[j, :k].T
    weakest = np.linalg.eigvalsh(np.atleast_2d(np.cov(along.T)))[0]
    return bool(weakest * _tail_discount(fit, int(j)) >= _CONTRAST * subspaces.spectra[j, k])


def spare_subspace(fit: Fit, affine: bool) -> int | None:
    """Find a subspace that has too few rows, or whose rows lie on another one too."""
    subspaces, groups = fit.subspaces, fit.groups
    if (small := too_small(subspaces, affine, fit.n_outliers)).any():
        return int(np.where(small, subspaces.sizes, np.inf).argmin())
    normal = ~subspaces.inside
    offsets = fit.filled - subspaces.centres[:, None]
    distances = ((offsets @ (subspaces.axes * normal[:, :, None]).mT) ** 2).sum(axis=2)
    thickness = (subspaces.spectra * normal).sum(axis=1) / normal.sum(axis=1)
    for j in np.lexsort((subspaces.sizes, subspaces.dimensions)):
        if not (members := groups == j).any():
            return int(j)
        noise = np.maximum(thickness, max(thickness[j], subspaces.noise()))
        excess = _median(distances[:, members].T) / noise - (normal.sum(axis=1) - 1)
        excess[j] = np.inf
        if excess.min() < _CONTRAST:
            return int(j)
    return None


def too_small(subspaces: Subspaces, affine: bool, n_outliers: float = 0.0) -> np.ndarray:
    """Any k rows lie on a subspace of dimension k, and a few more outliers do by chance."""
    return (
        subspaces.sizes
        < 2 * (subspaces.dimensions + affine) + _CHANCE_ROWS + _CHANCE_SHARE * n_outliers
    )


def bulk_dimensions(fit: Fit, affine: bool) -> np.ndarray:
    """Count each subspace's directions, less those that only a few stray rows hold open."""
    subspaces, groups = fit.subspaces, fit.groups
    dimensions = subspaces.dimensions.copy()
    for j, k in enumerate(subspaces.dimensions):
        if (members := groups == j).any():
            offsets = fit.filled[members] - subspaces.centres[j]
            bulk = _median((offsets @ subspaces.axes[j, :k].T) ** 2)
            is_open = bulk >= np.maximum(
                _OPEN_NOISE * subspaces.noise(), _OPEN_SHARE * subspaces.spectra[j, :k]
            )
            dimensions[j] = max(is_open.sum(), 0 if affine else 1)
    return dimensions


def _tail_discount(fit: Fit, j: int) -> float:
    """Return the share of subspace j's length that counts: less than all if its tails are heavy.

    A few far rows make a round cloud look long. Along its longest axis, the median row then
    suggests far less than the actual variance. The discount is the cube of that shortfall.
    """
    subspaces = fit.subspaces
    along = (fit.filled[fit.groups == j] - subspaces.centres[j]) @ subspaces.axes[j, 0]
    typical = _median(along**2) / _MEDIAN_SQUARE if len(along) else 0.0
    return float(
        np.clip((typical / (_LIGHT_TAILS * subspaces.spectra[j, 0])) ** 3, _LEAST_DISCOUNT, 1.0)
    )


def _median(values: np.ndarray) -> np.ndarray:
    """Column medians, several times quicker than numpy's on small arrays."""
    return np.sort(values, axis=0)[len(values) // 2]
