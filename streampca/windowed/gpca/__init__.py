"""Generalized PCA: segmentation of a union of subspaces."""

from streampca.windowed.gpca.model import GPCA

__all__ = ["GPCA"]
