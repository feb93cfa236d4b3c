"""An asset's whole period: its events and modes as bars, and its score and sensors as charts."""

from collections import defaultdict
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streampca.core.arrays import Floats
from streampca.monitor import Event
from streampca.plant import wording
from streampca.plant.asset import Asset
from streampca.plant.backtest import Verdict
from streampca.plant.fleet import Fleet
from streampca.plant.journal import Journal
from streampca.plant.notices import ASSET_KINDS, leaders
from streampca.plant.report.charts import Axis, chart

_LEAST_SCORE = 0.05  # keeps a score of zero on the logarithmic axis
_WILD_SHARE = 0.02  # of a sensor's stretches may leave its axis, so that a spike flattens nothing
_MOST_COMPARED = 3  # sensors drawn against their expected values
_YEAR_9000 = 2.2e11  # seconds. No calendar goes much further.


class Bar(NamedTuple):
    at: tuple[float, float]
    style: str
    tip: str = ""
    event: str = ""


def timeline(
    fleet: Fleet, asset: Asset, events: list[Event], verdicts: list[Verdict], most_sensors: int
) -> dict[str, Any] | None:
    """Plain values for the template, or None before the first row."""
    journal, stretches = asset.journal, asset.journal.overview.stretches
    rows, instants, last = stretches.first_rows, stretches.starts, stretches.ends.max(initial=0)
    if not len(rows):
        return None
    # Other times may start again with each file, and a clock may be set back. Those go by row.
    is_dated = fleet.timing.kind == "dates" and bool((np.diff(instants) >= 0).all())
    is_dated &= max(instants[0] * -4, last, instants[-1]) < _YEAR_9000
    starts = instants if is_dated else rows
    ends = stretches.ends if is_dated else np.append(rows[1:] - 1, journal.n_rows)
    axis = Axis(starts.min(), ends.max())

    def between(start: float, end: float, least: float = 2) -> tuple[float, float]:
        if not is_dated:
            start, end = np.interp([start, end], instants, rows)
        return axis.bar(start, end, least)

    lanes: dict[str, list[Bar]] = {name: [] for name in ("incidents", *ASSET_KINDS, "mode")}
    for verdict in verdicts:
        if (span := verdict.spans.get(asset.name)) and span[1] >= min(instants) and span[0] <= last:
            tip = f"{verdict.incident.name}: {wording.outcome(verdict)}"
            style = "caught" if verdict.caught else "missed"
            lanes["incidents"].append(Bar(between(*span), style, tip))
    for e in events:
        start, end = (e.start_instant, e.end_instant) if is_dated else (e.start_row, e.end_row)
        at = axis.bar(start, axis.high if end is None else end)
        tip = f"{wording.when(e.start_row, e.start_time)}: {wording.finding(fleet, e)}"
        lanes[e.kind].append(Bar(at, e.kind + " wide-bar" * (at[1] > 8), tip, e.id))
    modes, edges = np.nan_to_num(stretches.modes, nan=-1).astype(int), np.append(starts, ends[-1])
    for a, b in pairwise([*np.flatnonzero(np.diff(modes, prepend=-2)), len(modes)]):
        look = (f"mode{modes[a] % 6}", f"mode {modes[a]}") if modes[a] >= 0 else ("mode", "warm-up")
        lanes["mode"].append(Bar(axis.bar(edges[a], edges[b]), *look))
    pauses = list(dict.fromkeys(Bar(between(a, b, 1), why, why) for why, a, b in journal.pauses))
    lanes["mode"] += pauses
    ticks = axis.ticks(journal.offset_at(axis.high) if is_dated else None)
    charts = _charts(journal, axis.fractions((starts + ends) / 2), events, most_sensors)
    return {"ticks": ticks, "lanes": lanes, "pauses": pauses} | charts


def _charts(journal: Journal, x: Floats, events: list[Event], most: int) -> dict[str, Any]:
    blame: dict[str, float] = defaultdict(float)  # what is open now outweighs the rest
    for event in events:
        is_open, size = journal.rank(event)
        for sensor, share in zip(leaders(event.sensors, event.shares), event.shares, strict=False):
            blame[sensor] += share * size * (1e6 if is_open else 1)
    names, stretches, zero = journal.names, journal.overview.stretches, np.zeros(len(x))
    actual, expected = (each.T for each in stretches.means())
    columns = sorted(range(len(names)), key=lambda j: -blame[names[j]])
    compared = [j for j in columns if blame[names[j]] and np.isfinite(expected[j]).any()]
    del compared[_MOST_COMPARED:]
    others = [j for j in columns[:most] if j not in compared]
    ranges = np.array([stretches.least.T, stretches.greatest.T])
    scores = np.log10(np.maximum(stretches.scores, _LEAST_SCORE))
    top = wording.amount(10 ** min(scores.max(where=np.isfinite(scores), initial=0), 300))
    return {
        "score": chart("score and limit", x, score=scores, limit=zero)._replace(labels=[top]),
        "compared": [chart(names[j], x, expected=expected[j], thin=actual[j]) for j in compared],
        # The difference shows a slow fault that the load hides.
        "differences": [chart("", x, difference=(zero, actual[j] - expected[j])) for j in compared],
        "others": [chart(names[j], x, _WILD_SHARE, range=ranges[:, j]) for j in others],
        "n_undrawn": len(names) - len(compared) - len(others),
    }
