"""How a fleet's events compare with the incidents that really happened."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

import numpy as np

from streampca.plant import overview
from streampca.plant.entries import Entry, Notice
from streampca.plant.fleet import Fleet
from streampca.plant.incidents import Incident
from streampca.plant.journal import Journal
from streampca.plant.periods import Moment, Period, periods_of
from streampca.streams.tables import cells

WEEK = 7 * 86400


@dataclass
class Verdict:
    """What became of one incident.

    Attributes:
        event: The event that caught the incident, or None.
        delay: From the incident's start to the event's, in the table's unit of time, or in rows.
        remark: What else the engineer should know.
    """

    incident: Incident
    period: Period
    event: Entry | None = None
    delay: float | None = None
    has_seconds: bool = True
    remark: str = ""
    sensors: list[str] = field(default_factory=list)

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
        }


class Backtest:
    """An incident is caught if an event starts during it, or an alarm just before it and lasts.

    An alarm that has long been standing catches nothing, since it tells the engineer nothing new.
    Pass it all notices: a journal keeps only the latest events.
    """

    def __init__(self, fleet: Fleet, incidents: Sequence[Incident]) -> None:
        self._fleet, self._incidents = fleet, incidents
        self._entries = {e.id: e for asset in fleet.assets.values() for e in asset.entries()}
        self._periods: list[Period] | None = None

    def add(self, notices: Iterable[Notice]) -> None:
        self.periods()  # a bad time is refused at the first rows, and not after the last
        events = (n for n in notices if isinstance(n, Entry) and n.kind != "silence")
        self._entries.update((entry.id, entry) for entry in events)

    def periods(self) -> list[Period]:
        if self._periods is None and self._fleet.names:
            ends = [(incident.start, incident.end) for incident in self._incidents]
            try:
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
            entry.id
            for incident, period in zip(self._incidents, self.periods(), strict=False)
            for entry, _ in self._matches(incident, period)
        }
        fleet = self._fleet
        journals = [asset.journal for asset in fleet.assets.values()]
        n_explained = sum(self._entries[key].kind == "alarm" for key in explained)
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

    def _matches(self, incident: Incident, period: Period) -> list[tuple[Entry, float]]:
        """The events that count for an incident, with their delays."""
        spans = {name: span(period, j) for name, j in self._journals(incident).items()}
        grid, matches = self._fleet.timing.grid, []
        slack = grid.step if grid else 0.0  # a grid's row may bear a time before its readings
        for entry in self._entries.values():
            if entry.asset in spans:
                start, end = spans[entry.asset]
                lasts = entry.kind == "alarm" and (
                    entry.end_instant is None or entry.end_instant >= start
                )
                lead = max(end - start if lasts and end < inf else 0, slack)
                if start - lead <= entry.start_instant <= end:
                    matches.append((entry, entry.start_instant - start))
        return matches

    def _verdict(self, incident: Incident, period: Period) -> Verdict:
        verdict = Verdict(incident, period, has_seconds=self._has_seconds)
        if matches := self._matches(incident, period):
            event, delay = min(matches, key=lambda m: (m[0].kind != "alarm", m[1]))
            verdict.event, verdict.delay = event, max(delay, 0.0)
            verdict.sensors = event.onset_sensors or event.sensors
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
        elif any(
            entry.kind == "alarm"
            and entry.start_instant < spans[entry.asset][0] <= (entry.end_instant or inf)
            for entry in self._entries.values()
            if entry.asset in spans
        ):
            verdict.remark = "an earlier alarm was still standing"
        return verdict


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
    table = journal.overview.table
    overlaps = (table[:, overview.START] <= end) & (-table[:, overview.NEGATED_END] >= start)
    return bool(np.isfinite(table[overlaps, overview.NEGATED_SCORE]).any())
