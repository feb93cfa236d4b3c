"""Three control charts: of the prediction error, of each sensor's shift, and of its jumps.

A chart's ratio is its height over its limit, so that above 1 is out of control.
"""

from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import inlined_kernel, kernel
from streampca.monitor.gaussian import multiply, prediction_error
from streampca.monitor.tables import Entry, Table, fields

# `shift` is the EWMA of a sensor's residual, and `level` that of its value, which waits while the
# sensor has jumped. `drift` is the worse of the two over their warning limits.
SENSOR_CHART = fields(
    floats="shift level drift usual_drift", integers="rows_jumped", flags="has_level"
)
ERROR_SMOOTHING = 0.15
SHIFT_SMOOTHING = 0.05
RELEASE = 0.6  # a drift ends at this share of its limit
_JUMP_RELEASE = 0.4  # likewise
_LEVEL_SMOOTHING = 0.07
_JUMP_FADE = 0.035  # how much of itself a slow sensor's jump limit grows by with each row
_FAR_LEVEL = 4.0  # standard deviations, wander included, at which a level is adrift
_CAP = 2.0  # an EWMA keeps at most this many limits, so that an alarm soon follows its fault's end
_CLIP = 3.0  # limits that one error counts for, so that it takes three rows to alarm
_DRIFT_MEMORY = 200  # rows in which a sensor whose variance is all slow makes a habit of drifting
_FARTHEST = 1e6  # standard deviations; keeps sums exact enough to take a wild sensor out again


@kernel
def standardise(window: Floats, sensors: Table, v: Floats) -> None:
    """v = (window - center) / scale, flattened; 0 for a sensor that is not watched.

    The newest angle is unwrapped about its centre, and each earlier one beside the next.
    """
    depth, d = window.shape
    for j in range(d):
        sensor, near = sensors[j], 0.0
        if sensor["anchor"]:
            anchor = sensor["anchor"] - 1
            near = v[(depth - 1) * d + anchor] * sensors[anchor]["scale"]
        for lag in range(depth - 1, -1, -1):
            x = window[lag, j] - sensor["center"] if sensor["watched"] else 0.0
            if sensor["angle"] and not np.isnan(x):
                x -= 360 * np.rint((x - (0.0 if np.isnan(near) else near)) / 360)
                near = x
            v[lag * d + j] = clip(x / sensor["scale"], 1e60)


@kernel
def standardise_all(windows: Floats, sensors: Table) -> Floats:
    cells = np.empty((len(windows), windows.shape[1] * len(sensors)))
    for t in range(len(windows)):
        standardise(windows[t], sensors, cells[t])
    return cells


@inlined_kernel
def clip(x: float, bound: float) -> float:
    """NaN stays NaN."""
    return bound if x > bound else -bound if x < -bound else x


@kernel
def center(v: Floats, mean: Floats, spread: Floats) -> None:
    d = len(spread)
    for first in range(0, len(v), d):
        for j in range(d):
            v[first + j] = clip(v[first + j] - mean[first + j], _FARTHEST * spread[j])


@kernel
def signal(v: Floats, mode: Any, errors: Floats, residuals: Floats) -> float:
    """The log of a centred window's error per sensor. Fills v, and the errors and residuals.

    ln(chi² / k) has about the mean -1 / k and the variance 2 / k, so it is centred, and a row with
    only k of the K varying sensors is rescaled to the variance of a full one.
    """
    d, n_seen, n_varying = len(errors), 0, 0
    for j in range(d):
        n_varying += not mode.sensors[j]["constant"]
        n_seen += not (mode.sensors[j]["constant"] or np.isnan(v[len(v) - d + j]))
    k, K = max(n_seen, 1), max(n_varying, 1)
    distance = prediction_error(mode.whitener, mode.precision, v, errors)
    multiply(mode.shift_gain, errors, residuals)
    return (np.log(distance / k + 1e-3) + 1 / k) * np.sqrt(k / K)


@kernel
def signals(cells: Floats, mode: Any) -> tuple[Floats, Floats]:
    """`signal` of each standardised window."""
    n, d = len(cells), len(mode.sensors)
    log_errors, residuals, errors = np.empty(n), np.empty((n, d)), np.empty(d)
    for t in range(n):
        v = cells[t].copy()
        center(v, mode.mean, mode.spread)
        log_errors[t] = signal(v, mode, errors, residuals[t])
    return log_errors, residuals


@kernel
def trace(
    log_errors: Floats, residuals: Floats, cells: Floats, sensors: Table, level: float
) -> tuple[Floats, Floats, Floats]:
    """The heights that the three charts reach on healthy windows, when no limit holds them."""
    n, d = residuals.shape
    levels, shifts, jumps = np.empty(n), np.zeros((n, d)), np.zeros((n, d))
    for t in range(n):
        level = levels[t] = level + ERROR_SMOOTHING * (log_errors[t] - level)
    for j in range(d):
        shift, level = 0.0, np.nan
        for t in range(n):
            z = cells[t, cells.shape[1] - d + j]
            if not np.isnan(z):
                shift += sensors[j]["smoothing"] * (residuals[t, j] - shift)
                level = z if np.isnan(level) else level
                jumps[t, j] = _jump(z, level)
                level += _LEVEL_SMOOTHING * (z - level)
            shifts[t, j] = abs(shift)
    return levels, shifts, jumps


@inlined_kernel
def error_chart(
    level: float, log_error: float, baseline: float, limit: float
) -> tuple[float, float]:
    """The next level of the error's EWMA, and its ratio. The clip keeps a spike from echoing."""
    width = limit - baseline
    unclipped = level + ERROR_SMOOTHING * (log_error - level)
    level += ERROR_SMOOTHING * (min(log_error, baseline + _CLIP * width) - level)
    return min(level, baseline + _CAP * width), np.exp(
        (unclipped if level > limit else level) - limit
    )


@inlined_kernel
def shift_chart(chart: Entry, sensor: Entry, residual: float, sensitivity: float) -> float:
    """Update the EWMA of a sensor's residual, and return its ratio."""
    shift, limit = chart["shift"], sensor["shift_limit"] / sensitivity
    step = sensor["smoothing"] * (clip(residual, 2 * _CAP * limit) - shift)
    chart["shift"] = clip(shift + step, _CAP * limit)
    return abs(shift + sensor["smoothing"] * (residual - shift)) / limit


@inlined_kernel
def _jump(z: float, level: float) -> float:
    """The way from the level, unless it ends near the mean: that is a return to normal."""
    return min(abs(z - level), abs(z))


@inlined_kernel
def jump_chart(chart: Entry, sensor: Entry, z: float, spread: float, sensitivity: float) -> float:
    """Update a sensor's level, and return the ratio of its jump, or 0 if it has not jumped.

    The other charts soon take a smooth sensor's step for its new level. This one holds while the
    sensor is far from both its level before and its mean, and until it could have wandered there.
    """
    if not chart["has_level"]:
        chart["level"], chart["has_level"] = z, True
    limit = max(sensor["jump_limit"], _FAR_LEVEL * spread) / np.sqrt(sensitivity)
    limit *= 1 + _JUMP_FADE * sensor["slowness"] ** 2 * chart["rows_jumped"]
    ratio = _jump(z, chart["level"]) / limit
    if chart["rows_jumped"]:
        ratio /= _JUMP_RELEASE
    if ratio > 1:
        chart["rows_jumped"] += 1
        return ratio
    chart["level"] += (1.0 if chart["rows_jumped"] else _LEVEL_SMOOTHING) * (z - chart["level"])
    chart["rows_jumped"] = 0
    return 0.0


@inlined_kernel
def drift_chart(chart: Entry, sensor: Entry, spread: float, sensitivity: float) -> float:
    """The ratio of a sensor's shift or its level to their warning limits."""
    far = _FAR_LEVEL * np.sqrt(spread * spread + sensor["wander"])
    ratio = max(abs(chart["shift"]) / sensor["drift_limit"], abs(chart["level"]) / far)
    chart["drift"] = ratio * np.sqrt(sensitivity) / max(1.0, 2 * chart["usual_drift"])
    if not chart["rows_jumped"]:
        chart["usual_drift"] += sensor["slowness"] / _DRIFT_MEMORY * (ratio - chart["usual_drift"])
    return chart["drift"]


@kernel
def classic(mode: Any, v: Floats) -> tuple[float, float]:
    """With z the newest row and y = components z: T² = sum(y² / variances), SPE = |z|² - |y|²."""
    d, t2, spe = len(mode.sensors), 0.0, 0.0
    z = np.empty(d)
    for j in range(d):
        z[j] = v[len(v) - d + j] + mode.mean[len(v) - d + j]
        z[j] /= mode.spread[j] if mode.sensors[j]["constant"] else 1.0
    for j in range(d):  # alone in its loop, a sum does not depend on where the arrays lie
        spe += z[j] * z[j]
    for a in range(len(mode.components)):
        y = 0.0
        for j in range(d):
            y += mode.components[a, j] * z[j]
        t2 += y * y / max(mode.components[a, d], 1e-9)
        spe -= y * y
    return t2, max(spe, 0.0)
