"""What is kept of a set of weighted rows: class means and the covariance within classes."""

from dataclasses import dataclass, replace

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.core.moments import standard_scale
from streampca.core.state import State
from streampca.scatter.covariance import EPSILON, Covariance


@dataclass(eq=False)
class Observed(State):
    """Each feature's moments over the cells that were not missing.

    Attributes:
        coverage: (d,), those cells' share of the rows' weight.
        mean: (2, d), in two parts that add up, as in `Summary.means`.
        variance: (d,), divided by the cells' weight.
    """

    coverage: Floats
    mean: Floats
    variance: Floats

    @classmethod
    def of(cls, rows: Floats, weights: Floats) -> "Observed":
        seen = ~np.isnan(rows)
        newest = rows[len(rows) - 1 - seen[::-1].argmax(axis=0), np.arange(rows.shape[1])]
        origin = np.nan_to_num(newest)
        offsets = np.where(seen, rows - origin, 0.0)
        totals = weights @ seen
        divisors = np.where(totals > 0, totals, 1.0)
        offset = weights @ offsets / divisors
        variance = weights @ np.square((offsets - offset) * seen) / divisors
        return cls(totals / weights.sum(), np.array([origin, offset]), variance)

    def pooled(self, share: float, other: "Observed", other_share: float) -> "Observed":
        coverage = share * self.coverage + other_share * other.coverage
        gain = other_share * other.coverage / np.where(coverage > 0, coverage, 1.0)
        mean, shift = _moved(self.mean, other.mean, gain)
        variance = (1 - gain) * (self.variance + gain * shift * shift) + gain * other.variance
        return Observed(coverage, mean, variance)


@dataclass(eq=False)
class Summary(State):
    """The first two moments of rows in L classes; rows without labels are one class.

    Everything but `weight` is an average, so nothing overflows as rows add up or underflows as
    they are forgotten. No operation changes a summary in place.

    Attributes:
        weight: The sum of the rows' weights.
        concentration: The sum of their squares over `weight` squared: 1/n if they are equal.
        shares: (L,), each class's share of the weight.
        means: (2, L, d), the class means in two parts that add up. In one part, a large mean
            would swallow small steps, and its error would pass for variance.
        within: The covariance about the class means, divided by `weight`.
        observed: None unless cells were missing; the moments above have those filled in.
    """

    weight: float
    concentration: float
    shares: Floats
    means: Floats
    within: Covariance
    observed: Observed | None = None

    @classmethod
    def empty(cls, width: int) -> "Summary":
        return cls(
            0.0, 1.0, np.zeros(1), np.zeros((2, 1, width)), Covariance.of(np.zeros((0, width)))
        )

    @classmethod
    def of(cls, rows: Floats, codes: Ints, weights: Floats, n_classes: int) -> "Summary":
        """Summarise complete rows, whose weights must not all be zero."""
        weight = float(weights.sum())
        weights = weights / weight
        shares, means = np.zeros(n_classes), np.zeros((2, n_classes, rows.shape[1]))
        residuals = np.empty(rows.shape)
        _center_classes(rows, codes, weights, shares, means, residuals)
        return cls(weight, float(weights @ weights), shares, means, Covariance.of(residuals))

    def faded(self, factor: float) -> "Summary":
        """With every row's weight multiplied by `factor`."""
        return self if factor == 1 else replace(self, weight=self.weight * factor)

    def pooled(self, other: "Summary") -> "Summary":
        """The summary of both sets of rows, by Chan's formula. Both need the same classes."""
        if self.weight == 0 or other.weight == 0:
            return self if other.weight == 0 else other
        weight = self.weight + other.weight
        mine, theirs = self.weight / weight, other.weight / weight
        old, new = mine * self.shares, theirs * other.shares
        shares = old + new
        gains = new / np.maximum(shares, 5e-324)
        means, shifts = _moved(self.means, other.means, gains[:, None])
        spreads = np.sqrt(old * gains)
        within = self.within.mixed(
            mine, other.within, theirs, (spreads[:, None] * shifts)[spreads > 0]
        )
        concentration = mine * mine * self.concentration + theirs * theirs * other.concentration
        observed = None
        if self.observed or other.observed:
            observed = self.marginals().pooled(mine, other.marginals(), theirs)
        return Summary(weight, concentration, shares, means, within, observed)

    def relabelled(self, n_classes: int, codes: Ints | None = None) -> "Summary":
        """Among `n_classes`, of which the new ones are empty. Class c becomes `codes[c]`."""
        if codes is None and n_classes == len(self.shares):
            return self
        places = slice(len(self.shares)) if codes is None else codes
        shares, means = np.zeros(n_classes), np.zeros((2, n_classes, self.means.shape[2]))
        shares[places], means[:, places] = self.shares, self.means
        return replace(self, shares=shares, means=means)

    def widened(self, count: int, past: float) -> "Summary":
        """With `count` more features, which were `past` in every row: NaN or 0."""
        observed = None
        if self.observed or np.isnan(past):
            old = self.marginals()
            observed = Observed(
                np.pad(old.coverage, (0, count), constant_values=past == 0),
                np.pad(old.mean, ((0, 0), (0, count))),
                np.pad(old.variance, (0, count)),
            )
        means = np.pad(self.means, ((0, 0), (0, 0), (0, count)))
        return replace(self, means=means, within=self.within.widened(count), observed=observed)

    def centered_means(self) -> tuple[Floats, Floats]:
        """The mean of all rows in two parts, (2, d), and the class means' offsets from it."""
        origin = self.means[0, self.shares.argmax()]
        offsets = (self.means[0] - origin) + self.means[1]
        offset = self.shares @ offsets
        return np.array([origin, offset]), offsets - offset

    def marginals(self) -> Observed:
        """Each feature's mean and variance over its observed cells, in all classes together."""
        if self.observed:
            return self.observed
        mean, offsets = self.centered_means()
        variance = self.within.diagonal() + self.shares @ np.square(offsets)
        return Observed(np.ones(len(variance)), mean, variance)

    def standardization(self) -> tuple[Floats, Floats, Floats]:
        """Each feature's mean, its scale, and 1 / scale, which is 0 if the feature is constant."""
        marginals = self.marginals()
        mean = marginals.mean[0] + marginals.mean[1]
        scale = standard_scale(marginals.variance, mean)
        return mean, scale, (scale == np.sqrt(marginals.variance)) / scale

    def correction(self) -> float:
        """The factor that makes a covariance unbiased: n / (n - 1) if the weights are equal."""
        return 1 / max(1 - self.concentration, EPSILON)


def _moved(mean: Floats, target: Floats, gain: Floats) -> tuple[Floats, Floats]:
    """mean + gain (target - mean), in two parts like the arguments; and target - mean.

    Not a kernel, because the compiler would cancel the rounding error that this keeps.
    """
    shift = (target[0] - mean[0]) + (target[1] - mean[1])
    # Stepping from the nearer end returns it exactly when the other has no weight.
    is_far = gain > 0.5
    moved = np.where(is_far, target, mean)
    step = moved[1] + (gain - is_far) * shift
    total = moved[0] + step
    moved[1] = step - (total - moved[0])
    moved[0] = total
    return moved, shift


@kernel
def _center_classes(
    rows: Floats, codes: Ints, weights: Floats, shares: Floats, means: Floats, residuals: Floats
) -> None:
    """s_c = sum w_t;  m_c = sum w_t x_t / s_c;  r_t = sqrt(w_t) (x_t - m_c), for rows of class c.

    The parts of a mean are the class's newest row and the mean difference from it, so identical
    rows leave residuals of exactly zero.
    """
    d = rows.shape[1]
    origins, offsets = means[0], means[1]
    for t in range(len(rows) - 1, -1, -1):
        c, weight = codes[t], weights[t]
        if shares[c] == 0:
            for i in range(d):
                origins[c, i] = rows[t, i]
        shares[c] += weight
        for i in range(d):
            residuals[t, i] = rows[t, i] - origins[c, i]
        for i in range(d):
            offsets[c, i] += weight * residuals[t, i]
    for c in range(len(shares)):
        if shares[c] > 0:
            for i in range(d):
                offsets[c, i] /= shares[c]
    for t in range(len(rows)):
        c, root = codes[t], np.sqrt(weights[t])
        for i in range(d):
            residuals[t, i] = root * (residuals[t, i] - offsets[c, i])
