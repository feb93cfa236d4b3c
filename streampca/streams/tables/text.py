"""From a stream of text to chunks of cells, as many whole lines at a time as have arrived."""

import codecs
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, count
from typing import Any, NamedTuple

import chardet
import numpy as np
import polars as pl

from streampca.core.arrays import Floats, Ints
from streampca.streams.tables import cells, layout
from streampca.streams.tables.cells import MAX_COLUMNS, MAX_LINE, TableError
from streampca.streams.tables.context import COMMENT, Context, Options
from streampca.streams.tables.guesses import JSON, Dialect
from streampca.streams.tables.layout import COMMENT_MARK, SPACES, Line
from streampca.streams.tables.rows import FEW, Words, groups

Faults = Sequence[tuple[int, str]]  # the lines that are no rows, and why
Source = tuple[Dialect, Iterator["Chunk"]]  # one table in one file
READ_BYTES = 2**16
TOO_LONG = f"it passes the limit of {MAX_LINE:,} characters"
_MOST_BYTES = 2**22  # in a batch
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
HEAD_ROWS, _HEAD_BYTES = 200, 200_000
_OVERLAP = 50  # lines, so that no window parts a header from its rows
_JSON_START = re.compile(r'\s*(?:\{\s*"|\[\s*(?:[-\d"]|null|true|false|NaN|Inf).*,.*\]\s*$)')
_JSON_DOCUMENT = re.compile(r"\s*(?:[\[{]\s*$|\[\s*[\[{])")
_LINE_PROTOCOL = re.compile(r"(?:\\.|[^\s,\\])++(?:,\S+=\S+)? [^\s=]+=\S+(?: \d{10,})?\s*$")
_MOST_LATE_KEYS = 200  # a feed whose keys never repeat must not grow without end
_DECODER = json.JSONDecoder(parse_float=cells.unmistakable, parse_int=str, parse_constant=str)


def _point_for(mark: str) -> bytes:
    """A table for `translate` that swaps a decimal mark with the point, which polars reads."""
    return bytes.maketrans(f".{mark}".encode(), f"{mark}.".encode())


class Chunk:
    """Rows that were split one by one, by the numbers of their lines."""

    def __init__(self, rows: dict[int, list[str]], faults: Faults) -> None:
        self.lines, self.faults, self._rows = np.array([*rows], int), faults, [*rows.values()]

    def column(self, column: int, rows: slice = slice(None)) -> pl.Series:
        """As text, without the spaces round it."""
        return pl.Series([row[column].strip() for row in self._rows[rows]])

    def floats(self, columns: list[int], mark: str) -> Floats:
        """NaN stands for each cell that is no plain number with this decimal mark."""
        texts = [row[column].strip() for row in self._rows for column in columns]
        if mark != ".":
            swap = _point_for(mark)
            texts = [text.translate(swap) for text in texts]
        numbers = pl.Series(texts, dtype=pl.String).cast(pl.Float64, strict=False)
        return numbers.to_numpy(writable=True).reshape(len(self.lines), len(columns))

    def cells(self, rows: Ints, columns: Ints) -> Words:
        """As they were typed."""
        places = zip(rows.tolist(), columns.tolist(), strict=True)
        return Words.of([self._rows[row][column] for row, column in places])

    def rows(self, rows: Ints, width: int) -> list[list[str]]:
        texts, places = self.cells(np.tile(rows, width), np.arange(width).repeat(len(rows)))
        return np.array(texts, object)[places].reshape(width, len(rows)).T.tolist()


class Frame(Chunk):
    """Columns that each have a type: numbers or text."""

    def __init__(self, first_line: int, columns: list[pl.Series]) -> None:
        self.lines, self.faults = first_line + np.arange(len(columns[0])), ()
        self._columns = columns

    def column(self, column: int, rows: slice | Ints = slice(None)) -> pl.Series:
        texts = self._columns[column][rows].cast(pl.String).alias("")
        texts = texts.fill_null("") if texts.has_nulls() else texts
        is_padded = any(text != text.strip() for text in texts[:FEW])
        return texts.str.strip_chars() if is_padded else texts

    def floats(self, columns: list[int], mark: str) -> Floats:
        typed = [self._columns[column].alias(str(column)) for column in columns]
        if mark != ".":
            typed = [each.clear(len(each)) if each.dtype == pl.String else each for each in typed]
        frame = pl.DataFrame([each.cast(pl.Float64, strict=False) for each in typed])
        return frame.to_numpy(writable=True).reshape(len(self.lines), len(columns))

    def cells(self, rows: Ints, columns: Ints) -> Words:
        """They must be listed column by column."""
        return Words.of(pl.concat(self.column(c, rows[index]) for c, index in groups(columns)))


class Parsed(Frame):
    """Lines that polars splits, and converts straight to floats except in the columns of text.

    Raises:
        ValueError, PolarsError: Some line is not simply a row.
    """

    def __init__(self, first_line: int, n_lines: int, data: bytes, dialect: Dialect) -> None:
        self._data, self._mark, self._separator = data, dialect.decimal, dialect.separator
        n_named, swap = len(dialect.names), _point_for(self._mark)
        are_text = [c in dialect.text_columns for c in range(n_named)]
        are_text += [True] * (dialect.width - n_named)
        if b'"' in data:
            self._check(n_lines, len(are_text))
        frame = pl.read_csv(
            data if self._mark == "." else data.translate(swap),
            has_header=False,
            schema={str(c): pl.String if text else pl.Float64 for c, text in enumerate(are_text)},
            separator=self._separator.translate(swap),
            ignore_errors=True,  # a word in place of a number is null
        )
        super().__init__(first_line, columns := frame.get_columns())
        if columns[-1].has_nulls():  # polars fills a short line with nulls, and says nothing
            self._check(n_lines, len(columns))
        if len(frame) != n_lines or any(column.count() for column in columns[n_named:]):
            raise ValueError("a line has too many cells")

    def _check(self, n_lines: int, width: int) -> None:
        last_bytes = np.frombuffer(self._data, np.uint8)[self._ends[width - 1 :: width]]
        if not len(self._ends) == n_lines * width > n_lines or (last_bytes != ord("\n")).any():
            raise ValueError("a line has too few or too many cells")

    @cached_property
    def _ends(self) -> Ints:
        """Where each cell ends."""
        text = np.frombuffer(self._data, np.uint8)
        is_end = text == ord(self._separator)
        is_end |= text == ord("\n")
        if b'"' in self._data:
            is_end &= ~np.logical_xor.accumulate(text == ord('"'))
        return np.flatnonzero(is_end)

    def column(self, column: int, rows: slice | Ints = slice(None)) -> pl.Series:
        texts, marks = super().column(column, rows), [".", self._mark]
        return texts if self._mark == "." else texts.str.replace_many(marks, marks[::-1])

    def floats(self, columns: list[int], mark: str) -> Floats:
        return super().floats(columns, ".")

    def cells(self, rows: Ints, columns: Ints) -> Words:
        index, data = rows * len(self._columns) + columns, self._data
        starts, ends = np.where(index, self._ends[index - 1] + 1, 0), self._ends[index]
        is_filled = ends > starts
        spans = zip(starts[is_filled].tolist(), ends[is_filled].tolist(), strict=True)
        typed, places = Words.of([b"", *[data[start:end] for start, end in spans]])
        texts = [cell.decode(errors="replace").strip('"') for cell in typed]  # type: ignore[attr-defined]
        return Words(texts, places[np.cumsum(is_filled) * is_filled])


class HeaderOnly(TableError):
    """A table has one line, and no number in it."""


class Batch(NamedTuple):
    """Consecutive lines in UTF-8, each with its end. The first has the number `first`."""

    first: int
    n_lines: int
    data: bytes

    def lines(self) -> Iterator[Line]:
        return map(Line, count(self.first), self.data.decode(errors="replace").split("\n")[:-1])


def text_source(name: str, stream: Any, context: Context, is_sheet: bool = False) -> Source:
    """Look at the first lines: of a live feed, no more than have come or are needed."""
    options, lines, found = context.options, list[Line](), None
    encoding = "utf-8" if is_sheet else _encoding(stream.peek(READ_BYTES), options.encoding)
    unread = _batches(stream, encoding, context)
    for window, more_may_come in _windows(unread, lines, options.header or 0, context.ledger.live):
        found = _recognised(window, "\t" * is_sheet, options, more_may_come)
        if found and not _is_legend(found, window, lines):
            break
    if not found:
        if not (n_filled := sum(bool(line.text.strip()) for line in lines)):
            raise TableError("it is empty")
        error = HeaderOnly if n_filled == 1 else TableError
        raise error(f"there is no row of numbers up to line {len(lines):,}")
    # The lines that were looked at are split one by one, and show the roles of the columns.
    parts = filter(None, (lines[: window[-1].number], lines[window[-1].number :]))
    first = (Batch(p[0].number, len(p), "".join(f"{t}\n" for _, t in p).encode()) for p in parts)
    kind = "workbook" if is_sheet else found.format
    dialect = replace(found, file=name, format=kind, encoding=encoding)
    read = _messages if dialect.format == JSON else _delimited
    return dialect, _read_ahead(read(chain(first, unread), dialect, context), dialect, context)


def _encoding(start: bytes, given: str | None) -> str:
    found = given or chardet.detect(start, include_encodings=_ENCODINGS)["encoding"]
    encoding = "utf-8" if found in (None, "ascii") else found  # only the start was seen
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise TableError(f"there is no text encoding called {given!r}") from None
    return encoding


def _batches(stream: io.BufferedReader, encoding: str, context: Context) -> Iterator[Batch]:
    """A line that passes `MAX_LINE` may be cut short, but never to less than that."""
    # A text stream cannot say whether more lines have arrived, so its decoder is used bare.
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder(encoding)("replace"), translate=True
    )
    number, rest, size, is_at_end = 1, b"", READ_BYTES, False
    while not is_at_end:
        data = stream.read1(size) if context.ledger.live else stream.read(size)
        size, is_at_end = min(8 * size, _MOST_BYTES), not data
        if data:
            context.options.heard()
        is_plain = encoding == "utf-8" and data.isascii() and b"\r" not in data
        if not is_plain or decoder.getstate() != (b"", 0):
            text = decoder.decode(data, final=is_at_end)
            data = text.replace("\ufeff", "").encode(errors="replace")  # joined exports repeat it
        data += b"\n" * (is_at_end and bool(rest or data) and not data.endswith(b"\n"))
        if end := data.rfind(b"\n") + 1:
            whole, rest = rest + memoryview(data)[:end], b""
            n_lines = int(np.count_nonzero(np.frombuffer(whole, np.uint8) == ord("\n")))
            yield Batch(number, n_lines, whole)
            number += n_lines
        rest = (rest + data[end:])[: 4 * MAX_LINE + 4]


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
) -> Dialect | None:
    for line in (line for line in lines if len(line.text) > MAX_LINE):
        raise TableError(f"line {line.number}: {TOO_LONG}")
    comments = layout.comment_lines(lines)
    texts = [line.text for line in lines if line.text.strip() and line.number not in comments]
    if texts and _JSON_DOCUMENT.match(texts[0]):
        raise TableError("this is one JSON document; write an object a line, with jq -c '.[]'")
    if texts and all(map(_LINE_PROTOCOL.match, texts[:3])):
        raise TableError("this is InfluxDB line protocol; have Telegraf write JSON, or export CSV")
    # A feed may be joined in the middle of a line, and a broker's greeting shows no columns.
    is_json = not separator and any(map(_JSON_START.match, texts[:3]))
    if is_json and (values := [cell for text in texts for cell in _json(text).values()]):
        return Dialect("", JSON) if any(map(cells.is_number, values)) or not more_may_come else None
    ends = texts if len(texts) < 40 else texts[:10] + texts[-30:]
    separator = separator or layout.find_separator(ends) or layout.find_separator(texts) or ""
    return layout.find_layout(lines, separator, options, more_may_come) if separator else None


def _is_legend(found: Dialect, window: list[Line], lines: list[Line]) -> bool:
    """Whether the supposed rows only describe the columns of a far wider table below them."""
    if found.format == JSON or cells.is_value(window[-1].text.split(found.separator)[0]):
        return False
    widths = [line.text.count(found.separator) for line in lines[window[-1].number :]]
    return 2 * sum(width > 10 * found.width for width in widths[-10:]) > len(widths[-10:])


def _read_ahead(chunks: Iterator[Chunk], dialect: Dialect, context: Context) -> Iterator[Chunk]:
    """Once its roles are known, a file's next chunk is split while one is being converted."""
    for chunk in chunks:
        yield chunk
        if dialect.text_columns and dialect.separator and not context.ledger.live:
            break
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, chunks, None)
        while ready := coming.result():
            coming = thread.submit(next, chunks, None)
            yield ready


def _delimited(batches: Iterable[Batch], dialect: Dialect, context: Context) -> Iterator[Chunk]:
    held: list[Line] = []
    for batch in batches:
        if dialect.text_columns and not held and (parsed := _parsed(batch, dialect)):
            yield parsed
            continue
        lines = list(layout.whole_rows(batch.lines(), dialect.separator, held))
        if context.ledger.live:  # a stray quote must not make a feed wait for one that closes it
            lines, held = lines + held, []
        yield _line_by_line(lines, dialect)
    if held:
        yield _line_by_line(held, dialect)


def _parsed(batch: Batch, dialect: Dialect) -> Chunk | None:
    """The chunk, if it is worth a call to polars and each of its lines is simply a row."""
    data, separator, half = batch.data, dialect.separator, MAX_LINE // 2
    if batch.n_lines <= FEW or separator == SPACES or not separator.isascii():
        return None
    may_be_long = any(data.find(b"\n", at, at + half) < 0 for at in range(0, len(data), half))
    is_padded = re.search(rb"\d +[\n%s]" % re.escape(separator).encode(), data[:2000])
    if not (may_be_long or is_padded or (b'"' in data and f'{separator} "'.encode() in data)):
        with suppress(ValueError, pl.exceptions.PolarsError):
            return Parsed(*batch, dialect)
    return None


def _line_by_line(lines: Iterable[Line], dialect: Dialect) -> Chunk:
    separator, width = dialect.separator, len(dialect.names)
    rows, faults, least = {}, [], layout.n_required(dialect.names)
    for number, text in lines:
        if number < dialect.first_line or not text.strip(" " if separator == "\t" else None):
            continue
        if len(text) > MAX_LINE:
            faults.append((number, TOO_LONG))
            continue
        row, is_open = layout.split(text, separator, width), layout.has_open_quote(text, separator)
        fits = least <= len(row) and not "".join(row[width:]).strip() and not is_open
        if (separator == SPACES or not fits) and COMMENT_MARK.match(text):
            faults.append((number, COMMENT))
        elif fits or not "".join(row).strip():
            rows[number] = row + [""] * (width - len(row))
        else:
            why = "a quote is not closed" if is_open else f"it has {len(row)} of {width} cells"
            faults.append((number, why))
    return Chunk(rows, faults)


def _messages(batches: Iterable[Batch], dialect: Dialect, context: Context) -> Iterator[Chunk]:
    """One JSON value a line. Nested keys are joined by dots."""
    keys: dict[str, None] = {}
    most, has_come_round = float("inf"), False
    for batch in batches:
        rows, faults, live = {}, [], context.ledger.live
        for number, text in (line for line in batch.lines() if line.text.strip()):
            if len(text) > MAX_LINE or not (fields := _json(text)):
                why = TOO_LONG if len(text) > MAX_LINE else "it is not a message with values"
                faults.append((number, COMMENT if COMMENT_MARK.match(text) else why))
                continue
            new = [key for key in fields if key not in keys]
            if live and has_come_round and len(new) == len(fields):
                faults.append((number, "it has none of the table's keys"))
                continue
            rows[number], has_come_round = fields, has_come_round or not new
            for key in new:
                if len(keys) < most:
                    keys[key] = None
                    dialect.names.append(cells.tidy(key))
                elif most:
                    most = 0
                    context.options.warn(
                        f"line {number}: {cells.quoted(key)} and all later new keys are left "
                        f"out, since a pipe may add only {_MOST_LATE_KEYS}"
                    )
            cells.check_width(len(keys))
        most = min(most, len(keys) + _MOST_LATE_KEYS) if live else most
        yield Chunk({n: [row.get(key, "") for key in keys] for n, row in rows.items()}, faults)


def _json(text: str) -> dict[str, str]:
    try:
        value = _DECODER.decode(re.sub(r", ?}$", "}", text.rstrip(", ")))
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
            text = "" if item is None else str(item)
            yield f"{prefix}{key}", text.encode(errors="replace").decode()  # JSON allows surrogates
