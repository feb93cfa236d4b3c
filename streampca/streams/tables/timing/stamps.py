"""Times as typed, read as seconds. Which of 01/02 is the month is left to `dates`."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache
from math import isfinite, isnan, nan
from typing import Any, ClassVar, NamedTuple

import numpy as np
from dateutil import parser
from numpy.typing import NDArray

from streampca.core.arrays import Floats
from streampca.streams.tables import cells
from streampca.streams.tables.timing.durations import unit_seconds

DAY = 86400
EPOCH = datetime(1970, 1, 1)
_NO_DATE = datetime(1904, 1, 1)  # a leap year, for a date that names none
UNIX = re.compile(r"[12]\d{9}(?:\d{3}){0,3}(?:[.,]\d+)?|1\.\d+[eE]\+?(?:09?|12)")  # 2001 to 2065
_ISO = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?)(?:Z|[-+]\d\d:?\d\d)?")
_COMPACT = re.compile(r"((?:19|20)\d\d(?:0[1-9]|1[0-2])(?:[0-2]\d|3[01]))((?:[0-5]\d){0,3})")
_SPREADSHEET_DAYS, _SPREADSHEET_EPOCH = range(30_000, 70_000), 25_569
_TIME_OF_DAY = re.compile(
    r"""(?: (?<=\d{4}):(?=\d\d:\d\d:) | (?<![\d:+]) ) (\d{1,3}):(\d\d)(?::(\d\d)(?:[.,:](\d+))?)?
        (?:\ ?([ap])\.?m\.?)?""",
    re.IGNORECASE | re.VERBOSE,
)
_OTHER_TIME_OF_DAY = re.compile(
    r"""(?<=\d[\ T_-]) (?=\d{6} | \d\d?\.\d\d\.\d\d | \d\d?-\d\d-\d\d(?!-\d\d(?![:\d])))
        ([0-2]?\d)[-.]?([0-5]\d)[-.]?([0-5]\d)(?:[.,](\d+))?()(?![\d/.])""",
    re.VERBOSE,
)
_NUMERIC_DATE = re.compile(r"(?:[^\W\d]+\.?,? )?(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)\b\.?")
_ELAPSED_DAYS = re.compile(r"(\d+) days?,?")
_ZONE_HOURS = {
    **{"WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2},
    **{"EEST": 3, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8},
    **{"PDT": -7, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "JST": 9},
}


class Stamp(NamedTuple):
    """One time. See `Rows` for the first three."""

    wall: float = nan
    offset: float = nan
    date: int = 0
    has_date: bool = False


class _Words(parser.parserinfo):
    """Months by their first letters, in the languages that `cells.TIME` knows."""

    MONTHS: ClassVar[Any] = [  # type: ignore[misc]
        tuple(names.split())
        for names in (
            *(
                "jan ene gen",
                "feb fev fév",
                "mar mär mrz mrt",
                "apr abr avr",
                "may mai maj mag mei",
            ),
            *("jun juin giu", "jul juil lug", "aug ago aou aoû", "sep set", "oct okt out ott"),
            *("nov", "dec déc dez dic"),
        )
    ]

    def month(self, name: str) -> int | None:
        return super().month(name[:3]) or super().month(name[:4])


_PARSER = parser.parser(_Words())


def stamp(text: str) -> Stamp:
    """A date, a time of day or both, in any usual spelling."""
    text = unicodedata.normalize("NFKC", text[:80]).strip()
    if compact := _COMPACT.fullmatch(text):
        text = "T".join(filter(None, compact.groups()))
    try:
        return _of(datetime.fromisoformat(text))
    except ValueError:
        pass
    # A table has many times of day and few dates, so the slow parser sees only the dates.
    seconds, rest = 0.0, text
    if clock := _TIME_OF_DAY.search(text) or _OTHER_TIME_OF_DAY.search(text):
        hours, minutes, whole, fraction, half = clock.groups()
        hour = int(hours) % 12 + 12 * (half in "pP") if half else int(hours)
        seconds = 3600 * hour + 60 * int(minutes) + float(f"{whole or 0}.{fraction or 0}")
        rest = f"{text[: clock.start()].rstrip(' T_:-,')} 00:00 {text[clock.end() :]}"
    elif not (cells.is_time(text) or _NUMERIC_DATE.match(text)):
        return Stamp()
    day = _midnight(rest.strip())
    return Stamp(day.wall + seconds, day.offset, day.date, day.has_date)


def _of(moment: datetime) -> Stamp:
    if (offset := moment.utcoffset()) is None:
        return Stamp((moment - EPOCH).total_seconds(), nan, 0, True)
    return Stamp(moment.timestamp() + offset.total_seconds(), offset.total_seconds(), 0, True)


@lru_cache(4096)
def _midnight(text: str) -> Stamp:
    if days := _ELAPSED_DAYS.match(text):
        return Stamp(DAY * int(days[1]))
    date = 0
    if numeric := _NUMERIC_DATE.match(text):
        first, mark, second, year = numeric.groups()
        if mark == "." and int(second) <= 12:  # no country puts the month first
            text = f"{full_year(int(year))}-{second}-{first} {text[numeric.end() :]}"
        else:
            date = (int(year) * 100 + int(second)) * 100 + int(first)
            text = f"1970-01-01 {text[numeric.end() :]}"
    text = re.sub(r"(?:UTC|GMT) ?(?=[-+])", "", text)  # dateutil would reverse its sign
    text = re.sub(r"[年년月월] ?", "-", text).replace("日", "").replace("일", "")
    try:
        moment = _PARSER.parse(text, default=_NO_DATE, tzinfos=_zone)
        if moment.year == _NO_DATE.year:
            return Stamp((moment.replace(tzinfo=None) - _NO_DATE).total_seconds())
        return _of(moment)._replace(date=date)
    except (ValueError, OverflowError):
        return Stamp()


def full_year(year: int) -> int:
    return year if year > 99 else year + (2000 if year < 70 else 1900)


def _zone(name: str | None, offset: int | None) -> timezone | None:
    if offset is None and name in _ZONE_HOURS:
        offset = 3600 * _ZONE_HOURS[name]
    return None if offset is None else timezone(timedelta(seconds=offset))


def _number(text: str) -> float:
    try:
        value = float(text.replace(",", ".").replace("_", " "))
    except ValueError:
        return nan
    return value if abs(value) < 1e19 else nan


def unix(text: str) -> Stamp:
    """Seconds since 1970, or its thousandths, millionths or billionths."""
    seconds = _number(text)
    while seconds > 1e11:
        seconds /= 1000
    return Stamp(seconds, 0.0, 0, True)


def any_stamp(text: str) -> Stamp:
    """A time that stands alone, with no column to show its kind."""
    if 0 < (days := _number(text)) < 1e6:
        return _spreadsheet_day(text) if int(days) in _SPREADSHEET_DAYS else Stamp()
    return unix(text) if UNIX.fullmatch(text) and not _COMPACT.fullmatch(text) else stamp(text)


def is_numeric_date(text: str) -> bool:
    return bool(UNIX.fullmatch(text) or _COMPACT.fullmatch(text))


def _all_iso(times: NDArray[np.bytes_]) -> Floats | None:
    """numpy reads ISO 8601 many times faster, if all times differ only in their digits."""
    if not (len(times) and (match := _ISO.fullmatch(times[0].decode()))):
        return None
    table, end = np.zeros((len(times), 3)), match.end(1)
    characters = times.view(np.uint8).reshape(len(times), -1)
    is_free = (characters - ord("0") < 10) & (characters[0] - ord("0") < 10)
    is_free[:, end:] = False
    if not (is_free | (characters == characters[0])).all():
        return None
    try:
        table[:, 0] = times.astype(f"S{end}").astype("M8[us]").astype(np.int64) / 1e6
    except ValueError:
        return None
    table[:, 1] = stamp(match[0]).offset
    return table


class Clock(NamedTuple):
    """How a column's times are read, and their kind as in `Timing.kind`."""

    kind: str | None
    read_one: Callable[[str], Stamp]

    def read(self, times: NDArray[np.bytes_]) -> Floats:
        """(n, 3): wall, offset and date."""
        if self.read_one is stamp and (table := _all_iso(times)) is not None:
            return table
        distinct, index = np.unique(times, return_inverse=True)
        fields = [field for time in distinct.tolist() for field in self.read_one(time.decode())]
        return np.array(fields, float).reshape(-1, len(Stamp._fields))[index, :3]


NO_CLOCK = Clock(None, lambda _: Stamp())


def is_dotted_clock(name: str, texts: Sequence[str]) -> bool:
    """Whether cells such as 10.05.24 are times of day, and not dates."""
    if not texts or not all(map(cells.DOTTED_CLOCK.fullmatch, texts)):
        return False
    is_named = cells.is_time_name(name) and "dat" not in name.lower()
    return is_named or not all(stamp(text).has_date for text in texts)


def find_clock(name: str, texts: Sequence[str]) -> Clock:
    """Judge by a column's name and first cells."""

    def most(flags: list[bool]) -> bool:
        return 2 * sum(flags) > len(flags)

    if most([is_numeric_date(text) for text in texts]):
        is_compact = all(_COMPACT.fullmatch(text) for text in texts if is_numeric_date(text))
        return Clock("dates", stamp if is_compact else unix)
    numbers = [_number(text) for text in texts]
    if most(list(map(isfinite, numbers))):
        unit = unit_seconds(re.split(r"[\W_]+", name.strip(" )]"))[-1])
        is_days = most([isfinite(n) and int(n) in _SPREADSHEET_DAYS for n in numbers])
        if is_days and not unit and re.search("dat|stamp", name, re.IGNORECASE):
            return Clock("dates", _spreadsheet_day)
        return Clock("elapsed" if unit else "numbers", lambda t: Stamp(_number(t) * (unit or 1)))
    if is_dotted_clock(name, texts):
        return Clock("clock", lambda text: stamp(text.replace(".", ":")))
    stamps = [stamp(text) for text in texts]
    if not most([not isnan(each.wall) for each in stamps]):
        return NO_CLOCK
    return Clock("dates" if most([each.has_date for each in stamps]) else "clock", stamp)


def _spreadsheet_day(text: str) -> Stamp:
    seconds = (_number(text) - _SPREADSHEET_EPOCH) * DAY
    return Stamp(round(seconds, 0), nan, 0, True)


def spelt_time(wall: float, kind: str | None = "dates", offset: float | None = None) -> str:
    """A time that no row was typed with: ISO 8601, or a number of seconds."""
    if kind not in ("dates", "clock"):
        return f"{wall:.12g}"
    moment = EPOCH + timedelta(milliseconds=round(wall * 1000))
    if offset is not None:
        moment = moment.replace(tzinfo=timezone(timedelta(seconds=offset)) if offset else UTC)
    text = moment.isoformat(" ", "milliseconds" if moment.microsecond else "seconds")
    return text if kind == "dates" else text.partition(" ")[2]
