"""Kung's ridge DCA: the strongest components along which all class means coincide."""

import numpy as np
from scipy.linalg import qr

from streampca.core import options
from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.linalg import dot, orthonormalise
from streampca.core.subspace import Subspace
from streampca.scatter.base import LabelledScatterModel
from streampca.scatter.covariance.matrix import Covariance, column_squares, projected_off
from streampca.scatter.covariance.running import CLASS_MEANS, DIAGONAL, FACTOR, RunningMoments
from streampca.scatter.pca import ScatterSubspaceModel

# Class means that differ by less, in variances of the standardised features, are equal.
_NO_DIFFERENCE = 1e-18


class RidgeDCA(LabelledScatterModel[Subspace], ScatterSubspaceModel):
    """Desensitised components: PCA in the directions where the classes' means do not differ.

    `y` is the label to suppress. The outputs are ordered by power, `explained_variance_`. This is
    the limit of Kung's (C_B - r I) w = e (C_T + p I) w as r goes to 0, which needs neither ridge.

    It removes what class means reveal, and no more. It does not give privacy.

    Args:
        n_components: The number of outputs. At most features - classes + 1 of them carry variance.

    `half_life`, `window`, `standardize`, `whiten`, `steady`, `max_stale` and `dtype` are as in
    `PCA`.

    Examples:
        The first feature gives the class away, so the output is the second.

        >>> from streampca import RidgeDCA
        >>> model = RidgeDCA(1)
        >>> model.learn_many([[0, 1], [0, 3], [9, 1], [9, 3]], ["a", "a", "b", "b"])
        >>> abs(model.components_).round(2)
        array([[0., 1.]])

    References:
        Kung (2017). Compressive privacy: from information/estimation theory to machine learning.
        IEEE Signal Processing Magazine 34(1).
    """

    n_components: int

    def __init__(
        self,
        n_components: int = 2,
        *,
        half_life: float | None = None,
        window: int | None = None,
        standardize: bool = False,
        whiten: bool | str = False,
        steady: bool = False,
        max_stale: float = 0.01,
        dtype: str = "float64",
    ) -> None:
        super().__init__(
            half_life=half_life,
            window=window,
            steady=steady,
            whiten=whiten,
            max_stale=max_stale,
            dtype=dtype,
        )
        self.n_components = options.integer("n_components", n_components)
        self.standardize = options.flag("standardize", standardize)

    def _solve(self, previous: Subspace | None) -> Subspace:
        summary = self._summary()
        mean, scale, inverse_scale = summary.standardization()
        units = inverse_scale if self.standardize else np.ones(len(mean))
        between = np.sqrt(summary.shares)[:, None] * summary.centered_means()[1]
        variances = (summary.within.diagonal() + column_squares(between)) * units**2

        # The span of the class means. Its rank is judged with every feature at unit variance.
        _, sizes, directions = np.linalg.svd(between * inverse_scale, full_matrices=False)
        rank = min(len(between) - 1, int(np.count_nonzero(sizes**2 > _NO_DIFFERENCE)))
        revealing = _basis(directions[:rank] * (inverse_scale > 0) * scale * units, variances)

        within = summary.within.scaled(units)
        rows = projected_off(within.factor(), revealing)
        remaining = Covariance(rows, within.leftover, None, within.probes)
        powers, axes = remaining.principal_axes(min(self.n_components, len(mean) - rank))
        return self._publish(
            previous,
            width=self.n_components,
            axes=projected_off(axes, revealing),
            variances=powers * summary.correction(),
            total=float(variances.sum()) * summary.correction(),
            mean=mean,
            scale=scale if self.standardize else units,
            feature_variances=variances * summary.correction(),
        )

    def _step(self, solution: Subspace, running: RunningMoments) -> bool:
        features, d = running.features(True, self.standardize, True), self._n_features
        published, revealing = features.copy(), np.empty((len(running.shares) - 1, d))
        _span_of_means(running.table, running.shares, published, revealing)
        return self._step_axes(solution, running, features, revealing, published)


@kernel
def _span_of_means(table: Floats, shares: Floats, features: Floats, revealing: Floats) -> None:
    """Span the class means by orthonormal or zero rows, and add their variance to `features`."""
    means, n_classes, d = table[CLASS_MEANS:], len(shares), table.shape[1]
    overall, largest = shares @ means, int(shares.argmax())
    for c in range(n_classes):
        for i in range(d):
            offset = (means[c, i] - overall[i]) * features[FACTOR, i]
            features[DIAGONAL, i] += shares[c] * offset * offset
    for j in range(n_classes - 1):
        c, row = j + (j >= largest), revealing[j]
        for i in range(d):
            row[i] = means[c, i] - means[largest, i]
        differs = shares[c] * dot(row, row) > _NO_DIFFERENCE
        for i in range(d):
            row[i] *= features[FACTOR, i] * differs
    orthonormalise(revealing, np.empty((0, 0)), _NO_DIFFERENCE**0.5)


def _basis(vectors: Floats, variances: Floats) -> Floats:
    """Orthonormal rows that span these rows. Large features go first, so none loses digits."""
    if not len(vectors):
        return vectors
    order = np.argsort(-variances, kind="stable")
    return qr(vectors.T[order], mode="economic", pivoting=True)[0][np.argsort(order)].T
