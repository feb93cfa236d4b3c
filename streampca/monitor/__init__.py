"""Fault detection on sensor streams."""

from streampca.monitor.events import KINDS, Event, direction
from streampca.monitor.monitor import Monitor
from streampca.monitor.readings import Expected, Reading, Readings

__all__ = ["KINDS", "Event", "Expected", "Monitor", "Reading", "Readings", "direction"]
