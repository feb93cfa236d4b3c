"""Arrays with named fields, for kernels and files. The names are part of the file format."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core.record import Extent, Fields, Record

Table = NDArray[Any]
Entry = Any  # one element of a table. Writing to its fields writes to the table.


def fields(floats: str = "", integers: str = "", flags: str = "") -> np.dtype[Any]:
    kinds = ((floats, "f8"), (integers, "i8"), (flags, "?"))
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


def table_record(table: Table) -> Record:
    return {name: table[name] for name in table.dtype.names or ()}


def restored_table(saved: Fields, dtype: np.dtype[Any], shape: tuple[Extent, ...]) -> Table:
    """Undo `table_record`. Whole numbers are at least 0: the caller checks those that index."""
    table = None
    for name in dtype.names or ():
        kind, whole_shape = dtype[name].base.kind, (*shape, *dtype[name].shape)
        read: Any = {"f": saved.floats, "i": saved.integers, "b": saved.flags}[kind]
        column = read(name, whole_shape)
        if table is None:
            shape = column.shape[: len(shape)]
            table = np.zeros(shape, dtype)
        table[name] = column
    assert table is not None
    return table
