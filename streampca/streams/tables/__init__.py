"""Tables as plants export them, read as blocks of floats in bounded memory.

A table passes through these stages, and `Guesses` holds what each of them decided:

    formats    bytes to cells: archives, text in its `dialect`, workbooks, Parquet
    converter  cells to typed columns, by their `roles`
    shape      wide, a row a reading, or several assets, as a `survey` of the rows shows
    sensors    columns or tags to the sensors that were asked for; `codes` become missing
    timing     time order, daylight saving, the pivot, the grid, wrong clocks, gaps
    table      blocks of rows
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import repeat
from typing import Any

import polars as pl

from streampca.streams.tables import cells, formats
from streampca.streams.tables.blocks import Block, joined_blocks
from streampca.streams.tables.columns import Finder, column_names
from streampca.streams.tables.formats.recognise import HeaderOnly
from streampca.streams.tables.guesses import Bookmark, Guesses, LastRow, Timing, with_landmarks
from streampca.streams.tables.ledger import COMMENT, Skipping
from streampca.streams.tables.options import Options
from streampca.streams.tables.rows import groups
from streampca.streams.tables.spool import Spool
from streampca.streams.tables.table import Table
from streampca.streams.tables.text import TableError
from streampca.streams.tables.timing.cadence import GAP_STEPS
from streampca.streams.tables.timing.dates import ASK as ASK_DATE_ORDER
from streampca.streams.tables.timing.dates import guess_times, read_times, redating
from streampca.streams.tables.timing.durations import duration, spelt_duration
from streampca.streams.tables.timing.sequence import SEEN
from streampca.streams.tables.timing.stamps import DAY, EPOCH, is_numeric_date, spelt_time

__all__ = ["Block", "Bookmark", "Guesses", "LastRow", "Options", "Skipping", "Table", "TableError"]
__all__ += ["Finder", "Timing", "cells", "column_names", "groups", "joined_blocks", "open_table"]
__all__ += ["ASK_DATE_ORDER", "DAY", "EPOCH", "GAP_STEPS", "SEEN", "duration", "guess_times"]
__all__ += ["is_numeric_date", "read_cells", "read_times", "redating", "spelt_duration"]
__all__ += ["spelt_time", "with_landmarks"]

FilePath = str | os.PathLike[str]


@contextmanager
def open_table(path: FilePath | Sequence[FilePath], **options: Any) -> Iterator[Table]:
    """Open a table, or several as one. Iterating over it gives `Block`s.

    Args:
        path: A file, a folder, a list of those, or "-" for standard input.
        **options: The fields of `Options`.

    Raises:
        TableError: The table cannot be read, or can be read in two ways.
    """
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    files = [os.fspath(each) for each in paths]
    if not files or ("-" in files and len(files) > 1):
        raise ValueError("give one or more files, or - alone for standard input")
    name, settings = cells.listed(list(map(formats.file_name, files)), 2), Options(**options)
    with closing(Spool()) as spool, closing(formats.sources(files, settings)) as sources:
        yield Table(name, sources, settings, spool)


@contextmanager
def read_cells(path: FilePath, **options: Any) -> Iterator[list[tuple[list[str], int, list[str]]]]:
    """The rows of a small table as text, each after the columns' names and its line."""
    with formats.naming(formats.file_name(file := os.fspath(path))):
        rows: list[tuple[list[str], int, list[str]]] = []
        with suppress(HeaderOnly):
            for source in formats.sources([file], Options(row_by_row=False, **options)):
                for lines, frame, faults in source.chunks:
                    for line, fault in (each for each in faults if each[1] != COMMENT):
                        raise TableError(f"line {line}: {fault}")
                    texts = map(list, frame.cast(pl.String).fill_null("").rows())
                    rows += zip(repeat(source.names), lines.tolist(), texts)
        yield [r for r in rows if "".join(r[2]).strip() and r[2] != r[0] and r[2][0][:2] != "# "]
