"""Step a covariance's leading eigenvectors from where they were a few rows ago."""

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.core.jit import LazyRowKernel, kernel
from streampca.core.linalg import add_scaled, dot, jacobi, orthonormalise
from streampca.core.linear import STEPPED_OUTPUTS
from streampca.core.record import Fields, Record
from streampca.scatter.covariance.padded import add_product, padded_rows
from streampca.scatter.covariance.running import (
    CONCENTRATION,
    DIAGONAL,
    FACTOR,
    LATEST_WEIGHTS,
    LEFTOVER,
    N_LATEST,
    N_NEW,
    OFFSET,
    RunningMoments,
)

_MOST_AXES = 64  # or a twelfth of the width
# Axes beyond the k-th speed up its convergence, and take its place when they overtake it.
_FEWEST_SPARE = 4
ROWS_LEFT_OUT = 0.005  # half of what a read may be stale by default
_MOST_ROUNDS = 15
_WHOLE_SHARE = 0.01  # of the usual error, where the axes span all and one more sweep gets so near
# Smaller variances, as shares of the largest, are left to the solver that keeps their digits.
LEAST_VARIANCE = 1e-7
_DEPENDENT = 1e-12


def can_step(k: int, width: int, steady: bool) -> bool:
    """Whether stepping k axes is quicker than solving for them."""
    is_few = k <= min(width, max(_MOST_AXES, width // 12))
    return is_few and not (steady and k > STEPPED_OUTPUTS)


class Axes:
    """The k axes that are stepped, with spare ones, and the room that a step works in.

    Attributes:
        axes: (m, d), as rows. The next step starts from them.
        variances: (m,), along them, after a step.
        leading: The first k of each.
        products: The first k axes times the covariance, after a step, with padded rows.
    """

    def __init__(self, start: Floats, k: int) -> None:
        d = start.shape[1]
        m = -(-min(k + max(_FEWEST_SPARE, k // 2), d) // 4) * 4
        self.axes, self.variances = padded(start, (m, d)), np.zeros(m)
        self._rows, self._squares = padded_rows(4 * m + 1, d), np.zeros((2, m, m))
        # As of the last step: the axes times the covariance, and its features' factors.
        self._images, self._factors = self._rows[:m, :d], self._rows[4 * m, :d]
        self.leading, self.products = (self.axes[:k], self.variances[:k]), self._rows[:k]
        self._k = k

    def step(
        self, running: RunningMoments, features: Floats, excluded: Floats | None = None
    ) -> bool:
        """See `_step_axes`."""
        return (_step_freely if excluded is None else _step_outside).call(
            running.cells, running.latest, running.table, running.totals, features, excluded,
            self._k, self.axes, self.variances, self._rows, self._squares,
        )  # fmt: skip

    def record(self) -> Record:
        return {"axes": self.axes, "images": self._images, "factors": self._factors}

    def restore(self, saved: Fields) -> None:
        for name, array in self.record().items():
            array[:] = saved.floats(name, array.shape)


def _step_axes(
    matrix: Floats,
    latest: Floats,
    table: Floats,
    totals: Floats,
    features: Floats,
    excluded: Floats | None,
    k: int,
    axes: Floats,
    variances: Floats,
    rows: Floats,
    squares: Floats,
) -> bool:
    """Move `axes` to the leading eigenvectors of `RunningMoments.features`' covariance C.

    This is subspace iteration with the Rayleigh-Ritz step, outside the orthonormal `excluded` rows.
    After a few new rows, its first product is the last step's plus their share, rescaled. The
    newest row takes the last axis's place, so that a new direction is found at once.

    Leaving out a share s of n = 1 / concentration rows would give an eigenvector v with the value
    t a residual of |C v - t v|^2 = (s / n) t (the variance outside all the axes). That much is
    allowed. It returns whether the first k got so near.
    """
    (m, d), projected, rotation, total = axes.shape, squares[0], squares[1], 0.0
    images, vectors = rows[:m], rows[m : 2 * m]
    products, scratch, factors = rows[2 * m : 3 * m], rows[3 * m : 4 * m], rows[4 * m]
    covariance = matrix, latest, table, totals, features
    for i in range(d):
        total += features[DIAGONAL, i]
    if excluded is not None:
        for first in range(0, len(excluded), m):
            some = excluded[first : first + m]
            _times(some, covariance, scratch, products[: -(-len(some) // 4) * 4])
            for j in range(len(some)):
                total -= dot(some[j], products[j])
    if not 1e-70 < total < 1e70:  # products are squared
        return False
    n_latest, n_new, totals[N_NEW] = int(totals[N_LATEST]), int(totals[N_NEW]), 0
    is_centred = dot(features[OFFSET], features[OFFSET]) == 0
    is_near = (n_new <= n_latest) & (4 * n_new <= d) & is_centred & (dot(factors, factors) > 0)
    new = scratch[0, :d]
    for i in range(d):
        new[i] = features[FACTOR, i] / factors[i] if factors[i] else 0.0
        factors[i] = features[FACTOR, i]
    if is_near:
        for j in range(m):
            for i in range(d):
                images[j, i] *= new[i]
    else:
        for j in range(m if m < d else d):
            for i in range(d if dot(axes[j], axes[j]) == 0 else 0):
                axes[j, i] = 1 / (1 + (i * (j + 1)) % 7)  # any start will do
        if excluded is not None:
            _project_off(axes, excluded)
        _times(axes, covariance, scratch, images)
    for t in range(n_latest - n_new if n_new < n_latest else 0, n_latest):
        weight = totals[LATEST_WEIGHTS + t]
        for i in range(d):
            new[i] = latest[t, i] * factors[i]
        for j in range(m if is_near else 0):
            add_scaled(images[j, :d], weight * dot(axes[j], new), new)
        for i in range(d if (k < m < d) & (weight > 0) else 0):
            images[m - 1, i] = new[i]
    if excluded is not None:
        _project_off(images, excluded)
    tolerance = ROWS_LEFT_OUT * totals[CONCENTRATION]
    for _ in range(_MOST_ROUNDS):
        orthonormalise(images, rotation[:0], _DEPENDENT)
        _times(images, covariance, scratch, products)
        if excluded is not None:
            _project_off(products, excluded)
        for a in range(m):
            for b in range(a + 1):
                projected[a, b] = projected[b, a] = dot(images[a], products[b])
        jacobi(projected, rotation, np.sqrt(tolerance) * (_WHOLE_SHARE if m >= d else 1.0))
        add_product(rotation, images, m, 0.0, vectors)
        add_product(rotation, products, m, 0.0, images)
        outside, n_good = total, 0
        for j in range(m):
            variances[j], outside = max(projected[j, j], 0.0), outside - projected[j, j]
        if not variances[k - 1] > LEAST_VARIANCE * variances[0]:
            break
        outside = max(outside, LEAST_VARIANCE * variances[k - 1])
        for j in range(k):
            residual = dot(images[j], images[j]) * (1 - 1e-13) - dot(projected[j], projected[j])
            n_good += residual <= tolerance * variances[j] * outside
        if n_good == k:
            for j in range(m):
                for i in range(d):
                    axes[j, i] = vectors[j, i]
            return True
        # A flat spectrum converges sooner once the other eigenvalues lie around zero.
        shift = min(outside / max(d - m, 1), variances[k - 1] / 2)
        for j in range(m):
            add_scaled(images[j], -shift, vectors[j])
    return False


# Most models exclude nothing, and need not wait for that code to be compiled.
_step_freely, _step_outside = LazyRowKernel(_step_axes), LazyRowKernel(_step_axes)


@kernel
def _times(rows: Floats, covariance: tuple[Floats, ...], scratch: Floats, products: Floats) -> None:
    """products = rows C, where C is held as a matrix, or else as the latest rows and a diagonal."""
    matrix, latest, table, totals, features = covariance
    factors, offset = features[FACTOR], features[OFFSET]
    for j in range(len(rows)):
        for i in range(len(factors)):
            scratch[j, i] = rows[j, i] * factors[i]
    n_terms = len(factors) if len(matrix) else int(totals[N_LATEST])
    for j in range(0 if len(matrix) else len(rows)):
        for t in range(n_terms):
            products[j, t] = totals[LATEST_WEIGHTS + t] * dot(latest[t], scratch[j])
        for t in range(n_terms):
            scratch[j, t] = products[j, t]
    add_product(scratch, matrix if len(matrix) else latest, n_terms, 0.0, products)
    is_plain = len(matrix) > 0 and dot(offset, offset) == 0
    for j in range(len(rows)):
        row, product = rows[j], products[j]
        if is_plain:
            for i in range(len(factors)):
                product[i] *= factors[i]
        else:
            along = dot(offset, row)
            for i in range(len(factors)):
                leftover = table[LEFTOVER, i] * row[i] * factors[i]
                product[i] = (product[i] + leftover) * factors[i] + along * offset[i]


@kernel
def _project_off(rows: Floats, excluded: Floats) -> None:
    for a in range(len(excluded)):
        axis = excluded[a]
        for j in range(len(rows) if dot(axis, axis) else 0):
            add_scaled(rows[j, : len(axis)], -dot(axis, rows[j]), axis)
