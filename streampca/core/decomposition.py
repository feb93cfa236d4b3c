"""The reads of the robust models, which split a row into a low-rank part and the rest."""

from abc import abstractmethod
from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.subspace import Subspace, SubspaceModel

# A cell further than this many noise scales from the low-rank part is an outlier.
OUTLYING = 4.0


class DecomposingModel(SubspaceModel):
    """A subspace model whose `_scores` discount bad cells."""

    _is_one_product = False

    @abstractmethod
    def _noise_scale(self, solution: Subspace) -> Floats:
        """A new array for `noise_scale_`, in the data's units."""

    def decompose_one(self, x: Any) -> tuple[Floats, Floats]:
        """A row's low-rank part and its outlier part, which add up to it.

        The outlier part is all the rest, noise included. A missing cell is filled in the low-rank
        part, and is zero in the outlier part.
        """
        low_rank, rest = self._read_one(self._decompose, x).astype(self.dtype, copy=False)
        return low_rank, rest

    def decompose_many(self, X: Any) -> tuple[Floats, Floats]:
        """The low-rank parts and the outlier parts of the rows, as in `decompose_one`."""
        parts = self._read_many(self._decompose, X, self.dtype)
        return parts[:, 0], parts[:, 1]

    def outlier_mask_one(self, x: Any) -> np.ndarray:
        """True for each cell whose outlier part passes four times its feature's `noise_scale_`."""
        return self._read_one(self._outlier_mask, x)

    def outlier_mask_many(self, X: Any) -> np.ndarray:
        """The outlier mask of each row."""
        return self._read_many(self._outlier_mask, X)

    @property
    def noise_scale_(self) -> Floats:
        """For each feature, the robust standard deviation of a good cell about the subspace."""
        return self._noise_scale(self._current())

    def _decompose(self, solution: Subspace, rows: Floats) -> Floats:
        """(n, 2, d): each row's two parts."""
        parts = np.empty((len(rows), 2, rows.shape[1]))
        inside = self._scores(solution, rows) @ solution.components
        parts[:, 0] = solution.mean + inside * solution.scale
        parts[:, 1] = np.where(np.isnan(rows), 0.0, rows - parts[:, 0])
        return parts

    def _outlier_mask(self, solution: Subspace, rows: Floats) -> np.ndarray:
        limits = OUTLYING * self._noise_scale(solution)
        return np.abs(self._decompose(solution, rows)[:, 1]) > limits
