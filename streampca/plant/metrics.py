"""A fleet's present state in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

from streampca.plant.fleet import Fleet
from streampca.plant.journal import LEFT_OUT
from streampca.plant.notices import ASSET_KINDS, FEED_FAULTS

PREFIX = "streampca_"
# Each metric's meaning, and the label that it has besides `asset`.
_METRICS = {
    "score_ratio": ("The latest row's score divided by its limit.", None),
    "ready": ("1 once the warm-up is over.", None),
    "alarm": ("1 while an alarm event is open.", None),
    "drift": ("1 while a drift event is open.", None),
    "open_events": ("Events that are open now.", "kind"),
    "unanswered_events": ("Open events that nobody has answered.", None),
    "rows_read_total": ("Rows that have come, whether scored or left out.", None),
    "rows_skipped_total": ("Rows that were left out or could not be used.", "reason"),
    "last_row_timestamp_seconds": ("The time of the latest row.", None),
}


def metrics_text(fleet: Fleet, n_unusable: int = 0) -> str:
    """The text that node_exporter's textfile collector reads.

    Args:
        n_unusable: The rows that the table has skipped. They count for the whole feed, as asset "".
    """
    from prometheus_client import generate_latest
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    families = {}
    for name, (meaning, label) in _METRICS.items():
        family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        families[name] = family(PREFIX + name, meaning, labels=["asset", *filter(None, [label])])
    for name, labels, value in _samples(fleet, n_unusable):
        families[name].add_metric(list(labels), float(value))
    collector: Any = SimpleNamespace(collect=families.values)
    return generate_latest(collector).decode()


def _samples(fleet: Fleet, n_unusable: int) -> Iterator[tuple[str, Iterable[str], float]]:
    events = fleet.open_entries()
    n_open = Counter((event.asset or "", event.kind) for event in events)
    n_unanswered = Counter(event.asset for event in events if not fleet.answers.verdict(event))
    yield "rows_skipped_total", ["", "unusable"], n_unusable
    for kind in FEED_FAULTS:
        yield "open_events", ["", kind], n_open["", kind]
    for asset in fleet.assets.values():
        name, journal = asset.name or "", asset.journal
        if journal.score is not None:
            yield "score_ratio", [name], journal.score
        yield "ready", [name], asset.monitor.ready_
        yield "alarm", [name], n_open[name, "alarm"] > 0
        yield "drift", [name], n_open[name, "drift"] > 0
        for kind in (*ASSET_KINDS, "silence") if name else ASSET_KINDS:
            yield "open_events", [name, kind], n_open[name, kind]
        yield "unanswered_events", [name], n_unanswered[asset.name]
        yield "rows_read_total", [name], asset.n_read
        for reason in LEFT_OUT:
            yield "rows_skipped_total", [name, reason], journal.totals[reason]
        if asset.last and fleet.timing.kind == "dates":
            yield "last_row_timestamp_seconds", [name], asset.last.instant
