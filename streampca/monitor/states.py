"""Sort rows: into states that are clearly apart, moves, clusters, and bad cells."""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.resolution import resolutions
from streampca.monitor.residuals import FAR
from streampca.monitor.rows import mean_and_scale, median_and_spread, quantiles
from streampca.monitor.schema import Flags

MOVING = -1
MOST_STATES = 4  # more are set points of one process, which will also run between and beyond them
_LEAST_ROWS = 30  # of a state, and at least a twentieth of all rows
_LEAST_STAY = 20  # rows on average; a plant that switches faster is better predicted as one state
_APART = 3.5  # times the sum of two states' standard deviations
_MOST_BAD = 0.3  # share of a sensor's values, on either side
_ABSURD = 100.0  # times the span of the values between those shares, which is about one sd
_FEW_BURSTS = 3


def find_states(rows: Floats) -> tuple[Ints, int]:
    """Each row's state, the largest first, or MOVING; and the rows of the longest move."""
    n, steps, least = len(rows), resolutions(rows), max(_LEAST_ROWS, len(rows) // 20)
    tamed = rows.clip(*quantiles(rows, [0.03, 0.97]))  # spikes must not pass for a state
    z = np.nan_to_num((tamed - (units := mean_and_scale(tamed))[0]) / units[1])
    ordered = z[np.argsort(z @ np.linalg.eigh(z.T @ z)[1][:, -1])]  # along the principal axis
    for k in range(min(MOST_STATES, n // least), 1, -1):
        labels = closest(z, k_means(ordered, k))
        stays = np.bincount(labels[np.diff(labels, prepend=-1) != 0], minlength=k)
        sizes = np.bincount(labels, minlength=k)
        if (sizes < np.maximum(least, _LEAST_STAY * stays)).any():
            continue
        states = np.argsort(np.argsort(-sizes, kind="stable"))[labels]
        centers, spreads = np.stack([median_and_spread(rows[states == s]) for s in range(k)], 1)
        ways, spreads = np.abs(centers[:, None] - centers), np.fmax(spreads, steps / 2)
        # One sensor elsewhere has dropped out, and what goes there once may be wander.
        recurs, n_varying = stays.sum() > 2 * k, z.any(axis=0).sum()
        is_apart = ways > _APART * (1 if recurs else 2) * (spreads[:, None] + spreads)
        n_apart = is_apart.sum(axis=2)[np.triu_indices(k, 1)].min()
        if n_apart >= min(2, n_varying) and (recurs or n_apart > n_varying / 3):
            # A move is a stretch of rows that are far from their state, and that ends in another.
            is_out = np.abs(rows - centers[states]) > FAR * spreads[states] + 1e-3 * ways[0, 1]
            stretches = np.cumsum(~(is_far := is_out[:, is_apart.any(axis=(0, 1))].any(axis=1)))
            is_moving = is_far & np.isin(stretches, stretches[:-1][np.diff(states) != 0])
            longest = min(int(np.bincount(stretches, is_moving).max()), 2 * least)
            if is_far.mean() < 0.2:  # or else they are further set points
                return np.where(is_moving, MOVING, states), longest + 1
    return np.zeros(n, np.int64), 0


def remove_bad_cells(windows: Floats) -> None:
    """Make missing, in place, spikes and codes: values that a wide gap parts from all the rest."""
    rows = windows[:, -1]
    for j in np.flatnonzero(np.isfinite(rows).sum(axis=0) >= _LEAST_ROWS // 4).tolist():
        x = np.sort(rows[np.isfinite(rows[:, j]), j])
        n_outer = int(_MOST_BAD * len(x))
        center, span = x[len(x) // 2], x[-1 - n_outer] - x[n_outer]
        gap = FAR * span * (1 + _LEAST_ROWS / len(x))  # a few values leave gaps by chance
        absurd = _ABSURD * max(span or abs(center) or np.inf, abs(center) / 10)
        for side, outward in ((1, x[-1 - n_outer :]), (-1, x[n_outer::-1])):
            ways = side * (outward - center)
            for way in ways[1:][np.diff(ways) > np.maximum(gap, ways[:-1])]:
                is_far = side * (windows[:, :, j] - center) >= way
                if way > absurd or not _is_habit(rows, j, is_far[:, -1], not span):
                    windows[is_far, j] = np.nan
                    break


def _is_habit(rows: Floats, j: int, is_far: Flags, is_coarse: bool) -> bool:
    if is_coarse:  # it shows its next level again
        return bool(is_far.sum() > 1)
    if np.diff(is_far, prepend=False).sum() <= 2 * _FEW_BURSTS:
        return False
    # One value that recurs is a code, unless other sensors go with it, as when a pump stops.
    (usual, spread), then = median_and_spread(rows), median_and_spread(rows[is_far])[0]
    has_moved = np.abs(then - usual) > (1 + FAR / np.sqrt(is_far.sum())) * spread
    return bool(np.ptp(rows[is_far, j]) or np.delete(has_moved, j).any())


def cut_at_changes(windows: Floats, modes: Ints) -> None:
    """Make missing, in place, the part of each window that lies in another mode."""
    for lag in range(1, windows.shape[1]):
        windows[lag:][modes[lag:] != modes[:-lag], : windows.shape[1] - lag] = np.nan


def closest(rows: Floats, centers: Floats) -> Ints:
    return ((centers * centers).sum(axis=1) - 2 * rows @ centers.T).argmin(axis=1)


def k_means(rows: Floats, k: int) -> Floats:
    """Lloyd's method, from k consecutive stretches. A centre that loses its rows is dropped."""
    if k > 1:  # medians of three rows, since a centre is where the plant stays, and no outlier
        blocks = rows[len(rows) % 3 :].reshape(-1, 3, rows.shape[1])
        rows = np.sort(blocks[:: 1 + len(blocks) // 4000], axis=1)[:, 1]
    labels: Ints = np.arange(len(rows)) * k // len(rows)
    for _ in range(8 if k > 1 else 1):
        members = (labels == np.unique(labels)[:, None]).astype(float)
        centers = members @ rows / members.sum(axis=1, keepdims=True)
        labels = closest(rows, centers)
    return centers
