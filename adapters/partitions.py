"""Pair each partition of a Dask array or frame with the labels of its rows."""

import re
from collections.abc import Iterator
from itertools import pairwise
from math import isnan
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.task_spec import Task

from streampca.core.labels import checked_labels

# Delayed rows, and their delayed labels or None.
Partition = tuple[Any, Any]

# The tasks that gather a frame's shuffled rows, in whichever order those arrive. Taking an array's
# rows by number makes tasks named "shuffle-...", but keeps the order asked for.
_SHUFFLE = re.compile(r"(disk|p2p|task|simple)shuffle|hashjoin")
_SAFE_FORM = (
    "keep the labels in the frame and pass their column's name, as in "
    "learn(model, frame[[*columns, 'label']], 'label')"
)


class UnequalLengthsError(ValueError):
    """A partition has more or fewer labels than rows."""


def unlabelled(X: Any) -> list[Partition]:
    return [(rows, None) for rows in _pieces(X, optimize=True)]


def pairings(X: Any, y: Any) -> Iterator[list[Partition]]:
    """Ways to give each row the label at its position, the cheapest first.

    A way that does not fit raises `UnequalLengthsError` when it is computed.
    """
    if not dask.is_dask_collection(y):
        y = checked_labels(y, len(y) if hasattr(y, "__len__") else 0)
        y = da.from_array(
            y if isinstance(y, np.ndarray) else np.fromiter(y, object), -1, name=False
        )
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
    sizes, label_sizes = _known_sizes(X), _known_sizes(y)
    if len(rows) == len(labels) and (sizes == label_sizes or not (sizes and label_sizes)):
        yield [_paired(*pair) for pair in zip(rows, labels, strict=True)]
    sizes, label_sizes = dask.compute(sizes or _sizes(rows), label_sizes or _sizes(labels))
    if sum(sizes) != sum(label_sizes):
        raise ValueError(f"there are {sum(sizes)} rows but {sum(label_sizes)} labels")
    starts = np.cumsum([0, *label_sizes])
    spans = pairwise(np.cumsum([0, *sizes]).tolist())
    yield [(part, _cut(labels, starts, *span)) for part, span in zip(rows, spans, strict=True)]


def _pieces(whole: Any, optimize: bool) -> list[Any]:
    if isinstance(whole, da.Array) and whole.ndim == 2 and whole.numblocks[1] > 1:
        whole = whole.rechunk({1: -1})
    pieces = list(np.ravel(whole.to_delayed(optimize_graph=optimize)))
    if isinstance(whole, da.Array):
        return pieces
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


def _known_sizes(whole: Any) -> tuple[int, ...] | None:
    is_known = isinstance(whole, da.Array) and not isnan(whole.shape[0])
    return whole.chunks[0] if is_known else None


def _sizes(pieces: list[Any]) -> list[Any]:
    return [piece.shape[0] for piece in pieces]


def _paired(rows: Any, labels: Any) -> Partition:
    return rows, dask.delayed(_matching)(rows, labels)


def _matching(rows: Any, labels: Any) -> Any:
    """`labels`, unless they visibly belong to other rows."""
    if rows.shape[0] != len(labels):
        raise UnequalLengthsError(f"a partition has {rows.shape[0]} rows but {len(labels)} labels")
    if hasattr(rows, "iloc") and hasattr(labels, "iloc"):
        ours, theirs = rows.index, labels.index
        if not ours.equals(theirs) and ours.isin(theirs).all() and theirs.isin(ours).all():
            raise ValueError(f"X and y have the same index in two different orders: {_SAFE_FORM}")
    return labels


def _cut(pieces: list[Any], starts: np.ndarray, start: int, stop: int) -> Any:
    """The delayed labels from `start` to `stop`, out of pieces that begin at `starts`."""
    first, last = np.searchsorted(starts, start, "right") - 1, np.searchsorted(starts, stop)
    return dask.delayed(_sliced)(start - int(starts[first]), stop - start, *pieces[first:last])


def _sliced(skipped: int, count: int, *pieces: Any) -> Any:
    arrays = [np.asarray(piece) for piece in pieces if len(piece)]
    if len(arrays) > 1:
        arrays = [np.concatenate(arrays)]
    return arrays[0][skipped : skipped + count] if arrays else []
