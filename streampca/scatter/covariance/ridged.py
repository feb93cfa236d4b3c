"""Solve with a covariance plus a ridge, on all features or on those that a row has."""

from functools import cached_property

import numpy as np
from scipy.linalg.blas import dtrsm
from scipy.linalg.lapack import dposv, dpotrf

from streampca.core.arrays import TINY, Floats
from streampca.core.record import Fields, Record
from streampca.scatter.covariance.matrix import Covariance, restored_symmetric, triangle
from streampca.scatter.covariance.products import mirror

_NONE = np.empty(0)


class Ridged:
    """A = C + ridge I, held as a matrix, or as F'F + D where C has fewer rows than features.

    Args:
        matrix: A, or None.
        rows: E = F D^-1/2.
        noise: The diagonal of D.

    Attributes:
        factor: L with L L' = A in its lower triangle, if A is a matrix that rounding leaves one.
    """

    def __init__(self, matrix: Floats | None, rows: Floats = _NONE, noise: Floats = _NONE) -> None:
        self._matrix, self._rows, self._noise = matrix, rows, noise
        self.factor: Floats | None = None
        if matrix is None:
            self._gram = rows @ rows.T + np.eye(len(rows))
        else:
            upper, failed = dpotrf(matrix.T, 0, 0)
            self.factor = None if failed else upper.T

    @classmethod
    def of(cls, covariance: Covariance, ridge: float) -> "Ridged":
        if covariance.is_tall():
            mirror(matrix := covariance.to_array(ridge))
            return cls(matrix)
        noise = covariance.leftover + ridge
        return cls(None, covariance.rows / np.sqrt(noise), noise)

    @classmethod
    def restored(cls, saved: Fields, width: int) -> "Ridged":
        if saved.has("triangle"):
            return cls(restored_symmetric(saved, "triangle", width))
        rows = saved.floats("directions", (range(width), width))
        return cls(None, rows, saved.floats("noise", (width,), TINY))

    def record(self) -> Record:
        if self._matrix is not None:
            return {"triangle": triangle(self._matrix)}
        return {"triangle": None, "directions": self._rows, "noise": self._noise}

    def times(self, vectors: Floats) -> Floats:
        """v A, for each row v."""
        if self._matrix is not None:
            return vectors @ self._matrix
        root = np.sqrt(self._noise)
        return ((vectors * root) @ self._rows.T @ self._rows) * root + vectors * self._noise

    def solve(self, vectors: Floats, missing: np.ndarray | None = None) -> Floats:
        """v A^-1 for each row v. Given a mask, v_o A_oo^-1 on the other features o, and 0 on it."""
        if missing is not None:
            vectors = np.where(missing, 0.0, vectors)
        if self._matrix is None:
            answers = self._solve_by_woodbury(vectors, missing)
        elif missing is None and self.factor is not None:
            upper = self.factor.T
            answers = dtrsm(1.0, upper, dtrsm(1.0, upper, vectors.T, 0, 0, 1), 0, 0, 0, 0, 1).T
        elif missing is None:
            answers = _solved(self._matrix, vectors)
        else:
            answers, absent = vectors @ self._inverse, self._inverse[missing]
            answers -= _solved(absent[:, missing], answers[:, missing]) @ absent
        return answers if missing is None else np.where(missing, 0.0, answers)

    @cached_property
    def _inverse(self) -> Floats:
        assert self._matrix is not None
        mirror(matrix := self._matrix.copy())  # a step leaves rounding between the triangles
        return np.linalg.inv(matrix)

    def _solve_by_woodbury(self, vectors: Floats, missing: np.ndarray | None) -> Floats:
        """With E = F D^-1/2:  A^-1 = D^-1/2 (I - E' (I + E E')^-1 E) D^-1/2."""
        rows, gram, root = self._rows, self._gram, np.sqrt(self._noise)
        if missing is not None:
            absent = rows[:, missing]
            gram = gram - absent @ absent.T
        vectors = vectors / root
        return (vectors - _solved(gram, vectors @ rows.T) @ rows) / root


def _solved(matrix: Floats, vectors: Floats) -> Floats:
    """v M^-1 for each row v, by Cholesky unless rounding has spoilt M's positive definiteness."""
    if not vectors.size:
        return vectors
    _, answers, failed = dposv(matrix.T, vectors.T, lower=1)
    return (np.linalg.lstsq(matrix, vectors.T)[0] if failed else answers).T
