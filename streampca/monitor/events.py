"""Events of alarm, of drift and of stuck or lost sensors, and a bounded log of them."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import inlined_kernel, inner_kernel, kernel
from streampca.core.record import Fields, Record
from streampca.monitor.residuals import Scorer
from streampca.monitor.schema import ALARM, BLIND, DRIFT, LOST, NOTICE, STUCK, Entry, Stream, Table

KINDS = ("alarm", "drift", "stuck", "lost")
QUIET_ROWS = 25  # an alarm event ends after this many rows without an alarm
ONSET_ROWS = 10
MOST_SUSPECTS = 5  # that a row's diagnosis takes out, and that an event names
_MOST_NOTICES = 2000
_LEAST_ROWS = 20  # before a sensor is stuck or lost; a tag with fewer changes may be a set point
_MARGIN = 4  # times the longest normal hold or gap


@dataclass(frozen=True)
class Event:
    """A stretch of rows in alarm or adrift, or with one sensor stuck or lost. Rows count from 0.

    `sensors` come most to blame first. `end` and `outcome` are None while it is open. The last five
    fields, and the kinds "silence" and "skipping", come from a `Fleet`.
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


@inlined_kernel
def follow(episode: Entry, is_high: bool, quiet_rows: float, now: int, height: float) -> bool:
    """Extend an episode, which ends after so many quiet rows. Returns whether it starts or ends."""
    episode["rows_quiet"], episode["height"] = 0 if is_high else episode["rows_quiet"] + 1, height
    episode["due"] = is_high or (episode["open"] and episode["rows_quiet"] < quiet_rows)
    if episode["renewed"] or episode["due"] != episode["open"]:
        return True
    episode["n_rows"] += episode["open"]
    if is_high:
        episode["last"] = now
        if height > episode["peak"]:
            episode["peak"], episode["peak_row"] = height, now
    return False


@kernel
def tally(tallies: Table, age: int, verdict: Floats) -> None:
    """Add a row's verdict to an event's tallies: the whole, and the onset's."""
    total = 1e-300
    for j in range(verdict.shape[1]):
        total += verdict[0, j]
    for part in range(2 if age < ONSET_ROWS else 1):
        for j in range(verdict.shape[1]):
            if verdict[0, j] > 0 and not np.isnan(verdict[2, j]):
                entry, share = tallies[part, j], verdict[0, j] / total
                entry["blame"] += verdict[0, j]
                entry["weight"] += share
                entry["deviation"] += share * verdict[1, j]
                entry["expected"] += share * verdict[2, j]


@inlined_kernel
def check(sensor: Entry, value: float, may_stick: Any, may_be_lost: Any) -> None:
    """Take in a value. Over the normal holds, and over the gaps between values:

        stuck = rows held > max(20, longest max(4, longest / mean))
        lost = rows missing > max(20, min(4 longest, 12 recent mean))

    An analyser's holds are all alike, while a coarse sensor's longest says little of the next.
    """
    if np.isnan(value):
        sensor["rows_missing"] += sensor["n_values"] > 0
        usual = min(_MARGIN * sensor["longest_gap"], 3 * _MARGIN * sensor["spacing"])
        sensor["lost"] = may_be_lost and sensor["rows_missing"] > max(_LEAST_ROWS, usual)
        sensor["stuck"] = sensor["stuck"] and may_stick
        return
    gap = sensor["rows_missing"]
    sensor["longest_gap"] = max(sensor["longest_gap"], gap)
    sensor["n_values"] += 1
    sensor["spacing"] += (gap + 1 - sensor["spacing"]) / min(sensor["n_values"], _LEAST_ROWS)
    sensor["rows_missing"], sensor["lost"] = 0, False

    held, step = sensor["rows_held"], abs(value - sensor["value"])
    if step and held:
        # A coarse sensor that leaves by its smallest step was only resting between levels.
        if not sensor["stuck"] or step < 1.5 * sensor["finest_step"]:
            sensor["longest_hold"] = max(sensor["longest_hold"], held)
            sensor["normal_holds"] += held
        sensor["finest_step"] = min(sensor["finest_step"], step) if sensor["n_changes"] else step
        sensor["n_changes"] += 1
        held = 0
    sensor["value"], sensor["rows_held"], sensor["stuck"] = value, held + 1, False
    if may_stick and held >= _LEAST_ROWS and sensor["n_changes"] >= _LEAST_ROWS:
        longest, mean = sensor["longest_hold"], sensor["normal_holds"] / sensor["n_changes"]
        sensor["stuck"] = held >= longest * max(_MARGIN, longest / max(mean, 1.0))


@kernel
def learn_habits(health: Table, rows: Floats) -> None:
    """From rows of a warm-up, in which no sensor is stuck or lost."""
    for t in range(len(rows)):
        for j in range(len(health)):
            check(health[j], rows[t, j], np.bool_(0), np.bool_(0))


@inner_kernel
def follow_health(stream: Stream, model: Scorer, row: Floats, now: int) -> bool:
    """Returns whether a sensor's stuck or lost event starts or ends."""
    trusts, is_news = model.trusts[stream.status[0]["center"]], False
    for j in range(len(row)):
        health, varies = stream.health[j], model.sensors[j]["varies"]
        is_used = (trusts[j] > BLIND or health["inputs"]) and not health["muted"]
        check(health, row[j], is_used and (varies or health["inputs"]), is_used)
        stuck, lost = stream.episodes[STUCK + 2 * j], stream.episodes[LOST + 2 * j]
        if health["stuck"] | health["lost"] | stuck["open"] | lost["open"]:
            is_news |= follow(stuck, health["stuck"], 0.0, now, float(health["rows_held"]))
            is_news |= follow(lost, health["lost"], 0.0, now, float(health["rows_missing"]))
    return is_news


class EventLog:
    """The latest notices, whose sensors are column numbers, and the stream's open episodes."""

    episodes: Table
    tallies: Table

    def __init__(self) -> None:
        self.notices: list[Event] = []
        self.confirmed: set[int] = set()  # the ids of the events that are known to be faults
        self.n_events = 0

    def record(self) -> Record:
        notices = {name: [getattr(each, name) for each in self.notices] for name in NOTICE}
        confirmed = np.array(sorted(self.confirmed), np.int64)
        return {"notices": notices, "confirmed": confirmed, "n_events": self.n_events}

    def restore(self, saved: Fields) -> None:
        self.confirmed = set(saved.integers("confirmed", (None,)).tolist())
        self.n_events, notices = saved.integer("n_events"), saved.part("notices")
        for values in zip(*(notices.value(name, list) for name in NOTICE), strict=True):
            self.notices.append(new := Event(**dict(zip(NOTICE, values, strict=True))))
            numbers = new.id, new.start, new.end or 0, new.reported, *new.sensors
            is_sound = new.kind in KINDS and all(type(each) is int for each in numbers)
            saved.require(is_sound, "notices", "must be of a known kind, with whole numbers")

    def update(self, now: int, verdicts: Floats, adrift: set[int]) -> None:
        """Start and end the events that are due. An alarm whose sensor is `adrift` is not back."""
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
            self.episodes[i] = 0

    def is_confirmed(self) -> bool:
        """Whether the open alarm or drift event is known to be a fault."""
        return any(each["open"] and each["id"] in self.confirmed for each in self.episodes[:STUCK])

    def event(self, i: Any, reported: int, outcome: str | None = None) -> Event:
        episode = self.episodes[i]
        rows = {name: episode[name].item() for name in ("id", "start", "peak", "peak_row")}
        rows |= {"reported": int(reported), "end": int(episode["last"]) if outcome else None}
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

    def count_before(self, row: int) -> int:
        return bisect_left(self.notices, row, key=lambda notice: notice.reported)

    def trim(self, kept_from: int) -> None:
        """Drop the oldest notices, but none from this row on: those are yet to be read."""
        if len(self.notices) > _MOST_NOTICES:
            excess = min(len(self.notices) - _MOST_NOTICES, self.count_before(kept_from))
            self.confirmed -= {each.id for each in self.notices[:excess] if each.outcome}
            del self.notices[:excess]


def _leaders(tallies: Table) -> dict[str, tuple[Any, ...]]:
    shares = tallies["blame"] / (tallies["blame"].sum() or 1.0)
    order = np.argsort(-shares, kind="stable")[:MOST_SUSPECTS]
    order = order[shares[order] > 0.1 * shares[order[0]]]
    weights = tallies["weight"][order].clip(1e-300)
    parts = {"sensors": order, "shares": shares[order]}
    parts["deviations"] = tallies["deviation"][order] / weights
    parts["expected"] = tallies["expected"][order] / weights
    return {name: tuple(part.tolist()) for name, part in parts.items()}
