"""The robust tracker's loops over every feature. They take most of a frame's time.

Each handles the first three axes inside its one loop. That is four times as fast as a loop an axis,
which is how further axes are handled.
"""

from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.decomposition import OUTLYING
from streampca.core.jit import kernel
from streampca.tracking.robust.scores import (
    BOOST,
    HUGE,
    MEAN,
    MEDIAN_OF_NORMAL,
    SCALE,
    SLACK,
)

LEAST_SCALE, GREATEST_SCALE = 1e-290, 1e152
_RESOLUTION = 1e-14  # of a feature's mean: less than this is rounding error
# A residual's influence peaks at this many scales, and falls to zero where outliers begin (Hampel),
# so that one-sided outliers cannot bias a mean for good. While a feature has few votes the
# influence stays level, so that one that was hidden while a component was learned can catch up.
_LONGEST_PULL = 2.0
_SAFE_LEAD = 100.0  # with this many votes a fit is trusted, and outliers have no influence
_RAMP = 0.15  # of the median residual: nearer to it than this, a scale takes a shorter step
BLOCK = 4096  # features that are worked on together, in cache


@kernel
def _buffers(basis: Floats, features: Floats) -> tuple[Floats, Floats]:
    """Zeros for `_block`."""
    size = min(BLOCK, basis.shape[1])
    return np.zeros((2, size), basis.dtype), np.zeros(size, features.dtype)


@kernel
def _first_three(values: Floats, like: Floats) -> tuple[Any, Any, Any]:
    """In the precision of `like`, and with zeros for those that are not there."""
    n, real = len(values), like.dtype.type
    return real(values[0]), real(values[1] if n > 1 else 0.0), real(values[2] if n > 2 else 0.0)


@kernel
def _block(
    basis: Floats, scores: Floats, start: int, blank: Floats, further: Floats
) -> tuple[Floats, Floats, Floats]:
    """The first three axes from `start` on, or blanks. `further` gets the others' part of a fit."""
    k = len(basis)
    for j in range(3, k):
        score, axis = scores[j], basis[j, start : start + BLOCK]
        for i in range(len(axis)):
            further[i] = score * axis[i] + (further[i] if j > 3 else 0.0)
    second = basis[1, start:] if k > 1 else blank[0]
    return basis[0, start:], second, basis[2, start:] if k > 2 else blank[1]


@kernel
def update(
    x: Floats,
    features: Floats,
    basis: Floats,
    votes: Floats,
    scores: Floats,
    gains: Floats,
    cells: Floats,
    rates: tuple[float, ...],
) -> None:
    """Step every feature's mean, scale and part of the basis.

    A good cell steps its scale towards the median residual, and votes for its feature's fit. An
    outlier votes against it, and pulls on it once the lead is small. A fit that
    loses the vote jumps to the reading, as when a car has parked or the first reading was wrong,
    and the scale doubles in case that was at fault. The jump is along the gain, which disturbs
    earlier rows least; one too large to be `plausible` moves the mean alone.
    """
    share, leverage, misfit, up, down, floor, typical, most_lead, plausible = rates
    # Every number takes the features' precision, or a float32 loop would widen to float64.
    real = features.dtype.type
    zero, one, two = real(0), real(1), real(2)
    reach, longest, jump = real(OUTLYING * misfit), real(_LONGEST_PULL * misfit), real(1 / leverage)
    growth, shrinkage, huge = real(up - 1), real(1 - down), real(HUGE * typical)
    is_whole, per_vote = cells.shape[1] == len(x), real(1 / min(most_lead / 2, _SAFE_LEAD))
    blank, further = _buffers(basis, features)
    pulls = np.empty_like(further)
    p, q, r = _first_three(scores, features)
    gain_a, gain_b, gain_c = _first_three(gains, features)
    # They are used only in a row that is sampled whole, which is a single block.
    slacks, boosts = np.asarray(cells[SLACK], real), np.asarray(cells[BOOST], real)
    for start in range(0, len(x), BLOCK):
        row, lead = x[start : start + BLOCK], votes[start:]
        mean, scale = features[MEAN, start:], features[SCALE, start:]
        a, b, c = _block(basis, scores, start, blank, further)
        for i in range(len(row)):
            u, v, w = a[i], b[i], c[i]
            inside = p * u + q * v + r * w + further[i]
            cell, old_mean, old_scale = real(row[i]), mean[i], scale[i]
            slack, boost = (slacks[i], boosts[i]) if is_whole else (one, one)
            residual, noise = cell - old_mean - inside, old_scale * slack
            is_good, is_bad = abs(residual) <= reach * noise, abs(residual) > reach * noise
            new_lead = min(
                lead[i] + (one if is_good else -one if is_bad else zero), real(most_lead)
            )
            has_lost = new_lead < zero
            heed = max(one - per_vote * new_lead, zero)
            most = max(reach * noise - abs(residual), heed * longest * noise)
            pull = boost * min(max(residual, -most), most)
            pull = jump * residual if has_lost else pull
            is_seen = old_mean == old_mean
            is_wild = has_lost & (abs(residual) > real(plausible) * old_scale)
            pull = zero if is_wild | (residual != residual) else pull
            new_mean = old_mean + real(share) * (inside + pull)
            pull = min(max(pull, -huge), huge)
            # With a fixed step up or down, a scale would depend on its start for ever.
            rise = abs(residual) / noise * real(1 / (MEDIAN_OF_NORMAL * _RAMP)) - real(1 / _RAMP)
            rise = min(max(rise, -one), one)
            step = one + rise * (growth if rise > zero else shrinkage)
            new_scale = old_scale * (two if has_lost else step if is_good else one)
            new_scale = max(new_scale, real(floor), real(_RESOLUTION) * abs(old_mean))
            mean[i] = cell - inside if is_wild | (not is_seen) else new_mean
            scale[i] = min(new_scale, real(GREATEST_SCALE)) if is_seen else real(typical)
            lead[i] = max(new_lead, zero)
            pulls[i] = pull
            a[i], b[i], c[i] = u + gain_a * pull, v + gain_b * pull, w + gain_c * pull
        for j in range(3, len(basis)):
            gain, axis = gains[j], basis[j, start:]
            for i in range(len(row)):
                axis[i] += gain * pulls[i]


@kernel
def split(rows: Floats, features: Floats, basis: Floats, scores: Floats, parts: Floats) -> None:
    """parts = the low-rank part and the rest. A feature that was never observed has no rest."""
    (blank, further), has_more = _buffers(basis, features), len(basis) > 3
    for t in range(len(rows)):
        p, q, r = _first_three(scores[t], features)
        for start in range(0, rows.shape[1], BLOCK):
            row, mean = rows[t, start : start + BLOCK], features[MEAN, start:]
            low_rank, rest = parts[t, 0, start:], parts[t, 1, start:]
            a, b, c = _block(basis, scores[t], start, blank, further)
            for i in range(len(row)):
                is_observed = row[i] == row[i]
                fit = p * a[i] + q * b[i] + r * c[i] + (further[i] if has_more else 0.0) + mean[i]
                fit = fit if fit == fit else row[i] if is_observed else 0.0
                low_rank[i], rest[i] = fit, row[i] - fit if is_observed else 0.0


@kernel
def flag(
    rows: Floats,
    features: Floats,
    basis: Floats,
    tail: float,
    ceiling: float,
    scores: Floats,
    widenings: Floats,
    mask: np.ndarray,
) -> None:
    """mask = |rest| > OUTLYING * widening * noise scale, which is `TrackerState.noise_scale`."""
    (blank, further), has_more = _buffers(basis, features), len(basis) > 3
    for t in range(len(rows)):
        reach, (p, q, r) = OUTLYING * widenings[t], _first_three(scores[t], features)
        for start in range(0, rows.shape[1], BLOCK):
            row, flags = rows[t, start : start + BLOCK], mask[t, start:]
            mean, scale = features[MEAN, start:], features[SCALE, start:]
            a, b, c = _block(basis, scores[t], start, blank, further)
            for i in range(len(row)):
                fit = p * a[i] + q * b[i] + r * c[i] + (further[i] if has_more else 0.0) + mean[i]
                flags[i] = abs(row[i] - fit) > reach * max(scale[i], tail * min(scale[i], ceiling))
