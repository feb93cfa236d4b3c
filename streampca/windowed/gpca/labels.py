"""Keep each subspace's label from one refit to the next."""

import math

import numpy as np
import scipy.optimize

from streampca.windowed.gpca.segmentation import FoundSubspace

_SAME_SINE = 0.3  # 17 degrees; a subspace that has departed must come back within half of it
# A point has no spread. It counts as this many noise scales wide, so it may move by two or so.
_POINT_EXTENT = 8.0
# A subspace may gain or lose one dimension and keep its label, but not two.
_PER_DIMENSION = _SAME_SINE / 2


def relabel(
    found: list[FoundSubspace],
    noise: float,
    known: dict[int, FoundSubspace],
    n_departed: int,
    n_labels: int,
    avoid_known: bool,
) -> list[int]:
    """Return a label for each subspace found: that of its earlier self, if it has one.

    `known` lists the departed, longest gone first, then those of the last refit. A newcomer takes
    the lowest free label; with `avoid_known`, one that was never used or else is longest gone.
    """
    labels: dict[int, int] = {}
    if found and known:
        sines = np.array([[_sine(new, old, noise) for old in known.values()] for new in found])
        sines[:, :n_departed] *= 2
        # The root favours one close match and a newcomer over two loose matches.
        costs = np.sqrt(np.minimum(sines, _SAME_SINE))
        for new, old in zip(*scipy.optimize.linear_sum_assignment(costs), strict=True):
            if sines[new, old] < _SAME_SINE:
                labels[new] = list(known)[old]
    unused = [label for label in range(n_labels) if not (avoid_known and label in known)]
    free = (label for label in [*unused, *known] if label not in labels.values())
    return [labels[new] if new in labels else next(free) for new in range(len(found))]


def _sine(new: FoundSubspace, old: FoundSubspace, noise: float) -> float:
    """Return how far the rows of `new` are from `old`, for their spread: roughly a sine."""
    extent = max(math.hypot(*new.spreads), _POINT_EXTENT * noise)
    probes = np.vstack([new.spreads[:, None] * new.basis, new.centre - old.centre])
    misfit = math.hypot(*(probes - probes @ old.basis.T @ old.basis).ravel()) / extent
    return misfit * math.sqrt(max(len(new.basis), 1)) + _PER_DIMENSION * abs(
        len(new.basis) - len(old.basis)
    )
