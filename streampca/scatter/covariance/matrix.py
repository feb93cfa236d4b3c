"""A covariance matrix, held whole or as a few directions that stand for it."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpstrf

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.state import State
from streampca.scatter.covariance.eigen import leading_eigenpairs, leading_span
from streampca.scatter.covariance.products import outer_sum

EPSILON = float(np.finfo(np.float64).eps)
# An eigensolver's error is EPSILON times the largest eigenvalue: nine digits are left down to here.
_WELL_RESOLVED = 1e-6


def reciprocal(values: Floats) -> Floats:
    """1 / values, and 0 where a value is 0."""
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 1e-300)


@dataclass(eq=False)
class Covariance(State):
    """C = matrix + rows' rows + diag(leftover). No operation changes it in place.

    New data arrives as `rows`. `dense` sums them into `matrix`, which is exact and takes d x d
    numbers. `truncated` keeps their leading directions, and of the others only the diagonal.
    """

    rows: Floats
    leftover: Floats
    matrix: Floats | None = None

    @classmethod
    def of(cls, rows: Floats) -> "Covariance":
        return cls(rows, np.zeros(rows.shape[1]))

    def mixed(
        self, share: float, other: "Covariance", other_share: float, rows: Floats
    ) -> "Covariance":
        """share C + other_share C_other + rows' rows."""
        first, second = len(self.rows), len(self.rows) + len(other.rows)
        stack = np.empty((second + len(rows), rows.shape[1]))
        np.multiply(self.rows, share**0.5, out=stack[:first])
        np.multiply(other.rows, other_share**0.5, out=stack[first:second])
        stack[second:] = rows
        matrix = None if self.matrix is None else share * self.matrix
        if other.matrix is not None:
            matrix = other_share * other.matrix + (0.0 if matrix is None else matrix)
        return Covariance(stack, share * self.leftover + other_share * other.leftover, matrix)

    def plus(self, rows: Floats) -> "Covariance":
        """C + rows' rows."""
        return Covariance(np.concatenate([self.rows, rows]), self.leftover, self.matrix)

    def scaled(self, factors: Floats) -> "Covariance":
        """The covariance once each feature is multiplied by its factor."""
        matrix = None if self.matrix is None else self.matrix * factors * factors[:, None]
        return Covariance(self.rows * factors, self.leftover * factors * factors, matrix)

    def widened(self, count: int) -> "Covariance":
        """With `count` more features, all zero."""
        matrix = None if self.matrix is None else np.pad(self.matrix, (0, count))
        rows = np.pad(self.rows, ((0, 0), (0, count)))
        return Covariance(rows, np.pad(self.leftover, (0, count)), matrix)

    def diagonal(self) -> Floats:
        diagonal = column_squares(self.rows) + self.leftover
        return diagonal if self.matrix is None else diagonal + self.matrix.diagonal()

    def is_tall(self) -> bool:
        """Whether a d x d matrix would be no larger than what is held already."""
        return self.matrix is not None or len(self.rows) >= len(self.leftover)

    def to_array(self, ridge: float = 0.0) -> Floats:
        """C + ridge I, as a new d x d array."""
        total = self._gathered().copy()
        total.ravel()[:: len(total) + 1] += self.leftover + ridge
        return total

    def dense(self) -> "Covariance":
        """The same, all in `matrix`."""
        width = len(self.leftover)
        matrix = self.to_array() if np.count_nonzero(self.leftover) else self._gathered()
        return Covariance(np.empty((0, width)), np.zeros(width), matrix)

    def truncated(self, rank: int, factors: Floats | None = None) -> "Covariance":
        """Keep `rank` directions, the largest once each feature is multiplied by its factor.

        With V spanning the leading eigenvectors of the small Gram matrix A A', the rows are V' A.
        """
        rows = self.factor()
        if len(rows) <= rank:
            return Covariance(rows, self.leftover)
        weighted = rows if factors is None else rows * factors
        kept = leading_span(weighted @ weighted.T, rank) @ rows
        dropped = np.maximum(column_squares(rows) - column_squares(kept), 0.0)
        return Covariance(kept, self.leftover + dropped)

    def factor(self) -> Floats:
        """Rows F with F'F = C - diag(leftover)."""
        if self.matrix is None:
            return self.rows
        # Pivoting on the correlations finds the rank whatever the features' units.
        matrix = self._gathered()
        deviation = np.sqrt(np.maximum(matrix.diagonal(), 0.0))
        inverse = reciprocal(deviation)
        tolerance = 8 * len(matrix) * EPSILON
        upper, pivots, rank, _ = dpstrf(matrix * inverse * inverse[:, None], tol=tolerance)
        return np.triu(upper[:rank])[:, np.argsort(pivots)] * deviation

    def principal_axes(self, count: int, enough: float = np.inf) -> tuple[Floats, Floats]:
        """Eigenvalues of C - diag(leftover), largest first, and their vectors as rows.

        They stop at `count`, or once they add up to more than `enough`.
        """
        if self.is_tall():
            values, axes = leading_eigenpairs(self._gathered(), count)
            count = _needed(values, enough)
            if values[count - 1] >= _WELL_RESOLVED * values[0]:
                return values[:count], axes[:count]
            rows = self.factor()
        else:
            rotation = np.linalg.eigh(self.rows @ self.rows.T)[1].T[::-1]
            rows = np.ascontiguousarray(rotation[: 2 * count]) @ self.rows
            values = np.vecdot(rows[:count], rows[:count])
            count = _needed(values, enough)
            if count and values[count - 1] > _WELL_RESOLVED**0.5 * values[0]:
                return values[:count], rows[:count] / np.sqrt(values[:count, None])
        # Squaring has blurred the small axes. A singular value decomposition does not square.
        vectors, singular_values, _ = np.linalg.svd(rows.T, full_matrices=False)
        return singular_values[:count] ** 2, vectors.T[:count]

    def _gathered(self) -> Floats:
        """matrix + rows' rows, which may be `matrix` itself."""
        if self.matrix is not None and not len(self.rows):
            return self.matrix
        total = outer_sum(self.rows)
        return total if self.matrix is None else np.add(total, self.matrix, out=total)


def _needed(values: Floats, enough: float) -> int:
    if enough == np.inf:
        return len(values)
    return min(len(values), 1 + int(np.count_nonzero(values.cumsum() <= enough)))


@kernel
def column_squares(rows: Floats) -> Floats:
    """The diagonal of rows' rows."""
    sums = np.zeros(rows.shape[1])
    for t in range(len(rows)):
        for i in range(len(sums)):
            sums[i] += rows[t, i] * rows[t, i]
    return sums
