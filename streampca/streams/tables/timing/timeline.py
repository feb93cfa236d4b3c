"""Rows by their times: dated, in order, pivoted or on a grid, each once."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from math import inf, isnan

import numpy as np

from streampca.streams.tables.columns import Finder
from streampca.streams.tables.guesses import LastRow, Timing
from streampca.streams.tables.ledger import Ledger
from streampca.streams.tables.options import Options
from streampca.streams.tables.rows import Rows, as_bytes, gathered, joined
from streampca.streams.tables.spool import in_time_order
from streampca.streams.tables.text import TableError
from streampca.streams.tables.timing.cadence import ENOUGH_STEPS, Cadence
from streampca.streams.tables.timing.dates import ASK, DateOrder, midnights, redating
from streampca.streams.tables.timing.daylight import HOUR, Daylight
from streampca.streams.tables.timing.durations import duration, spelt_duration
from streampca.streams.tables.timing.grid import Pivot
from streampca.streams.tables.timing.sequence import Sequencer
from streampca.streams.tables.timing.stamps import DAY, any_stamp
from streampca.streams.tables.words import Vocabulary

_SAMPLE_SIZE = 2**21  # of the first rows of a file, to tell its cadence; see `Rows.size`
_BATCH_SIZE = 2**20  # some fifty rows of each of a thousand assets
_MOST_AWAITED = 50_000  # readings of a pipe, for the same
_FEW_ROUNDS = 5
_MOST_SECONDS = 300 * 365 * DAY  # from 1970
_ONE_IN = 256  # instants are sampled, to cut a file into stretches for sorting


class Timeline:
    """Call `study_dates` on all of a file, then `study` on all of it, then `rows`."""

    def __init__(
        self,
        timing: Timing,
        names: Sequence[str],
        n_hidden: int,
        assets: Vocabulary,
        options: Options,
        ledger: Ledger,
        is_whole: bool,
    ) -> None:
        self._timing, self._names, self._n_hidden, self._assets = timing, names, n_hidden, assets
        self._options, self._ledger, self._is_whole = options, ledger, is_whole
        self._every = None if options.every is None else duration(options.every)
        if self._every and timing.kind in (None, "numbers"):
            raise TableError("--every needs a column of times, or one named like `Time (s)`")
        self._last_rows = (
            options.after.last_rows if options.after and timing.kind == "dates" else {}
        )
        self._was_provisional = timing.is_provisional
        self._was_zoned = timing.is_zoned if self._last_rows else None
        self._order = DateOrder(timing, options.dates)
        known = [last.instant for last in self._last_rows.values()]
        self._daylight = Daylight(timing, options.timezone, min(known, default=-inf))
        self._sequencer = Sequencer(timing, ledger)
        self._resumed: dict[int, LastRow] | None = None
        self._sampled: list[np.ndarray] = []
        self._size = self._n_rising = self._n_falling = 0
        self._n_leaps = np.zeros(2, int)  # of over an hour, forward and back
        self._latest: dict[str, float] = {}
        self._cycles: dict[int, tuple[int, set[int]]] = {}
        for last in self._last_rows.values():
            # An earlier read's last date helps to settle this one's.
            if (known_date := any_stamp(last.time)).date and not timing.dates:
                self._order.study(
                    np.array([known_date.date]),
                    np.array([known_date.wall]),
                    as_bytes([last.time]),
                )

    def study_dates(self, stream: Iterable[Rows]) -> None:
        for rows in stream:
            self._order.study(rows.dates, rows.walls, rows.times)
        self._order.settle()

    def study(self, rows: Rows) -> None:
        if not len(rows := self._dated(rows, "study")):
            return
        self._study_clock(rows)
        instants = rows.instants
        steps = np.diff(instants, prepend=self._latest.get("order", instants[0]))
        self._latest["order"] = instants[-1]
        self._n_rising += int((steps > 0).sum())
        self._n_falling += int((steps < 0).sum())
        self._n_leaps += [np.count_nonzero(steps > HOUR), np.count_nonzero(steps < -HOUR)]
        self._sampled.append(instants[len(instants) // 2 % _ONE_IN :: _ONE_IN].copy())
        self._size += rows.size

    def rows(self, stream: Iterable[Rows], is_wide: bool) -> Iterator[Rows]:
        timing = self._timing
        self._daylight.settle(10 * self._n_leaps.min() > self._n_rising + self._n_falling)
        placed: Iterator[Rows] = filter(len, map(self._placed, stream))
        if timing.kind is None:
            return self._pivoted(placed)
        # Undated times may start again with each run of a test rig, and then must not be sorted.
        may_sort = timing.kind == "dates" or not is_wide or self._every or not self._n_rising
        if may_sort and self._n_falling:
            is_reversed = self._n_falling > self._n_rising
            placed = in_time_order(placed, np.concatenate(self._sampled), self._size, is_reversed)
        elif self._is_whole and self._options.group:
            placed = gathered(placed, _BATCH_SIZE)  # many rows of each asset at a time
        return filter(len, map(self._sequencer.checked, self._regular(placed, is_wide)))

    def _study_clock(self, rows: Rows) -> None:
        if self._timing.kind != "dates":
            return
        if self._resumed is None:
            self._resume(rows)
        self._daylight.study(rows)

    def _resume(self, first: Rows) -> None:
        timing = self._timing
        timing.is_zoned = bool(self._options.timezone or not np.isnan(first.offsets[0]))
        if self._was_zoned not in (None, timing.is_zoned):
            self._ledger.warn(
                "of these times and the earlier ones, only some say their offset from UTC, and the "
                "others are taken as UTC; give --timezone from the first run on"
            )
        self._resumed = {}
        for name, last in self._last_rows.items():
            instant = last.instant
            if self._was_provisional:
                instant += redating(last.time, timing.dates)
            values = np.concatenate([np.full(self._n_hidden, np.nan), last.values])
            number = self._assets.number(name)
            self._resumed[number] = last._replace(instant=instant, values=values)
            self._sequencer.resume(number, last._replace(instant=instant))
            self._daylight.resume(number, instant + last.offset, last.offset)

    def _dated(self, rows: Rows, when: str) -> Rows:
        """With whole times. A wide row without one takes that of the row before."""
        if self._timing.kind is None:
            return self._in_cycles(rows) if when == "deliver" else rows[:0]
        walls = (
            rows.walls + midnights(rows.dates, self._timing.dates)
            if rows.dates.any()
            else rows.walls
        )
        if self._timing.kind == "dates":  # systems write the year 1 or 9999 for no time
            walls = np.where(np.abs(walls) < _MOST_SECONDS, walls, np.nan)
        is_unknown = np.isnan(walls)
        if is_unknown.any() and rows.tags is None and not rows.assets.any():
            known = np.flatnonzero(~is_unknown)
            before = self._latest.get(when, walls[known[0]] if len(known) else np.nan)
            latest = np.maximum.accumulate(np.where(is_unknown, -1, np.arange(len(rows))))
            walls = np.where(latest < 0, before, walls[latest])
            rows = replace(
                rows, offsets=rows.offsets[np.where(latest < 0, is_unknown.argmin(), latest)]
            )
            for line in (
                rows.lines[is_unknown].tolist() if when == "deliver" and not isnan(before) else ()
            ):
                if self._ledger.count("Rows kept without a readable time") == 1:
                    self._ledger.warn(f"line {line} has no readable time, and is kept in its place")
            is_unknown = np.isnan(walls)
        rows = replace(rows, walls=walls)
        if is_unknown.any():
            for line in np.unique(rows.lines[is_unknown]).tolist() if when == "deliver" else ():
                self._ledger.skip(line, "it has no readable time")
            rows = rows[~is_unknown]
        if len(rows) and self._timing.kind == "clock" and (rows.tags is None or not self._is_whole):
            rows = replace(rows, walls=self._past_midnight(rows.walls, self._latest.get(when)))
        if len(rows):
            self._latest[when] = rows.walls[-1]
        return rows

    @staticmethod
    def _past_midnight(walls: np.ndarray, before: float | None) -> np.ndarray:
        if walls.max() >= DAY:  # these are hours since a start
            return walls
        return np.unwrap([walls[0] if before is None else before, *walls], period=DAY)[1:]

    def _in_cycles(self, readings: Rows) -> Rows:
        """Readings without times make a row until a sensor comes again."""
        assert readings.tags is not None
        numbers = []
        for asset, tag in zip(readings.assets.tolist(), readings.tags.tolist(), strict=True):
            number, seen = self._cycles.get(asset, (0, set()))
            if tag in seen:
                number, seen = number + 1, set()
            seen.add(tag)
            self._cycles[asset] = number, seen
            numbers.append(number)
        return replace(readings, walls=np.array(numbers, float), offsets=np.zeros(len(numbers)))

    def _placed(self, rows: Rows) -> Rows:
        timing = self._timing
        if not self._is_whole:
            was_provisional, example = timing.is_provisional, self._order.example
            self.study_dates([rows])
            if was_provisional and not timing.is_provisional:
                self._sequencer.shift(redating(example, timing.dates))
        rows = self._dated(rows, "deliver")
        if timing.kind != "dates" or not len(rows):
            return replace(rows, offsets=np.zeros(len(rows)))
        if not self._is_whole:
            self._study_clock(rows)
            self._daylight.settle()
        return self._daylight.place(rows)

    def _regular(self, stream: Iterator[Rows], is_wide: bool) -> Iterator[Rows]:
        """Pivot the rows or put them on a grid, if their first ones show that they need it."""
        timing, every = self._timing, self._every
        if timing.grid and every in (None, timing.grid.step) and self._last_rows:
            yield from self._pivoted(stream)
            return
        timing.grid, earlier_step = None, timing.step if self._last_rows else None
        cadence, sample, n_passed = yield from self._judged(
            stream, is_wide, earlier_step is not None
        )
        if cadence is None:
            return
        is_telling = timing.kind == "dates" and len(cadence.steps) >= ENOUGH_STEPS
        may_grid = not is_wide or (is_telling and self._options.timed)
        if every or (may_grid and cadence.needs_grid):
            timing.grid = cadence.grid(self._names, every)
            timing.tick = timing.step = timing.grid.step
        if earlier_step and timing.step and not 2 / 3 < timing.step / earlier_step < 3 / 2:
            self._ledger.warn(
                f"rows now come every {spelt_duration(timing.step)}, and earlier ones came every "
                f"{spelt_duration(earlier_step)}; --every resamples them"
            )
        first = joined(sample)
        if is_wide and not timing.grid and (cadence.is_dense or not cadence.is_scattered):
            yield from chain([first[n_passed:]], stream)
            return
        # Rows that were passed on still have values to hold.
        passed_until = first.instants[:n_passed].max(initial=-inf)
        for rows in self._pivoted(chain([first], stream)):
            yield rows[rows.instants > passed_until] if n_passed else rows

    def _judged(
        self, stream: Iterator[Rows], is_wide: bool, knows_step: bool
    ) -> Generator[Rows, None, tuple[Cadence | None, list[Rows], int]]:
        """The cadence of the first rows, those rows, and how many have been passed on.

        Full rows of a pipe are passed on meanwhile, since they need nothing done to them.
        """
        timing, cadence = self._timing, None
        sample: list[Rows] = []
        n_rows = n_passed = n_judged = 0
        for rows in gathered(stream, _SAMPLE_SIZE) if self._is_whole else stream:
            sample.append(rows)
            n_rows += len(rows)
            if cadence is None or n_rows >= 1.1 * n_judged:
                sample = [joined(sample)]
                cadence, n_judged = Cadence.of(sample[0]), n_rows
                if cadence.tick and (not knows_step or cadence.n_rounds >= ENOUGH_STEPS):
                    timing.tick, timing.step = cadence.tick, cadence.step
            # A running watch must not wait long, and times that have all sensors need no study.
            enough = _FEW_ROUNDS if knows_step and not is_wide else ENOUGH_STEPS
            enough = 2 if cadence.is_complete and not (is_wide or self._every) else enough
            is_sure = cadence.n_rounds >= enough and (knows_step or not cadence.is_in_doubt)
            if self._is_whole or is_sure or n_rows > _MOST_AWAITED:
                break
            if cadence.is_dense and not self._every and n_passed + len(rows) == n_rows:
                n_passed = n_rows
                yield rows
        return cadence, sample, n_passed

    def _pivoted(self, stream: Iterable[Rows]) -> Iterator[Rows]:
        timing = self._timing
        if timing.is_provisional and (timing.grid or not self._is_whole):
            raise TableError(f"the date {self._order.example!r} {ASK}")
        angles = [*self._names[: self._n_hidden], *_matching(self._names, self._options.angles)]
        pivot = Pivot(self._names, timing, angles, self._resumed or {}, not self._is_whole)
        for readings in stream:
            yield from gathered(pivot.rows(readings), _BATCH_SIZE)
            n_late, pivot.n_late = pivot.n_late, 0
            if self._ledger.count("Readings that came after their row", n_late) == n_late > 0:
                self._ledger.warn(
                    "some readings came after their row; a file that you name is sorted instead"
                )
        yield from gathered(pivot.rest(), _BATCH_SIZE)


def _matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    return [names[column] for column in Finder(names).matching(patterns, strict=False)]
