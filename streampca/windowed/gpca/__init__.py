"""Generalized PCA: segmentation of a union of subspaces."""
