"""A row's robust scores, and its split into a low-rank part and outliers.

Scores come from a sample of the features. Each feature is measured in its own noise scale, so its
units do not matter, and every square is within range whatever the size of the data.
"""

from typing import NamedTuple

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import borrowed, inlined_kernel, kernel
from streampca.core.linalg import add_scaled, cholesky, cholesky_invert, cholesky_solve, dot
from streampca.core.subspace import OUTLYING
from streampca.tracking.robust.state import HUGE, SMALLEST_FRAME, State

MEDIAN_OF_NORMAL = 0.6745  # the median of |z|
WIDTH = 3.0  # a cell's weight is a quarter at this many scales
LEAST_WEIGHT = 1e-100  # the least weight of a row
ROUNDING_ERROR = 1e-14
BLOCK = 128  # features worked on together: with more, memory would idle while they are computed
_MOST_STEPS = 12
_MEDIAN_CELLS = 255  # they give a median to 7%, and more would take longer than the regression
# At full strength, the prior on the scores would shrink the weak components' variances. So it has
# this strength, or the share of the row's cells that are missing if that is more.
_PRIOR_STRENGTH = 0.1
# A feature weighs no more than one with this multiple of the median ratio of signal to noise.
# Two copies of one sensor predict each other exactly, and would otherwise decide the fit alone.
_MOST_SIGNAL = 3.0
# While a component is unused, a quiet feature keeps this share of its weight, or the share of the
# row's cells that are missing if that is more.
_QUIET_WEIGHT = 0.1
_CHANCE = 3.0  # over √m, the most that chance raises the misfit of m cells by
_LEAST_RIDGE = 1e-10  # keeps 1 - leverage above rounding error


class Cells(NamedTuple):
    """Room for the work on one row's sampled features, which are in their own scales."""

    observed: Floats  # 1 or 0
    deviations: Floats  # from the mean
    residuals: Floats
    slacks: Floats  # 1 - leverage
    sizes: Floats  # |residual| / slack
    precisions: Floats  # the typical scale over the feature's own
    basis: Floats  # times the precisions
    scratch: Floats
    matrices: Floats  # the scores' prior covariance, the ridge, and the normal matrix's inverse

    @classmethod
    def blank(cls, state: State) -> "Cells":
        k, n = len(state.basis), len(state.sample)
        return cls._make(map(np.ones, [n] * 6 + [(k, n), (5, n), (3, k, k)]))


@kernel
def median_size(values: Floats, observed: Floats) -> float:
    """The median of |values| over some of the observed cells, evenly spread; 0 if none is."""
    stride = (len(values) - 1) // _MEDIAN_CELLS + 1
    sizes, n = np.empty(len(values) // stride + 1), 0
    for first in range(stride):  # further rounds make up for missing cells
        for i in range(first, len(values), stride):
            if observed[i] and n < len(sizes):
                sizes[n] = abs(values[i])
                n += 1
        if 2 * n >= len(sizes):
            break
    # Each size between the bounds narrows them. Counting vectorises, which quickselect would not.
    low, high = 0.0, np.inf
    for j in range(n):
        if low < sizes[j] < high:
            n_below = 0
            for i in range(n):
                n_below += sizes[i] < sizes[j]
            low, high = (sizes[j], high) if 2 * n_below < n else (low, sizes[j])
    return low


@kernel
def gather(x: Floats, state: State, cells: Cells) -> None:
    """Fill `cells` from the sampled features."""
    summary, sample, precisions = state.summary[0], state.sample, cells.precisions
    unit = summary["typical_scale"]
    for n in range(len(sample)):
        i = np.uint64(sample[n])
        cells.deviations[n], precisions[n] = x[i] - state.mean[i], state.scales[i]
    for n in range(len(sample)):
        precisions[n] = min(max(unit / precisions[n], 1 / HUGE), HUGE)
        deviation = cells.deviations[n] / unit * precisions[n]
        cells.observed[n] = deviation == deviation
        cells.deviations[n] = min(max(deviation, -HUGE), HUGE) if deviation == deviation else 0.0
    for j in range(len(state.basis)):
        for n in range(len(sample)):
            cells.basis[j, n] = state.basis[j, np.uint64(sample[n])] * precisions[n]
    for j in range(2):  # the ridge starts from the prior too
        add_noise(state.scatter, 1 / max(summary["weight"], LEAST_WEIGHT), 1.0, cells.matrices[j])


@kernel
def add_noise(scatter: Floats, factor: float, noise: float, result: Floats) -> None:
    """result = factor scatter + noise I, with enough more on the diagonal to outweigh rounding."""
    for a in range(len(scatter)):
        noise += ROUNDING_ERROR * factor * abs(scatter[a, a])
    for a in range(len(scatter)):
        for b in range(len(scatter)):
            result[a, b] = factor * scatter[a, b] + (noise if a == b else 0.0)


@kernel
def regress(cells: Cells, is_whole: bool, scores: Floats) -> float:
    """Reweighted least squares under the Geman-McClure loss. Returns the row's misfit.

    Each step solves (ridge + sum w u u') c = sum w u y, then sets w ∝ 1 / (1 + (e / t)²)², where
    t = WIDTH * max(misfit, 1) and the misfit is the median of |e|, in scales: 1 for a usual
    row. If the sample `is_whole`, e is the cell's distance from what the other cells predict,
    residual / (1 - leverage); among more cells none has much leverage, and e is the residual.
    """
    observed, deviations, residuals, slacks, sizes, _, basis, scratch, matrices = cells
    weights, full_weights, allowances, strays = scratch[0], scratch[1], scratch[2], scratch[3]
    (k, n), last = basis.shape, scratch[4]
    prior, ridge, normal = matrices[0], matrices[1], matrices[2]
    cholesky(ridge, k, 1.0)
    cholesky_invert(ridge, k)

    # With no scores yet, a cell is judged by how far its feature usually strays from the mean.
    _quadratic_forms(basis, prior, sizes)
    most = _MOST_SIGNAL * (median_size(sizes, observed) + 1) if is_whole else np.inf
    for i in range(n):
        variance = max(sizes[i], 0.0) + 1
        full_weights[i], allowances[i], last[i] = min(most / variance, 1.0), 1.0, 0.0
        sizes[i] = strays[i] = abs(deviations[i]) / np.sqrt(variance)
    missing = 1 - dot(observed, observed) / n
    if n < SMALLEST_FRAME:
        _favour_loud_features(cells.precisions, ridge, max(_QUIET_WEIGHT, missing), full_weights)
    strength = max(_PRIOR_STRENGTH, missing)
    for a in range(k):
        for b in range(k):
            ridge[a, b] = strength * ridge[a, b] + _LEAST_RIDGE * (a == b)
    if is_whole and missing > 0:
        # Each cell is predicted less exactly than in a complete row. Without an allowance for that,
        # the scales grow to the size of the signal that rows with few cells leave open.
        for i in range(n):
            weights[i] = observed[i] * full_weights[i]
        for used, result in ((full_weights, allowances), (weights, slacks)):
            _factor_normal(basis, used, ridge, normal)
            _set_slacks(basis, used, normal, result)
        for i in range(n):
            allowances[i] = np.sqrt(allowances[i] / slacks[i])

    misfit = median_size(sizes, observed) / MEDIAN_OF_NORMAL
    for step in range(_MOST_STEPS):
        narrowing = 1 / (WIDTH * max(misfit, 1.0))
        # However small its weight, a cell that has a component to itself would still be fitted.
        # So one that is an outlier both from its mean and from what the others predict has no say.
        limit = OUTLYING * beyond_chance(misfit, n * (1 - missing) - k)
        veto = 1 / limit if is_whole and step else 0.0
        for i in range(n):
            discount = (1 + min(sizes[i] * narrowing, HUGE) ** 2) ** 2
            discount *= 1 + min(min(sizes[i], strays[i]) * veto, HUGE) ** 8
            weights[i], residuals[i] = observed[i] * full_weights[i] / discount, deviations[i]
        for j in range(k):
            scores[j] = _weighted_dot(weights, basis[j], deviations)
        _factor_normal(basis, weights, ridge, normal)
        cholesky_solve(normal, scores, k)
        moved = 0.0
        for j in range(k):
            add_scaled(residuals, -scores[j], basis[j])
            moved, last[j] = moved + (scores[j] - last[j]) ** 2, scores[j]
        if is_whole:
            _set_slacks(basis, weights, normal, slacks)
        for i in range(n):
            slacks[i] *= allowances[i]
            sizes[i] = abs(residuals[i]) * observed[i] / slacks[i]
        misfit = median_size(sizes, observed) / MEDIAN_OF_NORMAL
        if moved < 0.01 * n:  # the fit moved by a tenth of the noise
            break
    return misfit


@inlined_kernel
def beyond_chance(misfit: float, n_spare: float) -> float:
    """The misfit over the most that chance gives a good row with this many cells to spare, or 1."""
    return max(misfit / (1 + _CHANCE / np.sqrt(max(n_spare, 1.0))), 1.0)


@kernel
def _factor_normal(basis: Floats, weights: Floats, ridge: Floats, normal: Floats) -> None:
    """normal = the Cholesky factor of ridge + sum w u u'."""
    for a in range(len(normal)):
        for b in range(a + 1):
            normal[a, b] = ridge[a, b] + _weighted_dot(weights, basis[a], basis[b])
    cholesky(normal, len(normal), _LEAST_RIDGE)


@kernel
def _set_slacks(basis: Floats, weights: Floats, normal: Floats, slacks: Floats) -> None:
    """slacks = 1 - w u' N⁻¹ u. `normal` holds N's Cholesky factor, and is left with N⁻¹."""
    cholesky_invert(normal, len(normal))
    _quadratic_forms(basis, normal, slacks)
    for i in range(len(slacks)):
        slacks[i] = max(1 - weights[i] * slacks[i], _LEAST_RIDGE)


@kernel
def _favour_loud_features(
    precisions: Floats, inverse_prior: Floats, least: float, weights: Floats
) -> None:
    """For each spare component, weigh one of the features with the largest scales most.

    In its own scale, a feature that varies by itself is like any other's noise. This sends a
    component that the features have no shared use for to the largest such variance, as in PCA.
    """
    k, trace, loud = len(inverse_prior), 0.0, 0.0
    for a in range(k):
        trace += inverse_prior[a, a]  # a half for a component like the noise, 0 for a strong one
    for _ in range(min(int(2 * trace + 0.5), k)):
        following = HUGE
        for precision in precisions:
            following = min(following, precision if precision > loud else HUGE)
        loud = following
    for i in range(len(weights) if loud else 0):
        weights[i] *= least + (1 - least) * min(loud / precisions[i], 1.0) ** 2


@inlined_kernel
def _weighted_dot(weights: Floats, left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * left[i] * right[i]
    return total


@kernel
def _quadratic_forms(basis: Floats, matrix: Floats, forms: Floats) -> None:
    """forms[i] = u_i' matrix u_i, for each sampled feature's part u_i of the basis."""
    for a in range(len(matrix)):
        for b in range(a + 1):
            entry = matrix[a, b] * (1 if a == b else 2)
            for i in range(len(forms)):
                forms[i] = entry * basis[a, i] * basis[b, i] + (forms[i] if a else 0.0)


@kernel
def is_relit(x: Floats, state: State, cells: Cells, misfit: float) -> bool:
    """Whether this is a frame that fits badly as a whole because the light has changed.

    Its residual is then alike in neighbouring cells, and it is neither black nor a glare.
    """
    if len(x) < SMALLEST_FRAME or misfit < 2:
        return False
    scratch, observed, unit = cells.scratch, cells.observed, state.summary[0]["typical_scale"]
    errors, steps, pairs, levels, fits = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    for n in range(len(observed)):
        errors[n], levels[n] = unit * cells.residuals[n] / cells.precisions[n], x[state.sample[n]]
        fits[n] = levels[n] - errors[n]
    for n in range(len(observed) - 1):
        steps[n], pairs[n] = errors[n + 1] - errors[n], observed[n + 1] * observed[n]
    level = min(median_size(levels, observed), median_size(fits, observed))
    return median_size(steps[:-1], pairs[:-1]) < median_size(errors, observed) < 2 * level


@kernel
def project(state: State, cells: Cells, scores: Floats, widenings: Floats, rows: Floats) -> None:
    """Each row's scores on the basis, in the data's units, and what its limits are widened by.

    The ridge shrinks a score that few cells support. Learning makes up for that through the
    residuals, and a read by one more step (iterated Tikhonov).
    """
    state, cells, scores, rows = borrowed((state, cells, scores, rows))
    (k, n), unit = cells.basis.shape, state.summary[0]["typical_scale"]
    shrunken, ridge, inverse = np.zeros(k), cells.matrices[1], cells.matrices[2]
    for t in range(len(rows)):
        widenings[t] = 1.0
        if unit:
            gather(rows[t], state, cells)
            misfit = regress(cells, n == rows.shape[1], shrunken)
            widenings[t] = misfit if is_relit(rows[t], state, cells, misfit) else 1.0
        for a in range(k):
            scores[t, a] = unit * shrunken[a]
        share = _PRIOR_STRENGTH / max(_PRIOR_STRENGTH, 1 - dot(cells.observed, cells.observed) / n)
        for a in range(k if unit and n == rows.shape[1] else 0):
            add_scaled(scores[t], unit * share * dot(ridge[a], shrunken), inverse[a])


@inlined_kernel
def fit_block(basis: Floats, scores: Floats, start: int, fit: Floats) -> None:
    """fit = scores' basis, from feature `start` on. Taking three axes in a loop saves stores."""
    real, last = fit.dtype.type, len(basis) - 1
    for j in range(0, len(basis), 3):
        second, third = min(j + 1, last), min(j + 2, last)
        a, b, c = basis[j, start : start + len(fit)], basis[second, start:], basis[third, start:]
        p, q = real(scores[j]), real(scores[second] if second > j else 0)
        r = real(scores[third] if third > second else 0)
        for i in range(len(a)):
            fit[i] = p * a[i] + q * b[i] + r * c[i] + (fit[i] if j else real(0))


@kernel
def split(rows: Floats, state: State, scores: Floats, parts: Floats) -> None:
    """parts = the low-rank part and the rest. A feature that was never observed has no rest."""
    block = np.empty(BLOCK, state.mean.dtype)
    for t in range(len(rows)):
        for start in range(0, rows.shape[1], BLOCK):
            row, mean = rows[t, start : start + BLOCK], state.mean[start:]
            low_rank, rest = parts[t, 0, start:], parts[t, 1, start:]
            fit_block(state.basis, scores[t], start, block)
            for i in range(len(row)):
                fit, is_observed = block[i] + mean[i], row[i] == row[i]
                fit = fit if fit == fit else row[i] if is_observed else 0.0
                low_rank[i], rest[i] = fit, row[i] - fit if is_observed else 0.0


@kernel
def flag(rows: Floats, state: State, scores: Floats, widenings: Floats, mask: np.ndarray) -> None:
    """mask = |rest| > OUTLYING * widening * noise scale."""
    block, (factor, ceiling) = np.empty(BLOCK, state.mean.dtype), noise_tail(state)
    for t in range(len(rows)):
        for start in range(0, rows.shape[1], BLOCK):
            row, flags = rows[t, start : start + BLOCK], mask[t, start:]
            mean, scale, reach = state.mean[start:], state.scales[start:], OUTLYING * widenings[t]
            fit_block(state.basis, scores[t], start, block)
            for i in range(len(row)):
                noise = max(scale[i], factor * min(scale[i], ceiling))
                flags[i] = abs(row[i] - (block[i] + mean[i])) > reach * noise


@kernel
def noise_tail(state: State) -> tuple[float, float]:
    """A feature's noise scale is `max(scale, factor * min(scale, ceiling))`. Returns those two.

    A noisy pixel, such as a branch, needs less widening. Sensors' scales cannot be compared.
    """
    summary, is_frame = state.summary[0], len(state.mean) >= SMALLEST_FRAME
    return summary["tail_factor"], summary["typical_scale"] if is_frame else np.inf
