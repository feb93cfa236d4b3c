"""What the monitor prints: events as they start and end, then a summary."""

import json
import textwrap
from collections import Counter
from collections.abc import Iterator

from streampca.cli.monitor.journal import Entry, Journal
from streampca.cli.table_output import counted
from streampca.streams.tables import Table
from streampca.streams.tables.cells import listed, tidy

_MOST_SUMMED_UP = 5
_TURNING_POINTS = {
    "ready": "warm-up done: scoring begins",
    "warmup": "accepted as normal: a new warm-up begins",
}


def when(row: int, time: str | None) -> str:
    return tidy(time) if time else f"row {row:,}"


def length(entry: Entry, journal_rows: int = 0) -> int:
    """An event's rows: so far, if it is open."""
    return (entry["end_row"] or journal_rows) - entry["start_row"] + 1


def peak(entry: Entry) -> str:
    return f"{entry['peak']:.3g}{' sd' if entry['kind'] == 'drift' else ''}"


def blame(entry: Entry, most: int = 3) -> str:
    leaders = list(zip(entry["sensors"], entry["shares"], strict=True))[:most]
    return ", ".join(f"{tidy(sensor)} {share:.0%}" for sensor, share in leaders)


def findings(journal: Journal, table: Table) -> Iterator[str]:
    """The summary's sentences, which the report repeats."""
    totals, monitor = journal.totals, journal.monitor
    period = f", {tidy(journal.first_time)} to {tidy(journal.last_time)}" if table.time_name else ""
    yield f"{counted(journal.n_rows, 'row')} of {counted(len(table.names), 'sensor')}{period}"
    if totals["scored"]:
        for kind in ("alarm", "drift"):
            share = f", {totals[kind] / totals['scored']:.1%} of {totals['scored']:,} scored rows"
            count = journal.counts[kind]
            yield f"{kind.title()}: {counted(count, 'event') + share if count else 'none'}"
    stuck = Counter(tidy(entry["sensors"][0]) for entry in journal.events("stuck"))
    if stuck:
        names = listed([name for name, _ in stuck.most_common()], 8)
        yield f"Stuck: {counted(journal.counts['stuck'], 'event')}, in {names}"
    if not monitor.ready_:
        yield f"Not scoring yet: the warm-up of {monitor.warmup_:,} rows is unfinished"
    yield from table.notes()


def advice(journal: Journal) -> str | None:
    alarms = journal.events("alarm")
    if any(length(entry, journal.n_rows) >= journal.monitor.warmup_ for entry in alarms):
        return (
            "An alarm outlasted a whole warm-up. If the plant has moved to a new operating point, "
            "accept it: resume with --rebaseline, or use --accept-after ROWS."
        )
    return None


class TextPrinter:
    def start(self, journal: Journal, table: Table) -> None:
        monitor = journal.monitor
        text = f"Watching {counted(len(table.names), 'sensor')} in {table.name}. "
        if journal.n_rows > 1:
            text += f"Resumed after {counted(journal.n_rows - 1, 'row')}."
        else:
            text += f"The first {monitor.warmup_:,} rows are taken as normal."
        print(text, flush=True)

    def notices(self, entries: list[Entry]) -> None:
        """A line for each. Sensors that stick or come back together share one."""
        for has_ended in (True, False):
            group = [e for e in entries if (e["end_row"] is not None) == has_ended]
            stuck = [entry for entry in group if entry["kind"] == "stuck"]
            for entry in group:
                if entry["kind"] != "stuck" or entry is stuck[0]:
                    print(self._line(entry, [tidy(e["sensors"][0]) for e in stuck]), flush=True)

    def _line(self, entry: Entry, stuck: list[str]) -> str:
        kind, end_row = entry["kind"], entry["end_row"]
        if end_row is None:
            time, what = when(entry["start_row"], entry["start_time"]), f"{kind.upper()} starts"
        else:
            time, what = when(end_row, entry["end_time"]), f"{kind} ends"
        if kind in _TURNING_POINTS:
            return f"{time}  {_TURNING_POINTS[kind]}"
        detail = listed(stuck) if kind == "stuck" else blame(entry)
        if end_row and kind != "stuck":
            detail += f" ({counted(length(entry), 'row')}, peak {peak(entry)})"
        return f"{time}  {what:<12}  {detail}"

    def summary(self, journal: Journal, table: Table) -> None:
        print("\nSummary", *findings(journal, table), sep="\n  ")
        events = journal.events("alarm") + journal.events("drift")
        events.sort(key=lambda entry: -length(entry, journal.n_rows))
        if events:
            print("Longest events")
        for entry in events[:_MOST_SUMMED_UP]:
            rows = counted(length(entry, journal.n_rows), "row")
            rows += "" if entry["end_row"] else ", still open"
            start = when(entry["start_row"], entry["start_time"])
            print(f"  {start}  {entry['kind']}  {blame(entry)} ({rows}, peak {peak(entry)})")
        if text := advice(journal):
            print(textwrap.fill(text, 90, break_on_hyphens=False))


class JsonPrinter:
    def start(self, journal: Journal, table: Table) -> None:
        """A program needs no greeting."""

    def notices(self, entries: list[Entry]) -> None:
        for entry in entries:
            kind, row, time = entry["kind"], entry["start_row"], entry["start_time"]
            if kind in _TURNING_POINTS:
                self._print({"event": kind, "row": row, "time": time})
            else:
                self._print({"event": "end" if entry["end_row"] else "start", **entry})

    def summary(self, journal: Journal, table: Table) -> None:
        missing = dict(zip(table.names, table.missing.tolist(), strict=True))
        self._print(
            {
                "event": "summary",
                "rows": journal.n_rows,
                **{f"{kind}_rows": count for kind, count in journal.totals.items()},
                "events": journal.counts,
                "open": journal.open_events(),
                "missing_cells": sum(missing.values()),
                "missing": {name: count for name, count in missing.items() if count},
                "skipped_lines": table.n_skipped,
                "notes": table.notes(),
            }
        )

    def _print(self, fields: dict[str, object]) -> None:
        print(json.dumps(fields), flush=True)
