"""The report's charts, as SVG paths in a box of `WIDTH` by `HEIGHT` that the page stretches."""

from collections import defaultdict
from datetime import timedelta
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streampca.core.arrays import Floats
from streampca.monitor import Event
from streampca.plant import wording
from streampca.plant.backtest import Verdict
from streampca.plant.fleet import Fleet
from streampca.plant.journal import Evidence, Journal
from streampca.plant.notices import ASSET_KINDS, leaders
from streampca.streams.tables import DAY, EPOCH

WIDTH, HEIGHT = 1000, 100
_MARGIN = 6  # above and below what is drawn
_TIME_STEPS = [
    *(size * unit for unit in (1, 60) for size in (1, 2, 5, 10, 15, 30)),
    *(hours * 3600 for hours in (1, 2, 3, 6, 12)),
    *(days * DAY for days in (1, 2, 4, 7, 14, 28, 56, 91, 182, 364, 728, 1820, 3640)),
]
_ROW_STEPS = [size * 10**power for power in range(15) for size in (1, 2, 5)]
_TIME_FORMS = {91 * DAY: "%b %Y", DAY: "%d %b", 60: "%H:%M", 0: "%H:%M:%S"}  # by the least step
_MOST_TICKS = 5  # as many dates as fit across a phone
_LEAST_SCORE = 0.05  # keeps a score of zero on the logarithmic axis
_WILD_SHARE = 0.02  # of a sensor's stretches may leave its axis, so that a spike flattens nothing
_MOST_COMPARED = 3  # sensors drawn against their expected values
_YEAR_9000 = 2.2e11  # seconds. No calendar goes much further.


class Axis(NamedTuple):
    low: float
    high: float

    def fractions(self, values: Any) -> Floats:
        if self.high == self.low:
            return np.asarray(values) * 0 + 0.5
        return np.clip((np.asarray(values) - self.low) / (self.high - self.low), 0, 1)

    def labels(self) -> list[str]:
        """The top and the bottom, with enough digits to tell them apart."""
        size, span = max(abs(self.low), abs(self.high)), self.high - self.low
        digits = int(np.clip(2 + np.ceil(np.log10(size / span)), 3, 12)) if span else 4
        return [f"{float(f'{value:.{digits}g}'):,.12g}" for value in (self.high, self.low)]

    def bar(self, start: float, end: float, least: float = 2) -> tuple[float, float]:
        """The left edge and the width of a bar that is never too thin to see."""
        left, right = (WIDTH * self.fractions([start, end])).round(1).tolist()
        return min(left, WIDTH - least), round(max(right - left, least), 1)

    def ticks(self, offset: float | None) -> list[tuple[float, str]]:
        """Round times on the plant's clock, or without an `offset` rows, at places in percent."""
        steps, span = _ROW_STEPS if offset is None else _TIME_STEPS, self.high - self.low
        step, shift = next((x for x in steps if span < _MOST_TICKS * x), span / 4), offset or 0
        ticks = []
        for wall in np.arange(np.ceil((self.low + shift) / step) * step, self.high + shift, step):
            text = f"row {wall:,.0f}"
            if offset is not None:  # midnight is named by its date
                size = step if wall % DAY else max(step, DAY)
                form = next(form for least, form in _TIME_FORMS.items() if size >= least)
                text = (EPOCH + timedelta(seconds=wall)).strftime(form)
            ticks.append((round(100 * float(self.fractions(wall - shift)), 1), text))
        return ticks


class Chart(NamedTuple):
    """Paths by their class in the page, and the labels of the top and the bottom."""

    name: str
    paths: dict[str, str]
    labels: list[str]


def chart(name: str, x: Floats, wild: float = 0.0, **series: Any) -> Chart:
    """Lines, and bands between pairs of arrays, at places from 0 to 1.

    The most extreme `wild` share of the values at each end may leave the chart.
    """
    values = np.concatenate([np.ravel(each) for each in series.values()])
    if not len(values := values[np.isfinite(values)]):
        return Chart(name, {}, [])
    inner = np.quantile(values, [wild, 1 - wild])
    reach = np.ptp(inner) or np.inf
    axis = Axis(max(values.min(), inner[0] - reach), min(values.max(), inner[1] + reach))
    paths = {style: _path(x, axis.fractions(np.atleast_2d(y))) for style, y in series.items()}
    return Chart(name, paths, axis.labels())


def _path(x: Floats, edges: Floats) -> str:
    """Along one edge, and back along the other if there are two. It breaks at NaN and at gaps."""
    x, edges = np.round(WIDTH * x), np.round(HEIGHT - _MARGIN - (HEIGHT - 2 * _MARGIN) * edges)
    index, steps = np.flatnonzero(np.isfinite(edges).all(axis=0)), np.diff(x, prepend=x[0])
    is_cut, path = (np.diff(index) > 1) | (steps[index[1:]] > 4 * np.median(steps) + 4), ""
    for run in np.split(index, np.flatnonzero(is_cut) + 1) if len(index) else ():
        points = np.column_stack([x[run], edges[0, run]])
        if is_band := len(edges) == 2:
            points = np.concatenate([points, np.column_stack([x[run], edges[1, run]])[::-1]])
        # Steps from point to point take fewer digits than the points.
        moves = " ".join(map(str, np.diff(points, axis=0).astype(int).ravel().tolist() or [0, 0]))
        path += f"M{points[0, 0]:.0f} {points[0, 1]:.0f}l{moves}{'z' * is_band}"
    return path.replace(" -", "-")


def onset_charts(event: Event, evidence: Evidence) -> dict[str, Any]:
    """Each leading sensor against its band, with the event's bar and the times at both ends."""
    rows = evidence.first_row + np.arange(len(evidence.values))
    axis, pairs = Axis(rows[0], rows[-1]), zip(evidence.sensors, evidence.values.T, strict=False)
    return {
        "sensors": [chart(n, axis.fractions(rows), band=v[1:], actual=v[0]) for n, v in pairs],
        "bar": axis.bar(event.start_row - 0.5, (event.end_row or rows[-1]) + 0.5),
        "times": [wording.when(int(rows[end]), evidence.times[end]) for end in (0, -1)],
    }


class Bar(NamedTuple):
    at: tuple[float, float]
    style: str
    tip: str = ""
    event: str = ""


def timeline(
    fleet: Fleet, journal: Journal, events: list[Event], verdicts: list[Verdict], most: int
) -> dict[str, Any] | None:
    """An asset's whole period: lanes of events and modes, and charts of up to `most` sensors."""
    stretches = journal.overview.stretches
    if not len(rows := stretches.first_rows):
        return None
    instants, first, last = stretches.starts, stretches.starts.min(), stretches.ends.max()
    # Other times may start again with each file, and a clock may be set back. Those go by row.
    is_dated = fleet.timing.kind == "dates" and bool((np.diff(instants) >= 0).all())
    is_dated &= max(first * -4, last, instants[-1]) < _YEAR_9000
    starts = instants if is_dated else rows
    ends = stretches.ends if is_dated else np.append(rows[1:] - 1, journal.n_rows)
    axis = Axis(starts.min(), ends.max())

    def between(start: float, end: float, least: float = 2) -> tuple[float, float]:
        if not is_dated:
            start, end = np.interp([start, end], instants, rows)
        return axis.bar(start, end, least)

    lanes: dict[str, list[Bar]] = {name: [] for name in ("incidents", *ASSET_KINDS, "mode")}
    for verdict in verdicts:
        if (span := verdict.spans.get(journal.asset)) and span[1] >= first and span[0] <= last:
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
    charts = _charts(journal, axis.fractions((starts + ends) / 2), events, most)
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
