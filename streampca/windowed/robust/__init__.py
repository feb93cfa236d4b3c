"""Robust PCA: a subspace fitted to the latest rows, discounting bad cells and bad rows."""
