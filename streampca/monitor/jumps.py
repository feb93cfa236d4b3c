"""Keep a faulty value from predicting the next one.

A smooth sensor is predicted by its own last value, so a bias would alarm for one row and then pass
for normal. During an alarm, a sensor that has jumped is therefore predicted from before the jump.
"""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.core.state import State
from streampca.monitor.sensors import Sensors

_MARGIN = 1.5  # times the largest step of the warm-up
_LEAP_MARGIN = 2.0  # likewise, for a step that raises an alarm by itself
_LEAST_LEAP = 3.0  # standard deviations
_SLOW = 0.8  # a sensor that swayed this much in the warm-up may be a random walk
_LARGEST, _LEAP, _SWAY, _ROWS_HELD, _JUMP, _MOVE, _MEAN_MOVE = range(7)


class Jumps(State):
    """Learns how far each sensor moves in one row, from standardised windows and their `sway`."""

    def __init__(self, windows: Floats, sway: Floats) -> None:
        steps = np.nan_to_num(np.abs(np.diff(windows, axis=1)))
        largest = steps.max(axis=(0, 1), initial=0.0)
        is_known = np.count_nonzero(steps[:, -1:], axis=(0, 1)) >= 2
        self._table = np.zeros((7, windows.shape[2]))
        self._table[_LARGEST] = _MARGIN * largest
        self._table[_LEAP] = is_known / np.maximum(_LEAP_MARGIN * largest, _LEAST_LEAP)
        self._table[_SWAY] = np.minimum(sway / _SLOW, 1.0) ** 2
        self._n_warmup = len(windows)

    @property
    def held(self) -> np.ndarray:
        """Which sensors are predicted from before a jump."""
        return self._table[_ROWS_HELD] > 0

    def leap(self, window: Floats) -> float:
        """The largest step into a window's newest row, as a share of what would be a fault."""
        return _leap(self._table, window)

    def hold(self, raw: Floats, sensors: Sensors) -> None:
        """In the newest row of a window, put back the last value of each sensor that jumped."""
        if len(raw) > 1:
            _hold(self._table, raw, sensors.columns, sensors.center, sensors.scale, self._n_warmup)

    def release(self) -> None:
        self._table[_ROWS_HELD] = 0.0


@kernel
def _leap(table: Floats, window: Floats) -> float:
    """max |window[-1] - window[-2]| / limit, over the sensors that have both values."""
    worst = 0.0
    for j in range(window.shape[1] if len(window) > 1 else 0):
        share = abs(window[-1, j] - window[-2, j]) * table[_LEAP, j]
        worst = share if share > worst else worst
    return worst


@kernel
def _hold(table: Floats, raw: Floats, columns: Ints, center: Floats, scale: Floats, n: int) -> None:
    """Hold a sensor while it is farther away than it could have moved in the t rows since:

        reach = largest + sway (2 sqrt(6 t / n) + sqrt(12) t / n)    standard deviations

    These are the random walk and the trend that have a variance of 1 over n rows. The distance is
    smoothed, so that noise does not let go of a sensor that has not come back.
    """
    for j in range(len(columns)):
        t, jump = table[_ROWS_HELD, j], table[_JUMP, j]
        wander = 2 * np.sqrt(6 * t / n) + np.sqrt(12.0) * t / n
        reach = scale[j] * (table[_LARGEST, j] + table[_SWAY, j] * wander)
        old, new = raw[-2, columns[j]], raw[-1, columns[j]]
        move = new - old
        step = move - table[_MOVE, j] if t else move
        if abs(step + jump) < 0.5 * abs(jump):  # the fault has cleared
            table[_JUMP, j], is_held = 0.0, False
        elif t == 0:
            # A step back to the warm-up's level may end a fault that came unseen. But a slow sensor
            # may have wandered off in good health, and then a large step is news.
            is_home = abs(new - center[j]) < min(3 * scale[j], 0.5 * abs(old - center[j]))
            is_news = table[_SWAY, j] == 1 and abs(move) > 2 * reach
            is_held = abs(move) > reach and (is_news or not is_home)
            if is_held:
                table[_JUMP, j] = table[_MOVE, j] = table[_MEAN_MOVE, j] = move
        elif np.isnan(move):
            is_held = True
        else:
            table[_MOVE, j] = move
            table[_MEAN_MOVE, j] += 0.1 * (move - table[_MEAN_MOVE, j])
            is_held = max(abs(move), abs(table[_MEAN_MOVE, j])) > reach
        table[_ROWS_HELD, j] = t + 1 if is_held else 0.0
        if is_held:
            raw[-1, columns[j]] = old
