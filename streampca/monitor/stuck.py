"""Find sensors that repeat one value for far longer than they ever did."""

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.jit import kernel
from streampca.core.state import State

_LEAST_ROWS = 20
_MARGIN = 4  # times the longest normal hold
_LEAST_CHANGES = 20  # a tag that has changed less often may be a set point
_LAST, _HELD, _LONGEST, _FINEST, _CHANGES, _VALUES = range(6)


class Holds(State):
    """Counts for how many rows each sensor has held its value. Missing cells do not count.

    Attributes:
        stuck: Which sensors are stuck now.
    """

    def __init__(self, n_features: int) -> None:
        self._table = np.zeros((6, n_features))
        self.stuck = np.zeros(n_features, bool)
        self.n_stuck = 0

    @property
    def rows_held(self) -> Floats:
        return self._table[_HELD]

    def widen(self, n_features: int) -> None:
        self._table = padded(self._table, (6, n_features))
        self.stuck = padded(self.stuck, (n_features,))

    def update(self, row: Floats, judge: bool) -> None:
        """Take in a row. Unless we `judge`, every hold counts as normal."""
        self.n_stuck = _update(self._table, self.stuck, row, judge)


@kernel
def _update(table: Floats, stuck: np.ndarray, row: Floats, judge: bool) -> int:
    """Stuck means held > max(20, longest max(4, longest / mean)), over the normal holds.

    An analyser's holds are all alike, so its margin is 4. A coarse sensor that wanders has a few
    holds far above their mean, and may have longer ones yet.
    """
    n_stuck = 0
    for j in range(len(row)):
        held = table[_HELD, j]
        if np.isnan(row[j]):
            pass
        elif row[j] == table[_LAST, j] or held == 0:
            table[_LAST, j], table[_HELD, j] = row[j], held + 1
        else:
            step = abs(row[j] - table[_LAST, j])
            # A coarse sensor that leaves by its smallest step was only resting between levels.
            if not stuck[j] or step < 1.5 * table[_FINEST, j]:
                table[_LONGEST, j] = max(table[_LONGEST, j], held)
                table[_VALUES, j] += held
            table[_FINEST, j] = min(table[_FINEST, j], step) if table[_CHANGES, j] else step
            table[_LAST, j], table[_HELD, j] = row[j], 1.0
            table[_CHANGES, j] += 1
        stuck[j] = False
        if judge and table[_CHANGES, j] >= _LEAST_CHANGES and table[_HELD, j] > _LEAST_ROWS:
            longest, mean = table[_LONGEST, j], table[_VALUES, j] / table[_CHANGES, j]
            stuck[j] = table[_HELD, j] > longest * max(_MARGIN, longest / mean)
        n_stuck += stuck[j]
    return n_stuck
