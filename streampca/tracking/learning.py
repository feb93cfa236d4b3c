"""The kernel that takes rows through the moments, the imputer and the rule.

An argument is None where its stage is not needed, and numba then does not compile that stage.
"""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.core.moments import update_moments
from streampca.tracking.basis import add_outer_products
from streampca.tracking.blocked_cascade import cascade_in_blocks
from streampca.tracking.cascade import cascade
from streampca.tracking.imputer import Arrays, fill
from streampca.tracking.segment import AGE, ENDING, IS_HOLDING, LENGTH, N_READ, N_ROWS
from streampca.tracking.subspace_rule import follow_subspace, turn_pairs

ENDED, ENDED_BEFORE_GAP = 1, 2


@kernel
def learn_rows(
    counts: Ints,
    scale: Floats,
    recent: Floats,
    moments: Floats,
    totals: Floats,
    decay: float,
    center: bool,
    imputer: Arrays | None,
    weights: Floats,
    held: Floats,
    limits: Floats,
    rounding: float,
    energies: Floats | None,
    block_energies: Floats | None,
    factor: Floats | None,
    turns: Floats | None,
    turn_energies: Floats | None,
    rows: Floats,
    n_rows: int,
    first_number: int,
) -> int:
    """Learn the leading `n_rows` until the segment ends. Return 0, `ENDED` or `ENDED_BEFORE_GAP`.

    Rows are known by their number in the stream, and one that was read before is skipped. So the
    call can be repeated: in the next segment, or after an interrupt.
    """
    width = weights.shape[1]
    prepared: Floats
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
            fill(offered[:n_read], prepared, imputer, decay, center)
        for t in range(len(prepared)):
            for i in range(len(scale)):
                prepared[t, i] /= scale[i]
        outputs, age = np.zeros((len(prepared), recent.shape[1])), counts[AGE]
        if factor is not None and len(factor):
            follow_subspace(prepared, weights, factor, decay, age, rounding, outputs)
        if energies is not None and len(energies):
            cascade(prepared, weights, energies, decay, age, rounding, outputs)
        if block_energies is not None:
            cascade_in_blocks(prepared, weights, block_energies, decay, age, rounding, outputs)
        if turns is not None and turn_energies is not None:
            turn_pairs(outputs, turns, turn_energies, decay, age)
        add_outer_products(recent, outputs, decay)

        counts[N_READ] += n_read
        counts[AGE] += len(prepared)
        counts[N_ROWS] += len(prepared)
        if counts[N_ROWS] == counts[LENGTH]:
            counts[ENDING] = ENDED
    return counts[ENDING]
