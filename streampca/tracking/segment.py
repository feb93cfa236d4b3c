"""A run of rows that share one scale and one basis, and the rules for where it ends."""

from dataclasses import dataclass

import numpy as np

from streampca.core.arrays import TINY, Floats
from streampca.core.moments import NO_LIMITS, Moments
from streampca.core.record import Fields, Record
from streampca.core.vectors import as_vector_rows, vector_rows

# A segment adds this share to the rows remembered, within these numbers of rows.
_GROWTH, _SHORTEST, _LONGEST = 1 / 4, 32, 8192
# With missing cells a segment is also one step of EM, which needs many.
_GROWTH_WITH_GAPS = 1 / 16
# It ends early if the rows that have any one feature grow by this much: that feature is new.
_FEATURE_GROWTH = 1 / 3
_LARGEST_DRIFT = 2.0  # of a variance, up or down, before its scale is given up
# Stands for "any variance at all", and marks a feature that has long been constant.
_FROZEN = TINY
_LEAST_SCALE = 1e-150  # `Moments` takes a feature with a smaller spread for a constant


@dataclass(eq=False)
class Segment:
    """Its end depends on the rows alone, never on how they were split into batches.

    Attributes:
        length: The number of rows after which it ends.
        n_rows: The number learned so far.
        scale: (d,), what its rows are divided by, if they are standardised.
        scatter: (k, k) as `vector_rows`, of the rule's outputs.
        is_careful: Whether its steps must keep the weights orthonormal, in float64.
        limits: Those of `Moments.update`, past which it ends early.
    """

    length: int
    n_rows: int
    scale: Floats | None
    scatter: Floats
    is_careful: bool
    limits: Floats

    @classmethod
    def following(
        cls,
        moments: Moments,
        *,
        n_units: int,
        scale: Floats | None,
        is_careful: bool,
        has_gaps: bool,
        has_room: bool,
    ) -> "Segment":
        """The next segment of a stream. `has_room` says that a late feature can have a unit."""
        shortest = max(_SHORTEST, 4 * n_units)
        growth = _GROWTH_WITH_GAPS if has_gaps else _GROWTH
        length = max(shortest, min(int(growth * moments.weight), _LONGEST))
        limits, is_constant = NO_LIMITS, moments.is_constant
        is_watched = has_room and is_constant.any()
        if scale is not None or has_gaps or is_watched:
            weights = moments.feature_weights
            limits = np.repeat([[0.0], [np.inf], [np.inf]], len(weights), axis=1)
            if scale is not None:
                limits[:2] = np.outer([1 / _LARGEST_DRIFT, _LARGEST_DRIFT], scale**2) * ~is_constant
            if is_watched:
                limits[1, is_constant & (weights > _SHORTEST / 2)] = _FROZEN
            if has_gaps:
                limits[2] = weights + np.maximum(shortest, _FEATURE_GROWTH * weights)
        return cls(length, 0, scale, vector_rows(n_units, n_units), is_careful, limits)

    def n_woken(self, moments: Moments) -> int:
        """How many features that had long been constant have now varied."""
        if not self.limits.size:
            return 0
        return int(np.count_nonzero((self.limits[1] == _FROZEN) & ~moments.is_constant))

    def record(self) -> Record:
        return {
            "length": self.length,
            "n_rows": self.n_rows,
            "scale": self.scale,
            "scatter": self.scatter[:, : len(self.scatter)],
            "careful": self.is_careful,
            "limits": self.limits if self.limits.size else None,
        }

    @classmethod
    def restored(cls, saved: Fields, k: int, d: int, standardize: bool) -> "Segment":
        length = saved.integer("length", 1)
        saved.require(saved.has("scale") == standardize, "scale", "must go with standardize")
        return cls(
            length,
            saved.integer("n_rows", 0, length - 1),
            saved.floats("scale", (d,), _LEAST_SCALE) if standardize else None,
            as_vector_rows(saved.floats("scatter", (k, k)), k, k),
            saved.flag("careful"),
            saved.floats("limits", (3, d), 0, infinite=True) if saved.has("limits") else NO_LIMITS,
        )
