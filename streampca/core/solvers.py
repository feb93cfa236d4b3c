"""Small positive definite systems inside kernels, and the leading axes of a large matrix.

The kernels work in place on the leading `size` rows and columns, so one scratch array serves
systems of any size. They allocate nothing and check nothing: call them from other kernels.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import inlined_kernel
from streampca.core.linalg import dot, iterate_subspace

# A pivot below this share of its diagonal entry is mostly rounding error.
_LEAST_PIVOT_SHARE = 1e-14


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
