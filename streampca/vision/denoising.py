"""Remove a picture's noise, tile by tile."""

import math
from collections.abc import Callable
from itertools import pairwise, product

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from streampca.core.arrays import Floats
from streampca.streams.images import fit_type
from streampca.vision.local_pca import SIDES, denoised_tile
from streampca.vision.noise_level import checked_pixels, colour_axes, noise_levels

_TILE, _MARGIN = 256, 8  # pixels: a tile's longest side, and what it sees beyond each edge
_FINEST_NOISE = 1e-5  # of the picture's range: float32 could not resolve much less


def denoise(
    image: ArrayLike, sigma: float | None = None, *, progress: Callable[[float], None] | None = None
) -> np.ndarray:
    """The picture without its noise, in its own shape and type.

    It learns local PCAs from the picture's own windows, so it needs no training and no tuning.
    Beside the result it holds one tile at a time.

    Args:
        image: An array or memmap of shape (height, width) or (height, width, 3), on any scale.
        sigma: The noise's standard deviation, in the units of the pixels. By default it is
            estimated, as by `estimate_noise`.
        progress: Is called with each share of the work as it is done. The shares add up to 1.

    Examples:
        >>> import numpy as np
        >>> from streampca.vision import denoise
        >>> clean = np.sin(np.arange(100) / 5) * np.ones((100, 1))
        >>> noisy = np.random.default_rng(0).normal(clean, 0.3)
        >>> bool(np.std(denoise(noisy) - clean) < 0.06)
        True
    """
    pixels = checked_pixels(image)
    if sigma is not None and not 0 <= sigma < math.inf:
        raise ValueError(f"sigma must be zero or a positive number, not {sigma}")
    levels = noise_levels(pixels) if sigma is None else np.full(pixels.shape[2], float(sigma))
    result, low, high = np.array(image), float(pixels.min()), float(pixels.max())
    if low == high or levels.max() < _FINEST_NOISE * (high - low):
        return result
    # In these coordinates the noise has unit variance along every axis.
    whitening = colour_axes(pixels).T / np.maximum(levels, _FINEST_NOISE * (high - low))
    colouring, values = np.linalg.inv(whitening), np.linspace(low, high, 1024)
    averages = _clipped_mean(values, low, high, float(np.sqrt(np.mean(levels**2))))
    tiles = list(product(_spans(pixels.shape[0]), _spans(pixels.shape[1])))
    for (top, bottom), (left, right) in tiles:
        y, x = max(top - _MARGIN, 0), max(left - _MARGIN, 0)
        noisy = pixels[y : bottom + _MARGIN, x : right + _MARGIN].astype(np.float64)
        mean = noisy.mean(axis=(0, 1))
        tile = denoised_tile(_window_sized((noisy - mean) @ whitening))
        tile = tile[top - y : bottom - y, left - x : right - x] @ colouring + mean
        unclipped = np.interp(tile, averages, values)
        np.atleast_3d(result)[top:bottom, left:right] = fit_type(unclipped, result.dtype)
        if progress:
            progress(1 / len(tiles))
    return result


def _spans(length: int) -> list[tuple[int, int]]:
    return list(pairwise(np.linspace(0, length, math.ceil(length / _TILE) + 1, dtype=int)))


def _window_sized(tile: Floats) -> Floats:
    short = [(0, max(SIDES[tile.shape[2]] - length, 0)) for length in tile.shape[:2]]
    return np.ascontiguousarray(np.pad(tile, [*short, (0, 0)], "symmetric"), np.float32)


def _clipped_mean(values: Floats, low: float, high: float, sigma: float) -> Floats:
    """What each value averages once noise is added and cut off at black and white.

    Denoising finds that average, in which black is too light and white too dark.
    """
    z = (values - np.array([[low], [high]])) / sigma
    above = sigma * (z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
    return low + above[0] - above[1]
