"""One refit: clean the window, project it, search it, and carry the answer back."""

import math
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from scipy.sparse import eye_array

from streampca.windowed.gpca import projection
from streampca.windowed.gpca.algebra import NOT_ZERO
from streampca.windowed.gpca.mixture import NOISE_FLOOR, Family
from streampca.windowed.gpca.search import Search
from streampca.windowed.gpca.union import FoundSubspace

_UNLIKE_SCALES = 5.0  # features this far apart in size may be in different units
_CLEAR_GAIN = 1.0  # what it takes for standardised features to overrule the user's own
# A fit in the user's units is blind to a feature under the noise floor. One under this share of
# the largest is the rounding error of a zero, and no loss.
_ROUNDED_ZERO = 1e-13
_POLISHES = 2  # the second sees the outliers that tilted the first
_OUTLYING = 25.0  # times the median squared distance: five times as far


class Segmentation(NamedTuple):
    """Subspaces, the standard deviation off them, and the evidence for them."""

    subspaces: list[FoundSubspace]
    noise: float
    is_structure: bool
    gain: float  # over one cloud, in -2 log likelihood a row
    members: np.ndarray  # which rows belong to each subspace

    def carried(self, scale: float, origin: Any = 0.0, axes: Any = None) -> "Segmentation":
        """Undo the change of coordinates x -> axes (x - origin) / scale."""
        subspaces = []
        for center, basis, spreads, size in self.subspaces:
            if axes is not None:
                center, basis = center @ axes, basis @ axes
            subspaces.append(FoundSubspace(origin + scale * center, basis, scale * spreads, size))
        return self._replace(subspaces=subspaces, noise=scale * self.noise)


def segment(window: np.ndarray, family: Family) -> tuple[Segmentation | None, np.ndarray]:
    """Return a segmentation of window / units, and the units, in which the noise is round."""
    rows, origin = projection.clean(window, family.affine)
    units = np.ones(len(origin))
    # A dead sensor is no evidence of structure, unless there is no other.
    is_live = np.nan_to_num(rows).any(axis=0)
    if not is_live.any():
        return None, units
    scale = float(np.nanmax(np.abs(rows)))
    live = rows[:, is_live] / scale
    found = _segment(live, family)

    sizes = np.sqrt(np.nanmean(live**2, axis=0)) + NOT_ZERO
    if sizes.max() > _UNLIKE_SCALES * sizes.min():
        sizes /= sizes.max()
        other = _segment(live / sizes, family)
        if _is_several(found):
            is_better = _is_several(other) and other.gain >= found.gain + _CLEAR_GAIN
        else:
            is_blind = ((sizes**2 < NOISE_FLOOR) & (sizes > _ROUNDED_ZERO)).any()
            is_better = _is_several(other) or bool(is_blind and other and other.is_structure)
        if is_better:
            found, units[is_live] = other, sizes

    is_constant = ~is_live & ~np.isnan(rows).all(axis=0)
    if is_constant.any() and not (found and found.is_structure) and family.exactly in (None, 1):
        found = _whole_span(np.nan_to_num(live), family) or found
    if found is None:
        return None, units
    live_axes = None if is_live.all() else eye_array(len(units), format="csr")[is_live]
    return found.carried(scale, origin / units, live_axes), units


def _is_several(found: Segmentation | None) -> TypeGuard[Segmentation]:
    return found is not None and found.is_structure and len(found.subspaces) > 1


def _segment(rows: np.ndarray, family: Family) -> Segmentation | None:
    count, origin = family.exactly, np.nanmean(rows, axis=0) * family.affine
    scale = math.sqrt(np.nanmean((rows - origin) ** 2))
    if scale == 0 or len(rows) < 2 * (count or 1):
        return None
    rows = (rows - origin) / scale
    each = 0 if family.dimensions is None else int(np.max(family.dimensions)) + 1
    projected = projection.project(rows, (count or 2) * each + 1, is_enough=bool(each and count))

    found = _search(projected, family)
    if count in (None, 1) and not _is_several(found):
        if projected.is_exact:
            found = _whole_span(projected.filled, family) or found
        elif found and count is None and family.dimensions is None:
            # One subspace may hold several, since its normals may just be quiet sensors.
            center, basis, _, _ = found.subspaces[0]
            within = _segment((projected.filled[found.members[0]] - center) @ basis.T, family)
            found = within.carried(1.0, center, basis) if _is_several(within) else found
    return found.carried(scale, origin) if found else None


def _search(projected: projection.Projected, family: Family) -> Segmentation | None:
    if len(projected.axes) < (1 if family.affine else 2):
        return None
    scale = math.sqrt(np.nanmean(projected.coordinates**2))
    search = Search(projected.coordinates / scale, projected.span, family)
    fit = (
        search.with_count(family.exactly) if family.exactly else search.with_any_count(family.most)
    )
    if fit is None:
        return None
    fitted = fit.subspaces
    subspaces = [
        FoundSubspace(centre, axes[:k], np.sqrt(spectrum[:k]), float(size))
        for size, centre, axes, spectrum, k in zip(*vars(fitted).values(), strict=True)
    ]
    is_structure = not family.exactly or search.is_structure(fit)
    noise, members = math.sqrt(fitted.noise()), fit.memberships[:-1] > 0.5
    found = Segmentation(subspaces, noise, is_structure, search.gain(fit), members)
    found = found.carried(scale, axes=projected.axes)
    if len(projected.axes) < projected.axes.shape[1] and not projected.is_exact:
        return _polished(found, projected.filled, family.affine)
    return found


def _polished(found: Segmentation, rows: np.ndarray, affine: bool) -> Segmentation:
    """Refit each subspace to its own rows in full, which recovers what the projection cut off."""
    subspaces, squares, freedom = [], 0.0, 0
    for subspace, is_member in zip(found.subspaces, found.members, strict=True):
        members, k = rows[is_member], len(subspace.basis)
        if len(members) > 2 * (k + affine):
            for _ in range(_POLISHES):
                offsets = members - subspace.center
                misfits = ((offsets - offsets @ subspace.basis.T @ subspace.basis) ** 2).sum(axis=1)
                # An outlier may have been projected on to the subspace.
                near = members[misfits <= _OUTLYING * np.median(misfits)]
                centre = near.mean(axis=0) * affine
                variances, basis = projection.principal_axes(near - centre, k)
                spreads = np.sqrt(np.maximum(variances, NOISE_FLOOR))
                subspace = FoundSubspace(centre, basis, spreads, subspace.n_rows)
            squares += float(np.median(misfits)) * len(members)
            freedom += len(members) * (rows.shape[1] - k)
        subspaces.append(subspace)
    noise = math.sqrt(max(squares / freedom, NOISE_FLOOR)) if freedom else found.noise
    return found._replace(subspaces=subspaces, noise=noise)


def _whole_span(rows: np.ndarray, family: Family) -> Segmentation | None:
    """Return the one subspace that the rows span exactly, unless they are just too few."""
    centre = rows.mean(axis=0) * family.affine
    variances, axes = projection.principal_axes(rows - centre, min(rows.shape))
    rank = int(np.sum(variances > projection.ROUNDING * variances[0]))
    is_allowed = family.dimensions is None or rank == np.max(family.dimensions)
    if not is_allowed or not 0 < rank < len(rows) - projection.SPARE_ROWS:
        return None
    subspace = FoundSubspace(centre, axes[:rank], np.sqrt(variances[:rank]), len(rows))
    noise = math.sqrt(NOISE_FLOOR * variances[0])
    return Segmentation([subspace], noise, True, math.inf, np.ones((1, len(rows)), bool))
