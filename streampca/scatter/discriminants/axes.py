"""The discriminant axes that go with a class rule."""

from dataclasses import dataclass

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import LazyRowKernel, borrowed, kernel
from streampca.core.linalg import (
    EXACT,
    dot,
    jacobi,
    multiply,
    multiply_transposed,
    product,
    steady_sign,
)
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
    _fill_sides.call(rule.priors, rule.offsets, rule.weights, sides)
    if n_classes > _FEW_CLASSES:
        if n_classes > d:  # fewer rows give the same H'H
            sides = np.linalg.qr(sides[0])[0].T @ sides
        sides = np.linalg.eigh(sides[0] @ sides[1].T)[1].T[::-1].copy() @ sides
    k, earlier = n_components or max(rank, 1), previous.components if previous else _NO_AXES
    results = table, duals, separations = np.zeros((1 + k, d)), np.zeros((k, d)), np.zeros(k)
    given = rule.mean, rule.scale, earlier
    total = _fill_axes.call(sides, rank, is_unit_in_total, given, results)
    scale = previous.scale if previous and len(previous.scale) == d else np.ones(d)
    return Discriminants(table[1:].copy(), scale, table, separations, total, rule), duals


@LazyRowKernel
@kernel
def _fill_sides(priors: Floats, offsets: Floats, weights: Floats, sides: Floats) -> None:
    """H and G: centred rows times the roots of the priors. With few classes, U'H and U'G."""
    (n, d), sides = offsets.shape, borrowed(sides)
    for side, rows in enumerate((offsets, weights)):
        mean = product(priors.reshape(1, n), rows)
        for c in range(n):
            for i in range(d):
                sides[side, c, i] = np.sqrt(priors[c]) * (rows[c, i] - mean[0, i])
    if n <= _FEW_CLASSES:
        gram, mixtures, unmixed = np.empty((n, n)), np.empty((n, n)), sides.copy()
        multiply_transposed(sides[0], sides[1], gram)
        gram += np.trace(gram) * np.eye(n)  # a shift spares the sweeps for the zero eigenvalue
        jacobi(gram, mixtures, EXACT)
        for side in range(2):
            multiply(mixtures, unmixed[side], sides[side])


@LazyRowKernel
def _fill_axes(sides: Floats, rank: int, is_in_total: bool, given: tuple, results: tuple) -> float:
    """From U'H and U'G. Returns the sum of the nu."""
    (mean, scale, previous), (table, duals, separations), total = given, results, 0.0
    for i in range(len(mean)):
        table[0, i] = mean[i]
    for j in range(rank):
        nu = dot(sides[0, j], sides[1, j])
        if not nu > 1e-14 * separations[0] + 1e-24:
            break
        total += nu
        if j < len(duals):
            separations[j], length = nu, np.sqrt(1 + nu) if is_in_total else 1.0
            for i in range(len(mean)):
                duals[j, i] = sides[0, j, i] * scale[i]
            sign = steady_sign(duals[j], previous[j] if j < len(previous) else mean[:0])
            gain = sign / np.sqrt(nu)
            for i in range(len(mean)):
                duals[j, i] *= gain * length
                table[1 + j, i] = gain * sides[1, j, i] / (length * scale[i])
    return total
