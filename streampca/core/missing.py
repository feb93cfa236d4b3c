"""Fill missing cells from a subspace."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.linalg import dot
from streampca.core.solvers import cholesky, cholesky_solve

# Keeps the normal equations solvable when the observed cells do not pin a score down.
_LEAST_RIDGE = 1e-11
# Holds the score of an axis without variance at zero.
_MOST_RIDGE = 1e30


@kernel
def fill_missing(rows: Floats, basis: Floats, variances: Floats, noise: float) -> None:
    """Replace NaN in centred rows, in place, by its expected value given the other cells.

    The model is x = W'y + noise, with W = `basis` (k, d), whose rows are about unit length,
    and y_j of the given variance. With o the observed cells and m the missing ones:

        (W_o W_o' + diag(noise / variances)) y = W_o x_o;    x_m = W_m' y
    """
    k, d = basis.shape
    for t in range(len(rows)):
        n_missing = 0
        for i in range(d):
            n_missing += rows[t, i] != rows[t, i]
        if n_missing == 0:
            continue
        factor, seen = np.empty((k + 1, k)), np.empty(d)
        for i in range(d):
            seen[i] = rows[t, i] == rows[t, i]
            rows[t, i] = rows[t, i] if seen[i] else 0.0
        for a in range(k):
            for b in range(a + 1):
                total = 0.0
                for i in range(d):
                    total += seen[i] * basis[a, i] * basis[b, i]
                factor[a, b] = total
            ridge = noise / variances[a] if noise < _MOST_RIDGE * variances[a] else _MOST_RIDGE
            factor[a, a] += ridge + _LEAST_RIDGE
            factor[k, a] = dot(basis[a], rows[t])
        cholesky(factor, k, _LEAST_RIDGE)
        cholesky_solve(factor, factor[k], k)
        for a in range(k):
            score = factor[k, a]
            for i in range(d):
                rows[t, i] += (1.0 - seen[i]) * score * basis[a, i]
