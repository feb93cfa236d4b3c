"""Tell delimited text from JSON Lines by the first lines."""

import re
from collections.abc import Iterator

from streampca.streams.tables import cells
from streampca.streams.tables.dialect.header import comment_lines
from streampca.streams.tables.dialect.layout import find_layout
from streampca.streams.tables.dialect.split import find_separator
from streampca.streams.tables.formats.delimited import Delimited, Joiner
from streampca.streams.tables.formats.json_lines import JsonLines
from streampca.streams.tables.formats.source import HEAD_LINES, Source
from streampca.streams.tables.options import Options
from streampca.streams.tables.text import TOO_LONG, HeaderOnly, Line, Lines, TableError

_HEAD_CHARACTERS = 200_000
_JSON_START = re.compile(r'\s*(?:\{\s*"|\[\s*(?:[-\d"]|null|true|false|NaN|Inf).*,.*\]\s*$)')
_JSON_DOCUMENT = re.compile(r"\s*(?:[\[{]\s*$|\[\s*[\[{])")


def text_source(name: str, lines: Lines, options: Options, separator: str | None = None) -> Source:
    """Look at the first lines: of a live feed, no more than have come or are needed."""
    live = options.row_by_row and not lines.is_file

    def recognise(head: list[Line], more_may_come: bool) -> Source | None:
        comments = comment_lines(head)
        texts = [line.text for line in head if line.text.strip() and line.number not in comments]
        if texts and _JSON_DOCUMENT.match(texts[0]):
            raise TableError("this is one JSON document; write an object a line, with jq -c '.[]'")
        # A feed may be joined in the middle of a line.
        is_json = any(map(_JSON_START.match, texts[:3]))
        if is_json and (messages := JsonLines(name, lines, head, options.warn)).head:
            # A broker's greeting does not show the columns.
            has_number = any(cells.is_number(cell) for row in messages.head for cell in row)
            return messages if has_number or not more_may_come else None
        if not (found := separator or find_separator(texts)):
            return None
        whole = list(Joiner(found).whole(head, is_last=True))
        layout = find_layout(whole, found, options.header, more_may_come, options.warn)
        table = Delimited(name, lines, head, found, layout, live) if layout else None
        return table if table and table.head else None

    head: list[Line] = []
    for is_full in _filling(head, lines, HEAD_LINES + (options.header or 0)):
        if live and not is_full and (source := recognise(head, more_may_come=True)):
            return source
    if source := recognise(head, more_may_come=False):
        return source
    if not any(line.text.strip() for line in head):
        raise TableError("it is empty")
    error = HeaderOnly if sum(bool(line.text.strip()) for line in head) == 1 else TableError
    raise error(f"there is no row of numbers up to line {len(head)}")


def _filling(head: list[Line], lines: Lines, most: int) -> Iterator[bool]:
    """Add to `head` each batch that brings a possible row, and say whether it is full."""
    size = 0
    for batch in lines.ahead():
        for line in batch.lines():
            if line.is_too_long:
                raise TableError(f"line {line.number}: {TOO_LONG}")
            head.append(line)
            size += len(line.text)
            if len(head) == most or (size > _HEAD_CHARACTERS and line.number > 10):
                yield True
                return
        if any(_JSON_START.match(text) or find_separator([text]) for text in batch.texts):
            yield False
