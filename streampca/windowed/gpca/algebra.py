"""The algebra of GPCA: polynomials that vanish on the rows, and the normals that they give.

A union of n subspaces is the zero set of some homogeneous polynomials of degree n. Their
gradients at a point span the normals of the subspace through that point.
"""

import functools
import itertools
import math

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel

Seed = tuple[Ints, Ints]  # a group for each row, or -1, and a dimension for each group

# Added to a divisor of order 1 that may vanish. Its square is still above zero.
NOT_ZERO = 1e-100
# A smaller mean squared distance, for rows of unit mean square, is rounding error.
_LEAST_ERROR = 1e-10
# This share of its trace keeps a scatter matrix of monomials positive definite.
_RIDGE = 1e-13
# Rows that propose a subspace: enough for one with a tenth of its fair share to have a few.
_ANCHORS_PER_SUBSPACE, _MOST_ANCHORS = 30, 300
# The noise variance by which proposals are judged allows for their own error, and for a blurred fit
# still tells them apart.
_LEAST_NOISE, _MOST_NOISE = 1e-6, 0.25
# A row counts for a proposal unless its log density is this far below the whole cloud's.
_LOG_MARGIN = 3.0


def count_monomials(degree: int, width: int) -> int:
    return math.comb(degree + width - 1, degree)


def spread(length: int, most: int) -> Ints:
    """Pick up to `most` sorted indices, evenly but in step with no period of the stream."""
    if length <= most:
        return np.arange(length)
    golden = (math.sqrt(5) - 1) / 2
    return ((np.arange(most) + np.arange(most) * golden % 1) * length / most).astype(int)


@functools.lru_cache(maxsize=128)
def _products(degree: int, width: int) -> tuple[Ints, Floats]:
    """For each x_i and monomial m of one degree less: the position of x_i m, and x_i's power."""
    monomials = itertools.combinations_with_replacement(range(width), degree)
    position = {monomial: index for index, monomial in enumerate(monomials)}
    lower = list(itertools.combinations_with_replacement(range(width), degree - 1))
    return (
        np.array([[position[tuple(sorted((*m, i)))] for m in lower] for i in range(width)]),
        np.array([[m.count(i) + 1.0 for m in lower] for i in range(width)]),
    )


def veronese(points: Floats, degree: int) -> tuple[Floats, Floats]:
    """Return the monomials of `degree - 1` and of `degree`, with one point in each column.

    Each is scaled by the root of its multinomial coefficient, so that nu(x).nu(y) = (x.y)^n
    and no result depends on the orientation of the axes.
    """
    columns, width = np.ascontiguousarray(points.T), points.shape[1]
    lower = higher = np.ones((1, len(points)))
    for step in range(1, degree + 1):
        factors, lower, parts = np.sqrt(step / _products(step, width)[1]), higher, []
        for i in range(width):  # the monomials that start with x_i: the last n have no earlier x
            n = count_monomials(step - 1, width - i)
            parts.append(factors[i, -n:, None] * lower[-n:] * columns[i])
        higher = np.concatenate(parts)
    return lower, higher


def local_axes(rows: Floats, degree: int, affine: bool, anchors: Ints) -> tuple[Floats, Floats]:
    """Return axes at each anchor, as rows with the normals last, and the polynomials' errors.

    The polynomials minimise the error sum p(x)^2 / sum |grad p(x)|^2 over the rows. Weighting each
    gradient by 1 / error stands in for a choice of which of them vanish, which no threshold makes
    well under noise or with mixed dimensions. Affine subspaces become linear ones through a last
    coordinate of 1, which carries no noise and so is left out of the gradients.
    """
    points = np.column_stack([rows, np.ones(len(rows))]) if affine else rows
    lengths = np.linalg.norm(points, axis=1) + NOT_ZERO
    lower, monomials = veronese(points / lengths[:, None], degree)
    monomials *= lengths  # so that p(x) / |grad p(x)| is a distance
    positions, powers = (table[: rows.shape[1]] for table in _products(degree, points.shape[1]))
    slopes, size = np.sqrt(degree * powers), len(monomials)

    values, lower_scatter = monomials @ monomials.T, lower @ lower.T
    values.flat[:: size + 1] += _RIDGE * values.trace() + NOT_ZERO
    steepness = np.zeros_like(values)
    for places, slope in zip(positions, slopes, strict=True):
        steepness[places[:, None], places] += slope[:, None] * lower_scatter * slope
    steepness.flat[:: size + 1] += _LEAST_ERROR * steepness.trace() / size + NOT_ZERO
    # scipy's solvers would bring a second BLAS, whose threads fight numpy's.
    whitener = np.linalg.inv(np.linalg.cholesky(steepness))
    errors, coefficients = np.linalg.eigh(whitener @ values @ whitener.T)
    errors = np.maximum(errors, _LEAST_ERROR)

    weighted = whitener.T @ coefficients * (errors[0] / errors)
    gradients = (lower[:, anchors].T @ (weighted[positions] * slopes[:, :, None])).swapaxes(0, 1)
    return np.linalg.eigh(gradients @ gradients.mT)[1].mT, errors


def algebraic_seed(rows: Floats, count: int, dimensions: Ints, affine: bool) -> Seed:
    """Split the rows into `count` subspaces, each with one of the given dimensions.

    Each anchor proposes its first k axes, for each dimension k. For rows of unit mean square in D
    coordinates, a row's gain is max(0, log N(x; D/k inside, noise outside) - log N(x; I) + 3).
    The floor keeps a proposal from paying for other subspaces' rows.
    """
    rows, width = rows / (math.sqrt(np.mean(rows**2)) or 1.0), rows.shape[1]
    anchors = spread(len(rows), min(_ANCHORS_PER_SUBSPACE * count, _MOST_ANCHORS))
    axes, errors = local_axes(rows, count, affine, anchors)
    noise, k = min(max(2 * errors[0], _LEAST_NOISE), _MOST_NOISE), dimensions[:, None]
    variances = np.where(np.arange(width) < k, width / np.maximum(k, 1), noise)
    coordinates = axes.astype(np.float32) @ rows.T.astype(np.float32)
    if affine:
        coordinates -= (axes @ rows[anchors, :, None]).astype(np.float32)
    gains = (-0.5 / variances).astype(np.float32) @ np.square(coordinates, out=coordinates)
    constants = (rows**2).sum(axis=1) - np.log(variances).sum(axis=1, keepdims=True)
    gains += (constants / 2 + _LOG_MARGIN).astype(np.float32)
    gains = gains.reshape(-1, len(rows))

    # Choose proposals greedily, for the sum of the rows' best gains, and then each one again.
    chosen: list[int] = []
    for _ in range(2 * count):
        others = chosen[1:] if len(chosen) == count else chosen
        chosen = [*others, _best_addition(gains, gains[others].max(axis=0, initial=0))]
    groups = np.where(gains[chosen].max(axis=0) > 0, gains[chosen].argmax(axis=0), -1)
    return groups, dimensions[np.mod(chosen, len(dimensions))]


@kernel
def _best_addition(gains: Floats, covered: Floats) -> int:
    """The proposal p with the largest sum over the rows of max(covered, gains[p])."""
    totals = np.empty(len(gains))
    for proposal in range(len(gains)):
        total = np.float32(0.0)
        for row in range(len(covered)):
            total += max(covered[row], gains[proposal, row])
        totals[proposal] = total
    return int(totals.argmax())
