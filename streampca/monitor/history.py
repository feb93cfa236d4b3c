"""The latest rows, from which a monitor learns late, accepts a state, and takes in a new sensor."""

import numpy as np

from streampca.core.arrays import Floats, Ints, padded
from streampca.core.record import Fields, Record
from streampca.monitor.tables import fields, restored_table, table_record

# `n_past` counts the rows before it in its window. A row that is `settled` was scored in `mode`.
MARK = fields(integers="mode n_past", flags="settled exceeded")
DELAY = 2.5  # warm-ups between a row and its learning, or a slow fault would be learned as it grew
RECENT_ROWS = 500  # that tell a sensor's present resolution
_QUIET_BEFORE, _QUIET_AFTER = 10, 50  # rows within the limit, around one that is learned


class History:
    """Row t lives in slot t % capacity. Every `interval` rows, those `delay` back are learned."""

    def __init__(self, delay: int, interval: int, lags: int, n_features: int) -> None:
        self.delay, self.interval, self._lags = delay, interval, lags
        capacity = max(delay, RECENT_ROWS) + interval + _QUIET_BEFORE + lags
        self.rows = np.full((capacity, n_features), np.nan)
        self.marks = np.zeros(capacity, MARK)

    @classmethod
    def after(cls, warmup: int, lags: int, n_features: int) -> "History":
        # Factoring costs p³ for windows of p cells, so a wide plant waits for more rows.
        p = (lags + 1) * n_features
        interval = max(100, min(p * p // 20, 8 * p))
        return cls(max(int(DELAY * warmup), _QUIET_AFTER), interval, lags, n_features)

    def held(self, start: int, now: int) -> Ints:
        """The numbers of the rows from `start` on whose windows are still here."""
        return np.arange(max(start, now - len(self.rows) + self._lags, 0), now)

    def quiet(self, start: int, stop: int, now: int) -> tuple[Ints, Ints]:
        """The rows in this range that are well clear of any alarm, and their modes."""
        numbers = np.arange(max(start, now - len(self.rows) + _QUIET_BEFORE + self._lags), stop)
        around = np.arange(stop - len(numbers) - _QUIET_BEFORE, stop + _QUIET_AFTER)
        counts = np.r_[0, self.marks["exceeded"][around % len(self.rows)].cumsum()]
        is_quiet = counts[len(counts) - len(numbers) :] == counts[: len(numbers)]
        numbers = numbers[is_quiet & self.marks["settled"][numbers % len(self.rows)]]
        return numbers, self.marks["mode"][numbers % len(self.rows)]

    def values(self, numbers: Ints) -> Floats:
        return self.rows[numbers % len(self.rows)]

    def windows(self, numbers: Ints) -> Floats:
        lags = np.arange(self._lags, -1, -1)
        windows = self.values(numbers[:, None] - lags)
        windows[lags > self.marks["n_past"][numbers % len(self.rows), None]] = np.nan
        return windows

    def widen(self, n_features: int, past: float) -> None:
        self.rows = padded(self.rows, (len(self.rows), n_features), past)

    def record(self) -> Record:
        marks = table_record(self.marks)
        return {"delay": self.delay, "interval": self.interval, "rows": self.rows, "marks": marks}

    @classmethod
    def restored(cls, saved: Fields, lags: int, n_features: int) -> "History":
        rows = saved.floats("rows", (None, n_features), -1e150, 1e150, missing=True)
        delay = saved.integer("delay", _QUIET_AFTER, len(rows))
        history = cls(delay, saved.integer("interval", 1, len(rows)), lags, n_features)
        saved.require(rows.shape == history.rows.shape, "rows", "must cover the delay")
        history.rows, history.marks = rows, restored_table(saved.part("marks"), MARK, (len(rows),))
        return history
