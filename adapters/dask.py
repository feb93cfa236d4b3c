"""Learn a Dask array or frame: each partition where it lies, then merges in a tree."""

from collections.abc import Callable
from functools import partial
from math import isnan
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np

from streampca.core.learner import Learner

Mergeable = TypeVar("Mergeable", bound=Learner)

# How many models one task merges, and so holds at once.
_FAN_IN = 4


def learn(model: Mergeable, X: Any, y: Any = None) -> Mergeable:
    """Learn all rows of `X` on the current Dask scheduler, as `model.learn_many(X, y)` would.

    Only models travel between workers, never rows. If a partition fails, `model` stays as it was.

    Args:
        model: Any model that has `merge`, without a `half_life`. What it has learned is kept.
        X: A two-dimensional Dask array, or a Dask data frame.
        y: For a model that needs labels: a Dask array or series, anything like a list, or the name
            of a column of `X`, which is then not a feature.

    Returns:
        `model` itself.
    """
    merge = _merge_of(model)
    if not (dask.is_dask_collection(X) and hasattr(X, "to_delayed") and getattr(X, "ndim", 0) == 2):
        raise TypeError(
            f"X must be a two-dimensional Dask array or a Dask frame, not {type(X).__name__}; "
            "model.learn_many takes data that is not partitioned"
        )
    if isinstance(y, str | int):
        if y not in getattr(X, "columns", ()):
            raise ValueError(f"y={y!r} is not a column of X")
        X, y = X.drop(columns=[y]), X[y]
    if not getattr(model, "needs_labels", False):
        y = None
    elif y is None:
        raise TypeError(f"{type(model).__name__} needs labels: pass them as y")

    blank = partial(type(model), **model.get_options())
    parts = [
        dask.delayed(_learned)(blank, number, *pieces)
        for number, pieces in enumerate(_partitions(X, y))
    ]
    while len(parts) > 1:
        groups = (parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN))
        parts = [dask.delayed(_merged)(blank, *group) for group in groups]
    return merge(parts[0].compute())


def _merge_of(model: Any) -> Callable[[Any], Any]:
    name = type(model).__name__
    if not isinstance(model, Learner):
        raise TypeError(
            f"model must be one of streampca's own, such as streampca.PCA(), not {name}"
        )
    if not hasattr(model, "merge"):
        raise TypeError(
            f"{name} has no merge: what it learns depends on the order of the rows, so it cannot "
            "learn partitions apart; use PCA, LDA, DCA, RidgeDCA or FactorAnalysis"
        )
    if getattr(model, "half_life", None) is not None:
        raise ValueError(
            "a model with a half_life forgets along one stream, but partitions are learned "
            "side by side; use half_life=None"
        )
    return model.merge


def _partitions(X: Any, y: Any) -> list[tuple[Any, ...]]:
    """Each partition's rows, and their labels if there are any, as delayed values."""
    if isinstance(X, da.Array) and X.numblocks[1] > 1:
        X = X.rechunk({1: -1})
    if y is None:
        return [(rows,) for rows in np.ravel(X.to_delayed())]
    y = _partitioned_like(X, y)
    # Optimised apart, X and y would each repeat the work that they share, and a shuffle that is
    # done twice may order its rows in two ways.
    pieces = (np.ravel(whole.to_delayed(optimize_graph=False)) for whole in (X, y))
    return list(zip(*pieces, strict=True))


def _partitioned_like(X: Any, y: Any) -> Any:
    if not dask.is_dask_collection(y):
        y = da.from_array(y if isinstance(y, np.ndarray) else np.fromiter(y, object), chunks=-1)
    if y.ndim != 1:
        raise ValueError(f"y must have one dimension, a label for each row, but has {y.ndim}")
    if not (_sizes(X) or _sizes(y)) and X.npartitions == y.npartitions:
        return y  # both come from one table, as a rule; if not, a partition will say so
    sizes = _sizes(X) or _counted(X).chunks[0]
    y = y if _sizes(y) else _counted(y)
    if sum(sizes) != len(y):
        raise ValueError(f"there are {sum(sizes)} rows but {len(y)} labels")
    return y.rechunk((sizes,))


def _sizes(rows: Any) -> tuple[int, ...] | None:
    """The partitions' lengths, if they are known without computing anything."""
    is_known = isinstance(rows, da.Array) and not isnan(rows.shape[0])
    return rows.chunks[0] if is_known else None


def _counted(rows: Any) -> da.Array:
    """An array whose partitions' lengths are known, at the cost of a pass."""
    if isinstance(rows, da.Array):
        return rows.copy().compute_chunk_sizes()
    return rows.to_dask_array(lengths=True)


def _learned(blank: Callable[[], Any], number: int, rows: Any, labels: Any = None) -> Any:
    if hasattr(rows, "iloc") and all(dtype.kind in "biuf" for dtype in rows.dtypes):
        rows = rows.to_numpy(float, na_value=np.nan)  # nullable columns would become objects
    model = blank()
    try:
        model.learn_many(rows, labels)
    except (TypeError, ValueError) as error:
        raise type(error)(f"partition {number}: {error}") from None
    return model


def _merged(blank: Callable[[], Any], *parts: Any) -> Any:
    """A new model, since a task that is run again after a worker's death needs its inputs whole."""
    model = blank()
    for part in parts:
        model.merge(part)
    return model
