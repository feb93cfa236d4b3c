"""Fill missing cells from a subspace."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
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
    seen = np.empty(d)
    factor = np.empty((k, k))
    y = np.empty(k)
    for t in range(len(rows)):
        x = rows[t]
        n_missing = 0
        for i in range(d):
            n_missing += x[i] != x[i]
        if n_missing == 0:
            continue
        for i in range(d):
            seen[i] = x[i] == x[i]
            x[i] = x[i] if x[i] == x[i] else 0.0
        for a in range(k):
            for b in range(a + 1):
                total = 0.0
                for i in range(d):
                    total += seen[i] * basis[a, i] * basis[b, i]
                factor[a, b] = total
            ridge = min(noise / variances[a], _MOST_RIDGE) if variances[a] > 0 else _MOST_RIDGE
            factor[a, a] += ridge + _LEAST_RIDGE
            total = 0.0
            for i in range(d):
                total += basis[a, i] * x[i]
            y[a] = total
        cholesky(factor, k, _LEAST_RIDGE)
        cholesky_solve(factor, y, k)
        for a in range(k):
            for i in range(d):
                x[i] += (1.0 - seen[i]) * y[a] * basis[a, i]
