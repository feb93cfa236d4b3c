"""Fill the missing cells of a stream, and work out how to correct the cells filled so far."""

from typing import NamedTuple

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.checks import LARGEST
from streampca.core.jit import kernel
from streampca.core.linalg import add_scaled, cholesky, cholesky_invert, dot, multiply
from streampca.core.moments import MEAN, MEAN_SQUARE, SCALE
from streampca.tracking.basis import add_congruent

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


class Imputer(NamedTuple):
    """Probabilistic PCA, x = mean + A'z + noise, with the loadings A of one segment's basis.

    A rule learns from filled rows, so a feature that was seen in a share p of them moves only p
    times as far as its own cells ask. The imputer therefore regresses each feature on z by online
    EM, at the feature's own rate. The other 1 - p of that move is the correction to the past.
    """

    totals: Floats  # the weight of all rows and of this segment's; the segment's cells filled
    feature_weights: Floats
    mean: Floats  # an origin and an offset, as in `Moments`
    noise: Floats
    residual_sums: Floats  # the squared errors, and their degrees of freedom
    loadings: Floats  # A, in the rows' own units
    regression: Floats  # A as the segment's rows have moved it
    whitening: Floats  # from coordinates on the basis to z
    unwhitening: Floats  # the transpose of its inverse
    score_covariance: Floats  # of z, summed over the segment's rows, beyond that of complete rows


def imputer_layout(k: int, d: int) -> dict[str, tuple]:
    """The shape of each array, and its limits in a file."""
    return {
        "totals": ((3,), 0),
        "feature_weights": ((d,), 0, 2**62),
        "mean": ((2, d),),
        "noise": ((d,), _LARGEST**-2 / 2),
        "residual_sums": ((2, d), 0),
        "loadings": ((k, d), -1e10 * _LARGEST, 1e10 * _LARGEST),
        "regression": ((k, d),),
        "whitening": ((k, k),),
        "unwhitening": ((k, k),),
        "score_covariance": ((k, k),),
    }


@kernel
def fit_model(
    imputer: Imputer, energies: Floats, rotation: Floats, axes: Floats, features: Floats
) -> None:
    """Begin a segment: set the noise and the loadings from the eigenpairs along `axes`."""
    totals, weights, mean, noises, sums, loadings, regression, whitening, unwhitening, _ = imputer
    (k, d), scale, weight = axes.shape, features[SCALE], totals[0] if totals[0] else 1.0
    residuals, signals, n_cells = np.empty(d), np.zeros(d), weights.sum()
    multiply(rotation, axes, loadings)
    imputer.score_covariance.fill(0.0)
    noise = totals[1] = totals[2] = 0.0
    for i in range(d):
        origin = max(mean[0, i] + mean[1, i], -1e305)  # the max fixes the order of sums
        mean[0, i], mean[1, i] = origin, mean[1, i] - max(origin - mean[0, i], -1e305)
        kept = _RESIDUAL_MEMORY if sums[1, i] > 1 else 1.0
        sums[0, i], sums[1, i] = kept * sums[0, i], kept * sums[1, i]
        residual = sums[0, i] / max(sums[1, i], 0.1) / scale[i] ** 2
        residuals[i] = min(residual, features[MEAN_SQUARE, i])
        noise += residuals[i] * min(weights[i] / n_cells, 1.0) if n_cells else 0.0
    for a in range(k):
        along = max(energies[a], 0.0) / weight
        signal = np.sqrt(max(along - noise, _LEAST_SIGNAL * along))
        for b in range(k):
            whitening[a, b] = signal / along * rotation[a, b] if along > 1e-290 else 0.0
            unwhitening[a, b] = along / signal * rotation[a, b] if along > 1e-290 else 0.0
        for i in range(d):
            signals[i] += (signal * loadings[a, i]) ** 2
            loadings[a, i] = regression[a, i] = loadings[a, i] * signal * scale[i]
    for i in range(d):
        # A feature whose loadings are still wrong must not distort the scores that it learns from.
        variance = max((1 - weights[i] / weight) * residuals[i], _LEAST_NOISE * signals[i], noise)
        noises[i] = min(max(np.sqrt(variance) * scale[i], 1 / _LARGEST), _LARGEST) ** 2


@kernel
def correct(
    imputer: Imputer,
    turn: Floats,
    gain: float,
    scale: Floats,
    axes: Floats,
    scatter: Floats,
    features: Floats,
) -> None:
    """Add what filled cells lack to the scatter, and move `axes` as correcting the past's would.

    The axes are of rows / scale, and `turn` takes the segment's first ones to them. The regression
    fails for rows far larger than those that it came from, so no correction may add more to a
    feature than its own variance. The mean becomes that of the completed rows.
    """
    (k, d), weight = axes.shape, imputer.totals[0]
    mixing, change, added = np.empty((k, k)), np.zeros((k, d)), np.zeros(d)
    multiply(imputer.unwhitening, turn, mixing)
    add_congruent(scatter, 1.0, imputer.score_covariance, mixing, gain)
    multiply(imputer.whitening, turn, mixing)
    for a in range(k):
        size = np.sqrt(abs(scatter[a, a]))
        for b in range(k):
            for i in range(d):
                change[a, i] += mixing[b, a] * (imputer.regression[b, i] - imputer.loadings[b, i])
        for i in range(d):
            added[i] += size * abs(change[a, i])
    for i in range(d):  # `added` becomes each feature's factor
        unseen = 1 - imputer.feature_weights[i] / weight
        most = np.sqrt(features[MEAN_SQUARE, i] * weight) * features[SCALE, i] / added[i]
        added[i] = (unseen if unseen < most else most) / scale[i]
        features[MEAN, i] = imputer.mean[0, i] + imputer.mean[1, i]
    for a in range(k):
        for i in range(d):
            step = change[a, i] * added[i]
            axes[a, i] += step if abs(step) < _LARGEST_SCORE else 0.0


@kernel
def fill(rows: Floats, prepared: Floats, imputer: Imputer, decay: float, center: bool) -> None:
    """Complete the rows that have any cell, and prepare them as `update_moments` does.

    With x a row less the mean, o its observed cells, V = `regression`:

        P = (I + A_o Psi^-1 A_o')^-1;   z = P A_o Psi^-1 x_o;   e = x - V'z, or 0 if missing
        filled = V'z + e;   mean += filled / n;   covariance += P - P_complete

    Each observed feature then takes a step of online EM:  V_i += rate_i (z e_i - P V_i). One that
    was seen in n_i rows, a share p of all, has the rate 2 / (p n_i). The rules' own is 2 / n, and
    EM is slower by the share that is missing. No row may overshoot, which bounds the rate. The mean
    is the regression's intercept, so it takes the share 1 - p of that step too.
    """
    totals, weight, mean, noise, sums, loadings, regression, _, _, covariance = imputer
    (k, d), origin, offset, n_rows = loadings.shape, mean[0], mean[1], 0
    seen, errors, fitted, rates = np.ones(d), np.empty(d), np.empty(d), np.empty(d)
    weighted, pulls, precision = np.empty((k, d)), np.empty((1, d)), 1 / noise
    posterior, complete = np.empty((k, k)), np.empty((k, k))
    scores, evidence = np.empty(k), np.empty(k)
    _posterior_covariance(loadings, seen, precision, weighted, complete)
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
            seen[i] = is_seen = x[i] == x[i]
            is_first = is_seen and center and weight[i] < 1e-16
            origin[i], offset[i] = (x[i], 0.0) if is_first else (origin[i], offset[i])
            weight[i] = (decay * weight[i] if weight[i] > 1e-16 else 0.0) + seen[i]
            errors[i] = max(x[i] - origin[i], -1e305) - offset[i] if is_seen else 0.0
            n_sparse += share * weight[i] <= NEARLY_COMPLETE
        covariance *= decay
        if not (n_missing or n_sparse):  # nothing to fill and nothing to correct
            for i in range(d):
                out[i] = gain * errors[i]
                offset[i] += share * errors[i] if center else 0.0
            continue

        _posterior_covariance(loadings, seen, precision, weighted, posterior)
        for a in range(k):
            total = dot(weighted[a], errors)
            evidence[a] = min(max(total, -_LARGEST_SCORE), _LARGEST_SCORE) if total == total else 0
        fitted.fill(0.0)
        for a in range(k):
            scores[a] = dot(posterior[a], evidence)
            add_scaled(fitted, scores[a], regression[a])
            for b in range(k):
                covariance[a, b] += posterior[a, b] - complete[a, b]
        energy = 1 + dot(scores, scores)
        for i in range(d):
            fit = min(max(fitted[i], -_LARGEST), _LARGEST)
            out[i] = gain * (errors[i] if seen[i] else fit)
            errors[i] = error = seen[i] * (errors[i] - fit)
            memory = weight[i] * max(share * weight[i] / 2, 1 / _FASTEST_RATE)
            rates[i] = seen[i] / (memory + energy)
            step = share * (fit + error) + max(1 - share * weight[i], 0.0) * rates[i] * error
            if totals[0] < _LEAST_MEMORY:  # the mean of the observed cells
                step = seen[i] * (fit + error) / max(weight[i], 1.0)
            offset[i] += step if center else 0.0
        # A residual's expected square is its noise times 1 - A_i' P V_i / Psi_i.
        leverage = fitted
        leverage.fill(0.0)
        for a in range(k):
            multiply(posterior[a : a + 1], regression, pulls)
            for i in range(d):
                leverage[i] += weighted[a, i] * pulls[0, i]
                regression[a, i] += rates[i] * (scores[a] * errors[i] - pulls[0, i])
        for i in range(d):
            sums[0, i] += errors[i] ** 2
            sums[1, i] += seen[i] * min(max(1 - leverage[i], 0.0), 1.0)


@kernel
def _posterior_covariance(
    loadings: Floats, seen: Floats, precision: Floats, weighted: Floats, result: Floats
) -> None:
    """weighted = A Psi^-1 over the `seen` cells, and result = (I + weighted A')^-1."""
    k, d = loadings.shape
    for a in range(k):
        for i in range(d):
            weighted[a, i] = seen[i] * precision[i] * loadings[a, i]
        for b in range(a + 1):
            result[a, b] = dot(weighted[a], loadings[b]) + (a == b)
    cholesky(result, k, 1.0)
    cholesky_invert(result, k)
