"""Fisher's linear discriminants and Kung's discriminant components: one eigenproblem."""

from itertools import islice
from typing import Any

import numpy as np

from streampca.core import options
from streampca.core.arrays import TINY, Floats, Ints
from streampca.core.checks import FLOAT64
from streampca.core.linear import LinearModel, restored_projection
from streampca.core.model import fill_gauge
from streampca.core.record import Extent, Fields, Record
from streampca.core.ridge import checked_ridge, ridge_share
from streampca.scatter.base import LabelledScatterModel
from streampca.scatter.covariance.ridged import Ridged
from streampca.scatter.covariance.running import RunningMoments
from streampca.scatter.discriminants.axes import (
    Discriminants,
    discriminant_axes,
    step_discriminants,
)
from streampca.scatter.discriminants.class_rule import LEAST_PRIOR, ClassRule, normalise_scores
from streampca.scatter.horizons.classifier import ClassifierHorizons

# Without any ridge, a class with no spread or a repeated column would divide by zero.
_LEAST_RIDGE = 1e-12
_NO_AXES = np.empty((0, 0))


class DiscriminantModel(LabelledScatterModel[Discriminants], LinearModel[Discriminants]):
    """Solves C_B w = nu (C_W + R) w, with R = ridge diag(C_T)."""

    standardize = True
    _is_unit_in_total = False  # whether an axis has unit length in C_T + R, and not in C_W + R

    def __init__(self, n_components: int | None, ridge: float | str, **model_options: Any) -> None:
        super().__init__(**model_options)
        self.n_components = (
            None if n_components is None else options.integer("n_components", n_components)
        )
        self.ridge = checked_ridge(ridge)

    def transform_one(self, x: Any) -> Floats:
        """The outputs for one row."""
        self._current()
        return LinearModel.transform_one(self, x)

    def predict_one(self, x: Any) -> Any:
        """The most probable class of one row."""
        rule = LinearModel._current(self).rule
        is_plain = type(x) is np.ndarray and x.dtype is FLOAT64 and x.strides == (8,)
        place = rule.judge(
            x if is_plain else self._as_row(x), self._largest, np.empty(len(rule.codes))
        )
        if place < 0:
            place = self._read_one(self._places, x)
        return next(islice(self._labels.codes, rule.codes.item(place), None))

    def predict_many(self, X: Any) -> np.ndarray:
        """The most probable class of each row."""
        return self.classes_[self._read_many(self._places, X)]

    def predict_proba_one(self, x: Any) -> Floats:
        """Each class's probability for one row, in the order of `classes_`."""
        rule = LinearModel._current(self).rule
        is_plain = type(x) is np.ndarray and x.dtype is FLOAT64 and x.strides == (8,)
        scores = np.empty(len(rule.codes))
        if (place := rule.judge(x if is_plain else self._as_row(x), self._largest, scores)) < 0:
            scores = self._read_one(self._probabilities, x)
        else:
            normalise_scores(scores, place)
        return scores if self.dtype == "float64" else scores.astype(self.dtype)

    def predict_proba_many(self, X: Any) -> Floats:
        """Each class's probability for each row, in the order of `classes_`."""
        return self._read_many(self._probabilities, X, self.dtype)

    @property
    def priors_(self) -> Floats:
        """Each class's share of the rows that are remembered, in the order of `classes_`."""
        return self._current().rule.priors.copy()

    @property
    def explained_variance_ratio_(self) -> Floats:
        """Each component's share of the separation of the classes."""
        solution = self._current()
        return self._published(solution.separations / (solution.total or 1.0))

    def _places(self, solution: Discriminants, rows: Floats) -> Ints:
        return solution.rule.scores(rows).argmax(axis=1)

    def _probabilities(self, solution: Discriminants, rows: Floats) -> Floats:
        return solution.rule.probabilities(rows)

    def _deviations(self, solution: Discriminants, rows: Floats) -> Floats:
        return solution.rule.deviations(rows)

    def _filled(self, solution: Discriminants, x: Floats) -> Floats:
        rule, filled = solution.rule, x.copy()
        is_done = rule.judge(x, self._largest, np.empty(len(rule.codes)), filled) >= 0
        return filled if is_done else super()._filled(solution, x)

    def _measure(self, solution: Discriminants, gauge: Floats) -> None:
        fill_gauge(solution.rule.mean, solution.rule.scale, gauge)

    def _current(self) -> Discriminants:
        solution = LinearModel._current(self)
        if solution.is_behind:
            if step_discriminants(solution, self._is_unit_in_total, self.steady):
                solution.is_behind = False
            else:
                solution = self._solution = self._with_axes(solution.rule, solution)
        return solution

    def _solve(self, previous: Discriminants | None) -> Discriminants:
        summary, codes = self._summary(), self._labels.order()
        mean, scale, inverse_scale = summary.standardization()
        ridge = self._ridge(int(np.count_nonzero(inverse_scale)), summary.concentration)
        within = Ridged.of(summary.within.scaled(inverse_scale), ridge)
        priors = summary.shares[codes]
        offsets = ((summary.means[0] - mean) + summary.means[1])[codes] * inverse_scale
        offsets[priors < LEAST_PRIOR] = 0.0
        return self._with_axes(ClassRule.of(codes, priors, mean, scale, offsets, within), previous)

    def _can_step(self, solution: Discriminants) -> bool:
        return solution.rule.can_step()

    def _step(self, solution: Discriminants, running: RunningMoments) -> bool:
        solution.is_behind = True
        solution.rule.step(running, self._ridge(running.n_varying, running.concentration))
        return True

    def _ridge(self, n_varying: int, concentration: float) -> float:
        return max(ridge_share(self.ridge, n_varying, 1 / concentration), _LEAST_RIDGE)

    def _with_axes(self, rule: ClassRule, previous: Discriminants | None) -> Discriminants:
        n_classes, d = rule.offsets.shape
        width = self.n_components or max(1, min(n_classes - 1, d))
        table, duals, separations, total = discriminant_axes(
            rule, width, self._is_unit_in_total, previous.components if previous else _NO_AXES
        )
        solution = Discriminants(table[1:].copy(), np.ones(d), table, separations, total, rule)
        self._align(solution, previous, duals)
        return solution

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
        (k, d), codes = projection.components.shape, self._labels.order()
        n_classes = range(1, len(codes) + 1) if isinstance(width, range) else len(codes)
        priors = saved.floats("priors", (n_classes,), 0)
        is_behind = saved.has("newer_mean")
        rule = ClassRule.of(
            codes[: len(priors)],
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


class LDA(ClassifierHorizons, DiscriminantModel):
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
        super().__init__(
            n_components,
            ridge,
            half_life=half_life,
            window=window,
            steady=steady,
            max_stale=max_stale,
            dtype=dtype,
        )

    @property
    def eigenvalues_(self) -> Floats:
        """Each component's variance between classes over that within, ridge included."""
        return self._published(self._current().separations)


class DCA(ClassifierHorizons, DiscriminantModel):
    """Kung's discriminant component analysis: LDA's directions and predictions, scaled his way.

    Args:
        n_components: The number of outputs. None is classes - 1, at least 1 and at most the
            number of features, and so grows as classes appear.
        kind: With C_B, C_W and C_T the covariances between classes, within them and in all, and R
            the ridge: "dim", the discriminant information matrix, solves C_B w = e (C_T + R) w,
            and "fisher" solves (C_T + R) w = e (C_W + R) w. Each w has unit length in the matrix
            on the right.
        ridge: R is this share of the diagonal of C_T, so that the features' units do not matter.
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
            ridge,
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
