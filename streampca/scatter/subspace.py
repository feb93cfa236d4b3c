"""The base of `PCA` and `RidgeDCA`, whose components are a covariance's leading eigenvectors."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.subspace import Subspace, SubspaceModel
from streampca.scatter.base import ScatterModel
from streampca.scatter.covariance.running import RunningMoments
from streampca.scatter.covariance.stepping import LEAST_VARIANCE, can_step, step_axes


class ScatterSubspaceModel(ScatterModel[Subspace], SubspaceModel):
    n_components: int | float | str | None
    _counts_rows_by_size = True

    def _can_step(self, solution: Subspace) -> bool:
        (k, d), variances = solution.components.shape, solution.variances
        return self._loadings is not None or (
            k == (self.n_components or d)
            and can_step(k, d, self.steady)
            and variances[-1] > LEAST_VARIANCE * variances[0]
        )

    def _step_axes(
        self,
        solution: Subspace,
        running: RunningMoments,
        features: Floats,
        excluded: Floats | None,
        published: Floats,
    ) -> bool:
        """Step the components of `features`' covariance, and publish them with `published`."""
        if (loadings := self._loadings) is None:
            spreads = np.sqrt(solution.variances)[:, None]
            loadings = self._start_loadings(solution.components * spreads)
        axes, variances = np.empty(loadings.shape), np.empty(len(loadings))
        k, concentration = len(solution.variances), running.concentration
        if not step_axes(
            running.matrix, features, excluded, k, concentration, loadings, axes, variances
        ):
            return False
        self._republish(solution, axes, variances, published)
        return True
