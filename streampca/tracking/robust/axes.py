"""The robust tracker's principal axes, from its basis and the scatter of its scores."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.linalg import EXACT, dot, jacobi, multiply, multiply_transposed, orthonormalise
from streampca.core.solvers import back_substitute, cholesky
from streampca.core.subspace import NEGLIGIBLE
from streampca.tracking.robust.features import BLOCK, GREATEST_SCALE
from streampca.tracking.robust.scores import LEAST_WEIGHT, TYPICAL, WEIGHT

_LEAST_RESOLVED = 1e-12  # of an axis's length, or of its square where that is all that is known


@kernel
def factor_basis(basis: Floats, factor: Floats) -> None:
    """factor = L, where basis = L Q and Q is orthonormal. A dependent axis has a zero column."""
    orthonormalise(basis.astype(np.float64), factor, _LEAST_RESOLVED)


@kernel
def factor_frame_basis(basis: Floats, factor: Floats) -> None:
    """The same from L L' = basis basis', for a basis that is too large to copy."""
    k = len(basis)
    factor.fill(0.0)
    for start in range(0, basis.shape[1], BLOCK):
        for a in range(k):
            for b in range(a + 1):
                factor[a, b] += dot(basis[a, start : start + BLOCK], basis[b, start:])
    cholesky(factor, k, 0.0)
    for a in range(k):
        is_resolved = factor[a, a] ** 2 > _LEAST_RESOLVED * dot(factor[a], factor[a])
        for b in range(a, a if is_resolved else k):
            factor[b, a] = 0.0


@kernel
def principal_axes(
    factor: Floats, scatter: Floats, summary: Floats, variances: Floats, maps: Floats
) -> None:
    """With M = scatter^(1/2) L = U S V, the components are V L^-1 basis, and their scores V L' c.

    maps[0] = V L^-1 and maps[1] = V L'. Rounding error is judged in noise scales, on the scatter.
    In the data's units a true variance can be any share of the largest.
    """
    k = len(factor)
    gram, rotation, rows = scatter.copy(), np.empty((k, k)), factor.copy()
    jacobi(gram, rotation, EXACT)
    trace = 0.0
    for a in range(k):
        trace += abs(gram[a, a])
    for a in range(k):
        is_determined = gram[a, a] > NEGLIGIBLE * trace
        spread = np.sqrt(gram[a, a] / max(summary[WEIGHT], LEAST_WEIGHT)) if is_determined else 0.0
        for b in range(k):
            rotation[a, b] *= spread
    multiply(rotation, factor, rows)
    for _ in range(2):  # squaring halves the digits, and a second round gets them back
        multiply_transposed(rows, rows, gram)
        jacobi(gram, rotation, EXACT)
        multiply(rotation, rows.copy(), rows)
    orthonormalise(rows, gram, _LEAST_RESOLVED)
    multiply_transposed(rows, factor, maps[1])
    divisor = factor.copy()
    for a in range(k):
        variances[a] = min(summary[TYPICAL] * gram[a, a], GREATEST_SCALE) ** 2
        divisor[a, a] = factor[a, a] if factor[a, a] else 1.0
        for b in range(k):
            maps[0, a, b] = rows[a, b]
    for a in range(k):
        back_substitute(divisor, maps[0, a], k)


@kernel
def sampled_axes(
    mixing: Floats,
    basis: Floats,
    sample: np.ndarray,
    variances: Floats,
    axes: Floats,
    features: Floats,
) -> None:
    """The components over the sampled features, and those features' mean, scale and variance."""
    for n in range(len(sample)):
        features[0, n], features[1, n], features[2, n] = 0.0, 1.0, 0.0
    for a in range(len(basis)):
        for n in range(len(sample)):
            entry, i = 0.0, np.uint64(sample[n])
            for b in range(len(basis)):
                entry += mixing[a, b] * basis[b, i]
            axes[a, n] = entry
            features[2, n] += variances[a] * entry * entry


@kernel
def match_signs(components: Floats, axes: Floats, maps: Floats) -> None:
    """Give each axis's maps the sign of its published component, or zero if there is none."""
    for a in range(len(axes)):
        sign = np.sign(dot(components[a], axes[a]))
        for b in range(len(axes)):
            maps[0, a, b] *= sign
            maps[1, a, b] *= sign
