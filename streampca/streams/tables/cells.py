"""What one cell of a table holds: a number, a time, a duration, a status word or a name."""

import math
import os
import re
import shlex
import subprocess
import unicodedata
from collections.abc import Iterable, Sequence

MAX_LINE, MAX_COLUMNS = 1_000_000, 10_000
# Months are spelt out here, or a tag such as 10-FIC-101 would pass for a date.
_MONTH = r"""(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|m[äa]rz?|mrz|ma[ijg]|okt|d[eéi][zc]
    |ene|abr|ago|f[eé]v|avr|jui|ao[uû]|set|out|gen|giu|lug|ott|mrt|mei)[^\W\d_]{0,7}\.?"""
_YEAR = r"(?:\d{4}|\d\d)"
_DATE = rf"""(?:[^\W\d_]{{2,10}}\.?,?\ )?
    (?: \d{{1,4}}(?:-\d\d?-|/\d\d?/|\.\ ?\d\d?\.\ ?)\d{{1,4}}\.?
      | \d\d?(?:st|nd|rd|th|\.)?[-/\ ]?{_MONTH}[-/,\ ]{{0,2}}{_YEAR}
      | \d{{4}}[-/\ ]{_MONTH}[-/\ ]\d\d?
      | {_MONTH}[-\ ]\d\d?(?:st|nd|rd|th)?[-,\ ]\ ?\d{{4}}
      | \d{{4}}[年년]\ ?\d\d?[月월]\ ?\d\d?[日일]
      | \d{{4}}-(?:\d\d|W\d\d(?:-\d)?|Q\d) )"""
# As ISO 8601, Go, Java and JavaScript write it: `+0100 CET`, `+01:00[Europe/Paris]`, `GMT+1 (...)`.
_ZONE_NAME = r"(?-i:[A-Z]{1,3}T|UTC|MES?Z|MSK|[A-Z][a-z]+/[A-Z][\w/]+)"
_ZONE = rf"""(?:\ ?(?:Z|{_ZONE_NAME}(?:[-+]\d(?![\d.,:]))?))?
    (?:(?:\ ?[-+]\d\d:?\d\d|[-+]\d\d(?![\d.,]))(?:\ {_ZONE_NAME}|\ [-+]\d\d(?=\ m=|$))?)?
    (?:\[[\w/+-]+\]|\ \([^\W\d][^()]*\)|\ m=[-+][\d.]+)?"""
DOTTED_CLOCK = re.compile(r"(?:[01]?\d|2[0-3])\.[0-5]\d\.[0-5]\d")
_CLOCK = r"\d{1,4}:\d\d(?::\d\d(?:[.,:]\d{1,9})?)?(?:\ ?[ap]\.?m\.?)?"
_TIME = rf"""
    {_DATE}(?:(?:,?\ {{1,2}}|\ at\ |[T_:-])(?:{_CLOCK}|\d\d[-.]\d\d[-.]\d\d){_ZONE})?
  | (?:[a-z]{{3}}\ )?{_MONTH}\ {{1,2}}\d\d?\ {_CLOCK}(?:{_ZONE}\ (?:19|20)\d\d)?
  | (?:\d{{1,5}}\ days?,?\ |\d\d?[/.]\d\d?\.?\ |\d{{8}}[T\ ])?{_CLOCK}{_ZONE}
  | {DOTTED_CLOCK.pattern}
  | \d{{8}}[T_-]\d{{4,6}}(?:\.\d{{1,9}})?{_ZONE}
"""
TIME = re.compile(_TIME, re.IGNORECASE | re.VERBOSE)
# Where spaces separate the cells, these would be several numbers, so `TIME` does not have them.
_SPACED_TIME = re.compile(
    rf"""(?:\d\d?\ \d\d?\ (?:19|20)\d\d|(?:19|20)\d\d\ \d\d?\ \d\d?|\d\d\ \d\d\ \d\d(?=\ .*:))
    (?:\ (?:{_CLOCK}|\d\d?\ \d\d(?:\ \d\d(?:[.,]\d+)?)?){_ZONE})?""",
    re.IGNORECASE | re.VERBOSE,
)
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,20}(?:[.,][0-9]{1,20})?")
_NUMBER = re.compile(
    r"""[-+]?
    (?: \d+(?:[.,]\d*)? | [.,]\d+
      | [1-9]\d{0,2}(?P<group>[,.'’\ ])\d{3}(?:(?P=group)\d{3})*(?:(?!(?P=group))[.,]\d+)? )
    (?:[eEdD][-+]?\d+)?""",  # noqa: RUF001
    re.VERBOSE,
)
TWO_READINGS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # the mark may group thousands
_WIDE_SPACES = "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}"
_LONGEST_NUMBER = 400
# What historians, spreadsheets and statistics programs write in place of a number.
_STATUS = re.compile(
    r"""\W* | [-+]?(?:nan|inf|infinity) | n/?a|n\.a\.|<na>|null|none|nil | \#\S+
    | .*\b(?: bad|err|error|fail|failed|invalid|missing|no\ ?data|no\ sample|no\ result|offline
            | out\ ?(?:of\ )?(?:range|serv\w*)|(?:over|under)\ ?range|pt\ created|scan\ off
            | unavailable|shutdown|timeout|not\ connect\w*|intf\ shut|configure|uncertain )\b.*""",
    re.IGNORECASE | re.VERBOSE,
)
_UNITS = {1e-9: "ns", 1e-6: "us μs", 1e-3: "ms msec millisecond", 1: "s sec second"}
_UNITS |= {60: "min m minute", 3600: "h hr hour", 86400: "d day", 604800: "w wk week"}
_SECONDS = {name: size for size, names in _UNITS.items() for name in names.split()}
_PART = re.compile(r"(\d+(?:[.,]\d+)?|\.\d+)\s*([^\W\d]+)\s*")


class TableError(ValueError):
    """A table cannot be read, or can be read in two ways."""

    file = ""  # the one that the message names


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise TableError(f"there are {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}")


def spelt_number(cell: str) -> str | None:
    """A number with a plain sign and digits, and its marks as typed. None for anything else."""
    if _PLAIN_NUMBER.fullmatch(cell):
        return cell
    text = unicodedata.normalize("NFKC", cell).strip().replace("\N{MINUS SIGN}", "-")
    text = text.replace("\N{EN DASH}", "-").removesuffix("%").rstrip()
    if text.endswith("-"):
        text = "-" + text[:-1]
    elif text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    return text if len(text) <= _LONGEST_NUMBER and _NUMBER.fullmatch(text) else None


def decimal_mark(number: str) -> str | None:
    """The decimal mark that a number proves to be in use."""
    last = max(number.rfind("."), number.rfind(","))
    if last < 0 or TWO_READINGS.fullmatch(number):
        return None
    mark = number[last]
    return mark if number.count(mark) == 1 else ".,".replace(mark, "")


def number_value(number: str, mark: str) -> float:
    digits = re.sub(rf"[^-+\deEdD{mark}]", "", number)
    return float(digits.replace(",", ".").lower().replace("d", "e"))


def rough_values(row: Iterable[str]) -> list[float]:
    """The numbers among some cells, taking 1,234 as a fraction: good enough to see their order."""
    numbers = filter(None, map(spelt_number, row))
    return [number_value(n, decimal_mark(n) or ("," if "," in n else ".")) for n in numbers]


def unmistakable(number: str) -> str:
    """A number from a format that has types, spelt so that its point cannot group thousands."""
    return number + "0" if number[-4:-3] == "." and TWO_READINGS.fullmatch(number) else number


def is_number(cell: str) -> bool:
    return bool(_PLAIN_NUMBER.fullmatch(cell) or spelt_number(cell))


def is_time(cell: str) -> bool:
    text = unicodedata.normalize("NFKC", cell[:120]).strip()
    return len(text) < 100 and bool(TIME.fullmatch(text) or _SPACED_TIME.fullmatch(text))


def is_value(cell: str) -> bool:
    return is_number(cell) or is_time(cell)


def is_status(cell: str) -> bool:
    """Whether a cell is empty or holds a well-known word for a missing number."""
    return len(cell) < 64 and bool(_STATUS.fullmatch(cell.strip()))


def tidy(text: str) -> str:
    """Text on one line, without the control characters that would act on a terminal."""
    plain = unicodedata.normalize("NFC", text)
    if not plain.isprintable():
        plain = "".join(c if c.isprintable() else " " for c in plain)
    return " ".join(plain.split())


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that a file's name can still be recognised."""
    return "".join(c if c.isprintable() or c in _WIDE_SPACES else ascii(c)[1:-1] for c in text)


def folded(name: str) -> str:
    """A key under which spellings of one name agree."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


def spelt_alike(names: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs such as `Pump` and `pump`, which are likely one name. `A` and `a` may be two."""
    first: dict[str, str] = {}
    pairs = ((first.setdefault(folded(name).rstrip("."), name), name) for name in names)
    return [(one, other) for one, other in pairs if one != other]


def class_name(cell: str) -> str:
    """A label, in which 3.0 is 3. Empty if it is missing."""
    name = tidy(cell)
    is_missing = name.casefold() in ("nan", "n/a", "#n/a", "null")
    return "" if is_missing else re.sub(r"^(-?\d+)[.,]0+$", r"\1", name)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def quoted(cell: str) -> str:
    """A cell as a message shows it."""
    text = cell.strip()
    return repr(text if len(text) <= 40 else text[:37] + "...")


def option(flag: str, *values: str) -> str:
    """An option that can be pasted into this system's shell."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([flag, ",".join(values)])


def unit_seconds(unit: str) -> float | None:
    name = unit.casefold()
    return _SECONDS.get(name) or _SECONDS.get(name.removesuffix("s"))


def duration(length: str | float) -> float:
    """The seconds in a text such as "1h30min". A number is seconds already."""
    seconds = length
    if isinstance(seconds, str):
        parts = _PART.findall(text := seconds.strip()[:100])
        sizes = [float(n.replace(",", ".")) * (unit_seconds(u) or math.nan) for n, u in parts]
        seconds = math.nan if _PART.sub("", text) else sum(sizes)
    if not 0 < seconds < 1e12:
        raise ValueError(f"{length!r} is not a duration such as 30s, 5min, 12h or 7d")
    return float(seconds)


def spelt_duration(seconds: float) -> str:
    for unit, size, least in (("d", 86400, 2), ("h", 3600, 1), ("min", 60, 1), ("s", 1, 1)):
        if abs(seconds) >= least * size:
            return f"{round(seconds / size, 1):,g} {unit}"
    return f"{seconds * 1000:.3g} ms" if seconds else "0 s"
