"""Fault detection on sensor streams."""

from streampca.monitor.events import Event
from streampca.monitor.monitor import Monitor
from streampca.monitor.readings import Expected, Reading, Readings

__all__ = ["Event", "Expected", "Monitor", "Reading", "Readings"]
