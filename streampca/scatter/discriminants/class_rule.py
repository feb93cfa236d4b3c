"""The classifier for Gaussian classes that share one covariance, at any horizon."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from streampca.core.arrays import TINY, Floats, Ints
from streampca.core.jit import LazyRowKernel, borrowed, kernel
from streampca.core.linalg import auto_ridge, cholesky, cholesky_solve, dot, forward_substitute
from streampca.scatter.covariance.padded import add_outer, factorise, padded_zeros, substitute
from streampca.scatter.covariance.ridged import Ridged
from streampca.scatter.covariance.running import FACTOR, MEAN, SCALE, RunningMoments, class_offset
from streampca.scatter.horizons.bank import Bank, learn_row, standardised, units_of
from streampca.scatter.horizons.voting import VOTE, blend, charge

# A class with less has been forgotten, or has had only empty rows: its mean says nothing.
LEAST_PRIOR = 1e-100
WIDE = 512  # from so many features on, LAPACK is quicker than a step's kernels
MISTAKES_BY_CHANCE = 8.0  # a horizon rests only when it is so many behind
# However long ago a class came, it counts as this much of a row, since it may come back.
LEAST_WEIGHT = 0.001
# A few rows say little about a covariance, and those of one class say nothing about the others. So
# this share of it comes from the longest of the short horizons.
_BORROWED = 0.02


@dataclass(eq=False)
class ClassRule:
    """score_c = z A^-1 m_c' - m_c A^-1 m_c' / 2 + ln prior_c, with z = (x - mean) / scale.

    A row with missing cells is judged by the same formula on the features that it has.

    Attributes:
        offsets: (L, d), the standardised class means m_c.
        within: A, the standardised covariance within classes plus the ridge.
        weights: (L, d), m_c A^-1.
        biases: (L,), the terms without z.
    """

    priors: Floats
    mean: Floats
    scale: Floats
    offsets: Floats
    within: Ridged

    def __post_init__(self) -> None:
        self.weights, self.biases = np.empty(self.offsets.shape), np.empty(len(self.priors))
        self._solve()

    def step(self, running: RunningMoments, codes: Ints, ridge: float) -> None:
        """Become the rule of these moments, in place, for the classes with these numbers."""
        features = running.features(True, True, False)
        own = self.priors, self.mean, self.scale, self.offsets
        _take_moments.call(running.table, running.shares, features, codes, own)
        if self._is_narrow:
            self.within.refactorise(running.cells, features[FACTOR], ridge)
        else:
            self.within = Ridged.of(running.covariance().scaled(features[FACTOR]), ridge)
        self._solve()

    def _solve(self) -> None:
        self._is_narrow = 0 < len(self.within.cells) < WIDE
        if self._is_narrow:
            class_weights(self.within.cells, self.priors, self.offsets, self.weights, self.biases)
        else:
            self.weights[:], self.biases[:] = self._terms(None)

    def judge(self, x: Floats) -> tuple[Floats, Floats]:
        """A checked row's probabilities, and the row standardised and filled in."""
        z, scores = np.empty(len(x)), np.empty(len(self.biases))
        if _score_row.call(x, self.mean, self.scale, self.weights, self.biases, z, scores):
            if not self._is_narrow:
                return softmax(self.scores(x[None])[0]), self.deviations(x[None])[0] / self.scale
            _marginalise.call(x, self.within.cells, self.weights, self.biases, z, scores)
        return scores, z

    def scores(self, rows: Floats) -> Floats:
        """Each row's log probabilities, but for a constant."""
        scores = standardise(rows, self.mean, self.scale) @ self.weights.T + self.biases
        for members, _, _, partial in self._by_pattern(rows):
            scores[members] = partial
        return scores

    def deviations(self, rows: Floats) -> Floats:
        """rows - mean, with each missing cell at its expected value given the others."""
        deviations = rows - self.mean
        for members, missing, z, scores in self._by_pattern(rows):
            centers = softmax(scores, axis=1) @ self.offsets
            expected = centers + self.within.times(self.within.solve(z - centers, missing))
            deviations[members] = np.where(missing, expected * self.scale, deviations[members])
        return deviations

    def _by_pattern(self, rows: Floats) -> Iterator[tuple[list[int], np.ndarray, Floats, Floats]]:
        """For the rows that lack the same cells: their numbers, those cells, their z and scores."""
        missing, groups = np.isnan(rows), defaultdict(list)
        for number in np.flatnonzero(missing.any(axis=1)).tolist():
            groups[missing[number].tobytes()].append(number)
        for members in groups.values():
            z = standardise(rows[members], self.mean, self.scale)
            weights, biases = self._terms(missing[members[0]])
            yield members, missing[members[0]], z, z @ weights.T + biases

    def _terms(self, missing: np.ndarray | None) -> tuple[Floats, Floats]:
        """The weights and biases for the features that are not missing."""
        weights = self.within.solve(self.offsets, missing)
        return weights, np.log(self.priors + 1e-300) - np.vecdot(self.offsets, weights) / 2


@kernel
def ridge_for(option: float, n_varying: int, concentration: float) -> float:
    """A negative option stands for "auto". With none, a repeated column would divide by zero."""
    return max(auto_ridge(n_varying, 1 / concentration) if option < 0 else option, 1e-12)


@kernel
def standardise(rows: Floats, mean: Floats, scale: Floats) -> Floats:
    standard = np.empty(rows.shape)
    for t in range(len(rows)):
        for i in range(rows.shape[1]):
            standard[t, i] = standardised(rows[t, i] - mean[i], scale[i])
    return standard


@LazyRowKernel
def _take_moments(
    table: Floats, shares: Floats, features: Floats, codes: Ints, own: tuple[Floats, ...]
) -> None:
    priors, mean, scale, offsets = own
    for i in range(len(mean)):
        mean[i], scale[i] = features[MEAN, i], features[SCALE, i]
    for c in range(len(codes)):
        priors[c] = shares[codes[c]]
        for i in range(len(mean)):
            offsets[c, i] = class_offset(table, features, codes[c], i) * (priors[c] >= LEAST_PRIOR)


@kernel
def class_weights(
    upper: Floats, priors: Floats, offsets: Floats, weights: Floats, biases: Floats
) -> None:
    """Fill in a `ClassRule`'s weights and biases, for A = U'U."""
    n_classes, d = offsets.shape
    columns = padded_zeros(d + 1, n_classes)
    for c in range(n_classes):
        for i in range(d):
            columns[i, c] = offsets[c, i]
    for is_backward in False, True:
        substitute(upper, columns, is_backward)
    for c in range(n_classes):
        for i in range(d):
            weights[c, i] = columns[i, c]
        biases[c] = np.log(priors[c] + 1e-300) - dot(offsets[c], weights[c]) / 2


@kernel
def normalise(scores: Floats) -> None:
    """Turn one row's scores into probabilities, in place."""
    np.exp(scores - scores.max(), scores)
    scores /= scores.sum()


@kernel
def score(
    x: Floats, mean: Floats, scale: Floats, weights: Floats, biases: Floats, z: Floats, out: Floats
) -> bool:
    """Standardise `x` into `z`, put its probabilities in `out`, and return if a cell is missing.

    Such a cell counts as 0.
    """
    for i in range(len(x)):
        z[i] = standardised(x[i] - mean[i], scale[i])
    for c in range(len(biases)):
        out[c] = biases[c] + dot(z, weights[c])
    normalise(out)
    return np.isnan(dot(x, x))


_score_row = LazyRowKernel(score)


@LazyRowKernel
@kernel
def _marginalise(
    x: Floats, upper: Floats, weights: Floats, biases: Floats, z: Floats, scores: Floats
) -> None:
    """Correct `score`'s answer for the missing cells m, and fill them in `z`.

    With P = A^-1 and g_c = weights_c - z P, class c expects them to be P_mm^-1 g_cm. Putting them
    there raises its score by g_cm P_mm^-1 g_cm / 2.
    """
    d, cells = len(z), np.isnan(x).nonzero()[0]
    size, columns = len(cells), padded_zeros(d + 1, len(cells) + 1)
    for a in range(size):
        columns[cells[a], a] = 1.0
    for i in range(d):
        columns[i, size] = z[i]
    substitute(upper, columns, False)
    block, g = np.zeros((columns.shape[1], columns.shape[1])), np.empty(size)
    add_outer(columns[:d], columns[:d], 0.0, block, len(block))  # P_mm, and below it z P
    cholesky(block, size, TINY)
    for c in range(len(scores)):
        for a in range(size):
            g[a] = weights[c, cells[a]] - block[size, a]
        scores[c] = biases[c] + dot(z, weights[c]) + forward_substitute(block, g, size) / 2
    normalise(scores)
    for a in range(size):
        g[a] = dot(scores, weights[:, cells[a]]) - block[size, a]
    cholesky_solve(block, g, size)
    for a in range(size):
        z[cells[a]] = g[a]


@LazyRowKernel
@kernel
def learn_short(rows: Floats, codes: Ints, weights: Floats, bank: Bank) -> None:
    for t in range(len(rows)):
        learn_row(rows[t], codes[t], weights[t], bank)


@kernel
def charge_mistakes(answers: Floats, order: Ints, code: int, weight: float, tally: Floats) -> None:
    """For one row, whose true class has this number."""
    errors = np.empty(tally.shape[1])
    for h in range(len(errors)):
        errors[h] = order[answers[0, h].argmax()] != code
    charge(errors, weight, MISTAKES_BY_CHANCE, tally)


@kernel
def pooled_factor(h: int, deviations: Floats, ridge: float, bank: Bank) -> Floats:
    """Cholesky's factor of horizon h's standardised covariance plus the ridge."""
    d, own, longest = len(deviations), bank.matrices[h], bank.matrices[0]
    matrix, factors = padded_zeros(-(-d // 4) * 4, d), np.empty(d)
    for i in range(d):
        factors[i] = 1 / deviations[i] if deviations[i] else 0.0
        for j in range(d):
            matrix[i, j] = (1 - _BORROWED) * own[i, j] + _BORROWED * longest[i, j]
    upper, n_varying = np.empty(matrix.shape), int(np.count_nonzero(deviations))
    factorise(matrix, factors, ridge_for(ridge, n_varying, bank.concentrations[h]), upper)
    return upper


@LazyRowKernel
@kernel
def judge_short(rows: Floats, order: Ints, ridge: float, bank: Bank, answers: Floats) -> None:
    """Add the short horizons' probabilities to `answers`, in this class order, and their blend."""
    rows, bank, answers = borrowed((rows, bank, answers))
    d, n_classes = rows.shape[1], len(order)
    z, offsets, priors = np.empty(d), np.empty((n_classes, d)), np.empty(n_classes)
    shown, weights, biases = np.empty(d), np.empty((n_classes, d)), np.empty(n_classes)
    for h in range(len(bank.means)):
        if not bank.tally[VOTE, 1 + h]:
            continue
        units = units_of(h, bank)
        for t in range(len(rows)):
            if t == 0 or (np.isnan(rows[t]) != np.isnan(rows[t - 1])).any():
                for i in range(d):  # a feature that the row lacks is left out, like a constant one
                    shown[i] = units[1, i] if rows[t, i] == rows[t, i] else 0.0
                for place, c in enumerate(order):
                    priors[place] = bank.weights[h, c] + LEAST_WEIGHT
                    for i in range(d):
                        offset = bank.means[h, c, i] - units[0, i]
                        offsets[place, i] = standardised(offset, shown[i])
                upper = pooled_factor(h, shown, ridge, bank)
                class_weights(upper, priors, offsets, weights, biases)
            score(rows[t], units[0], shown, weights, biases, z, answers[t, 1 + h])
    blend(answers, bank.tally)
