"""Samples that are matrices, turned into the flat rows that the core checks and stores."""

from typing import Any

import numpy as np

from streampca.core.sparse import is_sparse

Shape = tuple[int, int]


def matrix_shape(sample: Any) -> Shape | None:
    """The shape of a sample that is a matrix; None for anything else."""
    if is_sparse(sample):  # a flat row
        return None
    shape: Any = getattr(sample, "shape", ())
    if (
        isinstance(sample, list | tuple)
        and sample
        and isinstance(sample[0], list | tuple | np.ndarray)
    ):
        shape = (len(sample), *np.shape(sample[0]))
    return (shape[0], shape[1]) if len(shape) == 2 else None


def batch_shape(samples: Any) -> Shape | None:
    """The shape of the matrices in a batch; None if it holds flat rows."""
    if isinstance(samples, list | tuple):
        return matrix_shape(samples[0]) if samples else None
    shape: Any = getattr(samples, "shape", ())
    return (shape[1], shape[2]) if len(shape) == 3 else None


def flattened(sample: Any, shape: Shape, number: int = 0) -> Any:
    """A matrix's cells, row after row and unconverted, so that the core can name a bad one."""
    if (found := matrix_shape(sample)) != shape:
        what = f"has shape {found}" if found else "is not a matrix"
        raise ValueError(f"row {number} {what}, but samples of shape {shape} are expected")
    if not isinstance(sample, list | tuple):
        return (sample if np.ma.isMaskedArray(sample) else np.asarray(sample)).reshape(-1)
    if any(np.shape(line) != shape[1:] for line in sample):
        raise ValueError(f"row {number} is ragged, but samples of shape {shape} are expected")
    return [cell for line in sample for cell in line]


class FlatView:
    """A batch of matrices that flattens a slice when asked for it, so that none is copied whole."""

    def __init__(self, samples: Any, shape: Shape) -> None:
        self._samples, self._sample_shape = samples, shape
        self.shape = (len(samples), shape[0] * shape[1])

    def __getitem__(self, block: slice) -> list[Any]:
        numbered = enumerate(self._samples[block], block.start)
        return [flattened(sample, self._sample_shape, number) for number, sample in numbered]
