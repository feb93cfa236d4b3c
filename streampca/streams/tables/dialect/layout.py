"""Find where a table's rows start, below its titles, names and units."""

import re
from collections import Counter
from typing import NamedTuple

from streampca.streams.tables import cells
from streampca.streams.tables.dialect import header
from streampca.streams.tables.dialect.header import Row
from streampca.streams.tables.dialect.split import COMMENT_MARK, SPACES, split, whole_rows
from streampca.streams.tables.options import Options
from streampca.streams.tables.text import Line, TableError

_MOST_DETAILS = 10  # lines such as `Interval, 5` that a feed may send before its header


class Layout(NamedTuple):
    """Where a table starts. `names` are empty where it gives none, and a row has `width` cells."""

    separator: str
    names: list[str]
    units: list[str]
    header_line: int
    first_line: int
    width: int


def comment_lines(lines: list[Line]) -> set[int]:
    """The numbers of the comments. Under a header, `# 2 pump,1.5` is a row and no comment."""
    comments, has_begun = set(), False
    for line in lines:
        if not (mark := COMMENT_MARK.match(line.text)):
            has_begun = has_begun or bool(line.text.strip())
            continue
        first, *others = re.split(r"[\t;|,]", line.text[mark.end() :], maxsplit=20)
        if not has_begun or cells.is_time(first) or not any(map(cells.is_value, others)):
            comments.add(line.number)
    return comments


def find_layout(
    lines: list[Line], separator: str, options: Options, more_may_come: bool
) -> Layout | None:
    """The layout of a table that starts with `lines`, or None if these do not show it.

    Args:
        more_may_come: Wait for another line rather than trust one that could be a title.
    """
    given, comments = options.header, comment_lines(lines)
    lines = [*whole_rows(lines, separator, held := list[Line]()), *held]
    rows = [Row(line, separator, line.number in comments) for line in lines]
    if not (valued := [row for row in rows if row.n_values and row.number > (given or 0)]):
        return None
    width = _usual_width(valued, rows, separator)
    if separator == SPACES:
        rows = [
            Row(line, separator, False, width) if row.n_values else row
            for line, row in zip(lines, rows, strict=True)
        ]
    empty = {row.number for row in rows if not row.extent and len(row.cells) == width > 1}
    rows = [row for row in rows if row.extent]
    body = [r for r in rows if r.n_values and r.number > (given or 0) and len(r.cells) == width]
    # What each column mostly holds is judged from the later rows, which are surely no titles.
    columns = zip(*(row.kinds for row in body[len(body) // 2 :]), strict=True)
    kinds = "".join(max("ntw", key=c.count) if set(c) - set(" s") else " " for c in columns)
    _mark_wordy(rows, kinds)
    start = _first_data_row(rows, body, kinds, given)
    above, body = rows[:start], [row for row in body if row.number >= rows[start].number]
    if more_may_come and len(body) < _MOST_DETAILS and _could_be_details(body, above):
        return None

    found = next((row for row in above if row.number == given), None)
    if given and not found:
        raise TableError(f"line {given} holds no names; --header 0 says that there are none")
    if given is None:
        found = header.find_header(above, rows[start], kinds, separator, options.warn)
        if not header.header_block(above) and header.has_numbers_for_names(body, kinds):
            found, body, start = body[0], body[1:], start + 1
    first_line = rows[start].number
    if found is None:
        return Layout(separator, [""] * max(row.extent for row in body), [], 0, first_line, width)
    while first_line - 1 in empty:  # `transform` answers these too
        first_line -= 1
    try:
        titles = header.column_titles(found, above, body, separator)
    except TableError:
        if more_may_come and len(body) < 3:  # the first row of a feed may be the broken one
            return None
        raise
    units = (r.cells for r in header.header_block(above) if r is not found and r.is_units)
    return Layout(separator, titles, next(units, []), found.number, first_line, width)


def _usual_width(valued: list[Row], rows: list[Row], separator: str) -> int:
    """The width of the rows that hold most of the values."""
    # Between spaces, a status of two words makes a row look wider than its header.
    if separator == SPACES and (above := [r for r in rows if r.extent and not r.n_values]):
        named = len(above[-1].cells)
        if all(len(split(row.text, SPACES, named)) == named for row in valued):
            return named
    weights: Counter[int] = Counter()
    for row in reversed(valued):
        weights[len(row.cells)] += row.n_values
    return max(weights, key=weights.__getitem__)


def _mark_wordy(rows: list[Row], kinds: str) -> None:
    under_names = False
    for row in rows:
        # Under names, and with no time to tell by, a number shows a row of unknown status words.
        is_data = under_names and row.n_values and "t" not in kinds
        has_units = under_names and "w" in row.kinds and row.is_units
        row.is_wordy = has_units or (not is_data and _has_words_for_values(row, kinds))
        under_names = row.is_wordy and row.extent >= len(kinds) and not row.n_values


def _has_words_for_values(row: Row, kinds: str) -> bool:
    if "w" not in row.kinds or len(row.kinds) < len(kinds.rstrip()) - 1:
        return False
    over_values = [k for kind, k in zip(kinds, row.kinds, strict=False) if kind in "nt"]
    n_filled = len(over_values) - over_values.count(" ")
    if 2 * n_filled <= kinds.count("n") - row.kinds.startswith(" "):  # an index goes unnamed
        return False
    if ("t", "w") in zip(kinds, row.kinds, strict=False):
        return n_filled > 1 or len(kinds) == 1
    return "t" not in over_values and 2 * over_values.count("n") < n_filled


def _first_data_row(rows: list[Row], body: list[Row], kinds: str, given: int | None) -> int:
    def is_surely_data(row: Row) -> bool:
        pairs = list(zip(kinds, row.kinds, strict=True))
        if "t" in kinds:
            return ("t", "t") in pairs and (("n", "n") in pairs or "w" not in row.kinds)
        return ("n", "w") not in pairs and ("n", "t") not in pairs

    def may_be_data(row: Row) -> bool:  # values or status words, unlike a rule of dashes
        has_statuses = "w" not in row.kinds and any(map(str.isalpha, row.text))
        return not (row.is_comment or row.is_wordy) and (row.n_values > 0 or has_statuses)

    start = rows.index(next(filter(is_surely_data, body), body[0]))
    # Rows of unknown status words, and broken rows, may stand between the header and this one.
    for index in reversed(range(start)):
        if rows[index].number == given or (given is None and rows[index].is_wordy):
            return next((i for i in range(index + 1, start) if may_be_data(rows[i])), start)
    while start and "t" not in kinds and rows[start - 1] in body and rows[start - 1].n_values > 1:
        start -= 1
    return start


def _could_be_details(body: list[Row], above: list[Row]) -> bool:
    """Whether the rows so far could be units, `Interval, 5` or `Exported, 2024-01-31`."""
    has_names = any(row.is_wordy for row in above)
    if all(row.is_wordy for row in body):
        return True
    if all(row.kinds[0] == "w" for row in body):
        return not has_names or all(row.extent < 3 for row in body)
    return not has_names and not any("n" in row.kinds for row in body)
