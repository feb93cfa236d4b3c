"""What every format gives: the names of its columns, and chunks of cells."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from streampca.core.arrays import Floats
from streampca.streams.tables.guesses import Dialect

HEAD_LINES = 200
# These are counted, but are nobody's mistake.
EMPTY, COMMENT = "Empty rows passed over", "Comment lines passed over"


class Record(NamedTuple):
    """A row's cells, or why its line is no row."""

    line: int
    cells: list[str]
    fault: str | None = None


@dataclass
class Chunk:
    """Rows, a column at a time. A format that has types gives its numbers as arrays."""

    lines: Sequence[int]
    columns: list[Sequence[str] | Floats]
    faults: list[tuple[int, str]] = field(default_factory=list)

    @classmethod
    def of(cls, records: Sequence[Record], width: int) -> "Chunk":
        rows = [record for record in records if not record.fault]
        filled = (row.cells + [""] * (width - len(row.cells)) for row in rows)
        return cls(
            [row.line for row in rows],
            list(zip(*filled, strict=True)) or [()] * width,
            [(record.line, record.fault) for record in records if record.fault],
        )


class Source(ABC):
    """One table in one file.

    Attributes:
        names: One for each column, empty where the table gives none. JSON may append some.
        units: One for each column, if the table has a row of units.
        head: The cells of the first rows, which are still to be read.
        is_file: Whether all rows are there, so that reading never waits.
        has_types: Whether the format tells numbers from text, and so has no stray lines.
    """

    dialect: Dialect
    names: list[str]
    units: Sequence[str] = ()
    head: list[list[str]]
    is_file = True
    has_types = False

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]: ...
