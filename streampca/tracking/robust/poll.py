"""Poll random rows, to take back a component that a minority of bad rows has won.

Bad rows that lie together can win a component before the good ones have shown theirs. No small
step undoes that, since the scales grow to cover the direction that was missed. So rows are polled
at random. The first few give a rival axis, the residuals' main direction. With the basis it makes
k + 1 fixed axes, and the rest are noted by their coordinates on those. If most lie much nearer to
another hyperplane than to the basis, that becomes the basis.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import kernel
from streampca.core.linalg import add_scaled, dot, orthonormalise
from streampca.core.solvers import cholesky, cholesky_solve
from streampca.tracking.robust.basis import scrambled
from streampca.tracking.robust.scores import (
    AGE,
    BASIS,
    DEVIATION,
    HUGE,
    MEAN,
    N_POLLED,
    OBSERVED,
    RESIDUAL,
    SCALE,
    TYPICAL,
    WEIGHT,
    WIDTH,
    loaded,
    median_size,
)

# `reference` has the MEAN and SCALE that a poll began with, then its axes, with the rival last.
AXES = 2
RIVAL_ROWS = 20  # these rows find the rival axis; N_POLLED is negative meanwhile
_RIVAL_RATE = 0.3  # a direction that is most of the residual is found in ten rows
_LEAST_LENGTH = 1e-6  # an axis with less of its length outside the others is dependent
_SPAN = 3.0  # half-lives that a poll is spread over, so that no burst is most of it
# With a fifth of the rows bad, one of these many starts is a bad row in 97% of polls.
_STARTS, _REFINEMENTS = 16, 3
# A hyperplane wins if this share of the rows are this many times nearer to it, and by this many
# scales. Were it only as good as the basis, under a fifth would be.
_MAJORITY, _MARGIN, _LEAST_GAIN = 0.55, 3.0, 0.5


def poll_size(n_components: int) -> int:
    """Enough rows that no hyperplane suits half of them by chance."""
    return 48 + 12 * n_components


@kernel
def poll_row(
    features: Floats,
    cells: Floats,
    misfit: float,
    half_life: float,
    reference: Floats,
    poll: Floats,
    summary: Floats,
) -> bool:
    """Note this row if it is drawn, with its outliers clipped. True if that completes a poll.

    After its coordinates comes the squared distance within which a hyperplane would fit it better.
    """
    draw = scrambled(int(summary[AGE] % 2**31)) + 0.5
    if draw * min(summary[AGE], _SPAN * half_life) > len(poll):
        return False
    d, row, axes = cells.shape[1], int(summary[N_POLLED]), reference[AXES:]
    summary[N_POLLED] = row + 1 if row + 1 < len(poll) else -RIVAL_ROWS
    residual, point = np.empty(d), np.empty(d)
    for i in range(d):
        limit = WIDTH * misfit * cells[OBSERVED, i]
        residual[i] = min(max(cells[RESIDUAL, i], -limit), limit)
    if row < 0:
        along = dot(residual, axes[-1]) if row > -RIVAL_ROWS else 0.0
        step = _RIVAL_RATE * along / (1 + dot(residual, residual)) if along else 1.0
        add_scaled(axes[-1], step, residual)  # Oja's rule
        _normalise(axes[-1])
        if row == -1:
            _fix_reference(features, cells, reference)
        return False
    for i in range(d):
        deviation = cells[DEVIATION, i] - cells[RESIDUAL, i] + residual[i]
        shift = (features[MEAN, i] - reference[MEAN, i]) / reference[SCALE, i]
        stretch = min(features[SCALE, i] / reference[SCALE, i], HUGE)
        point[i] = min(max(shift + stretch * deviation, -HUGE), HUGE) if shift == shift else 0.0
        residual[i] *= stretch
    for a in range(len(axes)):
        poll[row, a] = dot(point, axes[a])
        add_scaled(point, -poll[row, a], axes[a])
    poll[row, -1] = dot(residual, residual) - dot(point, point)
    return row + 1 == len(poll)


@kernel
def _fix_reference(features: Floats, cells: Floats, reference: Floats) -> None:
    """The fit keeps moving, and coordinates on it would blur a hyperplane."""
    axes = reference[AXES:]
    for i in range(cells.shape[1]):
        reference[MEAN, i], reference[SCALE, i] = features[MEAN, i], features[SCALE, i]
        for a in range(len(axes) - 1):
            axes[a, i] = cells[BASIS + a, i]
    orthonormalise(axes, np.empty((0, 0)), _LEAST_LENGTH)


@kernel
def review(
    reference: Floats,
    poll: Floats,
    features: Floats,
    basis: Floats,
    scatter: Floats,
    summary: Floats,
) -> None:
    """Search by concentration steps: fit a hyperplane, keep the nearer half of the rows, repeat."""
    n, size, points = len(poll), len(basis) + 1, poll[:, :-1].copy()
    normal, distances, everyone = np.empty(size), np.empty(n), np.ones(n)
    for start in range(_STARTS):
        chosen = everyone.copy()
        for step in range(_REFINEMENTS + 1):
            centre, spread = _moments(points, chosen)
            if step == 0:  # the solve makes this the direction that sets the row furthest apart
                for a in range(size):
                    normal[a] = points[start, a] - centre[a]
            factor = loaded(spread, 1.0, 1.0)
            cholesky(factor, size, 1.0)
            cholesky_solve(factor, normal, size)
            _normalise(normal)
            offset = dot(normal, centre)
            for row in range(n):
                distances[row] = abs(dot(normal, points[row]) - offset)
            limit = median_size(distances, everyone)
            for row in range(n):
                chosen[row] = distances[row] <= limit
        n_nearer = 0
        for row in range(n):
            is_nearer = _MARGIN * distances[row] + _LEAST_GAIN < abs(points[row, -1] - centre[-1])
            n_nearer += is_nearer and distances[row] ** 2 < poll[row, -1]
        if n_nearer > _MAJORITY * n and dot(normal, normal) > 0:
            _adopt(normal, points, chosen, reference, features, basis, scatter, summary)
            return


@kernel
def _adopt(
    normal: Floats,
    points: Floats,
    chosen: Floats,
    reference: Floats,
    features: Floats,
    basis: Floats,
    scatter: Floats,
    summary: Floats,
) -> None:
    """Go on as if the chosen rows were all that had been learned.

    A Householder reflection takes the normal to the rival's place, and the hyperplane to the basis.
    """
    k, centre = len(basis), _moments(points, chosen)[0]
    normal[k] += 1.0 if normal[k] > 0 else -1.0
    _normalise(normal)
    for i in range(basis.shape[1]):
        loadings, scale = reference[AXES:, i].copy(), reference[SCALE, i]
        if not np.isnan(reference[MEAN, i]):
            features[MEAN, i] = reference[MEAN, i] + scale * dot(centre, loadings)
        add_scaled(loadings, -2 * dot(loadings, normal), normal)
        for a in range(k):
            basis[a, i] = loadings[a] * min(scale / summary[TYPICAL], HUGE)
    for row in range(len(points)):
        add_scaled(points[row], -2 * dot(points[row], normal), normal)
    spread = _moments(points, chosen)[1]
    for a in range(k):
        for b in range(k):
            scatter[a, b] = spread[a, b]
    summary[WEIGHT], summary[AGE] = dot(chosen, chosen), len(points)


@kernel
def _moments(points: Floats, chosen: Floats) -> tuple[Floats, Floats]:
    """The chosen points' mean, and their scatter about it."""
    size = points.shape[1]
    centre, spread, count = np.zeros(size), np.zeros((size, size)), dot(chosen, chosen)
    for row in range(len(points)):
        add_scaled(centre, chosen[row] / count, points[row])
    for row in range(len(points)):
        for a in range(size if chosen[row] else 0):
            for b in range(size):
                spread[a, b] += (points[row, a] - centre[a]) * (points[row, b] - centre[b])
    return centre, spread


@kernel
def _normalise(vector: Floats) -> None:
    length = np.sqrt(dot(vector, vector))
    for i in range(len(vector)):
        vector[i] = vector[i] / length if length > 0 else 0.0
