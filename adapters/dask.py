"""Learn a Dask array or frame: each partition where it lies, then merges in a tree."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from streampca.core.extras import needs
from streampca.core.learner import Learner

with needs("dask[array,dataframe]", "streampca.adapters.dask"):
    import dask

    from streampca.adapters.dask_fleet import watch_fleet
    from streampca.adapters.partitions import Partition, UnequalLengthsError, pairings, unlabelled

__all__ = ["learn", "watch_fleet"]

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

    Raises:
        ValueError: `X` and `y` come from different runs of a shuffle, which may order rows anew.
    """
    merge = _merge_of(model)
    if not (dask.is_dask_collection(X) and hasattr(X, "to_delayed") and getattr(X, "ndim", 0) == 2):
        raise TypeError(
            f"X must be a two-dimensional Dask array or a Dask frame, not {type(X).__name__}; "
            "model.learn_many takes data that is not partitioned"
        )
    column, names = None, getattr(X, "columns", ())
    if isinstance(y, str | int):
        if y not in names:
            raise ValueError(f"y={y!r} is not a column of X")
        column, y = y, None
    elif not getattr(model, "needs_labels", False):
        y = None
    elif y is None:
        raise TypeError(f"{type(model).__name__} needs labels: pass them as y")
    if len(names):
        X = _in_order_of(model, X, column)

    blank = partial(type(model), **model.get_options())
    if y is None:
        return merge(_tree(blank, unlabelled(X), column).compute())
    for partitions in pairings(X, y):
        try:
            return merge(_tree(blank, partitions).compute())
        except UnequalLengthsError as error:
            refusal = error
    raise refusal


def _tree(blank: Callable[[], Any], partitions: list[Partition], column: Any = None) -> Any:
    """The delayed model of all the partitions."""
    parts = [
        dask.delayed(_learned)(blank, number, rows, labels, column)
        for number, (rows, labels) in enumerate(partitions)
    ]
    while len(parts) > 1:
        groups = (parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN))
        parts = [dask.delayed(_merged)(blank, *group) for group in groups]
    return parts[0]


def _in_order_of(model: Learner, frame: Any, column: Any) -> Any:
    """The frame with its features in the order of the names that the model has learned."""
    labels = [] if column is None else [column]
    features = frame._meta.drop(columns=labels)
    order = model._column_order(features)
    return frame if order is None else frame[[*features.columns[order], *labels]]


def _merge_of(model: Any) -> Callable[[Any], Any]:
    name = type(model).__name__
    if not isinstance(model, Learner):
        raise TypeError(
            f"model must be one of streampca's own, such as streampca.PCA(), not {name}"
        )
    if not hasattr(model, "merge"):
        raise TypeError(
            f"{name} has no merge: what it learns depends on the order of the rows, so it cannot "
            "learn partitions apart; use a model such as PCA, LDA or PLS"
        )
    if getattr(model, "half_life", None) is not None:
        raise ValueError(
            "a model with a half_life forgets along one stream, but partitions are learned "
            "side by side; use half_life=None"
        )
    return model.merge


def _learned(blank: Callable[[], Any], number: int, rows: Any, labels: Any, column: Any) -> Any:
    if column is not None:
        rows, labels = rows.drop(columns=[column]), rows[column]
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
