"""Follow the levels of sensors that wander, without following faults."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.state import State
from streampca.monitor.gaussian import Gaussian
from streampca.monitor.sensors import N_BLOCKS

_PROBE_RATE = 0.05
_MOST_GAIN = 0.1
# Stretch means that vary up to this many times more than white noise's are put down to chance.
_CHANCE = 3.0
# A steady trend that reads as a speed of 1 moves this many standard deviations a row.
_TREND = 0.05
_OFFSET, _ANCHOR, _PRESSURE, _ROWS_HELD, _GAIN, _SPEED = range(6)


def measure_speed(windows: Floats, floor: Floats) -> Floats:
    """Each sensor's random-walk step a row, relative to its noise.

    A model of the raw rows would explain one wandering sensor by another. So the probe learns
    from rows with their levels taken out, and is then asked about the raw ones.
    """
    n, _, d = windows.shape
    first = np.isfinite(windows[:, -1]).argmax(axis=0)
    level = np.nan_to_num(windows[first, -1, np.arange(d)])
    levelled = np.empty_like(windows)
    for t, window in enumerate(windows):
        levelled[t] = window - level
        level += _PROBE_RATE * np.nan_to_num(levelled[t, -1])
    probe = Gaussian(floor).fit(levelled)
    slopes = np.array([probe.error(window)[1] for window in windows])
    slopes = (slopes - slopes.mean(axis=0)) / np.sqrt(np.maximum(probe.stiffness, 1e-6))
    blocks = np.array_split(slopes, N_BLOCKS)
    between = np.mean([len(block) * block.mean(axis=0) ** 2 for block in blocks], axis=0)
    within = np.mean([block.var(axis=0) for block in blocks], axis=0) + 0.1
    # Over n rows a random walk with step q has variance q^2 n / 6.
    return np.sqrt(6 * N_BLOCKS * np.maximum(between / within - _CHANCE, 0.0)) / n


class Wander(State):
    """An offset for each sensor, which tracks its level as fast as the warm-up saw it move."""

    def __init__(self, speed: Floats, constant: np.ndarray) -> None:
        self._table = np.zeros((6, len(speed)))
        gain = np.minimum(speed, _MOST_GAIN)
        # Where some sensors wander, one that looked steady may only have been at a turn.
        self._table[_GAIN] = np.where(constant, 0.0, np.maximum(gain, gain.mean()))
        self._table[_SPEED] = speed

    @property
    def offset(self) -> Floats:
        return self._table[_OFFSET]

    def release(self, sensors: np.ndarray) -> None:
        """Let tags that had been taken for constant wander."""
        self._table[_GAIN, sensors] = _MOST_GAIN

    def follow(self, slope: Floats, stiffness: Floats, in_event: bool) -> None:
        _follow(self._table, slope, stiffness, in_event)


@kernel
def _follow(table: Floats, slope: Floats, stiffness: Floats, in_event: bool) -> None:
    """One bounded Newton step on each offset, with s = stiffness^-1/2:

        offset += gain s clip(slope s, -2, 2)

    During an event, a sensor that has pressed one way for t rows stays within
    s (gain sqrt(t) + 0.05 speed t) of where it was: as far as it could have wandered.
    """
    for j in range(len(slope)):
        unit = 1.0 / np.sqrt(max(stiffness[j], 1.0))
        push = slope[j] * unit
        table[_PRESSURE, j] += 0.1 * (min(max(push, -3.0), 3.0) - table[_PRESSURE, j])
        offset = table[_OFFSET, j] + table[_GAIN, j] * unit * min(max(push, -2.0), 2.0)
        if in_event and abs(table[_PRESSURE, j]) > 1.0:
            t = table[_ROWS_HELD, j] = table[_ROWS_HELD, j] + 1
            reach = unit * (table[_GAIN, j] * np.sqrt(t) + _TREND * table[_SPEED, j] * t)
            offset = min(max(offset, table[_ANCHOR, j] - reach), table[_ANCHOR, j] + reach)
        else:
            table[_ROWS_HELD, j], table[_ANCHOR, j] = 0.0, offset
        table[_OFFSET, j] = offset
