"""scikit-learn's `IncrementalPCA`, with streampca's PCA doing the learning."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import decomposition

from streampca.adapters.sklearn.drop_in import DropIn
from streampca.core.arrays import Floats
from streampca.core.checks import BLOCK_CELLS
from streampca.scatter.pca import EXACT_WIDTH, OPEN_EXACT_WIDTH, PCA

# A mean within this many standard deviations of zero can be subtracted after the product, which
# saves a pass and costs at most one digit.
_NEAR_ZERO = 10
# The most cells that a sketch spends on components beyond those asked for.
_SPARE_CELLS = 2**23


class IncrementalPCA(DropIn, decomposition.IncrementalPCA):
    """A drop-in for scikit-learn's class: the same parameters, attributes, methods and signs.

    Up to 2,048 features the result is batch PCA's, however the rows are split. `partial_fit` also
    takes sparse input, and a first batch with fewer rows than components.

    Args:
        n_components: How many to keep. None is the first batch's rows or features, if fewer.
        whiten: Give the outputs unit variance.
        copy: Has no effect: the input is never changed.
        batch_size: Stands for the first batch's rows in `fit`; None is five times the features.
            Beyond 2,048 features, `fit` keeps more directions if all its rows are one batch.

    Attributes:
        model_: The core model.
        noise_variance_: The mean variance of the directions left out, over all rows.
    """

    n_components_: int
    _original = decomposition.IncrementalPCA
    _SOLVED = (
        "components_",
        "explained_variance_",
        "explained_variance_ratio_",
        "singular_values_",
        "mean_",
        "var_",
        "noise_variance_",
    )

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn `X` afresh. It may be a memmap or sparse, and is not copied."""
        self._validate_params()
        rows = self._checked(X, is_first=True)
        first_batch = min(self.batch_size or 5 * rows.shape[1], rows.shape[0])
        self._start(X, rows, first_batch, is_whole=first_batch == rows.shape[0])
        self.__dict__.update(self._solved())
        return self

    def partial_fit(self, X: Any, y: Any = None, check_input: bool = True) -> Self:
        """Learn more rows. Nothing is solved until a result is read."""
        if "model_" in vars(self):
            self._go_on(X, self.n_components_)
        elif "components_" in vars(self):
            # It was given its fitted attributes. They hold less than a core model would need, but
            # all that scikit-learn's own method does.
            super().partial_fit(X, y, check_input)
        else:
            self._validate_params()
            rows = self._checked(X, is_first=True)
            self._start(X, rows, rows.shape[0], is_whole=False)
        return self

    def transform(self, X: Any) -> Floats:
        """The outputs for each row. With `whiten`, one that has no variance is zero."""
        return self._transformed(X)

    def _outputs(self, rows: Any) -> Floats:
        matrix, mean = self.components_.T, self.mean_
        if self.whiten:
            spreads = np.sqrt(self.explained_variance_)
            matrix = matrix / np.where(spreads > 0, spreads, np.inf)
        dtype = matrix.dtype if rows.dtype == np.float32 else np.float64
        if (np.square(mean / _NEAR_ZERO) <= self.var_).all():
            outputs = rows @ matrix
            outputs -= mean @ matrix
        elif sparse.issparse(rows):
            outputs = rows @ matrix.astype(np.float64) - mean @ matrix
        else:
            step = max(BLOCK_CELLS // len(mean), 64)
            blocks = (rows[start : start + step] - mean for start in range(0, len(rows), step))
            outputs = np.vstack([block.astype(dtype, copy=False) @ matrix for block in blocks])
        return outputs.astype(dtype, copy=False)

    def _start(self, X: Any, rows: Any, first_batch: int, is_whole: bool) -> None:
        n_features = rows.shape[1]
        k = int(self.n_components or min(first_batch, n_features))
        if k > n_features:
            raise ValueError(
                f"n_components={k} invalid for n_features={n_features}: choose at most {n_features}"
            )
        model = _exact_model(k, *rows.shape) if is_whole and not sparse.issparse(rows) else PCA(k)
        self._begin(model, X, rows, n_components_=k, batch_size_=self.batch_size or 5 * n_features)

    def _count(self, X: Any, rows: Any, n_rows: int) -> None:
        self.n_samples_seen_ = self.model_.n_samples_seen_

    def _solved(self) -> dict[str, Any]:
        model, k, n = self.model_, self.n_components_, self.n_samples_seen_
        variances = model.explained_variance_[:k]
        n_left_out = min(n, model.n_features_in_) - k
        left_out = max(model.total_variance_ - float(model._current().variances[:k].sum()), 0.0)
        return {
            "components_": self._components(k),
            "explained_variance_": variances,
            "explained_variance_ratio_": model.explained_variance_ratio_[:k],
            "singular_values_": np.sqrt(variances) * (n - 1) ** 0.5,
            "mean_": model.mean_,
            "var_": model.var_,
            "noise_variance_": left_out / n_left_out if n_left_out > 0 else 0.0,
        }


def _exact_model(k: int, n_rows: int, n_features: int) -> PCA:
    """A model that holds all of one batch, within reason, since scikit-learn's is then exact."""
    if n_features <= min(max(EXACT_WIDTH, 2 * n_rows), OPEN_EXACT_WIDTH):
        return PCA(k, method="exact")
    # A sketch keeps twice the directions that it is asked for.
    return PCA(max(k, min((n_rows + 1) // 2, _SPARE_CELLS // n_features)), method="sketch")
