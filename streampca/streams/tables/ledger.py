"""The account of every line, row and reading that is not delivered."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampca.core.arrays import Ints

# These lines are counted, but are nobody's mistake.
EMPTY, COMMENT = "Empty rows passed over", "Comment lines passed over"
UNUSED = ("Rows skipped as repeats", "Rows skipped as too late", "Rows set aside for a stray time")
_MOST_REPORTS = 10
_RECENT = 40  # rows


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
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self.warn, self.n_skipped, self.live = warn, 0, False
        self.tallies: Counter[str] = Counter()
        self.skipping: deque[Skipping] = deque(maxlen=1000)
        self._recent: dict[str, NDArray[np.bool_]] = {}
        self._failing: set[str] = set()

    def skip(self, line: int, fault: str, file: str = "") -> None:
        if fault in (COMMENT, EMPTY):
            self.count(fault)
            return
        self.n_skipped += 1
        if self.live or self.n_skipped <= _MOST_REPORTS:
            self.warn(f"{file}line {line} is skipped: {fault}")

    def count(self, reason: str, n: int = 1, first_warning: str = "") -> None:
        if n and first_warning and reason not in self.tallies:
            self.warn(first_warning)
        self.tallies += {reason: int(n)}

    def watch(self, stage: str, lines: Ints, is_skipped: NDArray[np.bool_], reason: str) -> None:
        """A spell starts when a stage has skipped half its recent rows, and ends at a quarter."""
        if stage not in self._recent and not is_skipped.any():
            return
        flags = np.concatenate([self._recent.get(stage, np.zeros(_RECENT, bool)), is_skipped])
        self._recent[stage], totals = flags[-_RECENT:], np.cumsum(flags)
        counts = totals[_RECENT:] - totals[:-_RECENT]
        telling = np.flatnonzero((counts > _RECENT // 2) | (counts < _RECENT // 4))
        is_failing = counts[telling] > _RECENT // 2
        for row in telling[np.diff(is_failing, prepend=stage in self._failing)].tolist():
            self._failing ^= {stage}
            if self._failing <= {stage}:
                self.skipping.append(Skipping(bool(self._failing), reason, int(lines[row])))

    def notes(self) -> Iterator[str]:
        if self.n_skipped:
            yield f"Lines skipped: {self.n_skipped:,}"
        yield from (f"{reason}: {n:,}" for reason, n in list(self.tallies.items()))
