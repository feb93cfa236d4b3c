"""Whether a factor model deserves trust: the test of its fit, and warnings."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from streampca.core.arrays import Floats
from streampca.scatter.factors.extraction import LEAST_UNIQUENESS


class FitTest(NamedTuple):
    """Bartlett's test. A small `p_value` says that the data hold more than these factors."""

    chi_square: float
    degrees_of_freedom: int
    p_value: float


def bartlett_test(discrepancy: float, n: float, d: int, k: int) -> FitTest:
    """For a maximum likelihood fit of k factors to n rows of d variables."""
    freedom, size = degrees_of_freedom(d, k), n - 1 - (2 * d + 5) / 6 - 2 * k / 3
    if freedom < 1:
        raise ValueError(f"{k} factors of {d} variables leave no degrees of freedom to test")
    if np.isinf(discrepancy) or size <= 0:
        raise ValueError("the test needs more rows than variables, and no redundant variable")
    chi_square = size * discrepancy
    return FitTest(chi_square, freedom, float(chdtrc(freedom, chi_square)))


def problems_with(uniquenesses: Floats, k: int) -> list[str]:
    """What is wrong with fitted uniquenesses, where zero marks a constant variable."""
    d = int(np.count_nonzero(uniquenesses))
    if degrees_of_freedom(d, k) < 0:
        return [f"Too many factors: {d} variables cannot identify {k}; other loadings fit as well"]
    if len(stuck := np.flatnonzero(np.isclose(uniquenesses, LEAST_UNIQUENESS))):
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
            warnings.warn(problem, RuntimeWarning, stacklevel=6)
            given = [*given, kind]
    return given


def degrees_of_freedom(d: int, k: int) -> int:
    return (max(d - k, 0) ** 2 - d - k) // 2
