"""The two dense products of a refit.

Small ones run in kernels: BLAS would wake its threads for them, which costs more than the work.
"""

import numpy as np
from scipy.linalg import lapack

from streampca.core.arrays import Floats
from streampca.core.jit import kernel

_MOST_FOR_KERNELS = 256  # columns


def gram(matrix: Floats) -> Floats:
    """matrix' matrix."""
    if matrix.shape[1] > _MOST_FOR_KERNELS:
        return matrix.T @ matrix
    result = np.empty((matrix.shape[1], matrix.shape[1]))
    _gram(np.ascontiguousarray(matrix.T), result)
    return result


def whitening(matrix: Floats) -> Floats:
    """The lower triangular W with W'W = matrix^-1, for a positive definite matrix."""
    if len(matrix) > _MOST_FOR_KERNELS:
        factor, _ = lapack.dpotrf(matrix.T, lower=True)
        return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
    result = np.zeros(matrix.shape)
    _whitening(np.ascontiguousarray(matrix), result)
    return result


@kernel
def _gram(columns: Floats, result: Floats) -> None:
    """result = columns columns'."""
    for a in range(len(columns)):
        for b in range(a + 1):
            total = 0.0
            for t in range(columns.shape[1]):
                total += columns[a, t] * columns[b, t]
            result[a, b] = result[b, a] = total


@kernel
def _whitening(matrix: Floats, result: Floats) -> None:
    """Row by row. With W the rows so far, c = matrix[a, :a] and l = W c, row a is

    [-l'W, 1] / sqrt(matrix[a, a] - l'l)
    """
    for a in range(len(matrix)):
        row, pivot = result[a], matrix[a, a]
        for b in range(a):
            earlier, loading = result[b], 0.0
            for i in range(b + 1):
                loading += earlier[i] * matrix[a, i]
            for i in range(b + 1):
                row[i] -= loading * earlier[i]
            pivot -= loading * loading
        row[a] = 1.0
        scale = 1.0 / np.sqrt(pivot)
        for i in range(a + 1):
            row[i] *= scale
