"""What every format gives: the names of its columns, and chunks of cells."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from streampca.core.arrays import Ints
from streampca.streams.tables.guesses import Dialect

HEAD_ROWS = 200
MARK = "\x1f"  # separates the cells of a line that has been rewritten


class Chunk(NamedTuple):
    """Rows, their lines' numbers, and why each other line is no row. An empty cell is null."""

    lines: Ints
    cells: pl.DataFrame
    faults: Sequence[tuple[int, str]] = ()

    @classmethod
    def of(cls, rows: dict[int, str], width: int, faults: list[tuple[int, str]]) -> "Chunk":
        """From rewritten lines, by their numbers."""
        # The first line keeps polars from taking a short one for the width, or skipping one.
        text = "\n".join([MARK.join("0" * width), *rows.values(), ""])
        cells = split_cells(text.encode(errors="replace"), MARK, width, None)
        return cls(np.array(list(rows), int), cells[1:], faults)


def rewritten(cells: Sequence[str]) -> str:
    return MARK.join(cell.replace(MARK, " ") for cell in cells).replace("\n", " ")


def split_cells(data: bytes, separator: str, width: int, quote: str | None) -> pl.DataFrame:
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    return pl.read_csv(data, has_header=False, schema=schema, separator=separator, quote_char=quote)


@dataclass
class Source:
    """One table in one file."""

    dialect: Dialect
    names: list[str]  # empty where the table gives none; messages may append some
    chunks: Iterator[Chunk]
    live: bool = False  # whether reading may have to wait
    is_text: bool = True
    units: Sequence[str] = ()
    words: Collection[str] = ()  # columns that the format declares to be no numbers
