"""Group rows into events, and keep a bounded log of their starts and ends."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streampca.core.arrays import Floats, Ints, padded
from streampca.core.state import State

Names = Sequence[str] | None
_MOST_LEADERS = 5
_MOST_NOTICES = 2000


@dataclass(frozen=True)
class Event(State):
    """A stretch of rows in alarm, adrift, or with one sensor stuck. Rows count from 0.

    Attributes:
        kind: "alarm", "drift" or "stuck".
        start: The first row at which it was reported.
        end: Its last row, or None while it is open.
        peak: The highest score of an alarm, the largest drift in standard deviations, or the
            number of rows for which a stuck sensor held its value.
        peak_row: The row of that peak.
        sensors: Up to five leading sensors, most to blame first: names, or else column numbers.
        shares: Their shares of the blame over the whole event.
        reported: The row at which this notice was issued.
    """

    kind: str
    start: int
    end: int | None
    peak: float
    peak_row: int
    sensors: tuple[str | int, ...]
    shares: tuple[float, ...]
    reported: int


def named(columns: Ints, names: Names) -> tuple[str | int, ...]:
    return tuple(names[j] if names and j < len(names) else j for j in columns.tolist())


class Episode(State):
    """An open event, with the blame so far of each of its `columns`."""

    def __init__(self, kind: str, row: int) -> None:
        self.kind = kind
        self.start = self.last = self.peak_row = row
        self.peak = 0.0
        self.columns: Ints = np.empty(0, int)
        self.blame: Floats = np.empty(0)

    def extend(self, row: int, height: float, columns: Ints, blame: Floats | float) -> None:
        self.last = row
        if height > self.peak:
            self.peak, self.peak_row = height, row
        if len(columns) > len(self.columns):  # sensors that come into use go to the end
            self.columns, self.blame = columns, padded(self.blame, columns.shape)
        self.blame += blame

    def describe(self, names: Names, reported: int) -> Event:
        shares = self.blame / (self.blame.sum() or 1.0)
        leaders = np.argsort(-shares, kind="stable")[:_MOST_LEADERS]
        leaders = leaders[shares[leaders] > 0.1 * shares[leaders[0]]]
        sensors, blame = named(self.columns[leaders], names), tuple(shares[leaders].tolist())
        return Event(
            self.kind, self.start, None, self.peak, self.peak_row, sensors, blame, reported
        )


class EventLog(State):
    """The open episodes, under "alarm", "drift" or a stuck column, and the latest notices."""

    def __init__(self) -> None:
        self.open: dict[str | int, Episode] = {}
        self.notices: list[Event] = []

    def extend(
        self,
        key: str | int,
        row: int,
        height: float,
        columns: Ints,
        blame: Floats | float,
        names: Names,
    ) -> None:
        """Add a row to an episode, which starts here unless it is open."""
        is_new = key not in self.open
        if is_new:
            self.open[key] = Episode(key if isinstance(key, str) else "stuck", row)
        self.open[key].extend(row, height, columns, blame)
        if is_new:
            self._post(self.open[key].describe(names, row))

    def close(self, key: str | int, row: int, names: Names) -> None:
        episode = self.open.pop(key)
        self._post(replace(episode.describe(names, row), end=episode.last))

    def since(self, row: int) -> list[Event]:
        if not self.notices or self.notices[-1].reported < row:
            return []
        return self.notices[bisect_left(self.notices, row, key=lambda event: event.reported) :]

    def _post(self, notice: Event) -> None:
        self.notices.append(notice)
        # One row may bring news of every sensor, and all of that must be there to be read.
        while len(self.notices) > _MOST_NOTICES and self.notices[0].reported < notice.reported - 1:
            del self.notices[0]
