"""A copy of a summary that takes in one row at a time, for a model that is read as it learns.

A state adds rows in blocks, and a summary of an unfinished block takes a trip through Python. This
copy is instead kept up to date by a kernel, whether rows are forgotten, leave a window or have
missing cells. The copy that serves reads is made afresh from the state after every block.
"""

import numpy as np

from streampca.core.arrays import TINY, Floats, Ints
from streampca.core.jit import LazyRowKernel, inlined_kernel, kernel
from streampca.core.linalg import dot
from streampca.core.record import Fields, Record
from streampca.scatter.covariance.filling import filling_ridge, invert_block
from streampca.scatter.covariance.matrix import Covariance
from streampca.scatter.covariance.padded import PANEL_ROWS, add_product, invert, padded_rows
from streampca.scatter.covariance.summary import Block, Observed, Summary, row_weight

# The rows of `table`. Cells are kept as (x - origin) / unit, which has variance 1 at first.
_ORIGIN, _UNIT, _INVERSE_UNIT, _FIRST_WEIGHT, _COVERAGE, _MEAN, _VARIANCE, _RIDGE, NEWEST = range(9)
CLASS_MEANS = 9
_TABLE_FIELDS = (
    *("origin", "unit", "inverse_unit", "first_weight", "coverage", "mean", "variance", "ridge"),
    "newest_residual",
)
# The cells of `totals`. _FADE is how far the first rows have faded, _KEPT the share of the weight
# that is in rows which the precision matrix knows, and _COUNT the number of rows remembered.
_WEIGHT, _CONCENTRATION, _FADE, _KEPT, _N_ADDED, _N_REMOVED, _IS_GAPPY, _COUNT, _IS_SPOILT = range(
    9
)
# The rows of `features`. The first three are what `SubspaceModel._republish` takes.
MEAN, SCALE, DIAGONAL, FACTOR, OFFSET, VARIANCE = range(6)
_DONE, _NEEDS_PRECISION, _SPOILT = range(3)
_NOT_LEAVING = np.empty(0)
_LEAST_KEPT, _FEWEST_ROWS_A_PRECISION = 0.7, 32
_LEAST_VARIANCE = 1e-6  # of the first: what is left of more would be mostly rounding error
# A row with missing cells is filled again as it leaves a window, and not quite as it was at first.
_MOST_REFILLED = 0.1  # of the rows


class RunningMoments:
    """Follows the rows in a model's inbox.

    Attributes:
        matrix: (d, d), the covariance within classes, in the units of `table`.
        cells: The same, as `padded_rows`. `matrix` is a view of it.
        table: (9 + L, d), each feature's moments over its observed cells, then the class means.
        shares: (L,), each class's share of the weight.
        departures: For a window, `WindowState.departures` of a whole inbox.
    """

    departures: tuple[int, Block, Floats] | None = None

    def __init__(self, summary: Summary, decay: float, n_added: int, count: float) -> None:
        """Start from a summary of `count` rows, the inbox's first `n_added` among them."""
        marginals = summary.marginals()
        origin, unit, inverse_unit = marginals.standardization()
        self.table = np.zeros((CLASS_MEANS + len(summary.shares), len(origin)))
        self.table[:_MEAN] = origin, unit, inverse_unit, marginals.coverage, marginals.coverage
        self.table[_FIRST_WEIGHT] *= summary.weight
        self.table[_MEAN] = ((marginals.mean[0] - origin) + marginals.mean[1]) * inverse_unit
        self.table[_VARIANCE] = inverse_unit > 0
        means = ((summary.means[0] - origin) + summary.means[1]) * (summary.shares[:, None] > 0)
        self.table[CLASS_MEANS:] = means * inverse_unit
        self._hold(summary.within.to_array() * inverse_unit * inverse_unit[:, None])
        self.shares, self._decay = summary.shares.copy(), decay
        is_gappy = summary.observed is not None
        self.totals = np.array(
            [summary.weight, summary.concentration, 1, 1, n_added, 0, is_gappy, count, 0]
        )
        self._precision: Floats | None = None
        self._precision_at = 0

    @property
    def weight(self) -> float:
        return self.totals.item(_WEIGHT)

    @property
    def concentration(self) -> float:
        return self.totals.item(_CONCENTRATION)

    @property
    def count(self) -> float:
        return max(self.totals.item(_COUNT), 0.0)

    def catch_up(self, rows: Floats, codes: Ints, weights: Floats, n_rows: int) -> bool:
        """Take in the inbox up to `n_rows`. False if a fresh copy is needed to do them justice."""
        if self._precision is not None and self.totals[_KEPT] < _LEAST_KEPT:
            fewest = max(_FEWEST_ROWS_A_PRECISION, len(self.matrix) // 2)
            self._precision = None if n_rows >= self._precision_at + fewest else self._precision
        if not self._absorbed(rows, codes, weights, _NOT_LEAVING, n_rows):
            return False
        if self.departures is None:
            return True
        n_free, leaving, fades = self.departures
        if self.totals[_IS_GAPPY] and (n_rows - n_free) * self.concentration > _MOST_REFILLED:
            return False
        return n_rows <= n_free or self._absorbed(*leaving, fades, n_rows - n_free)

    def features(self, center: bool, standardize: bool, is_unbiased: bool) -> Floats:
        """(6, d): what a model publishes of each feature, and how to turn `matrix` to its units.

        The model's covariance is diag(FACTOR) matrix diag(FACTOR) + OFFSET' OFFSET.
        """
        features = np.empty((6, len(self.matrix)))
        _describe.call(
            self.cells, self.table, self.totals, center, standardize, is_unbiased, features
        )
        return features

    def summary(self, pairs: Floats | None) -> Summary:
        """These moments in the data's units, given `Observed.pairs`."""
        origin, unit, _, _, coverage, mean, variance = self.table[:_RIDGE]
        offsets = self.table[CLASS_MEANS:] * unit
        means = np.array([np.broadcast_to(origin, offsets.shape), offsets])
        within = Covariance(offsets[:0], np.zeros(len(unit)), self.matrix * unit * unit[:, None])
        observed = Observed(
            coverage, np.array([origin, mean * unit]), variance * unit * unit, pairs
        )
        return Summary(self.weight, self.concentration, self.shares, means, within, observed)

    def record(self) -> Record | None:
        if self.totals[_IS_SPOILT]:
            return None
        weight, concentration, fade, kept, n_added, n_removed, is_gappy, count, _ = (
            self.totals.tolist()
        )
        return dict(zip(_TABLE_FIELDS, self.table, strict=False)) | {
            "class_means": self.table[CLASS_MEANS:],
            "class_shares": self.shares,
            "within": self.matrix,
            "weight": weight,
            "concentration": concentration,
            "count": max(count, 0.0),
            "fade": fade,
            "n_added": int(n_added),
            "n_removed": int(n_removed),
            "has_gaps": bool(is_gappy),
            "precision": self._precision,
            "precision_share": kept,
            "precision_at": self._precision_at,
        }

    @classmethod
    def restored(
        cls, saved: Fields, decay: float, n_classes: int, width: int, n_waiting: int
    ) -> "RunningMoments":
        self = cls.__new__(cls)
        features = [saved.floats(name, (width,)) for name in _TABLE_FIELDS]
        self.table = np.vstack([*features, saved.floats("class_means", (n_classes, width))])
        self.shares, self._decay = saved.floats("class_shares", (n_classes,), 0), decay
        self._hold(saved.floats("within", (width, width)))
        numbers = [saved.number("weight", 0), saved.number("concentration", TINY)]
        numbers += [saved.number(name, 0) for name in ("fade", "precision_share")]
        numbers += [saved.integer(name, 0, n_waiting) for name in ("n_added", "n_removed")]
        self.totals = np.array([*numbers, saved.flag("has_gaps"), saved.number("count", 0), 0])
        has_precision = saved.has("precision")
        self._precision = saved.floats("precision", (width, width)) if has_precision else None
        self._precision_at = saved.integer("precision_at", 0, n_waiting)
        return self

    def _hold(self, matrix: Floats) -> None:
        d = len(matrix)
        self.cells, self._residuals = padded_rows(d, d), padded_rows(PANEL_ROWS, d)
        self._columns = np.zeros((len(self.cells), PANEL_ROWS))  # the residuals, transposed
        self.matrix = self.cells[:d, :d]
        self.matrix[:] = matrix
        self.n_varying = int(np.count_nonzero(self.table[_INVERSE_UNIT]))

    def _absorbed(
        self, rows: Floats, codes: Ints, weights: Floats, fades: Floats, end: int
    ) -> bool:
        outcome = (_absorb_complete if self._precision is None else _absorb_gappy).call(
            rows, codes, weights, fades, end, self._decay,
            self.table, self.shares, self.totals,
            self.cells, self._residuals, self._columns, self._precision,
        )  # fmt: skip
        if outcome != _NEEDS_PRECISION:
            return outcome == _DONE
        # As in a block's expectation step, the ridge is a share of each feature's variance.
        variances = np.maximum(self.table[_VARIANCE], self.matrix.diagonal())
        variances[variances <= 0] = 1.0
        ridge = filling_ridge(len(variances), 1 / self.concentration)
        self.table[_RIDGE] = ridge * variances
        self.totals[_KEPT], self._precision_at = 1.0, int(self.totals[_N_ADDED])
        self._precision = invert(self.cells, variances, ridge)
        return self._absorbed(rows, codes, weights, fades, end)


def _absorb(
    rows: Floats,
    codes: Ints,
    weights: Floats,
    fades: Floats,
    end: int,
    decay: float,
    table: Floats,
    shares: Floats,
    totals: Floats,
    matrix: Floats,
    residuals: Floats,
    columns: Floats,
    precision: Floats | None,
) -> int:
    """Welford's update for a row of class c whose weight is the share g of the new total:

        e = x - m_c;    s_c' = (1 - g) s_c + g;    m_c += (g / s_c') e
        C = (1 - g) (C + (s_c g / s_c') e'e)

    With `fades`, the rows leave instead, and g is negative.
    """
    d, place = table.shape[1], _N_REMOVED if len(fades) else _N_ADDED
    start, sign = int(totals[place]), -1.0 if len(fades) else 1.0
    if precision is None:
        for t in range(start, end):
            if 0 < _count_missing(rows[t]) < d and weights[t] > 0:
                return _NEEDS_PRECISION
    if totals[_IS_SPOILT]:
        return _SPOILT
    totals[_IS_SPOILT] = 1
    n_grouped, kept = 0 * start, 1.0  # with a plain 0, its callees would be compiled twice
    for t in range(start, end):
        n_missing, c = _count_missing(rows[t]), codes[t]
        if n_missing == d or weights[t] == 0:
            continue
        own, ageing, repeats = row_weight(weights[t], decay)
        if len(fades):
            own, ageing = -own * fades[t] * totals[_FADE], 1.0
        weight = totals[_WEIGHT] * ageing + own
        gain, error = own / weight, residuals[n_grouped, :d]
        share = (1 - gain) * shares[c] + gain
        totals[_IS_GAPPY] = 1.0 if n_missing else totals[_IS_GAPPY]
        is_sound = weight > 0 and 0.01 < 1 - gain < 100 and (shares[c] > 0 or n_missing == 0)
        if not (
            is_sound and _add_marginals(rows[t], gain, weight, totals[_IS_GAPPY] > 0, table, error)
        ):
            return _SPOILT
        mean = table[CLASS_MEANS + c]
        for i in range(d):
            error[i] -= mean[i]
        kept *= 1 - gain
        if precision is not None and n_missing:
            _fill(error, precision, table[_RIDGE], gain / kept, matrix)
        is_left = share > 1e-9 * abs(gain)  # else the last of its class has left the window
        step = gain / share if is_left else 0.0
        root = np.sqrt(abs((1 - gain) * shares[c] * step / kept))
        for i in range(d):
            mean[i] += step * error[i]
            error[i] *= root
        for other in range(len(shares)):
            shares[other] *= 1 - gain
        shares[c] = share if is_left else 0.0
        concentration = (1 - gain) ** 2 * totals[_CONCENTRATION] + sign * gain * gain / repeats
        totals[_WEIGHT], totals[_CONCENTRATION] = weight, max(concentration, 1e-300)
        totals[_COUNT] = totals[_COUNT] * ageing + (-fades[t] * totals[_FADE] if len(fades) else 1)
        totals[_FADE] *= ageing
        totals[_KEPT] *= min(1 - gain, 1.0)
        n_grouped += 1
        if n_grouped == PANEL_ROWS:
            _add_group(residuals, n_grouped, sign, kept, columns, matrix)
            n_grouped, kept = 0 * start, 1.0
    if n_grouped:
        _add_group(residuals, n_grouped, sign, kept, columns, matrix)
        for i in range(0 if len(fades) else d):
            table[NEWEST, i] = residuals[n_grouped - 1, i]
    totals[place], totals[_IS_SPOILT] = max(start, end), 0
    return _DONE


# Complete rows need not wait for the code that fills cells to be compiled.
_absorb_complete, _absorb_gappy = LazyRowKernel(_absorb), LazyRowKernel(_absorb)


@inlined_kernel
def _count_missing(x: Floats) -> int:
    count = 0
    for i in range(len(x)):
        count += x[i] != x[i]
    return count


@kernel
def _add_marginals(
    x: Floats, gain: float, weight: float, is_gappy: bool, table: Floats, cells: Floats
) -> bool:
    """Put the row in `cells`, in the table's units, and add it to each feature's own moments.

    False if those units no longer suit a feature. With missing cells, also if a feature has doubled
    its weight or its variance: then a block's expectation-maximisation knows much better.
    """
    n_unsuited = n_doubled = 0
    for i in range(len(x)):
        is_seen, deviation = x[i] == x[i], x[i] - table[_ORIGIN, i]
        cells[i] = deviation * table[_INVERSE_UNIT, i]
        coverage = max((1 - gain) * table[_COVERAGE, i] + (gain if is_seen else 0.0), 0.0)
        step = gain / coverage if is_seen else 0.0
        error = cells[i] - table[_MEAN, i] if is_seen else 0.0
        before, added = table[_VARIANCE, i], step * error * error
        variance = (1 - step) * (before + added)
        table[_COVERAGE, i], table[_VARIANCE, i] = coverage, variance
        table[_MEAN, i] += step * error
        is_in_range = (variance > _LEAST_VARIANCE) & (variance < 1e100)
        is_constant = table[_INVERSE_UNIT, i] == 0
        n_unsuited += is_seen & (
            (deviation != 0) | (variance != 0) if is_constant else not is_in_range
        )
        most_weight = 2 * table[_FIRST_WEIGHT, i] + 4 * abs(gain) * weight
        n_doubled += (abs(added) > before) | (coverage * weight > most_weight)
    return n_unsuited == 0 and not (is_gappy and n_doubled)


@kernel
def _fill(error: Floats, precision: Floats, ridges: Floats, gain: float, matrix: Floats) -> None:
    """Fill a centred row as `fill_exactly` does, and add gain times its uncertainty to `matrix`."""
    cells, size = np.empty(len(error), np.int64), 0
    for i in range(len(error)):
        if error[i] != error[i]:
            cells[size], error[i], size = i, 0.0, size + 1
    inverse = np.empty((size + 1, size))
    products = inverse[size]
    invert_block(precision, cells, size, inverse)
    for a in range(size):
        products[a] = dot(precision[cells[a]], error)
    for a in range(size):
        error[cells[a]] = -dot(inverse[a], products)
        inverse[a, a] -= ridges[cells[a]]
        for b in range(size):
            matrix[cells[a], cells[b]] += gain * inverse[a, b]


@kernel
def _add_group(
    rows: Floats, n_rows: int, sign: float, keep: float, columns: Floats, matrix: Floats
) -> None:
    """matrix = keep (matrix + sign rows' rows)."""
    for t in range(n_rows):
        for i in range(len(columns)):
            columns[i, t] = sign * keep * rows[t, i]
    add_product(columns, rows, n_rows, keep, matrix)


@LazyRowKernel
def _describe(
    matrix: Floats,
    table: Floats,
    totals: Floats,
    center: bool,
    standardize: bool,
    is_unbiased: bool,
    out: Floats,
) -> None:
    root = 1 / np.sqrt(max(1 - totals[_CONCENTRATION], 1e-15)) if is_unbiased else 1.0
    for i in range(table.shape[1]):
        unit, varies = table[_UNIT, i], table[_INVERSE_UNIT, i] > 0
        scale = unit * np.sqrt(table[_VARIANCE, i]) if standardize and varies else 1.0
        factor = root * unit / scale if varies else 0.0
        offset = 0.0 if center else (table[_ORIGIN, i] + unit * table[CLASS_MEANS, i]) / scale
        out[MEAN, i] = table[_ORIGIN, i] + unit * table[_MEAN, i] if center else 0.0
        out[SCALE, i], out[FACTOR, i], out[OFFSET, i] = scale, factor, offset
        out[DIAGONAL, i] = max(factor * matrix[i, i] * factor, 0.0) + offset * offset
        out[VARIANCE, i] = unit * table[_VARIANCE, i] * unit


@inlined_kernel
def class_offset(table: Floats, features: Floats, code: int, i: int) -> float:
    """A class's mean of feature i less the mean of all rows, in the units of `features`."""
    return (table[CLASS_MEANS + code, i] - table[_MEAN, i]) * features[FACTOR, i]
