"""Group rows into events, and keep a bounded log of their starts and ends."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.jit import inlined_kernel, kernel
from streampca.core.record import Fields, Record
from streampca.monitor.tables import Entry, Table, fields, restored_table, table_record

Names = Sequence[str] | None
KINDS = ("alarm", "drift", "stuck", "lost")
OUTCOMES = (None, "recovered", "superseded", "accepted")
# There is one episode for alarm, one for drift, and then a stuck and a lost one for each sensor.
ALARM, DRIFT, STUCK, LOST = range(4)
# The kernel sets `due` where an event should be open, and `renewed` where a new one should start.
EPISODE = fields(
    floats="height peak", integers="id start last peak_row n_rows", flags="open due renewed"
)
# `deviation` sums a sensor's deviations times `weight`, its share of each row's blame.
TALLY = fields(floats="blame weight deviation")
MOST_LEADERS = 5
_LEADERS = [("columns", "i8"), ("shares", "f8"), ("deviations", "f8")]
NOTICE = np.dtype(
    [(name, "i8") for name in ("reported", "kind", "outcome", "id", "start", "last", "peak_row")]
    + [("peak", "f8")]
    + [(part + name, kind, MOST_LEADERS) for part in ("", "onset_") for name, kind in _LEADERS]
)
_ONSET_ROWS = 10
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
        outcome: None while open; then "recovered", "superseded" by a further fault, or "accepted".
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


@inlined_kernel
def follow(episode: Entry, is_due: bool, is_high: bool, now: int, height: float) -> bool:
    """Extend an open episode by a row that `is_high`. Returns whether it must start or end."""
    episode["due"], episode["height"] = is_due, height
    if episode["renewed"] or is_due != episode["open"]:
        return True
    if is_due and is_high:
        episode["last"] = now
        if height > episode["peak"]:
            episode["peak"], episode["peak_row"] = height, now
    return False


@kernel
def tally(tallies: Table, age: int, verdict: Floats) -> None:
    """Add a row's (2, d) blame and deviations to an event's tallies: the whole, and the onset's."""
    total = 1e-300
    for blame in verdict[0]:
        total += blame
    for part in range(2 if age < _ONSET_ROWS else 1):
        for j in range(verdict.shape[1]):
            entry, share = tallies[part, j], verdict[0, j] / total
            entry["blame"] += verdict[0, j]
            entry["weight"] += share
            entry["deviation"] += share * verdict[1, j]


class EventLog:
    """The episodes that kernels extend, and the latest notices, as tuples of NOTICE's fields."""

    def __init__(self, n_features: int) -> None:
        self.episodes = np.zeros(2 + 2 * n_features, EPISODE)
        self.tallies = np.zeros((2, 2, n_features), TALLY)
        self.notices: list[tuple[Any, ...]] = []
        self.n_events = 0

    def widen(self, n_features: int) -> None:
        self.episodes = padded(self.episodes, (2 + 2 * n_features,))
        self.tallies = padded(self.tallies, (2, 2, n_features))

    def update(self, now: int, verdict: Floats) -> None:
        """Start and end the events that the kernel has asked for at this row."""
        episodes = self.episodes
        for i in np.flatnonzero((episodes["due"] != episodes["open"]) | episodes["renewed"]):
            if episodes[i]["open"]:
                self.close(i, now, "superseded" if episodes[i]["due"] else "recovered")
            if episodes[i]["due"]:
                height = episodes[i]["height"]
                episodes[i] = (height, height, self.n_events, now, now, now, 1, True, True, False)
                self.n_events += 1
                if i <= DRIFT:
                    self.tallies[i] = 0
                    tally(self.tallies[i], 0, verdict)
                self.notices.append(self.notice(i, now, None))

    def close(self, i: Any, reported: int, outcome: str) -> None:
        if self.episodes[i]["open"]:
            self.notices.append(self.notice(i, reported, outcome))
            self.episodes[i]["open"] = False

    def notice(self, i: Any, reported: int, outcome: str | None) -> tuple[Any, ...]:
        if i <= DRIFT:
            kind, leaders = i, _leaders(self.tallies[i, 0]) + _leaders(self.tallies[i, 1])
        else:
            kind, leaders = STUCK + i % 2, 2 * _filled_out([i // 2 - 1], [1.0], [0.0])
        rows = self.episodes[["id", "start", "last", "peak_row", "peak"]][i].item()
        return (reported, int(kind), OUTCOMES.index(outcome), *rows, *leaders)

    def since(self, row: int) -> list[tuple[Any, ...]]:
        return self.notices[bisect_left(self.notices, row, key=itemgetter(0)) :]

    def trim(self, kept_from: int) -> None:
        """Drop the oldest notices, but none from this row on: those are yet to be read."""
        if (excess := len(self.notices) - _MOST_NOTICES) > 0:
            del self.notices[: min(excess, bisect_left(self.notices, kept_from, key=itemgetter(0)))]

    def record(self) -> Record:
        return {
            "episodes": table_record(self.episodes),
            "tallies": table_record(self.tallies),
            "notices": table_record(np.array(self.notices, NOTICE)),
            "n_events": self.n_events,
        }

    def restore(self, saved: Fields) -> None:
        self.episodes = restored_table(saved.part("episodes"), EPISODE, self.episodes.shape)
        self.tallies = restored_table(saved.part("tallies"), TALLY, self.tallies.shape)
        notices = restored_table(saved.part("notices"), NOTICE, (None,))
        is_known = (notices["kind"] < len(KINDS)) & (notices["outcome"] < len(OUTCOMES))
        saved.require(is_known.all(), "notices", "must have a known kind and outcome")
        columns = (notices[name].tolist() for name in NOTICE.names or ())
        self.notices = list(zip(*columns, strict=True))
        self.n_events = saved.integer("n_events")


def event(notice: tuple[Any, ...], names: Names) -> Event:
    reported, kind, outcome, number, start, last, peak_row, peak = notice[:8]
    leaders: list[Any] = []
    for columns, shares, deviations in (notice[8:11], notice[11:]):
        n = np.count_nonzero(shares)
        leaders += [named(columns[:n], names), tuple(shares[:n]), tuple(deviations[:n])]
    values: list[Any] = [KINDS[kind], start, last if outcome else None, peak, peak_row]
    return Event(*values, *leaders[:2], *[reported, number, *leaders[2:], OUTCOMES[outcome]])


def _leaders(tallies: Table) -> tuple[list[Any], ...]:
    shares = tallies["blame"] / (tallies["blame"].sum() or 1.0)
    order = np.argsort(-shares, kind="stable")[:MOST_LEADERS]
    order = order[shares[order] > 0.1 * shares[order[0]]]
    deviations = tallies["deviation"][order] / tallies["weight"][order].clip(1e-300)
    return _filled_out(order.tolist(), shares[order].tolist(), deviations.tolist())


def _filled_out(*lists: list[Any]) -> tuple[list[Any], ...]:
    return tuple(items + [0] * (MOST_LEADERS - len(items)) for items in lists)
