"""The whole lines of a text file or pipe, as many at a time as have arrived."""

import codecs
import io
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import chardet
import numpy as np

MAX_LINE = 1_000_000
MAX_COLUMNS = 10_000
READ_BYTES = 2**16
TOO_LONG = f"it passes the limit of {MAX_LINE:,} characters"
_MOST_BYTES = 2**22  # in a batch
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


class TableError(ValueError):
    """A table cannot be read, or can be read in two ways."""

    file = ""  # the one that the message names


class Line(NamedTuple):
    number: int
    text: str


class Batch(NamedTuple):
    """Consecutive lines in UTF-8, each with its end. The first has the number `first`."""

    first: int
    n_lines: int
    data: bytes

    def lines(self) -> Iterator[Line]:
        return map(Line, count(self.first), self.data.decode(errors="replace").split("\n")[:-1])


def text_encoding(stream: io.BufferedReader, given: str | None) -> str:
    head = stream.peek(READ_BYTES)
    found = given or chardet.detect(head, include_encodings=_ENCODINGS)["encoding"]
    encoding = "utf-8" if found in (None, "ascii") else found  # only the start was seen
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise TableError(f"there is no text encoding called {given!r}") from None
    return encoding


def batches(
    stream: io.BufferedReader, encoding: str, live: bool, heard: Callable[[], None]
) -> Iterator[Batch]:
    """A line that passes `MAX_LINE` may be cut short, but never to less than that."""
    # A text stream cannot say whether more lines have arrived, so its decoder is used bare.
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder(encoding)("replace"), translate=True
    )
    number, rest, size, is_at_end = 1, b"", READ_BYTES, False
    while not is_at_end:
        data = stream.read1(size) if live else stream.read(size)
        size, is_at_end = min(4 * size, _MOST_BYTES), not data
        if data:
            heard()
        is_plain = encoding == "utf-8" and data.isascii() and b"\r" not in data
        if not is_plain or decoder.getstate() != (b"", 0):
            text = decoder.decode(data, final=is_at_end)
            data = text.replace("\ufeff", "").encode(errors="replace")  # joined exports repeat it
        data += b"\n" * (is_at_end and bool(rest or data) and not data.endswith(b"\n"))
        if end := data.rfind(b"\n") + 1:
            whole, rest = rest + memoryview(data)[:end], b""
            n_lines = int(np.count_nonzero(np.frombuffer(whole, np.uint8) == ord("\n")))
            yield Batch(number, n_lines, whole)
            number += n_lines
        rest = (rest + data[end:])[: 4 * MAX_LINE + 4]


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise TableError(f"there are {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}")
