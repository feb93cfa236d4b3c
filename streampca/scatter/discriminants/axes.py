"""The discriminant axes that go with a class rule."""

import numpy as np

from streampca.core.alignment import steady_signs
from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.linalg import EXACT, jacobi
from streampca.scatter.discriminants.class_rule import ClassRule

_MOST_FOR_JACOBI = 10  # classes; beyond that LAPACK is quicker


def discriminant_axes(
    rule: ClassRule, width: int, is_unit_in_total: bool, previous: Floats
) -> tuple[Floats, Floats, Floats, float]:
    """Solve H'H w = nu A w for the largest nu, where H'H is the covariance between classes.

        G = H A^-1;    H G' = U diag(nu) U';    W = diag(nu)^-1/2 U' G

    Each w has w'A w = 1, or with `is_unit_in_total`, w'(A + H'H) w = 1, and its sign agrees with
    `previous`. Returns the projection table, the duals, the nu, and the sum of all nu. An axis's
    dual has the product 1 with it and 0 with the others, whatever the units.
    """
    n_classes, d = rule.offsets.shape
    sides = np.empty((2, n_classes, d))
    _center(rule.priors, rule.offsets, rule.weights, sides)
    if n_classes > d:  # fewer rows give the same H'H
        basis, between = np.linalg.qr(sides[0])
        sides = np.array([between, basis.T @ sides[1]])
    gram = sides[0].dot(sides[1].T)
    if len(gram) <= _MOST_FOR_JACOBI:
        jacobi(gram, vectors := np.empty(gram.shape), EXACT)
    else:
        values, columns = np.linalg.eigh(gram)
        gram, vectors = np.diag(values[::-1]), columns.T[::-1].copy()
    table, duals, separations = np.zeros((1 + width, d)), np.zeros((width, d)), np.zeros(width)
    total = _fill_axes(
        gram, vectors, sides, n_classes - 1, is_unit_in_total, rule.mean, rule.scale, previous,
        table, duals, separations,
    )  # fmt: skip
    return table, duals, separations, total


@kernel
def _center(priors: Floats, offsets: Floats, weights: Floats, sides: Floats) -> None:
    """H and G: each class's row less the mean of all, times the root of its prior."""
    for side, rows in enumerate((offsets, weights)):
        mean = np.zeros(rows.shape[1])
        for c in range(len(rows)):
            for i in range(len(mean)):
                mean[i] += priors[c] * rows[c, i]
        for c in range(len(rows)):
            root = np.sqrt(priors[c])
            for i in range(len(mean)):
                sides[side, c, i] = root * (rows[c, i] - mean[i])


@kernel
def _fill_axes(
    values: Floats,
    vectors: Floats,
    sides: Floats,
    most: int,
    is_unit_in_total: bool,
    mean: Floats,
    scale: Floats,
    previous: Floats,
    table: Floats,
    duals: Floats,
    separations: Floats,
) -> float:
    count, total = 0, 0.0
    while count < min(most, len(values)) and values[count, count] > 1e-14 * values[0, 0] + 1e-24:
        count, total = count + 1, total + values[count, count]
    count, axes = min(count, len(duals)), table[1:]
    for i in range(len(mean)):
        table[0, i] = mean[i]
    if count:
        np.dot(vectors[:count], sides[0], duals[:count])
        np.dot(vectors[:count], sides[1], axes[:count])
    for j in range(count):
        nu = separations[j] = values[j, j]
        root, length = np.sqrt(nu), 1 / np.sqrt(1 + nu) if is_unit_in_total else 1.0
        for i in range(len(mean)):
            axes[j, i] *= length / root / scale[i]
            duals[j, i] *= scale[i] / (length * root)
    signs = steady_signs(duals, previous)
    for j in range(count):
        for i in range(len(mean)):
            axes[j, i] *= signs[j]
            duals[j, i] *= signs[j]
    return total
