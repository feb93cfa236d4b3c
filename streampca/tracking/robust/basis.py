"""Keep the robust tracker's basis nearly orthonormal over the sampled features.

Each feature counts in its own noise scales, so that no feature's units can flatten the basis.
"""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.tracking.robust.scores import (
    BASIS,
    HUGE,
    MEAN,
    SCALE,
)

_SKEW = 0.1  # how far the sample's basis may drift from orthonormal
_LARGEST_SCATTER = HUGE**3  # no scores give this, but wild rows can stretch the basis repeatedly


@kernel
def is_skewed(cells: Floats) -> bool:
    for a in range(BASIS, len(cells)):
        for b in range(BASIS, a + 1):
            product = 0.0
            for i in range(cells.shape[1]):
                product += cells[a, i] * cells[b, i]
            if abs(product - (a == b)) > _SKEW:
                return True
    return False


@kernel
def orthonormalise(
    features: Floats, basis: Floats, sample: Ints, precisions: Floats, unit: float, scatter: Floats
) -> None:
    """Gram-Schmidt over the sample. The scatter changes with the basis, so the fit stays.

    An axis with nothing of its own, as all are at first, restarts in an arbitrary direction.
    """
    k, d = basis.shape
    old_in_new = np.zeros((k, k))
    for a in range(k):
        for is_restart in (False, True):
            if is_restart:
                for i in range(d):
                    entry = scrambled(a * d + i) * min(features[SCALE, i] / unit, HUGE)
                    basis[a, i] = 0.0 if np.isnan(features[MEAN, i]) else entry
            before = _sample_dot(basis, sample, precisions, a, a)
            for b in range(a):
                overlap = _sample_dot(basis, sample, precisions, a, b)
                old_in_new[a, b] += 0.0 if is_restart else overlap
                for i in range(d):
                    basis[a, i] -= overlap * basis[b, i]
            length = np.sqrt(_sample_dot(basis, sample, precisions, a, a))
            is_own = length > 1e3 * np.finfo(basis.dtype).eps * np.sqrt(before)
            factor = 1 / length if is_own else 0.0
            for i in range(d):
                basis[a, i] *= factor
            if is_own:
                old_in_new[a, a] = 0.0 if is_restart else length
                break
    old = scatter.copy()
    for _ in range(2):  # scatter = old_in_new' scatter old_in_new, one side at a time
        for a in range(k):
            for b in range(k):
                scatter[a, b] = 0.0
                for c in range(k):
                    scatter[a, b] += old[c, a] * old_in_new[c, b]
        old = scatter.copy()
    largest = 0.0
    for product in scatter.ravel():
        largest = max(largest, abs(float(product)))
    scatter *= _LARGEST_SCATTER / max(largest, _LARGEST_SCATTER)


@kernel
def _sample_dot(basis: Floats, sample: Ints, precisions: Floats, a: int, b: int) -> float:
    total = 0.0
    for n, i in enumerate(sample):
        total += precisions[n] ** 2 * basis[a, i] * basis[b, i]
    return total


@kernel
def scrambled(number: int) -> float:
    """A number between -1/2 and 1/2 with no pattern, and the same on every machine."""
    for _ in range(3):
        number = (number * number % 2147483647 + 48271 * number + 12345) % 2147483647
    return number / 2147483647 - 0.5
