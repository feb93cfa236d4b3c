"""Array types, the memory limit, and making arrays."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core.errors import TooLargeError

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]

TINY = 5e-324  # the least float above zero
CACHE_LINE = 64  # bytes
_GIB = 2**30
_DEFAULT_LIMIT_GIB = 2.0


def reserve(n_values: float, what: str, way_out: str) -> None:
    """Refuse to hold `n_values` float64 numbers if they pass the memory limit."""
    limit = float(os.environ.get("STREAMPCA_MAX_GIB", _DEFAULT_LIMIT_GIB))
    needed = 8 * n_values / _GIB
    if needed > limit:
        raise TooLargeError(
            f"{what} would need {needed:,.3g} GiB of memory, and the limit is {limit:g} GiB: "
            f"{way_out}, or raise the limit with the environment variable STREAMPCA_MAX_GIB"
        )


def aligned_zeros(n_rows: int, width: int, dtype: Any = "float64") -> Floats:
    """Zeros that start on a cache line, so that vector loads and stores do not straddle two."""
    n_bytes = n_rows * width * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + n_bytes].view(dtype).reshape(n_rows, width)


def padded(array: NDArray[Any], shape: tuple[int, ...], fill: float = 0.0) -> NDArray[Any]:
    """A copy of `array` in the leading corner of `shape`, cut or filled out to fit."""
    result = np.full(shape, fill, array.dtype)
    corner = tuple(map(slice, map(min, array.shape, shape)))
    result[corner] = array[corner]
    return result
