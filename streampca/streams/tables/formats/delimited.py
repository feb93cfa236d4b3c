"""Text with a separator between its cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import repeat

from streampca.streams.tables import cells
from streampca.streams.tables.dialect.header import COMMENT_MARK
from streampca.streams.tables.dialect.layout import Layout
from streampca.streams.tables.dialect.split import SPACES, has_open_quote, split
from streampca.streams.tables.formats.source import COMMENT, Chunk, Record, Source
from streampca.streams.tables.guesses import Dialect
from streampca.streams.tables.text import MAX_LINE, TOO_LONG, Batch, Line, Lines

_MOST_CELL_LINES = 10
_BLANK_OR_COMMENT = re.compile(r"\n *(?:[\n#/`%]|$)")


class Delimited(Source):
    def __init__(
        self, name: str, lines: Lines, head: list[Line], separator: str, layout: Layout, live: bool
    ) -> None:
        self._lines, self._separator, self._layout, self._live = lines, separator, layout, live
        self.names, self.units, self.is_file = layout.names, layout.units, lines.is_file
        self.dialect = Dialect(
            name, "text", lines.encoding, separator, layout.header_line, layout.first_line
        )
        records = self._records(Joiner(separator).whole(head, is_last=True))
        self.head = [r.cells for r in records if not r.fault and any(map(str.strip, r.cells))]

    def chunks(self) -> Iterator[Chunk]:
        joiner, width = Joiner(self._separator), len(self.names)
        for batch in self._lines:
            is_plain = batch.first >= self._layout.first_line and not joiner.held
            if is_plain and (chunk := self._plain_chunk(batch)):
                yield chunk
                continue
            # A stray quote must not make a live feed wait for the line that might close it.
            is_last = self._live and batch.first >= self._layout.first_line
            yield Chunk.of(list(self._records(joiner.whole(batch.lines(), is_last))), width)
        yield Chunk.of(list(self._records(joiner.held)), width)

    def _plain_chunk(self, batch: Batch) -> Chunk | None:
        """The chunk, if each line is simply a row. Most are, and this is several times faster."""
        texts, separator, width = batch.texts, self._separator, len(self.names)
        whole = "\n" + "\n".join(texts)
        if (
            separator == SPACES
            or _BLANK_OR_COMMENT.search(whole)
            or max(map(len, texts)) > MAX_LINE
        ):
            return None
        lines = range(batch.first, batch.first + len(texts))
        if '"' not in whole:
            if set(map(str.count, texts, repeat(separator))) != {width - 1}:
                return None
            parts = whole.replace("\n", separator).split(separator)
            return Chunk(lines, [parts[1 + column :: width] for column in range(width)])
        try:
            rows = list(csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error:
            return None
        is_plain = len(rows) == len(texts) and set(map(len, rows)) == {width}
        return Chunk(lines, list(zip(*rows, strict=True))) if is_plain else None

    def _records(self, lines: Iterable[Line]) -> Iterator[Record]:
        layout, width = self._layout, len(self.names)
        for line in lines:
            if line.number < layout.first_line:
                continue
            if line.is_too_long:
                yield Record(line.number, [], TOO_LONG)
                continue
            if not line.text.strip() and (
                self._separator not in line.text or self._separator == SPACES
            ):
                continue
            row = split(line.text, self._separator, width)
            fits = layout.least_width <= len(row) and not any(map(str.strip, row[width:]))
            fault = None
            if COMMENT_MARK.match(line.text):
                # In a column of names, `# 2 pump` is one.
                is_row = fits and layout.starts_with_text and any(map(cells.is_value, row[1:]))
                fault = None if is_row else COMMENT
            elif has_open_quote(line.text, self._separator):
                fault = "a quote is not closed"
            elif not fits and any(map(str.strip, row)):
                fault = f"it has {len(row)} of {width} cells"
            yield Record(line.number, row[:width] + [""] * (width - len(row)), fault)


class Joiner:
    """Joins the lines of a row that has line breaks in quoted cells."""

    def __init__(self, separator: str) -> None:
        self.held: list[Line] = []
        self._separator = separator

    def whole(self, lines: Iterable[Line], is_last: bool) -> Iterator[Line]:
        for line in lines:
            # The quote that closes a cell is followed by its end. Any other shows a row cut short.
            _, quote, rest = line.text.replace('""', "").partition('"')
            if self.held and quote and rest[:1] in ("", self._separator):
                parts = [*self._release(), line]
                line = Line(parts[0].number, "\n".join(part.text for part in parts))
            elif self.held and (quote or len(self.held) == _MOST_CELL_LINES):
                yield from self._release()
            if self.held or (has_open_quote(line.text, self._separator) and not line.is_too_long):
                self.held.append(line)
            else:
                yield line
        if is_last:
            yield from self._release()

    def _release(self) -> list[Line]:
        held, self.held = self.held, []
        return held
