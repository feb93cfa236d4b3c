"""Kernels on a Gaussian with precision P, where NaN cells are marginalised.

A window holds the d sensors at each lag, oldest first. v is the window less its mean, flattened,
and M and O are its missing and its observed cells.
"""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel


@kernel
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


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
        x[a] = -_dot(row, v)
        for b in range(a + 1):
            factor[a, b] = row[missing[b]]
    _cholesky(factor, m)
    _forward(factor, x, m)
    _backward(factor, x)
    for a in range(m):
        v[missing[a]] = x[a]
    return missing, factor


@kernel
def _centre(window: Floats, mean: Floats, v: Floats) -> bool:
    """v = window - mean, flattened, as far as v reaches. Returns whether a cell is missing."""
    cells = window.ravel()
    n_missing = 0
    for i in range(len(v)):
        v[i] = cells[i] - mean[i]
        n_missing += v[i] != v[i]
    return n_missing > 0


@kernel
def complete(precision: Floats, mean: Floats, window: Floats, out: Floats) -> None:
    """out[0] = v, the first cells of window - mean with those missing filled, and out[1] = P v.

    P v is then 0 on M, and v'Pv is the distance of the observed cells alone.
    """
    v = out[0]
    if _centre(window, mean, v):
        _fill(precision, v)
    for a in range(len(v)):
        out[1, a] = _dot(precision[a], v)


@kernel
def prediction_error(
    precision: Floats,
    past_precision: Floats,
    mean: Floats,
    unit: Floats,
    window: Floats,
    pushes: Floats,
) -> tuple[float, int]:
    """The distance of the newest row from what the past u predicts, and the cells observed.

    With Q the precision of u alone, D = v'Pv - u'Qu. `pushes` (d,) gets half of D's derivative
    by a shift of each sensor at every lag, in steps of `unit`.
    """
    depth, d = window.shape
    whole, past = np.empty((2, depth * d)), np.empty((2, (depth - 1) * d))
    complete(precision, mean, window, whole)
    complete(past_precision, mean, window, past)
    distance, n_cells = 0.0, 0
    for j in range(d):
        slope = 0.0
        for lag in range(depth):
            i = lag * d + j
            n_cells += not np.isnan(window[lag, j])
            distance += whole[0, i] * whole[1, i]
            slope += whole[1, i]
            if lag < depth - 1:
                distance -= past[0, i] * past[1, i]
                slope -= past[1, i]
        pushes[j] = slope * unit[j]
    return max(distance, 0.0), n_cells


@kernel
def add_sensor_distances(
    precision: Floats, mean: Floats, window: Floats, distances: Floats
) -> None:
    """How far v'Pv would fall if a sensor's observed cells J were missing too.

        distance_j = (Pv)_J' (P_JJ - P_JM P_MM^-1 P_MJ)^-1 (Pv)_J

    With no lags and nothing missing this is (Pv)_j^2 / P_jj. It is 0 for a sensor that the
    newest row lacks. The results are added to `distances`.
    """
    depth, d = window.shape
    v = np.empty(depth * d)
    _centre(window, mean, v)
    missing, factor = _fill(precision, v)
    m = len(missing)
    cells, x = np.empty(depth, np.int64), np.empty(depth)
    block, coupling = np.empty((depth, depth)), np.empty((depth, m))
    for j in range(d):
        if np.isnan(window[-1, j]):
            continue
        size = 0
        for lag in range(depth):
            if np.isnan(window[lag, j]):
                continue
            i = cells[size] = lag * d + j
            x[size] = _dot(precision[i], v)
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
        distances[j] += _forward(block, x, size)


@kernel
def expect(precision: Floats, rows: Floats, doubt: Floats) -> None:
    """The E step of EM: fill each row in place, and add its P_MM^-1 to `doubt`_MM.

    Without that term a dead sensor would come to look perfectly predictable.
    """
    for t in range(len(rows)):
        if not np.isnan(_dot(rows[t], rows[t])):
            continue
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
