"""Kernels that measure a row against the mixture: its residuals and its two distances.

z is a row, standardised by the mixture's units. Its residual is z less the nearest centre. Its
conditional residual is each sensor's distance from what the others imply, in standard deviations.
"""

from typing import NamedTuple

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import inlined_kernel, kernel
from streampca.core.linalg import dot
from streampca.monitor.gaussian import count_missing, fill, nearest, prediction_error, transform
from streampca.monitor.tables import Table

FARTHEST = 1e6  # standard deviations; keeps sums exact enough to take a wild sensor out again
BLIND = 1 / FARTHEST  # the trust in a sensor, at a centre where it has not been seen
_LEAST_DISTANCE = 0.05  # for each sensor, so that an exact row does not drag a log far down


class Scorer(NamedTuple):
    """What kernels need of the mixture."""

    summary: Table  # (1,)
    sensors: Table  # (d,)
    units: Floats  # (3, d) each sensor's origin, 1 over its scale, and its farthest value
    spreads: Floats  # (2, d) standard deviations about a centre: alone, and given the others
    centers: Floats  # (k, d)
    pulls: Floats  # (k, d) the precision times each centre
    trusts: Floats  # (k, d) 1 over the width of each sensor's spread about each centre
    modes: Ints  # (k,) the operating mode that each centre belongs to
    precision: Floats  # (d, d) of a row about its centre
    whitener: Floats  # (d, p) turns a window into its newest row's whitened prediction errors
    bias_gain: Floats  # (d, d) turns those into each sensor's evidence of a lasting bias
    window_precision: Floats  # (p, p)
    components: Floats  # (n, d + 1) the principal axes, each followed by its variance


@inlined_kernel
def clip(x: float, bound: float) -> float:
    """NaN stays NaN."""
    return bound if x > bound else -bound if x < -bound else x


@inlined_kernel
def beside(degrees: float, near: float) -> float:
    """The same angle, within half a turn of another."""
    return degrees - 360 * np.rint((degrees - near) / 360)


@kernel
def standardise(window: Floats, sensors: Table, units: Floats, v: Floats) -> None:
    """v = (window - origin) / scale, flattened; 0 for a sensor that is not watched.

    The newest angle is unwrapped about its origin, and each earlier one beside the next.
    """
    depth, d = window.shape
    for lag in range(depth):
        cells = v[lag * d : lag * d + d]
        for j in range(d):
            cells[j] = clip((window[lag, j] - units[0, j]) * units[1, j], units[2, j])
    for j in range(d):
        sensor = sensors[j]
        if sensor["watched"] and not sensor["angle"]:
            continue
        near, anchor = 0.0, sensor["anchor"] - 1
        if anchor >= 0:
            near = v[(depth - 1) * d + anchor] * sensors[anchor]["scale"]
        for lag in range(depth - 1, -1, -1):
            x = window[lag, j] - sensor["origin"] if sensor["watched"] else 0.0
            if sensor["watched"] and not np.isnan(x):
                x = near = beside(x, 0.0 if np.isnan(near) else near)
            v[lag * d + j] = clip(x / sensor["scale"], units[2, j])


@kernel
def standardised(windows: Floats, sensors: Table, units: Floats) -> Floats:
    cells = np.empty((len(windows), windows.shape[1] * len(sensors)))
    for t in range(len(windows)):
        standardise(windows[t], sensors, units, cells[t])
    return cells


@kernel
def locate(z: Floats, mixture: Scorer, widening: Floats, out: Floats) -> tuple[int, float]:
    """The nearest centre, and the squared Mahalanobis distance from it.

    `out` gets three rows: the residual times its trust, with missing cells filled; the conditional
    residual; and that trust, which is 1 unless the centre or `widening` lowers it.
    """
    k = nearest(z, mixture.precision, mixture.centers, mixture.pulls)
    residual, conditional, trust, unit = out[0], out[1], out[2], mixture.spreads[1]
    for j in range(len(z)):
        trust[j] = mixture.trusts[k, j] * widening[j]
        residual[j] = (z[j] - mixture.centers[k, j]) * trust[j]
    if count_missing(residual):
        fill(mixture.precision, residual)
    transform(mixture.precision, residual, conditional)
    distance = dot(residual, conditional)
    for j in range(len(z)):
        conditional[j] *= unit[j]
    return k, distance


@inlined_kernel
def subtract(v: Floats, center: Floats, trust: Floats) -> None:
    """Take a centre off each row of a flattened window."""
    d = len(center)
    for first in range(0, len(v), d):
        cells = v[first : first + d]
        for j in range(d):
            cells[j] = (cells[j] - center[j]) * trust[j]


@inlined_kernel
def count_seen(z: Floats, sensors: Table) -> tuple[int, bool]:
    """How many varying sensors have a value, and whether any watched one has."""
    n_seen, has_values = 0, False
    for j in range(len(z)):
        if not np.isnan(z[j]):
            n_seen += not sensors[j]["constant"]
            has_values |= sensors[j]["watched"]
    return n_seen, has_values


@inlined_kernel
def log_distance(distance: float, n_seen: int, n_varying: int) -> float:
    """The log of a squared distance for each sensor, with the same spread however many are seen.

    ln(chi² / k) has about the mean -1 / k and the variance 2 / k.
    """
    k = max(n_seen, 1)
    return (np.log(max(distance, 0.0) / k + _LEAST_DISTANCE) + 1 / k) * np.sqrt(k / n_varying)


@kernel
def measure(cells: Floats, mixture: Scorer) -> tuple[Floats, Floats]:
    """For each standardised window: the logs of its prediction error and of its distance, (n, 2);
    and (n, 4, d), what `locate` gives and the evidence of a bias.
    """
    n, d, n_varying = len(cells), len(mixture.sensors), mixture.summary[0]["n_varying"]
    logs, residuals, errors, ones = np.empty((n, 2)), np.empty((n, 4, d)), np.empty(d), np.ones(d)
    for t in range(n):
        v, z = cells[t].copy(), cells[t, cells.shape[1] - d :]
        k, distance = locate(z, mixture, ones, residuals[t])
        subtract(v, mixture.centers[k], residuals[t, 2])
        error = prediction_error(mixture.whitener, mixture.window_precision, v, errors)
        transform(mixture.bias_gain, errors, residuals[t, 3])
        n_seen = count_seen(z, mixture.sensors)[0]
        logs[t] = log_distance(error, n_seen, n_varying), log_distance(distance, n_seen, n_varying)
    return logs, residuals


@kernel
def nearest_all(rows: Floats, precision: Floats, centers: Floats, pulls: Floats) -> Ints:
    found = np.empty(len(rows), np.int64)
    for t in range(len(rows)):
        found[t] = nearest(rows[t], precision, centers, pulls)
    return found
