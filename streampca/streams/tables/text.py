"""The lines of a text file or pipe, as many at a time as have arrived."""

import codecs
import io
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import chardet

MAX_LINE = 1_000_000
MAX_COLUMNS = 10_000
READ_BYTES = 2**16
TOO_LONG = f"it passes the limit of {MAX_LINE:,} characters"
_LEAST_LINES, _MOST_LINES = 256, 1024  # in a batch
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


class TableError(ValueError):
    """A table cannot be read, or can be read in two ways."""

    file: str | None = None

    def of(self, file: str) -> "TableError":
        """The same error, naming its file once."""
        error = TableError(self if self.file else f"{file}: {self}")
        error.file = self.file or file
        return error


class HeaderOnly(TableError):
    """A table has one line, and no number in it."""


class Line(NamedTuple):
    number: int
    text: str

    @property
    def is_too_long(self) -> bool:
        return len(self.text) > MAX_LINE


class Batch(NamedTuple):
    """Consecutive lines, of which the first has the number `first`."""

    first: int
    texts: list[str]

    def lines(self) -> Iterator[Line]:
        return map(Line, range(self.first, self.first + len(self.texts)), self.texts)


class Lines:
    """Batches of lines, with a way to look ahead. A line that passes `MAX_LINE` is cut past it.

    Attributes:
        is_file: Whether all lines are there, so that reading never waits.
    """

    def __init__(
        self,
        stream: io.BufferedReader,
        encoding: str | None,
        is_file: bool,
        heard: Callable[[], None] = lambda: None,
    ) -> None:
        self.is_file, self._heard = is_file, heard
        head = stream.peek(READ_BYTES)
        found = encoding or chardet.detect(head, include_encodings=_ENCODINGS)["encoding"]
        self.encoding = "utf-8" if found in (None, "ascii") else found  # only the start was seen
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise TableError(f"there is no text encoding called {encoding!r}") from None
        self._ahead: deque[Batch] = deque()
        self._unread = self._read(stream)

    def __iter__(self) -> Iterator[Batch]:
        while self._ahead:
            yield self._ahead.popleft()
        yield from self._unread

    def ahead(self) -> Iterator[Batch]:
        """The first batches, which stay to be read."""
        for batch in self._unread:
            self._ahead.append(batch)
            yield batch

    def _read(self, stream: io.BufferedReader) -> Iterator[Batch]:
        # A text stream cannot say whether more lines have arrived, so its decoder is used bare.
        decoder = io.IncrementalNewlineDecoder(
            codecs.getincrementaldecoder(self.encoding)("replace"), translate=True
        )
        number, rest, is_at_end = 1, "", False
        while not is_at_end:
            data = stream.read1(READ_BYTES)
            is_at_end = not data
            if data:
                self._heard()
            # Joined exports repeat the byte-order mark.
            rest += decoder.decode(data, final=is_at_end).replace("\ufeff", "")
            if is_at_end and rest and not rest.endswith("\n"):
                rest += "\n"
            # Columns are converted one by one, so a file of long lines is taken in larger bites.
            if self.is_file and data and len(rest) < MAX_LINE and rest.count("\n") < _LEAST_LINES:
                continue
            while "\n" in rest:
                *texts, rest = rest.split("\n", _MOST_LINES)
                yield Batch(number, texts)
                number += len(texts)
            rest = rest[: MAX_LINE + 1]


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise TableError(f"there are {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}")
