"""A monitor's history with the table's times, of bounded size, saved along with the monitor."""

from collections.abc import Iterable
from typing import Any, TypedDict

from streampca.core.arrays import Floats
from streampca.monitor import Event, Monitor, Reading

MOST_EVENTS = 300  # of each kind
_MOST_POINTS = 1000
_RECENT_ROWS = 256  # an event's end is known well within this many rows
_LONGEST_TIME = 64


class Entry(TypedDict):
    """An event, or a warm-up. Rows count from 1, and the end is None while it is open."""

    kind: str
    start_row: int
    start_time: str
    end_row: int | None
    end_time: str | None
    peak: float
    sensors: list[str]
    shares: list[float]


class Journal:
    """Keeps plain lists and dicts in the monitor's `metadata`, so that any program can load it.

    Attributes:
        totals: How many rows were "scored", in "alarm" and in "drift".
        counts: How many events of each kind have started.
        ended: The latest events of each kind that have ended.
        points: The chart, as [row, time, score, limit]: the worst row of each stretch.
    """

    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor
        self._kept: dict[str, Any] = monitor.metadata.setdefault("journal", {"stretch": 1})
        keep = self._kept.setdefault
        self.totals: dict[str, int] = keep("totals", {"scored": 0, "alarm": 0, "drift": 0})
        self.counts: dict[str, int] = keep("counts", {"alarm": 0, "drift": 0, "stuck": 0})
        self.ended: dict[str, list[Entry]] = keep("ended", {kind: [] for kind in self.counts})
        self.points: list[list[Any]] = keep("points", [])
        self._recent: dict[int, str] = keep("recent", {})
        self._starts: dict[int, str] = keep("starts", {})
        self.n_rows: int = getattr(monitor, "n_samples_seen_", 0)

    @property
    def first_time(self) -> str:
        return self._kept.get("first_time", "")

    @property
    def last_time(self) -> str:
        return self._time(self.n_rows)

    def observe(self, values: Floats, time: str) -> tuple[Reading, list[Entry]]:
        """The monitor's reading, and the events that start or end with it."""
        reading = self.monitor.observe_one(values)
        self.n_rows += 1
        self._recent[self.n_rows] = time = time[:_LONGEST_TIME]
        self._recent.pop(self.n_rows - _RECENT_ROWS, None)
        self._kept.setdefault("first_time", time)
        if reading.ready:
            self.totals["scored"] += 1
            self.totals["alarm"] += reading.alarm
            self.totals["drift"] += reading.drift
            self._plot([self.n_rows, time, reading.score, reading.limit])
        # `rebaseline` reports at the row to come, which is then told of its notices again.
        events = self.monitor.notices(self.n_rows - 1)[self._kept.pop("told", 0) :]
        self._kept["told"] = sum(event.reported == self.n_rows for event in events)
        notices = self._record(events) if events else []
        if reading.ready != self.monitor.ready_:
            notices.append(self._turning_point())
        return reading, notices

    def rebaseline(self) -> list[Entry]:
        self.monitor.rebaseline()
        events = self.monitor.notices(self.n_rows)
        told, self._kept["told"] = self._kept.get("told", 0), len(events)
        return [*self._record(events[told:]), self._turning_point()]

    def open_events(self) -> list[Entry]:
        return [self._entry(event) for event in self.monitor.open_events_]

    def events(self, kind: str) -> list[Entry]:
        """The latest events of one kind, ended or open, oldest first."""
        return self.ended[kind] + [entry for entry in self.open_events() if entry["kind"] == kind]

    def _turning_point(self) -> Entry:
        kind = "ready" if self.monitor.ready_ else "warmup"
        return self._entry(Event(kind, self.n_rows - 1, None, 0.0, 0, (), (), 0))

    def _record(self, events: Iterable[Event]) -> list[Entry]:
        entries = [self._entry(event) for event in events]
        for entry in entries:
            if entry["end_row"] is None:
                self.counts[entry["kind"]] += 1
                self._starts[entry["start_row"]] = entry["start_time"]
            else:
                self.ended[entry["kind"]].append(entry)
                del self.ended[entry["kind"]][:-MOST_EVENTS]
        for row in self._starts.keys() - {event.start + 1 for event in self.monitor.open_events_}:
            del self._starts[row]
        return entries

    def _entry(self, event: Event) -> Entry:
        return Entry(
            kind=event.kind,
            start_row=event.start + 1,
            start_time=self._time(event.start + 1),
            end_row=None if event.end is None else event.end + 1,
            end_time=None if event.end is None else self._time(event.end + 1),
            peak=event.peak,
            sensors=[s if isinstance(s, str) else f"column{s + 1}" for s in event.sensors],
            shares=list(event.shares),
        )

    def _time(self, row: int) -> str:
        return self._recent.get(row) or self._starts.get(row, "")

    def _plot(self, point: list[Any]) -> None:
        """Keep the worst point of each stretch. Stretches double when the chart is full."""
        points, stretch = self.points, self._kept["stretch"]
        if not points or points[-1][0] // stretch != point[0] // stretch:
            points.append(point)
        elif point[2] * points[-1][3] > points[-1][2] * point[3]:
            points[-1] = point
        if len(points) > _MOST_POINTS:
            self._kept["stretch"] *= 2
            crowded, points[:] = points[:], []
            for earlier in crowded:
                self._plot(earlier)

    @property
    def stretch(self) -> int:
        """How many rows each point of the chart stands for."""
        return self._kept["stretch"]
