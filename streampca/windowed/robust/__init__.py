"""Robust PCA: a subspace fitted to the latest rows, discounting bad cells and bad rows."""

from streampca.windowed.robust.model import RobustPCA

__all__ = ["RobustPCA"]
