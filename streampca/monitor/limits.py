"""Control limits, from the heights that the charts reach on healthy windows."""

import math

import numpy as np

from streampca.core.arrays import Floats
from streampca.monitor import chart
from streampca.monitor.tables import Table

# benchmarks/monitor.py varies these on real plants, leaving one plant out.
ERROR_MARGIN = 1.8  # times the way from the error chart's median to its 95th percentile
LEAST_SHIFT = 2.7  # standard deviations of the residual
LEAST_JUMP = 5.0  # standard deviations

_SHIFT_MARGIN = 2.1  # times the shift chart's 99th percentile
_RESIDUAL_MARGIN = 3.5  # likewise; a sensor's residual within its row is slower and less sure
_JUMP_MARGIN = 1.8  # times the largest jump, or step from one value to the next
_LEAST_STEP = 3.5  # standard deviations
_LEAST_RESIDUAL = 1.15  # times the least limit of the shift
_GROSS_MARGIN = 1.0  # above the largest log error
_LEAST_GROSS = 3.9  # the log of an error 50 times the usual; a seam between recordings gives less
_ERROR_SIGMAS = 4.8  # the least limits, in standard deviations of a chart of independent rows
_SHIFT_SIGMAS = 5.0
_CHANCE_SIGMAS = 3.3  # a warm-up of independent rows seldom has a higher 99th percentile


def calibrate(
    summary: Table,
    sensors: Table,
    cells: Floats,
    errors: Floats,
    residuals: Floats,
    n_learned: float,
) -> None:
    """Set a mode's limits, from its standardised windows and their signals out of sample."""
    levels, heights = chart.trace(errors, residuals, cells, sensors, float(np.median(errors)))
    # A lucky warm-up must not set limits below those of ideal, independent rows.
    k = max(1, (~sensors["constant"]).sum())
    ideal = _ERROR_SIGMAS * math.sqrt(2 / k) * _ewma_spread(chart.ERROR_SMOOTHING)
    ideal *= math.sqrt(1 + 2 * cells.shape[1] / n_learned)  # the model errs too
    median, high = np.quantile(levels, [0.5, 0.95])
    summary["baseline"] = max(median, 0.0)
    summary["limit"] = max(median + max(ERROR_MARGIN * (high - median), 0.7 * ideal), ideal)
    summary["gross"] = max(errors.max() + _GROSS_MARGIN, _LEAST_GROSS)
    usuals, spread = np.quantile(heights[:2], 0.99, axis=1), _ewma_spread(sensors["smoothing"])
    # The scale of a sensor with few values is uncertain.
    inflation = 1 + 3 / np.isfinite(cells[:, -len(sensors) :]).sum(axis=0).clip(1)
    least = _SHIFT_SIGMAS * spread * inflation
    # A few values have no percentiles.
    usual, usual_residual = usuals * _ewma_spread(chart.SHIFT_SMOOTHING) / spread
    sensors["shift_limit"] = np.maximum(_SHIFT_MARGIN * usual, np.maximum(least, LEAST_SHIFT))
    sensors["residual_limit"] = np.maximum(
        _RESIDUAL_MARGIN * usual_residual, _LEAST_RESIDUAL * np.maximum(least, LEAST_SHIFT)
    )
    beyond_chance = np.maximum(usual - _CHANCE_SIGMAS * spread, 0.0)
    sensors["drift_limit"] = least * _smoothed_again(sensors["smoothing"]) + 4 * beyond_chance
    # A sparse sensor's other charts answer to each value, and know more than its last one.
    least = inflation * np.sqrt(sensors["smoothing"] / chart.SHIFT_SMOOTHING)
    jump, step = _JUMP_MARGIN * heights[2:].max(axis=1)
    sensors["jump_limit"] = np.maximum(jump, LEAST_JUMP * least)
    sensors["step_limit"] = np.maximum(step, _LEAST_STEP * least)


def tolerate(
    summary: Table, sensors: Table, cells: Floats, errors: Floats, residuals: Floats
) -> None:
    """Raise a mode's limits until these windows are within them."""
    levels, heights = chart.trace(errors, residuals, cells, sensors, summary["baseline"][0])
    summary["limit"] = max(summary["limit"][0], levels.max() + 0.1)
    summary["gross"] = max(summary["gross"][0], errors.max() + _GROSS_MARGIN)
    highest = heights.max(axis=1)
    for name, height in zip(("drift", *chart.HEIGHTS), (highest[0], *highest), strict=True):
        limits = sensors[f"{name}_limit"]
        np.maximum(limits, 1.2 * height, out=limits)


def _smoothed_again(smoothing: Floats) -> Floats:
    """The share of an EWMA's spread that is left after `chart.drift_chart` has smoothed it."""
    first, second = 1 - smoothing, (1 - smoothing) ** 2
    return _ewma_spread(1 - second) * np.sqrt((1 + first * second) / (1 - first * second))


def _ewma_spread(smoothing: Floats | float) -> Floats:
    return np.sqrt(smoothing / (2 - np.asarray(smoothing)))
