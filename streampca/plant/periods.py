"""Stretches of time as users give them, such as `2025-03-03..2025-03-09`, and their rows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import inf, isnan, nan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampca.core.arrays import Floats, Ints, padded, reserve
from streampca.monitor import Event
from streampca.streams import tables
from streampca.streams.tables import DAY, Block, Timing, cells

_JUST_SHORT = 1e-3  # seconds


class Moment(NamedTuple):
    """Seconds on the plant's clock, or since 1970 if the offset was given. Or a row's number."""

    seconds: float
    is_absolute: bool = False

    def after(self, instants: Floats, offsets: Floats) -> Floats:
        """How long after this moment each row is."""
        return instants + (0 if self.is_absolute else offsets) - self.seconds


Period = tuple[Moment, Moment]  # both ends belong to it


class Periods:
    """Texts of the form START..END, which are read once a table has shown how its times go."""

    def __init__(self, texts: Sequence[str] = ()) -> None:
        self.texts, self._ends = list(texts), list(map(_ends_of, texts))
        self._periods: list[Period] = []

    def read(self, timing: Timing) -> None:
        self._periods = self._periods or periods_of(self._ends, timing)

    def hold(self, *rows: Floats) -> NDArray[np.bool_]:
        """For each period, whether it holds each row of these instants and offsets."""
        inside = [(a.after(*rows) >= 0) & (b.after(*rows) <= 0) for a, b in self._periods]
        return np.array(inside, bool).reshape(len(inside), len(rows[0]))

    def are_over(self, instants: Floats, offsets: Floats) -> bool:
        return all(end.after(instants, offsets)[-1] > 0 for _, end in self._periods)


def _ends_of(text: str) -> tuple[str, str]:
    start, dots, end = map(str.strip, text.rpartition(".."))
    if not (dots and (start or end)):
        raise ValueError(f"{cells.quoted(text)} is not a period such as 2025-03-03..2025-03-09")
    return start, end


def periods_of(ends: Sequence[tuple[str, str]], timing: Timing) -> list[Period]:
    """Read the ends as the table's own times are read. A date alone is the whole day."""
    if ends and timing.is_provisional:
        raise ValueError(f"the table's date {tables.ASK_DATE_ORDER}")
    texts = [text for pair in ends for text in pair if text]
    if timing.kind in ("dates", "clock"):
        times = dict(zip(texts, tables.read_times(texts, timing), strict=True))
    else:
        times = {text: (_number(text, timing), nan) for text in texts}

    def moment(text: str, is_end: bool) -> Moment:
        if not text:
            return Moment(inf if is_end else -inf)
        wall, offset = times[text]
        has_time = re.search(r":|\d{5}[.,]", text) or sum(map(str.isdigit, text)) > 8
        if is_end and timing.kind == "dates" and wall % DAY == 0 and not has_time:
            wall += DAY - _JUST_SHORT
        is_absolute = timing.is_zoned and not isnan(offset)
        return Moment(wall - offset if is_absolute else wall, is_absolute)

    periods = [(moment(start, False), moment(end, True)) for start, end in ends]
    for (start, end), pair in zip(periods, ends, strict=True):
        if start.is_absolute == end.is_absolute and start.seconds > end.seconds:
            raise ValueError("{} is later than its end, {}".format(*map(cells.quoted, pair)))
    return periods


def _number(text: str, timing: Timing) -> float:
    if (numbers := cells.rough_values([text])) and not tables.is_numeric_date(text):
        return numbers[0]
    due = {None: "a row's number", "elapsed": "a number of seconds"}.get(timing.kind, "a number")
    raise ValueError(f"the table has no dates, so {cells.quoted(text)} must be {due}")


def timed(block: Block, places: Ints, n_before: int, was_running: bool) -> tuple[Any, ...]:
    """Some rows' instants, offsets, gaps and running flags. Without times, row numbers stand in."""
    n = len(places)
    instants = n_before + 1.0 + np.arange(n) if block.instants is None else block.instants[places]
    offsets = np.zeros(n) if block.offsets is None else block.offsets[places]
    running = np.ones(n, bool)
    if block.running is not None:  # where a flag is NaN, the one before it stands
        flags = np.concatenate([[float(was_running)], block.running[places]])
        latest = np.maximum.accumulate(np.where(np.isnan(flags), 0, np.arange(n + 1)))
        running = flags[latest][1:] > 0
    gaps = np.zeros(n, bool) if block.gaps is None else block.gaps[places]
    return instants, offsets, gaps, running


class HealthyRows:
    """Each asset's rows in the periods that the user vouches for.

    Attributes:
        counts: The rows of each healthy period.
        is_complete: Whether no more of them will come.
    """

    def __init__(self, periods: Periods, excluded: Periods) -> None:
        self.periods, self._excluded = periods, excluded
        self.counts = np.zeros(len(periods.texts), int)
        self.is_complete = False
        self._rows: dict[str | None, list[Floats]] = defaultdict(list)
        self._latest: dict[str | None, tuple[int, bool, bool]] = {}  # rows, running, taken
        self._size = 0

    def add(self, name: str | None, block: Block, places: Ints, faults: list[Event]) -> None:
        """Take an asset's rows of a block, but none that is in one of its confirmed `faults`."""
        n_before, was_running, was_taken = self._latest.get(name, (0, True, False))
        instants, offsets, gaps, running = timed(block, places, n_before, was_running)
        usable = running & ~self._excluded.hold(instants, offsets).any(axis=0)
        for fault in faults:
            usable &= (instants < fault.start_instant) | (instants > (fault.end_instant or inf))
        inside = self.periods.hold(instants, offsets) & usable
        self.counts += inside.sum(axis=1)
        taken = np.logical_or.reduce(inside)
        is_break = gaps | ~np.concatenate([[was_taken], taken[:-1]])
        self._latest[name] = n_before + len(places), bool(running[-1]), bool(taken[-1])
        self.is_complete = self.periods.are_over(instants, offsets)
        if taken.any():  # an empty row tells the monitor that a new stretch begins
            rows = np.column_stack([instants + offsets, block.values[places]])[taken]
            rows = np.insert(rows, np.flatnonzero(is_break[taken]), np.nan, 0)
            self._size += rows.size
            reserve(self._size, "the healthy periods", "choose shorter ones, or a longer --every")
            self._rows[name].append(rows)

    def taken(self, width: int) -> Iterator[tuple[str | None, Floats, Floats]]:
        """Each asset's name, times on the plant's clock, and rows. They are then let go."""
        for name in list(self._rows):
            parts = [padded(rows, (len(rows), 1 + width), np.nan) for rows in self._rows.pop(name)]
            rows = np.concatenate(parts)
            yield name, rows[:, 0], rows[:, 1:]
