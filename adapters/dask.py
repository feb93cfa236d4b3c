"""Learn a Dask array or frame: each partition where it lies, then merges in a tree."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import pairwise
from math import isnan
from typing import Any, TypeVar

import numpy as np

from streampca.core.errors import needs
from streampca.core.labels import checked_labels
from streampca.core.learner import Learner

with needs("dask[array,dataframe]", "streampca.adapters.dask"):
    import dask
    import dask.array as da
    from dask.task_spec import Task

    from streampca.adapters.dask_fleet import watch_fleet

__all__ = ["learn", "watch_fleet"]

Mergeable = TypeVar("Mergeable", bound=Learner)

# How many models one task merges, and so holds at once.
_FAN_IN = 4
# The tasks that gather a frame's shuffled rows, in whichever order those arrive. Taking an array's
# rows by number makes tasks named "shuffle-...", but keeps the order asked for.
_SHUFFLE = re.compile(r"(disk|p2p|task|simple)shuffle|hashjoin")
_SAFE_FORM = (
    "keep the labels in the frame and pass their column's name, as in "
    "learn(model, frame[[*columns, 'label']], 'label')"
)


class _UnequalLengthsError(ValueError):
    """A partition has more or fewer labels than rows."""


def learn(model: Mergeable, X: Any, y: Any = None) -> Mergeable:
    """Learn all rows of `X` on the current Dask scheduler, as `model.learn_many(X, y)` would.

    Only models travel between workers, never rows. If a partition fails, `model` stays as it was.

    Args:
        model: Any model that has `merge`, without a `half_life`. It keeps what it has learned, and
            is returned.
        X: A two-dimensional Dask array, or a Dask data frame.
        y: For a model that needs labels: a Dask array or series, anything like a list, or the name
            of a column of `X`, which is then not a feature.

    Raises:
        ValueError: `X` and `y` come from different runs of a shuffle, which may order rows anew.
    """
    merge = _merge_of(model)
    if not (dask.is_dask_collection(X) and hasattr(X, "to_delayed") and getattr(X, "ndim", 0) == 2):
        raise TypeError(
            f"X must be a two-dimensional Dask array or a Dask frame, not {type(X).__name__}; "
            "model.learn_many takes data that is not partitioned"
        )
    needs_labels = getattr(model, "needs_labels", False)
    named = [y] if isinstance(y, str | int) else []
    if named and y not in getattr(X, "columns", ()):
        raise ValueError(f"y={y!r} is not a column of X")
    if needs_labels and y is None:
        raise TypeError(f"{type(model).__name__} needs labels: pass them as y")
    if hasattr(X, "columns"):  # the features go in the order of the names that were learned
        features = X._meta.drop(columns=named)
        if (order := model._column_order(features)) is not None:
            X = X[[*features.columns[order], *named]]

    blank = partial(type(model), **model.get_options())
    if needs_labels and not named:
        return merge(_learned_by_position(blank, X, y))
    rows = _pieces(X, optimize=True)
    return merge(_learned(blank, rows, [y if named else None] * len(rows)))


def _merge_of(model: Any) -> Callable[[Any], Any]:
    name = type(model).__name__
    if not isinstance(model, Learner):
        raise TypeError(f"model must be one of streampca's own, such as PCA(), not {name}")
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


def _learned_by_position(blank: Callable[[], Any], X: Any, y: Any) -> Any:
    """Pair the partitions one for one if they may fit so. Otherwise cut the labels to fit."""
    if not dask.is_dask_collection(y):
        y = checked_labels(y, len(y) if hasattr(y, "__len__") else 0)
        y = y if isinstance(y, np.ndarray) else np.fromiter(y, object)
        y = da.from_array(y, -1, name=False)
    if y.ndim != 1:
        raise ValueError(f"y must have one dimension, a label for each row, but has {y.ndim}")
    # Optimised apart, two collections would each repeat the work that they share, shuffles too.
    may_share = isinstance(X, da.Array) == isinstance(y, da.Array)
    rows, labels = _pieces(X, optimize=not may_share), _pieces(y, optimize=not may_share)
    if _shuffles(rows) != _shuffles(labels):
        raise ValueError(
            "X and y do not come from one run of the same shuffle (shuffle, set_index, merge or "
            f"sort_values), and each run may order the rows anew: {_SAFE_FORM}"
        )
    counts = _sizes(X, rows), _sizes(y, labels)
    if len(rows) == len(labels) and any(isinstance(each, list) for each in counts):
        with suppress(_UnequalLengthsError):  # trying is cheaper than a pass to count the rows
            return _learned(blank, rows, labels)
    sizes, label_sizes = dask.compute(*counts)
    if sum(sizes) != sum(label_sizes):
        raise ValueError(f"there are {sum(sizes)} rows but {sum(label_sizes)} labels")
    starts, cuts = np.cumsum([0, *label_sizes]), []
    for start, stop in pairwise(np.cumsum([0, *sizes]).tolist()):
        first, last = np.searchsorted(starts, start, "right") - 1, np.searchsorted(starts, stop)
        span = slice(start - starts[first], stop - starts[first])
        cuts.append(dask.delayed(_joined)(*labels[first:last])[span])
    return _learned(blank, rows, cuts)


def _pieces(whole: Any, optimize: bool) -> list[Any]:
    if isinstance(whole, da.Array):
        whole = whole.rechunk({1: -1}) if whole.numblocks[1:] > (1,) else whole
        return list(np.ravel(whole.to_delayed(optimize_graph=optimize)))
    pieces = whole.to_delayed(optimize_graph=optimize)
    # Persisting some columns of a Parquet frame fuses partitions, yet Dask goes on listing the old
    # number. Those that exist hold all the rows.
    graph = pieces[0].__dask_graph__()
    return [piece for piece in pieces if piece.key in graph]


def _shuffles(pieces: list[Any]) -> set[str]:
    """The names of the shuffles that are yet to run. One that was persisted holds data instead."""
    names = set()
    for key, task in pieces[0].__dask_graph__().items():
        name = str(key[0] if isinstance(key, tuple) else key)
        is_work = isinstance(task, Task) or (isinstance(task, tuple) and callable(task[0]))
        if _SHUFFLE.search(name) and is_work:
            names.add(name)
    return names


def _sizes(whole: Any, pieces: list[Any]) -> Any:
    """Each piece's number of rows: a tuple if they are known, else a list of delayed ones."""
    is_known = isinstance(whole, da.Array) and not isnan(whole.shape[0])
    return whole.chunks[0] if is_known else [piece.shape[0] for piece in pieces]


def _joined(*pieces: Any) -> np.ndarray:
    arrays = [np.asarray(piece) for piece in pieces if len(piece)] or [np.empty(0)]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _learned(blank: Callable[[], Any], rows: list[Any], labels: list[Any]) -> Any:
    """The model of all the partitions."""
    each = enumerate(zip(rows, labels, strict=True))
    parts = [dask.delayed(_learned_partition)(blank, number, *pair) for number, pair in each]
    while len(parts) > 1:
        groups = (parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN))
        parts = [dask.delayed(_merged)(blank, *group) for group in groups]
    return parts[0].compute()


def _learned_partition(blank: Callable[[], Any], number: int, rows: Any, y: Any) -> Any:
    """`y` is None, a column's name, or labels, which must not visibly belong to other rows."""
    if isinstance(y, str | int):
        rows, y = rows.drop(columns=[y]), rows[y]
    elif y is not None and rows.shape[0] != len(y):
        raise _UnequalLengthsError(f"a partition has {rows.shape[0]} rows but {len(y)} labels")
    elif hasattr(rows, "iloc") and hasattr(y, "iloc"):
        ours, theirs = rows.index, y.index
        if not ours.equals(theirs) and ours.isin(theirs).all() and theirs.isin(ours).all():
            raise ValueError(f"X and y have the same index in two different orders: {_SAFE_FORM}")
    model = blank()
    try:
        model.learn_many(rows, y)
    except (TypeError, ValueError) as error:
        raise type(error)(f"partition {number}: {error}") from None
    return model


def _merged(blank: Callable[[], Any], *parts: Any) -> Any:
    """A new model, since a task that is run again after a worker's death needs its inputs whole."""
    model = blank()
    for part in parts:
        model.merge(part)
    return model
