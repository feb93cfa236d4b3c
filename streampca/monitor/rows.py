"""Plain statistics and windows of rows with missing cells."""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.monitor.schema import Flags, Stream, Table

LEAST_VALUES = 6  # from which a sensor can be learned
_FOLD_ROWS = 50


def has_values(rows: Floats) -> Flags:
    return np.asarray(~np.isnan(rows).all(axis=1))


def recent(stream: Stream, start: int, stop: int, now: int) -> tuple[Ints, Floats, Table]:
    """The numbers, values and marks of the rows in this range that the history still holds."""
    numbers = np.arange(max(start, now - len(stream.history), 0), stop)
    slots = numbers % len(stream.history)
    return numbers, stream.history.take(slots, axis=0), stream.marks.take(slots)


def windows_of(rows: Floats, lags: int, chosen: Ints, follows_gap: Flags | bool = False) -> Floats:
    """The chosen rows with those before them, (n, lags + 1, d). A gap or empty row cuts them."""
    is_first = np.r_[True, ~has_values(rows[:-1])] | follows_gap
    starts = np.maximum.accumulate(np.arange(len(rows)) * is_first)
    places = chosen[:, None] - np.arange(lags, -1, -1)
    windows = rows.take(places, axis=0, mode="clip")
    windows[places < starts[chosen, None]] = np.nan
    return windows


def folds_of(n_rows: int) -> Ints:
    """Five folds of interleaved blocks. One long stretch could be a set point of its own."""
    return np.arange(n_rows) // max(1, min(_FOLD_ROWS, n_rows // 10)) % 5


def mean_and_scale(rows: Floats) -> tuple[Floats, Floats]:
    """Each column's mean and standard deviation, however small its values are."""
    seen, low = np.isfinite(rows), np.nan_to_num(np.fmin.reduce(rows))
    span, counts = np.fmax(np.fmax.reduce(rows) - low, 1e-300), seen.sum(axis=0).clip(1)
    unit = np.where(seen, (rows - low) / span, 0.0)
    mean = unit.sum(axis=0) / counts
    variance = (seen * (unit - mean) ** 2).sum(axis=0) / counts
    return low + span * mean, np.maximum(span * np.sqrt(variance), 1e-300)


def quantiles(rows: Floats, shares: list[float]) -> Floats:
    """Of each column, or NaN if it is empty. It is much quicker than `np.nanquantile`."""
    places = np.rint(np.outer(shares, np.maximum(np.isfinite(rows).sum(axis=0) - 1, 0)))
    return np.take_along_axis(np.sort(rows, axis=0), places.astype(int), axis=0)


def median_and_spread(rows: Floats) -> Floats:
    """The spread is a standard deviation, from the quartiles."""
    low, median, high = quantiles(rows, [0.25, 0.5, 0.75])
    return np.array([median, (high - low) / 1.35])
