"""Choose among counts, seeds and dimensions, and decide whether there is any structure.

Any cloud of rows can be cut into slices. The checks that tell real subspaces from those compare a
fit with its own noise, so none depends on the scale of the data.
Refinement starts from the algebra if that is affordable, and from two stand-ins.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.linalg

from streampca.core.arrays import Floats
from streampca.core.linalg import randomized_svd
from streampca.windowed.gpca.algebra import NOT_ZERO, algebraic_seed, count_monomials, spread
from streampca.windowed.gpca.mixture import (
    NOISE_FLOOR,
    Family,
    Fit,
    Rows,
    Subspaces,
    from_seed,
    refine,
    single_gaussian,
)

MOST_MONOMIALS = 1000  # their eigenproblem then takes about a second
CHEAP_MONOMIALS = 240  # for searches that try many degrees or projections
_MOST_SPECTRAL_ROWS = 400  # the cost is quadratic, and EM places the other rows
# Where no gap shows the right projection: the widest for the algebra, whose seeds are poor in more
# noisy coordinates, and about how many to try for spectral clustering.
_WIDEST_WHITENED, _N_SPECTRAL_WIDTHS = 7, 8
# Well-separated groups settle in two or three rounds of k-means, and EM does the rest.
_K_MEANS_ROUNDS = 8
# The eigenvalues of an affinity matrix fall slowly, so its subspace iteration needs many of both.
_SPARE_AXES, _ITERATIONS = 12, 8
# With fewer rows than this for each entry of their normals, hyperplanes are not told from chance.
_ROWS_PER_NORMAL_ENTRY = 5
# Most random starts for a normal end at a chance alignment, so many run side by side.
_N_NORMALS = 96
_MOST_PURSUED_ROWS = 1000  # bounds the cost; EM then fits all the rows
# The loss narrows through these widths, in standard deviations of the rows along a normal.
_WIDTHS = np.geomspace(0.5, 0.02, 30)
# A hyperplane takes the rows within this many times the median distance of its fair share.
_REACH = 4.0
# Keeps a weighted scatter matrix of unit rows invertible when they lie exactly on a hyperplane.
_RIDGE = 1e-6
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


class Starts:
    """Starting points for refinement, from complete rows whose first `span` axes carry signal."""

    def __init__(self, rows: Floats, span: int, family: Family) -> None:
        self._rows = rows = rows[spread(len(rows), 2 * MOST_MONOMIALS)]
        self._span, self._family, self._affine = span, family, family.affine
        variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
        self._scores = rows @ axes[:, ::-1]
        self._white = self._scores / np.sqrt(np.maximum(variances[::-1], NOISE_FLOOR))

    def usual(self, count: int, budget: int) -> Iterator[Subspaces]:
        """Yield up to two starts, using no more than `budget` monomials where that can be."""
        family, full = self._family, self._rows.shape[1]
        widest = self._span if count > 1 else full
        least = 1 if family.affine else 2
        width = max(widest, least)
        if family.dimensions is not None:
            least = family.choices(full)[-1] + 1
            width = min(max(width, least), least + 2)
        # If hyperplanes are out of reach anyway, spend less: the kernel helps with the rest.
        allowance = budget if self._affords(count, width, budget) else budget // 2
        while width > least and not self._affords(count, width, allowance):
            width -= 1
        # Given dimensions may still need more monomials than the limit, or than the rows can fit.
        is_cheap = count == 1 or count_monomials(count, width + family.affine) <= budget
        use_algebra = is_cheap or self._affords(count, width, MOST_MONOMIALS)
        if not use_algebra or (count > 1 and widest > max(width, count)):
            yield self._spectral(count, widest)
        if use_algebra:
            yield self._algebraic(self._scores[:, :width], count)

    def whitened(self, count: int) -> Iterator[Subspaces]:
        """Yield starts from projections of many widths, for when no gap shows the right one."""
        full = self._rows.shape[1]
        for width in range(2, full + 1):
            if width <= _WIDEST_WHITENED and self._affords(count, width, CHEAP_MONOMIALS):
                yield self._algebraic(self._white[:, :width], count)
            if width % max(1, full // _N_SPECTRAL_WIDTHS) == 0:
                yield self._spectral(count, width)

    def planes(self, count: int, budget: int) -> Subspaces | None:
        """Return a start for hyperplanes, if they are allowed and out of the algebra's reach."""
        width = self._span
        is_allowed = width > 2 and width - 1 in self._family.choices(self._rows.shape[1])
        has_rows = len(self._rows) >= _ROWS_PER_NORMAL_ENTRY * count * width
        if not (is_allowed and has_rows) or self._affords(count, width, budget):
            return None
        rest = points = _unit_rows(self._white[:, :width], self._affine)
        rng, normals = np.random.default_rng(0), []
        for n_left in range(count, 0, -1):
            normals.append(_pursued_normal(rest[spread(len(rest), _MOST_PURSUED_ROWS)], rng))
            distances = np.abs(rest @ normals[-1])
            is_far = distances > _REACH * np.quantile(distances, 1 / (2 * n_left))
            rest = rest[is_far] if is_far.any() else rest
        groups = np.abs(normals @ points.T).argmin(axis=0)
        return from_seed(self._rows, (groups, np.full(count, width - 1)), self._family)

    def _affords(self, count: int, width: int, budget: int) -> bool:
        needed = count_monomials(count, width + self._affine)
        return needed <= min(budget, len(self._rows) // 2)

    def _algebraic(self, scores: Floats, count: int) -> Subspaces:
        seed = algebraic_seed(scores, count, self._family.choices(scores.shape[1]), self._affine)
        return from_seed(self._rows, seed, self._family)

    def _spectral(self, count: int, width: int) -> Subspaces:
        some = spread(len(self._rows), _MOST_SPECTRAL_ROWS)
        groups = spectral_groups(self._white[some, :width], count, self._affine)
        even_share = min(-(-width // count), self._rows.shape[1] - 1)
        return from_seed(self._rows[some], (groups, np.full(count, even_share)), self._family)


def spectral_groups(white: Floats, count: int, affine: bool) -> np.ndarray:
    """Group whitened rows by the normalised cut of their Veronese kernel, cos^4.

    Whitening sets independent subspaces at right angles, so this needs no monomials at all.
    """
    points = _unit_rows(white, affine)
    affinity = np.square(np.square(points @ points.T))
    scales = (affinity.sum(axis=1) + NOT_ZERO) ** -0.5
    normalised = scales[:, None] * affinity * scales
    places = _unit_rows(randomized_svd(normalised, count + _SPARE_AXES, _ITERATIONS)[1][:count].T)
    centres = places[scipy.linalg.qr(places.T, mode="r", pivoting=True)[1][:count]]
    for _ in range(_K_MEANS_ROUNDS):  # k-means on the sphere
        groups = (places @ centres.T).argmax(axis=1)
        centres = _unit_rows((groups == np.arange(count)[:, None]) @ places)
    return groups


def _pursued_normal(points: Floats, rng: np.random.Generator) -> Floats:
    """A direction b along which many rows are near zero: Tsakiris and Vidal's dual pursuit.

    It minimises sum log(width² + (x.b)²), with a step of inverse iteration for each width.
    """
    n, d = points.shape
    products = (points[:, :, None] * points[:, None, :]).reshape(n, d * d)
    normals = _unit_rows(rng.standard_normal((_N_NORMALS, d)))
    for width in _WIDTHS:
        weights = 1 / (width**2 / d + (normals @ points.T) ** 2)
        scatters = (weights @ products).reshape(-1, d, d) + _RIDGE * np.eye(d)
        normals = _unit_rows(np.linalg.solve(scatters, normals[:, :, None])[:, :, 0])
    return normals[weights.sum(axis=1).argmax()]


def _unit_rows(rows: Floats, affine: bool = False) -> Floats:
    """Scale rows to length 1, after appending a coordinate of 1 if `affine`. Zeros stay zero."""
    points = np.column_stack([rows, np.ones(len(rows))]) if affine else rows
    return points / (np.linalg.norm(points, axis=1, keepdims=True) + NOT_ZERO)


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
