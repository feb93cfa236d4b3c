"""The leading eigenvectors of a covariance, and how many of them stand above its noise."""

import numpy as np
from scipy.linalg import blas, lapack
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from streampca.core.arrays import Floats
from streampca.core.linalg import iterate_subspace

# Inverse iteration is the quicker way while it finds at most this share of the vectors.
_FEW = 0.25
# From this width on, and for at most this share of the vectors, Lanczos's method is quicker still.
_LANCZOS_WIDTH, _LANCZOS_SHARE = 768, 1 / 32
_SINGLE_WIDTH, _SINGLE_RANGE = 256, 1e-2
_MOST_RESTARTS = 20
# Errors up to this, in a matrix whose largest entry is 1, count as rounding.
_ROUNDING = 1e-13
# The noise is read off the eigenvalue that has this share of the others below it. Pictures have
# some signal in most directions, which would raise the median.
_NOISE_QUANTILE = 0.25
_N_ANGLES = 512  # steps in integrating the Marchenko-Pastur density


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
        if found := found or _by_reflections(matrix, unit, count, np.float64):
            return unit * found[0], found[1]
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors.T[::-1][:count]


def _by_reflections(
    matrix: Floats, unit: float, count: int, dtype: type
) -> tuple[Floats, Floats] | None:
    """The eigenpairs of matrix / unit, by way of its tridiagonal form; None if that fails."""
    width, scaled = len(matrix), np.divide(matrix, unit, out=np.empty(matrix.shape, dtype))
    sytrd, ormqr = lapack.get_lapack_funcs(("sytrd", "ormqr"), (scaled,))
    reflectors, diagonal, beside, scales, _ = sytrd(
        scaled.T, lower=1, lwork=16 * width, overwrite_a=1
    )
    diagonal, beside = diagonal.astype(float), beside.astype(float)
    values, unconverged = lapack.dsterf(diagonal, beside)
    if dtype is np.float32 and values[-count] <= _SINGLE_RANGE * values[-1]:
        return None
    one_block, ends = np.ones(width, np.int32), np.full(width, width, np.int32)
    vectors, failed = lapack.dstein(diagonal, beside, values[-count:], one_block, ends)
    if unconverged or failed:
        return None
    vectors[1:] = ormqr("L", "N", reflectors[1:, :-1], scales, vectors[1:], 64 * count + 4160)[0]
    return values[::-1][:count], vectors.T[::-1].copy()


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
    # The method can miss a repeated eigenvalue. If no other passes these, `room` is definite.
    roots = axes.T * np.sqrt(np.abs(values))
    room = blas.dsyrk(1.0, roots, -1 / unit, matrix.T, lower=1)
    room[np.diag_indices(len(room))] += values[-1] + _ROUNDING * values[0]
    return None if lapack.dpotrf(room, lower=1, clean=0, overwrite_a=1)[1] else (values, axes)


def leading_span(gram: Floats, count: int) -> Floats:
    """Up to `count` orthonormal rows that nearly span a Gram matrix's leading eigenvectors.

    Two steps of subspace iteration, from the columns that pivoted Cholesky picks. That is exact
    if the rank is at most `count`, and several times quicker than an eigensolver.
    """
    upper, pivots, rank, _ = lapack.dpstrf(gram.T, tol=0.0)
    basis = np.linalg.qr(np.triu(upper[: min(rank, count)])[:, np.argsort(pivots)].T)[0]
    return iterate_subspace(lambda rows: rows @ gram, basis.T, 2)


def count_above_noise(variances: Floats, total: float, n_features: int, n_rows: float) -> int:
    """The number of components that bring a reconstruction nearer to the rows without noise.

    This is Gavish and Donoho's hard threshold for white noise. With many rows it keeps the
    components that hold more signal than noise.

    Args:
        variances: The eigenvalues, largest first: all that are not zero, or the leading ones.
        total: The sum of all of them.
        n_features: How many features vary.
        n_rows: The effective number of rows.
    """
    sides = sorted((float(n_features), max(n_rows - 1, 1.0)))
    n_values, count = round(sides[0]), 0
    is_whole = variances.sum() >= (1 - 1e-6) * total
    variances = np.pad(variances, (0, max(n_values - len(variances), 0)))[:n_values]
    while count < n_values - 1:
        ratio = (sides[0] - count) / (sides[1] - count)
        if is_whole:
            noise = np.quantile(variances[count:], _NOISE_QUANTILE) / _noise_quantile(ratio)
        else:
            noise = (total - variances[:count].sum()) / (n_values - count)
        threshold = 2 * (ratio + 1) + 8 * ratio / (ratio + 1 + np.sqrt(ratio**2 + 14 * ratio + 1))
        n_above = int(np.count_nonzero(variances > threshold * noise))
        if n_above <= count:
            break
        count = n_above
    return count


def _noise_quantile(ratio: float) -> float:
    """That quantile of the eigenvalues of unit noise, for a matrix whose sides have this ratio."""
    angles = (np.arange(_N_ANGLES) + 0.5) * np.pi / _N_ANGLES
    values = 1 + ratio - 2 * np.sqrt(ratio) * np.cos(angles)
    shares = np.cumsum(np.sin(angles) ** 2 / values)
    return float(np.interp(_NOISE_QUANTILE * shares[-1], shares, values))
