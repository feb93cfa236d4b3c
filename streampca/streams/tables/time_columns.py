"""Tell by a file's names and first rows which of its columns hold times, and join their parts."""

import re
from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from streampca.streams.tables import cells, names, times

Head = dict[str, list[str]]  # for each column, its first cells that are not empty
_PARTS = {
    "year": "year|yr|yy|yyyy|jahr",
    "month": "month|mon|mo|mm|monat",
    "day": "day|dy|dd|tag|doy|yday|jday|day[ _]?of[ _]?(?:the[ _])?year|julian[ _]?day",
    "hour": "hour|hr|hh|stunde|hhmm|hhmmss|hrmn|hour[ _/]?min(?:ute)?|time",
    "minute": "minutes?|min|mn|mm|mi",
    "second": "seconds?|sec|ss|sekunde",
}
_MILLISECONDS = re.compile(r"(?i)ms|msecs?|milli(?:s|tm|secs?|seconds?)")
_FEW = 20  # rows: enough to tell a column's kind


class TimeColumns(NamedTuple):
    parts: dict[str, str]  # the columns that together give a row's time, by what each holds
    stamped: list[str]  # all columns of dates or times
    numeric: list[str]  # those that tell when or which a row is, but could pass for sensors
    pairs: dict[str, list[str]]  # if each tag has its own times, the columns that follow each


def find_times(head: Head, needed: Collection[str], ignored: Collection[str]) -> TimeColumns:
    """`needed` columns were asked for as numbers."""
    few = {name: column[:_FEW] for name, column in head.items()}
    are_times = {n: [not cells.is_number(c) and cells.is_time(c) for c in few[n]] for n in few}
    stamped = [name for name in few if times.most(are_times[name])]
    free = [name for name in few if name not in stamped and name not in needed]
    numeric = [name for name in free if _is_numeric_time(name, few, stamped)]
    every = [name for name in few if name in stamped + numeric and name not in ignored]
    if pairs := _pairs(head, every, stamped):
        return TimeColumns({"time": next(iter(pairs))}, stamped, numeric, pairs)

    # Of several columns of one kind, the time is the one that varies most.
    ranked = sorted(every, key=lambda name: (len({*head[name]}), -every.index(name)))
    found = {_kind(name, few[name], name in stamped): name for name in ranked}
    free = [name for name in free if name not in ignored]
    named = _named_parts(few, free)
    is_day_of_year = "hour" in named or named.get("day", "").lower() != "day"
    is_calendar = "year" in named and "day" in named and ("month" in named or is_day_of_year)
    calendar = named if is_calendar else {}
    clock = {"clock": found["clock"]} if "clock" in found else {}
    if calendar and not found.keys() & {"date", "stamp"}:
        parts = calendar | clock
    elif "date" in found and clock:
        parts = {"date": found["date"]} | clock
    elif "date" in found and "stamp" not in found:
        parts = {"date": found["date"]} | {p: named[p] for p in list(_PARTS)[3:] if p in named}
        parts |= {"hour": found["time"]} if names.is_hhmm(found.get("time", "")) else {}
        hours = cells.rough_values(few.get(parts.get("hour", ""), ()))
        is_clock = all(0 <= h < 1 or (h % 1 == 0 and h % 100 < 60 and h < 240_001) for h in hours)
        parts = parts if is_clock else {"date": found["date"]}
    else:
        parts = next(({k: found[k]} for k in ("stamp", "clock", "time") if k in found), {})
    for name in filter(_MILLISECONDS.fullmatch, free if parts.keys() - {"time", "date"} else ()):
        # Beside timestamps that never repeat, a bare `ms` is more likely a measured delay.
        stamp = few.get(parts.get("stamp", ""), [])
        is_delay = name.lower() == "ms" and 1 < len(stamp) == len({*stamp})
        if not is_delay and all(re.fullmatch(r"\d{1,3}(?:\.0)?", cell) for cell in few[name]):
            parts["millisecond"] = name
    used = {*numeric, *calendar.values(), *parts.values()} - {*stamped}
    return TimeColumns(parts, stamped, [name for name in few if name in used], {})


def _is_numeric_time(name: str, few: Head, stamped: list[str]) -> bool:
    texts = few[name]
    if names.is_time(re.sub(r"[\W_]?\d+$", "", name)) or names.is_stored_index(name):
        return True
    if not texts or len(few) == 1:
        return False
    is_date = all(map(times.is_numeric_date, texts))
    if names.mentions_time(name) and (is_date or _kind(name, texts, False) != "time"):
        return True
    if not is_date and (name != next(iter(few)) or names.is_positional(few)):
        return False
    values = cells.rough_values(texts)
    if not is_date:
        return name == "column1" or (names.is_index(name) and sorted(values) == values != [])
    is_ordered = values in (sorted(values), sorted(values, reverse=True))
    if stamped and times.UNIX.fullmatch(texts[0]):  # a meter may also read 1,700,000,000
        walls = [times.any_time(text).wall for text in (texts[0], few[stamped[0]][0])]
        return not abs(walls[0] - walls[1]) > 400 * times.DAY
    n_numeric = sum(bool(each) and cells.is_number(each[0]) for each in few.values())
    return is_ordered or n_numeric <= min(4, len(few) - 1)  # as a row a reading is


def _kind(name: str, texts: list[str], is_stamped: bool) -> str:
    """A date, a clock, a stamp with both, or any other time."""
    if is_stamped and (re.match(r"\d\d?:", texts[0]) or times.is_dotted_clock(name, texts)):
        return "clock"
    is_day_number = times.are_day_numbers(texts) and "dat" in name.lower()
    if not (is_stamped or is_day_number or (texts and all(map(times.is_numeric_date, texts)))):
        return "time"
    texts = [text.removesuffix(" 00:00:00").removesuffix(".0") for text in texts]
    has_clock = r":|\d{5}[.,]\d|\d{9}|(?:\d+\D+){3}\d|\d{8}\D\d"
    return "stamp" if any(re.search(has_clock, text) for text in texts) else "date"


def _named_parts(few: Head, free: list[str]) -> dict[str, str]:
    """The columns of whole numbers that are named for the parts of a date or a time."""
    found: dict[str, str] = {}
    for (before, _), (part, pattern) in pairwise([("", ""), *_PARTS.items()]):
        is_due = part in ("year", "day", "hour") or before in found
        for name in (name for name in free if is_due and name not in found.values()):
            is_named = re.fullmatch(rf"(?i)(?:{pattern})(?:_rtm| ?\(.*\))?", name)
            number = r"\d+(?:[.,]\d+)?" if part == "second" else r"\d+(?:\.0+)?"
            if is_named and few[name] and all(re.fullmatch(number, cell) for cell in few[name]):
                found.setdefault(part, name)
    return found


def _pairs(head: Head, every: list[str], stamped: list[str]) -> dict[str, list[str]]:
    """In a table of time, value, time, value, the columns that follow each column of times."""
    unix = [name for name in every if times.UNIX.fullmatch("".join(head[name][:1]))]
    numeric = [name for name in every if name in unix or names.is_time(name.rstrip("0123456789"))]
    order, starts = list(head), [name for name in every if name in stamped] or numeric
    cuts = [-1, *map(order.index, starts), len(order)]
    before, *spans = (order[a + 1 : b] for a, b in pairwise(cuts))

    def holds_numbers(span: list[str]) -> bool:
        return any(name not in every and any(map(cells.is_number, head[name])) for name in span)

    # The date of the last service, say, stands still.
    all_move = all(2 * len({*head[name]}) > len(head[name]) or not head[name] for name in starts)
    is_regular = len({len(span) for span in spans[:-1]}) == 1 and all(spans) and all_move
    is_paired = is_regular and not holds_numbers(before) and sum(map(holds_numbers, spans)) > 1
    return dict(zip(starts, spans, strict=True)) if is_paired else {}


def joined_time(parts: dict[str, str], head: Head) -> pl.Expr:
    """Each row's time as one text, from a frame that has a column of text for each part."""
    text = {part: pl.col(part) for part in parts}

    def number(part: str) -> pl.Expr:
        digits = text.get(part, pl.lit("0")).str.replace(",", ".", literal=True)
        return digits.cast(pl.Float64, strict=False)

    def spelt(value: pl.Expr, width: int = 2) -> pl.Expr:
        return value.floor().cast(pl.Int64, strict=False).cast(pl.String).str.zfill(width)

    def after(start: pl.Expr, days: pl.Expr) -> pl.Expr:
        day = start.cast(pl.Int32) + days.clip(-1e6, 1e6).cast(pl.Int32, strict=False)
        return day.cast(pl.Date).cast(pl.String)

    date, year = text.get("date"), number("year")
    year = spelt(year + pl.when(year < 70).then(2000).when(year < 100).then(1900).otherwise(0))
    if "month" in parts:
        date = pl.format("{}-{}-{}", year, spelt(number("month")), spelt(number("day")))
    elif "year" in parts:
        date = after((year + "-01-01").str.to_date("%F", strict=False), number("day") - 1)
    elif date is not None and times.are_day_numbers(head[parts["date"]]):
        date = after(pl.date(1899, 12, 30), number("date"))

    if (clock := text.get("clock", text.get("stamp"))) is None:
        hours, hour = head.get(parts.get("hour", ""), []), number("hour")
        values, digits = cells.rough_values(hours), max(map(len, hours), default=0)
        if any(value % 1 for value in values) and max(values) < 1:
            seconds = (hour * times.DAY).round()  # a spreadsheet's fraction of a day
        elif max(values, default=0) > 24 or names.is_hhmm(parts.get("hour", "")):
            hour *= 1 if (digits > 4 and max(values) > 2400) or digits == 6 else 100  # 930 is 9:30
            seconds = hour // 10_000 * 3600 + hour // 100 % 100 * 60 + hour % 100
        else:
            seconds = hour * 3600
        seconds = (seconds + number("minute") * 60 + number("second")).round(3)
        clock = pl.format(
            "{}:{}:{}", *map(spelt, (seconds / 3600, seconds / 60 % 60, seconds % 60))
        )
        fraction = "." + spelt((seconds % 1 * 1000).round(), 3)
        clock += pl.when(seconds % 1 > 0).then(fraction).otherwise(pl.lit(""))
    if "millisecond" in parts:
        around = clock.str.extract_groups(r"^(.*\d:\d\d:\d\d)([^.,].*|)$").struct
        exact = pl.format("{}.{}{}", around[0], spelt(number("millisecond"), 3), around[1])
        clock = exact.fill_null(clock)
    if date is None:
        return clock
    date = date.str.strip_suffix(" 00:00:00")  # a spreadsheet's date is a midnight
    return pl.concat_str(date, clock, separator=" ", ignore_nulls=True).str.strip_chars()
