"""Check that a warm-up showed normal operation, and say which option would give a better one."""

import shlex
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.plant.journal import Journal
from streampca.streams.tables import spelt_time
from streampca.streams.tables.cells import listed

_PARTS = 10  # of a warm-up, whose medians show a trend
_LEAST_POINTS = 4 * _PARTS
_TREND_SPREADS = 4.0  # the rise, in spreads within a part. Stationary noise stays under about 2.
_UPSET_SPREADS = 6.0
_UPSET_SHARES = 0.01, 0.3  # of a warm-up. Less is a spike, which the monitor ignores; more, a mode.
_MARGIN = 0.1  # of a sensor's range, by which it must leave that range
_OFTEN, _SELDOM = 0.2, 0.02  # shares of the rows


def warmup_doubts(
    values: Floats, names: list[str], walls: Floats, time_kind: str | None, n_rows: int = 0
) -> list[str]:
    """A sentence for an upset and one for a trend, if a warm-up has them.

    Args:
        values: Its rows, or the means of short stretches of them.
        walls: Their times on the plant's clock, or their numbers.
        n_rows: The length of the warm-up, or 0 if it was given as periods.
    """
    if len(values) < _LEAST_POINTS:
        return []
    doubts, upsets = [], dict(_upsets(values))
    if upsets:
        first, last = next(iter(upsets.values()))
        sensors = [names[j] for j, (a, b) in upsets.items() if a <= last and first <= b]
        times = [spelt_time(wall, time_kind) for wall in walls.tolist()]
        sides = [(0, first - 1), (last + 1, len(values) - 1)]
        periods = [shlex.quote(f"{times[a]}..{times[b]}") for a, b in sides if a < b]
        doubts.append(
            f"The warm-up holds an upset of {listed(sensors)} from {times[first]} to "
            f"{times[last]}, which may hide a fault like it. Start again with "
            f"--healthy {' --healthy '.join(periods)}."
        )
    if sensors := [names[j] for j in _trending(values) if j not in upsets]:
        longer = f", such as --warmup {4 * n_rows}" if n_rows else ""
        doubts.append(
            f"The warm-up has a trend in {listed(sensors)}, so later rows may be flagged for going "
            f"further. Start again with a longer one{longer}, or a steady period as --healthy."
        )
    return doubts


def _upsets(values: Floats) -> Iterator[tuple[int, tuple[int, int]]]:
    """The sensors that were far off in one spell only, and that spell; the farthest first."""
    distances = np.abs(values - _quantile(values))
    spreads = _quantile(distances, 1 - _UPSET_SHARES[1])  # 1.04 sd of normal noise
    sizes = np.nan_to_num(distances / np.where(spreads > 0, spreads, np.inf))
    for j in np.argsort(-sizes.max(axis=0)).tolist():
        if len(far := np.flatnonzero(sizes[:, j] > _UPSET_SPREADS)) < 3:
            continue
        length = far[-1] - far[0] + 1
        is_one_spell = 2 * len(far) > length
        if is_one_spell and _UPSET_SHARES[0] <= length / len(values) <= _UPSET_SHARES[1]:
            yield j, (int(far[0]), int(far[-1]))


def _trending(values: Floats) -> list[int]:
    """The sensors whose level goes one way through the warm-up, the steepest first."""
    n = len(values) // _PARTS
    parts = values[-n * _PARTS :].reshape(_PARTS, n, -1).swapaxes(0, 1)
    levels = _quantile(parts)
    spreads = _quantile(_quantile(np.abs(parts - levels), 0.7))  # about a standard deviation
    rises, travel = np.abs(levels[-1] - levels[0]), np.abs(np.diff(levels, axis=0))
    is_steady = (3 * rises > 2 * travel.sum(axis=0)) & (2 * travel.max(axis=0) < rises)
    sizes = rises / np.where(is_steady & (spreads > 0), spreads, np.inf)
    return [j for j in np.argsort(-sizes).tolist() if sizes[j] > _TREND_SPREADS]


def _quantile(values: Floats, share: float = 0.5) -> Floats:
    """Along the first axis, leaving out NaN. `np.nanquantile` would slow a large fleet down."""
    places = np.rint(share * (np.isfinite(values).sum(axis=0, keepdims=True) - 1)).astype(int)
    return np.take_along_axis(np.sort(values, axis=0), places, axis=0)[0]


def coverage_doubt(journal: Journal, inputs: Collection[Any], time_kind: str | None) -> str | None:
    """If many rows are flagged, which sensors come and go beyond the range of the warm-up.

    With `inputs` only they count: a sensor that goes further than they explain has a fault.
    """
    totals, stretches = journal.totals, journal.overview.stretches
    is_scored = np.isfinite(stretches.scores)
    is_often = max(totals["alarm"], totals["drift"]) > _OFTEN * totals["scored"]
    if not is_often or is_scored.all() or not is_scored[-1]:
        return None
    # The latest warm-up is the last run of stretches without scores.
    end = np.flatnonzero(~is_scored)[-1] + 1
    start = max(np.flatnonzero(is_scored[:end]), default=-1) + 1
    least, greatest = stretches.least[start:], stretches.greatest[start:]
    lows, highs = np.fmin.accumulate(least), np.fmax.accumulate(greatest)
    margins, means, n_learned = _MARGIN * (highs - lows), stretches.means()[0][start:], end - start
    counts = [not inputs or name in inputs for name in journal.names]

    def outside(n: int) -> np.ndarray:
        """Where the stretches after the first `n` are beyond the range of those."""
        low, high = lows[n - 1] - margins[n - 1], highs[n - 1] + margins[n - 1]
        return ((means[n:] < low) | (means[n:] > high)) & counts

    def time_of(instant: float) -> str:
        return spelt_time(journal.wall(instant), time_kind)

    is_outside = outside(n_learned)
    shares, returns = is_outside.mean(axis=0), (is_outside[:-1] & ~is_outside[1:]).any(axis=0)
    columns = [j for j in np.argsort(-shares).tolist() if shares[j] > _OFTEN and returns[j]]
    if not columns:
        return None
    lengths = range(n_learned, max(3 * len(means) // 4, n_learned + 1))
    left = np.array([outside(n).any(axis=1).mean() for n in lengths])
    best = lengths[np.argmax(left <= left.min() + _SELDOM)]  # the shortest that does about as well
    if not start and left[best - n_learned] < min(left[0] / 2, _OFTEN):
        n_rows, until = stretches.first_rows[best], time_of(stretches.starts[best])
        remedy = f"If there was no fault up to {until}, start again with --warmup {n_rows:.0f}."
    else:
        whole = shlex.quote(f"{time_of(stretches.starts[start])}..{time_of(stretches.ends[-1])}")
        remedy = f"No first part covers the rest; if there was no fault, use --healthy {whole}."
    sensors = listed([journal.names[j] for j in columns])
    return (
        f"The warm-up may have missed a cycle: {sensors} left its range and came back, and "
        f"{left[0]:.0%} of the later rows are outside it. {remedy}"
    )
