"""Each horizon's recent loss, and its vote.

Predictions come as (n, H + 1, k) answers: for each row, a vector from each horizon and then their
blend. Horizon 0 never forgets.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel

LOSS, VOTE = range(2)  # the rows of a tally, which has a column for each horizon
LOSS_DECAY = 0.5 ** (1 / 200)
# A horizon votes by (least loss / its loss) to this power. Under _LEAST_VOTE, it rests.
_SHARPNESS, _LEAST_VOTE = 24, 0.01
# A classifier's horizon rests only when it is so many mistakes behind, since a few are chance.
MISTAKES_BY_CHANCE = 8.0
# A row that every horizon gets badly wrong adds at most this share to the least loss.
_LARGEST_STEP = 0.1


@kernel
def count_votes(tally: Floats, slack: float) -> None:
    least, total = tally[LOSS, tally[LOSS].argmin()], 0.0
    for h in range(tally.shape[1]):
        vote = (least / tally[LOSS, h]) ** _SHARPNESS if tally[LOSS, h] else 1.0
        is_resting = vote < _LEAST_VOTE and tally[LOSS, h] > least + slack
        tally[VOTE, h] = 0.0 if is_resting else max(vote, 1e-300)
        total += tally[VOTE, h]
    for h in range(tally.shape[1]):
        tally[VOTE, h] /= total


@kernel
def is_asked(h: int, tally: Floats, is_young: bool) -> bool:
    """Whether horizon h must predict. In a young model, horizon 1 answers for horizon 0 too."""
    if is_young and h <= 1:
        return h == 1 and tally[VOTE, 0] + tally[VOTE, 1] > 0
    return tally[VOTE, h] > 0


@kernel
def blend(answers: Floats, tally: Floats, is_young: bool) -> None:
    """Put the mean by votes in the last answer of each row, which starts as zeros."""
    n = tally.shape[1]
    for t in range(len(answers)):
        for j in range(answers.shape[2]):
            answers[t, 0, j] = answers[t, int(is_young), j]
            for h in range(n):
                answers[t, n, j] += tally[VOTE, h] * answers[t, h, j]


@kernel
def charge_mistakes(answers: Floats, place: int, weight: float, tally: Floats) -> None:
    """For one row's probabilities, when the true class has this place among them."""
    errors = np.empty(tally.shape[1])
    for h in range(len(errors)):
        errors[h] = answers[0, h].argmax() != place
    _charge(errors, weight, tally)
    count_votes(tally, MISTAKES_BY_CHANCE)


@kernel
def charge_errors(answers: Floats, y: Floats, units: Floats, weight: float, tally: Floats) -> None:
    """For one row's predicted targets, which `y` starts with: the absolute errors, in `units`."""
    errors = np.zeros(tally.shape[1])
    for h in range(len(errors)):
        for j in range(answers.shape[2]):
            errors[h] += abs(answers[0, h, j] - y[j]) / units[j] if y[j] == y[j] else 0.0
    _charge(errors, weight, tally)
    count_votes(tally, 0.0)


@kernel
def _charge(errors: Floats, weight: float, tally: Floats) -> None:
    """A horizon that rests is charged the leader's error, which closes the gap till it is tried."""
    leader = tally[VOTE].argmax()
    for h in range(len(errors)):
        errors[h] = errors[h] if tally[VOTE, h] else errors[leader]
    limit, step = _LARGEST_STEP * tally[LOSS, leader], weight * errors[errors.argmin()]
    gain, fade = weight * limit / step if step > limit > 0 else weight, LOSS_DECAY**weight
    for h in range(len(errors)):
        tally[LOSS, h] = min(fade * tally[LOSS, h] + gain * errors[h], 1e300)
