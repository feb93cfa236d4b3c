"""Solve with a covariance plus a ridge, on all features or on those that a row has."""

from functools import cached_property

import numpy as np
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dposv, dpotrf, dpotri, dpotrs

from streampca.core.arrays import TINY, Floats
from streampca.core.record import Fields, Record
from streampca.scatter.covariance.matrix import EPSILON, Covariance, mirror
from streampca.scatter.covariance.padded import factorise, padded_rows

_NONE = np.empty(0)


class Ridged:
    """A = C + ridge I, held as U'U, or as F'F + D where C has fewer rows than features.

    Args:
        factor: U, upper triangular; or None.
        rows: E = F D^-1/2.
        noise: The diagonal of D.

    Attributes:
        cells: U as `padded_rows`, which a step overwrites; or empty. Below its diagonal is scratch.
    """

    def __init__(self, factor: Floats | None, rows: Floats = _NONE, noise: Floats = _NONE) -> None:
        self._rows, self._noise = rows, noise
        self.cells: Floats = _NONE
        if factor is None:
            self._gram = rows @ rows.T + np.eye(len(rows))
        else:
            self.cells = padded_rows(d := len(factor), d)
            self._factor = self.cells[:d, :d]
            self._factor[:] = factor

    @classmethod
    def of(cls, covariance: Covariance, ridge: float) -> "Ridged":
        if not covariance.is_tall():
            noise = covariance.leftover + ridge
            return cls(None, covariance.rows / np.sqrt(noise), noise)
        while True:
            matrix = covariance.to_array(ridge)
            rounding = len(matrix) * EPSILON * matrix.diagonal().max()
            lower, failed = dpotrf(matrix.T, lower=1, overwrite_a=1)
            if not failed:
                return cls(lower.T)
            ridge = 10 * max(ridge, rounding)  # rounding has spoilt its positive definiteness

    @classmethod
    def restored(cls, saved: Fields, width: int) -> "Ridged":
        if saved.has("factor"):
            factor = np.zeros((width, width))
            cells = saved.floats("factor", (width * (width + 1) // 2,), -1e100, 1e100)
            factor[np.triu_indices(width)] = cells
            saved.require(
                factor.diagonal().min() > 1e-100, "factor", "must have a positive diagonal"
            )
            return cls(factor)
        rows = saved.floats("directions", (range(width), width))
        return cls(None, rows, saved.floats("noise", (width,), TINY))

    def record(self) -> Record:
        if len(self.cells):
            return {"factor": self._factor[np.triu_indices(len(self._factor))]}
        return {"factor": None, "directions": self._rows, "noise": self._noise}

    def refactorise(self, matrix: Floats, factors: Floats, ridge: float) -> None:
        """Become diag(factors) matrix diag(factors) + ridge I, in place, for `padded_rows`."""
        self.__dict__.pop("_inverse", None)
        factorise(matrix, factors, ridge, self.cells)

    def times(self, vectors: Floats) -> Floats:
        """v A, for each row v."""
        if len(self.cells):
            lower = self._factor.T
            return dtrmm(1.0, lower, dtrmm(1.0, lower, vectors.T, lower=1, trans_a=1), lower=1).T
        root = np.sqrt(self._noise)
        return ((vectors * root) @ self._rows.T @ self._rows) * root + vectors * self._noise

    def solve(self, vectors: Floats, missing: np.ndarray | None = None) -> Floats:
        """v A^-1 for each row v. Given a mask, v_o A_oo^-1 on the other features o, and 0 on it."""
        if missing is not None:
            vectors = np.where(missing, 0.0, vectors)
        if not len(self.cells):
            answers = self._solve_by_woodbury(vectors, missing)
        elif missing is None:
            answers = dpotrs(self._factor.T, vectors.T, lower=1)[0].T if len(vectors) else vectors
        else:
            answers, absent = vectors @ self._inverse, self._inverse[missing]
            answers -= _solved(absent[:, missing], answers[:, missing]) @ absent
        return answers if missing is None else np.where(missing, 0.0, answers)

    @cached_property
    def _inverse(self) -> Floats:
        mirror(inverse := np.ascontiguousarray(dpotri(self._factor.T, lower=1)[0]))
        return inverse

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
