"""Horizons for a classifier: they vote with their probabilities, and pay for each wrong class."""

from typing import Any, Self

import numpy as np

from streampca.core.arrays import TINY, Floats, Ints
from streampca.core.checks import Batch
from streampca.core.interrupts import uninterrupted
from streampca.core.jit import borrowed, kernel
from streampca.core.labels import plain_label
from streampca.core.ridge import auto_ridge
from streampca.core.solvers import cholesky, forward_substitute
from streampca.scatter.base import LabelledScatterModel
from streampca.scatter.covariance.summary import Block
from streampca.scatter.discriminants.class_rule import normalise_scores
from streampca.scatter.horizons.base import HALF_LIVES, Horizons
from streampca.scatter.horizons.moments import (
    LEAST_WEIGHT,
    ShortMoments,
    observed_factors,
    standardised,
    units_of,
)
from streampca.scatter.horizons.voting import (
    MISTAKES_BY_CHANCE,
    VOTE,
    blend,
    charge_mistakes,
    is_asked,
)

_ONE = np.ones(1)
# A few rows say little about a covariance, and those of one class say nothing about the others. So
# this share of it comes from the longest of the short horizons.
_BORROWED = 0.02


class ClassifierHorizons(Horizons, LabelledScatterModel[Any]):
    """Each short horizon predicts by LDA's rule, unless a subclass overrides `_answer`."""

    ridge: float | str
    _slack = MISTAKES_BY_CHANCE
    _keeps_more = False  # whether `_learn_beside` has work even without short horizons

    def learn_one(self, x: Any, y: Any = None, *, weights: Any = None) -> None:
        """Learn one row and its label, `weights` times."""
        if self._short or self._keeps_more or not self._n_features:
            return self._learn_everywhere(x, y, weights)
        return LabelledScatterModel.learn_one(self, x, y, weights=weights)

    def predict_one(self, x: Any) -> Any:
        """The most probable class of one row."""
        if not self._short:
            return super().predict_one(x)  # type: ignore[misc]
        return self._labels.published[self._answers(self._checked_row(x))[0, -1].argmax()]

    def predict_many(self, X: Any) -> np.ndarray:
        """The most probable class of each row."""
        if not self._short:
            return super().predict_many(X)  # type: ignore[misc]
        return self.classes_[self._read_many(self._blended, X).argmax(axis=1)]

    def predict_proba_one(self, x: Any) -> Floats:
        """Each class's probability for one row, in the order of `classes_`."""
        if not self._short:
            return super().predict_proba_one(x)  # type: ignore[misc]
        return self._answers(self._checked_row(x))[0, -1].astype(self.dtype)

    def predict_proba_many(self, X: Any) -> Floats:
        """Each class's probability for each row, in the order of `classes_`."""
        if not self._short:
            return super().predict_proba_many(X)  # type: ignore[misc]
        return self._read_many(self._blended, X, self.dtype)

    @uninterrupted
    def _learn_everywhere(self, x: Any, y: Any, weight: Any) -> None:
        row, y = self._checked_row(x), plain_label(y)
        is_known = type(y).__hash__ is not None and y in self._labels.codes
        answers = self._answers(row) if self._short and is_known else None
        LabelledScatterModel.learn_one(self, x, y, weights=weight)  # refuses bad input
        weights, self._latest = _ONE if weight is None else np.ravel(weight).astype(float), None
        if weight := weights.item():
            code = self._labels.codes[y]
            self._learn_beside(row[None], self._numbers[code], weights)
            if answers is not None:
                charge_mistakes(answers, self._places_of_codes[code], weight, self._tally)

    def _learn_block(self, block: Block) -> None:
        super()._learn_block(block)
        if self._short or self._keeps_more:
            self._learn_beside(block.rows.copy(), block.codes, block.weights)

    def _learn_beside(self, rows: Floats, codes: Ints, weights: Floats) -> None:
        """Every labelled row passes through here once, for what is kept beside the state."""
        if self._short:
            self._short.learn(rows, codes, weights)

    def _answer(self, rows: Floats) -> Floats:
        short, is_young = self._short, self._is_young()
        assert short
        answers = np.zeros((len(rows), len(HALF_LIVES) + 1, len(self._order)))
        if not is_young and self._tally.item(VOTE, 0):
            if len(rows) == 1:
                answers[0, 0] = super().predict_proba_one(rows[0])  # type: ignore[misc]
            else:
                answers[:, 0] = super().predict_proba_many(rows)  # type: ignore[misc]
        moments = short.matrices, short.means, short.weights
        _judge(rows, answers, self._tally, is_young, self._order, self._fixed_ridge(), *moments)
        return answers

    def _fixed_ridge(self) -> float:
        """Negative for "auto"."""
        return -1.0 if isinstance(self.ridge, str) else self.ridge

    def _checked_truths(self, y: Any, batch: Batch, weights: Floats | None) -> Any:
        y = self._counted_labels(y, batch.n_rows, weights)
        self._reserve_classes(len(self._labels.including(y)), max(batch.width, 1))
        return y

    def _merge_short(self, other: Self) -> None:
        assert self._short and other._short
        self._short.merge(other._short, self._labels.encode(other._labels.codes))

    def _admit_labels(self, y: Any, n_features: int) -> None:
        labels = self._labels
        super()._admit_labels(y, n_features)
        if self._labels is not labels:
            self._order = self._labels.order()
            self._numbers = list(np.arange(len(self._order))[:, None])  # each as an array
            self._places_of_codes = self._order.argsort().tolist()
            self._add_classes(len(self._order))

    def _add_classes(self, n_classes: int) -> None:
        if self._short:
            self._short.add_classes(n_classes)

    def _allocate(self, n_features: int) -> None:
        super()._allocate(n_features)
        self._short = ShortMoments(n_features, 0) if self._keeps_short(n_features) else None


@kernel
def factorise(h: int, factors: Floats, ridge: float, matrices: Floats, weights: Floats) -> Floats:
    """Cholesky's factor of horizon h's standardised covariance plus a ridge, "auto" if negative."""
    d = len(factors)
    factor, n_varying = np.empty((d, d)), int(np.count_nonzero(factors))
    ridge = auto_ridge(n_varying, 1 / weights[h, 0]) if ridge < 0 else ridge
    for i in range(d):
        for j in range(i + 1):
            covariance = (1 - _BORROWED) * matrices[h, i, j] + _BORROWED * matrices[0, i, j]
            factor[i, j] = factors[i] * covariance * factors[j]
        factor[i, i] += max(ridge, 1e-12)
    cholesky(factor, d, TINY)
    return factor


@kernel
def _judge(
    rows: Floats,
    answers: Floats,
    tally: Floats,
    is_young: bool,
    order: Ints,
    ridge: float,
    matrices: Floats,
    means: Floats,
    weights: Floats,
) -> None:
    """LDA's probabilities: in proportion to weight_c exp(z . m_c - |m_c|^2 / 2), once whitened."""
    rows, answers, matrices = borrowed((rows, answers, matrices))
    d = rows.shape[1]
    z, centres = np.empty(d), np.empty((len(order), d))
    factor: Floats = np.empty((0, 0))
    for h in range(len(means)):
        if not is_asked(1 + h, tally, is_young):
            continue
        units, factors = units_of(h, matrices, means, weights), np.full(d, -1.0)
        for t in range(len(rows)):
            if observed_factors(rows[t], units[2], factors):
                factor = factorise(h, factors, ridge, matrices, weights)
                for c in range(len(order)):
                    for i in range(d):
                        offset = means[h, order[c], i] - units[0, i]
                        centres[c, i] = standardised(offset, factors[i])
                    forward_substitute(factor, centres[c], d)
            for i in range(d):
                z[i] = standardised(rows[t, i] - units[0, i], factors[i])
            forward_substitute(factor, z, d)
            scores = answers[t, 1 + h]
            for c in range(len(order)):
                score = np.log(weights[h, 1 + order[c]] + LEAST_WEIGHT)
                for i in range(d):
                    score += (z[i] - centres[c, i] / 2) * centres[c, i]
                scores[c] = score
            normalise_scores(scores, int(scores.argmax()))
    blend(answers, tally, is_young)
