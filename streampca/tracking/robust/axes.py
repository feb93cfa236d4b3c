"""The robust tracker's principal axes, from its basis and the scatter of its scores."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import borrowed, kernel
from streampca.core.linalg import EXACT, dot, jacobi, multiply, multiply_transposed, orthonormalise
from streampca.core.solvers import back_substitute
from streampca.core.subspace import NEGLIGIBLE, republish
from streampca.tracking.robust.scores import BLOCK, LEAST_WEIGHT
from streampca.tracking.robust.state import GREATEST_SCALE, State

_LEAST_RESOLVED = 1e-12  # of an axis's length


@kernel
def _factorise(basis: Floats) -> Floats:
    """L, where basis = L Q and Q is orthonormal. A dependent axis has a zero column.

    A frame's basis is too large to copy, so each block is taken with the L of those before it.
    """
    (k, d), factor = basis.shape, np.zeros((len(basis), len(basis)))
    for start in range(0, d, BLOCK):
        rows = np.empty((k, k + min(BLOCK, d - start)))
        for a in range(k):
            for i in range(rows.shape[1]):
                rows[a, i] = factor[a, i] if i < k else basis[a, start + i - k]
        orthonormalise(rows, factor, _LEAST_RESOLVED)
    return factor


@kernel
def _principal_axes(state: State, maps: Floats) -> Floats:
    """With M = scatter^(1/2) L = U S V, the components are V L^-1 basis, and their scores V L' c.

    maps[0] = V L^-1 and maps[1] = V L'; it returns the variances. Rounding error is judged in noise
    scales, on the scatter. In the data's units a true variance can be any share of the largest.
    """
    summary, factor, k = state.summary[0], _factorise(state.basis), len(state.basis)
    gram, rows, rotation, trace = state.scatter.copy(), maps[0][:k], maps[1][:k], 0.0
    jacobi(gram, rotation, EXACT)
    for a in range(k):
        trace += abs(gram[a, a])
    for a in range(k):
        variance = gram[a, a] / max(summary["weight"], LEAST_WEIGHT)
        for b in range(k):
            rotation[a, b] *= np.sqrt(variance) if gram[a, a] > NEGLIGIBLE * trace else 0.0
    multiply(rotation, factor, rows)
    for _ in range(2):  # squaring halves the digits, and a second round gets them back
        multiply_transposed(rows, rows, gram)
        jacobi(gram, rotation, EXACT)
        multiply(rotation, rows.copy(), rows)
    orthonormalise(rows, gram, _LEAST_RESOLVED)
    multiply_transposed(rows, factor, maps[1])
    variances = np.empty(k)
    for a in range(k):
        variances[a] = min(summary["typical_scale"] * gram[a, a], GREATEST_SCALE) ** 2
        factor[a, a] = factor[a, a] if factor[a, a] else 1.0
    for a in range(k):
        back_substitute(factor, rows[a], k)
    return variances


@kernel
def solve_in_place(state: State, maps: Floats, published: tuple) -> float:
    """Fill `maps`, overwrite the solution over the sampled features, and return the variance."""
    state, maps, published = borrowed((state, maps, published))
    summary, k, n = state.summary[0], len(state.basis), len(state.sample)
    variances, features = _principal_axes(state, maps), np.zeros((3, n))
    sampled, axes, components = np.empty((k, n)), np.empty((k, n)), published[1]
    for a in range(k):
        for m in range(n):
            sampled[a, m] = state.basis[a, np.uint64(state.sample[m])]
    multiply(maps[0], sampled, axes)
    for a in range(k):
        for m in range(n):
            features[1, m], features[2, m] = 1.0, features[2, m] + variances[a] * axes[a, m] ** 2
    republish(axes, variances, features, NEGLIGIBLE, *published)
    for a in range(k):
        sign = np.sign(dot(components[a], axes[a]))
        for b in range(k):
            maps[0, a, b] *= sign
            maps[1, a, b] *= sign
    residual = min(summary["typical_scale"] * np.sqrt(summary["residual_energy"]), GREATEST_SCALE)
    return variances.sum() + residual**2
