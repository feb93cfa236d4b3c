"""Fault detection on sensor streams."""

from streampca.monitor.events import Event
from streampca.monitor.monitor import Monitor
from streampca.monitor.readings import Reading, Readings

__all__ = ["Event", "Monitor", "Reading", "Readings"]
