"""How far each feature may stray from a subspace, and the robust projection that follows."""

from dataclasses import dataclass

import numpy as np

from streampca.core.arrays import Floats
from streampca.windowed.robust.cells import NO_WEIGHTS, RESOLUTION, ROUNDING, Cells
from streampca.windowed.robust.medians import median
from streampca.windowed.robust.regression import COUNTED, FLOOR, PRECISION, regress

# A cell's weight is a quarter at this many scales. A narrow loss finds the good cells more
# surely, and a wide one then wastes less of them.
NARROW, WIDE = 2.0, 4.0
# Under the wide loss a reweighted step falls short of Newton's by about this factor.
RELAXATION = 1.2
# A projection stops at steps of this many noise scales: roughly under the narrow loss, then finely.
_ROUGH, _FINE = 1.0, 0.05
# With fewer rows to a component than this, no feature is believed to be quieter than the typical.
_ROWS_PER_COMPONENT = 10


@dataclass(eq=False)
class CellNoise:
    """What a row's cells are judged by, in the units of `Cells`.

    Attributes:
        typical: The scale of a typical feature's residual.
        tolerances: (d,), the scale of each cell's distance from what the other cells predict.
        spreads: (d,), the scale of its distance from the mean; 0 if it mostly holds one value.
        ridge: (k,), noise over each component's variance, and at most 1.
        discounts_cells: False gives every observed cell its full weight.
        is_sparse: Whether most cells hold their feature's usual value.
    """

    typical: float
    tolerances: Floats
    spreads: Floats
    ridge: Floats
    discounts_cells: bool
    is_sparse: bool

    def improve(
        self,
        scores: Floats,
        rows: Floats,
        weights: Floats,
        mean: Floats,
        axes: Floats,
        width: float,
        *,
        settled: float = np.inf,
        relaxation: float = 1.0,
        tolerances: Floats | None = None,
    ) -> Floats:
        """Step `scores` in place, once unless `settled` is given. Returns the table by row."""
        by_cell, by_row = np.ones((3, len(mean))), np.ones((4, len(rows)))
        by_cell[PRECISION] = self.typical / (self.tolerances if tolerances is None else tolerances)
        # Constant features fit any row, and so say nothing of how well it fits.
        by_cell[COUNTED] = np.where(self.spreads > 0, by_cell[PRECISION], np.nan)
        by_row[FLOOR] = self.typical
        width = width if self.discounts_cells else np.inf
        regress(
            rows,
            weights,
            mean,
            axes,
            self.ridge,
            by_cell,
            by_row,
            scores,
            width,
            settled,
            relaxation,
        )
        return by_row

    def project(self, rows: Floats, axes: Floats, polish: bool = True) -> Floats:
        """The scores of centred rows, each found from nothing but the row.

        Without `polish`, the steps under the wide loss are left to the caller.
        """
        scores = np.zeros((len(rows), len(axes)))
        problem = (scores, rows, NO_WEIGHTS, np.zeros(axes.shape[1]), axes)
        # With no scores yet, a cell can only be judged by its distance from the mean.
        self.improve(*problem, NARROW, tolerances=np.maximum(self.spreads, self.tolerances))
        if self.is_sparse and self.discounts_cells:  # its median residual is tiny from the start
            wide = np.maximum(self.spreads, self.tolerances)
            self.improve(*problem, WIDE, settled=_ROUGH, tolerances=wide)
        if self.discounts_cells:
            self.improve(*problem, NARROW, settled=_ROUGH)
        if self.discounts_cells and polish:
            self.improve(*problem, WIDE, settled=_FINE, relaxation=RELAXATION)
        return scores


def estimate_noise(
    scales: Floats,
    cells: Cells,
    axes: Floats,
    variances: Floats,
    *,
    n_rows: float,
    discounts_cells: bool,
) -> tuple[CellNoise, Floats, Floats]:
    """The noise of a fit whose features have residuals of these `scales`.

    Also returns gains and floors, by which tolerances = max(gains * scales, floors).
    """
    k, spreads, is_sparse = len(axes), cells.spreads, cells.departs is not None
    # Residuals understate the noise by the share of the rows that the fit has used up.
    used = (k + 1) / max(n_rows, k + 2)
    scales = scales / (1 - used)
    typical = max(median(np.maximum(scales, cells.least_noise)[spreads > 0]), RESOLUTION)
    ridge = typical**2 / np.maximum(variances, typical**2)

    # A cell with leverage h draws the fit to itself, and lies 1 / (1 - h) times further from what
    # the others predict. Without this, a feature that is a component by itself is all outliers.
    inflations = 1 / np.clip(1 - 1 / (1 + ridge) @ axes**2, np.finfo(float).eps, 1)
    ceilings = np.maximum(spreads, typical)
    from_others = np.minimum(typical * np.sqrt(inflations - 1), ceilings)
    inflations = np.clip(ceilings / np.maximum(scales, RESOLUTION), 1, inflations)

    # A scale from few rows, or from a feature that mostly holds one value, may be far too low.
    share = np.where(spreads > cells.least_noise, min(1.0, _ROWS_PER_COMPONENT * used), 1.0)
    least = np.maximum(typical * share, cells.least_noise)
    floors = np.maximum(np.maximum(least, from_others), np.maximum(ROUNDING * spreads, RESOLUTION))
    tolerances = np.maximum(scales * inflations, floors)
    noise = CellNoise(typical, tolerances, spreads, ridge, discounts_cells, is_sparse)
    return noise, inflations / (1 - used), floors
