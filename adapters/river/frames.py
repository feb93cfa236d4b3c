"""Turn data frames into checked rows, matching columns by name."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
from river.utils import dataframe
from scipy import sparse

from streampca.adapters.river.absent_keys import SPARSE, Values
from streampca.adapters.river.rows import Features, checked_number
from streampca.core.arrays import Floats


class Table:
    """A data frame's checked cells. Iterating gives its columns' names, as a sample does."""

    def __init__(self, X: Any, largest: float) -> None:
        self.frame = dataframe.into_frame(X)
        self.names, self.n_rows = self.frame.columns, len(self.frame)
        self.cells = _cells(self.frame, largest)
        values = self.cells.data if sparse.issparse(self.cells) else self.cells
        if (values > largest).any() or (values < -largest).any():
            row, column = (int(places[0]) for places in (abs(self.cells) > largest).nonzero())
            checked_number(self.cells[row, column], largest, self.names[column], row)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.names)

    def samples(self, most: int) -> list[Values]:
        return [dict(zip(self, row, strict=True)) for row in self.dense(slice(most)).tolist()]

    def dense(self, rows: slice) -> Floats:
        return self.cells[rows].toarray() if sparse.issparse(self.cells) else self.cells[rows]

    def is_encoded(self) -> bool:
        """Whether it is what an encoder writes: sparse, or mostly zeros and otherwise positive."""
        if sparse.issparse(self.cells):
            return True
        is_mostly_zero = 0 < int((self.cells > 0).sum()) <= SPARSE * self.cells.size
        return self.n_rows > 1 and is_mostly_zero and self.cells.min() == 0

    def greatest(self) -> Values:
        """The largest value in each column. A 1 is an int unless the column holds floats."""
        tops = self.cells.max(axis=0)
        tops = np.ravel(tops.toarray() if sparse.issparse(tops) else tops).tolist()
        each = zip(self.frame.schema.items(), tops, strict=True)
        return {name: 1 if top == 1 and not kind.is_float() else top for (name, kind), top in each}

    def rows(self, features: Features) -> Any:
        """The rows with the model's columns."""
        rows = _Rows(self, features)
        return rows.as_sparse() if features.is_sparse else rows


class _Rows:
    """The core slices these into blocks, so a wide model never needs all its rows at once."""

    def __init__(self, table: Table, features: Features) -> None:
        self._table, columns = table, features.columns
        self._sources = [i for i, name in enumerate(table) if name in columns]
        self._targets = [columns[table.names[i]] for i in self._sources]
        self._fills = np.array(features.fills)
        self.shape = table.n_rows, len(columns)

    def __getitem__(self, rows: slice) -> Floats:
        cells = self._table.dense(rows)
        block = np.tile(self._fills, (len(cells), 1))
        block[:, self._targets] = cells[:, self._sources]
        return block

    def as_sparse(self) -> Any:
        cells = sparse.csr_array(self._table.cells)[:, self._sources]
        indices = np.array(self._targets, np.int64)[cells.indices]
        return sparse.csr_array((cells.data, indices, cells.indptr), shape=self.shape)


def _cells(frame: Any, largest: float) -> Any:
    """A pandas frame whose columns all leave out zeros, as river's encoders' do, stays sparse."""
    kinds = set(native.dtypes) if hasattr(native := frame.to_native(), "iloc") else ()
    if kinds and all(k.kind in "biuf" and getattr(k, "fill_value", 1) == 0 for k in kinds):
        return sparse.csr_array(native.sparse.to_coo(), dtype=float)
    if all(kind.is_numeric() for kind in frame.schema.values()):
        return dataframe.to_numpy(frame).reshape(frame.shape)
    # Converting it whole would parse text, and make numbers of dates.
    return np.column_stack([_column(series, largest) for series in frame.iter_columns()])


def _column(series: Any, largest: float) -> Any:
    if (values := series.to_numpy()).dtype.kind in "biuf":
        return values.astype(float)
    cells = enumerate(series.to_list())
    return [float(checked_number(value, largest, series.name, row)) for row, value in cells]
