"""Sort rows: into states that are clearly apart, moves, clusters, and bad cells."""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.resolution import resolutions
from streampca.monitor.residuals import FAR
from streampca.monitor.rows import median_and_spread
from streampca.monitor.schema import Flags

MOVING = -1
MOST_STATES = 4  # more are set points of one process, which will also run between and beyond them
_LEAST_ROWS = 30  # of a state, and at least a twentieth of all rows
_VALLEY = 6.0  # how much sparser than its flanks: two bell curves about 7 sd apart
_APART = 2.0  # times the sum of two states' standard deviations
_WIDER = 2.5  # than its spread within a third of a stay, at most
_MOST_BAD = 0.3  # share of a sensor's values, on either side
_ABSURD = 100.0  # times the span of the values between those shares, which is about one sd
_FEW_BURSTS = 3


def find_states(rows: Floats) -> tuple[Ints, int]:
    """Each row's state, the largest first, or MOVING; and the rows of the longest move."""
    least, single = max(_LEAST_ROWS, len(rows) // 20), (np.zeros(len(rows), np.int64), 0)
    if not 1 < len(groups := sorted(_split(rows, least), key=len, reverse=True)) <= MOST_STATES:
        return single
    # A row goes where most of its sensors put it, since the one that split may be wrong or missing.
    centers, spreads = np.stack([median_and_spread(group) for group in groups], axis=1)
    ways = np.fmax.reduce(np.abs(centers - centers[0]))
    spreads = np.fmax(spreads, 1e-3 * ways + 1e-300)[:, None]
    distances = np.abs(rows - centers[:, None])
    costs = 2 * np.log(np.hypot(spreads, distances)) - np.log(spreads)
    states = np.where(np.isnan(costs).any(axis=0), 0, costs).sum(axis=2).argmin(axis=0)
    # A move is a stretch of rows that are far from their state, and that ends in another.
    is_out = (distances > FAR * spreads) & (ways > FAR * np.fmin.reduce(spreads))
    stretches = np.cumsum(~(is_far := is_out.any(axis=2)[states, np.arange(len(rows))]))
    states[is_far & np.isin(stretches, stretches[:-1][np.diff(states) != 0])] = MOVING
    if (np.bincount(states + 1, minlength=len(groups) + 1)[1:] < _LEAST_ROWS // 2).any():
        return single
    return states, min(int(np.bincount(stretches, states == MOVING).max()), 2 * least) + 1


def _split(rows: Floats, least: int) -> list[Floats]:
    """Part the rows again and again, at the deepest clear valley in any sensor's values."""
    valleys = [(*_valley(column, least // 2), j) for j, column in enumerate(rows.T)]
    for _, middle, j in sorted((each for each in valleys if each[0] > _VALLEY), reverse=True):
        is_high = rows[:, j] > middle
        n_switches = np.diff(is_high[seen := np.isfinite(rows[:, j])]).sum()
        sides = rows[is_high], rows[seen & ~is_high]
        if min(map(len, sides)) < max(least, 10 * n_switches):  # short stays are better predicted
            continue
        (high, above), (low, below) = (_one_state(side, (n_switches + 1) // 2) for side in sides)
        # One sensor elsewhere has dropped out, and a few that go there once follow a set point.
        n_varying = ((above + below > 0) | (np.abs(high - low) > 0)).sum()
        recurs = n_switches > 2  # or else sensors that wander may only have hurried once
        n_apart = (np.abs(high - low) > _APART * (1 if recurs else 2) * (above + below)).sum()
        if n_apart >= min(2, n_varying) and (recurs or n_apart > n_varying / 3):
            return _split(sides[0], least) + _split(sides[1], least)
    return [rows]


def _one_state(rows: Floats, n_stays: int) -> tuple[Floats, Floats]:
    """The centre of one side of a split, and its spread as if it held no further states."""
    center, spread = median_and_spread(rows)
    thirds = np.array_split(rows, max(1, min(3 * n_stays, len(rows) // 10)))
    within = median_and_spread(np.array([median_and_spread(part)[1] for part in thirds]))[0]
    # A slow sensor spreads wider over a stay than in a third. A coarse one may show no spread.
    return center, np.maximum(np.fmin(spread, _WIDER * within), resolutions(rows) / 2)


def _valley(column: Floats, flank: int) -> tuple[float, float]:
    """How much sparser than its flanks the sparsest stretch of the values is, and its middle."""
    x, best = np.sort(column[np.isfinite(column)]), (0.0, 0.0)
    finest = np.diff(np.unique(x)).min(initial=np.inf)  # or a coarse sensor would be all valleys
    for width in (flank, 2 * flank, 4 * flank, 8 * flank):  # the wider ones span slow moves
        if len(i := np.arange(3 * flank // 2, len(x) - width - 3 * flank // 2)):
            flanks = x[i] - x[i - flank] + x[i + width + flank] - x[i + width] + 2 * finest
            # Densities from so few rows are noisy, so narrow valleys must be as wide as the others.
            depths = (x[i + width] - x[i]) / np.maximum(flanks, 1e-9 * np.ptp(x))
            top, depth = i[depths.argmax()], depths.max() * min(1, 2 * flank / width)
            best = max(best, (depth, (x[top] + x[top + width]) / 2))
    return best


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
