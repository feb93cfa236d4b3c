"""Partial least squares from a covariance matrix, by Dayal and MacGregor's kernel algorithm."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import borrowed, inlined_kernel, kernel
from streampca.core.linalg import EXACT, add_scaled, dot, jacobi, multiply_transposed

MOST_CHOSEN = 64  # components
_MOST_SHARE = 0.25  # of the degrees of freedom that are left, for one component
_PATIENCE = 3  # how many components are tried beyond the best
_NEGLIGIBLE = 1e-12  # of a unit covariance


@kernel
def extract(
    matrix: Floats,
    factors: Floats,
    n_rows: float,
    is_choosing: bool,
    axes: Floats,
    loadings: Floats,
) -> int:
    """Fill in the components, and return how many are to be used.

    The covariance of the m standardised targets and then the d inputs is
    diag(factors) matrix diag(factors). With C its inputs' part and S (m, d) the cross part:

        w = the leading right singular vector of S;    r = w - sum of (p_j . w) r_j so far
        v = r C r';    p = r C / v;    q = S r' / v;    S -= v q' p

    If `is_choosing`, the number is that with the least generalised cross-validation error,
    residual / (1 - degrees / n_rows)^2. A component is fitted to the targets, so it uses more than
    one degree of freedom: about the inputs' remaining variance over its own v.

    Args:
        axes: (k, d), gets each r.
        loadings: (k, 1 + m + d), gets each v, q and p.
    """
    matrix, factors, axes, loadings = borrowed((matrix, factors, axes, loadings))
    d = axes.shape[1]
    m = len(factors) - d
    cross, scaled, residual = np.empty((m, d)), np.empty(d), 0.0
    for j in range(m):
        residual += factors[j] * matrix[j, j] * factors[j]
        for i in range(d):
            cross[j, i] = factors[j] * matrix[j, m + i] * factors[m + i]
    rank = min(float(np.count_nonzero(factors[m:])), n_rows)
    count, least_error, trace, degrees = 0, residual, 0.0, 0.0
    for i in range(m, m + d):
        trace += factors[i] * matrix[i, i] * factors[i]
    for a in range(len(axes)):
        r, q, p = axes[a], loadings[a, 1 : 1 + m], loadings[a, 1 + m :]
        _leading_direction(cross, r)
        length, largest = np.sqrt(dot(r, r)), 0.0
        if not length > _NEGLIGIBLE:
            break
        for i in range(d):
            largest = r[i] if abs(r[i]) > abs(largest) else largest
        shrink = 1 / np.copysign(length, largest)  # scikit-learn's sign
        for i in range(d):
            r[i] *= shrink
        for earlier in range(a):
            add_scaled(r, -dot(loadings[earlier, 1 + m :], r), axes[earlier])
        for i in range(d):
            scaled[i] = factors[m + i] * r[i]
        for i in range(d):
            total = 0.0
            for j in range(d):
                total += scaled[j] * matrix[m + i, m + j]
            p[i] = factors[m + i] * total
        variance = loadings[a, 0] = dot(p, r)
        if not variance > _NEGLIGIBLE * dot(r, r):
            break
        for i in range(d):
            p[i] /= variance
        for j in range(m):
            q[j] = dot(cross[j], r) / variance
            add_scaled(cross[j], -variance * q[j], p)
        residual -= variance * dot(q, q)
        share = min(trace / (variance * max(rank - a, 1)), _MOST_SHARE)
        degrees += share * (rank - degrees)
        trace = max(trace - variance * dot(p, p), 0.0)
        room = max(1 - degrees / n_rows, 0.0)
        if not is_choosing or max(residual, _NEGLIGIBLE) < least_error * room * room:
            count, least_error = a + 1, max(residual, _NEGLIGIBLE) / (room * room)
        elif a >= count + _PATIENCE:
            break
    return count


@inlined_kernel
def _leading_direction(cross: Floats, direction: Floats) -> None:
    """A multiple of the leading right singular vector."""
    m = len(cross)
    for i in range(len(direction)):
        direction[i] = cross[0, i] if m == 1 else 0.0
    if m > 1:
        gram, mixtures = np.empty((m, m)), np.empty((m, m))
        multiply_transposed(cross, cross, gram)
        jacobi(gram, mixtures, EXACT)
        for j in range(m):
            add_scaled(direction, mixtures[0, j], cross[j])
