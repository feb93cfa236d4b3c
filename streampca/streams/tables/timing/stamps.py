"""Times as typed, read as seconds. Which of 01/02 is the month is left to `dates`."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta, timezone
from functools import lru_cache
from math import nan
from typing import NamedTuple

import numpy as np
import polars as pl

from streampca.core.arrays import Floats
from streampca.streams.tables import cells, names
from streampca.streams.tables.rows import Words
from streampca.streams.tables.timing.durations import unit_seconds

DAY = 86400
EPOCH = datetime(1970, 1, 1)
UNIX = re.compile(r"[12]\d{9}(?:\d{3}){0,3}(?:[.,]\d+)?|1\.\d+[eE]\+?(?:09?|12)")  # 2001 to 2065
_COMPACT = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:[0-2]\d|3[01])(?:[0-5]\d){0,3}")
_SPREADSHEET_EPOCH = 25_569  # days before 1970
_YEAR_FIRST = re.compile(r"\d{4}([-/])\d\d\1\d\d([T ])\d\d:\d\d(:\d\d)?(\.\d+)?(Z|[-+][\d:]+|)")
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

    Attributes:
        kind: As in `Timing.kind`.
    """

    def __init__(
        self, name: str, texts: Sequence[str], has_order: bool = False, has_zone: bool = False
    ) -> None:
        """`has_order` and `has_zone` say whether the user has named those."""
        self._given, self._format, self._offset = (has_order, has_zone), "", nan
        self._unit = unit_seconds(re.split(r"[\W_]+", name.strip(" )]"))[-1])
        self._style = "text"
        self.kind: str | None = "dates"
        if most([is_numeric_date(text) for text in texts]):
            self._style = "text" if most([bool(_COMPACT.fullmatch(t)) for t in texts]) else "unix"
        elif not self._unit and are_day_numbers(texts) and not _are_seconds(name, texts):
            self._style = "days"
        elif most([cells.is_number(text) for text in texts]):
            self._style, self.kind = "number", "elapsed" if self._unit else "numbers"
        elif texts and (form := _YEAR_FIRST.fullmatch(texts[len(texts) // 2])):
            mark, space, seconds, fraction, rest = form.groups()
            self._format = f"%Y{mark}%m{mark}%d{space}%H:%M" + ":%S" * bool(seconds)
            self._format += "%.f" * bool(fraction) + rest
            self._offset = _offset(rest, has_zone)
        else:
            self._style, self.kind = "dotted" if is_dotted_clock(name, texts) else "text", None
            walls, _, _, has_date = self.read(pl.Series(texts, dtype=pl.String)).T
            kind = "dates" if most(has_date > 0) else "clock"
            self.kind = kind if most(~np.isnan(walls)) else None

    def read(self, texts: pl.Series) -> Floats:
        """A row for each time, with the fields of `Stamp`."""
        stamps = np.empty((4, len(texts))).T
        stamps[:] = nan, self._offset, 0, 1
        if self._style in ("unix", "days", "number"):
            numbers = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            stamps[:, 0] = self._seconds(numbers.to_numpy(), texts)
            stamps[:, 1] = 0 if self._style == "unix" else nan
            return stamps
        if self._format:
            moments = texts.str.to_datetime(self._format, time_unit="us", strict=False, cache=False)
            stamps[:, 0] = moments.to_physical().to_numpy() / 1e6
        if len(others := np.flatnonzero(np.isnan(stamps[:, 0]))):
            distinct, places = Words.of(texts[others])
            distinct = distinct.str.replace_all(r"\.", ":") if self._style == "dotted" else distinct
            stamps[others] = _spelt_out(distinct, *self._given)[places]
            stamps[stamps[:, 3] < (self.kind == "dates"), 0] = nan  # no date among dates
        return stamps

    def _seconds(self, numbers: Floats, texts: pl.Series) -> Floats:
        numbers = np.where(np.abs(numbers) < 1e19, numbers, nan)
        if self._style == "unix":  # or thousandths, millionths or billionths of a second
            return numbers / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], numbers)
        if self._style == "number":
            return numbers * (self._unit or 1)
        seconds = (numbers - _SPREADSHEET_EPOCH) * DAY  # only nine decimals show milliseconds
        return np.where(texts.str.len_bytes().to_numpy() >= 15, seconds.round(3), seconds.round())


def _spelt_out(texts: pl.Series, has_order: bool, has_zone: bool) -> Floats:
    """A table has many times of day and few dates, so only the dates are read in Python."""
    stamps, left = np.zeros((len(texts), 4)), np.arange(len(texts))
    stamps[:, :2], texts = nan, texts.str.normalize("NFKC").str.strip_chars()
    for spelling in (spelling for spelling in _SPELLINGS if len(left)):
        day, *clock, half, rest = texts[left].str.extract_groups(spelling).struct.unnest()
        clock[3] = "0." + clock[3]
        hour, minute, second, fraction = (
            part.cast(pl.Float64, strict=False).fill_null(0).to_numpy() for part in clock
        )
        is_pm = half.replace("", None).is_in(["p", "P"]).cast(pl.Float64).to_numpy()
        hour = np.where(np.isnan(is_pm), hour, hour % 12 + 12 * is_pm)
        distinct, places = Words.of(day + "\n" + rest)
        found = np.array([_midnight(text, has_order, has_zone) for text in distinct], float)[places]
        found[:, 0] += 3600 * hour + 60 * minute + second + fraction
        stamps[left] = found
        left = left[np.isnan(found[:, 0])]
    return stamps


@lru_cache(4096)
def _midnight(text: str, has_order: bool, has_zone: bool) -> Stamp:
    """From a date and, after a line break, what follows the time of day."""
    day, is_match, rest = text.partition("\n")
    rest = re.sub(r"\(.*|\[.*", "", rest)
    words = re.findall(r"[^\W\d_]{3,}", day.casefold())
    months = [n for word in words for n, m in enumerate(_MONTHS, 1) if re.match(m, word)]
    digits = re.findall(r"\d{1,9}", day) + re.findall(r"(?<= )\d{4}\s*$", rest)
    numbers, offset = list(map(int, digits)), _offset(rest, has_zone)
    if not is_match or (day and not (day[0].isalnum() and digits)):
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
    return is_named or not all(_midnight(f"{text}\n", False, False).has_date for text in texts)


def spelt_time(wall: float, kind: str | None = "dates", offset: float | None = None) -> str:
    """A time that no row was typed with: ISO 8601, or a number of seconds."""
    if kind not in ("dates", "clock"):
        return f"{wall:.12g}"
    moment = EPOCH + timedelta(milliseconds=round(wall * 1000))
    if offset is not None:
        moment = moment.replace(tzinfo=timezone(timedelta(seconds=offset)) if offset else UTC)
    text = moment.isoformat(" ", "milliseconds" if moment.microsecond else "seconds")
    return text if kind == "dates" else text.partition(" ")[2]
