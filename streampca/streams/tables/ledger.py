"""The account of every line that is not delivered as a row."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from streampca.streams.tables.formats.source import COMMENT, EMPTY

_MOST_REPORTS = 10


class Skipping(NamedTuple):
    """The start or the end of a spell in which most rows are skipped."""

    is_open: bool
    reason: str
    line: int


class Ledger:
    """Counts, and reports the first few.

    Attributes:
        n_skipped: The broken lines.
        tallies: How many other lines, rows or readings were left out or mended, by reason.
        live: Whether every broken line is reported, and not only the first few.
        file: What messages call the file being read, if it is one of several.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self.warn = warn
        self.n_skipped = 0
        self.tallies: Counter[str] = Counter()
        self.live = False
        self.file = ""

    def skip(self, line: int, fault: str) -> None:
        if fault in (COMMENT, EMPTY):
            self.count(fault)
            return
        self.n_skipped += 1
        if self.live or self.n_skipped <= _MOST_REPORTS:
            self.warn(f"{self.file}line {line} is skipped: {fault}")

    def count(self, reason: str, n: int = 1) -> int:
        """Returns the count so far."""
        if n:
            self.tallies[reason] += int(n)
        return self.tallies[reason]

    def notes(self) -> Iterator[str]:
        if self.n_skipped:
            yield f"Lines skipped: {self.n_skipped:,}"
        for reason, n in list(self.tallies.items()):
            yield f"{reason}: {n:,}"
