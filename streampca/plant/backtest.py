"""A plant's list of the incidents that really happened, and how a fleet's events compare."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

import numpy as np

from streampca.monitor import Event
from streampca.plant.fleet import Fleet
from streampca.plant.journal import Journal
from streampca.plant.notices import ASSET_KINDS, Notice, leaders
from streampca.plant.periods import Moment, Period, periods_of
from streampca.plant.settings import sensors_like
from streampca.streams.tables import DAY, TableError, cells, read_cells

_PLACES = 2000  # at which an incident is tried, to find its chance of being caught
_HEADINGS = {
    "start": "start|begin|from|onset|beginn|von",
    "end": "end|stop|to|until|finish|ende|bis",
    "name": "name|incident|title|description|label|fault|event",
    "asset": "asset|machine|device|unit|equipment",
    "sensors": "sensors?|tags?|signals?",
}


class Incident(NamedTuple):
    """Times are as typed. With no end it is still going on; with no asset, any may show it.

    With `sensors`, which are names or wildcards, only an event that blames one of them catches it.
    """

    start: str
    end: str
    name: str
    asset: str = ""
    sensors: Sequence[str] = ()


def read_incidents(
    path: str | os.PathLike[str], group: str | None = None, **options: object
) -> list[Incident]:
    """Read a table with the columns start, end and name, and perhaps sensors and `group`.

    Raises:
        TableError: It cannot be read, or a line of it is broken.
    """
    incidents = []
    with read_cells(path, **options) as rows:
        for names, line, row in rows:
            start, end, name, asset, sensors = (
                cells.tidy(" ".join(row[c] for c in part)) for part in _columns(names, group)
            )
            if not any(map(str.isdigit, start)):
                raise TableError(f"line {line} has no start")
            end = "" if cells.is_status(end) else end
            name, asset = name or f"line {line}", cells.class_name(asset)
            named = [] if cells.is_status(sensors) else re.split(r"\s*[;|]\s*", sensors)
            incidents.append(Incident(start, end, name, asset, tuple(filter(None, named))))
    return incidents


def _columns(names: Sequence[str], group: str | None) -> list[list[int]]:
    """The columns of each field of an incident. A date and a time may have one each."""

    def named(words: str) -> list[int]:
        pattern = rf"(?i)(?:.*[\W_])?(?:{words})(?:ed)?(?:[\W_].*|time|date|id)?"
        return [column for column, name in enumerate(names) if re.fullmatch(pattern, name)]

    start, end, titles, assets, sensors = map(named, _HEADINGS.values())
    assets = (named(re.escape(group)) or assets)[:1] if group else []
    if not (start or end) and len(names) >= 2:
        start, end = [0], [1]
    if not (start and end):
        raise TableError("it needs the columns start, end and name")
    others = [c for c in range(len(names)) if c not in start + end + assets + sensors]
    others.sort(key=lambda c: (names[c].casefold() != "name", c not in titles))
    return [start[:2], end[:2], others[:1], assets, sensors[:1]]


@dataclass
class Verdict:
    """What became of one incident.

    Attributes:
        spans: For each asset that may show it, its start and end among that asset's instants.
        matches: The events that count for it.
        event: The one that caught it, or None.
        delay: From the incident's start to the event's, in the table's unit of time, or in rows.
        remark: What else the engineer should know.
        chance: How likely the same events would have caught it at a time picked at random.
    """

    incident: Incident
    spans: dict[str | None, tuple[float, float]]
    has_seconds: bool
    matches: list[Event] = field(default_factory=list)
    event: Event | None = None
    sensors: list[str] = field(default_factory=list)
    delay: float | None = None
    remark: str = ""
    chance: float = 0.0

    @property
    def caught(self) -> bool:
        return bool(self.matches)

    def fields(self) -> dict[str, Any]:
        """As JSON has it."""
        return {
            "name": self.incident.name,
            "delay_seconds": self.delay if self.has_seconds else None,
            "id": self.event and self.event.id,
            "asset": self.event.asset if self.event else self.incident.asset or None,
        } | {name: getattr(self, name) for name in ("caught", "sensors", "remark", "chance")}


class Backtest:
    """An incident is caught if an event starts during it, or an alarm just before it and lasts.

    An alarm that has long been standing catches nothing, since it tells the engineer nothing new.
    Pass it all notices: a journal keeps only the latest events.
    """

    def __init__(self, fleet: Fleet, incidents: Sequence[Incident]) -> None:
        self._fleet, self._incidents = fleet, incidents
        self._events = {e.id: e for asset in fleet.assets.values() for e in asset.events()}
        self._read: list[tuple[Incident, Period, list[str]]] = []

    def add(self, notices: Iterable[Notice]) -> None:
        """Take notices. A bad time or sensor in the incidents is refused with the first rows."""
        fleet, incidents = self._fleet, self._incidents
        try:
            if fleet.names and not self._read:
                periods = periods_of([(each.start, each.end) for each in incidents], fleet.timing)
                sensors = [sensors_like(fleet.names, each.sensors) for each in incidents]
                self._read = list(zip(incidents, periods, sensors, strict=True))
        except ValueError as error:
            raise ValueError(f"in the incidents, {error}") from None
        self._events |= {n.id: n for n in notices if isinstance(n, Event) and n.kind in ASSET_KINDS}

    def verdicts(self) -> list[Verdict]:
        """One for each incident, in their order."""
        self.add(self._fleet.open_entries())
        return [self._verdict(*each) for each in self._read]

    def other_alarms(self) -> tuple[int, float | None]:
        """The alarms that belong to no incident: how many, and how many a week of scored rows."""
        explained = {e.id for each in self.verdicts() for e in each.matches if e.kind == "alarm"}
        fleet, journals = self._fleet, [asset.journal for asset in self._fleet.assets.values()]
        count = sum(journal.counts["alarm"] for journal in journals) - len(explained)
        seconds = sum(journal.totals["scored"] for journal in journals) * (fleet.timing.step or 0)
        return count, count * 7 * DAY / seconds if seconds and fleet.has_seconds else None

    def _lead(self, event: Event, length: float) -> float:
        """How long after an event's start an incident of this length may begin and be caught."""
        lasted = inf if event.end_instant is None else event.end_instant - event.start_instant
        lead = min(lasted, length) if event.kind == "alarm" and length < inf else 0.0
        grid = self._fleet.timing.grid  # whose rows may bear a time before their readings
        return max(lead, grid.step if grid else 0.0)

    def _verdict(self, incident: Incident, period: Period, sensors: list[str]) -> Verdict:
        journals = {
            name: asset.journal
            for name, asset in self._fleet.assets.items()
            if not (incident.asset and name) or cells.folded(name) == cells.folded(incident.asset)
        }
        spans = {n: (_instant(period[0], j), _instant(period[1], j)) for n, j in journals.items()}
        verdict = Verdict(incident, spans, self._fleet.has_seconds)
        events = [event for event in self._events.values() if event.asset in spans]
        candidates = [e for e in events if not sensors or _blamed(e).intersection(sensors)]
        if candidates:
            name = max(journals, key=lambda name: journals[name].totals["scored"])
            verdict.chance = self._chance(candidates, journals[name], *spans[name])

        def delay(event: Event) -> float:
            return event.start_instant - spans[event.asset][0]

        def is_in_time(event: Event) -> bool:
            start, end = spans[event.asset]
            return start - self._lead(event, end - start) <= event.start_instant <= end

        if matches := sorted(filter(is_in_time, candidates), key=delay):
            best, first = min(matches, key=lambda event: event.kind != "alarm"), matches[0]
            verdict.matches, verdict.event, verdict.delay = matches, best, max(delay(best), 0.0)
            verdict.sensors = list(best.onset_sensors or best.sensors)
            if delay(first) < delay(best):
                time = first.start_time or first.start_row
                verdict.remark = f"{first.kind} came sooner, at {time}"
            elif delay(best) < 0:
                verdict.remark = f"the {best.kind} began before it"
        elif not journals:
            verdict.remark = "there is no such asset"
        elif not any(_was_scored(journals[name], *spans[name]) for name in journals):
            verdict.remark = "no row of it was scored"
        elif any(map(is_in_time, events)):
            verdict.remark = "the events during it blamed other sensors"
        elif any(
            event.start_instant < spans[event.asset][0] <= (event.end_instant or inf)
            for event in events
            if event.kind == "alarm"
        ):
            verdict.remark = "an earlier alarm was still standing"
        return verdict

    def _chance(self, events: list[Event], journal: Journal, start: float, end: float) -> float:
        """The share of places among the scored rows at which the incident would be caught."""
        stretches = journal.overview.stretches
        is_scored = np.isfinite(stretches.scores)
        first = stretches.starts.min(where=is_scored, initial=inf)
        last = stretches.ends.max(where=is_scored, initial=-inf)
        if first > last or end < first or start > last:
            return 0.0
        # The scored rows are taken as a circle, so that a long incident fits everywhere.
        length, whole = min(end, last) - start, last - first or 1.0
        places, is_caught = np.linspace(0, whole, _PLACES, endpoint=False), np.zeros(_PLACES, bool)
        for event in events:
            lead = self._lead(event, length)
            is_caught |= (event.start_instant + lead - first - places) % whole <= lead + length
        return float(is_caught.mean())


def _blamed(event: Event) -> set[str]:
    """The sensors that an event's sentence would name, at its onset or overall."""
    at_onset = leaders(event.onset_sensors, event.onset_shares)
    return {*leaders(event.sensors, event.shares), *at_onset}


def _instant(moment: Moment, journal: Journal) -> float:
    roughly = moment.seconds - journal.offset_at(moment.seconds)
    return moment.seconds if moment.is_absolute else moment.seconds - journal.offset_at(roughly)


def _was_scored(journal: Journal, start: float, end: float) -> bool:
    stretches = journal.overview.stretches
    overlaps = (stretches.starts <= end) & (stretches.ends >= start)
    is_paused = any(first <= start and end <= last for _, first, last in journal.pauses)
    return not is_paused and bool(np.isfinite(stretches.scores[overlaps]).any())
