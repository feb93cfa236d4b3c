"""Keep the robust tracker's basis nearly orthonormal over the sampled features.

Each feature counts in its own noise scales, so that no feature's units can flatten the basis.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.linalg import add_scaled, dot, orthonormalise
from streampca.tracking.basis import add_congruent
from streampca.tracking.robust.scores import BASIS, HUGE, MEAN, SCALE

_SKEW = 0.1  # how far the sample's basis may drift from orthonormal
_LARGEST_SCATTER = HUGE**3  # no scores give this, but wild rows can stretch the basis repeatedly


@kernel
def is_skewed(cells: Floats) -> bool:
    for a in range(BASIS, len(cells)):
        for b in range(BASIS, a + 1):
            if abs(dot(cells[a], cells[b]) - (a == b)) > _SKEW:
                return True
    return False


@kernel
def straighten(
    features: Floats, basis: Floats, cells: Floats, unit: float, scatter: Floats
) -> None:
    """With the sample's basis in `cells` = L Q:  basis = L^-1 basis;  scatter = L' scatter L.

    So the fit stays as it was. An axis that depends on the others, as all do at first, restarts in
    an arbitrary direction, and needs a second call. `cells` must be gathered again.
    """
    k, d = basis.shape
    factor, old = np.empty((k, k)), scatter.copy()
    orthonormalise(cells[BASIS:], factor, 1e3 * float(np.finfo(basis.dtype).eps))
    for a in range(k):
        for b in range(a):
            add_scaled(basis[a], -factor[a, b], basis[b])
        for i in range(d):
            if factor[a, a]:
                basis[a, i] /= factor[a, a]
            else:
                entry = scrambled(a * d + i) * min(features[SCALE, i] / unit, HUGE)
                basis[a, i] = 0.0 if np.isnan(features[MEAN, i]) else entry
    scatter.fill(0.0)
    add_congruent(scatter, old, factor, 1.0)
    largest = _LARGEST_SCATTER
    for a in range(k):
        largest = max(largest, abs(scatter[a, a]))
    for a in range(k):
        for b in range(k):
            scatter[a, b] *= _LARGEST_SCATTER / largest


@kernel
def scrambled(number: int) -> float:
    """A number between -1/2 and 1/2 with no pattern, and the same on every machine."""
    for _ in range(3):
        number = (number * number % 2147483647 + 48271 * number + 12345) % 2147483647
    return number / 2147483647 - 0.5
