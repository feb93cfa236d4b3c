"""The report: one HTML page, with no script and nothing to fetch."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from streampca.plant import wording
from streampca.plant.asset import Asset
from streampca.plant.backtest import Backtest, Verdict
from streampca.plant.fleet import Fleet
from streampca.plant.report import views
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
    assets = wording.by_urgency(fleet)
    detailed = [
        a for a in assets if a.journal.counts or a is assets[0] or len(assets) <= _MOST_DETAILED
    ][:_MOST_DETAILED]
    anchors = {asset.name: f"asset{number}" for number, asset in enumerate(detailed)}
    links: dict[str, str] = {}
    sections = [
        _section(
            fleet, asset, anchors[asset.name], verdicts[:_MOST_INCIDENTS], len(detailed), links
        )
        for asset in detailed
    ]
    return _template().render(
        title=f"{TITLE}: {tidy(source)}" if source else TITLE,
        is_live=is_live,
        verdict=views.verdict_of(fleet, links, _MOST_OPEN),
        findings=[*wording.findings(fleet)],
        advice=wording.advice(fleet),
        notes=notes,
        answers=[
            (tidy(a.event), links.get(a.event), wording.answered(a))
            for a in fleet.answers.log[: -_MOST_OPEN - 1 : -1]
        ],
        score=backtest and wording.score(backtest, verdicts, bool(fleet.group)),
        incidents=[
            {
                "incident": v.incident,
                "caught": v.caught,
                "outcome": wording.outcome(v),
                "link": v.event and links.get(v.event.id),
            }
            for v in verdicts[:_MOST_INCIDENTS]
        ],
        fleet=fleet.group
        and [views.table_row(fleet, a, anchors.get(a.name)) for a in assets[:_MOST_LISTED]],
        n_assets=len(assets),
        sections=sections,
    )


def _section(
    fleet: Fleet,
    asset: Asset,
    anchor: str,
    verdicts: Sequence[Verdict],
    n_sections: int,
    links: dict[str, str],
) -> views.View:
    events, journal = wording.ranked(fleet, asset.events()), asset.journal
    links.update((event.id, f"{anchor}-{number}") for number, event in enumerate(events))
    drawable = [event.id for event in events if journal.evidence_of(event)]
    charted = set(drawable[: _MOST_CHARTED // n_sections])
    repeats: dict[tuple[Any, ...], list[views.View]] = {}
    for event in events:
        card = views.event_of(fleet, event, links[event.id], event.id in charted)
        repeats.setdefault((event.kind, event.sensors[:1], event.directions[:1]), []).append(card)
    return {
        "name": asset.name and tidy(asset.name),
        "anchor": anchor,
        "findings": [*wording.findings(fleet, [asset])] if fleet.group else [],
        "is_scored": journal.totals["scored"] > 0,
        "overview": views.overview_of(
            fleet, asset, links, events, verdicts, _MOST_STRIPS // n_sections
        ),
        "repeats": list(repeats.values()),
        "n_forgotten": journal.counts.total() - journal.counts["gap"] - len(events),
        "n_uncharted": len(events) - len(charted),
    }


@cache
def _template() -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html")
