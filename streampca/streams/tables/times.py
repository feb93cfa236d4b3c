"""Times as typed, read as seconds, and the order of dates such as 01/02/2025."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from functools import lru_cache
from math import isnan, nan
from typing import NamedTuple

import numpy as np
import polars as pl

from streampca.core.arrays import Floats, Ints
from streampca.streams.tables import cells, names
from streampca.streams.tables.guesses import Timing
from streampca.streams.tables.rows import FEW, Words

DAY = 86400
EPOCH = datetime(1970, 1, 1)
ASK_DATE_ORDER = "could be day-first or month-first; say --dates day-first or --dates month-first"
_CLEARLY_CLOSER = 5  # read the wrong way, days that follow each other lie a month apart
UNIX = re.compile(r"[12]\d{9}(?:\d{3}){0,3}(?:[.,]\d+)?|1\.\d+[eE]\+?(?:09?|12)")  # 2001 to 2065
_COMPACT = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:[0-2]\d|3[01])(?:[0-5]\d){0,3}")
_SPREADSHEET_EPOCH = 25_569  # days before 1970
_USUAL = re.compile(r"(.+?\d,?)([T ])\d\d?:\d\d(:\d\d)?(\.\d+)?( [AP]M)?(Z|[-+ ][-+:\w ]+|)")
# Each gives a date, hours, minutes, seconds, their fraction, a or p, and what follows.
_SPELLINGS = (
    r"(?i)^(|.*?(?:[^0-9a-z+]|[0-9]T))([0-9]{1,3}):([0-9]{2})(?::([0-9]{2})(?:[.,:]([0-9]+))?)?"
    r"(?: ?([ap])\.?m\b\.?)?(.*?)(?: m=[-+].*)?$",
    r"^([0-9]{8}[ T_-]?|[0-9]{1,4}[-/. ]+\w+[-/. ]+[0-9]{2,4}[ T_-]+)([0-9]{1,2})[-. ]?([0-9]{2})"
    r"(?:[-. ]?([0-9]{2})(?:[.,]([0-9]+))?)?()([^0-9].*|)$",
    r"^(.+)()()()()()()$",
)
_MONTHS = (
    *("jan|ene|gen", "f[eé][bv]", "m[aä]r|mrz|mrt", "a[pbv]r", "ma[yijg]|mei", "jun|juin|giu"),
    *("jul|juil|lug", "aug|ago|ao[uû]", "se[pt]", "o[ckut]t", "nov", "d[eéi][cz]"),
)
_ZONE_HOURS = {
    **{"Z": 0, "UTC": 0, "UT": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1},
    **{"MESZ": 2, "EET": 2, "EEST": 3, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "JST": 9},
}
# Each of these names several zones: its usual hours, that zone, and another.
_SHARED_NAMES = {
    "CST": (-6, "America/Chicago", "Asia/Shanghai"),
    "CDT": (-5, "America/Chicago", "America/Havana"),
    "PST": (-8, "America/Los_Angeles", "Asia/Manila"),
    "IST": (nan, "Asia/Kolkata", "Europe/Dublin"),
    "BST": (1, "Europe/London", "Asia/Dhaka"),
}
_AMERICAN_HOURS = {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PDT": -7}


class Stamp(NamedTuple):
    """One time. See `Rows` for the first three."""

    wall: float = nan
    offset: float = nan
    date: int = 0
    has_date: bool = False


class Clock:
    """Reads a column of times in the way that its name and first cells show.

    `has_order` and `has_zone` say whether the user has named the order of dates and the zone.
    """

    def __init__(
        self, name: str, texts: Sequence[str], has_order: bool = False, has_zone: bool = False
    ) -> None:
        self._given, self._style = (has_order, has_zone), "text"
        self._unit = cells.unit_seconds(re.split(r"[\W_]+", name.strip(" )]"))[-1])
        self._has_commas = "," in "".join(texts)
        self.kind: str | None = "dates"  # as in `Timing`
        if most([is_numeric_date(text) for text in texts]):
            self._style = "text" if most([bool(_COMPACT.fullmatch(t)) for t in texts]) else "unix"
        elif not self._unit and are_day_numbers(texts) and not _are_seconds(name, texts):
            self._style = "days"
        elif most([cells.is_number(text) for text in texts]):
            self._style, self.kind = "number", "elapsed" if self._unit else "numbers"
        else:
            self._style = "dotted" if is_dotted_clock(name, texts) else "text"
            stamps = list(map(self._stamp, texts))
            kind = "dates" if most([stamp.has_date for stamp in stamps]) else "clock"
            self.kind = kind if most([not isnan(stamp.wall) for stamp in stamps]) else None

    def read(self, texts: pl.Series) -> Floats:
        """A row for each time, with the fields of `Stamp`."""
        if len(texts) > FEW and texts[:FEW].rle_id()[-1] < FEW / 2:  # as in a long table
            counts, runs = texts.rle().struct.unnest()
            return self.read(runs).T.repeat(counts.to_numpy(), axis=1).T
        stamps = np.empty((4, len(texts))).T
        stamps[:] = nan, 0 if self._style == "unix" else nan, 0, True
        if self._style in ("unix", "days", "number"):
            stamps[:, 0] = self._seconds(texts)
            return stamps
        left = np.arange(len(texts) if self.kind else 0)
        for _ in range(6):  # dates differ in length, and the offset from UTC changes in summer
            if len(left) > FEW and (form := _USUAL.fullmatch(texts[int(left[len(left) // 2])])):
                index = left if len(left) < len(texts) else slice(None)
                stamps[index] = self._by_format(texts[index], form)
                left = np.flatnonzero(np.isnan(stamps[:, 0]))
        if len(left):
            distinct, places = Words.of(texts[left] if len(left) < len(texts) else texts)
            stamps[left] = np.array(list(map(self._stamp, distinct)), float)[places]
        stamps[stamps[:, 3] < (self.kind == "dates"), 0] = nan  # no date among dates
        return stamps

    def _seconds(self, texts: pl.Series) -> Floats:
        texts = texts.str.replace(",", ".", literal=True) if self._has_commas else texts
        numbers = texts.cast(pl.Float64, strict=False).to_numpy()
        numbers = np.where(np.abs(numbers) < 1e19, numbers, nan)
        if self._style == "unix":  # or thousandths, millionths or billionths of a second
            return numbers / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], numbers)
        if self._style == "number":
            return numbers * (self._unit or 1)
        seconds = (numbers - _SPREADSHEET_EPOCH) * DAY  # only nine decimals show milliseconds
        return np.where(texts.str.len_bytes().to_numpy() >= 15, seconds.round(3), seconds.round())

    def _by_format(self, texts: pl.Series, form: re.Match[str]) -> Floats:
        """The times that are written like one example. The others are NaN."""
        day, space, seconds, fraction, half, rest = form.groups("")
        clock = ("%I" if half else "%H") + ":%M" + ":%S" * bool(seconds) + "%.f" * bool(fraction)
        clock += " %p" * bool(half) + rest
        if re.fullmatch(r"\d{4}-\d\d-\d\d", day):
            moments = texts.str.to_datetime(f"%Y-%m-%d{space}{clock}", strict=False, cache=False)
            walls = moments.cast(pl.Datetime("us")).to_physical().to_numpy() / 1e6
            return np.array(np.broadcast_arrays(walls, _offset(rest, self._given[1]), 0, 1)).T
        days, places = Words.of(texts.str.head(len(day) + 1))  # a table has few dates
        found = [_midnight(d, rest, *self._given) if d[-1:] == space else Stamp() for d in days]
        stamps, clocks = np.array(found, float)[places], texts.str.slice(len(day) + 1)
        stamps[:, 0] += clocks.str.to_time(clock, strict=False).to_physical().to_numpy() / 1e9
        return stamps

    def _stamp(self, text: str) -> Stamp:
        """One time, in any spelling."""
        text = unicodedata.normalize("NFKC", text[:120]).strip()
        text = text.replace(".", ":") if self._style == "dotted" else text
        for match in filter(None, (re.match(spelling, text) for spelling in _SPELLINGS)):
            day, hour, minute, second, fraction, half, rest = match.groups("")
            wall, *others = _midnight(day, rest, *self._given)
            hours = int(hour) % 12 + 12 * (half in "pP") if half else int(hour or 0)
            if not isnan(wall):
                wall += 3600 * hours + 60 * int(minute or 0) + float(f"{second or 0}.{fraction}")
                return Stamp._make([wall, *others])
        return Stamp()


@lru_cache(4096)
def _midnight(day: str, rest: str, has_order: bool, has_zone: bool) -> Stamp:
    """From a date, and what follows the time of day."""
    rest = re.sub(r"\(.*|\[.*", "", rest)
    words = re.findall(r"[^\W\d_]{3,}", day.casefold())
    months = [n for word in words for n, m in enumerate(_MONTHS, 1) if re.match(m, word)]
    digits = re.findall(r"\d{1,9}", day) + re.findall(r"(?<= )\d{4}\s*$", rest)
    numbers, offset = list(map(int, digits)), _offset(rest, has_zone)
    if day and not (day[0].isalnum() and digits):
        return Stamp()
    if not digits or words in (["day"], ["days"]):
        return Stamp(DAY * sum(numbers))
    if len(digits[0]) == 8:
        numbers = [int(digits[0][:4]), int(digits[0][4:6]), int(digits[0][6:]), *numbers[1:]]
    elif months and len(digits[0]) == 4:
        numbers.insert(1, months[-1])
    elif months:
        numbers = [*(map(full_year, numbers[1:]) if numbers[1:] else [4]), months[-1], numbers[0]]
    elif len(digits[0]) < 3 and len(numbers) in (2, 3):
        is_day_first = numbers[1] <= 12 and ("." in day or (numbers[0] > 12 and len(numbers) == 2))
        if len(numbers) == 3 and (has_order or not is_day_first):
            return Stamp(0.0, offset, (numbers[2] * 100 + numbers[1]) * 100 + numbers[0], True)
        year = full_year(numbers[2]) if numbers[2:] else 4
        numbers = [year, *(numbers[1::-1] if is_day_first else numbers[:2])]
    try:
        if "-W" in day:
            numbers = list(date.fromisocalendar(*[*numbers, 1][:3]).timetuple()[:3])
        moment = datetime(*[*numbers, 1][: max(len(numbers), 3)])  # type: ignore[arg-type]
    except (ValueError, TypeError, OverflowError):
        return Stamp()
    if moment.year == 4:  # a leap year stands in for a date that names none
        return Stamp((moment - datetime(4, 1, 1)).total_seconds())
    return Stamp((moment - EPOCH).total_seconds(), offset, 0, True)


def _offset(text: str, has_zone: bool) -> float:
    """Digits win over a name, and count east of Greenwich: `CET+01:00` is an hour ahead."""
    if digits := re.search(r"([-+])([01]?\d):?([0-5]\d)?(?!\d)", text):
        return int(digits[1] + "1") * (3600.0 * int(digits[2]) + 60 * int(digits[3] or 0))
    guesses = _AMERICAN_HOURS | {name: usual for name, (usual, *_) in _SHARED_NAMES.items()}
    hours = _ZONE_HOURS | ({} if has_zone else guesses)
    return 3600 * hours.get([*text.upper().split(), ""][0], nan)


def zone_doubt(text: str) -> str:
    """A warning for a time whose zone has only a name, and one that several zones share."""
    found = re.search(rf"(?::[\d.]+| [AP]M) ({'|'.join(_SHARED_NAMES)})(?: |$)", text)
    choices = (f"--timezone {place}" for place in _SHARED_NAMES[found[1]][1:]) if found else ()
    return f"{found[1]} names several zones: say {' or '.join(choices)}" if found else ""


def any_time(text: str) -> Stamp:
    """A time that stands alone, with no column to show its kind."""
    clock = Clock("date", [text := text.strip()])
    if clock.kind not in ("dates", "clock"):
        return Stamp()
    wall, offset, packed, has_date = clock.read(pl.Series([text]))[0].tolist()
    return Stamp(wall, offset, int(packed), bool(has_date))


def most(flags: Sequence[bool] | np.ndarray) -> bool:
    return bool(2 * sum(flags) > len(flags))


def full_year(year: int) -> int:
    return year if year > 99 else year + (2000 if year < 70 else 1900)


def is_numeric_date(text: str) -> bool:
    return bool(UNIX.fullmatch(text) or _COMPACT.fullmatch(text))


def are_day_numbers(texts: Sequence[str]) -> bool:
    """Whether these could be a spreadsheet's days, from 1982 to 2091."""
    return most([bool(re.fullmatch(r"[3-6]\d{4}(?:[.,]\d*)?", text)) for text in texts])


def _are_seconds(name: str, texts: Sequence[str]) -> bool:
    """As fractions of a day, whole seconds have many decimals."""
    seconds = np.clip(cells.rough_values(texts), 0, 1e6) * DAY
    are_days = max(map(len, texts)) >= 10 and (np.abs(seconds - seconds.round()) < 0.06).all()
    return not (are_days or re.search("dat|stamp|stempel", name, re.IGNORECASE))


def is_dotted_clock(name: str, texts: Sequence[str]) -> bool:
    """Whether cells such as 10.05.24 are times of day, and not dates."""
    if not texts or not all(map(cells.DOTTED_CLOCK.fullmatch, texts)):
        return False
    is_named = names.is_time(name) and "dat" not in name.lower()
    return is_named or not all(_midnight(text, "", False, False).has_date for text in texts)


def spelt_time(wall: float, kind: str | None = "dates", offset: float | None = None) -> str:
    """A time that no row was typed with: ISO 8601, or a number of seconds."""
    if kind not in ("dates", "clock"):
        return f"{wall:.12g}"
    moment = EPOCH + timedelta(milliseconds=round(wall * 1000))
    if offset is not None:
        moment = moment.replace(tzinfo=timezone(timedelta(seconds=offset)) if offset else UTC)
    text = moment.isoformat(" ", "milliseconds" if moment.microsecond else "seconds")
    return text if kind == "dates" else text.partition(" ")[2]


class DateOrder:
    """Collects a table's dates until they show their order."""

    def __init__(self) -> None:
        self.is_settled, self._has_times_of_day, self.example = False, False, ""
        self._dates: set[int] = set()

    def study(self, packed: Ints, walls: Floats, times: Sequence[str] | pl.Series) -> None:
        if not self.is_settled and packed.any():
            self._dates.update(np.unique(packed[packed > 0]).tolist())
            self._has_times_of_day |= bool((walls[packed > 0] > 0).any())
            self.example = times[int(np.flatnonzero(packed)[-1])]

    def settle(self, timing: Timing) -> None:
        """Decide, if the dates so far allow it. In doubt, an earlier read's order stands."""
        if self.is_settled or not self._dates:
            return
        packed = np.array(list(self._dates))
        readings = {o: midnights(packed, o) for o in ("day-first", "month-first", "year-first")}
        n_wrong = {order: np.isnan(days).sum() for order, days in readings.items()}
        readings = {o: d for o, d in readings.items() if n_wrong[o] == min(n_wrong.values())}
        if len(packed) == min(n_wrong.values()):
            return
        spans = {order: np.nanmax(days) - np.nanmin(days) for order, days in readings.items()}
        if self._has_times_of_day:
            spans = {o: s for o, s in spans.items() if s <= _CLEARLY_CLOSER * min(spans.values())}
        orders = [order for order in spans if order != "year-first"] or list(spans)
        if len(orders) == 1 or timing.dates in orders:
            timing.dates = orders[0] if len(orders) == 1 else timing.dates
            self.is_settled, timing.is_provisional = True, False
        elif not np.array_equal(readings[orders[0]], readings[orders[1]], equal_nan=True):
            if len(packed) > 1:
                raise cells.TableError(f"dates such as {self.example!r} {ASK_DATE_ORDER}")
            timing.is_provisional = True


def midnights(packed: Ints, order: str | None) -> Floats:
    """The seconds at the start of each date: 0 for none, and NaN for an impossible one."""

    def seconds(each: int) -> float:
        year, month, day = each // 10_000, each // 100 % 100, each % 100
        if order == "month-first":
            day, month = month, day
        elif order == "year-first":
            day, year = year, day
        with suppress(ValueError, OverflowError):
            return (datetime(full_year(year), month, day) - EPOCH).total_seconds()
        return nan if each else 0.0

    distinct, index = np.unique(packed.astype(int), return_inverse=True)
    return np.array(list(map(seconds, distinct.tolist())))[index]


def redating(time: str, order: str | None) -> float:
    """How much later a time is in this order of dates than it was while provisional."""
    packed = np.array([any_time(time).date])
    return float(np.nan_to_num(midnights(packed, order) - midnights(packed, None))[0])


def read_times(texts: Sequence[str], timing: Timing) -> list[tuple[float, float]]:
    """The wall and offset of each of a few typed times, read as the table's own are.

    Raises:
        ValueError: One is not of the table's kind, or its date can be read in two ways.
    """
    stamps, is_dated = list(map(any_time, texts)), timing.kind == "dates"
    for text, stamp in zip(texts, stamps, strict=True):
        if np.isnan(stamp.wall) or stamp.has_date != is_dated:
            example = "2025-03-03 14:00" if is_dated else "14:00"
            raise ValueError(f"{cells.quoted(text)} is not a time such as {example}")
    walls, offsets, packed = np.array([stamp[:3] for stamp in stamps]).reshape(-1, 3).T
    (order := DateOrder()).study(packed, np.zeros(len(packed)), texts)
    order.settle(own := Timing(dates=timing.dates))
    if own.is_provisional:
        raise ValueError(f"{cells.quoted(order.example)} {ASK_DATE_ORDER}")
    walls = walls + midnights(packed, own.dates)
    for row in np.flatnonzero(np.isnan(walls)).tolist():
        raise ValueError(f"there is no such date as {cells.quoted(texts[row])}")
    return list(zip(walls.tolist(), offsets.tolist(), strict=True))


def guess_times(texts: Sequence[str]) -> tuple[Timing, Floats, Floats]:
    """The timing, instants and offsets of a column of times. Other text gives a NaN instant."""
    clock = Clock("", [text for text in texts[-50:] if text])
    walls, offsets, packed, _ = clock.read(pl.Series(texts)).T
    timing = Timing(clock.kind, None, bool(packed.any()), bool(np.isfinite(offsets[-1])))
    (order := DateOrder()).study(packed, walls, texts)
    with suppress(cells.TableError):  # a later table may settle it
        order.settle(timing)
    offsets = np.nan_to_num(offsets)
    return timing, walls + midnights(packed, timing.dates) - offsets, offsets
