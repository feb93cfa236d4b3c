"""Find where a table's rows start, below its titles, names and units."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from streampca.streams.tables import cells
from streampca.streams.tables.dialect.header import (
    Row,
    comment_lines,
    find_names,
    fit_names,
    header_block,
    is_units,
    n_required,
    names_are_numbers,
    told_apart,
)
from streampca.streams.tables.dialect.split import SPACES, split
from streampca.streams.tables.text import Line, TableError

_MOST_DETAILS = 10


@dataclass
class Layout:
    """Where a table starts. `names` are empty where the table gives none.

    Attributes:
        least_width: The cells that a row must have: all but a last column of remarks.
    """

    names: list[str]
    units: list[str]
    header_line: int
    first_line: int
    least_width: int
    starts_with_text: bool


def find_layout(
    lines: list[Line],
    separator: str,
    header: int | None,
    more_may_come: bool,
    warn: Callable[[str], None],
) -> Layout | None:
    """The layout of a table that starts with `lines`, or None if these do not show it.

    Args:
        header: The line of the names if the user gave it, or 0 for none.
        more_may_come: Wait for another line rather than trust one that could be a title.
    """
    comments = comment_lines(lines)
    rows = [Row(line, separator, line.number in comments) for line in lines]
    valued = [row for row in rows if row.n_values and row.number > (header or 0)]
    if not valued:
        return None
    width = _usual_width(valued, rows, separator)
    if separator == SPACES:
        rows = [
            Row(line, separator, False, width) if row.n_values else row
            for line, row in zip(lines, rows, strict=True)
        ]
    empty = {row.number for row in rows if not row.extent and len(row.cells) == width > 1}
    rows = [row for row in rows if row.extent]
    body = [r for r in rows if r.n_values and r.number > (header or 0) and len(r.cells) == width]
    kinds = _column_kinds(body)
    _mark_wordy(rows, kinds)
    start = _first_data_row(rows, body, kinds, header)
    above, body = rows[:start], [row for row in body if row.number >= rows[start].number]
    if more_may_come and len(body) < _MOST_DETAILS and _could_be_details(body, above):
        return None
    if header is None and not header_block(above) and names_are_numbers(body, kinds):
        header, above, body, start = body[0].number, [body[0]], body[1:], start + 1
    extent = max(row.extent for row in body)
    names_row = find_names(above, kinds, separator, header, rows[start].number, warn)
    first_line, is_text = rows[start].number, kinds[0] == "w"
    if names_row is None:
        return Layout([""] * extent, [], 0, first_line, extent, is_text)
    while first_line - 1 in empty:  # `transform` answers these too
        first_line -= 1
    try:
        names = fit_names(names_row, body[0], extent, separator)
    except TableError:
        if more_may_come and len(body) < 3:  # the first row of a feed may be the broken one
            return None
        raise
    names = [cells.tidy(name) for name in told_apart(names, names_row, above)]
    units = [r.cells for r in above if r.number > names_row.number and r.is_wordy and is_units(r)]
    least = n_required(names)
    return Layout(names, units[0] if units else [], names_row.number, first_line, least, is_text)


def _usual_width(valued: list[Row], rows: list[Row], separator: str) -> int:
    """The width of the rows that hold most of the values."""
    weights: Counter[int] = Counter()
    for row in reversed(valued):
        weights[len(row.cells)] += row.n_values
    width = max(weights, key=weights.__getitem__)
    # Between spaces, a status of two words makes a row look wider than its header.
    if separator == SPACES and (above := [r for r in rows if r.extent and not r.n_values]):
        named = len(above[-1].cells)
        if all(len(split(row.text, SPACES, named)) == named for row in valued):
            return named
    return width


def _column_kinds(body: list[Row]) -> str:
    """What each column mostly holds, judged from the later rows, which are surely no titles."""
    later = body[len(body) // 2 :]
    columns = ("".join(column) for column in zip(*(row.kinds for row in later), strict=True))
    return "".join(max("ntw", key=c.count) if c.strip(" s") else " " for c in columns)


def _first_data_row(rows: list[Row], body: list[Row], kinds: str, header: int | None) -> int:
    def is_solid(row: Row) -> bool:
        pairs = list(zip(kinds, row.kinds, strict=True))
        if "t" in kinds:
            return ("t", "t") in pairs and (("n", "n") in pairs or "w" not in row.kinds)
        return ("n", "w") not in pairs and ("n", "t") not in pairs

    start = rows.index(next(filter(is_solid, body), body[0]))
    # Rows of unknown status words, and broken rows, may stand between the header and this one.
    for index in reversed(range(start)):
        row = rows[index]
        if row.number == header or (header is None and row.is_wordy):
            below = (i for i in range(index + 1, start) if not rows[i].is_wordy)
            return next((i for i in below if _has_data(rows[i])), start)
    while start and _is_like_data(rows[start - 1], kinds):
        start -= 1
    return start


def _has_data(row: Row) -> bool:
    """Whether a row holds values or status words, unlike a rule of dashes."""
    has_statuses = "w" not in row.kinds and any(map(str.isalpha, row.text))
    return not row.is_comment and (row.n_values > 0 or has_statuses)


def _is_like_data(row: Row, kinds: str) -> bool:
    """Whether a row of a table without names is data, in spite of some words."""
    return len(row.cells) == len(kinds) and "t" not in kinds and row.n_values > 1


def _mark_wordy(rows: list[Row], kinds: str) -> None:
    under_names = False
    for row in rows:
        # Under names, and with no time to tell by, a number shows a row of unknown status words.
        is_data = under_names and row.n_values and "t" not in kinds
        has_units = under_names and "w" in row.kinds and is_units(row)
        row.is_wordy = has_units or (not is_data and _has_words_for_values(row, kinds))
        under_names = row.is_wordy and row.extent >= len(kinds) and not row.n_values


def _has_words_for_values(row: Row, kinds: str) -> bool:
    """Whether a row has words where the table has values, as names and units do."""
    over_values = [k for kind, k in zip(kinds, row.kinds, strict=False) if kind in "nt"]
    n_filled = len(over_values) - over_values.count(" ")
    n_due = kinds.count("n") - row.kinds.startswith(" ")  # an index goes unnamed
    if 2 * n_filled <= n_due or len(row.kinds) < len(kinds.rstrip()) - 1:
        return False
    if ("t", "w") in zip(kinds, row.kinds, strict=False):
        return n_filled > 1 or len(kinds) == 1
    return "w" in row.kinds and "t" not in over_values and 2 * over_values.count("n") < n_filled


def _could_be_details(body: list[Row], above: list[Row]) -> bool:
    """Whether the rows so far could be units, `Interval, 5` or `Exported, 2024-01-31`."""
    has_names = any(row.is_wordy for row in above)
    if all(row.is_wordy for row in body):
        return True
    if all(row.kinds[0] == "w" for row in body):
        return not has_names or all(row.extent < 3 for row in body)
    return not has_names and not any("n" in row.kinds for row in body)
