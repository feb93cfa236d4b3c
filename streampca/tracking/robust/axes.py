"""The robust tracker's principal axes, from its basis and the scatter of its scores."""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.core.linalg import EXACT, dot, jacobi, multiply, multiply_transposed, orthonormalise
from streampca.core.solvers import back_substitute, cholesky
from streampca.core.subspace import NEGLIGIBLE, _republish
from streampca.tracking.robust.features import BLOCK, GREATEST_SCALE
from streampca.tracking.robust.scores import LEAST_WEIGHT, RESIDUAL_ENERGY, TYPICAL, WEIGHT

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
def _principal_axes(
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
def republish_basis(
    factor: Floats,
    basis: Floats,
    sample: Ints,
    scatter: Floats,
    summary: Floats,
    maps: Floats,
    whiten: bool,
    components: Floats,
    published_variances: Floats,
    gains: Floats,
    scale: Floats,
    table: Floats,
    rotation: Floats | None,
) -> float:
    """Fill `maps`, overwrite the solution over the sampled features, and return the variance."""
    k, n = len(basis), len(sample)
    variances, axes, features = np.empty(k), np.empty((k, n)), np.zeros((3, n))
    _principal_axes(factor, scatter, summary, variances, maps)
    total = min(summary[TYPICAL] * np.sqrt(summary[RESIDUAL_ENERGY]), GREATEST_SCALE) ** 2
    for a in range(k):
        total += variances[a]
        for m in range(n):
            entry, i = 0.0, np.uint64(sample[m])
            for b in range(k):
                entry += maps[0, a, b] * basis[b, i]
            axes[a, m], features[1, m] = entry, 1.0
            features[2, m] += variances[a] * entry * entry
    _republish(
        axes, variances, features, NEGLIGIBLE, whiten, components, published_variances, gains,
        scale, table, rotation,
    )  # fmt: skip
    for a in range(k):
        sign = np.sign(dot(components[a], axes[a]))
        for b in range(k):
            maps[0, a, b] *= sign
            maps[1, a, b] *= sign
    return total
