"""The latest rows, from which a monitor learns late and accepts an event."""

from typing import NamedTuple

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.monitor.tables import Flags, Table, fields

# A row is `quiet` if it was scored, and nothing was amiss.
MARK = fields(flags="alarm quiet follows_gap")


class History(NamedTuple):
    """Row t lives in slot t % capacity."""

    rows: Floats
    marks: Table

    def between(self, start: int, stop: int, now: int) -> tuple[Ints, Floats, Table]:
        """The numbers, values and marks of the rows in this range that are still here."""
        numbers = np.arange(max(start, now - len(self.rows), 0), stop)
        slots = numbers % len(self.rows)
        return numbers, self.rows.take(slots, axis=0), self.marks.take(slots)


def empty_history(n_rows: int, n_features: int) -> History:
    return History(np.full((n_rows, n_features), np.nan), np.zeros(n_rows, MARK))


def windows_of(rows: Floats, lags: int, follows_gap: Flags | bool = False) -> Floats:
    """Each row with the ones before it, (n, lags + 1, d). A gap or an empty row cuts them."""
    windows = np.full((len(rows), lags + 1, rows.shape[1]), np.nan)
    windows[:, -1] = rows
    is_cut = np.r_[True, ~has_values(rows[:-1])][: len(rows)] | follows_gap
    for lag in range(lags - 1, -1, -1):
        windows[1:, lag] = windows[:-1, lag + 1]
        windows[is_cut, lag] = np.nan
    return windows


def has_values(rows: Floats) -> Flags:
    return np.asarray(~np.isnan(rows).all(axis=1))
