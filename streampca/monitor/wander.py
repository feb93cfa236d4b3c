"""Follow the level of a sensor that wanders, no faster than the warm-up saw it move.

Each sensor's `offset` is taken off its values before they are scored. A steady sensor has no speed,
so a bias on it alarms for as long as it lasts.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import inlined_kernel
from streampca.monitor.tables import Entry

# benchmarks/monitor.py varies this on real plants, leaving one plant out.
SPEED = 25.0  # standard deviations in a warm-up, for a sensor whose variance was all slow

_STRETCHES = 5
_SLOW_ROWS = 100  # what changes over more rows than this is slow
_SLOW_RESIDUAL = 5.0  # times what chance gives
_LEAST_SLOWNESS = 0.05  # less is chance
_AT_A_TURN = 2.0  # times the median speed, which every sensor is allowed
_RETURN = 3.0  # times faster than it left, or a fault that was partly followed would echo
_PATIENCE = 2.0  # warm-ups in alarm, over which the speed comes back from 0


def measure(rows: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """The slowness and the speed of each sensor, from standardised rows without holes."""
    n = len(rows)
    residuals = (rows - rows.mean(axis=0)) @ precision
    residuals /= residuals.std(axis=0).clip(1e-150)
    speeds = speed(_slowness(rows, residuals, _STRETCHES), n)
    # Where most sensors wander, one that looked steady may only have been at a turn.
    if (varies := rows.any(axis=0)).any():
        unit = precision.diagonal() ** -0.5
        speeds = np.maximum(speeds, _AT_A_TURN * np.median((speeds / unit)[varies]) * unit)
    return _slowness(rows, residuals, max(n // _SLOW_ROWS, _STRETCHES)), speeds * varies


def speed(slowness: Floats, n_rows: float) -> Floats:
    """In standard deviations a row, for sensors that were this slow over so many rows."""
    return SPEED * np.maximum(slowness - _LEAST_SLOWNESS, 0.0) / n_rows


def _slowness(rows: Floats, residuals: Floats, n_stretches: int) -> Floats:
    """The variance between the means of stretches, unless the other sensors explain it."""
    slow, slow_residual = (
        np.var([part.mean(axis=0) for part in np.array_split(x, min(n_stretches, len(x)))], axis=0)
        for x in (rows, residuals)
    )
    chance = n_stretches / len(rows)
    return slow.clip(0, 1) * (slow_residual / (_SLOW_RESIDUAL * chance)).clip(0, 1)


@inlined_kernel
def pace(rows_over: int, warmup: int) -> float:
    """The share of their speed that offsets have after so many rows beyond the limit.

    A fault is not followed at first. But an alarm that only wander keeps up must end.
    """
    return min(rows_over / (_PATIENCE * warmup), 1.0) if rows_over else 1.0


@inlined_kernel
def follow_level(sensor: Entry, residual: float, share: float) -> None:
    """Move a sensor's offset the way of its standardised residual, at this share of its speed."""
    push = min(max(residual, -1.0), 1.0)
    sensor["offset"] += push * sensor["speed"] * (_RETURN if push * sensor["offset"] < 0 else share)
