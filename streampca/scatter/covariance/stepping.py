"""Step a covariance's leading eigenvectors from where they were a few rows ago."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.linalg import EXACT, add_scaled, dot, jacobi, multiply, orthonormalise
from streampca.core.linear import STEPPED_OUTPUTS
from streampca.scatter.covariance.running import DIAGONAL, FACTOR, OFFSET

_WHOLE_WIDTH = 12  # up to here, stepping even all the axes is quicker than solving for them
_MOST_AXES = 24  # or a twelfth of the width
# Axes beyond the k-th speed up its convergence, and take its place when they overtake it.
_FEWEST_SPARE = 4
ROWS_LEFT_OUT = 0.005  # half of what a read may be stale by default
_MOST_ROUNDS = 15
# Smaller variances, as shares of the largest, are left to the solver that keeps their digits.
LEAST_VARIANCE = 1e-7
_DEPENDENT = 1e-12


def can_step(k: int, width: int, steady: bool) -> bool:
    """Whether stepping k axes is quicker than solving for them."""
    is_few = k <= width <= _WHOLE_WIDTH or k <= min(width // 2, max(_MOST_AXES, width // 12))
    return is_few and not (steady and k > STEPPED_OUTPUTS)


def n_stepped(k: int, width: int) -> int:
    """How many axes are stepped for k of them to be right."""
    return min(k + max(_FEWEST_SPARE, k // 2), width)


@kernel
def step_axes(
    matrix: Floats,
    features: Floats,
    excluded: Floats | None,
    k: int,
    concentration: float,
    loadings: Floats,
    axes: Floats,
    variances: Floats,
) -> bool:
    """Find the leading `axes` and `variances` of `RunningMoments.features`' covariance C.

    This is subspace iteration with the Rayleigh-Ritz step, outside the orthonormal `excluded` rows.
    It starts from `loadings`, the last axes times their standard deviations, and renews them.

    Leaving out a share s of n = 1 / `concentration` rows would give an eigenvector v with the value
    t a residual of |C v - t v|^2 = (s / n) t (the variance outside all the axes). That much is
    allowed. It returns whether the first k got so near.
    """
    (m, d), total = loadings.shape, 0.0
    images, scratch, unexplained = np.empty((m, d)), np.empty((m, d)), features[DIAGONAL].copy()
    if excluded is not None:
        products = np.empty(excluded.shape)
        _times(excluded, matrix, features, None, np.empty(excluded.shape), products)
        for j in range(len(excluded)):
            for i in range(d):
                unexplained[i] -= excluded[j, i] * products[j, i]
    for i in range(d):
        total += unexplained[i]
    if not 1e-70 < total < 1e70:  # products are squared
        return False
    _start(loadings, unexplained, k, axes)
    _times(axes, matrix, features, excluded, scratch, images)
    projected, rotation, tolerance = (
        np.empty((m, m)),
        np.empty((m, m)),
        ROWS_LEFT_OUT * concentration,
    )
    for _ in range(_MOST_ROUNDS):
        orthonormalise(images, rotation, _DEPENDENT)
        _times(images, matrix, features, excluded, axes, scratch)
        for a in range(m):
            for b in range(a + 1):
                projected[a, b] = projected[b, a] = dot(images[a], scratch[b])
        jacobi(projected, rotation, EXACT if m == d else np.sqrt(tolerance))
        multiply(rotation, images, axes)
        multiply(rotation, scratch, images)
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
                deviation = np.sqrt(variances[j])
                for i in range(d):
                    loadings[j, i] = deviation * axes[j, i]
            return True
    return False


@kernel
def _start(loadings: Floats, unexplained: Floats, k: int, start: Floats) -> None:
    """Copy `loadings`, with the feature that they explain least in place of each that is zero.

    The last spare one always starts so, or a new direction orthogonal to all would never be found.
    """
    m, d = loadings.shape
    n_kept = m - (k < m)
    for j in range(m):
        for i in range(d):
            start[j, i] = loadings[j, i] if j < n_kept else 0.0
            unexplained[i] -= start[j, i] * start[j, i]
    for j in range(m):
        if dot(start[j], start[j]) == 0:
            feature = 0
            for i in range(d):
                feature = i if unexplained[i] > unexplained[feature] else feature
            start[j, feature], unexplained[feature] = 1.0, -np.inf


@kernel
def _times(
    rows: Floats,
    matrix: Floats,
    features: Floats,
    excluded: Floats | None,
    scratch: Floats,
    products: Floats,
) -> None:
    """products = rows C, less their parts along `excluded`."""
    factors, offset = features[FACTOR], features[OFFSET]
    for j in range(len(rows)):
        for i in range(len(factors)):
            scratch[j, i] = rows[j, i] * factors[i]
    np.dot(scratch, matrix, products)
    for j in range(len(rows)):
        along = dot(rows[j], offset)
        for i in range(len(factors)):
            products[j, i] = products[j, i] * factors[i] + along * offset[i]
        if excluded is not None:
            for other in range(len(excluded)):
                add_scaled(products[j], -dot(products[j], excluded[other]), excluded[other])
