"""scikit-learn's `IncrementalPCA`, with streampca's PCA doing the learning."""

from typing import Any, Self

import numpy as np
from sklearn import decomposition
from sklearn.utils.extmath import svd_flip
from sklearn.utils.validation import check_array, validate_data

from streampca.core.arrays import Floats
from streampca.scatter.pca import EXACT_WIDTH, OPEN_EXACT_WIDTH, PCA

# The attributes that need a solve, which `partial_fit` leaves until one of them is read.
_SOLVED = (
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "var_",
    "noise_variance_",
)
# The most cells that a sketch spends on components beyond those asked for.
_SPARE_CELLS = 2**23


class IncrementalPCA(decomposition.IncrementalPCA):
    """A drop-in for scikit-learn's class: the same parameters, attributes, methods and signs.

    Up to 512 features the result is batch PCA's, however the rows are split. `partial_fit` also
    takes sparse input, and a first batch with fewer rows than components.

    Args:
        n_components: How many to keep. None is the first batch's rows or features, if fewer.
        whiten: Give the outputs unit variance.
        copy: Has no effect: the input is never changed.
        batch_size: Stands for the first batch's rows in `fit`; None is five times the features.
            Beyond 512 features, a larger first batch makes the model keep more directions.

    Attributes:
        model_: The core model.
        noise_variance_: The mean variance of the directions left out, over all rows.
    """

    model_: PCA

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn `X` afresh. It may be a memmap or sparse, and is not copied."""
        self._validate_params()
        rows = self._checked(X)
        n_rows, n_features = rows.shape
        batch_size = self.batch_size or 5 * n_features
        self._begin(X, rows, min(batch_size, n_rows))
        self.batch_size_ = batch_size
        self.__dict__.update(self._solved())
        return self

    def partial_fit(self, X: Any, y: Any = None, check_input: bool = True) -> Self:
        """Learn more rows. Nothing is solved until a result is read."""
        self._validate_params()
        if "model_" not in self.__dict__:
            rows = self._checked(X) if check_input else X
            self._begin(X, rows, rows.shape[0])
            self.batch_size_ = self.batch_size or 5 * rows.shape[1]
        elif self.n_components not in (None, self.n_components_):
            raise ValueError(
                f"n_components has changed from {self.n_components_} to {self.n_components} "
                "between calls to partial_fit; call fit to start afresh"
            )
        else:
            if check_input:
                X = validate_data(self, X, reset=False, accept_sparse="csr")
            self.model_.learn_many(X)
            self.n_samples_seen_ = self.model_.n_samples_seen_
        for name in _SOLVED:
            self.__dict__.pop(name, None)
        return self

    def __getattr__(self, name: str) -> Any:
        if name not in _SOLVED or "model_" not in self.__dict__:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        for solved_name, value in self._solved().items():
            self.__dict__.setdefault(solved_name, value)
        return self.__dict__[name]

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(_SOLVED if "model_" in self.__dict__ else ())})

    def _checked(self, X: Any) -> Any:
        return check_array(X, accept_sparse="csr", estimator=self, input_name="X")

    def _begin(self, X: Any, rows: Any, batch_size: int) -> None:
        n_features = rows.shape[1]
        k = self.n_components or min(batch_size, n_features)
        if k > n_features:
            raise ValueError(
                f"n_components={k} invalid for n_features={n_features}: choose at most {n_features}"
            )
        model = _model_for(int(k), n_features, batch_size)
        model.learn_many(rows)
        validate_data(self, X, skip_check_array=True)
        self.model_, self.n_components_, self.n_samples_seen_ = model, k, model.n_samples_seen_
        self._dtype = np.float32 if rows.dtype == np.float32 else np.float64

    def _solved(self) -> dict[str, Any]:
        model, k, n = self.model_, self.n_components_, self.n_samples_seen_
        components = _completed(model.components_[:k])
        variances = model.explained_variance_[:k]
        n_left_out = min(n, model.n_features_in_) - k
        left_out = max(model.total_variance_ - variances.sum(), 0.0)
        return {
            "components_": svd_flip(None, components, u_based_decision=False)[1].astype(
                self._dtype
            ),
            "explained_variance_": variances.astype(self._dtype),
            "explained_variance_ratio_": model.explained_variance_ratio_[:k],
            "singular_values_": np.sqrt(variances * (n - 1)).astype(self._dtype),
            "mean_": model.mean_,
            "var_": model.var_,
            "noise_variance_": left_out / n_left_out if n_left_out > 0 else 0.0,
        }


def _model_for(k: int, n_features: int, batch_size: int) -> PCA:
    """A model with room for the directions of a whole batch, as scikit-learn's class has."""
    if n_features <= min(max(EXACT_WIDTH, 2 * batch_size), OPEN_EXACT_WIDTH):
        return PCA(k, method="exact")
    # A sketch keeps twice the directions that it is asked for.
    return PCA(max(k, min((batch_size + 1) // 2, _SPARE_CELLS // n_features)))


def _completed(components: Floats) -> Floats:
    """The core leaves a component without variance zero; an SVD makes it orthogonal to the rest."""
    n_known = np.count_nonzero(components.any(axis=1))
    if n_known < len(components):
        basis = np.linalg.qr(components.T)[0]
        components[n_known:] = basis.T[n_known:]
    return components
