"""Control charts: of the prediction error, and of each sensor's shift, residual and jumps.

A chart's ratio is its height over its limit, so that above 1 is out of control.
"""

from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import inlined_kernel, kernel
from streampca.monitor.gaussian import multiply, prediction_error
from streampca.monitor.tables import Entry, Table, fields

# `shift` and `residual` are the EWMAs of a sensor's two residuals; see `signal`. `level` is that of
# its value, and waits while the sensor has jumped. `bias` is the size of its latest jump, until a
# step undoes that, and `home` its offset then. `settled` is the EWMA of the shift, and `drift` the
# worse of that and the level, over their warning limits.
SENSOR_CHART = fields(
    floats="shift settled residual level last bias home drift usual_drift",
    integers="rows_jumped",
    flags="has_level is_undone",
)
HEIGHTS = ("shift", "residual", "jump", "step")
ERROR_SMOOTHING = 0.15
SHIFT_SMOOTHING = 0.05
RELEASE = 0.6  # a drift ends at this share of its limit
_JUMP_RELEASE = 0.5  # likewise
_LEVEL_SMOOTHING = 0.07
_JUMP_FADE = 0.03  # how much of itself a slow sensor's jump limit grows by with each row
_LEAST_JUMP = 3.2  # times the noise, which a coarser resolution can raise after the warm-up
_FAR_LEVEL = 4.0  # standard deviations at which a level is adrift
_CAP = 2.0  # an EWMA keeps at most this many limits, so that an alarm soon follows its fault's end
_CLIP = 3.0  # limits that one error counts for, so that it takes three rows to alarm
_DRIFT_MEMORY = 200  # rows in which a sensor whose variance is all slow makes a habit of drifting
_LARGEST = 1e60  # keeps squares finite when a constant moves
_FARTHEST = 1e6  # standard deviations; keeps sums exact enough to take a wild sensor out again


def units(sensors: Table) -> Floats:
    """Each sensor's centre and the inverse of its scale, side by side so that loops vectorise."""
    return np.array([sensors["center"], 1 / sensors["scale"]])


@kernel
def standardise(window: Floats, sensors: Table, units: Floats, v: Floats) -> None:
    """v = (window - center) / scale, flattened; 0 for a sensor that is not watched.

    The newest angle is unwrapped about its centre, and each earlier one beside the next.
    """
    depth, d = window.shape
    for lag in range(depth):
        cells = v[lag * d : lag * d + d]
        for j in range(d):
            cells[j] = clip((window[lag, j] - units[0, j]) * units[1, j], _LARGEST)
    for j in range(d):
        sensor = sensors[j]
        if sensor["watched"] and not sensor["angle"]:
            continue
        origin, scale, near = sensor["center"], sensor["scale"], 0.0
        if sensor["anchor"]:
            anchor = sensor["anchor"] - 1
            near = v[(depth - 1) * d + anchor] * sensors[anchor]["scale"]
        for lag in range(depth - 1, -1, -1):
            x = window[lag, j] - origin if sensor["watched"] else 0.0
            if sensor["watched"] and not np.isnan(x):
                x = near = x - 360 * np.rint((x - (0.0 if np.isnan(near) else near)) / 360)
            v[lag * d + j] = clip(x / scale, _LARGEST)


@kernel
def standardise_all(windows: Floats, sensors: Table, units: Floats) -> Floats:
    cells = np.empty((len(windows), windows.shape[1] * len(sensors)))
    for t in range(len(windows)):
        standardise(windows[t], sensors, units, cells[t])
    return cells


@inlined_kernel
def clip(x: float, bound: float) -> float:
    """NaN stays NaN."""
    return bound if x > bound else -bound if x < -bound else x


@inlined_kernel
def center(v: Floats, mean: Floats, spread: Floats, offset: Floats) -> None:
    d = len(spread)
    for first in range(0, len(v), d):
        cells, means = v[first : first + d], mean[first : first + d]
        for j in range(d):
            cells[j] = clip(cells[j] - means[j] - offset[j], _FARTHEST * spread[j])


@inlined_kernel
def signal(v: Floats, mode: Any, errors: Floats, residuals: Floats) -> float:
    """The log of a centred window's error per sensor. Fills v, and the errors and residuals.

    The (2, d) residuals are each sensor's, standardised: given the whole window, as evidence of a
    lasting bias; and given the rest of its row.

    ln(chi² / k) has about the mean -1 / k and the variance 2 / k, so it is centred, and a row with
    only k of the K varying sensors is rescaled to the variance of a full one.
    """
    d, n_seen, n_varying = len(errors), 0, 0
    sensors, newest, units = mode.sensors, v[len(v) - d :], mode.residual_spread
    for j in range(d):
        n_varying += not sensors[j]["constant"]
        n_seen += not (sensors[j]["constant"] or np.isnan(newest[j]))
    k, K = max(n_seen, 1), max(n_varying, 1)
    distance = prediction_error(mode.whitener, mode.precision, v, errors)
    multiply(mode.shift_gain, errors, residuals[0])
    multiply(mode.row_precision, newest, residuals[1])
    for j in range(d):
        residuals[1, j] *= units[j]
    return (np.log(distance / k + 1e-3) + 1 / k) * np.sqrt(k / K)


@kernel
def signals(cells: Floats, mode: Any) -> tuple[Floats, Floats]:
    """`signal` of each standardised window."""
    n, d = len(cells), len(mode.sensors)
    log_errors, residuals, errors = np.empty(n), np.empty((n, 2, d)), np.empty(d)
    for t in range(n):
        v = cells[t].copy()
        center(v, mode.mean, mode.spread, mode.offset)
        log_errors[t] = signal(v, mode, errors, residuals[t])
    return log_errors, residuals


@kernel
def trace(
    log_errors: Floats, residuals: Floats, cells: Floats, sensors: Table, level: float
) -> tuple[Floats, Floats]:
    """The error chart's levels on healthy windows, and the sensors' HEIGHTS, with no limits."""
    n, _, d = residuals.shape
    levels, heights = np.empty(n), np.zeros((len(HEIGHTS), n, d))
    for t in range(n):
        level = levels[t] = level + ERROR_SMOOTHING * (log_errors[t] - level)
    for j in range(d):
        sensor, shift, residual, level, last = sensors[j], 0.0, 0.0, np.nan, np.nan
        for t in range(n):
            z = cells[t, cells.shape[1] - d + j]
            if not np.isnan(z):
                shift += sensor["smoothing"] * (residuals[t, 0, j] - shift)
                residual += sensor["smoothing"] * (residuals[t, 1, j] - residual)
                if np.isnan(level):
                    level = last = z
                level, last = _beside(z, level, sensor), _beside(z, last, sensor)
                heights[2, t, j], heights[3, t, j], last = _jump(z, level), abs(z - last), z
                level += _LEVEL_SMOOTHING * (z - level)
            heights[0, t, j], heights[1, t, j] = abs(shift), abs(residual)
    return levels, heights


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
def ewma_chart(
    ewma: float, residual: float, smoothing: float, limit: float, worst: float
) -> tuple[float, float]:
    """The next EWMA of a sensor's residual, and the worst ratio so far. It seldom has to divide."""
    height = abs(ewma + smoothing * (residual - ewma))
    if height > worst * limit:
        worst = max(worst, height / limit)
    step = smoothing * (clip(residual, 2 * _CAP * limit) - ewma)
    return clip(ewma + step, _CAP * limit), worst


@inlined_kernel
def _beside(z: float, earlier: float, sensor: Entry) -> float:
    """An earlier value of a sensor, which for an angle is turned to within half a turn of z."""
    if not sensor["angle"]:
        return earlier
    turn = 360 / sensor["scale"]
    return earlier + turn * np.rint((z - earlier) / turn)


@inlined_kernel
def _jump(z: float, level: float) -> float:
    """The way from the level, unless it ends near the mean: that is a return to normal."""
    return min(abs(z - level), 2 * abs(z))


@inlined_kernel
def jump_chart(chart: Entry, sensor: Entry, z: float, noise: float, sensitivity: float) -> float:
    """Update a sensor's level, and return the ratio of its jump, or 0 if it has not jumped.

    A jump starts with a long way from the level, or a long step from the last value. The other
    charts soon take a smooth sensor's step for its new level. This one holds while the sensor is
    far from both its level before and its mean, until it steps back or could have wandered there.
    """
    if not chart["has_level"]:
        chart["level"], chart["last"], chart["bias"], chart["has_level"] = z, z, 0.0, True
    level, step = _beside(z, chart["level"], sensor), z - _beside(z, chart["last"], sensor)
    least, margin = _LEAST_JUMP * noise, 1 / np.sqrt(sensitivity)
    limit = max(sensor["jump_limit"], least) * margin
    is_step = abs(step) > max(sensor["step_limit"], least) * margin
    chart["last"] = z
    chart["is_undone"] = is_step and 3 * abs(step + chart["bias"]) < abs(chart["bias"])
    if not (chart["rows_jumped"] or is_step or _jump(z, level) > limit):
        chart["level"] = level + _LEVEL_SMOOTHING * (z - level)
        return 0.0
    limit *= _JUMP_RELEASE * (1 + _JUMP_FADE * sensor["slowness"] * chart["rows_jumped"])
    ratio = _jump(z, level) / limit
    if ratio > 1 and not chart["is_undone"]:
        chart["bias"] = chart["bias"] if chart["rows_jumped"] else z - level
        chart["rows_jumped"] += 1
        return ratio
    if chart["is_undone"] or 2 * abs(z - level) < abs(chart["bias"]):
        chart["bias"] = 0.0
    chart["level"], chart["rows_jumped"] = z, 0
    return 0.0


@inlined_kernel
def drift_chart(
    chart: Entry, sensor: Entry, spread: float, offset: float, sensitivity: float
) -> None:
    """Update the ratio of a sensor's shift or its level to their warning limits.

    The shift is smoothed again, which finds a small bias sooner and lets a large one alarm first.
    The limits grow to twice a slow sensor's usual drift, or one that wanders would stay adrift.
    """
    chart["settled"] += (1 - (1 - sensor["smoothing"]) ** 2) * (chart["shift"] - chart["settled"])
    ratio = abs(chart["settled"]) / sensor["drift_limit"]
    far = _FAR_LEVEL * spread * (1 + 2 * sensor["slowness"])
    if 2 * abs(chart["level"] + offset) > far:
        ratio = max(ratio, abs(chart["level"] + offset) / far)
    chart["drift"] = ratio * np.sqrt(sensitivity)
    if chart["usual_drift"] > 0.5:
        chart["drift"] /= 2 * chart["usual_drift"]
    if not chart["rows_jumped"]:
        chart["usual_drift"] += (
            sensor["slowness"] * (1 / _DRIFT_MEMORY) * (ratio - chart["usual_drift"])
        )


@inlined_kernel
def departure(charts: Table, mode: Any) -> float:
    """The mean square of the sensors' smoothed residuals, with their offsets put back."""
    sensors, units, offsets = mode.sensors, mode.residual_spread, mode.offset
    total, n_varying = 0.0, 0
    for j in range(len(charts)):
        total += (charts[j]["residual"] + (offsets[j] and offsets[j] / units[j])) ** 2
        n_varying += not sensors[j]["constant"]
    return total / max(n_varying, 1)


@inlined_kernel
def classic(mode: Any, v: Floats, scratch: Floats) -> tuple[float, float]:
    """With z the newest row and y = components z: T² = sum(y² / variances), SPE = |z|² - |y|²."""
    sensors, components, offsets, d = mode.sensors, mode.components, mode.offset, len(mode.sensors)
    newest, mean, z, y = v[len(v) - d :], mode.mean[len(v) - d :], scratch[0], scratch[1]
    t2 = spe = 0.0
    for j in range(d):
        z[j] = newest[j] + mean[j] + offsets[j]
        if sensors[j]["constant"]:
            z[j] /= mode.spread[j]
    for j in range(d):  # alone in its loop, a sum does not depend on where the arrays lie
        spe += z[j] * z[j]
    spe -= multiply(components, z, y)
    for a in range(len(components)):
        t2 += y[a] * y[a] / max(components[a, d], 1e-9)
    return t2, max(spe, 0.0)
