"""Turn data frames into checked rows, matching columns by name."""

from typing import Any

import numpy as np
from river.utils import dataframe
from scipy import sparse

from streampca.adapters.river.rows import SPARSE, Features, Values, checked_number
from streampca.core.arrays import Floats


class Table:
    """A data frame's checked cells. Those of a sparse pandas frame stay sparse."""

    def __init__(self, X: Any, largest: float) -> None:
        self.frame = dataframe.into_frame(X)
        self.names = self.frame.columns
        self.cells = _sparse_cells(X)
        if self.cells is None:
            self.cells = _dense_cells(self.frame, largest)
        values = self.cells.data if sparse.issparse(self.cells) else self.cells
        if (values > largest).any() or (values < -largest).any():
            row, column = (int(places[0]) for places in (abs(self.cells) > largest).nonzero())
            checked_number(self.cells[row, column], largest, self.names[column], row)

    def __len__(self) -> int:
        return self.cells.shape[0]

    def samples(self, rows: slice) -> list[Values]:
        return [dict(zip(self.names, row, strict=True)) for row in self.dense(rows).tolist()]

    def dense(self, rows: slice) -> Floats:
        return self.cells[rows].toarray() if sparse.issparse(self.cells) else self.cells[rows]

    def is_encoded(self) -> bool:
        """Whether it is what an encoder writes: sparse, or mostly zeros and otherwise positive."""
        if sparse.issparse(self.cells):
            return True
        n_positive = int(np.count_nonzero(self.cells > 0))
        return (
            len(self) > 1 and 0 < n_positive <= SPARSE * self.cells.size and self.cells.min() == 0
        )

    def greatest(self) -> Values:
        """The largest value in each column. A 1 is an int if the column holds those."""
        tops = self.cells.max(axis=0)
        tops = np.ravel(tops.toarray() if sparse.issparse(tops) else tops).tolist()
        native = self.frame.to_native()
        if hasattr(native, "iloc"):
            are_whole = [kind.kind in "biu" for kind in native.dtypes]
        else:
            are_whole = [not kind.is_float() for kind in self.frame.schema.values()]
        each = zip(self.names, tops, are_whole, strict=True)
        return {name: 1 if is_whole and top == 1 else top for name, top, is_whole in each}


class TableRows:
    """A table with the model's columns, which the core slices into blocks of rows."""

    def __init__(self, table: Table, features: Features) -> None:
        self.table, columns = table, features.columns
        self._sources = [i for i, name in enumerate(table.names) if name in columns]
        self._targets = [columns[table.names[i]] for i in self._sources]
        self._fills = np.array(features.fills)
        self.shape = len(table), len(columns)

    def __getitem__(self, rows: slice) -> Floats:
        cells = self.table.dense(rows)
        block = np.tile(self._fills, (len(cells), 1))
        block[:, self._targets] = cells[:, self._sources]
        return block

    def as_sparse(self) -> Any:
        """All the rows, with zero for every feature that the table lacks."""
        cells = sparse.csr_array(self.table.cells)[:, self._sources]
        indices = np.array(self._targets, np.int64)[cells.indices]
        return sparse.csr_array((cells.data, indices, cells.indptr), shape=self.shape)


def _sparse_cells(X: Any) -> Any:
    """The matrix of a pandas frame whose columns all leave out zeros, as river's encoders' do."""
    kinds = set(X.dtypes) if hasattr(X, "iloc") else ()
    if kinds and all(k.kind in "biuf" and getattr(k, "fill_value", 1) == 0 for k in kinds):
        return sparse.csr_array(X.sparse.to_coo(), dtype=float)
    return None


def _dense_cells(frame: Any, largest: float) -> Floats:
    if all(kind.is_numeric() for kind in frame.schema.values()):
        return dataframe.to_numpy(frame).reshape(frame.shape)
    # Converting it whole would parse text, and make numbers of dates.
    return np.column_stack([_column(series, largest) for series in frame.iter_columns()])


def _column(series: Any, largest: float) -> Floats:
    values, name = series.to_numpy(), series.name
    if values.dtype.kind in "biuf":
        return values.astype(float)
    return np.array(
        [checked_number(v, largest, name, row) for row, v in enumerate(series.to_list())]
    )
