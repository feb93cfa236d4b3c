"""The bases of the scikit-learn estimators."""

from functools import cache
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from streampca.adapters.options import Adapter, Option
from streampca.adapters.sklearn.fitted import Fitted
from streampca.adapters.sklearn.inputs import (
    check_features,
    checked_rows,
    checked_weights,
    is_one_row,
    keep_model,
)
from streampca.core.arrays import Floats
from streampca.core.interrupts import uninterrupted
from streampca.core.labels import checked_labels
from streampca.core.record import Fields, Record


class Transformer(
    Adapter, Fitted, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """Makes a core model at `fit`, and shows its fitted attributes as its own.

    Attributes:
        model_: The core model. One that is assigned brings its options and its columns' names.
    """

    model_: Any
    dtype: str
    _takes_matrices = False
    _fitted_options: dict[str, Any] | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn `X` afresh. If it is refused, the estimator stays as it was."""
        return self._learn(X, y, afresh=True)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn more rows: any number of them, from the first call on."""
        return self._learn(X, y, afresh=False)

    def transform(self, X: Any) -> Floats:
        """The outputs for each row."""
        return self._read("transform", X)

    @available_if(lambda self: hasattr(self._core, "inverse_transform_many"))
    def inverse_transform(self, X: Any) -> Floats:
        """The rows that have these outputs."""
        self._follow_options()
        return self.model_.inverse_transform_many(checked_rows(self, X))

    def __getattr__(self, name: str) -> Any:
        if name in self._fitted_attributes():
            if not self.__sklearn_is_fitted__():
                check_is_fitted(self)
            if not name.startswith(("n_samples", "n_features")):
                self.model_.refresh()  # single rows may have left the solution a little stale
            return getattr(self.model_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "model_":
            self._adopt(value)
        elif name[-1] == "_" and name in self._fitted_attributes() and name != "n_features_in_":
            raise AttributeError(
                f"{name} cannot be set, since it is worked out from model_: assign that, or keep "
                "the estimator with save and streampca.adapters.sklearn.load"
            )
        else:
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        fitted = self._fitted_attributes() if self.__sklearn_is_fitted__() else []
        return sorted({*super().__dir__(), *fitted})

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.three_d_array = self._takes_matrices
        tags.target_tags.required = self._needs_labels
        tags.transformer_tags.preserves_dtype = [
            "float32" if np.dtype("float32") == self.dtype else "float64"
        ]
        return tags

    def _is_recorded(self, attribute: str) -> bool:
        is_own = attribute in ("_fitted_options", "_declared_classes")
        return is_own or super()._is_recorded(attribute)

    def _record(self) -> Record:
        return super()._record() | {"fitted_options": self._fitted_options}

    def _restore(self, options: dict[str, Any], saved: Fields) -> None:
        super()._restore(options, saved)
        if saved.has("fitted_options"):
            self._fitted_options = self._present_options() | saved.value("fitted_options", dict)

    def _adopt(self, model: Any) -> None:
        changes = self._options_for(model, self._first_model(0))
        fitted = {"model_": model, "n_features_in_": model.n_features_in_}
        if len(model._column_names) == model.n_features_in_:
            fitted["feature_names_in_"] = model.feature_names_in_
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(changes | fitted)
        self._fitted_options = self._present_options()

    @classmethod
    @cache
    def _fitted_attributes(cls) -> list[str]:
        names = [name for name in dir(cls._core) if name.endswith("_") and name[0] != "_"]
        return [name for name in names if name != "feature_names_in_"]  # scikit-learn sets that

    @property
    def _needs_labels(self) -> bool:
        return getattr(self._core, "needs_labels", False)

    @property
    def _n_features_out(self) -> int:
        return self.model_.transform_many(np.empty((0, self.model_.n_features_in_))).shape[1]

    def _learn(self, X: Any, y: Any, *, afresh: bool, weights: Any = None) -> Self:
        is_first = afresh or not self.__sklearn_is_fitted__()
        rows = self._checked(X) if is_first else self._rows_to_read(X)
        labels = self._checked_labels(y)
        model = self._first_model(rows.shape[0] if afresh else 0) if is_first else self.model_
        if weights is None and is_one_row(rows) and (labels is None or np.shape(labels) == (1,)):
            model.learn_one(rows[0], None if labels is None else next(iter(labels)))
        elif weights is None:
            model.learn_many(rows, labels)
        else:
            each = np.full(rows.shape[0], weights) if np.isscalar(weights) else weights
            model.learn_many(rows, labels, weights=each)
        if afresh:
            model.refresh()
        if is_first:
            self._keep(model, X, rows)
        return self

    @uninterrupted
    def _keep(self, model: Any, X: Any, rows: Any) -> None:
        keep_model(self, model, X, rows)
        self._fitted_options = self._present_options()

    def _first_model(self, n_rows: int) -> Any:
        """The model that is to hold `n_rows`, which is 0 if more are to come."""
        return self._new_model()

    def _checked(self, X: Any) -> Any:
        return checked_rows(self, X, allow_nd=self._takes_matrices)

    def _rows_to_read(self, X: Any) -> Any:
        self._follow_options()
        check_features(self, X, rows := self._checked(X))
        return rows

    def _read(self, verb: str, X: Any) -> np.ndarray:
        """What the model's `verb` says of each row. A single row takes the quicker form."""
        rows = self._rows_to_read(X)
        if is_one_row(rows):
            return np.asarray(getattr(self.model_, f"{verb}_one")(rows[0]))[None]
        self.model_.refresh()
        return getattr(self.model_, f"{verb}_many")(rows)

    def _follow_options(self) -> None:
        """Pass on what was set since `fit`, or raise. Setting must not, as `fit` may come next."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if (present := self._present_options()) == self._fitted_options:
            return
        as_fitted = object.__new__(type(self))
        as_fitted.__dict__.update(self._fitted_options or present)
        old, new = (estimator._first_model(0).get_options() for estimator in (as_fitted, self))
        try:
            self.model_.set_options(**{k: value for k, value in new.items() if value != old[k]})
        except ValueError as error:
            raise ValueError(f"{error}, by calling fit") from None
        self._fitted_options = present

    def _require_labels(self, y: Any) -> None:
        if y is None:
            raise ValueError(
                f"This {type(self).__name__} estimator requires y to be passed, "
                "but the target y is None."
            )

    def _checked_labels(self, y: Any) -> Any:
        if not self._needs_labels:
            return None
        self._require_labels(y)
        if type(y) is list and len(y) == 1 and type(y[0]) in (bool, int, str):
            return y
        if type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biU":
            return y  # nothing below could object, and it takes 0.3 ms
        if np.ma.is_masked(y):
            raise ValueError(f"row {np.ma.getmaskarray(y).argmax()}: the label is masked")
        if hasattr(y, "null_count") or (
            isinstance(y, list | tuple) and y and hasattr(y[0], "ndim")
        ):
            y = checked_labels(y, len(y))  # numpy would make a class of an Arrow null
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        return labels


class WindowedTransformer(Transformer):
    """Keeps `fit` from learning only the last rows of its input."""

    window: int | None
    _options: ClassVar = {
        "window": Option(
            None,
            int | None,
            "None is the core's default, or all the rows given to `fit` if they are more.",
        )
    }

    def _first_model(self, n_rows: int) -> Any:
        if self.window is not None:
            return self._new_model()
        usual = signature(self._core).parameters["window"].default
        return self._new_model(window=max(usual, n_rows))


class WeightedTransformer(Transformer):
    """Takes a weight for each row: a whole one counts as that many copies of it."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn `X` afresh. If it is refused, the estimator stays as it was."""
        return self._learn(X, y, afresh=True, weights=checked_weights(sample_weight, is_all=True))

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn more rows: any number of them, from the first call on."""
        return self._learn(X, y, afresh=False, weights=checked_weights(sample_weight))


class Classifier(ClassifierMixin, WeightedTransformer):
    """A transformer that also predicts classes."""

    _declared_classes: Any = None

    def partial_fit(  # type: ignore[override]
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learn more rows. Classes may appear at any time; `classes` gives them a column now."""
        declared = self._declared_classes if classes is None else np.unique(classes)
        super().partial_fit(X, y, sample_weight)
        self._declared_classes = declared
        return self

    def _keep(self, model: Any, X: Any, rows: Any) -> None:
        super()._keep(model, X, rows)
        self._declared_classes = None

    def _record(self) -> Record:
        declared = self._declared_classes
        return super()._record() | {"classes": None if declared is None else declared.tolist()}

    def _restore(self, options: dict[str, Any], saved: Fields) -> None:
        super()._restore(options, saved)
        if "classes" in saved and saved.has("classes"):
            self._declared_classes = np.array(saved.value("classes", list))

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
