"""The class means and the covariance at several short half-lives, side by side.

A short horizon changes with every row, so it is updated and solved one row at a time, and all of
them in one kernel call. A scatter state for each would spend ten times as long in Python.
"""

import numpy as np

from streampca.core.arrays import TINY, Floats, Ints, padded
from streampca.core.jit import borrowed, inlined_kernel, kernel
from streampca.core.linalg import dot
from streampca.core.record import Fields, Record
from streampca.core.solvers import cholesky, forward_substitute
from streampca.scatter.covariance.summary import row_weight

SHORT_HALF_LIVES = 200.0, 20.0, 5.0
DECAYS = 0.5 ** (1 / np.array(SHORT_HALF_LIVES))
# A feature that has stood still for a few rows has not lost its scale. So each horizon adds this
# share of the longest one's variance to its own.
_BORROWED_VARIANCE = 0.01
_FILLING_RIDGE = 0.05
# However long ago a class came, it counts as this much of a row, since it may come back.
LEAST_WEIGHT = 0.001
FARTHEST = 1e30  # standardised cells are cut off here, so that no product overflows


class ShortMoments:
    """Rows without labels are one class.

    Attributes:
        n_rows: How many rows have come.
        matrices: (H, d, d), the covariance within classes.
        means: (H, L, d), NaN where a class has not had a feature.
        weights: (H, 1 + L), the concentration, as in `Summary`, and then each class's weight.
    """

    def __init__(self, n_features: int, n_classes: int) -> None:
        n, self.n_rows = len(SHORT_HALF_LIVES), 0
        self.matrices: Floats = np.zeros((n, n_features, n_features))
        self.means = np.full((n, n_classes, n_features), np.nan)
        self.weights = padded(np.ones((n, 1)), (n, 1 + n_classes))

    def learn(self, rows: Floats, codes: Ints, weights: Floats) -> None:
        learn_rows(rows, codes, weights, self.matrices, self.means, self.weights)
        self.n_rows += len(rows)

    def add_classes(self, n_classes: int) -> None:
        n, _, d = self.means.shape
        self.means = padded(self.means, (n, n_classes, d), np.nan)
        self.weights = padded(self.weights, (n, 1 + n_classes))

    def widen(self, n_added: int, past: float) -> None:
        n, n_classes, d = self.means.shape
        self.matrices = padded(self.matrices, (n, d + n_added, d + n_added))
        self.means = padded(self.means, (n, n_classes, d + n_added), past)

    def merge(self, other: "ShortMoments", codes: Ints) -> None:
        """Chan's formula, with `other` coming next. Its class c is `codes[c]` here."""
        self.n_rows += other.n_rows
        for h, decay in enumerate(DECAYS):
            if not (later := other.weights[h, 1:].copy()).any():
                continue
            # Rows that fade earlier ones by f weigh (1 - f) / (1 - decay) together.
            earlier = self.weights[h, 1:] * max(1 - (1 - decay) * later.sum(), 0.0)
            total, mine, theirs = earlier.sum() + later.sum(), self.means[h, codes], other.means[h]
            a, steps = later.sum() / total, later / np.maximum(earlier[codes] + later, TINY)
            shifts = np.nan_to_num(theirs - mine)
            between = (earlier[codes] * steps / total * shifts.T) @ shifts
            self.matrices[h] = (1 - a) * self.matrices[h] + a * other.matrices[h] + between
            self.means[h, codes] = np.where(np.isnan(mine), theirs, mine + steps[:, None] * shifts)
            self.weights[h, 0] = (1 - a) ** 2 * self.weights[h, 0] + a * a * other.weights[h, 0]
            earlier[codes] += later
            self.weights[h, 1:] = earlier

    def record(self) -> Record:
        return {
            "n_rows": self.n_rows,
            "within": self.matrices,
            "class_means": self.means,
            "concentrations": self.weights[:, 0],
            "class_weights": self.weights[:, 1:],
        }

    def restore(self, saved: Fields) -> None:
        self.n_rows = saved.integer("n_rows")
        self.matrices = saved.floats("within", self.matrices.shape)
        self.means = saved.floats("class_means", self.means.shape, missing=True)
        self.weights[:, 0] = saved.floats("concentrations", (len(self.means),), TINY)
        self.weights[:, 1:] = saved.floats("class_weights", self.means.shape[:2], 0)


@inlined_kernel
def _marginal(h: int, i: int, matrices: Floats, means: Floats, weights: Floats) -> tuple:
    """Feature i's mean and variance over all classes, at horizon h."""
    total = mean = squares = 0.0
    for c in range(means.shape[1]):
        weight, z = weights[h, 1 + c], means[h, c, i] - mean
        if weight > 0 and z == z:
            squares += weight * total / (total + weight) * z * z if total else 0.0
            total += weight
            mean += weight / total * z
    return mean, matrices[h, i, i] + (squares / total if total else 0.0)


@kernel
def units_of(h: int, matrices: Floats, means: Floats, weights: Floats) -> Floats:
    """(3, d): each feature's mean, its scale, and 1 / scale, which is 0 if it is constant."""
    units = np.empty((3, means.shape[2]))
    for i in range(means.shape[2]):
        mean, variance = _marginal(h, i, matrices, means, weights)
        variance += _BORROWED_VARIANCE * _marginal(0, i, matrices, means, weights)[1] if h else 0.0
        varies = variance > (1e-15 * mean) ** 2 + 1e-290
        units[0, i], units[1, i] = mean, np.sqrt(variance) if varies else 1.0
        units[2, i] = varies / units[1, i]
    return units


@inlined_kernel
def standardised(value: float, factor: float) -> float:
    """value factor, or 0 if the value is missing."""
    return min(max(value * factor, -FARTHEST), FARTHEST) if value == value else 0.0


@kernel
def learn_rows(
    rows: Floats, codes: Ints, given: Floats, matrices: Floats, means: Floats, weights: Floats
) -> None:
    """Welford's update, for a row that is the share g of all weight and a of its class's:

    e = x - m_c;    m_c += a e;    C = (1 - g) C + g (1 - a) e'e
    """
    rows, matrices, means = borrowed((rows, matrices, means))
    d, error = rows.shape[1], np.empty(rows.shape[1])
    for t in range(len(rows)):
        x, c, n_missing = rows[t], codes[t], 0
        for i in range(d):
            n_missing += x[i] != x[i]
        for h in range(len(means) if n_missing < d and given[t] else 0):
            own, ageing, repeats = row_weight(given[t], DECAYS[h])
            mean, matrix, total = means[h, c], matrices[h], own
            for i in range(d):
                mean[i] = x[i] if mean[i] != mean[i] else mean[i]
                error[i] = x[i] - mean[i]
            for other in range(means.shape[1]):
                weights[h, 1 + other] *= ageing
                total += weights[h, 1 + other]
            weights[h, 1 + c] += own
            g, a = own / total, own / weights[h, 1 + c]
            weights[h, 0] = (1 - g) ** 2 * weights[h, 0] + g * g / repeats
            if n_missing:
                factors = units_of(h, matrices, means, weights)[2]
                _fill(error, n_missing, factors, g / (1 - g) if g < 1 else 0.0, matrix)
            for i in range(d):
                mean[i] += a * error[i]
                gain = g * (1 - a) * error[i]
                for j in range(d):
                    matrix[i, j] = (1 - g) * matrix[i, j] + gain * error[j]


@kernel
def _fill(error: Floats, n_missing: int, factors: Floats, gain: float, matrix: Floats) -> None:
    """Give missing cells m their expected values, and add gain times their uncertainty to `matrix`.

    With the observed cells o first, and L L' the covariance, they are L_mo L_oo^-1 e_o, with the
    covariance L_mm L_mm'.
    """
    d, n, n_seen = len(error), len(error) - n_missing, 0
    order, factor, z = np.empty(d, np.int64), np.zeros((d, d)), np.zeros(d)
    for i in range(d):
        is_seen = error[i] == error[i]
        order[n_seen if is_seen else n + i - n_seen] = i
        n_seen += is_seen
    for a in range(d):
        i = order[a]
        z[a] = standardised(error[i], factors[i])
        for b in range(a + 1):
            factor[a, b] = factors[i] * matrix[i, order[b]] * factors[order[b]]
        factor[a, a] += _FILLING_RIDGE if a < n else 0.0
    cholesky(factor, d, TINY)
    forward_substitute(factor, z, n)
    for a in range(n, d):
        i = order[a]
        error[i] = dot(z[:n], factor[a]) / factors[i] if factors[i] else 0.0
        for b in range(n, d):
            if factors[i] and factors[order[b]]:
                uncertainty = dot(factor[a, n:], factor[b, n:]) / factors[i] / factors[order[b]]
                matrix[i, order[b]] += gain * uncertainty


@kernel
def observed_factors(x: Floats, units: Floats, factors: Floats) -> bool:
    """Put 1 / scale in `factors`, with 0 for each cell that `x` lacks. Returns whether any changed.

    A solve with those factors is then a solve on the features that the row has.
    """
    has_changed = False
    for i in range(len(x)):
        wanted = units[i] if x[i] == x[i] else 0.0
        has_changed |= factors[i] != wanted
        factors[i] = wanted
    return has_changed
