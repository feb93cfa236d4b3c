"""The sheets of a workbook. They have titles and units as text files do, and so go the same way."""

import datetime
import io
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

from streampca.core.extras import needs
from streampca.streams.tables import cells
from streampca.streams.tables.formats.recognise import text_source
from streampca.streams.tables.formats.source import Source
from streampca.streams.tables.options import Options
from streampca.streams.tables.text import READ_BYTES, Lines, TableError

_HALF_MILLISECOND = datetime.timedelta(microseconds=500)


def sheets(name: str, stream: IO[bytes], options: Options) -> Iterator[Source]:
    """The sheet that was asked for, or else the largest table and all with the same columns."""
    with ExitStack() as stack:
        tables: dict[str, tuple[int, Source]] = {}
        errors = []
        for title, rows in _read(stream, options.sheet):
            file = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            size = file.write(
                "".join("\t".join(map(_spelt, row)) + "\n" for row in rows).encode(errors="replace")
            )
            file.seek(0)
            lines = Lines(io.BufferedReader(file, READ_BYTES), "utf-8", is_file=True)
            try:
                tables[title] = size, text_source(f"{name}, sheet {title}", lines, options, "\t")
            except TableError as error:
                errors.append((size, f"sheet {title}: {error}"))
        sizes = [size for size, _ in tables.values()]
        if errors and max(errors)[0] >= max(sizes, default=0):
            raise TableError(max(errors)[1])
        if not tables:
            raise TableError("the workbook has no sheet")
        names = set(list(tables.values())[sizes.index(max(sizes))][1].names)
        if others := [title for title, (_, source) in tables.items() if set(source.names) != names]:
            options.warn(
                f"sheets with other columns are not read: {cells.listed(others)}; "
                "--sheet chooses one"
            )
        for title, (_, source) in tables.items():
            if title not in others:
                source.dialect.format = "workbook"
                source.dialect.encoding = source.dialect.separator = ""
                yield source


def _read(stream: IO[bytes], sheet: str | None) -> Iterator[tuple[str, list[list[Any]]]]:
    with needs("python-calamine", "reading a workbook"):
        from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(stream)
        titles = [t for t in book.sheet_names if cells.folded(sheet or t) == cells.folded(t)]
        if sheet and not titles:
            there = cells.listed([cells.tidy(title) for title in book.sheet_names], 8)
            raise TableError(f"there is no sheet {cells.quoted(sheet)}; there are {there}")
        for title in titles:
            # Empty rows above the table count, so that line numbers are those on the screen.
            yield (
                cells.tidy(title),
                book.get_sheet_by_name(title, load_merged_cells=False).to_python(
                    skip_empty_area=False
                ),
            )
    except CalamineError as error:
        raise TableError(f"the workbook cannot be read: {error}") from None


def _spelt(value: Any) -> str:
    if isinstance(value, float):
        return cells.spelt_float(value)
    if isinstance(value, datetime.datetime):  # stored as a fraction of a day, and so a little off
        rounded = value + _HALF_MILLISECOND
        return rounded.isoformat(" ", "milliseconds" if rounded.microsecond > 999 else "seconds")
    if isinstance(value, datetime.date):  # the library gives midnight as a date
        return f"{value.isoformat()} 00:00:00"
    text = " ".join(str(value).split())
    return '"' + text.replace('"', '""') + '"' if '"' in text else text
