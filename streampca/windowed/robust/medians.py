"""Medians, and the robust standard deviations that follow from them."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel

# Turns the median absolute value of normal noise into its standard deviation.
MAD_TO_DEVIATION = 1.4826
# For a first look, a cell is clipped to this many spreads, which spares 95% of normal ones.
CLIP = 2.0


def medians_and_spreads(lines: Floats, center: bool = True) -> tuple[Floats, Floats]:
    """Each line's median, or 0 without `center`, and 1.4826 median |cell - that|.

    Missing cells are left out, and a line with no other gives zeros.
    """
    ordered = lines.copy()
    ordered.sort()
    return _medians_and_spreads(ordered, center)


@kernel
def _medians_and_spreads(ordered: Floats, center: bool) -> tuple[Floats, Floats]:
    """In a sorted line the h cells nearest to any point are a run, so one sort gives both."""
    medians, spreads = np.zeros(len(ordered)), np.zeros(len(ordered))
    for p in range(len(ordered)):
        line, n = ordered[p], ordered.shape[1]
        while n and line[n - 1] != line[n - 1]:
            n -= 1
        if n == 0:
            continue
        middle = (line[(n - 1) // 2] + line[n // 2]) / 2 if center else 0.0
        for last in ((n - 1) // 2, n // 2):
            low, high = 0, n - 1 - last
            while low < high:  # find the start of the nearest run of last + 1 cells
                start = (low + high) // 2
                if middle - line[start] > line[start + last + 1] - middle:
                    low = start + 1
                else:
                    high = start
            spreads[p] += MAD_TO_DEVIATION * max(middle - line[low], line[low + last] - middle) / 2
        medians[p] = middle
    return medians, spreads


def median(values: Floats) -> float:
    """The median, or 0 of nothing. On short arrays it is ten times quicker than numpy's."""
    ordered, n = np.sort(values), len(values)
    return float(ordered[(n - 1) // 2] + ordered[n // 2]) / 2 if n else 0.0
