"""Columns of cells as floats, whatever their decimal mark, and the qualities of readings."""

import re
from collections import Counter
from itertools import pairwise

import numpy as np

from streampca.core.arrays import Floats
from streampca.streams.tables import cells, names
from streampca.streams.tables.chunks import Chunk
from streampca.streams.tables.context import Context
from streampca.streams.tables.guesses import UNKNOWN, Dialect
from streampca.streams.tables.rows import BAD, Flags, Words
from streampca.streams.tables.time_columns import Head

_MOST_WORDS = 100
_HUNDREDS = re.compile(r"[-+]?[1-9]\d\d")
_BLANKS = frozenset(["", "-", "na", "nan", "n/a", "#n/a", "<na>", "null", "none"])
_OPC_GOOD = range(192, 256)


class Numbers:
    """Reads the cells of one file that are no plain numbers, and settles its decimal mark.

    Only a number like 1,234 has two readings. The other numbers of its column decide between
    them, and failing those, the other columns.
    """

    def __init__(self, head: Head, dialect: Dialect, context: Context) -> None:
        self._dialect, self._context, self._given = dialect, context, context.options.decimal
        self._separator = "," if dialect.format == "workbook" else dialect.separator or ","
        self._provisional: dict[str, str] = {}  # a number with two readings, taken as a fraction
        self._own: dict[str, str] = {}  # the mark that a column has proved
        self._has_hundreds, self._has_commas = set(), False
        for name, column in head.items():
            for number in filter(None, map(cells.spelt_number, column)):
                self._has_commas |= "," in number
                self._has_hundreds |= {name} if _HUNDREDS.fullmatch(number) else set()
                if mark := cells.decimal_mark(number):
                    self._own[name] = mark
                    break
        votes = Counter(self._own.values())
        is_point = dialect.format == "text" and votes["."] + (self._separator == ",") > votes[","]
        commas = [n for n, mark in self._own.items() if mark == "," and "." not in "".join(head[n])]
        self.lists = commas if is_point and votes["."] and not self._given else []  # such as 3,7
        self._own = {n: m for n, m in self._own.items() if not (n in self.lists or self._given)}
        self._marks = {self._given} if self._given else set(self._own.values())
        dialect.decimal = max(self._marks, default="." if self._separator == "," else UNKNOWN)

    def read(self, chunk: Chunk, columns: dict[str, int], keep: Flags) -> Floats:
        """The numbers of the rows to keep. What stands in their place is counted."""
        titles, index, mark = list(columns), list(columns.values()), self._dialect.decimal
        values = chunk.floats(index, mark)
        if self._marks - {mark} and mark != UNKNOWN:
            values[:, [self._own.get(name) != mark for name in titles]] = np.nan
        elif self._provisional and not self._marks:  # any number unlike 1.234 may settle the mark
            is_like = (values != values.round(2)) & (values == values.round(3))
            is_like &= (abs(values) > 1) & (abs(values) < 1000)
            values[~(is_like & np.isin(titles, [*self._provisional]))] = np.nan
        places, rows = divmod(np.flatnonzero(np.isnan(values.T)), len(values))
        places, rows = places[keep[rows]], rows[keep[rows]]
        if len(rows):
            texts, words = chunk.cells(rows, np.take(index, places))
            pairs = places * len(texts) + words
            pairs, at, which, counts = np.unique(pairs, True, True, True)
            cases = zip(places[at], words[at], chunk.lines[rows[at]], counts.tolist(), strict=True)
            numbers = [self._value(titles[c], texts[w], line, n) for c, w, line, n in cases]
            values[rows, places] = np.take(numbers, which)
        return values if keep.all() else values[keep]

    def _value(self, name: str, cell: str, line: int, count: int) -> float:
        if not (number := cells.spelt_number(cell)):
            words, word = self._context.words[name], cell.strip()[:41]
            if word in words or len(words) < _MOST_WORDS:
                words[word] += count
            return np.nan if word.casefold() in _BLANKS else BAD
        if cells.TWO_READINGS.fullmatch(number):
            if not (mark := self._mark_of(name, number)):
                return self._doubt(name, line, number)
        elif not self._marks and name in self._provisional and _HUNDREDS.fullmatch(number):
            return self._doubt(name, line, self._provisional.pop(name))
        elif (mark := cells.decimal_mark(number)) and not self._given:
            self._marks.add(self._own.setdefault(name, mark))
        if mark and self._dialect.decimal == UNKNOWN:
            self._dialect.decimal = mark
        return cells.number_value(number, mark or ".")

    def _mark_of(self, name: str, number: str) -> str | None:
        typed = number[-4]
        if mark := self._given or self._own.get(name) or (self._marks == {typed} and typed):
            return mark
        if self._separator == "," and self._marks <= {"."} and (self._marks or typed == "."):
            return "."
        # Semicolons are used because the comma is taken. Beside 987, though, 1.012 may be 1012.
        usual = "," if self._separator == ";" and (self._has_commas or typed == ",") else "."
        if not self._marks and typed == usual and name not in self._has_hundreds:
            self._provisional[name] = number
            return typed
        return None

    def _doubt(self, name: str, line: int, number: str) -> float:
        """It is reported later, if the column is used."""
        mark, other = number[-4], ".,".replace(number[-4], "")
        self._context.doubts[name] = self._context.doubts.get(name) or (
            f"line {line}, column {name}: {number} could be {number.replace(mark, '')} or "
            f"{number[:-4]} and a fraction; say --decimal {other} or --decimal {mark}"
        )
        return BAD


def condemn(values: Floats, quality: Words, usual: str, counts: Counter[str]) -> None:
    """Blank the values of a bad quality, given its usual word, and add them to `counts`."""

    def is_bad(word: str) -> bool:
        if not word or names.is_good(word):
            return False
        if word.isdecimal() and ("192" in words or usual == "192"):
            return int(word) % 256 not in _OPC_GOOD
        # 0 and 1, or true and false, mean good in one system and bad in the next.
        is_flag = cells.is_number(word) or names.is_state(word) or names.is_good(usual)
        return names.is_bad(word) or cells.is_status(word) or (is_flag and word != usual)

    words, usual = list(map(cells.class_name, quality.distinct)), cells.class_name(usual)
    are_bad = np.array(list(map(is_bad, words)))[quality.places] & ~np.isnan(values)
    counts.update(f"quality {words[place]}" for place in quality.places[are_bad].tolist())
    values[are_bad] = BAD


def wide_qualities(head: Head) -> dict[str, tuple[str, str]]:
    """For each column of qualities, the column of numbers that it speaks of, and its usual word."""
    numeric, found = {name for name in head if any(map(cells.is_number, head[name]))}, {}
    for left, name in pairwise(head):
        first, is_named = head[name][:20], names.is_quality(re.split(r"[\W_]", name)[-1] or name)
        if left not in numeric or not first or not (is_named or first[0][0].isalpha()):
            continue
        usual = max(first, key=head[name].count)
        is_flag = "qual" in name.lower() and names.is_value(left) and usual.isalnum()
        is_worded = names.is_verdict(usual) and any(map(names.is_good, first))
        if is_flag or is_worded or usual == "192":
            found[name] = left, usual
    if len(found) != 1:
        return found
    # A lone column of statuses may be the plant's, and an alarm does not make a reading bad.
    ((name, (left, usual)),) = found.items()
    is_its = numeric <= {left, name} or (name.startswith(left) and len(left) > 1)
    is_sure = "qual" in name.lower() or usual.lower().startswith(("good", "192"))
    return {name: (left, usual * is_sure)} if is_its and (is_sure or names.is_quality(name)) else {}
