"""Group rows into events, and keep a bounded log of their starts and ends."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.jit import inlined_kernel, kernel
from streampca.monitor.tables import Entry, Table, fields

Names = Sequence[str] | None
KINDS = ("alarm", "drift", "stuck", "lost")
# There is one episode for alarm, one for drift, and then a stuck and a lost one for each sensor.
ALARM, DRIFT, STUCK, LOST = range(4)
# The kernel sets `due` where an event should be open, and `renewed` where a new one should start.
EPISODE = fields(
    floats="height peak",
    integers="id start last peak_row n_rows rows_quiet",
    flags="open due renewed",
)
# `deviation` and `expected` are sums over rows, each times the sensor's share of the row's blame.
TALLY = fields(floats="blame weight deviation expected")
QUIET_ROWS = 25  # an alarm event ends after this many rows without an alarm
ONSET_ROWS = 10
MOST_SUSPECTS = 5  # that a row's diagnosis takes out, and that an event names
_MOST_NOTICES = 2000


@dataclass(frozen=True)
class Event:
    """A stretch of rows in alarm or adrift, or with one sensor stuck or lost. Rows count from 0.

    A `Monitor` reports these, and a `Fleet` passes them on with their asset and times.

    Attributes:
        kind: "alarm", "drift", "stuck" or "lost". A fleet adds "silence" and "skipping".
        start: The first row at which it was reported.
        end: Its last row, or None while it is open.
        peak: The highest score of an alarm, the largest drift in standard deviations, or the
            number of rows for which a sensor was stuck or missing.
        peak_row: The row of that peak.
        sensors: Up to five leading sensors, most to blame first: names, or else column numbers.
        shares: Their shares of the blame over the whole event.
        reported: The row at which this notice was issued.
        id: The same in every notice of one event. A monitor counts from 0. A fleet gives text that
            also holds after a restart, such as "south/alarm/901".
        deviations: How far each of `sensors` read above its expected value, in its own units.
        onset_sensors: As `sensors`, over the first ten rows.
        onset_shares: Their shares then.
        onset_deviations: Their deviations then.
        outcome: None while open; then "recovered", "superseded" by a further fault, "drifting" if
            the alarm stopped before the sensor was back, "accepted" or "muted".
        expected: The expected values of `sensors`, averaged like `deviations`; or NaN.
        asset: Its asset, in a fleet with a `group`.
        start_time: The time of its first row as the table gave it, or "" if there is none.
        end_time: The same for its last row, or None while it is open.
        start_instant: As in `Block.instants`, or the row's number if the table has no times.
        end_instant: The same for its last row, or None while it is open.
    """

    kind: str
    start: int
    end: int | None = None
    peak: float = 0.0
    peak_row: int = 0
    sensors: tuple[Any, ...] = ()
    shares: tuple[float, ...] = ()
    reported: int = 0
    id: Any = 0
    deviations: tuple[float, ...] = ()
    onset_sensors: tuple[Any, ...] = ()
    onset_shares: tuple[float, ...] = ()
    onset_deviations: tuple[float, ...] = ()
    outcome: str | None = None
    expected: tuple[float, ...] = ()
    asset: str | None = None
    start_time: str = ""
    end_time: str | None = None
    start_instant: float = 0.0
    end_instant: float | None = None

    @property
    def start_row(self) -> int:
        """`start`, counted from 1 as the command does."""
        return self.start + 1

    @property
    def end_row(self) -> int | None:
        """`end`, counted from 1."""
        return None if self.end is None else self.end + 1

    @property
    def directions(self) -> tuple[str, ...]:
        """For each of `sensors`, "high" or "low"; or "" if it has no deviation."""
        return tuple(map(direction, self.deviations))

    @property
    def onset_directions(self) -> tuple[str, ...]:
        """The same for `onset_sensors`."""
        return tuple(map(direction, self.onset_deviations))


def direction(deviation: float) -> str:
    return "high" if deviation > 0 else "low" if deviation < 0 else ""


def named(columns: Any, names: Names) -> tuple[str | int, ...]:
    return tuple(names[j] if names and j < len(names) else int(j) for j in columns)


def with_names(event: Event, names: Names) -> Event:
    sensors, onset_sensors = named(event.sensors, names), named(event.onset_sensors, names)
    return replace(event, sensors=sensors, onset_sensors=onset_sensors)


@inlined_kernel
def follow(episode: Entry, is_due: bool, is_high: bool, now: int, height: float) -> bool:
    """Extend an open episode by a row that `is_high`. Returns whether it must start or end."""
    episode["due"], episode["height"] = is_due, height
    if episode["renewed"] or is_due != episode["open"]:
        return True
    episode["n_rows"] = episode["n_rows"] + 1 if is_due else 0
    if is_due and is_high:
        episode["last"] = now
        if height > episode["peak"]:
            episode["peak"], episode["peak_row"] = height, now
    return False


@kernel
def tally(tallies: Table, age: int, verdict: Floats) -> None:
    """Add a row's verdict to an event's tallies: the whole, and the onset's."""
    total = verdict[0].sum() + 1e-300
    for part in range(2 if age < ONSET_ROWS else 1):
        for j in range(verdict.shape[1]):
            if verdict[0, j] > 0 and not np.isnan(verdict[2, j]):
                entry, share = tallies[part, j], verdict[0, j] / total
                entry["blame"] += verdict[0, j]
                entry["weight"] += share
                entry["deviation"] += share * verdict[1, j]
                entry["expected"] += share * verdict[2, j]


class EventLog:
    """The episodes that kernels extend, and the latest notices, whose sensors are column numbers.

    Attributes:
        confirmed: The ids of the events that are known to be faults.
    """

    def __init__(self, n_features: int) -> None:
        self.episodes = np.zeros(2 + 2 * n_features, EPISODE)
        self.tallies = np.zeros((2, 2, n_features), TALLY)
        self.notices: list[Event] = []
        self.confirmed: set[int] = set()
        self.n_events = 0

    def widen(self, n_features: int) -> None:
        self.episodes = padded(self.episodes, (2 + 2 * n_features,))
        self.tallies = padded(self.tallies, (2, 2, n_features))

    def update(self, now: int, verdicts: Floats, adrift: set[int]) -> None:
        """Start and end the events that the kernel has asked for at this row.

        An alarm has not recovered while one of its sensors is among those `adrift`.
        """
        episodes, is_confirmed = self.episodes, self.is_confirmed()
        for i in np.flatnonzero((episodes["due"] != episodes["open"]) | episodes["renewed"]):
            is_due, height = episodes[i]["due"], episodes[i]["height"]
            outcome = "superseded" if is_due else "recovered"
            if i == ALARM and not is_due and adrift.intersection(self.event(i, now).sensors):
                outcome = "drifting"
            self.close(i, now, outcome)
            if is_due:
                episodes[i] = (height, height, self.n_events, now, now, now, 1, 0, 1, 1, 0)
                if i <= DRIFT:
                    self.tallies[i] = 0
                    tally(self.tallies[i], 0, verdicts[i])
                    if is_confirmed:  # the fault goes on, under another id
                        self.confirmed.add(self.n_events)
                self.n_events += 1
                self.notices.append(self.event(i, now))

    def close(self, i: Any, reported: int, outcome: str) -> None:
        if self.episodes[i]["open"]:
            self.notices.append(self.event(i, reported, outcome))
            self.episodes[i] = np.zeros((), EPISODE)

    def is_confirmed(self) -> bool:
        """Whether the open alarm or drift event is known to be a fault."""
        return any(each["open"] and each["id"] in self.confirmed for each in self.episodes[:STUCK])

    def event(self, i: Any, reported: int, outcome: str | None = None) -> Event:
        episode = self.episodes[i]
        rows = {name: episode[name].item() for name in ("id", "start", "peak", "peak_row")}
        rows |= {"reported": reported, "end": int(episode["last"]) if outcome else None}
        alone = {"sensors": (int(i) // 2 - 1,), "shares": (1.0,), "deviations": (0.0,)}
        whole, onset = map(_leaders, self.tallies[i]) if i <= DRIFT else (alone, alone)
        rows |= whole | {f"onset_{name}": onset[name] for name in alone}
        return Event(KINDS[i if i <= DRIFT else STUCK + i % 2], outcome=outcome, **rows)

    def open_events(self, latest: int) -> dict[int, Event]:
        """By their episode's number."""
        return {int(i): self.event(i, latest) for i in np.flatnonzero(self.episodes["open"])}

    def find(self, number: Any) -> Event:
        """The latest word on an alarm or drift event."""
        for event in reversed([*self.notices, *self.open_events(0).values()]):
            if event.id == number and event.kind in KINDS[:STUCK]:
                return event
        raise ValueError(f"there is no alarm or drift event with the id {number!r}")

    def since(self, row: int) -> list[Event]:
        return self.notices[bisect_left(self.notices, row, key=attrgetter("reported")) :]

    def trim(self, kept_from: int) -> None:
        """Drop the oldest notices, but none from this row on: those are yet to be read."""
        if (excess := len(self.notices) - _MOST_NOTICES) > 0:
            n_read = bisect_left(self.notices, kept_from, key=attrgetter("reported"))
            self.confirmed -= {e.id for e in self.notices[: min(excess, n_read)] if e.outcome}
            del self.notices[: min(excess, n_read)]


def _leaders(tallies: Table) -> dict[str, tuple[Any, ...]]:
    shares = tallies["blame"] / (tallies["blame"].sum() or 1.0)
    order = np.argsort(-shares, kind="stable")[:MOST_SUSPECTS]
    order = order[shares[order] > 0.1 * shares[order[0]]]
    weights = tallies["weight"][order].clip(1e-300)
    parts = {"sensors": order, "shares": shares[order]}
    parts["deviations"] = tallies["deviation"][order] / weights
    parts["expected"] = tallies["expected"][order] / weights
    return {name: tuple(part.tolist()) for name, part in parts.items()}
