"""The moments at several short half-lives, side by side, and each horizon's loss and vote.

A short horizon changes with every row, so all of them are updated in one kernel call, and solved in
another. A scatter state for each would spend ten times as long in Python.

Predictions come as (n, 2 + H, k) answers: for each row, a vector from the model's own state, which
is horizon 0, then one from each of the H short horizons, and then their blend.
"""

from typing import NamedTuple

import numpy as np

from streampca.core.arrays import TINY, Floats, Ints, padded
from streampca.core.jit import borrowed, inlined_kernel, kernel
from streampca.core.linalg import add_scaled
from streampca.core.record import Record
from streampca.scatter.covariance.summary import row_weight

SHORT_HALF_LIVES = 200.0, 20.0, 5.0
DECAYS = 0.5 ** (1 / np.array(SHORT_HALF_LIVES))
# A feature that has stood still for a few rows has not lost its scale. So each horizon adds this
# share of the longest one's variance to its own.
_BORROWED_VARIANCE = 0.01
_FILLING_RIDGE = 0.05
_FARTHEST = 1e30  # standardised cells are cut off here, so that no product overflows
# The rows of a tally, which has a column for each horizon. WAIT counts the rows that it sits out.
LOSS, VOTE, WAIT = range(3)
LOSS_DECAY = 0.5 ** (1 / 200)
# A horizon votes by (least loss / its loss) to this power. Under _LEAST_VOTE, it rests.
_SHARPNESS, _LEAST_VOTE = 24, 0.01
# A row that every horizon gets badly wrong adds at most this share to the least loss.
_LARGEST_STEP = 0.1


class Bank(NamedTuple):
    """H short horizons, or none. Rows without labels are one class.

    Attributes:
        tally: (3, 1 + H), the loss, vote and wait of each horizon.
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
def gaps_differ(x: Floats, other: Floats) -> bool:
    return bool((np.isnan(x) != np.isnan(other)).any())


@kernel
def learn_row(x: Floats, c: int, given: float, bank: Bank) -> None:
    """Welford's update, for a row that is the share g of all weight and a of its class's:

    e = x - m_c;    m_c += a e;    C = (1 - g) C + g (1 - a) e'e
    """
    tally, matrices, means, weights, concentrations = borrowed(bank)
    d, error, n_missing = len(x), np.empty(len(x)), 0
    for i in range(d):
        n_missing += x[i] != x[i]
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
    d, left, expected = len(error), np.empty(matrix.shape), np.zeros(len(error))
    for i in range(d):
        for j in range(d):
            left[i, j] = standardised(matrix[i, j], deviations[i] * deviations[j])
    for i in range(d):
        surprise = standardised(error[i], deviations[i]) - expected[i]
        for j in range(d if error[i] == error[i] else 0):
            if j > i or error[j] != error[j]:  # the other rows are not used again
                k = left[i, j] / (left[i, i] + _FILLING_RIDGE)
                expected[j] += k * surprise
                add_scaled(left[j], -k, left[i])
    for i in range(d):
        for j in range(d if error[i] != error[i] else 0):
            if error[j] != error[j]:
                matrix[i, j] += gain * left[i, j] * deviations[i] * deviations[j]
    for i in range(d):
        error[i] = error[i] if error[i] == error[i] else expected[i] * deviations[i]


@kernel
def count_votes(tally: Floats, slack: float) -> None:
    """A horizon rests only once its loss passes the least one by more than `slack`.

    While horizon 0 waits, horizon 1 stands in for it, in its loss and in its vote.
    """
    least, total = 1e300, 0.0
    tally[LOSS, 0] = tally[LOSS, 1 if tally[WAIT, 0] else 0]
    for h in range(tally.shape[1]):
        least = least if tally[WAIT, h] else min(least, tally[LOSS, h])
    for h in range(tally.shape[1]):
        vote = (least / tally[LOSS, h]) ** _SHARPNESS if tally[LOSS, h] else 1.0
        is_behind = vote < _LEAST_VOTE and tally[LOSS, h] > least + slack
        tally[VOTE, h] = 0.0 if is_behind or tally[WAIT, h] else max(vote, 1e-300)
        tally[VOTE, h] *= 2 if h == 1 and tally[WAIT, 0] else 1
        total += tally[VOTE, h]
    for h in range(tally.shape[1]):
        tally[VOTE, h] /= total


@kernel
def blend(answers: Floats, tally: Floats) -> None:
    """Put the mean by votes in the last answer of each row, which starts as zeros."""
    for t in range(len(answers)):
        for h in range(tally.shape[1]):
            for j in range(answers.shape[2]):
                answers[t, -1, j] += tally[VOTE, h] * answers[t, h, j]


@kernel
def charge(errors: Floats, weight: float, slack: float, tally: Floats) -> None:
    """A horizon that rests is charged the leader's error, which closes the gap till it is tried."""
    leader = tally[VOTE].argmax()
    for h in range(len(errors)):
        errors[h] = errors[h] if tally[VOTE, h] else errors[leader]
    limit, step = _LARGEST_STEP * tally[LOSS, leader], weight * errors[errors.argmin()]
    gain, fade = weight * limit / step if step > limit > 0 else weight, LOSS_DECAY**weight
    for h in range(len(errors)):
        tally[LOSS, h] = min(fade * tally[LOSS, h] + gain * errors[h], 1e300)
    count_votes(tally, slack)
