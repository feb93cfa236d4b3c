"""Normal distributions over rows with missing cells.

v is a vector less its mean, P its precision, M its missing cells, which are NaN, and O the others.
A window holds the d sensors at each lag, oldest first, and is flattened to p cells.
"""

import numpy as np
from scipy.linalg import lapack

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import VECTOR_BYTES, inlined_kernel, kernel, lanes_of, load, total
from streampca.core.linalg import add_scaled, dot
from streampca.core.solvers import cholesky, cholesky_invert, cholesky_solve, forward_substitute

FAR = 4.0  # standard deviations at which a value is an outlier
_LEAST_PIVOT = 1e-200
_LAST_LANES = np.tri(VECTOR_BYTES // 8, k=-1)[:, ::-1].copy()  # row r ends in r ones


def whitening(covariance: Floats) -> Floats:
    """The lower triangular W with W'W = covariance⁻¹."""
    factor, _ = lapack.dpotrf(covariance.T, lower=True)
    return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]


def inverse(covariance: Floats) -> Floats:
    whitener = whitening(covariance)
    return whitener.T @ whitener


@kernel
def transform(matrix: Floats, x: Floats, out: Floats) -> None:
    """out = matrix x. Four rows share each load of x, which `dot` row by row cannot do."""
    n, lanes, row = len(x), lanes_of(matrix), x[None]
    n_rows = len(matrix) - len(matrix) % 4 if n >= lanes else 0
    for a in range(0, n_rows, 4):  # the last vector overlaps the one before, with zeros there
        end = load(row, 0, n - lanes) * load(_LAST_LANES, n % lanes, 0)
        p, q = load(matrix, a, n - lanes) * end, load(matrix, a + 1, n - lanes) * end
        r, s = load(matrix, a + 2, n - lanes) * end, load(matrix, a + 3, n - lanes) * end
        for i in range(0, n - lanes + 1, lanes):
            part = load(row, 0, i)
            p, q = p + load(matrix, a, i) * part, q + load(matrix, a + 1, i) * part
            r, s = r + load(matrix, a + 2, i) * part, s + load(matrix, a + 3, i) * part
        out[a], out[a + 1], out[a + 2], out[a + 3] = total(p), total(q), total(r), total(s)
    for a in range(n_rows, len(matrix)):
        out[a] = dot(x, matrix[a])


@inlined_kernel
def count_missing(v: Floats) -> int:
    count = 0
    for i in range(len(v)):
        count += v[i] != v[i]
    return count


@kernel
def fill(precision: Floats, v: Floats) -> tuple[Ints, Floats]:
    """v_M <- -P_MM⁻¹ P_MO v_O, its expected value. Returns M and the Cholesky factor of P_MM."""
    missing, m = np.empty(len(v), np.int64), 0
    for i in range(len(v)):
        if np.isnan(v[i]):
            missing[m], v[i] = i, 0.0
            m += 1
    factor, x = np.empty((m, m)), np.empty(m)
    for a in range(m):
        x[a] = -dot(v, precision[missing[a]])
        for b in range(a + 1):
            factor[a, b] = precision[missing[a], missing[b]]
    cholesky(factor, m, _LEAST_PIVOT)
    cholesky_solve(factor, x, m)
    for a in range(m):
        v[missing[a]] = x[a]
    return missing[:m], factor


@kernel
def expectation_step(precision: Floats, rows: Floats, conditional_covariance: Floats) -> None:
    """Fill each row in place, and add up P_MM⁻¹, or a dead sensor would seem predictable."""
    for t in range(len(rows)):
        if count_missing(rows[t]):
            missing, factor = fill(precision, rows[t])
            cholesky_invert(factor, len(missing))
            for a in range(len(missing)):
                for b in range(len(missing)):
                    conditional_covariance[missing[a], missing[b]] += factor[a, b]


@kernel
def nearest(z: Floats, precision: Floats, centers: Floats, pulls: Floats) -> int:
    """The centre c with the least Mahalanobis distance from z. `pulls` holds each P c.

    Once z is filled, the distance over the observed cells is, but for a constant,

        (c - 2 z)' P c - g' P_MM⁻¹ g,  where g = (P c)_M
    """
    if len(centers) == 1:
        return 0
    best, least, m = 0, np.inf, count_missing(z)
    if m:
        z, gradient = z.copy(), np.empty(m)
        missing, factor = fill(precision, z)
    for k in range(len(centers)):
        distance = 0.0
        for j in range(len(z)):
            distance += (centers[k, j] - 2 * z[j]) * pulls[k, j]
        if m:
            for a in range(m):
                gradient[a] = pulls[k, missing[a]]
            distance -= forward_substitute(factor, gradient, m)
        if distance < least:
            best, least = k, distance
    return best


@kernel
def prediction_error(whitener: Floats, precision: Floats, v: Floats, errors: Floats) -> float:
    """The squared distance of a window's newest row from what its past predicts. Fills v.

    With W the last d rows of the whitening, `errors` = W v. Missing cells are marginalised: those
    of the past, N, were filled with the newest row's help, and that gain is paid back:

        distance = |W v|² + g' (P_NN - W_N' W_N)⁻¹ g,  where g = W_N' W v
    """
    if not count_missing(v):
        transform(whitener, v, errors)
        return dot(errors, errors)
    missing, factor = fill(precision, v)
    transform(whitener, v, errors)
    d, m = len(errors), 0
    while m < len(missing) and missing[m] < len(v) - d:
        m += 1
    columns, gradient = np.empty((m, d)), np.empty(m)
    for a in range(m):
        for j in range(d):
            columns[a, j] = whitener[j, missing[a]]
        for b in range(a + 1):
            factor[a, b] = precision[missing[a], missing[b]] - dot(columns[a], columns[b])
    transform(columns, errors, gradient)
    cholesky(factor, m, _LEAST_PIVOT)
    return dot(errors, errors) + forward_substitute(factor, gradient, m)


@kernel
def diagnose(precision: Floats, v: Floats, most_suspects: int) -> tuple[Floats, float]:
    """Predict each sensor of a row from the others, less the missing and the suspect.

    A suspect is the sensor whose removal shortens the distance most, (Pv)_j² / P_jj, while that is
    large. Taking them out in turn keeps a fault from smearing onto its neighbours. Each is taken
    out by Goodnight's sweep, of which only the diagonal and the pivots' rows are worked out.

    Returns:
        A (3, d) array of the predictions, their variances, and each sensor's squared residual; and
        the squared distance without the suspects.
    """
    d, most = len(v), count_missing(v) + min(most_suspects, len(v) - 1)
    result, is_out, seen = np.zeros((3, d)), np.zeros(d, np.bool_), v.copy()
    gradient, diagonal = np.empty(d), np.empty(d)
    swept, rows = np.empty(most, np.int64), np.empty((most, d))
    for j in range(d):
        seen[j], diagonal[j] = 0.0 if np.isnan(v[j]) else v[j], precision[j, j]
    transform(precision, seen, gradient)
    for k in range(most):
        j, largest = -1, FAR**2
        for i in range(d):
            square = np.inf if np.isnan(v[i]) else gradient[i] ** 2 / diagonal[i]
            if square > largest and not is_out[i]:
                j, largest = i, square
        if j < 0:
            break
        row, swept[k], is_out[j], own = rows[k], j, True, gradient[j]
        row[:] = precision[j]
        for i in range(k):
            ratio = rows[i, j] / rows[i, swept[i]]
            add_scaled(row, -ratio, rows[i])
            row[swept[i]] = ratio
        row[j] = max(row[j], _LEAST_PIVOT)
        reciprocal = 1 / row[j]
        for i in range(d):
            gradient[i] -= row[i] * reciprocal * own
            diagonal[i] -= row[i] * reciprocal * row[i]
        diagonal[j], gradient[j] = -reciprocal, own * reciprocal
    distance = 0.0
    for j in range(d):
        variance = abs(diagonal[j]) if is_out[j] else 1 / max(diagonal[j], _LEAST_PIVOT)
        error = gradient[j] * (1.0 if is_out[j] else variance)
        result[0, j], result[1, j] = seen[j] - error, variance
        result[2, j] = 0.0 if np.isnan(v[j]) else error * error / variance
        distance += 0.0 if is_out[j] else seen[j] * gradient[j]
    return result, distance
