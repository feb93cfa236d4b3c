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
_LARGEST, _ROWS_HELD, _JUMP = range(3)


class Jumps(State):
    """Learns from standardised windows how far each sensor moves in one row."""

    def __init__(self, windows: Floats) -> None:
        steps = np.nan_to_num(np.abs(np.diff(windows, axis=1)))
        self._table = np.zeros((3, windows.shape[2]))
        self._table[_LARGEST] = _MARGIN * steps.max(axis=(0, 1), initial=0.0)
        self._n_warmup = len(windows)

    def hold(self, raw: Floats, sensors: Sensors) -> None:
        """In the newest row of a window, put back the last value of each sensor that jumped."""
        if len(raw) > 1:
            _hold(self._table, raw, sensors.columns, sensors.scale, self._n_warmup)

    def release(self) -> None:
        self._table[_ROWS_HELD] = 0.0


@kernel
def _hold(table: Floats, raw: Floats, columns: Ints, scale: Floats, n: int) -> None:
    """Hold a sensor while it is farther away than it could have moved in the t rows since:

        reach = largest + 2 sqrt(6 t / n) + sqrt(12) t / n    standard deviations

    These are the random walk and the trend that have a variance of 1 over n rows.
    """
    for j in range(len(columns)):
        t, jump = table[_ROWS_HELD, j], table[_JUMP, j]
        reach = table[_LARGEST, j] + 2 * np.sqrt(6 * t / n) + np.sqrt(12.0) * t / n
        move = raw[-1, columns[j]] - raw[-2, columns[j]]
        is_far = abs(move) > reach * scale[j]
        if t == 0 and abs(move + jump) < 0.5 * abs(jump):  # an old fault has cleared
            table[_JUMP, j] = 0.0
        elif is_far or (t > 0 and np.isnan(move)):
            raw[-1, columns[j]] = raw[-2, columns[j]]
            table[_ROWS_HELD, j] += 1
            table[_JUMP, j] = move if t == 0 else jump
        else:
            table[_ROWS_HELD, j] = 0.0
            if t > 0 and abs(move) < 0.5 * abs(jump):  # it came back, and was not just let go
                table[_JUMP, j] = 0.0
