"""Regularised discriminant analysis: LDA's pooled covariance, blended with each class's own."""

from typing import Any, Self

import numpy as np

from streampca.core import options
from streampca.core.arrays import Floats, Ints, reserve
from streampca.core.blas import one_blas_thread
from streampca.core.checks import read_only
from streampca.core.interrupts import indivisible, uninterrupted
from streampca.core.jit import kernel
from streampca.core.linear import LinearModel
from streampca.core.record import Fields, Record
from streampca.core.solvers import cholesky_invert
from streampca.scatter.discriminants.class_covariances import (
    IS_CHANGED,
    MOST_ROWS,
    ClassCovariances,
)
from streampca.scatter.discriminants.model import DiscriminantModel
from streampca.scatter.discriminants.quadratic_rule import QuadraticRules, judge
from streampca.scatter.horizons.base import HALF_LIVES
from streampca.scatter.horizons.classifier import ClassifierHorizons, factorise
from streampca.scatter.horizons.moments import DECAYS, units_of
from streampca.scatter.horizons.voting import VOTE, blend, is_asked
from streampca.scatter.states.window import WindowState

# For each horizon, how many rows its pooled covariance may lack in any case.
_WAITS = 32, 32, 8, 3


class QuadraticModel(DiscriminantModel):
    """Predicts from the pooled state and each class's own covariance. It is horizon 0."""

    blend: float
    _classes: ClassCovariances
    _order: Ints
    _rules: QuadraticRules

    def predict_one(self, x: Any) -> Any:
        return self._labels.published[QuadraticModel.predict_proba_one(self, x).argmax()]

    def predict_proba_one(self, x: Any) -> Floats:
        self._require_fitted()
        return self._probabilities(None, self._checked_row(x)[None])[0].astype(self.dtype)

    def _places(self, solution: Any, rows: Floats) -> Any:
        return self._probabilities(solution, rows).argmax(axis=1)

    def _probabilities(self, solution: Any, rows: Floats) -> Floats:
        self._renew_rule()
        answers, arrays = (
            np.empty((len(rows), 1, len(self._order))),
            self._rules.arrays(self._classes),
        )
        judge(0, self._completed(rows.copy()), answers, self._order, self.blend, *arrays)
        return answers[:, 0]

    def _completed(self, rows: Floats) -> Floats:
        """Missing cells get the values that LDA expects."""
        if not _has_missing(rows):
            return rows
        pooled = LinearModel._current(self).rule
        return np.where(np.isnan(rows), pooled.deviations(read_only(rows)) + pooled.mean, rows)

    def _renew_rule(self) -> None:
        taken_at, n_rows = self._rules.taken_at.item(0), self._n_rows + self._n_waiting
        if taken_at < 0 or (
            n_rows - taken_at > _longest_wait(0, n_rows, len(self._order), self._stale_share())
            and n_rows - taken_at > self._stale_share() * self._effective_count()
        ):
            self._take_pooled()

    @uninterrupted
    def _take_pooled(self) -> None:
        if isinstance(self._state, WindowState):  # only now do rows leave the classes' own parts
            self._flush()
            rows, codes, weights = self._state._held()
            self._classes.clear()
            self._classes.learn(rows.copy(), codes, weights)
        pooled, rules = LinearModel._current(self).rule, self._rules
        is_constant = (pooled.scale == 1) & ~pooled.offsets.any(axis=0)
        with one_blas_thread:
            rules.precisions[0] = pooled.within.solve(np.eye(self._n_features))
        rules.units[0] = pooled.mean, ~is_constant / pooled.scale
        rules.taken_at[0], self._classes.totals[0, :, IS_CHANGED] = self.n_samples_seen_, 1


class RDA(ClassifierHorizons, QuadraticModel):
    """Regularised discriminant analysis: a classifier that gives each class a shape of its own.

    A class's covariance is blended with the pooled one. It is exact up to 32 features, and beyond
    that is kept as its leading directions. Classes have heavy tails. The transform is LDA's.

    Args:
        n_components: The number of outputs of the transform, as in `LDA`.
        blend: The share of a class's own covariance, from 0 to 1. A class with few rows gets less.
        ridge: The share of each feature's total variance that is added to the pooled covariance.
            "auto" is 0.1 min(1, features / rows).
        half_life: The number of rows after which a row counts half. None never forgets. "auto"
            keeps a few horizons, and predicts by those that have lately done best.
        window: Learn from the latest so many rows only. None keeps all.
        steady: Rotate the transform's outputs after each solve to match the previous ones.
        max_stale: A read takes in the pooled covariance again once the new rows pass this share of
            those remembered, and a few dozen. 0 is always current.
        dtype: "float64" or "float32", for outputs and components. Sums are always float64.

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

    _keeps_more = True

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
        super().__init__(
            n_components,
            ridge,
            half_life=half_life,
            window=window,
            steady=steady,
            max_stale=max_stale,
            dtype=dtype,
        )
        self._rules = QuadraticRules(0, 0)
        self.blend = options.number("blend", blend, least=0)
        if self.blend > 1:
            raise ValueError(f"blend must be at most 1, not {blend}")

    @indivisible
    def merge(self, other: Self) -> Self:
        """Take in what `other` has learned, as if its rows came next, and return this model.

        Both need the same class, options and width. `other` is left as it is.
        """
        super().merge(other)
        if other._n_features:
            self._classes.merge(other._classes, self._labels.encode(other._labels.codes))
        return self

    def refresh(self) -> None:
        super().refresh()
        taken_at, self._latest = self._rules.taken_at, None
        taken_at[taken_at != self._n_rows + self._n_waiting] = -1

    def _answer(self, rows: Floats) -> Floats:
        short, is_young = self._short, self._is_young()
        assert short
        if not is_young and self._tally.item(VOTE, 0):
            self._renew_rule()
        answers = np.zeros((len(rows), len(HALF_LIVES) + 1, len(self._order)))
        _judge_horizons(
            self._completed(rows), answers, self._tally, is_young, self._order, self.blend,
            self._fixed_ridge(), self._n_rows + self._n_waiting, self._stale_share(),
            self._rules.taken_at, short.matrices, short.means, short.weights,
            *self._rules.arrays(self._classes),
        )  # fmt: skip
        return answers

    def _learn_beside(self, rows: Floats, codes: Ints, weights: Floats) -> None:
        super()._learn_beside(rows, codes, weights)
        self._classes.learn(rows, codes, weights)

    def _admit_labels(self, y: Any, n_features: int) -> None:
        taken_at = self._rules.taken_at.copy()  # a new class needs no new pooled covariance
        super()._admit_labels(y, n_features)
        self._rules.taken_at[: len(taken_at)] = taken_at

    def _add_classes(self, n_classes: int) -> None:
        super()._add_classes(n_classes)
        self._classes.add_classes(n_classes)

    def _expire(self) -> None:
        super()._expire()
        self._rules.taken_at[:] = -1

    def _allocate(self, n_features: int) -> None:
        super()._allocate(n_features)
        decays = [self._decay, *(DECAYS.tolist() if self._short else ())]
        self._classes = ClassCovariances(n_features, decays)
        self._rules = QuadraticRules(len(decays), n_features)

    def _widen(self, n_features: int, past: float) -> None:
        super()._widen(n_features, past)
        n_horizons = len(HALF_LIVES) if self._short else 1
        self._classes.widen(n_features, past, n_horizons)
        self._rules = QuadraticRules(n_horizons, n_features)

    def _reserve(self, n_features: int, n_classes: int = 1) -> None:
        super()._reserve(n_features, n_classes)
        n_rows = 2 * n_features + 2.5 * n_classes * (2 + min(n_features, MOST_ROWS))
        n_rows *= len(HALF_LIVES) if self._keeps_short(n_features) else 1
        what = f"RDA on {n_features:,} features in {n_classes:,} classes"
        reserve(n_rows * n_features, what, "use LDA or a fixed half_life, or put PCA first")

    def _classes_record(self, h: int) -> Record:
        return self._classes.record(h) | {"rule": self._rules.record(h)}

    def _restore_classes(self, h: int, saved: Fields) -> None:
        self._classes.restore(h, saved)
        if saved.has("rule"):
            self._rules.restore(h, saved.part("rule"))

    def _short_record(self) -> Record:
        each = [self._classes_record(h) for h in range(1, len(HALF_LIVES))]
        return super()._short_record() | {"class_covariances": each}

    def _restore_short(self, saved: Fields) -> None:
        super()._restore_short(saved)
        for h, part in enumerate(saved.parts("class_covariances", len(DECAYS)), 1):
            self._restore_classes(h, part)

    def _record(self) -> Record:
        return super()._record() | {"class_covariances": self._classes_record(0)}

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        self._restore_classes(0, saved.part("class_covariances"))


@kernel
def _longest_wait(h: int, n_rows: int, n_classes: int, max_stale: float) -> int:
    """A new pooled covariance costs a fit of every class, so it waits for a row for each."""
    return min(max(n_classes, _WAITS[h]), n_rows // 5) if max_stale else 0


@kernel
def _has_missing(rows: Floats) -> bool:
    return bool(np.isnan(rows.sum()))


@kernel
def _judge_horizons(
    rows: Floats, answers: Floats, tally: Floats, is_young: bool, order: Ints, share: float,
    ridge: float, n_rows: int, max_stale: float, taken_at: Ints,
    matrices: Floats, means: Floats, weights: Floats,
    tables: Floats, totals: Floats, units: Floats, precisions: Floats, fits: Floats, terms: Floats,
) -> None:  # fmt: skip
    """Judge at each horizon that is asked. A short one first takes its pooled covariance if due."""
    for h in range(len(taken_at)):
        if not is_asked(h, tally, is_young):
            continue
        wait = _longest_wait(h, n_rows, len(order), max_stale)
        if h and (taken_at[h] < 0 or n_rows - taken_at[h] > wait):
            pooled = units_of(h - 1, matrices, means, weights)
            precision = factorise(h - 1, pooled[2], ridge, matrices, weights)
            cholesky_invert(precision, len(precision))
            for i in range(len(precision)):
                units[h, 0, i], units[h, 1, i] = pooled[0, i], pooled[2, i]
                for j in range(len(precision)):
                    precisions[h, i, j] = precision[i, j]
            for c in range(len(order)):
                totals[h, c, IS_CHANGED] = 1
            taken_at[h] = n_rows
        judge(h, rows, answers, order, share, tables, totals, units, precisions, fits, terms)
    blend(answers, tally, is_young)
