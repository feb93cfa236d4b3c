"""The rows of a `.npy` file, a block at a time. A memory map would count against the process."""

import io
from collections.abc import Iterator

import numpy as np
from numpy.lib import format as npy

from streampca.core.checks import BLOCK_CELLS
from streampca.streams.tables.formats.source import Chunk, Source
from streampca.streams.tables.guesses import Dialect
from streampca.streams.tables.text import TableError, check_width

MAGIC = npy.MAGIC_PREFIX


class Array(Source):
    has_types = True

    def __init__(self, name: str, stream: io.BufferedReader, can_seek: bool, is_file: bool) -> None:
        self.dialect, self.is_file = Dialect(name, "NumPy array"), is_file
        try:
            is_old = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
            shape, self._by_column, self._dtype = read_header(stream)
        except Exception as error:  # numpy's parser raises many kinds on stray bytes
            raise TableError(f"the .npy header is damaged: {error}") from None
        if len(shape) not in (1, 2) or min(shape) < 1 or self._dtype.kind not in "biuf":
            raise TableError(
                f"the array must hold rows of real numbers, not {self._dtype} of shape {shape}"
            )
        self.n_rows, self.width = (*shape, 1)[:2]
        check_width(self.width)
        self._stream = stream
        self.names, self.head = [""] * self.width, [["0.5"] * self.width]
        if can_seek:
            self._start = stream.tell()
            size = stream.seek(0, io.SEEK_END) - stream.seek(self._start)
            if size < self.n_rows * self.width * self._dtype.itemsize:
                raise TableError(f"the file is too short for its array of shape {shape}")
        elif self._by_column:
            raise TableError("an array in Fortran order cannot come through a pipe; name its file")

    def chunks(self) -> Iterator[Chunk]:
        step = max(1, BLOCK_CELLS // self.width)
        for first in range(0, self.n_rows, step):
            n_rows = min(step, self.n_rows - first)
            if self._by_column:
                columns = np.array([self._part(c, first, n_rows) for c in range(self.width)])
            else:
                columns = self._read(n_rows * self.width).reshape(n_rows, self.width).T
            yield Chunk(range(first + 1, first + 1 + n_rows), list(columns.astype(np.float64)))

    def _part(self, column: int, first: int, n_rows: int) -> np.ndarray:
        self._stream.seek(self._start + (column * self.n_rows + first) * self._dtype.itemsize)
        return self._read(n_rows)

    def _read(self, n_values: int) -> np.ndarray:
        data = self._stream.read(n_values * self._dtype.itemsize)
        if len(data) < n_values * self._dtype.itemsize:
            raise TableError("the array ends before its last row")
        return np.frombuffer(data, self._dtype)
