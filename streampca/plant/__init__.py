"""The job around a `Monitor`: a plant's assets through time, their events, a backtest, a report."""

from streampca.monitor import Event
from streampca.plant.answers import Answer
from streampca.plant.backtest import Backtest, Incident, Verdict, read_incidents
from streampca.plant.fleet import Fleet
from streampca.plant.metrics import metrics_text
from streampca.plant.notices import Mark, Reply, Results
from streampca.plant.report import report_page
from streampca.plant.requests import locked, request
from streampca.plant.watchdog import Watchdog

__all__ = [
    "Answer",
    "Backtest",
    "Event",
    "Fleet",
    "Incident",
    "Mark",
    "Reply",
    "Results",
    "Verdict",
    "Watchdog",
    "locked",
    "metrics_text",
    "read_incidents",
    "report_page",
    "request",
]
