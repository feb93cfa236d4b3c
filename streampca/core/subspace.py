"""The PCA family: orthonormal components, their variances, and all that follows from them."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.core import options
from streampca.core.arrays import TINY, Floats, padded
from streampca.core.checks import Batch, as_row, check_rows, read_only
from streampca.core.jit import LazyRowKernel, kernel
from streampca.core.linalg import add_scaled, dot, fill_missing, steady_sign
from streampca.core.linear import LinearModel, Projection, restored_rotation, rotate_onto
from streampca.core.record import Extent, Fields, Record

# A variance this far below the most that its features could give is rounding error.
NEGLIGIBLE = 1e-14
OUTLYING = 4.0  # a cell so many noise scales from the low-rank part is an outlier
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
        return self._project_gappy(self._current(), self._checked_row(x), _NOT_WANTED)

    def _project_gappy(self, solution: Subspace, x: Floats, outputs: Floats) -> tuple[float, float]:
        return _fit_row.call(
            x, solution.table, solution.scale, solution.components, solution.variances,
            solution.total, outputs,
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
        """As `_publish`, but in place, for a quick step. See `republish`."""
        if solution.rotation is None and self.steady and self.whiten != "zca":
            solution.rotation = np.eye(len(solution.components))
        solution.total = (_republish_unrotated.call if solution.rotation is None else republish)(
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
        components = padded(previous.components if previous else _NO_AXES, (width, len(mean)))
        kept, gains, table = np.empty(width), np.empty(width), np.empty((1 + width, len(mean)))
        axes, variances = np.ascontiguousarray(axes, float), np.ascontiguousarray(variances, float)
        features = np.array([mean, scale, feature_variances], float)
        _republish_unrotated.call(
            axes, variances, features, self._negligible, bool(self.whiten), components, kept,
            gains, scale := np.empty(len(mean)), table, None,
        )  # fmt: skip
        solution = Subspace(components, scale, table, kept, max(total, sum(kept.tolist())), gains)
        if self.steady and self.whiten != "zca":  # whose outputs are in the input's axes
            patterns = components * scale
            self._align(
                solution, previous, patterns * np.sqrt(kept)[:, None] if self.whiten else patterns
            )
        return solution

    def _subspace(
        self, components: Floats, variances: Floats, total: float, mean: Floats, scale: Floats
    ) -> Subspace:
        components, variances, scale = map(np.ascontiguousarray, (components, variances, scale))
        gains, table = np.zeros(len(components)), np.empty((1 + len(components), len(mean)))
        table[0] = mean
        explained = _fill_table(components, variances, scale, bool(self.whiten), gains, table)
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
        turn = solution.components if self.whiten == "zca" else solution.rotation
        return outputs if turn is None else outputs @ turn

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


class DecomposingModel(SubspaceModel):
    """A robust model, whose `_scores` discount bad cells. It splits rows into two parts."""

    _is_one_product = False

    @abstractmethod
    def _noise_scale(self, solution: Subspace) -> Floats:
        """A new array for `noise_scale_`, in the data's units."""

    def decompose_one(self, x: Any) -> tuple[Floats, Floats]:
        """A row's low-rank part and its outlier part, which add up to it.

        The outlier part is all the rest, noise included. A missing cell is filled in the low-rank
        part, and is zero in the outlier part.
        """
        low_rank, rest = self._read_one(self._decompose, x).astype(self.dtype, copy=False)
        return low_rank, rest

    def decompose_many(self, X: Any) -> tuple[Floats, Floats]:
        """The low-rank parts and the outlier parts of the rows, as in `decompose_one`."""
        parts = self._read_many(self._decompose, X, self.dtype)
        return parts[:, 0], parts[:, 1]

    def outlier_mask_one(self, x: Any) -> np.ndarray:
        """True for each cell whose outlier part passes four times its feature's `noise_scale_`."""
        return self._read_one(self._outlier_mask, x)

    def outlier_mask_many(self, X: Any) -> np.ndarray:
        """The outlier mask of each row."""
        return self._read_many(self._outlier_mask, X)

    @property
    def noise_scale_(self) -> Floats:
        """For each feature, the robust standard deviation of a good cell about the subspace."""
        return self._noise_scale(self._current())

    def _decompose(self, solution: Subspace, rows: Floats) -> Floats:
        """(n, 2, d): each row's two parts."""
        parts = np.empty((len(rows), 2, rows.shape[1]))
        inside = self._scores(solution, rows) @ solution.components
        parts[:, 0] = solution.mean + inside * solution.scale
        parts[:, 1] = np.where(np.isnan(rows), 0.0, rows - parts[:, 0])
        return parts

    def _outlier_mask(self, solution: Subspace, rows: Floats) -> np.ndarray:
        limits = OUTLYING * self._noise_scale(solution)
        return np.abs(self._decompose(solution, rows)[:, 1]) > limits


def determined_variances(axes: Floats, variances: Floats, feature_variances: Floats) -> Floats:
    """`variances` along `axes`, with zero for those that are rounding error."""
    deviations = np.sqrt(abs(feature_variances))
    pairs = zip(np.ascontiguousarray(axes), variances, strict=True)
    return np.array([v if _is_determined(a, v, deviations, NEGLIGIBLE) else 0.0 for a, v in pairs])


@kernel
def _is_determined(axis: Floats, variance: float, deviations: Floats, negligible: float) -> bool:
    """Along an axis c the variance is at most (sum |c_i| sd_i)^2, and known to a share of that."""
    most = 0.0
    for i in range(len(axis)):
        most += abs(axis[i]) * deviations[i]
    return (most > 0) & (variance > negligible * most * most)


@kernel
def _fill_table(
    components: Floats, variances: Floats, scale: Floats, whiten: bool, gains: Floats, table: Floats
) -> float:
    """table[1 + j] = gain_j component_j / scale. Returns the sum of the variances."""
    explained = 0.0
    for j in range(len(components)):
        gain = 0.0 if variances[j] == 0 else 1 / np.sqrt(variances[j]) if whiten else 1.0
        gains[j], explained = gain, explained + variances[j]
        for i in range(len(scale)):
            table[1 + j, i] = gain * components[j, i] / scale[i]
    return explained


def _republish_axes(
    axes: Floats,
    variances: Floats,
    features: Floats,
    negligible: float,
    whiten: bool,
    components: Floats,
    kept: Floats,
    gains: Floats,
    scale: Floats,
    table: Floats,
    rotation: Floats | None,
) -> float:
    """Overwrite a solution's arrays, from `components` on, and return the total variance.

    It gets the determined `axes`, largest first and signed as before, and then zeros. The rows of
    `features` are the mean, the scale and the variance of (x - mean) / scale.
    """
    (k, d), deviations, total = components.shape, scale, 0.0
    for i in range(d):
        deviations[i], total = np.sqrt(abs(features[2, i])), total + features[2, i]
    j, last, bound = 0, -1, np.inf
    while j < k:
        best, largest = -1, 0.0
        for a in range(len(axes)):
            is_left = (variances[a] < bound) | ((variances[a] == bound) & (a > last))
            if is_left & (variances[a] > largest):
                best, largest = a, variances[a]
        last, bound = best, largest
        if best < 0 or _is_determined(axes[best], largest, deviations, negligible):
            sign = 0.0 if best < 0 else steady_sign(axes[best], components[j])
            for i in range(d):
                components[j, i] = sign * axes[best, i] if sign else 0.0
            kept[j], j = largest, j + 1
    for i in range(d):
        table[0, i], scale[i] = features[0, i], features[1, i]
    if rotation is not None:
        previous = table[1:].copy()
    explained = _fill_table(components, kept, scale, whiten, gains, table)
    if rotation is not None:
        patterns = np.empty((k, d))
        for j in range(k):
            for i in range(d):
                patterns[j, i] = components[j, i] * scale[i] * (gains[j] * kept[j] if whiten else 1)
        rotate_onto(patterns, previous, table[1:], rotation)
    return explained if explained > total else total


# Without a rotation it allocates nothing, and so can be called more cheaply.
republish, _republish_unrotated = kernel(_republish_axes), LazyRowKernel(_republish_axes)


@kernel
def _noise(variances: Floats, total: float, n_features: int) -> float:
    for j in range(len(variances)):
        total, n_features = total - variances[j], n_features - (variances[j] != 0)
    return total / n_features if (total > 0) & (n_features > 0) else 0.0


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
    outputs: Floats,
) -> tuple[float, float]:
    return _fitted(x, table, scale, basis, variances, _noise(variances, total, len(x)), outputs)


@kernel
def _fitted(
    x: Floats,
    table: Floats,
    scale: Floats,
    basis: Floats,
    variances: Floats,
    noise: float,
    outputs: Floats,
) -> tuple[float, float]:
    """One row's T² and squared error, for an orthonormal `basis` of (x - table[0]) / scale.

    Missing cells are filled as in `fill_missing`. Unless `outputs` is empty, it is filled instead.
    """
    rows = np.empty((2, len(x)))
    standard, residual = rows[0], rows[1]
    for i in range(len(x)):
        standard[i] = (x[i] - table[0, i]) / scale[i]
    fill_missing(rows[:1], basis, variances, noise)
    for i in range(len(x)):
        residual[i] = standard[i] * scale[i] if len(outputs) else standard[i]
    for j in range(len(outputs)):
        outputs[j] = dot(residual, table[1 + j])
    t2 = spe = 0.0
    for j in range(0 if len(outputs) else len(basis)):
        score = dot(standard, basis[j])
        add_scaled(residual, -score, basis[j])
        t2 += score * (score / variances[j]) if variances[j] > 0 else 0.0
    for i in range(len(x)):
        spe += residual[i] * residual[i] if x[i] == x[i] else 0.0
    return t2, spe
