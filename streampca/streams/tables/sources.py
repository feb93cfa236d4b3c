"""Delimited text and JSON Lines, each as names and rows of cells."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from streampca.streams.tables import cells
from streampca.streams.tables.columns import listed
from streampca.streams.tables.header import COMMENT
from streampca.streams.tables.layout import Layout, find_layout
from streampca.streams.tables.split import find_separator, has_open_quote, split
from streampca.streams.tables.text import (
    MAX_COLUMNS,
    TOO_LONG,
    Line,
    Lines,
    TableError,
    check_width,
)

HEAD_LINES = 200
_MOST_LATE_KEYS = 200
_HEAD_CHARACTERS = 200_000
_MOST_CELL_LINES = 10
_JSON_START = re.compile(r'\s*(?:\{\s*"|\[\s*(?:[-\d"]|null).*,.*\]\s*$)')
_JSON_DOCUMENT = re.compile(r"\s*(?:[\[{]\s*$|\[\s*[\[{])")


class Record(NamedTuple):
    """A row's cells, or what is wrong with its line."""

    line: int
    cells: list[str]
    fault: str | None = None


class Source(ABC):
    """A table in text.

    Attributes:
        names: One for each column, empty where the table gives none.
        head: The first rows, which have been looked at and are still to be read.
    """

    separator = ","
    names: list[str]
    head: list[Record]

    def __init__(self, lines: Lines) -> None:
        self.lines = lines

    @abstractmethod
    def records(self, lines: Iterator[Line]) -> Iterator[Record]:
        """The rows in `lines`, which start at the table's first line."""


def open_source(lines: Lines, header: int | None, warn: Callable[[str], None]) -> Source:
    """Look at the first lines: of a live feed, no more than have come or are needed."""
    head: list[Line] = []
    size = 0
    for line in islice(lines.ahead(), HEAD_LINES + (header or 0)):
        if line.is_too_long:
            raise TableError(f"line {line.number}: {TOO_LONG}")
        head.append(line)
        size += len(line.text)
        if size > _HEAD_CHARACTERS and line.number > 10:
            break
        would_wait = lines.live and line.number >= lines.n_ready
        is_row = would_wait and (_JSON_START.match(line.text) or find_separator([line.text]))
        if is_row and (source := _recognise(lines, head, header, warn, more_may_come=True)):
            return source
    if source := _recognise(lines, head, header, warn, more_may_come=False):
        return source
    if not any(line.text.strip() for line in head):
        raise TableError("it is empty")
    raise TableError(f"there is no row of numbers up to line {len(head)}")


def _recognise(
    lines: Lines,
    head: list[Line],
    header: int | None,
    warn: Callable[[str], None],
    more_may_come: bool,
) -> Source | None:
    texts = [line.text for line in head if line.text.strip() and not COMMENT.match(line.text)]
    if texts and _JSON_DOCUMENT.match(texts[0]):
        raise TableError("this is one JSON document; write an object a line, with jq -c '.[]'")
    # A feed may be joined in the middle of a line.
    if any(map(_JSON_START.match, texts[:3])) and (source := JsonLines(lines, head, warn)).head:
        # A broker's greeting does not show the columns.
        has_number = any(cells.is_number(cell) for row in source.head for cell in row.cells)
        return source if has_number or not more_may_come else None
    if not (separator := find_separator(texts)):
        return None
    layout = find_layout(
        list(_whole_lines(iter(head), separator)), separator, header, more_may_come, warn
    )
    table = Delimited(lines, head, separator, layout) if layout else None
    return table if table and table.head else None


class Delimited(Source):
    def __init__(self, lines: Lines, head: list[Line], separator: str, layout: Layout) -> None:
        super().__init__(lines)
        self.separator = separator
        self.names = layout.names
        self._first_line = layout.first_line
        # A stray quote must not make a live feed wait for the line that might close it.
        self._join_until = len(head) if lines.live else None
        self.head = [record for record in self.records(iter(head)) if not record.fault]

    def records(self, lines: Iterator[Line]) -> Iterator[Record]:
        width = len(self.names)
        for line in _whole_lines(lines, self.separator, self._join_until):
            if line.number < self._first_line or COMMENT.match(line.text):
                continue
            if line.is_too_long:
                yield Record(line.number, [], TOO_LONG)
                continue
            fault = None
            row = split(line.text, self.separator, width)
            if not any(map(str.strip, row)):
                continue
            if has_open_quote(line.text, self.separator):
                fault = "a quote is not closed"
            elif len(row) < width or any(map(str.strip, row[width:])):
                fault = f"it has {len(row)} of {width} cells"
            yield Record(line.number, row[:width], fault)


def _whole_lines(lines: Iterator[Line], separator: str, until: int | None = None) -> Iterator[Line]:
    """Join the lines of a row that has line breaks in quoted cells, up to line `until`."""
    held: list[Line] = []
    for line in lines:
        # The quote that closes a cell is followed by its end. Any other shows a row cut short.
        _, quote, rest = line.text.replace('""', "").partition('"')
        if held and quote and rest[:1] in ("", separator):
            line, held = Line(held[0].number, "\n".join(part.text for part in [*held, line])), []
        elif held and (quote or len(held) == _MOST_CELL_LINES):
            yield from held
            held = []
        if held or (has_open_quote(line.text, separator) and not line.is_too_long):
            held.append(line)
        else:
            yield line
        if until and line.number >= until:
            yield from held
            held = []
    yield from held


class JsonLines(Source):
    """One object or array a line. The keys of a nested object are joined by dots."""

    def __init__(self, lines: Lines, head: list[Line], warn: Callable[[str], None]) -> None:
        super().__init__(lines)
        self._warn = warn
        self._n_late = 0
        self.names = []
        self._columns: dict[str, int] = {}
        # A tag may be sent only when it changes, so all of a file is searched for keys.
        for line in lines if lines.is_file else head:
            if line.is_too_long:
                raise TableError(f"line {line.number}: {TOO_LONG}")
            self._add(_parse(line.text) or ())
        self.head = [record for record in self.records(iter(head)) if not record.fault]

    def expect(self, wanted: Iterable[str], ignored: Iterable[str]) -> None:
        """Make columns for keys that a feed has yet to send: if wanted, once it has sent some."""
        known = set(map(cells.folded, self.names))
        wanted, ignored = (
            [name.strip() for name in names if name.strip() and "*" not in name]
            for names in (wanted, ignored)
        )
        awaited = [name for name in wanted if cells.folded(name) not in known]
        if 0 < len(awaited) < len(wanted):
            self._warn(f"missing until their keys come: {listed(awaited)}")
            self._add(awaited)
        if unseen := [name for name in ignored if cells.folded(name) not in known]:
            self._warn(f"ignored, but not among the first keys: {listed(unseen)}")
            self._add(unseen)
        for record in self.head:
            record.cells.extend([""] * (len(self.names) - len(record.cells)))

    def _add(self, keys: Iterable[str]) -> None:
        for key in keys:
            if key not in self._columns:
                self._columns[key] = len(self.names)
                self.names.append(cells.tidy(key))
        check_width(len(self.names))

    def records(self, lines: Iterator[Line]) -> Iterator[Record]:
        for line in lines:
            if not line.text.strip() or COMMENT.match(line.text):
                continue
            if line.is_too_long or not (fields := _parse(line.text)):
                fault = TOO_LONG if line.is_too_long else "it is not a JSON object with values"
                yield Record(line.number, [], fault)
                continue
            if new := [key for key in fields if key not in self._columns]:
                if len(new) == len(fields):
                    yield Record(line.number, [], "it has none of the table's keys")
                    continue
                self._add_late(new, line.number)
            yield Record(line.number, [fields.get(key, "") for key in self._columns], None)

    def _add_late(self, keys: list[str], line: int) -> None:
        """A feed whose keys never repeat must not grow without end."""
        room = max(0, min(_MOST_LATE_KEYS - self._n_late, MAX_COLUMNS - len(self.names)))
        self._add(keys[:room])
        if len(keys) > room and self._n_late <= _MOST_LATE_KEYS:
            self._warn(
                f"line {line}: {cells.quoted(keys[room])} and all later new keys are left out, "
                f"since a pipe may add only {_MOST_LATE_KEYS}; list the sensors in --columns"
            )
        self._n_late += len(keys)


def _parse(text: str) -> dict[str, str] | None:
    """A line's values as typed, by key."""
    try:
        value = json.loads(text.rstrip(", "), parse_float=str, parse_int=str, parse_constant=str)
        if isinstance(value, list):
            value = {f"column{number}": item for number, item in enumerate(value, 1)}
        return dict(_flatten(value, "")) if isinstance(value, dict) else None
    except (ValueError, RecursionError):
        return None


def _flatten(value: dict[str, Any] | list[Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            yield from _flatten(item, f"{prefix}{key}."[:200])
        else:
            yield f"{prefix}{key}", "" if item is None else str(item)
