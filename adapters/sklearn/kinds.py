"""The bases of the estimators that have a core model's own options and attributes."""

from inspect import signature
from operator import is_
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from streampca.adapters.base import differences
from streampca.adapters.sklearn.base import Estimator, are_few
from streampca.core.arrays import Floats
from streampca.core.labels import checked_labels


class Transformer(Estimator):
    """Makes a core model at `fit`, and shows its fitted attributes as its own."""

    _fitted_options: dict[str, Any]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        names = set(dir(getattr(cls, "_core", None))) - {"feature_names_in_", "n_features_in_"}
        cls._derived = tuple(name for name in names if name[-1] == "_" and name[0] != "_")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn `X` afresh. If it is refused, the estimator stays as it was."""
        return self._learn(X, self._checked_labels(y), afresh=True)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn more rows: any number of them, from the first call on."""
        return self._learn(X, self._checked_labels(y), afresh=False)

    def transform(self, X: Any) -> Floats:
        """The outputs for each row."""
        return self._read("transform", X)

    @available_if(lambda self: hasattr(self._core, "inverse_transform_many"))
    def inverse_transform(self, X: Any) -> Floats:
        """The rows that have these outputs."""
        self._follow_options()
        return self.model_.inverse_transform_many(self._as_rows(X))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._derived:
            raise AttributeError(
                f"{name} cannot be set, since it is worked out from model_: keep the estimator "
                "with save and streampca.adapters.sklearn.load"
            )
        super().__setattr__(name, value)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.three_d_array = "shape" in self._signature.parameters
        tags.target_tags.required = self._needs_labels
        is_single = np.dtype("float32") == self.dtype
        tags.transformer_tags.preserves_dtype = ["float32" if is_single else "float64"]
        return tags

    @property
    def _needs_labels(self) -> bool:
        return getattr(self._core, "needs_labels", False)

    @property
    def _n_features_out(self) -> int:
        return self.model_.transform_many(np.empty((0, self.model_.n_features_in_))).shape[1]

    def _derive(self, name: str) -> Any:
        if name != "n_samples_seen_":
            self.model_.refresh()  # single rows may have left the solution a little stale
        return getattr(self.model_, name)

    def _checked(self, X: Any, *, is_first: bool = False) -> Any:
        if not is_first:
            self._follow_options()
        return super()._checked(X, is_first=is_first)

    def _read(self, verb: str, X: Any) -> Any:
        """What the model's `verb` says of each row. Only a few may get a stale solution."""
        if not are_few(rows := self._checked(X)):
            self.model_.refresh()
        elif len(rows) == 1 and verb != "decompose":
            return np.asarray(getattr(self.model_, f"{verb}_one")(rows[0]))[None]
        return getattr(self.model_, f"{verb}_many")(rows)

    def _follow_options(self) -> None:
        """Pass on what was set since `fit`, or raise. Setting must not, as `fit` may come next."""
        if "model_" not in vars(self):
            check_is_fitted(self)
        fitted = self._fitted_options
        if all(map(is_, fitted.values(), map(vars(self).get, fitted))):
            return
        old, new = (each._new_model() for each in (self._changed(fitted), self))
        try:
            self.model_.set_options(**differences(new.get_options(), old.get_options()))
        except ValueError as error:
            raise ValueError(f"{error}, by calling fit") from None
        self._fitted_options = self._options()

    def _checked_labels(self, y: Any) -> Any:
        if not self._needs_labels:
            return None
        if y is None:  # in the words that scikit-learn's checks look for
            raise ValueError(f"{self} requires y to be passed, but the target y is None")
        return self._as_labels(y)

    def _as_labels(self, y: Any) -> Any:
        if type(y) is list and len(y) == 1 and type(y[0]) in (bool, int, str):
            return y
        if type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biU":
            return y  # nothing below could object, and it takes 0.3 ms
        if np.ma.is_masked(y):
            raise ValueError(f"row {np.ma.getmaskarray(y).argmax()}: the label is masked")
        holds_tensors = isinstance(y, list | tuple) and y and hasattr(y[0], "ndim")
        if holds_tensors or hasattr(y, "null_count"):
            y = checked_labels(y, len(y))  # numpy would make a class of an Arrow null
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        return labels


class Windowed(Transformer):
    """Keeps `fit` from learning only the last rows of its input.

    Other Parameters:
        window: None is the core's default, or all the rows given to `fit` if they are more.
    """

    window: int | None = None

    def _first_model(self, rows: Any, afresh: bool) -> Any:
        return self._new_model(n_rows=rows.shape[0] if afresh else 0)

    def _new_model(self, n_rows: int = 0, **overrides: Any) -> Any:
        if self.window is None:
            overrides["window"] = max(signature(self._core).parameters["window"].default, n_rows)
        return super()._new_model(**overrides)


class Decomposing(Transformer):
    """A transformer that tells a row's outliers from the rest."""

    def decompose(self, X: Any) -> tuple[Floats, Floats]:
        """The rows' low-rank parts and their outlier parts, which add up to them."""
        return self._read("decompose", X)

    def outlier_mask(self, X: Any) -> np.ndarray:
        """Which cells are outliers."""
        return self._read("outlier_mask", X)


class Weighted(Transformer):
    """Takes a weight for each row: a whole one counts as that many copies of it."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn `X` afresh. If it is refused, the estimator stays as it was."""
        if (weights := _checked_weights(sample_weight)) is not None and not np.any(weights):
            raise ValueError("sample_weight must hold at least one weight that is not zero")
        return self._learn(X, self._checked_labels(y), afresh=True, weights=weights)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn more rows: any number of them, from the first call on."""
        weights = _checked_weights(sample_weight)
        return self._learn(X, self._checked_labels(y), afresh=False, weights=weights)


def _checked_weights(weights: Any) -> Any:
    """None, one number, or an array."""
    if weights is None or np.isscalar(weights):
        return weights
    if np.ma.is_masked(weights):
        raise ValueError("sample_weight has a masked cell; give that row a weight of 0")
    return check_array(weights, ensure_2d=False, dtype=float, input_name="sample_weight")


class Classifier(ClassifierMixin, Weighted):
    """A transformer that also predicts classes."""

    _declared_classes: Any = None

    def partial_fit(  # type: ignore[override]
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learn more rows. Classes may appear at any time; `classes` gives them a column now."""
        declared = self._declared_classes if classes is None else np.unique(classes).tolist()
        super().partial_fit(X, y, sample_weight)
        self.__dict__["_declared_classes"] = declared
        return self

    @property
    def classes_(self) -> np.ndarray:
        """The labels seen or declared, sorted."""
        seen = self.model_.classes_
        return seen if self._declared_classes is None else np.union1d(seen, self._declared_classes)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row."""
        labels = self._read("predict", X)
        return labels.astype(self.model_.classes_.dtype) if len(labels) == 1 else labels

    def predict_proba(self, X: Any) -> Floats:
        """Each class's probability for each row, in the order of `classes_`."""
        return self._for_each_class(self._read("predict_proba", X), 0)

    def _for_each_class(self, columns: Floats, absent: float) -> Floats:
        """Add a column of `absent` for each class that is declared but has not come."""
        if self._declared_classes is None:
            return columns
        classes = self.classes_
        widened = np.full((len(columns), len(classes)), absent, columns.dtype)
        widened[:, np.searchsorted(classes, self.model_.classes_)] = columns
        return widened
