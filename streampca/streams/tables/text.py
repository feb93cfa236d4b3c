"""The lines of a text file or pipe, with a way to look ahead."""

import io
from collections import deque
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import chardet

MAX_LINE = 1_000_000
MAX_COLUMNS = 10_000
TOO_LONG = f"it passes the limit of {MAX_LINE:,} characters"
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


class TableError(ValueError):
    """A table cannot be read, or can be read in two ways."""


class Line(NamedTuple):
    number: int
    text: str

    @property
    def is_too_long(self) -> bool:
        return len(self.text) > MAX_LINE


class Lines:
    """Numbered lines. One that passes `MAX_LINE` is cut a character past it.

    Attributes:
        is_file: Whether the lines can be read again.
        live: Whether they come from a pipe, and each is to be answered before the next.
        n_ready: How many lines had arrived at the start, and can be read without waiting.
    """

    def __init__(self, stream: io.BufferedReader, encoding: str | None, row_by_row: bool) -> None:
        self.is_file = stream.seekable() and stream.tell() == 0
        self.live = row_by_row and not self.is_file
        head = stream.peek()
        self.n_ready = head.count(b"\n")
        encoding = encoding or chardet.detect(head, include_encodings=_ENCODINGS)["encoding"]
        if encoding in (None, "ascii"):  # only the start has been seen
            encoding = "utf-8"
        try:
            self._text = io.TextIOWrapper(stream, encoding, errors="replace")
        except LookupError:
            raise TableError(f"there is no text encoding called {encoding!r}") from None
        self._ahead: deque[Line] = deque()
        self._unread = self._read()

    def __iter__(self) -> Iterator[Line]:
        return self

    def __next__(self) -> Line:
        return self._ahead.popleft() if self._ahead else next(self._unread)

    def ahead(self) -> Iterator[Line]:
        """The coming lines, which stay to be read. Read none while this is in use."""
        for index in count():
            if index == len(self._ahead):
                if (line := next(self._unread, None)) is None:
                    return
                self._ahead.append(line)
            yield self._ahead[index]

    def rewind(self) -> None:
        """Go back to the first line of a file."""
        self._text.seek(0)
        self._ahead.clear()
        self._unread = self._read()

    def _read(self) -> Iterator[Line]:
        for number in count(1):
            if not (text := self._text.readline(MAX_LINE + 1)):
                return
            # Joined exports repeat the byte-order mark.
            is_whole = len(text) <= MAX_LINE or text.endswith("\n")
            yield Line(number, text.strip("\n\ufeff") if is_whole else text)
            while not is_whole and text and not text.endswith("\n"):
                text = self._text.readline(MAX_LINE)


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise TableError(f"there are {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}")
