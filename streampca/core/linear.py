"""Models whose transform is a matrix applied to the centred row."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numba import float64
from numpy import ndarray

from streampca.core import options
from streampca.core.alignment import steady_rotation, steady_signs  # noqa: F401
from streampca.core.arrays import TINY, Floats
from streampca.core.checks import FLOAT64
from streampca.core.jit import ROW, ROWS, row_kernel
from streampca.core.model import Model
from streampca.core.record import Extent, Fields, Record
from streampca.core.state import State


@dataclass(eq=False)
class Projection(State):
    """A linear solution. Subclass it to publish more.

    Attributes:
        components: (k, d), as published.
        scale: (d,), as published.
        table: (1 + k, d): the mean, then the matrix that takes x - mean to the outputs. One array
            is quicker to pass to a kernel than two. `projection_table` makes it.
        rotation: (k, k), what steady outputs are the components' own outputs times; else None.
            The matrix includes it.
    """

    components: Floats
    scale: Floats
    table: Floats
    rotation: Floats | None = field(default=None, kw_only=True)

    @property
    def mean(self) -> Floats:
        return self.table[0]

    @property
    def matrix(self) -> Floats:
        return self.table[1:]

    def rotate(self, rotation: Floats | None) -> None:
        """Fold a rotation of the outputs into the matrix, where it costs a row nothing."""
        if rotation is not None:
            self.rotation, self.table[1:] = rotation, rotation.T.dot(self.matrix)

    def steady_outputs(self, outputs: Floats) -> Floats:
        """The published outputs, from those of the components."""
        return outputs if self.rotation is None else outputs @ self.rotation

    def ordered_outputs(self, outputs: Floats) -> Floats:
        """The outputs of the components, from the published ones."""
        return outputs if self.rotation is None else outputs @ self.rotation.T

    def record(self) -> Record:
        return {
            "components": self.components,
            "mean": self.mean,
            "scale": self.scale,
            "matrix": self.matrix,
            "rotation": self.rotation,
        }


def restored_projection(saved: Fields, n_components: Extent, width: Extent) -> Projection:
    """Undo `Projection.record`."""
    components = saved.floats("components", (n_components, width))
    k, d = components.shape
    table = projection_table(saved.floats("mean", (d,)), saved.floats("matrix", (k, d)))
    scale = saved.floats("scale", (d,), TINY)
    return Projection(components, scale, table, rotation=restored_rotation(saved, k))


def restored_rotation(saved: Fields, k: int) -> Floats | None:
    return saved.floats("rotation", (k, k)) if saved.has("rotation") else None


Linear = TypeVar("Linear", bound=Projection)


def projection_table(mean: Floats, matrix: Floats) -> Floats:
    table = np.empty((1 + len(matrix), len(mean)))
    table[0], table[1:] = mean, matrix
    return table


class LinearModel(Model[Linear]):
    """Publishes a `Projection`, and transforms a whole row in one kernel call."""

    # Set it to False where a whole row's outputs are not `matrix @ (x - mean)`.
    _is_one_product = True
    steady = False

    def __init__(self, *, steady: bool = False, **model_options: Any) -> None:
        super().__init__(**model_options)
        self.steady = options.flag("steady", steady)

    def transform_one(self, x: Any) -> Floats:
        """The outputs for one row."""
        if not (type(x) is ndarray and x.dtype is FLOAT64 and x.strides == (8,)):
            x = self._as_row(x)
        if self._is_one_product:
            table = self._current().table
            outputs = np.empty(len(table) - 1)
            if _project(x, table, self._largest, outputs):
                return outputs if self.dtype == "float64" else outputs.astype(self.dtype)
        return super().transform_one(x)

    @property
    def components_(self) -> Floats:
        """The axes, as rows: (n_components, n_features). One not yet determined is zero."""
        return self._published(self._current().components)

    @property
    def mean_(self) -> Floats:
        """What is subtracted from each feature: its mean, or zero without centring."""
        return self._current().mean.copy()

    @property
    def scale_(self) -> Floats:
        """What each feature is divided by: its standard deviation if standardised, else one."""
        return self._current().scale.copy()

    def _align(self, solution: Projection, previous: Projection | None, patterns: Floats) -> None:
        """If outputs are to be steady, rotate those of a new solution onto the previous ones.

        Row j of `patterns` is the deviation from the mean, in the data's units, that output j
        stands for. Comparing by these makes the rotation independent of the features' units.
        """
        if self.steady and previous is not None:
            solution.rotate(steady_rotation(patterns, previous.matrix))

    def _transform(self, solution: Linear, rows: Floats) -> Floats:
        return self._deviations(solution, rows) @ solution.matrix.T

    def _deviations(self, solution: Linear, rows: Floats) -> Floats:
        """rows - mean, with missing cells filled: by the mean, unless a model knows better."""
        deviations = rows - solution.mean
        deviations[np.isnan(deviations)] = 0.0
        return deviations


@row_kernel(ROW, ROWS, float64, ROW)
def _project(x: Floats, table: Floats, largest: float, outputs: Floats) -> bool:
    """outputs = matrix (x - mean). False if `x` is bad or has a missing cell."""
    if len(x) != table.shape[1]:
        return False
    n_good = 0
    for i in range(len(x)):
        n_good += abs(x[i]) <= largest
    for j in range(len(outputs)):
        total = 0.0
        for i in range(len(x)):
            total += table[1 + j, i] * (x[i] - table[0, i])
        outputs[j] = total
    return n_good == len(x)
