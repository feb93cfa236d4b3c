"""Fisher's linear discriminants and Kung's discriminant components: one eigenproblem."""

from typing import Any

from streampca.core import options
from streampca.core.arrays import Floats
from streampca.scatter.discriminants.base import DiscriminantModel


class LDA(DiscriminantModel):
    """Fisher's linear discriminant analysis, for two classes or many: a transform and a classifier.

    Outputs have unit variance within classes, counting the ridge. Predictions use all
    discriminants and the class priors, whatever `n_components` is.

    Args:
        n_components: The number of outputs. None is classes - 1, at least 1 and at most the
            number of features, and so grows as classes appear.
        ridge: The share of each feature's total variance that is added to its variance within
            classes. It keeps few or wide rows from being overfitted, whatever the features' units.
            "auto" is 0.1 min(1, features / rows).
        half_life: The number of rows after which a row counts half. None never forgets. "auto"
            keeps a few horizons, and predicts by those that have lately done best.
        window: Learn from the latest so many rows only, exactly. None keeps all.
        steady: Rotate the outputs after each solve to match the previous ones, for a learner
            downstream. They are then not ordered, though `components_` still is.
        max_stale: A read solves again once the rows since the last solve pass this share of those
            remembered. 0 is always current.
        dtype: "float64" or "float32", for outputs and components. Sums are always float64.

    Examples:
        >>> from streampca import LDA
        >>> model = LDA()
        >>> for x, y in [([1, 5], "low"), ([2, 3], "low"), ([8, 4], "high"), ([9, 6], "high")]:
        ...     model.learn_one(x, y)
        >>> model.predict_one([7, 3])
        'high'

    References:
        Fisher (1936). The use of multiple measurements in taxonomic problems. Annals of Eugenics
        7(2).
    """

    @property
    def eigenvalues_(self) -> Floats:
        """Each component's variance between classes over that within, ridge included."""
        return self._published(self._current().separations)


class DCA(DiscriminantModel):
    """Kung's discriminant component analysis: LDA's directions and predictions, scaled his way.

    Args:
        kind: With C_B, C_W and C_T the covariances between classes, within them and in all, and R
            the ridge: "dim", the discriminant information matrix, solves C_B w = e (C_T + R) w,
            and "fisher" solves (C_T + R) w = e (C_W + R) w. Each w has unit length in the matrix
            on the right.
        ridge: R is this share of the diagonal of C_T, so that the features' units do not matter.
            "auto" is 0.1 min(1, features / rows).
        n_components, half_life, window, steady, max_stale, dtype: As in `LDA`.

    Examples:
        >>> from sklearn.datasets import load_wine
        >>> from streampca import DCA
        >>> model = DCA()
        >>> model.learn_many(*load_wine(return_X_y=True))
        >>> model.eigenvalues_.round(1)
        array([0.9, 0.8])

    References:
        Kung (2017). Discriminant component analysis for privacy protection and visualization of
        big data. Multimedia Tools and Applications 76(3).
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kind: str = "dim",
        ridge: float | str = "auto",
        half_life: float | str | None = None,
        window: int | None = None,
        steady: bool = False,
        max_stale: float = 0.01,
        dtype: str = "float64",
    ) -> None:
        shared: Any = {"half_life": half_life, "window": window, "max_stale": max_stale}
        super().__init__(n_components, ridge=ridge, steady=steady, dtype=dtype, **shared)
        self.kind = options.choice("kind", kind, ("dim", "fisher"))
        self._is_unit_in_total = self.kind == "dim"

    @property
    def eigenvalues_(self) -> Floats:
        """Largest first: e in [0, 1) for "dim", and 1 / (1 - e) for "fisher"."""
        nu = self._current().separations
        return self._published(nu / (1 + nu) if self.kind == "dim" else 1 + nu)
