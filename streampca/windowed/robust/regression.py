"""Robust regression of each line of a matrix on one basis. A line is a row, or a feature."""

from typing import NamedTuple

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.linalg import add_scaled, cholesky, cholesky_solve, dot, multiply
from streampca.windowed.robust.cells import MAD_TO_DEVIATION, NO_WEIGHTS

# A cell's weight is a quarter at this many scales. A narrow loss finds the good cells more
# surely, and a wide one then wastes less of them.
NARROW, WIDE = 2.0, 4.0
# Under the wide loss a reweighted step falls short of Newton's by about this factor.
RELAXATION = 1.2
# A projection stops at steps of this many noise scales: roughly under the narrow loss, then finely.
_ROUGH, _FINE = 1.0, 0.05
# A median is sought on a log scale: 128 octaves, quartered seven times.
_LEAST_SIZE = np.float32(2.0**-40)
_LEAPS = (2.0**2.0 ** np.arange(5, -8, -2)).astype(np.float32)
# Keeps a step finite when the cells that are left do not determine it.
_DAMPING = 1e-10
# Steps settle in under ten, but for rows with hardly a good cell.
_MOST_STEPS = 20
# A cell that keeps more weight than this is good, and counts in full in a step's matrix. Below it,
# the weight lost rises at this slope to its true value, since a jump would make steps cycle.
_GOOD_WEIGHT, _RAMP = 0.6, 3.0
# Padding to a multiple of this many cells leaves vector loops no slow tail.
_VECTOR_CELLS = 64

# The rows of `regress`'s two tables.
PRECISION, COUNTED, TRUST = range(3)
GAIN, FLOOR, SCALE, ENERGY = range(4)


class Steps(NamedTuple):
    width: float  # of the loss, in noise scales
    settled: float = np.inf  # steps go on until their root mean square is under so many scales
    relaxation: float = 1.0  # multiplies each step, so 0 only measures


class CellNoise(NamedTuple):
    """What a row's cells are judged by, in the units of `Cells`."""

    typical: float  # the scale of a typical feature's residual
    tolerances: Floats  # the scale of each cell's distance from what the other cells predict
    spreads: Floats  # the scale of its distance from the mean; 0 if it mostly holds one value
    ridge: Floats  # noise over each component's variance, and at most 1
    is_sparse: bool  # whether most cells hold their feature's usual value
    discounts_cells: bool  # False gives every observed cell its full weight

    def improve(
        self, problem: tuple[Floats, ...], steps: Steps, tolerances: Floats | None = None
    ) -> Floats:
        """Step the scores in `problem`, which is (scores, rows, weights, mean, axes), in place."""
        scores, rows, weights, mean, axes = problem
        by_cell, by_row = np.ones((3, len(mean))), np.ones((4, len(rows)))
        by_cell[PRECISION] = self.typical / (self.tolerances if tolerances is None else tolerances)
        # Constant features fit any row, and so say nothing of how well it fits.
        by_cell[COUNTED] = np.where(self.spreads > 0, by_cell[PRECISION], np.nan)
        by_row[FLOOR] = self.typical
        steps = steps if self.discounts_cells else steps._replace(width=np.inf)
        regress(scores, rows, weights, mean, axes, self.ridge, by_cell, by_row, *steps)
        return by_row

    def project(self, rows: Floats, axes: Floats, polish: bool = True) -> Floats:
        """The scores of centred rows, each found from nothing but the row.

        Without `polish`, the steps under the wide loss are left to the caller.
        """
        scores = np.zeros((len(rows), len(axes)))
        problem = (scores, rows, NO_WEIGHTS, np.zeros(axes.shape[1]), axes)
        # With no scores yet, a cell can only be judged by its distance from the mean.
        wide = np.maximum(self.spreads, self.tolerances)
        self.improve(problem, Steps(NARROW), wide)
        if self.discounts_cells:
            if self.is_sparse:  # its median residual is tiny from the start
                self.improve(problem, Steps(WIDE, _ROUGH), wide)
            self.improve(problem, Steps(NARROW, _ROUGH))
            if polish:
                self.improve(problem, Steps(WIDE, _FINE, RELAXATION))
        return scores


@kernel
def _scale(residual: Floats, factors: Floats, sizes: Floats) -> float:
    """1.4826 median |residual * factors|, leaving out NaN, to within 1%.

    The search only counts, which vectorises, so it is several times quicker than selection.
    `sizes` is float32 scratch space, padded with NaN.
    """
    n_seen = 0
    for p in range(len(residual)):
        size = abs(residual[p] * factors[p])
        sizes[p] = size
        n_seen += size == size
    median = _LEAST_SIZE
    for leap in _LEAPS:
        low = median * leap
        middle = low * leap
        high = middle * leap
        n_low = n_middle = n_high = np.int32(0)
        for p in range(len(sizes)):
            n_low = np.int32(n_low + (sizes[p] < low))
            n_middle = np.int32(n_middle + (sizes[p] < middle))
            n_high = np.int32(n_high + (sizes[p] < high))
        median = low if 2 * n_low <= n_seen else median
        median = middle if 2 * n_middle <= n_seen else median
        median = high if 2 * n_high <= n_seen else median
    return MAD_TO_DEVIATION * np.float64(median) if n_seen else 0.0


@kernel
def regress(
    coefficients: Floats,
    lines: Floats,
    weights: Floats,
    offset: Floats,
    basis: Floats,
    ridge: Floats,
    by_cell: Floats,
    by_line: Floats,
    width: float,
    settled: float,
    relaxation: float,
) -> None:
    """Improve each line's `coefficients` x, in place, by reweighted least squares.

    With r = line - offset - x B, and B = `basis` (k, m) orthonormal under the cells' TRUST v:

        SCALE = 1.4826 median |r COUNTED|
        t = width max(GAIN SCALE, FLOOR) / PRECISION
        w = 1 / (1 + (r / t)²)², the Geman-McClure weight, or 0 for a missing cell
        x += relaxation (I - B diag(v (1 - u (1 - l))) B' + P)⁻¹ (B (v u w r) - P x)

    Here u is the user's `weights`, or 1 if that array is empty. The lost weight l is 1 - w,
    rounded to 0 for a good cell, so that only the bad cells cost k² each. That changes the
    steps, but not where they end. P = diag(ridge B² (v l)) is a prior that stands in for the
    lost cells. ENERGY = Σ v u w (r PRECISION)² / Σ v u w.

    The last three arguments are `Steps`. The capitals are rows of `by_cell` and `by_line`.
    """
    k, m = basis.shape
    residual, kept, spare = np.empty(m), np.empty(m), np.empty(m)
    fitted, picked, places = np.empty((1, m)), np.empty((k, m)), np.empty(m, np.uint64)
    matrix, step = np.empty((k, k)), np.empty(k)
    precision, counted, trust = by_cell[PRECISION], by_cell[COUNTED], by_cell[TRUST]
    sizes = np.full(-(-m // _VECTOR_CELLS) * _VECTOR_CELLS, np.nan, np.float32)
    user, losses, discounts = np.ones(m), np.empty(m), np.empty(m)
    for line in range(len(lines)):
        x = coefficients[line]
        if len(weights):
            user = weights[line]
        for _ in range(_MOST_STEPS):
            multiply(coefficients[line : line + 1], basis, fitted)
            for p in range(m):
                residual[p] = lines[line, p] - offset[p] - fitted[0, p]
            by_line[SCALE, line] = _scale(residual, counted, sizes)
            scale = max(by_line[GAIN, line] * by_line[SCALE, line], by_line[FLOOR, line])
            sharpness = 1 / (width * scale)
            # Weigh the cells. The residual becomes v u w r.
            energy = total = 0.0
            for p in range(m):
                is_seen = residual[p] == residual[p]
                r = residual[p] if is_seen else 0.0
                z = r * precision[p]
                root = is_seen / (1 + (z * sharpness) ** 2)
                kept[p] = root * root
                weight = trust[p] * user[p] * kept[p]
                residual[p] = weight * r
                energy += weight * z * z
                total += weight
            by_line[ENERGY, line] = energy / total if total > 0 else np.nan
            if relaxation == 0:
                break

            # List the cells that take something away from the identity matrix.
            count = np.uint64(0)
            for p in range(m):
                places[count] = p
                count += np.uint64((kept[p] < _GOOD_WEIGHT) | (user[p] != 1))
            n_picked = np.int64(count)
            for i in range(n_picked):
                p = places[i]
                lost = max(0.0, min(1 - kept[p], _RAMP * (_GOOD_WEIGHT - kept[p])))
                losses[i] = trust[p] * lost
                discounts[i] = trust[p] * (1 - user[p] * (1 - lost))

            # Form the normal equations, and step.
            for a in range(k):
                gradient, absent = dot(basis[a], residual), 0.0
                for i in range(n_picked):
                    picked[a, i] = basis[a, places[i]]
                for i in range(n_picked):
                    spare[i] = discounts[i] * picked[a, i]
                    absent += losses[i] * picked[a, i] * picked[a, i]
                for b in range(a + 1):
                    matrix[a, b] = -dot(spare[:n_picked], picked[b])
                prior = ridge[a] * absent
                matrix[a, a] += 1 + prior + _DAMPING
                step[a] = gradient - prior * x[a]
            cholesky(matrix, k, _DAMPING)
            cholesky_solve(matrix, step, k)
            add_scaled(x, relaxation, step)
            if dot(step, step) < k * (settled * scale) ** 2:
                break
