"""The expectation step for missing cells: their mean and covariance, given a row's other cells."""

import numpy as np
from scipy.linalg import lapack

from streampca.core.arrays import TINY, Floats, Ints
from streampca.core.jit import kernel
from streampca.core.linalg import cholesky, cholesky_invert, dot
from streampca.scatter.covariance.matrix import Covariance, mirror

# Ridges, as shares of a feature's variance.
_LEAST_RIDGE, _MOST_RIDGE = 1e-6, 0.1


def filling_ridge(n_predictors: int, count: float) -> float:
    """With few rows for each predictor, a regression without a ridge would fit noise."""
    return min(_LEAST_RIDGE + _MOST_RIDGE * (n_predictors / count) ** 2, _MOST_RIDGE)


def inverted(matrix: Floats) -> Floats:
    """The inverse of a covariance plus a ridge: by Cholesky, unless rounding forbids that."""
    factor, failed = lapack.dpotrf(matrix.T, clean=0)
    if failed:
        return np.linalg.inv(matrix)
    mirror(inverse := lapack.dpotri(factor, overwrite_c=1)[0].T)
    return inverse


def fill_exactly(
    rows: Floats, weights: Floats, model: Covariance, ridge: float
) -> tuple[Floats, Covariance]:
    """Fill NaN in centred, standardised rows from a Gaussian with the covariance C + ridge I.

    Returns the filled rows, and the weighted sum of the filled cells' covariances. With P the
    inverse of that matrix, o a row's observed cells and m its missing ones:

        x_m = -P_mm^-1 P_mo x_o = C_mo C_oo^-1 x_o;    V = P_mm^-1 = C_mm - C_mo C_oo^-1 C_om

    Each row takes the form that inverts the smaller matrix.
    """
    width = rows.shape[1]
    missing = np.isnan(rows)
    known = np.where(missing, 0.0, rows)
    covariance = model.to_array(ridge)
    estimates, uncertainty = np.zeros(rows.shape), np.zeros((width, width))
    is_sparse = 2 * missing.sum(axis=1) > width
    if not is_sparse.all():
        precision, full = inverted(covariance), ~is_sparse
        products, weight = known[full] @ precision, weights[full]
        estimates[full] = -_solve_each(precision, missing[full], products, weight, uncertainty)
    if is_sparse.any():
        explained, weight = np.zeros((width, width)), weights[is_sparse]
        products = _solve_each(covariance, ~missing[is_sparse], known[is_sparse], weight, explained)
        estimates[is_sparse] = products @ covariance
        uncertainty += weight.sum() * covariance - covariance @ explained @ covariance
    uncertainty = (uncertainty + uncertainty.T) / 2 - np.diag(ridge * (weights @ missing))
    is_filled = missing.any(axis=0)
    uncertainty *= np.outer(is_filled, is_filled)
    np.fill_diagonal(uncertainty, np.maximum(uncertainty.diagonal(), 0.0))
    return np.where(missing, estimates, rows), Covariance.of_matrix(uncertainty)


def fill_from_directions(
    rows: Floats, weights: Floats, model: Covariance, ridge: float
) -> tuple[Floats, Covariance]:
    """As `fill_exactly`, for C = F'F + diag(psi), keeping only the diagonal of each V.

    S = (I + F_o diag(psi_o + ridge)^-1 F_o')^-1;    x_m = F_m' S F_o (x_o / (psi_o + ridge))
    V = F_m' S F_m + diag(psi_m)
    """
    filled, noise, uncertainty = rows.copy(), model.leftover + ridge, np.zeros(rows.shape[1])
    loadings = loadings_of(model.rows, noise)
    fill_by_loadings(filled, weights, loadings, noise, model.leftover, uncertainty)
    return filled, Covariance(rows[:0], np.maximum(uncertainty, 0.0))


def loadings_of(directions: Floats, noise: Floats) -> Floats:
    """E = F diag(noise)^-1/2, and to its right I + E E'."""
    loadings = directions / np.sqrt(noise)
    gram = np.eye(len(loadings)) + loadings @ loadings.T
    return np.ascontiguousarray(np.hstack([loadings, gram]))


@kernel
def fill_by_loadings(
    rows: Floats,
    weights: Floats,
    loadings: Floats,
    noise: Floats,
    leftover: Floats,
    uncertainty: Floats,
) -> None:
    """`fill_from_directions` in place. The rows' weighted variances are added to `uncertainty`."""
    rank, d = len(loadings), len(noise)
    known, is_missing, products = np.empty(d), np.zeros(d, np.bool_), np.empty(rank)
    cells, gains, variances = np.empty(0, np.int64), np.empty((rank, 0)), np.empty(0)
    for t in range(len(rows)):
        n_changed = 0
        for i in range(d):
            is_absent = rows[t, i] != rows[t, i]
            n_changed += is_absent != is_missing[i]
            is_missing[i] = is_absent
            known[i] = 0.0 if is_absent else rows[t, i] / np.sqrt(noise[i])
        if n_changed:  # a dead sensor repeats its pattern
            cells = np.nonzero(is_missing)[0]
            absent, variances = np.empty((rank, len(cells))), np.zeros(len(cells))
            for a in range(rank):
                for c in range(len(cells)):
                    absent[a, c] = loadings[a, cells[c]]
            inverse = absent @ absent.T
            for a in range(rank):
                for b in range(a + 1):
                    inverse[a, b] = loadings[a, d + b] - inverse[a, b]
            cholesky(inverse, rank, TINY)
            cholesky_invert(inverse, rank)
            gains = inverse @ absent
            for a in range(rank):
                for c in range(len(cells)):
                    variances[c] += gains[a, c] * absent[a, c]
        for a in range(rank if len(cells) else 0):
            products[a] = dot(known, loadings[a])
        for c, cell in enumerate(cells):
            rows[t, cell] = np.sqrt(noise[cell]) * dot(products, gains[:, c])
            uncertainty[cell] += weights[t] * (noise[cell] * variances[c] + leftover[cell])


@kernel
def fill_by_precision(
    row: Floats, precision: Floats, ridges: Floats, weight: float, uncertainty: Floats
) -> None:
    """`fill_exactly` for one row, in place. Its weighted covariance is added to `uncertainty`."""
    cells, size = np.empty(len(row), np.int64), 0
    for i in range(len(row)):
        if row[i] != row[i]:
            cells[size], row[i], size = i, 0.0, size + 1
    inverse = np.empty((size + 1, size))
    products = inverse[size]
    invert_block(precision, cells, size, inverse)
    for a in range(size):
        products[a] = dot(precision[cells[a]], row)
    for a in range(size):
        row[cells[a]] = -dot(inverse[a], products)
        inverse[a, a] -= ridges[cells[a]]
        for b in range(size):
            uncertainty[cells[a], cells[b]] += weight * inverse[a, b]


@kernel
def _solve_each(
    matrix: Floats, chosen: np.ndarray, rights: Floats, weights: Floats, total: Floats
) -> Floats:
    """For row t's chosen cells s: solution_s = M_ss^-1 right_s, and total_ss += w_t M_ss^-1."""
    n, d = chosen.shape
    solutions, inverse, right = np.zeros((n, d)), np.empty((d, d)), np.empty(d)
    first, weight = 0, 0.0
    for last in range(n):
        weight += weights[last]
        if last + 1 < n and np.array_equal(chosen[last], chosen[last + 1]):
            continue  # a dead sensor repeats its pattern
        cells = np.nonzero(chosen[last])[0]
        invert_block(matrix, cells, len(cells), inverse)
        for t in range(first, last + 1):
            for a in range(len(cells)):
                right[a] = rights[t, cells[a]]
            for a in range(len(cells)):
                solutions[t, cells[a]] = dot(inverse[a, : len(cells)], right)
        for a in range(len(cells)):
            for b in range(len(cells)):
                total[cells[a], cells[b]] += weight * inverse[a, b]
        first, weight = last + 1, 0.0
    return solutions


@kernel
def invert_block(matrix: Floats, cells: Ints, size: int, inverse: Floats) -> None:
    """Put in the corner of `inverse` that of the rows and columns that `cells[:size]` name."""
    for a in range(size):
        for b in range(a + 1):
            inverse[a, b] = matrix[cells[a], cells[b]]
    cholesky(inverse, size, TINY)
    cholesky_invert(inverse, size)
