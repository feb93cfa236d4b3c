"""Control limits and speeds of wander, from how the charts behave on healthy rows."""

import math

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.monitor.charts import CLIP, QUICK, SLOW, trace
from streampca.monitor.gaussian import FAR
from streampca.monitor.tables import Table
from streampca.monitor.units import LIMITS

# benchmarks/monitor.py varies these on half of the plants.
ERROR_MARGIN = 1.8  # times the way from the error chart's median to its 95th percentile
SHIFT_MARGIN = 3.5  # times the 99th percentile of a sensor's chart
EVIDENCE_MARGIN = 2.0  # likewise
DRIFT_MARGIN = 2.4  # likewise, and as ERROR_MARGIN for drift's chart of the whole row
SPEED = 12.0  # standard deviations in a warm-up, for a sensor whose variance was all slow

_LEAST_SHIFT = 2.7  # standard deviations of a conditional residual
_JUMP_MARGIN = 1.8  # times the largest jump
_LEAST_WIDTH = 0.35
_LEAST_GROSS = 3.9  # the log of an error 50 times the usual; a seam between recordings gives less
_SIGMAS = 5.0  # the least limits, in standard deviations of a chart of independent rows
_TOLERANCE = 1.2  # times the height that rows reach once they are vouched for


def set_distance_limits(summary: Table, logs: Floats) -> None:
    """From the log prediction errors and log distances of healthy rows, scored out of sample."""
    least = _SIGMAS * math.sqrt(2 / summary["n_varying"][0]) * _spread(QUICK)
    for i, name in enumerate(("error", "distance")):
        weight, margin = ((QUICK, ERROR_MARGIN), (SLOW, DRIFT_MARGIN))[i]
        middle = np.median(logs[:, i])
        median, high = middle + np.quantile(_ewma(logs[:, i] - middle, weight), [0.5, 0.95])
        # Below 0 the errors are smaller than the allowance for resolution, and must not count.
        summary[f"{name}_median"] = max(median, 0.0)
        summary[f"{name}_width"] = max(
            max(margin * (high - median), _LEAST_WIDTH) + min(median, 0.0), least
        )
    summary["gross_error"] = max(logs[:, 0].max() + 1 - summary["error_median"][0], _LEAST_GROSS)


def set_sensor_limits(sensors: Table, rows: Floats, residuals: Floats) -> None:
    """From healthy, standardised rows, and their residuals out of sample."""
    heights = trace(np.ascontiguousarray(rows), residuals, sensors)
    shift, evidence, drift = np.quantile(heights[:3, :: 1 + len(rows) // 4000], 0.99, axis=1)
    quick, slow = _spread(sensors["quick"]), _spread(sensors["slow"])
    # The scale of a sensor with few values is uncertain, and so few have no percentiles.
    least = _SIGMAS * (1 + 3 / np.isfinite(rows).sum(axis=0).clip(1))
    for name, usual in ("shift", SHIFT_MARGIN * shift), ("evidence", EVIDENCE_MARGIN * evidence):
        sensors[f"{name}_limit"] = np.maximum(usual * _spread(QUICK) / quick, least * quick).clip(
            _LEAST_SHIFT
        )
    # Much of a steady sensor's percentile is chance, which the least limit already allows for.
    beyond = np.minimum(least * slow + FAR * (drift - CLIP * slow), DRIFT_MARGIN * drift)
    sensors["drift_limit"] = np.maximum(beyond, least * slow)
    sensors["jump_limit"] = np.maximum(
        _JUMP_MARGIN * heights[3].max(axis=0), FAR * np.sqrt(quick / _spread(QUICK))
    )


def tolerate(summary: Table, sensors: Table, rows: Floats, logs: Floats, residuals: Floats) -> None:
    """Raise the limits until these rows are within them."""
    for name, signal, weight in ("error", logs[:, 0], QUICK), ("distance", logs[:, 1], SLOW):
        width, excess = summary[f"{name}_width"], signal - summary[f"{name}_median"]
        for _ in range(3):  # a wider limit clips less
            highest = _ewma(np.minimum(excess, CLIP * width), weight).max()
            np.maximum(width, _TOLERANCE * highest, out=width)
    gross = _TOLERANCE * (logs[:, 0].max() - summary["error_median"])
    summary["gross_error"] = np.maximum(summary["gross_error"], gross)
    heights = trace(np.ascontiguousarray(rows), residuals, sensors).max(axis=1)
    for name, height in zip(LIMITS, heights, strict=True):
        sensors[name] = np.maximum(sensors[name], _TOLERANCE * height)


def wander_speeds(rows: Floats, precision: Floats) -> Floats:
    """How far each sensor may be followed in a row, from standardised rows without holes.

    It goes by the share of the sensor's variance that lies between fifths of the rows. A slow load
    that the other sensors share is no wander. But any trend explains another, so that excuse counts
    less as the share goes from a half to all.
    """
    n, unit, varies = len(rows), precision.diagonal() ** -0.5, rows.any(axis=0)
    conditional = (rows - rows.mean(axis=0)) @ precision
    conditional /= conditional.std(axis=0).clip(1e-150)
    share, own_share = (
        np.var([part.mean(axis=0) for part in np.array_split(x, 5)], axis=0).clip(0, 1)
        for x in (rows, conditional)
    )
    share *= np.maximum(own_share * n / 12 - 1, 2 * share - 1).clip(0, 1)
    shares = np.maximum((share - SLOW) / unit, own_share - SLOW).clip(0)  # so little is chance
    if varies.any():  # where most sensors wander, one that looked steady may have been at a turn
        shares = np.maximum(shares, np.median(shares[varies]))
    return SPEED / n * shares * unit * varies


@kernel
def _ewma(signal: Floats, weight: float) -> Floats:
    levels, level = np.empty(len(signal)), 0.0
    for t in range(len(signal)):
        level = levels[t] = level + weight * (signal[t] - level)
    return levels


def _spread(weight: Floats | float) -> Floats:
    """The standard deviation of an EWMA of independent values of variance 1."""
    return np.sqrt(weight / (2 - np.asarray(weight)))
