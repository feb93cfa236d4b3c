"""A covariance matrix, held whole or as a few directions that stand for it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, solve_triangular

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.linalg import iterate_subspace
from streampca.core.record import Fields, Record
from streampca.scatter.covariance.eigen import leading_eigenpairs, leading_span

EPSILON = float(np.finfo(np.float64).eps)
# An eigensolver's error is EPSILON times the largest eigenvalue: nine digits are left down to here.
_WELL_RESOLVED = 1e-6
_ROUNDING = 1e-26  # of a column's sum of squares, after a rotation
_NO_VARIANCE, _MOST_VARIANCE = 1e-300, 1e304
_SPARE_VECTORS = 8  # in subspace iteration, which the last wanted ones converge sooner for
_NYSTROM_COST = 4  # with fewer features for each of those vectors, factorising is as quick
# How many of a sketch's axes, at least, and how far apart in log variance, share their probes.
_FEWEST_NEIGHBOURS, _NEIGHBOURHOOD = 48, 0.15
_MIRROR_TILE = 32  # two such squares fit in the first-level cache


def reciprocal(values: Floats) -> Floats:
    """1 / values, and 0 where a value is 0."""
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > _NO_VARIANCE)


def triangle(matrix: Floats) -> Floats:
    """A symmetric matrix's lower triangle, row by row."""
    return matrix[np.tri(len(matrix), dtype=bool)]


def restored_symmetric(saved: Fields, name: str, width: int) -> Floats:
    """Undo `triangle`."""
    cells = saved.floats(name, (width * (width + 1) // 2,))
    matrix = np.empty((width, width))
    matrix[np.tri(width, dtype=bool)] = cells
    mirror(matrix)
    largest = max(matrix.diagonal().max(), _NO_VARIANCE)
    is_sound = matrix.diagonal().min() >= -1e-3 * largest and abs(cells).max() <= 1.001 * largest
    saved.require(is_sound and largest < _MOST_VARIANCE, name, "must be that of a covariance")
    return matrix


@dataclass(eq=False)
class Covariance:
    """C = matrix + rows' rows + diag(leftover). No operation changes it in place.

    New data arrives as `rows`. `dense` sums them into `matrix`, which is exact and takes d x d
    numbers. `truncated` keeps their leading directions, and of the others only the diagonal.

    A sketch also has `probes`: rows Z such that Z'Z is, on average, what it has dropped.
    """

    rows: Floats
    leftover: Floats
    matrix: Floats | None = None
    probes: Floats | None = None

    @classmethod
    def of(cls, rows: Floats) -> "Covariance":
        return cls(rows, np.zeros(rows.shape[1]))

    @classmethod
    def of_matrix(cls, matrix: Floats) -> "Covariance":
        return cls(np.empty((0, len(matrix))), np.zeros(len(matrix)), matrix)

    @classmethod
    def restored(cls, saved: Fields, width: int) -> "Covariance":
        rows = saved.floats("directions", (None, width))
        leftover = saved.floats("leftover", (width,), 0) if saved.has("leftover") else 0.0
        matrix = restored_symmetric(saved, "triangle", width) if saved.has("triangle") else None
        probes = saved.floats("probes", (None, width)) if saved.has("probes") else None
        return cls(rows, np.full(width, leftover), matrix, probes)

    def record(self) -> Record:
        return {
            "directions": self.rows,
            "leftover": self.leftover if self.leftover.any() else None,
            "triangle": None if self.matrix is None else triangle(self.matrix),
            "probes": self.probes,
        }

    def mixed(
        self, share: float, other: "Covariance", other_share: float, rows: Floats
    ) -> "Covariance":
        """share C + other_share C_other + rows' rows."""
        first, second = len(self.rows), len(self.rows) + len(other.rows)
        stack = np.empty((second + len(rows), rows.shape[1]))
        np.multiply(self.rows, share**0.5, out=stack[:first])
        np.multiply(other.rows, other_share**0.5, out=stack[first:second])
        stack[second:] = rows
        parts = (share, self), (other_share, other)
        probes = [weight**0.5 * part.probes for weight, part in parts if part.probes is not None]
        matrices = [weight * part.matrix for weight, part in parts if part.matrix is not None]
        leftover = share * self.leftover + other_share * other.leftover
        matrix = sum(matrices[1:], matrices[0]) if matrices else None
        return Covariance(stack, leftover, matrix, np.concatenate(probes) if probes else None)

    def plus(self, rows: Floats) -> "Covariance":
        """C + rows' rows."""
        return replace(self, rows=np.concatenate([self.rows, rows]))

    def scaled(self, factors: Floats) -> "Covariance":
        """The covariance once each feature is multiplied by its factor."""
        matrix = None if self.matrix is None else self.matrix * factors * factors[:, None]
        probes = None if self.probes is None else self.probes * factors
        return Covariance(self.rows * factors, self.leftover * factors * factors, matrix, probes)

    def in_float64(self) -> "Covariance":
        """A float32 sketch keeps its rows and probes so between blocks. All else needs this."""
        if self.rows.itemsize == 8:
            return self
        probes = None if self.probes is None else self.probes.astype(float)
        return Covariance(self.rows.astype(float), self.leftover, self.matrix, probes)

    def widened(self, count: int) -> "Covariance":
        """With `count` more features, all zero."""
        matrix = None if self.matrix is None else np.pad(self.matrix, (0, count))
        probes = None if self.probes is None else np.pad(self.probes, ((0, 0), (0, count)))
        rows = np.pad(self.rows, ((0, 0), (0, count)))
        return Covariance(rows, np.pad(self.leftover, (0, count)), matrix, probes)

    def diagonal(self) -> Floats:
        diagonal = column_squares(self.rows) + self.leftover
        return diagonal if self.matrix is None else diagonal + self.matrix.diagonal()

    def is_tall(self) -> bool:
        """Whether a d x d matrix would be no larger than what is held already."""
        return self.matrix is not None or len(self.rows) >= len(self.leftover)

    def to_array(self, ridge: float = 0.0) -> Floats:
        """C + ridge I, as a new d x d array."""
        total = self.gathered().copy()
        total.ravel()[:: len(total) + 1] += self.leftover + ridge
        return total

    def dense(self) -> "Covariance":
        """The same, all in `matrix`."""
        return Covariance.of_matrix(self.to_array() if self.leftover.any() else self.gathered())

    def truncated(self, rank: int, factors: Floats | None = None) -> "Covariance":
        """Keep `rank` directions, the largest once each feature is multiplied by its factor.

        They are V' A, where V spans the leading eigenvectors of the Gram matrix A A' of some rows.
        A large matrix first gives a few such rows by Nystrom's method.
        """
        scale = np.ones(len(self.leftover)) if factors is None else factors
        is_large = self.is_tall() and len(scale) > _NYSTROM_COST * (rank + _SPARE_VECTORS)
        kept = self._nystrom_rows(rank + _SPARE_VECTORS, scale) if is_large else self.factor()
        if len(kept) > rank:
            weighted = kept * scale
            kept = leading_span(weighted @ weighted.T, rank) @ kept
        leftover = np.maximum(self.diagonal() - column_squares(kept), self.leftover)
        return Covariance(kept, leftover, None, self.probes)

    def _nystrom_rows(self, count: int, scale: Floats) -> Floats:
        """(V C V')^-1/2 V C, with V from subspace iteration. C is taken without its leftover."""

        def times(vectors: Floats) -> Floats:
            products = vectors @ self.rows.T @ self.rows
            return products if self.matrix is None else products + vectors @ self.matrix

        start = np.random.default_rng(0).standard_normal((count, len(scale)))
        basis = iterate_subspace(lambda rows: times(rows * scale) * scale, start, 2) * scale
        variances, mixtures = np.linalg.eigh((images := times(basis)) @ basis.T)
        is_resolved = variances > max(len(scale) * EPSILON * variances[-1], _NO_VARIANCE)
        return (mixtures[:, is_resolved] / np.sqrt(variances[is_resolved])).T @ images

    def factor(self) -> Floats:
        """Rows F with F'F = C - diag(leftover)."""
        if self.matrix is None:
            return self.rows
        # Pivoting on the correlations finds the rank whatever the features' units.
        matrix = self.gathered()
        deviation = np.sqrt(np.maximum(matrix.diagonal(), 0.0))
        inverse = reciprocal(deviation)
        tolerance = 8 * len(matrix) * EPSILON
        upper, pivots, rank, _ = lapack.dpstrf(matrix * inverse * inverse[:, None], tol=tolerance)
        return np.triu(upper[:rank])[:, np.argsort(pivots)] * deviation

    def principal_axes(
        self, count: int, enough: float = np.inf, is_single: bool = False
    ) -> tuple[Floats, Floats]:
        """Eigenvectors of C - diag(leftover) as rows, after their variances, largest first.

        They stop at `count`, at the rank, or once the variances add up to more than `enough`.
        A sketch's variances include an estimate of what it has dropped along each axis.
        With `is_single`, a matrix is solved in float32 where that is quicker and resolves them.
        """
        if self.probes is None:
            return self._leading(count, enough, is_single=is_single and self.matrix is not None)
        values, axes = self._leading(count, np.inf, max(count, _FEWEST_NEIGHBOURS))
        # Axes of like variance have lost about as much, so their estimates are averaged.
        distances = np.subtract.outer(*[np.log(values)] * 2) / _NEIGHBOURHOOD
        closeness = np.exp(-np.square(distances) / 2)
        values = values + closeness @ column_squares(self.probes @ axes.T) / closeness.sum(axis=1)
        order = np.argsort(-values, kind="stable")[:count]
        order = order[: _needed(values[order], enough)]
        return values[order], axes[order]

    def _leading(
        self,
        count: int,
        enough: float,
        n_spare: int = 0,
        larger: Floats | None = None,
        is_single: bool = False,
    ) -> tuple[Floats, Floats]:
        """As `principal_axes`, without probes, and with up to `n_spare` more that come cheaply.

        `larger` are the axes that have already been taken out of this covariance.
        """
        is_tall = self.is_tall()
        square = self.gathered() if is_tall else self.rows @ self.rows.T
        values, axes = leading_eigenpairs(square, count + n_spare, is_single)
        if not len(values) or values[0] <= _NO_VARIANCE:
            return values[:0], self.rows[:0]
        values = values[: _needed(values, enough)]
        count = min(count, len(values))
        # Axes from the rows' Gram matrix lose their orthogonality sooner.
        least = values[0] * (_WELL_RESOLVED if is_tall else _WELL_RESOLVED**0.5)
        n_resolved = int(np.count_nonzero(values > least))
        values, axes = values[:n_resolved], axes[:n_resolved]
        if not is_tall:
            axes = axes / np.sqrt(values)[:, None] @ self.rows
        if larger is not None:
            axes = projected_off(axes, larger)
        if n_resolved >= count:
            return values, axes
        # Large variances have blurred the small ones, which are found once those are gone.
        axes, rest = _deflated(self.factor(), axes)
        if larger is not None:
            axes = projected_off(axes, larger)
        values, larger = values[: len(axes)], axes if larger is None else np.vstack([larger, axes])
        remaining = Covariance.of(projected_off(rest, larger))
        small, more = remaining._leading(count - len(axes), enough - values.sum(), 0, larger)
        return np.concatenate([values, small]), np.concatenate([axes, more])

    def gathered(self) -> Floats:
        """matrix + rows' rows, which may be `matrix` itself."""
        if self.matrix is not None and not len(self.rows):
            return self.matrix
        total = self.rows.T @ self.rows
        return total if self.matrix is None else np.add(total, self.matrix, out=total)


def _deflated(rows: Floats, axes: Floats) -> tuple[Floats, Floats]:
    """Split F = `rows` into its leading `axes`, made more exact, and rows that hold the rest.

    Only whole rows are ever mixed, so each column keeps its own digits, whatever its units.
    """
    axes = axes[: len(rows)]
    reflectors, scales, _, _ = lapack.dgeqrf(rows @ axes.T)
    rotated = lapack.dormqr("L", "T", reflectors, scales, rows, 64 * rows.shape[1])[0]
    axes, rest = np.split(np.ascontiguousarray(rotated), [len(axes)])
    axes = solve_triangular(np.linalg.cholesky(axes @ axes.T), axes, lower=True)
    rest -= rest @ axes.T @ axes
    rest *= column_squares(rest) > _ROUNDING * column_squares(rows)
    return axes, rest


def projected_off(rows: Floats, axes: Floats) -> Floats:
    """`rows` without their parts along orthonormal `axes`.

    The second pass removes the rounding error that the first leaves in large features.
    """
    rows = rows - rows @ axes.T @ axes
    return rows - rows @ axes.T @ axes


def _needed(values: Floats, enough: float) -> int:
    return min(len(values), 1 + int(np.count_nonzero(values.cumsum() <= enough)))


def column_squares(rows: Floats) -> Floats:
    """The diagonal of rows' rows."""
    return np.einsum("ti,ti->i", rows, rows, dtype=float)


@kernel
def mirror(matrix: Floats) -> None:
    """Copy the lower triangle to the upper one."""
    d = len(matrix)
    for p in range(0, d, _MIRROR_TILE):
        for q in range(p, d, _MIRROR_TILE):
            for a in range(np.uint64(p), np.uint64(min(p + _MIRROR_TILE, d))):
                for b in range(np.uint64(max(q, a)), np.uint64(min(q + _MIRROR_TILE, d))):
                    matrix[a, b] = matrix[b, a]
