"""Columns of cells as floats, whichever decimal mark the table uses."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
import polars as pl

from streampca.core.arrays import Floats
from streampca.streams.tables import cells
from streampca.streams.tables.rows import BAD, Words

_MOST_WORDS = 100
_HUNDREDS = re.compile(r"[-+]?[1-9]\d\d")
_BLANKS = frozenset(["", "-", "na", "nan", "n/a", "#n/a", "<na>", "null", "none"])


class Numbers:
    """Reads the cells of one file. polars converts the plain numbers, and `cells` the others.

    Only a number like 1,234 has two readings. The other numbers of its column decide between
    them, and failing those, the other columns.

    Attributes:
        marks: The decimal marks that numbers have proved to be in use.
        lists: Columns of cells like `3,7` in a table whose decimal mark is a point.
    """

    def __init__(
        self, head: Mapping[str, Sequence[str]], separator: str, decimal: str | None
    ) -> None:
        self._separator, self._given = separator or ",", decimal
        self._is_padded = False
        self._provisional: dict[str, str] = {}  # a number with two readings, taken as a fraction
        self._own: dict[str, str] = {}
        self._has_hundreds, self._has_commas = set(), False
        for name, column in head.items():
            for number in filter(None, map(cells.spelt_number, column)):
                self._has_commas |= "," in number
                self._has_hundreds |= {name} if _HUNDREDS.fullmatch(number) else set()
                if mark := cells.decimal_mark(number):
                    self._own[name] = mark
                    break
        votes = Counter(self._own.values())
        is_point = not decimal and separator and votes["."] + (separator == ",") > votes[","]
        commas = (name for name, mark in self._own.items() if mark == "," and votes["."])
        self.lists = [name for name in commas if is_point and "." not in "".join(head[name])]
        self._own = {n: m for n, m in self._own.items() if n not in self.lists and not decimal}
        self.marks = {decimal} if decimal else set(self._own.values())

    def read(
        self, frame: pl.DataFrame, names: list[str], words: Mapping[str, Counter[str]]
    ) -> tuple[Floats, dict[str, dict[int, str]]]:
        """The numbers, and a message for each with two readings. `words` counts other text."""
        columns, n_rows = frame.to_dict(), len(frame)
        runs = groupby(names, lambda name: self._style(name, columns[name]))
        parts = [self._floats([columns[name] for name in run], style) for style, run in runs]
        numbers = parts[0] if len(parts) == 1 else np.concatenate([np.empty(0), *parts])
        doubts, empty = defaultdict[str, dict[int, str]](dict), pl.Series([""]).clear(n_rows)
        if len(odd := np.flatnonzero(np.isnan(numbers))):
            texts = [columns[n] if columns[n].dtype == pl.String else empty for n in names]
            distinct, places = Words.of(pl.concat(texts)[odd])
            pairs = odd // n_rows * len(distinct) + places
            pairs, index, counts = np.unique(pairs, return_inverse=True, return_counts=True)
            values, spelt = np.full(len(pairs), np.nan), distinct.to_list()
            for at, (column, place) in enumerate(zip(*divmod(pairs, len(spelt)), strict=True)):
                try:
                    values[at] = self._value(names[column], spelt[place], counts[at], words)
                except ValueError as error:
                    doubts[names[column]] |= dict.fromkeys(odd[index == at] % n_rows, str(error))
            numbers[odd] = values[index]
        return numbers.reshape(len(names), n_rows).T, doubts

    def _style(self, name: str, column: pl.Series) -> str:
        """The column's decimal mark. A question mark follows it while it is in doubt."""
        if column.dtype != pl.String:
            return "typed"
        usual = self.marks or ({"."} if self._separator == "," else set())
        mark = self._own.get(name) or (min(usual) if len(usual) == 1 else "")
        return mark or self._provisional.get(name, "")[-4:-3] + "?"

    def _floats(self, columns: list[pl.Series], style: str) -> Floats:
        """The columns end to end. Only the cells that need no thought are read."""
        if style == "typed":
            return pl.concat(column.cast(pl.Float64) for column in columns).to_numpy(writable=True)
        if style == "." and not self._is_padded and len(columns[0]) < 100:  # spare a feed the query
            return pl.concat(columns).cast(pl.Float64, strict=False).to_numpy(writable=True)
        texts = pl.first().str.strip_chars() if self._is_padded else pl.first()
        if style in (".?", ",?"):
            texts = pl.when(texts.str.contains(f"^{cells.TWO_READINGS.pattern}$")).then(texts)
        if style[0] != ".":
            texts = pl.when(~texts.str.contains(".", literal=True)).then(texts)
        texts = texts.str.replace(",", ".", literal=True) if style[0] == "," else texts
        floats = pl.concat(columns).to_frame().select(texts.cast(pl.Float64, strict=False))
        return floats.to_series().to_numpy(writable=True)

    def _value(self, name: str, cell: str, count: int, words: Mapping[str, Counter[str]]) -> float:
        self._is_padded |= cell != cell.strip()
        if not (number := cells.spelt_number(cell)):
            if (word := cell.strip()[:41]) in words[name] or len(words[name]) < _MOST_WORDS:
                words[name][word] += int(count)
            return np.nan if word.casefold() in _BLANKS else BAD
        if cells.TWO_READINGS.fullmatch(number):
            return cells.number_value(number, self._mark_of(name, number))
        if not self.marks and name in self._provisional and _HUNDREDS.fullmatch(number):
            raise _ambiguous(self._provisional.pop(name))
        if (mark := cells.decimal_mark(number)) and not self._given:
            self.marks.add(self._own.setdefault(name, mark))
        return cells.number_value(number, mark or ".")

    def _mark_of(self, name: str, number: str) -> str:
        typed = number[-4]
        if mark := self._given or self._own.get(name) or (self.marks == {typed} and typed):
            return mark
        if self._separator == "," and self.marks <= {"."} and (self.marks or typed == "."):
            return "."
        # Semicolons are used because the comma is taken. Beside 987, though, 1.012 may be 1012.
        usual = "," if self._separator == ";" and (self._has_commas or typed == ",") else "."
        if not self.marks and typed == usual and name not in self._has_hundreds:
            self._provisional[name] = number
            return typed
        raise _ambiguous(number)


def _ambiguous(number: str) -> ValueError:
    mark, other = number[-4], ".,".replace(number[-4], "")
    return ValueError(
        f"{number} could be {number.replace(mark, '')} or {number[:-4]} and a fraction; "
        f"say --decimal {other} for the first or --decimal {mark} for the second"
    )
