"""A tracking rule's state, and the kernels that take rows into it and read its present basis.

An argument is None where its stage is not needed, and numba then does not compile that stage.
"""

from typing import NamedTuple

import numpy as np

from streampca.core.arrays import TINY, Floats, Ints
from streampca.core.jit import borrowed, kernel
from streampca.core.linalg import EXACT, jacobi, multiply, multiply_transposed, orthonormalise
from streampca.core.moments import IS_CONSTANT, SCALE, WEIGHT, describe, update_moments
from streampca.core.subspace import republish
from streampca.tracking.basis import DEPENDENT, add_congruent, add_outer_products, along_turns
from streampca.tracking.imputer import Imputer, correct, fill
from streampca.tracking.rules import cascade, follow_subspace, turn_pairs

# The state's counts: the rows read, those learned since the rates were started and in this segment,
# the most that it may have, why it has ended, and whether it has limits and holds a row.
N_READ, AGE, N_ROWS, LENGTH, ENDING, IS_LIMITED, IS_HOLDING, N_COUNTS = range(8)
ENDED, ENDED_BEFORE_GAP = 1, 2
_FADED = 1e-290  # an energy below this would linger as slow subnormal numbers
_FROZEN = TINY  # the limit on the variance of a feature that has long been constant: any passes it
_LONG_CONSTANT = 16  # rows
_LARGEST_DRIFT = 2.0  # of a variance, up or down, before its scale is given up
# A segment ends early if the rows that have any one feature grow by this much: that feature is new.
_FEATURE_GROWTH = 1 / 3
_NONE = np.zeros((0, 0))


class State(NamedTuple):
    """What the kernels work on, in place. It has k units, and rows of d features."""

    counts: Ints
    moments: Floats  # the table and the totals of `Moments`
    totals: Floats
    decay: float
    center: bool
    standardize: bool
    is_careful: bool = False  # whether steps must keep the weights orthonormal, in float64
    rounding: float = 0.0  # a residual with less than this share of its row's energy is an error
    weights: Floats = _NONE  # (k, d), as `vector_rows`
    energies: Floats = np.zeros(0)  # (k,), the inverse rates of CRLS's units or Brockett's turns
    factor: Floats = _NONE  # (k, k), the Cholesky factor of PSA's inverse rate
    axes: Floats = _NONE  # (k, d), the weights at the segment's start: orthonormal, or zero
    scatter: Floats = _NONE  # (k, k), of the earlier rows along those axes
    recent: Floats = _NONE  # (k, k) as `vector_rows`, the scatter of the segment's outputs
    scale: Floats = np.zeros(0)  # (d,), what the segment's rows are divided by
    limits: Floats = _NONE  # (3, d), those of `update_moments`, past which the segment ends early
    held: Floats = np.zeros(0)  # (d,), the centred row that passed one: the next segment's first


class Basis(NamedTuple):
    """Room for the results of `present_basis`."""

    axes: Floats
    scatter: Floats
    lengths: Floats  # of each weight, outside the earlier ones
    features: Floats  # the table that `describe` fills


@kernel
def learn_rows(
    state: State,
    imputer: Imputer | None,
    energies: Floats | None,
    turns: Floats | None,
    rows: Floats,
    n_rows: int,
    first_number: int,
) -> int:
    """Learn the leading `n_rows` until the segment ends. Return 0, `ENDED` or `ENDED_BEFORE_GAP`.

    The rule is the cascade if `energies` are given and the segment is not careful, and else PSA's.
    Rows are known by their number in the stream, and one that was read before is skipped.
    So the call can be repeated: in the next segment, or after an interrupt.
    """
    state, rows = borrowed((state, rows))
    counts, moments, totals, decay, center = state[:5]
    weights, held, rounding = state.weights, state.held, state.rounding
    limits, width = state.limits if counts[IS_LIMITED] else np.empty((3, 0)), weights.shape[1]
    counts[N_READ] = max(counts[N_READ], first_number)
    while not counts[ENDING] and counts[N_READ] < first_number + n_rows:
        start = counts[N_READ] - first_number
        offered = rows[start : min(n_rows, start + counts[LENGTH] - counts[N_ROWS])]
        if counts[IS_HOLDING]:
            prepared, n_read, is_stopped = np.zeros((1, width)), 1, False
            for i in range(len(held)):
                prepared[0, i] = held[i]
        else:
            prepared, n_read, is_stopped = update_moments(
                offered, moments, totals, decay, center, limits, imputer is not None, width
            )
            if n_read < len(offered):
                counts[ENDING] = ENDED_BEFORE_GAP
        counts[IS_HOLDING] = is_stopped
        if is_stopped:  # the last row has passed a limit, and waits for a new scale or new units
            counts[ENDING], n_read = ENDED, n_read - 1
            for i in range(len(held)):
                held[i] = prepared[-1, i]
                if np.isnan(offered[n_read, i]):
                    counts[ENDING] = ENDED_BEFORE_GAP
            prepared = prepared[:-1]

        if imputer is not None:
            fill(offered[:n_read], prepared, borrowed(imputer), decay, center)
        for t in range(len(prepared) if state.standardize else 0):
            for i in range(len(held)):
                prepared[t, i] /= state.scale[i]
        outputs, age = np.zeros((len(prepared), state.recent.shape[1])), counts[AGE]
        if energies is not None and not state.is_careful:
            cascade(prepared, weights, energies, decay, age, rounding, outputs)
        else:
            follow_subspace(prepared, weights, state.factor, decay, age, rounding, outputs)
        if turns is not None:
            turn_pairs(outputs, turns, state.energies, decay, age)
        add_outer_products(state.recent, outputs, decay)

        counts[N_READ] += n_read
        counts[AGE] += len(prepared)
        counts[N_ROWS] += len(prepared)
        if counts[N_ROWS] == counts[LENGTH]:
            counts[ENDING] = ENDED
    return counts[ENDING]


@kernel
def set_limits(features: Floats, scaled: bool, has_room: bool, growth: int, limits: Floats) -> bool:
    """Returns whether any limit is set. `growth` is the least in rows, or 0 without missing cells.

    A feature that starts to vary ends the segment if there is room for a unit more.
    """
    is_limited = scaled or growth > 0
    for i in range(features.shape[1]):
        variance, weight = features[SCALE, i] ** 2, features[WEIGHT, i]
        limits[0, i], limits[1, i], limits[2, i] = 0.0, np.inf, np.inf
        if features[IS_CONSTANT, i] and has_room and weight > _LONG_CONSTANT:
            limits[1, i], is_limited = _FROZEN, True
        elif features[IS_CONSTANT, i] and scaled:
            limits[1, i] = 0.0
        elif scaled:
            limits[0, i], limits[1, i] = variance / _LARGEST_DRIFT, variance * _LARGEST_DRIFT
        if growth:
            limits[2, i] = weight + max(growth, _FEATURE_GROWTH * weight)
    return is_limited


@kernel
def present_basis(state: State, imputer: Imputer | None, now: Basis) -> float:
    """The weights made orthonormal, with filled cells corrected, at the features' present scale.

    With W = L Q by Gram-Schmidt and T = Q_old Q', the scatter is  fade T' S_old T + L' recent L.
    Returns what divides a scatter into a variance.
    """
    state, (axes, scatter, lengths, features) = borrowed((state, now))
    divisor = describe(state.moments, state.totals, state.center, state.standardize, features)
    (k, d), fade, gain = axes.shape, state.decay ** state.counts[N_ROWS], 1.0
    if imputer is not None:
        # The past was filled from a worse basis, so its filled share goes to this segment.
        weight = imputer.totals[0] if imputer.totals[0] else 1.0
        filled, recent = 1 - imputer.feature_weights.mean() / weight, imputer.totals[1] / weight
        fade, gain = fade * (1 - filled * recent), 1 + filled * (1 - recent)
    for a in range(k):
        lengths[a] = 1.0
        for i in range(d):
            axes[a, i] = state.weights[a, i]
    _straighten(axes, state.recent, gain, scatter, lengths)
    turn = np.empty((k, k))
    multiply_transposed(state.axes, axes, turn)
    add_congruent(scatter, 1.0, state.scatter, turn, fade)
    if imputer is not None:
        correct(borrowed(imputer), turn, gain, state.scale, axes, scatter, features)
    for a in range(k if state.standardize else 0):
        for i in range(d):  # what a feature did before it became constant is forgotten
            is_forgotten = state.center and features[IS_CONSTANT, i] != 0
            axes[a, i] *= 0.0 if is_forgotten else state.scale[i] / features[SCALE, i]
    if imputer is not None or state.standardize:
        _straighten(axes, scatter, 1.0, scatter, lengths)
    return divisor


@kernel
def _straighten(axes: Floats, old: Floats, gain: float, scatter: Floats, lengths: Floats) -> None:
    """With axes = L Q:  axes = Q;  scatter = gain L' old L;  lengths *= the diagonal of L."""
    factor = np.empty(scatter.shape)
    orthonormalise(axes, factor, DEPENDENT)
    add_congruent(scatter, 0.0, old, factor, gain)
    for a in range(len(axes)):
        lengths[a] *= factor[a, a]


@kernel
def adopt_basis(state: State, now: Basis, turns: Floats | None) -> int:
    """End a segment. Returns how many features that had long been constant have now varied.

    A weight that is shortened to length 1 has its energy, the inverse of its rate, raised to match.
    """
    (k, d), trace, n_woken = now.axes.shape, np.trace(now.scatter), 0
    for a in range(k):
        growth = 0.0
        for b in range(k):
            growth += (now.lengths[b] * (a == b if turns is None else turns[a, b])) ** 2
            state.factor[a, b] *= now.lengths[b] if state.factor[a, b] ** 2 > _FADED else 0.0
            state.scatter[a, b] = now.scatter[a, b] if trace >= _FADED else 0.0
        state.energies[a] *= growth if state.energies[a] > _FADED else 0.0
        for i in range(d):
            state.axes[a, i], state.weights[a, i] = now.axes[a, i], now.axes[a, i]
    for i in range(d if state.counts[IS_LIMITED] else 0):
        n_woken += state.limits[1, i] == _FROZEN and not now.features[IS_CONSTANT, i]
    return n_woken


@kernel
def solve_in_place(
    state: State,
    imputer: Imputer | None,
    now: Basis,
    turns: Floats | None,
    negligible: float,
    published: tuple,
) -> float:
    """`Tracker._solve`, over the arrays of the last solution. Returns the total variance."""
    now, published = borrowed((now, published))
    divisor, rotation = present_basis(state, imputer, now), np.empty(now.scatter.shape)
    if turns is None:
        jacobi(now.scatter, rotation, EXACT)
    else:
        along_turns(now.scatter, turns, rotation)
    axes, variances = np.empty(now.axes.shape), np.empty(len(rotation))
    multiply(rotation, now.axes, axes)
    for a in range(len(axes)):
        variances[a] = now.scatter[a, a] / divisor
    return republish(axes, variances, now.features, negligible, *published)
