"""From files to tables: archives are unpacked, and each format is handed to its reader."""

import bz2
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
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl

from streampca.streams.tables import cells
from streampca.streams.tables.formats import typed, workbook
from streampca.streams.tables.formats.recognise import text_source
from streampca.streams.tables.formats.source import Source
from streampca.streams.tables.options import Options
from streampca.streams.tables.text import READ_BYTES, TableError

_DAMAGE = (
    *(EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, tarfile.TarError),
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException),
)
_PACKERS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY": bz2, rb"\xfd7zXZ": lzma}
_ZIP, _OLD_WORKBOOK, _PARQUET, _ARRAY = b"PK\3\4", b"\xd0\xcf\x11\xe0", b"PAR1\x15", b"\x93NUMPY"
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_BOOKKEEPING = re.compile(r"\.\w|__MACOSX|_SUCCESS|_\w*metadata|_delta_log|_temporary")
_MOST_LAYERS = 3  # an archive can be made to hold itself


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


def sources(files: list[str], options: Options) -> Generator[Source, None, None]:
    """The tables in some files or folders. Read each to its end before asking for the next."""
    for file in files:
        with naming(name := file_name(file)):
            if os.path.isdir(file):
                paths = sorted(p.relative_to(file) for p in Path(file).rglob("*"))
                opened = (
                    (p.as_posix(), io.FileIO(file / p)) for p in paths if (file / p).is_file()
                )
                yield from _members(name, opened, options, -1)
                continue
            target = sys.stdin.fileno() if file == "-" else file
            with open(target, "rb", buffering=READ_BYTES, closefd=file != "-") as stream:
                live = options.row_by_row and len(files) == 1 and not _is_regular(stream)
                yield from _tables(name, stream, live, options, 0)


def _is_regular(stream: Any) -> bool:
    """Whether a stream is a file. `seekable` cannot tell: on Windows a pipe claims to be."""
    try:
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except OSError:
        return False


def _tables(name: str, stream: Any, live: bool, options: Options, depth: int) -> Iterator[Source]:
    start, is_on_disk = stream.peek(READ_BYTES), not depth and _is_regular(stream)
    if depth > _MOST_LAYERS:
        raise TableError(f"it is packed more than {_MOST_LAYERS} times")
    if start.startswith((b"%PDF", b"\x89PNG", b"\xff\xd8\xff")):
        raise TableError("this is a picture or a document, not a table")
    with ExitStack() as stack:
        if packer := next((p for magic, p in _PACKERS.items() if re.match(magic, start)), None):
            unpacked = stack.enter_context(io.BufferedReader(packer.open(stream), READ_BYTES))
            yield from _tables(name, unpacked, False, options, depth + 1)
        elif (
            start.startswith((_ZIP, _OLD_WORKBOOK, _PARQUET, _ARRAY)) or start[257:262] == b"ustar"
        ):
            if not is_on_disk:  # these formats are not read from start to end
                shutil.copyfileobj(stream, stream := stack.enter_context(tempfile.TemporaryFile()))
                stream.seek(0)
            yield from _indexed(name, stream, start, options, depth)
        else:
            yield text_source(name, stream, live, options)


def _indexed(name: str, file: Any, start: bytes, options: Options, depth: int) -> Iterator[Source]:
    if start.startswith(_PARQUET):
        yield typed.parquet_source(name, file, name.partition(", ")[2])
    elif start.startswith(_ARRAY):
        yield typed.array_source(name, file)
    elif not start.startswith((_ZIP, _OLD_WORKBOOK)):
        with tarfile.open(fileobj=file) as tar:
            entries = sorted((m.name, n) for n, m in enumerate(tar) if m.isfile())
            opened = ((path, tar.extractfile(tar.getmembers()[n])) for path, n in entries)
            yield from _members(name, opened, options, depth)
    elif start.startswith(_ZIP) and not _WORKBOOK_MEMBERS & set(
        paths := (archive := zipfile.ZipFile(file)).namelist()
    ):
        if any(member.flag_bits & 1 for member in archive.infolist()):
            raise TableError("the archive has a password; unpack it first")
        opened = ((path, archive.open(path)) for path in sorted(paths) if not path.endswith("/"))
        yield from _members(name, opened, options, depth)
    else:
        file.seek(0)
        yield from workbook.sheets(name, file, options)


def _members(
    name: str, members: Iterable[tuple[str, Any]], options: Options, depth: int
) -> Iterator[Source]:
    """The tables of an archive or a folder, which may also hold notes."""
    faults, n_tables = [], 0
    for member, packed in members:
        path, title = PurePosixPath(member), cells.tidy(member)
        with io.BufferedReader(packed, READ_BYTES) as stream:
            if any(map(_BOOKKEEPING.match, path.parts)):
                continue
            try:
                for source in _tables(f"{name}, {title}", stream, False, options, depth + 1):
                    n_tables += 1
                    yield source
            except TableError as error:
                if path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".gz"):
                    raise TableError(f"{title}: {error}") from None
                faults.append(f"{title} is not read: {error}")
    if not n_tables:
        raise TableError(faults[0] if faults else "it holds no file")
    for fault in faults:
        options.warn(fault)
