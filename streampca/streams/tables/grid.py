"""From readings at any times to rows: pivoted by time, or put on a grid that suits their cadence.

A row is closed once it is complete, or a whole round of readings has come from beyond it. So a
tag whose clock is fast closes no row for the others.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise, repeat
from typing import Any

import numpy as np
import polars as pl

from streampca.core.arrays import Floats, Ints, padded
from streampca.streams.tables.cells import TableError, spelt_duration
from streampca.streams.tables.clocks import GAP_STEPS, LEAP, STAYING
from streampca.streams.tables.context import Context
from streampca.streams.tables.guesses import Grid, LastRow
from streampca.streams.tables.names import Finder
from streampca.streams.tables.rows import BAD, Flags, Rows, gathered, groups, is_blank, joined
from streampca.streams.tables.sensors import Sensors
from streampca.streams.tables.times import spelt_time

ENOUGH_STEPS = 20  # to tell uneven from even
_ENOUGH_SERIES = 50
_JITTER = 0.25  # of a step
_MOSTLY_EVEN = 0.75  # leaves room for weekends and lost rows
_MOSTLY_FILLED = 0.6  # below this, empty cells mean "unchanged" rather than "lost"
_NEARLY_FULL = 0.95  # and below this, if the readings show a deadband
_PATIENCE = 5  # a value is held this many times its sensor's long intervals
_LEAST_HOLD, _MOST_HOLD = 5, 720  # steps
_MOST_TICKS = 30  # in a busy interval, for ticks to be taken as scans
_MOST_UPSAMPLING = 1000
_ROUND_STEPS = [size * 10.0**power for power in range(-6, 0) for size in (1, 2, 5)]
_ROUND_STEPS += [size * unit for unit in (1, 60) for size in (1, 2, 3, 5, 10, 15, 20, 30)]
_ROUND_STEPS += [hours * 3600 for hours in (1, 2, 3, 4, 6, 8, 12, 24, 168)]
_CELLS_AT_ONCE = 2**20
_ROUNDING = 1e-4  # of a step: 0.3 / 0.1 is not quite 3
_WAIT_STEPS, _WAIT_SECONDS = 20, 900  # the longer of these is waited for a tag whose clock is slow
_MOST_AHEAD = 2000  # rounds of readings that may wait for a far later row
_LATE = "Readings that came after their row"


class Cadence:
    """The timing of some rows."""

    def __init__(self, rows: Rows) -> None:
        self._readings = readings = rows.readings()
        self.steps, of_asset = _steps(rows.assets, rows.instants)  # from each time to the next
        n_rows = np.bincount(rows.assets)
        n_times = 1 + np.bincount(of_asset, minlength=len(n_rows))
        self._series = np.asarray(readings.tags, int) * len(n_rows) + readings.assets
        intervals, of_series = _steps(self._series, readings.instants)
        self._intervals = {tag: intervals[at] for tag, at in groups(of_series // len(n_rows))}
        series, n_readings = np.unique(self._series, return_counts=True)
        n_intervals = np.bincount(np.searchsorted(series, of_series), minlength=len(series))
        # How often the usual sensor has come again, and its share of the times and of the rows.
        self.n_rounds = _median(n_intervals, 0)
        self.fill = _median((1 + n_intervals) / n_times[series % len(n_rows)], 1.0)
        share = _median(n_readings / n_rows[series % len(n_rows)], 1.0)
        self.is_dense = rows.tags is None and share >= _MOSTLY_FILLED
        rows_a_time = len(rows) / (len(self.steps) + np.count_nonzero(n_rows))
        self.is_scattered = bool(rows_a_time > 1.5)  # times are coarse, or have several rows
        self.tick = _rounded(_median(self.steps, 0)) if len(self.steps) else 0.0
        self.step = self.tick / (round(rows_a_time) if self.is_dense else 1)

        is_full = self.fill >= _NEARLY_FULL
        self._is_filled = is_full or (self.fill >= _MOSTLY_FILLED and not self._has_deadband())
        is_even = len(self.steps) < ENOUGH_STEPS or _is_even(self.steps)
        self.needs_grid = bool(self._intervals) and not (self._is_filled and is_even)
        # No grid is to be expected if rows come like clockwork, or each sensor at every time.
        is_clockwork = len(self.steps) > 1 and _is_even(self.steps, _JITTER / 5)
        self.is_steady = self.is_dense and is_full and is_clockwork
        lacks_none = self.fill == 1 and all(n_intervals >= max(n_times.max() - 2, 1))
        self.is_complete = lacks_none and self.is_scattered and self.n_rounds > 1 and len(rows) > 17

    def grid(self, names: Sequence[str], every: float | None) -> Grid:
        """A grid of the step `every`, or else of one that suits the readings."""
        intervals = list(self._intervals.values()) or [np.array([every])]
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
        averages = step > 1.5 * natural and (is_polled or self._is_filled)
        longest = max(step, natural)
        quiet = np.quantile(self.steps, 0.9) if len(self.steps) else 0
        silence = max(GAP_STEPS * longest, 0 if is_polled else 2 * _PATIENCE * max(quiet, natural))

        def hold(each: Floats) -> float:
            steps = _PATIENCE * np.quantile(each, 0.9) * (1 if _is_even(each) else 2) / step
            return float(max(silence, step * np.clip(np.ceil(steps), _LEAST_HOLD, _MOST_HOLD)))

        known = [(t, each) for t, each in self._intervals.items() if 2 * len(each) >= ENOUGH_STEPS]
        holds = {names[tag]: hold(each) for tag, each in known}
        unknown = float(max(_MOST_HOLD * step, silence))
        return Grid(step, float(slack), bool(averages), float(silence), holds, unknown)

    def _scan_time(self, intervals: list[Floats], usual: float) -> float:
        """Sensors that report by exception show in their busy spells how often they are scanned."""
        busy = usual if self._is_filled else _median([np.quantile(i, 0.1) for i in intervals], 0)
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
    return float(_ROUND_STEPS[np.abs(np.log(np.divide(_ROUND_STEPS, step))).argmin()])


def _rounded(step: float) -> float:
    nearest = _nearest_round(step)
    return float(nearest if abs(nearest / step - 1) < 0.05 else f"{step:.3g}")


def _median(values: np.ndarray | Sequence[Any], default: float) -> float:
    return float(np.median(values)) if len(values) else default


def pivoted(
    stream: Iterable[Rows], context: Context, sensors: Sensors, resumed: dict[int, LastRow]
) -> Iterator[Rows]:
    """A row for the readings of each time, or of each step of `timing.grid`."""
    pivots: dict[int, _Pivot] = {}
    for rows in chain(stream, [None]):
        parts = [pivot.finish() for pivot in pivots.values()] if rows is None else []
        for asset, index in groups((readings := rows.readings()).assets) if rows else ():
            if asset not in pivots:
                pivots[asset] = _Pivot(context, sensors, resumed.get(asset))
            parts.append(pivots[asset].take(readings[index], is_wide=readings is not rows))
        for whole in gathered(chain.from_iterable(parts), 4 * _CELLS_AT_ONCE):
            is_mixed = len(pivots) > 1 and not context.ledger.live
            yield whole[np.argsort(whole.instants, kind="stable")] if is_mixed else whole


class _Pivot:
    """One asset's rows. Each has a slot: its step's number on a grid, or else its instant."""

    def __init__(self, context: Context, sensors: Sensors, last: LastRow | None) -> None:
        self._timing, self._ledger = context.guesses.timing, context.ledger
        self._names, self._grid = sensors.names, self._timing.grid
        tick = self._timing.tick or np.inf
        angles = Finder(sensors.names).matching(context.options.angles, strict=False)
        self._unaveraged = angles + sensors.names[: sensors.n_hidden]
        self._step = 1 if self._grid else tick  # in slots
        self._wait = self._step * max(_WAIT_STEPS, _WAIT_SECONDS / tick)
        self._held: Floats = np.empty(0)
        self._held_since: Floats = np.empty(0)
        if self._grid and last:
            self._held = last.values
            self._held_since = np.full(len(last.values), np.round(last.instant / self._grid.step))
        self._pending: Rows | None = None  # readings whose rows are still open
        self._behind: Rows | None = None  # and those that may show a clock that was set back
        self._last_slot = self._first_open = -np.inf
        self._recent: Floats = np.empty(0)  # the slots of the last round of readings

    def take(self, readings: Rows, is_wide: bool, is_last: bool = False) -> Iterator[Rows]:
        """The rows that these readings complete. If most stay behind, the clock was set back."""
        width, readings = len(self._names), joined([self._behind, readings])
        span, round_size = STAYING * width, 1 if is_wide else width + 1
        self._held = padded(self._held, (width,), np.nan)
        self._held_since = padded(self._held_since, (width,), -np.inf)
        while True:
            opens, cut = self._opens(slots := self._slots(readings), round_size), len(slots)
            if (is_behind := slots < opens[:-1]).any():  # readings yet to come may be behind too
                totals = np.cumsum(np.concatenate([[0], is_behind, np.full(span - 1, not is_last)]))
                is_start = is_behind & (totals[span:] - totals[:-span] > 0.7 * span)
                cut = int(is_start.argmax()) if is_start.any() else cut
            self._first_open = opens[cut]
            self._recent = np.concatenate([self._recent, slots[:cut]])[-round_size:]
            is_late = (slots <= self._last_slot) | (slots < opens[:-1] - LEAP * self._step)
            yield from self._rows(self._closed(readings[:cut], is_late[:cut]))
            self._behind = readings = readings[cut:]
            if len(readings) < (1 if is_last else span):
                return
            yield from self._rows(self._pending)
            self._pending, self._recent = None, np.empty(0)
            self._last_slot = self._first_open = -np.inf
            self._held_since = np.minimum(self._held_since, slots[cut])

    def finish(self) -> Iterator[Rows]:
        if self._behind:
            yield from self.take(self._behind[:0], is_wide=False, is_last=True)
        yield from self._rows(self._pending)

    def _slots(self, readings: Rows) -> Floats:
        if not (grid := self._grid):
            return readings.instants
        if grid.averages:
            return np.floor(readings.instants / grid.step + _ROUNDING)
        return np.ceil((readings.instants - grid.slack) / grid.step - _ROUNDING)

    def _opens(self, slots: Floats, round_size: int) -> Floats:
        """The first open slot before each reading, and after the last."""
        slots = np.concatenate([self._recent, slots])
        if (slots[1:] >= slots[:-1]).all():
            floors = np.concatenate([np.full(round_size - 1, -np.inf), slots])[: len(slots)]
        else:
            least = pl.Series(slots).rolling_min(round_size)
            usual = pl.Series(slots).rolling_quantile(1 / 3, "lower", round_size)
            floors = np.fmax(np.maximum(least.to_numpy(), usual.to_numpy() - self._wait), -np.inf)
        return np.maximum.accumulate(np.append(self._first_open, floors[len(self._recent) :]))

    def _closed(self, readings: Rows, is_late: Flags) -> Rows:
        """The readings of the rows that can be closed. The others are left pending."""
        self._ledger.watch("readings", readings.lines, is_late, _LATE.lower())
        if is_late.any():  # a late value is still the latest of its sensor
            late = readings[is_late]
            warning = f"line {late.lines[0]} came after its row; a named file would be sorted"
            self._ledger.count(_LATE, len(late), warning)
            late = late[self._slots(late) >= self._held_since[late.tags]]
            self._held[late.tags] = late.values[:, 0]
            self._held_since[late.tags] = self._slots(late)
        slots = self._slots(readings := joined([self._pending, readings[~is_late]]))
        is_done, is_far = slots < self._first_open, slots - LEAP * self._step > self._first_open
        if self._ledger.live and not self._grid and len(self._names) > 1:
            tags = np.asarray(readings.tags)[slots == self._recent[-1]]
            is_done |= (slots <= self._recent[-1]) & (len({*tags.tolist()}) == len(self._names))
        is_far &= is_far.sum() > _MOST_AHEAD * len(self._names) + len(is_late)
        self._ledger.count("Readings set aside as far ahead of the others", is_far.sum())
        self._pending = readings[~is_done & ~is_far]
        return readings[is_done]

    def _rows(self, readings: Rows | None) -> Iterator[Rows]:
        if not readings:
            return
        if (np.diff(instants := readings.instants) < 0).any():
            readings = readings[np.argsort(instants, kind="stable")]
        is_first = np.diff(slots := self._slots(readings), prepend=-np.inf) > 0
        bounds, index = np.append(np.flatnonzero(is_first), len(slots)), np.cumsum(is_first) - 1
        slots, counts = slots[is_first], np.ones(len(bounds) - 1, int)
        if grid := self._grid:  # silent steps short of a gap get rows too
            before = self._held_since.max() if self._last_slot == -np.inf else self._last_slot
            steps = np.diff(slots, prepend=before)
            counts[:] = np.where((steps > 0) & (steps * grid.step <= grid.silence), steps, 1)
        parts = (np.cumsum(counts) - 1) * len(self._names) // _CELLS_AT_ONCE
        for first, end in pairwise([0, *(np.flatnonzero(np.diff(parts)) + 1).tolist(), len(slots)]):
            own, part = slice(first, end), slice(bounds[first], bounds[end])
            values = self._scattered(readings[part], index[part] - first, end - first)
            rows = readings[bounds[own]].but(values=values, tags=None)
            self._last_slot = slots[end - 1]
            yield self._on_grid(grid, rows, slots[own], counts[own]) if grid else rows

    def _scattered(self, readings: Rows, index: np.ndarray, n_rows: int) -> Floats:
        values = np.full((n_rows, len(self._names)), np.nan)
        cells, numbers = index * len(self._names) + readings.tags, readings.values[:, 0]
        values.ravel()[cells] = numbers  # of several for one cell, the last stays
        if self._grid and self._grid.averages:
            is_used = ~np.isnan(numbers) & ~np.isin(self._names, self._unaveraged)[readings.tags]
            counts = np.bincount(cells[is_used], minlength=values.size)
            sums = np.bincount(cells[is_used], numbers[is_used], values.size)
            np.divide(sums, counts, out=values.ravel(), where=counts > 0)
        return values

    def _on_grid(self, grid: Grid, rows: Rows, slots: Floats, counts: Ints) -> Rows:
        """Add the silent rows, and hold each sensor's latest value."""
        ends, source = np.cumsum(counts) - 1, np.repeat(np.arange(len(slots)), counts)
        slots = slots[source] - (ends[source] - np.arange(len(source)))
        values = np.full((1 + len(slots), len(self._names)), np.nan)
        values[0], values[1 + ends] = self._held, rows.values
        reported = np.where(is_blank(values), 0, np.arange(len(values))[:, None])
        latest = np.maximum.accumulate(reported)[1:]
        values = np.take_along_axis(values, latest, axis=0)
        since = np.where(latest > 0, slots[latest - 1], self._held_since)
        self._held, self._held_since = values[-1].copy(), since[-1].copy()
        holds = np.array([grid.holds.get(name, grid.hold) for name in self._names]) / grid.step
        values[np.abs(slots[:, None] - since) > holds + _ROUNDING] = BAD

        rows, timing = rows.but(values=rows.values[:, :0])[source], self._timing
        walls = slots * grid.step + rows.offsets
        offsets = rows.offsets.tolist() if timing.is_zoned else repeat(None)
        times = map(spelt_time, walls.tolist(), repeat(timing.kind), offsets)
        return rows.but(values=values, walls=walls, times=pl.Series(list(times)))
