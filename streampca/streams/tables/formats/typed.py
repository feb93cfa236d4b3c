"""Formats whose columns have types: Parquet and NumPy's `.npy`."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import numpy as np
import polars as pl
from numpy.lib import format as npy

from streampca.streams.tables import cells, names
from streampca.streams.tables.formats.source import HEAD_ROWS, Chunk, Source
from streampca.streams.tables.guesses import Dialect
from streampca.streams.tables.text import TableError, check_width

ARRAY, PARQUET = "NumPy array", "Parquet"
_CELLS_AT_ONCE = 2**19


def parquet_source(name: str, file: IO[bytes], folders: str) -> Source:
    """`folders` lead to the file. Those named like `site=north` stand for columns."""
    path = isinstance(file.name, str | Path) and Path(file.name).absolute()  # read in less memory
    table = pl.scan_parquet(path or file, glob=False, hive_partitioning=False)
    types = table.collect_schema()
    parts = {k: unquote(v) for k, v in re.findall(r"([^/=]+)=([^/]*)/", folders) if k not in types}
    table = table.with_columns(pl.lit(value).alias(key) for key, value in parts.items())
    # pandas and Dask put an unnamed index last, where their CSV files have it first.
    order = sorted([*types, *parts], key=lambda column: not names.is_stored_index(column))
    check_width(len(order))
    if not order:
        raise TableError("it is empty")
    titles = [cells.tidy(column) for column in order]
    titles[0] = "" if names.is_stored_index(titles[0]) else titles[0]

    def chunks() -> Iterator[Chunk]:
        step = max(HEAD_ROWS, 4 * _CELLS_AT_ONCE // max(len(order), 10))
        for start in range(0, table.select(pl.len()).collect().item(), step):
            rows = table.slice(start, step).collect().to_dict()
            plain = {str(c): _plain(rows[name].alias("")) for c, name in enumerate(order)}
            yield Chunk(start + 1 + np.arange(len(plain["0"])), pl.DataFrame(plain))

    return Source(Dialect(name, PARQUET), titles, chunks(), is_text=False, words=parts)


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


def array_source(name: str, stream: IO[bytes]) -> Source:
    try:
        is_old = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
        shape, by_column, kind = read_header(stream)
    except Exception as error:  # numpy's parser raises many kinds on stray bytes
        raise TableError(f"the .npy header is damaged: {error}") from None
    if len(shape) not in (1, 2) or min(shape) < 1 or kind.kind not in "biuf":
        raise TableError(f"the array must hold rows of real numbers, not {kind} of shape {shape}")
    (n_rows, width), start = (*shape, 1)[:2], stream.tell()
    check_width(width)
    if stream.seek(0, io.SEEK_END) < start + n_rows * width * kind.itemsize:
        raise TableError(f"the file is too short for its array of shape {shape}")

    def chunks() -> Iterator[Chunk]:
        for first in range(0, n_rows, step := _CELLS_AT_ONCE // width):
            # A new map for each stretch, since the pages that were read count against the process.
            array = np.memmap(stream, kind, "r", start, (n_rows, width), "F" if by_column else "C")
            rows = pl.DataFrame(np.array(array[first : first + step], np.float64), orient="row")
            yield Chunk(first + 1 + np.arange(len(rows)), rows)

    return Source(Dialect(name, ARRAY), [""] * width, chunks(), is_text=False)
