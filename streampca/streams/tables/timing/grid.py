"""From readings at any times to rows: pivoted by time, or put on a grid.

A row is closed once it is complete, or a whole round of readings has come from beyond it. So a
tag whose clock is fast closes no row for the others.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise

import numpy as np
import polars as pl

from streampca.core.arrays import Floats, padded
from streampca.streams.tables.columns import Finder
from streampca.streams.tables.context import Context
from streampca.streams.tables.guesses import Grid, LastRow
from streampca.streams.tables.rows import BAD, Rows, gathered, groups, is_blank, joined
from streampca.streams.tables.sensors import Sensors
from streampca.streams.tables.timing.sequence import LEAP, STAYING
from streampca.streams.tables.timing.stamps import spelt_time

_CELLS_AT_ONCE = 2**20
_ROUNDING = 1e-4  # of a step: 0.3 / 0.1 is not quite 3
_WAIT_STEPS, _WAIT_SECONDS = 20, 900  # the longer of these is waited for a tag whose clock is slow
_MOST_AHEAD = 2000  # rounds of readings that may wait for a far later row
_LATE = "Readings that came after their row"


@dataclass
class _Asset:
    """What is carried from one call to the next. A slot is a step's number, or else an instant."""

    held: Floats
    held_since: Floats
    pending: Rows | None = None
    late: Rows | None = None  # readings that are used after all if the clock was set back
    last_slot: float = -np.inf
    first_open: float = -np.inf  # the slot from which readings may still come
    recent: Floats = field(default_factory=lambda: np.empty(0))  # the last round's slots
    # Which of the last few rounds of readings came for a closed slot.
    behind: np.ndarray = field(default_factory=lambda: np.empty(0, bool))


class Pivot:
    """Makes a row of the readings of each time, or of each step of `timing.grid`."""

    def __init__(self, context: Context, sensors: Sensors, resumed: dict[int, LastRow]) -> None:
        self._timing, self._ledger, self._resumed = context.guesses.timing, context.ledger, resumed
        self._names, self._grid, tick = sensors.names, self._timing.grid, self._timing.tick
        angles = Finder(sensors.names).matching(context.options.angles, strict=False)
        self._unaveraged = angles + sensors.names[: sensors.n_hidden]
        self._step = 1 if self._grid else tick or np.inf  # in slots
        self._wait = self._step * max(_WAIT_STEPS, _WAIT_SECONDS / (tick or np.inf))
        self._assets: dict[int, _Asset] = {}

    def rows(self, stream: Iterable[Rows]) -> Iterator[Rows]:
        for rows in stream:
            size, readings = 1 if rows.tags is None else len(self._names) + 1, rows.readings()
            assets = ((self._asset(number), index) for number, index in groups(readings.assets))
            yield from self._in_order(self._taken(a, readings[index], size) for a, index in assets)
        for asset in self._assets.values():
            self._count_late(asset, 0)
        yield from self._in_order(self._rows(a, a.pending) for a in self._assets.values())

    def _in_order(self, by_asset: Iterable[Iterator[Rows]]) -> Iterator[Rows]:
        """A file's assets are brought back into the order of time."""
        for rows in gathered(chain.from_iterable(by_asset), 4 * _CELLS_AT_ONCE):
            is_mixed = len(self._assets) > 1 and not self._ledger.live
            yield rows[np.argsort(rows.instants, kind="stable")] if is_mixed else rows

    def _asset(self, number: int) -> _Asset:
        if number not in self._assets:
            asset = self._assets[number] = _Asset(np.empty(0), np.empty(0))
            if (grid := self._grid) and (last := self._resumed.get(number)):
                asset.held = last.values.copy()
                asset.held_since = np.full(len(last.values), round(last.instant / grid.step), float)
        asset, width = self._assets[number], len(self._names)
        if len(asset.held) < width:
            asset.held = padded(asset.held, (width,), np.nan)
            asset.held_since = padded(asset.held_since, (width,), -np.inf)
        return asset

    def _slots(self, readings: Rows) -> Floats:
        if not (grid := self._grid):
            return readings.instants
        if grid.averages:
            return np.floor(readings.instants / grid.step + _ROUNDING)
        return np.ceil((readings.instants - grid.slack) / grid.step - _ROUNDING)

    def _opens(self, asset: _Asset, slots: Floats, round_size: int) -> Floats:
        """The first open slot before each reading, and after the last."""
        slots = np.concatenate([asset.recent, slots])
        if (np.diff(slots) >= 0).all():
            floors = np.concatenate([np.full(round_size - 1, -np.inf), slots])[: len(slots)]
        else:
            least = pl.Series(slots).rolling_min(round_size)
            usual = pl.Series(slots).rolling_quantile(1 / 3, "lower", round_size)
            floors = np.fmax(np.maximum(least.to_numpy(), usual.to_numpy() - self._wait), -np.inf)
        return np.maximum.accumulate(np.append(asset.first_open, floors[len(asset.recent) :]))

    def _taken(self, asset: _Asset, readings: Rows, round_size: int) -> Iterator[Rows]:
        """The rows that these readings complete. If most stay behind, the clock was set back."""
        span = STAYING * len(self._names)
        while True:
            opens = self._opens(asset, slots := self._slots(readings), round_size)
            behind = np.concatenate([asset.behind, slots < opens[:-1]])
            start = _start_of_spell(behind, span)
            cut = len(slots) if start is None else max(start - len(asset.behind), 0)
            asset.first_open, asset.behind = opens[cut], behind[: len(asset.behind) + cut][-span:]
            asset.recent = np.concatenate([asset.recent, slots[:cut]])[-round_size:]
            is_late = (slots <= asset.last_slot) | (slots < opens[:-1] - LEAP * self._step)
            yield from self._rows(asset, self._closed(asset, readings[:cut], is_late[:cut]))
            self._count_late(asset, int(asset.behind.sum()))
            if start is None:
                return
            yield from self._rows(asset, asset.pending)
            readings = joined([asset.late, readings[cut:]])
            since = np.minimum(asset.held_since, self._slots(readings[:1]))
            vars(asset).update(vars(_Asset(asset.held, since)))

    def _closed(self, asset: _Asset, readings: Rows, is_late: np.ndarray) -> Rows:
        """The readings of the rows that can be closed. The others wait in `asset`."""
        self._ledger.watch("readings", readings.lines, is_late, _LATE.lower())
        if is_late.any():  # a late value is still the latest of its sensor
            asset.late = joined([asset.late, late := readings[is_late]])
            late = late[self._slots(late) >= asset.held_since[late.tags]]
            asset.held[late.tags] = late.values[:, 0]
            asset.held_since[late.tags] = self._slots(late)
        slots = self._slots(readings := joined([asset.pending, readings[~is_late]]))
        is_done, is_far = slots < asset.first_open, slots - LEAP * self._step > asset.first_open
        if self._ledger.live and not self._grid and readings.tags is not None:
            n_tags = len(np.unique(readings.tags[slots == asset.recent[-1]]))
            is_done |= (slots <= asset.recent[-1]) & (n_tags == len(self._names) > 1)
        is_far &= is_far.sum() > _MOST_AHEAD * len(self._names) + len(is_late)
        self._ledger.count("Readings set aside as far ahead of the others", is_far.sum())
        asset.pending = readings[~is_done & ~is_far]
        return readings[is_done]

    def _count_late(self, asset: _Asset, n_kept: int) -> None:
        if asset.late and (n := len(asset.late) - n_kept) > 0:
            warning = f"line {asset.late.lines[0]} came after its row; a named file would be sorted"
            self._ledger.count(_LATE, n, warning)
            asset.late = asset.late[n:]

    def _rows(self, asset: _Asset, readings: Rows | None) -> Iterator[Rows]:
        if not readings:
            return
        if (np.diff(instants := readings.instants) < 0).any():
            readings = readings[np.argsort(instants, kind="stable")]
        is_first = np.diff(slots := self._slots(readings), prepend=-np.inf) > 0
        bounds, index = np.append(np.flatnonzero(is_first), len(slots)), np.cumsum(is_first) - 1
        slots, counts = slots[is_first], np.ones(len(bounds) - 1, int)
        if grid := self._grid:  # silent steps short of a gap get rows too
            before = asset.held_since.max() if asset.last_slot == -np.inf else asset.last_slot
            steps = np.diff(slots, prepend=before)
            counts[:] = np.where((steps > 0) & (steps * grid.step <= grid.silence), steps, 1)
        parts = (np.cumsum(counts) - 1) * len(self._names) // _CELLS_AT_ONCE
        for first, end in pairwise([0, *(np.flatnonzero(np.diff(parts)) + 1).tolist(), len(slots)]):
            own, part = slice(first, end), slice(bounds[first], bounds[end])
            values = self._scattered(readings[part], index[part] - first, end - first)
            rows = readings[bounds[own]].but(values=values, tags=None)
            asset.last_slot = slots[end - 1]
            yield self._on_grid(grid, asset, rows, slots[own], counts[own]) if grid else rows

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

    def _on_grid(
        self, grid: Grid, asset: _Asset, rows: Rows, slots: Floats, counts: np.ndarray
    ) -> Rows:
        """Add the silent rows, and hold each sensor's latest value."""
        ends, source = np.cumsum(counts) - 1, np.repeat(np.arange(len(slots)), counts)
        slots = slots[source] - (ends[source] - np.arange(len(source)))
        values = np.full((1 + len(slots), len(self._names)), np.nan)
        values[0], values[1 + ends] = asset.held, rows.values
        reported = np.where(is_blank(values), 0, np.arange(len(values))[:, None])
        latest = np.maximum.accumulate(reported)[1:]
        values = np.take_along_axis(values, latest, axis=0)
        since = np.where(latest > 0, slots[latest - 1], asset.held_since)
        asset.held, asset.held_since = values[-1].copy(), since[-1].copy()
        holds = np.array([grid.hold_of(name) for name in self._names]) / grid.step
        values[np.abs(slots[:, None] - since) > holds + _ROUNDING] = BAD

        rows, timing = rows.but(values=rows.values[:, :0])[source], self._timing
        walls = slots * grid.step + rows.offsets
        pairs = zip(walls.tolist(), rows.offsets.tolist(), strict=True)
        times = [
            spelt_time(wall, timing.kind, by if timing.is_zoned else None) for wall, by in pairs
        ]
        return rows.but(values=values, walls=walls, times=pl.Series(times))


def _start_of_spell(flags: np.ndarray, span: int) -> int | None:
    """The first true flag of the first `span` flags that are mostly true."""
    if np.count_nonzero(flags) <= 0.7 * span:
        return None
    totals = np.cumsum(np.append(np.zeros(span, int), flags))
    ends = np.flatnonzero(totals[span:] - totals[:-span] > 0.7 * span)
    start = max(ends[0] - span + 1, 0) if len(ends) else None
    return None if start is None else int(start + flags[start:].argmax())
