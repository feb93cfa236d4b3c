"""A frame's foreground mask, in which a pixel's neighbours set the limit for its residual.

Residuals are measured in noise scales. Those of leaves, ripples or a shaking camera change sign
from pixel to pixel and are alike in all channels. An object's keep their sign, and shift the
colour. So the more the neighbours' mean residual shows of either, the less a pixel needs itself.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.tracking.robust.state import RowFit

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


def foreground(fit: RowFit, shape: tuple[int, ...]) -> np.ndarray:
    """The mask of a frame of shape (height, width, channels), from the tracker's fit of it."""
    height, width, channels = shape
    if not fit.typical_scale:  # nothing has changed yet
        return np.zeros((height, width), bool)
    levels = fit.mean[:: len(fit.mean) // 509 + 1]
    levels = np.sort(levels[~np.isnan(levels)])
    quartile_range = levels[3 * len(levels) // 4] - levels[len(levels) // 4] if len(levels) else 0
    least = min(_CONTRAST_SHARE * float(quartile_range), _MOST_RAISE * fit.typical_scale)

    sizes = np.empty((height, width), np.uint8)
    # The length of a tuple is known when a kernel is compiled, which lets its loops vectorise.
    each, side = (0,) * channels, (0,) * (_CELL if min(height, width) < _LARGE_FRAME else 2 * _CELL)
    # Two cells of margin on each side, for the blur.
    sums = np.zeros(
        (-(-height // len(side)) + 4, -(-width // len(side)) + 4, 2, channels), np.float32
    )
    noise = np.array([fit.tail, fit.ceiling, least, _UNIT / fit.widening], fit.mean.dtype)
    scores = np.append(fit.scores, [0, 0]).astype(fit.mean.dtype)
    _measure(fit.row, fit.mean, fit.scales, fit.basis, scores, noise, each, side, sizes, sums)
    flags, mask = np.zeros((height + 2, width + 2), np.uint8), np.empty((height, width), bool)
    _flag(sizes, sums, each, side, flags)
    _despeckle(flags, mask)
    return mask


@kernel
def _measure(
    row: np.ndarray,
    mean: Floats,
    scales: Floats,
    basis: Floats,
    scores: Floats,
    noise: Floats,
    each_channel: tuple[int, ...],
    side: tuple[int, ...],
    sizes: np.ndarray,
    sums: Floats,
) -> None:
    """sizes = each pixel's largest |z| over its channels, where z is a residual in noise scales.

    Each cell gets the sums of its clipped z, and of the z of its pixels that are within the limit.
    The rest are left out of the second, or their colour would draw a halo around them.
    """
    (height, width), real, k = sizes.shape, mean.dtype.type, len(basis)
    span, cell, most = width * len(each_channel), len(side), real(127)
    tail, ceiling, least, gain = noise[0], noise[1], noise[2], noise[3]
    further, z = np.zeros(span, real), np.empty(span, np.int8)
    columns = np.zeros((2, span + cell * len(each_channel)), np.int16)
    for y in range(height):
        start = y * span
        line, means, scale = row[start : start + span], mean[start:], scales[start:]
        # The first three axes are taken in the main loop, as in the tracker's own kernels.
        p, q, r = scores[0], scores[1], scores[2]
        a, b, c = basis[0, start:], basis[min(1, k - 1), start:], basis[min(2, k - 1), start:]
        for j in range(3, k):
            score, axis = scores[j], basis[j, start:]
            for i in range(span):
                further[i] = score * axis[i] + (further[i] if j > 3 else real(0))
        for i in range(span):
            rest = real(line[i]) - means[i] - p * a[i] - q * b[i] - r * c[i] - further[i]
            ratio = gain * rest / max(scale[i], tail * min(scale[i], ceiling), least)
            z[i] = np.int32(min(max(ratio, -most), most) if ratio == ratio else real(0))
        _largest(z, each_channel, sizes[y])
        if y % (cell // 2) == cell // 4:  # two lines of a cell are enough for the means
            _add_line(z, each_channel, sizes[y], columns[0], columns[1])
        if y % cell == cell - 1 or y == height - 1:
            _add_cells(columns, each_channel, side, sums[y // cell + 2, 2:-2])


# Unsigned indices spare the kernels below a test for negative ones, which would not vectorise.
@kernel
def _largest(z: np.ndarray, each_channel: tuple[int, ...], sizes: np.ndarray) -> None:
    channels = len(each_channel)
    for x in range(len(sizes)):
        size = np.uint8(0)
        for c in range(channels):
            size = max(size, np.uint8(abs(z[np.uint64(x * channels + c)])))
        sizes[x] = size


@kernel
def _add_line(
    z: np.ndarray,
    each_channel: tuple[int, ...],
    sizes: np.ndarray,
    clipped: np.ndarray,
    faint: np.ndarray,
) -> None:
    channels, most = len(each_channel), np.int8(_UNIT * _MOST_PULL)
    for i in range(len(z)):
        clipped[i] += min(max(z[i], np.int8(-most)), most)
    for x in range(len(sizes) if channels > 1 else 0):
        is_faint = sizes[x] <= np.uint8(_UNIT * _LIMIT)
        for c in range(channels):
            at = np.uint64(x * channels + c)
            faint[at] += np.int16(z[at]) * np.int16(is_faint)


@kernel
def _add_cells(
    columns: np.ndarray, each_channel: tuple[int, ...], side: tuple[int, ...], cells: Floats
) -> None:
    """Move the sums of a band's columns into its cells."""
    channels, cell = len(each_channel), len(side)
    for x in range(len(cells)):
        for kind in range(2):
            for c in range(channels):
                total = 0
                for i in range(cell):
                    total += columns[kind, np.uint64((x * cell + i) * channels + c)]
                cells[x, kind, c] = total
    columns[:] = 0


@kernel
def _flag(
    sizes: np.ndarray,
    sums: Floats,
    each_channel: tuple[int, ...],
    side: tuple[int, ...],
    flags: np.ndarray,
) -> None:
    """flags = size > limit - a offset - b tint, from the blurred means of the cells.

    The offset is the largest |mean| of a channel, and the tint is the range of the channels' means.
    """
    (height, width), channels, cell = sizes.shape, len(each_channel), len(side)
    bands, step = sums.reshape(len(sums), -1), 2 * channels
    down, means = np.empty_like(bands[0]), np.empty_like(bands[0, 4 * step :])
    tints, limits = means[channels:], np.empty(width + cell, np.int16)
    for y in range(height):
        if y % cell == 0:
            a, b, c, d, e = bands[y // cell : y // cell + 5]
            _blur(a, b, c, d, e, down)
            _blur(down, down[step:], down[2 * step :], down[3 * step :], down[4 * step :], means)
            for x in range(len(means) // step):
                offset, low, high = np.float32(0), np.float32(np.inf), np.float32(-np.inf)
                for channel in range(channels):
                    i = np.uint64(x * step + channel)
                    offset = max(offset, abs(means[i]))
                    low, high = min(low, tints[i]), max(high, tints[i])
                fall = (_PER_OFFSET * offset + _PER_TINT * (high - low)) / (2 * cell)
                for column in range(cell):
                    limits[np.uint64(x * cell + column)] = int(_UNIT * _LIMIT - fall)
        line, flagged = sizes[y], flags[y + 1, 1:]
        for x in range(width):
            flagged[x] = line[x] > limits[x]


@kernel
def _blur(a: Floats, b: Floats, c: Floats, d: Floats, e: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = (a[i] + e[i]) * np.float32(1 / 8) + (b[i] + c[i] + d[i]) * np.float32(1 / 4)


@kernel
def _despeckle(flags: np.ndarray, mask: np.ndarray) -> None:
    """A flagged pixel stays if two of its eight neighbours are flagged, and six add any other."""
    for y in range(len(mask)):
        above, line, below, out = flags[y], flags[y + 1], flags[y + 2], mask[y]
        for x in range(len(out)):
            count = 4 * line[x + 1] + line[x] + line[x + 2]
            for i in range(3):
                count += above[x + i] + below[x + i]
            out[x] = np.uint8(count) >= np.uint8(6)
