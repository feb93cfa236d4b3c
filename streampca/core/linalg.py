"""Products, Gram-Schmidt, a small eigensolver and subspace iteration. Vectors are rows.

The kernels check nothing, and but for `product` allocate nothing, so a row kernel can call them.
Cholesky's method is in `streampca.core.solvers`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import inlined_kernel, kernel

NO_FACTOR = np.empty((0, 0))
EXACT = 1e-16  # the tolerance at which `jacobi` is exact to rounding
_MOST_SWEEPS = 30
_SMALL_ANGLE = 1e-4  # its fourth power is below rounding


@inlined_kernel
def dot(left: Floats, right: Floats) -> float:
    """The sum of products over the length of `left`, in float64."""
    total = 0.0
    for i in range(len(left)):
        total += np.float64(left[i]) * right[i]
    return total


@inlined_kernel
def add_scaled(target: Floats, factor: float, source: Floats) -> None:
    """target += factor source, over the length of `target`."""
    for i in range(len(target)):
        target[i] += factor * source[i]


@kernel
def multiply(left: Floats, right: Floats, product: Floats) -> None:
    """product = left right. It must not share memory with either."""
    m, n = len(right), product.shape[1]
    for a in range(len(product)):
        for i in range(n):
            product[a, i] = 0.0
        for b in range(0, m - 3, 4):  # four rows at a time, for a quarter of the stores
            p, q, r, s = left[a, b], left[a, b + 1], left[a, b + 2], left[a, b + 3]
            for i in range(n):
                pair = p * right[b, i] + q * right[b + 1, i]
                product[a, i] += pair + r * right[b + 2, i] + s * right[b + 3, i]
        for b in range(m - m % 4, m):
            add_scaled(product[a], left[a, b], right[b])


@kernel
def product(left: Floats, right: Floats) -> Floats:
    """left right, in a new array. For small matrices it takes a third of the time of BLAS."""
    result = np.empty((len(left), right.shape[1]))
    multiply(left, right, result)
    return result


@kernel
def multiply_transposed(left: Floats, right: Floats, product: Floats) -> None:
    """product = left right': the dot product of each row of one with each row of the other."""
    for a in range(len(left)):
        for b in range(len(right)):
            product[a, b] = dot(left[a], right[b])


@kernel
def orthonormalise(rows: Floats, factor: Floats, least_share: float) -> None:
    """Gram-Schmidt in place: rows = L Q, with Q left in `rows` and L in `factor`, unless empty.

    A row with no more than `least_share` of its length outside the earlier rows becomes zero.
    """
    for j in range(len(factor)):
        for b in range(len(factor)):
            factor[j, b] = 0.0
    for j in range(len(rows)):
        row = rows[j]
        first = energy = dot(row, row)
        for _ in range(2 if j else 0):
            for earlier in range(j):
                overlap = dot(row, rows[earlier])
                add_scaled(row, -overlap, rows[earlier])
                if len(factor):
                    factor[j, earlier] += overlap
            energy = dot(row, row)
            if energy > first / 4:  # little has cancelled, so one pass is accurate
                break
        length = np.sqrt(energy) if energy > least_share**2 * first else 0.0
        if len(factor):
            factor[j, j] = length
        shrink = 1 / length if length else 0.0
        for i in range(len(row)):
            row[i] *= shrink


@kernel
def jacobi(matrix: Floats, vectors: Floats, tolerance: float) -> None:
    """Diagonalise a small symmetric matrix in place, largest eigenvalue first, by cyclic Jacobi.

    `vectors` gets the eigenvectors as rows. What is left off the diagonal is at most `tolerance`
    times the smaller of its two diagonal entries. So each eigenvalue keeps its own digits, whereas
    LAPACK's errors are a share of the largest. A nearly diagonal matrix takes a single sweep.
    """
    k = len(matrix)
    for a in range(k):
        for b in range(k):
            vectors[a, b] = a == b
    for _ in range(_MOST_SWEEPS):
        is_done = True
        # The pairs of a round are disjoint, so the processor can overlap their square roots.
        for round_ in range(k):
            for a in range(k):
                b = round_ - a if round_ >= a else round_ - a + k
                if a < b:
                    size, smaller = abs(matrix[a, b]), min(abs(matrix[a, a]), abs(matrix[b, b]))
                    if size > tolerance * smaller:
                        sine = _rotate(matrix, vectors, np.uint64(a), np.uint64(b))
                        # A rotation leaves its sine times the other entries behind.
                        is_done &= max(size, abs(sine) * smaller) <= np.sqrt(tolerance) * smaller
        if is_done:
            break
    for a in range(k):
        b = a
        for other in range(a + 1, k):
            b = other if matrix[other, other] > matrix[b, b] else b
        for c in range(k if b != a else 0):
            matrix[a, c], matrix[b, c] = matrix[b, c], matrix[a, c]
            vectors[a, c], vectors[b, c] = vectors[b, c], vectors[a, c]
        for c in range(k if b != a else 0):
            matrix[c, a], matrix[c, b] = matrix[c, b], matrix[c, a]


@inlined_kernel
def _rotate(matrix: Floats, vectors: Floats, a: Any, b: Any) -> float:
    """Zero matrix[a, b] by the smaller of the two rotations that do so, and return its sine."""
    shared, difference = matrix[a, b], matrix[a, a] - matrix[b, b]
    if abs(shared) < _SMALL_ANGLE * abs(difference):
        ratio = shared / difference
        tangent, cosine = ratio * (1 - ratio * ratio), 1 - ratio * ratio / 2
    else:
        ratio = difference / (2 * shared)
        tangent = np.copysign(1.0, ratio) / (abs(ratio) + np.sqrt(1 + ratio * ratio))
        cosine = 1 / np.sqrt(1 + tangent * tangent)
    sine = tangent * cosine
    first, second = matrix[a, a] + tangent * shared, matrix[b, b] - tangent * shared
    for c in range(np.uint64(len(matrix))):
        upper, lower = matrix[a, c], matrix[b, c]
        matrix[a, c] = matrix[c, a] = cosine * upper + sine * lower
        matrix[b, c] = matrix[c, b] = cosine * lower - sine * upper
        upper, lower = vectors[a, c], vectors[b, c]
        vectors[a, c] = cosine * upper + sine * lower
        vectors[b, c] = cosine * lower - sine * upper
    matrix[a, a], matrix[b, b], matrix[a, b], matrix[b, a] = first, second, 0.0, 0.0
    return sine


def iterate_subspace(times: Callable[[Floats], Floats], start: Floats, n_steps: int) -> Floats:
    """Subspace iteration through BLAS and LAPACK, for Python to call.

    `times` multiplies rows by the symmetric matrix. Returns orthonormal rows.
    """
    rows = start
    for _ in range(n_steps):
        rows = np.linalg.qr(times(rows).T)[0].T
    return rows
