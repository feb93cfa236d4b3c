"""The linear algebra that models share. Vectors are rows.

The kernels check nothing, and those that work in place allocate nothing, so a row kernel can call
them. Cholesky's use the leading `size` rows and columns, so one scratch array serves any system.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from streampca.core.arrays import Floats, aligned_zeros
from streampca.core.jit import VECTOR_BYTES, inlined_kernel, kernel

NO_FACTOR = np.empty((0, 0))
EXACT = 1e-16  # the tolerance at which `jacobi` is exact to rounding
_MOST_SWEEPS = 30
_SMALL_ANGLE = 1e-4  # its fourth power is below rounding
_LEAST_PIVOT_SHARE = 1e-14  # a pivot below this share of its diagonal entry is mostly rounding
_LEAST_RIDGE = 1e-11  # keeps a filling solvable when the observed cells do not pin a score down
_MOST_RIDGE = 1e30  # holds the score of an axis without variance at zero
# With no more rows than features, this much keeps a discriminant from fitting noise.
_LARGEST_AUTO_RIDGE = 0.1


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


@inlined_kernel
def cholesky(matrix: Floats, size: int, least_pivot: float) -> None:
    """Overwrite the lower triangle with L, where L L' = matrix. The upper one is not used.

    Each L_aa² is at least `least_pivot`, so a singular matrix still has finite solutions.
    """
    for a in range(size):
        pivot = matrix[a, a]
        least = max(least_pivot, _LEAST_PIVOT_SHARE * pivot)
        for c in range(a):
            pivot -= matrix[a, c] * matrix[a, c]
        matrix[a, a] = np.sqrt(max(pivot, least))
        # Below a vanishing pivot is only rounding error, which would grow from column to column.
        reciprocal = 1 / matrix[a, a] if pivot >= least else 0.0
        for b in range(a + 1, size):
            total = matrix[b, a]
            for c in range(a):
                total -= matrix[a, c] * matrix[b, c]
            matrix[b, a] = total * reciprocal


@inlined_kernel
def forward_substitute(factor: Floats, x: Floats, size: int) -> float:
    """x <- L⁻¹ x. Returns its squared length, which is x' matrix⁻¹ x for the x given."""
    length = 0.0
    for a in range(size):
        total = x[a]
        for c in range(a):
            total -= factor[a, c] * x[c]
        x[a] = total / factor[a, a]
        length += x[a] * x[a]
    return length


@inlined_kernel
def back_substitute(factor: Floats, x: Floats, size: int) -> None:
    """x <- L'⁻¹ x."""
    for a in range(size - 1, -1, -1):
        solved = x[a] = x[a] / factor[a, a]
        for c in range(a):
            x[c] -= factor[a, c] * solved


@inlined_kernel
def cholesky_solve(factor: Floats, x: Floats, size: int) -> None:
    """x <- (L L')⁻¹ x."""
    forward_substitute(factor, x, size)
    back_substitute(factor, x, size)


@inlined_kernel
def cholesky_invert(factor: Floats, size: int) -> None:
    """Overwrite L with the whole of (L L')⁻¹ = W'W, where W = L⁻¹."""
    # W' grows in the upper triangle, so that every sum runs along two rows.
    for a in range(size):
        factor[a, a] = 1 / factor[a, a]
    for b in range(size):
        for a in range(b):
            factor[a, b] = -factor[b, b] * dot(factor[a, a:b], factor[b, a:b])
    for a in range(size):
        for b in range(a + 1):
            factor[a, b] = dot(factor[a, a:size], factor[b, a:size])
    for a in range(size):
        for b in range(a):
            factor[b, a] = factor[a, b]


@kernel
def fill_missing(rows: Floats, basis: Floats, variances: Floats, noise: float) -> None:
    """Replace NaN in centred rows, in place, by its expected value given the other cells.

    The model is x = W'y + noise, with W = `basis` (k, d), whose rows are about unit length,
    and y_j of the given variance. With o the observed cells and m the missing ones:

        (W_o W_o' + diag(noise / variances)) y = W_o x_o;    x_m = W_m' y
    """
    k, d = basis.shape
    for t in range(len(rows)):
        n_missing = 0
        for i in range(d):
            n_missing += rows[t, i] != rows[t, i]
        if n_missing == 0:
            continue
        factor, seen = np.empty((k + 1, k)), np.empty(d)
        for i in range(d):
            seen[i] = rows[t, i] == rows[t, i]
            rows[t, i] = rows[t, i] if seen[i] else 0.0
        for a in range(k):
            for b in range(a + 1):
                total = 0.0
                for i in range(d):
                    total += seen[i] * basis[a, i] * basis[b, i]
                factor[a, b] = total
            ridge = noise / variances[a] if noise < _MOST_RIDGE * variances[a] else _MOST_RIDGE
            factor[a, a] += ridge + _LEAST_RIDGE
            factor[k, a] = dot(basis[a], rows[t])
        cholesky(factor, k, _LEAST_RIDGE)
        cholesky_solve(factor, factor[k], k)
        for a in range(k):
            score = factor[k, a]
            for i in range(d):
                rows[t, i] += (1.0 - seen[i]) * score * basis[a, i]


@kernel
def steady_sign(axis: Floats, previous: Floats) -> float:
    """The sign that makes an axis agree with the `previous` one, which must be no longer.

    An axis with nothing to agree with gets its largest entry positive, as in scikit-learn.
    """
    agreement = dot(previous, axis)
    for i in range(len(axis) if agreement == 0 else 0):
        if abs(axis[i]) > abs(agreement):
            agreement = axis[i]
    return -1.0 if agreement < 0 else 1.0


@kernel
def steady_signs(axes: Floats, previous: Floats) -> Floats:
    """`steady_sign` for each row. `previous` may have other numbers of rows and columns."""
    signs, width = np.empty(len(axes)), axes.shape[1]
    for j in range(len(axes)):
        signs[j] = steady_sign(axes[j], previous[j, :width] if j < len(previous) else signs[:0])
    return signs


def nearest_orthogonal(matrix: Floats) -> Floats:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def iterate_subspace(times: Callable[[Floats], Floats], start: Floats, n_steps: int) -> Floats:
    """Subspace iteration through BLAS and LAPACK, for Python to call.

    `times` multiplies rows by the symmetric matrix. Returns orthonormal rows.
    """
    rows = start
    for _ in range(n_steps):
        rows = np.linalg.qr(times(rows).T)[0].T
    return rows


def randomized_svd(
    matrix: Floats, rank: int, n_iterations: int, seed: int | np.random.Generator = 0
) -> tuple[Floats, Floats]:
    """The leading `rank` singular values and right singular vectors (as rows), approximately.

    This is Halko, Martinsson and Tropp's subspace iteration. The last few are the least
    accurate, so ask for more than are needed.
    """
    left = np.random.default_rng(seed).standard_normal((len(matrix), min(rank, *matrix.shape)))
    mixtures = iterate_subspace(lambda rows: (matrix @ (rows @ matrix).T).T, left.T, n_iterations)
    columns, values, _ = np.linalg.svd((mixtures @ matrix).T, full_matrices=False)
    return values, columns.T


def ridge_share(ridge: float | str, n_features: int, n_rows: float) -> float:
    """The share of each variance to add. "auto" is 0.1 min(1, d / n): a prior of d / 10 rows.

    A fixed ridge would hide for ever a difference between classes that lies in a quiet direction.
    """
    return auto_ridge(n_features, float(n_rows)) if isinstance(ridge, str) else ridge


@kernel
def auto_ridge(n_features: int, n_rows: float) -> float:
    return _LARGEST_AUTO_RIDGE * min(1.0, n_features / max(n_rows, 1.0))


def vector_rows(n_rows: int, width: int, dtype: Any = "float64") -> Floats:
    """Zeros, with each row aligned and padded to a whole number of vectors."""
    lanes = VECTOR_BYTES // np.dtype(dtype).itemsize
    n_vectors = -(-width // lanes)
    # Rows a multiple of 2 kB apart would all compete for the same few cache lines.
    return aligned_zeros(n_rows, lanes * (n_vectors + (n_vectors % 32 == 0)), dtype)


def as_vector_rows(array: Floats, n_rows: int, width: int) -> Floats:
    """`array` in the leading corner of new `vector_rows`."""
    result = vector_rows(n_rows, width, array.dtype)
    corner = array[:, :width]
    result[: len(array), : corner.shape[1]] = corner
    return result


@kernel
def aligned_rows(n_rows: int, width: int, like: Floats) -> Floats:
    """An empty array of `like`'s type that starts on a cache line, for use inside a kernel."""
    memory = np.empty(n_rows * width + VECTOR_BYTES // like.itemsize, like.dtype)
    start = -np.int64(memory.ctypes.data) % VECTOR_BYTES // like.itemsize
    return memory[start : start + n_rows * width].reshape(n_rows, width)
