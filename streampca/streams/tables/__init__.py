"""Tables as plants export them, read as blocks of floats in constant memory."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import BufferedReader

from streampca.streams.tables import npy
from streampca.streams.tables.base import Block, Table
from streampca.streams.tables.columns import Choice
from streampca.streams.tables.rows import TextTable
from streampca.streams.tables.sources import open_source
from streampca.streams.tables.text import Lines, TableError

__all__ = ["Block", "Table", "TableError", "open_table"]

_HEAD_BYTES = 2**16  # what is looked at to tell the encoding
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1\x15", b"%PDF", b"\x89PNG")


@contextmanager
def open_table(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] = (),
    ignore: Sequence[str] = (),
    time: str | None = None,
    label: str | None = None,
    expected: Sequence[str] | None = None,
    header: int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    row_by_row: bool = True,
    warn: Callable[[str], None] = warnings.warn,
) -> Iterator[Table]:
    """Open delimited text, JSON Lines or a `.npy` file. Iterating over it gives `Block`s.

    Args:
        path: A file, or "-" for standard input.
        columns: Use only these columns: names or wildcards.
        ignore: Leave these out.
        time: The column to carry along as text. By default it is found.
        label: The column of class labels.
        expected: A model's columns, to be delivered in this order.
        header: The line that names the columns, or 0 for none. By default it is found.
        decimal: "." or ",". By default the numbers show it.
        encoding: By default UTF-8, UTF-16 or Windows-1252, as the bytes show.
        row_by_row: Deliver each row of a pipe as it comes, rather than wait for a full block.
        warn: Is told of each line that is skipped.

    Raises:
        TableError: The table cannot be read, or can be read in two ways.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"the decimal mark must be . or , and not {decimal!r}")
    is_stdin = os.fspath(path) == "-"
    name = "standard input" if is_stdin else os.fspath(path)
    choice = Choice(columns, ignore, time, label, expected)
    file = sys.stdin.fileno() if is_stdin else name
    with open(file, "rb", buffering=_HEAD_BYTES, closefd=not is_stdin) as stream:
        assert isinstance(stream, BufferedReader)
        try:
            if stream.peek().startswith(_ARCHIVES):
                raise TableError("this is a workbook, archive or picture; save or unpack it as CSV")
            if stream.peek().startswith(npy.MAGIC):
                yield npy.ArrayTable(name, stream, choice)
            else:
                source = open_source(Lines(stream, encoding, row_by_row), header, warn)
                yield TextTable(name, source, choice, decimal, warn)
        except TableError as error:
            raise TableError(f"{name}: {error}") from None
