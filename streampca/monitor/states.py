"""Sort the rows of a warm-up: into states that are clearly apart, moves, and bad cells."""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.resolution import resolutions
from streampca.monitor.gaussian import FAR
from streampca.monitor.sensors import mean_angles
from streampca.monitor.tables import Flags

MOVING = -1
MOST_STATES = 4  # more are set points of one process, which will also run between and beyond them
_LEAST_ROWS = 30  # of a state, and at least a twentieth of all rows
_LEAST_STAY = 20  # rows on average; a plant that switches faster is better predicted as one state
_VALLEY = 6.0  # how much sparser than its flanks: two bell curves about 7 sd apart
_APART = 2.0  # times the sum of two states' standard deviations
_WIDER = 2.5  # a slow sensor spreads this much wider over a stay than within a third of it
_MOST_BAD = 0.3  # share of a sensor's values, on either side
_ABSURD = 100.0  # times the span of the values between those shares, which is about one sd
_FEW_BURSTS = 3


def find_states(rows: Floats, angles: Flags) -> tuple[Ints, int]:
    """Each row's state, the largest first, or MOVING; and the rows of the longest move."""
    rows = (
        np.where(angles, (rows - mean_angles(rows * angles)[0] + 180) % 360, rows)
        if angles.any()
        else rows
    )
    least = max(_LEAST_ROWS, len(rows) // 20)
    groups: list[Ints] = []
    pending = [np.arange(len(rows))]
    while pending and len(groups) + len(pending) <= MOST_STATES:
        group = pending.pop(0)
        if (is_high := _split(rows[group], least)) is not None:
            pending += [group[is_high], group[~is_high]]
        else:
            groups.append(group)
    if len(groups) == 1 or pending:
        return np.zeros(len(rows), np.int64), 0

    # A row goes where most of its sensors put it, since the one that split may be wrong or missing.
    groups.sort(key=len, reverse=True)
    centers, spreads = np.stack([_center_and_spread(rows[group]) for group in groups], axis=1)
    spreads = np.fmax(spreads, 1e-3 * np.fmax.reduce(np.abs(centers - centers[0])) + 1e-300)
    distances = np.array([np.abs(rows - c) for c in centers])
    costs = np.log(np.hypot(spreads[:, None], distances)) * 2 - np.log(spreads[:, None])
    states = np.where(np.isnan(costs).any(axis=0), 0, costs).sum(axis=2).argmin(axis=0)
    is_far = distances[states, np.arange(len(rows))] > FAR * spreads[states]
    differs = np.fmax.reduce(np.abs(centers - centers[0])) > FAR * np.fmin.reduce(spreads)
    settled = np.r_[-1, np.flatnonzero(~is_far[:, differs].any(axis=1)), len(rows)]
    longest = 0
    for switch in np.flatnonzero(np.diff(states)) + 1:
        after = np.searchsorted(settled, switch)
        start, stop = (
            max(settled[after - 1] + 1, switch - least),
            min(settled[after], switch + least),
        )
        states[start:stop], longest = MOVING, max(longest, stop - start + 1)
    sizes = np.bincount(states + 1, minlength=len(groups) + 1)[1:]
    if (sizes < _LEAST_ROWS // 2).any():
        return np.zeros(len(rows), np.int64), 0
    return states, int(longest)


def _split(rows: Floats, least: int) -> np.ndarray | None:
    """Which rows lie above the deepest valley of any sensor's values, if there is a clear one."""
    if len(rows) < 2 * least:
        return None
    valleys = np.array([_valley(column, least) for column in rows.T])
    for j in np.argsort(-valleys[:, 0], kind="stable")[: (valleys[:, 0] > _VALLEY).sum()]:
        latest = np.maximum.accumulate(np.where(np.isnan(rows[:, j]), 0, np.arange(len(rows))))
        is_high = rows[latest, j] > valleys[j, 1]
        smaller, n_switches = min(is_high.sum(), (~is_high).sum()), np.diff(is_high).sum()
        if smaller < max(least, _LEAST_STAY * n_switches / 2):
            continue
        n_stays = (n_switches + 1) // 2
        (high, above), (low, below) = (
            _one_state(rows[side], n_stays) for side in (is_high, ~is_high)
        )
        # One sensor elsewhere has dropped out, and a few that go there once follow a set point.
        n_varying = ((above + below > 0) | (np.abs(high - low) > 0)).sum()
        recurs = n_switches > 2  # or else sensors that wander may only have hurried once
        n_apart = (np.abs(high - low) > _APART * (1 if recurs else 2) * (above + below)).sum()
        if n_apart >= min(2, n_varying) and (recurs or n_apart > n_varying / 3):
            return is_high
    return None


def _one_state(rows: Floats, n_stays: int) -> tuple[Floats, Floats]:
    """The centre of one side of a split, and its spread as if it held no further states."""
    center, spread = _center_and_spread(rows)
    parts = np.array_split(rows, max(1, min(3 * n_stays, len(rows) // 10)))
    within = _center_and_spread(np.array([_center_and_spread(part)[1] for part in parts]))[0]
    # A coarse sensor that mostly rests has no spread between its quartiles.
    return center, np.maximum(np.fmin(spread, _WIDER * within), resolutions(rows) / 2)


def _valley(column: Floats, least: int) -> tuple[float, float]:
    """How much sparser than its flanks the sparsest stretch of the values is, and its middle."""
    x = np.sort(column[np.isfinite(column)])
    flank, best = least // 2, (0.0, 0.0)
    steps = np.diff(x)
    if not steps.any():
        return best
    resolution = steps[steps > 0].min()  # or every coarse sensor would be all valleys
    for width in (flank, 2 * flank, 4 * flank, 8 * flank):  # the wider ones span slow moves
        i = np.arange(flank + flank // 2, len(x) - width - flank - flank // 2)
        if len(i):
            flanks = x[i] - x[i - flank] + x[i + width + flank] - x[i + width] + 2 * resolution
            depths = (x[i + width] - x[i]) / np.maximum(flanks, 1e-9 * (x[-1] - x[0]))
            top = i[depths.argmax()]
            # Densities from so few rows are noisy, so narrow valleys must be as wide as the others.
            best = max(
                best, (depths.max() * min(1, 2 * flank / width), (x[top] + x[top + width]) / 2)
            )
    return best


def _center_and_spread(rows: Floats) -> Floats:
    """The median, and a standard deviation from the quartiles. NaN if empty."""
    ordered, counts = np.sort(rows, axis=0), np.isfinite(rows).sum(axis=0)
    places = np.rint(np.outer([0.25, 0.5, 0.75], np.maximum(counts - 1, 0))).astype(int)
    low, center, high = np.take_along_axis(ordered, places, axis=0)
    return np.array([center, (high - low) / 1.35])


def remove_bad_cells(windows: Floats) -> None:
    """Make missing, in place, spikes and codes: values that a wide gap parts from all the rest."""
    rows = windows[:, -1]
    for j, x in enumerate(np.sort(rows.T)):
        x = x[np.isfinite(x)]
        if len(x) < _LEAST_ROWS // 4:
            continue
        n_outer = int(_MOST_BAD * len(x))
        center, span = x[len(x) // 2], x[-1 - n_outer] - x[n_outer]
        gap = FAR * span * (1 + _LEAST_ROWS / len(x))  # a few values leave gaps by chance
        for side, outward in ((1, x[-1 - n_outer :]), (-1, x[n_outer::-1])):
            distances = side * (outward - center)
            for edge in np.flatnonzero(np.diff(distances) > np.maximum(gap, distances[:-1])):
                is_far = side * (windows[:, :, j] - center) >= distances[edge + 1]
                if _is_bad(rows, j, is_far[:, -1], distances[edge + 1], span, center):
                    windows[is_far, j] = np.nan
                    break


def _is_bad(
    rows: Floats, j: int, is_far: np.ndarray, way: float, span: float, center: float
) -> bool:
    """Whether sensor j's far values, at least this `way` from its center, are no habit."""
    if way > _ABSURD * (span or abs(center) or np.inf) and way > _ABSURD / 10 * abs(center):
        return True
    if not span:  # a coarse sensor shows its next level again
        return bool(is_far.sum() == 1)
    if np.diff(is_far, prepend=False).sum() <= 2 * _FEW_BURSTS:
        return True
    # One value that recurs is a code, unless other sensors go with it, as when a pump stops.
    (usual, spread), then = _center_and_spread(rows), _center_and_spread(rows[is_far])[0]
    n_moved = (np.abs(then - usual) > (1 + 4 / np.sqrt(is_far.sum())) * spread)[
        np.arange(len(then)) != j
    ].sum()
    return bool(np.ptp(rows[is_far, j]) == 0 and n_moved == 0)
