"""One asset: its monitor, its journal, and the rows that it leaves out."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streampca.core.arrays import Floats, padded
from streampca.core.record import Fields, Record
from streampca.monitor import Monitor, Readings
from streampca.plant.entries import Entry, Mark, Notice
from streampca.plant.journal import LONGEST_TIME, Journal
from streampca.plant.periods import Periods
from streampca.streams.tables import Block
from streampca.streams.tables.guesses import LastRow

LEFT_OUT = ("excluded", "stopped")


class Scored(NamedTuple):
    """Consecutive rows that were observed: their places in a block, and the first one's number."""

    places: NDArray[np.intp]
    first_row: int
    readings: Readings


class Asset:
    """Takes one asset's rows to its monitor.

    Attributes:
        name: None for a plant that is watched as one.
        n_read: The rows that have come, whether observed or left out.
        last: The latest of them.
    """

    def __init__(self, name: str | None, monitor: Monitor) -> None:
        self.name, self.monitor = name, monitor
        self.journal = Journal(name, getattr(monitor, "n_samples_seen_", 0))
        self.n_read = self.journal.n_rows
        self.last: LastRow | None = None
        self.is_running = True
        self._has_paused = False
        # `accept` reports at the row to come, which would be told of those notices again.
        self._n_told = len(monitor.notices(self.n_read))

    def observe(
        self,
        block: Block,
        places: NDArray[np.intp],
        names: list[str],
        excluded: Periods,
        is_dated: bool,
    ) -> tuple[list[Scored], list[tuple[int, Notice]]]:
        """Take this asset's rows of a block. Each notice comes with its place in the block."""
        journal = self.journal
        instants, offsets = positions(block, places, self.n_read)
        why = np.zeros(len(places), int)
        if block.running is not None:
            running = held_over(block.running[places], self.is_running)
            why[~running], self.is_running = 2, bool(running[-1])
        if excluded.texts:
            why[excluded.hold(instants, offsets).any(axis=0)] = 1
        if is_dated:
            journal.add_offsets(instants, offsets)
        gaps = np.zeros(len(places), bool) if block.gaps is None else block.gaps[places]
        self._widen(names[: block.values.shape[1]])

        scored: list[Scored] = []
        notices: list[tuple[int, Notice]] = []
        cuts = np.flatnonzero(gaps[1:] | (why[1:] != why[:-1])) + 1
        for start, end in pairwise([0, *cuts.tolist(), len(places)]):
            before = earlier = self.last.instant if self.last else float(instants[start])
            if gaps[start] and self.last:
                notices.append(
                    (places[start], self._gap(block, places[start], before, instants[start]))
                )
                before = float(instants[start])
            if why[start]:
                journal.totals[LEFT_OUT[why[start] - 1]] += end - start
                journal.add_pause(LEFT_OUT[why[start] - 1], before, float(instants[end - 1]))
                self._has_paused = True
            else:
                scored.append(self._score(block, places[start:end], instants[start:end], notices))
            place = places[end - 1]
            self.last = LastRow(
                block.times[place][:LONGEST_TIME],
                float(instants[end - 1]),
                float(offsets[end - 1]),
                block.values[place].copy(),
                max(float(instants[start]) - earlier, 0.0) if gaps[end - 1] else 0.0,
            )
        self.n_read += len(places)
        if journal.awaits_evidence:
            journal.keep_evidence(self.open_entries(), names)
        journal.trim()
        return scored, notices

    def accept(self) -> list[Notice]:
        self.monitor.accept()
        return list(self._between_rows())

    def rebaseline(self) -> list[Notice]:
        self.monitor.rebaseline()
        time = self.last.time if self.last else ""
        return [*self._between_rows(), Mark("warmup", self.name, self.journal.n_rows, time)]

    def teach(self, rows: Floats) -> list[Notice]:
        self.monitor.learn_normal(rows)
        return list(self._between_rows())

    def open_entries(self) -> list[Entry]:
        events = self.monitor.open_events_ if self.journal.n_rows else []
        return [self.journal.entry(event) for event in events]

    def entries(self) -> list[Entry]:
        """The latest events, ended or open, oldest first."""
        return self.journal.entries(self.open_entries())

    def shift(self, seconds: float) -> None:
        self.journal.shift(seconds)
        if self.last:
            self.last = self.last._replace(instant=self.last.instant + seconds)

    def _between_rows(self) -> list[Entry]:
        events = self.monitor.notices(self.journal.n_rows)
        told, self._n_told = self._n_told, len(events)
        return [self.journal.add_notice(event) for event in events[told:]]

    def _widen(self, names: list[str]) -> None:
        monitor = self.monitor
        if monitor.feature_names is not None and len(names) > len(monitor.feature_names):
            if hasattr(monitor, "n_features_in_"):
                monitor.widen(len(names))
            monitor.feature_names = list(names)

    def _gap(self, block: Block, place: int, before: float, instant: float) -> Mark:
        self._has_paused = True
        self.journal.counts["gap"] += 1
        seconds = (
            float(instant - before) if block.instants is not None and instant > before else None
        )
        if seconds:
            self.journal.add_pause("gap", before, float(instant))
        return Mark("gap", self.name, self.journal.n_rows + 1, block.times[place], seconds)

    def _score(
        self,
        block: Block,
        places: NDArray[np.intp],
        instants: Floats,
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
        journal.add_rows(times, instants, values, readings, expected)
        if not readings.ready[0] and monitor.ready_:
            row = int(np.count_nonzero(~readings.ready)) - 1
            notices.append((places[row], Mark("ready", self.name, first + row + 1, times[row])))
        for event in monitor.notices(first)[self._n_told :]:
            notices.append(
                (places[min(event.reported - first, len(places) - 1)], journal.add_notice(event))
            )
        self._n_told = len(monitor.notices(journal.n_rows))
        return Scored(places, first + 1, readings)

    def record(self) -> Record:
        """All but the monitor."""
        return {
            "n_read": self.n_read,
            "last": self.last and self.last._asdict(),
            "is_running": self.is_running,
            "has_paused": self._has_paused,
            **self.journal.record(),
        }

    @classmethod
    def restored(cls, name: str | None, monitor: Monitor, saved: Fields) -> Self:
        asset = cls(name, monitor)
        n_sensors = getattr(monitor, "n_features_in_", 0) or len(monitor.feature_names or ())
        n_rows, asset.n_read = asset.n_read, saved.integer("n_read")
        if saved.has("last"):
            last = saved.part("last")
            values = last.floats("values", (range(n_sensors + 1),), missing=True)
            asset.last = LastRow(
                last.value("time", str),
                last.number("instant"),
                last.number("offset"),
                values,
                last.number("gap", 0),
            )
        asset.is_running, asset._has_paused = saved.flag("is_running"), saved.flag("has_paused")
        fresh, asset.journal = asset.journal, Journal.restored(saved, name, n_sensors)
        if asset.journal.n_rows != n_rows:  # a program has fed the monitor in the meantime
            asset.n_read += n_rows - asset.journal.n_rows
            asset.journal.recent = fresh.recent
        return asset


def positions(block: Block, places: NDArray[np.intp], n_before: int) -> tuple[Floats, Floats]:
    """The instants and offsets of an asset's rows. Without times, their numbers stand in."""
    if block.instants is None or block.offsets is None:
        return n_before + 1.0 + np.arange(len(places)), np.zeros(len(places))
    return block.instants[places], block.offsets[places]


def held_over(flags: Floats, before: bool) -> NDArray[np.bool_]:
    """Where a flag is NaN, the one before it stands."""
    flags = np.concatenate([[float(before)], flags])
    latest = np.maximum.accumulate(np.where(np.isnan(flags), 0, np.arange(len(flags))))
    return flags[latest][1:] > 0
