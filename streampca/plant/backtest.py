"""How a fleet's events compare with the incidents that really happened."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

import numpy as np

from streampca.monitor import Event
from streampca.plant.fleet import Fleet
from streampca.plant.incidents import Incident
from streampca.plant.journal import Journal
from streampca.plant.notices import ASSET_KINDS, Notice, n_leaders
from streampca.plant.periods import Moment, Period, periods_of
from streampca.streams.tables import cells
from streampca.streams.tables.columns import Finder

WEEK = 7 * 86400
_PLACES = 2000  # at which an incident is tried, to find its chance of being caught


@dataclass
class Verdict:
    """What became of one incident.

    Attributes:
        event: The event that caught the incident, or None.
        delay: From the incident's start to the event's, in the table's unit of time, or in rows.
        remark: What else the engineer should know.
        chance: How likely the same events would have caught it at a time picked at random.
    """

    incident: Incident
    period: Period
    event: Event | None = None
    delay: float | None = None
    has_seconds: bool = True
    remark: str = ""
    sensors: list[str] = field(default_factory=list)
    chance: float = 0.0

    @property
    def caught(self) -> bool:
        return self.event is not None

    def fields(self) -> dict[str, Any]:
        """As JSON has it."""
        return {
            "name": self.incident.name,
            "caught": self.caught,
            "delay_seconds": self.delay if self.has_seconds else None,
            "sensors": self.sensors,
            "id": self.event and self.event.id,
            "asset": self.event.asset if self.event else self.incident.asset or None,
            "remark": self.remark,
            "chance": self.chance,
        }


class Backtest:
    """An incident is caught if an event starts during it, or an alarm just before it and lasts.

    An alarm that has long been standing catches nothing, since it tells the engineer nothing new.
    Pass it all notices: a journal keeps only the latest events.
    """

    def __init__(self, fleet: Fleet, incidents: Sequence[Incident]) -> None:
        self._fleet, self._incidents = fleet, incidents
        self._events = {e.id: e for asset in fleet.assets.values() for e in asset.events()}
        self._periods: list[Period] | None = None

    def add(self, notices: Iterable[Notice]) -> None:
        self.periods()  # a bad time is refused at the first rows, and not after the last
        events = (n for n in notices if isinstance(n, Event) and n.kind in ASSET_KINDS)
        self._events.update((event.id, event) for event in events)

    def periods(self) -> list[Period]:
        if self._periods is None and self._fleet.names:
            ends = [(incident.start, incident.end) for incident in self._incidents]
            try:
                for incident in self._incidents:
                    self._sensors(incident)
                self._periods = periods_of(ends, self._fleet.timing)
            except ValueError as error:
                raise ValueError(f"in the incidents, {error}") from None
        return self._periods or []

    def verdicts(self) -> list[Verdict]:
        """One for each incident, in their order."""
        self.add(self._fleet.open_entries())
        pairs = zip(self._incidents, self.periods(), strict=False)
        return [self._verdict(incident, period) for incident, period in pairs]

    def other_alarms(self) -> tuple[int, float | None]:
        """The alarms that belong to no incident: how many, and how many a week of scored rows."""
        explained = {
            event.id
            for incident, period in zip(self._incidents, self.periods(), strict=False)
            for event, _ in self._matches(incident, period)
        }
        fleet = self._fleet
        journals = [asset.journal for asset in fleet.assets.values()]
        n_explained = sum(self._events[key].kind == "alarm" for key in explained)
        count = sum(journal.counts["alarm"] for journal in journals) - n_explained
        seconds = sum(journal.totals["scored"] for journal in journals) * (fleet.timing.step or 0)
        return count, count * WEEK / seconds if seconds and self._has_seconds else None

    @property
    def _has_seconds(self) -> bool:
        return self._fleet.timing.kind not in (None, "numbers")

    def _journals(self, incident: Incident) -> dict[str | None, Journal]:
        return {
            name: asset.journal
            for name, asset in self._fleet.assets.items()
            if not (incident.asset and name) or cells.folded(name) == cells.folded(incident.asset)
        }

    def _sensors(self, incident: Incident) -> set[str]:
        names = self._fleet.names
        return set(Finder(names).matching(incident.sensors))

    def _candidates(self, incident: Incident) -> list[Event]:
        """The events on an incident's assets that blame its sensors."""
        assets, sensors = self._journals(incident), self._sensors(incident)
        events = [event for event in self._events.values() if event.asset in assets]
        return [event for event in events if not sensors or sensors & _blamed(event)]

    def _lead(self, event: Event, length: float) -> float:
        """How long after an event's start an incident of this length may begin and be caught."""
        lasted = inf if event.end_instant is None else event.end_instant - event.start_instant
        lead = min(lasted, length) if event.kind == "alarm" and length < inf else 0.0
        grid = self._fleet.timing.grid  # whose rows may bear a time before their readings
        return max(lead, grid.step if grid else 0.0)

    def _matches(self, incident: Incident, period: Period) -> list[tuple[Event, float]]:
        """The events that count for an incident, with their delays."""
        spans = {name: span(period, j) for name, j in self._journals(incident).items()}
        matches = []
        for event in self._candidates(incident):
            start, end = spans[event.asset]
            if start - self._lead(event, end - start) <= event.start_instant <= end:
                matches.append((event, event.start_instant - start))
        return matches

    def _chance(self, incident: Incident, period: Period) -> float:
        """The share of places among the scored rows at which the incident would be caught."""
        events = self._candidates(incident)
        if not events:
            return 0.0
        journal = max(self._journals(incident).values(), key=lambda each: each.totals["scored"])
        (start, end), stretches = span(period, journal), journal.overview.stretches()
        is_scored = np.isfinite(stretches.scores)
        starts, ends = stretches.starts[is_scored], stretches.ends[is_scored]
        if not len(starts) or end < starts.min() or start > ends.max():
            return 0.0
        end = min(end, ends.max())
        # The scored rows are taken as a circle, so that a long incident fits everywhere.
        first, whole = starts.min(), ends.max() - starts.min() or 1.0
        places, is_caught = np.linspace(0, whole, _PLACES, endpoint=False), np.zeros(_PLACES, bool)
        for event in events:
            lead = self._lead(event, end - start)
            is_caught |= (event.start_instant + lead - first - places) % whole <= lead + end - start
        return float(is_caught.mean())

    def _verdict(self, incident: Incident, period: Period) -> Verdict:
        verdict = Verdict(incident, period, has_seconds=self._has_seconds)
        verdict.chance = self._chance(incident, period)
        if matches := self._matches(incident, period):
            event, delay = min(matches, key=lambda m: (m[0].kind != "alarm", m[1]))
            verdict.event, verdict.delay = event, max(delay, 0.0)
            verdict.sensors = list(event.onset_sensors or event.sensors)
            verdict.remark = f"the {event.kind} began before it" if delay < 0 else ""
            if (first := min(matches, key=lambda m: m[1]))[1] < delay:
                verdict.remark = (
                    f"{first[0].kind} came sooner, at {first[0].start_time or first[0].start_row}"
                )
            return verdict
        journals = self._journals(incident)
        spans = {name: span(period, journal) for name, journal in journals.items()}
        if not journals:
            verdict.remark = "there is no such asset"
        elif not any(_was_scored(journals[name], *spans[name]) for name in journals):
            verdict.remark = "no row of it was scored"
        elif self._matches(incident._replace(sensors=()), period):
            verdict.remark = "the events during it blamed other sensors"
        elif any(
            event.kind == "alarm"
            and event.start_instant < spans[event.asset][0] <= (event.end_instant or inf)
            for event in self._events.values()
            if event.asset in spans
        ):
            verdict.remark = "an earlier alarm was still standing"
        return verdict


def _blamed(event: Event) -> set[str]:
    """The sensors that an event's sentence would name, at its onset or overall."""
    return {
        sensor
        for sensors, shares in (
            (event.sensors, event.shares),
            (event.onset_sensors, event.onset_shares),
        )
        for sensor in sensors[: n_leaders(shares)]
    }


def span(period: Period, journal: Journal) -> tuple[float, float]:
    """A period in an asset's instants."""

    def instant(moment: Moment) -> float:
        if moment.is_absolute:
            return moment.seconds
        roughly = moment.seconds - journal.offset_at(moment.seconds)
        return moment.seconds - journal.offset_at(roughly)

    return instant(period.start), instant(period.end)


def _was_scored(journal: Journal, start: float, end: float) -> bool:
    if any(first <= start and end <= last for _, first, last in journal.pauses):
        return False
    stretches = journal.overview.stretches()
    overlaps = (stretches.starts <= end) & (stretches.ends >= start)
    return bool(np.isfinite(stretches.scores[overlaps]).any())
