"""Rows by their times: dated, in order, pivoted or on a grid, each once."""

from collections.abc import Generator, Iterable, Iterator
from itertools import chain
from math import ceil, inf

import numpy as np

from streampca.streams.tables.context import Context
from streampca.streams.tables.guesses import Bookmark, LastRow
from streampca.streams.tables.ledger import Ledger
from streampca.streams.tables.rows import Rows, joined
from streampca.streams.tables.sensors import Sensors
from streampca.streams.tables.spool import Sorter
from streampca.streams.tables.text import TableError
from streampca.streams.tables.timing.cadence import ENOUGH_STEPS, Cadence
from streampca.streams.tables.timing.dates import ASK, DateOrder, midnights, redating
from streampca.streams.tables.timing.daylight import Daylight
from streampca.streams.tables.timing.durations import duration, spelt_duration
from streampca.streams.tables.timing.grid import Pivot
from streampca.streams.tables.timing.sequence import Sequencer
from streampca.streams.tables.timing.stamps import DAY, any_time

_MOST_AWAITED = 2**21  # in units of `Rows.size`, to tell the cadence
_FEW_ROUNDS, _MANY_ROUNDS = 5, 100
_MOST_SECONDS = 300 * 365 * DAY  # from 1970: systems write the year 1 or 9999 for no time


class Timeline:
    """For a file, call `study_dates` and then `study` on all of it before `rows`."""

    def __init__(self, context: Context, sensors: Sensors, is_wide: bool, direction: int) -> None:
        self._timing, self._options = timing, options = context.guesses.timing, context.options
        self._context, self._ledger, self._sensors = context, context.ledger, sensors
        self._is_wide, self._direction = is_wide, direction
        self._every = None if options.every is None else duration(options.every)
        if self._every and timing.kind in (None, "numbers"):
            raise TableError("--every needs a column of times, or one named like `Time (s)`")
        if len(context.time_kinds) > 1:
            raise TableError("the files' times are not all of the same kind")
        self._after = options.after if options.after and timing.kind == "dates" else Bookmark()
        self._dates, self._sorter = DateOrder(timing, options.dates), Sorter()
        self._sequencer = Sequencer(timing, context.ledger)
        self._resumed: dict[int, LastRow] = {}
        for last in self._after.last_rows.values() if not timing.dates else ():
            stamp = any_time(last.time)  # an earlier read's last date helps to settle this one's
            self._dates.study(np.array([stamp.date]), np.array([stamp.wall]), [last.time])

    def study_dates(self, stream: Iterable[Rows]) -> None:
        for rows in stream:
            self._dates.study(rows.dates, rows.walls, rows.times)
        self._dates.settle()

    def study(self, stream: Iterable[Rows]) -> None:
        for rows in self._placed(stream, Ledger(lambda _: None)):
            self._sorter.study(rows)

    def rows(self, stream: Iterable[Rows]) -> Iterator[Rows]:
        if self._timing.kind is None:
            return self._pivoted(_in_cycles(stream))
        sorter, placed = self._sorter, self._placed(stream, self._ledger)
        # Undated times may start again with each run of a test rig, and then must not be sorted.
        may_sort = not self._is_wide or bool(self._every) or not sorter.n_rising
        if self._timing.kind == "dates":
            may_sort = sorter.is_disordered or len(self._context.guesses.dialects) > 1
        placed = sorter.sorted(placed) if may_sort and sorter.n_falling else placed
        return filter(len, self._sequencer.checked(self._regular(placed)))

    def _placed(self, stream: Iterable[Rows], ledger: Ledger) -> Iterator[Rows]:
        """With whole times and offsets."""
        timing, daylight, before = self._timing, None, None
        for rows in stream:
            if ledger.live:
                was_provisional, example = timing.is_provisional, self._dates.example
                self.study_dates([rows])
                if was_provisional and not timing.is_provisional:
                    self._sequencer.shift(redating(example, timing.dates))
            if not (rows := self._dated(rows, before, ledger)):
                continue
            # A time of day goes on past midnight, unless it counts the hours since a start.
            is_clock = timing.kind == "clock" and rows.walls.max() < DAY
            if is_clock and (rows.tags is None or ledger.live):
                walls = np.append(before.walls if before else rows.walls[0], rows.walls)
                rows = rows.but(walls=np.unwrap(walls, period=DAY)[1:])
            before = rows[-1:]
            if timing.kind == "dates" and not daylight:
                zone, resumed = self._options.timezone, self._resume(rows, ledger)
                daylight = Daylight(timing, zone, self._direction, resumed)
            yield daylight.placed(rows) if daylight else rows.but(offsets=np.zeros(len(rows)))

    def _dated(self, rows: Rows, before: Rows | None, ledger: Ledger) -> Rows:
        """The rows that have a time. A wide row without one takes that of the row before."""
        if rows.dates.any():
            rows = rows.but(walls=rows.walls + midnights(rows.dates, self._timing.dates))
        is_known = np.abs(rows.walls) < (_MOST_SECONDS if self._timing.kind == "dates" else inf)
        can_borrow = rows.tags is None and not rows.assets.any() and (before or is_known.any())
        if can_borrow and not is_known.all():
            lenders = joined([before or rows[is_known][:1], rows])
            latest = np.maximum.accumulate(np.where(is_known, np.arange(len(rows)) + 1, 0))
            warning = f"line {rows.lines[is_known.argmin()]} has no readable time, and is kept"
            ledger.count("Rows kept without a readable time", int(np.sum(~is_known)), warning)
            return rows.but(walls=lenders.walls[latest], offsets=lenders.offsets[latest])
        for line in np.unique(rows.lines[~is_known]).tolist():
            ledger.skip(line, "it has no readable time")
        ledger.watch("times", rows.lines, ~is_known, "it has no readable time")
        return rows[is_known]

    def _resume(self, first: Rows, ledger: Ledger) -> dict[int, LastRow]:
        timing, after = self._timing, self._after
        timing.is_zoned = bool(self._options.timezone or not np.isnan(first.offsets[0]))
        if after.last_rows and after.timing.is_zoned != timing.is_zoned:
            ledger.warn(
                "of these times and the earlier ones, only some say their offset from UTC, and the "
                "others are taken as UTC; give --timezone from the first run on"
            )
        for name, last in after.last_rows.items():
            shift = redating(last.time, timing.dates) if after.timing.is_provisional else 0
            values = np.concatenate([np.full(self._sensors.n_hidden, np.nan), last.values])
            number = self._context.assets.number(name)
            self._resumed[number] = last._replace(instant=last.instant + shift, values=values)
            # A file that reaches the last row is a history, however early it starts.
            is_history = self._sorter.latest >= last.instant
            gaps = [gap for gap in after.gaps.get(name, ()) if gap[0] > -inf or not is_history]
            self._sequencer.resume(number, self._resumed[number], gaps)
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
            raise TableError(f"the date {self._dates.example!r} {ASK}")
        return Pivot(self._context, self._sensors, self._resumed).rows(stream)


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
