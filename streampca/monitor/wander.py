"""Follow the level of a sensor that wanders, at a speed that its warm-up sets.

Each sensor's `offset` is taken off its values before they are scored. A steady sensor has no speed,
so a bias on it alarms for as long as it lasts.
"""

from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import inlined_kernel
from streampca.monitor.tables import Table

# benchmarks/monitor.py varies this on real plants, leaving one plant out.
SPEED = 12.0  # standard deviations in a warm-up, for a sensor whose variance was all slow

_STRETCHES = 5
_SLOW_ROWS = 100  # what changes over more rows than this is slow
_SLOW_RESIDUAL = 2.5  # times what chance gives; a residual counts fully as slow at twice this
_LEAST_SLOWNESS = 0.035  # less is chance
_GROWTH = 8.0  # of its offset in a warm-up is added to a speed, since wander gathers pace slowly
_RETURN = 3.0  # times faster than it left, or a fault that was partly followed would echo
_MOST_GAIN = 0.15  # of the residual in one row; with more, tied sensors would chase each other
_PATIENCE = 2.5  # warm-ups
_BESIDE_A_JUMP = 0.4  # of their speed, for the others while one sensor's jump explains the alarm
_HOME = 3.0  # standard deviations from the mean, within which a jump is taken for a return


def measure(rows: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """The slowness and the speed of each sensor, from standardised rows without holes."""
    n = len(rows)
    residuals = (rows - rows.mean(axis=0)) @ precision
    residuals /= residuals.std(axis=0).clip(1e-150)
    unit, varies = precision.diagonal() ** -0.5, rows.any(axis=0)
    own = speed(_slowness(rows, residuals, _STRETCHES), n)
    speeds = np.maximum(own, speed(_slow_variance(residuals, _STRETCHES), n) * unit)
    if varies.any():  # where most sensors wander, one that looked steady may have been at a turn
        speeds = np.maximum(speeds, np.median((speeds / unit)[varies]) * unit)
    slowness = _slowness(rows, residuals, max(n // _SLOW_ROWS, _STRETCHES))
    return slowness, speeds * varies


def speed(slowness: Floats, n_rows: float) -> Floats:
    """In standard deviations a row, for sensors that were this slow over so many rows."""
    return SPEED * np.maximum(slowness - _LEAST_SLOWNESS, 0.0) / n_rows


def _slowness(rows: Floats, residuals: Floats, n_stretches: int) -> Floats:
    """The share of each sensor's variance that is slow, unless the other sensors explain it.

    Any trend explains another, so that excuse counts less as the share goes from a half to all.
    """
    share = _slow_variance(rows, n_stretches)
    beyond_chance = _slow_variance(residuals, n_stretches) * len(rows) / n_stretches
    return share * np.maximum(beyond_chance / _SLOW_RESIDUAL - 1, 2 * share - 1).clip(0, 1)


def _slow_variance(rows: Floats, n_stretches: int) -> Floats:
    stretches = np.array_split(rows, min(n_stretches, len(rows)))
    return np.minimum(np.var([part.mean(axis=0) for part in stretches], axis=0), 1.0)


@inlined_kernel
def follow_levels(
    charts: Table, mode: Any, z: Floats, residuals: Floats, rows_over: int, warmup: int
) -> None:
    """Move each sensor's offset the way of its standardised residual.

    Beyond the limit they stop, so that a fault is not followed. But an alarm that only wander keeps
    up must end, so they regain their speed over a few warm-ups. The way back is always open.
    """
    sensors, spreads, offsets, units = mode.sensors, mode.spread, mode.offset, mode.residual_spread
    outward = min(rows_over / (_PATIENCE * warmup), 1.0) if rows_over else 1.0
    for j in range(len(z)):
        if charts[j]["rows_jumped"] and not np.isnan(z[j]):  # take it out of the others' residuals
            outward, jump = max(outward, _BESIDE_A_JUMP), z[j] - charts[j]["level"]
            for i in range(len(z)):
                residuals[i] -= mode.row_precision[j, i] * units[i] * jump * (i != j)
    for j in range(len(z)):
        chart, speed, offset = charts[j], sensors[j]["speed"], offsets[j]
        if not speed or np.isnan(z[j]):
            continue
        speed = min(speed + _GROWTH / warmup * abs(offset), _MOST_GAIN * units[j])
        step = min(max(residuals[j], -1.0), 1.0) * speed
        if chart["is_undone"]:  # what was followed since the jump was the fault
            step = chart["home"] - offset
            chart["level"] = chart["last"] = z[j] - step
        elif chart["rows_jumped"] and abs(z[j] + offset) > _HOME * spreads[j]:
            step = 0.0
        elif step * offset < 0:
            step = np.copysign(min(_RETURN * abs(step), abs(step) + abs(offset)), step)
        else:
            step *= 0.0 if chart["rows_jumped"] else outward
        offsets[j] += step
        if chart["rows_jumped"]:
            chart["home"] = offsets[j]
