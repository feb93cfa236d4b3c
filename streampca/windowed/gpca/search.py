"""Choose among counts, seeds and dimensions, and decide whether there is any structure."""

import math
from collections.abc import Iterator

import numpy as np

from streampca.windowed.gpca.gaussians import Rows
from streampca.windowed.gpca.mixture import (
    Family,
    Fit,
    Subspaces,
    from_seed,
    refine,
    single_gaussian,
)
from streampca.windowed.gpca.polynomials import count_monomials
from streampca.windowed.gpca.seeding import Seed, algebraic_seeds, spread

MOST_MONOMIALS = 1000
_MONOMIALS_PER_GUESS = 240  # a search for the count tries several degrees, so each must be cheap
CONTRAST = 9.0  # a subspace is this many times longer than it is thick, in variance
_SHARP = 0.01  # noise variance, as a share of the mean square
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
        self._n_seeding = rows.n_complete if enough else rows.count

    def with_any_count(self, most: int) -> Fit | None:
        """Return the best union of up to `most` subspaces, or None if none is convincing."""
        single = self._thin(self._one_subspace())
        best = self._grow(single, most) if self.is_structure(single) else None
        slack = 0.5 * self._rows.count  # what tidying and growing may yet save
        for count in range(2, most + 1):
            # Look one degree past a sharp fit. A blurred one may hide many more subspaces.
            if best and best.subspaces.noise() < _SHARP and count > len(best.subspaces) + 1:
                break
            for start in self._starts(count, _MONOMIALS_PER_GUESS):
                rival = best.cost if best else self._null.cost - _LEAST_GAIN * self._rows.count
                fit = refine(self._rows, start, self._family, rival + slack)
                if fit.cost < rival + slack:
                    fit = self._grow(self._tidy(fit), most)
                    if fit.cost < rival and self._is_thin(fit):
                        best = fit
        return best

    def with_count(self, count: int) -> Fit:
        """Return the best union of exactly `count` subspaces."""
        if count == 1:
            return self._thin(self._one_subspace())
        fits: list[Fit] = []
        for start in self._starts(count, MOST_MONOMIALS):
            rival = min((fit.cost for fit in fits), default=math.inf)
            fits.append(self._thin(refine(self._rows, start, self._family, rival)))
        best = min(fits, key=lambda fit: fit.cost)
        # A small subspace may have been passed over for a second copy of a large one.
        for _ in range(count - 1):
            spare = self._spare(best)
            others = np.arange(count) != (best.subspaces.sizes.argmin() if spare is None else spare)
            newcomer = self._among_outliers(best, 1)
            if not newcomer:
                break
            start = best.subspaces[others] + newcomer
            fit = self._thin(refine(self._rows, start, self._family, best.cost))
            if fit.cost >= best.cost - 1:
                break
            best = fit
        return best

    def is_structure(self, fit: Fit) -> bool:
        """Tell whether the subspaces are thin, hold most rows, and are more than one cloud."""
        if not self._is_thin(fit):
            return False
        gain = (self._null.cost - fit.cost) / self._rows.count
        return gain > _LEAST_GAIN or self._stands_alone(fit)

    def _is_thin(self, fit: Fit) -> bool:
        subspaces = fit.subspaces
        if subspaces.sizes.sum() < self._rows.count / 2 or self._too_small(subspaces).any():
            return False
        if len(subspaces) == 1:
            return self._stands_alone(fit)
        lengths = subspaces.spectra[subspaces.dimensions > 0, 0]
        return bool((lengths >= CONTRAST * subspaces.noise()).all())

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
        starts = [*self._starts(1, MOST_MONOMIALS)]
        return min((refine(self._rows, s, self._family) for s in starts), key=lambda f: f.cost)

    def _starts(self, count: int, budget: int) -> Iterator[Subspaces]:
        rows = self._null.filled[: self._n_seeding]
        return self._seed(rows, count, budget)

    def _seed(self, rows: np.ndarray, count: int, budget: int) -> Iterator[Subspaces]:
        """Yield starting points from the algebra, in as many coordinates as it can afford."""
        family = self._family
        widest = self._span if count > 1 else self._rows.width
        least = 1 if family.affine else 2
        if family.dimensions is not None:
            least = max(family.choices(self._rows.width)) + 1
            widest = min(max(widest, least), least + 2)
        width = max(widest, least)
        budget = min(budget, len(rows) // 2)
        while width > least and count_monomials(count, width + family.affine) > budget:
            width -= 1
        rows = rows[spread(len(rows), 2 * MOST_MONOMIALS)]
        projected = rows
        if width < rows.shape[1]:
            projected = rows @ np.linalg.eigh(rows.T @ rows)[1][:, -width:]
        last = None
        for seed in algebraic_seeds(projected, count, family.choices(width), family.affine):
            if last is None or not _same(seed, last):
                yield from_seed(rows, seed, family.affine)
            last = seed

    def _among_outliers(self, fit: Fit, count: int) -> Subspaces | None:
        """Propose subspaces for the rows that `fit` leaves unexplained."""
        outliers = fit.filled[fit.groups == len(fit.subspaces)]
        if len(outliers) < 5:
            return None
        return next(self._seed(outliers, count, _MONOMIALS_PER_GUESS))

    def _grow(self, fit: Fit, most: int) -> Fit:
        """Add subspaces that hold too few rows to have shown in the polynomials of them all."""
        while len(fit.subspaces) < most and (newcomer := self._among_outliers(fit, 1)):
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
        if (small := self._too_small(subspaces)).any():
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

    def _too_small(self, subspaces: Subspaces) -> np.ndarray:
        """Any k rows lie on a subspace of dimension k, and a few more do by chance."""
        return subspaces.sizes < 2 * (subspaces.dimensions + self._family.affine) + 2.5


def _median(values: np.ndarray) -> np.ndarray:
    return np.sort(values, axis=0)[len(values) // 2]


def _same(one: Seed, other: Seed) -> bool:
    """Tell whether two seeds agree on nearly every row, whatever they call their groups."""
    if sorted(one.dimensions) != sorted(other.dimensions):
        return False
    side = len(one.dimensions) + 1
    table = np.bincount((one.groups + 1) * side + other.groups + 1, minlength=side**2)
    table = table.reshape(side, side)
    agreeing = min(table.max(axis=0).sum(), table.max(axis=1).sum())
    return bool(agreeing >= 0.98 * len(one.groups))
