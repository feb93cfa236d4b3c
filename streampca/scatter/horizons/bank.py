"""The class means and the covariance at several short half-lives, side by side.

A short horizon changes with every row, so all of them are updated in one kernel call, and solved in
another. A scatter state for each would spend ten times as long in Python.
"""

from typing import NamedTuple

import numpy as np

from streampca.core.arrays import TINY, Floats, Ints, padded
from streampca.core.jit import borrowed, inlined_kernel, kernel
from streampca.core.linalg import add_scaled
from streampca.core.record import Record
from streampca.scatter.covariance.summary import row_weight
from streampca.scatter.horizons.voting import LOSS, WAIT

SHORT_HALF_LIVES = 200.0, 20.0, 5.0
DECAYS = 0.5 ** (1 / np.array(SHORT_HALF_LIVES))
# A feature that has stood still for a few rows has not lost its scale. So each horizon adds this
# share of the longest one's variance to its own.
_BORROWED_VARIANCE = 0.01
_FILLING_RIDGE = 0.05
_FARTHEST = 1e30  # standardised cells are cut off here, so that no product overflows


class Bank(NamedTuple):
    """H short horizons, or none. Rows without labels are one class.

    Attributes:
        tally: (3, 1 + H), as `voting` lays out.
        matrices: (H, d, d), the covariance within classes.
        means: (H, L, d), NaN where a class has not had a feature.
        weights: (H, L), of each class.
        concentrations: (H,), as in `Summary`.
    """

    tally: Floats
    matrices: Floats
    means: Floats
    weights: Floats
    concentrations: Floats

    def resized(self, n: int, n_classes: int, d: int, past: float = np.nan) -> "Bank":
        """With n horizons of d features. Earlier rows held `past` in those that are new."""
        means = padded(self.means, (n, self.means.shape[1], d), past)
        return Bank(
            padded(self.tally, (3, 1 + n)),
            padded(self.matrices, (n, d, d)),
            padded(means, (n, n_classes, d), np.nan),
            padded(self.weights, (n, n_classes)),
            padded(self.concentrations, (n,), 1.0),
        )

    def record(self) -> Record:
        """Views of the arrays."""
        moments = {"within": self.matrices, "class_means": self.means, "weights": self.weights}
        tally = {"losses": self.tally[LOSS], "waits": self.tally[WAIT]}
        return moments | tally | {"concentrations": self.concentrations}

    def merge(self, other: "Bank", codes: Ints) -> None:
        """Chan's formula, with `other` coming next. Its class c is `codes[c]` here."""
        for h, later in enumerate(other.weights.copy()):
            if not later.any():
                continue
            earlier = self.weights[h] * fade_by(later.sum(), DECAYS[h])
            total, mine, theirs = earlier.sum() + later.sum(), self.means[h, codes], other.means[h]
            a, steps = later.sum() / total, later / np.maximum(earlier[codes] + later, TINY)
            shifts = np.nan_to_num(theirs - mine)
            between = (earlier[codes] * steps / total * shifts.T) @ shifts
            self.matrices[h] = (1 - a) * self.matrices[h] + a * other.matrices[h] + between
            self.means[h, codes] = np.where(np.isnan(mine), theirs, mine + steps[:, None] * shifts)
            squares = (1 - a) ** 2 * self.concentrations[h] + a * a * other.concentrations[h]
            earlier[codes] += later
            self.weights[h], self.concentrations[h] = earlier, squares


NO_BANK = Bank._make(np.zeros((0,) * n_axes) for n_axes in (2, 3, 3, 2, 1))


def fade_by(weight: float, decay: float) -> float:
    """What earlier rows are multiplied by, as rows come that weigh so much together."""
    return max(1 - (1 - decay) * weight, 0.0)


@inlined_kernel
def standardised(value: float, deviation: float) -> float:
    """value / deviation, or 0 if the value is missing or the feature is constant."""
    is_known = (value == value) & (deviation > 0)
    return min(max(value / deviation, -_FARTHEST), _FARTHEST) if is_known else 0.0


@inlined_kernel
def _marginal(h: int, i: int, bank: Bank) -> tuple[float, float]:
    """Feature i's mean and variance over all classes, at horizon h."""
    total = mean = squares = 0.0
    for c in range(bank.means.shape[1]):
        weight, z = bank.weights[h, c], bank.means[h, c, i] - mean
        if weight > 0 and z == z:
            squares += weight * total / (total + weight) * z * z if total else 0.0
            total += weight
            mean += weight / total * z
    return mean, bank.matrices[h, i, i] + (squares / total if total else 0.0)


@kernel
def units_of(h: int, bank: Bank) -> Floats:
    """(2, d): each feature's mean, and its standard deviation, which is 0 if it is constant."""
    bank, units = borrowed(bank), np.empty((2, bank.means.shape[2]))
    for i in range(units.shape[1]):
        mean, variance = _marginal(h, i, bank)
        variance += _BORROWED_VARIANCE * _marginal(0, i, bank)[1] if h else 0.0
        varies = variance > (1e-15 * mean) ** 2 + 1e-290
        units[0, i], units[1, i] = mean, np.sqrt(variance) if varies else 0.0
    return units


@kernel
def learn_row(x: Floats, c: int, given: float, bank: Bank) -> None:
    """Welford's update, for a row that is the share g of all weight and a of its class's:

    e = x - m_c;    m_c += a e;    C = (1 - g) C + g (1 - a) e'e
    """
    tally, matrices, means, weights, concentrations = borrowed(bank)
    d, error, n_missing = len(x), np.empty(len(x)), np.isnan(x).sum()
    if n_missing == d or given == 0:
        return
    for h in range(tally.shape[1]):
        tally[WAIT, h] = max(tally[WAIT, h] - given, 0.0)
    for h in range(len(means)):
        own, ageing, repeats = row_weight(given, DECAYS[h])
        mean, matrix, total = means[h, c], matrices[h], own
        for i in range(d):
            mean[i] = x[i] if mean[i] != mean[i] else mean[i]
            error[i] = x[i] - mean[i]
        for other in range(means.shape[1]):
            weights[h, other] *= ageing
            total += weights[h, other]
        weights[h, c] += own
        g, a = own / total, own / weights[h, c]
        concentrations[h] = (1 - g) ** 2 * concentrations[h] + g * g / repeats
        if n_missing:
            _fill(error, units_of(h, bank)[1], g / (1 - g) if g < 1 else 0.0, matrix)
        for i in range(d):
            mean[i] += a * error[i]
            gain = g * (1 - a) * error[i]
            for j in range(d):
                matrix[i, j] = (1 - g) * matrix[i, j] + gain * error[j]


@kernel
def _fill(error: Floats, deviations: Floats, gain: float, matrix: Floats) -> None:
    """Give missing cells their expected values, and add gain times their uncertainty to `matrix`.

    Observed cells i are taken in one by one. S is the covariance that is left, and e the estimate:

        k = S_i / (S_ii + ridge);    e += (x_i - e_i) k;    S -= k' S_i
    """
    d, missing, left = len(error), np.isnan(error), np.empty(matrix.shape)
    expected = np.zeros(d)
    for a in range(d):
        for b in range(d):
            left[a, b] = standardised(matrix[a, b], deviations[a] * deviations[b])
    for i in (~missing).nonzero()[0]:
        surprise = standardised(error[i], deviations[i]) - expected[i]
        for j in range(d):
            if j > i or missing[j]:  # the other rows are not used again
                k = left[i, j] / (left[i, i] + _FILLING_RIDGE)
                expected[j] += k * surprise
                add_scaled(left[j], -k, left[i])
    for i in missing.nonzero()[0]:
        error[i] = expected[i] * deviations[i]
        for j in range(d):
            matrix[i, j] += gain * left[i, j] * deviations[i] * deviations[j] * missing[j]
