"""Find sensors that repeat one value for far longer than they ever did."""

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.jit import kernel
from streampca.core.state import State

_LEAST_ROWS = 20
_MARGIN = 4  # times the longest normal hold
_LEAST_CHANGES = 20  # a tag that has changed less often may be a set point
_LAST, _HELD, _LONGEST, _FINEST, _CHANGES = range(5)


class Holds(State):
    """Counts for how many rows each sensor has held its value. Missing cells do not count.

    Attributes:
        stuck: Which sensors are stuck now.
    """

    def __init__(self, n_features: int) -> None:
        self._table = np.zeros((5, n_features))
        self.stuck = np.zeros(n_features, bool)

    @property
    def rows_held(self) -> Floats:
        return self._table[_HELD]

    def widen(self, n_features: int) -> None:
        self._table = padded(self._table, (5, n_features))
        self.stuck = padded(self.stuck, (n_features,))

    def update(self, row: Floats, judge: bool) -> int:
        """Take in a row, and return how many sensors are stuck. None is unless we `judge`."""
        return _update(self._table, self.stuck, row, judge)


@kernel
def _update(table: Floats, stuck: np.ndarray, row: Floats, judge: bool) -> int:
    """A sensor is stuck once held > max(20, 4 longest), with longest over its normal holds."""
    n_stuck = 0
    for j in range(len(row)):
        if row[j] == table[_LAST, j] or table[_HELD, j] == 0:
            if not np.isnan(row[j]):
                table[_LAST, j] = row[j]
                table[_HELD, j] += 1
        elif not np.isnan(row[j]):
            step = abs(row[j] - table[_LAST, j])
            # A coarse sensor that leaves by its smallest step was only resting between levels.
            if not stuck[j] or step < 1.5 * table[_FINEST, j]:
                table[_LONGEST, j] = max(table[_LONGEST, j], table[_HELD, j])
            table[_FINEST, j] = min(table[_FINEST, j], step) if table[_CHANGES, j] else step
            table[_LAST, j], table[_HELD, j] = row[j], 1.0
            table[_CHANGES, j] += 1
        stuck[j] = (
            judge
            and table[_CHANGES, j] >= _LEAST_CHANGES
            and table[_HELD, j] > max(_LEAST_ROWS, _MARGIN * table[_LONGEST, j])
        )
        n_stuck += stuck[j]
    return n_stuck
