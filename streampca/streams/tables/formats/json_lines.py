"""One JSON object or array a line. The keys of a nested object are joined by dots."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from streampca.streams.tables import cells
from streampca.streams.tables.dialect.header import COMMENT_MARK
from streampca.streams.tables.formats.source import COMMENT, Chunk, Record, Source
from streampca.streams.tables.guesses import Dialect
from streampca.streams.tables.text import MAX_COLUMNS, TOO_LONG, Line, Lines, check_width

FORMAT = "JSON Lines"
_MOST_LATE_KEYS = 200
_DECODER = json.JSONDecoder(parse_float=cells.unmistakable, parse_int=str, parse_constant=str)


class JsonLines(Source):
    def __init__(
        self, name: str, lines: Lines, head: list[Line], warn: Callable[[str], None]
    ) -> None:
        self._lines, self._warn, self.is_file = lines, warn, lines.is_file
        self.dialect = Dialect(name, FORMAT, lines.encoding)
        self.names = []
        self._columns: dict[str, int] = {}
        self._n_late = 0
        self._first_round: set[frozenset[str]] | None = set()  # until a message's keys come again
        messages = [fields for line in head if (fields := _parse(line.text))]
        for fields in messages:
            self._add(fields)
        self.head = [self._cells(fields) for fields in messages]

    def expect(self, wanted: Iterable[str], ignored: Iterable[str]) -> None:
        """Make columns for keys that a feed has yet to send: if wanted, once it has sent some."""
        known = set(map(cells.folded, self.names))
        wanted, ignored = (
            [name.strip() for name in names if name.strip() and "*" not in name]
            for names in (wanted, ignored)
        )
        awaited = [name for name in wanted if cells.folded(name) not in known]
        if 0 < len(awaited) < len(wanted):
            self._warn(f"missing until their keys come: {cells.listed(awaited)}")
            self._add(awaited)
        if unseen := [name for name in ignored if cells.folded(name) not in known]:
            self._warn(f"ignored, but not among the first keys: {cells.listed(unseen)}")
            self._add(unseen)
        for row in self.head:
            row.extend([""] * (len(self.names) - len(row)))

    def chunks(self) -> Iterator[Chunk]:
        for batch in self._lines:
            records = [self._record(line) for line in batch.lines() if line.text.strip()]
            yield Chunk.of(records, len(self.names))

    def _record(self, line: Line) -> Record:
        if line.is_too_long:
            return Record(line.number, [], TOO_LONG)
        if not (fields := _parse(line.text)):
            is_comment = COMMENT_MARK.match(line.text)
            fault = COMMENT if is_comment else "it is not a JSON object with values"
            return Record(line.number, [], fault)
        if self._first_round is not None:
            is_new = (keys := frozenset(fields)) not in self._first_round
            goes_on = is_new and len(self._first_round) < _MOST_LATE_KEYS
            self._first_round = self._first_round | {keys} if goes_on else None
        if new := [key for key in fields if key not in self._columns]:
            if self.is_file:
                self._add(new)
            elif len(new) == len(fields) and self._first_round is None:
                return Record(line.number, [], "it has none of the table's keys")
            else:
                self._add_late(new, line.number)
        return Record(line.number, self._cells(fields))

    def _cells(self, fields: dict[str, str]) -> list[str]:
        return [fields.get(key, "") for key in self._columns]

    def _add(self, keys: Iterable[str]) -> None:
        for key in keys:
            if key not in self._columns:
                self._columns[key] = len(self.names)
                self.names.append(cells.tidy(key))
        check_width(len(self.names))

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
    """A line's values as text, by key."""
    try:
        value = _DECODER.decode(text.rstrip(", "))
        if isinstance(value, list):
            value = {f"column{number}": item for number, item in enumerate(value, 1)}
        return dict(_flatten(value, "")) if isinstance(value, dict) else None
    except (ValueError, RecursionError):
        return None


def _flatten(value: dict[str, Any] | list[Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, str):
            yield f"{prefix}{key}", item
        elif isinstance(item, dict | list):
            yield from _flatten(item, f"{prefix}{key}."[:200])
        else:
            yield f"{prefix}{key}", "" if item is None else str(item)
