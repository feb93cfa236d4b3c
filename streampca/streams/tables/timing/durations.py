"""Lengths of time as people write them: 90s, 1min, 1h30min, 7d."""

import math
import re

_UNITS = {
    1e-9: "ns",
    1e-6: "us μs",
    1e-3: "ms msec millisecond",
    1: "s sec second",
    60: "min m minute",
    3600: "h hr hour",
    86400: "d day",
    604800: "w wk week",
}
_SECONDS = {name: size for size, names in _UNITS.items() for name in names.split()}
_PART = re.compile(r"(\d+(?:[.,]\d+)?|\.\d+)\s*([^\W\d]+)\s*")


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
