"""Check the weights that users give to cells."""

from typing import Any

import numpy as np

from streampca.core.checks import LARGEST, Batch


def checked_weights(weights: Any, n_rows: int, width: int) -> Batch:
    """`weights` as a batch of `n_rows` rows, with one column or `width`, and none negative."""
    shape = tuple(weights.shape) if hasattr(weights, "shape") else np.array(weights, object).shape
    if shape not in ((n_rows, width), (n_rows, 1)) and not (n_rows == 0 and shape == (0,)):
        raise ValueError(
            f"weights: their shape is {shape}, but ({n_rows}, {width}) is expected, "
            f"or ({n_rows}, 1) for one weight a row"
        )
    try:
        batch = Batch(weights)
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
