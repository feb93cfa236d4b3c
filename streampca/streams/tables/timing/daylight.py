"""Give each row its offset from UTC, so that the two daylight-saving nights are right.

With a time zone, its rules decide. Without one, times that skip or repeat the very hour that some
zone skips or repeats are taken to change with it. Their offset is then counted from the start.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from streampca.core.arrays import Floats
from streampca.streams.tables.guesses import Timing
from streampca.streams.tables.rows import Rows
from streampca.streams.tables.timing.stamps import DAY, EPOCH

HOUR = 3600
_QUARTER = 900  # every zone changes at a quarter of an hour
# Between them, these have the rules of nearly every place that changes its clocks.
_ZONES = (
    *("Europe/Berlin", "Europe/London", "Europe/Helsinki", "America/New_York"),
    *("Australia/Sydney", "Pacific/Auckland", "America/Santiago"),
)


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name.upper() if name.lower() == "utc" else name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"there is no time zone {name!r}; name one like Europe/Berlin") from None


def _offset(zone: ZoneInfo, wall: float, fold: int = 0) -> float:
    moment = (EPOCH + timedelta(seconds=wall)).replace(tzinfo=zone, fold=fold)
    return (moment.utcoffset() or timedelta()).total_seconds()


@lru_cache(4096)
def _changes(zones: tuple[ZoneInfo, ...], day: int) -> list[tuple[float, float]]:
    """The hours of a day that are skipped or repeated, as (start, shift of the clock)."""
    found = set()
    for zone in zones:
        if _offset(zone, DAY * day - HOUR) != _offset(zone, DAY * (day + 1) + HOUR):
            for wall in range(DAY * day, DAY * (day + 1), _QUARTER):
                if shift := _offset(zone, wall, 1) - _offset(zone, wall):
                    found.add((float(wall), shift))
                    break
    return sorted(found)


@dataclass
class _Passage:
    """One series of rows on its way through a repeated hour."""

    direction: int = 1  # -1 for newest first
    latest: float | None = None
    has_turned: bool = False
    is_disordered: bool = False

    def is_again(self, into_hour: float, length: float) -> bool:
        """Whether a row, `into_hour` seconds after the hour starts, repeats a time in it."""
        step = np.inf if self.latest is None else (into_hour - self.latest) * self.direction
        if not 0 <= into_hour < length:
            is_near = self.latest is not None and (self.latest < 0) == (into_hour < 0)
            was_outside = self.latest is not None and not 0 <= self.latest < length
            if self.latest is None or (was_outside and not is_near):
                self.direction = 1 if into_hour < 0 else -1
            elif was_outside and step <= 0:
                self.is_disordered = True
            self.latest, self.has_turned = into_hour, False
            return False
        self.latest = into_hour
        self.has_turned |= step < 0
        return self.has_turned or step == 0


class Daylight:
    def __init__(self, timing: Timing, zone: str | None, not_before: float) -> None:
        self._timing, self._not_before = timing, not_before
        self._zone = time_zone(zone) if zone else None
        self._zones = (self._zone,) if self._zone else tuple(map(ZoneInfo, _ZONES))
        self._hours: dict[float, set[int]] = defaultdict(set)  # with rows, round a skipped one
        self._studied: dict[tuple, _Passage] = defaultdict(_Passage)
        self._placed: dict[tuple, _Passage] = defaultdict(_Passage)
        self._repeats: set[float] = set()
        self._resumed: dict[int, tuple[float, float]] = {}

    def resume(self, asset: int, wall: float, offset: float) -> None:
        """An earlier read may have stopped within a repeated hour."""
        self._resumed[asset] = wall, offset

    def study(self, rows: Rows) -> None:
        """Note the evidence of changes. In a file, do so for all rows before placing any."""
        if self._zone:
            return
        for start, shift in self._nearby(rows):
            if shift > 0:
                hours = (rows.walls - start) // HOUR
                self._hours[start].update(hours[(hours >= -2) & (hours < 2)].astype(int).tolist())
            elif self._passed(self._studied, rows, start, HOUR)[0].any():
                self._repeats.add(start)

    def settle(self, is_shuffled: bool = False) -> None:
        """Among shuffled rows, a step back shows nothing."""
        changes = self._timing.clock_changes
        skipped = [start for start, hours in self._hours.items() if hours == {-2, -1, 1}]
        disordered = {key[0] for key, passage in self._studied.items() if passage.is_disordered}
        found = [[start, HOUR] for start in skipped]
        found += [[start, -HOUR] for start in self._repeats - disordered if not is_shuffled]
        for change in sorted(found):
            is_new = all(abs(change[0] - start) > DAY for start, _ in changes)
            if is_new and change[0] + 2 * HOUR > self._not_before:
                changes.append(change)

    def place(self, rows: Rows) -> Rows:
        is_local = np.isnan(rows.offsets)
        if self._zone:
            quarters, index = np.unique(rows.walls // _QUARTER * _QUARTER, return_inverse=True)
            offsets = np.array([_offset(self._zone, wall) for wall in quarters.tolist()])[index]
            changes = self._nearby(rows)
        else:
            offsets = np.zeros(len(rows))
            changes = [(start, shift) for start, shift in self._timing.clock_changes]
            for start, shift in changes:
                offsets += shift * (rows.walls >= start + HOUR)
        for start, shift in self._nearby(rows):
            if shift < 0:
                is_late = self._passed(self._placed, rows, start, -shift)[1]
                offsets += shift * is_late * ((start, shift) in changes)
        rows = replace(rows, offsets=np.where(is_local, offsets, rows.offsets))
        return self._in_zone(rows, self._zone) if self._zone and not is_local.all() else rows

    def _in_zone(self, rows: Rows, zone: ZoneInfo) -> Rows:
        instants = rows.instants
        quarters, index = np.unique(instants // _QUARTER * _QUARTER, return_inverse=True)
        moments = (EPOCH.replace(tzinfo=UTC) + timedelta(seconds=q) for q in quarters.tolist())
        local = (datetime.astimezone(moment, zone).utcoffset() or timedelta() for moment in moments)
        offsets = np.array([offset.total_seconds() for offset in local])[index]
        return replace(rows, walls=instants + offsets, offsets=offsets)

    def _nearby(self, rows: Rows) -> list[tuple[float, float]]:
        walls = rows.walls[np.isnan(rows.offsets)]
        days = np.unique(np.concatenate([walls - 2 * HOUR, walls + 2 * HOUR]) // DAY)
        return [change for day in days.tolist() for change in _changes(self._zones, int(day))]

    def _passed(
        self, passages: dict[tuple, _Passage], rows: Rows, start: float, length: float
    ) -> tuple[Floats, Floats]:
        """Which rows repeat a time of the hour, and which lie in its second passing."""
        is_again, is_late = np.zeros(len(rows)), np.zeros(len(rows))
        into_hour = rows.walls - start
        is_near = (into_hour >= -HOUR) & (into_hour < length + HOUR) & np.isnan(rows.offsets)
        for row in np.flatnonzero(is_near).tolist():
            asset, into = int(rows.assets[row]), float(into_hour[row])
            key = (start, asset, 0 if rows.tags is None else int(rows.tags[row]))
            is_inside = 0 <= into < length
            if key not in passages and is_inside and asset in self._resumed:
                self._continue(passages[key], start, length, into, *self._resumed[asset])
            passage = passages[key]
            is_again[row] = passage.is_again(into, length)
            is_late[row] = is_inside and is_again[row] == (passage.direction > 0)
        return is_again, is_late

    def _continue(
        self,
        passage: _Passage,
        start: float,
        length: float,
        into: float,
        wall: float,
        offset: float,
    ) -> None:
        if not 0 <= wall - start < length:
            return
        earlier = sum(shift for at, shift in self._timing.clock_changes if at < start)
        passage.has_turned = offset < (_offset(self._zone, start) if self._zone else earlier)
        if wall - start - into > length / 2:  # a shorter step back is an overlap
            passage.latest = wall - start
