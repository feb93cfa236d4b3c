"""Kernels that measure a row with missing cells against the baseline.

v is a vector less its mean, P its precision, M its missing cells, which are NaN, and O the others.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from streampca.core.arrays import TINY, Floats, Ints
from streampca.core.jit import inlined_kernel, kernel
from streampca.core.linalg import cholesky, cholesky_invert, cholesky_solve, dot, forward_substitute
from streampca.monitor.schema import Table

BAND, FAR = 3.0, 4.0  # standard deviations at which a value is unusual, and an outlier
RIDGE = 0.002  # share of each variance that is added to it, so that derived tags do no harm
# A row's residuals: from the nearest centre, filled and times its trust; from what the other
# sensors imply, in standard deviations; that trust; and the whole window's evidence of a bias.
PLAIN, CONDITIONAL, TRUST, EVIDENCE = range(4)
_LEAST_DISTANCE = 0.05  # for each sensor, so that an exact row does not drag a log far down


class Scorer(NamedTuple):
    """What kernels need of the baseline: seven of its own arrays, and what is derived."""

    summary: Table
    sensors: Table
    centers: Floats
    trusts: Floats
    modes: Ints
    axes: Floats
    variances: Floats
    units: Floats  # (3, d) each sensor's origin, 1 over its scale, and its farthest value
    spreads: Floats  # (2, d) standard deviations about a centre: alone, and given the others
    precision: Floats  # (d, d) of a row about its centre
    pulls: Floats  # (k, d) the precision times each centre
    whitener: Floats  # (d, p) turns a window into its newest row's whitened prediction errors
    bias_gain: Floats  # (d, d) turns those into each sensor's evidence of a lasting bias
    window_precision: Floats  # (p, p)


def whitening(covariance: Floats) -> Floats:
    """The lower triangular W with W'W = covariance⁻¹."""
    return lapack.dtrtri(lapack.dpotrf(covariance.T, lower=True)[0], lower=True)[0]


def inverse(covariance: Floats) -> Floats:
    whitener = whitening(covariance)
    return whitener.T @ whitener


@inlined_kernel
def clip(x: float, bound: float) -> float:
    """NaN stays NaN."""
    return bound if x > bound else -bound if x < -bound else x


@inlined_kernel
def beside(degrees: float, near: float) -> float:
    """The same angle, within half a turn of another."""
    return degrees - 360 * np.rint((degrees - near) / 360)


@kernel
def transform(matrix: Floats, x: Floats, out: Floats) -> None:
    for a in range(len(matrix)):
        out[a] = dot(x, matrix[a])


@kernel
def standardise(windows: Floats, sensors: Table, units: Floats, cells: Floats) -> None:
    """cells = (windows - origin) / scale, both (n, depth, d); 0 for a sensor that is not watched.

    The newest angle is unwrapped about its origin, and each earlier one beside the next.
    """
    n, depth, d = windows.shape
    for t in range(n):
        window, z = windows[t], cells[t]
        for lag in range(depth):
            for j in range(d):
                z[lag, j] = clip((window[lag, j] - units[0, j]) * units[1, j], units[2, j])
        for j in range(d):
            sensor, anchor = sensors[j], sensors[j]["anchor"] - 1
            if sensor["watched"] and not sensor["angle"]:
                continue
            near = z[-1, anchor] / units[1, anchor] if anchor >= 0 else 0.0
            for lag in range(depth - 1, -1, -1):
                x = window[lag, j] - units[0, j] if sensor["watched"] else 0.0
                if sensor["watched"] and not np.isnan(x):
                    x = near = beside(x, 0.0 if np.isnan(near) else near)
                z[lag, j] = clip(x * units[1, j], units[2, j])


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
    cholesky(factor, m, TINY)
    cholesky_solve(factor, x, m)
    for a in range(m):
        v[missing[a]] = x[a]
    return missing[:m], factor


@kernel
def expectation_step(precision: Floats, rows: Floats, conditional_covariance: Floats) -> None:
    """Fill each row in place, and add up P_MM⁻¹, or a dead sensor would seem predictable."""
    for t in range(len(rows)):
        missing, factor = fill(precision, rows[t])
        cholesky_invert(factor, len(missing))
        for a in range(len(missing)):
            for b in range(len(missing)):
                conditional_covariance[missing[a], missing[b]] += factor[a, b]


@kernel
def nearest(rows: Floats, precision: Floats, centers: Floats, pulls: Floats) -> Ints:
    """For each row z, the centre c at the least Mahalanobis distance. `pulls` holds each P c.

    Once z is filled, the distance over the observed cells is, but for a constant,

        (c - 2 z)' P c - g' P_MM⁻¹ g,  where g = (P c)_M
    """
    found = np.zeros(len(rows), np.int64)
    for t in range(len(rows) if len(centers) > 1 else 0):
        z, gradient, least = rows[t].copy(), np.empty(len(precision)), np.inf
        missing, factor = fill(precision, z)
        for k in range(len(centers)):
            for a in range(len(missing)):
                gradient[a] = pulls[k, missing[a]]
            distance = dot(centers[k], pulls[k]) - 2 * dot(z, pulls[k])
            distance -= forward_substitute(factor, gradient, len(missing))
            if distance < least:
                found[t], least = k, distance
    return found


@kernel
def _log_distance(distance: float, z: Floats, sensors: Table) -> float:
    """The log of a squared distance for each sensor, with the same spread however many are seen.

    ln(chi² / k) has about the mean -1 / k and the variance 2 / k.
    """
    k = n_varying = 0
    for j in range(len(z)):
        n_varying += sensors[j]["varies"]
        k += sensors[j]["varies"] & (z[j] == z[j])
    k, n_varying = max(k, 1), max(n_varying, 1)
    return (np.log(max(distance, 0.0) / k + _LEAST_DISTANCE) + 1 / k) * np.sqrt(k / n_varying)


@kernel
def locate(model: Scorer, z: Floats, widening: Floats, residuals: Floats) -> tuple[int, float]:
    """The nearest centre, and the log of the Mahalanobis distance from it. Writes the residuals."""
    k = nearest(z.reshape((1, -1)), model.precision, model.centers, model.pulls)[0]
    plain, conditional, trust = residuals[PLAIN], residuals[CONDITIONAL], residuals[TRUST]
    for j in range(len(z)):
        trust[j] = model.trusts[k, j] * widening[j]
        plain[j] = (z[j] - model.centers[k, j]) * trust[j]
    if np.isnan(dot(plain, plain)):
        fill(model.precision, plain)
    transform(model.precision, plain, conditional)
    distance = dot(plain, conditional)
    for j in range(len(z)):
        conditional[j] *= model.spreads[1, j]
    return k, _log_distance(distance, z, model.sensors)


@kernel
def surprise(model: Scorer, z: Floats, cells: Floats, center: Floats, residuals: Floats) -> float:
    """The log of a window's prediction error. Centres and fills it, and writes the evidence.

    A missing past is filled with the newest row's help, so it can only make the error smaller.
    """
    d, errors, trust = len(z), np.empty(len(z)), residuals[TRUST]
    for first in range(0, len(cells), d):
        row = cells[first : first + d]
        for j in range(d):
            row[j] = (row[j] - center[j]) * trust[j]
    if np.isnan(dot(cells, cells)):
        fill(model.window_precision, cells)
    transform(model.whitener, cells, errors)
    transform(model.bias_gain, errors, residuals[EVIDENCE])
    return _log_distance(dot(errors, errors), z, model.sensors)


@kernel
def measure(model: Scorer, cells: Floats) -> tuple[Floats, Floats]:
    """For each standardised window, the logs of its error and its distance, and its residuals."""
    n, d = len(cells), len(model.sensors)
    logs, residuals, ones = np.empty((n, 2)), np.empty((n, 4, d)), np.ones(d)
    for t in range(n):
        k, logs[t, 1] = locate(model, cells[t, -d:], ones, residuals[t])
        logs[t, 0] = surprise(model, cells[t, -d:], cells[t].copy(), model.centers[k], residuals[t])
    return logs, residuals
