"""From a rule's weights to its present basis, and on to the published solution.

A stream that forgets quickly needs both steps on every row, so each is a single kernel call.
"""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.core.linalg import EXACT, dot, jacobi, multiply, orthonormalise
from streampca.core.moments import IS_CONSTANT, SCALE, describe
from streampca.core.subspace import _republish
from streampca.tracking.basis import DEPENDENT, move
from streampca.tracking.imputer import Arrays, add_missing, correct, put_mean
from streampca.tracking.segment import N_ROWS


@kernel
def present_basis(
    counts: Ints,
    segment_scale: Floats,
    recent: Floats,
    moments: Floats,
    totals: Floats,
    decay: float,
    center: bool,
    imputer: Arrays | None,
    weights: Floats,
    old_axes: Floats,
    old_scatter: Floats,
    axes: Floats,
    scatter: Floats,
    lengths: Floats,
    features: Floats,
) -> float:
    """The basis of the weights, with filled cells corrected, at the features' present scale.

    It fills the last four arguments, and returns what divides a scatter into a variance.
    """
    fade = decay ** counts[N_ROWS]
    divisor = describe(moments, totals, center, len(segment_scale) > 0, features)
    if imputer is None:
        move(old_axes, old_scatter, fade, weights, recent, 1.0, axes, scatter, lengths)
    else:
        past = old_scatter.copy()
        gain = add_missing(imputer, fade, past)
        move(old_axes, past, 1.0, weights, recent, gain, axes, scatter, lengths)
        scale = segment_scale if len(segment_scale) else features[SCALE]
        correct(imputer, old_axes, scatter, scale, features, axes)
        put_mean(imputer, features)
    rescale(axes, segment_scale, features, center)
    if imputer is not None or len(segment_scale) > 0:
        stretches = np.empty(len(axes))
        move(old_axes, old_scatter, 0.0, axes, scatter.copy(), 1.0, axes, scatter, stretches)
        for a in range(len(axes)):
            lengths[a] *= stretches[a]
    return divisor


@kernel
def rescale(axes: Floats, old_scale: Floats, features: Floats, center: bool) -> None:
    """Take axes to the present scale. What a feature did before it became constant is forgotten."""
    for a in range(len(axes)):
        for i in range(len(old_scale)):
            is_forgotten = center and features[IS_CONSTANT, i] != 0
            axes[a, i] *= 0.0 if is_forgotten else old_scale[i] / features[SCALE, i]


@kernel
def along_turns(scatter: Floats, turns: Floats, rotation: Floats) -> None:
    """As `jacobi`, but taking Brockett's `turns` for the eigenvectors, so that it only sorts."""
    k, own, energies = len(scatter), turns.copy(), np.zeros(scatter.shape)
    for j in range(k):
        if scatter[j, j] == 0:  # a spike can leave a unit without a direction
            for a in range(k):
                own[a, j] = 0.0
            orthonormalise(own, rotation, DEPENDENT)
    for a in range(k):
        for b in range(k):
            energies[a, a] += own[a, b] * dot(scatter[b], own[a])
    jacobi(energies, scatter, EXACT)
    multiply(scatter, own, rotation)
    for a in range(k):
        scatter[a, a] = energies[a, a]


@kernel
def republish_basis(
    basis: Floats,
    scatter: Floats,
    features: Floats,
    turns: Floats | None,
    negligible: float,
    whiten: bool,
    components: Floats,
    published_variances: Floats,
    gains: Floats,
    scale: Floats,
    table: Floats,
    steady_rotation: Floats | None,
    divisor: float,
) -> float:
    """`Tracker._solve`, over the arrays of the last solution. Returns the total variance."""
    axes, rotation, variances = np.empty(basis.shape), np.empty(scatter.shape), np.empty(len(basis))
    if turns is None:
        jacobi(scatter, rotation, EXACT)
    else:
        along_turns(scatter, turns, rotation)
    multiply(rotation, basis, axes)
    for a in range(len(basis)):
        variances[a] = scatter[a, a] / divisor
    return _republish(
        axes, variances, features, negligible, whiten, components, published_variances, gains,
        scale, table, steady_rotation,
    )  # fmt: skip
