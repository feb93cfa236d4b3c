"""Cascade PCA: a Hebbian rule, deflation, and an RLS learning rate for each unit."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.checks import Batch
from streampca.core.interrupts import allow_interrupt, uninterrupted
from streampca.core.linalg import NO_FACTOR, orthonormalise
from streampca.core.missing import fill_missing
from streampca.core.record import Fields, Record
from streampca.core.subspace import Subspace
from streampca.core.vectors import vector_rows
from streampca.tracking.base import FADED, Rule, Tracker
from streampca.tracking.basis import DEPENDENT, Basis, add_outer_products, diagonalise
from streampca.tracking.blocked_cascade import rows_at_once
from streampca.tracking.cascade import cascade
from streampca.tracking.solution import rescale


class CRLS(Tracker):
    """Principal components by cascade recursive least squares, at O(dk) a row.

    Each unit learns from what the units before it leave over, at a rate that it sets itself, so
    minor components are found as well as major ones.

    Args:
        n_components: How many components to learn.
        half_life: The number of rows after which a row's weight has halved. None never forgets.
        center: Subtract the running mean.
        standardize: Divide each feature by its running standard deviation.
        whiten: True scales the outputs to unit variance; "zca" also turns them back into the
            input's axes.
        steady: Rotate the outputs of each solution onto those of the last, for a learner that
            follows. `components_` stays ordered.
        max_stale: The share of the remembered rows that may arrive before a read solves again.
        dtype: Of the weights and outputs: "float64", or "float32", which is faster on wide rows.

    Examples:
        >>> import numpy as np
        >>> from streampca import CRLS
        >>> X = np.random.default_rng(0).normal(size=(5000, 4)) * [1, 5, 0.1, 3]
        >>> model = CRLS(2)
        >>> model.learn_many(X)
        >>> np.abs(model.components_).argmax(axis=1)
        array([1, 3])
        >>> np.sqrt(model.explained_variance_).round()
        array([5., 3.])

    References:
        A. Cichocki, W. Kasprzak and W. Skarbek (1996). Adaptive learning algorithm for principal
        component analysis with partial data. Cybernetics and Systems '96, vol. 2, 1014-1019.
    """

    _energies: Floats
    _factor: Floats | None  # PSA's, in a careful segment

    @uninterrupted
    def learn_staged(self, X: Any) -> None:
        """Learn `X` by the authors' schedule: one pass for each component.

        Each unit learns alone, on rows deflated by the finished units. One more pass before finds
        the mean, and one after the variances. `X` may be a memmap; its rows are counted once.
        With missing cells or a feature that starts to vary late, the first pass is the only one:
        it corrects for those, and the stages would not.
        """
        batch = self._checked_batch(X)
        if not batch.n_rows:
            return
        self._start(batch.width)
        self._flush()
        old_basis = self._present_basis()[0]
        old_mean, old_scale = self._moments.features(self.center, self.standardize)[:2]
        fade = self._moments.decay**batch.n_rows
        old_weight = fade * self._moments.weight
        self._learn_batch(batch, lambda start, rows: self._learn(rows))
        self._end_segment()
        self._begin_segment()
        if self._imputer or self._age < self._unsettled_until:
            return
        if self.standardize:
            rescale(
                old_basis.axes, old_scale, self._moments.features(self.center, True), self.center
            )
            old_basis = old_basis.moved_to(old_basis.axes, old_basis.scatter, fade=0.0)
        first_fit = self._solve(None)
        # The stages change copies, so an interrupt leaves the model as the first pass did.
        weights, energies = self._staged_units(batch, first_fit)
        old_basis = old_basis.padded(*self._basis.axes.shape)
        basis = old_basis.moved_to(weights, np.zeros_like(self._segment.scatter), fade)
        shift = basis.axes @ ((old_mean - first_fit.mean) / first_fit.scale)
        basis.scatter += self._scatter_along(basis, batch, first_fit)
        basis.scatter += old_weight * np.outer(shift, shift)
        self._weights, self._energies, self._basis = weights, energies, basis
        self._begin_segment()

    def _staged_units(self, batch: Batch, first_fit: Subspace) -> tuple[Floats, Floats]:
        (k, d), energies = self._basis.axes.shape, self._energies.copy()
        weights, finished = vector_rows(k, d, self._weights.dtype), np.zeros((k, d))
        for j in range(min(k, self.n_components)):
            unit, energy = weights[j : j + 1], energies[j : j + 1]
            start = first_fit.components[j] - finished @ first_fit.components[j] @ finished
            unit[0, :d] = start
            # The mean residual energy: a rate that is high, but that no one row can overwhelm.
            energy[0] = (first_fit.total - first_fit.variances[:j].sum()) * start.any()
            age = 0
            for rows in _standard_rows(batch, first_fit) if start.any() else ():
                rows -= rows @ finished[:j].T @ finished[:j]
                unused = np.zeros((len(rows), 1))
                cascade(rows, unit, energy, self._moments.decay, age, self._rounding(), unused)
                age += len(rows)
            finished[j] = unit[0, :d]
            orthonormalise(finished[: j + 1], NO_FACTOR, DEPENDENT)
        weights[:, :d] = finished
        return weights, energies

    def _scatter_along(self, basis: Basis, batch: Batch, first_fit: Subspace) -> Floats:
        k = len(basis.axes)
        scatter = vector_rows(k, k)
        for rows in _standard_rows(batch, first_fit):
            outputs = padded(rows @ basis.axes.T, (len(rows), scatter.shape[1]))
            add_outer_products(scatter, outputs, self._moments.decay)
        return scatter[:, :k]

    def _learn_batch(
        self, batch: Batch, learn: Callable[[int, Floats], None], fewest_rows: int = 1
    ) -> None:
        wanted = rows_at_once(self.n_components, batch.width, self.dtype)
        super()._learn_batch(batch, learn, max(fewest_rows, wanted))

    def _n_spare_units(self) -> int:
        # Under forgetting, spares learn a new regime's directions while the old ones fade.
        return 0 if self.half_life is None else max(2, self.n_components // 4)

    def _record(self) -> Record:
        return super()._record() | {
            "unit_energies": self._energies,
            "output_cholesky": self._factor,
        }

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        k, is_careful = len(self._weights), self._segment.is_careful
        self._energies = saved.floats("unit_energies", (k,), 0)
        saved.require(saved.has("output_cholesky") == is_careful, "output_cholesky", "is misplaced")
        self._factor = saved.floats("output_cholesky", (k, k)) if is_careful else None

    def _needs_care(self, energies: list[float]) -> bool:
        # After n rows, unit j passes on an error of about 1 / n of unit j + 1's variance.
        crosstalk = energies[min(1, len(energies) - 1)] / max(self._moments.weight, 1.0)
        return super()._needs_care(energies) or energies[-1] < crosstalk

    def _resize_rates(self, n_units: int) -> None:
        self._energies = padded(getattr(self, "_energies", np.zeros(0)), (n_units,))

    def _scale_energies(self, factors: Floats) -> None:
        self._energies *= np.where(self._energies > FADED, factors, 0.0)

    def _begin_segment(self, is_before_gap: bool = False) -> None:
        super()._begin_segment(is_before_gap)
        self._factor = np.diag(np.sqrt(self._energies)) if self._segment.is_careful else None

    def _end_segment(self) -> None:
        if self._factor is not None:
            self._energies = np.square(self._factor).sum(axis=0)
        super()._end_segment()
        axes, scatter = self._basis.axes, self._basis.scatter
        # PSA's steps leave the axes unordered, and a spare shares a new direction with the others.
        if self._factor is not None or len(axes) > self.n_components:
            along, rotation = diagonalise(scatter)
            along = np.maximum(along, 0.0)
            self._basis = Basis(rotation.dot(axes), np.diag(along))
            self._energies = along / (sum(along.tolist()) or 1.0) * sum(self._energies.tolist())
        else:
            # A fading unit goes to the back. Left in front it would take over its neighbour's
            # direction, and that one the next's, at a cost of several half-lives each.
            order = (-self._energies).argsort(kind="stable")
            self._basis = Basis(axes.take(order, 0), scatter.take(order, 0).take(order, 1))
            self._energies = self._energies[order]
        self._weights[:, : axes.shape[1]] = self._basis.axes

    def _rule(self) -> Rule:
        # An empty state in place of None lets one compiled kernel serve both kinds of segment.
        if self._factor is not None:
            return Rule(energies=np.empty(0), factor=self._factor)
        if rows_at_once(len(self._weights), self._basis.axes.shape[1], self.dtype):
            return Rule(block_energies=self._energies)
        return Rule(energies=self._energies, factor=NO_FACTOR)


def _standard_rows(batch: Batch, fit: Subspace) -> Iterator[Floats]:
    """The batch, centred, scaled and filled in by `fit`, less the rows that have no cell."""
    for _, rows in batch.blocks():
        standard = (rows[~np.isnan(rows).all(axis=1)] - fit.mean) / fit.scale
        fill_missing(standard, fit.components, fit.variances, fit.noise)
        allow_interrupt()
        yield standard
