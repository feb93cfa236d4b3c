"""The classifier for Gaussian classes that share one covariance."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.scatter.covariance.ridged import Ridged

# Standardised cells are cut off here, so that a score cannot overflow.
_FARTHEST = 1e200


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
        weights = np.ascontiguousarray(within.solve(offsets))
        biases = _biases(priors, offsets, weights)
        return cls(codes, priors, mean, scale, offsets, within, weights, biases)

    def scores(self, rows: Floats) -> Floats:
        """Each row's log probabilities, but for a constant."""
        standard = np.empty(rows.shape)
        n_missing = _standardize(rows, self.mean, self.scale, standard)
        scores = standard @ self.weights.T + self.biases
        if n_missing:
            for members, missing in _patterns(rows):
                scores[members] = self._partial_scores(standard[members], missing)
        return scores

    def best(self, x: Floats, largest: float) -> int:
        """The place of one row's most probable class; -1 if it is bad or has a missing cell."""
        return _best(x, self.mean, self.scale, self.weights, self.biases, largest)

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


@kernel
def _best(
    x: Floats, mean: Floats, scale: Floats, weights: Floats, biases: Floats, largest: float
) -> int:
    """The c with the highest z . weights_c + bias_c."""
    if len(x) != len(mean):
        return -1
    z = np.empty(len(x))
    n_good = 0
    for i in range(len(x)):
        z[i] = (x[i] - mean[i]) / scale[i]
        n_good += (abs(x[i]) <= largest) & (abs(z[i]) <= _FARTHEST)
    best, highest = -1, -np.inf
    for c in range(len(biases)):
        score = biases[c]
        for i in range(len(x)):
            score += z[i] * weights[c, i]
        if score > highest:
            best, highest = c, score
    return best if n_good == len(x) else -1
