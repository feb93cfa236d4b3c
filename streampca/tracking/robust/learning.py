"""One step of the robust tracker: the noise, the mean and the basis."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import borrowed, kernel
from streampca.core.linalg import (
    add_scaled,
    cholesky,
    cholesky_solve,
    dot,
    forward_substitute,
    orthonormalise,
)
from streampca.core.resolution import NOISE_IN_STEPS, note_steps, resolution
from streampca.core.subspace import OUTLYING
from streampca.tracking.basis import add_congruent
from streampca.tracking.robust.poll import poll_row, scrambled
from streampca.tracking.robust.scores import (
    BLOCK,
    LEAST_WEIGHT,
    MEDIAN_OF_NORMAL,
    ROUNDING_ERROR,
    Cells,
    add_noise,
    beyond_chance,
    fit_block,
    gather,
    is_relit,
    median_size,
    regress,
)
from streampca.tracking.robust.state import GREATEST_SCALE, HUGE, LEAST_SCALE, SMALLEST_FRAME, State

# Row t has weight t² until the half-life takes over, since the first rows were fitted badly.
_AMNESIA = 2.0
# A scale can change by e to this power within the model's memory. It then jitters by a tenth.
_SCALE_SPEED = 4.0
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
# A residual's influence peaks at this many scales, and falls to zero where outliers begin (Hampel),
# so that one-sided outliers cannot bias a mean for good. While a feature has few votes the
# influence stays level, so that one that was hidden while a component was learned can catch up.
_LONGEST_PULL = 2.0
_SAFE_LEAD = 100.0  # with this many votes a fit is trusted, and outliers have no influence
_RAMP = 0.15  # of the median residual: nearer to it than this, a scale takes a shorter step
# In a drawing without noise the smallest step is the object itself. Real steps are finer than this.
_COARSEST_STEP = 1 / 64
_SKEW = 0.1  # how far the sample's basis may drift from orthonormal
_LARGEST_SCATTER = HUGE**3  # no scores give this, but wild rows can stretch the basis repeatedly
_LEAST_TAIL_SHARE = 1e-3  # a bin with a smaller share of all cells counts as empty
_RISE = 1.1  # a bin with this many times the last one's count is a rise, not a plateau
_SHOULDER = 3.0  # the next fall is this much steeper, as after outliers that are all of one size


@kernel
def learn_rows(
    state: State, cells: Cells, decay: float, rows: Floats, n_rows: int, first_number: int
) -> bool:
    """Learn the leading `n_rows`, or stop early and return True once a poll is complete.

    Rows are known by their number in the stream, and one that was read before is skipped. So the
    call can be repeated: after the poll's review, or after an interrupt.
    """
    state, cells, rows = borrowed((state, cells, rows))
    summary = state.summary[0]
    for t in range(max(summary["n_read"] - first_number, 0), n_rows):
        if summary["n_polled"] == len(state.poll) > 0:
            break
        x, unit, summary["n_read"] = rows[t], summary["typical_scale"], first_number + t + 1
        change, floor = _note_change(x, state, cells)
        is_misled = summary["age"] < _TRIAL_ROWS and change * _FALSE_START < summary["first_scale"]
        if change and (is_misled or unit == 0 or summary["row_lead"] < 0):
            _start(x, state, change, cells.residuals, floor)
            continue
        if unit:
            gather(x, state, cells)
        # A still frame is learned: what stays in view is background.
        is_idle = len(x) < SMALLEST_FRAME and _is_idle(x, change, state.idle_row)
        if unit and not is_idle and dot(cells.observed, cells.observed):
            _learn_row(x, state, cells, decay, change, floor)
            continue
        for i in range(len(x)):
            if np.isnan(state.mean[i]):  # a feature's first reading is its mean
                state.mean[i], state.scales[i] = x[i], unit
    return summary["n_polled"] == len(state.poll) > 0


@kernel
def _learn_row(
    x: Floats, state: State, cells: Cells, decay: float, change: float, floor: float
) -> None:
    """Recursive least squares of each feature on the row's robust scores c, with a shared gain.

    With row weight v, s = v / W and down-weighted residual p:
    W += v, C += v (1 - s) c c', basis += v (1 - s) C⁻¹ c p', mean += s (basis' c + p).
    """
    summary, scatter, (k, n) = state.summary[0], state.scatter, cells.basis.shape
    unit, scores, gains = summary["typical_scale"], np.empty(k), np.empty(k)
    half_life = -np.log(2) / np.log(decay) if decay < 1 else np.inf
    for _ in range(2):
        if _is_skewed(cells.basis):
            _straighten(state, cells.basis)
            gather(x, state, cells)
    misfit = max(regress(cells, n == len(x), scores), 1.0)
    n_spare = max(dot(cells.observed, cells.observed) - k, _LEAST_SPARE)
    excess, factor = beyond_chance(misfit, n_spare), cells.matrices[0]
    weight, is_bad = 1.0, False
    if not is_relit(x, state, cells, misfit):
        # 1 / misfit², so that a misfit adds no more than usual noise; far less for a bad row.
        weight, is_bad = 1 / (excess * max(excess / _BAD_MISFIT, 1.0)) ** 2, misfit > _BAD_MISFIT
        cholesky(factor, k, 1.0)
        t2 = forward_substitute(factor, scores.copy(), k)
        weight = max(min(weight, _FARTHEST * (k + 1) / max(t2, 1.0)), LEAST_WEIGHT)
    weight *= n_spare / max(n - k, _LEAST_SPARE)
    summary["row_lead"] = min(summary["row_lead"] + (-1 if is_bad else 1), half_life + _TRIAL_ROWS)
    summary["age"] += 1
    kept = min(decay, summary["age"] / (summary["age"] + _AMNESIA))
    summary["weight"] = kept * summary["weight"] + weight
    share = weight / summary["weight"]

    for a in range(k):
        gains[a] = weight * (1 - share) * scores[a]
        for b in range(k):
            scatter[a, b] = kept * scatter[a, b] + gains[a] * scores[b]
    noise = weight * (1 - share) + LEAST_WEIGHT  # it keeps the gain of an axis at rest finite
    add_noise(scatter, 1.0, noise, factor)
    cholesky(factor, k, noise)
    cholesky_solve(factor, gains, k)
    leverage = share + dot(gains, scores)
    _note_residuals(state, cells, OUTLYING * misfit, kept, share)
    poll_row(state, cells, misfit, half_life)

    growth = min(_SCALE_SPEED * (1 - kept), _FASTEST_SCALE_RATE) * max(1 / excess, _BAD_ROW_VOTE)
    # A frozen stream says nothing of the noise, and must not wear the scales down.
    shrinkage = growth / (1 + growth) if change else 0.0
    fit_size = np.sqrt(dot(scores, scores) / n)  # in a typical cell, in scales
    most_lead = min(half_life, _TRUST * (k + 1) / leverage if fit_size > OUTLYING else _MOST_LEAD)
    plausible = _PLAUSIBLE * (misfit + fit_size)
    for a in range(k):
        scores[a], gains[a] = scores[a] * unit, gains[a] / unit
    rates = share, leverage, misfit, growth, shrinkage, floor, unit, most_lead, plausible
    _update(x, state, cells.slacks, scores, gains, rates)
    # In a drawing, which has no noise, the pixels that an object crosses look like flags.
    for i in range(state.steps.shape[1] if len(x) < SMALLEST_FRAME or unit > 2 * floor else 0):
        state.scales[i] = max(state.scales[i], NOISE_IN_STEPS * resolution(state.steps, i))

    # The typical scale is brought up to date, and with it all that is measured in it.
    typical = max(unit / median_size(cells.precisions, cells.observed), floor)
    summary["typical_scale"] = typical = min(max(typical, unit / 2), unit * 2)
    summary["residual_energy"] *= (unit / typical) ** 2
    scatter *= (unit / typical) ** 2


@kernel
def _update(
    x: Floats, state: State, slacks: Floats, scores: Floats, gains: Floats, rates: tuple[float, ...]
) -> None:
    """Step every feature's mean, scale and part of the basis.

    A good cell steps its scale towards the median residual, and votes for its feature's fit. An
    outlier votes against it, and pulls on it once the lead is small. A fit that
    loses the vote jumps to the reading, as when a car has parked or the first reading was wrong,
    and the scale doubles in case that was at fault. The jump is along the gain, which disturbs
    earlier rows least; one too large to be `plausible` moves the mean alone.
    """
    share, leverage, misfit, growth, shrinkage, floor, typical, most_lead, plausible = rates
    # Every number takes the features' precision, or a float32 loop would widen to float64.
    real, is_whole = state.mean.dtype.type, len(x) == len(slacks)
    zero, one, two, huge = real(0), real(1), real(2), real(HUGE * typical)
    reach, longest, jump = real(OUTLYING * misfit), real(_LONGEST_PULL * misfit), real(1 / leverage)
    per_vote, block = real(1 / min(most_lead / 2, _SAFE_LEAD)), np.empty(min(BLOCK, len(x)), real)
    own_slacks, boosts = np.ones_like(block), np.ones_like(block)
    for start in range(0, len(x), BLOCK):
        row, lead = x[start : start + BLOCK], state.votes[start:]
        mean, scale = state.mean[start:], state.scales[start:]
        for i in range(len(row) if is_whole else 0):
            # The shared gain is too small for a feature that was often missing.
            boosts[i] = 1 / min(max(state.coverage[start + i], leverage), 1.0)
            own_slacks[i] = slacks[start + i]
        fit_block(state.basis, scores, start, block)
        for i in range(len(row)):
            cell, inside, old_mean, old_scale = real(row[i]), block[i], mean[i], scale[i]
            residual, noise = cell - old_mean - inside, old_scale * own_slacks[i]
            is_good, is_bad = abs(residual) <= reach * noise, abs(residual) > reach * noise
            vote = one if is_good else -one if is_bad else zero
            new_lead = min(lead[i] + vote, real(most_lead))
            has_lost, is_seen = new_lead < zero, old_mean == old_mean
            heed = max(one - per_vote * new_lead, zero)
            most = max(reach * noise - abs(residual), heed * longest * noise)
            pull = jump * residual if has_lost else boosts[i] * min(max(residual, -most), most)
            is_wild = has_lost & (abs(residual) > real(plausible) * old_scale)
            pull = zero if is_wild | (residual != residual) else pull
            new_mean = old_mean + real(share) * (inside + pull)
            # With a fixed step up or down, a scale would depend on its start for ever.
            rise = abs(residual) / noise * real(1 / (MEDIAN_OF_NORMAL * _RAMP)) - real(1 / _RAMP)
            rise = min(max(rise, -one), one)
            step = one + rise * (real(growth) if rise > zero else real(shrinkage))
            new_scale = old_scale * (two if has_lost else step if is_good else one)
            new_scale = max(new_scale, real(floor), real(ROUNDING_ERROR) * abs(old_mean))
            mean[i] = cell - inside if is_wild | (not is_seen) else new_mean
            scale[i] = min(new_scale, real(GREATEST_SCALE)) if is_seen else real(typical)
            lead[i], block[i] = max(new_lead, zero), min(max(pull, -huge), huge)
        for j in range(len(gains)):
            gain, axis = real(gains[j]), state.basis[j, start:]
            for i in range(len(row)):
                axis[i] += gain * block[i]


@kernel
def _note_change(x: Floats, state: State, cells: Cells) -> tuple[float, float]:
    """The size of the change from the last row, 0 if there is none; and the least scale allowed.

    The smallest change ever seen is taken for the step in which readings come. Each sampled
    feature's own change is left in `cells.residuals`.
    """
    note_steps(x, state.steps)
    summary, changes, is_known = state.summary[0], cells.residuals, cells.observed
    smallest, largest, is_frame = np.inf, 0.0, len(x) >= SMALLEST_FRAME
    for n in range(len(changes)):
        cell = x[np.uint64(state.sample[n])]
        changes[n] = change = abs(cell - state.last_row[n])
        # A flag that holds its value says nothing of its size.
        is_known[n] = change >= 0 if is_frame else change > 0
        if cell == cell:
            largest, state.last_row[n] = max(largest, abs(cell)), cell
        if change > 0:
            smallest, largest = min(smallest, change), max(largest, change)
    summary["smallest_step"] = step = min(summary["smallest_step"], smallest)
    floor = max(NOISE_IN_STEPS * min(step, _COARSEST_STEP * largest), LEAST_SCALE)
    if smallest == np.inf:
        return 0.0, floor
    if summary["age"] >= _TRIAL_ROWS and summary["row_lead"] >= 0:  # only a start needs the size
        return smallest, floor
    return max(median_size(changes, is_known) / MEDIAN_OF_NORMAL, floor), floor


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
def _start(x: Floats, state: State, scale: float, changes: Floats, floor: float) -> None:
    """Begin afresh, with this row as the mean and its change from the last as every scale.

    That happens at the first change, after a false start, and when bad rows have won the vote.
    A sensor whose change is far below the others' has finer units, and starts from its own. One
    far above may be an outlier; if it is not, its scale soon doubles its way there.
    """
    for i in range(len(x)):
        is_finer = len(x) < SMALLEST_FRAME and 0 < changes[i] * _OTHER_UNITS < scale
        state.mean[i] = state.mean[i] if np.isnan(x[i]) else x[i]
        state.scales[i], state.votes[i] = max(changes[i], floor) if is_finer else scale, 0.0
    state.scatter.fill(0.0)
    state.tail_counts.fill(0.0)
    summary = state.summary[0]
    summary["typical_scale"] = summary["first_scale"] = scale
    summary["weight"], summary["tail_factor"], summary["row_lead"] = 1.0, 1.0, _TRIAL_ROWS
    summary["residual_energy"], summary["age"], summary["n_polled"] = 0.0, 0.0, 0


@kernel
def _is_skewed(basis: Floats) -> bool:
    for a in range(len(basis)):
        for b in range(a + 1):
            if abs(dot(basis[a], basis[b]) - (a == b)) > _SKEW:
                return True
    return False


@kernel
def _straighten(state: State, sampled: Floats) -> None:
    """With the `sampled` basis = L Q:  basis = L^-1 basis;  scatter = L' scatter L.

    So the fit stays as it was. An axis that depends on the others, as all do at first, restarts in
    an arbitrary direction, and needs a second call.
    """
    basis, scatter, unit = state.basis, state.scatter, state.summary[0]["typical_scale"]
    (k, d), factor, largest = basis.shape, np.empty(scatter.shape), _LARGEST_SCATTER
    orthonormalise(sampled, factor, 1e3 * float(np.finfo(basis.dtype).eps))
    add_congruent(scatter, 0.0, scatter, factor, 1.0)
    for a in range(k):
        largest = max(largest, abs(scatter[a, a]))
        for b in range(a):
            add_scaled(basis[a], -factor[a, b], basis[b])
        for i in range(d):
            if factor[a, a]:
                basis[a, i] /= factor[a, a]
            else:
                entry = scrambled(a * d + i) * min(state.scales[i] / unit, HUGE)
                basis[a, i] = 0.0 if np.isnan(state.mean[i]) else entry
    scatter *= _LARGEST_SCATTER / largest


@kernel
def _note_residuals(state: State, cells: Cells, limit: float, kept: float, share: float) -> None:
    """Follow the share of cells observed, the good ones' squared residuals, and the tail.

    Shadows and compression give noise a tail far beyond a normal one's. It ends where the histogram
    of sizes empties, rises, or has a shoulder: from there on, outliers are the commoner cause.
    """
    summary, counts, observed = state.summary[0], state.tail_counts, cells.observed
    n_bins = len(counts) - 1
    tail, energy, n_good, end = summary["tail_factor"], 0.0, 0.0, 0
    for i in range(len(observed)):
        is_good = observed[i] * (cells.sizes[i] <= limit * tail)
        energy += is_good * (cells.residuals[i] / cells.precisions[i]) ** 2
        n_good += is_good
        state.coverage[i] += share * (observed[i] - state.coverage[i])
    energy *= len(state.mean) / max(n_good, 1)
    summary["residual_energy"] += share * (energy - summary["residual_energy"])

    counts *= kept
    counts[n_bins] += dot(observed, observed)
    for size in cells.sizes:
        if limit < size < limit * 2 ** (n_bins / 2):
            counts[min(int(2 * np.log2(size / limit)), n_bins - 1)] += 1
    while end < n_bins - 1 and counts[end] > _LEAST_TAIL_SHARE * counts[n_bins]:
        here, following = counts[end], counts[end + 1]
        is_shoulder = end < n_bins - 2 and following**2 > _SHOULDER * here * counts[end + 2]
        if following > _RISE * here or (is_shoulder and following > here / _SHOULDER**2):
            break
        end += 1
    has_fallen = counts[0] - counts[end] > 3 * np.sqrt(counts[0] + counts[end])  # not by chance
    # It moves slowly, so that a wavering histogram does not make the mask flicker.
    reach, speed = 2 ** ((end + 1) / 2) if has_fallen else 1.0, min(_SCALE_SPEED * (1 - kept), 1.0)
    summary["tail_factor"] = max(tail * (reach / tail) ** speed, 1.0)
