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


def windows_of(rows: Floats, lags: int, chosen: Ints, follows_gap: Flags | bool = False) -> Floats:
    """The chosen rows with those before them, (n, lags + 1, d). A gap or empty row cuts them."""
    is_first = np.r_[True, ~has_values(rows[:-1])] | follows_gap
    starts = np.maximum.accumulate(np.arange(len(rows)) * is_first)
    places = chosen[:, None] - np.arange(lags, -1, -1)
    windows = rows.take(places, axis=0, mode="clip")
    windows[places < starts[chosen, None]] = np.nan
    return windows


def has_values(rows: Floats) -> Flags:
    return np.asarray(~np.isnan(rows).all(axis=1))
