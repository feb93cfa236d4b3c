"""The principal axes of a small scatter matrix, whose variances may be of any size."""

from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import inlined_kernel, kernel

LARGEST_FOR_JACOBI = 16
_LEAST_FOR_LAPACK = 1e-8  # a smaller variance would keep under half of its digits
_MOST_SWEEPS = 30
_SMALL_ANGLE = 1e-4  # its fourth power is below rounding
_LAST_ANGLE = 1e-8  # the next sweep's angles are its square


def diagonalise(scatter: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues, in any order, and the eigenvectors as rows.

    LAPACK's errors are a share of the largest eigenvalue. Jacobi's are a share of each, which a
    graded matrix needs, and on a small one it is faster too.
    """
    k = len(scatter)
    if k > LARGEST_FOR_JACOBI:
        used = np.flatnonzero(scatter.diagonal() > 0)  # an axis with no direction stays apart
        sizes, block = scatter.diagonal()[used], np.ix_(used, used)
        if len(used) > LARGEST_FOR_JACOBI and sizes.min() > _LEAST_FOR_LAPACK * sizes.max():
            energies, vectors = np.zeros(k), np.eye(k)
            energies[used], vectors[block] = np.linalg.eigh(scatter[block])
            return energies, vectors.T
    energies, rotation = np.empty(k), np.empty((k, k))
    jacobi(scatter, energies, rotation)
    return energies, rotation


@kernel
def jacobi(scatter: Floats, energies: Floats, rotation: Floats) -> None:
    """Cyclic Jacobi: rotate each pair of axes so that their scatter is uncorrelated.

    The pairs come in rounds, as in a tournament, so that a round's angles can be found together.
    """
    k = len(scatter)
    matrix, tangents, cosines = scatter.copy(), np.empty(k), np.empty(k)
    for a in range(k):
        for b in range(k):
            rotation[a, b] = a == b
    for _ in range(_MOST_SWEEPS):
        is_done = True
        for round_ in range(k):
            for a in range(k):
                b = round_ - a if round_ >= a else round_ - a + k
                tangents[a] = 0.0
                if a < b:
                    first, second, shared = matrix[a, a], matrix[b, b], matrix[a, b]
                    if abs(shared) > 1e-16 * min(abs(first), abs(second)):
                        tangents[a], cosines[a] = _angle(first - second, shared)
                        is_done &= abs(shared) < _LAST_ANGLE * min(abs(first), abs(second))
            for a in range(k):
                if tangents[a]:
                    b = round_ - a if round_ >= a else round_ - a + k
                    _rotate(matrix, rotation, np.uint64(a), np.uint64(b), tangents[a], cosines[a])
        if is_done:
            break
    for a in range(k):
        energies[a] = matrix[a, a]


@inlined_kernel
def _angle(difference: float, shared: float) -> tuple[float, float]:
    """The tangent and cosine of the smaller angle with tan(2 angle) = 2 shared / difference."""
    if abs(shared) < _SMALL_ANGLE * abs(difference):
        ratio = shared / difference
        return ratio * (1 - ratio * ratio), 1 - ratio * ratio / 2
    ratio = difference / (2 * shared)
    tangent = np.copysign(1.0, ratio) / (abs(ratio) + np.sqrt(1 + ratio * ratio))
    return tangent, 1 / np.sqrt(1 + tangent * tangent)


@inlined_kernel
def _rotate(
    matrix: Floats, rotation: Floats, a: Any, b: Any, tangent: float, cosine: float
) -> None:
    sine, change = tangent * cosine, tangent * matrix[a, b]
    first, second = matrix[a, a] + change, matrix[b, b] - change
    for c in range(np.uint64(len(matrix))):
        upper, lower = matrix[a, c], matrix[b, c]
        matrix[a, c] = matrix[c, a] = cosine * upper + sine * lower
        matrix[b, c] = matrix[c, b] = cosine * lower - sine * upper
        upper, lower = rotation[a, c], rotation[b, c]
        rotation[a, c] = cosine * upper + sine * lower
        rotation[b, c] = cosine * lower - sine * upper
    matrix[a, a], matrix[b, b], matrix[a, b], matrix[b, a] = first, second, 0.0, 0.0
