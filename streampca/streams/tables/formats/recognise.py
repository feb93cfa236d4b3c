"""Tell delimited text from messages by the first lines."""

import io
import re
from collections.abc import Iterator
from itertools import chain

from streampca.streams.tables import cells
from streampca.streams.tables.dialect.layout import Layout, comment_lines, find_layout
from streampca.streams.tables.dialect.split import find_separator
from streampca.streams.tables.formats import delimited, messages
from streampca.streams.tables.formats.source import HEAD_ROWS, Source
from streampca.streams.tables.guesses import Dialect
from streampca.streams.tables.options import Options
from streampca.streams.tables.text import (
    MAX_COLUMNS,
    MAX_LINE,
    TOO_LONG,
    Batch,
    Line,
    TableError,
    batches,
    text_encoding,
)

_HEAD_BYTES = 200_000
_OVERLAP = 50  # lines, so that no window parts a header from its rows
_JSON_START = re.compile(r'\s*(?:\{\s*"|\[\s*(?:[-\d"]|null|true|false|NaN|Inf).*,.*\]\s*$)')
_JSON_DOCUMENT = re.compile(r"\s*(?:[\[{]\s*$|\[\s*[\[{])")


class HeaderOnly(TableError):
    """A table has one line, and no number in it."""


def text_source(
    name: str, stream: io.BufferedReader, live: bool, options: Options, separator: str = ""
) -> Source:
    """Look at the first lines: of a live feed, no more than have come or are needed."""
    encoding = text_encoding(stream, options.encoding)
    unread, lines = batches(stream, encoding, live, options.heard), list[Line]()
    found: Layout | str | None = None
    for window, more_may_come in _windows(unread, lines, options.header or 0, live):
        found = _recognised(window, separator, options, more_may_come)
        if found and not _is_legend(found, window, lines):
            break
    if not found:
        if not (n_filled := sum(bool(line.text.strip()) for line in lines)):
            raise TableError("it is empty")
        error = HeaderOnly if n_filled == 1 else TableError
        raise error(f"there is no row of numbers up to line {len(lines):,}")
    first = Batch(1, len(lines), "".join(f"{line.text}\n" for line in lines).encode())
    if isinstance(found, str):
        dialect = Dialect(name, found, encoding)
        return messages.message_source(dialect, chain([first], unread), live, options.warn)
    dialect = Dialect(name, "text", encoding, found.separator, found.header_line, found.first_line)
    chunks = delimited.chunks(chain([first], unread), found, live)
    return Source(dialect, found.names, chunks, live, units=found.units)


def _windows(
    unread: Iterator[Batch], lines: list[Line], header: int, live: bool
) -> Iterator[tuple[list[Line], bool]]:
    """Stretches in which to look for the rows, and whether more of one may come. Fills `lines`."""
    start, size = max(header - _OVERLAP, 0), 0
    for batch in chain(unread, [None]):
        new = list(batch.lines()) if batch else []
        lines += new
        size += sum(len(line.text) for line in new)
        is_full = not batch or (size > _HEAD_BYTES and len(lines) > start + 10)
        while len(lines) >= start + HEAD_ROWS or (is_full and start < len(lines)):
            yield lines[start : start + HEAD_ROWS], False
            start += HEAD_ROWS - _OVERLAP
            if start > header + MAX_COLUMNS + HEAD_ROWS:  # a legend has a line for each column
                return
        if size > 20 * MAX_LINE:
            return
        if live and any(re.search(r"\d", line.text) for line in new):
            yield lines[start:], True


def _recognised(
    lines: list[Line], separator: str, options: Options, more_may_come: bool
) -> Layout | str | None:
    """The layout of delimited text, or the format of messages."""
    for line in (line for line in lines if len(line.text) > MAX_LINE):
        raise TableError(f"line {line.number}: {TOO_LONG}")
    comments = comment_lines(lines)
    texts = [line.text for line in lines if line.text.strip() and line.number not in comments]
    if texts and _JSON_DOCUMENT.match(texts[0]):
        raise TableError("this is one JSON document; write an object a line, with jq -c '.[]'")
    # A feed may be joined in the middle of a line, and a broker's greeting shows no columns.
    kind = messages.JSON if any(map(_JSON_START.match, texts[:3])) else messages.LINE_PROTOCOL
    parsed = [] if separator else list(map(messages.PARSERS[kind], texts))
    if any(parsed) and (kind == messages.JSON or 2 * sum(map(bool, parsed)) > len(parsed)):
        has_number = any(cells.is_number(cell) for fields in parsed for cell in fields.values())
        return kind if has_number or not more_may_come else None
    ends = texts if len(texts) < 40 else texts[:10] + texts[-30:]
    separator = separator or find_separator(ends) or find_separator(texts) or ""
    return find_layout(lines, separator, options, more_may_come) if separator else None


def _is_legend(found: Layout | str, window: list[Line], lines: list[Line]) -> bool:
    """Whether the supposed rows only describe the columns of a far wider table below them."""
    if isinstance(found, str) or cells.is_value(window[-1].text.split(found.separator)[0]):
        return False
    widths = [line.text.count(found.separator) for line in lines[window[-1].number :]]
    return 2 * sum(width > 10 * found.width for width in widths[-10:]) > len(widths[-10:])
