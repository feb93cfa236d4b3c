"""The monitor's report: one HTML page, with no script and nothing to fetch."""

import math
from collections import defaultdict
from collections.abc import Iterator
from html import escape
from itertools import pairwise
from pathlib import Path

from streampca.cli.monitor.journal import MOST_EVENTS, Entry, Journal
from streampca.cli.monitor.text import advice, findings, length, peak, when
from streampca.cli.table_output import counted
from streampca.streams.tables import Table

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1d2733; background: #fff;
       max-width: 1000px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere; }
h1 { font-size: 1.5em; } h2 { font-size: 1.15em; margin: 1.6em 0 .4em; }
p { margin: .4em 0; color: #51606f; } ul { padding-left: 1.2em; }
.wide { overflow-x: auto; } .wide > * { min-width: 680px; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: .3em .6em; border-top: 1px solid #dde3e9; }
td:not(:last-child), th { white-space: nowrap; } tr:target { background: #fff6d6; }
.blame { display: grid; grid-template-columns: minmax(5em, max-content) minmax(5em, 1fr) 3em;
         gap: 0 .6em; align-items: center; max-width: 36em; }
.blame i { height: .7em; background: #2b6cb0; } .blame small { text-align: right; }
svg text { font-size: 12px; fill: #51606f; } .grid { stroke: #dde3e9; }
.score { fill: none; stroke: #1d2733; stroke-linejoin: round; }
.limit { fill: none; stroke: #c53030; stroke-width: 1.5; stroke-dasharray: 6 4; }
.alarm { color: #c53030; fill: #c53030; } .drift { color: #a86400; fill: #dd9a20; }
.stuck { color: #6b46c1; fill: #6b46c1; }
"""
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 990, 10, 260  # of the plot, in a picture 1000 wide
_FLOOR = 0.1  # keeps a score of zero on the logarithmic axis
_KINDS = ("alarm", "drift", "stuck")
_MOST_BLAMED = 10


def page(journal: Journal, table: Table) -> str:
    title = escape(f"Monitor report: {Path(table.name).name}")
    summary = [*findings(journal, table), *filter(None, [advice(journal)])]
    events = {kind: journal.events(kind) for kind in _KINDS}
    parts = [
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">",
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{title}</h1>",
        "<ul>" + "".join(f"<li>{escape(line)}</li>" for line in summary) + "</ul>",
        "<h2>Control chart</h2>",
        *(_chart(journal, events) if journal.points else ["<p>No row has been scored yet.</p>"]),
        "<h2>Contributions</h2>",
        *_contributions(events["alarm"], journal.n_rows),
        "<h2>Events</h2>",
        *_events(events, journal),
        "</body>\n</html>\n",
    ]
    return "\n".join(parts)


def _chart(journal: Journal, events: dict[str, list[Entry]]) -> Iterator[str]:
    points = journal.points
    heights = [math.log10(max(value, _FLOOR)) for point in points for value in point[2:]]
    low, high = math.floor(min(heights)), math.floor(max(heights)) + 1
    first = points[0][0] // journal.stretch * journal.stretch

    def x(row: int) -> float:
        along = max(row - first, 0) / (journal.n_rows + 1 - first)
        return round(_LEFT + along * (_RIGHT - _LEFT), 1)

    def y(value: float) -> float:
        up = (math.log10(max(value, _FLOOR)) - low) / (high - low)
        return round(_BOTTOM - up * (_BOTTOM - _TOP), 1)

    def line(field: int) -> str:
        """A path with a break at each later warm-up."""
        moves = ["M"] + [
            "L" if b[0] - a[0] < 2 * journal.stretch else "M" for a, b in pairwise(points)
        ]
        return "".join(f"{m}{x(p[0])} {y(p[field])}" for m, p in zip(moves, points, strict=True))

    worst = f" Each point is the worst of {journal.stretch:,} rows." if journal.stretch > 1 else ""
    yield f"<p>A score above the dashed limit is an alarm. A gap is a warm-up.{worst}</p>"
    yield '<div class="wide"><svg viewBox="0 0 1000 340" role="img" aria-label="Control chart">'
    for power in range(low, high + 1, 1 + (high - low) // 8):
        level, text = y(10.0**power), f"{10.0**power:g}" if power < 5 else f"1e{power}"
        yield f'<path class="grid" d="M{_LEFT} {level}H{_RIGHT}"/>'
        yield f'<text x="{_LEFT - 8}" y="{level + 4}" text-anchor="end">{text}</text>'
    for lane, kind in enumerate(_KINDS):
        top = _BOTTOM + 10 + 16 * lane
        yield f'<text x="{_LEFT - 8}" y="{top + 9}" text-anchor="end">{kind}</text>'
        for number, entry in enumerate(events[kind]):
            left = x(entry["start_row"])
            width = max(x((entry["end_row"] or journal.n_rows) + 1) - left, 1.5)
            tip = f"{when(entry['start_row'], entry['start_time'])}: {', '.join(entry['sensors'])}"
            yield (
                f'<a href="#{kind}{number}"><rect class="{kind}" x="{left}" y="{top}" '
                f'width="{width:.1f}" height="10"><title>{escape(tip)}</title></rect></a>'
            )
    yield f'<path class="score" d="{line(2)}"/><path class="limit" d="{line(3)}"/>'
    for quarter, anchor in enumerate(["start", "middle", "middle", "middle", "end"]):
        due = first + quarter * (journal.n_rows - first) / 4
        row, time, *_ = min(points, key=lambda point: abs(point[0] - due))
        if abs(row - due) <= max(journal.stretch, (journal.n_rows - first) / 30):
            text = escape(when(row, time)[:28])
            yield f'<text x="{x(row)}" y="{_BOTTOM + 72}" text-anchor="{anchor}">{text}</text>'
    yield "</svg></div>"


def _contributions(alarms: list[Entry], n_rows: int) -> Iterator[str]:
    if not alarms:
        yield "<p>There was no alarm, so no sensor is to blame.</p>"
        return
    total = sum(length(entry, n_rows) for entry in alarms)
    shares: dict[str, float] = defaultdict(float)
    for entry in alarms:
        for sensor, share in zip(entry["sensors"], entry["shares"], strict=True):
            shares[sensor] += share * length(entry, n_rows) / total
    yield "<p>Each sensor's share of the blame for the alarms, weighted by their length.</p>"
    leaders = sorted(shares.items(), key=lambda item: -item[1])[:_MOST_BLAMED]
    yield _bars([(sensor, share) for sensor, share in leaders if share > leaders[0][1] / 50])


def _bars(shares: list[tuple[str, float]]) -> str:
    rows = (
        f'<span>{escape(sensor)}</span><i style="width:{share:.1%}"></i><small>{share:.0%}</small>'
        for sensor, share in shares
    )
    return f'<div class="blame">{"".join(rows)}</div>'


def _events(events: dict[str, list[Entry]], journal: Journal) -> Iterator[str]:
    numbered = [(number, entry) for kind in _KINDS for number, entry in enumerate(events[kind])]
    if not numbered:
        yield "<p>None.</p>"
        return
    if sum(journal.counts.values()) > len(numbered):
        yield f"<p>The latest {MOST_EVENTS} of each kind.</p>"
    headings = ("Kind", "Start", "End", "Rows", "Peak", "Sensors")
    yield '<div class="wide"><table><tr>' + "".join(f"<th>{h}</th>" for h in headings) + "</tr>"
    for number, entry in sorted(numbered, key=lambda pair: pair[1]["start_row"]):
        kind, end_row = entry["kind"], entry["end_row"]
        texts = [
            when(entry["start_row"], entry["start_time"]),
            when(end_row, entry["end_time"]) if end_row else "still open",
            f"{length(entry, journal.n_rows):,}",
            f"held {counted(int(entry['peak']), 'row')}" if kind == "stuck" else peak(entry),
        ]
        leaders = list(zip(entry["sensors"], entry["shares"], strict=True))
        sensors = escape(leaders[0][0]) if kind == "stuck" else _bars(leaders)
        cells = "".join(f"<td>{escape(text)}</td>" for text in texts)
        yield f'<tr id="{kind}{number}"><th class="{kind}">{kind}</th>'
        yield f"{cells}<td>{sensors}</td></tr>"
    yield "</table></div>"
