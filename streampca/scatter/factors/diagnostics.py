"""Whether a factor model deserves trust: a given matrix, the test of fit, and warnings."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigvalsh
from scipy.special import chdtrc

from streampca.core.arrays import Floats
from streampca.core.checks import LARGEST, Batch, as_row
from streampca.scatter.factors.extraction import LEAST_UNIQUENESS, NO_VARIANCE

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


class FitTest(NamedTuple):
    """Bartlett's test. A small `p_value` says that the data hold more than these factors."""

    chi_square: float
    degrees_of_freedom: int
    p_value: float


def bartlett_test(correlation: Floats, fitted: Floats, n: float, k: int) -> FitTest:
    """For the matrix that k factors of maximum likelihood make of the correlation in n rows."""
    d = len(correlation)
    freedom, size = degrees_of_freedom(d, k), n - 1 - (2 * d + 5) / 6 - 2 * k / 3
    if freedom < 1:
        raise ValueError(f"{k} factors of {d} variables leave no degrees of freedom to test")
    if size <= 0 or (ratios := eigvalsh(correlation, fitted))[0] <= NO_VARIANCE:
        raise ValueError("the test needs more rows than variables, and no redundant variable")
    chi_square = size * float((ratios - np.log(ratios) - 1).sum())
    return FitTest(chi_square, freedom, float(chdtrc(freedom, chi_square)))


def problems_with(uniquenesses: Floats, k: int) -> list[str]:
    """What is wrong with fitted uniquenesses, where zero marks a constant variable."""
    d = int(np.count_nonzero(uniquenesses))
    if degrees_of_freedom(d, k) < 0:
        return [f"Too many factors: {d} variables cannot identify {k}; other loadings fit as well"]
    if len(stuck := (abs(uniquenesses - LEAST_UNIQUENESS) < 1e-7).nonzero()[0]):
        return [
            f"Heywood case: a uniqueness is held at its bound, {LEAST_UNIQUENESS} of the variance "
            f"(columns {np.array2string(stuck, threshold=10)}); "
            "there may be too many factors, too few rows or a redundant variable"
        ]
    return []


def warn_once(problems: list[str], given: list[str]) -> list[str]:
    """Warn of each kind of problem that is not among those `given`, and return all kinds so far.

    The words before a problem's colon name its kind.
    """
    for problem in problems:
        if (kind := problem.partition(":")[0]) not in given:
            warnings.warn(problem, RuntimeWarning, stacklevel=7)
            given = [*given, kind]
    return given


def degrees_of_freedom(d: int, k: int) -> int:
    return (max(d - k, 0) ** 2 - d - k) // 2
