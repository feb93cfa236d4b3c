"""Kernels on a zero-mean Gaussian with precision P, where NaN cells are marginalised.

A vector v holds the d sensors at each lag in turn, oldest first. M is its set of missing cells.
"""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel


@kernel
def _cholesky(matrix: Floats, size: int) -> None:
    """Overwrite the leading lower triangle with F, where F F' = matrix."""
    for a in range(size):
        for b in range(a + 1):
            total = matrix[a, b]
            for c in range(b):
                total -= matrix[a, c] * matrix[b, c]
            if b < a:
                matrix[a, b] = total / matrix[b, b]
            else:  # rounding must not make a pivot vanish
                matrix[a, a] = np.sqrt(max(total, 1e-12 * abs(matrix[a, a]) + 1e-30))


@kernel
def _forward(factor: Floats, x: Floats, size: int) -> float:
    """x <- F^-1 x. Returns its squared length."""
    length = 0.0
    for a in range(size):
        total = x[a]
        for c in range(a):
            total -= factor[a, c] * x[c]
        x[a] = total / factor[a, a]
        length += x[a] * x[a]
    return length


@kernel
def _backward(factor: Floats, x: Floats) -> None:
    """x <- F'^-1 x."""
    for a in range(len(x) - 1, -1, -1):
        solved = x[a] = x[a] / factor[a, a]
        for c in range(a):
            x[c] -= factor[a, c] * solved


@kernel
def _fill(precision: Floats, v: Floats) -> tuple[Ints, Floats]:
    """v_M <- -P_MM^-1 P_MO v_O, its expected value. Returns M and the Cholesky factor of P_MM."""
    m = 0
    for i in range(len(v)):
        m += v[i] != v[i]
    missing, factor, x = np.empty(m, np.int64), np.empty((m, m)), np.empty(m)
    m = 0
    for i in range(len(v)):
        if v[i] != v[i]:
            missing[m], v[i] = i, 0.0
            m += 1
    for a in range(m):
        row = precision[missing[a]]
        total = 0.0
        for i in range(len(v)):
            total -= row[i] * v[i]
        x[a] = total
        for b in range(a + 1):
            factor[a, b] = row[missing[b]]
    _cholesky(factor, m)
    _forward(factor, x, m)
    _backward(factor, x)
    for a in range(m):
        v[missing[a]] = x[a]
    return missing, factor


@kernel
def _pull(precision: Floats, v: Floats) -> Floats:
    """P v. Once v is filled, this is 0 on M, and v'Pv is the observed cells' own distance."""
    pull = np.empty(len(v))
    for a in range(len(v)):
        total = 0.0
        for i in range(len(v)):
            total += precision[a, i] * v[i]
        pull[a] = total
    return pull


@kernel
def complete(precision: Floats, v: Floats) -> Floats:
    """Fill v in place, and return P v."""
    _fill(precision, v)
    return _pull(precision, v)


@kernel
def prediction_error(
    precision: Floats, past_precision: Floats, v: Floats, slope: Floats
) -> tuple[float, int]:
    """The distance of the newest row from what the past u predicts, and the cells observed.

    With Q the precision of u alone, D = v'Pv - u'Qu. `slope` (d,) gets half of D's derivative
    by a shift of each sensor at every lag. v is overwritten.
    """
    d = len(slope)
    past = v[: len(v) - d].copy()
    missing, _ = _fill(precision, v)
    pull, past_pull = _pull(precision, v), complete(past_precision, past)
    distance = 0.0
    for j in range(d):
        slope[j] = 0.0
        for i in range(j, len(v), d):
            distance += v[i] * pull[i]
            slope[j] += pull[i]
        for i in range(j, len(past), d):
            distance -= past[i] * past_pull[i]
            slope[j] -= past_pull[i]
    return max(distance, 0.0), len(v) - len(missing)


@kernel
def sensor_distances(precision: Floats, v: Floats, distances: Floats) -> None:
    """How far v'Pv would fall if a sensor's observed cells J were missing too.

        distance_j = (Pv)_J' (P_JJ - P_JM P_MM^-1 P_MJ)^-1 (Pv)_J

    With no lags and nothing missing this is (Pv)_j^2 / P_jj. It is 0 for a sensor that the
    newest row lacks. v is overwritten.
    """
    d = len(distances)
    depth = len(v) // d
    given = v.copy()
    missing, factor = _fill(precision, v)
    pull = _pull(precision, v)
    m = len(missing)
    cells, x = np.empty(depth, np.int64), np.empty(depth)
    block, coupling = np.empty((depth, depth)), np.empty((depth, m))
    for j in range(d):
        distances[j] = 0.0
        if np.isnan(given[len(v) - d + j]):
            continue
        size = 0
        for i in range(j, len(v), d):
            if np.isnan(given[i]):
                continue
            cells[size], x[size] = i, pull[i]
            for c in range(m):
                coupling[size, c] = precision[i, missing[c]]
            _forward(factor, coupling[size], m)
            for b in range(size + 1):
                total = precision[i, cells[b]]
                for c in range(m):
                    total -= coupling[size, c] * coupling[b, c]
                block[size, b] = total
            size += 1
        _cholesky(block, size)
        distances[j] = _forward(block, x, size)


@kernel
def expect(precision: Floats, rows: Floats, doubt: Floats) -> None:
    """The E step of EM: fill each row in place, and add its P_MM^-1 to `doubt`_MM.

    Without that term a dead sensor would come to look perfectly predictable.
    """
    for t in range(len(rows)):
        missing, factor = _fill(precision, rows[t])
        m = len(missing)
        column = np.empty(m)
        for a in range(m):
            for b in range(m):
                column[b] = a == b
            _forward(factor, column, m)
            _backward(factor, column)
            for b in range(m):
                doubt[missing[a], missing[b]] += column[b]
