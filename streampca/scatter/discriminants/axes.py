"""The discriminant axes that go with a class rule."""

from dataclasses import dataclass

import numpy as np

from streampca.core.alignment import rotate_onto, steady_signs
from streampca.core.arrays import Floats
from streampca.core.jit import borrowed, kernel
from streampca.core.linalg import EXACT, jacobi, multiply, multiply_transposed
from streampca.core.linear import Projection
from streampca.scatter.discriminants.class_rule import ClassRule

_MOST_STEPPED_CLASSES = 16  # beyond that, LAPACK is quicker than a step's kernel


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
    values, columns = np.linalg.eigh(sides[0] @ sides[1].T)
    mixed = columns.T[::-1][:width] @ sides
    table, duals, separations = np.zeros((1 + width, d)), np.zeros((width, d)), np.zeros(width)
    total = _fill_axes(
        values[::-1].copy(), mixed, n_classes - 1, is_unit_in_total, rule.mean, rule.scale,
        previous, table, duals, separations,
    )  # fmt: skip
    return table, duals, separations, total


def step_discriminants(solution: Discriminants, is_unit_in_total: bool, steady: bool) -> bool:
    """Give `solution` the axes of its rule in place, if one kernel call can do so."""
    rule, k = solution.rule, len(solution.components)
    if not k <= _MOST_STEPPED_CLASSES >= len(rule.priors):
        return False
    if steady and solution.rotation is None:
        solution.rotation = np.eye(k)
    solution.__dict__.pop("by_column", None)
    solution.total = _step(
        rule.priors, rule.offsets, rule.weights, rule.mean, rule.scale, is_unit_in_total,
        solution.components, solution.table, solution.separations, solution.rotation,
    )  # fmt: skip
    return True


@kernel
def _step(
    priors: Floats,
    offsets: Floats,
    weights: Floats,
    mean: Floats,
    scale: Floats,
    is_unit_in_total: bool,
    components: Floats,
    table: Floats,
    separations: Floats,
    rotation: Floats | None,
) -> float:
    (n, d), k = offsets.shape, len(components)
    sides, mixed, squares = np.empty((2, n, d)), np.empty((2, min(k, n), d)), np.empty((2, n, n))
    duals, previous, values = np.empty((k, d)), table[1:].copy(), np.empty(n)
    _center(priors, offsets, weights, sides)
    multiply_transposed(sides[0], sides[1], squares[0])
    jacobi(squares[0], squares[1], EXACT)
    for c in range(n):
        values[c] = squares[0, c, c]
    for side in range(2):
        multiply(squares[1], sides[side], mixed[side])
    most = min(n - 1, d)
    total = _fill_axes(
        values, mixed, most, is_unit_in_total, mean, scale, components, table, duals, separations
    )
    for j in range(k):
        for i in range(d):
            components[j, i] = table[1 + j, i]
    if rotation is not None:
        rotate_onto(duals, previous, table[1:], rotation)
    return total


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
    mixed: Floats,
    most: int,
    is_unit_in_total: bool,
    mean: Floats,
    scale: Floats,
    previous: Floats,
    table: Floats,
    duals: Floats,
    separations: Floats,
) -> float:
    """From the eigenvalues, and U'H and U'G in `mixed`. Returns the sum of those that count."""
    count, total, axes = 0, 0.0, borrowed(table)[1:]
    while count < min(most, len(values)) and values[count] > 1e-14 * values[0] + 1e-24:
        count, total = count + 1, total + values[count]
    for i in range(len(mean)):
        table[0, i] = mean[i]
    for j in range(len(duals)):
        nu = separations[j] = values[j] if j < count else 0.0
        length, source = 1 / np.sqrt(1 + nu) if is_unit_in_total else 1.0, min(j, len(mixed[0]) - 1)
        gain = 1 / np.sqrt(nu) if nu else 0.0
        for i in range(len(mean)):
            duals[j, i] = gain / length * mixed[0, source, i] * scale[i]
            axes[j, i] = gain * length * mixed[1, source, i] / scale[i]
    signs = steady_signs(duals, previous)
    for j in range(len(duals)):
        for i in range(len(mean)):
            axes[j, i] *= signs[j]
            duals[j, i] *= signs[j]
    return total
