"""One asset: its monitor, its journal, and the rows that it leaves out."""

from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streampca.core.arrays import Floats, padded
from streampca.core.record import Fields, Record
from streampca.monitor import Event, Monitor, Readings
from streampca.plant.baseline import warmup_doubts
from streampca.plant.journal import LEFT_OUT, LONGEST_TIME, Journal
from streampca.plant.notices import Mark, Notice
from streampca.plant.periods import Periods
from streampca.plant.results import Scored
from streampca.streams.tables import Block
from streampca.streams.tables.columns import column_names
from streampca.streams.tables.guesses import LastRow

Places = NDArray[np.intp]  # of rows in a block


class Asset:
    """Takes one asset's rows to its monitor.

    Attributes:
        name: None for a plant that is watched as one.
        n_read: The rows that have come, whether observed or left out.
        last: The latest of them.
        doubts: What is wrong with its latest warm-up, in sentences.
    """

    def __init__(self, name: str | None, monitor: Monitor, names: list[str]) -> None:
        self.name, self.monitor = name, monitor
        self.journal = Journal(name, names, getattr(monitor, "n_samples_seen_", 0))
        self.n_read = self.journal.n_rows
        self.last: LastRow | None = None
        self.doubts: list[str] = []
        self.is_running = True
        self._n_peers = len(column_names(monitor)) - len(names)  # their medians lead each row
        self._has_paused = False
        # A change between rows is reported under the next row, and must not be announced twice.
        self._n_announced = len(monitor.notices(self.n_read))

    def observe(
        self, block: Block, places: Places, excluded: Periods, time_kind: str | None
    ) -> tuple[list[Scored], list[tuple[int, Notice]]]:
        """Take this asset's rows of a block. Each notice comes with its place in the block."""
        journal = self.journal
        instants, offsets = positions(block, places, self.n_read)
        why = np.zeros(len(places), int)  # from 1, the reason in `LEFT_OUT`
        if block.running is not None:
            why[~held_over(block.running[places], self.is_running)] = 2
            self.is_running = not why[-1]
        if excluded.texts:
            why[excluded.hold(instants, offsets).any(axis=0)] = 1
        if time_kind == "dates":
            journal.add_offsets(instants, offsets)
        gaps = np.zeros(len(places), bool) if block.gaps is None else block.gaps[places]

        scored: list[Scored] = []
        notices: list[tuple[int, Notice]] = []
        cuts = np.flatnonzero(gaps[1:] | (why[1:] != why[:-1])) + 1
        for start, end in pairwise([0, *cuts.tolist(), len(places)]):
            before = earlier = self.last.instant if self.last else float(instants[start])
            if gaps[start] and self.last:
                before = float(instants[start])
                notices.append((places[start], self._gap(block, places[start], earlier, before)))
            if why[start]:
                journal.totals[LEFT_OUT[why[start] - 1]] += end - start
                journal.add_pause(LEFT_OUT[why[start] - 1], before, float(instants[end - 1]))
                self._has_paused = True
            else:
                part = slice(start, end)
                scored.append(self._score(block, places[part], instants[part], time_kind, notices))
            place = places[end - 1]
            self.n_read += end - start
            self.last = LastRow(
                block.times[place][:LONGEST_TIME],
                float(instants[end - 1]),
                float(offsets[end - 1]),
                block.values[place, self._n_peers :].copy(),
            )
        if journal.awaits_evidence:
            journal.keep_evidence(self.open_events())
        journal.trim()
        return scored, notices

    def widen(self, names: list[str]) -> None:
        """Take in the sensors that have been appended."""
        monitor, known = self.monitor, self.journal.names
        if len(names) > len(known):
            if hasattr(monitor, "n_features_in_"):
                monitor.widen(monitor.n_features_in_ + len(names) - len(known))
            monitor.feature_names = [*(monitor.feature_names or known), *names[len(known) :]]
            self.journal.names = names

    def number_of(self, event: Event) -> int:
        """The id that the monitor has for an alarm or drift, or -1 if it no longer knows it."""
        known = [*self.monitor.notices(), *self.monitor.open_events_]
        return next((e.id for e in known if (e.kind, e.start) == (event.kind, event.start)), -1)

    def rebaseline(self) -> list[Notice]:
        self.monitor.rebaseline()
        self.doubts, self.journal.score = [], None
        return [*self.changes(), self.mark("warmup")]

    def mark(self, kind: str, text: str = "") -> Mark:
        """A notice at the latest row."""
        time = self.last.time if self.last else ""
        return Mark(kind, self.name, self.journal.n_rows, time, text=text)

    def changes(self) -> list[Notice]:
        """The ends of events that a change to the monitor has caused since the last row."""
        events = self.monitor.notices(self.journal.n_rows)
        n_announced, self._n_announced = self._n_announced, len(events)
        return [self.journal.add_notice(event) for event in events[n_announced:]]

    def open_events(self) -> list[Event]:
        return list(
            map(self.journal.dated, self.monitor.open_events_ if self.journal.n_rows else [])
        )

    def events(self) -> list[Event]:
        """The latest events, ended or open, oldest first."""
        return self.journal.events(self.open_events())

    def shift(self, seconds: float) -> None:
        self.journal.shift(seconds)
        if self.last:
            self.last = self.last._replace(instant=self.last.instant + seconds)

    def _gap(self, block: Block, place: int, before: float, instant: float) -> Mark:
        self._has_paused = True
        row, time = self.journal.n_rows + 1, block.times[place]
        if block.jumps is not None and block.jumps[place] < 0:
            return Mark("clock", self.name, row, time, -float(block.jumps[place]))
        self.journal.counts["gap"] += 1
        seconds = instant - before if block.instants is not None and instant > before else None
        if seconds:
            self.journal.add_pause("gap", before, instant)
        return Mark("gap", self.name, row, time, seconds)

    def _score(
        self,
        block: Block,
        places: Places,
        instants: Floats,
        time_kind: str | None,
        notices: list[tuple[int, Notice]],
    ) -> Scored:
        monitor, journal, first = self.monitor, self.journal, self.journal.n_rows
        if self._has_paused:
            monitor.mark_gap()
            self._has_paused = False
        values, times = block.values[places], [block.times[place] for place in places.tolist()]
        if (width := len(monitor.feature_names or ())) > values.shape[1]:
            values = padded(values, (len(values), width), np.nan)
        readings, expected = monitor.explain_many(values)
        sensors = np.stack([values, *expected], axis=1)[:, :, self._n_peers :]

        def keep(rows: slice) -> None:
            part = Readings._make(field[rows] for field in readings)
            journal.add_rows(times[rows], instants[rows], part, sensors[rows])

        n_warming = 0
        if not readings.ready[0] and monitor.ready_:
            # The warm-up is checked before later rows make the overview coarser.
            keep(slice(n_warming := int(np.count_nonzero(~readings.ready))))
            ready = Mark("ready", self.name, first + n_warming, times[n_warming - 1])
            self.doubts = self._check_warmup(time_kind)
            marks = [ready, *(ready._replace(kind="baseline", text=text) for text in self.doubts)]
            notices += [(places[n_warming - 1], mark) for mark in marks]
        if n_warming < len(times):
            keep(slice(n_warming, None))
        for event in monitor.notices(first)[self._n_announced :]:
            place = places[min(event.reported - first, len(places) - 1)]
            notices.append((place, journal.add_notice(event)))
        self._n_announced = len(monitor.notices(journal.n_rows))
        return Scored(places, first + 1, readings, sensors)

    def _check_warmup(self, time_kind: str | None) -> list[str]:
        journal, stretches = self.journal, self.journal.overview.stretches()
        start = max(np.flatnonzero(np.isfinite(stretches.scores)), default=-1) + 1
        walls = stretches.starts[start:] + journal.offset_at(stretches.starts[-1])
        values, n_rows = stretches.means[start:], self.monitor.warmup_
        return warmup_doubts(values, journal.names, walls, time_kind, n_rows)

    def record(self) -> Record:
        """All but the monitor."""
        last = self.last
        return {
            "n_read": self.n_read,
            "last": last and {n: getattr(last, n) for n in ("time", "instant", "offset", "values")},
            "is_running": self.is_running,
            "has_paused": self._has_paused,
            "doubts": self.doubts,
            **self.journal.record(),
        }

    @classmethod
    def restored(cls, name: str | None, monitor: Monitor, names: list[str], saved: Fields) -> Self:
        asset = cls(name, monitor, names)
        n_rows, asset.n_read = asset.n_read, saved.integer("n_read")
        if saved.has("last"):
            last = saved.part("last")
            asset.last = LastRow(
                last.value("time", str),
                last.number("instant"),
                last.number("offset"),
                last.floats("values", (range(len(names) + 1),), missing=True),
            )
        asset.is_running, asset._has_paused = saved.flag("is_running"), saved.flag("has_paused")
        asset.doubts = saved.texts("doubts")
        fresh, asset.journal = asset.journal, Journal.restored(saved, name, names)
        if asset.journal.n_rows != n_rows:  # a program has fed the monitor in the meantime
            asset.n_read = max(asset.n_read + n_rows - asset.journal.n_rows, 0)
            asset.journal.recent = fresh.recent
        return asset


def positions(block: Block, places: Places, n_before: int) -> tuple[Floats, Floats]:
    """The instants and offsets of an asset's rows. Without times, their numbers stand in."""
    if block.instants is None or block.offsets is None:
        return n_before + 1.0 + np.arange(len(places)), np.zeros(len(places))
    return block.instants[places], block.offsets[places]


def held_over(flags: Floats, before: bool) -> NDArray[np.bool_]:
    """Where a flag is NaN, the one before it stands."""
    flags = np.concatenate([[float(before)], flags])
    latest = np.maximum.accumulate(np.where(np.isnan(flags), 0, np.arange(len(flags))))
    return flags[latest][1:] > 0
