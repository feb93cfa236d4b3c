"""The tensor form, whose samples are matrices. The core checks and stores them as flat rows."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.checks import Batch
from streampca.core.record import Fields, Record
from streampca.core.sparse import is_sparse
from streampca.windowed.embedding.base import LinearForm
from streampca.windowed.embedding.fits import Shape


@dataclass(eq=False, repr=False)
class TensorForm(LinearForm):
    form = "tensor"
    n_components: int | tuple[int, int] = (2, 2)
    _: KW_ONLY
    shape: tuple[int, int] | None = None

    def learn_one(self, x: Any, y: Any = None) -> None:
        """Learn one sample: a matrix, or its cells as a flat row."""
        if not self._n_features:
            self._shape = self.shape or _matrix_shape(x)
        super().learn_one(x, y)

    def learn_many(self, X: Any, y: Any = None) -> None:
        """Learn samples in order: matrices, or flat rows. If one is bad, none is learned."""
        if not self._n_features:
            self._shape = self.shape or _batch_shape(X)
        super().learn_many(X, y)

    @property
    def mode_components_(self) -> tuple[Floats, Floats]:
        """U1' and U2'. A centred sample X gives the outputs U1' X U2."""
        fit = self._fit_with("mode_components_", "tensor")
        return self._published(fit.weights.T), self._published(fit.column_weights.T)

    def _record(self) -> Record:
        return super()._record() | {"sample_shape": self._shape and np.array(self._shape)}

    def _restore(self, saved: Fields) -> None:
        if saved.has("sample_shape"):
            height, width = saved.integers("sample_shape", (2,), 1).tolist()
            self._shape = height, width
            is_right = height * width == self._n_features and self.shape in (None, self._shape)
            saved.require(is_right, "sample_shape", "does not fit the rows")
        super()._restore(saved)

    def _as_row(self, x: Any) -> Floats:
        is_matrix = self.form == "tensor" and _matrix_shape(x)
        return super()._as_row(_flattened(x, self._sample_shape) if is_matrix else x)

    def _as_batch(self, X: Any) -> Batch:
        are_matrices = self.form == "tensor" and _batch_shape(X)
        return super()._as_batch(_FlatView(X, self._sample_shape) if are_matrices else X)

    def _reserve(self, n_features: int) -> None:
        if self._shape and n_features != (n_cells := self._shape[0] * self._shape[1]):
            raise ValueError(
                f"row 0 has {n_features} columns, but samples of shape {self._shape} have {n_cells}"
            )
        super()._reserve(n_features)


def _matrix_shape(sample: Any) -> Shape | None:
    """The shape of a sample that is a matrix; None for anything else."""
    if is_sparse(sample):  # a flat row
        return None
    shape: Any = getattr(sample, "shape", ())
    is_listed = isinstance(sample, list | tuple) and sample
    if is_listed and isinstance(sample[0], list | tuple | np.ndarray):
        shape = (len(sample), *np.shape(sample[0]))
    return (shape[0], shape[1]) if len(shape) == 2 else None


def _batch_shape(samples: Any) -> Shape | None:
    """The shape of the matrices in a batch; None if it holds flat rows."""
    if isinstance(samples, list | tuple):
        return _matrix_shape(samples[0]) if samples else None
    shape: Any = getattr(samples, "shape", ())
    return (shape[1], shape[2]) if len(shape) == 3 else None


def _flattened(sample: Any, shape: Shape, number: int = 0) -> Any:
    """A matrix's cells, row after row and unconverted, so that the core can name a bad one."""
    if (found := _matrix_shape(sample)) != shape:
        what = f"has shape {found}" if found else "is not a matrix"
        raise ValueError(f"row {number} {what}, but samples of shape {shape} are expected")
    if not isinstance(sample, list | tuple):
        return (sample if np.ma.isMaskedArray(sample) else np.asarray(sample)).reshape(-1)
    if any(np.shape(line) != shape[1:] for line in sample):
        raise ValueError(f"row {number} is ragged, but samples of shape {shape} are expected")
    return [cell for line in sample for cell in line]


class _FlatView:
    """A batch of matrices that flattens a slice when asked for it, so that none is copied whole."""

    def __init__(self, samples: Any, shape: Shape) -> None:
        self._samples, self._sample_shape = samples, shape
        self.shape = (len(samples), shape[0] * shape[1])

    def __getitem__(self, block: slice) -> list[Any]:
        numbered = enumerate(self._samples[block], block.start)
        return [_flattened(sample, self._sample_shape, number) for number, sample in numbered]
