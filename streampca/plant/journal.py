"""One asset's history in the table's own times, of bounded size."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.monitor import Event, Readings
from streampca.plant.notices import ASSET_KINDS, event_id
from streampca.streams.tables import LastRow, spelt_time

LEFT_OUT = ("excluded", "stopped")
TOTALS = ("scored", "alarm", "drift", *LEFT_OUT)
LONGEST_TIME = 64  # characters
_MOST_OFFSETS = 200
ROWS_BEFORE, ROWS_AFTER = 40, 80  # an event's onset, in its chart
_MOST_CHARTED = 3  # sensors
_KEPT_ROWS = 200  # an event's end is nearly always known within this many


class Room(NamedTuple):
    """How many events of each kind, charts, stretches of the overview and pauses are kept."""

    events: int
    evidence: int
    stretches: int
    pauses: int


ALONE, IN_A_FLEET = Room(300, 400, 640, 1000), Room(30, 6, 200, 50)


class Pause(NamedTuple):
    """The instants between which nothing was scored. `why` is "gap" or one of `LEFT_OUT`."""

    why: str
    start: float
    end: float


class Onset(NamedTuple):
    row: int
    time: str
    instant: float


class Evidence(NamedTuple):
    """The rows around an event's onset, as in `RecentRows`, for its leading sensors."""

    sensors: list[str]
    first_row: int
    times: list[str]  # of the first row and the last
    values: Floats


@dataclass
class RecentRows:
    """The latest rows. `values` is (n_rows, 3, n_sensors): actual, and the band's low and high."""

    last_row: int  # counted from 1
    times: list[str]
    instants: Floats
    values: Floats

    def add(self, times: list[str], instants: Floats, values: Floats) -> None:
        self.last_row += len(times)
        self.times += times
        self.instants = np.concatenate([self.instants, instants])
        self.values = np.concatenate([self.values, values])

    def trim(self) -> None:
        self.times = self.times[-_KEPT_ROWS:]
        self.instants = self.instants[-_KEPT_ROWS:].copy()
        self.values = self.values[-_KEPT_ROWS:].copy()

    def index(self, row: int) -> int:
        """Negative for a row that is no longer held."""
        return row - 1 - self.last_row + len(self.times)

    def evidence(self, onset: int, sensors: tuple[str, ...], names: list[str]) -> Evidence | None:
        first, end = max(self.index(onset - ROWS_BEFORE), 0), self.index(onset + ROWS_AFTER) + 1
        shown = [name for name in sensors if name in names][:_MOST_CHARTED]
        values, times = self.values[first:end, :, list(map(names.index, shown))], self.times[:end]
        if self.index(onset) < 0 or np.isnan(values).all():
            return None
        return Evidence(shown, first - self.index(0), [times[first], times[-1]], values)


class Stretches(NamedTuple):
    """An entry for each stretch, or a row with one for each sensor. NaN stands for none."""

    first_rows: Floats
    starts: Floats  # instants
    ends: Floats
    scores: Floats  # the highest score, as a share of its limit; NaN in a warm-up
    modes: Floats
    least: Floats
    greatest: Floats
    sums: Floats  # (n, 3, n_sensors): the count of the values, their sum, and that of the expected

    def means(self) -> tuple[Floats, Floats]:
        """Of the values, and of the expected values."""
        counts, values, expected = self.sums.swapaxes(0, 1)
        counts = np.where(counts > 0, counts, np.nan)
        return values / counts, expected / counts


# How each field of `Stretches` is merged.
_MERGES = (np.fmin, np.fmin, np.fmax, np.fmax, np.fmin, np.fmin, np.fmax, np.add)
NO_STRETCHES = Stretches._make([*np.empty((5, 0)), *np.empty((2, 0, 0)), np.empty((0, 3, 0))])


class Overview:
    """Stretches of `length` rows, which doubles whenever there are more than `most`."""

    def __init__(self, most: int, length: int = 1, stretches: Stretches = NO_STRETCHES) -> None:
        self.most, self.length, self._stretches = most, length, stretches
        self._waiting: list[tuple[Floats, ...]] = []  # merging row by row would slow a live feed

    def add(self, *columns: Floats) -> None:
        """Take the next rows: their numbers, instants, scores, modes, and values with expected."""
        self._waiting.append(columns)
        if columns[0][-1] - self._waiting[0][0][0] > self.most / 2:
            self._merge()

    @property
    def stretches(self) -> Stretches:
        if self._waiting:
            self._merge()
        return self._stretches

    def _merge(self) -> None:
        rows, instants, scores, modes, pairs = map(np.concatenate, zip(*self._waiting, strict=True))
        values, sums = pairs[:, 0], np.insert(pairs, 0, 1.0, axis=1)
        np.copyto(sums, 0.0, where=np.isnan(pairs[:, :1]))
        new = (rows, instants, instants, scores, modes, values, values, sums)
        fields = list(map(np.concatenate, zip(self._stretches, new, strict=True)))
        while len(firsts := np.unique(fields[0] // self.length, return_index=True)[1]) > self.most:
            self.length *= 2
        merged = (merge.reduceat(x, firsts) for merge, x in zip(_MERGES, fields, strict=True))
        self._stretches, self._waiting = Stretches._make(merged), []

    def widen(self, n_sensors: int) -> None:
        old, shape = self.stretches, (len(self.stretches.starts), n_sensors)
        least, greatest = (padded(each, shape, np.nan) for each in (old.least, old.greatest))
        sums = padded(old.sums, (shape[0], 3, n_sensors))
        self._stretches = old._replace(least=least, greatest=greatest, sums=sums)


class Journal:
    """Events, totals, and what the report draws.

    Attributes:
        names: The sensors.
        n_read: The rows that have come, whether observed or left out.
        last: The latest of them.
        landmarks: A few of them, by which a later table recognises rows that come again.
        has_paused: Whether a gap, or a row that was left out, has come since the last score.
        doubts: What is wrong with the latest warm-up, in sentences.
        totals: The number of rows of each of `TOTALS`.
        counts: How many events of each kind have started, and how many gaps there were.
        score: The latest row's score as a share of its limit, or None in a warm-up.
        ended: The latest events of each kind that have ended.
        onsets: The first rows of the events that are open, or whose charts still lack rows.
        evidence: The charts of the events that matter most, by id.
        offsets: A row for each change of the plant's clock: its instant, and the new offset.
    """

    def __init__(self, asset: str | None, names: list[str], n_rows: int) -> None:
        self.asset, self.room = asset, ALONE if asset is None else IN_A_FLEET
        self.n_read, self.first_time = n_rows, ""
        self.last: LastRow | None = None
        self.landmarks: Floats = np.empty((0, 2))
        self.is_running, self.has_paused = True, False
        self.doubts: list[str] = []
        self.totals: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.score: float | None = None
        self.ended: list[Event] = []
        self.onsets: list[Onset] = []
        self.evidence: dict[str, Evidence] = {}
        self.pauses: list[Pause] = []
        self.offsets: Floats = np.empty((0, 2))
        self.overview = Overview(self.room.stretches)
        self.recent = RecentRows(n_rows, [], np.empty(0), np.empty((0, 3, 0)))
        self.widen(names)

    @property
    def n_rows(self) -> int:
        return self.recent.last_row

    def widen(self, names: list[str]) -> None:
        self.names, values = names, self.recent.values
        self.recent.values = padded(values, (len(values), 3, len(names)), np.nan)
        self.overview.widen(len(names))

    def add_rows(
        self, times: list[str], instants: Floats, readings: Readings, sensors: Floats
    ) -> None:
        """Take consecutive rows. `sensors` is as in `Results`."""
        ready = readings.ready
        self.first_time = self.first_time if self.n_rows else times[0]
        for name, flags in ("scored", ready), ("alarm", readings.alarm), ("drift", readings.drift):
            self.totals[name] += int(np.count_nonzero(flags))
        scores = np.divide(readings.score, readings.limit, np.full(len(ready), np.nan), where=ready)
        self.score = float(scores[-1]) if math.isfinite(scores[-1]) else None
        rows = self.n_rows + 1.0 + np.arange(len(ready))
        modes = np.where(ready, readings.mode, np.nan)
        self.overview.add(rows, instants, scores, modes, sensors[:, :2].copy())
        self.recent.add(times, instants, sensors[:, [0, 2, 3]])

    def add_offsets(self, instants: Floats, offsets: Floats) -> None:
        before = self.offsets[-1, 1] if len(self.offsets) else math.inf
        if (is_new := offsets != np.concatenate([[before], offsets[:-1]])).any():
            changes = np.column_stack([instants, offsets])[is_new]
            self.offsets = np.concatenate([self.offsets, changes])[-_MOST_OFFSETS:]

    def add_pause(self, why: str, start: float, end: float) -> None:
        if self.pauses and self.pauses[-1].why == why != "gap" and self.pauses[-1].end == start:
            start = self.pauses.pop().start
        self.pauses.append(Pause(why, start, end))
        del self.pauses[: -self.room.pauses]

    def add_notice(self, notice: Event) -> Event:
        event = self.dated(notice)
        if event.end is None:
            self.counts[event.kind] += 1
            self.onsets.append(Onset(event.start_row, event.start_time, event.start_instant))
        else:
            self.ended.append(event)
        return event

    def dated(self, event: Event) -> Event:
        """A monitor's event, with its asset, its times and the id that it has in a fleet."""
        start = self._time(event.start_row)
        end = self._time(event.end_row) if event.end_row else (None, None)
        return replace(
            event,
            id=event_id(self.asset, event.kind, event.start, event.sensors),
            asset=self.asset,
            expected=event.expected or (math.nan,) * len(event.sensors),
            start_time=start[0],
            start_instant=start[1],
            end_time=end[0],
            end_instant=end[1],
        )

    def _time(self, row: int) -> tuple[str, float]:
        if 0 <= (index := self.recent.index(row)) < len(self.recent.times):
            return self.recent.times[index][:LONGEST_TIME], float(self.recent.instants[index])
        for onset in (onset for onset in self.onsets if onset.row == row):
            return onset.time, onset.instant
        rows, instants, *_ = self.overview.stretches
        instant = float(np.interp(row, rows, instants) if len(rows) else row)
        is_dated = len(self.offsets) > 0
        return f"about {spelt_time(round(self.wall(instant)))}" if is_dated else "", instant

    def tidy_up(self, events: list[Event], due: range) -> None:
        """Chart the events whose onsets are `due`, and make room. Give all events, oldest first."""
        for event in events:
            if event.start_row in due and (evidence := self.evidence_of(event)):
                self.evidence[event.id] = evidence
        # The latest quarter stay whatever they are; of the others, those that matter most.
        charted, n_latest = [e for e in events if e.id in self.evidence], self.room.evidence // 4
        if len(self.evidence) > self.room.evidence:
            kept = sorted(charted[:-n_latest], key=self.rank) + charted[-n_latest:]
            self.evidence = {e.id: self.evidence[e.id] for e in kept[-self.room.evidence :]}
        open_rows = {event.start_row for event in events if event.end is None}
        self.onsets = [x for x in self.onsets if x.row in open_rows or x.row >= due.stop]
        by_kind = ([event for event in self.ended if event.kind == kind] for kind in ASSET_KINDS)
        self.ended = [event for its in by_kind for event in its[-self.room.events :]]

    def evidence_of(self, event: Event) -> Evidence | None:
        sensors = event.onset_sensors or event.sensors
        kept = self.evidence.get(event.id)
        return kept or self.recent.evidence(event.start_row, sensors, self.names)

    def length(self, event: Event) -> int:
        """An event's rows: so far, if it is open."""
        return (event.end_row or self.n_rows) - event.start

    def lately(self, event: Event, n_rows: int) -> Floats:
        """The actual, low and high values of an event's leading sensor in the latest rows."""
        columns = [self.names.index(name) for name in event.sensors[:1] if name in self.names]
        return self.recent.values[-n_rows:, :, columns].reshape(-1, 3)

    def rank(self, event: Event) -> tuple[bool, float]:
        """A key that is greatest for open events, and then goes by size times length.

        The size is the leading sensor's deviation in widths of its normal band, so that sensors of
        any unit compare. A stuck or lost sensor counts as if it were on the band's edge.
        """
        size = 0.0
        for _, low, high in self.lately(event, 1).tolist():
            size = abs(event.deviations[0]) / (high - low) if high > low else 0.0
        return event.end is None, (size or 0.5) * self.length(event)

    def offset_at(self, instant: float) -> float:
        changes = self.offsets.tolist() or [[0.0, 0.0]]
        return next((by for since, by in reversed(changes) if since <= instant), changes[0][1])

    def wall(self, instant: float) -> float:
        """The time on the plant's clock."""
        return instant + self.offset_at(instant)

    def shift(self, seconds: float) -> None:
        """All rows so far lie this much later than was thought."""
        _, starts, ends, *_ = self.overview.stretches
        for column in starts, ends, self.recent.instants, self.offsets[:, 0], self.landmarks[:, 1]:
            column += seconds
        self.last = self.last and self.last._replace(instant=self.last.instant + seconds)
        self.onsets = [Onset(row, time, instant + seconds) for row, time, instant in self.onsets]
        self.pauses = [Pause(why, a + seconds, b + seconds) for why, a, b in self.pauses]
        for i, event in enumerate(self.ended):
            start, end = event.start_instant + seconds, (event.end_instant or 0) + seconds
            self.ended[i] = replace(event, start_instant=start, end_instant=end)
