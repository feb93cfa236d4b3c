"""Regularised discriminant analysis: LDA's pooled covariance, blended with each class's own."""

from math import isnan
from typing import Any, Self

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats, Ints, reserve
from streampca.core.blas import one_blas_thread
from streampca.core.interrupts import uninterrupted
from streampca.core.linear import LinearModel
from streampca.core.record import Fields, Record
from streampca.scatter.discriminants import shapes
from streampca.scatter.discriminants.model import DiscriminantModel
from streampca.scatter.horizons.voting import VOTE
from streampca.scatter.states.window import WindowState


class RDA(DiscriminantModel):
    """Regularised discriminant analysis: a classifier that gives each class a shape of its own.

    A class's covariance is blended with the pooled one. It is exact up to 32 features, and beyond
    that is kept as its leading directions. Classes have heavy tails. The transform is LDA's.

    Args:
        blend: The share of a class's own covariance, from 0 to 1. A class with few rows gets less.
        max_stale: A read takes in the pooled covariance again once the new rows pass this share of
            those remembered, and a few dozen. 0 is always current.
        n_components, ridge, half_life, window, steady, dtype: As in `LDA`.

    Examples:
        >>> from streampca import RDA
        >>> model = RDA()
        >>> for t in range(100):  # two classes about one mean, which LDA cannot tell apart
        ...     model.learn_one([t % 5 - 2, 0], "lying")
        ...     model.learn_one([0, t % 5 - 2], "standing")
        >>> model.predict_one([0.1, 2])
        'standing'

    References:
        Friedman (1989). Regularized discriminant analysis. Journal of the American Statistical
        Association 84(405).
    """

    _learns_beside = True
    _shapes = shapes.NO_SHAPES

    def __init__(
        self,
        n_components: int | None = None,
        *,
        blend: float = 0.5,
        ridge: float | str = "auto",
        half_life: float | str | None = None,
        window: int | None = None,
        steady: bool = False,
        max_stale: float = 0.01,
        dtype: str = "float64",
    ) -> None:
        shared: Any = {"half_life": half_life, "window": window, "max_stale": max_stale}
        super().__init__(n_components, ridge=ridge, steady=steady, dtype=dtype, **shared)
        self.blend = options.number("blend", blend, least=0)
        if self.blend > 1:
            raise ValueError(f"blend must be at most 1, not {blend}")

    def refresh(self) -> None:
        super().refresh()
        taken_at, self._latest = self._shapes.taken_at, None
        taken_at[taken_at != self._n_rows + self._n_waiting] = -1

    def _answer(self, rows: Floats) -> Floats:
        n_rows, share = self._n_rows + self._n_waiting, self._stale_share()
        if self._bank.tally.item(VOTE, 0):
            taken_at = self._shapes.taken_at.item(0)
            is_late = shapes.is_due(0, taken_at, n_rows, len(self._order), share)
            if taken_at < 0 or (is_late and n_rows - taken_at > share * self._effective_count()):
                self._take_pooled()
        if isnan(np.vdot(rows, rows)):  # missing cells get the values that LDA expects
            rule = LinearModel._current(self).rule
            rows = np.where(np.isnan(rows), rule.deviations(rows) + rule.mean, rows)
        answers = np.zeros((len(rows), 2 + len(self._bank.means), len(self._order)))
        options = self.blend, self._fixed_ridge, n_rows, share
        shapes.judge.call(rows, self._order, options, self._bank, self._shapes, answers)
        return answers

    @uninterrupted
    def _take_pooled(self) -> None:
        """Give horizon 0 the pooled covariance of the model's own state."""
        tables, totals, _, units, precisions, taken_at = self._shapes
        if isinstance(self._state, WindowState):  # only now do rows leave the classes' own parts
            self._flush()
            tables[:], totals[:] = 0.0, 0.0
            shapes.learn.call(*self._state._held(), self._decay, tables, totals)
        rule = LinearModel._current(self).rule
        is_constant = (rule.scale == 1) & ~rule.offsets.any(axis=0)
        with one_blas_thread:
            precisions[0] = rule.within.solve(np.eye(self._n_features))
        units[0] = rule.mean, rule.scale * ~is_constant
        taken_at[0], totals[0, :, shapes.IS_FITTED] = self.n_samples_seen_, 0

    def _learn_beside(self, rows: Floats, codes: Ints, weights: Floats) -> None:
        super()._learn_beside(rows, codes, weights)
        shapes.learn.call(rows, codes, weights, self._decay, *self._shapes[:2])

    def _merge_bank(self, other: Self, codes: Ints) -> None:
        super()._merge_bank(other, codes)
        self._shapes.merge(other._shapes, codes, self._decay)

    def _admit_labels(self, y: Any, n_features: int) -> None:
        taken_at = self._shapes.taken_at.copy()  # a new class needs no new pooled covariance
        super()._admit_labels(y, n_features)
        self._shapes.taken_at[: len(taken_at)] = taken_at
        n, room, _ = self._shapes.totals.shape
        if len(self._labels) > room:  # with room to spare, as copying is slow
            self._shapes = self._shapes.resized(n, len(self._labels) * 5 // 4, n_features)

    def _expire(self) -> None:
        super()._expire()
        self._shapes.taken_at[:] = -1

    def _allocate(self, n_features: int) -> None:
        super()._allocate(n_features)
        self._shapes = shapes.NO_SHAPES.resized(1 + self._n_short(n_features), 0, n_features)

    def _widen(self, n_features: int, past: float) -> None:
        _, room, _, width = self._shapes.tables.shape
        super()._widen(n_features, past)
        self._shapes = self._shapes.resized(1 + self._n_short(n_features), room, n_features)
        self._shapes.tables[:, :, shapes.COVERAGE, width:] = past == 0

    def _reserve(self, n_features: int, n_classes: int = 1) -> None:
        super()._reserve(n_features, n_classes)
        n_rows = 2 * n_features + 2.5 * n_classes * (2 + min(n_features, shapes.MOST_ROWS))
        n_rows *= 1 + self._n_short(n_features)
        what = f"RDA on {n_features:,} features in {n_classes:,} classes"
        reserve(n_rows * n_features, what, "use LDA or a fixed half_life, or put PCA first")

    def _record(self) -> Record:
        return super()._record() | {"class_shapes": self._shapes.record(len(self._labels))}

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        self._shapes.restore(saved.part("class_shapes"), len(self._labels))
