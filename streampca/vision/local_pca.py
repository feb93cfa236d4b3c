"""Remove white noise of unit variance from a tile, by a PCA for each cluster of its windows.

A first pass keeps the coefficients that stand out of the noise. Its result is the pilot of a second
pass: it decides the clusters, their axes, and a Wiener weight for each noisy coefficient.

References:
    L. Zhang, W. Dong, D. Zhang and G. Shi, "Two-stage image denoising by principal component
    analysis with local pixel grouping", Pattern Recognition 43(4), 2010.
"""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import gaussian_filter

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel

SIDES = {1: 8, 3: 5}  # of a window, by the number of channels
_THRESHOLD = 2.7  # noise deviations, along an axis that holds nothing but noise
_SIGNAL_DISCOUNT = 0.03  # the threshold's square is divided by 1 + this times the axis's signal
_OWN_SHARE = 0.7  # of a coefficient's expected size comes from its pilot, not from its cluster
_LEAST_VARIANCE = 0.005  # an axis of the pilot with less would get no weight, so it is left out
_LEARNED_WINDOWS = 1500  # are enough for a cluster's axes
# k-means takes this many steps on a sample of each cluster, along the windows' leading axes.
_STEPS, _SAMPLE, _CLUSTER_AXES = 4, 150, 12


def denoised_tile(noisy: Floats, n_scales: int = 2) -> Floats:
    """`noisy` is float32, of shape (height, width, channels).

    Noise that is smoother than a window is wide cannot be told from the picture. So the lowest
    frequencies are taken from the tile at half its size, where windows reach twice as far.
    """
    side = SIDES[noisy.shape[2]]
    coarse = None
    if n_scales > 1 and min(noisy.shape[:2]) >= 4 * side:
        coarse = denoised_tile(2 * _halved(noisy), n_scales - 1) / 2  # halving halves the noise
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
    y, x = np.ogrid[: height - SIDES[channels] + 1, : width - SIDES[channels] + 1]
    is_taken = (x + spacing // 2 * y) % spacing == 0
    is_taken[[0, -1]] = is_taken[:, [0, -1]] = True
    return ((y * width + x) * channels)[is_taken]


def _filtered(noisy: Floats, pilot: Floats, corners: Ints, n_clusters: int) -> Floats:
    """The average of the shrunken windows, each weighted by how little noise it lets through."""
    totals, side = np.zeros((2, *noisy.shape), np.float32), SIDES[noisy.shape[2]]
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
        members = np.eye(n_clusters, dtype=np.float32)[_nearest(points, centres)]
        centres = members.T @ points / np.maximum(members.sum(axis=0), 1)[:, None]
    labels = _nearest(windows @ axes, centres)
    return (corners[labels == label] for label in np.flatnonzero(np.bincount(labels)))


def _nearest(points: Floats, centres: Floats) -> Ints:
    closeness = points @ centres.T
    closeness -= np.square(centres).sum(axis=1) / 2
    return closeness.argmax(axis=1)


@kernel
def _cut(tile: Floats, corners: Ints, side: int) -> Floats:
    """The flat windows that start at `corners` in the flat tile."""
    values, span, pitch = tile.ravel(), side * tile.shape[2], tile[0].size
    windows = np.empty((len(corners), side * span), np.float32)
    for i in range(len(corners)):
        for y in range(side):
            source, target = values[corners[i] + y * pitch :], windows[i, y * span :]
            for x in range(span):
                target[x] = source[x]
    return windows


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
