"""Leading eigenpairs by block Lanczos with thick restarts (Wu and Simon 2000).

ARPACK multiplies one vector at a time. A sparse product with eight costs little more than with one.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr

from streampca.core.arrays import Floats

BLOCK = 8
_SPARE = 2 * BLOCK  # Ritz vectors kept at a restart beyond those wanted
_FEWEST_NEW = 12 * BLOCK  # vectors added between restarts
_ROUNDING = 1e-15
_CONVERGED = 1e-9  # a residual, as a share of its eigenvalue
# Where eigenvalues are nearly tied, their vectors settle slowly and hardly matter. So after this
# many products it is enough that a restart adds less than _SETTLED to the sum of the eigenvalues.
_FEWEST_PRODUCTS, _SETTLED = 400, 1e-3


def leading(
    apply: Callable[[Floats], Floats], size: int, count: int, least_share: float
) -> tuple[Floats, Floats]:
    """Up to `count` largest eigenvalues, down to `least_share` of the first, and their vectors.

    `apply` multiplies columns by a positive semidefinite matrix. The vectors are columns too.
    """
    n_kept = count + _SPARE
    capacity = n_kept + max(_FEWEST_NEW, count)
    if size <= capacity + 2 * BLOCK:
        columns = np.array_split(np.eye(size), -(-size // BLOCK), axis=1)
        values, vectors = np.linalg.eigh(np.hstack([apply(part) for part in columns]))
        n_wanted = _n_wanted(values[::-1], count, least_share)
        return values[::-1][:n_wanted], vectors[:, ::-1][:, :n_wanted]

    basis, projected = np.empty((capacity, size)), np.zeros((capacity, capacity))
    rng = np.random.default_rng(0)
    block = _orthonormal(rng.normal(size=(BLOCK, size)))
    n = n_products = 0
    last_sum = 0.0
    while True:
        while n + BLOCK <= capacity:
            basis[n : n + BLOCK], n, n_products = block, n + BLOCK, n_products + BLOCK
            residuals = np.ascontiguousarray(apply(block.T).T)
            overlaps = projected[n - BLOCK : n, :n] = residuals @ basis[:n].T
            residuals -= overlaps @ basis[:n]
            # Once the basis is invariant, noise at the level of rounding brings new directions.
            noise = _ROUNDING * projected.diagonal().max() / np.sqrt(size)
            block = _orthonormal(residuals + rng.uniform(-noise, noise, residuals.shape))
            block = _outside(block, basis[:n])
        values, mixtures = np.linalg.eigh(projected[:n, :n])
        values, mixtures = values[::-1][:n_kept], mixtures[:, ::-1][:, :n_kept]
        n_wanted = _n_wanted(values, count, least_share)
        errors = np.linalg.norm(block @ residuals.T @ mixtures[-BLOCK:, :n_wanted], axis=0)
        total = values[:n_wanted].sum()
        is_settled = n_products >= _FEWEST_PRODUCTS and total - last_sum < _SETTLED * total
        if is_settled or (errors <= _CONVERGED * values[:n_wanted]).all():
            return values[:n_wanted], basis[:n].T @ mixtures[:, :n_wanted]
        basis[:n_kept] = np.ascontiguousarray(mixtures.T) @ basis[:n]
        projected[:n_kept, :n_kept], n, last_sum = np.diag(values), n_kept, total


def _n_wanted(values: Floats, count: int, least_share: float) -> int:
    return int(np.count_nonzero(values[:count] > max(least_share * values[0], 0.0)))


def _outside(block: Floats, basis: Floats) -> Floats:
    """Orthonormal rows, made orthogonal to the basis: again, if much of them cancelled."""
    while True:
        overlaps = block @ basis.T
        block = _orthonormal(block - overlaps @ basis)
        if not np.linalg.norm(overlaps) > 0.5:
            return block


def _orthonormal(rows: Floats) -> Floats:
    return qr(rows.T, mode="economic", check_finite=False)[0].T
