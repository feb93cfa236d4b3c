"""PCA's solution, and the quickest way from one to the next."""

from dataclasses import dataclass

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.core.subspace import NEGLIGIBLE, Subspace, fill_table, leading_axes
from streampca.scatter.covariance.complete import NO_ROWS, Means, add_narrow
from streampca.scatter.covariance.following import followed
from streampca.scatter.covariance.products import mirror


@dataclass(eq=False)
class PrincipalSubspace(Subspace):
    """What `PCA` adds to a subspace.

    Attributes:
        feature_variances: (d,), those of the observed cells, divided by their weight.
        spare_axes: The next few eigenvectors, if known, for the next solution to start from.
    """

    feature_variances: Floats
    spare_axes: Floats


@kernel
def next_solution(
    rows: Floats,
    codes: Ints,
    weights: Floats,
    n_waiting: int,
    decay: float,
    past: Means,
    lower: Floats,
    previous: Floats,
    spare: Floats,
    whiten: bool,
) -> tuple[bool, tuple[Floats, Floats, Floats, Floats, float, Floats, Floats, Floats]]:
    """Whether following succeeded, and the fields of a centred, unscaled `PrincipalSubspace`.

    It does in one call what `PCA._followed` does in Python, whose overhead would double the time.
    The arguments up to `lower` are a `Scatter`'s narrow state, which is left as it is.
    """
    # With plain constants, `add_narrow` would be compiled again.
    matrix, start, ends_block = lower.copy(), len(NO_ROWS), n_waiting > 0
    state = rows, codes, weights, n_waiting, decay, past, matrix, ends_block
    _, concentration, _, means = add_narrow(NO_ROWS, codes, weights, start, *state)[4]
    mirror(matrix)
    (k, d), correction = previous.shape, 1 / max(1 - concentration, 1e-15)
    variances, axes, is_good = followed(matrix, previous, spare, concentration)
    table, gains, diagonal = np.ones((1 + k, d)), np.zeros(k), np.empty(d)
    for i in range(d):
        table[0, i], diagonal[i] = means[0, 0, i] + means[1, 0, i], matrix[i, i]
    components, variances = leading_axes(axes[:k], variances[:k], diagonal, NEGLIGIBLE, previous, k)
    for j in range(k):
        variances[j] *= correction
    total = max(
        correction * diagonal.sum(), fill_table(components, variances, whiten, gains, table)
    )
    return is_good, (components, np.ones(d), table, variances, total, gains, diagonal, axes[k:])
