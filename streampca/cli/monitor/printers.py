"""What the monitor prints: events as they start and end, then a summary."""

import errno
import json
import os
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from streampca.cli.table_options import warn
from streampca.plant import Backtest, Event, Fleet, Mark, wording
from streampca.plant.journal import TOTALS
from streampca.plant.notices import (
    ASSET_KINDS,
    EXCURSIONS,
    FEED_FAULTS,
    SENSOR_FAULTS,
    Notice,
    json_fields,
)
from streampca.plant.wording import when
from streampca.streams.tables import Table
from streampca.streams.tables.cells import counted, listed, tidy
from streampca.streams.tables.timing.durations import spelt_duration
from streampca.streams.tables.timing.sequence import SEEN

_MOST_SUMMED_UP = 5
_MARKS = {
    "ready": "warm-up done: scoring begins",
    "baseline": "{text}",
    "warmup": "a new warm-up begins",
    "gap": "gap of {length} before this row",
    "clock": "the clock went back by {length}; the rows are followed",
}


def event_line(fleet: Fleet, event: Event) -> str:
    """An event in a list of them."""
    parts = [when(event.start_row, event.start_time), tidy(event.asset or ""), event.kind]
    return "  ".join(filter(None, [*parts, wording.sentence(fleet, event), f"[{tidy(event.id)}]"]))


class Printer(ABC):
    """Standard output may be closed or full, and the run then goes on without it.

    Attributes:
        is_closed: Whether its reader has gone.
    """

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.is_closed = False
        self.failures: list[str] = []

    @abstractmethod
    def start(self, table: Table, n_earlier_rows: int) -> None: ...

    @abstractmethod
    def still_open(self, events: Sequence[Event]) -> None: ...

    @abstractmethod
    def notices(self, notices: Sequence[Notice]) -> None: ...

    @abstractmethod
    def change(self, request: dict[str, Any], text: str) -> None: ...

    @abstractmethod
    def summary(self, table: Table | None, backtest: Backtest | None) -> None: ...

    def _print(self, lines: Iterable[str]) -> None:
        try:
            sys.stdout.write("".join(f"{line}\n" for line in lines))
            sys.stdout.flush()
        except OSError as error:
            if error.errno in (errno.EPIPE, errno.EINVAL):  # the latter on Windows
                self.is_closed = True
            elif not self.failures:
                self.failures.append(f"standard output could not be written: {error.strerror}")
                warn(f"{self.failures[0]}; watching goes on")
            self._let_go()

    def _let_go(self) -> None:
        """Python flushes once more on exit, which must not fail again."""
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class TextPrinter(Printer):
    def start(self, table: Table, n_earlier_rows: int) -> None:
        fleet, each = self.fleet, f" of each {tidy(self.fleet.group)}" if self.fleet.group else ""
        text = f"Watching {counted(len(fleet.names), 'sensor')}{each} in {table.name}. "
        monitor = next(iter(fleet.assets.values())).monitor
        if n_earlier_rows:
            text += f"Resumed after {counted(n_earlier_rows, 'row')}."
        elif fleet.taught:
            text += f"Taken as normal: {listed([tidy(period) for period in fleet.taught])}."
        elif hasattr(monitor, "warmup_"):
            text += f"The first {monitor.warmup_:,} rows are taken as normal."
        self._print([text.strip()])

    def still_open(self, events: Sequence[Event]) -> None:
        self._print(self._lines(events, "still open"))

    def notices(self, notices: Sequence[Notice]) -> None:
        self._print(self._lines(notices, "starts"))

    def change(self, request: dict[str, Any], text: str) -> None:
        self._print([tidy(f"Operator: {text}")])

    def _lines(self, notices: Sequence[Notice], verb: str) -> Iterator[str]:
        """A line for each. Sensors that stick, or assets that warm up, together share one."""

        def occasion(notice: Notice) -> object:
            if isinstance(notice, Mark):
                return notice.kind, notice.time, notice.seconds, notice.text
            row = notice.end_row or -notice.start_row
            return (notice.kind, notice.asset, row) if notice.kind in SENSOR_FAULTS else object()

        for _, group in groupby(notices, occasion):
            first, *others = together = list(group)
            names = dict.fromkeys(notice.asset for notice in together)
            assets = listed([tidy(name) for name in names if name], 3)
            if isinstance(first, Mark):
                length = spelt_duration(first.seconds) if first.seconds else "unknown length"
                time = when(first.row, first.time)
                what = _MARKS[first.kind].format(text=first.text, length=length)
            else:
                time, what = self._event(first, [n for n in others if isinstance(n, Event)], verb)
            yield "  ".join(filter(None, [time, assets, what]))

    def _event(self, event: Event, others: list[Event], verb: str) -> tuple[str, str]:
        also = f" (also {listed([tidy(e.sensors[0]) for e in others])})" if others else ""
        if event.end_row is None:
            time, what = when(event.start_row, event.start_time), f"{event.kind.upper()} {verb}"
            detail = wording.finding(self.fleet, event)
        else:
            time, what = when(event.end_row, event.end_time), f"{event.kind} ends"
            detail = wording.sentence(self.fleet, event)
        return time, f"{what:<12}  {detail}{also}  [{tidy(event.id)}]"

    def summary(self, table: Table | None, backtest: Backtest | None) -> None:
        fleet = self.fleet
        findings = [*wording.findings(fleet), *(table.notes() if table else ())]
        lines = ["", "Summary", *(f"  {line}" for line in findings)]
        events = wording.ranked(fleet, [e for e in fleet.events() if e.kind in EXCURSIONS])
        lines += ["Largest events"] * bool(events)
        lines += [f"  {event_line(fleet, event)}" for event in events[:_MOST_SUMMED_UP]]
        if backtest:
            verdicts = backtest.verdicts()
            lines += [
                "Incidents",
                *(f"  {v.incident.name}: {wording.outcome(v)}" for v in verdicts),
            ]
            lines.append(f"  {wording.score(backtest, verdicts, bool(fleet.group))}")
        self._print([*lines, *wording.advice(fleet)])


class JsonPrinter(Printer):
    def start(self, table: Table, n_earlier_rows: int) -> None:
        """A program needs no greeting."""

    def still_open(self, events: Sequence[Event]) -> None:
        self._dump(json_fields(event) | {"resumed": True} for event in events)

    def notices(self, notices: Sequence[Notice]) -> None:
        self._dump(map(json_fields, notices))

    def change(self, request: dict[str, Any], text: str) -> None:
        self._dump([{"event": request["verb"], **request["arguments"], "text": text}])

    def summary(self, table: Table | None, backtest: Backtest | None) -> None:
        fleet = self.fleet
        journals = [asset.journal for asset in fleet.assets.values()]
        totals: Counter[str] = sum((journal.totals for journal in journals), Counter())
        counts: Counter[str] = sum((journal.counts for journal in journals), Counter())
        counts.update(event.kind for event in fleet.feed_events)
        missing = dict(zip(table.names, table.missing.tolist(), strict=False)) if table else {}
        fields = {
            "event": "summary",
            "rows": fleet.n_rows,
            **{f"{kind}_rows": totals[kind] for kind in TOTALS},
            "events": {kind: counts[kind] for kind in (*ASSET_KINDS, *FEED_FAULTS)},
            "gaps": counts["gap"],
            "open": list(map(json_fields, fleet.open_entries())),
            "missing_cells": sum(missing.values()),
            "missing": {name: count for name, count in missing.items() if count},
            "skipped_lines": table.n_skipped if table else 0,
            "seen_rows": table.tallies.get(SEEN, 0) if table else 0,
            "notes": [*wording.omissions(fleet), *(table.notes() if table else ())],
            "advice": wording.advice(fleet),
        }
        if fleet.group:
            fields["assets"] = len(fleet.assets)
        if backtest:
            verdicts = backtest.verdicts()
            fields["incidents"] = [verdict.fields() for verdict in verdicts]
            fields["caught_by_chance"] = sum(verdict.chance for verdict in verdicts)
            fields["other_alarms"], fields["other_alarms_per_week"] = backtest.other_alarms()
        self._dump([fields])

    def _dump(self, objects: Iterable[dict[str, Any]]) -> None:
        self._print(map(json.dumps, objects))
