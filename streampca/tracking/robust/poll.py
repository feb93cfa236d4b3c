"""Poll random rows, to take back a component that a minority of bad rows has won.

Bad rows that lie together can win a component before the good ones have shown theirs. No small
step undoes that, since the scales grow to cover the direction that was missed. So rows are polled
at random. The first few give a rival axis, the residuals' main direction, which with the basis
spans k + 1 dimensions. If most of the rest lie much nearer to another hyperplane there than to the
basis, that becomes the basis.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.interrupts import uninterrupted
from streampca.core.jit import kernel
from streampca.tracking.robust.scores import ROUNDING_ERROR, WIDTH, Cells
from streampca.tracking.robust.state import HUGE, State

_RIVAL_ROWS = 20
_SPAN = 3.0  # half-lives that a poll is spread over, so that no burst is most of it
_SHORTEST_SPAN = 600  # rows, since a review takes as long as learning fifty
# With a fifth of the rows bad, one of these many starts is a bad row in 97% of polls.
_STARTS, _STEPS = 16, 4
# A hyperplane wins if this share of the rows are this many times nearer to it, and by this many
# scales. Were it only as good as the basis, under a fifth would be.
_MAJORITY, _MARGIN, _LEAST_GAIN = 0.55, 3.0, 0.5


@kernel
def scrambled(number: int) -> float:
    """A number between -1/2 and 1/2 with no pattern, and the same on every machine."""
    for _ in range(3):
        number = (number * number % 2147483647 + 48271 * number + 12345) % 2147483647
    return number / 2147483647 - 0.5


@kernel
def poll_row(state: State, cells: Cells, misfit: float, half_life: float) -> None:
    """Keep this row if it is drawn, with its outliers clipped and its missing cells filled."""
    summary, length = state.summary[0], 0.0
    span = min(summary["age"], max(_SPAN * half_life, _SHORTEST_SPAN))
    if (scrambled(int(summary["age"] % 2**31)) + 0.5) * span < len(state.poll):
        row = state.poll[summary["n_polled"]]
        for i in range(len(state.mean)):
            limit = WIDTH * misfit * cells.observed[i]
            residual = min(max(cells.residuals[i], -limit), limit)
            fit = cells.deviations[i] - cells.residuals[i]
            row[i] = state.mean[i] + state.scales[i] * (fit + residual)
            length += residual**2
        row[-1] = np.sqrt(length)
        summary["n_polled"] += 1


@uninterrupted
@np.errstate(over="ignore")
def review(state: State) -> None:
    """Judge a complete poll. If a hyperplane wins, go on as if its rows were all there had been."""
    summary, scales = state.summary[0], state.scales
    rows = np.nan_to_num((state.poll[:, :-1] - state.mean) / scales).clip(-HUGE, HUGE)
    stretch = (scales / summary["typical_scale"]).clip(1 / HUGE, HUGE)
    axes = np.linalg.qr((state.basis / stretch).T)[0].T
    residuals = rows - rows @ axes.T @ axes
    lengths = np.linalg.norm(residuals, axis=1)
    directions = residuals[:_RIVAL_ROWS] / (1 + lengths[:_RIVAL_ROWS, None])
    rival = np.linalg.eigh(directions @ directions.T)[1][:, -1] @ directions
    axes = np.vstack([axes, rival / (np.linalg.norm(rival) + 1e-300)])
    points = rows[_RIVAL_ROWS:] @ axes.T
    # A row that was fitted well when it came is no witness, however far the basis has since moved.
    gains = (state.poll[:, -1] ** 2 - lengths**2)[_RIVAL_ROWS:] + points[:, -1] ** 2

    normals, centres, scatters, distances = _hyperplanes(points)
    is_nearer = _MARGIN * distances + _LEAST_GAIN < abs(points[:, -1] - centres[:, -1:])
    shares = (is_nearer & (distances**2 < gains)).mean(axis=1)
    summary["n_polled"], best = 0, shares.argmax()
    if shares[best] > _MAJORITY and normals[best].any():
        plane = np.linalg.svd(normals[best, None])[2][1:]
        state.mean[:] += scales * (centres[best] @ axes)
        state.basis[:] = plane @ axes * stretch
        state.scatter[:] = plane @ scatters[best] @ plane.T
        summary["weight"], summary["age"] = len(points) / 2, len(points)


def _hyperplanes(points: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """For each start: a normal, the centre and scatter of its points, and every point's distance.

    These are concentration steps: fit a hyperplane, keep the nearer half of the points, repeat.
    """
    n, columns, identity = len(points), points.T.copy(), np.eye(points.shape[1])
    # The first solve makes each of these the direction that sets its row furthest apart.
    normals, chosen = points[:_STARTS] - points.mean(axis=0), np.ones((_STARTS, n))
    for _ in range(_STEPS):
        counts = chosen.sum(axis=1, keepdims=True)
        centres, squares = chosen @ points / counts, (columns * chosen[:, None]) @ points
        scatters = squares - centres[:, None] * (counts * centres)[..., None]
        ridges = (1 + ROUNDING_ERROR * n * squares.max(axis=(1, 2), keepdims=True)) * identity
        normals = np.linalg.solve(scatters + ridges, normals[..., None])[..., 0]
        normals /= np.sqrt(np.vecdot(normals, normals))[:, None] + 1e-300
        distances = abs(normals @ columns - np.vecdot(normals, centres)[:, None])
        chosen = 1.0 * (distances <= np.partition(distances, n // 2)[:, n // 2, None])
    return normals, centres, scatters, distances
