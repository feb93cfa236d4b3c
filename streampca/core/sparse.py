"""Rows that list only their non-zero cells."""

from typing import Any, NamedTuple

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import kernel, lanes_of, load, spread, store


class SparseRow(NamedTuple):
    """One row, far quicker to make than a scipy matrix. Cells that are not listed are zero.

    Attributes:
        indices: Column numbers, in any order. The values of a repeated one add up.
        values: One for each index. NaN is a missing cell.
        width: The number of columns.
    """

    indices: Any
    values: Any
    width: int


class SparseBlock(NamedTuple):
    """Checked rows in compressed form: row t has the cells from `starts[t]` to `starts[t + 1]`."""

    starts: Ints
    indices: Ints
    values: Floats
    width: int
    has_missing: bool

    @property
    def n_rows(self) -> int:
        return len(self.starts) - 1

    def dense(self) -> Floats:
        rows = np.zeros((self.n_rows, self.width))
        numbers = np.repeat(np.arange(self.n_rows), np.diff(self.starts))
        np.add.at(rows, (numbers, self.indices), self.values)
        return rows


def is_sparse(rows: Any) -> bool:
    return type(rows) is SparseRow or hasattr(rows, "tocsr")


def checked_row(x: Any, width: int, largest: float) -> SparseBlock:
    """A `SparseRow`, or a scipy vector or matrix of one row. A `width` of 0 allows any."""
    if type(x) is not SparseRow:
        if x.shape[:-1] not in ((), (1,)):
            raise not_one_row(x.shape)
        return checked_rows(x.reshape(1, -1), width, largest)
    indices, values = np.asarray(x.indices), np.asarray(x.values)
    if indices.ndim != 1 or indices.shape != values.shape:
        raise ValueError("a sparse row needs one value for each of its indices")
    if (indices.dtype.kind not in "iu" and len(indices)) or x.width != int(x.width):
        raise TypeError("a sparse row's indices and width must be whole numbers")
    return _checked(np.array([0, len(values)]), indices, values, int(x.width), width, largest)


def checked_rows(X: Any, width: int, largest: float) -> SparseBlock:
    """A two-dimensional scipy sparse matrix."""
    X = X.tocsr()
    starts, count = X.indptr.astype(np.int64), X.indptr[-1]
    is_sound = len(starts) == X.shape[0] + 1 and starts[0] == 0 and (np.diff(starts) >= 0).all()
    if not (is_sound and count <= min(len(X.indices), len(X.data))):
        raise ValueError("the sparse matrix is malformed: its indptr does not fit its cells")
    return _checked(starts, X.indices[:count], X.data[:count], X.shape[1], width, largest)


def _checked(
    starts: Ints, indices: Ints, values: np.ndarray, found: int, width: int, largest: float
) -> SparseBlock:
    if not 0 < found < 2**31 or width not in (0, found):
        raise ValueError(f"row 0 has {found} columns, but {width or 'some'} are expected")
    if values.dtype.kind not in "biuf":
        raise TypeError(f"sparse rows must hold real numbers, not {values.dtype}")
    indices = np.ascontiguousarray(indices, np.int32 if indices.dtype == np.int32 else np.int64)
    values = np.ascontiguousarray(values, np.float64)
    bad, has_missing = _first_bad_cell(indices, values, found, largest)
    if bad >= 0:
        place = f"row {np.searchsorted(starts, bad, 'right') - 1}, column {indices[bad]}"
        if not 0 <= indices[bad] < found:
            raise ValueError(f"{place}: there are only {found} columns")
        raise too_large(place, values[bad], largest)
    return SparseBlock(starts, indices, values, found, has_missing)


def not_one_row(shape: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"a row must be one-dimensional, but this has shape {shape}; "
        "the methods that end in _many take several rows"
    )


def too_large(place: str, value: float, largest: float) -> ValueError:
    return ValueError(
        f"{place}: {value} is too large; "
        f"values must be finite and within ±{largest:g} (use NaN for a missing value)"
    )


@kernel
def _first_bad_cell(indices: Ints, values: Floats, width: int, largest: float) -> tuple[int, bool]:
    """Its place or -1, and whether any cell before it is missing."""
    has_missing = False
    for p in range(len(values)):
        if abs(values[p]) > largest or not 0 <= indices[p] < width:
            return p, has_missing
        has_missing |= values[p] != values[p]
    return -1, has_missing


def project(block: SparseBlock, table: Floats, n_outputs: int) -> Floats:
    """For each row, table[0] + the sum of value x table[1 + index] over its cells.

    `table` is `vector_rows`. A column that it does not reach counts for nothing.
    """
    outputs = np.empty((block.n_rows, table.shape[1]))
    _project(block.starts, block.indices, block.values, table, outputs)
    return outputs[:, :n_outputs]


@kernel
def _project(starts: Ints, indices: Ints, values: Floats, table: Floats, outputs: Floats) -> None:
    """Four vectors of outputs at a time, so that each visit to the table reads adjacent lines."""
    lanes, width = lanes_of(table), table.shape[1]
    last = width - lanes
    for t in range(len(outputs)):
        for a in range(0, width, 4 * lanes):
            b, c, d = min(a + lanes, last), min(a + 2 * lanes, last), min(a + 3 * lanes, last)
            sum_a, sum_b = load(table, 0, a), load(table, 0, b)
            sum_c, sum_d = load(table, 0, c), load(table, 0, d)
            for p in range(starts[t], starts[t + 1]):
                i = 1 + indices[p]
                if i < len(table):
                    value = spread(values[p], table)
                    sum_a = sum_a + value * load(table, i, a)
                    if b > a:
                        sum_b = sum_b + value * load(table, i, b)
                        sum_c = sum_c + value * load(table, i, c)
                        sum_d = sum_d + value * load(table, i, d)
            store(outputs, t, b, sum_b)
            store(outputs, t, c, sum_c)
            store(outputs, t, d, sum_d)
            store(outputs, t, a, sum_a)  # last, since the others may stand in its place


@kernel
def fill_by_column(mean: Floats, matrix: Floats, table: Floats) -> None:
    """Make zeros the table for `project`: the outputs of a row of zeros, then matrix'."""
    # Sums go column by column, so that columns of zeros at the end change no digit.
    for i in range(len(mean)):
        for j in range(len(matrix)):
            table[1 + i, j] = matrix[j, i]
            table[0, j] -= matrix[j, i] * mean[i]


@kernel
def standard_squares(indices: Ints, values: Floats, table: Floats, scale: Floats) -> float:
    """The sum of ((value - mean) / scale)^2 over the cells, where table[0] is the mean."""
    squares = 0.0
    for p in range(len(values)):
        i = indices[p]
        squares += ((values[p] - table[0, i]) / scale[i] if i < len(scale) else values[p]) ** 2
    return squares
