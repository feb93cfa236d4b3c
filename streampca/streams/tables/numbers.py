"""Columns of cells as floats, whichever decimal mark the table uses."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import nan

import numpy as np

from streampca.core.arrays import Floats
from streampca.streams.tables import cells
from streampca.streams.tables.rows import BAD

_MOST_WORDS = 100
_HUNDREDS = re.compile(r"[-+]?[1-9]\d\d")
_BLANKS = frozenset(["", "-", "na", "n/a", "#n/a", "<na>", "null", "none"])


class Ambiguous(ValueError):
    """A number has two readings."""


class Numbers:
    """Reads the cells of one file.

    Only a number like 1,234 has two readings. The other numbers of its column decide between
    them, and failing those, the other columns.

    Attributes:
        words: For each column, how often each text stood in place of a number: the first hundred.
        marks: The decimal marks that numbers have proved to be in use.
    """

    def __init__(self, separator: str, decimal: str | None) -> None:
        self.words: dict[int, Counter[str]] = defaultdict(Counter)
        self.marks = {decimal} if decimal else set()
        self._separator = separator or ","
        self._column_marks: dict[int, str | None] = defaultdict(lambda: decimal)
        self._has_commas = False
        self._has_hundreds: set[int] = set()
        self._doubtful: dict[int, str] = {}  # a number with two readings, taken as a fraction

    def study(self, column: int, texts: Iterable[str]) -> None:
        """Learn a column's decimal mark from some of its cells."""
        for cell in texts:
            if self._column_marks[column]:
                return
            if number := cells.spelt_number(cell):
                self._note(column, cells.decimal_mark(number))
                self._has_commas |= "," in number
                if _HUNDREDS.fullmatch(number):
                    self._has_hundreds.add(column)

    def read(self, column: int, texts: Sequence[str]) -> tuple[Floats, dict[int, str]]:
        """The numbers, and for each row whose number has two readings, a message."""
        if not self.marks and self._separator != ",":
            self.study(column, set(texts))
        elif len(self.marks) < 2:
            is_point = "," not in self.marks
            if is_point or "." not in "".join(texts):
                plain = texts if is_point else [cell.replace(",", ".") for cell in texts]
                try:
                    return np.fromiter(map(float, plain), float, len(plain)), {}
                except ValueError:
                    pass
        values, errors = {}, {}
        for cell, count in Counter(texts).items():
            try:
                values[cell] = self._read_cell(column, cell, count)
            except Ambiguous as error:
                values[cell], errors[cell] = nan, str(error)
        faults = (
            {row: errors[cell] for row, cell in enumerate(texts) if cell in errors}
            if errors
            else {}
        )
        return np.fromiter(map(values.__getitem__, texts), float, len(texts)), faults

    def _read_cell(self, column: int, cell: str, count: int) -> float:
        is_point = "," not in self.marks and (self.marks or self._separator == ",")
        if is_point or cell.isalpha():  # `nan` and `inf` are words to the rules below
            try:
                return float(cell)
            except ValueError:
                pass
        if not (number := cells.spelt_number(cell)):
            word, words = cell.strip()[:41], self.words[column]
            if word in words or len(words) < _MOST_WORDS:
                words[word] += count
            return nan if word.casefold() in _BLANKS else BAD
        if cells.has_two_readings(number):
            return cells.number_value(number, self._decide(column, number))
        if not self.marks and column in self._doubtful and _HUNDREDS.fullmatch(number):
            raise _ambiguous(self._doubtful.pop(column))
        mark = cells.decimal_mark(number)
        self._note(column, mark)
        return cells.number_value(number, mark or ".")

    def _note(self, column: int, mark: str | None) -> None:
        if mark and not self._column_marks[column]:
            self._column_marks[column] = mark
            self.marks.add(mark)

    def _decide(self, column: int, number: str) -> str:
        if mark := self._column_marks[column]:
            return mark
        typed = number[-4]
        if self.marks == {typed}:
            return typed
        if self._separator == "," and self.marks <= {"."} and (self.marks or typed == "."):
            return "."
        # Semicolons are used because the comma is taken. Beside 987, though, 1.012 may be 1012.
        usual = "," if self._separator == ";" and (self._has_commas or typed == ",") else "."
        if not self.marks and typed == usual and column not in self._has_hundreds:
            self._doubtful[column] = number
            return typed
        raise _ambiguous(number)


def _ambiguous(number: str) -> Ambiguous:
    return Ambiguous(
        f"{number} could be {number.replace(number[-4], '')} or {number[:-4]} and a fraction; "
        "name the decimal mark with --decimal"
    )
