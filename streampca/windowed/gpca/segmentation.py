"""One refit: clean the window, project it, search it, and carry the answer back."""

import math
from dataclasses import dataclass, replace

import numpy as np

from streampca.core.state import State
from streampca.windowed.gpca.mixture import NOISE_FLOOR, Family, Fit
from streampca.windowed.gpca.projection import Projected, principal_axes, project
from streampca.windowed.gpca.search import Search


@dataclass(eq=False)
class FoundSubspace(State):
    """A subspace through `centre`, along the rows of `basis`, with the rows' spread along each."""

    centre: np.ndarray
    basis: np.ndarray
    spreads: np.ndarray
    size: float  # the number of rows on it


@dataclass
class Segmentation:
    """Subspaces, the noise's standard deviation in each feature, and the verdict on them."""

    subspaces: list[FoundSubspace]
    noise: float
    is_structure: bool
    memberships: np.ndarray

    def carried(self, origin: np.ndarray, axes: np.ndarray, scale: float) -> "Segmentation":
        """Undo the change of coordinates x -> axes (x - origin) / scale."""
        subspaces = [
            FoundSubspace(
                origin + scale * old.centre @ axes, old.basis @ axes, scale * old.spreads, old.size
            )
            for old in self.subspaces
        ]
        return replace(self, subspaces=subspaces, noise=scale * self.noise)


def segment(
    window: np.ndarray, count: int | None, most: int, family: Family
) -> Segmentation | None:
    """Fit `count` subspaces to the rows, or up to `most` if it is None."""
    rows, origin = _clean(window, family.affine)
    # A dead sensor is no evidence of structure, unless there is no other.
    is_live = np.nan_to_num(rows).any(axis=0)
    if not is_live.any():
        return None
    scale = float(np.nanmax(np.abs(rows)))
    live = rows[:, is_live] / scale
    found = _segment(live, count, most, family)
    if not (found and found.is_structure) and not is_live.all() and count in (None, 1):
        is_seen = ~np.isnan(rows).all(axis=0)
        if (is_seen & ~is_live).any() and len(rows) > is_live.sum() + 4:
            found = _whole_span(np.nan_to_num(live), family) or found
    if found is None:
        return None
    for subspace in found.subspaces:
        centre, basis = origin.copy(), np.zeros((len(subspace.basis), len(origin)))
        centre[is_live] += scale * subspace.centre
        basis[:, is_live] = subspace.basis
        subspace.centre, subspace.basis, subspace.spreads = centre, basis, scale * subspace.spreads
    return replace(found, noise=scale * found.noise)


def _clean(window: np.ndarray, affine: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that are evidence, complete ones first, less an origin; and that origin."""
    rows = window[~np.isnan(window).all(axis=1)]
    origin = np.zeros(window.shape[1])
    if not len(rows):
        return rows, origin
    # A frozen stream repeats one row. Only noiseless points have a right to do so.
    is_new = np.append(True, (np.nan_to_num(rows[1:]) != np.nan_to_num(rows[:-1])).any(axis=1))
    if not affine or len(np.unique(np.nan_to_num(rows[is_new][:200]), axis=0)) > 12:
        rows = rows[is_new]
    if affine:
        middles = (np.sum(~np.isnan(rows), axis=0) - 1) // 2
        origin = np.nan_to_num(np.sort(rows, axis=0)[middles, np.arange(len(origin))])
        rows = rows - origin
    sizes = np.nanmax(np.abs(rows), axis=1)
    if not affine:  # the origin lies on every subspace
        rows, sizes = rows[sizes > 0], sizes[sizes > 0]
    if sizes.any():
        usual, large = np.quantile(sizes[sizes > 0], [0.75, 0.98], method="lower")
        if affine:
            rows = rows[sizes <= min(10 * large, 1e4 * usual)]
        else:  # a shortened row stays on its subspace, and a spike becomes a mere outlier
            rows = rows * (np.minimum(sizes, 3 * usual) / sizes)[:, None]
    return rows[np.argsort(np.isnan(rows).any(axis=1), kind="stable")], origin


def _segment(rows: np.ndarray, count: int | None, most: int, family: Family) -> Segmentation | None:
    width = rows.shape[1]
    origin = np.nanmean(rows, axis=0) if family.affine else np.zeros(width)
    scale = math.sqrt(np.nanmean((rows - origin) ** 2))
    if not scale > 0 or len(rows) < 2 * (count or 1):
        return None
    rows = (rows - origin) / scale
    least = 0 if family.dimensions is None else (count or 1) * (np.max(family.dimensions) + 1)
    projected = project(rows, int(least) + 1)

    found = _search(projected, count, most, family)
    if projected.is_exact and count in (None, 1):
        if not (found and len(found.subspaces) > 1):
            found = _whole_span(rows, family) or found
    elif found and len(found.subspaces) == 1 and count is None:
        found = _look_inside(found, projected.filled, most, family) or found
    if found is None:
        return None
    for subspace in found.subspaces:
        subspace.centre = origin + scale * subspace.centre
        subspace.spreads = scale * subspace.spreads
    return replace(found, noise=scale * found.noise)


def _search(
    projected: Projected, count: int | None, most: int, family: Family
) -> Segmentation | None:
    coordinates = projected.coordinates
    if coordinates.shape[1] < (1 if family.affine else 2):
        return None
    scale = math.sqrt(np.nanmean(coordinates**2))
    search = Search(coordinates / scale, projected.span, family)
    fit = search.with_any_count(most) if count is None else search.with_count(count)
    if fit is None:
        return None
    found = _describe(fit, count is None or search.is_structure(fit))
    found = found.carried(np.zeros(projected.axes.shape[1]), projected.axes, scale)
    if len(projected.axes) < projected.axes.shape[1] and not projected.is_exact:
        _polish(found, projected.filled, family.affine)
    return found


def _describe(fit: Fit, is_structure: bool) -> Segmentation:
    fitted = fit.subspaces
    subspaces = [
        FoundSubspace(
            fitted.centres[j], fitted.axes[j, :k], np.sqrt(fitted.spectra[j, :k]), fitted.sizes[j]
        )
        for j, k in enumerate(fitted.dimensions)
    ]
    return Segmentation(subspaces, math.sqrt(fitted.noise()), is_structure, fit.memberships[:-1])


def _polish(found: Segmentation, rows: np.ndarray, affine: bool) -> None:
    """Refit each subspace to its own rows in full, which recovers what the projection cut off."""
    squares = freedom = 0.0
    for subspace, membership in zip(found.subspaces, found.memberships, strict=True):
        members, k = rows[membership > 0.5], len(subspace.basis)
        if len(members) <= k + affine:
            continue
        for _ in range(2):
            offsets = members - subspace.centre
            misfits = ((offsets - offsets @ subspace.basis.T @ subspace.basis) ** 2).sum(axis=1)
            # An outlier may have been projected on to the subspace.
            near = members[misfits <= 25 * np.median(misfits)]
            if len(near) > k + affine:
                subspace.centre = near.mean(axis=0) * affine
                variances, subspace.basis = principal_axes(near - subspace.centre, k)
                subspace.spreads = np.sqrt(variances)
        squares += np.median(misfits) * len(members)
        freedom += len(members) * (rows.shape[1] - k)
    if freedom:
        found.noise = math.sqrt(max(squares / freedom, NOISE_FLOOR))


def _whole_span(rows: np.ndarray, family: Family) -> Segmentation | None:
    """Return the one subspace that the rows span exactly, if its dimension is allowed."""
    centre = rows.mean(axis=0) * family.affine
    variances, axes = principal_axes(rows - centre, min(rows.shape))
    rank = int(np.sum(variances > 1e-12 * variances[0]))
    if family.dimensions is not None and rank != np.max(family.dimensions):
        return None
    subspace = FoundSubspace(centre, axes[:rank], np.sqrt(variances[:rank]), len(rows))
    noise = math.sqrt(NOISE_FLOOR * variances[0])
    return Segmentation([subspace], noise, True, np.ones((1, len(rows))))


def _look_inside(
    found: Segmentation, rows: np.ndarray, most: int, family: Family
) -> Segmentation | None:
    """Look for several subspaces within one, whose normals may just be quiet sensors."""
    (outer,) = found.subspaces
    inner = (rows[found.memberships[0] > 0.5] - outer.centre) @ outer.basis.T
    if family.dimensions is not None or (within := _segment(inner, None, most, family)) is None:
        return None
    return within.carried(outer.centre, outer.basis, 1.0) if len(within.subspaces) > 1 else None
