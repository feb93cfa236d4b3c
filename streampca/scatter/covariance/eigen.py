"""The leading eigenvectors of a symmetric matrix, without paying for the others."""

import numpy as np
from scipy.linalg import blas, lapack
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.linalg import iterate_subspace

# Inverse iteration is the quicker way while it finds at most this share of the vectors.
_FEW = 0.25
# From this width on, and for at most this share of the vectors, Lanczos's method is quicker still.
_LANCZOS_WIDTH, _LANCZOS_SHARE = 768, 1 / 32
_SINGLE_WIDTH, _SINGLE_RANGE = 256, 1e-2
_MOST_RESTARTS = 20
# Errors up to this, in a matrix whose largest entry is 1, count as rounding.
_ROUNDING = 1e-13
_TINY = 1e-100  # stands for a zero that would be divided by
_KERNEL_CELLS = 1024  # for fewer, the kernels would not repay their compiling
_BISECTIONS = 56  # a double's digits, and a few for the starting interval


def leading_eigenpairs(
    matrix: Floats, count: int, is_single: bool = False
) -> tuple[Floats, Floats]:
    """Up to `count` eigenvalues of a covariance, largest first, and their vectors as rows.

    With `is_single`, a large matrix is reduced in float32 if that leaves each of them five digits.
    """
    width, unit = len(matrix), matrix.diagonal().max(initial=0.0)
    if 0 < count <= _FEW * width and unit > 1e-300:
        found = None
        if width >= _LANCZOS_WIDTH and count <= _LANCZOS_SHARE * width:
            found = _by_lanczos(matrix, unit, count)
        if not found and is_single and width >= _SINGLE_WIDTH:
            found = _by_reflections(matrix, unit, count, np.float32)
            found = found if found and found[0][-1] > _SINGLE_RANGE * found[0][0] else None
        if found := found or _by_reflections(matrix, unit, count, np.float64):
            return unit * found[0], found[1]
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors.T[::-1][:count]


def _by_reflections(
    matrix: Floats, unit: float, count: int, dtype: type
) -> tuple[Floats, Floats] | None:
    """The eigenpairs of matrix / unit, by way of its tridiagonal form."""
    width, scaled = len(matrix), np.divide(matrix, unit, out=np.empty(matrix.shape, dtype))
    sytrd, ormqr = lapack.get_lapack_funcs(("sytrd", "ormqr"), (scaled,))
    reflectors, diagonal, beside, scales, _ = sytrd(
        scaled.T, lower=1, lwork=16 * width, overwrite_a=1
    )
    diagonal, beside = diagonal.astype(float), beside.astype(float)
    if (found := _of_tridiagonal(diagonal, beside, count)) is None:
        return None
    values, vectors = found
    # ormqr wants the reflectors to start in the first row. Shifting them in memory needs no copy.
    shifted = reflectors.T.ravel()[1 : 1 + width * (width - 1)].reshape(width - 1, width).T
    shifted[-1] = 0.0
    rotated = ormqr("L", "N", shifted, scales, np.roll(vectors, -1, 0), 64 * count + 4160)
    vectors[1:] = rotated[0][:-1]
    return values, vectors.T


def _by_lanczos(matrix: Floats, unit: float, count: int) -> tuple[Floats, Floats] | None:
    """The same, from products with the matrix; None if that would take long, or misses one."""
    start, product = np.random.default_rng(0).standard_normal(len(matrix)), matrix.T
    operator = LinearOperator(matrix.shape, lambda v: blas.dsymv(1 / unit, product, v), dtype=float)
    try:
        values, vectors = eigsh(
            operator, count, which="LA", v0=start, tol=_ROUNDING, maxiter=_MOST_RESTARTS
        )
    except ArpackError:
        return None
    values, axes = values[::-1], np.ascontiguousarray(vectors.T[::-1])
    return (values, axes) if _are_leading(matrix, unit, values, axes) else None


def _are_leading(matrix: Floats, unit: float, values: Floats, axes: Floats) -> bool:
    """Whether no other eigenvalue passes these: Lanczos's method can miss one that is repeated."""
    roots = axes.T * np.sqrt(np.abs(values))
    room = blas.dsyrk(1.0, roots, -1 / unit, matrix.T, lower=1)
    room[np.diag_indices(len(room))] += values[-1] + _ROUNDING * values[0]
    return not lapack.dpotrf(room, lower=1, clean=0, overwrite_a=1)[1]


def _of_tridiagonal(diagonal: Floats, beside: Floats, count: int) -> tuple[Floats, Floats] | None:
    """The leading eigenvalues, and their vectors as columns.

    The kernels work on all of them at once, which LAPACK's routines do not. They leave it the
    eigenvalues that are too close together for their vectors to come out orthogonal.
    """
    width = len(diagonal)
    if width * count >= _KERNEL_CELLS:
        values = _bisected(diagonal, beside, count)
        vectors = _twisted(diagonal, beside, values)
        with np.errstate(all="ignore"):
            error = vectors.T @ vectors - np.eye(count)
        if np.abs(error).max() < 1e-8:  # its square, which this step leaves, is rounding
            return values, vectors - vectors @ (error / 2)
    values, unconverged = lapack.dsterf(diagonal, beside)
    one_block, ends = np.ones(width, np.int32), np.full(width, width, np.int32)
    vectors, failed = lapack.dstein(diagonal, beside, values[-count:], one_block, ends)
    return None if unconverged or failed else (values[::-1][:count], vectors[:, ::-1])


@kernel
def _bisected(diagonal: Floats, beside: Floats, count: int) -> Floats:
    """As many eigenvalues pass x as there are positive pivots q_i = a_i - x - b_i^2 / q_(i-1)."""
    bound = 0.0
    for i in range(len(beside)):
        bound = max(bound, abs(diagonal[i]) + abs(diagonal[i + 1]) + 2 * abs(beside[i]))
    guesses, pivots, n_above = np.zeros(count), np.empty(count), np.empty(count)
    for _ in range(_BISECTIONS):
        bound /= 2
        for j in range(count):
            pivots[j], n_above[j] = 1.0, 0.0
        for i in range(len(diagonal)):
            own, square = diagonal[i], beside[i - 1] ** 2 + _TINY if i else 0.0
            for j in range(count):
                pivots[j] = own - guesses[j] - square / pivots[j]
                n_above[j] += 1.0 if pivots[j] >= 0 else 0.0
        for j in range(count):
            guesses[j] += bound if n_above[j] > j else -bound
    return guesses


@kernel
def _twisted(diagonal: Floats, beside: Floats, values: Floats) -> Floats:
    """Each value's unit eigenvector, as a column, by Fernando's twisted factorisation.

    With p the pivots from the top and q those from the bottom, the vector is 1 where
    |p + q - a + value| is least. Above that z_i = -b z_(i+1) / p_i; below, -b z_(i-1) / q_i.
    """
    d, count = len(diagonal), len(values)
    down, up, vectors = np.empty((d, count)), np.empty((d, count)), np.zeros((d, count))
    for i in range(d):
        m = d - 1 - i
        for j in range(count):
            p = diagonal[i] - values[j] - (beside[i - 1] ** 2 / down[i - 1, j] if i else 0.0)
            q = diagonal[m] - values[j] - (beside[m] ** 2 / up[m + 1, j] if i else 0.0)
            down[i, j], up[m, j] = p if p != 0 else _TINY, q if q != 0 else _TINY
    least, twists, lengths = np.full(count, np.inf), np.zeros(count, np.int64), np.zeros(count)
    for i in range(d):
        for j in range(count):
            size = abs(down[i, j] + up[i, j] - diagonal[i] + values[j])
            if size < least[j]:
                least[j], twists[j] = size, i
    for j in range(count):
        vectors[twists[j], j] = 1.0
    for i in range(1, d):
        m = d - 1 - i
        for j in range(count):
            if i > twists[j]:
                vectors[i, j] = -beside[i - 1] * vectors[i - 1, j] / up[i, j]
            if m < twists[j]:
                vectors[m, j] = -beside[m] * vectors[m + 1, j] / down[m, j]
    for i in range(d):
        for j in range(count):
            lengths[j] += vectors[i, j] ** 2
    for i in range(d):
        for j in range(count):
            vectors[i, j] /= np.sqrt(lengths[j])
    return vectors


def leading_span(gram: Floats, count: int) -> Floats:
    """Up to `count` orthonormal rows that nearly span a Gram matrix's leading eigenvectors.

    Two steps of subspace iteration, from the columns that pivoted Cholesky picks. That is exact
    if the rank is at most `count`, and several times quicker than an eigensolver.
    """
    upper, pivots, rank, _ = lapack.dpstrf(gram.T, tol=0.0)
    basis = np.linalg.qr(np.triu(upper[: min(rank, count)])[:, np.argsort(pivots)].T)[0]
    return iterate_subspace(lambda rows: rows @ gram, basis.T, 2)
