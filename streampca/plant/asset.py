"""One asset: its monitor, its journal, and the rows that it leaves out."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from streampca.core.arrays import Floats, Ints, padded
from streampca.monitor import Event, Monitor, Readings
from streampca.plant.baseline import warmup_doubts
from streampca.plant.journal import LEFT_OUT, LONGEST_TIME, ROWS_AFTER, Journal
from streampca.plant.notices import Mark, Notice, Results
from streampca.plant.periods import Periods, timed
from streampca.streams.tables import Block, LastRow, column_names, with_landmarks


class Batch:
    """A block on its way through the assets, which add their scores and notices to it."""

    def __init__(self, block: Block, excluded: Periods, time_kind: str | None) -> None:
        self.block, self.excluded, self.time_kind = block, excluded, time_kind
        self.notices: list[tuple[int, Notice]] = []  # each after its place in the block
        self.scores: list[tuple[Any, ...]] = []  # places, row numbers, sensors, and the readings

    def results(self) -> Results:
        """Both, back in the order of the block."""
        notices = [notice for _, notice in sorted(self.notices, key=lambda pair: pair[0])]
        if not self.scores:
            return Results(notices)
        columns = list(map(np.concatenate, zip(*self.scores, strict=True)))
        order = np.argsort(columns[0])
        places, rows, sensors, *readings = (column[order] for column in columns)
        times = [self.block.times[place] for place in places.tolist()]
        assets = [self.block.assets[p] for p in places.tolist()] if self.block.assets else []
        return Results(notices, times, assets, rows.tolist(), Readings(*readings), sensors)


class Asset:
    """Takes one asset's rows to its monitor. `name` is None for a plant that is watched as one."""

    def __init__(self, name: str | None, monitor: Monitor, names: list[str]) -> None:
        self.name, self.monitor = name, monitor
        monitor.feature_names = monitor.feature_names or names or None  # so that events have them
        self.journal = Journal(name, names, getattr(monitor, "n_samples_seen_", 0))
        self._n_peers = len(column_names(monitor)) - len(names)  # their medians lead each row
        # A change between rows is reported under the next row, and must not be announced twice.
        self._n_announced = len(monitor.notices(self.journal.n_rows))

    def observe(self, places: Ints, batch: Batch) -> None:
        """Take this asset's rows of a block, in runs that are parted by gaps and pauses."""
        journal, block, n_before = self.journal, batch.block, self.journal.n_rows
        instants, offsets, gaps, running = timed(block, places, journal.n_read, journal.is_running)
        journal.is_running = bool(running[-1])
        # 0 for a row that is scored; from 1, its reason in `LEFT_OUT`.
        why = np.where(batch.excluded.hold(instants, offsets).any(axis=0), 1, 2 * ~running)
        if batch.time_kind == "dates":
            journal.add_offsets(instants, offsets)
            values = block.values[places, self._n_peers :]
            journal.landmarks = with_landmarks(journal.landmarks, instants, values)
        cuts = np.flatnonzero(gaps[1:] | (why[1:] != why[:-1])) + 1
        for start, end in pairwise([0, *cuts.tolist(), len(places)]):
            first, final = float(instants[start]), float(instants[end - 1])
            if gaps[start] and journal.last:
                mark = self._gap(block, places[start], journal.last.instant, first)
                batch.notices.append((places[start], mark))
            if why[start]:
                reason, journal.has_paused = LEFT_OUT[why[start] - 1], True
                journal.totals[reason] += end - start
                since = journal.last.instant if journal.last and not gaps[start] else first
                journal.add_pause(reason, since, final)
            else:
                self._score(places[start:end], instants[start:end], batch)
            journal.n_read += end - start
            time, values = block.times[places[end - 1]], block.values[places[end - 1]]
            values = values[self._n_peers :].copy()
            journal.last = LastRow(time[:LONGEST_TIME], final, float(offsets[end - 1]), values)
        due = range(n_before + 1 - ROWS_AFTER, journal.n_rows + 1 - ROWS_AFTER)
        if any(onset.row in due for onset in journal.onsets):
            journal.tidy_up(self.events(), due)
        journal.recent.trim()

    def _gap(self, block: Block, place: int, before: float, instant: float) -> Mark:
        journal, time = self.journal, block.times[place]
        row, journal.has_paused = journal.n_rows + 1, True
        if block.jumps is not None and block.jumps[place] < 0:
            return Mark("clock", self.name, row, time, -float(block.jumps[place]))
        journal.counts["gap"] += 1
        if block.instants is None or instant <= before:
            return Mark("gap", self.name, row, time)
        journal.add_pause("gap", before, instant)
        return Mark("gap", self.name, row, time, instant - before)

    def _score(self, places: Ints, instants: Floats, batch: Batch) -> None:
        monitor, journal, first, n = self.monitor, self.journal, self.journal.n_rows, len(places)
        if journal.has_paused:
            monitor.mark_gap()
            journal.has_paused = False
        times = [batch.block.times[place] for place in places.tolist()]
        # A block that was held back lacks the sensors that have come since.
        values = padded(batch.block.values[places], (n, self._n_peers + len(journal.names)), np.nan)
        readings, expected = monitor.explain_many(values)
        sensors = np.stack([values, *expected], axis=1)[:, :, self._n_peers :]
        batch.scores.append((places, first + 1 + np.arange(n), sensors, *readings))

        # A warm-up that ends here is checked before later rows make the overview coarser.
        n_warming = n - int(np.count_nonzero(readings.ready)) if monitor.ready_ else 0
        for start, end in pairwise(sorted({0, n_warming, n})):
            rows = slice(start, end)
            part = Readings._make(field[rows] for field in readings)
            journal.add_rows(times[rows], instants[rows], part, sensors[rows])
            if end == n_warming:
                ready = Mark("ready", self.name, first + end, times[end - 1])
                journal.doubts = self._warmup_doubts(batch.time_kind)
                marks = [ready, *(ready._replace(kind="baseline", text=x) for x in journal.doubts)]
                batch.notices += [(places[end - 1], mark) for mark in marks]
        for event in self.changes(first):
            batch.notices.append((places[min(event.reported - first, n - 1)], event))

    def _warmup_doubts(self, time_kind: str | None) -> list[str]:
        journal, stretches = self.journal, self.journal.overview.stretches
        start = max(np.flatnonzero(np.isfinite(stretches.scores)), default=-1) + 1
        walls = stretches.starts[start:] + journal.offset_at(stretches.starts[-1])
        values = stretches.means()[0][start:]
        return warmup_doubts(values, journal.names, walls, time_kind, self.monitor.warmup_)

    def changes(self, since: int | None = None) -> list[Event]:
        """The monitor's new notices: `since` a row, or those of a change after the last row."""
        n_rows = self.journal.n_rows
        events = self.monitor.notices(n_rows if since is None else since)[self._n_announced :]
        self._n_announced = len(self.monitor.notices(n_rows))
        return list(map(self.journal.add_notice, events))

    def widen(self, names: list[str]) -> None:
        """Take in the sensors that have been appended."""
        monitor, known = self.monitor, self.journal.names
        if len(names) > len(known):
            if hasattr(monitor, "n_features_in_"):
                monitor.widen(monitor.n_features_in_ + len(names) - len(known))
            monitor.feature_names = [*(monitor.feature_names or ()), *names[len(known) :]]
            self.journal.widen(names)

    def number_of(self, event: Event) -> int:
        """The id that the monitor has for an alarm or drift, or -1 if it no longer knows it."""
        known = [*self.monitor.notices(), *self.monitor.open_events_]
        return next((e.id for e in known if (e.kind, e.start) == (event.kind, event.start)), -1)

    def rebaseline(self) -> list[Notice]:
        self.monitor.rebaseline()
        self.journal.doubts, self.journal.score = [], None
        return [*self.changes(), self.mark("warmup")]

    def mark(self, kind: str, text: str = "") -> Mark:
        """A notice at the latest row."""
        return Mark(kind, self.name, self.journal.n_rows, latest([self])[1], text=text)

    def open_events(self) -> list[Event]:
        events = self.monitor.open_events_ if self.journal.n_rows else []
        return list(map(self.journal.dated, events))

    def events(self) -> list[Event]:
        """The latest events, ended or open, oldest first."""
        return sorted(self.journal.ended + self.open_events(), key=lambda event: event.start)


def latest(assets: Iterable[Asset]) -> tuple[float, str]:
    """The instant and the time of the latest row of any of them."""
    rows = filter(None, (asset.journal.last for asset in assets))
    return max(((row.instant, row.time) for row in rows), default=(0.0, ""))
