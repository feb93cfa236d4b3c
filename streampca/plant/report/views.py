"""What the page shows of an asset, as plain values for the template."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from streampca.monitor.events import KINDS, direction
from streampca.plant import overview, wording
from streampca.plant.asset import Asset
from streampca.plant.backtest import Verdict, span
from streampca.plant.entries import Entry
from streampca.plant.evidence import Evidence
from streampca.plant.fleet import Fleet
from streampca.plant.report import charts
from streampca.plant.report.charts import Axis
from streampca.streams.tables.cells import folded, tidy

View = dict[str, Any]
_LEAST_SCORE = 0.05  # keeps a score of zero on the logarithmic axis
_WILD_SHARE = 0.02  # of a sensor's stretches may leave its axis, so that a spike flattens nothing


def overview_of(
    fleet: Fleet,
    asset: Asset,
    anchors: dict[str, str],
    entries: Sequence[Entry],
    verdicts: Sequence[Verdict],
    most_sensors: int,
) -> View | None:
    journal, table = asset.journal, asset.journal.overview.table
    if not len(table):
        return None
    is_dated = fleet.timing.kind == "dates"
    rows, instants = table[:, overview.FIRST_ROW], table[:, overview.START]
    # Other times may start again with each file, so those tables are drawn by row.
    starts = instants if is_dated else rows
    ends = -table[:, overview.NEGATED_END] if is_dated else np.append(rows[1:] - 1, journal.n_rows)
    axis = Axis(starts.min(), ends.max())

    def bar(start: float, end: float, least: float = 2) -> tuple[float, float]:
        if not is_dated:
            start, end = np.interp([start, end], instants, rows)
        return axis.bar(start, end, least)

    def event_bar(entry: Entry) -> View:
        start, end = (
            (entry.start_instant, entry.end_instant)
            if is_dated
            else (entry.start_row, entry.end_row)
        )
        tip = f"{wording.when(entry.start_row, entry.start_time)}: {wording.blame(entry)}"
        return {
            "at": axis.bar(start, axis.high if end is None else end),
            "tip": tip,
            "link": anchors.get(entry.id),
        }

    lanes = {kind: [event_bar(entry) for entry in entries if entry.kind == kind] for kind in KINDS}
    incidents = [
        {"at": bar(*ends_), "tip": f"{v.incident.name}: {wording.outcome(v)}", "caught": v.caught}
        for v in verdicts
        if not (v.incident.asset and asset.name) or folded(v.incident.asset) == folded(asset.name)
        if (ends_ := span(v.period, journal))[1] >= instants.min()
        and ends_[0] <= -table[:, overview.NEGATED_END].min()
    ]
    x = axis.x((starts + ends) / 2)
    pauses = [(*bar(start, end, 1), why) for why, start, end in journal.pauses]
    breaks = np.diff(x, prepend=x[0]) > 4 * np.median(np.diff(x, prepend=x[0])) + 4
    scores = np.log10(np.maximum(-table[:, overview.NEGATED_SCORE], _LEAST_SCORE))
    heights = Axis.round(scores, np.array([-0.3, 0.5]))
    return {
        "ticks": charts.time_ticks(axis, journal.offset_at(axis.high))
        if is_dated
        else charts.row_ticks(axis),
        "lanes": {kind: bars for kind, bars in lanes.items() if bars or kind == "alarm"},
        "incidents": incidents,
        "pauses": list(dict.fromkeys(pauses)),
        "modes": charts.spells(axis, starts, ends, table[:, overview.MODE]),
        "score": charts.band(x, heights.y(scores), heights.y(scores), breaks),
        "limit": int(heights.y(0.0)),
        "top_score": f"{10 ** min(heights.high, 300):.{2 + (heights.high < 3)}g}".replace(
            "e+0", "e"
        ),
        "length": journal.overview.length,
        "sensors": [
            _strip(fleet, table, column, x, breaks)
            for column in _by_blame(fleet, asset, entries)[:most_sensors]
            if overview.SENSORS + 2 * column < table.shape[1]
        ],
        "n_sensors": len(fleet.names),
    }


def _by_blame(fleet: Fleet, asset: Asset, entries: Sequence[Entry]) -> list[int]:
    blame: dict[str, float] = defaultdict(float)
    for entry in entries:
        weight = asset.journal.length(entry) ** 0.5 * (1 if entry.kind == "alarm" else 0.01)
        for sensor, share in zip(entry.sensors, entry.shares, strict=True):
            blame[sensor] += weight * share
    return sorted(range(len(fleet.names)), key=lambda column: -blame[fleet.names[column]])


def _strip(fleet: Fleet, table: np.ndarray, column: int, x: np.ndarray, breaks: np.ndarray) -> View:
    name, first = fleet.names[column], overview.SENSORS + 2 * column
    low, high = table[:, first], -table[:, first + 1]
    axis = Axis.round(low, high, share=_WILD_SHARE)
    return {
        "name": tidy(name),
        "unit": fleet.units.get(name, ""),
        "labels": axis.labels() if np.isfinite(low).any() else ("", ""),
        "path": charts.band(x, axis.y(low), axis.y(high), breaks),
    }


def event_of(fleet: Fleet, asset: Asset, entry: Entry, anchor: str, has_charts: bool) -> View:
    evidence = asset.journal.evidence_of(entry, fleet.names) if has_charts else None
    blames = {
        "At the onset": _blame(
            fleet, entry.onset_sensors, entry.onset_shares, entry.onset_deviations
        ),
        "Over the whole event": _blame(fleet, entry.sensors, entry.shares, entry.deviations),
    }
    return {
        "anchor": anchor,
        "id": tidy(entry.id),
        "kind": entry.kind,
        "start": wording.when(entry.start_row, entry.start_time),
        "end": entry.end_row and wording.when(entry.end_row, entry.end_time),
        "sentence": wording.sentence(fleet, entry),
        "blames": {k: v for k, v in blames.items() if v and entry.kind in ("alarm", "drift")},
        "charts": _charts(fleet, entry, evidence) if evidence else [],
    }


def _blame(
    fleet: Fleet, sensors: list[str], shares: list[float], deviations: list[float]
) -> list[View]:
    return [
        {
            "name": tidy(sensor),
            "share": round(100 * share),
            "by": f"{wording.amount(abs(by), wording.unit_of(fleet, sensor))} {direction(by)}"
            if by
            else "",
        }
        for sensor, share, by in zip(sensors[:3], shares, deviations or [0.0] * 3, strict=False)
    ]


def _charts(fleet: Fleet, entry: Entry, evidence: Evidence) -> list[View]:
    rows = evidence.first_row + np.arange(len(evidence.values), dtype=float)
    across = Axis(rows[0], rows[-1])
    x, views = across.x(rows), []
    deviations = dict(zip(entry.onset_sensors, entry.onset_deviations, strict=False))
    for sensor, (actual, low, high) in zip(evidence.sensors, evidence.values.T, strict=True):
        axis = Axis.round(actual, low, high)
        views.append(
            {
                "name": tidy(sensor),
                "unit": fleet.units.get(sensor, ""),
                "direction": direction(deviations.get(sensor, 0.0)),
                "labels": axis.labels(),
                "event": across.bar(entry.start_row - 0.5, (entry.end_row or rows[-1]) + 0.5),
                "band": charts.band(x, axis.y(low), axis.y(high)),
                "actual": charts.line(x, axis.y(actual)),
                "times": [wording.when(int(rows[end]), evidence.times[end]) for end in (0, -1)],
            }
        )
    return views


def table_row(fleet: Fleet, asset: Asset, anchor: str | None) -> View:
    journal, entries = asset.journal, asset.entries()
    kinds = [kind for kind in KINDS if any(e.kind == kind and e.end_row is None for e in entries)]
    is_silent = any(e.asset == asset.name and e.end_row is None for e in fleet.silences)
    worst = max(entries, key=journal.weight, default=None)
    return {
        "name": tidy(asset.name or ""),
        "anchor": anchor,
        "state": [*kinds, *["silence"] * is_silent]
        or ["normal" if asset.monitor.ready_ else "warm-up"],
        "alarms": journal.counts["alarm"],
        "share": journal.totals["alarm"] / (journal.totals["scored"] or 1),
        "rows": journal.n_rows,
        "last": wording.when(journal.n_rows, asset.last and asset.last.time),
        "sensors": wording.blame(worst, 2) if worst else "",
    }
