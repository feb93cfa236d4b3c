"""One asset's history in the table's own times, of bounded size."""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.record import Fields, Record
from streampca.monitor import Event, Readings
from streampca.plant.evidence import ROWS_AFTER, Evidence, RecentRows
from streampca.plant.notices import ASSET_KINDS, event_id, event_record, restored_event
from streampca.plant.overview import Overview
from streampca.streams.tables.timing.stamps import DAY, spelt_time


class Room(NamedTuple):
    """How many events of each kind, charts, stretches of the overview and pauses are kept."""

    events: int
    evidence: int
    stretches: int
    pauses: int


class Pause(NamedTuple):
    """The instants between which nothing was scored. `why` is "gap" or one of `LEFT_OUT`."""

    why: str
    start: float
    end: float


ALONE, IN_A_FLEET = Room(300, 400, 640, 1000), Room(30, 6, 200, 50)
LEFT_OUT = ("excluded", "stopped")
TOTALS = ("scored", "alarm", "drift", *LEFT_OUT)
LONGEST_TIME = 64  # characters
_MOST_OFFSETS = 200


class Journal:
    """Events, totals, and what the report draws.

    Attributes:
        names: The sensors.
        totals: The number of rows of each of `TOTALS`.
        counts: How many events of each kind have started, and how many gaps there were.
        score: The latest row's score as a share of its limit, or None in a warm-up.
        ended: The latest events of each kind that have ended.
        evidence: For the events that matter most, by id, the rows around the onset.
        offsets: Each change of the plant's clock, as its instant and the new offset.
    """

    def __init__(self, asset: str | None, names: list[str], n_rows: int = 0) -> None:
        self.asset, self.names, self.room = asset, names, ALONE if asset is None else IN_A_FLEET
        self.first_time = ""
        self.totals: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.score: float | None = None
        self.ended: dict[str, list[Event]] = {kind: [] for kind in ASSET_KINDS}
        self.evidence: dict[str, Evidence] = {}
        self.pauses: list[Pause] = []
        self.offsets: list[list[float]] = []
        self.overview = Overview(self.room.stretches)
        self.recent = RecentRows(n_rows)
        self._starts: dict[int, tuple[str, float]] = {}  # by row, the times of open events' starts
        self._awaited: dict[str, int] = {}  # by id, the onsets whose later rows have not all come

    @property
    def n_rows(self) -> int:
        return self.recent.last_row

    def add_rows(
        self, times: list[str], instants: Floats, readings: Readings, sensors: Floats
    ) -> None:
        ready = readings.ready
        if not self.n_rows:
            self.first_time = times[0]
        for name, flags in zip(TOTALS, (ready, readings.alarm, readings.drift), strict=False):
            self.totals[name] += int(np.count_nonzero(flags))
        scores = np.divide(readings.score, readings.limit, np.full(len(ready), np.nan), where=ready)
        self.score = float(scores[-1]) if math.isfinite(scores[-1]) else None
        modes = np.where(ready, readings.mode, np.nan)
        self.overview.add(self.n_rows + 1, instants, scores, modes, sensors)
        self.recent.add(times, instants, sensors[:, [0, 2, 3]])

    def add_offsets(self, instants: Floats, offsets: Floats) -> None:
        before = self.offsets[-1][1] if self.offsets else math.inf
        for row in np.flatnonzero(offsets != np.concatenate([[before], offsets[:-1]])).tolist():
            self.offsets.append([float(instants[row]), float(offsets[row])])
        del self.offsets[:-_MOST_OFFSETS]

    def add_pause(self, why: str, start: float, end: float) -> None:
        if self.pauses and self.pauses[-1].why == why != "gap" and self.pauses[-1].end == start:
            start = self.pauses.pop().start
        self.pauses.append(Pause(why, start, end))
        del self.pauses[: -self.room.pauses]

    def add_notice(self, notice: Event) -> Event:
        event = self.dated(notice)
        if event.end is None:
            self.counts[event.kind] += 1
            self._starts[event.start_row] = event.start_time, event.start_instant
            self._awaited[event.id] = event.start_row
        else:
            self.ended[event.kind].append(event)
        return event

    def dated(self, event: Event) -> Event:
        """A monitor's event, with its asset, its times and the id that it has in a fleet."""
        sensors, onset_sensors = (
            tuple(name if isinstance(name, str) else f"column{name + 1}" for name in names)
            for names in (event.sensors, event.onset_sensors)
        )
        start = self._starts.get(event.start_row) or self._time(event.start_row)
        end = self._time(event.end_row) if event.end_row else (None, None)
        return replace(
            event,
            id=event_id(self.asset, event.kind, event.start, sensors),
            asset=self.asset,
            sensors=sensors,
            onset_sensors=onset_sensors,
            expected=event.expected or (math.nan,) * len(sensors),
            start_time=start[0],
            start_instant=start[1],
            end_time=end[0],
            end_instant=end[1],
        )

    @property
    def awaits_evidence(self) -> bool:
        """Whether the rows after some onset have all come."""
        return any(row + ROWS_AFTER <= self.n_rows for row in self._awaited.values())

    def keep_evidence(self, open_events: list[Event]) -> None:
        events = {event.id: event for event in self.events(open_events)}
        self._starts = {e.start_row: (e.start_time, e.start_instant) for e in open_events}
        for key, row in list(self._awaited.items()):
            if row + ROWS_AFTER <= self.n_rows:
                del self._awaited[key]
                if key in events and (evidence := self.evidence_of(events[key])):
                    self.evidence[key] = evidence
        if len(self.evidence) > self.room.evidence:
            # The latest quarter stay whatever they are; of the others, those that matter most.
            keys = [key for key in events if key in self.evidence]
            n_latest = max(self.room.evidence // 4, 1)
            older = sorted(keys[:-n_latest], key=lambda key: self.rank(events[key]))
            kept = {*older[n_latest - self.room.evidence :], *keys[-n_latest:]}
            self.evidence = {key: self.evidence[key] for key in keys if key in kept}

    def trim(self) -> None:
        self.recent.trim()
        for events in self.ended.values():
            del events[: -self.room.events]

    def evidence_of(self, event: Event) -> Evidence | None:
        sensors = event.onset_sensors or event.sensors
        kept = self.evidence.get(event.id)
        return kept or self.recent.evidence(event.start_row, sensors, self.names)

    def events(self, open_events: list[Event]) -> list[Event]:
        """The ended events and these, oldest first."""
        ended = [event for events in self.ended.values() for event in events]
        return sorted(ended + open_events, key=lambda event: event.start)

    def length(self, event: Event) -> int:
        """An event's rows: so far, if it is open."""
        return (event.end_row or self.n_rows) - event.start

    def rank(self, event: Event) -> tuple[bool, float]:
        """A key that is greatest for open events, and then goes by size times length.

        The size is the leading sensor's deviation in widths of its normal band, so that sensors of
        any unit compare. A stuck or lost sensor counts as if it were on the band's edge.
        """
        size, bands = 0.5, self.recent.values[-1:, 1:]
        if event.sensors and event.sensors[0] in self.names[: bands.shape[2] * len(bands)]:
            low, high = bands[0, :, self.names.index(event.sensors[0])].tolist()
            size = abs(event.deviations[0]) / (high - low) if high > low else 0.0
        return event.end is None, (size or 0.5) * self.length(event)

    def offset_at(self, instant: float) -> float:
        earlier = [offset for since, offset in self.offsets if since <= instant]
        return earlier[-1] if earlier else self.offsets[0][1] if self.offsets else 0.0

    def _time(self, row: int) -> tuple[str, float]:
        if 0 <= (index := self.recent.index(row)) < len(self.recent.times):
            return self.recent.times[index][:LONGEST_TIME], float(self.recent.instants[index])
        stretches = self.overview.stretches()
        if not len(stretches.starts):
            return "", float(row)
        instant = float(np.interp(row, stretches.first_rows, stretches.starts))
        if not self.offsets:  # the table has no dates
            return "", instant
        return f"about {spelt_time(round(instant + self.offset_at(instant)))}", instant

    def shift(self, seconds: float) -> None:
        """All rows so far lie this much later than was thought."""
        self.overview.shift(seconds)
        self.recent.instants += seconds
        for events in self.ended.values():
            for i, event in enumerate(events):
                start, end = event.start_instant + seconds, (event.end_instant or 0) + seconds
                events[i] = replace(event, start_instant=start, end_instant=end)
        self._starts = {row: (time, at + seconds) for row, (time, at) in self._starts.items()}
        self.pauses = [
            Pause(why, start + seconds, end + seconds) for why, start, end in self.pauses
        ]
        self.offsets = [[since + seconds, offset] for since, offset in self.offsets]

    def record(self) -> Record:
        return {
            "first_time": self.first_time,
            "totals": {name: self.totals[name] for name in TOTALS},
            "counts": {kind: self.counts[kind] for kind in (*ASSET_KINDS, "gap")},
            "score": self.score,
            "ended": [event_record(event) for events in self.ended.values() for event in events],
            "starts": [{"row": r, "time": t, "instant": at} for r, (t, at) in self._starts.items()],
            "awaited": self._awaited,
            "evidence": [{"id": key, **each.record()} for key, each in self.evidence.items()],
            "pauses": [{"why": why, "start": start, "end": end} for why, start, end in self.pauses],
            "offsets": np.array(self.offsets).reshape(-1, 2),
            "overview": self.overview.record(),
            "recent": self.recent.record(),
        }

    @classmethod
    def restored(cls, saved: Fields, asset: str | None, names: list[str]) -> Self:
        journal = cls(asset, names)
        journal.first_time = saved.value("first_time", str)
        totals, counts, awaited = map(saved.part, ("totals", "counts", "awaited"))
        journal.totals.update({name: totals.integer(name) for name in TOTALS})
        journal.counts.update({kind: counts.integer(kind) for kind in (*ASSET_KINDS, "gap")})
        journal.score = saved.number("score") if saved.has("score") else None
        for part in saved.parts("ended"):
            event = restored_event(part, ASSET_KINDS, [asset])
            journal.ended[event.kind].append(event)
        for part in saved.parts("starts"):
            journal._starts[part.integer("row")] = part.value("time", str), part.number("instant")
        journal._awaited = {key: awaited.integer(key) for key in awaited.names()}
        for part in saved.parts("evidence"):
            journal.evidence[part.value("id", str)] = Evidence.restored(part)
        for part in saved.parts("pauses"):
            why = part.choice("why", (*LEFT_OUT, "gap"))
            journal.pauses.append(Pause(why, part.number("start"), part.number("end")))
        journal.offsets = saved.floats("offsets", (None, 2)).tolist()
        saved.require(all(abs(o) <= DAY for _, o in journal.offsets), "offsets", "exceed a day")
        journal.overview = Overview.restored(
            saved.part("overview"), journal.room.stretches, len(names)
        )
        journal.recent = RecentRows.restored(saved.part("recent"), len(names))
        return journal
