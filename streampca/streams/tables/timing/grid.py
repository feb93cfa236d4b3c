"""From readings at any times to rows: pivoted by time, or put on a grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.streams.tables.guesses import Grid, LastRow, Timing
from streampca.streams.tables.rows import BAD, Rows, as_bytes, joined
from streampca.streams.tables.timing.stamps import spelt_time

_CELLS_AT_ONCE = 2**20
_ROUNDING = 1e-4  # of a step: 0.3 / 0.1 is not quite 3


@dataclass
class _Asset:
    """What is carried from one call to the next. A slot is a step's number, or else an instant."""

    held: Floats
    held_since: Floats
    pending: Rows | None = None
    last_slot: float = -np.inf


class Pivot:
    """Makes a row of the readings of each time, or of each step of `timing.grid`.

    Attributes:
        n_late: Readings that came after their row had been delivered.
    """

    def __init__(
        self,
        names: Sequence[str],
        timing: Timing,
        angles: Sequence[str],
        resumed: dict[int, LastRow],
        live: bool,
    ) -> None:
        self.n_late = 0
        self._names, self._timing, self._grid = names, timing, timing.grid
        self._angles, self._resumed, self._live = angles, resumed, live
        self._assets: dict[int, _Asset] = {}
        self._holds = np.empty(0)

    def rows(self, readings: Rows) -> Iterator[Rows]:
        """The rows that these readings complete, asset by asset."""
        for number, mine in readings.readings().by_asset():
            asset = self._asset(number)
            slots = self._slots(mine)
            is_late = slots <= asset.last_slot
            if is_late.any():
                self._take_late(asset, mine[is_late])
                mine = mine[~is_late]
            if len(mine):
                mine = joined([asset.pending, mine]) if asset.pending else mine
                slots = self._slots(mine)
                is_done = slots < self._first_open(mine, slots)
                asset.pending = mine[~is_done]
                yield from self._rows(asset, mine[is_done])

    def rest(self) -> Iterator[Rows]:
        """The rows that were still waiting for readings."""
        for asset in self._assets.values():
            if pending := asset.pending:
                asset.pending = None
                yield from self._rows(asset, pending)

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

    def _first_open(self, readings: Rows, slots: Floats) -> float:
        """The first slot for which readings may still come."""
        latest = slots[-1]
        if self._grid or not self._live:
            return latest
        assert readings.tags is not None
        if len(np.unique(readings.tags[slots == latest])) == len(self._names) > 1:
            return np.nextafter(latest, np.inf)
        # Messages overtake each other, so a row that lacks some waits one time longer.
        return slots[slots < latest].max(initial=-np.inf)

    def _take_late(self, asset: _Asset, late: Rows) -> None:
        self.n_late += len(late)
        slots = self._slots(late)
        is_news = slots >= asset.held_since[late.tags]
        if self._grid and late.tags is not None:
            asset.held[late.tags[is_news]] = late.values[is_news, 0]
            asset.held_since[late.tags[is_news]] = slots[is_news]

    def _rows(self, asset: _Asset, readings: Rows) -> Iterator[Rows]:
        if not len(readings):
            return
        readings = readings[np.argsort(readings.instants, kind="stable")]
        slots, firsts, index = np.unique(
            self._slots(readings), return_index=True, return_inverse=True
        )
        counts = self._row_counts(asset, slots)
        pieces = (np.cumsum(counts) - 1) * len(self._names) // _CELLS_AT_ONCE
        cuts = [0, *(np.flatnonzero(np.diff(pieces)) + 1).tolist(), len(slots)]
        bounds = [*firsts.tolist(), len(readings)]
        for first, end in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
            part = slice(bounds[first], bounds[end])
            values = self._scattered(readings[part], index[part] - first, end - first)
            rows = replace(readings[firsts[first:end]], values=values, tags=None)
            if grid := self._grid:
                rows = self._on_grid(grid, asset, rows, slots[first:end], counts[first:end])
            asset.last_slot = slots[end - 1]
            yield rows

    def _row_counts(self, asset: _Asset, slots: Floats) -> np.ndarray:
        """How many rows lead up to each slot: its own, and the silent ones short of a gap."""
        if not (grid := self._grid):
            return np.ones(len(slots), int)
        is_first = asset.last_slot == -np.inf
        before = asset.held_since.max(initial=-np.inf) if is_first else asset.last_slot
        steps = np.diff(slots, prepend=before)
        return np.where((steps > 0) & (steps * grid.step <= grid.silence), steps, 1).astype(int)

    def _scattered(self, readings: Rows, index: np.ndarray, n_rows: int) -> Floats:
        assert readings.tags is not None
        values = np.full((n_rows, len(self._names)), np.nan)
        cells, numbers = index * len(self._names) + readings.tags, readings.values[:, 0]
        values.ravel()[cells] = numbers  # of several for one cell, the last stays
        if self._grid and self._grid.averages:
            is_angle = np.isin(self._names, self._angles) if self._angles else None
            is_used = np.isfinite(numbers) & (
                True if is_angle is None else ~is_angle[readings.tags]
            )
            counts = np.bincount(cells[is_used], minlength=values.size)
            sums = np.bincount(cells[is_used], numbers[is_used], values.size)
            np.divide(sums, counts, out=values.ravel(), where=counts > 0)
        return values

    def _on_grid(
        self, grid: Grid, asset: _Asset, rows: Rows, slots: Floats, counts: np.ndarray
    ) -> Rows:
        """Add the silent rows, and hold each sensor's latest value."""
        ends = np.cumsum(counts) - 1
        source = np.repeat(np.arange(len(slots)), counts)
        slots = slots[source] - (ends[source] - np.arange(len(source)))
        values = np.full((1 + len(slots), len(self._names)), np.nan)
        values[0], values[1 + ends] = asset.held, rows.values
        reported = np.where(np.isnan(values), 0, np.arange(len(values))[:, None])
        latest = np.maximum.accumulate(reported)[1:]
        values = np.take_along_axis(values, latest, axis=0)
        since = np.where(latest > 0, slots[latest - 1], asset.held_since)
        asset.held, asset.held_since = values[-1].copy(), since[-1].copy()
        if len(self._holds) != len(self._names):
            self._holds = np.array([grid.hold_of(name) / grid.step for name in self._names])
        values[np.abs(slots[:, None] - since) > self._holds + _ROUNDING] = BAD

        rows = replace(rows, values=rows.values[:, :0])[source]
        walls, timing = slots * grid.step + rows.offsets, self._timing
        shows_offset = timing.is_zoned and timing.kind == "dates"
        times = [
            spelt_time(wall, timing.kind, offset if shows_offset else None)
            for wall, offset in zip(walls.tolist(), rows.offsets.tolist(), strict=True)
        ]
        return replace(rows, values=values, walls=walls, times=as_bytes(times))
