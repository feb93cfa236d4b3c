"""The rows around an event's onset: what each leading sensor read, and what was expected of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.record import Fields, Record

ROWS_BEFORE, ROWS_AFTER = 40, 80
MOST_SENSORS = 3
_KEPT_ROWS = 200  # an event's end is nearly always known within this many
_READINGS: dict[str, Any] = {"least": -1e200, "most": 1e200, "missing": True}


@dataclass
class Evidence:
    """Rows from `first_row` on. `values` is (n_rows, 3, n_sensors): actual, low and high."""

    sensors: list[str]
    first_row: int
    times: list[str]  # of the first row and the last
    values: Floats

    def record(self) -> Record:
        return {name: getattr(self, name) for name in ("sensors", "first_row", "times", "values")}

    @classmethod
    def restored(cls, saved: Fields) -> Self:
        sensors, times = saved.texts("sensors"), saved.texts("times", 2)
        values = saved.floats("values", (range(1, _KEPT_ROWS), 3, len(sensors)), **_READINGS)
        return cls(sensors, saved.integer("first_row"), times, values)


class RecentRows:
    """The latest rows, up to row `last_row`, counted from 1."""

    def __init__(self, last_row: int = 0) -> None:
        self.last_row = last_row
        self.times: list[str] = []
        self.instants: Floats = np.empty(0)
        self.values: Floats = np.empty((0, 3, 0))

    def add(self, times: list[str], instants: Floats, values: Floats) -> None:
        if self.values.shape[2] < values.shape[2]:
            self.values = padded(self.values, (len(self.values), *values.shape[1:]), np.nan)
        self.last_row += len(times)
        self.times += times
        self.instants = np.concatenate([self.instants, instants])
        self.values = np.concatenate([self.values, values])

    def trim(self) -> None:
        if len(self.times) > _KEPT_ROWS:
            self.times = self.times[-_KEPT_ROWS:]
            self.instants = self.instants[-_KEPT_ROWS:].copy()
            self.values = self.values[-_KEPT_ROWS:].copy()

    def sparse_end(self) -> list[tuple[float, float]]:
        """The times at the end, if any, that few sensors have reached: their clocks may be fast."""
        is_full = 2 * np.isfinite(self.values[:, 0]).sum(axis=1) > self.values.shape[2]
        if not is_full.any() or is_full[-1]:
            return []
        return [(float(self.instants[is_full][-1]), float(self.instants[-1]) + 1e-3)]

    def index(self, row: int) -> int:
        """Negative for a row that is no longer held."""
        return row - 1 - self.last_row + len(self.times)

    def lately(self, column: int, n_rows: int) -> tuple[float, float]:
        """A sensor's mean deviation and expected value in the latest rows, or NaN."""
        actual, low, high = self.values[-n_rows:, :, column : column + 1].reshape(-1, 3).T
        expected = (low + high) / 2
        is_known = np.isfinite(actual - expected)
        if not is_known.any():
            return np.nan, np.nan
        return float((actual - expected)[is_known].mean()), float(expected[is_known].mean())

    def evidence(self, onset: int, sensors: Sequence[str], names: list[str]) -> Evidence | None:
        first = max(self.index(onset - ROWS_BEFORE), 0)
        end = min(self.index(onset + ROWS_AFTER) + 1, len(self.times))
        shown = [name for name in sensors if name in names[: self.values.shape[2]]][:MOST_SENSORS]
        if self.index(onset) < 0 or not shown:
            return None
        values = self.values[first:end, :, [names.index(name) for name in shown]]
        if np.isnan(values).all():
            return None
        first_row = self.last_row - len(self.times) + first + 1
        return Evidence(shown, first_row, [self.times[first], self.times[end - 1]], values)

    def record(self) -> Record:
        return {name: getattr(self, name) for name in ("last_row", "times", "instants", "values")}

    @classmethod
    def restored(cls, saved: Fields, n_sensors: int) -> Self:
        recent = cls(saved.integer("last_row", 0, 10**14))
        recent.times = saved.texts("times")
        n_rows = len(recent.times)
        recent.instants = saved.floats("instants", (n_rows,))
        shape = (n_rows, 3, range(n_sensors + 1))
        recent.values = saved.floats("values", shape, **_READINGS)
        return recent
