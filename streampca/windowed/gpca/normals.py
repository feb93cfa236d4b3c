"""The normals of a subspace, in a form small enough to keep steady when rows are wide."""

from dataclasses import dataclass

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.state import State


@dataclass(eq=False)
class Normals(State):
    """Normal i of a k-dimensional subspace is signs[i] (e[k + i] - left[i] @ right).

    That is coordinate axis k + i, after the least rotation that takes the first k axes into the
    subspace. So it does not depend on which basis of the subspace was found.
    """

    left: Floats
    right: Floats
    signs: Floats

    @classmethod
    def of(cls, basis: Floats, earlier: "Normals | None") -> "Normals":
        """Return the normals of orthonormal rows, each on the same side as its `earlier` self."""
        k, d = basis.shape
        u, _, v = np.linalg.svd(basis[:, :k])
        right = (u @ v).T @ basis + np.eye(k, d)
        normals = cls(np.linalg.solve(right[:, :k], right[:, k:]).T, right, np.ones(d - k))
        if earlier and len(earlier.right) == k:
            normals.signs[: len(earlier.signs)] = np.where(normals._cosines(earlier) < 0, -1, 1)
        return normals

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
