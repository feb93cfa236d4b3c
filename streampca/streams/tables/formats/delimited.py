"""Text with a separator between its cells. polars splits it, and odd lines are rewritten first."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import polars as pl

from streampca.streams.tables.dialect.header import n_required
from streampca.streams.tables.dialect.layout import Layout
from streampca.streams.tables.dialect.split import (
    COMMENT_MARK,
    SPACES,
    has_open_quote,
    split,
    whole_rows,
)
from streampca.streams.tables.formats.source import MARK, Chunk, rewritten, split_cells
from streampca.streams.tables.ledger import COMMENT
from streampca.streams.tables.text import MAX_LINE, TOO_LONG, Batch, Line


def chunks(batches: Iterable[Batch], layout: Layout, live: bool) -> Iterator[Chunk]:
    """A file's next chunk is read and split while the one before is being converted."""
    unread = _chunks(batches, layout, live)
    yield from unread if live else islice(unread, 1)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, unread, None)
        while chunk := coming.result():
            coming = thread.submit(next, unread, None)
            yield chunk


def _chunks(batches: Iterable[Batch], layout: Layout, live: bool) -> Iterator[Chunk]:
    held: list[Line] = []
    for batch in batches:
        if batch.first >= layout.first_line and not held and (plain := _plain(batch, layout)):
            yield plain
            continue
        lines = list(whole_rows(batch.lines(), layout.separator, held))
        if live:  # a stray quote must not make a feed wait for the line that might close it
            lines, held = lines + held, []
        yield _mended(lines, layout)
    if held:
        yield _mended(held, layout)


def _plain(batch: Batch, layout: Layout) -> Chunk | None:
    """The chunk, if each line is simply a row."""
    data, separator, half = batch.data, layout.separator, MAX_LINE // 2
    may_be_long = any(data.find(b"\n", at, at + half) < 0 for at in range(0, len(data), half))
    has_odd_quotes = b'"' in data and (data.count(b'"') % 2 or f'{separator} "'.encode() in data)
    if may_be_long or has_odd_quotes or separator == SPACES or not separator.isascii():
        return None
    width, n_named = max(layout.width, len(layout.names)), len(layout.names)
    try:
        cells = split_cells(data, separator, width, '"')
    except pl.exceptions.PolarsError:  # a line has too many cells
        return None
    columns = cells.get_columns()
    if len(cells) != batch.n_lines or any(column.count() for column in columns[n_named:]):
        return None
    # polars fills a short line with nulls, and says nothing.
    if columns[-1].has_nulls():
        n_separators = np.count_nonzero(np.frombuffer(data, np.uint8) == ord(separator))
        if (
            n_separators != len(cells) * (width - 1)
            or width == 1
            or _quotes_hold(cells, data, separator)
        ):
            return None
    return Chunk(batch.first + np.arange(len(cells)), pl.DataFrame(columns[:n_named]))


def _quotes_hold(cells: pl.DataFrame, data: bytes, separator: str) -> bool:
    holds = pl.any_horizontal(pl.all().str.contains(separator, literal=True)).any()
    return b'"' in data and cells.select(holds).item()


def _mended(lines: Iterable[Line], layout: Layout) -> Chunk:
    separator, width, least = layout.separator, len(layout.names), n_required(layout.names)
    rows, faults = {}, []
    for number, text in lines:
        is_blank = not text.strip() and (separator == SPACES or separator not in text)
        if number < layout.first_line or is_blank:
            continue
        if len(text) > MAX_LINE:
            faults.append((number, TOO_LONG))
            continue
        is_simple = separator != SPACES and '"' not in text and MARK not in text
        if is_simple and text.count(separator) == width - 1:
            rows[number] = text.replace(separator, MARK)
            continue
        row = split(text, separator, width)
        is_open = has_open_quote(text, separator)
        fits = least <= len(row) and not any(map(str.strip, row[width:])) and not is_open
        if COMMENT_MARK.match(text) and (separator == SPACES or not fits):
            faults.append((number, COMMENT))
        elif fits or not any(map(str.strip, row)):
            rows[number] = rewritten(row[:width])
        else:
            why = "a quote is not closed" if is_open else f"it has {len(row)} of {width} cells"
            faults.append((number, why))
    return Chunk.of(rows, width, faults)
