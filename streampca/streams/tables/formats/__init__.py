"""From bytes to tables: archives are unpacked, and each format is handed to its reader."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

from streampca.streams.tables import cells
from streampca.streams.tables.formats import npy, workbook
from streampca.streams.tables.formats.parquet import Parquet
from streampca.streams.tables.formats.recognise import text_source
from streampca.streams.tables.formats.source import Source
from streampca.streams.tables.options import Options
from streampca.streams.tables.text import READ_BYTES, Lines, TableError

# What unpacking raises on a damaged file, wherever the rows are being read.
DAMAGE = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh91AY": bz2, b"\xfd7zXZ": lzma}
_ZIP, _OLD_WORKBOOK, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1\x15"
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_PICTURES = (b"%PDF", b"\x89PNG", b"\xff\xd8\xff")
_MOST_LAYERS = 3  # an archive can be made to hold itself


def is_regular(stream: io.BufferedReader) -> bool:
    """Whether a stream is a file. `seekable` cannot tell: on Windows a pipe claims to be."""
    try:
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except OSError:
        return False


def sources(
    name: str, stream: io.BufferedReader, is_file: bool, options: Options, depth: int = 0
) -> Iterator[Source]:
    """The tables in a stream. Read each to its end before asking for the next."""
    start = stream.peek(READ_BYTES)
    if depth > _MOST_LAYERS:
        raise TableError(f"it is packed more than {_MOST_LAYERS} times")
    if start.startswith(_PICTURES):
        raise TableError("this is a picture or a document, not a table")
    if packer := next((p for magic, p in _COMPRESSIONS.items() if start.startswith(magic)), None):
        with io.BufferedReader(packer.open(stream), READ_BYTES) as unpacked:
            yield from sources(name, unpacked, True, options, depth + 1)
    elif start.startswith(npy.MAGIC):
        yield npy.Array(name, stream, is_file and not depth, is_file)
    elif start.startswith((_ZIP, _OLD_WORKBOOK, _PARQUET)):
        with _on_disk(stream, is_file and not depth) as file:
            if start.startswith(_PARQUET):
                yield Parquet(name, file)
            elif start.startswith(_ZIP) and not _is_workbook(file):
                yield from _members(name, file, options, depth)
            else:
                file.seek(0)
                yield from workbook.sheets(name, file, options)
    else:
        yield text_source(name, Lines(stream, options.encoding, is_file, options.heard), options)


@contextmanager
def _on_disk(stream: io.BufferedReader, is_already: bool) -> Iterator[Any]:
    """These formats have their index at the end."""
    if is_already:
        yield stream
        return
    with tempfile.TemporaryFile() as file:
        shutil.copyfileobj(stream, file)
        file.seek(0)
        yield file


def _is_workbook(file: Any) -> bool:
    try:
        return bool(_WORKBOOK_MEMBERS & set(zipfile.ZipFile(file).namelist()))
    except zipfile.BadZipFile:
        raise TableError("this workbook or archive is damaged or cut short") from None


def _members(name: str, file: Any, options: Options, depth: int) -> Iterator[Source]:
    archive, faults, n_tables = zipfile.ZipFile(file), [], 0
    for member in sorted(archive.infolist(), key=lambda member: member.filename):
        path, title = PurePosixPath(member.filename), cells.tidy(member.filename)
        if member.is_dir() or path.name.startswith(".") or "__MACOSX" in path.parts:
            continue
        try:
            packed: Any = archive.open(member)
            stream = io.BufferedReader(packed, READ_BYTES)
            for source in sources(f"{name}, {title}", stream, True, options, depth + 1):
                n_tables += 1
                yield source
        except (TableError, RuntimeError) as error:  # the latter for a password or an odd method
            if path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".gz"):
                raise TableError(f"{title}: {error}") from None
            faults.append(f"{title} is not read: {error}")
    if not n_tables:
        raise TableError(faults[0] if faults else "the archive is empty")
    for fault in faults:
        options.warn(fault)
