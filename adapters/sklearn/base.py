"""What every scikit-learn adapter shares: checking rows, teaching a core model, and saving it."""

from itertools import repeat
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from streampca.adapters.base import Adapter
from streampca.core.checks import Batch
from streampca.core.interrupts import uninterrupted
from streampca.core.record import Fields, Record

# Up to this many rows are quicker one by one, and leave the solution to go stale as single rows do.
_FEW_ROWS = 32
# The private attributes that are saved, under their names in the file format.
_SAVED = {
    "output": "_sklearn_output_config",
    "fitted_options": "_fitted_options",
    "classes": "_declared_classes",
}


class Estimator(Adapter, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Keeps a core model as `model_`. The names of fitted attributes end in an underscore."""

    model_: Any
    _library = "sklearn"
    _derived: tuple[str, ...] = ()  # the attributes that `_derive` works out when they are read

    def __getattr__(self, name: str) -> Any:
        if name in self._derived and "model_" in vars(self):
            return self._derive(name)
        if name in self._derived:
            check_is_fitted(self)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self) or "components_" in vars(self)  # a drop-in may be given those

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(self._derived if "model_" in vars(self) else ())})

    def _first_model(self, rows: Any, afresh: bool) -> Any:
        """The model that starts with `rows`, which are all that it gets if `afresh`."""
        return self._new_model()

    def _checked(self, X: Any, *, is_first: bool = False) -> Any:
        """`X` as an array or a CSR matrix, with the features of `fit` in their order."""
        rows, names = self._as_rows(X), vars(self).get("feature_names_in_")
        if is_first:
            return rows
        if names is None:
            is_same = rows is X and rows.shape[1:] == (self.n_features_in_,)
        else:
            is_same = hasattr(X, "iloc") and X.columns.tolist() == names.tolist()
        if not is_same:  # scikit-learn takes half a millisecond to find that out
            validate_data(self, _flat_like(X, rows), reset=False, skip_check_array=True)
        return rows

    def _as_rows(self, X: Any) -> Any:
        """scikit-learn's conversion, without the passes that the core repeats or the losses."""
        if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind == "f":
            return X
        if _is_plain_frame(X):
            return X.to_numpy()
        if is_masked(X):
            X = np.ma.array(X)
            X = X.astype(X.dtype if X.dtype.kind in "fcO" else object).filled(np.nan)
        elif _may_hold_dates(X):
            Batch(X).check(0, np.inf)  # names the cell, which scikit-learn would make a number of
        allowed = {"accept_sparse": "csr", "allow_nd": "shape" in self._signature.parameters}
        return check_array(X, ensure_all_finite=False, estimator=self, input_name="X", **allowed)

    def _learn(self, X: Any, y: Any, *, afresh: bool, weights: Any = None) -> Self:
        is_first = afresh or "model_" not in vars(self)
        rows = self._checked(X, is_first=is_first)
        model = self._first_model(rows, afresh) if is_first else self.model_
        if weights is not None:
            each = np.full(rows.shape[0], weights) if np.isscalar(weights) else weights
            model.learn_many(rows, y, weights=each)
        else:
            teach(model, rows, y)
        if afresh:
            model.refresh()
        if is_first:
            self._keep(model, X, rows)
        return self

    @uninterrupted
    def _keep(self, model: Any, X: Any, rows: Any) -> None:
        """Put `model` in place of all that was fitted, and tell it the columns' names."""
        validate_data(self, _flat_like(X, rows), skip_check_array=True)
        self.__dict__.update(model_=model, _fitted_options=self._options(), _declared_classes=None)
        if "feature_names_in_" in vars(self):
            model._take_names(self.feature_names_in_.tolist())

    def _is_recorded(self, attribute: str) -> bool:
        return attribute.endswith("_") or attribute in _SAVED.values()

    def _record(self) -> Record:
        fitted = {name: value for name, value in vars(self).items() if name.endswith("_")}
        model, names = fitted.pop("model_", None), fitted.pop("feature_names_in_", None)
        return {
            "model": model and model.to_record(),
            "feature_names": None if names is None else list(names),
            "attributes": fitted,
            **{field: vars(self).get(name) for field, name in _SAVED.items()},
        }

    def _restore(self, saved: Fields) -> None:
        fitted = saved.value("attributes", dict)
        saved.require(all(name.endswith("_") for name in fitted), "attributes", "must end in _")
        self.__dict__.update(fitted)
        self.__dict__.update({name: saved.value(k) for k, name in _SAVED.items() if saved.has(k)})
        if saved.has("model"):
            self.__dict__["model_"] = self._core.from_record(saved.value("model", dict))
        if saved.has("feature_names"):
            self.feature_names_in_ = np.array(saved.value("feature_names", list), object)


def are_few(rows: Any) -> bool:
    return type(rows) is np.ndarray and rows.ndim == 2 and len(rows) <= _FEW_ROWS


def teach(model: Any, rows: Any, y: Any) -> None:
    """A few rows go one by one, if none can be refused once another has been learned."""
    is_safe = model._n_features and are_few(rows) and (y is None or np.shape(y) == (len(rows),))
    if is_safe and len(rows) > 1:
        classes = model._labels.codes if hasattr(model, "_labels") else {}
        are_known = y is None or all(map(classes.__contains__, y))
        is_safe = are_known and not (np.abs(rows, dtype=float) > model._largest).any()
    if not is_safe:
        return model.learn_many(rows, y)
    for row, label in zip(rows, repeat(None) if y is None else y, strict=False):
        model.learn_one(row, label)


def is_masked(X: Any) -> bool:
    """Whether `X` is a masked array or a list of them. scikit-learn would drop the mask."""
    parts = X if isinstance(X, list | tuple) else [X]
    return any(isinstance(part, np.ma.MaskedArray) for part in parts)


def _is_plain_frame(X: Any) -> bool:
    """Whether it is a pandas frame with only numpy's numbers, and some of them."""
    if not (hasattr(X, "iloc") and X.ndim == 2 and X.size):
        return False
    return all(isinstance(kind, np.dtype) and kind.kind in "fiu" for kind in set(X.dtypes.array))


def _flat_like(X: Any, rows: Any) -> Any:
    """What scikit-learn should count and name the features of: a matrix has one for each cell."""
    return X if rows.ndim == 2 else np.empty((0, np.prod(rows.shape[1:])))


def _may_hold_dates(X: Any) -> bool:
    if hasattr(X, "itercolumns"):  # Arrow
        return True
    kinds: Any = (
        X.dtypes if getattr(X, "columns", None) is not None else [getattr(X, "dtype", None)]
    )
    return any(
        kind.is_temporal() if hasattr(kind, "is_temporal") else getattr(kind, "kind", "f") in "mM"
        for kind in kinds
    )
