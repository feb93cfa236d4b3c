"""Models whose transform is a matrix applied to the centred row."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numba import float64
from numpy import ndarray

from streampca.core.arrays import TINY, Floats
from streampca.core.checks import FLOAT64
from streampca.core.jit import ROW, ROWS, kernel, row_kernel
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
    """

    components: Floats
    scale: Floats
    table: Floats

    @property
    def mean(self) -> Floats:
        return self.table[0]

    @property
    def matrix(self) -> Floats:
        return self.table[1:]

    def record(self) -> Record:
        return {
            "components": self.components,
            "mean": self.mean,
            "scale": self.scale,
            "matrix": self.matrix,
        }


def restored_projection(saved: Fields, n_components: Extent, width: Extent) -> Projection:
    """Undo `Projection.record`."""
    components = saved.floats("components", (n_components, width))
    k, d = components.shape
    table = projection_table(saved.floats("mean", (d,)), saved.floats("matrix", (k, d)))
    return Projection(components, saved.floats("scale", (d,), TINY), table)


Linear = TypeVar("Linear", bound=Projection)


def projection_table(mean: Floats, matrix: Floats) -> Floats:
    table = np.empty((1 + len(matrix), len(mean)))
    table[0], table[1:] = mean, matrix
    return table


@kernel
def steady_signs(axes: Floats, previous: Floats) -> Floats:
    """For each row of `axes`, the sign that makes it agree with the same row of `previous`.

    An axis with nothing to agree with gets its largest entry positive, as in scikit-learn.
    `previous` may have fewer rows or columns.
    """
    signs = np.ones(len(axes))
    for j in range(len(axes)):
        agreement = 0.0
        if j < len(previous):
            for i in range(min(axes.shape[1], previous.shape[1])):
                agreement += axes[j, i] * previous[j, i]
        if agreement == 0:
            for i in range(axes.shape[1]):
                if abs(axes[j, i]) > abs(agreement):
                    agreement = axes[j, i]
        if agreement < 0:
            signs[j] = -1.0
    return signs


class LinearModel(Model[Linear]):
    """Publishes a `Projection`, and transforms a whole row in one kernel call."""

    # Set it to False where a whole row's outputs are not `matrix @ (x - mean)`.
    _is_one_product = True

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
