"""Check the weights that users give to cells."""

from typing import Any

import numpy as np

from streampca.core.arrays import Ints
from streampca.core.checks import LARGEST, Batch


def checked_weights(weights: Any, rows: Batch, order: Ints | None) -> Batch:
    """One weight for each of the `rows`, or for each cell, taken in this `order` of columns."""
    n_rows, width = rows.n_rows, rows.width
    shape = tuple(weights.shape) if hasattr(weights, "shape") else np.array(weights, object).shape
    if shape not in ((n_rows, width), (n_rows, 1), (n_rows,)):
        raise ValueError(
            f"weights: their shape is {shape}, but ({n_rows}, {width}) is expected, "
            f"or ({n_rows},) for one weight a row"
        )
    if len(shape) == 1:
        weights = np.asanyarray(weights)[:, None]
    try:
        batch = Batch(weights, order if shape[1:] == (width,) else None)
        for start, block in batch.blocks():
            is_good = (block >= 0) & (block <= LARGEST["float64"])
            if not is_good.all():
                row, column = np.argwhere(~is_good)[0]
                raise ValueError(
                    f"row {start + row}, column {column}: {block[row, column]} is not between 0 "
                    f"and {LARGEST['float64']:g}"
                )
    except (TypeError, ValueError) as error:
        raise type(error)(f"weights: {error}") from None
    return batch
