"""Choose among counts, seeds and dimensions, and decide whether there is any structure.

Any cloud of rows can be cut into slices. The checks that tell real subspaces from those compare a
fit with its own noise, so none depends on the scale of the data.
"""

import math
from dataclasses import replace

import numpy as np

from streampca.windowed.gpca.mixture import Family, Fit, Rows, Subspaces, refine, single_gaussian
from streampca.windowed.gpca.starts import CHEAP_MONOMIALS, MOST_MONOMIALS, Starts

# A fit is called sharp if its noise variance is under this share of the rows' mean square.
_SHARP = 0.01
# A larger share of outliers than this may hide a subspace.
_MANY_OUTLIERS = 0.15
# Subspaces must beat one Gaussian, in -2 log likelihood, by this much a row plus this much in all.
# Slices of a skewed cloud fail the first, and a few dozen wild rows fail the second.
_LEAST_GAIN, _LEAST_TOTAL_GAIN = 0.5, 40.0
# What dropping spare subspaces and adding small ones may yet save, in the same units a row.
_SLACK = 0.5
# Only complete rows seed the fit if they are this share of all, and this many to a coordinate.
_COMPLETE_SHARE, _COMPLETE_PER_COORDINATE = 0.2, 10
# Fewer outliers than this are not worth a search of their own; nor fewer to a proposed subspace.
_FEWEST_TO_SEARCH, _FEWEST_PER_SUBSPACE = 20, 5
# The most subspaces proposed among the outliers at once. Any others are found in the next round.
_MOST_NEWCOMERS = 3
# Noise is coloured if it is twice as large along one normal as along another.
_COLOURED = 4.0
# Costs this close are the same fit, reached again.
_SAME_COST = 1.0
_CONTRAST = 9.0  # a subspace is three times as long as it is thick, and as far from the others
_MEDIAN_SQUARE = 0.455  # of a standard normal
# The median of a few dozen normal rows often suggests as little as this share of their variance.
_LIGHT_TAILS = 0.7
# Whatever its tails, a subspace that is ten times as long as it is thick is real.
_LEAST_DISCOUNT = 0.09
_MOST_ROWS = 0.6  # a single subspace must hold a clear majority
# With fewer rows than twice the coordinates and this many more, a spectrum has gaps by chance.
_SPARE_ROWS = 8
# Beyond twice its dimension, so many rows and this share of the outliers meet a subspace by chance.
_CHANCE_ROWS, _CHANCE_SHARE = 2.5, 1 / 6
# A direction belongs to a subspace if its rows' median square along it passes this many noise
# variances, and this share of the variance along it. Otherwise only a few stray rows lie there.
_OPEN_NOISE, _OPEN_SHARE = 2.0, 0.05


class Search:
    """Fits unions of subspaces to rows of unit mean square, centred if the family is affine.

    `span` is how many leading coordinates carry signal; the algebra looks at no others.
    """

    def __init__(self, values: np.ndarray, span: int, family: Family) -> None:
        self._rows = rows = Rows(values)
        self._family, self._affine, self._span = family, family.affine, span
        self._null = single_gaussian(rows)
        self._cost_to_beat = self._null.cost - _LEAST_GAIN * rows.count - _LEAST_TOTAL_GAIN
        # A guess at a missing cell is off its subspace, which misleads the algebra.
        enough = max(_COMPLETE_SHARE * rows.count, _COMPLETE_PER_COORDINATE * rows.width)
        seeding = self._null.filled[: rows.n_complete if rows.n_complete >= enough else rows.count]
        self._starts = Starts(seeding, span, family)

    def with_any_count(self, most: int) -> Fit | None:
        """Return the best union of up to `most` subspaces, or None if none is convincing."""
        single = self.with_count(1)
        best = self._grow(single, most) if self.is_structure(single) else None
        slack = _SLACK * self._rows.count
        for count in range(2, most + 1):
            # Look one degree past a sharp fit. A blurred or partial one may hide many subspaces.
            is_sharp = best and best.subspaces.noise() <= _SHARP and not _is_partial(best)
            if best and is_sharp and count > len(best.subspaces) + 1:
                break
            for start in self._starts.usual(count, CHEAP_MONOMIALS):
                rival = best.cost if best else self._cost_to_beat
                fit = refine(self._rows, start, self._family, rival + slack)
                if fit.cost < rival + slack:
                    fit = self._grow(self._tidy(fit), most)
                    if fit.cost < rival and _is_thin(fit, self._affine):
                        best = fit
        if not best and (planes := self._starts.planes(most, CHEAP_MONOMIALS)):
            fit = refine(self._rows, planes, self._family, self._cost_to_beat + slack)
            if fit.cost < self._cost_to_beat + slack:
                fit = self._tidy(fit)
                best = fit if self.is_structure(fit) else None
        return self._with_noisier_subspaces(best, most) if best else None

    def with_count(self, count: int) -> Fit:
        """Return the best union of exactly `count` subspaces."""
        fits: list[Fit] = []
        for start in self._starts.usual(count, MOST_MONOMIALS):
            rival = min((fit.cost for fit in fits), default=math.inf)
            fits.append(self._narrowed(refine(self._rows, start, self._family, rival)))
        best = min(fits, key=lambda fit: fit.cost)
        if count == 1:
            return best
        if not self.is_structure(best) and (planes := self._starts.planes(count, MOST_MONOMIALS)):
            # Hyperplanes have so many parameters that BIC may prefer a fit that explains nothing.
            fits = [best, refine(self._rows, planes, self._family)]
            best = min(fits, key=lambda fit: (not _is_thin(fit, self._affine), fit.cost))
        # A small subspace may have been passed over for a second copy of a large one.
        for _ in range(count - 1):
            spare = _spare_subspace(best, self._affine)
            others = np.arange(count) != (best.subspaces.sizes.argmin() if spare is None else spare)
            if not (newcomer := self._among_outliers(best, 1)):
                break
            start = best.subspaces[others] + newcomer
            fit = self._narrowed(refine(self._rows, start, self._family, best.cost))
            if fit.cost >= best.cost - _SAME_COST:
                break
            best = fit
        return self._with_coloured_noise(best) or best

    def is_structure(self, fit: Fit) -> bool:
        """Tell whether the subspaces are thin, hold most rows, and are more than one cloud."""
        return _is_thin(fit, self._affine) and (fit.cost < self._cost_to_beat or _stands_alone(fit))

    def gain(self, fit: Fit) -> float:
        """Return how much better than one cloud the fit is, in -2 log likelihood a row."""
        return (self._null.cost - fit.cost) / self._rows.count

    def _with_noisier_subspaces(self, fit: Fit, most: int) -> Fit:
        """Search the outliers if they are many: beside exact subspaces, a noisy one is lost."""
        outliers = fit.members(len(fit.subspaces))
        room = most - len(fit.subspaces)
        if not _is_partial(fit) or len(outliers) < _FEWEST_TO_SEARCH or not room:
            return fit
        if others := Search(outliers, self._span, self._family).with_any_count(room):
            start = fit.subspaces + others.subspaces
            # Stop at once, or the shared noise would shrink again and shed the newcomers' rows.
            joined = refine(self._rows, start, self._family, rival=-math.inf)
            if _spare_subspace(joined, self._affine) is None and _is_thin(joined, self._affine):
                return joined
        return fit

    def _with_coloured_noise(self, fit: Fit) -> Fit | None:
        """Start afresh if the noise is plainly stronger along some normals than along others."""
        subspaces, rows = fit.subspaces, self._rows
        normals = subspaces.variances(coloured=True)[subspaces.dimensions.argmin()]
        normals = normals[subspaces.dimensions.min() :]
        if normals.max() < _COLOURED * normals.min():
            return None
        family = Family(self._affine, tuple(subspaces.dimensions.tolist()), coloured=True)
        best = refine(rows, subspaces, family)
        for start in self._starts.whitened(len(subspaces)):
            best = min(best, refine(rows, start, family, best.cost), key=lambda fit: fit.cost)
        # Under the wrong noise, it may pay to split a large subspace and call a small one outliers.
        hidden = self._among_outliers(fit, 1)
        if hidden and hidden.noise() < _SHARP and not _too_small(hidden, self._affine).any():
            return best
        return best if best.cost < fit.cost else None

    def _among_outliers(self, fit: Fit, count: int) -> Subspaces | None:
        """Propose subspaces for the rows that `fit` leaves unexplained."""
        outliers = fit.members(len(fit.subspaces))
        if len(outliers) < _FEWEST_PER_SUBSPACE * count:
            return None
        return next(Starts(outliers, self._span, self._family).usual(count, CHEAP_MONOMIALS))

    def _grow(self, fit: Fit, most: int) -> Fit:
        """Add subspaces that hold too few rows to have shown in the polynomials of them all."""
        for count in range(1, min(most - len(fit.subspaces), _MOST_NEWCOMERS) + 1):
            if not (newcomers := self._among_outliers(fit, count)):
                break
            if newcomers.noise() > _SHARP:
                continue
            grown = refine(self._rows, fit.subspaces + newcomers, self._family, fit.cost)
            if grown.cost < fit.cost:
                grown = self._tidy(grown)
                if len(grown.subspaces) > len(fit.subspaces):
                    return self._grow(grown, most)
        return fit

    def _tidy(self, fit: Fit) -> Fit:
        """Drop spare directions and spare subspaces."""
        fit = self._narrowed(fit)
        while len(fit.subspaces) > 1 and (spare := _spare_subspace(fit, self._affine)) is not None:
            others = fit.subspaces[np.arange(len(fit.subspaces)) != spare]
            fit = self._narrowed(refine(self._rows, others, self._family))
        return fit

    def _narrowed(self, fit: Fit) -> Fit:
        """Try the fit without directions along which only a few stray rows lie."""
        if self._family.dimensions is not None:
            return fit
        subspaces, ceilings = fit.subspaces, _bulk_dimensions(fit, self._affine)
        if (ceilings >= subspaces.dimensions).all():
            return fit
        start = replace(subspaces, dimensions=ceilings)
        start.spectra = np.where(subspaces.inside & ~start.inside, subspaces.noise(), start.spectra)
        narrowed = refine(self._rows, start, self._family, fit.cost, ceilings)
        return narrowed if narrowed.cost < fit.cost else fit


def _is_partial(fit: Fit) -> bool:
    return fit.n_outliers > _MANY_OUTLIERS * len(fit.filled)


def _is_thin(fit: Fit, affine: bool) -> bool:
    """Tell whether the subspaces hold most rows, and each is much longer than it is thick."""
    subspaces, n_outliers = fit.subspaces, fit.n_outliers
    if n_outliers > len(fit.filled) / 2 or _too_small(subspaces, affine, n_outliers).any():
        return False
    if len(subspaces) == 1:
        return _stands_alone(fit)
    spectra, dimensions = subspaces.spectra, subspaces.dimensions
    thickness = np.maximum(spectra[np.arange(len(spectra)), dimensions], subspaces.noise())
    # A point has no length, so it is judged by the way to the nearest other centre.
    apart = ((subspaces.centres - subspaces.centres[:, None]) ** 2).sum(axis=2)
    np.fill_diagonal(apart, np.inf)
    discounts = [_tail_discount(fit, j) for j in range(len(subspaces))]
    lengths = np.where(dimensions > 0, spectra[:, 0] * discounts, apart.min(axis=1) / 2)
    return bool((lengths >= _CONTRAST * thickness).all())


def _stands_alone(fit: Fit) -> bool:
    """Tell whether one subspace holds most rows, and has a clear gap in its spectrum."""
    subspaces, (count, width) = fit.subspaces, fit.filled.shape
    j = int(subspaces.sizes.argmax())
    k, members = subspaces.dimensions[j], fit.members(j)
    if k == 0 or len(members) < max(2 * width + _SPARE_ROWS, _MOST_ROWS * count):
        return False
    # Measure about the mean: a round cloud far from the origin is not a line.
    along = members @ subspaces.axes[j, :k].T
    weakest = np.linalg.eigvalsh(np.atleast_2d(np.cov(along.T)))[0]
    return bool(weakest * _tail_discount(fit, j) >= _CONTRAST * subspaces.spectra[j, k])


def _spare_subspace(fit: Fit, affine: bool) -> int | None:
    """Find a subspace that has too few rows, or whose rows lie on another one too."""
    subspaces = fit.subspaces
    if (small := _too_small(subspaces, affine, fit.n_outliers)).any():
        return int(np.where(small, subspaces.sizes, np.inf).argmin())
    normal = ~subspaces.inside
    normals = (subspaces.axes * normal[:, :, None]).mT
    thickness = (subspaces.spectra * normal).sum(axis=1) / normal.sum(axis=1)
    for j in np.lexsort((subspaces.sizes, subspaces.dimensions)):
        if not len(members := fit.members(j)):
            return int(j)
        distances = (((members - subspaces.centres[:, None]) @ normals) ** 2).sum(axis=2)
        noise = np.maximum(thickness, max(thickness[j], subspaces.noise()))
        excess = _median(distances.T) / noise - (normal.sum(axis=1) - 1)
        excess[j] = np.inf
        if excess.min() < _CONTRAST:
            return int(j)
    return None


def _too_small(subspaces: Subspaces, affine: bool, n_outliers: float = 0.0) -> np.ndarray:
    """Any k rows lie on a subspace of dimension k, and a few more outliers do by chance."""
    by_chance = _CHANCE_ROWS + _CHANCE_SHARE * n_outliers
    return subspaces.sizes < 2 * (subspaces.dimensions + affine) + by_chance


def _bulk_dimensions(fit: Fit, affine: bool) -> np.ndarray:
    """Count each subspace's directions, less those that only a few stray rows hold open."""
    subspaces, dimensions = fit.subspaces, fit.subspaces.dimensions.copy()
    for j, k in enumerate(subspaces.dimensions):
        if len(offsets := fit.members(j) - subspaces.centres[j]):
            bulk = _median((offsets @ subspaces.axes[j, :k].T) ** 2)
            least = np.maximum(_OPEN_NOISE * subspaces.noise(), _OPEN_SHARE * subspaces.spectra[j])
            dimensions[j] = max((bulk >= least[:k]).sum(), 0 if affine else 1)
    return dimensions


def _tail_discount(fit: Fit, j: int) -> float:
    """Return the share of subspace j's length that counts: less than all if its tails are heavy.

    A few far rows make a round cloud look long. Along its longest axis, the median row then
    suggests far less than the actual variance. The discount is the cube of that shortfall.
    """
    subspaces = fit.subspaces
    along = (fit.members(j) - subspaces.centres[j]) @ subspaces.axes[j, 0]
    typical = _median(along**2) / _MEDIAN_SQUARE if len(along) else 0.0
    shortfall = float(typical / (_LIGHT_TAILS * subspaces.spectra[j, 0]))
    return max(min(shortfall, 1.0) ** 3, _LEAST_DISCOUNT)


def _median(values: np.ndarray) -> np.ndarray:
    """Column medians, several times quicker than numpy's on small arrays."""
    return np.sort(values, axis=0)[len(values) // 2]
