"""What the monitor prints: events as they start and end, then a summary."""

import errno
import json
import os
import sys
import textwrap
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from streampca.cli.table_options import warn
from streampca.monitor.events import KINDS
from streampca.plant import Backtest, Entry, Fleet, Mark, wording
from streampca.plant.asset import LEFT_OUT
from streampca.plant.entries import Notice
from streampca.plant.wording import when
from streampca.streams.tables import Table
from streampca.streams.tables.cells import counted, listed, tidy
from streampca.streams.tables.timing.durations import spelt_duration
from streampca.streams.tables.timing.sequence import SEEN

_MOST_SUMMED_UP = 5
_MARKS = {
    "ready": "warm-up done: scoring begins",
    "warmup": "a new warm-up begins",
    "gap": "gap",
}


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
    def still_open(self, entries: Sequence[Entry]) -> None: ...

    @abstractmethod
    def notices(self, notices: Sequence[Notice]) -> None: ...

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

    def still_open(self, entries: Sequence[Entry]) -> None:
        self._print(self._lines(entries, "still open"))

    def notices(self, notices: Sequence[Notice]) -> None:
        self._print(self._lines(notices, "starts"))

    def _lines(self, notices: Sequence[Notice], verb: str) -> Iterator[str]:
        """A line for each. Sensors that stick, or assets that warm up, together share one."""

        def occasion(notice: Notice) -> object:
            if isinstance(notice, Mark):
                return notice.kind, notice.time, notice.seconds
            row = notice.end_row or -notice.start_row
            return (
                (notice.kind, notice.asset, row) if notice.kind in ("stuck", "lost") else object()
            )

        for _, group in groupby(notices, occasion):
            first, *others = together = list(group)
            assets = listed(
                [tidy(name) for name in dict.fromkeys(n.asset for n in together) if name], 3
            )
            if isinstance(first, Mark):
                time, what = when(first.row, first.time), _MARKS[first.kind]
                what += (
                    f" of {spelt_duration(first.seconds)} before this row" if first.seconds else ""
                )
            else:
                time, what = self._event(first, [n for n in others if isinstance(n, Entry)], verb)
            yield "  ".join(filter(None, [time, assets, what]))

    def _event(self, entry: Entry, others: list[Entry], verb: str) -> tuple[str, str]:
        if entry.kind == "silence":
            detail = f"nothing has come for {spelt_duration(entry.peak)}"
        elif entry.kind in ("stuck", "lost"):
            detail = listed([wording.blame(each) for each in (entry, *others)])
        else:
            detail = wording.blame(entry)
        if entry.end_row is None:
            what = f"{entry.kind.upper()} {verb}"
            return when(entry.start_row, entry.start_time), f"{what:<12}  {detail}"
        if entry.kind == "silence":
            detail = f"after {spelt_duration(entry.peak)}"
        elif entry.kind in ("alarm", "drift"):
            outcome = "" if entry.outcome == "recovered" else f", {entry.outcome}"
            detail += f" ({wording.extent(self.fleet, entry)}, peak {wording.peak(entry)}{outcome})"
        return when(entry.end_row, entry.end_time), f"{entry.kind + ' ends':<12}  {detail}"

    def summary(self, table: Table | None, backtest: Backtest | None) -> None:
        fleet = self.fleet
        findings = [*wording.findings(fleet), *(table.notes() if table else ())]
        lines = ["", "Summary", *(f"  {line}" for line in findings)]
        entries = [
            e for a in fleet.assets.values() for e in a.entries() if e.kind in ("alarm", "drift")
        ]
        entries.sort(key=lambda entry: -fleet.assets[entry.asset].journal.length(entry))
        lines += ["Longest events"] * bool(entries)
        for entry in entries[:_MOST_SUMMED_UP]:
            parts = [when(entry.start_row, entry.start_time), tidy(entry.asset or ""), entry.kind]
            lines.append(f"  {'  '.join(filter(None, parts))}  {wording.sentence(fleet, entry)}")
        if backtest:
            verdicts = backtest.verdicts()
            lines += [
                "Incidents",
                *(f"  {v.incident.name}: {wording.outcome(v)}" for v in verdicts),
            ]
            lines.append(f"  {wording.score(backtest, verdicts, bool(fleet.group))}")
        if advice := wording.advice(fleet):
            lines.append(textwrap.fill(advice, 90, break_on_hyphens=False))
        self._print(lines)


class JsonPrinter(Printer):
    def start(self, table: Table, n_earlier_rows: int) -> None:
        """A program needs no greeting."""

    def still_open(self, entries: Sequence[Entry]) -> None:
        self._dump({"event": "start", **entry.fields(), "resumed": True} for entry in entries)

    def notices(self, notices: Sequence[Notice]) -> None:
        def name(notice: Notice) -> str:
            if isinstance(notice, Mark):
                return notice.kind
            return "start" if notice.end_row is None else "end"

        self._dump({"event": name(notice), **notice.fields()} for notice in notices)

    def summary(self, table: Table | None, backtest: Backtest | None) -> None:
        fleet = self.fleet
        journals = [asset.journal for asset in fleet.assets.values()]
        totals: Counter[str] = sum((journal.totals for journal in journals), Counter())
        counts: Counter[str] = sum((journal.counts for journal in journals), Counter())
        missing = dict(zip(table.names, table.missing.tolist(), strict=False)) if table else {}
        fields = {
            "event": "summary",
            "rows": fleet.n_rows,
            **{f"{kind}_rows": totals[kind] for kind in ("scored", "alarm", "drift", *LEFT_OUT)},
            "events": {kind: counts[kind] for kind in KINDS} | {"silence": len(fleet.silences)},
            "gaps": counts["gap"],
            "open": [entry.fields() for entry in fleet.open_entries()],
            "missing_cells": sum(missing.values()),
            "missing": {name: count for name, count in missing.items() if count},
            "skipped_lines": table.n_skipped if table else 0,
            "seen_rows": table.tallies.get(SEEN, 0) if table else 0,
            "notes": [*wording.omissions(fleet), *(table.notes() if table else ())],
        }
        if fleet.group:
            fields["assets"] = len(fleet.assets)
        if backtest:
            fields["incidents"] = [verdict.fields() for verdict in backtest.verdicts()]
            fields["other_alarms"], fields["other_alarms_per_week"] = backtest.other_alarms()
        self._dump([fields])

    def _dump(self, objects: Iterable[dict[str, Any]]) -> None:
        self._print(map(json.dumps, objects))
