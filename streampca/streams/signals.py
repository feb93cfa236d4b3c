"""A signal as a stream of overlapping stretches, and back."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streampca.core import options
from streampca.core.arrays import Floats, reserve
from streampca.core.checks import BLOCK_CELLS, Batch, column_order, names_of


def delay_windows(signal: Any, size: int, stride: int = 1) -> Iterator[Floats]:
    """Yield a signal's windows in order, as batches of float64 rows.

    Row i is `signal[i * stride : i * stride + size].ravel()`, so with one channel and a stride of 1
    the rows make the signal's Hankel matrix. Each is yielded as soon as its last sample has come.

    Args:
        signal: An array, memmap, list, Series or data frame of shape (samples,) or (samples,
            channels). Or its chunks, of any lengths: an iterator of those, or a list of arrays.
            Missing samples become NaN.
        size: The samples in a window.
        stride: The samples from one window to the next.

    Examples:
        >>> import numpy as np
        >>> from streampca.streams import delay_windows
        >>> np.vstack(list(delay_windows([1, 2, 3, 4], 3)))
        array([[1., 2., 3.],
               [2., 3., 4.]])
    """
    size, stride = options.integer("size", size), options.integer("stride", stride)
    reserve(size, f"a window of {size:,} samples", "use a smaller one")
    if isinstance(signal, str | bytes | Mapping) or not isinstance(signal, Iterable):
        raise TypeError(f"a signal is an array, or chunks of one, not {type(signal).__name__}")
    return _windows(_blocks([signal] if _is_whole(signal) else signal), size, stride)


def signal_from_windows(windows: Iterable[Any], size: int, stride: int = 1) -> Floats:
    """The inverse of `delay_windows`: each sample is the mean of the windows that hold it.

    The result has shape (samples,) for one channel, and else (samples, channels). It ends where the
    last window does.

    Args:
        windows: The rows in order: one array, or batches, or single rows. Missing cells are left
            out of the means.
        size: As given to `delay_windows`.
        stride: As given to `delay_windows`. One above `size` leaves gaps, and is refused.
    """
    return np.concatenate(list(chunks_from_windows(windows, size, stride)) or [np.empty(0)])


def chunks_from_windows(windows: Iterable[Any], size: int, stride: int = 1) -> Iterator[Floats]:
    """`signal_from_windows` for an endless stream: yields samples once no later window has them."""
    _check_cover(size, stride)
    return _averaged(_observed([windows] if hasattr(windows, "shape") else windows), size, stride)


def rebuild_signal(model: Any, signal: Any, size: int, stride: int = 1) -> Floats:
    """The part of a signal that a model's components explain, which leaves out most of its noise.

    A gap shorter than the window is filled from the samples around it. One that holds a whole
    window comes back as NaN, in the channel that has it.

    Args:
        model: One that has learned the signal's `delay_windows`, and has an inverse transform.
        signal: As for `delay_windows`, and so are `size` and `stride`.
    """
    return np.concatenate(list(rebuild_chunks(model, signal, size, stride)) or [np.empty(0)])


def rebuild_chunks(model: Any, signal: Any, size: int, stride: int = 1) -> Iterator[Floats]:
    """`rebuild_signal` for an endless stream: yields samples once no later window has them."""
    _check_cover(size, stride)
    fits = (_fitted(model, rows, size) for rows in delay_windows(signal, size, stride))
    return _averaged(fits, size, stride)


def _check_cover(size: int, stride: int) -> None:
    if options.integer("size", size) < options.integer("stride", stride):
        raise ValueError(f"windows of size {size} at stride {stride} do not cover the signal")


def _observed(batches: Iterable[Any]) -> Iterator[tuple[Floats, Floats]]:
    """The rows, and a weight for each cell: 1, or 0 if it is missing."""
    for given in batches:
        for _, rows in Batch(given if np.ndim(given) == 2 else [given]).blocks():
            yield np.where(np.isnan(rows), 0.0, rows), 1.0 - np.isnan(rows)


def _fitted(model: Any, rows: Floats, size: int) -> tuple[Floats, Floats]:
    """The model's fit of each row, weighted by how many samples of each channel it rests on.

    Where there are none the model gives its mean. NaN takes its place, and spreads to the averages.
    """
    counts = np.tile(np.isfinite(rows).reshape(len(rows), size, -1).sum(axis=1), size)
    fits = model.inverse_transform_many(model.transform_many(rows))
    return np.where(counts > 0, fits, np.nan), counts


def _is_whole(signal: Any) -> bool:
    if not isinstance(signal, list | tuple):
        return hasattr(signal, "shape") or hasattr(signal, "__array__")
    has_arrays = any(getattr(item, "shape", ()) for item in signal)
    lengths = {len(item) for item in signal if isinstance(item, list | tuple)}
    return not has_arrays and len(lengths) < 2 and np.ndim(signal[:1]) < 3


def _blocks(chunks: Iterable[Any]) -> Iterator[Floats]:
    """The chunks as small blocks of shape (samples, channels). Named channels go by name."""
    names: list[str] = []
    for chunk in chunks:
        if len(getattr(chunk, "shape", ())) != 2:
            chunk = np.atleast_1d(np.asanyarray(chunk))
            chunk = chunk[:, None] if chunk.ndim == 1 else chunk
        if len(chunk.shape) != 2 or not chunk.shape[1]:
            raise ValueError(
                f"a signal has shape (samples,) or (samples, channels), not {chunk.shape}"
            )
        given = names_of(chunk)
        names = names or given or []
        order = column_order(given, names, len(names)) if given else None
        yield from (block for _, block in Batch(chunk, order).blocks())


def _windows(blocks: Iterator[Floats], size: int, stride: int) -> Iterator[Floats]:
    """`held` has the samples from the next window's start on, once `to_skip` more have passed."""
    held, to_skip, n_samples = None, 0, 0
    for block in blocks:
        held = block[:0] if held is None else held
        if block.shape[1] != held.shape[1]:
            raise ValueError(f"a chunk has {block.shape[1]} channels, after {held.shape[1]}")
        held = np.concatenate([held, block[to_skip:]])
        to_skip, n_samples = max(to_skip - len(block), 0), n_samples + len(block)
        if len(held) < size:
            continue
        width = size * held.shape[1]
        rows = sliding_window_view(held.ravel(), width)[:: stride * held.shape[1]]
        per_batch = max(BLOCK_CELLS // width, 1)
        for first in range(0, len(rows), per_batch):
            yield rows[first : first + per_batch].copy()
        held, to_skip = held[len(rows) * stride :], max(len(rows) * stride - len(held), 0)
    if n_samples < size:
        message = f"no window of {size} fits in {n_samples} samples; time runs along the first axis"
        warnings.warn(message, stacklevel=2)


def _averaged(batches: Iterable[tuple[Floats, Floats]], size: int, stride: int) -> Iterator[Floats]:
    """`held` has the weighted sums and the weights of the samples that later windows may add to."""
    held, channels = np.zeros((2, 0)), 0
    for rows, weights in batches:
        channels = channels or rows.shape[1] // size
        if not channels or rows.shape[1] != size * channels:
            raise ValueError(
                f"each row must have {size} values a channel, but one has {rows.shape[1]}"
            )
        step = stride * channels
        places = (step * np.arange(len(rows))[:, None] + np.arange(rows.shape[1])).ravel()
        terms = rows * weights, weights
        totals = np.array([np.bincount(places, term.ravel()) for term in terms], float)
        totals[:, : held.shape[1]] += held
        final, held = np.hsplit(totals, [step * len(rows)])
        yield _means(final, channels)
    if held.size:
        yield _means(held, channels)


def _means(totals: Floats, channels: int) -> Floats:
    means = totals[0] / np.where(totals[1] > 0, totals[1], np.nan)
    return means if channels == 1 else means.reshape(-1, channels)
