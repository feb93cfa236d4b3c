"""Where refinement starts: from the algebra if that is affordable, and from two stand-ins."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg

from streampca.core.arrays import Floats
from streampca.core.linalg import randomized_svd
from streampca.windowed.gpca.algebra import NOT_ZERO, algebraic_seed, count_monomials, spread
from streampca.windowed.gpca.mixture import NOISE_FLOOR, Family, Subspaces, from_seed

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
