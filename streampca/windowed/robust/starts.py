"""First guesses at a fit, from PCA of cells that were clipped to do no great harm."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.solvers import randomized_svd
from streampca.windowed.robust.cells import RESOLUTION, Cells
from streampca.windowed.robust.fit import Fit
from streampca.windowed.robust.medians import CLIP, median

# Of the randomised SVD. A start need only be rough.
_SPARE_AXES, _ITERATIONS = 5, 2


class Starts:
    """Makes fits of rank `k` to be improved."""

    def __init__(self, cells: Cells, outliers: str, k: int, seed: int) -> None:
        self._cells, self._outliers, self._k = cells, outliers, k
        self._rng = np.random.default_rng(seed)
        typical = max(median(cells.spreads[cells.spreads > 0]), RESOLUTION)
        limits = CLIP * np.maximum(cells.spreads, typical)
        self._clipped = clipped = self._filled().clip(-limits, limits)
        self._sizes = np.maximum(np.sqrt(np.einsum("ip,ip->i", clipped, clipped)), RESOLUTION)

    def from_central_rows(self) -> Fit:
        """From the half of the rows that are nearest the medians."""
        return self.from_lowest_half(self._sizes)

    def from_lowest_half(self, ranks: Floats) -> Fit:
        """From the directions of the rows that rank lowest, whatever their lengths."""
        n = len(ranks)
        chosen = np.argsort(ranks, kind="stable")[: (n + self._k + 2) // 2]
        axes = self._leading_axes(self._clipped[chosen] / self._sizes[chosen, None])
        trust = np.full(n, float(self._outliers == "cells"))
        trust[chosen] = 1.0
        return self._fit(np.zeros(axes.shape[1]), axes, self._clipped, trust)

    def from_clipped(self) -> Fit:
        """From every row, with each cell clipped to its feature's spread."""
        return self._from_every(self._clipped.clip(-self._cells.spreads, self._cells.spreads))

    def from_all(self, share_clipped: float) -> Fit:
        """From every row, with this share of each feature's cells clipped."""
        rows = self._filled()
        n = len(rows)
        limits = np.sort(np.abs(rows), axis=0)[n - 1 - int(share_clipped * n)]
        return self._from_every(rows.clip(-limits, limits, out=rows))

    def _from_every(self, rows: Floats) -> Fit:
        mean = rows.mean(axis=0) * self._cells.center
        rows -= mean
        return self._fit(mean, self._leading_axes(rows), rows, np.ones(len(rows)))

    def _fit(self, mean: Floats, axes: Floats, rows: Floats, trust: Floats) -> Fit:
        cells, axes = self._cells, axes[: self._k].copy()
        return Fit(cells, self._outliers, mean, axes, rows @ axes.T, trust, cells.spreads)

    def _filled(self) -> Floats:
        """The cells with the missing ones at the centre, and the light ones drawn towards it."""
        cells = self._cells
        rows = np.where(np.isnan(cells.rows), 0.0, cells.rows)
        if len(cells.row_weights):
            rows *= np.minimum(cells.row_weights * cells.row_trust[:, None], 1)
        return rows

    def _leading_axes(self, rows: Floats) -> Floats:
        return randomized_svd(rows, self._k + _SPARE_AXES, _ITERATIONS, self._rng)[1]
