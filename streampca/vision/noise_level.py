"""How much noise a picture has, judged from the finest detail of its smoothest windows."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.fft import dctn

from streampca.core.arrays import Floats

# Rows of brightness and two colour differences. Being orthonormal, they keep white noise white.
_OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
_SIDE, _N_WINDOWS = 8, 8192
_FINE = 10  # cosines whose two frequencies add up to this measure the noise; the rest, the texture
_SMOOTH_SHARE = 0.1  # of the windows
_MOST_CLIPPED = 0.25  # of a window's values; with more it shows too little of the noise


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
    # Clipping hides noise, and makes a window look smooth, so the less clipped half is used.
    windows = windows[clipped <= min(np.median(clipped), _MOST_CLIPPED)]
    if len(windows) < _N_WINDOWS // 100:  # a drawing in black and white
        return np.zeros(channels)
    energies = (
        dctn(np.einsum("ac,ncyx->anyx", colour_axes(pixels), windows), axes=(2, 3), norm="ortho")
        ** 2
    )
    frequency = np.add.outer(np.arange(_SIDE), np.arange(_SIDE))
    texture = energies[..., (frequency > 0) & (frequency < _FINE)].sum(axis=2)
    smoothest = np.argsort(texture)[:, : int(_SMOOTH_SHARE * len(windows))]
    fine = np.take_along_axis(energies[..., frequency >= _FINE].mean(axis=2), smoothest, axis=1)
    return (high - low) * np.sqrt(fine.mean(axis=1))
