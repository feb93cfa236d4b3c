"""What a journal keeps of an asset's rows: the latest in full, and all of them in stretches."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampca.core.arrays import Floats, padded

ROWS_BEFORE, ROWS_AFTER = 40, 80  # an event's onset, in its chart
_MOST_CHARTED = 3  # sensors
_KEPT_ROWS = 200  # an event's end is nearly always known within this many


class Evidence(NamedTuple):
    """The rows around an event's onset, as in `RecentRows`, for its leading sensors."""

    sensors: list[str]
    first_row: int
    times: list[str]  # of the first row and the last
    values: Floats


@dataclass
class RecentRows:
    """The latest rows. `values` is (n_rows, 3, n_sensors): actual, and the band's low and high."""

    last_row: int  # counted from 1
    times: list[str]
    instants: Floats
    values: Floats

    def add(self, times: list[str], instants: Floats, values: Floats) -> None:
        self.last_row += len(times)
        self.times += times
        self.instants = np.concatenate([self.instants, instants])
        self.values = np.concatenate([self.values, values])

    def trim(self) -> None:
        self.times = self.times[-_KEPT_ROWS:]
        self.instants = self.instants[-_KEPT_ROWS:].copy()
        self.values = self.values[-_KEPT_ROWS:].copy()

    def sparse_end(self) -> list[tuple[float, float]]:
        """The times at the end, if any, that few sensors have reached: their clocks may be fast."""
        is_full = 2 * np.isfinite(self.values[:, 0]).sum(axis=1) > self.values.shape[2]
        if not is_full.any() or is_full[-1]:
            return []
        return [(float(self.instants[is_full][-1]), float(self.instants[-1]) + 1e-3)]

    def index(self, row: int) -> int:
        """Negative for a row that is no longer held."""
        return row - 1 - self.last_row + len(self.times)

    def evidence(self, onset: int, sensors: tuple[str, ...], names: list[str]) -> Evidence | None:
        first, end = max(self.index(onset - ROWS_BEFORE), 0), self.index(onset + ROWS_AFTER) + 1
        shown = [name for name in sensors if name in names][:_MOST_CHARTED]
        values, times = self.values[first:end, :, list(map(names.index, shown))], self.times[:end]
        if self.index(onset) < 0 or np.isnan(values).all():
            return None
        return Evidence(shown, first - self.index(0), [times[first], times[-1]], values)


class Stretches(NamedTuple):
    """An entry for each stretch, or a row with one for each sensor. NaN stands for none."""

    first_rows: Floats
    starts: Floats  # instants
    ends: Floats
    scores: Floats  # the highest score, as a share of its limit; NaN in a warm-up
    modes: Floats
    least: Floats
    greatest: Floats
    sums: Floats  # (n, 3, n_sensors): the count of the values, their sum, and that of the expected

    def means(self) -> tuple[Floats, Floats]:
        """Of the values, and of the expected values."""
        counts, values, expected = self.sums.swapaxes(0, 1)
        counts = np.where(counts > 0, counts, np.nan)
        return values / counts, expected / counts


# How each field of `Stretches` is merged.
_MERGES = (np.fmin, np.fmin, np.fmax, np.fmax, np.fmin, np.fmin, np.fmax, np.add)
NO_STRETCHES = Stretches._make([*np.empty((5, 0)), *np.empty((2, 0, 0)), np.empty((0, 3, 0))])


class Overview:
    """Stretches of `length` rows, which doubles whenever there are more than `most`."""

    def __init__(self, most: int, length: int = 1, stretches: Stretches = NO_STRETCHES) -> None:
        self.most, self.length, self._stretches = most, length, stretches
        self._waiting: list[tuple[Floats, ...]] = []  # merging row by row would slow a live feed

    def add(self, *columns: Floats) -> None:
        """Take the next rows: their numbers, instants, scores, modes, and values with expected."""
        self._waiting.append(columns)
        if columns[0][-1] - self._waiting[0][0][0] > self.most / 2:
            self._merge()

    @property
    def stretches(self) -> Stretches:
        if self._waiting:
            self._merge()
        return self._stretches

    def _merge(self) -> None:
        rows, instants, scores, modes, pairs = map(np.concatenate, zip(*self._waiting, strict=True))
        values, sums = pairs[:, 0], np.insert(pairs, 0, 1.0, axis=1)
        np.copyto(sums, 0.0, where=np.isnan(pairs[:, :1]))
        new = (rows, instants, instants, scores, modes, values, values, sums)
        fields = list(map(np.concatenate, zip(self._stretches, new, strict=True)))
        while len(firsts := np.unique(fields[0] // self.length, return_index=True)[1]) > self.most:
            self.length *= 2
        merged = (merge.reduceat(x, firsts) for merge, x in zip(_MERGES, fields, strict=True))
        self._stretches, self._waiting = Stretches._make(merged), []

    def widen(self, n_sensors: int) -> None:
        old, shape = self.stretches, (len(self.stretches.starts), n_sensors)
        least, greatest = (padded(each, shape, np.nan) for each in (old.least, old.greatest))
        sums = padded(old.sums, (shape[0], 3, n_sensors))
        self._stretches = old._replace(least=least, greatest=greatest, sums=sums)

    def shift(self, seconds: float) -> None:
        old = self.stretches
        self._stretches = old._replace(starts=old.starts + seconds, ends=old.ends + seconds)
