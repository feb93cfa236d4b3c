"""One message a line: JSON, whose nested keys are joined by dots, or InfluxDB's line protocol."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from streampca.streams.tables import cells
from streampca.streams.tables.dialect.split import COMMENT_MARK
from streampca.streams.tables.formats.source import Chunk, Source, rewritten
from streampca.streams.tables.guesses import Dialect
from streampca.streams.tables.ledger import COMMENT
from streampca.streams.tables.text import MAX_LINE, TOO_LONG, Batch, check_width

JSON, LINE_PROTOCOL = "JSON Lines", "InfluxDB line protocol"
_MOST_LATE_KEYS = 200  # a feed whose keys never repeat must not grow without end
_DECODER = json.JSONDecoder(parse_float=cells.unmistakable, parse_int=str, parse_constant=str)
_NAME = r"(?:\\.|[^\s,=\\])++"
_PAIR = rf'({_NAME})=("(?:\\.|[^"\\])*+"|{_NAME})'
_POINT = re.compile(
    rf"({_NAME})(?P<tags>(?:,{_PAIR})*+) (?P<fields>(?:,?{_PAIR})++)(?: (?P<time>\d+))?\s*"
)


def message_source(
    dialect: Dialect, batches: Iterable[Batch], live: bool, warn: Callable[[str], None]
) -> Source:
    names: list[str] = []
    words: set[str] = set()

    def chunks() -> Iterator[Chunk]:
        keys: dict[str, None] = {}
        most, has_come_round = float("inf"), False
        for batch in batches:
            rows, faults = {}, []
            for number, text in (line for line in batch.lines() if line.text.strip()):
                if len(text) > MAX_LINE or not (fields := PARSERS[dialect.format](text)):
                    why = TOO_LONG if len(text) > MAX_LINE else "it is not a message with values"
                    faults.append((number, COMMENT if COMMENT_MARK.match(text) else why))
                    continue
                new = [key for key in fields if key not in keys]
                if live and has_come_round and len(new) == len(fields):
                    faults.append((number, "it has none of the table's keys"))
                    continue
                has_come_round |= not new
                for key in new:
                    if len(keys) < most:
                        keys[key] = None
                        names.append(cells.tidy(key))
                        # Telegraf's tags name the sender, also where they are digits.
                        words.update(names[-1:] if re.match(r"tags\.\D", key) else ())
                    elif most:
                        most = 0
                        warn(
                            f"line {number}: {cells.quoted(key)} and all later new keys are left "
                            f"out, since a pipe may add only {_MOST_LATE_KEYS}"
                        )
                check_width(len(keys))
                rows[number] = rewritten([fields.get(key, "") for key in keys])
            most = min(most, len(keys) + _MOST_LATE_KEYS) if live else most
            yield Chunk.of(rows, max(len(keys), 1), faults)

    return Source(dialect, names, chunks(), live, words=words)


def _json(text: str) -> dict[str, str]:
    try:
        value = _DECODER.decode(text.rstrip(", "))
        if isinstance(value, list):
            value = {f"column{number}": item for number, item in enumerate(value, 1)}
        return dict(_flattened(value, "")) if isinstance(value, dict) else {}
    except (ValueError, RecursionError):
        return {}


def _flattened(value: dict[str, Any] | list[Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            yield from _flattened(item, f"{prefix}{key}."[:200])
        else:
            yield f"{prefix}{key}", "" if item is None else str(item)


def _point(text: str) -> dict[str, str]:
    if not (point := _POINT.fullmatch(text)):
        return {}
    fields = {"time": point["time"] or "", "measurement": point[1]}
    fields |= {f"tags.{key}": value for key, value in re.findall(_PAIR, point["tags"])}
    for key, value in re.findall(_PAIR, point["fields"]):
        fields[key] = cells.unmistakable(re.sub(r"(?<=\d)[iu]$", "", value).strip('"'))
    return {key.replace("\\", ""): value.replace("\\", "") for key, value in fields.items()}


PARSERS = {JSON: _json, LINE_PROTOCOL: _point}
