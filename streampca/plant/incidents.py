"""A list of known incidents, as a plant keeps it."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from streampca.streams.tables import TableError, cells, read_cells

_NAMES = {
    "start": "start|begin|from|onset|beginn|von",
    "end": "end|stop|to|until|finish|ende|bis",
    "name": "name|incident|title|description|label|fault|event",
    "asset": "asset|machine|device|unit|equipment",
    "sensors": "sensors?|tags?|signals?",
}


class Incident(NamedTuple):
    """Times are as typed. With no end it is still going on; with no asset, any may show it.

    With `sensors`, which are names or wildcards, only an event that blames one of them catches it.
    """

    start: str
    end: str
    name: str
    asset: str = ""
    sensors: Sequence[str] = ()


def read_incidents(
    path: str | os.PathLike[str], group: str | None = None, **options: object
) -> list[Incident]:
    """Read a table with the columns start, end and name, and perhaps sensors and `group`.

    Raises:
        TableError: It cannot be read, or a line of it is broken.
    """
    incidents = []
    with read_cells(path, **options) as rows:
        for names, line, row in rows:
            start, end, name, asset, sensors = (
                cells.tidy(" ".join(row[c] for c in part)) for part in _columns(names, group)
            )
            if not any(map(str.isdigit, start)):
                raise TableError(f"line {line} has no start")
            end = "" if cells.is_status(end) else end
            name, asset = name or f"line {line}", cells.class_name(asset)
            named = [] if cells.is_status(sensors) else re.split(r"\s*[;|]\s*", sensors)
            incidents.append(Incident(start, end, name, asset, tuple(filter(None, named))))
    return incidents


def _columns(names: Sequence[str], group: str | None) -> list[list[int]]:
    """The columns of each field of an incident. A date and a time may have one each."""

    def named(words: str) -> list[int]:
        pattern = re.compile(
            rf"(?:.*[\W_])?(?:{words})(?:ed)?(?:[\W_].*|time|date|id)?", re.IGNORECASE
        )
        return [column for column, name in enumerate(names) if pattern.fullmatch(name)]

    start, end, titles, assets, sensors = map(named, _NAMES.values())
    assets = (named(re.escape(group)) or assets)[:1] if group else []
    if not (start or end) and len(names) >= 2:
        start, end = [0], [1]
    if not (start and end):
        raise TableError("it needs the columns start, end and name")
    others = [c for c in range(len(names)) if c not in start + end + assets + sensors]
    others.sort(key=lambda c: (names[c].casefold() != "name", c not in titles))
    return [start[:2], end[:2], others[:1], assets, sensors[:1]]
