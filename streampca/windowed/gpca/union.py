"""The published solution: labelled subspaces, how labels last, and how rows are measured."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.optimize

from streampca.core.arrays import TINY, Floats, padded
from streampca.core.jit import kernel
from streampca.core.linalg import add_scaled, dot, fill_missing, nearest_orthogonal
from streampca.core.record import Extent, Fields, Record

_SAME_SINE = 0.3  # 17 degrees; a subspace that has departed must come back within half of it
# A point has no spread. It counts as this many noise scales wide, so it may move by two or so.
_POINT_EXTENT = 8.0
# A subspace may gain or lose one dimension and keep its label, but not two.
_PER_DIMENSION = _SAME_SINE / 2


class FoundSubspace(NamedTuple):
    """Passes through `center` along the rows of `basis`; its `n_rows` spread so along each."""

    center: Floats
    basis: Floats
    spreads: Floats
    n_rows: float

    def record(self) -> Record:
        return dict(zip(("center", "basis", "spreads", "n_rows"), self, strict=True))

    @classmethod
    def restored(cls, saved: Fields, width: int, dimension: Extent = None) -> "FoundSubspace":
        basis = saved.floats("basis", (range(width + 1) if dimension is None else dimension, width))
        spreads = saved.floats("spreads", (len(basis),), 0)
        return cls(saved.floats("center", (width,)), basis, spreads, saved.number("n_rows", 0))

    def stretched(self, factors: Floats) -> "FoundSubspace":
        """Return this subspace with each feature multiplied by its factor."""
        spanning = self.spreads[:, None] * self.basis * factors
        _, spreads, basis = np.linalg.svd(spanning, full_matrices=False)
        return FoundSubspace(self.center * factors, basis, spreads, self.n_rows)

    def widened(self, width: int) -> "FoundSubspace":
        """Return this subspace with zeros for any features that have been added since."""
        basis = padded(self.basis, (len(self.basis), width))
        return self._replace(center=padded(self.center, (width,)), basis=basis)


class Normals:
    """The normals of a subspace, in a form small enough to keep steady when rows are wide.

    With k dimensions, normal i is signs[i] (e[k + i] - left[i] @ right). That is coordinate axis
    k + i, after the least rotation that takes the first k axes into the subspace. So it does not
    depend on which basis was found. Row j of `right` bisects axis j and its rotated image.
    """

    def __init__(self, right: Floats, signs: Floats) -> None:
        self.right, self.signs, k = right, signs, len(right)
        self.left = np.linalg.solve(right[:, :k], right[:, k:]).T

    @classmethod
    def of(cls, basis: Floats, earlier: "Normals | None") -> "Normals":
        """Return the normals of orthonormal rows, each on the same side as its `earlier` self."""
        k, d = basis.shape
        new = cls(nearest_orthogonal(basis[:, :k]).T @ basis + np.eye(k, d), np.ones(d - k))
        if earlier and len(earlier.right) == k:
            old, d = earlier.right, earlier.right.shape[1]  # the rows may have widened since
            left, right = new.left[: d - k], new.right[:, :d]
            both = (left @ (right @ old.T) - old[:, k:].T) * earlier.left
            cosines = earlier.signs * (1 + (both - left * right[:, k:].T).sum(axis=1))
            new.signs[: d - k] = np.where(cosines < 0, -1, 1)
        return new

    def to_array(self) -> Floats:
        k, d = self.right.shape
        normals = np.eye(d - k, d, k)
        normals -= self.left @ self.right
        normals *= self.signs[:, None]
        return normals


@dataclass(eq=False)
class Union:
    """Subspaces by label."""

    present: dict[int, FoundSubspace]  # those of the last refit, in order of label
    departed: dict[int, FoundSubspace]  # longest gone first; one that returns gets its label back
    normals: dict[int, Normals]  # the latest for each label that has been used
    units: Floats  # the size of each feature's noise, relative to the noisiest; mostly all ones
    fitted: list[FoundSubspace]  # the present ones as fitted, to the rows divided by `units`
    noise: float  # the standard deviation off those, in each direction
    is_structure: bool  # whether they describe the rows better than one cloud does

    def record(self) -> Record:
        return {
            "present": [
                {"label": label, **subspace.record(), "in_units": fitted.record()}
                for (label, subspace), fitted in zip(self.present.items(), self.fitted, strict=True)
            ],
            "departed": [{"label": label, **old.record()} for label, old in self.departed.items()],
            "normals": [
                {"label": label, "bisectors": each.right, "is_flipped": each.signs < 0}
                for label, each in self.normals.items()
            ],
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
            right = part.floats("bisectors", (None, range(1, d + 1)))  # the rows may have widened
            signs = np.where(part.flags("is_flipped", (right.shape[1] - len(right),)), -1.0, 1.0)
            union.normals[part.integer("label", 0, n_labels - 1)] = Normals(right, signs)
        unused = list(union.normals)
        for name, subspaces in (("present", union.present), ("departed", union.departed)):
            for part in saved.parts(name):
                unused.remove(label := part.choice("label", unused))
                subspaces[label] = FoundSubspace.restored(part, d)
                if name == "present":
                    k = len(subspaces[label].basis)
                    fits = union.normals[label].right.shape == (k, d)
                    part.require(fits, "basis", "must fit its normals")
                    union.fitted.append(FoundSubspace.restored(part.part("in_units"), d, k))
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
        measures = np.empty((len(subspaces), 3, len(rows)))
        has_missing = np.count_nonzero(np.isnan(rows))
        for j, (center, basis, spreads, size) in enumerate(subspaces):
            offsets = rows - center
            if has_missing:
                fill_missing(offsets, basis, (spreads / self.noise) ** 2, 1.0)
            _measure(offsets, basis, spreads, size, self.noise, measures[j])
        return measures.swapaxes(0, 1)


@kernel
def _measure(
    offsets: Floats, basis: Floats, spreads: Floats, size: float, noise: float, measures: Floats
) -> None:
    """Put each row's distance, cost and length in its column of `measures`. `offsets` is used up.

    With y = B x and s = max(spreads, noise):  distance = |x - B'y|,  length = |x|,
    cost = (distance / noise)^2 / 2 + |y / s|^2 / 2 + sum log(s / noise) - log(size + 1).
    """
    constant = -math.log(size + 1.0)
    for spread in spreads:
        constant += math.log(max(spread / noise, 1.0))
    for row in range(len(offsets)):
        x, unit, inside = offsets[row], TINY, 0.0
        for value in x:
            unit = max(unit, abs(value))
        x /= unit  # or the squares of a tiny row would underflow
        measures[2, row] = unit * math.sqrt(dot(x, x))
        for axis in range(len(basis)):
            y = dot(basis[axis], x)
            add_scaled(x, -y, basis[axis])
            inside += (unit * y / max(spreads[axis], noise)) ** 2
        measures[0, row] = distance = unit * math.sqrt(dot(x, x))
        measures[1, row] = constant + 0.5 * (inside + (distance / noise) ** 2)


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
    probes = np.vstack([new.spreads[:, None] * new.basis, new.center - old.center])
    misfit = math.hypot(*(probes - probes @ old.basis.T @ old.basis).ravel()) / extent
    k = len(new.basis)
    return misfit * math.sqrt(max(k, 1)) + _PER_DIMENSION * abs(k - len(old.basis))
