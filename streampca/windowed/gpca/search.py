"""Choose among counts, seeds and dimensions, and decide whether there is any structure."""

import math

import numpy as np

from streampca.windowed.gpca.gaussians import Rows
from streampca.windowed.gpca.mixture import (
    Family,
    Fit,
    Subspaces,
    refine,
    single_gaussian,
)
from streampca.windowed.gpca.starts import CHEAP_MONOMIALS, MOST_MONOMIALS, Starts

CONTRAST = 9.0  # a subspace is this many times longer than it is thick, in variance
_SHARP = 0.01  # noise variance, as a share of the mean square
_MANY_OUTLIERS = 0.15
_LEAST_GAIN = 0.5  # over one Gaussian, in -2 log likelihood a row


class Search:
    """Fits unions of subspaces to rows of unit mean square, centred if the family is affine.

    `span` is how many leading coordinates carry signal; the algebra looks at no others.
    """

    def __init__(self, values: np.ndarray, span: int, family: Family) -> None:
        self._rows = rows = Rows(values)
        self._family = family
        self._span = span
        self._null = single_gaussian(rows)
        # A guess at a missing cell is off its subspace, which misleads the algebra.
        enough = rows.n_complete >= max(rows.count / 5, 10 * rows.width)
        self._starts = Starts(
            self._null.filled[: rows.n_complete if enough else None], span, family
        )

    def with_any_count(self, most: int) -> Fit | None:
        """Return the best union of up to `most` subspaces, or None if none is convincing."""
        single = self._thin(self._one_subspace())
        best = self._grow(single, most) if self.is_structure(single) else None
        slack = 0.5 * self._rows.count  # what tidying and growing may yet save
        for count in range(2, most + 1):
            if best and self._is_final(best, count):
                break
            for start in self._starts.usual(count, CHEAP_MONOMIALS):
                rival = best.cost if best else self._null.cost - _LEAST_GAIN * self._rows.count
                fit = refine(self._rows, start, self._family, rival + slack)
                if fit.cost < rival + slack:
                    fit = self._grow(self._tidy(fit), most)
                    if fit.cost < rival and self._is_thin(fit):
                        best = fit
        return self._with_noisier_subspaces(best, most) if best else None

    def with_count(self, count: int) -> Fit:
        """Return the best union of exactly `count` subspaces."""
        if count == 1:
            return self._thin(self._one_subspace())
        fits: list[Fit] = []
        for start in self._starts.usual(count, MOST_MONOMIALS):
            rival = min((fit.cost for fit in fits), default=math.inf)
            fits.append(self._thin(refine(self._rows, start, self._family, rival)))
        best = min(fits, key=lambda fit: fit.cost)
        # A small subspace may have been passed over for a second copy of a large one.
        for _ in range(count - 1):
            spare = self._spare(best)
            others = np.arange(count) != (best.subspaces.sizes.argmin() if spare is None else spare)
            newcomer = self._among_outliers(best)
            if not newcomer:
                break
            start = best.subspaces[others] + newcomer
            fit = self._thin(refine(self._rows, start, self._family, best.cost))
            if fit.cost >= best.cost - 1:
                break
            best = fit
        return self._with_coloured_noise(best) or best

    def gain(self, fit: Fit) -> float:
        """Return how much better than one cloud the fit is, in -2 log likelihood a row."""
        return (self._null.cost - fit.cost) / self._rows.count

    def _is_final(self, best: Fit, count: int) -> bool:
        """Look one degree past a sharp fit. A blurred or partial one may hide many subspaces."""
        subspaces = best.subspaces
        if subspaces.noise() > _SHARP or best.outlier_share > _MANY_OUTLIERS:
            return False
        # So may a plane among lines, and in few coordinates another degree is cheap.
        may_hide = self._rows.width <= 3 and len(set(subspaces.dimensions)) > 1
        return count > len(subspaces) + 1 + may_hide

    def _with_noisier_subspaces(self, fit: Fit, most: int) -> Fit:
        """Search the outliers if they are many: beside exact subspaces, a noisy one is lost."""
        outliers = fit.filled[fit.groups == len(fit.subspaces)]
        room = most - len(fit.subspaces)
        if fit.outlier_share < _MANY_OUTLIERS or len(outliers) < 20 or not room:
            return fit
        if others := Search(outliers, self._span, self._family).with_any_count(room):
            start = fit.subspaces + others.subspaces
            # Stop at once, or the shared noise would shrink again and shed the newcomers' rows.
            joined = refine(self._rows, start, self._family, rival=-math.inf)
            if self._spare(joined) is None and self._is_thin(joined):
                return joined
        return fit

    def _with_coloured_noise(self, fit: Fit) -> Fit | None:
        """Start afresh if the noise is plainly stronger along some normals than along others."""
        subspaces, rows = fit.subspaces, self._rows
        normals = subspaces.variances(coloured=True)[subspaces.dimensions.argmin()]
        normals = normals[subspaces.dimensions.min() :]
        if normals.max() < 4 * normals.min():
            return None
        family = Family(self._family.affine, tuple(subspaces.dimensions.tolist()), coloured=True)
        best = refine(rows, subspaces, family)
        for start in self._starts.whitened(len(subspaces)):
            best = min(best, refine(rows, start, family, best.cost), key=lambda fit: fit.cost)
        # Under the wrong noise, it may pay to split a large subspace and call a small one outliers.
        hidden = self._among_outliers(fit)
        if hidden and hidden.noise() < _SHARP and not self._too_small(hidden).any():
            return best
        return best if best.cost < fit.cost else None

    def is_structure(self, fit: Fit) -> bool:
        """Tell whether the subspaces are thin, hold most rows, and are more than one cloud."""
        return self._is_thin(fit) and (self.gain(fit) > _LEAST_GAIN or self._stands_alone(fit))

    def _is_thin(self, fit: Fit) -> bool:
        subspaces = fit.subspaces
        if (
            subspaces.sizes.sum() < self._rows.count / 2
            or self._too_small(subspaces, fit.memberships[-1].sum()).any()
        ):
            return False
        if len(subspaces) == 1:
            return self._stands_alone(fit)
        spectra, dimensions = subspaces.spectra, subspaces.dimensions
        thickness = np.maximum(spectra[np.arange(len(spectra)), dimensions], subspaces.noise())
        # A point has no length, so it is judged by the way to the nearest other centre.
        apart = ((subspaces.centres - subspaces.centres[:, None]) ** 2).sum(axis=2)
        np.fill_diagonal(apart, np.inf)
        lengths = np.where(dimensions > 0, spectra[:, 0], apart.min(axis=1) / 2)
        return bool((lengths >= CONTRAST * thickness).all())

    def _stands_alone(self, fit: Fit) -> bool:
        """Tell whether one subspace holds most rows, and has a clear gap in its spectrum."""
        subspaces = fit.subspaces
        j = subspaces.sizes.argmax()
        k, members = subspaces.dimensions[j], fit.filled[fit.groups == j]
        if k == 0 or len(members) < max(2 * self._rows.width + 8, 0.6 * self._rows.count):
            return False
        # Measure about the mean: a round cloud far from the origin is not a line.
        along = members @ subspaces.axes[j, :k].T
        weakest = np.linalg.eigvalsh(np.atleast_2d(np.cov(along.T)))[0]
        return bool(weakest >= CONTRAST * subspaces.spectra[j, k])

    def _one_subspace(self) -> Fit:
        starts = [*self._starts.usual(1, MOST_MONOMIALS)]
        return min((refine(self._rows, s, self._family) for s in starts), key=lambda f: f.cost)

    def _among_outliers(self, fit: Fit) -> Subspaces | None:
        """Propose a subspace for the rows that `fit` leaves unexplained."""
        outliers = fit.filled[fit.groups == len(fit.subspaces)]
        if len(outliers) < 5:
            return None
        return next(Starts(outliers, self._span, self._family).usual(1, CHEAP_MONOMIALS))

    def _grow(self, fit: Fit, most: int) -> Fit:
        """Add subspaces that hold too few rows to have shown in the polynomials of them all."""
        while len(fit.subspaces) < most and (newcomer := self._among_outliers(fit)):
            grown = refine(self._rows, fit.subspaces + newcomer, self._family, fit.cost)
            if grown.cost >= fit.cost:
                break
            grown = self._tidy(grown)
            if len(grown.subspaces) <= len(fit.subspaces):
                break
            fit = grown
        return fit

    def _tidy(self, fit: Fit) -> Fit:
        fit = self._thin(fit)
        while len(fit.subspaces) > 1 and (spare := self._spare(fit)) is not None:
            others = fit.subspaces[np.arange(len(fit.subspaces)) != spare]
            fit = self._thin(refine(self._rows, others, self._family))
        return fit

    def _thin(self, fit: Fit) -> Fit:
        """Drop directions that only a few stray rows hold open."""
        if self._family.dimensions is not None:
            return fit
        subspaces, groups = fit.subspaces, fit.groups
        ceilings = subspaces.dimensions.copy()
        for j in range(len(subspaces)):
            if (members := groups == j).any():
                offsets = fit.filled[members] - subspaces.centres[j]
                bulk = _median((offsets @ subspaces.axes[j].T) ** 2)
                is_open = bulk >= np.maximum(2 * subspaces.noise(), 0.05 * subspaces.spectra[j])
                ceilings[j] = max(is_open[: ceilings[j]].sum(), 0 if self._family.affine else 1)
        if (ceilings >= subspaces.dimensions).all():
            return fit
        thinner = subspaces[np.arange(len(subspaces))]
        thinner.spectra[thinner.inside & (np.arange(self._rows.width) >= ceilings[:, None])] = (
            subspaces.noise()
        )
        thinner.dimensions = ceilings
        thinned = refine(self._rows, thinner, self._family, fit.cost, ceilings)
        return thinned if thinned.cost < fit.cost else fit

    def _spare(self, fit: Fit) -> int | None:
        """Find a subspace that has too few rows, or whose rows lie on another one too."""
        subspaces, groups = fit.subspaces, fit.groups
        if (small := self._too_small(subspaces, fit.memberships[-1].sum())).any():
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
            if excess.min() < CONTRAST:
                return int(j)
        return None

    def _too_small(self, subspaces: Subspaces, n_outliers: float = 0.0) -> np.ndarray:
        """Any k rows lie on a subspace of dimension k, and a few more do by chance."""
        by_chance = 2.5 + n_outliers / 6
        return subspaces.sizes < 2 * (subspaces.dimensions + self._family.affine) + by_chance


def _median(values: np.ndarray) -> np.ndarray:
    return np.sort(values, axis=0)[len(values) // 2]
