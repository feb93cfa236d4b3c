"""How much noise a picture has, judged from the finest detail of its smoothest windows."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.fft import dctn

from streampca.core.arrays import Floats

# Rows of brightness and two colour differences. Being orthonormal, they keep white noise white.
_OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
_SIDE, _N_WINDOWS = 8, 4096
_FINE = 10  # cosines whose two frequencies add up to this measure the noise; the rest, the texture
_SMOOTH_SHARE = 0.1  # of the windows
# A window with more of its values at black or white is used only if its spectrum is as flat as
# noise's, for otherwise it is print or a drawing.
_MUCH_CLIPPED, _FLAT = 0.1, 1.5
_MOST_CLIPPED = 0.6  # noise on pure black or white is clipped in only half of its values
_LEAST_USED = 0.1  # of the windows; with fewer the picture is taken for a clean drawing
_CLIPPING_LOSS = 1.32  # the share of variance that clipping takes is about this times its own share


def estimate_noise(image: ArrayLike) -> float:
    """The standard deviation of a grey or colour picture's noise, in the units of its pixels."""
    return float(np.sqrt(np.mean(noise_levels(checked_pixels(image)) ** 2)))


def checked_pixels(image: ArrayLike) -> np.ndarray:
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


def colour_axes(pixels: np.ndarray) -> Floats:
    return _OPPONENT if pixels.shape[2] == 3 else np.ones((1, 1))


def noise_levels(pixels: np.ndarray) -> Floats:
    """The noise along each of `colour_axes`. A camera often has more in brightness than in colour.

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
    planes = np.einsum("ac,ncyx->anyx", colour_axes(pixels), windows)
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
