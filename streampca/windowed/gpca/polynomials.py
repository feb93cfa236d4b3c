"""The algebra of GPCA: polynomials that vanish on the rows, and the normals that they give.

A union of n subspaces is the zero set of some homogeneous polynomials of degree n. Their
gradients at a point span the normals of the subspace through that point.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from streampca.core.jit import kernel

# Added to a divisor of order 1 that may vanish. Its square is still above zero.
NOT_ZERO = 1e-100
# A smaller mean squared distance, for rows of unit mean square, is rounding error.
_LEAST_ERROR = 1e-10
# This share of its trace keeps a scatter matrix of monomials positive definite.
_RIDGE = 1e-13


def count_monomials(degree: int, width: int) -> int:
    """Return how many monomials of this degree there are in `width` variables."""
    return math.comb(degree + width - 1, degree)


@functools.lru_cache(maxsize=128)
def _products(degree: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Index the products x_i m, where m runs over the monomials one degree lower.

    Returns two (width, lower monomials) tables: the position of the product among the monomials
    of `degree`, and the power of x_i in it.
    """
    monomials = itertools.combinations_with_replacement(range(width), degree)
    position = {monomial: index for index, monomial in enumerate(monomials)}
    lower = list(itertools.combinations_with_replacement(range(width), degree - 1))
    return (
        np.array([[position[tuple(sorted((*m, i)))] for m in lower] for i in range(width)]),
        np.array([[m.count(i) + 1.0 for m in lower] for i in range(width)]),
    )


@kernel
def _raise_degree(
    columns: np.ndarray,
    lower: np.ndarray,
    positions: np.ndarray,
    factors: np.ndarray,
    higher: np.ndarray,
) -> None:
    """higher[positions[i, m]] = factors[i, m] x_i lower[m], with one point in each column."""
    for i in range(positions.shape[0]):
        for m in range(positions.shape[1]):
            target, factor = higher[positions[i, m]], factors[i, m]
            for point in range(columns.shape[1]):
                target[point] = factor * columns[i, point] * lower[m, point]


def veronese(points: np.ndarray, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the monomials of `degree - 1` and of `degree`, with one point in each column.

    Each is scaled by the root of its multinomial coefficient, so that nu(x).nu(y) = (x.y)^n
    and no result depends on the orientation of the axes.
    """
    count, width = points.shape
    columns = np.ascontiguousarray(points.T)
    lower = higher = np.ones((1, count))
    for step in range(1, degree + 1):
        positions, powers = _products(step, width)
        lower, higher = higher, np.empty((count_monomials(step, width), count))
        _raise_degree(columns, lower, positions, np.sqrt(step / powers), higher)
    return lower, higher


class Polynomials(NamedTuple):
    """Coefficients, a polynomial in each column, and their mean squared distances to the rows."""

    coefficients: np.ndarray
    errors: np.ndarray


class Embedding:
    """Rows under the Veronese map of one degree.

    Affine subspaces become linear ones through a last coordinate of 1, which carries no noise
    and so is left out of the gradients.
    """

    def __init__(self, rows: np.ndarray, degree: int, affine: bool) -> None:
        points = np.column_stack([rows, np.ones(len(rows))]) if affine else rows
        lengths = np.linalg.norm(points, axis=1) + NOT_ZERO
        self._lower, self._monomials = veronese(points / lengths[:, None], degree)
        self._monomials *= lengths  # so that p(x) / |grad p(x)| is a distance
        positions, powers = _products(degree, points.shape[1])
        self._positions = positions[: rows.shape[1]]
        self._slopes = np.sqrt(degree * powers[: rows.shape[1]])

    def vanishing_polynomials(self) -> Polynomials:
        """Minimise sum p(x)^2 / sum |grad p(x)|^2 over the rows, best polynomial first."""
        values = self._monomials @ self._monomials.T
        values.flat[:: len(values) + 1] += _RIDGE * values.trace() + NOT_ZERO
        lower_scatter = self._lower @ self._lower.T
        gradients = np.zeros_like(values)
        for positions, slopes in zip(self._positions, self._slopes, strict=True):
            gradients[positions[:, None], positions] += slopes[:, None] * lower_scatter * slopes
        gradients.flat[:: len(values) + 1] += (
            _LEAST_ERROR * gradients.trace() / len(values) + NOT_ZERO
        )
        # scipy's solvers would bring a second BLAS, whose threads fight numpy's.
        whitener = np.linalg.inv(np.linalg.cholesky(gradients))
        errors, coefficients = np.linalg.eigh(whitener @ values @ whitener.T)
        return Polynomials(whitener.T @ coefficients, np.maximum(errors, _LEAST_ERROR))

    def local_axes(self, polynomials: Polynomials, anchors: np.ndarray) -> np.ndarray:
        """Return orthonormal axes (anchors, width, width) as rows: tangents first, normals last.

        Weighting each gradient by 1 / error stands in for a choice of which polynomials vanish,
        which no threshold makes well under noise or with mixed dimensions.
        """
        weighted = polynomials.coefficients * (polynomials.errors[0] / polynomials.errors)
        derivatives = weighted[self._positions] * self._slopes[:, :, None]
        gradients = (self._lower[:, anchors].T @ derivatives).transpose(1, 0, 2)
        return np.linalg.eigh(gradients @ gradients.mT)[1].mT
