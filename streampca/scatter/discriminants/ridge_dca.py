"""Kung's ridge DCA: the strongest components along which all class means coincide."""

import numpy as np

from streampca.core import options
from streampca.core.subspace import Subspace, SubspaceModel
from streampca.scatter.base import LabelledScatterModel
from streampca.scatter.covariance.matrix import Covariance, column_squares

# Shares of the variance that are rounding error: of the class means, and of what is left.
_NO_DIFFERENCE = 1e-18
_NO_POWER = 1e-24


class RidgeDCA(LabelledScatterModel[Subspace], SubspaceModel):
    """Desensitised components: PCA in the directions where the classes' means do not differ.

    `y` is the label to suppress. The outputs are ordered by power, `explained_variance_`. This is
    the limit of Kung's (C_B - r I) w = e (C_T + p I) w as r goes to 0, which needs neither ridge.

    It removes what class means reveal, and no more. On the Yale faces at 20 components, a logistic
    classifier names the person in 79% of held-out pictures after PCA and in 7% after this; but
    nearest neighbours still name 32%. It does not give privacy.

    Args:
        n_components: The number of outputs. At most features - classes + 1 of them carry variance.
        half_life: The number of rows after which a row counts half. None never forgets.
        standardize: Divide each feature by its standard deviation.
        whiten: True gives the outputs unit variance. "zca" also rotates them back into the
            input's axes, so there is one for each feature.
        max_stale: A read solves again once the rows since the last solve pass this share of those
            remembered. 0 is always current.
        dtype: "float64" or "float32", for outputs and components. Sums are always float64.
    """

    n_components: int

    def __init__(
        self,
        n_components: int = 2,
        *,
        half_life: float | None = None,
        standardize: bool = False,
        whiten: bool | str = False,
        max_stale: float = 0.01,
        dtype: str = "float64",
    ) -> None:
        super().__init__(half_life=half_life, whiten=whiten, max_stale=max_stale, dtype=dtype)
        self.n_components = options.integer("n_components", n_components)
        self.standardize = options.flag("standardize", standardize)

    def _solve(self, previous: Subspace | None) -> Subspace:
        summary = self._scatter.summary()
        mean, scale, inverse_scale = summary.standardization()
        units = inverse_scale if self.standardize else np.ones(len(mean))
        between = np.sqrt(summary.shares)[:, None] * summary.centered_means()[1]
        total = float(np.sum((summary.within.diagonal() + column_squares(between)) * units**2))

        # The span of the class means. Its rank is judged with every feature at unit variance.
        _, sizes, directions = np.linalg.svd(between * inverse_scale, full_matrices=False)
        rank = min(len(between) - 1, np.count_nonzero(sizes**2 > _NO_DIFFERENCE))
        revealing = np.linalg.qr((directions[:rank] * (inverse_scale > 0) * scale * units).T)[0]

        rows = summary.within.factor() * units
        rows -= rows @ revealing @ revealing.T
        powers, axes = Covariance.of(rows).principal_axes(self.n_components)
        has_power = powers > _NO_POWER * total
        return self._publish(
            previous,
            width=self.n_components,
            axes=axes[has_power],
            variances=powers[has_power] * summary.correction(),
            total=total * summary.correction(),
            mean=mean,
            scale=scale if self.standardize else units,
        )
