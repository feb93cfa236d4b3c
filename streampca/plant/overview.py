"""All of an asset's rows in a bounded number of stretches, for a picture."""

from typing import Self

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.record import Fields, Record

# The columns of `Overview.table`. Each sensor then has its least and its negated greatest value,
# so that stretches are merged by taking minima.
FIRST_ROW, START, NEGATED_END, NEGATED_SCORE, MODE, SENSORS = range(6)


class Overview:
    """Stretches of `length` rows, which doubles whenever there are more than `most`.

    The score is the highest share of its limit, and NaN in a warm-up. The mode is the lowest.
    """

    def __init__(self, most: int) -> None:
        self.most, self.length = most, 1
        self.table: Floats = np.empty((0, SENSORS))

    def add(
        self, first_row: int, instants: Floats, scores: Floats, modes: Floats, values: Floats
    ) -> None:
        rows = np.empty((len(values), SENSORS + 2 * values.shape[1]))
        rows[:, FIRST_ROW] = np.arange(first_row, first_row + len(rows))
        rows[:, START], rows[:, NEGATED_END] = instants, -instants
        rows[:, NEGATED_SCORE], rows[:, MODE] = -scores, modes
        rows[:, SENSORS::2], rows[:, SENSORS + 1 :: 2] = values, -values
        if self.table.shape[1] < rows.shape[1]:
            self.table = padded(self.table, (len(self.table), rows.shape[1]), np.nan)
        latest = self._merged(np.concatenate([self.table[-1:], rows]))
        if len(latest) == 1 and len(self.table):
            self.table[-1] = latest[0]
        else:
            self.table = np.concatenate([self.table[:-1], latest])
        while len(self.table) > self.most:
            self.length *= 2
            self.table = self._merged(self.table)

    def _merged(self, table: Floats) -> Floats:
        stretches = table[:, FIRST_ROW] // self.length
        starts = np.flatnonzero(stretches[1:] != stretches[:-1]) + 1
        return np.fmin.reduceat(table, np.concatenate([[0], starts]))

    def shift(self, seconds: float) -> None:
        self.table[:, START] += seconds
        self.table[:, NEGATED_END] -= seconds

    def instant_of(self, row: int) -> float:
        """About when a row was."""
        return float(np.interp(row, self.table[:, FIRST_ROW], self.table[:, START]))

    def record(self) -> Record:
        return {"most": self.most, "length": self.length, "stretches": self.table}

    @classmethod
    def restored(cls, saved: Fields, n_sensors: int) -> Self:
        overview = cls(saved.integer("most", least=2))
        overview.length = saved.integer("length", least=1)
        widths = range(SENSORS, SENSORS + 2 * n_sensors + 1, 2)
        overview.table = saved.floats("stretches", (None, widths), missing=True, infinite=True)
        return overview
