"""The rows of a table in text: which lines are rows, and their numbers, times and labels."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice

import numpy as np

from streampca.streams.tables import cells
from streampca.streams.tables.base import Block, Table
from streampca.streams.tables.columns import Choice, choose, titles
from streampca.streams.tables.numbers import Numbers
from streampca.streams.tables.sources import HEAD_LINES, JsonLines, Record, Source
from streampca.streams.tables.text import TOO_LONG, TableError

_LIVE_LOOKAHEAD = 20  # lines: fewer than any monitor's warm-up
_MOST_REPORTS = 10
_TOTALS = re.compile(r"\s*(?:(?:grand |sub)?totals?|sum|summe|gesamt):?\s*", re.IGNORECASE)
_STATISTICS = re.compile(r"\s*(?:average|avg|mean|min|max|minimum|maximum|count|std)\W*", re.I)


class TextTable(Table):
    def __init__(
        self,
        name: str,
        source: Source,
        choice: Choice,
        decimal: str | None,
        warn: Callable[[str], None],
    ) -> None:
        self._source, self._warn, self.live = source, warn, source.lines.live
        if isinstance(source, JsonLines) and not source.lines.is_file:
            wanted = [*(choice.expected or ()), *",".join(choice.columns).split(",")]
            source.expect(wanted, ",".join(choice.ignore).split(","))
        self._choice, self._width = choice, len(source.names)
        head = [record.cells for record in source.head]
        columns = choose(source.names, head, self._rows_ahead, choice)
        super().__init__(name, source.names, columns)
        self._numbers = Numbers(self.names, source.separator, decimal)
        self._numbers.study(map(self._numeric_cells, head))
        self._words = self._numbers.words
        self._header = [cells.folded(name) for name in source.names]
        self._refuse_long_form(head)
        if source.lines.is_file:
            source.lines.rewind()

    def _rows_ahead(self) -> Iterator[list[str]]:
        """All of a file, or as much of a pipe as can be held."""
        lines = self._source.lines
        if lines.is_file:
            lines.rewind()
        head = chain.from_iterable(record.cells for record in self._source.head)
        if self.live and all(cells.is_value(cell) or cells.is_status(cell) for cell in head):
            return iter(())
        most = _LIVE_LOOKAHEAD if self.live else HEAD_LINES
        ahead = lines if lines.is_file else islice(lines.ahead(), most)
        return (record.cells for record in self._source.records(ahead) if not record.fault)

    def _blocks(self) -> Iterator[Block]:
        rows = self._rows()
        while chunk := list(islice(rows, 1 if self.live else self._step)):
            values, times, labels = zip(*chunk, strict=True)
            for row in values:
                row += [np.nan] * (len(self.names) - len(row))
            yield Block(np.array(values), list(times), [label for label in labels if label])

    def _rows(self) -> Iterator[tuple[list[float], str, str]]:
        time_columns, label_column = self._columns.time, self._columns.label
        for record in self._source.records(self._source.lines):
            has_value = any(map(cells.is_value, record.cells))
            if not (has_value or record.fault) and self._repeats_header(record):
                continue
            if fault := record.fault or self._fault(record.cells, has_value):
                self._skip(record.line, fault)
                continue
            if not self._source.lines.is_file:
                self._adopt_late_columns(record)
            try:
                values = self._numbers.read(self._numeric_cells(record.cells))
            except TableError as error:
                if not (self.live and self.n_rows):
                    raise TableError(f"line {record.line}, {error}") from None
                self._skip(record.line, str(error))
                continue
            time = " ".join([record.cells[c].strip() for c in time_columns])
            label = "" if label_column is None else cells.class_name(record.cells[label_column])
            yield values, time, label

    def _numeric_cells(self, row: list[str]) -> list[str]:
        return ["" if c is None else row[c] for c in self._columns.numeric]

    def _repeats_header(self, record: Record) -> bool:
        """Whether this is the header again, as where two exports were joined."""
        names = [cells.folded(cell) for cell in record.cells]
        if names != self._header and 2 * len(set(names) & set(self._header) - {""}) > len(names):
            raise TableError(
                f"line {record.line}: a second header has other columns than the first"
            )
        return names == self._header

    def _fault(self, row: list[str], has_value: bool) -> str | None:
        """Why a line of the right width is no row."""
        columns = self._columns
        holds_words = columns.label == 0 or 0 in columns.text
        if _TOTALS.fullmatch(row[0]) or (not holds_words and _STATISTICS.fullmatch(row[0])):
            return f"{cells.quoted(row[0])} sums up other rows"
        if not has_value and (
            columns.time or not all(map(cells.is_status, self._numeric_cells(row)))
        ):
            return "it holds no number"
        if columns.label is not None and not cells.class_name(row[columns.label]):
            return f"column {self._titles[columns.label]} has no label"
        return None

    def _skip(self, line: int, fault: str) -> None:
        self.n_skipped += 1
        if fault == TOO_LONG and self._source.lines.is_file:
            raise TableError(f"line {line}: {fault}")
        if self.live or self.n_skipped <= _MOST_REPORTS:
            self._warn(f"line {line} is skipped: {fault}")

    def _adopt_late_columns(self, record: Record) -> None:
        """A pipe cannot be searched ahead, so a column may join at its first number."""
        columns, choice = self._columns, self._choice
        if len(record.cells) > self._width:
            self._titles = titles(self._source.names)
            late = range(self._width, len(record.cells))
            columns.text += [c for c in late if choice.admits(self._titles[c])]
            self._width = len(record.cells)
        for column in [c for c in columns.text if cells.is_number(record.cells[c])]:
            columns.text.remove(column)
            name = self._titles[column]
            if cells.is_time_name(name):
                columns.timelike.append(column)
            elif choice.expected or name in self.names:
                columns.unused.append(column)
            else:
                self._warn(f"line {record.line}: column {name} joins, with its first number")
                self.names.append(name)
                columns.numeric.append(column)
                self._numbers.add_column()
                self.missing = np.append(self.missing, self.n_rows)

    def _refuse_long_form(self, head: list[list[str]]) -> None:
        """Rows of time, tag and value would pass for one wild sensor."""
        columns = self._columns
        if len(self.names) == 1 and columns.text and columns.time and len(head) > 5:
            times = {tuple(row[c] for c in columns.time) for row in head}
            if 2 * len(times) <= len(head) + 1:
                raise TableError(
                    "each line seems to hold one tag's value; pivot it to a column a tag"
                )
