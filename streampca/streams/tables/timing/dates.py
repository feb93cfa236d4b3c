"""Settle whether 01/02/2025 is in January or in February."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from math import nan
from typing import Any

import numpy as np
import polars as pl

from streampca.core.arrays import Floats, Ints
from streampca.streams.tables import cells
from streampca.streams.tables.guesses import Timing
from streampca.streams.tables.text import TableError
from streampca.streams.tables.timing.stamps import DAY, EPOCH, Clock, any_time, full_year

# Read the wrong way, days that follow each other lie a month apart.
_CLEARLY_CLOSER = 5
ASK = "could be day-first or month-first; say --dates day-first or --dates month-first"


def midnights(packed: Ints, order: str | None) -> Floats:
    """The seconds at the start of each date: 0 for none, and NaN for an impossible one."""
    distinct, index = np.unique(packed, return_inverse=True)
    return np.array([_midnight(each, order) for each in distinct.tolist()])[index]


def redating(time: str, order: str | None) -> float:
    """How much later a time is in this order of dates than it was while provisional."""
    packed = any_time(time).date
    shift = _midnight(packed, order) - _midnight(packed, None)
    return 0.0 if np.isnan(shift) else shift


def _midnight(packed: int, order: str | None) -> float:
    if not packed:
        return 0.0
    year, month, day = packed // 10_000, packed // 100 % 100, packed % 100
    if order == "month-first":
        day, month = month, day
    elif order == "year-first":
        day, year = year, day
    try:
        moment = date(full_year(year), month, day)
    except (ValueError, OverflowError):
        return nan
    return DAY * (moment - EPOCH.date()).days


class DateOrder:
    """Collects a table's dates until they show their order, and writes it to `timing`."""

    def __init__(self, timing: Timing, given: str | None) -> None:
        self._timing = timing
        self._usual = timing.dates  # in an earlier read
        self._is_settled = given is not None
        timing.dates = given or timing.dates
        timing.is_provisional &= not given
        self._dates: set[int] = set()
        self._has_times_of_day = False
        self.example = ""

    def study(self, packed: Ints, walls: Floats, times: Any) -> None:
        if not self._is_settled and packed.any():
            self._dates.update(np.unique(packed[packed > 0]).tolist())
            self._has_times_of_day |= bool((walls[packed > 0] > 0).any())
            self.example = times[int(np.flatnonzero(packed)[-1])]

    def settle(self) -> None:
        """Decide, if the dates so far allow it. One date alone may stay provisional."""
        if self._is_settled or not self._dates:
            return
        packed = np.array(list(self._dates))
        readings = {o: midnights(packed, o) for o in ("day-first", "month-first", "year-first")}
        n_wrong = {order: np.isnan(days).sum() for order, days in readings.items()}
        readings = {o: d for o, d in readings.items() if n_wrong[o] == min(n_wrong.values())}
        if len(packed) == min(n_wrong.values()):
            return
        spans = {order: np.nanmax(days) - np.nanmin(days) for order, days in readings.items()}
        if self._has_times_of_day:
            spans = {o: s for o, s in spans.items() if s <= _CLEARLY_CLOSER * min(spans.values())}
        orders = [order for order in spans if order != "year-first"] or list(spans)
        if len(orders) == 1 or self._usual in orders:
            self._timing.dates = orders[0] if len(orders) == 1 else self._usual
            self._is_settled, self._timing.is_provisional = True, False
        elif not np.array_equal(readings[orders[0]], readings[orders[1]], equal_nan=True):
            if len(packed) > 1:
                raise TableError(f"dates such as {self.example!r} {ASK}")
            self._timing.is_provisional = True


def read_times(texts: Sequence[str], timing: Timing) -> list[tuple[float, float]]:
    """The wall and offset of each of a few typed times, read as the table's own are.

    Raises:
        ValueError: One is not of the table's kind, or its date can be read in two ways.
    """
    stamps, is_dated = list(map(any_time, texts)), timing.kind == "dates"
    for text, stamp in zip(texts, stamps, strict=True):
        if np.isnan(stamp.wall) or stamp.has_date != is_dated:
            example = "2025-03-03 14:00" if is_dated else "14:00"
            raise ValueError(f"{cells.quoted(text)} is not a time such as {example}")
    walls, offsets, packed = np.array([stamp[:3] for stamp in stamps]).reshape(-1, 3).T
    order = DateOrder(own := Timing(dates=timing.dates), None)
    order.study(packed.astype(int), np.zeros(len(packed)), texts)
    order.settle()
    if own.is_provisional:
        raise ValueError(f"{cells.quoted(order.example)} {ASK}")
    walls = walls + midnights(packed.astype(int), own.dates)
    for row in np.flatnonzero(np.isnan(walls)).tolist():
        raise ValueError(f"there is no such date as {cells.quoted(texts[row])}")
    return list(zip(walls.tolist(), offsets.tolist(), strict=True))


def guess_times(texts: Sequence[str]) -> tuple[Timing, Floats, Floats]:
    """The timing, instants and offsets of a column of times. Other text gives a NaN instant."""
    clock = Clock("", [text for text in texts[-50:] if text])
    walls, offsets, packed, _ = clock.read(pl.Series(texts)).T
    timing = Timing(clock.kind, None, bool(packed.any()), bool(np.isfinite(offsets[-1])))
    (order := DateOrder(timing, None)).study(packed.astype(int), walls, texts)
    with suppress(TableError):  # a later table may settle it
        order.settle()
    offsets = np.nan_to_num(offsets)
    return timing, walls + midnights(packed.astype(int), timing.dates) - offsets, offsets
