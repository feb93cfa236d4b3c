"""Follow each asset's clock: skip the rows that repeat or stray, follow a jump, and mark the gaps.

One rule decides: a clock has really jumped once `STAYING` rows in a row agree with it.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np
import polars as pl

from streampca.core.arrays import Floats
from streampca.streams.tables.guesses import LastRow, Timing
from streampca.streams.tables.ledger import UNUSED, Ledger
from streampca.streams.tables.rows import Rows, groups, joined
from streampca.streams.tables.timing.cadence import GAP_STEPS
from streampca.streams.tables.timing.stamps import DAY

SEEN = "Rows skipped as already seen"
STAYING = 5
LEAP = 500  # steps: a row after a shorter gap is passed on without waiting for others
_KEEP, _WAIT, _SEEN, _REPEAT, _LATE, _STRAY = range(6)
_WARNINGS = {_LATE: "is earlier than the row before", _STRAY: "is far from the times round it"}
_REMEMBERED = 2**18  # rows, to tell a feed that sends its past again from a clock that is set back
_CATCHING_UP = 10  # seconds


@dataclass(slots=True)
class _Asset:
    """An earlier read saw the times up to `seen_until`, except those within `unseen`."""

    latest: float
    values: Floats
    steps: tuple[float, ...] = (0.0, 0.0)  # the last two
    seen_until: float = -inf
    unseen: Sequence[tuple[float, float]] = ()
    first_seen: tuple[float, float] | None = None  # its instant, and the computer's clock


class Sequencer:
    def __init__(self, timing: Timing, ledger: Ledger) -> None:
        self._timing, self._ledger = timing, ledger
        self._assets: dict[int, _Asset] = {}
        self._past, self._n_past = np.zeros(_REMEMBERED, np.uint64), 0

    def resume(self, asset: int, last: LastRow, gaps: Sequence[tuple[float, float]]) -> None:
        """A last row that lies past a longer gap than there have been rows since may be a stray."""
        unseen = [(start, end) for start, end in gaps if -1 < last.instant - end < end - start]
        if all(start == -inf for start, _ in unseen) and last.instant > time.time() + 365 * DAY:
            unseen = [(-inf, time.time() + DAY)]
        self._assets[asset] = _Asset(last.instant, last.values, (0, 0), last.instant, unseen)

    def shift(self, seconds: float) -> None:
        """All rows so far lie this much later than was thought."""
        for asset in self._assets.values():
            asset.latest += seconds
            asset.seen_until += seconds

    def checked(self, stream: Iterable[Rows]) -> Iterator[Rows]:
        waiting = None
        for rows in filter(len, stream):
            rows = joined([waiting, rows.but(jumps=np.zeros(len(rows)), gaps=rows.gaps.copy())])
            verdicts = self._verdicts(rows, is_last=False)
            waiting = rows[verdicts == _WAIT] if _WAIT in verdicts else None
            yield rows[verdicts == _KEEP]
        if waiting:
            yield waiting[self._verdicts(waiting, is_last=True) == _KEEP]

    def _verdicts(self, rows: Rows, is_last: bool) -> np.ndarray:
        """Also marks the gaps and jumps of the rows that are kept."""
        verdicts, longest = np.zeros(len(rows), np.int8), GAP_STEPS * (self._timing.tick or inf)
        self._instants, self._prints = rows.instants, rows.fingerprints()
        self._repeats: np.ndarray | None = None
        for number, index in groups(rows.assets):
            asset = self._assets.setdefault(number, _Asset(-inf, np.empty(0)))
            places = np.arange(len(rows))[index]
            steps = np.diff(self._instants[index], prepend=asset.latest)
            if asset.seen_until == -inf and 0 < steps.min() <= steps.max() <= longest:
                asset.steps = (*asset.steps, *steps[-2:])[-2:]
                asset.latest, asset.values = self._instants[places[-1]], rows.values[places[-1]]
            else:
                verdicts[index] = self._follow(asset, rows, places.tolist(), is_last)
            asset.values = asset.values.copy()  # a view would keep its whole block alive
        kept = self._prints[verdicts == _KEEP][-_REMEMBERED:]
        self._past.put(self._n_past + np.arange(len(kept)), kept, "wrap")
        self._n_past += len(kept)
        self._account(rows, verdicts)
        return verdicts

    def _follow(self, asset: _Asset, rows: Rows, places: list[int], is_last: bool) -> list[int]:
        is_dated, usual = self._timing.kind == "dates", self._timing.tick or inf
        verdicts = [_WAIT] * len(places)
        for at, instant in enumerate(self._instants[places].tolist()):
            row, step, verdicts[at] = places[at], instant - asset.latest, _KEEP
            if instant <= asset.seen_until and self._is_seen(asset, instant, rows.values[row]):
                verdicts[at] = _SEEN
            elif is_dated and step == 0 and _are_same(rows.values[row], asset.values):
                verdicts[at] = _REPEAT
            elif is_dated and (step < 0 or LEAP * usual < step < inf):
                verdicts[at] = self._jump(asset, places[at : at + STAYING], is_last, LEAP * usual)
            if verdicts[at] == _WAIT:
                break
            if verdicts[at] != _KEEP:
                continue
            if step < 0:
                rows.gaps[row], rows.jumps[row] = True, step * is_dated  # type: ignore[index]
                self._ledger.count("Times that the clock was set back", is_dated)
            elif 0 < step < inf:  # if two steps in a row are long, rows come more slowly now
                rows.gaps[row] |= step > GAP_STEPS * max(usual, min(asset.steps))
                asset.steps = asset.steps[1], step
            asset.latest, asset.values = instant, rows.values[row]
            asset.seen_until = -inf if instant > asset.seen_until else asset.seen_until
        return verdicts

    def _is_seen(self, asset: _Asset, instant: float, values: Floats) -> bool:
        if any(start < instant < end for start, end in asset.unseen):
            # Rows that hold only the tags with a fast clock were seen, if the last row is one.
            return bool(min(np.isnan(values).mean(), np.isnan(asset.values).mean()) >= 0.5)
        # Where times are too coarse, the last read may have stopped among rows of one time.
        is_coarse = instant == asset.latest and self._timing.step != self._timing.tick
        if is_coarse and ((is_last := _are_same(values, asset.values)) or not asset.first_seen):
            asset.seen_until = -inf
            return is_last
        # A feed that sends its past again soon catches up. One that keeps pace has a slow clock.
        first, then = asset.first_seen = asset.first_seen or (instant, time.monotonic())
        if self._ledger.live and time.monotonic() - then > max(_CATCHING_UP, (instant - first) / 2):
            asset.seen_until = -inf
        return instant <= asset.seen_until

    def _jump(self, asset: _Asset, places: list[int], is_last: bool, leap: float) -> int:
        """The verdict on the first of some rows, which lies behind the latest or far ahead."""
        instants, is_short = self._instants[places], len(places) < STAYING
        step, is_future = instants[0] - asset.latest, instants[0] > time.time() + DAY > asset.latest
        if step > 0:
            if (instants < instants[0] - leap / 2).any() or (is_short and is_last and is_future):
                return _STRAY
            return _WAIT if is_short and not is_last else _KEEP
        if self._repeats is None:
            self._repeats = np.isin(self._prints, self._past[: self._n_past])
            self._repeats |= ~pl.Series(self._prints).is_first_distinct().to_numpy()
        if self._repeats[places[0]]:
            return _REPEAT
        if (
            asset.latest == asset.seen_until
        ):  # no earlier read saw this time, so the state was wrong
            return _KEEP
        has_returned = (instants > asset.latest).any() or (np.diff(instants) < 0).any()
        if has_returned or self._repeats[places].any() or (is_short and is_last):
            return _STRAY if -step > leap else _LATE
        return _WAIT if is_short else _KEEP

    def _account(self, rows: Rows, verdicts: np.ndarray) -> None:
        ledger, counts = self._ledger, np.bincount(verdicts, minlength=6)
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
