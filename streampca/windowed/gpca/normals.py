"""The normals of a subspace, in a form small enough to keep steady when rows are wide."""

from dataclasses import dataclass

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.record import Fields, Record


@dataclass(eq=False)
class Normals:
    """Normal i of a k-dimensional subspace is signs[i] (e[k + i] - left[i] @ right).

    That is coordinate axis k + i, after the least rotation that takes the first k axes into the
    subspace. So it does not depend on which basis of the subspace was found. Row j of `right`
    bisects axis j and its image under that rotation.
    """

    left: Floats
    right: Floats
    signs: Floats

    @classmethod
    def of(cls, basis: Floats, earlier: "Normals | None") -> "Normals":
        """Return the normals of orthonormal rows, each on the same side as its `earlier` self."""
        k, d = basis.shape
        u, _, v = np.linalg.svd(basis[:, :k])
        normals = cls._from_right((u @ v).T @ basis + np.eye(k, d), np.ones(d - k))
        if earlier and len(earlier.right) == k:
            normals.signs[: len(earlier.signs)] = np.where(normals._cosines(earlier) < 0, -1, 1)
        return normals

    @classmethod
    def restored(cls, saved: Fields, width: int) -> "Normals":
        """Undo `record`. The rows may have widened to `width` since the label was last used."""
        right = saved.floats("bisectors", (None, range(1, width + 1)))
        k, d = right.shape
        return cls._from_right(right, np.where(saved.flags("is_flipped", (d - k,)), -1.0, 1.0))

    @classmethod
    def _from_right(cls, right: Floats, signs: Floats) -> "Normals":
        k = len(right)
        return cls(np.linalg.solve(right[:, :k], right[:, k:]).T, right, signs)

    def record(self) -> Record:
        return {"bisectors": self.right, "is_flipped": self.signs < 0}

    def to_array(self) -> Floats:
        k, d = self.right.shape
        normals = np.eye(d - k, d, k)
        normals -= self.left @ self.right
        normals *= self.signs[:, None]
        return normals

    def _cosines(self, earlier: "Normals") -> Floats:
        """Return the inner product of each earlier normal with this one, before its sign is set."""
        k, d = earlier.right.shape  # the rows may have widened since
        left, right = self.left[: d - k], self.right[:, :d]
        both = (left @ (right @ earlier.right.T) - earlier.right[:, k:].T) * earlier.left
        return earlier.signs * (1 + (both - left * right[:, k:].T).sum(axis=1))
