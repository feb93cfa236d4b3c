"""Parquet files, a batch of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.checks import BLOCK_CELLS
from streampca.core.extras import needs
from streampca.streams.tables import cells
from streampca.streams.tables.formats.source import HEAD_LINES, Chunk, Source
from streampca.streams.tables.guesses import Dialect
from streampca.streams.tables.text import TableError, check_width

_PANDAS_INDEX = "__index_level_0__"
_EXACT_INTEGERS = 2**53


class Parquet(Source):
    has_types = True

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        with needs("pyarrow", "reading a Parquet file"):
            import pyarrow.parquet

        self.dialect = Dialect(name, "Parquet")
        with _blaming_the_file():
            self._file = pyarrow.parquet.ParquetFile(stream, pre_buffer=False)
        names = self._file.schema_arrow.names
        check_width(len(names))
        # pandas puts its unnamed index last, where its CSV files have it first.
        self._order = sorted(range(len(names)), key=lambda c: names[c] != _PANDAS_INDEX)
        self.names = [cells.tidy(names[c].replace(_PANDAS_INDEX, "")) for c in self._order]
        if not (names and self._file.metadata.num_rows):
            raise TableError("it is empty")
        first = next(self.chunks()).columns
        self.head = list(map(list, zip(*(cells.texts(c[:HEAD_LINES]) for c in first), strict=True)))

    def chunks(self) -> Iterator[Chunk]:
        start = 1
        with _blaming_the_file():
            for batch in self._file.iter_batches(max(HEAD_LINES, BLOCK_CELLS // len(self.names))):
                columns: Any = [_cells(batch.column(c)) for c in self._order]
                yield Chunk(range(start, start + len(batch)), columns)
                start += len(batch)


@contextmanager
def _blaming_the_file() -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError) as error:
        raise TableError(f"the Parquet file cannot be read: {error}") from None


def _cells(column: Any) -> list[str] | Floats:
    from pyarrow import compute, types

    kind = column.type
    if types.is_nested(kind) or types.is_binary(kind) or types.is_large_binary(kind):
        return ["nested"] * len(column)
    if types.is_duration(kind):
        return column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
    # Serial numbers and Unix times in nanoseconds would lose digits as floats.
    is_exact = types.is_integer(kind) and (compute.max(column).as_py() or 0) < _EXACT_INTEGERS
    if is_exact or types.is_floating(kind) or types.is_decimal(kind):
        return column.cast("float64", safe=False).to_numpy(zero_copy_only=False)
    if types.is_timestamp(kind) and kind.tz:  # on Windows, pyarrow has no rules of time zones
        import polars as pl

        return pl.Series(column).dt.to_string("%Y-%m-%d %H:%M:%S%.f%z").fill_null("").to_list()
    text = column.cast("string")
    if types.is_timestamp(kind) or types.is_time(kind):
        text = compute.replace_substring_regex(text, r"\.0+($|[-+Z])", r"\1")
    return text.fill_null("").to_numpy(zero_copy_only=False).tolist()
