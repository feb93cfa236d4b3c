"""One step of the robust tracker: the noise scales, the mean and the basis."""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.decomposition import OUTLYING
from streampca.core.jit import kernel
from streampca.core.linalg import dot
from streampca.core.resolution import NOISE_IN_STEPS, note_steps, resolution
from streampca.core.solvers import cholesky, cholesky_solve, forward_substitute
from streampca.tracking.robust.basis import is_skewed, straighten
from streampca.tracking.robust.features import update
from streampca.tracking.robust.noise import SCALE_SPEED, follow_typical, note_change, note_residuals
from streampca.tracking.robust.poll import RIVAL_ROWS, poll_row, review
from streampca.tracking.robust.scores import (
    AGE,
    BASIS,
    BOOST,
    FIRST_SCALE,
    LEAST_WEIGHT,
    MEAN,
    N_POLLED,
    OBSERVED,
    RESIDUAL,
    RESIDUAL_ENERGY,
    ROW_LEAD,
    SCALE,
    SMALLEST_FRAME,
    TAIL,
    TYPICAL,
    WEIGHT,
    beyond_chance,
    gather,
    is_relit,
    loaded,
    regress,
    score_prior,
)

# The rows of `history`, for the sampled features: the latest reading, the share observed, and the
# latest row that came twice running.
LAST_ROW, COVERAGE, IDLE_ROW = range(3)
# Row t has weight t² until the half-life takes over, since the first rows were fitted badly.
_AMNESIA = 2.0
_FASTEST_SCALE_RATE = 0.4  # the share by which a scale may change on one of the first rows
# A bad row moves the scales by this share of a good row's step, so they follow a rise in noise.
_BAD_ROW_VOTE = 1 / 3
_FARTHEST = 10.0  # T² a coefficient, beyond which a row inside the subspace is discounted too
# Any n_components cells fit exactly, so a row is weighted by its further cells. A row with none
# still shows how the features vary together, and counts as if it had this many.
_LEAST_SPARE = 0.1
_BAD_MISFIT = 3.0  # a row with a larger misfit is bad; a good row seldom has one, even if narrow
# The first change between rows sets every scale. If one of the next rows changes this many times
# less, the first change came from a wild row, and learning starts again.
_TRIAL_ROWS, _FALSE_START = 20, 20.0
_OTHER_UNITS = 30.0  # a sensor whose first change is this many times smaller has other units
_PLAUSIBLE = 10.0  # an error this many times the fit's usual size is blamed on the mean alone
# A fit to an unusual row rests on only 1 / leverage rows. So that a wrong fit is soon outvoted, a
# feature's votes are capped at this many times that number, for each coefficient.
_TRUST = 2.0
_MOST_LEAD = 1e6  # beyond it, float32 could not count single votes


@kernel
def learn_rows(
    features: Floats,
    basis: Floats,
    sample: Ints,
    scatter: Floats,
    summary: Floats,
    votes: Floats,
    history: Floats,
    steps: Floats,
    reference: Floats,
    poll: Floats,
    tail_counts: Floats,
    n_read: Ints,
    decay: float,
    rows: Floats,
    n_rows: int,
    first_number: int,
) -> None:
    """Recursive least squares of each feature on the row's robust scores c, with a shared gain.

    With row weight v, s = v / W and down-weighted residual p:
    W += v, C += v (1 - s) c c', basis += v (1 - s) C⁻¹ c p', mean += s (basis' c + p).

    Of the leading `n_rows`, those that were read before are skipped, so a call can be repeated.
    """
    k, is_whole = len(basis), len(sample) == rows.shape[1]
    cells, scores = np.empty((BASIS + k, len(sample))), np.empty(k)
    half_life = -np.log(2) / np.log(decay) if decay < 1 else np.inf
    for t in range(max(n_read[0] - first_number, 0), n_rows):
        n_read[0] = first_number + t + 1
        x = rows[t]  # iterating would hide that it is contiguous, and the loops would not vectorise
        note_steps(x, steps)
        change, floor = note_change(x, sample, history[LAST_ROW], summary, cells)
        is_misled = summary[AGE] < _TRIAL_ROWS and change * _FALSE_START < summary[FIRST_SCALE]
        if change and (is_misled or summary[TYPICAL] == 0 or summary[ROW_LEAD] < 0):
            _start(x, change, features, votes, scatter, summary, tail_counts)
            if len(x) < SMALLEST_FRAME:
                _lower_scales(features[SCALE], cells[RESIDUAL], floor)
            continue
        unit = summary[TYPICAL]
        if unit:
            gather(x, features, basis, sample, unit, cells)
        # A still frame is learned: what stays in view is background.
        is_idle = len(x) < SMALLEST_FRAME and _is_idle(x, change, history[IDLE_ROW])
        if unit == 0 or is_idle or not cells[OBSERVED].any():
            _admit(x, features, unit)
            continue
        for _ in range(2):
            if not is_skewed(cells):
                break
            straighten(features, basis, cells, unit, scatter)
            gather(x, features, basis, sample, unit, cells)

        prior = score_prior(scatter, summary[WEIGHT])
        misfit = max(regress(cells, prior, is_whole, False, scores), 1.0)
        n_spare = max(dot(cells[OBSERVED], cells[OBSERVED]) - k, _LEAST_SPARE)
        excess = beyond_chance(misfit, n_spare)
        weight, is_bad = 1.0, False
        if not is_relit(x, sample, cells, unit, misfit):
            weight, is_bad = _row_weight(excess, prior, scores), misfit > _BAD_MISFIT
        weight *= n_spare / max(len(sample) - k, _LEAST_SPARE)
        summary[ROW_LEAD] = min(summary[ROW_LEAD] + (-1 if is_bad else 1), half_life + _TRIAL_ROWS)
        summary[AGE] += 1
        kept = min(decay, summary[AGE] / (summary[AGE] + _AMNESIA))
        summary[WEIGHT] = kept * summary[WEIGHT] + weight
        share = weight / summary[WEIGHT]
        gains = _gains(scatter, scores, kept, weight * (1 - share))
        leverage = share + dot(gains, scores)
        note_residuals(cells, misfit, kept, share, len(x), tail_counts, summary)

        rate = min(SCALE_SPEED * (1 - kept), _FASTEST_SCALE_RATE) * max(1 / excess, _BAD_ROW_VOTE)
        # A frozen stream says nothing of the noise, and must not wear the scales down.
        up, down = 1 + rate, 1 / (1 + rate) if change else 1.0
        fit_size = np.sqrt(dot(scores, scores) / len(sample))  # in a typical cell, in scales
        support = _TRUST * (k + 1) / leverage if fit_size > OUTLYING else _MOST_LEAD
        most_lead = min(half_life, support)
        plausible = _PLAUSIBLE * (misfit + fit_size)
        _catch_up(history[COVERAGE], share, leverage, cells)
        is_due = len(poll) > 0 and poll_row(
            features, cells, misfit, half_life, reference, poll, summary
        )
        rates = (share, leverage, misfit, up, down, floor, unit, most_lead, plausible)
        update(x, features, basis, votes, scores * unit, gains / unit, cells, rates)
        # In a drawing, which has no noise, the pixels that an object crosses look like flags.
        for i in range(steps.shape[1] if len(x) < SMALLEST_FRAME or unit > 2 * floor else 0):
            features[SCALE, i] = max(features[SCALE, i], NOISE_IN_STEPS * resolution(steps, i))
        follow_typical(cells, floor, scatter, summary)
        if is_due:
            review(reference, poll, features, basis, scatter, summary)


@kernel
def _is_idle(x: Floats, change: float, idle_row: Floats) -> bool:
    """Whether this is a row that repeats. Learned each time, it would outvote all the others."""
    for i in range(len(x)):
        if x[i] == x[i] and x[i] != idle_row[i]:
            if change:
                return False
            idle_row[i] = x[i]
    return True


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
    summary[N_POLLED] = -RIVAL_ROWS


@kernel
def _lower_scales(scales: Floats, changes: Floats, floor: float) -> None:
    """A sensor whose first change is far below the others' has finer units, and starts from it.

    One far above may be an outlier. If it is not, its scale soon doubles its way there.
    """
    for i in range(len(scales)):
        if 0 < changes[i] * _OTHER_UNITS < scales[i]:
            scales[i] = max(changes[i], floor)


@kernel
def _row_weight(misfit: float, prior: Floats, scores: Floats) -> float:
    """1 / misfit², so that a misfit adds no more than usual noise; far less for a bad row."""
    k = len(scores)
    cholesky(prior, k, 1.0)
    t2 = forward_substitute(prior, scores.copy(), k)
    weight = 1 / (misfit * max(misfit / _BAD_MISFIT, 1.0)) ** 2
    return max(min(weight, _FARTHEST * (k + 1) / max(t2, 1.0)), LEAST_WEIGHT)


@kernel
def _catch_up(coverage: Floats, share: float, leverage: float, cells: Floats) -> None:
    """The shared gain is too small for a feature that was often missing: raise it in proportion."""
    for i in range(len(coverage)):
        coverage[i] += share * (cells[OBSERVED, i] - coverage[i])
        cells[BOOST, i] = 1 / min(max(coverage[i], leverage), 1.0)


@kernel
def _gains(scatter: Floats, scores: Floats, kept: float, weight: float) -> Floats:
    """Add the scores to their scatter C, and return weight C⁻¹ scores."""
    k = len(scores)
    gains = weight * scores
    for a in range(k):
        for b in range(k):
            scatter[a, b] = kept * scatter[a, b] + gains[a] * scores[b]
    noise = weight + LEAST_WEIGHT  # one row's noise keeps the gain of an axis at rest finite
    factor = loaded(scatter, 1.0, noise)
    cholesky(factor, k, noise)
    cholesky_solve(factor, gains, k)
    return gains
