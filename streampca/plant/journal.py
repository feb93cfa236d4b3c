"""One asset's history in the table's own times, of bounded size."""

from collections import Counter
from math import inf
from typing import NamedTuple, Self

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.record import Fields, Record
from streampca.monitor import Event, Expected, Readings
from streampca.monitor.events import KINDS
from streampca.plant.entries import Entry, event_id
from streampca.plant.evidence import ROWS_AFTER, Evidence, RecentRows
from streampca.plant.overview import Overview
from streampca.streams.tables.timing.stamps import spelt_time


class Room(NamedTuple):
    """How many events of each kind, charts, stretches of the overview and pauses are kept."""

    events: int
    evidence: int
    stretches: int
    pauses: int


ALONE, IN_A_FLEET = Room(300, 400, 640, 1000), Room(30, 6, 200, 50)
LONGEST_TIME = 64
_MOST_OFFSETS = 200


class Journal:
    """Events, totals, and what the report draws.

    Attributes:
        totals: How many rows were "scored", in "alarm" and in "drift", and how many left out.
        counts: How many events of each kind have started, and how many gaps there were.
        ended: The latest events of each kind that have ended.
        evidence: For the events that matter most, by id, the rows round the onset.
        pauses: The latest stretches without scores, as [why, from instant, to instant].
        offsets: Each change of the plant's clock, as [instant, offset].
    """

    def __init__(self, asset: str | None, n_rows: int = 0) -> None:
        self.asset, self.room = asset, ALONE if asset is None else IN_A_FLEET
        self.first_time = ""
        self.totals: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.ended: dict[str, list[Entry]] = {kind: [] for kind in KINDS}
        self.evidence: dict[str, Evidence] = {}
        self.pauses: list[list] = []
        self.offsets: list[list[float]] = []
        self.overview = Overview(self.room.stretches)
        self.recent = RecentRows(n_rows)
        self._starts: dict[int, list] = {}  # by row, the time and instant of open events' starts
        self._awaited: dict[str, int] = {}  # onsets whose later rows have not all come

    @property
    def n_rows(self) -> int:
        return self.recent.last_row

    def add_rows(
        self,
        times: list[str],
        instants: Floats,
        values: Floats,
        readings: Readings,
        expected: Expected,
    ) -> None:
        ready = readings.ready
        if not self.n_rows:
            self.first_time = times[0]
        for name, flags in (
            ("scored", ready),
            ("alarm", readings.alarm),
            ("drift", readings.drift),
        ):
            self.totals[name] += int(np.count_nonzero(flags))
        scores = np.divide(readings.score, readings.limit, np.full(len(ready), np.nan), where=ready)
        modes = np.where(ready, readings.mode, np.nan)
        self.overview.add(self.n_rows + 1, instants, scores, modes, values)
        self.recent.add(times, instants, np.stack([values, expected.low, expected.high], axis=1))

    def add_offsets(self, instants: Floats, offsets: Floats) -> None:
        before = self.offsets[-1][1] if self.offsets else inf
        for row in np.flatnonzero(offsets != np.concatenate([[before], offsets[:-1]])).tolist():
            self.offsets.append([float(instants[row]), float(offsets[row])])
        del self.offsets[:-_MOST_OFFSETS]

    def add_pause(self, why: str, start: float, end: float) -> None:
        if self.pauses and self.pauses[-1][0] == why != "gap" and self.pauses[-1][2] == start:
            self.pauses[-1][2] = end
        else:
            self.pauses.append([why, start, end])
            del self.pauses[: -self.room.pauses]

    def add_notice(self, event: Event) -> Entry:
        entry = self.entry(event)
        if event.end is None:
            self.counts[event.kind] += 1
            self._starts[entry.start_row] = [entry.start_time, entry.start_instant]
            self._awaited[entry.id] = entry.start_row
        else:
            self.ended[event.kind].append(entry)
        return entry

    @property
    def awaits_evidence(self) -> bool:
        """Whether the rows after some onset have all come."""
        return any(row + ROWS_AFTER <= self.n_rows for row in self._awaited.values())

    def keep_evidence(self, open_entries: list[Entry], names: list[str]) -> None:
        entries = {entry.id: entry for entry in self.entries(open_entries)}
        self._starts = {e.start_row: [e.start_time, e.start_instant] for e in open_entries}
        for key, row in list(self._awaited.items()):
            if row + ROWS_AFTER <= self.n_rows:
                del self._awaited[key]
                if key in entries and (evidence := self.evidence_of(entries[key], names)):
                    self.evidence[key] = evidence
        if len(self.evidence) > self.room.evidence:
            # The latest quarter stay whatever they are; of the others, the weightiest.
            keys = sorted(
                (k for k in self.evidence if k in entries), key=lambda k: entries[k].start_row
            )
            n_latest = max(self.room.evidence // 4, 1)
            older = sorted(keys[:-n_latest], key=lambda key: self.weight(entries[key]))
            kept = {*older[n_latest - self.room.evidence :], *keys[-n_latest:]}
            self.evidence = {key: self.evidence[key] for key in keys if key in kept}

    def trim(self) -> None:
        self.recent.trim()
        for entries in self.ended.values():
            del entries[: -self.room.events]

    def evidence_of(self, entry: Entry, names: list[str]) -> Evidence | None:
        sensors = entry.onset_sensors or entry.sensors
        return self.evidence.get(entry.id) or self.recent.evidence(entry.start_row, sensors, names)

    def entries(self, open_entries: list[Entry]) -> list[Entry]:
        """The ended events and these, oldest first."""
        ended = [entry for entries in self.ended.values() for entry in entries]
        return sorted(ended + open_entries, key=lambda entry: entry.start_row)

    def length(self, entry: Entry) -> int:
        """An event's rows: so far, if it is open."""
        return (entry.end_row or self.n_rows) - entry.start_row + 1

    def weight(self, entry: Entry) -> tuple[bool, bool, int]:
        """A key by which the events that matter most come last."""
        return entry.end_row is None, entry.kind == "alarm", self.length(entry)

    def beneath(self, entry: Entry) -> Entry | None:
        """The standing alarm that this one came on top of."""
        earlier = (
            each for each in reversed(self.ended["alarm"]) if each.start_row < entry.start_row
        )
        before = next(earlier, None) if entry.kind == "alarm" else None
        return before if before and before.outcome == "superseded" else None

    def offset_at(self, instant: float) -> float:
        earlier = [offset for since, offset in self.offsets if since <= instant]
        return earlier[-1] if earlier else self.offsets[0][1] if self.offsets else 0.0

    def entry(self, event: Event) -> Entry:
        sensors, onset_sensors = (
            [name if isinstance(name, str) else f"column{name + 1}" for name in names]
            for names in (event.sensors, event.onset_sensors)
        )
        key = event_id(self.asset, event.kind, event.start + 1, sensors)
        start = self._starts.get(event.start + 1) or self._time(event.start + 1)
        entry = Entry(key, event.kind, self.asset, event.start + 1, start[0], start[1])
        if event.end is not None:
            entry.end_row = event.end + 1
            entry.end_time, entry.end_instant = self._time(event.end + 1)
        entry.outcome, entry.peak = event.outcome, float(event.peak)
        entry.sensors, entry.onset_sensors = sensors, onset_sensors
        entry.shares, entry.onset_shares = list(event.shares), list(event.onset_shares)
        entry.deviations = list(event.deviations)
        entry.onset_deviations = list(event.onset_deviations)
        return entry

    def _time(self, row: int) -> tuple[str, float]:
        if 0 <= (index := self.recent.index(row)) < len(self.recent.times):
            return self.recent.times[index][:LONGEST_TIME], float(self.recent.instants[index])
        if not len(self.overview.table):
            return "", float(row)
        instant = self.overview.instant_of(row)
        is_dated = bool(self.offsets)
        return f"about {spelt_time(round(instant + self.offset_at(instant)))}" * is_dated, instant

    def shift(self, seconds: float) -> None:
        """All rows so far lie this much later than was thought."""
        self.overview.shift(seconds)
        self.recent.instants += seconds
        for entry in self.entries([]):
            entry.shift(seconds)
        for start in self._starts.values():
            start[1] += seconds
        self.pauses = [[why, start + seconds, end + seconds] for why, start, end in self.pauses]
        self.offsets = [[since + seconds, offset] for since, offset in self.offsets]

    def record(self) -> Record:
        return {
            "first_time": self.first_time,
            "totals": dict(self.totals),
            "counts": dict(self.counts),
            "ended": [entry.record() for entries in self.ended.values() for entry in entries],
            "starts": [[row, *start] for row, start in self._starts.items()],
            "awaited": self._awaited,
            "evidence": [{"id": key, **each.record()} for key, each in self.evidence.items()],
            "pauses": self.pauses,
            "offsets": self.offsets,
            "overview": self.overview.record(),
            "recent": self.recent.record(),
        }

    @classmethod
    def restored(cls, saved: Fields, asset: str | None, n_sensors: int) -> Self:
        journal = cls(asset)
        journal.first_time = saved.value("first_time", str)
        journal.totals.update(saved.value("totals", dict))
        journal.counts.update(saved.value("counts", dict))
        for fields in saved.value("ended", list):
            journal.ended[fields["kind"]].append(Entry(**fields))
        journal._starts = {row: start for row, *start in saved.value("starts", list)}
        journal._awaited = saved.value("awaited", dict)
        journal.evidence = {
            part.value("id", str): Evidence.restored(part) for part in saved.parts("evidence")
        }
        journal.pauses, journal.offsets = saved.value("pauses", list), saved.value("offsets", list)
        journal.overview = Overview.restored(saved.part("overview"), n_sensors)
        journal.recent = RecentRows.restored(saved.part("recent"), n_sensors)
        return journal
