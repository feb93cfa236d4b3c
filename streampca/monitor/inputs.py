"""Predict the watched sensors from the inputs, such as load and weather.

The prediction is a robust ridge regression. Its features are each input, two EWMAs of it for
thermal lag, hinge functions of it for curves, and products of pairs. A sensor's own past is no
feature, because that would follow a slow fault.
"""

from typing import NamedTuple, Self

import numpy as np

from streampca.core.arrays import Floats, Ints, padded
from streampca.core.jit import kernel
from streampca.core.linalg import add_scaled, dot
from streampca.monitor.charts import SLOW
from streampca.monitor.gaussian import FAR, count_missing, fill, inverse
from streampca.monitor.residuals import FARTHEST, clip
from streampca.monitor.sensors import LEAST_VALUES, folds_of, mean_and_scale
from streampca.monitor.tables import Flags

PLAIN, _, SINE = range(3)
_TURNS = range(1, 3)  # an angle enters as its cosine and its sine
# The knots at the ends bend nothing until a lesson brings rows from beyond them.
KNOTS = np.linspace(0, 1, 6)
_LAG = 0.25  # the weight of the newest row in the quicker EWMA
_RIDGE = 1e-3  # for each row
_CAUTION = 3.0  # how much the limits widen for each standard deviation of doubt


class Curves(NamedTuple):
    """What `predict` needs, for q inputs, f features and d sensors."""

    columns: Ints  # (q, 2) the column that each input is read from, and its kind
    units: Floats  # (2, q) mean and standard deviation
    knots: Floats  # (6, q) standardised, as are the next two
    ranges: Floats  # (2, q) the lowest and the highest value learned
    precision: Floats  # (2q, 2q) of the inputs and their quick EWMAs, to fill a missing input
    coefficients: Floats  # (f, d)
    doubts: Floats  # (q + 1, d) the variance that losing one input adds, or several, over the noise


def count_features(q: int) -> int:
    return 1 + (3 + len(KNOTS)) * q + q * (q - 1) // 2


def new_lags(q: int) -> Floats:
    """For each input: its two EWMAs, the doubt about it, and how far it is outside its range."""
    return np.vstack([np.full((2, q), np.nan), np.zeros((2, q))])


@kernel
def _features(curves: Curves, lags: Floats, row: Floats, out: Floats) -> int:
    """Write a row's features and move `lags` on. Returns the number of missing inputs."""
    q = len(curves.columns)
    u, n_missing = np.empty(2 * q), 0
    for i in range(q):
        x, kind = row[curves.columns[i, 0]], curves.columns[i, 1]
        x = x if kind == PLAIN else np.cos(np.radians(x - 90 * (kind == SINE)))
        u[i], u[q + i] = clip((x - curves.units[0, i]) / curves.units[1, i], FARTHEST), lags[0, i]
        lags[3, i] = np.fmax(max(curves.ranges[0, i] - u[i], u[i] - curves.ranges[1, i]), 0.0)
        u[i] = u[i] if lags[3, i] < 2 * FAR else np.nan  # a spike must not linger in the EWMAs
        lags[2, i] += _LAG * (np.isnan(u[i]) - lags[2, i])
        n_missing += np.isnan(x)
    if count_missing(u[:q]):
        fill(curves.precision, u)
    out[0], f = 1.0, 1
    for i in range(q):
        held = min(max(u[i], curves.ranges[0, i]), curves.ranges[1, i])
        x = u[i] if lags[3, i] else held  # or a filled value could run away with its own EWMA
        for a, weight in enumerate((_LAG, SLOW)):
            lags[a, i] = x if np.isnan(lags[a, i]) else lags[a, i] + weight * (x - lags[a, i])
        out[f], out[f + q], out[f + 2 * q], f = x, lags[0, i], lags[1, i], f + 1
        u[i] = held  # beyond the range, the curves go on straight
    f += 2 * q
    for i in range(q):
        out[f], f = max(curves.knots[0, i] - u[i], 0.0), f + 1
        for a in range(1, len(curves.knots)):
            out[f], f = max(u[i] - curves.knots[a, i], 0.0), f + 1
        for other in range(i):
            out[f], f = u[i] * u[other], f + 1
    return n_missing


@kernel
def predict(curves: Curves, lags: Floats, row: Floats, effects: Floats) -> bool:
    """Write each sensor's prediction, and a trust from 0 to 1 by which its limits are divided.

    Returns whether an input is outside the range that was learned.
    """
    features, q = np.empty(len(curves.coefficients)), len(curves.columns)
    n_missing, beyond = _features(curves, lags, row, features), lags[3].sum()
    effects[:2] = 0.0
    for f in range(len(features)):
        add_scaled(effects[0], features[f], curves.coefficients[f])
    for i in range(q):
        is_missing = np.isnan(row[curves.columns[i, 0]])
        # The error from a lasting gap is slow, so the charts would not average it away.
        doubt = is_missing * lags[2, i] + _CAUTION**2 * lags[2, i] ** 4
        add_scaled(effects[1], doubt, curves.doubts[q if is_missing and n_missing > 1 else i])
    for j in range(len(row)):
        share = min(curves.doubts[q, j], 1.0)  # a sensor that no input explains loses nothing
        effects[1, j] = 1 / (np.sqrt(1 + effects[1, j]) + _CAUTION * beyond * share)
    return beyond > 0


@kernel
def _design(curves: Curves, lags: Floats, rows: Floats) -> tuple[Floats, Floats]:
    """Each row's features; and how many inputs it lacks, or -1 if one is out of its range."""
    features, gaps = np.empty((len(rows), len(curves.coefficients))), np.empty(len(rows))
    for t in range(len(rows)):
        gaps[t] = _features(curves, lags, rows[t], features[t])
        gaps[t] = -1 if dot(lags[3], lags[3]) and not gaps[t] else gaps[t]
    return features, gaps


class Regression:
    """The curves, and the Gram matrix of their features, with which a lesson extends them."""

    def __init__(self, curves: Curves, gram: Floats) -> None:
        self.curves, self.gram = curves, gram

    @classmethod
    def of(cls, rows: Floats, inputs: Flags, angles: Flags) -> Self:
        """For those inputs that have values in these rows. It predicts 0 until `fit` is called."""
        kinds = [(j, k) for j in np.flatnonzero(inputs) for k in (_TURNS if angles[j] else [PLAIN])]
        columns = np.array(kinds, np.int64).reshape(-1, 2)
        values = _values(rows, columns)
        is_known = np.isfinite(values).sum(axis=0) >= LEAST_VALUES
        columns, values, q = columns[is_known], values[:, is_known], int(is_known.sum())
        units = np.array([mean_and_scale(x) for x in values.T]).reshape(q, 2).T
        is_steady = units[1] <= 1e-12 * np.abs(units[0]) + 1e-300  # it has no range to speak of
        units[1] = np.where(is_steady, np.abs(units[0]) / 10 + (units[0] == 0), units[1])
        z = (values - units[0]) / units[1]
        knots = np.nanquantile(z, KNOTS, axis=0) if q else np.empty((len(KNOTS), 0))
        f, d = count_features(q), rows.shape[1]
        parts = (knots[[0, -1]], np.eye(2 * q), np.zeros((f, d)), np.zeros((q + 1, d)))
        curves = Curves._make(map(np.ascontiguousarray, (columns, units, knots, *parts)))
        if q:
            quick = _design(curves, new_lags(q), rows)[0][:, 1 + q : 1 + 2 * q]
            pairs = np.hstack([z[1:], quick[:-1]])
            seen = np.isfinite(pairs).all(axis=1)
            pairs = pairs[seen] if seen.sum() > 10 * q else np.nan_to_num(pairs)
            ridge = np.diag(np.repeat([_RIDGE, SLOW], q))  # a long gap then tends to the mean
            curves.precision[:] = inverse(pairs.T @ pairs / len(pairs) + ridge)
        return cls(curves, np.zeros((f, f)))

    def design(self, rows: Floats, lags: Floats | None = None) -> tuple[Floats, Floats]:
        lags = new_lags(len(self.curves.columns)) if lags is None else lags
        return _design(self.curves, lags, np.ascontiguousarray(rows))

    def residuals(self, rows: Floats, lags: Floats | None = None) -> Floats:
        """Consecutive rows, less what their inputs explain."""
        if not len(self.curves.columns):
            return rows
        return rows - self.design(rows, lags)[0] @ self.curves.coefficients

    def fit(self, rows: Floats, targets: Flags) -> Floats:
        """Regress these sensors. Returns the rows, with their residuals out of sample.

        Residuals are NaN where an input was missing, and where they are far beyond the rest: a
        machine that stood still in full sun for a part of the warm-up is not learned as normal.
        """
        curves, result, q = self.curves, rows.copy(), len(self.curves.columns)
        if not q:
            return result
        features, gaps = self.design(rows)
        is_whole = gaps <= np.quantile(gaps, 0.2).clip(0)
        if not self.gram.any():
            self.gram = features.T @ features + _penalty(features)
        for j in np.flatnonzero(targets):
            seen = np.isfinite(rows[:, j]) & is_whole
            if seen.sum() < LEAST_VALUES or not np.ptp(rows[seen, j]):
                continue
            mean, scale = mean_and_scale(rows[seen, j])
            slopes, errors = _robust_fit(features[seen], (rows[seen, j] - mean) / scale, 1 + q)
            curves.coefficients[:, j] = scale * slopes
            result[:, j] = np.nan
            result[seen, j] = mean + scale * errors
        noise = np.array([mean_and_scale(x)[1] for x in result[:, targets].T])
        for i in range(q + 1):
            without = rows.copy()
            without[:, curves.columns[:, 0] if i == q else curves.columns[i, 0]] = np.nan
            changes = (self.design(without)[0] - features) @ curves.coefficients[:, targets]
            curves.doubts[i, targets] = ((changes / noise).clip(-1e3, 1e3) ** 2).mean(axis=0)
        if (np.ptp(curves.knots, axis=0) < 1e-9).any():  # a steady input's effect is unknown
            curves.doubts[q] = curves.doubts[q].clip(1)
        return result

    def extend(self, rows: Floats, chosen: Flags, origins: Floats) -> None:
        """Learn from those chosen rows whose inputs are outside the learned range."""
        curves = self.curves
        if not len(curves.columns) or not (beyond := chosen & (self.design(rows)[1] < 0)).any():
            return
        z = (_values(rows[beyond], curves.columns) - curves.units[0]) / curves.units[1]
        low, high = np.sort(z, axis=0)[[min(2, len(z) - 1), max(len(z) - 3, 0)]]  # less spikes
        curves.ranges[:] = np.minimum(curves.ranges[0], low), np.maximum(curves.ranges[1], high)
        features, gaps = self.design(rows)
        features, rows = features[beyond & (gaps == 0)], rows[beyond & (gaps == 0)]
        errors = np.nan_to_num(rows - features @ curves.coefficients - origins)
        self.gram += features.T @ features
        steps = np.linalg.solve(self.gram, features.T @ errors)
        curves.coefficients[:] += steps * curves.coefficients.any(axis=0)

    def widen(self, n_features: int) -> None:
        wider = (padded(part, (len(part), n_features)) for part in self.curves[-2:])
        self.curves = Curves._make([*self.curves[:-2], *wider])


def _values(rows: Floats, columns: Ints) -> Floats:
    values = rows[:, columns[:, 0]]
    turned = np.cos(np.radians(values - 90 * (columns[:, 1] == SINE)))
    return np.where(columns[:, 1] == PLAIN, values, turned)


def _penalty(features: Floats) -> Floats:
    """With few rows for the features, as for a lab value, the ridge is much stronger."""
    n, f = features.shape
    return np.diag(np.r_[1e-9, np.full(f - 1, _RIDGE * n + (f / n) ** 2)])


def _robust_fit(features: Floats, y: Floats, n_linear: int) -> tuple[Floats, Floats]:
    """Tukey's biweight regression. Returns its coefficients, and residuals from five folds.

    It starts from the straight line, through some stretch of the rows, that fits most rows best.
    """

    def solved(rows: Floats, values: Floats, weights: Floats) -> Floats:
        weighted = rows.T * weights
        return np.linalg.solve(weighted @ rows + _penalty(rows), weighted @ values)

    n, linear = len(y), features[:, :n_linear]
    length = max(n // 25, 5 * n_linear)
    stretches = [np.s_[:], *(np.s_[t : t + length] for t in range(0, n - length, length // 2))]
    starts = [y - linear @ solved(linear[s], y[s], np.ones(n)[s]) for s in stretches]
    errors = min(starts, key=lambda each: np.quantile(np.abs(each), 0.75))
    for _ in range(10):
        cut = max(2 * FAR * np.quantile(np.abs(errors), 0.75), 0.2)
        weights = np.maximum(1 - (errors / cut) ** 2, 0.0) ** 2
        slopes = solved(features, y, weights)
        errors = y - features @ slopes
    folds = folds_of(n)
    for fold in np.unique(folds):
        held = folds == fold
        errors[held] = y[held] - features[held] @ solved(features, y, weights * ~held)
    return slopes, np.where(weights > 0, errors, np.nan)
