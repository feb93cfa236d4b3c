"""One refit: clean the window, project it, search it, and carry the answer back."""

import math
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from scipy.sparse import eye_array

from streampca.core.linalg import fill_missing, randomized_svd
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
_ROUNDING = 1e-12  # a variance this far below the largest is zero, for float32 input too
# Halko, Martinsson and Tropp's advice for a randomised SVD where the spectrum falls slowly.
_SPARE_AXES, _ITERATIONS = 10, 3
# With as many coordinates as rows, every row would have a direction of its own.
_ROWS_PER_COORDINATE, _FEWEST_COORDINATES = 4, 3
# Rows lie exactly in a span, and not by chance, if they outnumber its rank by more than this.
_SPARE_ROWS = 4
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
    rows, origin = _clean(window, family.affine)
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
    projected = _project(rows, (count or 2) * each + 1, is_enough=bool(each and count))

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


def _search(projected: Projected, family: Family) -> Segmentation | None:
    if len(projected.axes) < (1 if family.affine else 2):
        return None
    scale = math.sqrt(np.nanmean(projected.coordinates**2))
    search = Search(projected.coordinates / scale, projected.span, family)
    count = family.exactly
    fit = search.with_count(count) if count else search.with_any_count(family.most)
    if fit is None:
        return None
    fitted = fit.subspaces
    subspaces = [
        FoundSubspace(centre, axes[:k], np.sqrt(spectrum[:k]), float(size))
        for size, centre, axes, spectrum, k in zip(*vars(fitted).values(), strict=True)
    ]
    is_structure = not count or search.is_structure(fit)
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
                variances, basis = principal_axes(near - centre, k)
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
    variances, axes = principal_axes(rows - centre, min(rows.shape))
    rank = int(np.sum(variances > _ROUNDING * variances[0]))
    is_allowed = family.dimensions is None or rank == np.max(family.dimensions)
    if not is_allowed or not 0 < rank < len(rows) - _SPARE_ROWS:
        return None
    subspace = FoundSubspace(centre, axes[:rank], np.sqrt(variances[:rank]), len(rows))
    noise = math.sqrt(NOISE_FLOOR * variances[0])
    return Segmentation([subspace], noise, True, math.inf, np.ones((1, len(rows)), bool))


def _clean(window: np.ndarray, affine: bool) -> tuple[np.ndarray, np.ndarray]:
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


def _project(rows: np.ndarray, least: int, is_enough: bool) -> Projected:
    """Project rows of unit mean square, keeping at least `least` coordinates if they have them.

    `is_enough` says that the subspaces span no more than that.
    Any projection maps a union of subspaces to another. Narrow rows keep their missing cells.
    """
    count, width = rows.shape
    affordable = min(MOST_COORDINATES, count // _ROWS_PER_COORDINATE)
    most, missing = min(max(affordable, least, _FEWEST_COORDINATES), width), np.isnan(rows)
    filled = _complete(rows, most) if missing.any() and most < width else np.nan_to_num(rows)
    variances, axes = principal_axes(filled, most + 1)
    rank = max(int(np.sum(variances > _ROUNDING * variances[0])), 1)
    span = min(rank, most)
    gaps = np.flatnonzero(variances[: rank - 1] > _GAP * variances[1:rank])
    if width > _NARROW and rank > most - (most == width) and len(gaps):
        span = int(gaps[-1]) + 1
    if is_enough:
        span = min(span, least)
    if missing.any() and most == width:  # the mixture fills these cells better
        return Projected(rows, np.eye(width), span, filled, False)
    axes = axes[: min(least if is_enough else max(span + _NOISE_COORDINATES, least), rank, most)]
    is_exact = len(axes) == rank < min(width, count - _SPARE_ROWS)
    return Projected(filled @ axes.T, axes, span, filled, is_exact)


def _complete(rows: np.ndarray, most: int) -> np.ndarray:
    """Fill missing cells from a low-rank fit, refitting until the guesses settle."""
    filled = np.nan_to_num(rows)
    for _ in range(_MOST_FILLS):
        variances, axes = principal_axes(filled, most + 1)
        # Stop at a gap if there is one: weaker directions are made of the guesses' own errors.
        beyond = _FILLED_GAP * variances[1:] + _ROUNDING * variances[0]
        gaps = np.flatnonzero(variances[:-1] > beyond)
        noise = variances[gaps[-1] + 1 :].mean() if len(gaps) else variances[-1]
        strong = slice(gaps[-1] + 1) if len(gaps) else variances > _GAP * noise
        last, filled = filled, rows.copy()
        fill_missing(filled, axes[strong], variances[strong] - noise, noise)
        if np.mean((filled - last) ** 2) <= _SETTLED * noise + np.finfo(float).eps:
            break
    return filled
