"""The report: one HTML page, with no script and nothing to fetch."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Any

from streampca.monitor import Event
from streampca.plant import wording
from streampca.plant.asset import latest
from streampca.plant.backtest import Backtest
from streampca.plant.fleet import Fleet
from streampca.plant.notices import EXCURSIONS
from streampca.plant.report.charts import onset_charts, timeline
from streampca.streams.tables.cells import tidy

TITLE = "Monitor report"
# These keep the page under 5 MB.
_MOST_DETAILED, _MOST_LISTED = 20, 5000  # assets
_MOST_STRIPS, _MOST_CHARTED = 160, 400  # sensors in overviews and events with charts, in all
_MOST_INCIDENTS, _MOST_OPEN = 1000, 200


def report_page(
    fleet: Fleet,
    source: str = "",
    notes: Sequence[str] = (),
    backtest: Backtest | None = None,
    is_live: bool = False,
) -> str:
    """The page, as HTML.

    Args:
        source: What the title calls the data.
        notes: The table's notes.
        is_live: Whether a browser should load the page again from time to time.
    """
    verdicts = backtest.verdicts() if backtest else []
    now = wording.ranked(fleet, fleet.open_entries())
    events = {asset: wording.ranked(fleet, asset.events()) for asset in fleet.assets.values()}
    worst = {a: a.journal.rank(its[0]) if its else (False, 0.0) for a, its in events.items()}
    assets = sorted(events, key=worst.__getitem__, reverse=True)
    n_detailed = len(assets) if len(assets) <= _MOST_DETAILED else sum(map(bool, events.values()))
    detailed = {asset: events[asset] for asset in assets[: min(n_detailed or 1, _MOST_DETAILED)]}
    links = {event.id: f"event{n}" for n, event in enumerate(chain(*detailed.values()))}
    timelines, charts, shown = {}, {}, verdicts[:_MOST_INCIDENTS]
    for asset, its in detailed.items():
        timelines[asset] = timeline(fleet, asset.journal, its, shown, _MOST_STRIPS // len(detailed))
        drawable = [(e, rows) for e in its if (rows := asset.journal.evidence_of(e))]
        for event, rows in drawable[: _MOST_CHARTED // len(detailed)]:
            charts[event.id] = onset_charts(event, rows)
    # An alarm and a drift that blame one sensor are one fault.
    faults = _grouped(now, lambda e: (e.asset, e.kind in EXCURSIONS or e.kind, e.sensors[:1]))
    return _template().render(
        title=f"{TITLE}: {tidy(source)}" if source else TITLE,
        is_live=is_live,
        fleet=fleet,
        say=wording,
        latest=latest,
        faults=list(faults.values())[:_MOST_OPEN],
        n_faults=len(faults),
        open_events=_grouped(now, lambda event: event.asset),
        answers=fleet.answers.log[: -_MOST_OPEN - 1 : -1],
        score=backtest and wording.score(fleet, backtest, verdicts),
        verdicts=shown,
        assets=assets[:_MOST_LISTED],
        events=events,
        repeats=lambda its: _grouped(its, lambda e: (e.kind, e.sensors[:1], e.directions[:1])),
        links=links,
        timelines=timelines,
        charts=charts,
        notes=notes,
    )


def _grouped(events: Iterable[Event], key: Callable[[Event], Any]) -> dict[Any, list[Event]]:
    groups: dict[Any, list[Event]] = {}
    for event in events:
        groups.setdefault(key(event), []).append(event)
    return groups


@cache
def _template() -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader(__name__, ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.filters["commas"] = "{:,}".format
    return environment.get_template("page.html")
