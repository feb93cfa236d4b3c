"""The job round a `Monitor`: a plant's assets through time, their events, a backtest, a report."""

from streampca.plant.backtest import Backtest, Verdict
from streampca.plant.entries import Entry, Mark
from streampca.plant.fleet import Fleet
from streampca.plant.incidents import Incident, read_incidents
from streampca.plant.news import News
from streampca.plant.report import report_page
from streampca.plant.silence import Watchdog
from streampca.plant.state import locked

__all__ = [
    "Backtest",
    "Entry",
    "Fleet",
    "Incident",
    "Mark",
    "News",
    "Verdict",
    "Watchdog",
    "locked",
    "read_incidents",
    "report_page",
]
