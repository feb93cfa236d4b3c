"""The discriminant axes that go with a class rule."""

from dataclasses import dataclass

import numpy as np

from streampca.core.alignment import steady_sign
from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.linalg import EXACT, jacobi
from streampca.core.linear import Projection
from streampca.scatter.discriminants.class_rule import ClassRule

_FEW_CLASSES = 12  # beyond so many, LAPACK is quicker than Jacobi's method
_NO_AXES = np.empty((0, 0))


@dataclass(eq=False)
class Discriminants(Projection):
    """Discriminant axes, and the classifier that goes with them.

    Attributes:
        separations: (k,), each axis's variance between classes over that within, ridge included.
        total: The sum of the separations, published or not.
        is_behind: Whether `rule` has been stepped since the axes were. They follow when read.
    """

    separations: Floats
    total: float
    rule: ClassRule
    is_behind: bool = False


def discriminants(
    rule: ClassRule, n_components: int | None, is_unit_in_total: bool, previous: Projection | None
) -> tuple[Discriminants, Floats]:
    """Solve H'H w = nu A w for the largest nu, where H'H is the covariance between classes.

        G = H A^-1;    H G' = U diag(nu) U';    W = diag(nu)^-1/2 U' G

    Each w has w'A w = 1, or with `is_unit_in_total`, w'(A + H'H) w = 1, and its sign agrees with
    `previous`. It also returns the duals. An axis's dual has the product 1 with it and 0 with the
    others, whatever the units.
    """
    n_classes, d = rule.offsets.shape
    sides, rank = np.empty((2, n_classes, d)), min(n_classes - 1, d)
    _center(rule.priors, rule.offsets, rule.weights, sides)
    if n_classes > _FEW_CLASSES:
        if n_classes > d:  # fewer rows give the same H'H
            sides = np.linalg.qr(sides[0])[0].T @ sides
        sides = np.linalg.eigh(sides[0] @ sides[1].T)[1].T @ sides
    k, earlier = n_components or max(rank, 1), previous.components if previous else _NO_AXES
    table, duals, separations = np.zeros((1 + k, d)), np.zeros((k, d)), np.zeros(k)
    given, results = (rule.mean, rule.scale, earlier), (table, duals, separations)
    total = _fill_axes(sides, rank, is_unit_in_total, given, results)
    scale = previous.scale if previous and len(previous.scale) == d else np.ones(d)
    return Discriminants(table[1:].copy(), scale, table, separations, total, rule), duals


@kernel
def _center(priors: Floats, offsets: Floats, weights: Floats, sides: Floats) -> None:
    """H and G: each class's row less the mean of all, times the root of its prior."""
    for side, rows in enumerate((offsets, weights)):
        mean = priors @ rows
        for c in range(len(rows)):
            for i in range(len(mean)):
                sides[side, c, i] = np.sqrt(priors[c]) * (rows[c, i] - mean[i])


@kernel
def _fill_axes(
    sides: Floats, rank: int, is_unit_in_total: bool, given: tuple, results: tuple
) -> float:
    """Returns the sum of the nu. With many classes, H G' must be diagonal already."""
    (mean, scale, previous), (table, duals, separations), (n, d) = given, results, sides[0].shape
    values, mixtures, count, total = sides[0] @ sides[1].T, np.empty((n, n)), 0, 0.0
    jacobi(values, mixtures, EXACT if n <= _FEW_CLASSES else np.inf)
    while count < rank and values[count, count] > 1e-14 * values[0, 0] + 1e-24:
        count, total = count + 1, total + values[count, count]
    left, right = mixtures[: len(duals)] @ sides[0], mixtures[: len(duals)] @ sides[1]
    for i in range(d):
        table[0, i] = mean[i]
    for j in range(min(count, len(duals))):
        nu = separations[j] = values[j, j]
        length = np.sqrt(1 + nu) if is_unit_in_total else 1.0
        for i in range(d):
            duals[j, i] = length / np.sqrt(nu) * left[j, i] * scale[i]
        sign = steady_sign(duals[j], previous[j] if j < len(previous) else mean[:0])
        for i in range(d):
            duals[j, i] *= sign
            table[1 + j, i] = sign * right[j, i] / (length * np.sqrt(nu) * scale[i])
    return total
