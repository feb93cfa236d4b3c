"""The running mean and variance of each feature, with forgetting and missing cells."""

import numpy as np

from streampca.core.arrays import Floats, aligned_zeros, padded
from streampca.core.jit import kernel
from streampca.core.linalg import aligned_rows
from streampca.core.record import Fields, Record

# The rows of the table. The mean is ORIGIN + OFFSET: alone, a large mean would swallow small steps.
_WEIGHT, _ORIGIN, _OFFSET, _VARIANCE = range(4)
# The totals, over rows that had any cell: their count, weights and squared weights. Until a cell
# is missing, UNEVEN is 0: every feature's weight is then SUM, and the table's are not kept up.
_COUNT, _SUM, _SQUARES, _UNEVEN = range(4)
# The rows that `describe` fills. VARIANCE is the sample variance of (x - MEAN) / SCALE, and
# MEAN_SQUARE is that divided by the weight and not by n - 1.
MEAN, SCALE, VARIANCE, MEAN_SQUARE, WEIGHT, IS_CONSTANT, N_FEATURE_ROWS = range(7)
_TIDY_EVERY = 32
_LEAST_VARIANCE = 1e-290  # below this, arithmetic soon slows down on subnormal numbers
_RESOLUTION = 1e-16
NO_LIMITS = np.empty((3, 0))


def decay_factor(half_life: float | None) -> float:
    """What every older row's weight is multiplied by when a row arrives."""
    return 1.0 if half_life is None else 0.5 ** (1.0 / half_life)


def standard_scale(variance: Floats, mean: Floats) -> Floats:
    """Standard deviations, with 1 for a feature that is constant as far as floats can tell."""
    return np.sqrt(np.where(variance > (_RESOLUTION * mean) ** 2 + _LEAST_VARIANCE, variance, 1.0))


class Moments:
    """Weighted means and variances of the observed cells. A row with no cell counts for nothing."""

    def __init__(self, n_features: int, half_life: float | None) -> None:
        self.decay = decay_factor(half_life)
        self.table = aligned_zeros(4, n_features)
        self.totals = np.zeros(4)

    @property
    def weight(self) -> float:
        """The sum of the rows' weights, the newest weighing 1."""
        return self.totals.item(_SUM)

    @property
    def mean(self) -> Floats:
        return self.table[_ORIGIN] + self.table[_OFFSET]

    @property
    def variance(self) -> Floats:
        """Divided by the weight, as in scikit-learn's `StandardScaler`."""
        return self.table[_VARIANCE].copy()

    def update(self, rows: Floats) -> None:
        """Learn checked rows."""
        update_moments(rows, self.table, self.totals, self.decay, True, NO_LIMITS, True, 0)

    def features(self, center: bool, standardize: bool) -> Floats:
        """The table that `describe` fills, with a column for each feature."""
        result = np.empty((N_FEATURE_ROWS, self.table.shape[1]))
        describe(self.table, self.totals, center, standardize, result)
        return result

    def fade(self, factor: float) -> None:
        """Multiply the weight of every row so far by `factor`."""
        self.table[_WEIGHT] *= factor
        self.totals[_SUM] *= factor
        self.totals[_SQUARES] *= factor**2

    def record(self) -> Record:
        return {
            "n_rows": int(self.totals[_COUNT]),
            "weight": self.weight,
            "squared_weights": float(self.totals[_SQUARES]),
            "feature_weights": self.table[_WEIGHT] if self.totals[_UNEVEN] else None,
            "mean": self.table[[_ORIGIN, _OFFSET]],
            "variance": self.table[_VARIANCE],
        }

    def restore(self, saved: Fields) -> None:
        d = self.table.shape[1]
        self.totals[_COUNT] = saved.integer("n_rows")
        self.totals[_SUM] = saved.number("weight", 0)
        self.totals[_SQUARES] = saved.number("squared_weights", 0)
        if saved.has("feature_weights"):
            self.table[_WEIGHT] = saved.floats("feature_weights", (d,), 0)
            self.totals[_UNEVEN] = 1
        self.table[[_ORIGIN, _OFFSET]] = saved.floats("mean", (2, d))
        self.table[_VARIANCE] = saved.floats("variance", (d,), 0)

    def widen(self, n_features: int, past: float) -> None:
        old_width = self.table.shape[1]
        if not self.totals[_UNEVEN]:
            self.table[_WEIGHT], self.totals[_UNEVEN] = self.weight, 1
        self.table = padded(self.table, (4, n_features))
        self.table[_WEIGHT, old_width:] = 0.0 if np.isnan(past) else self.weight


@kernel
def update_moments(
    rows: Floats,
    table: Floats,
    totals: Floats,
    decay: float,
    center: bool,
    limits: Floats,
    gaps: bool,
    width: int,
) -> tuple[Floats, int, bool]:
    """Learn `rows`. Return those with any cell, prepared; how many were read; and if stopped.

    Prepared rows are padded with zeros up to `width`. With `center` they are centred, and scaled so
    that their outer products add up to the exact scatter. Learning stops after a row that takes a
    feature past one of its `limits` (3, d): its least and greatest variance and its greatest
    weight. Without `gaps`, reading ends before the first row that has only some of its cells.

    This is Welford's update, for each observed cell x:

    w = decay w + 1;  e = x - mean;  mean += e / w;  variance = (1 - 1/w) (variance + e^2 / w)

    A max with -1e305 changes no value. It stops the compiler from adding origin and offset first.
    """
    weight, origin, offset, variance = table[0], table[1], table[2], table[3]
    d = rows.shape[1]
    prepared = aligned_rows(len(rows), max(width, d), table)
    n_rows = n_missing = 0
    for t in range(len(rows)):  # one pass with no stores is the quickest way out of memory
        for i in range(d):
            n_missing += rows[t, i] != rows[t, i]
    for t in range(len(rows)):
        x, out = rows[t], prepared[n_rows]
        n_absent = 0
        for i in range(d if n_missing else 0):
            n_absent += x[i] != x[i]
        if n_absent == d:
            continue
        if n_absent and not gaps:
            return prepared[:n_rows], t, False
        if n_absent and not totals[_UNEVEN]:
            weight[:], totals[_UNEVEN] = totals[_SUM], 1
        totals[_COUNT] += 1
        totals[_SUM] = decay * totals[_SUM] + 1
        totals[_SQUARES] = decay * decay * totals[_SQUARES] + 1
        gain = np.sqrt(totals[_SUM] / (totals[_SUM] - 1)) if totals[_SUM] > 1 else 0.0
        if totals[_UNEVEN] or totals[_COUNT] == 1:
            for i in range(d):
                seen = x[i] == x[i]
                is_first = seen and weight[i] == 0
                origin[i] = x[i] if is_first else origin[i]
                offset[i] = 0.0 if is_first else offset[i]
                weight[i] = decay * weight[i] + (1.0 if seen else 0.0)
            for i in range(d):
                seen = x[i] == x[i]
                share = 1 / weight[i] if seen else 0.0
                e = max(x[i] - origin[i], -1e305) - offset[i] if seen else 0.0
                offset[i] += share * e
                variance[i] = (1 - share) * (variance[i] + share * e * e)
                out[i] = (1 - share) * gain * e if seen and center else x[i]
        else:
            share = 1 / totals[_SUM]
            for i in range(d):
                e = max(x[i] - origin[i], -1e305) - offset[i]
                offset[i] += share * e
                variance[i] = (1 - share) * (variance[i] + share * e * e)
                out[i] = (1 - share) * gain * e if center else x[i]
        for i in range(d, width):
            out[i] = 0.0
        if int(totals[_COUNT]) % _TIDY_EVERY == 0:
            _tidy(table)
        n_rows += 1
        n_beyond = 0
        for i in range(limits.shape[1]):
            least = (_RESOLUTION * (origin[i] + offset[i])) ** 2 + _LEAST_VARIANCE
            now = variance[i] if variance[i] > least else 0.0
            n_beyond += (now < limits[0, i]) | (now > limits[1, i]) | (weight[i] > limits[2, i])
        if n_beyond:
            return prepared[:n_rows], t + 1, True
    return prepared[:n_rows], len(rows), False


@kernel
def describe(
    table: Floats, totals: Floats, center: bool, standardize: bool, result: Floats
) -> float:
    """The mean is zero without centring, and the scale is one unless standardised.

    Returns what divides a scatter into a variance, which is infinite until there is one.
    """
    weight, is_uneven = totals[_SUM], totals[_UNEVEN] != 0
    divisor = weight - totals[_SQUARES] / weight if center and weight else weight
    divisor = divisor if divisor > 0 else np.inf
    for i in range(table.shape[1]):
        mean, variance = table[_ORIGIN, i] + table[_OFFSET, i], table[_VARIANCE, i]
        is_constant = variance <= (_RESOLUTION * mean) ** 2 + _LEAST_VARIANCE
        square = variance if center else variance + mean**2
        result[MEAN, i], result[SCALE, i] = mean if center else 0.0, 1.0
        if standardize and not is_constant:
            result[SCALE, i], square = np.sqrt(variance), square / variance
        result[MEAN_SQUARE, i], result[VARIANCE, i] = square, square * (weight / divisor)
        result[WEIGHT, i] = table[_WEIGHT, i] if is_uneven else weight
        result[IS_CONSTANT, i] = is_constant
    return divisor


@kernel
def _tidy(table: Floats) -> None:
    """Move the origin to the mean, and let what has faded away become exactly zero."""
    for i in range(table.shape[1]):
        origin, offset = table[_ORIGIN, i], table[_OFFSET, i]
        moved = max(origin + offset, -1e305)
        offset -= max(moved - origin, -1e305)
        faded = table[_VARIANCE, i] < _LEAST_VARIANCE
        table[_ORIGIN, i] = 0.0 if faded and moved**2 < _LEAST_VARIANCE else moved
        table[_OFFSET, i] = 0.0 if faded else offset
        if faded:
            table[_VARIANCE, i] = 0.0
        if table[_WEIGHT, i] < _RESOLUTION:
            table[_WEIGHT, i] = 0.0
