"""scikit-learn's checks on input, without the passes that the core repeats or the losses."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, validate_data

from streampca.core.checks import Batch


def checked_rows(estimator: Any, X: Any, *, allow_nd: bool = False) -> Any:
    """`X` as an array or a CSR matrix of numbers. Their values are left for the core to check."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind == "f":
        return X
    if _is_plain_frame(X):
        return X.to_numpy()
    if is_masked(X):
        X = np.ma.array(X)
        X = X.astype(X.dtype if X.dtype.kind in "fcO" else object).filled(np.nan)
    elif _may_hold_dates(X):
        Batch(X).check(0, np.inf)  # names the cell, which scikit-learn would make a number of
    return check_array(
        X,
        accept_sparse="csr",
        ensure_all_finite=False,
        allow_nd=allow_nd,
        estimator=estimator,
        input_name="X",
    )


def is_one_row(rows: Any) -> bool:
    return type(rows) is np.ndarray and rows.ndim == 2 and len(rows) == 1


def checked_weights(weights: Any, *, is_all: bool = False) -> Any:
    """None, one number, or an array. If they are all that is to be learned, one must count."""
    if weights is None:
        return None
    if np.ma.is_masked(weights):
        raise ValueError("sample_weight has a masked cell; give that row a weight of 0")
    if not np.isscalar(weights):
        weights = check_array(weights, ensure_2d=False, dtype=float, input_name="sample_weight")
    if is_all and not np.any(weights):
        raise ValueError("sample_weight must hold at least one weight that is not zero")
    return weights


def is_masked(X: Any) -> bool:
    """Whether `X` is a masked array or a list of them. scikit-learn would drop the mask."""
    parts = X if isinstance(X, list | tuple) else [X]
    return any(isinstance(part, np.ma.MaskedArray) for part in parts)


def keep_model(estimator: Any, model: Any, X: Any, rows: Any) -> None:
    """Set `model_`, `n_features_in_` and `feature_names_in_`, and tell the model the names."""
    validate_data(estimator, _flat_like(X, rows), skip_check_array=True)
    vars(estimator)["model_"] = model
    if "feature_names_in_" in vars(estimator):
        model._take_names(estimator.feature_names_in_.tolist())


def check_features(estimator: Any, X: Any, rows: Any) -> None:
    """Refuse other features than those of `fit`, or another order, as scikit-learn does."""
    names = vars(estimator).get("feature_names_in_")
    if names is None:
        is_same = rows is X and rows.shape[1:] == (estimator.n_features_in_,)
    else:
        is_same = hasattr(X, "iloc") and X.columns.tolist() == names.tolist()
    if not is_same:  # scikit-learn takes half a millisecond to find that out
        validate_data(estimator, _flat_like(X, rows), reset=False, skip_check_array=True)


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
