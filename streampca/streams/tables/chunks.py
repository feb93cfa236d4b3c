"""Chunks of cells, as every format gives them. polars converts the cells that are plain numbers."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from streampca.core.arrays import Floats, Ints
from streampca.streams.tables.guesses import Dialect
from streampca.streams.tables.rows import FEW, Words, groups

Faults = Sequence[tuple[int, str]]  # the lines that are no rows, and why


def point_for(mark: str) -> bytes:
    """A table for `translate` that swaps a decimal mark with the point, which polars reads."""
    return bytes.maketrans(f".{mark}".encode(), f"{mark}.".encode())


class Chunk:
    """Rows that were split one by one, by the numbers of their lines."""

    def __init__(self, rows: dict[int, list[str]], faults: Faults) -> None:
        self.lines, self.faults, self._rows = np.array([*rows], int), faults, [*rows.values()]

    def column(self, column: int, rows: slice = slice(None)) -> pl.Series:
        """As text, without the spaces round it."""
        return pl.Series([row[column].strip() for row in self._rows[rows]])

    def floats(self, columns: list[int], mark: str) -> Floats:
        """NaN stands for each cell that is no plain number with this decimal mark."""
        texts = [row[column].strip() for row in self._rows for column in columns]
        if mark != ".":
            swap = point_for(mark)
            texts = [text.translate(swap) for text in texts]
        numbers = pl.Series(texts, dtype=pl.String).cast(pl.Float64, strict=False)
        return numbers.to_numpy(writable=True).reshape(len(self.lines), len(columns))

    def cells(self, rows: Ints, columns: Ints) -> Words:
        """As they were typed."""
        places = zip(rows.tolist(), columns.tolist(), strict=True)
        return Words.of([self._rows[row][column] for row, column in places])

    def rows(self, rows: Ints, width: int) -> list[list[str]]:
        texts, places = self.cells(np.tile(rows, width), np.arange(width).repeat(len(rows)))
        return [[texts[place] for place in row] for row in places.reshape(width, -1).T.tolist()]


class Frame(Chunk):
    """Columns that each have a type: numbers or text."""

    def __init__(self, first_line: int, columns: list[pl.Series]) -> None:
        self.lines, self.faults = first_line + np.arange(len(columns[0])), ()
        self._columns = columns

    def column(self, column: int, rows: slice | Ints = slice(None)) -> pl.Series:
        texts = self._columns[column][rows].cast(pl.String).alias("")
        texts = texts.fill_null("") if texts.has_nulls() else texts
        is_padded = any(text != text.strip() for text in texts[:FEW])
        return texts.str.strip_chars() if is_padded else texts

    def floats(self, columns: list[int], mark: str) -> Floats:
        typed = [self._columns[column].alias(str(column)) for column in columns]
        if mark != ".":
            typed = [each.clear(len(each)) if each.dtype == pl.String else each for each in typed]
        frame = pl.DataFrame([each.cast(pl.Float64, strict=False) for each in typed])
        return frame.to_numpy(writable=True).reshape(len(self.lines), len(columns))

    def cells(self, rows: Ints, columns: Ints) -> Words:
        """They must be listed column by column."""
        return Words.of(pl.concat(self.column(c, rows[index]) for c, index in groups(columns)))


class Parsed(Frame):
    """Lines that polars splits, and converts straight to floats except in the columns of text.

    Raises:
        ValueError, PolarsError: Some line is not simply a row.
    """

    def __init__(self, first_line: int, n_lines: int, data: bytes, dialect: Dialect) -> None:
        self._data, self._mark, self._separator = data, dialect.decimal, dialect.separator
        n_named, swap = len(dialect.names), point_for(self._mark)
        are_text = [c in dialect.text_columns for c in range(n_named)]
        are_text += [True] * (dialect.width - n_named)
        if b'"' in data:
            self._check(n_lines, len(are_text))
        frame = pl.read_csv(
            data if self._mark == "." else data.translate(swap),
            has_header=False,
            schema={str(c): pl.String if text else pl.Float64 for c, text in enumerate(are_text)},
            separator=self._separator.translate(swap),
            ignore_errors=True,  # a word in place of a number is null
        )
        super().__init__(first_line, columns := frame.get_columns())
        if columns[-1].has_nulls():  # polars fills a short line with nulls, and says nothing
            self._check(n_lines, len(columns))
        if len(frame) != n_lines or any(column.count() for column in columns[n_named:]):
            raise ValueError("a line has too many cells")

    def _check(self, n_lines: int, width: int) -> None:
        last_bytes = np.frombuffer(self._data, np.uint8)[self._ends[width - 1 :: width]]
        if not len(self._ends) == n_lines * width > n_lines or (last_bytes != ord("\n")).any():
            raise ValueError("a line has too few or too many cells")

    @cached_property
    def _ends(self) -> Ints:
        """Where each cell ends."""
        text = np.frombuffer(self._data, np.uint8)
        is_end = text == ord(self._separator)
        is_end |= text == ord("\n")
        if b'"' in self._data:
            is_end &= ~np.logical_xor.accumulate(text == ord('"'))
        return np.flatnonzero(is_end)

    def column(self, column: int, rows: slice | Ints = slice(None)) -> pl.Series:
        texts, marks = super().column(column, rows), [".", self._mark]
        return texts if self._mark == "." else texts.str.replace_many(marks, marks[::-1])

    def floats(self, columns: list[int], mark: str) -> Floats:
        return super().floats(columns, ".")

    def cells(self, rows: Ints, columns: Ints) -> Words:
        index, data = rows * len(self._columns) + columns, self._data
        starts, ends = np.where(index, self._ends[index - 1] + 1, 0), self._ends[index]
        is_filled = ends > starts
        spans = zip(starts[is_filled].tolist(), ends[is_filled].tolist(), strict=True)
        typed, places = Words.of([b"", *[data[start:end] for start, end in spans]])
        texts = [cell.decode(errors="replace").strip('"') for cell in typed]  # type: ignore[attr-defined]
        return Words(texts, places[np.cumsum(is_filled) * is_filled])
