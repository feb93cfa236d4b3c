"""A normal distribution over windows, learned from and asked about rows with holes.

A window holds the d standardised sensors at each lag, oldest first, and is flattened to p cells.
v is a window less its mean, P its precision, and M its missing cells, which are NaN.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.core.solvers import cholesky, cholesky_invert, cholesky_solve, forward_substitute
from streampca.core.vectors import VECTOR_BYTES, lanes_of, load, total

_LAST_LANES = np.tri(VECTOR_BYTES // 8, k=-1)[:, ::-1].copy()  # row r ends in r ones
_LEAST_PIVOT = 1e-200
_SUSPECT = 16.0  # a squared residual beyond this, 4 sd, no longer helps to predict other sensors


@dataclass
class Moments:
    """The weighted mean and covariance of some windows."""

    mean: Floats
    covariance: Floats
    weight: float = 0.0
    squared_weights: float = 0.0

    def plus(
        self, windows: Floats, keep: float = 1.0, guess: tuple[Floats, Floats] | None = None
    ) -> "Moments":
        """With these windows added, after scaling earlier weights by `keep`.

        Missing cells need the mean and precision of a `guess`, which makes this a step of EM.
        """
        covariance, centred = self.covariance * (keep * self.weight), windows - self.mean
        sums = np.ones(len(windows)) @ centred
        if guess and np.isnan(sums).any():
            centred = windows - guess[0]
            _expectation_step(guess[1], centred, covariance)
            centred += guess[0] - self.mean
            sums = centred.sum(axis=0)
        weight = keep * self.weight + len(windows)
        shift = sums / weight
        covariance += centred.T @ centred
        covariance /= weight
        covariance -= shift[:, None] * shift
        squared_weights = keep**2 * self.squared_weights + len(windows)
        return Moments(self.mean + shift, covariance, weight, squared_weights)


def whitening(covariance: Floats) -> Floats:
    """The lower triangular W with W'W = covariance⁻¹."""
    factor, _ = lapack.dpotrf(covariance.T, lower=True)
    return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]


@kernel
def multiply(matrix: Floats, x: Floats, out: Floats) -> float:
    """out = matrix x, by four rows at a time to share loads. Returns its squared length."""
    n, last, lanes, rows, length = len(x), len(matrix) - 1, lanes_of(matrix), x[None], 0.0
    if n < lanes:
        for a in range(len(matrix)):
            out[a] = 0.0
            for i in range(n):
                out[a] += matrix[a, i] * x[i]
    else:  # the last vector overlaps the one before, and has zeros where it does
        end = load(rows, 0, n - lanes) * load(_LAST_LANES, n % lanes, 0)
        for a in range(0, len(matrix), 4):
            b, c, e = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            first, second = load(matrix, a, n - lanes) * end, load(matrix, b, n - lanes) * end
            third, fourth = load(matrix, c, n - lanes) * end, load(matrix, e, n - lanes) * end
            for i in range(0, n - lanes + 1, lanes):
                part = load(rows, 0, i)
                first += load(matrix, a, i) * part
                second += load(matrix, b, i) * part
                third += load(matrix, c, i) * part
                fourth += load(matrix, e, i) * part
            out[a], out[b], out[c], out[e] = (
                total(first),
                total(second),
                total(third),
                total(fourth),
            )
    for a in range(len(matrix)):
        length += out[a] * out[a]
    return length


@kernel
def _fill(precision: Floats, v: Floats) -> tuple[Ints, Floats]:
    """v_M <- -P_MM⁻¹ P_MO v_O, its expected value. Returns M and the Cholesky factor of P_MM."""
    missing, m = np.empty(len(v), np.int64), 0
    for i in range(len(v)):
        if np.isnan(v[i]):
            missing[m], v[i] = i, 0.0
            m += 1
    factor, x = np.empty((m, m)), np.zeros(m)
    for a in range(m):
        row, pull = precision[missing[a]], 0.0
        for i in range(len(v)):
            pull -= row[i] * v[i]
        x[a] = pull
        for b in range(a + 1):
            factor[a, b] = row[missing[b]]
    cholesky(factor, m, _LEAST_PIVOT)
    cholesky_solve(factor, x, m)
    for a in range(m):
        v[missing[a]] = x[a]
    return missing[:m], factor


@kernel
def _expectation_step(precision: Floats, windows: Floats, conditional_covariance: Floats) -> None:
    """Fill each window in place, and add up P_MM⁻¹, or a dead sensor would seem predictable."""
    for t in range(len(windows)):
        missing, factor = _fill(precision, windows[t])
        cholesky_invert(factor, len(missing))
        for a in range(len(missing)):
            for b in range(len(missing)):
                conditional_covariance[missing[a], missing[b]] += factor[a, b]


@kernel
def prediction_error(whitener: Floats, precision: Floats, v: Floats, errors: Floats) -> float:
    """The squared distance of the newest row from what the past predicts. Fills v in place.

    With W the last d rows of the whitening, `errors` = W v. Missing cells are marginalised: those
    of the past, N, were filled with the newest row's help, and that gain is paid back:

        distance = |W v|² + g' (P_NN - W_N' W_N)⁻¹ g,  where g = W_N' W v
    """
    d, n_missing = len(errors), 0
    for i in range(len(v)):
        n_missing += v[i] != v[i]
    if not n_missing:
        return multiply(whitener, v, errors)
    missing, factor = _fill(precision, v)
    distance, m = multiply(whitener, v, errors), 0
    while m < n_missing and missing[m] < len(v) - d:
        m += 1
    columns, gradient = np.empty((m, d)), np.empty(m)
    for a in range(m):
        for j in range(d):
            columns[a, j] = whitener[j, missing[a]]
    for a in range(m):
        multiply(columns[: a + 1], columns[a], gradient)
        for b in range(a + 1):
            factor[a, b] = precision[missing[a], missing[b]] - gradient[b]
    multiply(columns, errors, gradient)
    cholesky(factor, m, _LEAST_PIVOT)
    return distance + forward_substitute(factor, gradient, m)


@kernel
def diagnose(precision: Floats, z: Floats, most_suspects: int) -> tuple[Floats, float, float]:
    """Predict each sensor of a centred row from the others, less the missing and the suspect.

    A suspect is the sensor whose removal shortens the distance most, (Pz)_j² / P_jj, while that is
    large. Taking them out in turn keeps a fault from smearing onto its neighbours.

    Returns:
        A (3, d) array of the predictions, their variances, and each sensor's squared residual; the
        squared distance without the suspects; and ln det P_MM.
    """
    d, n_out = len(z), 0
    result, is_out = np.zeros((3, d)), np.zeros(d, np.bool_)
    seen, gradient, diagonal = np.empty(d), np.empty(d), np.empty(d)
    for j in range(d):
        is_out[j], diagonal[j] = np.isnan(z[j]), precision[j, j]
        seen[j] = 0.0 if is_out[j] else z[j]
        n_out += is_out[j]
    multiply(precision, seen, gradient)
    swept, rows = np.empty(n_out + most_suspects, np.int64), np.empty((n_out + most_suspects, d))
    log_determinant, distance, k = 0.0, 0.0, 0
    for j in range(d):
        if is_out[j]:
            swept[k] = j
            log_determinant += np.log(_sweep(precision, swept, rows, k, diagonal, gradient))
            k += 1
    while True:
        worst, largest = -1, _SUSPECT
        for j in range(d):
            if not is_out[j]:
                result[2, j] = gradient[j] ** 2 / max(diagonal[j], _LEAST_PIVOT)
                if result[2, j] > largest:
                    worst, largest = j, result[2, j]
        if worst < 0 or k == len(swept):
            break
        swept[k], is_out[worst] = worst, True
        _sweep(precision, swept, rows, k, diagonal, gradient)
        k += 1
    for j in range(d):
        result[1, j] = abs(diagonal[j]) if is_out[j] else 1 / max(diagonal[j], _LEAST_PIVOT)
        result[0, j] = seen[j] - gradient[j] * (1.0 if is_out[j] else result[1, j])
    for j in swept[n_out:k]:  # one that was suspected early may since have been explained
        result[2, j] = gradient[j] ** 2 / max(result[1, j], _LEAST_PIVOT)
    for j in range(d):
        distance += 0.0 if is_out[j] else seen[j] * gradient[j]
    return result, distance, log_determinant


@kernel
def _sweep(
    precision: Floats, swept: Ints, rows: Floats, k: int, diagonal: Floats, gradient: Floats
) -> float:
    """Goodnight's sweep, which marginalises sensor swept[k]. Returns the pivot.

    Of the swept matrix, only the diagonal and each pivot's row are worked out. For the swept
    sensors S, the diagonal is then that of -P_SS⁻¹, and the gradient is P_SS⁻¹ (Pz)_S.
    """
    j, row = swept[k], rows[k]
    for a in range(len(row)):
        row[a] = precision[j, a]
    for i in range(k):
        earlier = rows[i]
        ratio = earlier[j] / earlier[swept[i]]
        for a in range(len(row)):
            row[a] -= ratio * earlier[a]
        row[swept[i]] = ratio
    pivot = row[j] = max(row[j], _LEAST_PIVOT)
    inverse, own = 1 / pivot, gradient[j]
    for a in range(len(row)):
        gradient[a] -= row[a] * inverse * own
        diagonal[a] -= row[a] * inverse * row[a]
    diagonal[j], gradient[j] = -inverse, own * inverse
    return pivot
