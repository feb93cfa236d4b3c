"""scikit-learn's `IncrementalPCA` and `TruncatedSVD`, with streampca's PCA doing the learning."""

from inspect import signature
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import decomposition
from sklearn.utils.validation import assert_all_finite

from streampca.adapters.sklearn.base import Estimator, is_masked, teach
from streampca.core.arrays import Floats
from streampca.core.checks import BLOCK_CELLS
from streampca.core.interrupts import uninterrupted
from streampca.scatter.pca import EXACT_WIDTH, OPEN_EXACT_WIDTH, PCA

# A mean within this many standard deviations of zero can be subtracted after the product, which
# saves a pass and costs at most one digit.
_NEAR_ZERO = 10
# The most cells that a sketch spends on components beyond those asked for.
_SPARE_CELLS = 2**23
_SOLVED = "components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"


class DropIn(Estimator):
    """Stands before a scikit-learn class among the bases, and keeps its attributes.

    A subclass gives `_solved`, the values of the `_derived` attributes; `_count`, which keeps the
    others up with newly learned rows; and `_outputs`, the transform of checked rows.
    """

    _core = PCA

    def transform(self, X: Any) -> Floats:
        """The outputs for each row."""
        if "model_" not in vars(self):  # it is unfitted, or was given its fitted attributes
            return super().transform(X)
        return self._transformed(X)

    def _transformed(self, X: Any) -> Floats:
        rows = super()._checked(X)
        if is_masked(X):
            expected = self.model_.inverse_transform_many(self.model_.transform_many(rows))
            return self._outputs(np.where(np.isnan(rows), expected, rows))
        with np.errstate(invalid="ignore"):
            outputs = self._outputs(rows)
        self._require_finite(rows, outputs)
        return outputs

    def _derive(self, name: str) -> Any:
        self.model_.refresh()
        self.__dict__.update(self._solved() | vars(self))
        return vars(self)[name]

    def _checked(self, X: Any, *, is_first: bool = False) -> Any:
        """The rows to learn. NaN is refused, as in scikit-learn, but masked cells are missing."""
        rows = super()._checked(X, is_first=is_first)
        if not is_masked(X):
            self._require_finite(rows, rows.data if sparse.issparse(rows) else rows)
        if is_first:
            self._validate_params()
            if (self.n_components or 0) > (n_features := rows.shape[1]):
                raise ValueError(
                    f"n_components={self.n_components} invalid for n_features={n_features}: "
                    f"choose at most {n_features}"
                )
        return rows

    def _require_finite(self, rows: Any, witness: Floats) -> None:
        """Look closely at `rows` only if `witness`, which any bad cell would spoil, is spoilt."""
        with np.errstate(all="ignore"):
            is_finite = np.isfinite(witness.sum())
        if not is_finite:
            assert_all_finite(rows, estimator_name=type(self).__name__, input_name="X")

    @uninterrupted
    def _keep(self, model: PCA, X: Any, rows: Any) -> None:
        super()._keep(model, X, rows)
        self._outdate(rows, 0)

    @uninterrupted
    def _go_on(self, X: Any, n_components: Any) -> Self:
        """Learn more, for a model of `n_components`."""
        if self.n_components not in (None, n_components):
            raise ValueError(
                f"n_components has changed from {n_components} to {self.n_components} "
                "between calls to partial_fit; call fit to start afresh"
            )
        rows, n_before = self._checked(X), self.model_.n_samples_seen_
        try:
            teach(self.model_, rows, None)
        finally:  # an interrupt may have ended it after some leading rows
            if self.model_.n_samples_seen_ > n_before:
                self._outdate(rows, n_before)
        return self

    def _outdate(self, rows: Any, n_before: int) -> None:
        for name in self._derived:
            self.__dict__.pop(name, None)
        self._count(rows, n_before)

    def _components(self, count: int) -> Floats:
        """With scikit-learn's signs, and orthonormal even without variance, as from an SVD."""
        components = self.model_.components_[:count]
        n_known = np.count_nonzero(components.any(axis=1))
        if n_known < len(components):
            components[n_known:] = np.linalg.qr(components.T)[0].T[n_known:]
        largest = components[range(len(components)), abs(components).argmax(axis=1)]
        return components * np.sign(largest)[:, None]


class IncrementalPCA(DropIn, decomposition.IncrementalPCA):
    """A drop-in for scikit-learn's class: the same parameters, attributes, methods and signs.

    Up to 2,048 features the result is batch PCA's, however the rows are split. `partial_fit` also
    takes sparse input, and a first batch with fewer rows than components.

    Args:
        n_components: How many to keep. None is the first batch's rows or features, if fewer.
        whiten: Give the outputs unit variance. One that has no variance is zero.
        copy: Has no effect: the input is never changed.
        batch_size: Stands for the first batch's rows in `fit`; None is five times the features.
            Beyond 2,048 features, `fit` keeps more directions if all its rows are one batch.

    Attributes:
        noise_variance_: The mean variance of the directions left out, over all rows.
    """

    _signature = signature(decomposition.IncrementalPCA)
    _derived = (*_SOLVED, "mean_", "var_", "noise_variance_")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn `X` afresh. It may be a memmap or sparse, and is not copied."""
        self.__dict__.update(self._learn(X, None, afresh=True)._solved())
        return self

    def partial_fit(self, X: Any, y: Any = None, check_input: bool = True) -> Self:
        """Learn more rows. Nothing is solved until a result is read."""
        if "model_" in vars(self):
            return self._go_on(X, self.n_components_)
        if "components_" in vars(self):
            # It was given its fitted attributes. They hold less than a core model would need, but
            # all that scikit-learn's own method does.
            return super().partial_fit(X, y, check_input)
        return self._learn(X, None, afresh=False)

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

    def _first_model(self, rows: Any, afresh: bool) -> PCA:
        """If the rows are one batch, it holds them all, within reason, as scikit-learn's does."""
        (n_rows, n_features), dtype = rows.shape, _dtype_for(rows)
        first_batch = min(self.batch_size or 5 * n_features, n_rows) if afresh else n_rows
        k = int(self.n_components or min(first_batch, n_features))
        if not afresh or first_batch < n_rows or sparse.issparse(rows):
            return PCA(k, dtype=dtype)
        if n_features <= min(max(EXACT_WIDTH, 2 * n_rows), OPEN_EXACT_WIDTH):
            return PCA(k, method="exact", dtype=dtype)
        # A sketch keeps twice the directions that it is asked for.
        count = max(k, min((n_rows + 1) // 2, _SPARE_CELLS // n_features))
        return PCA(count, method="sketch", dtype=dtype)

    def _count(self, rows: Any, n_before: int) -> None:
        if not n_before:
            self.n_components_ = int(self.n_components or self.model_.n_components)
            self.batch_size_ = self.batch_size or 5 * rows.shape[1]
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


class TruncatedSVD(DropIn, decomposition.TruncatedSVD):
    """A drop-in for scikit-learn's class: the same parameters, attributes, methods and signs.

    It also has `partial_fit`. Sparse rows stay sparse, and the result depends on no seed.

    Args:
        algorithm: Has no effect, and nor have `n_iter`, `n_oversamples`,
            `power_iteration_normalizer`, `random_state` and `tol`.

    Attributes:
        feature_sums_: The sum of each feature, over the `feature_counts_` rows that had it.

    Examples:
        >>> from streampca.adapters.sklearn import TruncatedSVD
        >>> svd = TruncatedSVD(1).partial_fit([[3, 0]]).partial_fit([[4, 0]])
        >>> svd.singular_values_.round(6).tolist()
        [5.0]
    """

    _signature = signature(decomposition.TruncatedSVD)
    _derived = _SOLVED

    def fit_transform(self, X: Any, y: Any = None) -> Floats:
        """Learn `X` afresh, and return its outputs."""
        outputs = self._learn(X, None, afresh=True)._transformed(X)
        # With all the rows at hand, these need not be estimated.
        self.singular_values_ = np.linalg.norm(outputs, axis=0)
        self.__dict__.update(self._variance_attributes(outputs.var(axis=0, dtype=np.float64)))
        return outputs

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn more rows. Nothing is solved until a result is read."""
        if "model_" in vars(self):
            return self._go_on(X, self.model_.n_components)
        if "components_" in vars(self):
            raise ValueError(
                "this TruncatedSVD was given its fitted attributes, which are too few to go on "
                "from: call fit, or keep it with save and streampca.adapters.sklearn.load"
            )
        return self._learn(X, None, afresh=False)

    def _outputs(self, rows: Any) -> Floats:
        return rows @ self.components_.T

    def _first_model(self, rows: Any, afresh: bool) -> PCA:
        return PCA(int(self.n_components), center=False, dtype=_dtype_for(rows))

    def _count(self, rows: Any, n_before: int) -> None:
        """The variances are about the mean, which a model that does not centre has no use for."""
        if not n_before:
            self.feature_sums_, self.feature_counts_ = np.zeros((2, rows.shape[1]))
        if (n_rows := self.model_.n_samples_seen_ - n_before) < rows.shape[0]:
            rows = rows[:n_rows]
        sums: Any = np.ravel(rows.sum(axis=0, dtype=np.float64))
        counts = n_rows
        if np.isnan(sums).any():  # masked cells
            sums, counts = np.nansum(rows, axis=0, dtype=np.float64), np.isfinite(rows).sum(axis=0)
        self.feature_sums_ += sums
        self.feature_counts_ += counts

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


def _dtype_for(rows: Any) -> str:
    return "float32" if rows.dtype == np.float32 else "float64"
