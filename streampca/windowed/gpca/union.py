"""The published solution: labelled subspaces, and how rows are measured against them."""

import math
from dataclasses import dataclass

import numpy as np

from streampca.core.arrays import TINY
from streampca.core.jit import kernel
from streampca.core.linalg import add_scaled, dot
from streampca.core.missing import fill_missing
from streampca.core.record import Extent, Fields, Record
from streampca.windowed.gpca.normals import Normals
from streampca.windowed.gpca.segmentation import FoundSubspace


@dataclass(eq=False)
class Union:
    """Subspaces by label.

    Attributes:
        present: Those of the last refit, in order of label.
        departed: Those that have gone, longest gone first. One that returns gets its label back.
        normals: The latest for each label that has been used.
        units: The size of each feature's noise, relative to the noisiest. Mostly all ones.
        fitted: The present ones as they were fitted, to the rows divided by `units`.
        noise: The standard deviation off those, in each direction.
        is_structure: Whether they describe the rows better than one cloud does.
    """

    present: dict[int, FoundSubspace]
    departed: dict[int, FoundSubspace]
    normals: dict[int, Normals]
    units: np.ndarray
    fitted: list[FoundSubspace]
    noise: float
    is_structure: bool

    def record(self) -> Record:
        return {
            "present": [
                {"label": label, **subspace.record(), "in_units": fitted.record()}
                for (label, subspace), fitted in zip(self.present.items(), self.fitted, strict=True)
            ],
            "departed": [{"label": label, **old.record()} for label, old in self.departed.items()],
            "normals": [{"label": label, **each.record()} for label, each in self.normals.items()],
            "units": self.units,
            "noise": self.noise,
            "has_structure": self.is_structure,
        }

    @classmethod
    def restored(cls, saved: Fields, width: Extent, n_labels: int) -> "Union":
        units = saved.floats("units", (width,), TINY)
        d = len(units)
        union = cls({}, {}, {}, units, [], saved.number("noise", 0), saved.flag("has_structure"))
        for part in saved.parts("normals"):
            union.normals[part.integer("label", 0, n_labels - 1)] = Normals.restored(part, d)
        for name, subspaces in (("present", union.present), ("departed", union.departed)):
            for part in saved.parts(name):
                label = part.integer("label")
                is_new = label not in union.present | union.departed
                part.require(
                    is_new and label in union.normals,
                    "label",
                    "must be used once, and have normals",
                )
                subspaces[label] = subspace = FoundSubspace.restored(part, d)
                if name == "present":
                    k = len(subspace.basis)
                    union.fitted.append(FoundSubspace.restored(part.part("in_units"), d, k))
                    part.require(
                        union.normals[label].right.shape == (k, d), "basis", "must fit its normals"
                    )
        return union

    def distances(self, rows: np.ndarray, n_labels: int) -> np.ndarray:
        """Return each row's distance to each label's subspace, over the cells that it has."""
        if not self.present:
            return np.zeros((len(rows), n_labels))
        distances, _, reaches = self._measure(list(self.present.values()), rows)
        # In a vacant label's column, a zero would pass for the nearest subspace.
        outputs = (reaches.max(axis=0) + self.noise)[:, None].repeat(n_labels, axis=1)
        outputs[:, list(self.present)] = distances.T
        return outputs

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Return the nearest subspace's label, unless another is over twice as likely.

        Where a line meets a plane, most of the line's noisy rows are nearer to the plane.
        """
        if not self.present:
            return np.full(len(rows), -1)
        distances, costs, _ = self._measure(self.fitted, rows / self.units)
        costs[distances.argmin(axis=0), np.arange(len(rows))] -= math.log(2)
        return np.array(list(self.present))[costs.argmin(axis=0)]

    def _measure(self, subspaces: list[FoundSubspace], rows: np.ndarray) -> np.ndarray:
        measures = np.empty((3, len(subspaces), len(rows)))
        has_missing = np.isnan(rows).any()
        for j, subspace in enumerate(subspaces):
            offsets = rows - subspace.centre
            if has_missing:
                fill_missing(offsets, subspace.basis, (subspace.spreads / self.noise) ** 2, 1.0)
            _measure(
                offsets, subspace.basis, subspace.spreads, subspace.size, self.noise, j, measures
            )
        return measures


@kernel
def _measure(
    offsets: np.ndarray,
    basis: np.ndarray,
    spreads: np.ndarray,
    size: float,
    noise: float,
    j: int,
    measures: np.ndarray,
) -> None:
    """Put each row's distance, cost and length in measures[:, j]. `offsets` is used up.

    With y = B x and s = max(spreads, noise):  distance = |x - B'y|,  length = |x|,
    cost = (distance / noise)^2 / 2 + |y / s|^2 / 2 + sum log(s / noise) - log(size + 1).
    """
    constant = -math.log(size + 1.0)
    for spread in spreads:
        constant += math.log(max(spread / noise, 1.0))
    for row in range(len(offsets)):
        x = offsets[row]
        length = _length(x)
        inside = 0.0
        for axis in range(len(basis)):
            y = dot(basis[axis], x)
            add_scaled(x, -y, basis[axis])
            inside += (y / max(spreads[axis], noise)) ** 2
        distance = _length(x)
        measures[0, j, row] = distance
        measures[1, j, row] = constant + 0.5 * (inside + (distance / noise) ** 2)
        measures[2, j, row] = length


@kernel
def _length(x: np.ndarray) -> float:
    """|x|, without the squares of a tiny row underflowing."""
    unit, total = TINY, 0.0
    for value in x:
        unit = max(unit, abs(value))
    for value in x:
        total += (value / unit) ** 2
    return unit * math.sqrt(total)
