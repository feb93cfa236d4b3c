"""Tell real subspaces from the slices that any cloud of rows can be cut into.

Every test compares the fit with its own noise, so none depends on the scale of the data.
"""

import numpy as np

from streampca.windowed.gpca.mixture import Fit, Subspaces

_CONTRAST = 9.0  # a subspace is three times as long as it is thick, and as far from the others


def is_thin(fit: Fit, affine: bool) -> bool:
    """Tell whether the subspaces hold most rows, and each is much longer than it is thick."""
    subspaces = fit.subspaces
    if fit.outlier_share > 0.5 or too_small(subspaces, affine, fit.n_outliers).any():
        return False
    if len(subspaces) == 1:
        return stands_alone(fit)
    spectra, dimensions = subspaces.spectra, subspaces.dimensions
    thickness = np.maximum(spectra[np.arange(len(spectra)), dimensions], subspaces.noise())
    # A point has no length, so it is judged by the way to the nearest other centre.
    apart = ((subspaces.centres - subspaces.centres[:, None]) ** 2).sum(axis=2)
    np.fill_diagonal(apart, np.inf)
    lengths = np.where(dimensions > 0, spectra[:, 0], apart.min(axis=1) / 2)
    return bool((lengths >= _CONTRAST * thickness).all())


def stands_alone(fit: Fit) -> bool:
    """Tell whether one subspace holds most rows, and has a clear gap in its spectrum."""
    subspaces, (count, width) = fit.subspaces, fit.filled.shape
    j = subspaces.sizes.argmax()
    k, members = subspaces.dimensions[j], fit.filled[fit.groups == j]
    if k == 0 or len(members) < max(2 * width + 8, 0.6 * count):
        return False
    # Measure about the mean: a round cloud far from the origin is not a line.
    along = members @ subspaces.axes[j, :k].T
    weakest = np.linalg.eigvalsh(np.atleast_2d(np.cov(along.T)))[0]
    return bool(weakest >= _CONTRAST * subspaces.spectra[j, k])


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
    return subspaces.sizes < 2 * (subspaces.dimensions + affine) + 2.5 + n_outliers / 6


def bulk_dimensions(fit: Fit, affine: bool) -> np.ndarray:
    """Count each subspace's directions, less those that only a few stray rows hold open."""
    subspaces, groups = fit.subspaces, fit.groups
    dimensions = subspaces.dimensions.copy()
    for j, k in enumerate(subspaces.dimensions):
        if (members := groups == j).any():
            offsets = fit.filled[members] - subspaces.centres[j]
            bulk = _median((offsets @ subspaces.axes[j, :k].T) ** 2)
            is_open = bulk >= np.maximum(2 * subspaces.noise(), 0.05 * subspaces.spectra[j, :k])
            dimensions[j] = max(is_open.sum(), 0 if affine else 1)
    return dimensions


def _median(values: np.ndarray) -> np.ndarray:
    """Column medians, several times quicker than numpy's on small arrays."""
    return np.sort(values, axis=0)[len(values) // 2]
