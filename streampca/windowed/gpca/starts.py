"""Where to run the algebra: which rows, and how many coordinates it can afford."""

from collections.abc import Iterator

import numpy as np

from streampca.windowed.gpca.hyperplanes import hyperplane_seed
from streampca.windowed.gpca.mixture import NOISE_FLOOR, Family, Subspaces, from_seed
from streampca.windowed.gpca.polynomials import count_monomials
from streampca.windowed.gpca.seeding import Seed, algebraic_seed, spectral_groups, spread

MOST_MONOMIALS = 1000  # their eigenproblem then takes about a second
CHEAP_MONOMIALS = 240  # for searches that try many degrees or projections
_MOST_SPECTRAL_ROWS = 400  # the cost is quadratic, and EM places the other rows
# Where no gap shows the right projection: the widest for the algebra, whose seeds are poor in more
# noisy coordinates, and about how many to try for spectral clustering.
_WIDEST_WHITENED, _N_SPECTRAL_WIDTHS = 7, 8
# With fewer rows than this for each entry of their normals, hyperplanes are not told from chance.
_ROWS_PER_NORMAL_ENTRY = 5


class Starts:
    """Starting points for refinement, from complete rows whose first `span` axes carry signal."""

    def __init__(self, rows: np.ndarray, span: int, family: Family) -> None:
        self._rows = rows = rows[spread(len(rows), 2 * MOST_MONOMIALS)]
        self._span = span
        self._family = family
        variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
        self._scores = rows @ axes[:, ::-1]
        self._deviations = np.sqrt(np.maximum(variances[::-1], NOISE_FLOOR))

    def usual(self, count: int, budget: int) -> Iterator[Subspaces]:
        """Yield up to two starts, using no more than `budget` monomials where that can be."""
        family, full = self._family, self._rows.shape[1]
        widest = self._span if count > 1 else full
        least = 1 if family.affine else 2
        width = max(widest, least)
        if family.dimensions is not None:
            least = max(family.choices(full)) + 1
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
                white = self._scores[:, :width] / self._deviations[:width]
                yield self._algebraic(white, count)
            if width % max(1, full // _N_SPECTRAL_WIDTHS) == 0:
                yield self._spectral(count, width)

    def hyperplanes(self, count: int, budget: int) -> Subspaces | None:
        """Return a start for hyperplanes, if they are allowed and out of the algebra's reach."""
        width = self._span
        is_allowed = width > 2 and width - 1 in self._family.choices(self._rows.shape[1])
        if (
            not is_allowed
            or self._affords(count, width, budget)
            or len(self._rows) < _ROWS_PER_NORMAL_ENTRY * count * width
        ):
            return None
        white = self._scores[:, :width] / self._deviations[:width]
        return self._subspaces(self._rows, hyperplane_seed(white, count, self._family.affine))

    def _affords(self, count: int, width: int, budget: int) -> bool:
        needed = count_monomials(count, width + self._family.affine)
        return needed <= min(budget, len(self._rows) // 2)

    def _algebraic(self, scores: np.ndarray, count: int) -> Subspaces:
        choices, affine = self._family.choices(scores.shape[1]), self._family.affine
        return self._subspaces(self._rows, algebraic_seed(scores, count, choices, affine))

    def _spectral(self, count: int, width: int) -> Subspaces:
        some = spread(len(self._rows), _MOST_SPECTRAL_ROWS)
        white = self._scores[some, :width] / self._deviations[:width]
        groups = spectral_groups(white, count, self._family.affine)
        even_share = min(-(-width // count), self._rows.shape[1] - 1)
        return self._subspaces(self._rows[some], Seed(groups, np.full(count, even_share)))

    def _subspaces(self, rows: np.ndarray, seed: Seed) -> Subspaces:
        subspaces = from_seed(rows, seed, self._family.affine)
        if self._family.dimensions is not None:  # a projection may have cut them short
            allowed = self._family.choices(rows.shape[1])
            subspaces.dimensions = np.clip(seed.dimensions, allowed[0], allowed[-1])
        return subspaces
