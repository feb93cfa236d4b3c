"""Alternating robust regressions: the scores of every row, then the loadings of every feature."""

import numpy as np
from scipy.linalg.lapack import dgejsv

from streampca.core.arrays import Floats
from streampca.windowed.robust import regression
from streampca.windowed.robust.cells import RESOLUTION, ROUNDING, Cells, departure_spreads, median
from streampca.windowed.robust.regression import ENERGY, SCALE, WIDE, CellNoise, Steps

# A row with less trust than this counts as rejected: its excess misfit has used up the slack.
ACCEPTED = 0.25
# The highest rate of convergence that is assumed, which keeps the movement to come finite.
SLOWEST = 0.95
# A misfit from m cells scatters by about 1.2 / √m of itself. Six times that is not chance.
_CHANCE = 7.0
# Rows differ in their share of bad cells, and 35% of them raise a median residual by this much.
_LEAST_SLACK = 0.7
# With few rows to a component, one that is left out fits far worse than one that is in. The slack
# is at least this many times the share of the rows that the fit uses up.
_SLACK_PER_SHARE_USED = 8.0
# A row far out inside the subspace fits well, and would still own the variances. It loses trust
# beyond this many times this quantile of the scores' lengths, which normal scores do not reach.
_FAR_INSIDE, _USUAL_QUANTILE = 3.0, 0.9
# Keeps the eighth power of an excess finite.
_LARGEST_EXCESS = 1e35
# The errors of sparse data, such as counts, grow with the cell: they get a loss this much wider.
_SPARSE_SLACK = 2.0
# With fewer rows to a component than this, no feature is believed to be quieter than the typical.
_ROWS_PER_COMPONENT = 10


class Fit:
    """rows ≈ mean + scores @ axes, with orthonormal axes, in the units of `cells`.

    Attributes:
        trust: (n,), each row's weight by its misfit: a soft form of Xu and Yuille's switch.
        scales: (d,), the robust scale of each feature's residual.
        energies: (d,), its weighted mean square.
        variances: (k,), of the scores, largest first.
        noise: What cells are now judged by.
        misfits: (n,), the robust scale of each row's residual, once there has been a sweep.
        chance: (n,), the share by which chance alone can raise a misfit above the typical one.
        rate: A sweep's movement as a share of the one before, as last measured.
    """

    def __init__(
        self, cells: Cells, factors: tuple[Floats, ...], trust: Floats, scales: Floats
    ) -> None:
        """`factors` is (mean, axes, scores), and the variances if the axes are principal ones."""
        self.mean, self.axes, self.scores, *variances = factors
        self.cells, self.trust, self.scales, self.energies = cells, trust, scales, scales**2
        # A row with no more cells than components always fits, and says nothing of the noise.
        n_spare = cells.counts - len(self.axes)
        self._has_spare_cells = n_spare.max() > 0
        self._is_testable = n_spare > 0 if self._has_spare_cells else np.full(len(trust), True)
        self.chance = _CHANCE / np.sqrt(np.maximum(n_spare, 1))
        self.rate = SLOWEST
        if variances:
            (self.variances,) = variances
        else:
            self._rotate()
        self._update_noise()

    @property
    def accepted(self) -> np.ndarray:
        return self.trust >= ACCEPTED

    def sweep(self, width: float, relaxation: float = 1.0) -> float:
        """Improve everything once. Returns how far the loadings moved, in standard errors."""
        self.misfits = self._step_rows(Steps(width, relaxation=relaxation))
        if self.cells.discounts_rows:
            self.trust = self._trust(self.misfits, width)
        self._rotate()
        return self._step_features(width, relaxation)

    def residual_variance(self) -> float:
        """The variance of good cells about the subspace, summed over the features."""
        if self.cells.discounts_cells and self.cells.departs is None:
            return float(self.scales @ self.scales)
        return float(np.nansum(self.energies)) * self._weights.sum() / self._freedom

    def misfits_by(self, tolerances: Floats) -> Floats:
        """How far each row is from the subspace, in multiples of `tolerances`."""
        return self._step_rows(Steps(WIDE, relaxation=0.0), tolerances) / self.noise.typical

    def _step_rows(self, steps: Steps, tolerances: Floats | None = None) -> Floats:
        """Improve the scores, and return each row's misfit."""
        cells = self.cells
        problem = self.scores, cells.rows, cells.row_weights, self.mean, self.axes
        table = self.noise.improve(problem, steps, tolerances)
        # Where cells are not discounted, one bad cell makes a bad row.
        sizes = table[SCALE] if cells.discounts_cells else np.sqrt(table[ENERGY])
        # The usual cells of a sparse row fit far better than noise.
        least = RESOLUTION if cells.departs is None else _SPARSE_SLACK * self.noise.typical
        return np.fmax(sizes, least)

    def _trust(self, misfits: Floats, width: float) -> Floats:
        k, tested = len(self.axes), misfits[self._is_testable]
        # Any k + 1 rows can be fitted exactly, so the typical misfit is that of the rest.
        middle = min((len(tested) + k + 1) // 2, len(tested) - 1)
        typical = np.partition(tested, middle)[middle]
        least_slack = max(_LEAST_SLACK, _SLACK_PER_SHARE_USED * (k + 1) / len(tested))
        slack = np.maximum(self.chance, least_slack) * width / WIDE
        excess = np.maximum(misfits / typical - 1, 0) / slack * self._has_spare_cells

        lengths, is_usual = np.sqrt(np.einsum("ij,ij->i", self.scores, self.scores)), excess < 1
        if (departs := self.cells.departs) is not None and departs[is_usual].any():
            is_usual &= departs.any(axis=1)
        usual = lengths[is_usual]
        rank = int(_USUAL_QUANTILE * len(usual))
        limit = _FAR_INSIDE * max(np.partition(usual, rank)[rank], k**0.5 * self.noise.typical)
        excess = np.maximum(excess, lengths / limit - 1)
        return 1 / (1 + np.minimum(excess, _LARGEST_EXCESS) ** 4) ** 2

    def _rotate(self) -> None:
        """Centre the scores and turn to their principal axes. The fitted rows stay the same."""
        self._weights = weights = self.trust * self.cells.row_trust
        total = weights.sum()
        if self.cells.center:
            shift = weights @ self.scores / total
            self.scores = self.scores - shift
            self.mean = self.mean + shift @ self.axes
            total -= weights @ weights / total
        weighted = self.scores * np.sqrt(weights)[:, None]
        _, self._lengths, turn = self._svd(weighted)
        self.scores, self.axes = self.scores @ turn.T, turn @ self.axes
        self._freedom = max(total, RESOLUTION)
        self.variances = self._lengths**2 / self._freedom

    def _step_features(self, width: float, relaxation: float) -> float:
        cells, (n, k), d = self.cells, self.scores.shape, len(self.mean)
        # Regress on the whitened scores and a constant, which are orthonormal under the weights.
        sizes = np.abs(self.axes) @ np.sqrt(self._lengths**2 @ self.axes**2)
        is_live = self._lengths > ROUNDING * np.maximum(sizes, 1)
        lengths = np.where(is_live, self._lengths, np.inf)
        root = self._weights.sum() ** 0.5
        basis, loadings = np.empty((k + 1, n)), np.empty((d, k + 1))
        basis[:k], basis[k] = self.scores.T / lengths[:, None], cells.center / root
        loadings[:, :k], loadings[:, k] = self.axes.T * (self._lengths * is_live), self.mean * root
        ridge = np.zeros(k + 1)
        ridge[:k] = np.minimum(d * (self.noise.typical / lengths) ** 2, 1)

        by_row, by_feature = np.ones((3, n)), np.empty((4, d))
        by_row[regression.COUNTED] = np.where(self.accepted & self._is_testable, 1, np.nan)
        by_row[regression.TRUST] = self._weights
        by_feature[regression.GAIN], by_feature[regression.FLOOR] = self._gains, self._floors
        before = loadings.copy()
        problem = loadings, cells.features, cells.feature_weights, np.zeros(n), basis
        steps = Steps(width if cells.discounts_cells else np.inf, relaxation=relaxation)
        regression.regress(*problem, ridge, by_row, by_feature, *steps)
        self.scales, self.energies = by_feature[SCALE], by_feature[ENERGY]

        # Movement inside the subspace is undone by the next scores, so it does not count.
        moves = loadings - before
        moves -= self.axes.T @ (self.axes @ moves)
        moves /= self.noise.tolerances[:, None]

        self.mean = loadings[:, k] / root
        axes, self._lengths, turn = self._svd(loadings[:, :k])
        self.axes = np.ascontiguousarray(axes.T)
        self.scores = basis[:k].T @ (turn.T * self._lengths)
        self.variances = self._lengths**2 / self._freedom
        if cells.departs is not None:
            residuals = cells.rows - self.mean - self.scores @ self.axes
            self.scales = departure_spreads(residuals, cells.departs)
        self._update_noise()
        return float(np.linalg.norm(moves) / np.sqrt(moves.size)) / relaxation

    def _svd(self, matrix: Floats) -> tuple[Floats, Floats, Floats]:
        """The usual SVD errs by a share of the largest entry, which can be all of a small feature.

        Jacobi's, with rows and columns pivoted, errs by a share of each. It is slower.
        """
        if self.cells.is_graded:
            sizes, left, right, work, _, failure = dgejsv(matrix, joba=2, jobr=0, jobp=0)
            if not failure:
                return left, sizes * (work[0] / work[1]), right.T
        return np.linalg.svd(matrix, full_matrices=False)

    def _update_noise(self) -> None:
        """Set `noise`, and the gains and floors by which tolerances = max(gain x scale, floor)."""
        cells, spreads, k = self.cells, self.cells.spreads, len(self.axes)
        # Residuals understate the noise by the share of the rows that the fit has used up.
        used = (k + 1) / max(self.trust.sum(), k + 2)
        scales = self.scales / (1 - used)
        typical = max(median(np.maximum(scales, cells.least_noise)[spreads > 0]), RESOLUTION)
        ridge = typical**2 / np.maximum(self.variances, typical**2)

        # A cell with leverage h draws the fit to itself, and lies 1 / (1 - h) times as far from
        # what the others predict. Else a feature that is a component by itself is all outliers.
        inflations = 1 / np.clip(1 - 1 / (1 + ridge) @ self.axes**2, np.finfo(float).eps, 1)
        ceilings = np.maximum(spreads, typical)
        from_others = np.minimum(typical * np.sqrt(inflations - 1), ceilings)
        inflations = np.clip(ceilings / np.maximum(scales, RESOLUTION), 1, inflations)

        # A scale from few rows, or from a feature that mostly holds one value, may be far too low.
        share = np.where(spreads > cells.least_noise, min(1.0, _ROWS_PER_COMPONENT * used), 1.0)
        least = np.maximum(typical * share, cells.least_noise)
        resolution = np.maximum(ROUNDING * spreads, RESOLUTION)
        floors = np.maximum(np.maximum(least, from_others), resolution)
        tolerances = np.maximum(scales * inflations, floors)
        sparse = cells.departs is not None  # a feature's median residual is then no guide
        self.noise = CellNoise(typical, tolerances, spreads, ridge, sparse, cells.discounts_cells)
        self._gains = inflations / (1 - used)
        self._floors = _SPARSE_SLACK * tolerances if sparse else floors
