"""Rows of cells as floats, whichever decimal mark the table uses."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import nan

from streampca.streams.tables import cells
from streampca.streams.tables.text import TableError

_MOST_WORDS = 100


class Numbers:
    """Reads the numeric cells of each row. Anything but a number is NaN.

    Only a number like 1,234 has two readings. The other numbers of its column decide between
    them, and failing those, the other columns.

    Attributes:
        words: How often each text stood in place of a number, for the first hundred texts.
    """

    def __init__(self, names: Sequence[str], separator: str, decimal: str | None) -> None:
        self.words: Counter[str] = Counter()
        self._names = names
        self._separator = separator
        self._decimal = decimal
        self._column_marks: list[str | None] = [decimal] * len(names)
        self._marks = {decimal} if decimal else set()

    def add_column(self) -> None:
        self._column_marks.append(self._decimal)

    def study(self, rows: Iterable[Sequence[str]]) -> None:
        """Learn the decimal marks from the first rows."""
        has_commas = False
        for row in rows:
            for column, cell in enumerate(row):
                if not self._column_marks[column] and (number := cells.spelt_number(cell)):
                    self._note(column, cells.decimal_mark(number))
                    has_commas |= "," in number
        if has_commas and not self._marks and self._separator == ";":
            self._marks.add(",")  # semicolons are used because the comma is taken

    def read(self, row: Sequence[str]) -> list[float]:
        plain: Sequence[str] = row
        if "," in self._marks:
            # Emptying the cells that have a point sends them the careful way.
            by_comma = len(self._marks) == 1
            plain = [c.replace(",", ".") if by_comma and "." not in c else "" for c in row]
        try:
            return list(map(float, plain))
        except ValueError:
            pass
        values = []
        for column, cell in enumerate(plain):
            try:
                values.append(float(cell))
            except ValueError:
                values.append(self._read_cell(column, row[column]))
        return values

    def _read_cell(self, column: int, cell: str) -> float:
        if not (number := cells.spelt_number(cell)):
            word = cell.strip()[:41]
            if word in self.words or len(self.words) < _MOST_WORDS:
                self.words[word] += 1
            return nan
        if cells.has_two_readings(number):
            return cells.number_value(number, self._decide(column, number))
        mark = cells.decimal_mark(number)
        self._note(column, mark)
        return cells.number_value(number, mark or ".")

    def _note(self, column: int, mark: str | None) -> None:
        if mark and not self._column_marks[column]:
            self._column_marks[column] = mark
            self._marks.add(mark)

    def _decide(self, column: int, number: str) -> str:
        if mark := self._column_marks[column]:
            return mark
        typed = number[-4]
        if self._marks == {typed}:
            return typed
        if self._marks == {"."} and self._separator == ",":
            return "."
        if not self._marks and (typed == "." or self._separator == ";"):
            return typed
        raise TableError(
            f"column {self._names[column]}: {number} could be {number.replace(typed, '')} or "
            f"{number[:-4]} and a fraction; name the decimal mark with --decimal"
        )
