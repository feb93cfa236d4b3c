"""One refit: clean the window, project it, search it, and carry the answer back."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeGuard

import numpy as np

from streampca.core.arrays import padded
from streampca.core.record import Extent, Fields, Record
from streampca.windowed.gpca.cleaning import clean
from streampca.windowed.gpca.mixture import NOISE_FLOOR, Family
from streampca.windowed.gpca.polynomials import NOT_ZERO
from streampca.windowed.gpca.projection import (
    ROUNDING,
    SPARE_ROWS,
    Projected,
    principal_axes,
    project,
)
from streampca.windowed.gpca.search import Search

_UNLIKE_SCALES = 5.0  # features this far apart in size may be in different units
_CLEAR_GAIN = 1.0  # what it takes for standardised features to overrule the user's own
# A fit in the user's units is blind to a feature under the noise floor. One under this share of
# the largest is the rounding error of a zero, and no loss.
_ROUNDED_ZERO = 1e-13
_POLISHES = 2  # the second sees the outliers that tilted the first
_OUTLYING = 25.0  # times the median squared distance: five times as far


class Request(NamedTuple):
    """Fit `exactly` so many subspaces of this family, or up to `most` if that is None."""

    family: Family
    exactly: int | None
    most: int


@dataclass(eq=False)
class FoundSubspace:
    """Passes through `centre` along the rows of `basis`; its `size` rows spread so along each."""

    centre: np.ndarray
    basis: np.ndarray
    spreads: np.ndarray
    size: float

    def record(self) -> Record:
        return {
            "center": self.centre,
            "basis": self.basis,
            "spreads": self.spreads,
            "n_rows": self.size,
        }

    @classmethod
    def restored(cls, saved: Fields, width: int, dimension: Extent = None) -> "FoundSubspace":
        basis = saved.floats("basis", (range(width + 1) if dimension is None else dimension, width))
        spreads = saved.floats("spreads", (len(basis),), 0)
        return cls(saved.floats("center", (width,)), basis, spreads, saved.number("n_rows", 0))

    def stretched(self, factors: np.ndarray) -> "FoundSubspace":
        """Return this subspace with each feature multiplied by its factor."""
        spanning = self.spreads[:, None] * self.basis * factors
        _, spreads, basis = np.linalg.svd(spanning, full_matrices=False)
        return FoundSubspace(self.centre * factors, basis, spreads, self.size)

    def widened(self, width: int) -> "FoundSubspace":
        """Return this subspace with zeros for any features that have been added since."""
        basis = padded(self.basis, (len(self.basis), width))
        return replace(self, centre=padded(self.centre, (width,)), basis=basis)


class Segmentation(NamedTuple):
    """Subspaces, the standard deviation off them, and the evidence for them."""

    subspaces: list[FoundSubspace]
    noise: float
    is_structure: bool
    gain: float  # over one cloud, in -2 log likelihood a row
    memberships: np.ndarray

    def carried(
        self, scale: float, origin: np.ndarray | float = 0.0, axes: np.ndarray | None = None
    ) -> "Segmentation":
        """Undo the change of coordinates x -> axes (x - origin) / scale."""
        subspaces = []
        for old in self.subspaces:
            centre = old.centre if axes is None else old.centre @ axes
            basis = old.basis if axes is None else old.basis @ axes
            subspaces.append(
                FoundSubspace(origin + scale * centre, basis, scale * old.spreads, old.size)
            )
        return self._replace(subspaces=subspaces, noise=scale * self.noise)


def segment(window: np.ndarray, request: Request) -> tuple[Segmentation | None, np.ndarray]:
    """Return a segmentation of window / units, and the units, in which the noise is round."""
    rows, origin = clean(window, request.family.affine)
    units = np.ones(len(origin))
    # A dead sensor is no evidence of structure, unless there is no other.
    is_live = np.nan_to_num(rows).any(axis=0)
    if not is_live.any():
        return None, units
    scale = float(np.nanmax(np.abs(rows)))
    live = rows[:, is_live] / scale
    found = _segment(live, request)

    sizes = np.sqrt(np.nanmean(live**2, axis=0)) + NOT_ZERO
    if sizes.max() > _UNLIKE_SCALES * sizes.min():
        sizes /= sizes.max()
        other = _segment(live / sizes, request)
        if _is_several(found):
            is_better = _is_several(other) and other.gain >= found.gain + _CLEAR_GAIN
        else:
            is_blind = ((sizes**2 < NOISE_FLOOR) & (sizes > _ROUNDED_ZERO)).any()
            is_better = _is_several(other) or bool(is_blind and other and other.is_structure)
        if is_better:
            found, units[is_live] = other, sizes

    is_constant = ~is_live & ~np.isnan(rows).all(axis=0)
    if is_constant.any() and not (found and found.is_structure) and request.exactly in (None, 1):
        found = _whole_span(np.nan_to_num(live), request.family) or found
    if found is None:
        return None, units
    subspaces = [_with_dead_features(subspace, is_live) for subspace in found.subspaces]
    return found._replace(subspaces=subspaces).carried(scale, origin / units), units


def _is_several(found: Segmentation | None) -> TypeGuard[Segmentation]:
    return found is not None and found.is_structure and len(found.subspaces) > 1


def _with_dead_features(subspace: FoundSubspace, is_live: np.ndarray) -> FoundSubspace:
    vectors = np.zeros((1 + len(subspace.basis), len(is_live)))
    vectors[0, is_live], vectors[1:, is_live] = subspace.centre, subspace.basis
    return replace(subspace, centre=vectors[0], basis=vectors[1:])


def _segment(rows: np.ndarray, request: Request) -> Segmentation | None:
    family, count, _ = request
    origin = np.nanmean(rows, axis=0) * family.affine
    scale = math.sqrt(np.nanmean((rows - origin) ** 2))
    if scale == 0 or len(rows) < 2 * (count or 1):
        return None
    rows = (rows - origin) / scale
    each = 0 if family.dimensions is None else int(np.max(family.dimensions)) + 1
    projected = project(rows, (count or 2) * each + 1, is_enough=bool(each and count))

    found = _search(projected, request)
    if count in (None, 1) and not _is_several(found):
        if projected.is_exact:
            found = _whole_span(projected.filled, family) or found
        elif found and count is None and family.dimensions is None:
            found = _look_inside(found, projected.filled, request) or found
    return found.carried(scale, origin) if found else None


def _search(projected: Projected, request: Request) -> Segmentation | None:
    family, count, most = request
    if len(projected.axes) < (1 if family.affine else 2):
        return None
    scale = math.sqrt(np.nanmean(projected.coordinates**2))
    search = Search(projected.coordinates / scale, projected.span, family)
    fit = search.with_any_count(most) if count is None else search.with_count(count)
    if fit is None:
        return None
    fitted = fit.subspaces
    subspaces = [
        FoundSubspace(centre, axes[:k], np.sqrt(spectrum[:k]), float(size))
        for size, centre, axes, spectrum, k in zip(*vars(fitted).values(), strict=True)
    ]
    is_structure = count is None or search.is_structure(fit)
    found = Segmentation(
        subspaces, math.sqrt(fitted.noise()), is_structure, search.gain(fit), fit.memberships[:-1]
    ).carried(scale, axes=projected.axes)
    if len(projected.axes) < projected.axes.shape[1] and not projected.is_exact:
        return _polished(found, projected.filled, family.affine)
    return found


def _polished(found: Segmentation, rows: np.ndarray, affine: bool) -> Segmentation:
    """Refit each subspace to its own rows in full, which recovers what the projection cut off."""
    subspaces, squares, freedom = [], 0.0, 0
    for subspace, membership in zip(found.subspaces, found.memberships, strict=True):
        members, k = rows[membership > 0.5], len(subspace.basis)
        if len(members) > 2 * (k + affine):
            for _ in range(_POLISHES):
                offsets = members - subspace.centre
                misfits = ((offsets - offsets @ subspace.basis.T @ subspace.basis) ** 2).sum(axis=1)
                # An outlier may have been projected on to the subspace.
                near = members[misfits <= _OUTLYING * np.median(misfits)]
                centre = near.mean(axis=0) * affine
                variances, basis = principal_axes(near - centre, k)
                spreads = np.sqrt(np.maximum(variances, NOISE_FLOOR))
                subspace = FoundSubspace(centre, basis, spreads, subspace.size)
            squares += float(np.median(misfits)) * len(members)
            freedom += len(members) * (rows.shape[1] - k)
        subspaces.append(subspace)
    noise = math.sqrt(max(squares / freedom, NOISE_FLOOR)) if freedom else found.noise
    return found._replace(subspaces=subspaces, noise=noise)


def _whole_span(rows: np.ndarray, family: Family) -> Segmentation | None:
    """Return the one subspace that the rows span exactly, unless they are just too few."""
    centre = rows.mean(axis=0) * family.affine
    variances, axes = principal_axes(rows - centre, min(rows.shape))
    rank = int(np.sum(variances > ROUNDING * variances[0]))
    is_allowed = family.dimensions is None or rank == np.max(family.dimensions)
    if not is_allowed or not 0 < rank < len(rows) - SPARE_ROWS:
        return None
    subspace = FoundSubspace(centre, axes[:rank], np.sqrt(variances[:rank]), len(rows))
    noise = math.sqrt(NOISE_FLOOR * variances[0])
    return Segmentation([subspace], noise, True, math.inf, np.ones((1, len(rows))))


def _look_inside(found: Segmentation, rows: np.ndarray, request: Request) -> Segmentation | None:
    """Look for several subspaces within one, whose normals may just be quiet sensors."""
    (outer,) = found.subspaces
    inner = (rows[found.memberships[0] > 0.5] - outer.centre) @ outer.basis.T
    within = _segment(inner, request)
    return within.carried(1.0, outer.centre, outer.basis) if _is_several(within) else None
