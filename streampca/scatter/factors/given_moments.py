"""Checks on a mean and a covariance matrix that are given in place of rows."""

from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.checks import LARGEST, Batch, as_row

# Published matrices are rounded, which can leave an eigenvalue just below zero.
_LEAST_EIGENVALUE = -0.01


def checked_moments(mean: Any, batch: Batch) -> tuple[Floats, Floats]:
    """The mean, which is zero for None, and the matrix that `batch` holds."""
    width = batch.width
    if batch.n_rows != width or not width:
        raise ValueError(f"a covariance matrix is square, not {batch.n_rows} x {width}")
    matrix = np.vstack([rows for _, rows in batch.blocks()])
    mean = np.zeros(width) if mean is None else as_row(mean)
    if len(mean) != width or not (np.abs(mean) <= LARGEST["float64"]).all():
        raise ValueError(f"mean must hold {width} finite numbers")

    root = np.sqrt(np.abs(matrix.diagonal()))
    root[root == 0] = 1.0
    correlation = matrix / root / root[:, None]
    if np.isnan(matrix).any():
        row, column = np.argwhere(np.isnan(matrix))[0]
        raise ValueError(f"row {row}, column {column}: a covariance cannot be missing")
    if not np.allclose(correlation, correlation.T, rtol=0, atol=1e-5):
        row, column = divmod(np.abs(correlation - correlation.T).argmax(), width)
        raise ValueError(f"row {row}, column {column}: a covariance matrix must be symmetric")
    if np.linalg.eigvalsh(correlation)[0] < _LEAST_EIGENVALUE:
        raise ValueError("no data has this covariance: the matrix has a negative eigenvalue")
    return mean, (matrix + matrix.T) / 2
