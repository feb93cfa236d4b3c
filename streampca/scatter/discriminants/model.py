"""Fisher's linear discriminants and Kung's discriminant components: one eigenproblem."""

from abc import abstractmethod
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from streampca.core import options
from streampca.core.alignment import steady_signs
from streampca.core.arrays import TINY, Floats, Ints, padded
from streampca.core.linear import LinearModel, Projection, projection_table, restored_projection
from streampca.core.record import Extent, Fields, Record
from streampca.core.ridge import checked_ridge, ridge_share
from streampca.scatter.base import LabelledScatterModel
from streampca.scatter.covariance.ridged import Ridged
from streampca.scatter.discriminants.class_rule import ClassRule

# Without any ridge, a class with no spread or a repeated column would divide by zero.
_LEAST_RIDGE = 1e-12
# A class with less has been forgotten, or has had only empty rows: its mean says nothing.
_LEAST_PRIOR = 1e-100


@dataclass(eq=False)
class Discriminants(Projection):
    """Discriminant axes, and the classifier that goes with them.

    Attributes:
        separations: (k,), each axis's variance between classes over that within, ridge included.
        total: The sum of the separations, published or not.
    """

    separations: Floats
    total: float
    rule: ClassRule


class DiscriminantModel(LabelledScatterModel[Discriminants], LinearModel[Discriminants]):
    """Solves C_B w = nu (C_W + R) w, with R = ridge diag(C_T). Subclasses scale the axes."""

    standardize = True

    def __init__(self, n_components: int | None, ridge: float | str, **model_options: Any) -> None:
        super().__init__(**model_options)
        self.n_components = (
            None if n_components is None else options.integer("n_components", n_components)
        )
        self.ridge = checked_ridge(ridge)

    @abstractmethod
    def _lengths(self, separations: Floats) -> Floats:
        """What each axis is multiplied by, once w'(C_W + R)w = 1."""

    def predict_one(self, x: Any) -> Any:
        """The most probable class of one row."""
        rule = self._current().rule
        place = rule.best(self._as_row(x), self._largest)
        if place < 0:
            place = self._read_one(self._places, x)
        return next(islice(self._labels.codes, rule.codes[place], None))

    def predict_many(self, X: Any) -> np.ndarray:
        """The most probable class of each row."""
        return self.classes_[self._read_many(self._places, X)]

    def predict_proba_one(self, x: Any) -> Floats:
        """Each class's probability for one row, in the order of `classes_`."""
        return self._read_one(self._probabilities, x).astype(self.dtype, copy=False)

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

    def _solve(self, previous: Discriminants | None) -> Discriminants:
        summary, codes = self._scatter.summary(), self._labels.order()
        mean, scale, inverse_scale = summary.standardization()
        n_varying = int(np.count_nonzero(inverse_scale))
        ridge = ridge_share(self.ridge, n_varying, 1 / summary.concentration)
        within = Ridged.of(summary.within.scaled(inverse_scale), max(ridge, _LEAST_RIDGE))
        priors = summary.shares[codes]
        offsets = ((summary.means[0] - mean) + summary.means[1])[codes] * inverse_scale
        offsets[priors < _LEAST_PRIOR] = 0.0
        rule = ClassRule.of(codes, priors, mean, scale, offsets, within)

        width = self.n_components or max(1, min(len(codes) - 1, len(mean)))
        separations, axes, duals = _discriminant_axes(rule)
        total = float(separations.sum())
        separations, lengths = separations[:width], self._lengths(separations[:width])[:, None]
        # An axis's dual has the product 1 with it and 0 with the others, whatever the units.
        axes, duals = axes[:width] * lengths * inverse_scale, duals[:width] / lengths * scale
        signs = steady_signs(duals, previous.components if previous else np.empty((0, 0)))[:, None]
        axes, duals = axes * signs, duals * signs

        components = padded(axes, (width, len(mean)))
        table = projection_table(mean, components)
        solution = Discriminants(
            components, np.ones(len(mean)), table, padded(separations, (width,)), total, rule
        )
        if self.steady:
            self._align(solution, previous, padded(duals, components.shape))
        return solution

    def _solution_record(self, solution: Discriminants) -> Record:
        return solution.record() | {
            "separations": solution.separations,
            "total_separation": solution.total,
            "priors": solution.rule.priors,
            "deviations": solution.rule.scale,
            "class_offsets": solution.rule.offsets,
            "within": solution.rule.within.record(),
        }

    def _restored_solution(self, saved: Fields, width: Extent) -> Discriminants:
        projection = restored_projection(saved, self.n_components, width)
        (k, d), codes = projection.components.shape, self._labels.order()
        n_classes = range(1, len(codes) + 1) if isinstance(width, range) else len(codes)
        priors = saved.floats("priors", (n_classes,), 0)
        rule = ClassRule.of(
            codes[: len(priors)],
            priors,
            projection.mean.copy(),
            saved.floats("deviations", (d,), TINY),
            saved.floats("class_offsets", (len(priors), d)),
            Ridged.restored(saved.part("within"), d),
        )
        return Discriminants(
            **vars(projection),
            separations=saved.floats("separations", (k,), 0),
            total=saved.number("total_separation"),
            rule=rule,
        )


def _discriminant_axes(rule: ClassRule) -> tuple[Floats, Floats, Floats]:
    """The positive nu in H'H w = nu A w, largest first; the rows w, with w'A w = 1; and A w.

    G = H A^-1;    H G' = U diag(nu) U';    W = diag(nu)^-1/2 U' G
    """
    roots = np.sqrt(rule.priors)[:, None]
    between = roots * (rule.offsets - rule.priors @ rule.offsets)
    solved = roots * (rule.weights - rule.priors @ rule.weights)
    n_classes, width = between.shape
    if n_classes > width:  # fewer rows give the same H'H
        basis, between = np.linalg.qr(between)
        solved = basis.T @ solved
    separations, vectors = np.linalg.eigh(between @ solved.T)
    count = min(n_classes - 1, np.count_nonzero(separations > 1e-14 * separations[-1] + 1e-24))
    separations = separations[::-1][:count]
    mixtures = vectors.T[::-1][:count] / np.sqrt(separations)[:, None]
    return separations, mixtures @ solved, mixtures @ between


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
        half_life: The number of rows after which a row counts half. None never forgets.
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
        half_life: float | None = None,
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

    def _lengths(self, separations: Floats) -> Floats:
        return np.ones(len(separations))


class DCA(DiscriminantModel):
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
        half_life: The number of rows after which a row counts half. None never forgets.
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
        half_life: float | None = None,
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

    @property
    def eigenvalues_(self) -> Floats:
        """Largest first: e in [0, 1) for "dim", and 1 / (1 - e) for "fisher"."""
        nu = self._current().separations
        return self._published(nu / (1 + nu) if self.kind == "dim" else 1 + nu)

    def _lengths(self, separations: Floats) -> Floats:
        return (1 + separations) ** -0.5 if self.kind == "dim" else np.ones(len(separations))
