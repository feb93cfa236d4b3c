"""A copy of a summary that takes in one row at a time, for a model that is read as it learns.

A state adds rows in blocks, and a summary of an unfinished block takes a trip through Python. This
copy is instead kept up to date by a kernel, whether rows are forgotten, leave a window or have
missing cells. The copy that serves reads is made afresh from the state after every block.
"""

from typing import Any

import numpy as np

from streampca.core.arrays import TINY, Floats, Ints
from streampca.core.jit import LazyRowKernel, inlined_kernel, kernel
from streampca.core.linalg import ridge_share, vector_rows
from streampca.core.record import Fields, Record
from streampca.scatter.covariance.filling import (
    fill_by_loadings,
    fill_by_precision,
    filling_ridge,
    inverted,
    loadings_of,
)
from streampca.scatter.covariance.matrix import Covariance, column_squares
from streampca.scatter.covariance.padded import add_outer, padded_rows
from streampca.scatter.covariance.summary import Block, Observed, Summary, row_weight

# The rows of `table`, as they are saved. Cells are kept as (x - origin) / unit, which has variance
# 1 at first. WITHIN is the variance within classes, and NOISE what filling takes for noise.
_TABLE_FIELDS = (
    *("origin", "unit", "inverse_unit", "first_weight", "coverage", "mean", "variance"),
    *("within_variance", "noise", "leftover"),
)
_ORIGIN, UNIT, _INVERSE_UNIT, _FIRST_WEIGHT, _COVERAGE, _MEAN, _VARIANCE = range(7)
WITHIN, NOISE, LEFTOVER, CLASS_MEANS = range(7, 11)
# The cells of `totals`. _COUNT is the number of rows remembered, and _FADE how far the first ones
# have faded. _KEPT is the share of the weight in rows that cells are filled from, and N_NEW the
# number of rows since the last step. From LATEST_WEIGHTS on are the weights of the `latest` rows.
_TOTAL_FIELDS = (
    *("weight", "concentration", "count", "fade", "filling_share", "n_added", "n_removed"),
    *("filling_at", "has_gaps", "n_new"),
)
_WEIGHT, CONCENTRATION, _COUNT, _FADE, _KEPT, _N_ADDED, _N_REMOVED = range(7)
_FILLING_AT, _IS_GAPPY, N_NEW, _IS_SPOILT, N_LATEST, LATEST_WEIGHTS = range(7, 13)
# The rows of `features`. The first three are what `SubspaceModel._republish` takes.
MEAN, SCALE, DIAGONAL, FACTOR, OFFSET, VARIANCE = range(6)
_DONE, _NEEDS_FILLER, _NEEDS_ROOM, _SPOILT = range(4)
_NOT_LEAVING = np.empty(0)
MANY = 2**20  # new rows, for N_NEW: so many that a step does not look at them one by one
_LEAST_KEPT, _FEWEST_ROWS_A_FILLER = 0.7, 32
_LEAST_VARIANCE = 1e-6  # of the first: what is left of more would be mostly rounding error
# A row with missing cells is filled again as it leaves a window, and not quite as it was at first.
_MOST_REFILLED = 0.1  # of the rows
_NARROWEST = 448  # below this width, the whole matrix is as quick
_SPARE_DIRECTIONS = 12
# The last direction may have this share of the k-th one's variance. What is dropped then turns the
# first k by less than half as much as the rows between two steps do.
_MOST_DROPPED = 0.2


class RunningMoments:
    """Follows the rows in a model's inbox.

    Attributes:
        matrix: (d, d), the covariance within classes, in the units of `table`.
        cells: The same, as `padded_rows`. `matrix` is a view of it.
        table: Each feature's moments over its observed cells, then the class means.
        shares: (L,), each class's share of the weight.
        latest: Rows r that have lately added w r'r to the covariance. `totals` has each w.
        departures: For a window, `WindowState.departures` of a whole inbox.
    """

    departures: tuple[int, Block, Floats] | None = None
    has_gap = True  # False once the spectrum has proved too flat for `RunningDirections`
    _n_latest = 32  # so many stay in the cache while they are added to the matrix
    # What missing cells are filled from, once there are any.
    _precision: Floats | None = None
    _loadings: Floats | None = None

    def __init__(self, summary: Summary, decay: float, n_added: int, count: float) -> None:
        """Start from a summary of `count` rows, the inbox's first `n_added` among them."""
        marginals = summary.marginals()
        origin, unit, inverse_unit = marginals.standardization()
        table = self.table = np.zeros((CLASS_MEANS + len(summary.shares), d := len(origin)))
        table[:_MEAN] = origin, unit, inverse_unit, marginals.coverage, marginals.coverage
        table[_FIRST_WEIGHT] *= summary.weight
        table[_MEAN] = ((marginals.mean[0] - origin) + marginals.mean[1]) * inverse_unit
        table[_VARIANCE] = inverse_unit > 0
        table[WITHIN] = summary.within.diagonal() * inverse_unit * inverse_unit
        means = ((summary.means[0] - origin) + summary.means[1]) * (summary.shares[:, None] > 0)
        table[CLASS_MEANS:] = means * inverse_unit
        self.n_varying = int(np.count_nonzero(inverse_unit))
        self.shares, self._decay = summary.shares.copy(), decay
        self.totals = np.zeros(LATEST_WEIGHTS + self._n_latest)
        self.totals[:_N_REMOVED] = summary.weight, summary.concentration, count, 1, 1, n_added
        self.totals[_IS_GAPPY], self.totals[N_NEW] = summary.observed is not None, MANY
        # The second half is room for the same rows times their weights.
        self.latest, self._features = vector_rows(2 * self._n_latest, d), np.empty((6, d))
        self._hold(summary.within, inverse_unit)

    @property
    def weight(self) -> float:
        return self.totals.item(_WEIGHT)

    @property
    def concentration(self) -> float:
        return self.totals.item(CONCENTRATION)

    @property
    def count(self) -> float:
        return self.totals.item(_COUNT)

    def catch_up(self, rows: Floats, codes: Ints, weights: Floats, n_rows: int) -> bool:
        """Take in the inbox up to `n_rows`. False if a fresh copy is needed to do them justice."""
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

        The model's covariance is diag(FACTOR) matrix diag(FACTOR) + OFFSET' OFFSET. The next call
        overwrites the result.
        """
        _describe.call(self.table, self.totals, center, standardize, is_unbiased, self._features)
        return self._features

    def covariance(self) -> Covariance:
        """Within classes, in the units of `table`. It is good until the next `catch_up`."""
        return Covariance(self.matrix[:0], self.table[LEFTOVER], self.matrix)

    def summary(self, pairs: Floats | None) -> Summary:
        """These moments in the data's units, given `Observed.pairs`."""
        origin, unit, _, _, coverage, mean, variance = self.table[:WITHIN]
        offsets = self.table[CLASS_MEANS:] * unit
        means = np.array([np.broadcast_to(origin, offsets.shape), offsets])
        within = Covariance(offsets[:0], np.zeros(len(unit)), self.matrix * unit * unit[:, None])
        mean, variance = np.array([origin, mean * unit]), variance * unit * unit
        observed = Observed(coverage, mean, variance, pairs)
        return Summary(self.weight, self.concentration, self.shares, means, within, observed)

    def record(self) -> Record | None:
        if self.totals[_IS_SPOILT]:
            return None
        return {
            **dict(zip(_TABLE_FIELDS, self.table, strict=False)),
            **dict(zip(_TOTAL_FIELDS, self.totals.tolist(), strict=False)),
            "class_means": self.table[CLASS_MEANS:],
            "class_shares": self.shares,
            **self._covariance_record(),
        }

    def restore(self, saved: Fields) -> None:
        """Undo `record`, in moments of as many features and classes."""
        n_classes, d = len(self.shares), self.table.shape[1]
        self.table[:CLASS_MEANS] = [saved.floats(name, (d,)) for name in _TABLE_FIELDS]
        self.table[CLASS_MEANS:] = saved.floats("class_means", (n_classes, d))
        self.shares = saved.floats("class_shares", (n_classes,), 0)
        self.totals[:_IS_SPOILT] = [saved.number(name, 0) for name in _TOTAL_FIELDS]
        are_sound = self.concentration > 0 and self.totals[_N_ADDED:_IS_SPOILT].max() < 2**31
        saved.require(are_sound, "concentration", "and the numbers of rows must be in range")
        self.n_varying = int(np.count_nonzero(self.table[_INVERSE_UNIT]))
        self._restore_covariance(saved, d)

    def _hold(self, within: Covariance, inverse_unit: Floats) -> None:
        self._hold_matrix(within.to_array() * inverse_unit * inverse_unit[:, None])

    def _hold_matrix(self, matrix: Floats) -> None:
        self.cells = padded_rows(len(matrix), d := matrix.shape[1])
        self.matrix = self.cells[:d, :d]
        self.matrix[:] = matrix

    def _covariance_record(self) -> Record:
        return {"within": self.matrix, "precision": self._precision}

    def _restore_covariance(self, saved: Fields, width: int) -> None:
        self._hold_matrix(saved.floats("within", (width, width)))
        if saved.has("precision"):
            self._precision = saved.floats("precision", (width, width))

    def _absorbed(
        self, rows: Floats, codes: Ints, weights: Floats, fades: Floats, end: int
    ) -> bool:
        while outcome := _ABSORBERS[self._precision is None][self._loadings is None].call(
            rows, codes, weights, fades, end, self._decay, self.table, self.shares, self.totals,
            self.cells, self.latest, self._precision, self._loadings,
        ):  # fmt: skip
            self.totals[_IS_SPOILT] = 1  # and stays so after an interrupt
            if outcome == _NEEDS_FILLER:
                # As in a block's expectation step, the ridge is a share of each variance.
                variances = np.maximum(self.table[_VARIANCE], self.table[WITHIN])
                variances[variances <= 0] = 1.0
                self.totals[_KEPT], self.totals[_FILLING_AT] = 1.0, self.totals[_N_ADDED]
                self._prepare_filling(variances)
            elif outcome == _SPOILT or not self._made_room():
                return False
            self.totals[_IS_SPOILT] = 0
        return True

    def _prepare_filling(self, variances: Floats) -> None:
        self.table[NOISE] = filling_ridge(len(variances), 1 / self.concentration) * variances
        self._precision = inverted(self.matrix + np.diag(self.table[NOISE]))

    def _made_room(self) -> bool:
        """Free some of the `latest` rows, all of which the matrix has taken in."""
        self.totals[N_LATEST] = 0
        return True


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
    latest: Floats,
    precision: Floats | None,
    loadings: Floats | None,
) -> int:
    """Welford's update for a row of class c whose weight is the share g of the new total:

        e = x - m_c;    s_c' = (1 - g) s_c + g;    m_c += (g / s_c') e
        C = (1 - g) (C + (s_c g / s_c') e'e)

    With `fades`, the rows leave instead, and g is negative.
    """
    d, is_leaving, room = table.shape[1], len(fades) > 0, len(latest) // 2
    place, outcome, kept = _N_REMOVED if is_leaving else _N_ADDED, _DONE, 1.0
    if totals[_IS_SPOILT]:
        return _SPOILT
    first = n_latest = int(totals[N_LATEST]) * (is_leaving | (len(matrix) == 0))
    for t in range(int(totals[place]), end):
        x, c, n_missing = rows[t], codes[t], 0
        for i in range(d):
            n_missing += x[i] != x[i]
        if n_missing < d and weights[t] > 0:
            can_fill = precision is not None or loadings is not None
            age = totals[_N_ADDED] - totals[_FILLING_AT]
            is_old = (totals[_KEPT] < _LEAST_KEPT) & (age >= _FEWEST_ROWS_A_FILLER)
            if n_missing and (not can_fill or (is_old and 2 * age >= len(matrix))):
                outcome = _NEEDS_FILLER
                break
            if n_latest == room:
                outcome = _NEEDS_ROOM
                break
            own, ageing, repeats = row_weight(weights[t], decay)
            count = 1.0
            if is_leaving:
                count = -fades[t] * totals[_FADE]
                own, ageing, repeats = own * count, 1.0, -repeats
            weight = totals[_WEIGHT] * ageing + own
            gain, error = own / weight, latest[n_latest, :d]
            keep, share = 1 - gain, (1 - gain) * shares[c] + gain
            totals[_IS_GAPPY] = 1.0 if n_missing else totals[_IS_GAPPY]
            is_sound = (weight > 0) & (0.01 < keep < 100) & ((shares[c] > 0) | (n_missing == 0))
            if not is_sound or not _add_marginals(x, gain, weight, totals, table, c, error):
                totals[_IS_SPOILT] = 1
                return _SPOILT
            kept *= keep
            if precision is not None and n_missing:
                fill_by_precision(error, precision, table[NOISE], gain / kept, matrix)
            if loadings is not None and n_missing:
                totals[LATEST_WEIGHTS + n_latest] = gain / keep
                fill_by_loadings(
                    latest[n_latest : n_latest + 1], totals[LATEST_WEIGHTS + n_latest :], loadings,
                    table[NOISE], table[LEFTOVER], table[WITHIN],
                )  # fmt: skip
            is_left = share > 1e-9 * abs(gain)  # else the last of its class has left the window
            step = gain / share if is_left else 0.0
            added = keep * shares[c] * step
            for i in range(d):
                table[CLASS_MEANS + c, i] += step * error[i]
                table[WITHIN, i] = keep * table[WITHIN, i] + added * error[i] * error[i]
                table[LEFTOVER, i] *= keep
            for other in range(len(shares)):
                shares[other] *= keep
            for earlier in range(n_latest):
                totals[LATEST_WEIGHTS + earlier] *= keep
            shares[c], totals[LATEST_WEIGHTS + n_latest] = share if is_left else 0.0, added
            n_latest += 1
            concentration = keep * keep * totals[CONCENTRATION] + gain * gain / repeats
            totals[_WEIGHT], totals[CONCENTRATION] = weight, max(concentration, TINY)
            totals[_COUNT] = max(totals[_COUNT] * ageing + count, 0.0)
            totals[_FADE] *= ageing
            totals[_KEPT] *= 1.0 if is_leaving else keep
            totals[N_NEW] += 1
        totals[place] = t + 1
    totals[N_LATEST] = n_latest
    if len(matrix) and n_latest > first:
        for t in range(first, n_latest):
            for i in range(d):
                latest[room + t, i] = totals[LATEST_WEIGHTS + t] * latest[t, i]
        add_outer(latest[room + first :], latest[first:n_latest], kept, matrix, len(matrix))
        if precision is not None:  # filled cells have added their uncertainty to the matrix alone
            for i in range(d):
                table[WITHIN, i] = matrix[i, i]
    return outcome


# Each is compiled with only the filling that it uses.
_ABSORBERS = [[LazyRowKernel(_absorb) for _ in range(2)] for _ in range(2)]


@kernel
def _add_marginals(
    x: Floats, gain: float, weight: float, totals: Floats, table: Floats, code: int, error: Floats
) -> bool:
    """Add a row to each feature's own moments, and put it in `error`, less its class's mean.

    False if the table's units no longer suit a feature. With missing cells, also if a feature has
    doubled its weight or its variance: then a block's expectation-maximisation knows much better.
    """
    n_unsuited = n_doubled = 0
    for i in range(len(x)):
        is_seen, deviation = x[i] == x[i], x[i] - table[_ORIGIN, i]
        cell = deviation * table[_INVERSE_UNIT, i]
        error[i] = cell - table[CLASS_MEANS + code, i]
        coverage = max((1 - gain) * table[_COVERAGE, i] + (gain if is_seen else 0.0), 0.0)
        step = gain / coverage if is_seen else 0.0
        offset = cell - table[_MEAN, i] if is_seen else 0.0
        before, added = table[_VARIANCE, i], step * offset * offset
        variance = (1 - step) * (before + added)
        table[_COVERAGE, i], table[_VARIANCE, i] = coverage, variance
        table[_MEAN, i] += step * offset
        is_in_range = (variance > _LEAST_VARIANCE) & (variance < 1e100)
        is_constant = table[_INVERSE_UNIT, i] == 0
        n_unsuited += is_seen & (
            (deviation != 0) | (variance != 0) if is_constant else not is_in_range
        )
        most_weight = 2 * table[_FIRST_WEIGHT, i] + 4 * abs(gain) * weight
        n_doubled += (abs(added) > before) | (coverage * weight > most_weight)
    return n_unsuited == 0 and not (totals[_IS_GAPPY] and n_doubled)


@LazyRowKernel
def _describe(
    table: Floats, totals: Floats, center: bool, standardize: bool, is_unbiased: bool, out: Floats
) -> None:
    root = 1 / np.sqrt(max(1 - totals[CONCENTRATION], 1e-15)) if is_unbiased else 1.0
    for i in range(table.shape[1]):
        unit, varies = table[UNIT, i], table[_INVERSE_UNIT, i] > 0
        scale = unit * np.sqrt(table[_VARIANCE, i]) if standardize & varies else 1.0
        factor = root * unit / scale if varies else 0.0
        offset = 0.0 if center else (table[_ORIGIN, i] + unit * table[CLASS_MEANS, i]) / scale
        out[MEAN, i] = table[_ORIGIN, i] + unit * table[_MEAN, i] if center else 0.0
        out[SCALE, i], out[FACTOR, i], out[OFFSET, i] = scale, factor, offset
        out[DIAGONAL, i] = max(factor * table[WITHIN, i] * factor, 0.0) + offset * offset
        out[VARIANCE, i] = unit * table[_VARIANCE, i] * unit


@inlined_kernel
def class_offset(table: Floats, features: Floats, code: int, i: int) -> float:
    """A class's mean of feature i less the mean of all rows, in the units of `features`."""
    return (table[CLASS_MEANS + code, i] - table[_MEAN, i]) * features[FACTOR, i]


def may_suit(k: int, width: int) -> bool:
    """Whether k axes of rows so wide are stepped sooner from directions than from a matrix."""
    return k > 0 and width >= max(_NARROWEST, 8 * (k + _SPARE_DIRECTIONS))


class RunningDirections(RunningMoments):
    """The covariance is the sum of w r'r over the `latest` rows, plus diag(LEFTOVER).

    The first of those rows are its leading directions. New rows go after them until there are twice
    as many, and then all are merged into new directions. That suits the leading `k` axes only while
    they stand well above the rest, and a model with a ridge only while that does. `has_gap` tells.
    """

    def __init__(
        self, summary: Summary, decay: float, n_added: int, count: float, *options: Any
    ) -> None:
        """`options` are k, and the model's `standardize` and `ridge`."""
        self._k, self._standardize, self._ridge = options
        self._n_latest = 2 * (self._k + _SPARE_DIRECTIONS)
        super().__init__(summary, decay, n_added, count)

    def covariance(self) -> Covariance:
        if self._held()[1].min(initial=0.0) < 0:
            self._made_room()
        rows, weights = self._held()
        return Covariance(rows * np.sqrt(weights)[:, None], self.table[LEFTOVER])

    def _metric(self) -> Floats:
        """What turns a row to the model's units, in which the leading directions are chosen."""
        unit = self.table[UNIT]
        return np.ones(len(unit)) if self._standardize else unit / unit.max()

    def _hold(self, within: Covariance, inverse_unit: Floats) -> None:
        self._hold_matrix(np.empty((0, len(inverse_unit))))
        leading = within.truncated(self._n_latest // 2, inverse_unit * self._metric())
        self._keep(leading.rows * inverse_unit, np.ones(len(leading.rows)))

    def _made_room(self) -> bool:
        self._keep(*self._held())
        return self.has_gap

    def _held(self) -> tuple[Floats, Floats]:
        n_rows = int(self.totals[N_LATEST])
        return self.latest[:n_rows, : self.table.shape[1]], self.totals[LATEST_WEIGHTS:][:n_rows]

    def _keep(self, rows: Floats, weights: Floats) -> None:
        """Hold the leading directions of R' diag(weights) R. A row that has left weighs below 0."""
        scaled = rows * self._metric()
        squares, mixtures = np.linalg.eigh(scaled @ scaled.T)
        is_resolved = squares > 1e-14 * squares.max(initial=0.0)
        lengths, mixtures = np.sqrt(squares[is_resolved]), mixtures[:, is_resolved]
        variances, rotation = np.linalg.eigh(
            (mixtures * lengths).T * weights @ (mixtures * lengths)
        )
        variances, rotation = np.maximum(variances[::-1], 0.0), rotation[:, ::-1]
        rank = min(self._n_latest // 2, len(variances))
        directions = (mixtures / lengths @ rotation * np.sqrt(variances))[:, :rank].T @ rows
        self.has_gap = rank < self._n_latest // 2 or (
            variances[rank - 1] <= _MOST_DROPPED * self._least_that_counts(variances)
        )
        self.table[LEFTOVER] = np.maximum(self.table[WITHIN] - column_squares(directions), 0.0)
        self._put(directions, np.ones(rank))
        self.totals[N_NEW] = MANY

    def _least_that_counts(self, variances: Floats) -> float:
        if self._ridge is None:
            return variances[self._k - 1]
        return ridge_share(self._ridge, self.n_varying, 1 / self.concentration)

    def _put(self, rows: Floats, weights: Floats) -> None:
        self.totals[N_LATEST] = len(rows)
        for held, given in zip(self._held(), (rows, weights), strict=True):
            held[:] = given

    def _prepare_filling(self, variances: Floats) -> None:
        self._made_room()
        rows = self._held()[0]
        ridge = filling_ridge(len(rows), 1 / self.concentration) * variances
        self.table[NOISE] = self.table[LEFTOVER] + ridge
        self._loadings = loadings_of(rows, self.table[NOISE])

    def _covariance_record(self) -> Record:
        rows, weights = self._held()
        return {"directions": rows, "direction_weights": weights, "loadings": self._loadings}

    def _restore_covariance(self, saved: Fields, width: int) -> None:
        self._hold_matrix(np.empty((0, width)))
        rows = saved.floats("directions", (range(self._n_latest + 1), width))
        self._put(rows, saved.floats("direction_weights", (len(rows),)))
        if saved.has("loadings"):
            self._loadings = saved.floats("loadings", (None, None))
            n_directions, length = self._loadings.shape
            saved.require(length == width + n_directions, "loadings", "have the wrong shape")
