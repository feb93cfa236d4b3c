"""Fill the missing cells of a stream, and work out how to correct the cells filled so far."""

import numpy as np

from streampca.core.arrays import TINY, Floats, padded
from streampca.core.checks import LARGEST
from streampca.core.jit import kernel
from streampca.core.linalg import add_scaled, dot, multiply, multiply_transposed
from streampca.core.moments import MEAN, MEAN_SQUARE, SCALE, WEIGHT
from streampca.core.record import Fields, Record
from streampca.core.solvers import cholesky, cholesky_invert
from streampca.tracking.basis import Basis, add_congruent, diagonalise

# A feature seen in this share of the rows needs no correction worth its cost.
NEARLY_COMPLETE = 0.98
# An axis no stronger than the noise keeps this share of its variance as signal, so it can grow.
_LEAST_SIGNAL = 0.5
# A feature's noise is at least this share of its signal, so that the posterior can be solved.
_LEAST_NOISE = 1e-10
# Residuals shrink fast while loadings are learned, so each segment's fade by this factor.
_RESIDUAL_MEMORY = 0.5
# A feature's rate is at most this over its number of rows, which is a whole EM step a segment.
_FASTEST_RATE = 16
# With fewer rows remembered, filled cells and the mean would feed each other without bound.
_LEAST_MEMORY = 8
_LARGEST = LARGEST["float64"]
_LARGEST_SCORE = 1e50  # its square can still be multiplied by a variance's root

# The rows of the table, which has a column for each feature. The mean is ORIGIN + OFFSET.
_WEIGHT, _ORIGIN, _OFFSET, _NOISE, _SQUARED_ERROR, _FREEDOM = range(6)
# Two (k, d) matrices: A, in the rows' own units, and A as the segment's rows have moved it.
_LOADINGS, _REGRESSION = range(2)
# Three (k, k) matrices: the map from coordinates on the basis to z; the transpose of its inverse;
# and the covariance of z, summed over the segment's rows, beyond that of complete rows.
_WHITENING, _UNWHITENING, _COVARIANCE = range(3)
_SMALL_NAMES = "whitening", "unwhitening", "score_covariance"
Arrays = tuple[Floats, ...]


class Imputer:
    """Probabilistic PCA, x = mean + A'z + noise, with the loadings A of one segment's basis.

    A rule learns from filled rows, so a feature that was seen in a share p of them moves only p
    times as far as its own cells ask. The imputer therefore regresses each feature on z by online
    EM, at the feature's own rate. The other 1 - p of that move is the correction to the past.
    """

    def __init__(self, n_features: int) -> None:
        self._table = np.zeros((6, n_features))
        self._wide, self._small = np.zeros((2, 0, 0)), np.zeros((3, 0, 0))
        self._totals = np.zeros(3)  # the weight of all rows and of this segment's; its cells filled

    @classmethod
    def taking_over(cls, features: Floats, weight: float, noise: Floats) -> "Imputer":
        """For the rest of a stream that has these features, weight and variances of noise."""
        imputer = cls(len(noise))
        table = imputer._table
        imputer._totals[0], table[_WEIGHT] = weight, features[WEIGHT]
        table[_ORIGIN], table[_SQUARED_ERROR] = features[MEAN], noise
        table[_FREEDOM] = 1.0
        return imputer

    @property
    def arrays(self) -> Arrays:
        """The whole state, for kernels."""
        return self._table, self._totals, self._wide, self._small

    @property
    def coverage(self) -> Floats:
        """The share of the rows that had each feature."""
        return self._table[_WEIGHT] / (self._totals[0] or 1.0)

    @property
    def has_filled(self) -> bool:
        """Whether this segment had a missing cell."""
        return bool(self._totals[2])

    def begin_segment(self, basis: Basis, scale: Floats, variances: Floats) -> None:
        """Fill from `basis` from now on. It and the features' `variances` are of rows / scale."""
        energies, rotation = diagonalise(basis.scatter)
        self._wide, self._small = np.empty((2, *basis.axes.shape)), np.zeros((3, *rotation.shape))
        _fit_model(self.arrays, energies.copy(), rotation, basis.axes, scale, variances)

    def fade(self, factor: float) -> None:
        self._table[_WEIGHT] *= factor
        self._totals[0] *= factor

    def widen(self, n_features: int, past: float) -> None:
        """Add columns, between two segments."""
        old_width = self._table.shape[1]
        self._table = padded(self._table, (6, n_features))
        self._table[_WEIGHT, old_width:] = 0.0 if np.isnan(past) else self._totals[0]

    def record(self) -> Record:
        return {
            "weight": float(self._totals[0]),
            "n_filled": int(self._totals[2]),
            "segment_weight": float(self._totals[1]),
            "feature_weights": self._table[_WEIGHT],
            "mean": self._table[[_ORIGIN, _OFFSET]],
            "noise": self._table[_NOISE],
            "residual_sums": self._table[[_SQUARED_ERROR, _FREEDOM]],
            "loadings": self._wide[_LOADINGS],
            "regression": self._wide[_REGRESSION],
            **dict(zip(_SMALL_NAMES, self._small, strict=True)),
        }

    def restore(self, saved: Fields, k: int) -> None:
        table, d = self._table, self._table.shape[1]
        self._totals[:2] = saved.number("weight", 0), saved.number("segment_weight", 0)
        self._totals[2] = saved.integer("n_filled")
        table[_WEIGHT] = saved.floats("feature_weights", (d,), 0, 2**62)
        table[[_ORIGIN, _OFFSET]] = saved.floats("mean", (2, d))
        table[_NOISE] = saved.floats("noise", (d,), TINY)
        table[[_SQUARED_ERROR, _FREEDOM]] = saved.floats("residual_sums", (2, d), 0)
        loadings = saved.floats("loadings", (k, d), -1e10 * _LARGEST, 1e10 * _LARGEST)
        self._wide = np.array([loadings, saved.floats("regression", (k, d))])
        self._small = np.array([saved.floats(name, (k, k)) for name in _SMALL_NAMES])


@kernel
def _fit_model(
    imputer: Arrays,
    energies: Floats,
    rotation: Floats,
    axes: Floats,
    scale: Floats,
    variances: Floats,
) -> None:
    """Set the noise and the loadings, from the eigenpairs of the scatter along `axes`."""
    (table, totals, wide, small), (k, d) = imputer, axes.shape
    loadings, residuals, signals = wide[_LOADINGS], np.empty(d), np.zeros(d)
    multiply(rotation, axes, loadings)
    noise = n_cells = totals[1] = totals[2] = 0.0
    for i in range(d):
        mean = max(table[_ORIGIN, i] + table[_OFFSET, i], -1e305)  # the max fixes the order of sums
        table[_OFFSET, i] -= max(mean - table[_ORIGIN, i], -1e305)
        table[_ORIGIN, i] = mean
        if table[_FREEDOM, i] > 1:
            table[_SQUARED_ERROR, i] *= _RESIDUAL_MEMORY
            table[_FREEDOM, i] *= _RESIDUAL_MEMORY
        residual = table[_SQUARED_ERROR, i] / max(table[_FREEDOM, i], 0.1) / scale[i] ** 2
        residuals[i] = min(residual, variances[i])
        n_cells += table[_WEIGHT, i]
    for i in range(d if n_cells else 0):
        noise += residuals[i] * min(table[_WEIGHT, i] / n_cells, 1.0)
    for a in range(k):
        along = max(energies[a], 0.0) / (totals[0] if totals[0] else 1.0)
        signal = np.sqrt(max(along - noise, _LEAST_SIGNAL * along))
        for b in range(k if along > 1e-290 else 0):
            small[_WHITENING, a, b] = signal / along * rotation[a, b]
            small[_UNWHITENING, a, b] = along / signal * rotation[a, b]
        for i in range(d):
            signals[i] += (signal * loadings[a, i]) ** 2
            loadings[a, i] = wide[_REGRESSION, a, i] = loadings[a, i] * signal * scale[i]
    for i in range(d):
        # A feature whose loadings are still wrong must not distort the scores that it learns from.
        unseen = 1 - table[_WEIGHT, i] / totals[0] if totals[0] else 1.0
        deviation = np.sqrt(max(unseen * residuals[i], _LEAST_NOISE * signals[i], noise)) * scale[i]
        table[_NOISE, i] = min(max(deviation, 1 / _LARGEST), _LARGEST) ** 2


@kernel
def put_mean(imputer: Arrays, features: Floats) -> None:
    """The mean of the completed rows. The observed cells' means each describe different rows."""
    for i in range(features.shape[1]):
        features[MEAN, i] = imputer[0][_ORIGIN, i] + imputer[0][_OFFSET, i]


@kernel
def add_missing(imputer: Arrays, fade: float, scatter: Floats) -> float:
    """Fade the past's scatter, and add what the segment's filled cells lack of the true ones'.

    The past was filled from a worse basis, so its filled share of the weight goes to this segment.
    Returns the gain of this segment's scatter.
    """
    table, totals, _, small = imputer
    weight = totals[0] if totals[0] else 1.0
    filled, recent = 1.0, totals[1] / weight
    for i in range(table.shape[1]):
        filled -= table[_WEIGHT, i] / (weight * table.shape[1])
    for a in range(len(scatter)):
        for b in range(len(scatter)):
            scatter[a, b] *= fade * (1 - filled * recent)
    gain = 1 + filled * (1 - recent)
    add_congruent(scatter, small[_COVARIANCE], small[_UNWHITENING], gain)
    return gain


@kernel
def correct(
    imputer: Arrays,
    old_axes: Floats,
    scatter: Floats,
    scale: Floats,
    features: Floats,
    axes: Floats,
) -> None:
    """Move `axes`, which are of rows / scale, as correcting the past's filled cells would.

    The regression is on `old_axes`, and fails for rows far larger than those that they came from.
    So no correction may add more to a feature than its own variance.
    """
    (table, totals, wide, small), (k, d) = imputer, axes.shape
    turn, mixing, change, added = np.empty((k, k)), np.empty((k, k)), np.empty((k, d)), np.zeros(d)
    moves = wide[_REGRESSION].copy()
    for a in range(k):
        add_scaled(moves[a], -1.0, wide[_LOADINGS, a])
    multiply_transposed(axes, old_axes, turn)
    multiply_transposed(turn, small[_WHITENING], mixing)
    multiply(mixing, moves, change)
    for a in range(k):
        size = np.sqrt(abs(scatter[a, a]))
        for i in range(d):
            added[i] += size * abs(change[a, i])
    for i in range(d):  # `added` becomes each feature's factor
        unseen = 1 - table[_WEIGHT, i] / totals[0]
        most = np.sqrt(features[MEAN_SQUARE, i] * totals[0]) * features[SCALE, i] / added[i]
        added[i] = (unseen if unseen < most else most) / scale[i]
    for a in range(k):
        for i in range(d):
            step = change[a, i] * added[i]
            axes[a, i] += step if abs(step) < _LARGEST_SCORE else 0.0


@kernel
def fill(rows: Floats, prepared: Floats, imputer: Arrays, decay: float, center: bool) -> None:
    """Complete the rows that have any cell, and prepare them as `update_moments` does.

    With x a row less the mean, o its observed cells, V = `regression`:

        P = (I + A_o Psi^-1 A_o')^-1;   z = P A_o Psi^-1 x_o;   e = x - V'z, or 0 if missing
        filled = V'z + e;   mean += filled / n;   covariance += P - P_complete

    The mean is also the regression's intercept, so it takes the share 1 - p of that step too.
    """
    table, totals, wide, small = imputer
    loadings, regression, covariance = wide[_LOADINGS], wide[_REGRESSION], small[_COVARIANCE]
    weight, origin, offset, noise = table[_WEIGHT], table[_ORIGIN], table[_OFFSET], table[_NOISE]
    k, d = loadings.shape
    precision, seen, errors, fitted = np.empty(d), np.ones(d), np.empty(d), np.empty(d)
    posterior, complete = np.empty((k, k)), np.empty((k, k))
    scores, evidence, scratch = np.empty(k), np.empty(k), np.empty((3, d))
    inverse_noise = 1 / noise
    _posterior_covariance(loadings, inverse_noise, complete, fitted)
    n_rows = 0
    for t in range(len(rows)):
        x, n_missing = rows[t], 0
        for i in range(d):
            n_missing += x[i] != x[i]
        if n_missing == d:
            continue
        totals[0], totals[1] = decay * totals[0] + 1, decay * totals[1] + 1
        totals[2] += n_missing
        share, n_sparse = 1 / totals[0], 0
        out, gain = prepared[n_rows], np.sqrt(1 - share) if center else 1.0
        n_rows += 1
        for i in range(d):
            is_seen = x[i] == x[i]
            is_first = is_seen and center and weight[i] < 1e-16
            origin[i], offset[i] = (x[i], 0.0) if is_first else (origin[i], offset[i])
            seen[i] = is_seen
            weight[i] = (decay * weight[i] if weight[i] > 1e-16 else 0.0) + seen[i]
            precision[i] = seen[i] * inverse_noise[i]
            errors[i] = max(x[i] - origin[i], -1e305) - offset[i] if is_seen else 0.0
            n_sparse += share * weight[i] <= NEARLY_COMPLETE
        if not (n_missing or n_sparse):  # nothing to fill and nothing to correct
            for a in range(k):
                for b in range(k):
                    covariance[a, b] *= decay
            for i in range(d):
                out[i] = gain * errors[i]
                offset[i] += share * errors[i] if center else 0.0
            continue

        if n_missing:
            _posterior_covariance(loadings, precision, posterior, fitted)
        for a in range(k):
            total = 0.0
            for i in range(d):
                total += max(loadings[a, i] * precision[i], -1e305) * errors[i]
            evidence[a] = min(max(total, -_LARGEST_SCORE), _LARGEST_SCORE) if total == total else 0
        fitted[:] = 0.0
        for a in range(k):
            score = 0.0
            for b in range(k):
                posterior[a, b] = posterior[a, b] if n_missing else complete[a, b]
                covariance[a, b] = decay * covariance[a, b] + (posterior[a, b] - complete[a, b])
                score += posterior[a, b] * evidence[b]
            scores[a] = score
            add_scaled(fitted, score, regression[a])

        for i in range(d):
            fitted[i] = min(max(fitted[i], -_LARGEST), _LARGEST)
            out[i] = gain * (errors[i] if seen[i] else fitted[i])
            errors[i] = seen[i] * (errors[i] - fitted[i])
        _regress(regression, loadings, scores, posterior, errors, seen, table, totals[0], scratch)
        rates = scratch[0]
        for i in range(d if center else 0):
            if totals[0] < _LEAST_MEMORY:  # the mean of the observed cells
                offset[i] += seen[i] * (fitted[i] + errors[i]) / max(weight[i], 1.0)
            else:
                unseen = max(1 - share * weight[i], 0.0)
                offset[i] += share * (fitted[i] + errors[i]) + unseen * rates[i] * errors[i]


@kernel
def _posterior_covariance(loadings: Floats, precision: Floats, result: Floats, row: Floats) -> None:
    """result = (I + A diag(precision) A')^-1. `row` is scratch space."""
    k, d = loadings.shape
    for a in range(k):
        for i in range(d):
            row[i] = loadings[a, i] * precision[i]
        for b in range(a + 1):
            result[a, b] = dot(row, loadings[b]) + (a == b)
    cholesky(result, k, 1.0)
    cholesky_invert(result, k)


@kernel
def _regress(
    regression: Floats,
    loadings: Floats,
    scores: Floats,
    posterior: Floats,
    errors: Floats,
    seen: Floats,
    table: Floats,
    total_weight: float,
    scratch: Floats,
) -> None:
    """A step of online EM for each observed feature:  V_i += rate_i (z e_i - P V_i).

    A feature seen in n_i rows, a share p of all, has the rate 2 / (p n_i). The rules' own is 2 / n,
    and EM is slower by the share that is missing. No row may overshoot, which bounds the rate.
    A residual's expected square is its noise times 1 - A_i' P V_i / Psi_i.
    """
    k, d = regression.shape
    rates, pull, leverage = scratch[0], scratch[1], scratch[2]
    energy = 1.0
    for a in range(k):
        energy += scores[a] ** 2
    for i in range(d):
        weight = table[_WEIGHT, i]
        memory = weight * max(weight / (2 * total_weight), 1 / _FASTEST_RATE)
        rates[i], leverage[i] = seen[i] / (memory + energy), 0.0
    for a in range(k):
        score = scores[a]
        multiply(posterior[a : a + 1], regression, scratch[1:2])
        for i in range(d):
            leverage[i] += loadings[a, i] * pull[i]
            regression[a, i] += rates[i] * (score * errors[i] - pull[i])
    for i in range(d):
        table[_SQUARED_ERROR, i] += errors[i] ** 2
        table[_FREEDOM, i] += seen[i] * min(max(1 - leverage[i] / table[_NOISE, i], 0.0), 1.0)
