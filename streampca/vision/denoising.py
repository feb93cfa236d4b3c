"""Measure a picture's noise, and remove it tile by tile."""

import math
from collections.abc import Callable
from itertools import pairwise, product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.fft import dctn
from scipy.special import ndtr

from streampca.core.arrays import Floats
from streampca.streams.images import fit_type
from streampca.vision.local_pca import SIDES, denoised_tile

_TILE, _MARGIN = 256, 8  # pixels: a tile's longest side, and what it sees beyond each edge
_FINEST_NOISE = 1e-5  # of the picture's range: float32 could not resolve much less
# Rows of brightness and two colour differences. Being orthonormal, they keep white noise white.
_OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
_COLOUR_AXES = {1: np.ones((1, 1)), 3: _OPPONENT}
_SIDE, _N_WINDOWS = 8, 4096
_FINE = 10  # cosines whose two frequencies add up to this measure the noise; the rest, the texture
_SMOOTH_SHARE = 0.1  # of the windows
# A window with more of its values at black or white is used only if its spectrum is as flat as
# noise's, for otherwise it is print or a drawing.
_MUCH_CLIPPED, _FLAT = 0.1, 1.5
_MOST_CLIPPED = 0.6  # noise on pure black or white is clipped in only half of its values
_LEAST_USED = 0.1  # of the windows; with fewer the picture is taken for a clean drawing
_CLIPPING_LOSS = 1.32  # the share of variance that clipping takes is about this times its own share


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
    pixels = _checked_pixels(image)
    if sigma is not None and not 0 <= sigma < math.inf:
        raise ValueError(f"sigma must be zero or a positive number, not {sigma}")
    height, width, channels = pixels.shape
    levels = _noise_levels(pixels) if sigma is None else np.full(channels, float(sigma))
    result, low, high = np.array(image), float(pixels.min()), float(pixels.max())
    if low == high or levels.max() < _FINEST_NOISE * (high - low):
        return result
    # In these coordinates the noise has unit variance along every axis.
    whitening = _COLOUR_AXES[channels].T / np.maximum(levels, _FINEST_NOISE * (high - low))
    colouring, values = np.linalg.inv(whitening), np.linspace(low, high, 1024)
    averages = _clipped_mean(values, low, high, float(np.sqrt(np.mean(levels**2))))
    tiles = list(product(_spans(height), _spans(width)))
    for (top, bottom), (left, right) in tiles:
        y, x = max(top - _MARGIN, 0), max(left - _MARGIN, 0)
        noisy = pixels[y : bottom + _MARGIN, x : right + _MARGIN].astype(np.float64)
        mean = noisy.mean(axis=(0, 1))
        short = [(0, max(SIDES[channels] - length, 0)) for length in noisy.shape[:2]]
        white = np.pad((noisy - mean) @ whitening, [*short, (0, 0)], "symmetric")
        tile = denoised_tile(np.ascontiguousarray(white, np.float32))
        tile = tile[top - y : bottom - y, left - x : right - x] @ colouring + mean
        unclipped = np.interp(tile, averages, values)
        np.atleast_3d(result)[top:bottom, left:right] = fit_type(unclipped, result.dtype)
        if progress:
            progress(1 / len(tiles))
    return result


def _spans(length: int) -> list[tuple[int, int]]:
    return list(pairwise(np.linspace(0, length, math.ceil(length / _TILE) + 1, dtype=int)))


def _clipped_mean(values: Floats, low: float, high: float, sigma: float) -> Floats:
    """What each value averages once noise is added and cut off at black and white.

    Denoising finds that average, in which black is too light and white too dark.
    """
    z = (values - np.array([[low], [high]])) / sigma
    above = sigma * (z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
    return low + above[0] - above[1]


def estimate_noise(image: ArrayLike) -> float:
    """The standard deviation of a grey or colour picture's noise, in the units of its pixels."""
    return float(np.sqrt(np.mean(_noise_levels(_checked_pixels(image)) ** 2)))


def _checked_pixels(image: ArrayLike) -> np.ndarray:
    """The image with a last axis of 3 channels, or of 1 if it is grey in any form."""
    pixels = np.asarray(image)
    if pixels.dtype.kind not in "uif":
        raise TypeError(f"an image holds real numbers, not {pixels.dtype}")
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)) or not pixels.size:
        raise ValueError(f"an image has shape (height, width[, 3]), not {pixels.shape}")
    if np.ma.is_masked(image) or not np.isfinite([pixels.min(), pixels.max()]).all():
        raise ValueError("the image has missing or infinite pixels")
    pixels = np.atleast_3d(pixels)
    is_grey = all((line == line[:, :1]).all() for line in pixels)
    return pixels[..., :1] if is_grey else pixels


def _noise_levels(pixels: np.ndarray) -> Floats:
    """The noise along each colour axis. A camera often has more in brightness than in colour.

    Windows are chosen by their coarse cosines and measured by their fine ones. In white noise the
    two are independent, so choosing the smoothest does not choose the least noisy.
    """
    (height, width, channels), low, high = pixels.shape, float(pixels.min()), float(pixels.max())
    if min(height, width) < _SIDE or low == high:
        return np.zeros(channels)
    view = sliding_window_view(pixels, (_SIDE, _SIDE), axis=(0, 1))
    places = np.random.default_rng(0).integers(view.shape[:2], size=(_N_WINDOWS, 2))
    windows = (view[*places.T].astype(float) - low) / (high - low)
    clipped = ((windows == 0) | (windows == 1)).mean(axis=(1, 2, 3))
    planes = np.einsum("ac,ncyx->anyx", _COLOUR_AXES[channels], windows)
    energies = dctn(planes, axes=(2, 3), norm="ortho") ** 2
    frequency = np.add.outer(np.arange(_SIDE), np.arange(_SIDE))
    coarse = energies[..., (frequency > 0) & (frequency < _FINE)].mean(axis=2)
    fine = energies[..., frequency >= _FINE].mean(axis=2)
    is_flat = coarse.sum(axis=0) < _FLAT * fine.sum(axis=0)
    is_used = (clipped < _MUCH_CLIPPED) | (is_flat & (clipped < _MOST_CLIPPED))
    if is_used.mean() < _LEAST_USED:
        return np.zeros(channels)
    kept = 1 - _CLIPPING_LOSS * clipped[is_used]
    smoothest = np.argsort(coarse[:, is_used] / kept)[:, : int(_SMOOTH_SHARE * is_used.sum())]
    variances = np.take_along_axis(fine[:, is_used] / kept, smoothest, axis=1)
    return (high - low) * np.sqrt(variances.mean(axis=1))
