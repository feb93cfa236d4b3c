"""Check the weights that users give to rows."""

from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.checks import LARGEST, as_row

_LIGHTEST = 1e-290  # dividing by less could overflow


def checked_row_weights(weights: Any, n_rows: int) -> Floats:
    """A new vector with a weight for each row, from a vector or a column."""
    cells = (
        np.array(weights, object) if isinstance(weights, list | tuple) else np.asanyarray(weights)
    )
    if cells.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"weights: their shape is {cells.shape}, but ({n_rows},) is expected: one for each row"
        )
    try:
        values = as_row(cells.reshape(-1))
    except TypeError:
        raise TypeError("weights: they must be real numbers") from None
    is_good = (values >= 0) & (values <= LARGEST["float64"])
    if not is_good.all():
        row = int(is_good.argmin())
        raise ValueError(
            f"weights: row {row}: {values[row]} is not between 0 and {LARGEST['float64']:g}"
        )
    return np.where(values < _LIGHTEST, 0.0, values)
