"""Tell by a file's names and first rows which of its columns hold times."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from streampca.streams.tables import cells
from streampca.streams.tables.timing.stamps import UNIX, is_dotted_clock, is_numeric_date, stamp

Head = Sequence[Sequence[str]]
_INDEX_NAMES = ("", "#", "id", "index", "no", "no.", "row", "sample", "step", "unnamed: 0", "t")
_TIME_OF_DAY = re.compile(r"\s*\d\d?:")
_TIME_WORD = re.compile(
    r"(?:^|[\W_])(?:time|timestamp|ts|date|datetime|epoch|zeit)(?:$|[\W_\d])", re.I
)
_CALENDAR = (
    "year|yr|yyyy",
    "month|mo|mm",
    "day|dy|dd",
    "hour|hr|hh",
    "minute|min|mn",
    "second|sec",
)
_FEW = 20  # rows: enough to tell a column's kind


@dataclass
class Times:
    """A file's columns of times.

    Attributes:
        columns: Those that together give a row's time.
        all: These, and every other that tells when or which a row is.
        numeric: Those of `all` that could have passed for sensors.
        pairs: Where each tag has its own times, each time column and the columns that follow it.
        is_calendar: Whether `columns` are the year, the month, the day and so on.
    """

    columns: list[int] = field(default_factory=list)
    all: list[int] = field(default_factory=list)
    numeric: list[int] = field(default_factory=list)
    pairs: dict[int, range] = field(default_factory=dict)
    is_calendar: bool = False

    def spelt(self, parts: Sequence[Sequence[str]]) -> list[str]:
        """Each row's time, from the cells of `columns`."""
        if len(parts) == 1:
            return list(map(str.strip, parts[0]))
        rows = ([cell.strip() for cell in row] for row in zip(*parts, strict=True))
        return list(map(_calendar_time if self.is_calendar else _date_and_time, rows))


def _calendar_time(parts: list[str]) -> str:
    year, month, day, *clock = (part.zfill(2) for part in [*parts, "0", "0", "0"][:6])
    return f"{year}-{month}-{day} {':'.join(clock)}"


def _date_and_time(parts: list[str]) -> str:
    # A spreadsheet's date is a midnight, and its 9:30 as a number is 930.
    date, *others = parts
    if others[0].isdecimal() and is_numeric_date(date):
        others[0] = others[0].zfill(4 if len(others[0]) <= 4 else 6)
    return " ".join([date.removesuffix(" 00:00:00"), *others]).strip()


def filled(head: Head, column: int) -> list[str]:
    return [cell for row in head if (cell := row[column].strip())]


def find_times(
    names: Sequence[str], head: Head, needed: Collection[int], ignored: Collection[int]
) -> Times:
    """`needed` columns were asked for as numbers."""
    columns = [filled(head[:_FEW], c) or filled(head, c)[:_FEW] for c in range(len(names))]
    stamped = [c for c, texts in enumerate(columns) if _most(list(map(cells.is_time, texts)))]
    numeric = [
        c
        for c in range(len(names))
        if c not in stamped
        and c not in needed
        and _is_numeric_time(c, names, head, columns, stamped)
    ]
    calendar = [c for c in _calendar_columns(names) if c not in needed]
    numeric = sorted({*numeric, *calendar}) if len(calendar) >= 3 else numeric
    times = Times(all=sorted(stamped + numeric), numeric=[c for c in numeric if c not in ignored])
    stamped = [c for c in stamped if c not in ignored]
    times.pairs = _pairs(names, head, [c for c in times.all if c not in ignored], stamped)
    if times.pairs:
        times.columns = [min(times.pairs)]
    elif len(calendar) >= 3 and not stamped and not set(calendar) & set(ignored):
        times.columns, times.is_calendar = calendar, True
    else:
        times.columns = _best(names, head, columns, stamped, times.numeric)
    return times


def _most(flags: list[bool]) -> bool:
    return 2 * sum(flags) > len(flags)


def _is_numeric_time(
    column: int, names: Sequence[str], head: Head, columns: list[list[str]], stamped: list[int]
) -> bool:
    name, texts = names[column], columns[column]
    if cells.is_time_name(name) or cells.is_time_name(re.sub(r"[\W_]?\d+$", "", name) or "-"):
        return True
    if not texts or len(names) == 1:
        return False
    values = cells.rough_values(texts)
    is_ordered = values == sorted(values) or values == sorted(values, reverse=True)
    if all(map(is_numeric_date, texts)):
        if _TIME_WORD.search(name) or (not UNIX.fullmatch(texts[0]) and is_ordered):
            return True
        if stamped:  # a meter may also read 1,700,000,000, but not in step with the clock
            seconds = values[0] / 1000 ** ((len(f"{values[0]:.0f}") - 10) // 3)
            return not abs(stamp(columns[stamped[0]][0]).wall - seconds) > 400 * 86400
        n_numeric = sum(_most(list(map(cells.is_number, each))) for each in columns)
        is_narrow = n_numeric <= 4 and len(names) - n_numeric >= 1  # as a row a reading is
        return is_ordered or is_narrow
    if column or not (name or any(names)):
        return False
    return not name or (
        (name == "t" or name.casefold() in _INDEX_NAMES[:-1]) and values == sorted(values)
    )


def _calendar_columns(names: Sequence[str]) -> list[int]:
    found = []
    for pattern in _CALENDAR:
        matches = [c for c, name in enumerate(names) if re.fullmatch(pattern, name, re.IGNORECASE)]
        if not matches:
            break
        found.append(matches[0])
    return found


def _pairs(
    names: Sequence[str], head: Head, times: list[int], stamped: list[int]
) -> dict[int, range]:
    """A table of time, value, time, value."""
    starts = stamped or [c for c in times if names[c].casefold() not in _INDEX_NAMES]
    spans = [range(a + 1, b) for a, b in pairwise([*starts, len(names)])]

    def holds_numbers(column: int) -> bool:
        texts = filled(head, column)
        return column not in times and any(map(cells.is_number, texts))

    def moves(column: int) -> bool:  # the date of the last service, say, stands still
        texts = filled(head, column)
        return 2 * len(set(texts)) > len(texts) or not texts

    if len(starts) < 2 or not all(map(moves, starts)) or any(map(holds_numbers, range(starts[0]))):
        return {}
    is_regular = len({len(span) for span in spans[:-1]}) == 1 and all(spans)
    counts = [sum(map(holds_numbers, span)) for span in spans]
    return (
        dict(zip(starts, spans, strict=True)) if is_regular and np.count_nonzero(counts) > 1 else {}
    )


def _best(
    names: Sequence[str],
    head: Head,
    columns: list[list[str]],
    stamped: list[int],
    numeric: list[int],
) -> list[int]:
    """The timestamps that vary most, or a date and the time of day beside it."""
    numeric_dates = [c for c in numeric if columns[c] and all(map(is_numeric_date, columns[c]))]
    clocks = [
        c
        for c in stamped
        if _TIME_OF_DAY.match(columns[c][0]) or is_dotted_clock(names[c], columns[c])
    ]
    dates = [
        c
        for c in stamped + numeric_dates
        if c not in clocks
        and all(
            ":" not in t.removesuffix(" 00:00:00") and not UNIX.fullmatch(t) for t in columns[c]
        )
        and (c in stamped or len(columns[c][0]) == 8)
    ]
    if dates and not clocks and dates[0] in numeric_dates:
        clocks = [c for c in numeric if c not in numeric_dates and cells.is_time_name(names[c])]
    if dates and clocks:
        return [dates[0], clocks[0]]
    whole = [c for c in stamped + numeric_dates if c not in dates and c not in clocks]
    whole.sort(key=lambda c: -len(set(filled(head, c))))
    return (whole or clocks or dates or numeric[::-1])[:1]
