"""Predict the watched sensors from the inputs, such as load and weather.

The prediction is a robust ridge regression. Its features are each input, two EWMAs of it for
thermal lag, hinge functions of it for curves, and products of pairs. A sensor's own past is no
feature, because that would follow a slow fault.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import inner_kernel, kernel
from streampca.core.linalg import add_scaled
from streampca.monitor import schema
from streampca.monitor.charts import SLOW
from streampca.monitor.residuals import BAND, FAR, RIDGE, clip, fill, inverse
from streampca.monitor.rows import LEAST_VALUES, folds_of, mean_and_scale
from streampca.monitor.schema import FARTHEST, Curves, Flags, Stream, Table

_LAG = 0.25  # the weight of the newest row in the quicker EWMA


@kernel
def _features(curves: Curves, lags: Table, rows: Floats) -> tuple[Floats, Floats]:
    """Each row's features; and its count of missing inputs, and their way out of range."""
    q, u = len(lags), np.empty(2 * len(lags))
    out, faults = np.empty((len(rows), len(curves.gram))), np.zeros((len(rows), 2))
    for t in range(len(rows)):
        for i in range(q):
            own, lag, x = curves.inputs[i], lags[i], rows[t, curves.inputs[i]["column"]]
            x = np.cos(np.radians(x + 90 - 90 * own["turn"])) if own["turn"] else x
            x = clip((x - own["origin"]) / own["scale"], FARTHEST)
            lag["beyond"] = 0.0 if np.isnan(x) else max(own["low"] - x, x - own["high"], 0.0)
            u[i] = x if lag["beyond"] < 2 * FAR else np.nan  # a spike must not linger in the EWMAs
            u[q + i], lag["doubt"] = lag["quick"], (1 - _LAG) * lag["doubt"] + _LAG * np.isnan(u[i])
            faults[t, 0], faults[t, 1] = faults[t, 0] + np.isnan(x), faults[t, 1] + lag["beyond"]
        fill(curves.precision, u)
        out[t, 0], f = 1.0, 1 + 3 * q
        for i in range(q):
            lag, held = lags[i], min(max(u[i], curves.inputs[i]["low"]), curves.inputs[i]["high"])
            x = u[i] if lag["beyond"] else held  # or a filled value could run away with its EWMA
            if np.isnan(lag["quick"] + lag["slow"]):
                lag["quick"] = lag["slow"] = x
            out[t, 1 + q + i] = lag["quick"] = lag["quick"] + _LAG * (x - lag["quick"])
            out[t, 1 + 2 * q + i] = lag["slow"] = lag["slow"] + SLOW * (x - lag["slow"])
            out[t, 1 + i], u[i] = x, held  # beyond the range, the curves go on straight
            for a in range(len(curves.knots)):
                out[t, f], f = max((held - curves.knots[a, i]) * (1 if a else -1), 0.0), f + 1
            for other in range(i):
                out[t, f], f = held * u[other], f + 1
    return out, faults


@inner_kernel
def predict(stream: Stream, curves: Curves, row: Floats) -> bool:
    """Write the predictions, and the trusts that divide the limits. Says if it extrapolates."""
    lags, explained, trust = stream.lags, stream.explained, stream.widening[0]
    features, faults = _features(curves, lags, row.reshape((1, -1)))
    explained[:], trust[:], q, beyond = 0.0, 1.0, len(lags), faults[0, 1]
    for f in range(features.shape[1]):
        add_scaled(explained, features[0, f], curves.coefficients[f])
    for i in range(q):
        is_missing = np.isnan(row[curves.inputs[i]["column"]])
        # The error from a lasting gap is slow, so the charts would not average it away.
        doubt = is_missing * lags[i]["doubt"] + (BAND * lags[i]["doubt"] ** 2) ** 2
        add_scaled(trust, doubt, curves.doubts[q if is_missing and faults[0, 0] > 1 else i])
    for j in range(len(row)):  # a sensor that no input explains loses nothing
        trust[j] = 1 / (np.sqrt(trust[j]) + BAND * beyond * min(curves.doubts[q, j], 1.0))
    return beyond > 0


def _design(curves: Curves, rows: Floats, lags: Table | None = None) -> tuple[Floats, Floats]:
    lags = schema.blank(len(curves.inputs), schema.LAG) if lags is None else lags
    return _features(curves, lags, np.array(rows, order="C"))


def _scaled(rows: Floats, inputs: Table) -> Floats:
    values, turns = rows[:, inputs["column"]], inputs["turn"]
    values = np.where(turns, np.cos(np.radians(values + 90 - 90 * turns)), values)
    return (values - inputs["origin"]) / inputs["scale"]


def new_curves(rows: Floats, is_input: Flags, is_angle: Flags) -> Curves:
    """For those inputs that have values in these rows. They predict 0 until `fit_curves`."""
    is_used = is_input & (np.isfinite(rows).sum(axis=0) >= LEAST_VALUES)
    columns, turns = np.nonzero(is_used[:, None] & (is_angle[:, None] == [False, True, True]))
    curves = Curves(**schema.allocated(Curves, schema.sizes(rows.shape[1], q=len(columns))))
    if not (q := len(inputs := curves.inputs)):
        return curves
    inputs["column"], inputs["turn"] = columns, turns
    origin, scale = mean_and_scale(_scaled(rows, inputs))
    is_steady = scale <= 1e-12 * np.abs(origin) + 1e-300  # it has no range to speak of
    inputs["scale"] = np.where(is_steady, np.abs(origin) / 10 + (origin == 0), scale)
    inputs["origin"], curves.precision[:] = origin, np.eye(2 * q)
    curves.knots[:] = np.nanquantile(z := _scaled(rows, inputs), schema.KNOTS, axis=0)
    inputs["low"], inputs["high"] = curves.knots[[0, -1]]
    features = _design(curves, rows)[0]
    pairs = np.hstack([features[1:, 1 : 1 + q], features[:-1, 1 + q : 1 + 2 * q]])
    pairs = pairs[seen] if (seen := np.isfinite(z[1:]).all(axis=1)).sum() > 10 * q else pairs
    ridge = np.diag(np.repeat([RIDGE, SLOW], q))  # a long gap then tends to the mean
    curves.precision[:] = inverse(pairs.T @ pairs / len(pairs) + ridge)
    curves.gram[:] = features.T @ features + RIDGE * len(rows) * np.eye(len(curves.gram))
    return curves


def unexplained(curves: Curves, rows: Floats, lags: Table | None = None) -> Floats:
    """Consecutive rows, less what their inputs explain."""
    if len(curves.inputs):
        return rows - _design(curves, rows, lags)[0] @ curves.coefficients
    return rows


def fit_curves(curves: Curves, rows: Floats, targets: Flags) -> Floats:
    """Regress these sensors. Returns the rows, with their residuals out of sample.

    Residuals are NaN where an input was missing, and where they are far beyond the rest: a
    machine that stood still in full sun for a part of the warm-up is not learned as normal.
    """
    result, columns, q = rows.copy(), curves.inputs["column"], len(curves.inputs)
    if not q:
        return result
    features, faults = _design(curves, rows)
    is_whole = faults[:, 0] <= np.quantile(faults[:, 0], 0.2)
    for j in np.flatnonzero(targets):
        seen = np.isfinite(rows[:, j]) & is_whole
        if seen.sum() >= LEAST_VALUES and np.ptp(rows[seen, j]):
            mean, scale = mean_and_scale(rows[seen, j])
            slopes, errors = _robust_fit(features[seen], (rows[seen, j] - mean) / scale, 1 + q)
            curves.coefficients[:, j], result[:, j] = scale * slopes, np.nan
            result[seen, j] = mean + scale * errors
    noise = mean_and_scale(result[:, targets])[1]
    for i, lost in enumerate([*columns, columns]):
        without = rows.copy()
        without[:, lost] = np.nan
        changes = (_design(curves, without)[0] - features) @ curves.coefficients[:, targets]
        curves.doubts[i, targets] = ((changes / noise).clip(-1e3, 1e3) ** 2).mean(axis=0)
    if (np.ptp(curves.knots, axis=0) < 1e-9).any():  # a steady input's effect is unknown
        curves.doubts[q] = curves.doubts[q].clip(1)
    return result


def extend_curves(curves: Curves, rows: Floats, chosen: Flags, origins: Floats) -> None:
    """Learn from those chosen rows whose inputs are outside the learned range."""
    inputs, faults = curves.inputs, _design(curves, rows)[1]
    if not (beyond := chosen & (faults[:, 0] == 0) & (faults[:, 1] > 0)).any():
        return
    z = _scaled(rows[beyond], inputs)
    low, high = np.sort(z, axis=0)[[min(2, len(z) - 1), max(len(z) - 3, 0)]]  # less spikes
    inputs["low"], inputs["high"] = np.minimum(inputs["low"], low), np.maximum(inputs["high"], high)
    features, faults = _design(curves, rows)
    features, rows = (x[beyond & (faults[:, 1] == 0)] for x in (features, rows))
    errors = np.nan_to_num(rows - features @ curves.coefficients - origins)
    curves.gram[:] += features.T @ features
    steps = np.linalg.solve(curves.gram, features.T @ errors)
    curves.coefficients[:] += steps * curves.coefficients.any(axis=0)


def _robust_fit(features: Floats, y: Floats, n_linear: int) -> tuple[Floats, Floats]:
    """Tukey's biweight, from the line that fits most rows. Returns slopes and held-out errors."""

    def solved(rows: Floats, values: Floats, weights: Floats) -> Floats:
        (n, f), weighted = rows.shape, rows.T * weights
        ridge = np.r_[1e-9, np.full(f - 1, RIDGE * n + (f / n) ** 2)]  # strong if rows are few
        return np.linalg.solve(weighted @ rows + np.diag(ridge), weighted @ values)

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
