"""What the monitor prints, as text or as JSON: events as they start and end, then a summary."""

import errno
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from streampca.cli.table_options import print_guesses, warn
from streampca.cli.table_output import prepare_stdout
from streampca.plant import Backtest, Fleet, Mark, Reply, wording
from streampca.plant import notices as kinds
from streampca.plant.journal import TOTALS
from streampca.plant.notices import Notice, json_fields
from streampca.streams.tables import SEEN, Table, spelt_duration
from streampca.streams.tables.cells import counted, listed, printable

_MOST_SUMMED_UP = 5
_MARKS = {
    "ready": "warm-up done: scoring begins",
    "baseline": "{text}",
    "warmup": "a new warm-up begins",
    "gap": "gap of {length} before this row",
    "clock": "the clock went back by {length}; the rows are followed",
}


class Printer:
    """Standard output may be closed by its reader, or full. The run then goes on without it."""

    def __init__(self, fleet: Fleet, as_json: bool, shows_guesses: bool = False) -> None:
        prepare_stdout()
        self._fleet, self._as_json, self._shows_guesses = fleet, as_json, shows_guesses
        self._n_earlier_rows, self._has_begun = fleet.n_rows, False
        self.is_closed, self.failure = False, ""

    def _print(self, lines: Iterable[str], objects: Iterable[dict[str, Any]] = ()) -> None:
        """The same news in both forms, of which only one is read."""
        texts = map(json.dumps, objects) if self._as_json else map(printable, lines)
        try:
            print("".join(f"{text}\n" for text in texts), end="", flush=True)
        except OSError as error:
            if error.errno in (errno.EPIPE, errno.EINVAL):  # the latter on Windows
                self.is_closed = True
            elif not self.failure:
                self.failure = f"standard output could not be written: {error.strerror}"
                warn(f"{self.failure}; watching goes on")
            with suppress(OSError):  # Python flushes once more on exit, which must not fail again
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def begin(self, table: Table) -> None:
        """Say what is being watched, if that has not been said yet."""
        if self._has_begun:
            return
        fleet, self._has_begun = self._fleet, True
        if self._shows_guesses:
            print_guesses(table)
        monitor = next(iter(fleet.assets.values())).monitor
        n_warmup, sensors = getattr(monitor, "warmup_", 0), counted(len(fleet.names), "sensor")
        each = f" of each {fleet.group}" if fleet.group else ""
        start = f"The first {n_warmup:,} rows are taken as normal." if n_warmup else ""
        if self._n_earlier_rows:
            start = f"Resumed after {counted(self._n_earlier_rows, 'row')}."
        elif fleet.taught:
            start = f"Taken as normal: {listed(fleet.taught)}."
        self._print([f"Watching {sensors}{each} in {table.name}. {start}".strip()])
        if not monitor.ready_ and (monitor.warmup or n_warmup) < n_warmup:
            warn(f"so many sensors need a warm-up of {n_warmup:,} rows, not {monitor.warmup:,}")

    def notices(self, notices: Sequence[Notice], is_resumed: bool = False) -> None:
        """A line for each. Sensors that stick, or assets that warm up, together share one."""
        more, verb = ({"resumed": True}, "still open") if is_resumed else ({}, "starts")
        lines = (self._line(list(group), verb) for _, group in groupby(notices, _occasion))
        self._print(lines, (json_fields(notice) | more for notice in notices))

    def _line(self, together: list[Any], verb: str) -> str:
        first, fleet = together[0], self._fleet
        assets = listed(list(dict.fromkeys(each.asset for each in together if each.asset)), 3)
        if isinstance(first, Mark):
            length = spelt_duration(first.seconds) if first.seconds else "unknown length"
            time, text = (first.row, first.time), _MARKS[first.kind]
            text = text.format(text=first.text, length=length)
        else:
            time, what = (first.start_row, first.start_time), f"{first.kind.upper()} {verb}"
            if first.end is not None:
                time, what = (first.end_row, first.end_time), f"{first.kind} ends"
            detail = (wording.finding if first.end is None else wording.sentence)(fleet, first)
            also = f" (also {listed([e.sensors[0] for e in together[1:]])})" * (len(together) > 1)
            text = f"{what:<12}  {detail}{also}  [{first.id}]"
        return "  ".join(filter(None, [wording.when(*time), assets, text]))

    def change(self, request: dict[str, Any], reply: Reply) -> None:
        fields = {"event": request["verb"], **request["arguments"], "text": reply.text}
        self._print([f"Operator: {reply.text}"], [fields])

    def events(self) -> None:
        """All events that are kept, with their answers."""
        fleet, lines, objects = self._fleet, [], []
        for is_open, group in groupby(fleet.events(), lambda event: event.end is None):
            lines.append("Open" if is_open else "Ended")
            for event in group:
                answer = fleet.answers.standing.get(event.id)
                lines.append(f"  {wording.listing(fleet, event)}")
                lines += [f"    {wording.answered(answer)}"] if answer else []
                _, verdict, note, time = answer or [None] * 4
                more = {"answer": verdict, "note": note, "answer_time": time}
                objects.append(json_fields(event) | more)
        nothing = ["There is no event.", *wording.omissions(fleet.assets.values())]
        self._print(lines or nothing, objects)

    def summary(self, table: Table | None, backtest: Backtest | None) -> None:
        if table and self._shows_guesses and not self._has_begun:
            print_guesses(table)
        about = (self._fleet, table, backtest)
        self._print(_summary_lines(*about), [_summary_fields(*about)] if self._as_json else [])


def _occasion(notice: Notice) -> object:
    if isinstance(notice, Mark):
        return notice.kind, notice.time, notice.seconds, notice.text
    row = notice.end_row or -notice.start_row
    return (notice.kind, notice.asset, row) if notice.kind in kinds.SENSOR_FAULTS else object()


def _summary_lines(fleet: Fleet, table: Table | None, backtest: Backtest | None) -> Iterator[str]:
    events = wording.ranked(fleet, (e for e in fleet.events() if e.kind in kinds.EXCURSIONS))
    parts = {
        "Summary": [*wording.findings(fleet), *(table.notes() if table else ())],
        "Largest events": [wording.listing(fleet, event) for event in events[:_MOST_SUMMED_UP]],
    }
    if backtest:
        verdicts = backtest.verdicts()
        outcomes = (f"{verdict.incident.name}: {wording.outcome(verdict)}" for verdict in verdicts)
        parts["Incidents"] = [*outcomes, wording.score(fleet, backtest, verdicts)]
    yield ""
    for heading, lines in parts.items():
        yield from [heading, *(f"  {line}" for line in lines)] if lines else []
    yield from wording.advice(fleet)


def _summary_fields(fleet: Fleet, table: Table | None, backtest: Backtest | None) -> dict[str, Any]:
    totals, counts = wording.tallies(fleet.assets.values())
    counts.update(event.kind for event in fleet.feed_events)
    missing = dict(zip(table.names, table.missing.tolist(), strict=False)) if table else {}
    fields = {
        "event": "summary",
        "rows": fleet.n_rows,
        **{f"{kind}_rows": totals[kind] for kind in TOTALS},
        "events": {kind: counts[kind] for kind in kinds.ASSET_KINDS + kinds.FEED_FAULTS},
        "gaps": counts["gap"],
        "open": list(map(json_fields, fleet.open_entries())),
        "missing_cells": sum(missing.values()),
        "missing": {name: count for name, count in missing.items() if count},
        "skipped_lines": table.n_skipped if table else 0,
        "seen_rows": table.tallies.get(SEEN, 0) if table else 0,
        "notes": [*wording.omissions(fleet.assets.values()), *(table.notes() if table else ())],
        "advice": wording.advice(fleet),
    }
    if fleet.group:
        fields["assets"] = len(fleet.assets)
    if backtest:
        verdicts = backtest.verdicts()
        fields["incidents"] = [verdict.fields() for verdict in verdicts]
        fields["caught_by_chance"] = sum(verdict.chance for verdict in verdicts)
        fields["other_alarms"], fields["other_alarms_per_week"] = backtest.other_alarms()
    return fields
