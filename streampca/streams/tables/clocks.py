"""Follow each asset's clock: skip the rows that repeat or stray, follow a jump, and mark the gaps.

One rule decides: a clock has really jumped once `STAYING` rows in a row agree with it.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
import polars as pl

from streampca.core.arrays import Floats, Ints, padded
from streampca.streams.tables.context import Context, Skipping
from streampca.streams.tables.guesses import LastRow
from streampca.streams.tables.rows import Rows, Spool, gathered, groups, joined
from streampca.streams.tables.times import DAY

SEEN = "Rows skipped as already seen"
UNUSED = ("Rows skipped as repeats", "Rows skipped as too late", "Rows set aside for a stray time")
GAP_STEPS = 3.5  # one or two lost rows change the next prediction little
STAYING = 5
LEAP = 500  # steps: a row after a shorter gap is passed on without waiting for others
_KEEP, _WAIT, _SEEN, _REPEAT, _LATE, _STRAY = range(6)
_WARNINGS = {_LATE: "is earlier than the row before", _STRAY: "is far from the times round it"}
_REMEMBERED = 2**18  # rows, to tell a feed that sends its past again from a clock that is set back
_CATCHING_UP = 10  # seconds
_ENOUGH_LANDMARKS = 3  # one or two may agree by chance, or have been revised
SORTED_AT_ONCE = 2**22
_ONE_IN = 256  # instants are sampled, to cut a file into stretches for sorting
_MOST_JUMPS = 20


class Past:
    """What earlier reads have seen of one asset. The arguments are as in `Bookmark`."""

    def __init__(self, last: LastRow, landmarks: Floats, gaps: list[tuple[float, float]]) -> None:
        self.is_recognised, self._last, self._since = False, last.instant, (inf, inf)
        landmarks = landmarks[np.isfinite(landmarks[:, 2:]).any(axis=1)]
        self._times, self._values = landmarks[:, 1], landmarks[:, 2:]
        self._epochs = np.cumsum(np.diff(self._times, prepend=-inf) < 0)  # between set-backs
        # The same rows may come with other rounding, but within a tenth of a usual change.
        changes = np.abs(np.diff(self._values, axis=0, prepend=self._values[:1]))
        self._slack = 0.1 * np.median(np.nan_to_num(changes), axis=0) if len(changes) else 0.0
        # A last row that lies past a longer gap than there have been rows since may be a stray.
        self._gaps = [(start, end) for start, end in gaps if -1 < last.instant - end < end - start]
        if all(start == -inf for start, _ in self._gaps) and last.instant > time.time() + 365 * DAY:
            self._gaps = [(-DAY, time.time() + DAY)]

    def seen_until(self, rows: Rows, is_last: bool, live: bool, on_grid: bool) -> float | None:
        """Up to when the first of these rows have been seen. None if more of them must come."""
        falls, times = np.flatnonzero(np.diff(instants := rows.instants) < 0), self._times
        instants, first = instants[: min(falls, default=len(rows)) + 1], instants[0]
        has_ended = len(falls) > 0 or instants[-1] > self._last
        is_over = has_ended or is_last or rows.size > SORTED_AT_ONCE
        same = self._matches(instants, rows.values)
        if len(same) >= (1 if is_over else _ENOUGH_LANDMARKS):
            self.is_recognised = True
            return self._before_gap(times[same[-1]], times[same[-1] :][:2].max())
        gap_starts = [start for start, end in self._gaps if start < first < end]
        if first > self._last or max(gap_starts, default=-inf) > -inf:
            return -inf

        behind = np.unique(instants[instants <= self._last])
        n_missed = len(np.unique(times[(times >= first) & (times <= behind[-1])]))
        n_missed -= len(same) + (on_grid and behind[-1] == self._last)  # a step may be cut short
        # A feed that sends its past again soon catches up. One that keeps pace has a slow clock.
        start, then = self._since = min(self._since, (first, time.monotonic()))
        keeps_pace = time.monotonic() - then > max(_CATCHING_UP, (behind[-1] - start) / 2)
        if live and (keeps_pace or n_missed >= _ENOUGH_LANDMARKS):
            return -inf
        if not is_over:
            return None
        n_needed = _ENOUGH_LANDMARKS if len(falls) else min(_ENOUGH_LANDMARKS, len(behind))
        is_new = gap_starts or n_missed >= (n_needed if has_ended else 1)
        return -inf if is_new else self._before_gap(first, behind[-1])

    def _matches(self, instants: Floats, values: Floats) -> Ints:
        """The landmarks among the rows, if they agree with most of those at their times."""
        near = np.flatnonzero(np.isin(instants, self._times))
        rows, hits = np.nonzero(instants[near, None] == self._times)
        known = self._values[hits]
        errors = np.abs(padded(values[near[rows]], known.shape, np.nan) - known)
        excess = np.fmax.reduce(errors - self._slack - 1e-6 * np.abs(known), axis=1, initial=np.nan)
        same = np.unique(hits[excess <= 0])
        epoch = np.bincount(self._epochs[same], minlength=1).argmax()
        same, hits = (each[self._epochs[each] == epoch] for each in (same, np.unique(hits)))
        return same if 2 * len(same) >= len(hits) else same[:0]

    def _before_gap(self, start: float, end: float) -> float:
        return min([end, *(gap for gap, _ in self._gaps if gap >= start)])


@dataclass(slots=True)
class _Asset:
    latest: float
    values: Floats
    past: Past | None = None  # until a row is new
    seen: tuple[float, float] | None = None  # the times that are being skipped
    steps: tuple[float, ...] = (0.0, 0.0)  # the last two


class Sequencer:
    def __init__(self, context: Context) -> None:
        self._timing, self._ledger = context.guesses.timing, context.ledger
        self._assets: dict[int, _Asset] = {}
        self._kept, self._n_kept = np.zeros(_REMEMBERED, np.uint64), 0  # their fingerprints
        self._seen_line = 0

    def resume(self, asset: int, last: LastRow, past: Past) -> None:
        self._assets[asset] = _Asset(last.instant, last.values, past)

    def shift(self, seconds: float) -> None:
        """All rows so far lie this much later than was thought."""
        for asset in self._assets.values():
            asset.latest += seconds

    def checked(self, stream: Iterable[Rows]) -> Iterator[Rows]:
        waiting = None
        for rows in filter(len, stream):
            rows.gaps, rows.jumps = np.zeros(len(rows), bool), np.zeros(len(rows))
            verdicts = self._verdicts(rows := joined([waiting, rows]), is_last=False)
            waiting = rows[verdicts == _WAIT] if _WAIT in verdicts else None
            yield rows[verdicts == _KEEP]
        if waiting:
            yield waiting[self._verdicts(waiting, is_last=True) == _KEEP]
        if self._seen_line and not self._n_kept:  # the spell is over if its cause is sure
            self._ledger.skipping.append(spell := Skipping(True, SEEN.lower(), self._seen_line))
            if any(asset.past and asset.past.is_recognised for asset in self._assets.values()):
                self._ledger.skipping.append(spell._replace(is_open=False))

    def _verdicts(self, rows: Rows, is_last: bool) -> np.ndarray:
        """Also marks the gaps and jumps of the rows that are kept."""
        verdicts, longest = np.zeros(len(rows), np.int8), GAP_STEPS * (self._timing.tick or inf)
        self._instants, self._prints = rows.instants, rows.fingerprints()
        self._repeats: np.ndarray | None = None
        for number, index in groups(rows.assets):
            asset = self._assets.setdefault(number, _Asset(-inf, np.empty(0)))
            places = np.arange(len(rows))[index]
            steps = np.ediff1d(np.append(asset.latest, self._instants[index]))
            if not asset.past and 0 < steps.min() <= steps.max() <= longest:
                asset.steps = (*asset.steps, *steps[-2:])[-2:]
                asset.latest, asset.values = self._instants[places[-1]], rows.values[places[-1]]
            else:
                verdicts[index] = self._follow(asset, rows, places, is_last)
            asset.values = asset.values.copy()  # a view would keep its whole block alive
        kept = self._prints[verdicts == _KEEP][-_REMEMBERED:]
        self._kept.put(self._n_kept + np.arange(len(kept)), kept, "wrap")
        self._n_kept += len(kept)
        self._account(rows, verdicts)
        return verdicts

    def _follow(self, asset: _Asset, rows: Rows, places: Ints, is_last: bool) -> list[int]:
        is_dated, usual = self._timing.kind == "dates", self._timing.tick or inf
        verdicts = [_WAIT] * len(places)
        assert rows.gaps is not None and rows.jumps is not None
        for at, instant in enumerate(self._instants[places].tolist()):
            row, step, verdicts[at] = places[at], instant - asset.latest, _KEEP
            is_first = bool(asset.past and not asset.seen)
            if asset.past and (verdict := self._recalled(asset, rows, places[at:], is_last)):
                verdicts[at] = verdict
            elif is_dated and step == 0 and _are_same(rows.values[row], asset.values):
                verdicts[at] = _REPEAT
            # Where no earlier read saw a first row that lies behind, the clock has been set back.
            elif is_dated and ((step < 0 and not is_first) or LEAP * usual < step < inf):
                verdicts[at] = self._jump(asset, places[at : at + STAYING], is_last, LEAP * usual)
            if verdicts[at] == _WAIT:
                break
            if verdicts[at] != _KEEP:
                continue
            if step < 0:
                rows.gaps[row], rows.jumps[row] = True, step * is_dated
                self._ledger.count("Times that the clock was set back", is_dated)
            elif 0 < step < inf:  # if two steps in a row are long, rows come more slowly now
                rows.gaps[row] = step > GAP_STEPS * max(usual, min(asset.steps))
                asset.steps = asset.steps[1], step
            asset.latest, asset.values, asset.past = instant, rows.values[row], None
        return verdicts

    def _recalled(self, asset: _Asset, rows: Rows, places: Ints, is_last: bool) -> int:
        """Whether an earlier read has seen the first of some rows."""
        assert asset.past
        instant, (before, until) = self._instants[places[0]], asset.seen or (inf, inf)
        if not before <= instant <= until:
            live, on_grid = self._ledger.live, bool(self._timing.grid)
            if (found := asset.past.seen_until(rows[places], is_last, live, on_grid)) is None:
                return _WAIT
            until = found
        # Where times are too coarse, the last read may have stopped among rows of one time.
        is_coarse = instant == asset.latest and self._timing.step != self._timing.tick
        is_end = is_coarse and _are_same(rows.values[places[0]], asset.values)
        asset.seen, asset.past = (instant, until), None if is_end else asset.past
        return _SEEN if instant <= until else _KEEP

    def _jump(self, asset: _Asset, places: Ints, is_last: bool, leap: float) -> int:
        """The verdict on the first of some rows, which lies behind the latest or far ahead."""
        instants, is_short = self._instants[places], len(places) < STAYING
        step, is_future = instants[0] - asset.latest, instants[0] > time.time() + DAY > asset.latest
        if step > 0:
            if (instants < instants[0] - leap / 2).any() or (is_short and is_last and is_future):
                return _STRAY
            return _WAIT if is_short and not is_last else _KEEP
        if self._repeats is None:
            self._repeats = np.isin(self._prints, self._kept[: self._n_kept])
            self._repeats |= ~pl.Series(self._prints).is_first_distinct().to_numpy()
        if self._repeats[places[0]]:
            return _REPEAT
        has_returned = (instants > asset.latest).any() or (np.diff(instants) < 0).any()
        if has_returned or self._repeats[places].any() or (is_short and is_last):
            return _STRAY if -step > leap else _LATE
        return _WAIT if is_short else _KEEP

    def _account(self, rows: Rows, verdicts: np.ndarray) -> None:
        ledger, counts = self._ledger, np.bincount(verdicts, minlength=6)
        self._seen_line = int(rows.lines[-1]) if counts[_SEEN] else self._seen_line
        for verdict in (each for each in range(_SEEN, len(counts)) if counts[each]):
            row, why = int(np.argmax(verdicts == verdict)), _WARNINGS.get(verdict, "")
            warning = why and f"line {rows.lines[row]}: {rows.times[row]!r} {why}, and is skipped"
            ledger.count((SEEN, *UNUSED)[verdict - _SEEN], counts[verdict], warning)
        # Files often overlap, but a feed that keeps repeating itself has stopped.
        judged = (verdicts == _KEEP) | (verdicts >= (_REPEAT if ledger.live else _LATE))
        reason = UNUSED[counts[_REPEAT:].argmax()].lower()
        ledger.watch("rows", rows.lines[judged], verdicts[judged] != _KEEP, reason)


def _are_same(values: Floats, before: Floats) -> bool:
    return np.array_equal(values[: len(before)], before, equal_nan=True)


class Sorter:
    """Tells a file that is out of order from one with a wrong clock, and sorts it."""

    def __init__(self) -> None:
        self.n_rising = self.n_falling = self._size = 0
        self.latest = -np.inf
        self.is_disordered, self._sample, self._recent = False, list[Floats](), list[Rows]()

    def study(self, rows: Rows) -> None:
        instants, self._recent = rows.instants, [*self._recent[-3:], rows]
        steps = np.diff(instants, prepend=self._sample[-1][0] if self._sample else instants[0])
        self._sample.append(instants[::-_ONE_IN].copy())
        self._size, self.latest = self._size + rows.size, max(self.latest, instants.max())
        self.n_rising += int(np.sum(steps > 0))
        self.n_falling += len(falls := np.flatnonzero(steps < 0))
        self.is_disordered |= self.n_falling > _MOST_JUMPS
        if len(falls) and not self.is_disordered:
            falls += len(recent := joined(self._recent)) - len(rows)
            self.is_disordered = not all(_is_wrong_clock(recent, row) for row in falls.tolist())

    def sorted(self, stream: Iterable[Rows]) -> Iterator[Rows]:
        """Deal the rows out to stretches of time that each fit in memory, and sort each."""
        n_stretches, self._recent = 1 + self._size // SORTED_AT_ONCE, []
        cuts = np.quantile(np.concatenate(self._sample), np.arange(1, n_stretches) / n_stretches)
        places: list[list[Any]] = [[] for _ in range(n_stretches)]
        with closing(Spool(SORTED_AT_ONCE)) as spool:
            for rows in gathered(stream, SORTED_AT_ONCE):
                for stretch, index in groups(np.searchsorted(cuts, rows.instants)):
                    places[stretch].append(spool.put(part := rows[index], part.size))
            for rows in (joined(list(map(spool.get, each))) for each in places if each):
                # If the newest come first, they do so also among the rows of one time.
                order = np.arange(len(rows))[:: -1 if self.n_falling > self.n_rising else 1]
                yield rows[order[np.argsort(rows.instants[order], kind="stable")]]


def _is_wrong_clock(rows: Rows, row: int) -> bool:
    """Whether a step back belongs to a stray time, or brings covered times with other values."""
    is_same = rows.assets == rows.assets[row]
    is_same &= rows.tags is None or rows.tags == rows.tags[row]
    own, at = rows[is_same], np.count_nonzero(is_same[:row])
    before, after, prints = own.instants[:at], own.instants[at:][:STAYING], own.fingerprints()
    if len(distinct := np.unique(before)) < STAYING or after[0] >= before[-1]:
        return False
    is_leap = before[-1] - after[0] > LEAP * np.median(np.diff(distinct))
    is_alone = after[0] < distinct[0] < before[-1] < after[-1]
    is_brief = is_alone or np.sum(before > after[0]) < STAYING
    is_covered = np.sum((before >= after[0]) & (before <= after[-1])) > STAYING / 2
    is_new = after[-1] <= before[-1] and not np.isin(prints[at:][:STAYING], prints[:at]).any()
    return bool((is_leap and is_brief) or (is_covered and is_new))
