"""What every kind of table delivers: blocks of floats, and an account of what was left out."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.checks import BLOCK_CELLS, LARGEST
from streampca.streams.tables import cells
from streampca.streams.tables.columns import Columns, listed, titles
from streampca.streams.tables.text import TableError


@dataclass
class Block:
    """Consecutive rows.

    Attributes:
        values: (n_rows, n_columns), with NaN for a missing cell.
        times: Each row's time as typed, or "" if the table has none.
        labels: Each row's label, if a label column was asked for.
    """

    values: Floats
    times: list[str]
    labels: list[str]


class Table(ABC):
    """Blocks of rows, and counts of what has been read.

    Attributes:
        names: The numeric columns. A pipe may append some, and its blocks then widen.
        time_name: The time column, or None.
        live: Whether rows come one by one, from a pipe.
        n_rows: The rows delivered.
        n_skipped: The broken lines.
        missing: The missing cells of each column.
    """

    live = False

    def __init__(self, name: str, names: Sequence[str], columns: Columns) -> None:
        self.name = name
        self.names = columns.names
        time_name = " ".join(names[c] for c in columns.time).strip() or "time"
        self.time_name = time_name if columns.time else None
        self.n_rows = self.n_skipped = 0
        self.missing = np.zeros(len(self.names), np.int64)
        self._titles = titles(names)
        self._columns = columns
        self._step = max(1, min(BLOCK_CELLS // len(names), 1024))
        self._words: Counter[str] = Counter()

    @abstractmethod
    def _blocks(self) -> Iterator[Block]: ...

    def __iter__(self) -> Iterator[Block]:
        for block in self._blocks():
            is_missing = ~(np.abs(block.values) <= LARGEST["float64"])
            block.values[is_missing] = np.nan
            self.missing += is_missing.sum(axis=0)
            self.n_rows += len(block.values)
            yield block
        if not self.n_rows:
            raise TableError("no row could be read")

    def notes(self) -> list[str]:
        """A sentence for each thing that was left out, missing or skipped."""
        notes = []
        if timelike := self._columns.timelike:
            notes.append(f"Taken as time or index: {listed([self._titles[c] for c in timelike])}")
        if text := self._columns.text:
            notes.append(f"Left out as text: {listed([self._titles[c] for c in text])}")
        if unused := self._columns.unused:
            notes.append(f"Not in the model: {listed([self._titles[c] for c in unused])}")
        if n_missing := int(self.missing.sum()):
            words = [
                f"{cells.quoted(w) if w else 'empty'} {n:,}" for w, n in self._words.most_common()
            ]
            if n_other := max(0, n_missing - self._words.total()):
                words.append(f"other {n_other:,}" if words else "no finite number")
            worst = np.argsort(-self.missing, kind="stable")[: np.count_nonzero(self.missing)]
            where = listed([self.names[c] for c in worst])
            notes.append(f"Missing cells: {n_missing:,} ({listed(words)}), in {where}")
        if self.n_skipped:
            notes.append(f"Lines skipped: {self.n_skipped:,}")
        return notes
