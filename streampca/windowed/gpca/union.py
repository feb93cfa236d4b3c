"""The published solution: labelled subspaces, and how rows are measured against them."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.optimize

from streampca.core.arrays import padded
from streampca.core.jit import kernel
from streampca.core.missing import fill_missing
from streampca.core.state import State
from streampca.windowed.gpca.segmentation import FoundSubspace

_SAME_SINE = 0.25  # about 15 degrees


@dataclass(eq=False)
class Union(State):
    """Subspaces by label.

    Attributes:
        present: Those of the last refit, in order of label.
        departed: Those that have gone, longest gone first. One that returns gets its label back.
        noise: The standard deviation off the subspaces, in each feature.
        is_structure: Whether they describe the rows better than one cloud does.
    """

    present: dict[int, FoundSubspace]
    departed: dict[int, FoundSubspace]
    noise: float
    is_structure: bool

    def distances(self, rows: np.ndarray, n_labels: int) -> np.ndarray:
        """Return each row's distance to each label's subspace, over the cells that it has."""
        distances = np.zeros((len(rows), n_labels))
        vacant = np.zeros(len(rows))
        for label, subspace in self.present.items():
            measures = self._measure(subspace, rows)
            distances[:, label] = measures[0]
            vacant = np.maximum(vacant, measures[2] + self.noise)
        for label in range(n_labels):
            if label not in self.present:  # a zero would pass for the nearest subspace
                distances[:, label] = vacant
        return distances

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Return the nearest subspace's label, unless another is over twice as likely.

        Where a line meets a plane, most of the line's noisy rows are nearer to the plane.
        """
        if not self.present:
            return np.full(len(rows), -1)
        distances, costs = np.empty((2, len(self.present), len(rows)))
        for j, subspace in enumerate(self.present.values()):
            distances[j], inside, _ = self._measure(subspace, rows)
            volume = np.log(np.maximum(subspace.spreads / self.noise, 1.0)).sum()
            outside = np.minimum(distances[j], 1e150 * min(self.noise, 1e150)) / self.noise
            costs[j] = 0.5 * (outside**2 + inside) + volume - math.log(subspace.size + 1)
        costs[distances.argmin(axis=0), np.arange(len(rows))] -= math.log(2)
        return np.array(list(self.present))[costs.argmin(axis=0)]

    def _measure(self, subspace: FoundSubspace, rows: np.ndarray) -> np.ndarray:
        offsets = rows - subspace.centre
        spreads = np.maximum(subspace.spreads, self.noise)
        if np.isnan(offsets).any():
            fill_missing(offsets, subspace.basis, (spreads / self.noise) ** 2, 1.0)
        measures = np.empty((3, len(rows)))
        _measure(offsets, subspace.basis, spreads, measures)
        return measures


@kernel
def _measure(
    offsets: np.ndarray, basis: np.ndarray, spreads: np.ndarray, measures: np.ndarray
) -> None:
    """With y = B x, store |x - B'y|, |y / spreads|^2 and |x|. `offsets` is used up."""
    for row in range(len(offsets)):
        x = offsets[row]
        unit = 1e-300  # squares are taken in this unit, so that tiny rows do not underflow
        for i in range(len(x)):
            unit = max(unit, abs(x[i]))
        inside = along = across = 0.0
        for axis in range(len(basis)):
            y = 0.0
            for i in range(len(x)):
                y += basis[axis, i] * x[i]
            for i in range(len(x)):
                x[i] -= y * basis[axis, i]
            inside += min((y / spreads[axis]) ** 2, 1e290)
            along += (y / unit) ** 2
        for i in range(len(x)):
            across += (x[i] / unit) ** 2
        measures[0, row] = unit * math.sqrt(across)
        measures[1, row] = inside
        measures[2, row] = unit * math.sqrt(along + across)


def relabel(
    found: list[FoundSubspace], previous: Union | None, n_labels: int, remember: bool
) -> tuple[dict[int, FoundSubspace], dict[int, FoundSubspace]]:
    """Give each subspace the label of its earlier self, and return the present and the departed.

    A newcomer takes a label never used, or else the one longest out of use. Without `remember`,
    subspaces that have gone are taken for mistakes, and their labels count as never used.
    """
    known = {**previous.departed, **previous.present} if previous else {}
    labels = list(known)
    present: dict[int, FoundSubspace] = {}
    if previous and found and known:
        costs = np.array(
            [[_difference(new, old, previous.noise) for old in known.values()] for new in found]
        )
        is_near = costs < _SAME_SINE
        costs[:, : len(previous.departed)] += _SAME_SINE / 2
        pairs = scipy.optimize.linear_sum_assignment(np.where(is_near, costs, 1.0))
        present = {labels[j]: found[i] for i, j in zip(*pairs, strict=True) if is_near[i, j]}
    departed = {label: known[label] for label in labels if remember and label not in present}
    free = [label for label in range(n_labels) if label not in present and label not in departed]
    newcomers = [new for new in found if new not in present.values()]
    for label, new in zip(free + list(departed), newcomers, strict=False):
        present[label] = new
        departed.pop(label, None)
    return dict(sorted(present.items())), departed


def _difference(new: FoundSubspace, old: FoundSubspace, noise: float) -> float:
    """Return the distance of `new`'s rows from `old`, relative to their spread: about a sine."""
    basis = padded(old.basis, (len(old.basis), len(new.centre)))
    shift = new.centre - padded(old.centre, new.centre.shape)
    shift[len(old.centre) :] = 0.0
    extent = max(math.hypot(*new.spreads), 12 * noise)
    probes = np.vstack([new.spreads[:, None] * new.basis, shift]) / extent
    misfit = np.linalg.norm(np.clip(probes - probes @ basis.T @ basis, -1e100, 1e100))
    return float(misfit + 0.6 * _SAME_SINE * abs(len(new.basis) - len(basis)))
