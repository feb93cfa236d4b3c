"""What the page shows of an asset, as plain values for the template."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.monitor import Event
from streampca.plant import wording
from streampca.plant.asset import Asset
from streampca.plant.backtest import Verdict, span
from streampca.plant.evidence import Evidence
from streampca.plant.fleet import Fleet
from streampca.plant.notices import ASSET_KINDS, EXCURSIONS, n_leaders
from streampca.plant.overview import Stretches
from streampca.plant.report import charts
from streampca.plant.report.charts import Axis
from streampca.streams.tables.cells import folded, tidy

View = dict[str, Any]
_LEAST_SCORE = 0.05  # keeps a score of zero on the logarithmic axis
_WILD_SHARE = 0.02  # of a sensor's stretches may leave its axis, so that a spike flattens nothing
_MOST_COMPARED = 3  # sensors drawn against their expected values
_YEAR_9000 = 2.2e11  # seconds. No calendar goes much further.


def verdict_of(fleet: Fleet, anchors: dict[str, str], most: int) -> View:
    """What needs attention now. An alarm and a drift that blame one sensor are one fault."""
    faults: dict[tuple[Any, ...], list[Event]] = defaultdict(list)
    for event in wording.ranked(fleet, fleet.open_entries()):
        faults[event.asset, event.kind in EXCURSIONS or event.kind, event.sensors[:1]].append(event)
    lines = []
    for events in list(faults.values())[:most]:
        first = min(events, key=lambda event: event.start)
        lines.append(
            {
                "asset": tidy(first.asset or ""),
                "finding": wording.finding(fleet, events[0]),
                "trend": wording.trend(fleet, events[0]),
                "since": wording.when(first.start_row, first.start_time),
                "extent": wording.extent(fleet, first),
                "events": [
                    {
                        "kind": event.kind,
                        "id": tidy(event.id),
                        "link": anchors.get(event.id),
                        "answer": _answer(fleet, event),
                    }
                    for event in events
                ],
            }
        )
    assets = fleet.assets.values()
    lasts = [(asset.last.instant, asset.last.time) for asset in assets if asset.last]
    return {
        "faults": lines,
        "n_faults": len(faults),
        "n_warming": sum(not asset.monitor.ready_ for asset in assets),
        "n_ended": sum(len(events) for a in assets for events in a.journal.ended.values()),
        "latest": wording.when(fleet.n_rows, max(lasts, default=(0, ""))[1]),
    }


def overview_of(
    fleet: Fleet,
    asset: Asset,
    anchors: dict[str, str],
    events: Sequence[Event],
    verdicts: Sequence[Verdict],
    most_sensors: int,
) -> View | None:
    journal, stretches = asset.journal, asset.journal.overview.stretches()
    rows, instants = stretches.first_rows, stretches.starts
    if not len(rows):
        return None
    # Other times may start again with each file, and a clock may be set back. Those go by row.
    is_dated = fleet.timing.kind == "dates" and bool((np.diff(instants) >= 0).all())
    is_dated &= max(instants[0] * -4, stretches.ends.max(), instants[-1]) < _YEAR_9000
    starts = instants if is_dated else rows
    ends = stretches.ends if is_dated else np.append(rows[1:] - 1, journal.n_rows)
    axis = Axis(starts.min(), ends.max())

    def bar(start: float, end: float, least: float = 2) -> tuple[float, float]:
        if not is_dated:
            start, end = np.interp([start, end], instants, rows)
        return axis.bar(start, end, least)

    def event_bar(event: Event) -> View:
        start, end = event.start_instant, event.end_instant
        if not is_dated:
            start, end = event.start_row, event.end_row
        time = wording.when(event.start_row, event.start_time)
        return {
            "at": axis.bar(start, axis.high if end is None else end),
            "tip": f"{time}: {wording.finding(fleet, event)}",
            "link": anchors.get(event.id),
        }

    lanes = {kind: [event_bar(e) for e in events if e.kind == kind] for kind in ASSET_KINDS}
    incidents = [
        {"at": bar(*ends_), "tip": f"{v.incident.name}: {wording.outcome(v)}", "caught": v.caught}
        for v in verdicts
        if not (v.incident.asset and asset.name) or folded(v.incident.asset) == folded(asset.name)
        if (ends_ := span(v.period, journal))[1] >= instants.min()
        and ends_[0] <= stretches.ends.max()
    ]
    x = axis.x((starts + ends) / 2)
    pauses = [(*bar(start, end, 1), why) for why, start, end in journal.pauses]
    breaks = np.diff(x, prepend=x[0]) > 4 * np.median(np.diff(x, prepend=x[0])) + 4
    scores = np.log10(np.maximum(stretches.scores, _LEAST_SCORE))
    heights = Axis.round(scores, np.array([-0.3, 0.5]))
    blame = _blame_by_sensor(asset, events)
    columns = sorted(range(stretches.means.shape[1]), key=lambda j: -blame[fleet.names[j]])
    has_expected = np.logical_or.reduce(np.isfinite(stretches.expected))
    leaders = [j for j in columns if blame[fleet.names[j]] and has_expected[j]][:_MOST_COMPARED]
    others = [j for j in columns[:most_sensors] if j not in leaders]
    return {
        "ticks": charts.time_ticks(axis, journal.offset_at(axis.high))
        if is_dated
        else charts.row_ticks(axis),
        "lanes": {kind: bars for kind, bars in lanes.items() if bars or kind == "alarm"},
        "incidents": incidents,
        "pauses": list(dict.fromkeys(pauses)),
        "modes": charts.spells(axis, starts, ends, stretches.modes),
        "score": charts.line(x, heights.y(scores), breaks),
        "limit": int(heights.y(0.0)),
        "top_score": wording.amount(10 ** min(heights.high, 300)),
        "length": journal.overview.length,
        "leaders": [_comparison(fleet, stretches, j, x, breaks) for j in leaders],
        "sensors": [_strip(fleet, stretches, j, x, breaks) for j in others],
        "n_undrawn": len(fleet.names) - len(leaders) - len(others),
    }


def _blame_by_sensor(asset: Asset, events: Sequence[Event]) -> dict[str, float]:
    """Shares of the blame, weighted by each event's rank. What is open now outweighs the rest."""
    blame: dict[str, float] = defaultdict(float)
    for event in events:
        is_open, size = asset.journal.rank(event)
        for sensor, share in zip(
            event.sensors[: n_leaders(event.shares)], event.shares, strict=False
        ):
            blame[sensor] += share * size * (1e6 if is_open else 1)
    return blame


def _strip(fleet: Fleet, stretches: Stretches, column: int, x: Floats, breaks: np.ndarray) -> View:
    name, low, high = fleet.names[column], stretches.least[:, column], stretches.greatest[:, column]
    axis = Axis.round(low, high, share=_WILD_SHARE)
    return {
        "name": tidy(name),
        "unit": fleet.units.get(name, ""),
        "labels": axis.labels() if np.isfinite(low).any() else ("", ""),
        "path": charts.band(x, axis.y(low), axis.y(high), breaks),
    }


def _comparison(
    fleet: Fleet, stretches: Stretches, column: int, x: Floats, breaks: np.ndarray
) -> View:
    """A sensor against its expected value. The difference shows a slow fault that load hides."""
    actual, expected = stretches.means[:, column], stretches.expected[:, column]
    difference, zero = actual - expected, np.zeros(len(x))
    axis, lower = Axis.round(actual, expected), Axis.round(difference, zero)
    return {
        "name": tidy(fleet.names[column]),
        "unit": fleet.units.get(fleet.names[column], ""),
        "labels": axis.labels(),
        "actual": charts.line(x, axis.y(actual), breaks),
        "expected": charts.line(x, axis.y(expected), breaks),
        "difference": charts.band(x, lower.y(zero), lower.y(difference), breaks),
        "difference_labels": lower.labels(),
    }


def event_of(fleet: Fleet, event: Event, anchor: str, has_charts: bool) -> View:
    evidence = fleet.assets[event.asset].journal.evidence_of(event) if has_charts else None
    blames = {
        "At the onset": _blame(
            fleet, event.onset_sensors, event.onset_shares, event.onset_deviations
        ),
        "Over the whole event": _blame(fleet, event.sensors, event.shares, event.deviations),
    }
    return {
        "anchor": anchor,
        "id": tidy(event.id),
        "kind": event.kind,
        "sensor": tidy(" ".join([*event.sensors[:1], *event.directions[:1]])),
        "start": wording.when(event.start_row, event.start_time),
        "end": event.end_row and wording.when(event.end_row, event.end_time),
        "answer": _answer(fleet, event),
        "sentence": wording.sentence(fleet, event),
        "blames": {k: v for k, v in blames.items() if v and event.kind in EXCURSIONS},
        "charts": _charts(fleet, event, evidence) if evidence else [],
    }


def _answer(fleet: Fleet, event: Event) -> str:
    answer = fleet.answers.standing.get(event.id)
    return wording.answered(answer) if answer else ""


def _blame(
    fleet: Fleet, sensors: Sequence[str], shares: Sequence[float], deviations: Sequence[float]
) -> list[View]:
    return [
        {
            "name": tidy(sensor),
            "by": wording.amount(abs(by), wording.unit_of(fleet, sensor)),
            "side": "above" if by > 0 else "below" if by else "",
            "share": f"{share:.0%}",
        }
        for sensor, share, by in zip(sensors[:3], shares, deviations, strict=False)
    ]


def _charts(fleet: Fleet, event: Event, evidence: Evidence) -> list[View]:
    rows = evidence.first_row + np.arange(len(evidence.values), dtype=float)
    across = Axis(rows[0], rows[-1])
    x, views = across.x(rows), []
    for sensor, (actual, low, high) in zip(evidence.sensors, evidence.values.T, strict=True):
        axis = Axis.round(actual, low, high)
        views.append(
            {
                "name": tidy(sensor),
                "unit": fleet.units.get(sensor, ""),
                "labels": axis.labels(),
                "event": across.bar(event.start_row - 0.5, (event.end_row or rows[-1]) + 0.5),
                "band": charts.band(x, axis.y(low), axis.y(high)),
                "actual": charts.line(x, axis.y(actual)),
                "times": [wording.when(int(rows[end]), evidence.times[end]) for end in (0, -1)],
            }
        )
    return views


def table_row(fleet: Fleet, asset: Asset, anchor: str | None) -> View:
    journal, events = asset.journal, wording.ranked(fleet, asset.events())
    its = [*events, *(event for event in fleet.feed_events if event.asset == asset.name)]
    kinds = list(dict.fromkeys(event.kind for event in its if event.end is None))
    return {
        "name": tidy(asset.name or ""),
        "anchor": anchor,
        "state": kinds or ["normal" if asset.monitor.ready_ else "warm-up"],
        "alarms": journal.counts["alarm"],
        "share": journal.totals["alarm"] / (journal.totals["scored"] or 1),
        "rows": journal.n_rows,
        "last": wording.when(journal.n_rows, asset.last and asset.last.time),
        "worst": wording.finding(fleet, events[0]) if events else "",
    }
