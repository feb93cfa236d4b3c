"""Fisher's linear discriminants and Kung's discriminant components: one eigenproblem."""

from typing import Any, Self

import numpy as np
from scipy.special import softmax

from streampca.core import options
from streampca.core.arrays import TINY, Floats, Ints
from streampca.core.checks import Batch
from streampca.core.interrupts import indivisible, uninterrupted
from streampca.core.labels import Supervised, plain_label
from streampca.core.linear import LinearModel, restored_projection
from streampca.core.model import fill_gauge
from streampca.core.record import Extent, Fields, Record
from streampca.scatter.base import LabelledScatterModel
from streampca.scatter.covariance.ridged import Ridged
from streampca.scatter.covariance.running import RunningMoments
from streampca.scatter.covariance.summary import Block
from streampca.scatter.discriminants import class_rule
from streampca.scatter.discriminants.axes import Discriminants, discriminants
from streampca.scatter.discriminants.class_rule import LEAST_PRIOR, WIDE, ClassRule, ridge_for
from streampca.scatter.horizons.base import UNIT_WEIGHT, Horizons, fixed_half_life
from streampca.scatter.horizons.voting import VOTE

# Steps on wide rows keep about so many directions, if the others are small beside the ridge.
_WIDE_DIRECTIONS = 36


class DiscriminantModel(Horizons, LabelledScatterModel[Discriminants], LinearModel[Discriminants]):
    """Solves C_B w = nu (C_W + R) w, with R = ridge diag(C_T)."""

    standardize = True
    ridge: float | str
    _slack = class_rule.MISTAKES_BY_CHANCE
    _is_unit_in_total = False  # whether an axis has unit length in C_T + R, and not in C_W + R
    _learns_beside = False  # whether anything is kept beside the scatter state

    def __init__(
        self,
        n_components: int | None = None,
        *,
        ridge: float | str = "auto",
        half_life: float | str | None = None,
        window: int | None = None,
        steady: bool = False,
        max_stale: float = 0.01,
        dtype: str = "float64",
    ) -> None:
        fixed = fixed_half_life(half_life)
        super().__init__(
            half_life=fixed, window=window, steady=steady, max_stale=max_stale, dtype=dtype
        )
        count = None if n_components is None else options.integer("n_components", n_components)
        self.n_components, self.ridge = count, options.ridge(ridge)
        self._fixed_ridge = -1.0 if isinstance(self.ridge, str) else self.ridge  # for kernels
        self.half_life = "auto" if half_life == "auto" else fixed
        self._learns_beside |= half_life == "auto"

    def learn_one(self, x: Any, y: Any = None, *, weights: Any = None) -> None:
        """Learn one row and its label, `weights` times."""
        if self._learns_beside:
            self._charge_and_learn(x, y, weights)
        elif weights is None:
            Supervised.learn_one(self, x, y)
        else:
            super().learn_one(x, y, weights=weights)

    @indivisible
    def merge(self, other: Self) -> Self:
        super().merge(other)
        if other._n_features:
            self._merge_bank(other, self._labels.encode(other._labels.codes))
        return self

    def transform_one(self, x: Any) -> Floats:
        """The outputs for one row."""
        self._current()  # which lets the axes follow the rule
        return LinearModel.transform_one(self, x)

    def predict_one(self, x: Any) -> Any:
        """The most probable class of one row."""
        return self._labels.published[self._row_probabilities(x).argmax()]

    def predict_many(self, X: Any) -> np.ndarray:
        """The most probable class of each row."""

        def places(solution: Discriminants, rows: Floats) -> Ints:
            if self._learns_beside:
                return self._blended(solution, rows).argmax(axis=1)
            return solution.rule.scores(rows).argmax(axis=1)

        return self.classes_[self._read_many(places, X)]

    def predict_proba_one(self, x: Any) -> Floats:
        """Each class's probability for one row, in the order of `classes_`."""
        return self._row_probabilities(x).astype(self.dtype)

    def predict_proba_many(self, X: Any) -> Floats:
        """Each class's probability for each row, in the order of `classes_`."""
        return self._read_many(self._blended, X, self.dtype)

    @property
    def priors_(self) -> Floats:
        """Each class's share of the rows that are remembered, in the order of `classes_`."""
        return self._current().rule.priors.copy()

    @property
    def explained_variance_ratio_(self) -> Floats:
        """Each component's share of the separation of the classes."""
        solution = self._current()
        return self._published(solution.separations / (solution.total or 1.0))

    def _row_probabilities(self, x: Any) -> Floats:
        if not self._learns_beside:
            return LinearModel._current(self).rule.judge(self._checked_row(x))[0]
        self._require_fitted()
        return self._answers(self._checked_row(x))[0, -1]

    def _answer(self, rows: Floats) -> Floats:
        answers = np.zeros((len(rows), 2 + len(self._bank.means), len(self._order)))
        if self._bank.tally.item(VOTE, 0):
            rule = LinearModel._current(self).rule
            is_one = len(rows) == 1
            answers[:, 0] = rule.judge(rows[0])[0] if is_one else softmax(rule.scores(rows), axis=1)
        class_rule.judge_short.call(rows, self._order, self._fixed_ridge, self._bank, answers)
        return answers

    @uninterrupted
    def _charge_and_learn(self, x: Any, y: Any, weight: Any) -> None:
        row, y = self._checked_row(x), plain_label(y)
        is_known = type(y).__hash__ is not None and y in self._labels.codes
        answers = self._answers(row) if is_known and len(self._bank.means) else None
        LabelledScatterModel.learn_one(self, x, y, weights=weight)  # refuses bad input
        weights = UNIT_WEIGHT if weight is None else np.ravel(weight).astype(float)
        self._latest = None
        if weight := weights.item():
            code = self._labels.codes[y]
            self._learn_beside(row[None], np.array([code]), weights)
            if answers is not None:
                class_rule.charge_mistakes(answers, self._order, code, weight, self._bank.tally)

    def _learn_together(self, X: Any, y: Any, weights: Any) -> None:
        LabelledScatterModel.learn_many(self, X, y, weights=weights)

    def _learn_block(self, block: Block) -> None:
        super()._learn_block(block)
        if self._learns_beside:
            self._learn_beside(block.rows, block.codes, block.weights)

    def _learn_beside(self, rows: Floats, codes: Ints, weights: Floats) -> None:
        """Every labelled row passes through here once."""
        class_rule.learn_short.call(rows, codes, weights, self._bank)

    def _checked_truths(self, y: Any, batch: Batch, weights: Floats | None) -> Any:
        y = self._counted_labels(y, batch.n_rows, weights)
        self._reserve_classes(len(self._labels.including(y)), max(batch.width, 1))
        return y

    def _admit_labels(self, y: Any, n_features: int) -> None:
        labels = self._labels
        super()._admit_labels(y, n_features)
        if self._labels is not labels:
            self._order = self._labels.order()
            self._bank = self._bank.resized(len(self._bank.means), len(self._order), n_features)

    def _allocate(self, n_features: int) -> None:
        super()._allocate(n_features)
        self._start_bank(self._n_short(n_features), 0, n_features)

    def _widen(self, n_features: int, past: float) -> None:
        n_added = n_features - self._n_features
        super()._widen(n_features, past)
        self._widen_bank(self._n_short(n_features), n_added, past)

    def _expire(self) -> None:
        super()._expire()
        self._latest = None

    def _deviations(self, solution: Discriminants, rows: Floats) -> Floats:
        return solution.rule.deviations(rows)

    def _project_gappy(self, solution: Discriminants, x: Floats, outputs: Floats) -> None:
        z = solution.rule.judge(x)[1]
        solution.table[1:].dot(np.multiply(z, solution.rule.scale, z), outputs)

    def _measure(self, solution: Discriminants, gauge: Floats) -> None:
        fill_gauge(solution.rule.mean, solution.rule.scale, gauge)

    def _current(self) -> Discriminants:
        solution = LinearModel._current(self)
        if solution.is_behind:
            solution = self._solution = self._with_axes(solution.rule, solution)
        return solution

    def _solve(self, previous: Discriminants | None) -> Discriminants:
        summary, codes = self._summary(), self._order
        mean, scale, inverse_scale = summary.standardization()
        ridge = ridge_for(self._fixed_ridge, int((inverse_scale > 0).sum()), summary.concentration)
        within = Ridged.of(summary.within.scaled(inverse_scale), ridge)
        priors = summary.shares[codes]
        offsets = ((summary.means[0] - mean) + summary.means[1])[codes] * inverse_scale
        offsets[priors < LEAST_PRIOR] = 0.0
        return self._with_axes(ClassRule(priors, mean, scale, offsets, within), previous)

    def _can_step(self, solution: Discriminants) -> bool:
        """With few rows for their width, a full solve works in their span, which is quicker."""
        if len(solution.rule.within.cells) or self._running:
            return True
        return WIDE <= self._n_features < 3 * self._effective_count()

    def _stepped_axes(self, solution: Discriminants) -> int:
        return _WIDE_DIRECTIONS if self._n_features >= WIDE else 0

    def _step(self, solution: Discriminants, running: RunningMoments) -> bool:
        ridge = ridge_for(self._fixed_ridge, running.n_varying, running.concentration)
        solution.is_behind = True
        solution.rule.step(running, self._order, ridge)
        return True

    def _with_axes(self, rule: ClassRule, previous: Discriminants | None) -> Discriminants:
        solution, duals = discriminants(rule, self.n_components, self._is_unit_in_total, previous)
        self._align(solution, previous, duals)
        return solution

    def _record(self) -> Record:
        return super()._record() | self._bank_record()

    def _restore(self, saved: Fields) -> None:
        super()._restore(saved)
        self._restore_bank(saved)

    def _solution_record(self, solution: Discriminants) -> Record:
        return solution.record() | {
            "separations": solution.separations,
            "total_separation": solution.total,
            "priors": solution.rule.priors,
            "deviations": solution.rule.scale,
            "class_offsets": solution.rule.offsets,
            "within": solution.rule.within.record(),
            "newer_mean": solution.rule.mean if solution.is_behind else None,
        }

    def _restored_solution(self, saved: Fields, width: Extent) -> Discriminants:
        projection = restored_projection(saved, self.n_components, width)
        (k, d), n = projection.components.shape, len(self._labels)
        priors = saved.floats("priors", (range(1, n + 1) if isinstance(width, range) else n,), 0)
        is_behind = saved.has("newer_mean")
        rule = ClassRule(
            priors,
            saved.floats("newer_mean", (d,)) if is_behind else projection.mean.copy(),
            saved.floats("deviations", (d,), TINY),
            saved.floats("class_offsets", (len(priors), d)),
            Ridged.restored(saved.part("within"), d),
        )
        return Discriminants(
            **vars(projection),
            separations=saved.floats("separations", (k,), 0),
            total=saved.number("total_separation"),
            rule=rule,
            is_behind=is_behind,
        )


class LDA(DiscriminantModel):
    """Fisher's linear discriminant analysis, for two classes or many: a transform and a classifier.

    Outputs have unit variance within classes, counting the ridge. Predictions use all
    discriminants and the class priors, whatever `n_components` is.

    Args:
        n_components: The number of outputs. None is classes - 1, at least 1 and at most the
            number of features, and so grows as classes appear.
        ridge: The share of each feature's total variance that is added to its variance within
            classes. It keeps few or wide rows from being overfitted, whatever the features' units.
            "auto" is 0.1 min(1, features / rows).
        half_life: The number of rows after which a row counts half. None never forgets. "auto"
            keeps a few horizons, and predicts by those that have lately done best.
        window: Learn from the latest so many rows only, exactly. None keeps all.
        steady: Rotate the outputs after each solve to match the previous ones, for a learner
            downstream. They are then not ordered, though `components_` still is.
        max_stale: A read solves again once the rows since the last solve pass this share of those
            remembered. 0 is always current.
        dtype: "float64" or "float32", for outputs and components. Sums are always float64.

    Examples:
        >>> from streampca import LDA
        >>> model = LDA()
        >>> for x, y in [([1, 5], "low"), ([2, 3], "low"), ([8, 4], "high"), ([9, 6], "high")]:
        ...     model.learn_one(x, y)
        >>> model.predict_one([7, 3])
        'high'

    References:
        Fisher (1936). The use of multiple measurements in taxonomic problems. Annals of Eugenics
        7(2).
    """

    @property
    def eigenvalues_(self) -> Floats:
        """Each component's variance between classes over that within, ridge included."""
        return self._published(self._current().separations)


class DCA(DiscriminantModel):
    """Kung's discriminant component analysis: LDA's directions and predictions, scaled his way.

    Args:
        kind: With C_B, C_W and C_T the covariances between classes, within them and in all, and R
            the ridge: "dim", the discriminant information matrix, solves C_B w = e (C_T + R) w,
            and "fisher" solves (C_T + R) w = e (C_W + R) w. Each w has unit length in the matrix
            on the right.

    `n_components`, `ridge`, `half_life`, `window`, `steady`, `max_stale` and `dtype` are as in
    `LDA`.

    Examples:
        >>> from sklearn.datasets import load_wine
        >>> from streampca import DCA
        >>> model = DCA()
        >>> model.learn_many(*load_wine(return_X_y=True))
        >>> model.eigenvalues_.round(1)
        array([0.9, 0.8])

    References:
        Kung (2017). Discriminant component analysis for privacy protection and visualization of
        big data. Multimedia Tools and Applications 76(3).
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kind: str = "dim",
        ridge: float | str = "auto",
        half_life: float | str | None = None,
        window: int | None = None,
        steady: bool = False,
        max_stale: float = 0.01,
        dtype: str = "float64",
    ) -> None:
        super().__init__(
            n_components,
            ridge=ridge,
            half_life=half_life,
            window=window,
            steady=steady,
            max_stale=max_stale,
            dtype=dtype,
        )
        self.kind = options.choice("kind", kind, ("dim", "fisher"))
        self._is_unit_in_total = self.kind == "dim"

    @property
    def eigenvalues_(self) -> Floats:
        """Largest first: e in [0, 1) for "dim", and 1 / (1 - e) for "fisher"."""
        nu = self._current().separations
        return self._published(nu / (1 + nu) if self.kind == "dim" else 1 + nu)
