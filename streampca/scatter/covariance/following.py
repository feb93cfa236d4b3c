"""Follow a covariance's leading eigenvectors from where they were a few rows ago."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import inlined_kernel, kernel

# Up to this width all eigenvectors are found, to rounding.
WHOLE_WIDTH = 12
_MOST_AXES = 24  # or a twelfth of the width
# Axes beyond the k-th speed up its convergence, and take its place when they overtake it.
_FEWEST_SPARE = 4
_ROWS_LEFT_OUT = 0.005  # half of what a read may be stale by default
_MOST_ROUNDS = 5
_MOST_SWEEPS = 20
_SPARE_TOLERANCE = 1e-2  # spare axes need be only roughly uncorrelated
# Smaller variances, as shares of the largest, are left to the solver that keeps their digits.
_LEAST_VARIANCE = 1e-7


def can_follow(k: int, width: int) -> bool:
    """Whether following k axes is quicker than solving for them."""
    return k <= width <= WHOLE_WIDTH or k <= min(width // 2, max(_MOST_AXES, width // 12))


@kernel
def followed(
    matrix: Floats, axes: Floats, spare: Floats, concentration: float
) -> tuple[Floats, Floats, bool]:
    """The leading eigenvalues and vectors with spare ones, and whether those for `axes` are good.

    This is subspace iteration from `axes` and `spare`, with the Rayleigh-Ritz step. Leaving out a
    share s of n = 1 / `concentration` rows would give an eigenvector v with the value t a residual
    of |C v - t v|^2 = (s / n) t (the variance outside all the vectors). That much is allowed.
    """
    (k, d), total = axes.shape, 0.0
    for i in range(d):
        total += matrix[i, i]
    if not 1e-100 < total < 1e100:  # products are squared
        return np.zeros(k), axes, False
    if d <= WHOLE_WIDTH:
        values, vectors = _diagonalised(matrix.copy(), d, 1e-30)
        return values, vectors, values[k - 1] > _LEAST_VARIANCE * values[0]
    vectors = np.zeros((min(k + max(_FEWEST_SPARE, k // 2), d), d))
    n_known = k + len(spare) * (spare.shape[1] == d)
    for j in range(min(n_known, len(vectors) - 1)):
        for i in range(d):
            vectors[j, i] = axes[j, i] if j < k else spare[j - k, i]
    images, tolerance = vectors @ matrix, _ROWS_LEFT_OUT * concentration
    for n_rounds in range(_MOST_ROUNDS):
        _seed(matrix, vectors, images)
        for _ in range(1 + n_rounds):
            vectors = _orthonormalised(images)
            images = vectors @ matrix
        projected = images @ vectors.T
        outward = projected @ vectors
        outward -= images
        values, rotation = _diagonalised(projected, k, tolerance)
        vectors, outward = rotation @ vectors, rotation[:k] @ outward
        if not values[k - 1] > _LEAST_VARIANCE * values[0]:
            break
        outside, n_good = max(total - values.sum(), _LEAST_VARIANCE * values[k - 1]), 0
        for j in range(k):
            n_good += _dot(outward, j, outward, j) <= tolerance * values[j] * outside
        if n_good == k:
            return values, vectors, True
        images = rotation @ images
    return np.zeros(k), axes, False


@kernel
def _seed(matrix: Floats, vectors: Floats, images: Floats) -> None:
    """Give each vector that is zero the image of the feature that the others explain least.

    One vector always starts so, or a new direction that is orthogonal to all would never be found.
    """
    unexplained = np.empty(len(matrix))
    for i in range(len(matrix)):
        unexplained[i] = matrix[i, i]
    for j in range(len(vectors)):
        for i in range(len(matrix)):
            unexplained[i] -= vectors[j, i] * images[j, i]
    for j in range(len(vectors)):
        if _dot(vectors, j, vectors, j) == 0:
            feature = unexplained.argmax()
            unexplained[feature] = -np.inf
            for i in range(len(matrix)):
                images[j, i] = matrix[feature, i]


@kernel
def _orthonormalised(rows: Floats) -> Floats:
    """Gram-Schmidt, in place. A row that depends on the earlier ones becomes zero."""
    for j in range(len(rows)):
        row = rows[j]
        first = after = _dot(rows, j, rows, j)
        for _ in range(2):
            for earlier in range(j):
                other, overlap = rows[earlier], _dot(rows, j, rows, earlier)
                for i in range(len(row)):
                    row[i] -= overlap * other[i]
            before, after = after, _dot(rows, j, rows, j)
            if after > 1e-4 * before:  # no digits to speak of were lost
                break
        factor = 1 / np.sqrt(after) if after > 1e-24 * first else 0.0
        for i in range(len(row)):
            row[i] *= factor
    return rows


@kernel
def _diagonalised(matrix: Floats, k: int, tolerance: float) -> tuple[Floats, Floats]:
    """Eigenvalues, and their vectors as rows, by Jacobi's method in place.

    It ends once no squared correlation with one of the first k passes `tolerance`.
    """
    m = len(matrix)
    vectors = np.zeros((m, m))
    for a in range(m):
        vectors[a, a] = 1.0
    for _ in range(_MOST_SWEEPS):
        n_turns = 0
        for a in range(m - 1):
            for b in range(a + 1, m):
                first, second, shared = matrix[a, a], matrix[b, b], matrix[a, b]
                allowed = tolerance if a < k else _SPARE_TOLERANCE
                if shared * shared <= allowed * abs(first * second):
                    continue
                half = (first - second) / 2
                tangent = shared / (half + np.copysign(np.sqrt(half**2 + shared**2), half))
                cosine = 1 / np.sqrt(1 + tangent**2)
                sine = tangent * cosine
                for i in range(m):
                    x, y, u, v = matrix[a, i], matrix[b, i], vectors[a, i], vectors[b, i]
                    matrix[a, i] = matrix[i, a] = cosine * x + sine * y
                    matrix[b, i] = matrix[i, b] = cosine * y - sine * x
                    vectors[a, i], vectors[b, i] = cosine * u + sine * v, cosine * v - sine * u
                matrix[a, a], matrix[b, b] = first + tangent * shared, second - tangent * shared
                matrix[a, b] = matrix[b, a] = 0.0
                n_turns += 1
        if not n_turns:
            break
    values, ordered = np.empty(m), np.empty((m, m))
    for j in range(m):
        largest = 0
        for a in range(m):
            largest = a if matrix[a, a] > matrix[largest, largest] else largest
        values[j], matrix[largest, largest] = matrix[largest, largest], -np.inf
        for i in range(m):
            ordered[j, i] = vectors[largest, i]
    return values, ordered


@inlined_kernel
def _dot(rows: Floats, a: int, others: Floats, b: int) -> float:
    total = 0.0
    for i in range(rows.shape[1]):
        total += rows[a, i] * others[b, i]
    return total
