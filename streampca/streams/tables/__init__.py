"""Tables as plants export them, read as blocks of floats in bounded memory.

A table passes through these stages, and `Guesses` holds what each of them decided:

    formats    bytes to cells: archives, text in its `dialect`, workbooks, Parquet
    intake     cells to typed columns
    shape      wide, a row a reading, or several assets, as a `survey` of the rows shows
    selection  columns or tags to the sensors that were asked for; `codes` become missing
    timing     time order, daylight saving, the pivot, the grid, gaps
    table      blocks of rows
"""

import os
import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from io import BufferedReader
from typing import Any

from streampca.streams.tables import cells, formats
from streampca.streams.tables.blocks import Block
from streampca.streams.tables.formats.source import Source
from streampca.streams.tables.guesses import Bookmark, Guesses
from streampca.streams.tables.ledger import Skipping
from streampca.streams.tables.options import Options
from streampca.streams.tables.spool import Spool
from streampca.streams.tables.table import Table
from streampca.streams.tables.text import READ_BYTES, TableError

__all__ = [
    "Block",
    "Bookmark",
    "Guesses",
    "Options",
    "Skipping",
    "Table",
    "TableError",
    "open_table",
]

FilePath = str | os.PathLike[str]


@contextmanager
def open_table(path: FilePath | Sequence[FilePath], **options: Any) -> Iterator[Table]:
    """Open a table, or several as one. Iterating over it gives `Block`s.

    Args:
        path: A file, a list of files, or "-" for standard input.
        **options: The fields of `Options`.

    Raises:
        TableError: The table cannot be read, or can be read in two ways.
    """
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    files = [os.fspath(each) for each in paths]
    if not files or ("-" in files and len(files) > 1):
        raise ValueError("give one or more files, or - alone for standard input")
    name = cells.listed([_name(file) for file in files], 2)
    settings = Options(**options)
    with closing(Spool()) as spool, closing(_sources(files, settings)) as sources:
        yield Table(name, sources, settings, spool)


def _name(file: str) -> str:
    return "standard input" if file == "-" else cells.printable(file)


def _sources(files: list[str], options: Options) -> Generator[Source, None, None]:
    for file in files:
        is_stdin = file == "-"
        target = sys.stdin.fileno() if is_stdin else file
        with open(target, "rb", buffering=READ_BYTES, closefd=not is_stdin) as stream:
            assert isinstance(stream, BufferedReader)
            is_file = len(files) > 1 or formats.is_regular(stream)
            try:
                yield from formats.sources(_name(file), stream, is_file, options)
            except TableError as error:
                raise error.of(_name(file)) from None
