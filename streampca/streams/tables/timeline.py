"""Rows by their times: dated, with their offset from UTC, in order, on a grid, and each once."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from datetime import UTC, timedelta
from functools import lru_cache
from itertools import chain
from math import ceil, inf, nan
from zoneinfo import ZoneInfo

import numpy as np

from streampca.core.arrays import Floats
from streampca.streams.tables import times
from streampca.streams.tables.cells import TableError, duration, spelt_duration
from streampca.streams.tables.clocks import Past, Sequencer, Sorter
from streampca.streams.tables.context import Context, time_zone
from streampca.streams.tables.grid import ENOUGH_STEPS, Cadence, pivoted
from streampca.streams.tables.guesses import Bookmark, LastRow, Timing
from streampca.streams.tables.rows import Rows, joined
from streampca.streams.tables.sensors import Sensors
from streampca.streams.tables.times import DAY, EPOCH

_MOST_AWAITED = 2**21  # in units of `Rows.size`, to tell the cadence
_FEW_ROUNDS, _MANY_ROUNDS = 5, 100
_MOST_SECONDS = 300 * 365 * DAY  # from 1970: systems write the year 1 or 9999 for no time
_HOUR, _QUARTER = 3600, 900  # every zone changes at a quarter of an hour
# Between them, these have the rules of nearly every place that changes its clocks.
_ZONES = ["Europe/Berlin", "Europe/London", "Europe/Helsinki", "America/New_York"]
_ZONES += ["Australia/Sydney", "Pacific/Auckland", "America/Santiago"]


class Timeline:
    """For a file, call `study` on all of it before `rows`."""

    def __init__(self, context: Context, sensors: Sensors, is_wide: bool, direction: int) -> None:
        self._timing, self._options = timing, options = context.guesses.timing, context.options
        self._context, self._ledger, self._sensors = context, context.ledger, sensors
        self._is_wide, self._direction = is_wide, direction
        self._every = None if options.every is None else duration(options.every)
        if self._every and timing.kind in (None, "numbers"):
            raise TableError("--every needs a column of times, or one named like `Time (s)`")
        if len(context.time_kinds) > 1:
            raise TableError("the files' times are not all of the same kind")
        self._after = context.after if timing.kind == "dates" else Bookmark()
        self._sorter, self._sequencer, self._dates = Sorter(), Sequencer(context), context.dates
        self._resumed: dict[int, LastRow] = {}
        if options.dates:
            timing.dates, timing.is_provisional, self._dates.is_settled = options.dates, False, True
        for last in self._after.last_rows.values() if not timing.dates else ():
            stamp = times.any_time(last.time)  # an earlier read's last date may settle this one's
            self._dates.study(np.array([stamp.date]), np.array([stamp.wall]), [last.time])
        self._dates.settle(timing)

    def study(self, stream: Iterable[Rows]) -> None:
        for rows in self._placed(stream):
            self._sorter.study(rows)

    def rows(self, stream: Iterable[Rows]) -> Iterator[Rows]:
        if self._timing.kind is None:
            return self._pivoted(_in_cycles(stream))
        sorter, placed = self._sorter, self._placed(stream)
        # Undated times may start again with each run of a test rig, and then must not be sorted.
        may_sort = not self._is_wide or bool(self._every) or not sorter.n_rising
        if self._timing.kind == "dates":
            may_sort = sorter.is_disordered or len(self._context.guesses.dialects) > 1
        placed = sorter.sorted(placed) if may_sort and sorter.n_falling else placed
        return filter(len, self._sequencer.checked(self._regular(placed)))

    def _placed(self, stream: Iterable[Rows]) -> Iterator[Rows]:
        """With whole times and offsets."""
        timing, ledger, daylight, before = self._timing, self._context.ledger, None, None
        for rows in stream:
            if ledger.live:
                was_provisional = timing.is_provisional
                self._dates.settle(timing)
                if before and was_provisional and not timing.is_provisional:
                    self._sequencer.shift(times.redating(before.times[0], timing.dates))
            if not (rows := self._dated(rows, before)):
                continue
            # A time of day goes on past midnight, unless it counts the hours since a start.
            is_clock = timing.kind == "clock" and rows.walls.max() < DAY
            if is_clock and (rows.tags is None or ledger.live):
                walls = np.append(before.walls if before else rows.walls[0], rows.walls)
                rows = rows.but(walls=np.unwrap(walls, period=DAY)[1:])
            before = rows[-1:]
            if timing.kind == "dates" and not daylight:
                zone, resumed = self._options.timezone, self._resume(rows)
                daylight = Daylight(timing, zone, self._direction, resumed)
            yield daylight.placed(rows) if daylight else rows.but(offsets=np.zeros(len(rows)))

    def _dated(self, rows: Rows, before: Rows | None) -> Rows:
        """The rows that have a time. A wide row without one takes that of the row before."""
        ledger = self._context.ledger
        if rows.dates.any():
            rows = rows.but(walls=rows.walls + times.midnights(rows.dates, self._timing.dates))
        is_known = np.abs(rows.walls) < (_MOST_SECONDS if self._timing.kind == "dates" else inf)
        can_borrow = not is_known.all() and rows.tags is None and not rows.assets.any()
        if can_borrow and (before or is_known.any()):
            lenders = joined([before or rows[is_known][:1], rows])
            latest = np.maximum.accumulate(np.where(is_known, np.arange(len(rows)) + 1, 0))
            warning = f"line {rows.lines[is_known.argmin()]} has no readable time, and is kept"
            ledger.count("Rows kept without a readable time", int(np.sum(~is_known)), warning)
            return rows.but(walls=lenders.walls[latest], offsets=lenders.offsets[latest])
        for line in dict.fromkeys(rows.lines[~is_known].tolist()):
            ledger.skip(line, "it has no readable time")
        ledger.watch("times", rows.lines, ~is_known, "it has no readable time")
        return rows[is_known]

    def _resume(self, first: Rows) -> dict[int, LastRow]:
        timing, after = self._timing, self._after
        timing.is_zoned = bool(self._options.timezone or not np.isnan(first.offsets[0]))
        if after.last_rows and after.timing.is_zoned != timing.is_zoned:
            self._context.ledger.warn(
                "of these times and the earlier ones, only some say their offset from UTC, and the "
                "others are taken as UTC; give --timezone from the first run on"
            )
        for name, last in after.last_rows.items():
            shift = times.redating(last.time, timing.dates) if after.timing.is_provisional else 0
            values = np.concatenate([np.full(self._sensors.n_hidden, nan), last.values])
            last = last._replace(instant=last.instant + shift, values=values)
            marks = after.landmarks.get(name, np.empty((0, 2)))
            marks = np.insert(marks, [2] * self._sensors.n_hidden, nan, axis=1)
            marks[:, 1] += shift
            # A file that reaches the last row is a history, however early it starts.
            is_history = self._sorter.latest >= last.instant
            gaps = [gap for gap in after.gaps.get(name, ()) if gap[0] > -inf or not is_history]
            self._resumed[number := self._context.assets.number(name)] = last
            self._sequencer.resume(number, last, Past(last, marks, gaps))
        return self._resumed

    def _regular(self, stream: Iterator[Rows]) -> Iterator[Rows]:
        """Pivot the rows or put them on a grid, if their first ones show that they need it."""
        timing, every, is_wide = self._timing, self._every, self._is_wide
        if timing.grid and every in (None, timing.grid.step) and self._after.last_rows:
            yield from self._pivoted(stream)
            return
        timing.grid, earlier_step = None, timing.step if self._after.last_rows else None
        if (first := next(stream, None)) is None:
            return
        cadence, first, n_passed = yield from self._judged(first, stream, bool(earlier_step))
        is_telling = timing.kind == "dates" and len(cadence.steps) >= ENOUGH_STEPS
        if every or ((is_telling or not is_wide) and cadence.needs_grid):
            timing.grid = cadence.grid(self._sensors.names, every)
            timing.tick = timing.step = timing.grid.step
        if earlier_step and timing.step and not 2 / 3 < timing.step / earlier_step < 3 / 2:
            self._ledger.warn(
                f"rows now come every {spelt_duration(timing.step)}, and earlier ones came every "
                f"{spelt_duration(earlier_step)}; --every resamples them"
            )
        if is_wide and not timing.grid and (cadence.is_dense or not cadence.is_scattered):
            yield from chain([first[n_passed:]], stream)
            return
        # Rows that were passed on still have values to hold.
        passed_until = first.instants[n_passed - 1] if n_passed else -inf
        for rows in self._pivoted(chain([first], stream)):
            is_new = np.logical_or.accumulate(rows.instants > passed_until)
            passed_until = -inf if is_new[-1] else passed_until
            yield rows[is_new]

    def _judged(
        self, first: Rows, stream: Iterator[Rows], is_resumed: bool
    ) -> Generator[Rows, None, tuple[Cadence, Rows, int]]:
        """The cadence of the first rows, those rows, and how many have been passed on meanwhile.

        They are judged at fixed counts, so that a file and a pipe come to the same decision.
        """
        timing, n_passed, n_judged = self._timing, 0, 1
        # A watch that is under way must not wait long, but a warm-up can afford to.
        enough = _FEW_ROUNDS if is_resumed and not self._is_wide else ENOUGH_STEPS
        can_wait = self._options.timed and not (is_resumed or self._every)
        while True:
            cadence = Cadence(judged := first[:n_judged])
            if cadence.tick and (not is_resumed or cadence.n_rounds >= ENOUGH_STEPS):
                timing.tick, timing.step = cadence.tick, cadence.step
            is_plain = cadence.fill > 0.9 and not cadence.needs_grid
            is_sure = cadence.n_rounds >= (_MANY_ROUNDS if can_wait and not is_plain else enough)
            is_sure |= cadence.is_complete and not (self._is_wide or self._every)
            if is_sure or len(judged) < n_judged or judged.size > _MOST_AWAITED:
                return cadence, first, n_passed
            needs_nothing = cadence.is_dense and (is_resumed or timing.kind != "dates")
            is_passing, n_judged = needs_nothing or cadence.is_steady, ceil(1.4 * n_judged)
            while True:
                if is_passing and not self._every:
                    yield first[n_passed : (n_passed := min(len(first), n_judged - 1))]
                if len(first) >= n_judged or (rows := next(stream, None)) is None:
                    break
                first = joined([first, rows])

    def _pivoted(self, stream: Iterable[Rows]) -> Iterator[Rows]:
        if self._timing.is_provisional and (self._timing.grid or self._ledger.live):
            raise TableError(f"the date {self._dates.example!r} {times.ASK_DATE_ORDER}")
        return pivoted(stream, self._context, self._sensors, self._resumed)


def _in_cycles(stream: Iterable[Rows]) -> Iterator[Rows]:
    """Readings without times make a row until a sensor comes again."""
    cycles: dict[int, tuple[int, set[int]]] = {}
    for readings in stream:
        numbers = []
        for asset, tag in zip(readings.assets.tolist(), readings.tags.tolist(), strict=True):  # type: ignore[union-attr]
            number, seen = cycles.get(asset, (0, set()))
            number, seen = cycles[asset] = (number + 1, set()) if tag in seen else (number, seen)
            seen.add(tag)
            numbers.append(number)
        yield readings.but(walls=np.array(numbers, float), offsets=np.zeros(len(numbers)))


class Daylight:
    """Gives each row its offset from UTC, so that the two daylight-saving nights are right.

    With a time zone, its rules decide. Without one, times that skip or repeat the very hour that
    some zone does are taken to change with it. Those changes go to `timing`, for the next pass.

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
        starts = np.floor(rows.walls[is_local] / _HOUR)
        hours = {*starts[:1].tolist(), *starts[1:][starts[1:] != starts[:-1]].tolist()}
        days = sorted({int(hour + near) // 24 for hour in hours for near in (-2, 2)})
        for start, shift in (change for day in days for change in _changes(self._zones, day)):
            if shift > 0:
                self._hours[start] |= {n for n in range(-2, 2) if start // _HOUR + n in hours}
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
