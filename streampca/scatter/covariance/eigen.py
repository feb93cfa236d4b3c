"""The leading eigenvectors of a symmetric matrix, without paying for the others."""

import numpy as np
from scipy.linalg import lapack

from streampca.core.arrays import Floats

# Inverse iteration is the quicker way while it finds at most this share of the vectors.
_FEW = 0.25


def leading_eigenpairs(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    """Up to `count` eigenvalues of a covariance, largest first, and their vectors as rows.

    A few are found by reducing to tridiagonal form, taking all eigenvalues by QR and the wanted
    vectors by inverse iteration. LAPACK's own driver for a subset bisects instead, which on small
    matrices is slower than finding everything.
    """
    width, unit = len(matrix), matrix.diagonal().max(initial=0.0)
    if 0 < count <= _FEW * width and unit > 1e-300:
        reflectors, diagonal, beside, scales, _ = lapack.dsytrd(
            (matrix / unit).T, lower=1, lwork=16 * width, overwrite_a=1
        )
        values, unconverged = lapack.dsterf(diagonal, beside)
        one_block, ends = np.ones(width, np.int32), np.full(width, width, np.int32)
        vectors, failed = lapack.dstein(diagonal, beside, values[-count:], one_block, ends)
        if not (unconverged or failed):
            vectors[1:] = lapack.dormqr(
                "L", "N", reflectors[1:, :-1], scales, vectors[1:], 64 * count + 4160
            )[0]
            return unit * values[::-1][:count], vectors.T[::-1]
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors.T[::-1][:count]


def leading_span(gram: Floats, count: int) -> Floats:
    """Up to `count` orthonormal rows that nearly span a Gram matrix's leading eigenvectors.

    Two steps of subspace iteration, from the columns that pivoted Cholesky picks. That is exact
    if the rank is at most `count`, and several times quicker than an eigensolver.
    """
    upper, pivots, rank, _ = lapack.dpstrf(gram.T, tol=0.0)
    basis = np.linalg.qr(np.triu(upper[: min(rank, count)])[:, np.argsort(pivots)].T)[0]
    for _ in range(2):
        basis = np.linalg.qr(gram @ basis)[0]
    return basis.T
