"""Choose among counts, seeds and dimensions, and decide whether there is any structure."""

import math
from dataclasses import replace

import numpy as np

from streampca.windowed.gpca.gaussians import Rows
from streampca.windowed.gpca.mixture import Family, Fit, Subspaces, refine, single_gaussian
from streampca.windowed.gpca.starts import CHEAP_MONOMIALS, MOST_MONOMIALS, Starts
from streampca.windowed.gpca.structure_checks import (
    bulk_dimensions,
    is_thin,
    spare_subspace,
    stands_alone,
    too_small,
)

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


class Search:
    """Fits unions of subspaces to rows of unit mean square, centred if the family is affine.

    `span` is how many leading coordinates carry signal; the algebra looks at no others.
    """

    def __init__(self, values: np.ndarray, span: int, family: Family) -> None:
        self._rows = rows = Rows(values)
        self._family = family
        self._affine = family.affine
        self._span = span
        self._null = single_gaussian(rows)
        self._cost_to_beat = self._null.cost - _LEAST_GAIN * rows.count - _LEAST_TOTAL_GAIN
        # A guess at a missing cell is off its subspace, which misleads the algebra.
        enough = rows.n_complete >= max(
            _COMPLETE_SHARE * rows.count, _COMPLETE_PER_COORDINATE * rows.width
        )
        seeding = self._null.filled[: rows.n_complete if enough else rows.count]
        self._starts = Starts(seeding, span, family)

    def with_any_count(self, most: int) -> Fit | None:
        """Return the best union of up to `most` subspaces, or None if none is convincing."""
        single = self._narrowed(self._one_subspace())
        best = self._grow(single, most) if self.is_structure(single) else None
        slack = _SLACK * self._rows.count
        for count in range(2, most + 1):
            if best and self._is_final(best, count):
                break
            for start in self._starts.usual(count, CHEAP_MONOMIALS):
                rival = best.cost if best else self._cost_to_beat
                fit = refine(self._rows, start, self._family, rival + slack)
                if fit.cost < rival + slack:
                    fit = self._grow(self._tidy(fit), most)
                    if fit.cost < rival and is_thin(fit, self._affine):
                        best = fit
        if not best and (planes := self._starts.hyperplanes(most, CHEAP_MONOMIALS)):
            fit = refine(self._rows, planes, self._family, self._cost_to_beat + slack)
            if fit.cost < self._cost_to_beat + slack:
                fit = self._tidy(fit)
                best = fit if self.is_structure(fit) else None
        return self._with_noisier_subspaces(best, most) if best else None

    def with_count(self, count: int) -> Fit:
        """Return the best union of exactly `count` subspaces."""
        if count == 1:
            return self._narrowed(self._one_subspace())
        fits: list[Fit] = []
        for start in self._starts.usual(count, MOST_MONOMIALS):
            rival = min((fit.cost for fit in fits), default=math.inf)
            fits.append(self._narrowed(refine(self._rows, start, self._family, rival)))
        best = min(fits, key=lambda fit: fit.cost)
        planes = (
            None if self.is_structure(best) else self._starts.hyperplanes(count, MOST_MONOMIALS)
        )
        if planes:
            # Hyperplanes have so many parameters that BIC may prefer a fit that explains nothing.
            fits = [best, refine(self._rows, planes, self._family)]
            best = min(fits, key=lambda fit: (not is_thin(fit, self._affine), fit.cost))
        # A small subspace may have been passed over for a second copy of a large one.
        for _ in range(count - 1):
            spare = spare_subspace(best, self._affine)
            others = np.arange(count) != (best.subspaces.sizes.argmin() if spare is None else spare)
            newcomer = self._among_outliers(best, 1)
            if not newcomer:
                break
            start = best.subspaces[others] + newcomer
            fit = self._narrowed(refine(self._rows, start, self._family, best.cost))
            if fit.cost >= best.cost - _SAME_COST:
                break
            best = fit
        return self._with_coloured_noise(best) or best

    def is_structure(self, fit: Fit) -> bool:
        """Tell whether the subspaces are thin, hold most rows, and are more than one cloud."""
        return is_thin(fit, self._affine) and (fit.cost < self._cost_to_beat or stands_alone(fit))

    def gain(self, fit: Fit) -> float:
        """Return how much better than one cloud the fit is, in -2 log likelihood a row."""
        return (self._null.cost - fit.cost) / self._rows.count

    def _is_final(self, best: Fit, count: int) -> bool:
        """Look one degree past a sharp fit. A blurred or partial one may hide many subspaces."""
        subspaces = best.subspaces
        if subspaces.noise() > _SHARP or best.outlier_share > _MANY_OUTLIERS:
            return False
        return count > len(subspaces) + 1

    def _with_noisier_subspaces(self, fit: Fit, most: int) -> Fit:
        """Search the outliers if they are many: beside exact subspaces, a noisy one is lost."""
        outliers = fit.filled[fit.groups == len(fit.subspaces)]
        room = most - len(fit.subspaces)
        if fit.outlier_share < _MANY_OUTLIERS or len(outliers) < _FEWEST_TO_SEARCH or not room:
            return fit
        if others := Search(outliers, self._span, self._family).with_any_count(room):
            start = fit.subspaces + others.subspaces
            # Stop at once, or the shared noise would shrink again and shed the newcomers' rows.
            joined = refine(self._rows, start, self._family, rival=-math.inf)
            if spare_subspace(joined, self._affine) is None and is_thin(joined, self._affine):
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
        if hidden and hidden.noise() < _SHARP and not too_small(hidden, self._affine).any():
            return best
        return best if best.cost < fit.cost else None

    def _one_subspace(self) -> Fit:
        starts = self._starts.usual(1, MOST_MONOMIALS)
        return min((refine(self._rows, s, self._family) for s in starts), key=lambda f: f.cost)

    def _among_outliers(self, fit: Fit, count: int) -> Subspaces | None:
        """Propose subspaces for the rows that `fit` leaves unexplained."""
        outliers = fit.filled[fit.groups == len(fit.subspaces)]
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
        while len(fit.subspaces) > 1 and (spare := spare_subspace(fit, self._affine)) is not None:
            others = fit.subspaces[np.arange(len(fit.subspaces)) != spare]
            fit = self._narrowed(refine(self._rows, others, self._family))
        return fit

    def _narrowed(self, fit: Fit) -> Fit:
        """Try the fit without directions along which only a few stray rows lie."""
        if self._family.dimensions is not None:
            return fit
        subspaces, ceilings = fit.subspaces, bulk_dimensions(fit, self._affine)
        if (ceilings >= subspaces.dimensions).all():
            return fit
        start = replace(subspaces, dimensions=ceilings)
        start.spectra = np.where(subspaces.inside & ~start.inside, subspaces.noise(), start.spectra)
        narrowed = refine(self._rows, start, self._family, fit.cost, ceilings)
        return narrowed if narrowed.cost < fit.cost else fit
