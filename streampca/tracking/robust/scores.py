"""A row's robust scores.

Scores come from a sample of the features. Each feature is measured in its own noise scale, so its
units do not matter, and every square is within range whatever the size of the data.
"""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.decomposition import OUTLYING
from streampca.core.jit import inlined_kernel, kernel
from streampca.core.linalg import add_scaled, dot
from streampca.core.solvers import cholesky, cholesky_invert, cholesky_solve

# The rows of `features`, which has a column for each feature. A mean is NaN until it is observed.
MEAN, SCALE = range(2)
# The entries of `summary`. TYPICAL is the median scale, and 0 until the stream has changed.
TYPICAL, TAIL, WEIGHT, RESIDUAL_ENERGY, STEP, FIRST_SCALE, ROW_LEAD, N_POLLED, AGE = range(9)
# The rows of `cells`, which has a column for each sampled feature. The basis follows them.
# DEVIATION and RESIDUAL are in the feature's own scales. PRECISION is the typical scale over its
# own, and multiplies its part of the basis. SLACK is 1 - leverage, and SIZE is |RESIDUAL| / SLACK.
# BOOST multiplies a feature's gain.
DEVIATION, PRECISION, OBSERVED, CELL_WEIGHT, RESIDUAL, SLACK, SIZE, BOOST, BASIS = range(9)

MEDIAN_OF_NORMAL = 0.6745  # the median of |z|
WIDTH = 3.0  # a cell's weight is a quarter at this many scales
HUGE = 1e25  # in scales: larger deviations are clipped, so that no product overflows
LEAST_WEIGHT = 1e-100  # the least weight of a row
_ROUNDING_ERROR = 1e-14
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
# A misfit of most cells is taken for a change of light only in a row this wide. In a row of
# sensors it is a fault.
SMALLEST_FRAME = 256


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
    if n == 0:
        return 0.0
    # Quickselect, with partitions that do not branch on the data.
    low, high, middle = 0, n, (n - 1) // 2
    while True:
        pivot = sizes[middle]
        less = _partition(sizes, low, high, pivot)
        if middle < less:
            high = less
            continue
        low = _partition(sizes, less, high, np.nextafter(pivot, np.inf))
        if middle < low or low == less:
            return pivot


@kernel
def _partition(values: Floats, low: int, high: int, pivot: float) -> int:
    """Move the values below `pivot` to the front of the range, and return where they end."""
    end = np.uint64(low)
    for i in range(np.uint64(low), np.uint64(high)):
        value = values[i]
        values[i] = values[end]
        values[end] = value
        end += np.uint64(value < pivot)
    return int(np.int64(end))


@kernel
def gather(
    x: Floats, features: Floats, basis: Floats, sample: Ints, unit: float, cells: Floats
) -> None:
    """Fill `cells` from the sampled features."""
    for n in range(len(sample)):
        i = np.uint64(sample[n])
        cells[DEVIATION, n], cells[PRECISION, n] = x[i] - features[MEAN, i], features[SCALE, i]
    for n in range(len(sample)):
        cells[PRECISION, n] = min(max(unit / cells[PRECISION, n], 1 / HUGE), HUGE)
        deviation = cells[DEVIATION, n] / unit * cells[PRECISION, n]
        is_observed = deviation == deviation
        cells[OBSERVED, n] = is_observed
        cells[DEVIATION, n] = min(max(deviation, -HUGE), HUGE) if is_observed else 0.0
        cells[SLACK, n] = 1.0
    for j in range(len(basis)):
        for n in range(len(sample)):
            cells[BASIS + j, n] = basis[j, np.uint64(sample[n])] * cells[PRECISION, n]


@kernel
def score_prior(scatter: Floats, weight: float) -> Floats:
    """The scores' covariance plus the noise's, which is 1."""
    return loaded(scatter, 1 / max(weight, LEAST_WEIGHT), 1.0)


@kernel
def loaded(scatter: Floats, factor: float, noise: float) -> Floats:
    """factor * scatter + noise * I, with enough more on the diagonal to outweigh rounding."""
    result, trace = np.empty_like(scatter), 0.0
    for a in range(len(scatter)):
        trace += abs(scatter[a, a])
    for a in range(len(scatter)):
        for b in range(len(scatter)):
            result[a, b] = factor * scatter[a, b]
        result[a, a] += noise + _ROUNDING_ERROR * factor * trace
    return result


@kernel
def regress(cells: Floats, prior: Floats, is_whole: bool, is_read: bool, scores: Floats) -> float:
    """Reweighted least squares under the Geman-McClure loss. Returns the row's misfit.

    Each step solves (ridge + sum w u u') c = sum w u y, then sets w ∝ 1 / (1 + (e / t)²)², where
    t = WIDTH * max(misfit, 1) and the misfit is the median of |e|, in scales: 1 for a usual
    row. If the sample `is_whole`, e is the cell's distance from what the other cells predict,
    residual / (1 - leverage); among more cells none has much leverage, and e is the residual.

    The ridge shrinks a score that few cells support. Learning makes up for that through the
    residuals. If the row `is_read`, one more step does (iterated Tikhonov).
    """
    k, n = len(scores), cells.shape[1]
    deviations, observed = cells[DEVIATION], cells[OBSERVED]
    weights, residuals, sizes = cells[CELL_WEIGHT], cells[RESIDUAL], cells[SIZE]
    ridge, normal, last = prior.copy(), np.empty((k, k)), np.zeros(k)
    cholesky(ridge, k, 1.0)
    cholesky_invert(ridge, k)

    # With no scores yet, a cell is judged by how far its feature usually strays from the mean.
    _quadratic_forms(cells, prior, sizes)
    most = _MOST_SIGNAL * (median_size(sizes, observed) + 1) if is_whole else np.inf
    full_weights, allowances = np.empty(n), np.ones(n)
    for i in range(n):
        variance = max(sizes[i], 0.0) + 1
        full_weights[i] = min(most / variance, 1.0)
        sizes[i] = deviations[i] / np.sqrt(variance)
    missing = 1 - dot(observed, observed) / n
    if n < SMALLEST_FRAME:
        _favour_loud_features(cells[PRECISION], ridge, max(_QUIET_WEIGHT, missing), full_weights)
    strength = max(_PRIOR_STRENGTH, missing)
    for a in range(k):
        for b in range(k):
            ridge[a, b] = strength * ridge[a, b] + _LEAST_RIDGE * (a == b)
    if is_whole and missing > 0:
        _allow_for_gaps(cells, full_weights, ridge, allowances)

    misfit = median_size(sizes, observed) / MEDIAN_OF_NORMAL
    strays = sizes.copy()
    for step in range(_MOST_STEPS):
        narrowing = 1 / (WIDTH * max(misfit, 1.0))
        for i in range(n):
            discount = (1 + min(abs(sizes[i]) * narrowing, HUGE) ** 2) ** 2
            weights[i] = observed[i] * full_weights[i] / discount
        # However small its weight, a cell that has a component to itself would still be fitted.
        # So one that is an outlier both from its mean and from what the others predict has no say.
        limit = OUTLYING * beyond_chance(misfit, n * (1 - missing) - k)
        for i in range(n if is_whole and step else 0):
            weights[i] /= 1 + min(min(sizes[i], abs(strays[i])) / limit, HUGE) ** 8
        for a in range(k):
            scores[a] = _weighted_dot(weights, cells[BASIS + a], deviations)
        _factor_normal(cells, weights, ridge, normal)
        cholesky_solve(normal, scores, k)
        for i in range(n):
            residuals[i] = deviations[i]
        for j in range(k):
            add_scaled(residuals, -scores[j], cells[BASIS + j])
        if is_whole:
            cholesky_invert(normal, k)
            _quadratic_forms(cells, normal, sizes)
            for i in range(n):
                cells[SLACK, i] = max(1 - weights[i] * sizes[i], _LEAST_RIDGE) * allowances[i]
        for i in range(n):
            sizes[i] = abs(residuals[i]) * observed[i] / cells[SLACK, i]
        misfit = median_size(sizes, observed) / MEDIAN_OF_NORMAL
        moved = 0.0
        for j in range(k):
            moved += (scores[j] - last[j]) ** 2
            last[j] = scores[j]
        if moved < 0.01 * n:  # the fit moved by a tenth of the noise
            break
    if is_read and is_whole:
        for a in range(k):
            pull = _PRIOR_STRENGTH / strength * dot(ridge[a], last)
            for b in range(k):
                scores[b] += normal[a, b] * pull
    return misfit


@kernel
def beyond_chance(misfit: float, n_spare: float) -> float:
    """The misfit over the most that chance gives a good row with this many cells to spare, or 1."""
    return max(misfit / (1 + _CHANCE / np.sqrt(max(n_spare, 1.0))), 1.0)


@kernel
def _factor_normal(cells: Floats, weights: Floats, ridge: Floats, normal: Floats) -> None:
    """normal = the Cholesky factor of ridge + sum w u u'."""
    for a in range(len(normal)):
        for b in range(a + 1):
            normal[a, b] = ridge[a, b] + _weighted_dot(weights, cells[BASIS + a], cells[BASIS + b])
    cholesky(normal, len(normal), _LEAST_RIDGE)


@kernel
def _favour_loud_features(
    precisions: Floats, inverse_prior: Floats, least: float, weights: Floats
) -> None:
    """For each spare component, weigh one of the features with the largest scales most.

    In its own scale, a feature that varies by itself is like any other's noise. This sends a
    component that the features have no shared use for to the largest such variance, as in PCA.
    """
    k, trace = len(inverse_prior), 0.0
    for a in range(k):
        trace += inverse_prior[a, a]  # a half for a component like the noise, 0 for a strong one
    n_spare, loud = min(int(2 * trace + 0.5), k), 0.0
    if n_spare < 1:
        return
    for _ in range(n_spare):
        following = HUGE
        for precision in precisions:
            following = min(following, precision if precision > loud else HUGE)
        loud = following
    for i in range(len(weights)):
        weights[i] *= least + (1 - least) * min(loud / precisions[i], 1.0) ** 2


@kernel
def _allow_for_gaps(cells: Floats, weights: Floats, ridge: Floats, allowances: Floats) -> None:
    """How many times less exactly each cell is predicted than it would be in a complete row.

    Otherwise the scales grow to the size of the signal that rows with few cells leave open.
    """
    normal, forms = np.empty_like(ridge), np.empty(len(weights))
    for is_complete in (True, False):
        used = weights.copy()
        for i in range(len(used)):
            used[i] *= 1.0 if is_complete else cells[OBSERVED, i]
        _factor_normal(cells, used, ridge, normal)
        cholesky_invert(normal, len(normal))
        _quadratic_forms(cells, normal, forms)
        for i in range(len(used)):
            slack = max(1 - used[i] * forms[i], _LEAST_RIDGE)
            allowances[i] = slack if is_complete else np.sqrt(allowances[i] / slack)


@inlined_kernel
def _weighted_dot(weights: Floats, left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * left[i] * right[i]
    return total


@kernel
def _quadratic_forms(cells: Floats, matrix: Floats, forms: Floats) -> None:
    """forms[i] = u_i' matrix u_i, for each sampled feature's part u_i of the basis."""
    forms[:] = 0.0
    for a in range(len(matrix)):
        for b in range(a + 1):
            entry = matrix[a, b] * (1 if a == b else 2)
            left, right = cells[BASIS + a], cells[BASIS + b]
            for i in range(len(forms)):
                forms[i] += entry * left[i] * right[i]


@kernel
def is_relit(x: Floats, sample: Ints, cells: Floats, unit: float, misfit: float) -> bool:
    """Whether this is a frame that fits badly as a whole because the light has changed.

    Its residual is then alike in neighbouring cells, and it is neither black nor a glare.
    """
    if len(x) < SMALLEST_FRAME or misfit < 2:
        return False
    residuals, observed = cells[RESIDUAL] / cells[PRECISION], cells[OBSERVED]
    size = median_size(residuals, observed)
    roughness = median_size(residuals[1:] - residuals[:-1], observed[1:] * observed[:-1])
    level = median_size(x[sample], observed)
    fitted = median_size(x[sample] - unit * residuals, observed)
    return roughness < size and unit * size < 2 * min(level, fitted)


@kernel
def project(
    features: Floats,
    basis: Floats,
    sample: Ints,
    scatter: Floats,
    summary: Floats,
    rows: Floats,
    scores: Floats,
    widenings: Floats,
) -> None:
    """Each row's scores on the basis, in the data's units, and what its limits are widened by."""
    unit, prior = summary[TYPICAL], score_prior(scatter, summary[WEIGHT])
    cells = np.empty((BASIS + len(basis), len(sample)))
    scores[:], widenings[:] = 0.0, 1.0
    for t in range(len(rows) if unit else 0):
        gather(rows[t], features, basis, sample, unit, cells)
        misfit = regress(cells, prior, len(sample) == rows.shape[1], True, scores[t])
        for j in range(len(basis)):
            scores[t, j] *= unit
        if is_relit(rows[t], sample, cells, unit, misfit):
            widenings[t] = misfit
