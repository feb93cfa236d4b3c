"""Split a fixed camera's frames into their background and whatever moves.

In a mask, a pixel's neighbours set the limit for its residual, which is measured in noise scales.
The residuals of leaves, ripples or a shaking camera change sign from pixel to pixel and are alike
in all channels. An object's keep their sign, and shift the colour. So the more the neighbours' mean
residual shows of either, the less a pixel needs itself.
"""

import numpy as np
from numpy.typing import ArrayLike

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.streams.pictures import with_channels
from streampca.tracking.robust import RobustTracker
from streampca.tracking.robust.scores import BLOCK, fit_block, noise_tail
from streampca.tracking.robust.state import State

_SHAPE = "frame_shape"  # in the tracker's metadata
_LIMIT = 7.0  # for a pixel whose neighbours show nothing
_MOST_PULL = 4.0  # of one residual on the mean
_PER_OFFSET, _PER_TINT = 1.5, 5.5  # how far the limit falls for each noise scale of the means
# Residuals are summed in square cells, and then over five by five cells. Large frames have cells of
# twice the side, since their objects are larger too.
_CELL, _LARGE_FRAME = 4, 400
# A clean camera's noise is far below its shadows and reflections. So a noise scale counts as at
# least a share of the scene's contrast, if that is within a few typical scales.
_CONTRAST_SHARE, _MOST_RAISE = 0.06, 3.0
_UNIT = 16  # a noise scale, in the whole numbers that the kernels work in


class BackgroundSubtractor:
    """A `RobustTracker` that knows its rows are frames, and so can use each pixel's neighbours.

    A frame is an array of shape (height, width) or (height, width, 3), on any scale. The first one
    sets the size, and decides between grey and colour. NaN is a missing pixel.

    Args:
        model: A new tracker with options of your own, or a saved one to go on from.

    Attributes:
        model: The tracker. It holds all that is learned, so `model.save` keeps the whole state.

    Examples:
        >>> import numpy as np
        >>> from streampca.vision import BackgroundSubtractor
        >>> frames = np.random.default_rng(0).normal(100, 2, (80, 30, 40))
        >>> frames[-1, 10:20, 10:20] = 200
        >>> camera = BackgroundSubtractor()
        >>> masks = [camera.apply(frame) for frame in frames]
        >>> int(masks[-1].sum())
        100
    """

    def __init__(self, model: RobustTracker | None = None) -> None:
        if not isinstance(model, RobustTracker | None):
            raise TypeError(f"a RobustTracker is needed, not a {type(model).__name__}")
        # float32 holds any pixel, and is several times as fast on 8-bit frames.
        self.model = RobustTracker(dtype="float32") if model is None else model

    def apply(self, frame: ArrayLike) -> np.ndarray:
        """Learn a frame, and return its mask."""
        pixels = self.conformed(frame)
        self.model.learn_one(pixels.ravel())
        self.model.metadata[_SHAPE] = list(pixels.shape[:2])
        return self.mask(pixels)

    def mask(self, frame: ArrayLike) -> np.ndarray:
        """True for each pixel of the foreground, in shape (height, width). Nothing is learned."""
        pixels = self.conformed(frame)
        row, state, scores, widenings = self.model.fit_row(pixels.ravel())
        return foreground(row.reshape(pixels.shape), state, scores[0], widenings[0])

    def background(self, frame: ArrayLike) -> np.ndarray:
        """The scene without its foreground, in this frame's light. Nothing is learned."""
        pixels = self.conformed(frame)
        shape = np.shape(frame) if pixels.size == np.size(frame) else pixels.shape
        # The copy lets go of the outlier part, which shares its memory.
        return self.model.decompose_one(pixels.ravel())[0].reshape(shape).copy()

    def conformed(self, frame: ArrayLike) -> np.ndarray:
        """The frame in the channels that the model learned, which are its last axis."""
        pixels = np.asanyarray(frame)
        if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)) or not pixels.size:
            raise ValueError(f"a frame has shape (height, width[, 3]), not {pixels.shape}")
        pixels = np.atleast_3d(pixels)
        height, width, channels = pixels.shape
        if n_features := getattr(self.model, "n_features_in_", 0):
            channels, extra = divmod(n_features, height * width)
            learned = self.model.metadata.get(_SHAPE, [height, width])
            if extra or channels not in (1, 3) or learned != [height, width]:
                raise ValueError(f"the model was not learned on frames of {width}x{height}")
        return with_channels(pixels, channels)


def foreground(pixels: np.ndarray, state: State, scores: Floats, widening: float) -> np.ndarray:
    """The mask of a frame of shape (height, width, channels), from the tracker's fit of it."""
    (height, width, channels), typical = pixels.shape, state.summary["typical_scale"].item()
    if not typical:  # nothing has changed yet
        return np.zeros((height, width), bool)
    levels = state.mean[:: len(state.mean) // 509 + 1]
    levels = np.sort(levels[~np.isnan(levels)])
    quartile_range = levels[3 * len(levels) // 4] - levels[len(levels) // 4] if len(levels) else 0
    least = min(_CONTRAST_SHARE * float(quartile_range), _MOST_RAISE * typical)
    noise = np.array([*noise_tail(state), least, _UNIT / widening], state.mean.dtype)

    cell = _CELL if min(height, width) < _LARGE_FRAME else 2 * _CELL
    down, across = -(-height // cell), -(-width // cell)
    sizes = np.empty((height, width), np.int8)
    sums = np.zeros((2, channels, down + 4, across + 4), np.float32)  # with a margin for the blur
    # The length of a tuple is known when a kernel is compiled, which lets its loops vectorise.
    _measure(pixels.ravel(), state, scores, noise, (0,) * channels, (0,) * cell, sizes, sums)
    _flag(sizes, sums, (0,) * cell, mask := np.empty((height, width), bool))
    return mask


@kernel
def _measure(
    row: np.ndarray,
    state: State,
    scores: Floats,
    noise: Floats,
    each_channel: tuple[int, ...],
    side: tuple[int, ...],
    sizes: np.ndarray,
    sums: np.ndarray,
) -> None:
    """sizes = each pixel's largest |z| over its channels, where z is a residual in noise scales.

    Each cell gets the sums of its clipped z, and of the z of its pixels that are within the limit.
    The rest are left out of the second, or their colour would draw a halo around them.
    """
    (height, width), channels, cell = sizes.shape, len(each_channel), len(side)
    real, span, (factor, ceiling, least, gain) = state.mean.dtype.type, width * channels, noise
    fit, z, most = np.empty(BLOCK, real), np.empty(span, np.int8), np.int8(_UNIT * _MOST_PULL)
    columns, top = np.zeros((2, span + cell * channels), np.int16), real(127)
    for y in range(height):
        for start in range(y * span, (y + 1) * span, BLOCK):
            line, mean, scale = row[start:], state.mean[start:], state.scales[start:]
            fit_block(state.basis, scores, start, fit)
            part = z[start - y * span :][:BLOCK]
            for i in range(len(part)):
                rest = real(line[i]) - mean[i] - fit[i]
                ratio = gain * rest / max(scale[i], factor * min(scale[i], ceiling), least)
                part[i] = np.int32(min(max(ratio, -top), top) if ratio == ratio else real(0))
        # Unsigned indices spare these loops a test for negative ones, which would not vectorise.
        for x in range(width):
            size = np.uint8(0)
            for c in range(channels):
                size = max(size, np.uint8(abs(z[np.uint64(x * channels + c)])))
            sizes[y, x] = size
        if y % (cell // 2) == cell // 4:  # two lines of a cell are enough for the means
            for i in range(span):
                columns[0, i] += min(max(z[i], np.int8(-most)), most)
            for x in range(width if channels > 1 else 0):
                is_faint = np.int16(sizes[y, x] <= np.int8(_UNIT * _LIMIT))
                for c in range(channels):
                    at = np.uint64(x * channels + c)
                    columns[1, at] += np.int16(z[at]) * is_faint
        if y % cell == cell - 1 or y == height - 1:
            for kind, c in np.ndindex(2, channels):
                for x in range(sums.shape[3] - 4):
                    total = 0
                    for i in range(cell):
                        total += columns[kind, np.uint64((x * cell + i) * channels + c)]
                    sums[kind, c, y // cell + 2, x + 2] = total
            columns.fill(0)


@kernel
def _blurred(values: Floats, step: int) -> Floats:
    """The weighted mean of each value and the next four that are `step` apart."""
    b, c, d, e = values[step:], values[2 * step :], values[3 * step :], values[4 * step :]
    a, means = values, np.zeros_like(values)
    for i in range(len(e)):
        means[i] = (a[i] + e[i]) * np.float32(1 / 8) + (b[i] + c[i] + d[i]) * np.float32(1 / 4)
    return means


@kernel
def _flag(sizes: np.ndarray, sums: Floats, side: tuple[int, ...], mask: np.ndarray) -> None:
    """A pixel over its limit stays if two of its eight neighbours are too; six add any other.

    The limit falls with the largest |mean| of a channel, and with the range of the channels' means.
    """
    (height, width), cell = sizes.shape, len(side)
    means = _blurred(_blurred(sums.ravel(), 1), sums.shape[3]).reshape(sums.shape)
    flags, limits = np.zeros((height + 2, width + 2), np.uint8), np.empty(width + cell, np.int16)
    for y in range(height):
        for x in range(sums.shape[3] - 4 if y % cell == 0 else 0):
            offset, low, high = np.float32(0), np.float32(np.inf), np.float32(-np.inf)
            for c in range(sums.shape[1]):
                mean, tint = means[0, c, y // cell, x], means[1, c, y // cell, x]
                offset, low, high = max(offset, abs(mean)), min(low, tint), max(high, tint)
            fall = (_PER_OFFSET * offset + _PER_TINT * (high - low)) / (2 * cell)
            for i in range(cell):
                limits[np.uint64(x * cell + i)] = int(_UNIT * _LIMIT - fall)
        for x in range(width):
            flags[y + 1, x + 1] = sizes[y, x] > limits[x]
    for y in range(len(mask)):
        above, line, below, out = flags[y], flags[y + 1], flags[y + 2], mask[y]
        for x in range(len(out)):
            count = 4 * line[x + 1] + line[x] + line[x + 2]
            for i in range(3):
                count += above[x + i] + below[x + i]
            out[x] = np.uint8(count) >= np.uint8(6)
