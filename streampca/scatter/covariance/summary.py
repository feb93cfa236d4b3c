"""What is kept of a set of weighted rows: class means and the covariance within classes."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streampca.core.arrays import TINY, Floats, Ints
from streampca.core.checks import LARGEST, as_row, read_only
from streampca.core.jit import borrowed, inlined_kernel, kernel
from streampca.core.moments import standard_scale
from streampca.core.record import Extent, Fields, Record
from streampca.scatter.covariance.matrix import (
    EPSILON,
    Covariance,
    reciprocal,
    restored_symmetric,
    triangle,
)

# What a `Summary` holds besides `within`: weight, concentration, shares and means.
Means = tuple[float, float, Floats, Floats]

# Up to this width, it is recorded which features were observed together.
_PAIRED_WIDTH = 512
_LARGEST = LARGEST["float64"]
_FARTHEST = 4 * _LARGEST  # that either part of a mean can be
_LIGHTEST = 1e-290  # of a row's weight: dividing by less could overflow
# Shared by all short blocks, since making arrays would take longer than learning a few rows.
_ZEROS, _ONES = np.zeros(256, np.int64), np.ones(256)


class Block(NamedTuple):
    """Read-only rows, each with its class number and its weight."""

    rows: Floats
    codes: Ints
    weights: Floats

    @classmethod
    def of(cls, rows: Floats, codes: Ints | None = None, weights: Floats | None = None) -> "Block":
        """By default every row is of class 0, and weighs 1."""
        n_rows, is_short = len(rows), len(rows) <= len(_ONES)
        if codes is None:
            codes = _ZEROS[:n_rows] if is_short else np.zeros(n_rows, np.int64)
        if weights is None:
            weights = _ONES[:n_rows] if is_short else np.ones(n_rows)
        assert len(rows) == len(codes) == len(weights)
        return cls(rows, codes, weights)

    @classmethod
    def restored(cls, saved: Fields, n_rows: Extent, width: int, n_classes: int) -> "Block":
        rows = saved.floats("rows", (n_rows, width), -_LARGEST, _LARGEST, missing=True)
        codes = weights = None
        if saved.has("classes"):
            codes = saved.integers("classes", (len(rows),), 0, n_classes - 1)
        if saved.has("weights"):
            weights = saved.floats("weights", (len(rows),), 0, _LARGEST)
        return cls.of(read_only(rows), codes, weights)

    def record(self) -> Record:
        return {
            "rows": self.rows,
            "classes": self.codes if self.codes.any() else None,
            "weights": self.weights if (self.weights != 1).any() else None,
        }

    def part(self, start: int, stop: int | None = None) -> "Block":
        return Block(self.rows[start:stop], self.codes[start:stop], self.weights[start:stop])

    def counted(self) -> tuple["Block", int]:
        """The rows that have a cell and a weight, and how many of them come before a gap."""
        block = self if self.weights.all() else self.where(self.weights > 0)
        if not (missing := np.isnan(block.rows)).any():
            return block, len(block.rows)
        n_missing = missing.sum(axis=1)
        if not (has_cell := n_missing < missing.shape[1]).all():
            block, n_missing = block.where(has_cell), n_missing[has_cell]
        return block, int((n_missing > 0).argmax()) if n_missing.any() else len(n_missing)

    def extra_weight(self) -> float:
        """The sum of the weights, less the number of rows."""
        return float(self.weights.sum()) - len(self.weights)

    def where(self, is_kept: np.ndarray) -> "Block":
        return Block(read_only(self.rows[is_kept]), self.codes[is_kept], self.weights[is_kept])

    def in_float64(self) -> "Block":
        if self.rows.itemsize == 8:
            return self
        return self._replace(rows=read_only(self.rows.astype(np.float64)))


@dataclass(eq=False)
class Observed:
    """Each feature's moments over the cells that were not missing.

    Attributes:
        coverage: (d,), those cells' share of the rows' weight.
        mean: (2, d), in two parts that add up, as in `Summary.means`.
        variance: (d,), divided by the cells' weight.
        pairs: (d, d), the share of the weight that had both of two features, if that is known.
    """

    coverage: Floats
    mean: Floats
    variance: Floats
    pairs: Floats | None = None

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
        presence = cls.of_presence(seen, weights)
        return replace(presence, mean=np.array([origin, offset]), variance=variance)

    @classmethod
    def of_presence(cls, seen: np.ndarray, weights: Floats) -> "Observed":
        """Only `coverage` and `pairs`, from which cells each row has."""
        width, pairs = seen.shape[1], None
        if width <= _PAIRED_WIDTH:
            roots = seen * np.sqrt(weights / weights.sum())[:, None]
            pairs = roots.T @ roots
        return cls(weights @ seen / weights.sum(), np.zeros((2, width)), np.zeros(width), pairs)

    @classmethod
    def restored(cls, saved: Fields, width: int) -> "Observed":
        mean = saved.floats("mean", (2, width), -_FARTHEST, _FARTHEST)
        coverage, variance = (saved.floats(name, (width,), 0) for name in ("coverage", "variance"))
        pairs = restored_symmetric(saved, "pairs", width) if "pairs" in saved else None
        return cls(coverage, mean, variance, pairs)

    def record(self) -> Record:
        record = {"coverage": self.coverage, "mean": self.mean, "variance": self.variance}
        return record if self.pairs is None else record | {"pairs": triangle(self.pairs)}

    def pair_coverage(self) -> Floats:
        """`pairs`, or else what it would be if cells went missing independently."""
        return np.outer(self.coverage, self.coverage) if self.pairs is None else self.pairs

    def pooled(self, share: float, other: "Observed", other_share: float) -> "Observed":
        old, new = share * self.coverage, other_share * other.coverage
        # Each feature has a weight of its own, as if it were a class of width 1.
        mine, theirs = self.mean.reshape(2, -1, 1), other.mean.reshape(2, -1, 1)
        mean, shifts = _pool_means(old, mine, new, theirs)
        scatter = old * self.variance + new * other.variance + np.square(shifts[:, 0])
        pairs = self.pooled_pairs(share, other, other_share)
        return Observed(old + new, mean.reshape(2, -1), scatter * reciprocal(old + new), pairs)

    def pooled_pairs(self, share: float, other: "Observed", other_share: float) -> Floats | None:
        if len(self.coverage) > _PAIRED_WIDTH:
            return None
        return share * self.pair_coverage() + other_share * other.pair_coverage()

    def standardization(self) -> tuple[Floats, Floats, Floats]:
        mean = self.mean[0] + self.mean[1]
        scale = standard_scale(self.variance, mean)
        return mean, scale, (scale == np.sqrt(self.variance)) / scale


@dataclass(eq=False)
class Summary:
    """The first two moments of rows in L classes; rows without labels are one class.

    Everything but `weight` is an average, so nothing overflows as rows add up or underflows as
    they are forgotten. No operation changes a summary in place.

    Attributes:
        weight: The sum of the rows' weights.
        concentration: The sum of their squares over `weight` squared: 1/n for n equal rows.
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
    def empty(cls, width: int, n_classes: int = 1) -> "Summary":
        shares, means = np.zeros(n_classes), np.zeros((2, n_classes, width))
        return cls(0.0, 1.0, shares, means, Covariance.of(np.zeros((0, width))))

    @classmethod
    def of(cls, block: Block, n_classes: int, concentration: float) -> "Summary":
        """Summarise complete rows whose weights have already faded, and are not all zero."""
        blank = cls.empty(block.rows.shape[1], n_classes)
        summary = blank.stacked(block._replace(rows=read_only(block.rows)), 1.0)
        return replace(summary, concentration=concentration)

    @classmethod
    def restored(cls, saved: Fields, n_classes: int, width: int) -> "Summary":
        """Undo `record`. It may know fewer than `n_classes`."""
        weight, concentration = saved.number("weight", 0), saved.number("concentration", TINY)
        shares = saved.floats("class_shares", (range(1, n_classes + 1),), 0, 1 + 1e-6)
        means = saved.floats("class_means", (2, len(shares), width), -_FARTHEST, _FARTHEST)
        within = Covariance.restored(saved.part("within"), width)
        has_gaps = saved.has("observed")
        observed = Observed.restored(saved.part("observed"), width) if has_gaps else None
        return cls(weight, concentration, shares, means, within, observed)

    def record(self) -> Record:
        return {
            "weight": self.weight,
            "concentration": self.concentration,
            "class_shares": self.shares,
            "class_means": self.means,
            "within": self.within.record(),
            "observed": self.observed and self.observed.record(),
        }

    def moments(self) -> Means:
        return self.weight, self.concentration, self.shares, self.means

    def faded(self, factor: float) -> "Summary":
        """With every row's weight multiplied by `factor`."""
        return self if factor == 1 else replace(self, weight=self.weight * factor)

    def holding(self, within: Covariance) -> "Summary":
        """With another form of `within`. Several times quicker than `replace`."""
        return Summary(*self.moments(), within, self.observed)

    def compacted(self) -> "Summary":
        """With `within` as a matrix, unless its rows are smaller."""
        return self.holding(self.within.dense()) if self.within.is_tall() else self

    def stacked(self, block: Block, decay: float, dtype: type = np.float64) -> "Summary":
        """With complete rows that come next, centred, below the rows of `within`: not a matrix."""
        old, n_old, (n_rows, width) = self.within, len(self.within.rows), block.rows.shape
        stack = np.empty((n_old + n_rows + min(n_rows, len(self.shares)), width), dtype)
        n_used, keep, means = center_rows(*block, decay, self.moments(), stack[n_old:])
        np.multiply(old.rows, keep**0.5, out=stack[:n_old], dtype=dtype)
        probes = None if old.probes is None else np.multiply(old.probes, keep**0.5, dtype=dtype)
        within = Covariance(stack[: n_old + n_used], keep * old.leftover, None, probes)
        return Summary(*means, within)

    def pooled(self, other: "Summary") -> "Summary":
        """The summary of both sets of rows, by Chan's formula. Both need the same classes."""
        if self.weight == 0 or other.weight == 0:
            return self if other.weight == 0 else other
        weight = self.weight + other.weight
        mine, theirs = self.weight / weight, other.weight / weight
        old, new = mine * self.shares, theirs * other.shares
        means, shifts = _pool_means(old, self.means, new, other.means)
        if len(shifts) > 1:
            shifts = shifts[old * new > 0]
        within = self.within.mixed(mine, other.within, theirs, shifts)
        concentration = mine * mine * self.concentration + theirs * theirs * other.concentration
        observed = None
        if self.observed or other.observed:
            observed = self.marginals().pooled(mine, other.marginals(), theirs)
        return Summary(weight, concentration, old + new, means, within, observed)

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
            if old.pairs is not None and len(observed.coverage) <= _PAIRED_WIDTH:
                observed.pairs = observed.pair_coverage()
                observed.pairs[:-count, :-count] = old.pairs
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
        if len(self.shares) == 1:
            return Observed(np.ones(self.means.shape[2]), self.means[:, 0], self.within.diagonal())
        mean, offsets = self.centered_means()
        variance = self.within.diagonal() + self.shares @ np.square(offsets)
        return Observed(np.ones(len(variance)), mean, variance)

    def standardization(self) -> tuple[Floats, Floats, Floats]:
        """Each feature's mean, its scale, and 1 / scale, which is 0 if the feature is constant."""
        return self.marginals().standardization()

    def correction(self) -> float:
        """The factor that makes a covariance unbiased: n / (n - 1) if the weights are equal."""
        return 1 / max(1 - self.concentration, EPSILON)


def checked_row_weights(weights: Any, n_rows: int) -> Floats:
    """A new vector with a weight for each row, from a vector or a column."""
    cells = np.asanyarray(weights, object if isinstance(weights, list | tuple) else None)
    if cells.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"weights: their shape is {cells.shape}, but ({n_rows},) is expected: one for each row"
        )
    try:
        values = as_row(cells.reshape(-1))
    except TypeError:
        raise TypeError("weights: they must be real numbers") from None
    is_good = (values >= 0) & (values <= _LARGEST)
    if not is_good.all():
        row = int(is_good.argmin())
        raise ValueError(f"weights: row {row}: {values[row]} is not between 0 and {_LARGEST:g}")
    return np.where(values < _LIGHTEST, 0.0, values)


@inlined_kernel
def row_weight(given: float, decay: float) -> tuple[float, float, float]:
    """What a row weighs on arrival, how it ages the earlier ones, and how many rows it stands for.

    A row of weight w stands for w rows in turn: it weighs (1 - decay^w) / (1 - decay), and ages
    the earlier ones by decay^w. Below 1 it stands for one light row, so that weights which add up
    to 1 still leave degrees of freedom.
    """
    if given == 1:
        return 1.0, decay, 1.0
    own, ageing = given, decay
    if decay < 1:
        own, ageing = -np.expm1(given * np.log(decay)) / (1 - decay), decay**given
    return own, ageing, max(1.0, own * (1 + decay) / (1 + ageing))


@kernel
def faded_weights(weights: Floats, decay: float) -> tuple[Floats, float, float]:
    """Each row's weight once the last has arrived; their concentration; and earlier rows' fade."""
    faded, repeats = np.empty(len(weights)), np.empty(len(weights))
    fade, total, concentration = 1.0, 0.0, 0.0
    for t in range(len(weights) - 1, -1, -1):
        own, ageing, repeats[t] = row_weight(weights[t], decay)
        faded[t] = own * fade
        fade, total = fade * ageing, total + faded[t]
    for t in range(len(weights)):
        concentration += (faded[t] / total) ** 2 / repeats[t]
    return faded, concentration, fade


@kernel
def center_rows(
    rows: Floats, codes: Ints, weights: Floats, decay: float, past: Means, residuals: Floats
) -> tuple[int, float, Means]:
    """Pool the rows' means with `past`, and write R such that the covariance becomes k C + R'R.

    Returns the number of rows in R, which is 0 if a cell is missing; k; and the pooled means.
    """
    old_weight, old_concentration, old_shares, old_means = past
    faded, concentration, fade = faded_weights(weights, decay)
    added = 0.0
    for t in range(len(faded)):
        added += faded[t]
    weight = old_weight * fade + added
    keep, share = old_weight * fade / weight, added / weight
    for t in range(len(faded)):
        faded[t] /= weight
    shares, means = np.zeros(len(old_shares)), np.zeros(old_means.shape)
    _center_classes(rows, codes, faded, shares, means, residuals)
    n_missing = 0
    for c in range(len(shares)):
        for i in range(rows.shape[1]):
            n_missing += means[1, c, i] != means[1, c, i]
    if n_missing:
        return 0, keep, past
    pooled, shifts = _pool_means(keep * old_shares, old_means, shares, means)
    n_used = len(rows)
    for c in range(len(shares)):
        if shares[c] > 0 and keep * old_shares[c] > 0:
            for i in range(rows.shape[1]):
                residuals[n_used, i] = shifts[c, i]
            n_used += 1
        shares[c] += keep * old_shares[c]
    concentration = keep * keep * old_concentration + share * share * concentration
    return n_used, keep, (weight, concentration, shares, pooled)


@kernel
def _center_classes(
    rows: Floats, codes: Ints, weights: Floats, shares: Floats, means: Floats, residuals: Floats
) -> None:
    """Welford's update of class c, whose residuals r add up to the scatter as sum r r':

        g = w / (s_c + w);  e = x - m_c;  r = sqrt(s_c g) e;  m_c += g e;  s_c += w

    The first part of a mean is its class's newest row, so identical rows leave exactly zero.
    The caller must keep `means` and `residuals` alive.
    """
    rows, means, residuals = borrowed((rows, means, residuals))
    d, is_started = rows.shape[1], np.zeros(len(shares), np.bool_)
    for t in range(len(rows) - 1, -1, -1):
        if not is_started[codes[t]]:
            is_started[codes[t]] = True
            for i in range(d):
                means[0, codes[t], i] = rows[t, i]
    for t in range(len(rows)):
        c, weight = codes[t], weights[t]
        gain = weight / (shares[c] + weight) if weight > 0 else 0.0
        root = np.sqrt(shares[c] * gain)
        shares[c] += weight
        x, origin, offset, residual = rows[t], means[0, c], means[1, c], residuals[t]
        for i in range(d):
            error = _rounded(x[i] - origin[i]) - offset[i]
            offset[i] += gain * error
            residual[i] = root * error


@kernel
def _pool_means(
    weights: Floats, means: Floats, other_weights: Floats, other_means: Floats
) -> tuple[Floats, Floats]:
    """Chan's formula for each class: its pooled mean, and the row r that adds r r' to the scatter.

    g = b / (a + b);    m = m_a + g (m_b - m_a);    r = sqrt(a g) (m_b - m_a)
    """
    pooled, shifts = np.empty(means.shape), np.empty(means.shape[1:])
    for c in range(len(weights)):
        gain = other_weights[c] / (weights[c] + other_weights[c]) if other_weights[c] > 0 else 0.0
        root = np.sqrt(weights[c] * gain)
        # Stepping from the nearer end returns it exactly when the other has no weight.
        near, step = (other_means, gain - 1) if gain > 0.5 else (means, gain)
        for i in range(means.shape[2]):
            shift = _rounded(other_means[0, c, i] - means[0, c, i])
            shift += _rounded(other_means[1, c, i] - means[1, c, i])
            small = _rounded(near[1, c, i] + step * shift)
            pooled[0, c, i] = large = _rounded(near[0, c, i] + small)
            pooled[1, c, i] = small - _rounded(large - near[0, c, i])
            shifts[c, i] = root * shift
    return pooled, shifts


@kernel
def _rounded(value: float) -> float:
    """`value`, behind a test that keeps the compiler from regrouping a sum across it."""
    return -1e300 if value < -1e300 else value
