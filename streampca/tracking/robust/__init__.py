"""Robust subspace tracking at a constant cost a row."""

from streampca.tracking.robust.model import RobustTracker

__all__ = ["RobustTracker"]
