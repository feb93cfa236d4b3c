"""The PCA family: orthonormal components, their variances, and all that follows from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.core import options
from streampca.core.alignment import rotate_onto, steady_signs
from streampca.core.arrays import TINY, Floats
from streampca.core.checks import Batch, as_row, check_rows, read_only
from streampca.core.jit import LazyRowKernel, kernel
from streampca.core.linalg import add_scaled, dot
from streampca.core.linear import LinearModel, Projection, restored_rotation
from streampca.core.missing import fill_missing
from streampca.core.record import Extent, Fields, Record

# A variance this far below the most that its features could give is rounding error.
NEGLIGIBLE = 1e-14
_NO_AXES, _NOT_WANTED = np.empty((0, 0)), np.empty(0)


@dataclass(eq=False)
class Subspace(Projection):
    """Orthonormal components of (x - mean) / scale.

    Attributes:
        variances: (k,), largest first.
        total: The variance of all features together.
        gains: (k,), what each score is multiplied by on its way out.
    """

    variances: Floats
    total: float
    gains: Floats

    @property
    def noise(self) -> float:
        """The mean variance of a direction outside the subspace."""
        return _noise(self.variances, self.total, len(self.scale))


class SubspaceModel(LinearModel[Subspace]):
    """Whitening, reconstruction and distances, for any model that can call `_publish`."""

    _negligible = NEGLIGIBLE  # a model that learns in float32 has coarser rounding
    _counts_rows_by_size = False  # whether a wild row moves the solution, and so makes it stale

    def __init__(self, *, whiten: bool | str = False, **model_options: Any) -> None:
        super().__init__(**model_options)
        self.whiten = options.choice("whiten", whiten, (False, True, "zca"))
        if self.whiten == "zca":
            self._is_one_product = False

    @property
    def explained_variance_(self) -> Floats:
        """The variance along each component, largest first."""
        return self._published(self._current().variances)

    @property
    def explained_variance_ratio_(self) -> Floats:
        """Each component's share of the variance of all features."""
        solution = self._current()
        return self._published(solution.variances / (solution.total or 1.0))

    def inverse_transform_one(self, outputs: Any) -> Floats:
        """The row in the subspace that has these outputs."""
        solution, block = self._current(), read_only(as_row(outputs)[None])
        check_rows(block, self._n_outputs(solution), self._largest)
        return self._reconstruct(solution, block)[0].astype(self.dtype, copy=False)

    def inverse_transform_many(self, outputs: Any) -> Floats:
        """The rows in the subspace that have these outputs."""
        width = self._n_outputs(self._current())
        return self._map_blocks(self._reconstruct, Batch(outputs), width, self.dtype)

    def t2_one(self, x: Any) -> float:
        """Hotelling's T²: the squared distance from the mean inside the subspace, in variances."""
        return self._distances(x)[0] if self._is_one_product else float(self._read_one(self._t2, x))

    def t2_many(self, X: Any) -> Floats:
        """Hotelling's T² for each row."""
        return self._read_many(self._t2, X)

    def spe_one(self, x: Any) -> float:
        """The squared reconstruction error of the observed cells, after dividing by `scale_`."""
        if self._is_one_product:
            return self._distances(x)[1]
        return float(self._read_one(self._spe, x))

    def spe_many(self, X: Any) -> Floats:
        """The squared reconstruction error for each row."""
        return self._read_many(self._spe, X)

    def _n_outputs(self, solution: Subspace) -> int:
        return solution.components.shape[self.whiten == "zca"]

    def _distances(self, x: Any) -> tuple[float, float]:
        return self._fit_one(self._current(), self._checked_row(x), _NOT_WANTED)

    def _filled(self, solution: Subspace, x: Floats) -> Floats:
        self._fit_one(solution, x, filled := np.empty(len(x)))
        return filled

    def _fit_one(self, solution: Subspace, x: Floats, filled: Floats) -> tuple[float, float]:
        return _fit_row.call(
            x, solution.table, solution.scale, solution.components, solution.variances,
            solution.total, np.empty((2, len(x))), filled,
        )  # fmt: skip

    def _measure(self, solution: Subspace, gauge: Floats) -> None:
        if self._counts_rows_by_size:
            _measure.call(
                solution.table, solution.scale, solution.components, solution.variances,
                solution.total, gauge,
            )  # fmt: skip

    def _republish(
        self, solution: Subspace, axes: Floats, variances: Floats, features: Floats
    ) -> None:
        """As `_publish`, but in place and in one kernel call, for a quick step.

        The rows of `features` are the mean, the scale and the `feature_variances`.
        """
        if self.steady and self.whiten != "zca" and solution.rotation is None:
            solution.rotation = np.eye(len(solution.components))
        solution.__dict__.pop("by_column", None)
        solution.total = _republish(
            axes, variances, features, self._negligible, bool(self.whiten), solution.components,
            solution.variances, solution.gains, solution.scale, solution.table, solution.rotation,
        )  # fmt: skip

    def _publish(
        self,
        previous: Subspace | None,
        *,
        width: int,
        axes: Floats,
        variances: Floats,
        total: float,
        mean: Floats,
        scale: Floats,
        feature_variances: Floats,
    ) -> Subspace:
        """The solution with `width` components, from orthonormal `axes` (rows) in any order.

        `feature_variances` are those of (x - mean) / scale. They tell a small variance from the
        rounding error of large features that cancel, whatever the features' units.
        """
        components, kept = leading_axes(
            np.ascontiguousarray(axes),
            np.ascontiguousarray(variances),
            np.ascontiguousarray(feature_variances),
            self._negligible,
            previous.components if previous else _NO_AXES,
            width,
        )
        solution = self._subspace(components, kept, total, mean, scale)
        if self.steady and self.whiten != "zca":  # whose outputs are in the input's axes
            patterns = components * scale
            self._align(
                solution, previous, patterns * np.sqrt(kept)[:, None] if self.whiten else patterns
            )
        return solution

    def _subspace(
        self,
        components: Floats,
        variances: Floats,
        total: float,
        mean: Floats,
        scale: Floats,
    ) -> Subspace:
        components, variances, scale = map(np.ascontiguousarray, (components, variances, scale))
        gains, table = np.zeros(len(components)), np.empty((1 + len(components), len(mean)))
        table[0], table[1:] = mean, scale
        explained = fill_table(components, variances, bool(self.whiten), gains, table)
        return Subspace(components, scale, table, variances, max(total, explained), gains)

    def _solution_record(self, solution: Subspace) -> Record:
        return {
            "components": solution.components,
            "mean": solution.mean,
            "scale": solution.scale,
            "variances": solution.variances,
            "total_variance": solution.total,
            "rotation": solution.rotation,
        }

    def _restored_solution(self, saved: Fields, width: Extent) -> Subspace:
        asked = getattr(self, "n_components", None)
        count = asked if isinstance(asked, int) else range(1, self._n_features + 1)
        components = saved.floats("components", (count, width))
        k, d = components.shape
        solution = self._subspace(
            components,
            saved.floats("variances", (k,), 0),
            saved.number("total_variance", 0),
            saved.floats("mean", (d,)),
            saved.floats("scale", (d,), TINY),
        )
        solution.rotate(restored_rotation(saved, k))
        return solution

    def _scores(self, solution: Subspace, rows: Floats) -> Floats:
        """Coordinates on the components, before whitening."""
        standard = (rows - solution.mean) / solution.scale
        fill_missing(standard, solution.components, solution.variances, solution.noise)
        return standard @ solution.components.T

    def _transform(self, solution: Subspace, rows: Floats) -> Floats:
        outputs = self._scores(solution, rows) * solution.gains
        return (
            outputs @ solution.components
            if self.whiten == "zca"
            else solution.steady_outputs(outputs)
        )

    def _reconstruct(self, solution: Subspace, outputs: Floats) -> Floats:
        scores = solution.ordered_outputs(np.where(outputs == outputs, outputs, 0.0))
        if self.whiten == "zca":
            scores = scores @ solution.components.T
        if self.whiten:
            scores *= np.sqrt(solution.variances)
        return scores @ solution.components * solution.scale + solution.mean

    def _t2(self, solution: Subspace, rows: Floats) -> Floats:
        spreads = np.sqrt(np.where(solution.variances > 0, solution.variances, np.inf))
        return np.square(self._scores(solution, rows) / spreads).sum(axis=1)

    def _spe(self, solution: Subspace, rows: Floats) -> Floats:
        fitted = self._scores(solution, rows) @ solution.components
        return np.nansum(np.square((rows - solution.mean) / solution.scale - fitted), axis=1)


@kernel
def determined_variances(
    axes: Floats, variances: Floats, feature_variances: Floats, negligible: float = NEGLIGIBLE
) -> Floats:
    """`variances` along `axes`, with zero for those that are rounding error.

    Along an axis c the variance is at most (sum |c_i| sd_i)^2, and is known to a share of that.
    """
    deviations, kept = np.empty(axes.shape[1]), np.zeros(len(axes))
    for i in range(len(deviations)):
        deviations[i] = np.sqrt(abs(feature_variances[i]))
    for j in range(len(axes)):
        most = 0.0
        for i in range(len(deviations)):
            most += abs(axes[j, i]) * deviations[i]
        if most > 0 and variances[j] > negligible * most**2:
            kept[j] = variances[j]
    return kept


@kernel
def leading_axes(
    axes: Floats,
    variances: Floats,
    feature_variances: Floats,
    negligible: float,
    previous: Floats,
    width: int,
) -> tuple[Floats, Floats]:
    """The determined axes and their variances, largest first, signed as `previous`, then zeros."""
    variances = determined_variances(axes, variances, feature_variances, negligible)
    components, kept = np.zeros((width, axes.shape[1])), np.zeros(width)
    for j in range(min(width, len(axes))):
        largest = 0
        for other in range(len(axes)):
            if variances[other] > variances[largest]:
                largest = other
        if variances[largest] > 0:
            kept[j], variances[largest] = variances[largest], 0.0
            for i in range(axes.shape[1]):
                components[j, i] = axes[largest, i]
    signs = steady_signs(components, previous)
    for j in range(width):
        for i in range(axes.shape[1]):
            components[j, i] *= signs[j]
    return components, kept


@kernel
def fill_table(
    components: Floats, variances: Floats, whiten: bool, gains: Floats, table: Floats
) -> float:
    """table[1 + j] holds the scale, and becomes gain_j component_j / scale. Sum the variances."""
    explained = 0.0
    for j in range(len(components)):
        if variances[j] > 0:
            gains[j] = 1 / np.sqrt(variances[j]) if whiten else 1.0
            explained += variances[j]
        for i in range(components.shape[1]):
            table[1 + j, i] = gains[j] * components[j, i] / table[1 + j, i]
    return explained


@kernel
def _republish(
    axes: Floats,
    variances: Floats,
    features: Floats,
    negligible: float,
    whiten: bool,
    components: Floats,
    published_variances: Floats,
    gains: Floats,
    scale: Floats,
    table: Floats,
    rotation: Floats | None,
) -> float:
    """Overwrite the arguments from `components` on, and return the total variance."""
    k, d = components.shape
    patterns, kept = leading_axes(axes, variances, features[2], negligible, components, k)
    previous, total = table[1:].copy(), 0.0
    for i in range(d):
        table[0, i], scale[i], total = features[0, i], features[1, i], total + features[2, i]
    for j in range(k):
        published_variances[j], gains[j], spread = kept[j], 0.0, np.sqrt(kept[j]) if whiten else 1.0
        for i in range(d):
            components[j, i], table[1 + j, i] = patterns[j, i], scale[i]
            patterns[j, i] *= scale[i] * spread
    total = max(total, fill_table(components, kept, whiten, gains, table))
    if rotation is not None:
        rotate_onto(patterns, previous, table[1:], rotation)
    return total


@kernel
def _noise(variances: Floats, total: float, n_features: int) -> float:
    for j in range(len(variances)):
        total, n_features = total - variances[j], n_features - (variances[j] != 0)
    return max(total, 0.0) / max(n_features, 1)


@LazyRowKernel
def _measure(
    table: Floats, scale: Floats, components: Floats, variances: Floats, total: float, gauge: Floats
) -> None:
    """A feature's variance, as the subspace sees it, is what the components explain plus noise."""
    mean, spread = gauge[0], gauge[1]
    noise = max(_noise(variances, total, len(scale)), NEGLIGIBLE * total)
    for i in range(len(scale)):
        mean[i], spread[i] = table[0, i], noise
    for j in range(len(components)):
        for i in range(len(scale)):
            spread[i] += variances[j] * components[j, i] * components[j, i]
    for i in range(len(scale)):
        spread[i] = 1 / (scale[i] * np.sqrt(spread[i]))


@LazyRowKernel
def _fit_row(
    x: Floats,
    table: Floats,
    scale: Floats,
    basis: Floats,
    variances: Floats,
    total: float,
    rows: Floats,
    filled: Floats,
) -> tuple[float, float]:
    """One row's T² and squared error, for an orthonormal `basis` of (x - table[0]) / scale.

    Missing cells are filled as in `fill_missing`. Unless `filled` is empty, it gets that row.
    `rows` is scratch, (2, d).
    """
    standard, residual, n_missing = rows[0], rows[1], 0
    for i in range(len(x)):
        standard[i] = (x[i] - table[0, i]) / scale[i]
        n_missing += x[i] != x[i]
    if n_missing:
        fill_missing(rows[:1], basis, variances, _noise(variances, total, len(x)))
    if len(filled):
        for i in range(len(x)):
            filled[i] = x[i] if x[i] == x[i] else table[0, i] + scale[i] * standard[i]
        return 0.0, 0.0
    t2 = spe = 0.0
    for i in range(len(x)):
        residual[i] = standard[i]
    for j in range(len(basis)):
        score = dot(standard, basis[j])
        add_scaled(residual, -score, basis[j])
        t2 += score * (score / variances[j]) if variances[j] > 0 else 0.0
    for i in range(len(x)):
        spe += residual[i] * residual[i] if x[i] == x[i] else 0.0
    return t2, spe
