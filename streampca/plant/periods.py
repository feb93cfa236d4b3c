"""Stretches of time as users give them, such as `2025-03-03..2025-03-09`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isnan, nan

import numpy as np
from numpy.typing import NDArray

from streampca.core.arrays import Floats
from streampca.streams.tables import cells
from streampca.streams.tables.guesses import Timing
from streampca.streams.tables.timing.dates import ASK, read_times
from streampca.streams.tables.timing.stamps import DAY, is_numeric_date

_JUST_SHORT = 1e-3  # seconds


@dataclass(frozen=True)
class Moment:
    """Seconds on the plant's clock, or since 1970 if the offset was given. Or a row's number."""

    seconds: float
    is_absolute: bool = False

    def after(self, instants: Floats, offsets: Floats) -> Floats:
        """How long after this moment each row is."""
        return instants + (0 if self.is_absolute else offsets) - self.seconds


@dataclass(frozen=True)
class Period:
    """Both ends belong to it."""

    start: Moment
    end: Moment

    def holds(self, instants: Floats, offsets: Floats) -> NDArray[np.bool_]:
        return (self.start.after(instants, offsets) >= 0) & (self.end.after(instants, offsets) <= 0)


def ends_of(text: str) -> tuple[str, str]:
    """The two sides of START..END. Either may be empty."""
    start, dots, end = text.rpartition("..")
    if not dots or not (start.strip() or end.strip()):
        raise ValueError(f"{cells.quoted(text)} is not a period such as 2025-03-03..2025-03-09")
    return start.strip(), end.strip()


class Periods:
    """Texts of the form START..END, which are read once a table has shown how its times go."""

    def __init__(self, texts: Sequence[str] = ()) -> None:
        self.texts = list(texts)
        self._ends = list(map(ends_of, texts))
        self._periods: list[Period] = []

    def read(self, timing: Timing) -> None:
        self._periods = self._periods or periods_of(self._ends, timing)

    def hold(self, instants: Floats, offsets: Floats) -> NDArray[np.bool_]:
        """For each period, whether it holds each row."""
        inside = [period.holds(instants, offsets) for period in self._periods]
        return np.array(inside, bool).reshape(len(inside), len(instants))

    def are_over(self, instants: Floats, offsets: Floats) -> bool:
        return all(period.end.after(instants, offsets)[-1] > 0 for period in self._periods)


def periods_of(ends: Sequence[tuple[str, str]], timing: Timing) -> list[Period]:
    """Read the ends as the table's own times are read. A date alone is the whole day."""
    if ends and timing.is_provisional:
        raise ValueError(f"the table's date {ASK}")
    texts = [text for pair in ends for text in pair if text]
    if timing.kind in ("dates", "clock"):
        times = dict(zip(texts, read_times(texts, timing), strict=True))
    else:
        times = {text: (_number(text, timing), nan) for text in texts}

    def moment(text: str, is_end: bool) -> Moment:
        if not text:
            return Moment(inf if is_end else -inf)
        wall, offset = times[text]
        if is_end and timing.kind == "dates" and wall % DAY == 0 and _is_date_alone(text):
            wall += DAY - _JUST_SHORT
        is_absolute = timing.is_zoned and not isnan(offset)
        return Moment(wall - offset if is_absolute else wall, is_absolute)

    periods = [Period(moment(start, False), moment(end, True)) for start, end in ends]
    for period, (start, end) in zip(periods, ends, strict=True):
        if (
            period.start.is_absolute == period.end.is_absolute
            and period.start.seconds > period.end.seconds
        ):
            raise ValueError(f"{cells.quoted(start)} is later than its end, {cells.quoted(end)}")
    return periods


def _is_date_alone(text: str) -> bool:
    return (
        ":" not in text and not re.search(r"\d{5}[.,]", text) and sum(map(str.isdigit, text)) <= 8
    )


def _number(text: str, timing: Timing) -> float:
    if (numbers := cells.rough_values([text])) and not is_numeric_date(text):
        return numbers[0]
    due = {None: "a row's number", "elapsed": "a number of seconds"}.get(timing.kind, "a number")
    raise ValueError(f"the table has no dates, so {cells.quoted(text)} must be {due}")
