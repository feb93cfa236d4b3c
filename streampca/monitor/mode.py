"""One operating mode: its sensors' units, the distribution of its windows, and its limits."""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtri, fdtri

from streampca.core.arrays import Floats, padded
from streampca.core.jit import kernel
from streampca.core.record import Fields, Record
from streampca.monitor import chart, limits, wander
from streampca.monitor.gaussian import Moments, whitening
from streampca.monitor.sensors import MOST_DECIMALS, count_decimals, mean_angles, resolutions
from streampca.monitor.tables import Table, fields, restored_table, table_record

# `anchor` is 0, or 1 + the angle that this one is unwrapped beside. `slowness` is the share of a
# sensor's variance that was slow, and `speed` how far it may wander in a row.
SENSOR = fields(
    floats="center scale resolution slowness speed smoothing shift_limit drift_limit "
    "residual_limit jump_limit step_limit",
    integers="decimals anchor",
    flags="watched constant angle",
)
# `baseline` and `limit` are the centre line and the control limit of the error chart, and
# `gross` the limit for one row alone.
SUMMARY = fields(floats="baseline limit gross ridge t2_limit spe_limit", flags="taught")

# benchmarks/monitor.py varies this on real plants, leaving one plant out.
RIDGE = 0.003  # share of each variance that is added to it, so that derived tags do no harm

_WANDER_ROWS = 500  # fewer, in a taught mode, say little of how its sensors wander
_STEP_SHARE = 0.55  # of a sensor's resolution counts as noise, so that one step never alarms
_N_FOLDS = 5
_FOLD_ROWS = 50  # folds interleave, since one stretch could be a set point that the rest never saw
_LEAST_VALUES = 6
_EM_STEPS = 6


class Predictor(NamedTuple):
    """What kernels need of a mode, or of all modes, stacked. See `gaussian` for the symbols."""

    summary: Table  # (1,)
    sensors: Table
    units: Floats  # (2, d)
    offset: Floats  # (d,) how far each sensor has wandered
    mean: Floats
    spread: Floats  # (d,) each sensor's standard deviation
    residual_spread: Floats  # (d,) the same, given the other sensors
    noise: Floats  # (d,) its spread within a window, which learned wander does not widen
    whitener: Floats  # (d, p) W
    precision: Floats  # (p, p)
    shift_gain: Floats  # (d, d) turns W v into each sensor's standardised evidence of a bias
    row_precision: Floats  # (d, d) of the newest row alone
    log_determinant: Floats  # (1,) of that row's covariance
    components: Floats  # (k, d + 1) the principal axes, each followed by its variance


@kernel
def select(modes: Predictor, m: int) -> Predictor:
    return Predictor(
        modes.summary[m],
        modes.sensors[m],
        modes.units[m],
        modes.offset[m],
        modes.mean[m],
        modes.spread[m],
        modes.residual_spread[m],
        modes.noise[m],
        modes.whitener[m],
        modes.precision[m],
        modes.shift_gain[m],
        modes.row_precision[m],
        modes.log_determinant[m],
        modes.components[m],
    )


def least_rows(n_cells: int) -> int:
    """The fewest windows that determine a covariance."""
    return 2 * n_cells + 30


def has_enough_values(rows: Floats) -> np.ndarray:
    """Which sensors have several values, spread over at least half of the rows."""
    seen = np.isfinite(rows)
    span = len(rows) - seen.argmax(axis=0) - seen[::-1].argmax(axis=0)
    return (seen.sum(axis=0) >= _LEAST_VALUES) & (2 * span >= len(rows))


class Mode:
    """Windows come to it in the plant's units, with the shape (n, lags + 1, d)."""

    def __init__(self, summary: Table, sensors: Table, moments: Moments, axes: Floats) -> None:
        self.summary, self.sensors, self.moments, self.components = summary, sensors, moments, axes
        self.offset: Floats = np.zeros(len(sensors))

    @classmethod
    def fit(
        cls,
        windows: Floats,
        angles: np.ndarray,
        n_components: int | None,
        *,
        parent: "Mode | None" = None,
        earlier: "Mode | None" = None,
    ) -> Self:
        """A `parent` makes up for too few windows. What an `earlier` self knew stays as it was."""
        n, depth, d = windows.shape
        sensors = _units(
            windows[:, -1], angles, parent.sensors if parent else None, least_rows(depth * d)
        )
        if earlier:
            sensors[earlier.sensors["watched"]] = earlier.sensors[earlier.sensors["watched"]]
        summary = np.zeros(1, SUMMARY)
        summary["ridge"], summary["taught"] = RIDGE, parent is not None
        n_prior = float(max(least_rows(depth * int(sensors["watched"].sum())) - n, 0))
        prior = np.diag(np.tile(sensors["watched"] & ~sensors["constant"], depth).astype(float))
        if parent:  # its correlations, at this mode's scale
            spread = np.sqrt(np.maximum(parent.moments.covariance.diagonal(), 1.0))
            prior = parent.moments.covariance / np.outer(spread, spread)
        start = Moments(np.zeros(depth * d), prior, n_prior, n_prior)
        mode = cls(summary, sensors, start, np.empty((0, d + 1)))

        cells = mode.standardised(windows)
        mode.moments = mode._estimate(cells, start)
        if parent and n < _WANDER_ROWS:
            sensors[["slowness", "speed"]] = parent.sensors[["slowness", "speed"]]
        else:
            rows, precision = np.nan_to_num(cells[:, -d:]), mode.predictor().row_precision
            sensors["slowness"], sensors["speed"] = wander.measure(rows, precision)
        mode._set_limits(cells, start)
        if parent:
            summary["limit"] = np.maximum(summary["limit"], parent.summary["limit"])
        if earlier:
            mode._inherit(earlier)
        mode._solve_classic(n_components)
        return mode

    def standardised(self, windows: Floats) -> Floats:
        return chart.standardise_all(
            np.ascontiguousarray(windows), self.sensors, chart.units(self.sensors)
        )

    def predictor(self, steps: Floats | float = 0.0, moments: Moments | None = None) -> Predictor:
        """Factor the covariance, allowing for sensors that now read in these `steps`."""
        moments, sensors, d = moments or self.moments, self.sensors, len(self.sensors)
        matrix = self._floored(moments, steps)
        depth, spread = len(matrix) // d, np.sqrt(matrix.diagonal()[-d:])
        variogram = (matrix.diagonal()[:d] + spread**2) / 2 - matrix[-d:].diagonal()
        row, whole = whitening(matrix[-d:, -d:]), whitening(matrix)
        # A fresh row's error then averages 1 a sensor, however few rows were learned.
        n = moments.weight**2 / moments.squared_weights
        whole *= math.sqrt(max(n - depth * (~sensors["constant"]).sum() - 2, 1) / (n + 1))
        gain = whole[-d:].reshape(d, depth, d).sum(axis=1).T
        gain /= np.maximum(np.linalg.norm(gain, axis=1, keepdims=True), 1e-150)
        log_determinant = -2 * np.log(row.diagonal()).sum(keepdims=True)
        parts = (
            spread,
            1 / np.linalg.norm(row, axis=0),
            np.sqrt(np.maximum(variogram, 1.0)) if depth > 1 else spread,
            whole[-d:],
            whole.T @ whole,
            gain,
            row.T @ row,
            log_determinant,
        )
        arrays = map(np.ascontiguousarray, (moments.mean, *parts, self.components))
        return Predictor(self.summary, sensors, chart.units(sensors), self.offset, *arrays)

    def learn(self, windows: Floats, precision: Floats, keep: float = 1.0) -> None:
        guess = (self.moments.mean, precision)
        self.moments = self.moments.plus(self.standardised(windows), keep, guess)

    def tolerate(self, windows: Floats, steps: Floats) -> None:
        """Raise the limits until these windows are within them."""
        cells = self.standardised(windows)
        limits.tolerate(
            self.summary, self.sensors, cells, *chart.signals(cells, self.predictor(steps))
        )

    def widen(self, n_features: int) -> None:
        d, moments = len(self.sensors), self.moments
        depth = len(moments.mean) // d
        self.sensors = np.concatenate([self.sensors, unwatched(n_features - d)])
        self.offset = padded(self.offset, (n_features,))
        old, new = (depth, d), (depth, n_features)
        moments.mean = padded(moments.mean.reshape(old), new).ravel()
        covariance = padded(moments.covariance.reshape(old + old), new + new)
        moments.covariance = covariance.reshape(depth * n_features, -1)
        self.components = np.insert(self.components, [d] * (n_features - d), 0.0, axis=1)

    def record(self) -> Record:
        return {
            "summary": table_record(self.summary),
            "sensors": table_record(self.sensors),
            "offset": self.offset,
            "mean": self.moments.mean,
            "covariance": self.moments.covariance,
            "weight": self.moments.weight,
            "squared_weights": self.moments.squared_weights,
            "components": self.components,
        }

    @classmethod
    def restored(cls, saved: Fields, depth: int, d: int) -> Self:
        sensors, p = restored_table(saved.part("sensors"), SENSOR, (d,)), depth * d
        saved.require(
            (sensors["anchor"] <= np.arange(d)).all(), "sensors.anchor", "must come first"
        )
        saved.require((sensors["scale"] > 0).all(), "sensors.scale", "must be above 0")
        weights = (saved.number(name, 1e-9) for name in ("weight", "squared_weights"))
        moments = Moments(saved.floats("mean", (p,)), saved.floats("covariance", (p, p)), *weights)
        summary = restored_table(saved.part("summary"), SUMMARY, (1,))
        mode = cls(summary, sensors, moments, saved.floats("components", (range(d + 1), d + 1)))
        mode.offset = saved.floats("offset", (d,))
        return mode

    def _floored(self, moments: Moments, steps: Floats | float = 0.0) -> Floats:
        sensors, matrix = self.sensors, moments.covariance.copy()
        steps = np.minimum(np.maximum(steps, sensors["resolution"]), 1e50 * sensors["scale"])
        floor = (_STEP_SHARE * steps / sensors["scale"]) ** 2 * sensors["watched"]
        floor = np.tile(floor + sensors["constant"], len(matrix) // len(sensors))
        matrix.flat[:: len(matrix) + 1] += floor + self.summary["ridge"] * matrix.diagonal().clip(1)
        return matrix

    def _estimate(self, cells: Floats, prior: Moments) -> Moments:
        """By EM, in which each step leaves about the missing share of the last one's error."""
        moments, lost = (
            prior.plus(np.nan_to_num(cells)),
            np.isnan(cells).sum(axis=0).max() / max(len(cells), 1),
        )
        if lost > 0.5:
            _regress_sparse(moments, cells, len(self.sensors))
        for _ in range(_EM_STEPS if lost > 0.02 else int(lost > 0)):
            whole = whitening(self._floored(moments))
            moments = prior.plus(cells, guess=(moments.mean, whole.T @ whole))
        return moments

    def _set_limits(self, cells: Floats, prior: Moments) -> None:
        """From charts of the mode's own windows, each scored by a model that has not learned it."""
        n, sensors = len(cells), self.sensors
        folds = np.arange(n) // max(1, min(_FOLD_ROWS, n // (2 * _N_FOLDS))) % _N_FOLDS
        errors, residuals = np.empty(n), np.empty((n, 2, len(sensors)))
        for fold in range(min(n, _N_FOLDS)):
            held_out = folds == fold
            others = self.predictor(moments=self._estimate(cells[~held_out], prior))
            errors[held_out], residuals[held_out] = chart.signals(cells[held_out], others)
        limits.calibrate(self.summary, sensors, cells, errors, residuals, self.moments.weight)

    def _inherit(self, earlier: "Mode") -> None:
        """Give the known sensors their distribution back. The rest stay regressed on them."""
        watched, old, new = earlier.sensors["watched"], earlier.moments, self.moments
        known = np.tile(watched, len(old.mean) // len(watched))
        corner = np.ix_(known, known)
        whole = whitening(self._floored(new)[corner])
        slopes = new.covariance[:, known] @ whole.T @ whole
        residual = new.covariance - slopes @ new.covariance[known]
        residual[known] = residual[:, known] = 0.0
        slopes[known] = np.eye(known.sum())
        mean = new.mean + slopes @ (old.mean - new.mean)[known]
        covariance = slopes @ old.covariance[corner] @ slopes.T + residual
        self.moments = replace(new, mean=mean, covariance=covariance)
        self.sensors[watched], self.offset = earlier.sensors[watched], earlier.offset
        # Rows chosen for being quiet would set the limit a little lower each time.
        self.summary["limit"] = np.maximum(self.summary["limit"], earlier.summary["limit"])
        self.summary["taught"] = earlier.summary["taught"]

    def _solve_classic(self, n_components: int | None) -> None:
        d, n = len(self.sensors), self.moments.weight
        variances, axes = np.linalg.eigh(self.moments.covariance[-d:, -d:])
        variances, axes = np.maximum(variances[::-1], 1e-9), axes[:, ::-1]
        if n_components is None:  # those above the Marchenko-Pastur edge of pure noise
            n_components = int((variances > (1 + math.sqrt(variances.sum() / n)) ** 2).sum())
        k = max(1, min(n_components, self.sensors["watched"].sum() - 1))
        self.components = np.column_stack([axes[:, :k].T, variances[:k]])
        self.summary["t2_limit"] = k * (n * n - 1) / (n * (n - k)) * fdtri(k, n - k, 0.99)
        # Box's scaled chi-squared, with the mean and variance of the residual.
        first, second = variances[k:].sum() + 1e-9, (variances[k:] ** 2).sum() + 1e-18
        self.summary["spe_limit"] = second / first * chdtri(first**2 / second, 0.01)


def unwatched(n_sensors: int) -> Table:
    """Sensors that count as constants which never move."""
    sensors = np.zeros(n_sensors, SENSOR)
    sensors["constant"] = True
    for name in (
        "scale",
        "smoothing",
        "shift_limit",
        "drift_limit",
        "residual_limit",
        "jump_limit",
        "step_limit",
    ):
        sensors[name] = 1.0
    return sensors


def _units(rows: Floats, angles: np.ndarray, parent: Table | None, enough_rows: int) -> Table:
    sensors, rows = unwatched(rows.shape[1]), rows.copy()
    sensors["angle"], sensors["watched"] = angles, has_enough_values(rows)
    if parent is not None:
        sensors["watched"] |= parent["watched"]
    for j in np.flatnonzero(angles & sensors["watched"]):
        _unwrap(rows, sensors, int(j))
    sensors["resolution"] = resolutions(rows)
    for j in np.flatnonzero(sensors["watched"]):
        sensor, values = sensors[j], rows[np.isfinite(rows[:, j]), j]
        if parent is not None and not len(values):
            sensors[j] = parent[j]
            continue
        span = np.ptp(values)
        sensor["constant"] = span <= 1e-12 * abs(values[0])  # no more than rounding
        if sensor["constant"]:  # with so small a scale, any change is far out
            sensor["center"], sensor["scale"] = values[0], max(1e-9 * abs(values[0]), 1e-30)
        else:  # squares of very small values would vanish
            unit = (values - values[0]) / span
            sensor["center"] = values[0] + span * unit.mean()
            sensor["scale"] = max(span * unit.std(), 1e-300)
        if parent is not None and parent[j]["watched"] and len(values) < enough_rows:
            sensor["scale"] = max(sensor["scale"], parent[j]["scale"])
            sensor["constant"] &= parent[j]["constant"]
        sensor["decimals"] = count_decimals(values, MOST_DECIMALS)[0]
        # A value that comes once in m rows moves its chart as far as m rows would.
        sensor["smoothing"] = 1 - (1 - chart.SHIFT_SMOOTHING) ** (len(rows) / len(values))
    return sensors


def _unwrap(rows: Floats, sensors: Table, j: int) -> None:
    """Unwrap angle j in place: about its mean, or beside an earlier angle that it follows."""
    earlier = np.flatnonzero(sensors["angle"][:j] & sensors["watched"][:j])
    bases = np.column_stack([np.zeros(len(rows)), rows[:, earlier]])
    offsets, closeness = mean_angles(rows[:, [j]] - bases)
    best = int(closeness.argmax())
    sensors["anchor"][j] = best and 1 + earlier[best - 1]
    middle = np.where(
        np.isnan(bases[:, best]), mean_angles(rows[:, j])[0], bases[:, best] + offsets[best]
    )
    rows[:, j] -= 360 * np.rint((rows[:, j] - middle) / 360)


def _regress_sparse(moments: Moments, cells: Floats, d: int) -> None:
    """Tie each sensor that is mostly missing to the rest of its row, where EM would take for ever.

    The ridge regression's noise is its leave-one-out error, since a lab value has few points.
    """
    rows, depth = cells[:, -d:], cells.shape[1] // d
    sparse = np.isnan(rows).mean(axis=0) > 0.5
    mixing, noise = np.diag(1.0 - sparse), np.zeros(d)
    for j in np.flatnonzero(sparse):
        seen = np.isfinite(rows[:, j])
        noise[j] = 1.0
        if seen.sum() >= _LEAST_VALUES:
            Z, y = np.nan_to_num(rows[seen]) * ~sparse, rows[seen, j]
            middle = Z.mean(axis=0)
            Z -= middle
            solver = np.linalg.solve(Z.T @ Z + d / 2 * np.eye(d), Z.T)
            mixing[j] = solver @ y
            moments.mean[j::d] = y.mean() - mixing[j] @ middle
            leverage = (Z * solver.T).sum(axis=1) + 1 / len(y)
            errors = (y - Z @ mixing[j]) / np.maximum(1 - leverage, 0.1)
            noise[j] = min((errors @ errors + 2) / (len(y) + 4), 1.0)
    mixing = np.kron(np.eye(depth), mixing)
    moments.covariance = mixing @ moments.covariance @ mixing.T + np.diag(np.tile(noise, depth))
