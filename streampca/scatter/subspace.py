"""The base of `PCA` and `RidgeDCA`, whose components are a covariance's leading eigenvectors."""

from streampca.core.arrays import Floats
from streampca.core.subspace import Subspace, SubspaceModel
from streampca.scatter.base import ScatterModel
from streampca.scatter.covariance.running import RunningMoments
from streampca.scatter.covariance.stepping import LEAST_VARIANCE, Axes, can_step


class ScatterSubspaceModel(ScatterModel[Subspace], SubspaceModel):
    n_components: int | float | str | None
    _counts_rows_by_size = True

    def _can_step(self, solution: Subspace) -> bool:
        (k, d), variances = solution.components.shape, solution.variances
        return self._axes is not None or (
            k == (self.n_components or d)
            and can_step(k, d, self.steady)
            and variances[-1] > LEAST_VARIANCE * variances[0]
        )

    def _stepped_axes(self, solution: Subspace) -> int:
        # Axes are sought outside the span of the class means, which may hold the largest ones.
        return len(solution.components) + self._state.n_classes - 1

    def _step_axes(
        self,
        solution: Subspace,
        running: RunningMoments,
        features: Floats,
        excluded: Floats | None,
        published: Floats,
    ) -> bool:
        """Step the components of `features`' covariance, and publish them with `published`."""
        stepped = self._axes = self._axes or Axes(solution.components, len(solution.components))
        if is_good := stepped.step(running, features, excluded):
            axes, variances = stepped.leading
            self._republish(solution, axes, variances, published)
        return is_good
