"""Give each row its offset from UTC, so that the two daylight-saving nights are right.

With a time zone, its rules decide. Without one, times that skip or repeat the very hour that some
zone skips or repeats are taken to change with it. Their offset is then counted from the start.
"""

from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, timedelta
from functools import lru_cache
from math import inf, nan
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from streampca.core.arrays import Floats
from streampca.streams.tables.guesses import LastRow, Timing
from streampca.streams.tables.rows import Rows
from streampca.streams.tables.timing.stamps import DAY, EPOCH

_HOUR, _QUARTER = 3600, 900  # every zone changes at a quarter of an hour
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


def _offset(zone: ZoneInfo, seconds: float, fold: int = 0, is_utc: bool = False) -> float:
    moment = (EPOCH + timedelta(seconds=seconds)).replace(tzinfo=UTC if is_utc else zone, fold=fold)
    return (moment.astimezone(zone).utcoffset() or timedelta()).total_seconds()


def _by_quarter(seconds: Floats, offset: Callable[[float], float]) -> Floats:
    quarters, index = np.unique(seconds // _QUARTER * _QUARTER, return_inverse=True)
    return np.array(list(map(offset, quarters.tolist())))[index]


@lru_cache(2**14)
def _changes(zones: tuple[ZoneInfo, ...], day: int) -> list[tuple[float, float]]:
    """The hours of a day that are skipped or repeated, as (start, shift of the clock)."""
    found = set()
    for zone in zones:
        if _offset(zone, DAY * day - _HOUR) != _offset(zone, DAY * (day + 1) + _HOUR):
            walls = map(float, range(DAY * day, DAY * (day + 1), _QUARTER))
            shifts = ((wall, _offset(zone, wall, 1) - _offset(zone, wall)) for wall in walls)
            found.update([pair for pair in shifts if pair[1]][:1])
    return sorted(found)


class Daylight:
    """One pass over the rows. It adds the changes that it finds to `timing`, for the next.

    Args:
        direction: 1 if the times rise, -1 if they fall, and 0 if a step back shows nothing.
        resumed: Each asset's last row in an earlier read, which may lie in a repeated hour.
    """

    def __init__(
        self, timing: Timing, zone: str | None, direction: int, resumed: dict[int, LastRow]
    ) -> None:
        self._known, self._direction, self._resumed = timing.clock_changes, direction, resumed
        self._zone = time_zone(zone) if zone else None
        self._zones = (self._zone,) if self._zone else tuple(map(ZoneInfo, _ZONES))
        self._hours: dict[float, set[int]] = defaultdict(set)  # with rows, round a skipped one
        self._series: dict[tuple[float, int, int], tuple[float, bool, bool]] = {}

    def placed(self, rows: Rows) -> Rows:
        is_local, zone, shifts = np.isnan(rows.offsets), self._zone, np.zeros(len(rows))
        hours = np.floor(rows.walls[is_local] / _HOUR)
        hours = np.unique(hours[np.diff(hours, prepend=nan) != 0])
        days = np.unique(np.concatenate([hours - 2, hours + 2]) // 24).astype(int).tolist()
        for start, shift in (change for day in days for change in _changes(self._zones, day)):
            if shift > 0:
                near = hours - start // _HOUR
                self._hours[start].update(near[(near >= -2) & (near < 2)].tolist())
                self._note(start, shift, self._hours[start] == {-2, -1, 1})
                continue
            is_again, is_inside = self._repeats(rows, start, -shift)
            self._note(start, shift, bool(self._direction and is_again.any()))
            if zone or [start, shift] in self._known:
                shifts += shift * (is_inside & (is_again == (self._direction >= 0)))
        if zone:
            shifts += _by_quarter(rows.walls, lambda wall: _offset(zone, wall))
        for start, shift in [] if zone else self._known:
            shifts += shift * (rows.walls >= start + _HOUR)
        rows = rows.but(offsets=np.where(is_local, shifts, rows.offsets))
        if not zone or is_local.all():
            return rows
        offsets = _by_quarter(rows.instants, lambda instant: _offset(zone, instant, is_utc=True))
        return rows.but(walls=rows.instants + offsets, offsets=offsets)

    def _note(self, start: float, shift: float, is_shown: bool) -> None:
        if is_shown and not self._zone and all(abs(start - at) > DAY for at, _ in self._known):
            earliest = min((last.instant for last in self._resumed.values()), default=-inf)
            self._known += [[start, shift]] * (start + 2 * _HOUR > earliest)

    def _repeats(self, rows: Rows, start: float, length: float) -> tuple[np.ndarray, np.ndarray]:
        """Which rows come to a time of a repeated hour again, and which lie in that hour."""
        into = np.where(np.isnan(rows.offsets), rows.walls - start, nan)
        is_again, is_inside = np.zeros(len(rows), bool), (into >= 0) & (into < length)
        for row in np.flatnonzero((into >= -_HOUR) & (into < length + _HOUR)).tolist():
            key = start, int(rows.assets[row]), 0 if rows.tags is None else int(rows.tags[row])
            latest, has_turned, is_coarse = self._series.get(key) or self._resume(key, length)
            step, is_in = (into[row] - latest) * (self._direction or 1), is_inside[row]
            has_turned = is_in and (has_turned or (step < -length / 3 and 0 <= latest < length))
            is_coarse |= step == 0 and not is_in  # where rows share their times, that is no repeat
            is_again[row] = has_turned or (is_in and step == 0 and not is_coarse)
            self._series[key] = into[row], has_turned, is_coarse
        return is_again, is_inside

    def _resume(self, key: tuple[float, int, int], length: float) -> tuple[float, bool, bool]:
        start, last = key[0], self._resumed.get(key[1])
        if not last or not 0 <= (into := last.instant + last.offset - start) < length:
            return nan, False, False
        earlier = sum(shift for at, shift in self._known if at < start)
        has_turned = last.offset < (_offset(self._zone, start) if self._zone else earlier)
        return into + 1e-3, has_turned, False  # the same row again is an overlap, and no repeat
