"""Measure a picture's noise, and remove it tile by tile, by a PCA for each cluster of windows.

A first pass keeps the coefficients that stand out of the noise. Its result is the pilot of a second
pass: it decides the clusters, their axes, and a Wiener weight for each noisy coefficient.

References:
    L. Zhang, W. Dong, D. Zhang and G. Shi, "Two-stage image denoising by principal component
    analysis with local pixel grouping", Pattern Recognition 43(4), 2010.
"""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise, product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.cluster.vq import vq
from scipy.fft import dctn
from scipy.ndimage import gaussian_filter
from scipy.special import ndtr

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel
from streampca.streams.images import fit_type

_TILE, _MARGIN = 256, 8  # pixels: a tile's longest side, and what it sees beyond each edge
_FINEST_NOISE = 1e-5  # of the picture's range: float32 could not resolve much less
_SIDES = {1: 8, 3: 5}  # of a window, by the number of channels
_THRESHOLD = 2.7  # noise deviations, along an axis that holds nothing but noise
_SIGNAL_DISCOUNT = 0.03  # the threshold's square is divided by 1 + this times the axis's signal
_OWN_SHARE = 0.7  # of a coefficient's expected size comes from its pilot, not from its cluster
_LEAST_VARIANCE = 0.005  # an axis of the pilot with less would get no weight, so it is left out
_LEARNED_WINDOWS = 1500  # are enough for a cluster's axes
# k-means takes this many steps on a sample of each cluster, along the windows' leading axes.
_STEPS, _SAMPLE, _CLUSTER_AXES = 4, 150, 12
# Rows of brightness and two colour differences. Being orthonormal, they keep white noise white.
_OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
_COLOUR_AXES = {1: np.ones((1, 1)), 3: _OPPONENT}
_DCT_SIDE, _N_WINDOWS = 8, 4096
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
        short = [(0, max(_SIDES[channels] - length, 0)) for length in noisy.shape[:2]]
        white = np.pad((noisy - mean) @ whitening, [*short, (0, 0)], "symmetric")
        tile = _denoised_tile(np.ascontiguousarray(white, np.float32))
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
    if min(height, width) < _DCT_SIDE or low == high:
        return np.zeros(channels)
    view = sliding_window_view(pixels, (_DCT_SIDE, _DCT_SIDE), axis=(0, 1))
    places = np.random.default_rng(0).integers(view.shape[:2], size=(_N_WINDOWS, 2))
    windows = (view[*places.T].astype(float) - low) / (high - low)
    clipped = ((windows == 0) | (windows == 1)).mean(axis=(1, 2, 3))
    planes = np.einsum("ac,ncyx->anyx", _COLOUR_AXES[channels], windows)
    energies = dctn(planes, axes=(2, 3), norm="ortho") ** 2
    frequency = np.add.outer(np.arange(_DCT_SIDE), np.arange(_DCT_SIDE))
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


def _denoised_tile(noisy: Floats, n_scales: int = 2) -> Floats:
    """`noisy` is float32, of shape (height, width, channels), with white noise of unit variance.

    Noise that is smoother than a window is wide cannot be told from the picture. So the lowest
    frequencies are taken from the tile at half its size, where windows reach twice as far.
    """
    side = _SIDES[noisy.shape[2]]
    coarse = None
    if n_scales > 1 and min(noisy.shape[:2]) >= 4 * side:
        coarse = _denoised_tile(2 * _halved(noisy), n_scales - 1) / 2  # halving halves the noise
    pilot = noisy
    # Each pass takes one window in `spacing`, and has a cluster for every `area` pixels.
    for spacing, area in ((4, 16_000), (3, 2_500)):
        n_clusters = max(noisy.shape[0] * noisy.shape[1] // area, 1)
        pilot = _filtered(noisy, pilot, _corners(noisy.shape, spacing), n_clusters)
        if coarse is not None:
            change = (coarse - _halved(pilot)).repeat(2, axis=0).repeat(2, axis=1)
            pilot[: len(change), : change.shape[1]] += gaussian_filter(change, 2.5, axes=(0, 1))
    return pilot


def _halved(tile: Floats) -> Floats:
    pairs = tile[:-1:2] + tile[1::2]
    return (pairs[:, :-1:2] + pairs[:, 1::2]) / 4


def _corners(shape: tuple[int, ...], spacing: int) -> Ints:
    """Where windows start in the flat tile: on a staggered lattice, and all along the edges."""
    height, width, channels = shape
    y, x = np.ogrid[: height - _SIDES[channels] + 1, : width - _SIDES[channels] + 1]
    is_taken = (x + spacing // 2 * y) % spacing == 0
    is_taken[[0, -1]] = is_taken[:, [0, -1]] = True
    return ((y * width + x) * channels)[is_taken]


def _filtered(noisy: Floats, pilot: Floats, corners: Ints, n_clusters: int) -> Floats:
    """The average of the shrunken windows, each weighted by how little noise it lets through."""
    totals, side = np.zeros((2, *noisy.shape), np.float32), _SIDES[noisy.shape[2]]
    for members in _clusters(_cut(pilot, corners, side), corners, n_clusters):
        windows = _cut(noisy, members, side)
        windows -= (mean := windows.mean(axis=0))
        if pilot is noisy:
            axes, coefficients, gains = _thresholded(windows)
        else:
            axes, coefficients, gains = _wiener(windows, _cut(pilot, members, side) - mean)
        coefficients *= gains
        fits = np.matmul(coefficients, axes.T, out=windows)
        fits += mean
        _add_windows(fits, 1 / (1 + np.einsum("ij,ij->i", gains, gains)), members, side, totals)
    return totals[0] / totals[1]


def _thresholded(windows: Floats) -> tuple[Floats, Floats, Floats]:
    """The axes of a cluster's centred windows, their coefficients, and a weight for each."""
    variances, axes = _principal_axes(windows)
    # The most variance that a sample of pure noise shows along any axis (Marchenko and Pastur).
    noise = (1 + (len(axes) / min(len(windows), _LEARNED_WINDOWS)) ** 0.5) ** 2
    limits = _THRESHOLD / np.sqrt(1 + _SIGNAL_DISCOUNT * np.maximum(variances - noise, 0))
    coefficients = windows @ axes
    return axes, coefficients, (np.abs(coefficients) > limits).astype(np.float32)


def _wiener(windows: Floats, guides: Floats) -> tuple[Floats, Floats, Floats]:
    variances, axes = _principal_axes(guides)
    is_used = variances > _LEAST_VARIANCE
    variances, axes = variances[is_used], axes.compress(is_used, axis=1)
    signal = np.square(guides @ axes) * np.float32(_OWN_SHARE)  # the variance that each one implies
    signal += np.float32(1 - _OWN_SHARE) * variances
    return axes, windows @ axes, np.divide(signal, signal + 1, out=signal)


def _principal_axes(windows: Floats) -> tuple[Floats, Floats]:
    """The variances in rising order, and the axes as columns."""
    sample = windows[:: max(len(windows) // _LEARNED_WINDOWS, 1)].astype(np.float64)
    variances, axes = np.linalg.eigh(sample.T @ sample / len(sample))
    return variances.astype(np.float32), axes.astype(np.float32)


def _clusters(windows: Floats, corners: Ints, n_clusters: int) -> Iterator[Ints]:
    """The corners of each group of windows that are alike, by k-means."""
    sample = windows[np.random.default_rng(0).integers(len(windows), size=n_clusters * _SAMPLE)]
    axes = _principal_axes(sample)[1][:, -_CLUSTER_AXES:]
    points = sample @ axes
    centres = points[:n_clusters]
    for _ in range(_STEPS):
        members = np.eye(n_clusters, dtype=np.float32)[vq(points, centres, check_finite=False)[0]]
        centres = members.T @ points / np.maximum(members.sum(axis=0), 1)[:, None]
    labels = vq(windows @ axes, centres, check_finite=False)[0]
    return (corners[labels == label] for label in np.flatnonzero(np.bincount(labels)))


def _cut(tile: Floats, corners: Ints, side: int) -> Floats:
    """The flat windows that start at `corners` in the flat tile."""
    windows = np.empty((len(corners), side * side * tile.shape[2]), np.float32)
    _copy_windows(tile, corners, side, windows)
    return windows


@kernel
def _copy_windows(tile: Floats, corners: Ints, side: int, windows: Floats) -> None:
    values, span, pitch = tile.ravel(), side * tile.shape[2], tile[0].size
    for i in range(len(corners)):
        for y in range(side):
            source, target = values[corners[i] + y * pitch :], windows[i, y * span :]
            for x in range(span):
                target[x] = source[x]


@kernel
def _add_windows(windows: Floats, trust: Floats, corners: Ints, side: int, totals: Floats) -> None:
    """Where each window was cut from, add trust * window to totals[0] and trust to totals[1]."""
    sums, weights = totals[0].ravel(), totals[1].ravel()
    span, pitch = side * totals.shape[3], totals[0, 0].size
    for i in range(len(corners)):
        for y in range(side):
            start, source = corners[i] + y * pitch, windows[i, y * span :]
            line_sums, line_weights = sums[start:], weights[start:]
            for x in range(span):
                line_sums[x] += trust[i] * source[x]
                line_weights[x] += trust[i]
