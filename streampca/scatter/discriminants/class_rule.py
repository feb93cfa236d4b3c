"""The classifier for Gaussian classes that share one covariance."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampca.core.arrays import TINY, Floats, Ints
from streampca.core.jit import LazyRowKernel, kernel, lanes_of
from streampca.core.linalg import dot
from streampca.core.solvers import cholesky, cholesky_solve
from streampca.core.vectors import vector_rows
from streampca.scatter.covariance.padded import factorise, substitute
from streampca.scatter.covariance.ridged import Ridged
from streampca.scatter.covariance.running import FACTOR, MEAN, SCALE, RunningMoments, class_offset

# A class with less has been forgotten, or has had only empty rows: its mean says nothing.
LEAST_PRIOR = 1e-100
MOST_STEPPED_FEATURES = 512  # beyond that, LAPACK is quicker than a step's kernels
# Standardised cells are cut off here, so that a score cannot overflow.
_FARTHEST = 1e200
_BAD, _INCOMPLETE = -1, -2
_NOT_WANTED = np.empty(0)


@dataclass(eq=False)
class ClassRule:
    """score_c = z A^-1 m_c' - m_c A^-1 m_c' / 2 + ln prior_c, with z = (x - mean) / scale.

    A row with missing cells is judged by the same formula on the features that it has.

    Attributes:
        codes: (L,), the number of each class here.
        offsets: (L, d), the standardised class means m_c.
        within: A, the standardised covariance within classes plus the ridge.
        weights: (L, d), m_c A^-1.
        biases: (L,), the terms without z.
    """

    codes: Ints
    priors: Floats
    mean: Floats
    scale: Floats
    offsets: Floats
    within: Ridged
    weights: Floats
    biases: Floats

    @classmethod
    def of(
        cls,
        codes: Ints,
        priors: Floats,
        mean: Floats,
        scale: Floats,
        offsets: Floats,
        within: Ridged,
    ) -> "ClassRule":
        priors, mean, scale, offsets = map(np.ascontiguousarray, (priors, mean, scale, offsets))
        weights, biases = np.empty(offsets.shape), np.empty(len(priors))
        rule = cls(codes, priors, mean, scale, offsets, within, weights, biases)
        if rule.can_step():
            rule._solve()
        else:
            rule.weights[:] = within.solve(offsets)
            rule.biases = _biases(priors, offsets, rule.weights)
        return rule

    def can_step(self) -> bool:
        return self.within.cells is not None and len(self.mean) <= MOST_STEPPED_FEATURES

    def step(self, running: RunningMoments, ridge: float) -> None:
        """Become the rule of these moments, in place."""
        self.within.forget_inverse()
        _take_moments.call(
            running.cells, running.table, running.shares, running.features(True, True, False),
            ridge, self.codes, self.priors, self.mean, self.scale, self.offsets, self._factors,
            self.within.cells,
        )  # fmt: skip
        self._solve()

    def _solve(self) -> None:
        _solve_weights.call(
            self.within.cells, self.priors, self.offsets, self._columns, self.weights, self.biases
        )

    @cached_property
    def _factors(self) -> Floats:
        return vector_rows(1, len(self.mean))

    @cached_property
    def _columns(self) -> Floats:
        return vector_rows(len(self.mean) + 1, len(self.priors))

    def scores(self, rows: Floats) -> Floats:
        """Each row's log probabilities, but for a constant."""
        standard = np.empty(rows.shape)
        n_missing = _standardize(rows, self.mean, self.scale, standard)
        scores = standard @ self.weights.T + self.biases
        if n_missing:
            for members, missing in _patterns(rows):
                scores[members] = self._partial_scores(standard[members], missing)
        return scores

    def judge(self, x: Floats, largest: float, scores: Floats, filled: Floats = _NOT_WANTED) -> int:
        """Fill in one row's `scores`, and return the best one's place, or -1 to ask `scores`.

        `filled`, if given, gets the expected value of each missing cell.
        """
        standard = np.empty(len(x))
        place = _score.call(
            x, self.mean, self.scale, self.weights, self.biases, largest, standard, scores
        )
        if place == _INCOMPLETE and (factor := self.within.cells) is not None:
            return _marginalise(
                x, standard, self.mean, self.scale, factor, self.weights, scores, filled
            )
        return max(place, _BAD)

    def probabilities(self, rows: Floats) -> Floats:
        return _softmax(self.scores(rows))

    def deviations(self, rows: Floats) -> Floats:
        """rows - mean, with each missing cell at its expected value given the others."""
        deviations, standard = rows - self.mean, np.empty(rows.shape)
        if _standardize(rows, self.mean, self.scale, standard):
            for members, missing in _patterns(rows):
                centers = _softmax(self._partial_scores(standard[members], missing)) @ self.offsets
                solved = self.within.solve(standard[members] - centers, missing)
                expected = (centers + self.within.times(solved)) * self.scale
                deviations[members] = np.where(missing, expected, deviations[members])
        return deviations

    def _partial_scores(self, standard: Floats, missing: np.ndarray) -> Floats:
        weights = self.within.solve(self.offsets, missing)
        return standard @ weights.T + _biases(self.priors, self.offsets, weights)


def _biases(priors: Floats, offsets: Floats, weights: Floats) -> Floats:
    return np.log(priors + 1e-300) - np.vecdot(offsets, weights) / 2


@LazyRowKernel
def _take_moments(
    within: Floats,
    table: Floats,
    shares: Floats,
    features: Floats,
    ridge: float,
    codes: Ints,
    priors: Floats,
    mean: Floats,
    scale: Floats,
    offsets: Floats,
    factors: Floats,
    upper: Floats,
) -> None:
    for i in range(len(mean)):
        mean[i], scale[i], factors[0, i] = (
            features[MEAN, i],
            features[SCALE, i],
            features[FACTOR, i],
        )
    for c in range(len(codes)):
        priors[c] = shares[codes[c]]
        for i in range(len(mean)):
            offsets[c, i] = class_offset(table, features, codes[c], i) * (priors[c] >= LEAST_PRIOR)
    factorise(within, factors, ridge, upper)


@LazyRowKernel
def _solve_weights(
    upper: Floats, priors: Floats, offsets: Floats, columns: Floats, weights: Floats, biases: Floats
) -> None:
    for c in range(len(priors)):
        for i in range(offsets.shape[1]):
            columns[i, c] = offsets[c, i]
    for is_backward in False, True:
        substitute(upper, columns, is_backward)
    for c in range(len(priors)):
        for i in range(offsets.shape[1]):
            weights[c, i] = columns[i, c]
        biases[c] = np.log(priors[c] + 1e-300) - dot(offsets[c], weights[c]) / 2


@kernel
def normalise_scores(scores: Floats, best: int) -> None:
    """Turn one row's scores into probabilities, in place."""
    highest, total = scores[best], 0.0
    for c in range(len(scores)):
        scores[c] = np.exp(scores[c] - highest)
        total += scores[c]
    for c in range(len(scores)):
        scores[c] /= total


def _softmax(scores: Floats) -> Floats:
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def _patterns(rows: Floats) -> Iterator[tuple[list[int], np.ndarray]]:
    """Group the incomplete rows by which cells they lack: their numbers, and those cells."""
    missing = np.isnan(rows)
    groups: dict[bytes, list[int]] = {}
    for number in np.flatnonzero(missing.any(axis=1)).tolist():
        groups.setdefault(missing[number].tobytes(), []).append(number)
    return ((members, missing[members[0]]) for members in groups.values())


@kernel
def _standardize(rows: Floats, mean: Floats, scale: Floats, standard: Floats) -> int:
    """z = (x - mean) / scale, and 0 for a missing cell. Returns how many there were."""
    n_missing = 0
    for t in range(len(rows)):
        for i in range(rows.shape[1]):
            z = (rows[t, i] - mean[i]) / scale[i]
            n_missing += z != z
            standard[t, i] = min(max(z, -_FARTHEST), _FARTHEST) if z == z else 0.0
    return n_missing


@LazyRowKernel
def _score(
    x: Floats,
    mean: Floats,
    scale: Floats,
    weights: Floats,
    biases: Floats,
    largest: float,
    z: Floats,
    scores: Floats,
) -> int:
    """scores_c = z . weights_c + bias_c, with 0 for a missing cell. Returns the highest one's c."""
    if len(x) != len(mean):
        return _BAD
    n_bad = n_missing = 0
    for i in range(len(x)):
        z[i] = (x[i] - mean[i]) / scale[i] if x[i] == x[i] else 0.0
        n_bad += (abs(x[i]) > largest) | (abs(z[i]) > 1e100)
        n_missing += x[i] != x[i]
    best = 0
    for c in range(len(biases)):
        scores[c] = biases[c] + dot(z, weights[c])
        best = c if scores[c] > scores[best] else best
    return _BAD if n_bad else _INCOMPLETE if n_missing else best


@kernel
def _marginalise(
    x: Floats,
    z: Floats,
    mean: Floats,
    scale: Floats,
    factor: Floats,
    weights: Floats,
    scores: Floats,
    filled: Floats,
) -> int:
    """Correct `_score`'s answer for the missing cells m, and return the best class.

    With P = A^-1 and g_c = weights_c - z P, class c expects them to be P_mm^-1 g_cm. Putting them
    there raises its score by g_cm P_mm^-1 g_cm / 2.
    """
    d, cells, size = len(x), np.empty(len(x), np.int64), 0
    for i in range(d):
        cells[size], size = i, size + (x[i] != x[i])
    lanes = lanes_of(factor)
    columns, block = np.zeros((d + 1, (size // lanes + 1) * lanes)), np.zeros((size + 1, size))
    for a in range(size):
        columns[cells[a], a] = 1.0
    for i in range(d):
        columns[i, size] = z[i]
    substitute(factor, columns, False)
    by_cell = np.empty((size + 1, d))
    for a in range(size + 1):  # P_mm, and below it z P
        for i in range(d):
            by_cell[a, i] = columns[i, a]
        for b in range(min(a + 1, size)):
            block[a, b] = dot(by_cell[a], by_cell[b])
    cholesky(block, size, TINY)
    expected, best = np.empty((len(scores), size)), 0
    for c in range(len(scores)):
        for a in range(size):
            expected[c, a] = weights[c, cells[a]] - block[size, a]
        cholesky_solve(block, expected[c], size)
        for a in range(size):
            scores[c] += expected[c, a] * (weights[c, cells[a]] - block[size, a]) / 2
        best = c if scores[c] > scores[best] else best
    if len(filled):
        normalise_scores(scores, best)
        for a in range(size):
            cell = 0.0
            for c in range(len(scores)):
                cell += scores[c] * expected[c, a]
            filled[cells[a]] = mean[cells[a]] + scale[cells[a]] * cell
    return best
