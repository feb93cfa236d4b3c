"""Lines of the right width that are no rows: empty ones, totals, words, the header again."""

import re
from collections.abc import Collection, Sequence
from itertools import compress

from streampca.streams.tables import cells, roles
from streampca.streams.tables.formats.source import EMPTY, Chunk, Source
from streampca.streams.tables.text import TableError

_TOTALS = re.compile(r"\s*(?:(?:grand |sub)?totals?|sum|summe|gesamt):?\s*", re.IGNORECASE)
_STATISTICS = re.compile(r"\s*(?:average|avg|mean|min|max|minimum|maximum|count|std)\W*", re.I)
_DIGITS = frozenset("0123456789")
_HEADER_AGAIN = "Repeated headers"


class Strays:
    def __init__(
        self,
        source: Source,
        times: roles.Times,
        numeric: Sequence[int],
        names: Collection[int | None],
        keeps_empty: bool,
    ) -> None:
        self._source, self._numeric, self._keeps_empty = source, numeric, keeps_empty
        self._has_time = bool(times.columns)
        self._header = [cells.folded(name) for name in source.names]
        first = roles.filled(source.head, 0)
        self._starts_with_words = 0 in names or 2 * sum(map(cells.is_value, first)) < len(first)
        # A row nearly always has a value here, so that few need a closer look.
        self._telltale = max(
            [*times.columns[:1], *numeric[:8], 0],
            key=lambda c: sum(map(cells.is_value, roles.filled(source.head[-20:], c))),
        )

    def without(self, chunk: Chunk) -> Chunk:
        """The chunk with its stray lines moved to its faults."""
        if self._source.has_types:
            return chunk
        columns = list(map(cells.texts, chunk.columns))
        telltales = columns[self._telltale]
        doubtful = set()
        if telltales and not "0" <= min(telltales) <= max(telltales) < ":":  # all start with digits
            doubtful = {row for row, cell in enumerate(telltales) if cell[:1] not in _DIGITS}
        if sums := {c for c in set(columns[0]) if c[:1] not in _DIGITS and self._sums_up(c)}:
            doubtful.update(row for row, cell in enumerate(columns[0]) if cell in sums)
        faults = {
            row: fault
            for row in sorted(doubtful)
            if columns[0][row] in sums or not cells.is_number(columns[self._telltale][row])
            if (fault := self._fault(chunk.lines[row], [column[row] for column in columns]))
        }
        if not faults:
            return chunk
        keep = [row not in faults for row in range(len(chunk.lines))]
        reported = [(chunk.lines[row], why) for row, why in faults.items() if why != _HEADER_AGAIN]
        return Chunk(
            list(compress(chunk.lines, keep)),
            [list(compress(column, keep)) for column in columns],
            chunk.faults + reported,
        )

    def _sums_up(self, cell: str) -> bool:
        if self._starts_with_words:  # `Total` may be a tag, if it comes as often as the others
            is_common = (
                roles.filled(self._source.head, 0).count(cell) > 2
                if _TOTALS.fullmatch(cell)
                else True
            )
            return not is_common
        return bool(_TOTALS.fullmatch(cell) or _STATISTICS.fullmatch(cell))

    def _fault(self, line: int, row: list[str]) -> str | None:
        if self._sums_up(row[0]):
            return f"{cells.quoted(row[0])} sums up other rows"
        if any(map(cells.is_value, row)):
            return None
        if not any(map(str.strip, row)):
            return None if self._keeps_empty else EMPTY
        names = [cells.folded(cell) for cell in row]
        if names == self._header:
            return _HEADER_AGAIN
        if 2 * len(set(names) & set(self._header) - {""}) > len(names):
            raise TableError(f"line {line}: a second header has other columns than the first")
        # A row of statuses has only its sensors missing, but one with a time must say which.
        numeric = [row[c] for c in self._numeric if c or not self._starts_with_words]
        if self._has_time or not all(map(cells.is_status, numeric)):
            return "it holds no number"
        return None
