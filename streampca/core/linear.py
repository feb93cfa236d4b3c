"""Models whose transform is a matrix applied to the centred row, and their steady outputs."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy import empty, ndarray

from streampca.core import options, sparse
from streampca.core.arrays import TINY, Floats, padded
from streampca.core.checks import BLOCK_CELLS, FLOAT64, check_rows, read_only
from streampca.core.jit import LazyRowKernel, borrowed, kernel
from streampca.core.linalg import multiply, multiply_transposed, nearest_orthogonal, vector_rows
from streampca.core.model import Model
from streampca.core.record import Extent, Fields, Record

# A product repacks the matrix, which pays only over this many rows, if they fit in these cells.
_PRODUCT_ROWS, _PRODUCT_CELLS = 256, 16 * BLOCK_CELLS
# Up to so many steady outputs can be stepped in place, by kernels that do without BLAS.
STEPPED_OUTPUTS = 32
# Added to the diagonal of overlaps of size 1, it keeps a new output in its own place and sign.
_TIE_BREAK = 1e-10
_MOST_STEPS = 100  # enough to raise a singular value of that size to 1


@dataclass(eq=False)
class Projection:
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
            self.rotation = rotation
            if len(rotation) <= STEPPED_OUTPUTS:  # to the last bit as a quick step has done it
                multiply(rotation.T, self.matrix.copy(), self.matrix)
            else:
                self.table[1:] = rotation.T.dot(self.matrix)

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

    def __init__(self, *, steady: bool = False, **model_options: Any) -> None:
        super().__init__(**model_options)
        self.steady = options.flag("steady", steady)

    def transform_one(self, x: Any) -> Floats:
        if not (type(x) is ndarray and x.dtype is FLOAT64 and x.strides == (8,)):
            if self._is_one_product and sparse.is_sparse(x):
                block = sparse.checked_row(x, self.n_features_in_, self._largest)
                if not block.has_missing:
                    return self._transform_sparse(block)[0]
            x = self._as_row(x)
        if self._is_one_product:
            is_fresh = self._n_rows + self._n_waiting <= self._fresh_until  # saves a call a row
            solution = self._solution if is_fresh and self._solution else self._current()
            outputs = empty(len(solution.table) - 1)
            n_missing = _project.call(x, solution.table, self._largest, outputs)
            if n_missing > 0:
                self._project_gappy(solution, x, outputs)
            if n_missing >= 0:
                return outputs if self.dtype == "float64" else outputs.astype(self.dtype)
        return super().transform_one(x)

    def transform_many(self, X: Any) -> Floats:
        if not self._is_one_product:
            return super().transform_many(X)
        batch, width = self._as_batch(X), self.n_features_in_
        if sparse.is_sparse(X):
            block = sparse.checked_rows(batch.source, width, self._largest)
            if not block.has_missing:
                return self._transform_sparse(block)
        solution = self._current()
        matrix = solution.matrix.T
        # The fast single-precision product, unless a gain is beyond it.
        if self.dtype == "float32" and abs(matrix).max() < self._largest:
            matrix = matrix.astype(self.dtype)
        outputs = np.empty((batch.n_rows, matrix.shape[1]), self.dtype)
        deviations = np.empty((0, width), matrix.dtype)
        for start, rows in batch.blocks(True, min(_PRODUCT_ROWS, 1 + _PRODUCT_CELLS // width)):
            if len(deviations) != len(rows):
                deviations = np.empty((len(rows), width), matrix.dtype)
            out = outputs[start : start + len(rows)]
            if rows.shape[1] == width and _subtract(rows, solution.mean, self._largest, deviations):
                np.matmul(deviations, matrix, out=out)
            else:
                check_rows(rows, width, self._largest, start)
                out[:] = self._transform(solution, read_only(rows.astype(FLOAT64, copy=False)))
        return outputs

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

    def _transform_sparse(self, block: sparse.SparseBlock) -> Floats:
        solution = self._for_sparse_rows()
        if self._derived is None:
            table = vector_rows(1 + len(solution.mean), len(solution.matrix))
            sparse.fill_by_column(solution.mean, solution.matrix, table)
            self._derived = table
        outputs = sparse.project(block, self._derived, len(solution.components))
        return np.ascontiguousarray(outputs, self.dtype)

    def _for_sparse_rows(self) -> Linear:
        """The current solution, which may lack the latest columns if they have no weight yet."""
        return self._current()

    def _align(self, solution: Projection, previous: Projection | None, patterns: Floats) -> None:
        """If outputs are to be steady, rotate those of a new solution onto the previous ones.

        Row j of `patterns` is the deviation from the mean, in the data's units, that output j
        stands for. The rotation is the orthogonal matrix nearest to their old outputs
        (Procrustes), and so is independent of the features' units.
        """
        if not self.steady or previous is None:
            return
        if (k := len(patterns)) <= STEPPED_OUTPUTS and previous.matrix.shape == patterns.shape:
            patterns, solution.rotation = np.ascontiguousarray(patterns), np.empty((k, k))
            rotate_onto(patterns, previous.matrix, solution.matrix, solution.rotation)
            return
        with np.errstate(all="ignore"):
            overlaps, rotation = patterns.dot(padded(previous.matrix, patterns.shape).T), np.eye(k)
        if n := _prepare_overlaps(overlaps, patterns):
            rotation[:n, :n] = nearest_orthogonal(overlaps[:n, :n])
        solution.rotate(rotation)

    def _transform(self, solution: Linear, rows: Floats) -> Floats:
        return self._deviations(solution, rows) @ solution.matrix.T

    def _project_gappy(self, solution: Linear, x: Floats, outputs: Floats) -> Any:
        """Fill in the `outputs` for a row with missing cells."""
        _project.call(self._filled(solution, x), solution.table, np.inf, outputs)

    def _filled(self, solution: Linear, x: Floats) -> Floats:
        """A new row: `x` with its missing cells filled as `_deviations` fills them."""
        return self._deviations(solution, read_only(x[None]))[0] + solution.mean

    def _deviations(self, solution: Linear, rows: Floats) -> Floats:
        """rows - mean, with missing cells filled: by the mean, unless a model knows better."""
        deviations = rows - solution.mean
        deviations[np.isnan(deviations)] = 0.0
        return deviations


@kernel
def _subtract(rows: Floats, mean: Floats, largest: float, deviations: Floats) -> bool:
    """deviations = rows - mean, in double precision. False if a cell is bad or missing."""
    n_good = 0
    for t in range(len(rows)):
        for i in range(len(mean)):
            value = float(np.float64(rows[t, i]))
            n_good += abs(value) <= largest
            deviations[t, i] = value - mean[i]
    return n_good == rows.size


@LazyRowKernel
def _project(x: Floats, table: Floats, largest: float, outputs: Floats) -> int:
    """outputs = matrix (x - mean). Returns the number of missing cells, or -1 if `x` is bad."""
    if len(x) != table.shape[1]:
        return -1
    n_missing = n_beyond = 0
    for i in range(len(x)):
        n_missing += x[i] != x[i]
        n_beyond += abs(x[i]) > largest
    for j in range(len(outputs)):
        total = 0.0
        for i in range(len(x)):
            total += table[1 + j, i] * (x[i] - table[0, i])
        outputs[j] = total
    return -1 if n_beyond else n_missing


@kernel
def rotate_onto(patterns: Floats, previous: Floats, matrix: Floats, rotation: Floats) -> None:
    """Put the rotation of `LinearModel._align` in `rotation`, and fold it into `matrix`.

    Newton and Schulz's iteration R <- (3 I - R R') R / 2 finds the nearest orthogonal matrix. It
    takes three steps for a solution that has hardly moved, and a tenth of the time of an SVD.
    """
    k = len(patterns)
    patterns, previous = borrowed((patterns, previous))
    gram, nearer = np.empty((k, k)), np.empty((k, k))
    multiply_transposed(patterns, previous, nearer)
    n_used = _prepare_overlaps(nearer, patterns)
    for n_steps in range(_MOST_STEPS):
        error = bound = 0.0
        for a in range(k):
            for b in range(k):
                rotation[a, b] = nearer[a, b] if max(a, b) < n_used else a == b
        for a in range(k):
            row_sum = 0.0
            for b in range(k):
                total = 0.0
                for c in range(k):
                    total += rotation[a, c] * rotation[b, c]
                gram[a, b], row_sum = total, row_sum + abs(total)
                error = max(error, abs(total - (a == b)))
            bound = max(bound, row_sum)
        if error < 1e-14:
            break
        if n_steps == _MOST_STEPS - 2:  # exactly singular, so any rotation is as good
            n_used = 0
        # It diverges from 3 on. After one step no singular value passes 1, and shrinking again
        # would keep a tiny one from growing.
        shrink = 1 / np.sqrt(bound) if bound > 2 and n_steps == 0 else 1.0
        for a in range(k):
            for b in range(k):
                total = 0.0
                for c in range(k):
                    total += gram[a, c] * rotation[c, b]
                nearer[a, b] = shrink * (1.5 * rotation[a, b] - 0.5 * shrink * shrink * total)
    multiply(rotation.T, matrix.copy(), matrix)


@kernel
def _prepare_overlaps(overlaps: Floats, patterns: Floats) -> int:
    """Scale the overlaps and break their ties. Return how many leading outputs take part.

    Outputs that are undetermined in both solutions do not, and so stay exactly zero. None does if
    the overlaps are all zero, or have overflowed.
    """
    k, n_used, largest = len(overlaps), 0, 0.0
    for a in range(k):
        for i in range(patterns.shape[1]):
            if patterns[a, i] != 0:
                n_used = max(n_used, a + 1)
                break
        for b in range(k):
            if not np.isfinite(overlaps[a, b]):
                return 0
            if overlaps[a, b] != 0:
                n_used, largest = max(n_used, b + 1), max(largest, abs(overlaps[a, b]))
    if largest == 0:
        return 0
    for a in range(k):
        for b in range(k):
            overlaps[a, b] /= largest
        overlaps[a, a] += _TIE_BREAK
    return n_used
