"""scikit-learn's `TruncatedSVD`, with streampca's PCA doing the learning."""

from typing import Any, Self

import numpy as np
from sklearn import decomposition

from streampca.adapters.sklearn.drop_in import DropIn
from streampca.adapters.sklearn.inputs import is_masked
from streampca.core.arrays import Floats
from streampca.scatter.pca import PCA


class TruncatedSVD(DropIn, decomposition.TruncatedSVD):
    """A drop-in for scikit-learn's class: the same parameters, attributes, methods and signs.

    It also has `partial_fit`. Sparse rows stay sparse, and the result depends on no seed.

    Args:
        n_components: How many to keep.
        algorithm: Has no effect, and nor have `n_iter`, `n_oversamples`,
            `power_iteration_normalizer`, `random_state` and `tol`.

    Attributes:
        model_: The core model, a `PCA` with `center=False`.
        feature_sums_: The sum of each feature, over the `feature_counts_` rows that had it.

    Examples:
        >>> from streampca.adapters.sklearn import TruncatedSVD
        >>> svd = TruncatedSVD(1).partial_fit([[3, 0]]).partial_fit([[4, 0]])
        >>> svd.singular_values_.round(6).tolist()
        [5.0]
    """

    n_components: int
    feature_sums_: Floats
    feature_counts_: Floats
    _original = decomposition.TruncatedSVD
    _SOLVED = (
        "components_",
        "explained_variance_",
        "explained_variance_ratio_",
        "singular_values_",
    )

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn `X` afresh."""
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Floats:
        """Learn `X` afresh, and return its outputs."""
        outputs = self._outputs(self._filled(X, self._start(X)))
        # With all the rows at hand, these need not be estimated.
        self.singular_values_ = np.linalg.norm(outputs, axis=0)
        self.__dict__.update(self._variance_attributes(outputs.var(axis=0, dtype=np.float64)))
        return outputs

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn more rows. Nothing is solved until a result is read."""
        if "model_" in vars(self):
            self._go_on(X, self.model_.n_components)
        elif "components_" in vars(self):
            raise ValueError(
                "this TruncatedSVD was given its fitted attributes, which are too few to go on "
                "from: call fit, or keep it with save and streampca.adapters.sklearn.load"
            )
        else:
            self._start(X)
        return self

    def transform(self, X: Any) -> Floats:
        """The outputs for each row."""
        return self._transformed(X)

    def _outputs(self, rows: Any) -> Floats:
        return rows @ self.components_.T

    def _start(self, X: Any) -> Any:
        self._validate_params()
        rows = self._checked(X, is_first=True)
        if self.n_components > (n_features := rows.shape[1]):
            raise ValueError(
                f"n_components={self.n_components} invalid for n_features={n_features}: "
                f"choose at most {n_features}"
            )
        model, (sums, counts) = PCA(int(self.n_components), center=False), np.zeros((2, n_features))
        self._begin(model, X, rows, feature_sums_=sums, feature_counts_=counts)
        return rows

    def _count(self, X: Any, rows: Any, n_rows: int) -> None:
        """The variances are about the mean, which a model that does not centre has no use for."""
        rows = rows if n_rows == rows.shape[0] else rows[:n_rows]
        if is_masked(X):
            self.feature_sums_ += np.nansum(rows, axis=0, dtype=np.float64)
            self.feature_counts_ += np.isfinite(rows).sum(axis=0)
        else:
            self.feature_sums_ += np.ravel(rows.sum(axis=0, dtype=np.float64))
            self.feature_counts_ += rows.shape[0]

    def _solved(self) -> dict[str, Any]:
        model = self.model_
        # In this order, scipy multiplies sparse rows by their transpose without copying it.
        components = np.asfortranarray(self._components(self.model_.n_components_))
        mean_squares = model.explained_variance_
        means = components @ (self.feature_sums_ / np.maximum(self.feature_counts_, 1))
        return {
            "components_": components,
            "singular_values_": np.sqrt(mean_squares) * model.n_samples_seen_**0.5,
            **self._variance_attributes(np.maximum(mean_squares - means**2, 0)),
        }

    def _variance_attributes(self, variances: Floats) -> dict[str, Floats]:
        model = self.model_
        return {
            "explained_variance_": variances.astype(model.dtype),
            "explained_variance_ratio_": (variances / (model.var_.sum() or 1)).astype(model.dtype),
        }
