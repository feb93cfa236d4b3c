"""Each horizon's recent loss, and its vote.

Predictions come as (n, H + 1, k) answers: for each row, a vector from each horizon and then their
blend. Horizon 0 is the model's own state.
"""

from streampca.core.arrays import Floats
from streampca.core.jit import kernel

# The rows of a tally, which has a column for each horizon. WAIT counts the rows that it sits out.
LOSS, VOTE, WAIT = range(3)
LOSS_DECAY = 0.5 ** (1 / 200)
# A horizon votes by (least loss / its loss) to this power. Under _LEAST_VOTE, it rests.
_SHARPNESS, _LEAST_VOTE = 24, 0.01
# A row that every horizon gets badly wrong adds at most this share to the least loss.
_LARGEST_STEP = 0.1


@kernel
def count_votes(tally: Floats, slack: float) -> None:
    """A horizon rests only once its loss passes the least one by more than `slack`.

    While horizon 0 waits, horizon 1 stands in for it, in its loss and in its vote.
    """
    least, total = 1e300, 0.0
    tally[LOSS, 0] = tally[LOSS, 1 if tally[WAIT, 0] else 0]
    for h in range(tally.shape[1]):
        least = least if tally[WAIT, h] else min(least, tally[LOSS, h])
    for h in range(tally.shape[1]):
        vote = (least / tally[LOSS, h]) ** _SHARPNESS if tally[LOSS, h] else 1.0
        is_behind = vote < _LEAST_VOTE and tally[LOSS, h] > least + slack
        tally[VOTE, h] = 0.0 if is_behind or tally[WAIT, h] else max(vote, 1e-300)
        tally[VOTE, h] *= 2 if h == 1 and tally[WAIT, 0] else 1
        total += tally[VOTE, h]
    for h in range(tally.shape[1]):
        tally[VOTE, h] /= total


@kernel
def blend(answers: Floats, tally: Floats) -> None:
    """Put the mean by votes in the last answer of each row, which starts as zeros."""
    for t in range(len(answers)):
        for h in range(tally.shape[1]):
            for j in range(answers.shape[2]):
                answers[t, -1, j] += tally[VOTE, h] * answers[t, h, j]


@kernel
def charge(errors: Floats, weight: float, slack: float, tally: Floats) -> None:
    """A horizon that rests is charged the leader's error, which closes the gap till it is tried."""
    leader = tally[VOTE].argmax()
    for h in range(len(errors)):
        errors[h] = errors[h] if tally[VOTE, h] else errors[leader]
    limit, step = _LARGEST_STEP * tally[LOSS, leader], weight * errors[errors.argmin()]
    gain, fade = weight * limit / step if step > limit > 0 else weight, LOSS_DECAY**weight
    for h in range(len(errors)):
        tally[LOSS, h] = min(fade * tally[LOSS, h] + gain * errors[h], 1e300)
    count_votes(tally, slack)
