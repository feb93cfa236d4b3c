"""Cascade PCA: a Hebbian rule, deflation, and an RLS learning rate for each unit."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.checks import Batch
from streampca.core.interrupts import allow_interrupt, uninterrupted
from streampca.core.linalg import NO_FACTOR, fill_missing, orthonormalise, vector_rows
from streampca.core.moments import MEAN, SCALE
from streampca.core.subspace import Subspace
from streampca.tracking.base import Tracker
from streampca.tracking.basis import DEPENDENT, diagonalise
from streampca.tracking.learning import AGE, present_basis
from streampca.tracking.rules import cascade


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
        present_basis(self._state, self._imputer, self._now)
        old, old_weight, decay = copy.deepcopy(self._now), self._moments.weight, self._state.decay
        self._learn_batch(batch, lambda start, rows: self._learn(rows))
        self._next_segment()
        if self._imputer or self._state.counts[AGE] < self._unsettled_until:
            return
        # The stages change copies, so an interrupt leaves the model as the first pass did.
        first_fit = self._solve(None)
        axes, energies = self._staged_units(batch, first_fit)
        turn = old.axes * (old.features[SCALE] / first_fit.scale) @ axes.T
        shift = axes @ ((old.features[MEAN] - first_fit.mean) / first_fit.scale)
        scatter = turn.T @ old.scatter @ turn + old_weight * np.outer(shift, shift)
        for rows in _standard_rows(batch, first_fit):
            outputs, weights = rows @ axes.T, decay ** np.arange(len(rows))[::-1]
            scatter = decay ** len(rows) * scatter + outputs.T * weights @ outputs
        self._set_basis(axes, scatter)
        self._state.energies[:] = energies
        self._begin_segment()

    def _staged_units(self, batch: Batch, first_fit: Subspace) -> tuple[Floats, Floats]:
        state, (k, d) = self._state, self._state.axes.shape
        finished, energies = np.zeros((k, d)), state.energies.copy()
        for j in range(min(k, self.n_components)):
            unit, energy, age = vector_rows(1, d, state.weights.dtype), energies[j : j + 1], 0
            start = first_fit.components[j] - finished @ first_fit.components[j] @ finished
            unit[0, :d] = start
            # The mean residual energy: a rate that is high, but that no one row can overwhelm.
            energy[0] = (first_fit.total - first_fit.variances[:j].sum()) * start.any()
            for rows in _standard_rows(batch, first_fit) if start.any() else ():
                rows -= rows @ finished[:j].T @ finished[:j]
                unused = np.zeros((len(rows), 1))
                cascade(rows, unit, energy, state.decay, age, state.rounding, unused)
                age += len(rows)
            finished[j] = unit[0, :d]
            orthonormalise(finished[: j + 1], NO_FACTOR, DEPENDENT)
        return finished, energies

    def _cascade(self) -> Floats | None:
        return self._state.energies

    def _n_spare_units(self) -> int:
        """Under forgetting, spares learn a new regime's directions while the old ones fade."""
        return 0 if self.half_life is None else max(2, self.n_components // 4)

    def _needs_care(self, energies: list[float]) -> bool:
        # After n rows, unit j passes on an error of about 1 / n of unit j + 1's variance.
        crosstalk = energies[min(1, len(energies) - 1)] / max(self._moments.weight, 1.0)
        return super()._needs_care(energies) or energies[-1] < crosstalk

    def _begin_segment(self, is_before_gap: bool = False) -> None:
        super()._begin_segment(is_before_gap)
        if self._state.is_careful:  # it takes PSA's steps
            self._state.factor[:] = np.diag(np.sqrt(self._state.energies))

    def _end_segment(self) -> None:
        state, energies = self._state, self._state.energies
        if state.is_careful:
            energies[:] = np.square(state.factor).sum(axis=0)
        super()._end_segment()
        # PSA's steps leave the axes unordered, and a spare shares a new direction with the others.
        if state.is_careful or len(energies) > self.n_components:
            along, rotation = diagonalise(state.scatter)
            along = np.maximum(along, 0.0)
            self._set_basis(rotation.dot(state.axes), np.diag(along))
            energies[:] = along / (sum(along.tolist()) or 1.0) * sum(energies.tolist())
        else:
            # A fading unit goes to the back. Left in front it would take over its neighbour's
            # direction, and that one the next's, at a cost of several half-lives each.
            order = (-energies).argsort(kind="stable")
            self._set_basis(state.axes[order], state.scatter.take(order, 0).take(order, 1))
            energies[:] = energies[order]


def _standard_rows(batch: Batch, fit: Subspace) -> Iterator[Floats]:
    """The batch, centred, scaled and filled in by `fit`, less the rows that have no cell."""
    for _, rows in batch.blocks():
        standard = (rows[~np.isnan(rows).all(axis=1)] - fit.mean) / fit.scale
        fill_missing(standard, fit.components, fit.variances, fit.noise)
        allow_interrupt()
        yield standard
