"""The sheets of a workbook. They have titles and units as text files do, and so go the same way."""

import datetime
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import IO, Any

from streampca.core.extras import needs
from streampca.streams.tables import cells
from streampca.streams.tables.formats.recognise import text_source
from streampca.streams.tables.formats.source import Source
from streampca.streams.tables.options import Options
from streampca.streams.tables.text import TableError

_HALF_MILLISECOND = datetime.timedelta(microseconds=500)


def sheets(name: str, stream: IO[bytes], options: Options) -> Iterator[Source]:
    """The sheet that was asked for, or else the largest visible one and all with its columns."""
    texts = {title: _as_text(title, rows, options) for title, rows in _read(stream, options.sheet)}
    tables, reading = {}, replace(options, encoding="utf-8")
    for title in sorted(texts, key=lambda title: -len(texts[title])):
        try:
            text: Any = io.BufferedReader(io.BytesIO(texts[title]))
            tables[title] = text_source(f"{name}, sheet {title}", text, False, reading, "\t")
        except TableError as error:
            if not tables:
                raise type(error)(f"sheet {title}: {error}") from None
    if not tables:
        raise TableError("the workbook has no visible sheet")
    names = set(next(iter(tables.values())).names)
    if others := [title for title, source in tables.items() if set(source.names) != names]:
        how = cells.option("--sheet", others[0])
        options.warn(f"sheets with other columns are not read: {cells.listed(others)}; try {how}")
    for source in (tables[title] for title in texts if title in tables and title not in others):
        source.dialect = replace(source.dialect, format="workbook", encoding="", separator="")
        yield source


def _read(stream: IO[bytes], wanted: str | None) -> Iterator[tuple[str, Iterable[Sequence[Any]]]]:
    with needs("python-calamine", "reading a workbook"):
        from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum
    try:
        book = CalamineWorkbook.from_filelike(stream)
        titles = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if wanted:
            titles = [t for t in book.sheet_names if cells.folded(t) == cells.folded(wanted)]
        if wanted and not titles:
            there = cells.listed([cells.tidy(title) for title in book.sheet_names], 8)
            raise TableError(f"there is no sheet {cells.quoted(wanted)}; there are {there}")
        if _is_mostly_void(stream):  # calamine is far quicker, but holds each empty cell
            with needs("openpyxl", "reading a workbook with cells far from its table"):
                from openpyxl import load_workbook
            for sheet in load_workbook(stream, read_only=True, data_only=True):
                sheet.reset_dimensions()
                yield from [(cells.tidy(sheet.title), sheet.values)] * (sheet.title in titles)
            return
        for title in titles:
            # Empty rows above the table count, so that line numbers are those on the screen.
            sheet = book.get_sheet_by_name(title, load_merged_cells=False)
            yield cells.tidy(title), sheet.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise TableError(f"the workbook cannot be read: {error}") from None


def _is_mostly_void(stream: IO[bytes]) -> bool:
    """Whether a sheet of an .xlsx file spans a million cells more than it has bytes."""
    archive = zipfile.ZipFile(stream) if zipfile.is_zipfile(stream) else None
    return archive is not None and any(
        int(corner[2]) * 26 ** len(corner[1]) > member.file_size + 1e6
        for member in archive.infolist()
        if (
            corner := re.search(
                rb'<dimension ref="\w+:([A-Z]+)(\d+)', archive.open(member).read(4096)
            )
        )
    )


def _as_text(title: str, rows: Iterable[Sequence[Any]], options: Options) -> bytes:
    filled = {
        number: {column: _spelt(v) for column, v in enumerate(row) if v is not None and v != ""}
        for number, row in enumerate(rows)
        if row
    }
    counts = Counter(column for row in filled.values() for column in row)
    width = max((column for column, n in counts.items() if n > 1), default=0) + 1
    while width in counts:
        width += 1
    if n_apart := sum(n for column, n in counts.items() if column >= width):
        options.warn(f"sheet {title}: cells far from the table are left out: {n_apart:,}")
    lines = [""] * (max(filled, default=0) + 1)
    for number, row in filled.items():
        if min(row, default=0) < width:
            lines[number] = "\t".join(row.get(column, "") for column in range(width))
    return "\n".join(lines).rstrip("\n").encode(errors="replace")


def _spelt(value: Any) -> str:
    if isinstance(value, float):
        return cells.unmistakable(repr(value).removesuffix(".0"))
    if isinstance(value, datetime.datetime):  # stored as a fraction of a day, and so a little off
        rounded = value + _HALF_MILLISECOND
        return rounded.isoformat(" ", "milliseconds" if rounded.microsecond > 999 else "seconds")
    if isinstance(value, datetime.date):  # the library gives midnight as a date
        return f"{value.isoformat()} 00:00:00"
    text = " ".join(str(value).split())
    return '"' + text.replace('"', '""') + '"' if '"' in text else text
