"""The discriminant axes that go with a class rule."""

from dataclasses import dataclass

import numpy as np

from streampca.core.alignment import steady_signs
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
    between, solved = _centered(rule.priors, rule.offsets), _centered(rule.priors, rule.weights)
    if n_classes > max(d, _FEW_CLASSES):  # fewer rows give the same H'H
        basis, between = map(np.ascontiguousarray, np.linalg.qr(between))
        solved = basis.T @ solved
    gram = between.dot(solved.T)
    if len(gram) <= _FEW_CLASSES:
        jacobi(gram, mixtures := np.empty(gram.shape), EXACT)
    else:
        values, columns = np.linalg.eigh(gram)
        gram, mixtures = np.diag(values[::-1]), columns.T[::-1].copy()
    rank, earlier = min(n_classes - 1, d), previous.components if previous else _NO_AXES
    duals, parts = _axes(
        gram, mixtures, between, solved, rank, n_components or max(rank, 1), is_unit_in_total,
        rule.mean, rule.scale, earlier,
    )  # fmt: skip
    return Discriminants(*parts, rule), duals


@kernel
def _centered(priors: Floats, rows: Floats) -> Floats:
    """Each class's row less the mean of all, times the root of its prior."""
    mean, centered = priors @ rows, np.empty(rows.shape)
    for c in range(len(rows)):
        for i in range(len(mean)):
            centered[c, i] = np.sqrt(priors[c]) * (rows[c, i] - mean[i])
    return centered


@kernel
def _axes(
    values: Floats,
    mixtures: Floats,
    between: Floats,
    solved: Floats,
    rank: int,
    k: int,
    is_unit_in_total: bool,
    mean: Floats,
    scale: Floats,
    previous: Floats,
) -> tuple[Floats, tuple[Floats, Floats, Floats, Floats, float]]:
    """The duals, and the fields of `Discriminants`. The nu are on the diagonal of `values`."""
    count, total, d = 0, 0.0, len(mean)
    while count < rank and values[count, count] > 1e-14 * values[0, 0] + 1e-24:
        count, total = count + 1, total + values[count, count]
    left, right = mixtures[:k] @ between, mixtures[:k] @ solved
    duals, table, separations = np.zeros((k, d)), np.zeros((1 + k, d)), np.zeros(k)
    for j in range(min(count, k)):
        nu = separations[j] = values[j, j]
        length = np.sqrt(1 + nu) if is_unit_in_total else 1.0
        for i in range(d):
            duals[j, i] = length / np.sqrt(nu) * left[j, i] * scale[i]
            table[1 + j, i] = right[j, i] / (length * np.sqrt(nu) * scale[i])
    for j, sign in enumerate(steady_signs(duals, previous)):
        for i in range(d):
            table[0, i] = mean[i]
            table[1 + j, i] *= sign
            duals[j, i] *= sign
    return duals, (table[1:].copy(), np.ones(d), table, separations, total)
