"""The robust tracker's loops over every feature. They take most of a frame's time."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.decomposition import OUTLYING
from streampca.core.jit import inlined_kernel, kernel
from streampca.tracking.robust.scores import MEDIAN_OF_NORMAL, ROUNDING_ERROR
from streampca.tracking.robust.state import GREATEST_SCALE, HUGE, SAMPLE_SIZE, SMALLEST_FRAME, State

# A residual's influence peaks at this many scales, and falls to zero where outliers begin (Hampel),
# so that one-sided outliers cannot bias a mean for good. While a feature has few votes the
# influence stays level, so that one that was hidden while a component was learned can catch up.
_LONGEST_PULL = 2.0
_SAFE_LEAD = 100.0  # with this many votes a fit is trusted, and outliers have no influence
_RAMP = 0.15  # of the median residual: nearer to it than this, a scale takes a shorter step
BLOCK = 1024  # features that are worked on together, in cache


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
def update(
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
    real, is_whole = state.mean.dtype.type, len(x) <= SAMPLE_SIZE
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
