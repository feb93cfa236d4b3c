"""Arrays laid out for the vectors of `streampca.core.jit`."""

from typing import Any

import numpy as np

from streampca.core.arrays import Floats, aligned_zeros
from streampca.core.jit import VECTOR_BYTES, kernel


def vector_rows(n_rows: int, width: int, dtype: Any = "float64") -> Floats:
    """Zeros, with each row aligned and padded to a whole number of vectors."""
    lanes = VECTOR_BYTES // np.dtype(dtype).itemsize
    n_vectors = -(-width // lanes)
    # Rows a multiple of 2 kB apart would all compete for the same few cache lines.
    return aligned_zeros(n_rows, lanes * (n_vectors + (n_vectors % 32 == 0)), dtype)


def as_vector_rows(array: Floats, n_rows: int, width: int) -> Floats:
    """`array` in the leading corner of new `vector_rows`."""
    result = vector_rows(n_rows, width, array.dtype)
    corner = array[:, :width]
    result[: len(array), : corner.shape[1]] = corner
    return result


@kernel
def aligned_rows(n_rows: int, width: int, like: Floats) -> Floats:
    """An empty array of `like`'s type that starts on a cache line, for use inside a kernel."""
    memory = np.empty(n_rows * width + VECTOR_BYTES // like.itemsize, like.dtype)
    start = -np.int64(memory.ctypes.data) % VECTOR_BYTES // like.itemsize
    return memory[start : start + n_rows * width].reshape(n_rows, width)
