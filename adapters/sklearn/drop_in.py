"""What the drop-ins for scikit-learn's own classes share: a core PCA, solved when it is read."""

from inspect import signature
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import svd_flip
from sklearn.utils.validation import assert_all_finite

from streampca.adapters.sklearn.fitted import Fitted
from streampca.adapters.sklearn.inputs import (
    check_features,
    checked_rows,
    is_masked,
    is_one_row,
    keep_model,
)
from streampca.core.arrays import Floats
from streampca.core.interrupts import uninterrupted
from streampca.scatter.pca import PCA


class DropIn(Fitted):
    """Stands before a scikit-learn class among the bases, and keeps its attributes.

    Attributes:
        model_: The core model.
    """

    model_: PCA
    n_components: int | None
    _core = PCA
    _original: ClassVar[Any]  # scikit-learn's class
    # The attributes that need a solve, which `partial_fit` leaves until one of them is read.
    _SOLVED: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._option_names = tuple(signature(cls._original).parameters)

    def _construct(self, *args: Any, **kwargs: Any) -> None:
        self._original.__init__(self, *args, **kwargs)

    def _count(self, X: Any, rows: Any, n_rows: int) -> None:
        """Bring the attributes that need no solve up to date with the first `n_rows` rows."""
        raise NotImplementedError

    def _solved(self) -> dict[str, Any]:
        """Those attributes' values."""
        raise NotImplementedError

    def _outputs(self, rows: Any) -> Floats:
        """The transform of checked rows."""
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name not in self._SOLVED or "model_" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        self.model_.refresh()
        for solved_name, value in self._solved().items():
            vars(self).setdefault(solved_name, value)
        return vars(self)[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "model_":
            raise AttributeError(
                "model_ cannot be set, since other fitted attributes go with it: keep the "
                "estimator with save and streampca.adapters.sklearn.load"
            )
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(self._SOLVED if "model_" in vars(self) else ())})

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self) or "components_" in vars(self)

    def _checked(self, X: Any, *, is_first: bool = False) -> Any:
        """The rows to learn. NaN is refused, as in scikit-learn, but masked cells are missing."""
        rows = checked_rows(self, X)
        if not is_first:
            check_features(self, X, rows)
        if not is_masked(X):
            self._require_finite(rows, rows.data if sparse.issparse(rows) else rows)
        return rows

    def _require_finite(self, rows: Any, witness: Floats) -> None:
        """Look closely at `rows` only if `witness`, which any bad cell would spoil, is spoilt."""
        with np.errstate(all="ignore"):
            is_finite = np.isfinite(witness.sum())
        if not is_finite:
            assert_all_finite(rows, estimator_name=type(self).__name__, input_name="X")

    def _begin(self, model: PCA, X: Any, rows: Any, **attributes: Any) -> None:
        if rows.dtype == np.float32:
            model.set_options(dtype="float32")
        model.learn_many(rows)
        self._keep(model, X, rows, attributes)

    @uninterrupted
    def _keep(self, model: PCA, X: Any, rows: Any, attributes: dict[str, Any]) -> None:
        keep_model(self, model, X, rows)
        vars(self).update(attributes)
        self._forget_solution()
        self._count(X, rows, rows.shape[0])

    @uninterrupted
    def _go_on(self, X: Any, n_components: Any) -> None:
        """Learn more, for a model of `n_components`."""
        if self.n_components not in (None, n_components):
            raise ValueError(
                f"n_components has changed from {n_components} to {self.n_components} "
                "between calls to partial_fit; call fit to start afresh"
            )
        rows, n_before = self._checked(X), self.model_.n_samples_seen_
        try:
            self.model_.learn_one(rows[0]) if is_one_row(rows) else self.model_.learn_many(rows)
        finally:  # an interrupt may have ended it after some leading rows
            if n_rows := self.model_.n_samples_seen_ - n_before:
                self._forget_solution()
                self._count(X, rows, n_rows)

    def _forget_solution(self) -> None:
        for name in self._SOLVED:
            vars(self).pop(name, None)

    def _transformed(self, X: Any) -> Floats:
        if "model_" not in vars(self):  # it is unfitted, or was given its fitted attributes
            return self._original.transform(self, X)
        check_features(self, X, rows := checked_rows(self, X))
        with np.errstate(invalid="ignore"):
            outputs = self._outputs(self._filled(X, rows))
        if not is_masked(X):
            self._require_finite(rows, outputs)
        return outputs

    def _filled(self, X: Any, rows: Any) -> Any:
        """The rows, with what the model expects in each masked cell."""
        if is_masked(X):
            expected = self.model_.inverse_transform_many(self.model_.transform_many(rows))
            return np.where(np.isnan(rows), expected, rows)
        return rows

    def _components(self, count: int) -> Floats:
        """With scikit-learn's signs, and orthonormal even without variance, as from an SVD."""
        components = self.model_.components_[:count]
        n_known = np.count_nonzero(components.any(axis=1))
        if n_known < len(components):
            components[n_known:] = np.linalg.qr(components.T)[0].T[n_known:]
        return svd_flip(None, components, u_based_decision=False)[1]
