"""The rows of a `.npy` file, a block at a time. A memory map would count against the process."""

import io
from collections.abc import Iterator

import numpy as np
from numpy.lib import format as npy

from streampca.streams.tables.base import Block, Table
from streampca.streams.tables.cells import class_name
from streampca.streams.tables.columns import Choice, choose
from streampca.streams.tables.text import TableError, check_width

MAGIC = npy.MAGIC_PREFIX


class _NpyRows:
    def __init__(self, stream: io.BufferedReader) -> None:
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
        if stream.seekable():
            self._start = stream.tell()
            size = stream.seek(0, io.SEEK_END) - stream.seek(self._start)
            if size < self.n_rows * self.width * self._dtype.itemsize:
                raise TableError(f"the file is too short for its array of shape {shape}")
        elif self._by_column:
            raise TableError("an array in Fortran order cannot come through a pipe; name its file")

    def blocks(self, step: int) -> Iterator[np.ndarray]:
        for first in range(0, self.n_rows, step):
            n_rows = min(step, self.n_rows - first)
            if self._by_column:
                yield np.column_stack([self._part(c, first, n_rows) for c in range(self.width)])
            else:
                yield self._read(n_rows * self.width).reshape(n_rows, self.width)

    def _part(self, column: int, first: int, n_rows: int) -> np.ndarray:
        self._stream.seek(self._start + (column * self.n_rows + first) * self._dtype.itemsize)
        return self._read(n_rows)

    def _read(self, n_values: int) -> np.ndarray:
        data = self._stream.read(n_values * self._dtype.itemsize)
        if len(data) < n_values * self._dtype.itemsize:
            raise TableError("the array ends before its last row")
        return np.frombuffer(data, self._dtype)


class ArrayTable(Table):
    def __init__(self, name: str, stream: io.BufferedReader, choice: Choice) -> None:
        self._rows = rows = _NpyRows(stream)
        names = [""] * rows.width
        super().__init__(name, names, choose(names, [["0"] * rows.width], lambda: iter(()), choice))

    def _blocks(self) -> Iterator[Block]:
        columns = self._columns
        for rows in self._rows.blocks(self._step):
            times = [" ".join(map(str, row)) for row in rows[:, columns.time].tolist()]
            labels = [] if columns.label is None else rows[:, columns.label].astype(str).tolist()
            values = rows[:, np.array(columns.numeric)].astype(np.float64, order="C")
            labels = list(map(class_name, labels))
            if "" in labels:
                raise TableError(f"row {self.n_rows + labels.index('') + 1} has no label")
            yield Block(values, times, labels)
