"""Partial least squares from a covariance matrix, by Dayal and MacGregor's kernel algorithm."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import borrowed, inlined_kernel, kernel
from streampca.core.linalg import EXACT, add_scaled, dot, jacobi, multiply_transposed

_MOST_CHOSEN = 64  # components
_MOST_SHARE = 0.25  # of the degrees of freedom that are left, for one component
_PATIENCE = 3  # how many components are tried beyond the best
_NEGLIGIBLE = 1e-12  # of a unit covariance


@kernel
def extract(
    matrix: Floats, factors: Floats, m: int, n_rows: float, n_components: int
) -> tuple[Floats, Floats, Floats]:
    """The axes r (k, d), the loadings v, q and p (k, 1 + m + d), and the slopes q'r (m, d).

    The covariance of the m standardised targets and then the d inputs is
    diag(factors) matrix diag(factors). With C its inputs' part and S (m, d) the cross part:

        w = the leading right singular vector of S;    r = w - sum of (p_j . w) r_j so far
        v = r C r';    p = r C / v;    q = S r' / v;    S -= v q' p

    If `n_components` is 0, the number is that with the least generalised cross-validation error,
    residual / (1 - degrees / n_rows)^2. A component is fitted to the targets, so it uses more than
    one degree of freedom: about the inputs' remaining variance over its own v.
    """
    d = len(factors) - m
    k = n_components or min(d, _MOST_CHOSEN)
    axes, loadings, slopes = np.empty((k, d)), np.empty((k, 1 + m + d)), np.zeros((m, d))
    cross, scaled, residual = np.empty((m, d)), np.zeros(m + d), 0.0
    matrix, all_axes, all_loadings = borrowed((matrix, axes, loadings))
    for j in range(m):
        residual += factors[j] * matrix[j, j] * factors[j]
        for i in range(d):
            cross[j, i] = factors[j] * matrix[j, m + i] * factors[m + i]
    rank = min(float(np.count_nonzero(factors[m:])), n_rows)
    count, least_error, trace, degrees = 0, residual, 0.0, 0.0
    for i in range(m, m + d):
        trace += factors[i] * matrix[i, i] * factors[i]
    for a in range(k):
        r, q, p = all_axes[a], all_loadings[a, 1 : 1 + m], all_loadings[a, 1 + m :]
        if not _leading_direction(cross, r):
            break
        for earlier in range(a):
            add_scaled(r, -dot(all_loadings[earlier, 1 + m :], r), all_axes[earlier])
        for i in range(d):
            scaled[m + i] = factors[m + i] * r[i]
        for i in range(d):
            p[i] = factors[m + i] * dot(scaled, matrix[m + i])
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
        if n_components or max(residual, _NEGLIGIBLE) < least_error * room * room:
            count, least_error = a + 1, max(residual, _NEGLIGIBLE) / (room * room)
        elif a >= count + _PATIENCE:
            break
    for a in range(count):
        for j in range(m):
            add_scaled(slopes[j], loadings[a, 1 + j], all_axes[a])
    k = n_components or max(count, 1)
    axes[count:k], loadings[count:k] = 0.0, 0.0
    return axes[:k], loadings[:k], slopes


@inlined_kernel
def _leading_direction(cross: Floats, direction: Floats) -> bool:
    """The leading right singular vector, with scikit-learn's sign. False if there is none."""
    m, largest = len(cross), 0.0
    for i in range(len(direction)):
        direction[i] = cross[0, i] if m == 1 else 0.0
    if m > 1:
        gram, mixtures = np.empty((m, m)), np.empty((m, m))
        multiply_transposed(cross, cross, gram)
        jacobi(gram, mixtures, EXACT)
        for j in range(m):
            add_scaled(direction, mixtures[0, j], cross[j])
    for i in range(len(direction)):
        largest = direction[i] if abs(direction[i]) > abs(largest) else largest
    length = np.copysign(np.sqrt(dot(direction, direction)), largest)
    for i in range(len(direction)):
        direction[i] /= length
    return abs(length) > _NEGLIGIBLE
