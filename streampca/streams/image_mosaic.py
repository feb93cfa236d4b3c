"""Components drawn as a grid of small images."""

import math
from collections.abc import Sequence

import numpy as np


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
