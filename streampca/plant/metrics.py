"""A fleet's present state in Prometheus's text format."""

from collections import Counter
from types import SimpleNamespace
from typing import Any

from streampca.plant.fleet import Fleet
from streampca.plant.journal import LEFT_OUT
from streampca.plant.notices import ASSET_KINDS, FEED_FAULTS

PREFIX = "streampca_"
_MEANINGS = {
    "score_ratio": "The latest row's score divided by its limit.",
    "ready": "1 once the warm-up is over.",
    "alarm": "1 while an alarm event is open.",
    "drift": "1 while a drift event is open.",
    "open_events": "Events that are open now.",
    "unanswered_events": "Open events that nobody has answered.",
    "rows_read_total": "Rows that have come, whether scored or left out.",
    "rows_skipped_total": "Rows that were left out or could not be used.",
    "last_row_timestamp_seconds": "The time of the latest row.",
}


def metrics_text(fleet: Fleet, n_unusable: int = 0) -> str:
    """The text that node_exporter's textfile collector reads.

    Args:
        n_unusable: The rows that the table has skipped. They count for the whole feed, as asset "".
    """
    from prometheus_client import core, generate_latest

    families = {}
    for key, meaning in _MEANINGS.items():
        family = core.CounterMetricFamily if key.endswith("_total") else core.GaugeMetricFamily
        families[key] = family(PREFIX + key, meaning)

    def add(metric: str, asset: str | None, value: float | None, **labels: str) -> None:
        if value is not None:
            families[metric].add_sample(PREFIX + metric, {"asset": asset or ""} | labels, value)

    events, is_dated = fleet.open_entries(), fleet.timing.kind == "dates"
    n_open = Counter((event.asset, event.kind) for event in events)
    n_unanswered = Counter(event.asset for event in events if not fleet.answers.verdict(event))
    add("rows_skipped_total", None, n_unusable, reason="unusable")
    for kind in FEED_FAULTS:
        add("open_events", None, n_open[None, kind], kind=kind)
    for name, asset in fleet.assets.items():
        add("score_ratio", name, asset.journal.score)
        add("ready", name, asset.monitor.ready_)
        add("alarm", name, n_open[name, "alarm"])
        add("drift", name, n_open[name, "drift"])
        for kind in (*ASSET_KINDS, "silence") if name else ASSET_KINDS:
            add("open_events", name, n_open[name, kind], kind=kind)
        add("unanswered_events", name, n_unanswered[name])
        add("rows_read_total", name, asset.journal.n_read)
        for reason in LEFT_OUT:
            add("rows_skipped_total", name, asset.journal.totals[reason], reason=reason)
        if asset.journal.last and is_dated:
            add("last_row_timestamp_seconds", name, asset.journal.last.instant)
    collector: Any = SimpleNamespace(collect=families.values)
    return generate_latest(collector).decode()
