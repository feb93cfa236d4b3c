"""Arrays with named fields, which keep a kernel's arguments few."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Table = NDArray[Any]
Entry = Any  # one element of a table. Writing to its fields writes to the table.
Flags = NDArray[np.bool_]


def fields(floats: str = "", integers: str = "", flags: str = "") -> np.dtype[Any]:
    kinds = ((floats, "f8"), (integers, "i8"), (flags, "?"))
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)
