"""A run of rows that share one scale and one basis, and the rules for where it ends."""

import numpy as np

from streampca.core.arrays import TINY, Floats
from streampca.core.jit import kernel
from streampca.core.moments import IS_CONSTANT, NO_LIMITS, SCALE, WEIGHT
from streampca.core.record import Fields, Record
from streampca.core.vectors import as_vector_rows, vector_rows

# A segment adds this share to the rows remembered, within these numbers of rows.
_GROWTH, _SHORTEST, _LONGEST = 1 / 4, 32, 8192
# With missing cells a segment is also one step of EM, which needs many.
_GROWTH_WITH_GAPS = 1 / 16
# It ends early if the rows that have any one feature grow by this much: that feature is new.
_FEATURE_GROWTH = 1 / 3
_LARGEST_DRIFT = 2.0  # of a variance, up or down, before its scale is given up
# The limit on the variance of a feature that has long been constant: any variance passes it.
_FROZEN = TINY
_LEAST_SCALE = 1e-150  # `Moments` takes a feature with a smaller spread for a constant
# The counts that `learn_rows` keeps: the rows read, those learned since the rates were started and
# in this segment, the most that it may have, why it has ended, and whether a row is held.
N_READ, AGE, N_ROWS, LENGTH, ENDING, IS_HOLDING = range(6)


class Segment:
    """The stream's present segment. Its end depends on the rows alone, never on their batches.

    Attributes:
        scale: (d,), what its rows are divided by, or empty unless they are standardised.
        scatter: (k, k) as `vector_rows`, of the rule's outputs.
        is_careful: Whether its steps must keep the weights orthonormal, in float64.
        limits: Those of `update_moments`, past which it ends early.
        held: (d,), the centred row that passed a limit. It is the next segment's first.
    """

    def __init__(self, standardize: bool) -> None:
        self.counts, self.held = np.zeros(6, np.int64), np.zeros(0)
        self.scale: Floats = np.ones(int(standardize))
        self.scatter: Floats = np.zeros((0, 0))
        self.limits: Floats = NO_LIMITS
        self.is_careful = False

    def restart(
        self, features: Floats, weight: float, n_units: int, has_gaps: bool, has_room: bool
    ) -> None:
        """Begin again, after rows of this `weight`. `has_room`: a late feature can have a unit."""
        shortest = max(_SHORTEST, 4 * n_units)
        growth = _GROWTH_WITH_GAPS if has_gaps else _GROWTH
        self.counts[LENGTH] = max(shortest, min(int(growth * weight), _LONGEST))
        self.counts[N_ROWS] = self.counts[ENDING] = 0
        if len(self.held) != features.shape[1]:
            self.held = np.zeros(features.shape[1])
        if len(self.scatter) != n_units:
            self.scatter = vector_rows(n_units, n_units)
        self.scatter.fill(0.0)
        limits, is_scaled = np.empty((3, features.shape[1])), len(self.scale) > 0
        if is_scaled:
            self.scale = features[SCALE].copy()
        is_limited = _set_limits(features, is_scaled, has_room, shortest * has_gaps, limits)
        self.limits = limits if is_limited else NO_LIMITS

    def n_woken(self, features: Floats) -> int:
        """How many features that had long been constant have now varied."""
        if not self.limits.size:
            return 0
        return int(np.count_nonzero((self.limits[1] == _FROZEN) > features[IS_CONSTANT]))

    def record(self) -> Record:
        return {
            "length": self.counts.item(LENGTH),
            "n_rows": self.counts.item(N_ROWS),
            "scale": self.scale if len(self.scale) else None,
            "scatter": self.scatter[:, : len(self.scatter)],
            "careful": self.is_careful,
            "limits": self.limits if self.limits.size else None,
        }

    def restore(self, saved: Fields, k: int, d: int) -> None:
        self.counts[LENGTH] = length = saved.integer("length", 1)
        self.counts[N_ROWS] = saved.integer("n_rows", 0, length - 1)
        is_scaled = len(self.scale) > 0
        saved.require(saved.has("scale") == is_scaled, "scale", "must go with standardize")
        self.scale = saved.floats("scale", (d,), _LEAST_SCALE) if is_scaled else self.scale
        self.scatter = as_vector_rows(saved.floats("scatter", (k, k)), k, k)
        self.is_careful, self.limits = saved.flag("careful"), NO_LIMITS
        if saved.has("limits"):
            self.limits = saved.floats("limits", (3, d), 0, infinite=True)


@kernel
def _set_limits(
    features: Floats, is_scaled: bool, has_room: bool, least_growth: int, limits: Floats
) -> bool:
    """Returns whether any limit is set. `least_growth` is 0 for a stream without missing cells."""
    is_limited = is_scaled or least_growth > 0
    for i in range(features.shape[1]):
        variance, weight = features[SCALE, i] ** 2, features[WEIGHT, i]
        limits[0, i], limits[1, i], limits[2, i] = 0.0, np.inf, np.inf
        if features[IS_CONSTANT, i] and has_room and weight > _SHORTEST / 2:
            limits[1, i], is_limited = _FROZEN, True
        elif features[IS_CONSTANT, i] and is_scaled:
            limits[1, i] = 0.0
        elif is_scaled:
            limits[0, i], limits[1, i] = variance / _LARGEST_DRIFT, variance * _LARGEST_DRIFT
        if least_growth:
            limits[2, i] = weight + max(least_growth, _FEATURE_GROWTH * weight)
    return is_limited
