"""How often rows come, and the grid that uneven readings need."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.streams.tables.guesses import Grid
from streampca.streams.tables.rows import Rows, groups
from streampca.streams.tables.text import TableError
from streampca.streams.tables.timing.durations import spelt_duration

ENOUGH_STEPS = 20  # to tell uneven from even
GAP_STEPS = 3.5  # one or two lost rows change the next prediction little
_ENOUGH_SERIES = 50
_JITTER = 0.25  # of a step
_MOSTLY_EVEN = 0.75  # leaves room for weekends and lost rows
_MOSTLY_FILLED = 0.6  # below this, empty cells mean "unchanged" rather than "lost"
_NEARLY_FULL = 0.95  # and below this, if the readings show a deadband
_PATIENCE = 5  # a value is held this many times its sensor's long intervals
_LEAST_HOLD, _MOST_HOLD = 5, 720  # steps
_MOST_TICKS = 30  # in a busy interval, for ticks to be taken as scans
_MOST_UPSAMPLING = 1000
_ROUND_STEPS = np.array(
    [
        *(size * 10.0**power for power in range(-6, 0) for size in (1, 2, 5)),
        *(size * unit for unit in (1, 60) for size in (1, 2, 3, 5, 10, 15, 20, 30)),
        *(hours * 3600 for hours in (1, 2, 3, 4, 6, 8, 12, 24, 168)),
    ]
)


class Cadence:
    """The timing of some rows.

    Attributes:
        steps: From each time of an asset to its next.
        intervals: For each sensor, from each of its readings to the next.
        n_rounds: How often the usual sensor has come again.
        fill: The share of the times at which the usual sensor has a reading.
        rows_a_time: More than 1 where times are too coarse, or a time's cells come in several rows.
        is_dense: Whether the usual sensor has a value in most rows.
    """

    def __init__(self, rows: Rows) -> None:
        self._readings = readings = rows.readings()
        assert readings.tags is not None
        self.steps, of_asset = _steps(rows.assets, rows.instants)
        n_rows = np.bincount(rows.assets)
        n_times = 1 + np.bincount(of_asset, minlength=len(n_rows))
        self._series = readings.tags.astype(np.int64) * len(n_rows) + readings.assets
        intervals, of_series = _steps(self._series, readings.instants)
        series, n_readings = np.unique(self._series, return_counts=True)
        n_intervals = np.bincount(np.searchsorted(series, of_series), minlength=len(series))
        self.intervals = {tag: intervals[index] for tag, index in groups(of_series // len(n_rows))}
        self.n_rounds, self._least_rounds = _median(n_intervals, 0), n_intervals.min(initial=2**31)
        self.fill = _median((1 + n_intervals) / n_times[series % len(n_rows)], 1.0)
        self.rows_a_time = len(rows) / (len(self.steps) + np.count_nonzero(n_rows))
        share = _median(n_readings / n_rows[series % len(n_rows)], 1.0)
        self.is_dense = rows.tags is None and share >= _MOSTLY_FILLED
        self._most_times = n_times.max()

    @property
    def is_complete(self) -> bool:
        """Whether each sensor has come at every time but the latest, too often to be chance."""
        is_full = self.fill == 1 and self._least_rounds >= max(self._most_times - 2, 1)
        return self.is_scattered and is_full and self.n_rounds >= 2 and len(self._series) >= 18

    @property
    def is_steady(self) -> bool:
        """Whether rows are full and come like clockwork, so that no grid is to be expected."""
        is_full = self.is_dense and self.fill >= _NEARLY_FULL
        return is_full and len(self.steps) > 1 and _is_even(self.steps, _JITTER / 5)

    @property
    def is_scattered(self) -> bool:
        """Whether rows share their times."""
        return bool(self.rows_a_time > 1.5)

    @property
    def is_filled(self) -> bool:
        is_between = _MOSTLY_FILLED <= self.fill < _NEARLY_FULL
        return self.fill >= _NEARLY_FULL or (is_between and not self._has_deadband())

    @property
    def needs_grid(self) -> bool:
        is_even = len(self.steps) < ENOUGH_STEPS or _is_even(self.steps)
        return bool(self.intervals) and not (self.is_filled and is_even)

    @property
    def tick(self) -> float:
        return _rounded(_median(self.steps, 0)) if len(self.steps) else 0.0

    @property
    def step(self) -> float:
        return self.tick / (round(self.rows_a_time) if self.is_dense else 1)

    def grid(self, names: Sequence[str], every: float | None) -> Grid:
        """A grid of the step `every`, or else of one that suits the readings."""
        intervals = list(self.intervals.values()) or [np.array([every])]
        is_polled = 2 * sum(map(_is_even, intervals)) > len(intervals)
        usual = _median([_median(each, 0) for each in intervals], 0)
        brisk = np.quantile([np.median(each) for each in intervals], 0.25, method="lower")
        natural = _rounded(float(brisk)) if is_polled else self._scan_time(intervals, usual)
        step = every or natural
        if natural > _MOST_UPSAMPLING * step:
            raise TableError(
                f"readings come every {spelt_duration(natural)}, so a grid of "
                f"{spelt_duration(step)} would be nearly all held values; choose a longer --every"
            )

        # Readings that cluster round the same point of each step should not be cut in two there.
        turns = self._readings.instants % step / step
        phase = np.exp(2j * np.pi * turns).mean() if is_polled else 0
        slack = (np.angle(phase) / (2 * np.pi) + 0.5) * step if abs(phase) > 0.3 else 0.0
        averages = step > 1.5 * natural and (is_polled or self.is_filled)
        longest = max(step, natural)
        quiet = np.quantile(self.steps, 0.9) if len(self.steps) else 0
        silence = max(GAP_STEPS * longest, 0 if is_polled else 2 * _PATIENCE * max(quiet, natural))

        def hold(each: Floats) -> float:
            steps = _PATIENCE * np.quantile(each, 0.9) * (1 if _is_even(each) else 2) / step
            return float(max(silence, step * np.clip(np.ceil(steps), _LEAST_HOLD, _MOST_HOLD)))

        holds = {
            names[t]: hold(i) for t, i in self.intervals.items() if len(i) >= ENOUGH_STEPS // 2
        }
        unknown = float(max(_MOST_HOLD * step, silence))
        return Grid(step, float(slack), bool(averages), float(silence), holds, unknown)

    def _scan_time(self, intervals: list[Floats], usual: float) -> float:
        """Sensors that report by exception show in their busy spells how often they are scanned."""
        busy = (
            usual if self.is_filled else _median([float(np.quantile(i, 0.1)) for i in intervals], 0)
        )
        tick = _rounded(float(np.quantile(self.steps, 0.02)))
        is_on_ticks = np.mean(np.abs(self.steps / tick - (self.steps / tick).round()) < 0.1) > 0.95
        # Whole seconds are as likely to be the precision of the times as the rate of the scan.
        most = _MOST_TICKS if tick > 1 else _MOST_TICKS / 10
        return tick if is_on_ticks and busy <= most * tick else _nearest_round(busy)

    def _has_deadband(self) -> bool:
        """Whether the usual sensor's readings never lie close to the one before."""
        votes = []
        for _, index in islice(groups(self._series), _ENOUGH_SERIES):
            values = self._readings.values[index, 0]
            if len(changes := np.diff(values[~np.isnan(values)])) >= ENOUGH_STEPS:
                # Of changes that nothing holds back, a tenth are below 0.19 of the median.
                small, usual = np.quantile(np.abs(changes), [0.1, 0.5])
                votes.append(small > 0.4 * usual and 0.2 < np.mean(changes > 0) < 0.8)
        return 2 * sum(votes) > len(votes)


def _steps(series: Ints, instants: Floats) -> tuple[Floats, Ints]:
    """The steps between the distinct times of each series, and whose each is."""
    order = np.lexsort((instants, series))
    series, steps = series[order], np.diff(instants[order])
    is_step = (np.diff(series) == 0) & (steps > 0)
    return steps[is_step], series[1:][is_step]


def _is_even(steps: Floats, jitter: float = _JITTER) -> bool:
    return bool(np.mean(np.abs(steps / np.median(steps) - 1) <= jitter) >= _MOSTLY_EVEN)


def _nearest_round(step: float) -> float:
    return float(_ROUND_STEPS[np.abs(np.log(_ROUND_STEPS / step)).argmin()])


def _rounded(step: float) -> float:
    nearest = _nearest_round(step)
    return float(nearest if abs(nearest / step - 1) < 0.05 else f"{step:.3g}")


def _median(values: np.ndarray | Sequence[float], default: float) -> float:
    return float(np.median(values)) if len(values) else default
