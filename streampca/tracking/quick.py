"""A whole solve in one kernel. With a read on every row, calls cost more than the arithmetic."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.subspace import fill_table, leading_axes
from streampca.tracking.basis import move_basis
from streampca.tracking.eigen import jacobi


@kernel
def solve_unscaled(
    old_axes: Floats,
    old_scatter: Floats,
    fade: float,
    weights: Floats,
    recent: Floats,
    divisor: float,
    feature_variances: Floats,
    negligible: float,
    previous: Floats,
    whiten: bool,
    gains: Floats,
    table: Floats,
) -> tuple[Floats, Floats, float]:
    """`Tracker._solve` where the basis needs only `moved_to`, and the scale is one.

    It fills `gains` and the matrix in `table`, and returns the components, their variances and
    the sum of those.
    """
    k, d = old_axes.shape
    basis, scatter, energies = np.empty((k, d)), np.empty((k, k)), np.empty(k)
    move_basis(old_axes, old_scatter, fade, weights, recent, basis, scatter, energies)
    axes, rotation = np.zeros((k, d)), np.empty((k, k))
    jacobi(scatter, energies, rotation)
    for a in range(k):
        energies[a] /= divisor
        for b in range(k):
            for i in range(d):
                axes[a, i] += rotation[a, b] * basis[b, i]
    components, variances = leading_axes(
        axes, energies, feature_variances, negligible, previous, len(previous)
    )
    for a in range(len(previous)):
        for i in range(d):
            table[1 + a, i] = 1.0
    return components, variances, fill_table(components, variances, whiten, gains, table)
