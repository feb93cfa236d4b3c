"""Robust PCA on a sliding window."""

from typing import Any, cast

import numpy as np

from streampca.core import options
from streampca.core.arrays import TINY, Floats, Ints, reserve
from streampca.core.checks import LARGEST, Batch, column_order, names_of
from streampca.core.interrupts import uninterrupted
from streampca.core.record import Extent, Fields, Record
from streampca.core.subspace import DecomposingModel, Subspace
from streampca.core.window import Window
from streampca.windowed.base import Windowed
from streampca.windowed.robust.cells import RESOLUTION, Cells, in_units, median
from streampca.windowed.robust.fit import ACCEPTED, SLOWEST
from streampca.windowed.robust.regression import CellNoise
from streampca.windowed.robust.search import RobustSubspace, drift_factor, refit

# The arrays of the window's size that are alive at the peak of a refit.
_COPIES, _COPIES_WITH_WEIGHTS = 7, 10
_HEAVIEST = LARGEST["float64"]
# The fields that are saved beside the subspace: a `CellNoise`'s, in order, and the solution's own.
_SAVED_NOISE = "typical_noise", "noise_scales", "feature_spreads", "ridge", "is_sparse"
_SAVED_FIT = ["unit", "residual_scales", "drift_factor", "row_numbers", "scores", "row_weights"]
_SAVED_FIT += ["convergence_rate", "checked_summary"]
# In the units of `Cells`, a component this weak is too near the resolution to be told from it.
_LEAST_VARIANCE = (10 * RESOLUTION) ** 2


class RobustPCA(Windowed[Subspace], DecomposingModel):
    """PCA of the latest rows that discounts bad cells and bad rows (De la Torre and Black).

    It follows the majority of the window: the rest, however wild, hardly moves it.

    Args:
        n_components: The rank of the low-rank part.
        window: How many of the latest rows are kept and fitted. Allow ten or more a component.
        outliers: What is discounted: single "cells", whole "rows" (Xu and Yuille), "both", or
            "none", which is ordinary PCA with missing cells and weights.
        center: Fit a robust mean. False fits a subspace through zero.
        standardize: Divide each feature by its robust spread.
        seed: For the random directions that a first guess at the components starts from.

    `whiten`, `steady`, `max_stale` and `dtype` are as in `PCA`. Fitting is always in float64.

    Examples:
        >>> import numpy as np
        >>> from streampca import RobustPCA
        >>> rng = np.random.default_rng(0)
        >>> X = np.outer(rng.normal(size=200), np.ones(8)) + rng.normal(0, 0.01, (200, 8))
        >>> X[::10, 2] = 99  # a sensor that sometimes fails
        >>> model = RobustPCA(1)
        >>> model.learn_many(X)
        >>> low_rank, outliers = model.decompose_one([3, 3, 99, 3, 3, 3, 3, 3])
        >>> low_rank.round(1)
        array([3., 3., 3., 3., 3., 3., 3., 3.])

    References:
        F. De la Torre and M. J. Black, "Robust Principal Component Analysis for Computer Vision",
        International Conference on Computer Vision, 2001.
    """

    _negligible = 1e-11  # sweeps leave more error than an exact solve does

    def __init__(
        self,
        n_components: int,
        window: int = 500,
        *,
        outliers: str = "both",
        center: bool = True,
        standardize: bool = False,
        whiten: bool | str = False,
        steady: bool = False,
        max_stale: float = 0.1,
        dtype: str = "float64",
        seed: int = 0,
    ) -> None:
        super().__init__(
            window=window, whiten=whiten, steady=steady, max_stale=max_stale, dtype=dtype
        )
        self.n_components = options.integer("n_components", n_components)
        self.outliers = options.choice("outliers", outliers, ("both", "cells", "rows", "none"))
        self.center = options.flag("center", center)
        self.standardize = options.flag("standardize", standardize)
        self.seed = options.integer("seed", seed, least=0)
        self._weights: Window | None = None  # until the user gives some

    def learn_one(self, x: Any, y: Any = None, *, weights: Any = None) -> None:
        """Learn one row. `weights` has a number for each cell, or is one for the whole row."""
        if weights is None:
            return super().learn_one(x)
        batch = Batch(self._checked_row(x)[None])
        order = self._weight_order(x, weights, batch.width)
        listed = [weights if np.ndim(weights) else [weights]]
        self._learn_weighted(batch, _checked_weights(listed, batch, order), x)

    def learn_many(self, X: Any, y: Any = None, *, weights: Any = None) -> None:
        """Learn the rows of `X` in order. If one of them is bad, none is learned.

        `weights` has the shape of `X`, or one number a row. It multiplies each cell's loss: 0
        makes the cell missing, and cells that were given no weight have 1.
        """
        if weights is None:
            return super().learn_many(X)
        batch = self._checked_batch(X)
        order = self._weight_order(X, weights, batch.width, n_axes=2)
        checked = _checked_weights(weights, batch, order)
        self._expire()
        self._learn_weighted(batch, checked, X)

    @property
    def row_weights_(self) -> Floats:
        """How far each row of the last fit was trusted, from 0 to 1, oldest first."""
        solution = cast(RobustSubspace, self._current())
        first = max(0, self._solved_at - self.window)
        weights = np.zeros(self._solved_at - first, self.dtype)
        weights[solution.row_numbers - first] = solution.row_weights
        return weights

    def _reserve(self, n_features: int, is_weighted: bool = False) -> None:
        copies = _COPIES_WITH_WEIGHTS if is_weighted or self._weights else _COPIES
        n_values = copies * self.window * n_features
        n_values += _COPIES * self.n_components * (self.window + n_features)
        what = f"fitting a window of {self.window:,} rows of {n_features:,} features"
        reserve(n_values, what, "choose a smaller window or fewer components")

    def _widen(self, n_features: int, past: float) -> None:
        super()._widen(n_features, past)
        if self._weights:
            self._weights.widen(n_features, 1.0)

    def _learn(self, rows: Floats) -> None:
        super()._learn(rows)
        if self._weights:
            self._weights.append(np.broadcast_to(1.0, rows.shape))

    def _weight_order(self, rows: Any, weights: Any, width: int, n_axes: int = 1) -> Ints | None:
        """Which columns of `weights` to take: by name if they have names, else as in `rows`."""
        order, names = self._column_order(rows), names_of(rows)
        given = names_of(weights)
        # The labels of one weight a row name no features.
        if not given or len(given) == 1 or np.ndim(weights) != n_axes:
            return order
        if not names:
            return self._column_order(weights)
        return column_order(given, names if order is None else [names[i] for i in order], width)

    @uninterrupted
    def _learn_weighted(self, batch: Batch, weights: Batch, given: Any) -> None:
        if not batch.n_rows:
            return
        self._reserve(batch.width, is_weighted=True)
        self._start(batch.width)
        self._flush()
        if self._weights is None:
            self._weights = Window(self.window, (batch.width,))
            self._weights.append(np.broadcast_to(1.0, (self._n_rows, batch.width)))
        for _, block in weights.blocks():
            self._weights.append(block)
        for _, rows in batch.blocks():
            self._window.append(rows)
        self._n_rows += batch.n_rows
        self._keep_names(given)

    def _record(self) -> Record:
        weights = self._weights.record() if self._weights else None
        return super()._record() | {"cell_weights": weights}

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        saved.require(self._window.n_added == self._n_rows, "window", "must count n_rows rows")
        if saved.has("cell_weights"):
            self._reserve(self._n_features, is_weighted=True)
            self._weights = Window(self.window, (self._n_features,))
            self._weights.restore(saved.part("cell_weights"), 0, _HEAVIEST)
            is_whole = self._weights.n_added == self._n_rows and (self._weights.slots >= 0).all()
            saved.require(is_whole, "cell_weights", "must have a number for every cell")

    def _solution_record(self, solution: Any) -> Record:
        noise = dict(zip(_SAVED_NOISE, solution.cell_noise, strict=False))
        fit = {name: getattr(solution, name) for name in _SAVED_FIT}
        return super()._solution_record(solution) | noise | fit

    def _restored_solution(self, saved: Fields, width: Extent) -> Subspace:
        subspace, end = super()._restored_solution(saved, width), self._solved_at
        first, end = (0, self._n_rows) if end < 0 else (max(0, end - self.window), end)
        numbers = saved.integers("row_numbers", (None,), first, end - 1)
        n, d = len(numbers), len(subspace.mean)
        k = min(self.n_components, n, d)
        saved.require(n and (np.diff(numbers) > 0).all(), "row_numbers", "must ascend")
        products = subspace.components @ subspace.components.T
        is_basis = np.allclose(products, np.diag(subspace.variances > 0), rtol=0, atol=1e-3)
        saved.require(is_basis, "components", "must be orthonormal, or zero if undetermined")
        trust = saved.floats("row_weights", (n,), 0, 1)
        saved.require(trust.max() >= ACCEPTED, "row_weights", "must accept some row")
        noise = CellNoise(
            saved.number("typical_noise", TINY),
            saved.floats("noise_scales", (d,), TINY),
            saved.floats("feature_spreads", (d,), 0),
            saved.floats("ridge", (k,), 0, 1),
            saved.flag("is_sparse"),
            self.outliers in ("cells", "both"),
        )
        return RobustSubspace(
            **vars(subspace),
            unit=saved.number("unit", TINY),
            cell_noise=noise,
            residual_scales=saved.floats("residual_scales", (d,), 0),
            drift_factor=saved.number("drift_factor", 1),
            row_numbers=numbers,
            scores=saved.floats("scores", (n, k)),
            row_weights=trust,
            convergence_rate=saved.number("convergence_rate", 0, SLOWEST),
            checked_summary=saved.floats("checked_summary", (k + 3,)),
        )

    def _solve(self, previous: Subspace | None) -> Subspace:
        weights = self._weights.ordered() if self._weights else None
        cells = Cells(self._window.ordered(), weights, self.outliers, self.center, self.standardize)
        numbers = self._window.numbers()[cells.used]
        k = min(self.n_components, *cells.rows.shape)
        fit, summary = refit(cells, numbers, cast(RobustSubspace, previous), k, self.seed)
        variances = np.where(fit.variances > _LEAST_VARIANCE, fit.variances, 0.0)
        subspace = self._publish(
            previous,
            width=self.n_components,
            axes=fit.axes,
            variances=variances * cells.unit**2,
            total=(variances.sum() + fit.residual_variance()) * cells.unit**2,
            mean=cells.origin + fit.mean * cells.unit * cells.scale,
            scale=cells.scale,
            feature_variances=(fit.variances @ fit.axes**2 + fit.scales**2) * cells.unit**2,
        )
        return RobustSubspace(
            **vars(subspace),
            unit=cells.unit,
            cell_noise=fit.noise,
            residual_scales=fit.scales,
            drift_factor=drift_factor(fit),
            row_numbers=numbers,
            scores=fit.scores @ (fit.axes @ subspace.components[:k].T),
            row_weights=fit.trust,
            convergence_rate=fit.rate,
            checked_summary=summary,
        )

    def _scores(self, solution: Subspace, rows: Floats) -> Floats:
        fitted = cast(RobustSubspace, solution)
        k = len(fitted.cell_noise.ridge)
        scores = np.zeros((len(rows), self.n_components))
        standard = in_units(rows, fitted.mean, fitted.unit * fitted.scale)
        scores[:, :k] = fitted.cell_noise.project(standard, fitted.components[:k])
        return scores * fitted.unit

    def _noise_scale(self, solution: Subspace) -> Floats:
        fitted = cast(RobustSubspace, solution)
        scales = fitted.cell_noise.tolerances
        if (drift := fitted.drift_factor) > 1:  # all features share it: a noisy one gets no more
            scales = np.maximum(scales, drift * np.minimum(scales, median(scales)))
        return scales * fitted.unit * fitted.scale


def _checked_weights(weights: Any, rows: Batch, order: Ints | None) -> Batch:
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
            for row, column in np.argwhere(~((block >= 0) & (block <= _HEAVIEST))):
                where = f"row {start + row}, column {column}"
                raise ValueError(f"{where}: {block[row, column]} is not between 0 and {_HEAVIEST}")
    except (TypeError, ValueError) as error:
        raise type(error)(f"weights: {error}") from None
    return batch
