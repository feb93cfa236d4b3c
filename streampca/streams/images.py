"""An image as a stream of flattened windows, and windows as an image again or as a mosaic."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, DTypeLike

from streampca.core import options
from streampca.core.arrays import reserve
from streampca.core.jit import kernel

_BATCH_VALUES = 2**17  # 1 MB: spreads the cost of a call, and stays in cache


def image_windows(
    image: ArrayLike, size: int = 8, stride: int | None = None
) -> Iterator[np.ndarray]:
    """Yield an image's square windows in raster order, as batches of float64 rows.

    Where the stride does not end at the right or bottom edge, one more window lies flush with it.
    An image smaller than a window is first extended by repeating its last row and column.

    Args:
        image: An array or memmap of shape (height, width) or (height, width, channels). Values
            keep their scale, and masked pixels become NaN.
        size: A window's side, in pixels. A row is `image[y : y + size, x : x + size].ravel()`.
        stride: The step between windows. The default, `size`, tiles the image.
    """
    pixels = image if isinstance(image, np.ma.MaskedArray) else np.asarray(image)
    if pixels.dtype.kind not in "buif":
        raise TypeError(f"an image holds real numbers, not {pixels.dtype}")
    tops, lefts = _corners(pixels.shape, size, stride)
    pixels = np.atleast_3d(pixels)
    batches = _cut(np.ma.getdata(pixels), size, tops, lefts)
    if not np.ma.is_masked(pixels):
        return batches
    masks = _cut(np.ma.getmaskarray(pixels), size, tops, lefts)
    return (np.where(mask, np.nan, batch) for batch, mask in zip(batches, masks, strict=True))


def count_windows(shape: Sequence[int], size: int = 8, stride: int | None = None) -> int:
    """The number of rows that `image_windows` yields for an image of this shape."""
    tops, lefts = _corners(shape, size, stride)
    return len(tops) * len(lefts)


def image_from_windows(
    windows: Iterable[ArrayLike],
    shape: Sequence[int],
    size: int = 8,
    stride: int | None = None,
    *,
    dtype: DTypeLike = "float64",
) -> np.ndarray:
    """Reassemble an image from its windows, averaging where they overlap.

    This is the inverse of `image_windows`. Beside the result it holds one band of `size` rows.

    Args:
        windows: The flattened windows in raster order: one array, or batches, or single rows.
        shape: The shape of the image.
        size: As given to `image_windows`.
        stride: As given to `image_windows`. One above `size` leaves gaps, and is refused.
        dtype: The result's type. For an integer type, values are rounded and clipped to its range.
    """
    tops, lefts = _corners(shape, size, stride)
    if stride is not None and stride > size:
        raise ValueError(f"windows of size {size} at stride {stride} do not cover the image")
    image = np.empty(shape, dtype)
    height, width, channels = np.atleast_3d(image).shape
    lines = image.reshape(height, width * channels)
    # How many windows cover each pixel, along each axis.
    down, across = (np.convolve(np.bincount(starts), np.ones(size)) for starts in (tops, lefts))
    across, steps = across.repeat(channels), np.diff(tops, append=len(down))
    band = np.zeros((size, len(across)))

    for row, column, run in _runs(windows, len(tops), len(lefts), size * size * channels):
        add_windows(band, run, lefts[column : column + len(run)] * channels)
        if column + len(run) == len(lefts):
            # No later window reaches above the next row's top, so those lines are final.
            top, step = tops[row], steps[row]
            final = band[:step] / np.outer(down[top : top + step], across)
            lines[top : top + step] = fit_type(final[:height, : lines.shape[1]], image.dtype)
            band[: size - step] = band[step:]
            band[size - step :] = 0.0
    return image


def _corners(shape: Sequence[int], size: int, stride: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The windows' top rows and left columns."""
    size = options.integer("size", size)
    stride = size if stride is None else options.integer("stride", stride)
    if len(shape) not in (2, 3) or min(shape) < 1:
        raise ValueError(f"an image has shape (height, width[, channels]), not {tuple(shape)}")
    reserve(size * size * math.prod(shape[2:]), f"a window of size {size}", "use a smaller one")
    bottom, right = (max(length - size, 0) for length in shape[:2])
    return np.r_[0:bottom:stride, bottom], np.r_[0:right:stride, right]


def _cut(
    pixels: np.ndarray, size: int, tops: np.ndarray, lefts: np.ndarray
) -> Iterator[np.ndarray]:
    height, width, channels = pixels.shape
    if min(height, width) < size:
        short = ((0, max(size - height, 0)), (0, max(size - width, 0)), (0, 0))
        pixels = np.pad(pixels, short, mode="edge")
    view = sliding_window_view(pixels, (size, size, channels))
    total = len(tops) * len(lefts)
    per_batch = max(_BATCH_VALUES // (size * size * channels), 1)
    for first in range(0, total, per_batch):
        row, column = np.divmod(np.arange(first, min(first + per_batch, total)), len(lefts))
        batch = view[tops[row], lefts[column]].reshape(len(row), -1)
        yield batch.astype(np.float64, copy=False)


def _runs(
    windows: Iterable[ArrayLike], n_rows: int, n_columns: int, n_values: int
) -> Iterator[tuple[int, int, np.ndarray]]:
    """Split batches where a row of windows ends; yield each run with its first window's place."""
    total, seen = n_rows * n_columns, 0
    for given in [windows] if isinstance(windows, np.ndarray) else windows:
        batch = np.atleast_2d(given)
        if batch.shape[1:] != (n_values,):
            raise ValueError(f"expected rows of {n_values} values, got shape {batch.shape}")
        if seen + len(batch) > total:
            raise ValueError(f"this shape, size and stride take {total} windows, got more")
        while len(batch):
            row, column = divmod(seen, n_columns)
            run, batch = batch[: n_columns - column], batch[n_columns - column :]
            yield row, column, run.astype(np.float64, order="C", casting="same_kind", copy=False)
            seen += len(run)
    if seen < total:
        raise ValueError(f"this shape, size and stride take {total} windows, got {seen}")


def fit_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The values, rounded and clipped if the type holds whole numbers."""
    if dtype.kind not in "ui":
        return values
    if np.isnan(values).any():
        raise ValueError(f"{dtype} cannot hold the missing pixels in these windows")
    return np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)


@kernel
def add_windows(band: np.ndarray, windows: np.ndarray, offsets: np.ndarray) -> None:
    """band[y, offsets[i] + x] += windows[i, y * span + x], for each line y of each window i."""
    size = band.shape[0]
    span = windows.shape[1] // size
    for i in range(windows.shape[0]):
        for y in range(size):
            for x in range(span):
                band[y, offsets[i] + x] += windows[i, y * span + x]


def window_shape(n_values: int) -> tuple[int, int, int] | None:
    """The square grey or colour window with this many values. At most one of the two fits."""
    for channels in (1, 3):
        size = math.isqrt(n_values // channels)
        if size * size * channels == n_values:
            return size, size, channels
    return None


def mosaic(
    components: np.ndarray, shape: Sequence[int], columns: int | None = None, zoom: int = 1
) -> np.ndarray:
    """Lay rows out as images of `shape`, in reading order, with white lines between them.

    The result is RGB in [0, 1]. Zero is mid-grey, each component is scaled to its own largest
    weight, and each weight fills `zoom` by `zoom` pixels.
    """
    columns = min(columns or math.ceil(math.sqrt(len(components))), len(components))
    rows = math.ceil(len(components) / columns)
    gap = max(max(shape[:2]) * zoom // 16, 1)
    down, across = (length * zoom + gap for length in shape[:2])
    grid = np.ones((rows * down - gap, columns * across - gap, 3), np.float32)
    for i, component in enumerate(components):
        # Stopping short of white keeps a flat component apart from the lines around it.
        tile = 0.5 + 0.42 * component / (np.abs(component).max() or 1.0)
        tile = np.atleast_3d(tile.reshape(shape)).repeat(zoom, axis=0).repeat(zoom, axis=1)
        top, left = i // columns * down, i % columns * across
        grid[top : top + down - gap, left : left + across - gap] = tile
    return grid
