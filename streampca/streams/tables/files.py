"""From files to sources of cells: archives, Parquet, NumPy's arrays, workbooks and text."""

import bz2
import datetime
import gzip
import io
import lzma
import os
import re
import shutil
import stat
import sys
import tarfile
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np
import polars as pl
from numpy.lib import format as npy

from streampca.core.errors import needs
from streampca.streams.tables import cells, names
from streampca.streams.tables.cells import TableError
from streampca.streams.tables.context import Context
from streampca.streams.tables.guesses import ARRAY, Dialect
from streampca.streams.tables.text import HEAD_ROWS, READ_BYTES, Chunk, Frame, Source, text_source

_DAMAGE = (
    *(EOFError, OSError, lzma.LZMAError, BadZipFile, zlib.error, tarfile.TarError),
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException),
)
_PACKERS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY": bz2, rb"\xfd7zXZ": lzma}
_ZIP, _OLD_WORKBOOK, _PARQUET, _ARRAY = b"PK\3\4", b"\xd0\xcf\x11\xe0", b"PAR1\x15", b"\x93NUMPY"
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_BOOKKEEPING = re.compile(r"\.\w|__MACOSX|_SUCCESS|_\w*metadata|_delta_log|_temporary")
_MOST_LAYERS = 3  # an archive can be made to hold itself
_CELLS_AT_ONCE = 2**19
_HALF_MILLISECOND = datetime.timedelta(microseconds=500)


def file_name(file: str) -> str:
    return "standard input" if file == "-" else cells.printable(file)


@contextmanager
def naming(file: str) -> Iterator[None]:
    """Start a table's errors with its name, unless they have one."""
    try:
        yield
    except TableError as error:
        if not error.file:
            error.file, error.args = file, (f"{file}: {error}",)
        raise
    except _DAMAGE as error:
        if getattr(error, "errno", None):  # the system's error, and not an unpacker's
            raise
        why = cells.tidy(str(error))[:200]
        damage = TableError(f"{file}: the file or workbook is damaged or cut short ({why})")
        damage.file = file
        raise damage from None


def sources(files: list[str], context: Context) -> Generator[Source, None, None]:
    """The tables in some files or folders. Read each to its end before asking for the next."""
    for file in files:
        with naming(name := file_name(file)):
            if os.path.isdir(file):
                paths = sorted(filter(Path.is_file, Path(file).rglob("*")))
                opened = ((path.relative_to(file).as_posix(), io.FileIO(path)) for path in paths)
                yield from _members(name, opened, context, -1)
                continue
            target = sys.stdin.fileno() if file == "-" else file
            with open(target, "rb", buffering=READ_BYTES, closefd=file != "-") as stream:
                is_pipe = len(files) == 1 and not _is_regular(stream)
                context.ledger.live = is_pipe and context.options.row_by_row
                yield from _tables(name, stream, context, 0)


def _is_regular(stream: Any) -> bool:
    """Whether a stream is a file. `seekable` cannot tell: on Windows a pipe claims to be."""
    try:
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except OSError:
        return False


def _tables(name: str, stream: Any, context: Context, depth: int) -> Iterator[Source]:
    start = stream.peek(READ_BYTES)
    if depth > _MOST_LAYERS:
        raise TableError(f"it is packed more than {_MOST_LAYERS} times")
    if start.startswith((b"%PDF", b"\x89PNG", b"\xff\xd8\xff")):
        raise TableError("this is a picture or a document, not a table")
    packer = next((module for magic, module in _PACKERS.items() if re.match(magic, start)), None)
    is_tar = start[257:262] == b"ustar"
    if not (packer or is_tar or start.startswith((_ZIP, _OLD_WORKBOOK, _PARQUET, _ARRAY))):
        yield text_source(name, stream, context)
        return
    context.ledger.live = False
    with ExitStack() as stack:
        if not packer and (depth or not _is_regular(stream)):  # these are not read from the start
            shutil.copyfileobj(stream, stream := stack.enter_context(tempfile.TemporaryFile()))
            stream.seek(0)
        if packer:
            unpacked = stack.enter_context(io.BufferedReader(packer.open(stream), READ_BYTES))
            yield from _tables(name, unpacked, context, depth + 1)
        elif start.startswith((_PARQUET, _ARRAY)):
            yield (_parquet if start.startswith(_PARQUET) else _array)(name, stream)
        elif is_tar:
            tar = stack.enter_context(tarfile.open(fileobj=stream))
            files = sorted(filter(tarfile.TarInfo.isfile, tar), key=lambda member: member.name)
            yield from _members(name, ((m.name, tar.extractfile(m)) for m in files), context, depth)
        elif start.startswith(_ZIP) and not _WORKBOOK_MEMBERS & {*ZipFile(stream).namelist()}:
            if any(member.flag_bits & 1 for member in ZipFile(stream).infolist()):
                raise TableError("the archive has a password; unpack it first")
            archive = ZipFile(stream)
            paths = sorted(path for path in archive.namelist() if not path.endswith("/"))
            yield from _members(name, ((p, archive.open(p)) for p in paths), context, depth)
        else:
            yield from _sheets(name, stream, context)


def _members(
    name: str, members: Iterable[tuple[str, Any]], context: Context, depth: int
) -> Iterator[Source]:
    """The tables of an archive or a folder, which may also hold notes."""
    faults, n_tables = [], 0
    for member, packed in members:
        path, title = PurePosixPath(member), cells.tidy(member)
        with io.BufferedReader(packed, READ_BYTES) as stream:
            if any(map(_BOOKKEEPING.match, path.parts)):
                continue
            try:
                for source in _tables(f"{name}, {title}", stream, context, depth + 1):
                    n_tables += 1
                    yield source
            except TableError as error:
                if path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".gz"):
                    raise TableError(f"{title}: {error}") from None
                faults.append(f"{title} is not read: {error}")
    if not n_tables:
        raise TableError(faults[0] if faults else "it holds no file")
    for fault in faults:
        context.options.warn(fault)


def _parquet(name: str, file: IO[bytes]) -> Source:
    """The folders above it that are named like `site=north` stand for columns."""
    path = isinstance(file.name, str | Path) and Path(file.name).absolute()  # read in less memory
    table = pl.scan_parquet(path or file, glob=False, hive_partitioning=False)
    types, folders = table.collect_schema(), name.partition(", ")[2]
    parts = {k: unquote(v) for k, v in re.findall(r"([^/=]+)=([^/]*)/", folders) if k not in types}
    table = table.with_columns(pl.lit(value).alias(key) for key, value in parts.items())
    # pandas and Dask put an unnamed index last, where their CSV files have it first.
    order = sorted([*types, *parts], key=lambda column: not names.is_stored_index(column))
    cells.check_width(len(order))
    if not order:
        raise TableError("it is empty")
    titles = [cells.tidy(column) for column in order]
    titles[0] = "" if names.is_stored_index(titles[0]) else titles[0]

    def chunks() -> Iterator[Chunk]:
        step = max(HEAD_ROWS, 4 * _CELLS_AT_ONCE // max(len(order), 10))
        for start in range(0, table.select(pl.len()).collect().item(), step):
            rows = table.slice(start, step).collect().to_dict()
            yield Frame(start + 1, [_plain(rows[column].alias("")) for column in order])

    return Dialect(name, "Parquet", names=titles, key_names=parts), chunks()


def _plain(column: pl.Series) -> pl.Series:
    """As numbers or as text."""
    kind = column.dtype
    if kind.is_numeric():
        return column if kind.is_integer() else column.cast(pl.Float64)
    if kind == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if isinstance(kind, pl.Datetime):
        return column.dt.to_string("%Y-%m-%d %H:%M:%S%.f" + ("%z" if kind.time_zone else ""))
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError:  # a list, or bytes that are no text
        return "x" + column.hash().cast(pl.String)


def _array(name: str, stream: IO[bytes]) -> Source:
    try:
        is_old = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
        shape, by_column, kind = read_header(stream)
    except Exception as error:  # numpy's parser raises many kinds on stray bytes
        raise TableError(f"the .npy header is damaged: {error}") from None
    if len(shape) not in (1, 2) or min(shape) < 1 or kind.kind not in "biuf":
        raise TableError(f"the array must hold rows of real numbers, not {kind} of shape {shape}")
    (n_rows, width), start = (*shape, 1)[:2], stream.tell()
    cells.check_width(width)
    if stream.seek(0, io.SEEK_END) < start + n_rows * width * kind.itemsize:
        raise TableError(f"the file is too short for its array of shape {shape}")

    def chunks() -> Iterator[Chunk]:
        for first in range(0, n_rows, step := _CELLS_AT_ONCE // width):
            # A new map for each stretch, since the pages that were read count against the process.
            array = np.memmap(stream, kind, "r", start, (n_rows, width), "F" if by_column else "C")
            rows = np.array(array[first : first + step], np.float64)
            yield Frame(first + 1, pl.DataFrame(rows, orient="row").get_columns())

    return Dialect(name, ARRAY, names=[""] * width), chunks()


def _sheets(name: str, stream: IO[bytes], context: Context) -> Iterator[Source]:
    """The sheet that was asked for, or else the largest visible one and all with its columns.

    A sheet has titles and units as a text file does, and so is read as one.
    """
    warn, sheets = context.options.warn, _workbook(stream, context.options.sheet)
    texts, tables = {title: _as_text(title, rows, warn) for title, rows in sheets}, {}
    for title in sorted(texts, key=lambda title: -len(texts[title])):
        try:
            text = io.BytesIO(texts[title])
            tables[title] = text_source(f"{name}, sheet {title}", text, context, is_sheet=True)
        except TableError as error:
            if not tables:
                raise type(error)(f"sheet {title}: {error}") from None
    if not tables:
        raise TableError("the workbook has no visible sheet")
    columns = [{*dialect.names} for dialect, _ in tables.values()]
    if others := [title for title, own in zip(tables, columns, strict=True) if own != columns[0]]:
        how = cells.option("--sheet", others[0])
        warn(f"sheets with other columns are not read: {cells.listed(others)}; try {how}")
    yield from (tables[title] for title in texts if title in tables and title not in others)


def _workbook(stream: IO[bytes], wanted: str | None) -> Iterator[tuple[str, Any]]:
    """The titles and rows of the sheets."""
    with needs("python-calamine", "reading a workbook"):
        from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum
    try:
        stream.seek(0)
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
    for member in (archive := ZipFile(stream)).infolist() if is_zipfile(stream) else ():
        corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)', archive.open(member).read(4096))
        if corner and int(corner[2]) * 26 ** len(corner[1]) > member.file_size + 1e6:
            return True
    return False


def _as_text(title: str, rows: Iterable[Sequence[Any]], warn: Callable[[str], None]) -> bytes:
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
        warn(f"sheet {title}: cells far from the table are left out: {n_apart:,}")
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
