"""One step of the robust tracker: the noise scales, the mean and the basis."""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.decomposition import OUTLYING
from streampca.core.jit import kernel
from streampca.core.solvers import cholesky, cholesky_solve, forward_substitute
from streampca.tracking.robust.passes import LEAST_SCALE, update
from streampca.tracking.robust.scores import (
    AGE,
    BASIS,
    BOOST,
    FIRST_SCALE,
    MEAN,
    MEDIAN_OF_NORMAL,
    OBSERVED,
    PRECISION,
    RESIDUAL,
    RESIDUAL_ENERGY,
    ROW_LEAD,
    SCALE,
    SIZE,
    STEP,
    TAIL,
    TYPICAL,
    WEIGHT,
    gather,
    is_relit,
    median_size,
    regress,
    score_prior,
)

# The rows of `history`, for the sampled features: the latest reading, and the share observed.
LAST_ROW, COVERAGE = range(2)
TAIL_BINS = 6  # half-octaves of residual size, from OUTLYING scales up
# Row t weighs t² at least until the half-life takes over, since the first rows were fitted badly.
_AMNESIA = 2.0
# A scale can change by e to this power within the model's memory. It then jitters by a tenth.
_SCALE_SPEED = 4.0
_FASTEST_SCALE_RATE = 0.4
_BAD_ROW_VOTE = 1 / 3  # of a good row's, on the scales: they must follow a lasting rise in noise
# Readings in steps have a scale of at least this many steps, so that two steps are no outlier.
_ROUNDING = 0.6
# In a drawing without noise the smallest step is the object itself. Real steps are finer than this.
_COARSEST_STEP = 1 / 64
_FARTHEST = 10.0  # T² a coefficient, beyond which a row inside the subspace is discounted too
_BAD_MISFIT = 3.0
# If, within the first rows, one changes this much less than the first did, the first was wild.
_TRIAL_ROWS, _FALSE_START = 20, 20.0
_PLAUSIBLE = 10.0  # times the fit's usual size: a larger error is not put down to the basis
_SKEW = 0.1  # how far the sample's basis may drift from orthonormal
_LEAST_TAIL_SHARE = 1e-3
# A row unlike earlier ones has 1 / leverage rows behind its fit. A feature's lead in the vote is
# cut to this multiple of that, for each coefficient, so a fit on little evidence is soon mended.
_TRUST = 2.0


@kernel
def learn_rows(
    rows: Floats,
    features: Floats,
    basis: Floats,
    sample: Ints,
    scatter: Floats,
    summary: Floats,
    votes: Floats,
    history: Floats,
    tail_counts: Floats,
    decay: float,
) -> None:
    """Recursive least squares of each feature on the row's robust scores c, with a shared gain.

    With row weight v, s = v / W and down-weighted residual p:
    W += v, C += v (1 - s) c c', basis += v (1 - s) C⁻¹ c p', mean += s (basis' c + p).
    """
    k, is_whole = len(basis), len(sample) == rows.shape[1]
    cells, scores = np.empty((BASIS + k, len(sample))), np.empty(k)
    half_life = -np.log(2) / np.log(decay) if decay < 1 else np.inf
    for t in range(len(rows)):
        x = rows[t]  # iterating would hide that it is contiguous, and the loops would not vectorise
        change, floor = _note_change(x, sample, history[LAST_ROW], summary, cells)
        is_misled = summary[AGE] < _TRIAL_ROWS and change * _FALSE_START < summary[FIRST_SCALE]
        if change and (is_misled or summary[TYPICAL] == 0 or summary[ROW_LEAD] < 0):
            _start(x, change, features, votes, scatter, summary, tail_counts)
            continue
        unit = summary[TYPICAL]
        if unit:
            gather(x, features, basis, sample, unit, cells)
        if unit == 0 or not cells[OBSERVED].any():
            _admit(x, features, unit)
            continue
        if _is_skewed(cells):
            _orthonormalise(features, basis, sample, scatter)
            gather(x, features, basis, sample, unit, cells)

        prior = score_prior(scatter, summary[WEIGHT])
        misfit = max(regress(cells, prior, is_whole, scores), 1.0)
        weight, is_bad = 1.0, False
        if not is_relit(x, sample, cells, unit, misfit):
            weight, is_bad = _row_weight(misfit, prior, scores), misfit > _BAD_MISFIT
        summary[ROW_LEAD] = min(summary[ROW_LEAD] + (-1 if is_bad else 1), half_life + _TRIAL_ROWS)
        summary[AGE] += 1
        kept = min(decay, summary[AGE] / (summary[AGE] + _AMNESIA))
        summary[WEIGHT] = kept * summary[WEIGHT] + weight
        share = weight / summary[WEIGHT]
        gains = _gains(scatter, scores, kept, weight * (1 - share))
        leverage = share + (gains * scores).sum()
        _note_residuals(cells, misfit, kept, share, len(x), tail_counts, summary)

        rate = min(_SCALE_SPEED * (1 - kept), _FASTEST_SCALE_RATE) * max(1 / misfit, _BAD_ROW_VOTE)
        # A frozen stream says nothing of the noise, and must not wear the scales down.
        up, down = 1 + rate, 1 / (1 + rate) if change else 1.0
        patience = min(half_life, _TRUST * (k + 1) / leverage)
        plausible = _PLAUSIBLE * unit * (misfit + np.sqrt((scores**2).sum() / len(sample)))
        _catch_up(history[COVERAGE], share, leverage, cells)
        steps = (share, leverage, misfit, up, down, floor, unit, patience, plausible)
        update(x, features, basis, votes, scores * unit, gains / unit, cells, steps)
        _follow_typical(cells, floor, scatter, summary)


@kernel
def _note_change(
    x: Floats, sample: Ints, last_row: Floats, summary: Floats, cells: Floats
) -> tuple[float, float]:
    """The size of the change from the last row, 0 if there is none; and the least scale allowed.

    The smallest change ever seen is taken for the step in which readings come.
    """
    smallest, largest, changes, is_known = np.inf, 0.0, cells[RESIDUAL], cells[OBSERVED]
    for n in range(len(sample)):
        cell = x[np.uint64(sample[n])]
        changes[n] = abs(cell - last_row[n])
        is_known[n] = changes[n] == changes[n]
        if cell == cell:
            smallest = min(smallest, changes[n] if changes[n] > 0 else np.inf)
            largest, last_row[n] = max(largest, abs(cell)), cell
    summary[STEP] = min(summary[STEP], smallest)
    floor = max(_ROUNDING * min(summary[STEP], _COARSEST_STEP * largest), LEAST_SCALE)
    if smallest == np.inf:
        return 0.0, floor
    return max(median_size(changes, is_known) / MEDIAN_OF_NORMAL, floor), floor


@kernel
def _admit(x: Floats, features: Floats, scale: float) -> None:
    """A feature's first reading is its mean."""
    for i in range(len(x)):
        if np.isnan(features[MEAN, i]):
            features[MEAN, i], features[SCALE, i] = x[i], scale


@kernel
def _start(
    x: Floats,
    scale: float,
    features: Floats,
    votes: Floats,
    scatter: Floats,
    summary: Floats,
    tail_counts: Floats,
) -> None:
    """Begin afresh, with this row as the mean and its change from the last as every scale.

    That happens at the first change, after a false start, and when bad rows have won the vote.
    """
    for i in range(len(x)):
        features[MEAN, i] = features[MEAN, i] if np.isnan(x[i]) else x[i]
        features[SCALE, i], votes[i] = scale, 0.0
    scatter[:], tail_counts[:] = 0.0, 0.0
    summary[TYPICAL] = summary[FIRST_SCALE] = scale
    summary[WEIGHT], summary[TAIL], summary[ROW_LEAD] = 1.0, 1.0, _TRIAL_ROWS
    summary[RESIDUAL_ENERGY] = summary[AGE] = 0.0


@kernel
def _row_weight(misfit: float, prior: Floats, scores: Floats) -> float:
    """No row counts for more than a usual one's residual, and a bad row for far less."""
    k = len(scores)
    cholesky(prior, k, 1.0)
    t2 = forward_substitute(prior, scores.copy(), k)
    weight = 1 / (misfit * max(misfit / _BAD_MISFIT, 1.0)) ** 2
    return max(min(weight, _FARTHEST * (k + 1) / max(t2, 1.0)), 1e-200)


@kernel
def _catch_up(coverage: Floats, share: float, leverage: float, cells: Floats) -> None:
    """The shared gain is too small for a feature that was often missing: raise it in proportion."""
    for i in range(len(coverage)):
        coverage[i] += share * (cells[OBSERVED, i] - coverage[i])
        cells[BOOST, i] = 1 / min(max(coverage[i], leverage), 1.0)


@kernel
def _is_skewed(cells: Floats) -> bool:
    for a in range(BASIS, len(cells)):
        for b in range(BASIS, a + 1):
            product = 0.0
            for i in range(cells.shape[1]):
                product += cells[a, i] * cells[b, i]
            if abs(product - (a == b)) > _SKEW:
                return True
    return False


@kernel
def _orthonormalise(features: Floats, basis: Floats, sample: Ints, scatter: Floats) -> None:
    """Gram-Schmidt over the sample. The scatter changes with the basis, so the fit stays.

    An axis with nothing of its own, as all are at first, restarts in an arbitrary direction.
    """
    k, d = basis.shape
    old_in_new = np.zeros((k, k))
    for a in range(k):
        for is_restart in (False, True):
            if is_restart:
                for i in range(d):
                    basis[a, i] = 0.0 if np.isnan(features[MEAN, i]) else _scrambled(a * d + i)
            before = _sample_dot(basis, sample, a, a)
            for b in range(a):
                overlap = _sample_dot(basis, sample, a, b)
                old_in_new[a, b] += 0.0 if is_restart else overlap
                for i in range(d):
                    basis[a, i] -= overlap * basis[b, i]
            length = np.sqrt(_sample_dot(basis, sample, a, a))
            is_own = length > 1e3 * np.finfo(basis.dtype).eps * np.sqrt(before)
            factor = 1 / length if is_own else 0.0
            for i in range(d):
                basis[a, i] *= factor
            if is_own:
                old_in_new[a, a] = 0.0 if is_restart else length
                break
    old = scatter.copy()
    for _ in range(2):  # scatter = old_in_new' scatter old_in_new, one side at a time
        for a in range(k):
            for b in range(k):
                scatter[a, b] = 0.0
                for c in range(k):
                    scatter[a, b] += old[c, a] * old_in_new[c, b]
        old = scatter.copy()


@kernel
def _sample_dot(basis: Floats, sample: Ints, a: int, b: int) -> float:
    total = 0.0
    for i in sample:
        total += np.float64(basis[a, i]) * basis[b, i]
    return total


@kernel
def _scrambled(number: int) -> float:
    """A number between -1/2 and 1/2 with no pattern, and the same on every machine."""
    for _ in range(3):
        number = (number * number % 2147483647 + 48271 * number + 12345) % 2147483647
    return number / 2147483647 - 0.5


@kernel
def _gains(scatter: Floats, scores: Floats, kept: float, weight: float) -> Floats:
    """Add the scores to their scatter C, and return weight C⁻¹ scores."""
    k = len(scores)
    factor, gains = np.empty((k, k)), weight * scores
    for a in range(k):
        for b in range(k):
            factor[a, b] = scatter[a, b] = kept * scatter[a, b] + gains[a] * scores[b]
        factor[a, a] += weight + 1e-200  # one row of noise, so that a still axis has a finite gain
    cholesky(factor, k, weight + 1e-200)
    cholesky_solve(factor, gains, k)
    return gains


@kernel
def _note_residuals(
    cells: Floats,
    misfit: float,
    kept: float,
    share: float,
    width: int,
    counts: Floats,
    summary: Floats,
) -> None:
    """Follow the good cells' squared residuals, and find where the noise ends.

    Shadows and compression give noise a tail far beyond a normal one's. It ends where a histogram
    of the residuals' sizes stops falling: from there on, outliers are the commoner cause.
    The last of `counts` is of all cells.
    """
    for j in range(len(counts)):
        counts[j] *= kept
    energy, n_good, n_observed = 0.0, 0.0, 0.0
    limit = OUTLYING * misfit
    for i in range(cells.shape[1]):
        is_good = cells[OBSERVED, i] * (cells[SIZE, i] <= limit * summary[TAIL])
        energy += is_good * cells[RESIDUAL, i] ** 2
        n_good += is_good
        n_observed += cells[OBSERVED, i]
    for size in cells[SIZE]:
        if limit < size < limit * 2 ** (TAIL_BINS / 2):
            counts[min(int(2 * np.log2(size / limit)), TAIL_BINS - 1)] += 1
    counts[TAIL_BINS] += n_observed
    summary[RESIDUAL_ENERGY] += share * (width * energy / max(n_good, 1) - summary[RESIDUAL_ENERGY])
    end = 0
    while end < TAIL_BINS - 1 and counts[end] > _LEAST_TAIL_SHARE * counts[TAIL_BINS]:
        if counts[end] < counts[end + 1]:
            break
        end += 1
    is_real = counts[0] - counts[end] > 3 * np.sqrt(counts[0] + counts[end])
    summary[TAIL] = 2 ** ((end + 1) / 2) if is_real else 1.0


@kernel
def _follow_typical(cells: Floats, floor: float, scatter: Floats, summary: Floats) -> None:
    """Bring the typical scale up to date, and with it all that is measured in it."""
    old = summary[TYPICAL]
    new = max(old / median_size(cells[PRECISION], cells[OBSERVED]), floor)
    summary[TYPICAL] = min(max(new, old / 2), old * 2)
    factor = (old / summary[TYPICAL]) ** 2
    scatter *= factor
    summary[RESIDUAL_ENERGY] *= factor
