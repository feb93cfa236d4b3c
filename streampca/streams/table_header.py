"""Tell a table's titles, names and units from its rows."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from streampca.streams import table_cells as cells
from streampca.streams.table_split import SPACES, split
from streampca.streams.table_text import Line, TableError, check_width

COMMENT = re.compile(r"\s*(?:#(?=\s|$)|//|```|% )")
_MOST_DETAILS = 10
_HOW_TO_SAY = "give the header's line with --header, or --header 0 if there is none"


@dataclass
class Layout:
    """Where a table starts. `names` are empty where the table gives none."""

    names: list[str]
    first_line: int


class _Row:
    """A line's cells, with a letter for each: number, time, status word, other word, or empty."""

    def __init__(self, line: Line, separator: str, width: int | None = None) -> None:
        self.number = line.number
        self.is_comment = bool(COMMENT.match(line.text))
        self.text = COMMENT.sub("", line.text, count=1) if self.is_comment else line.text
        parts = split(self.text, separator, width)
        check_width(len(parts))
        self.cells = [cell.strip() for cell in parts]
        self.kinds = "".join(map(_kind, self.cells))
        self.n_values = 0 if self.is_comment else self.kinds.count("n") + self.kinds.count("t")
        self.extent = len(self.kinds.rstrip())
        self.is_wordy = False  # known once the columns are


def _kind(cell: str) -> str:
    if not cell:
        return " "
    if cells.is_number(cell):
        return "n"
    return "t" if cells.is_time(cell) else "s" if cells.is_status(cell) else "w"


def find_layout(
    lines: list[Line], separator: str, header: int | None, more_may_come: bool
) -> Layout | None:
    """The layout of a table that starts with `lines`, or None if these do not show it.

    Args:
        header: The line of the names if the user gave it, or 0 for none.
        more_may_come: Wait for another line rather than trust one that could be a title.
    """
    rows = [_Row(line, separator) for line in lines]
    valued = [row for row in rows if row.n_values and row.number > (header or 0)]
    if not valued:
        return None
    width = _usual_width(valued, rows, separator)
    if separator == SPACES:
        rows = [
            _Row(line, separator, width) if row.n_values else row
            for line, row in zip(lines, rows, strict=True)
        ]
    rows = [row for row in rows if row.extent]
    body = [r for r in rows if r.n_values and r.number > (header or 0) and len(r.cells) == width]
    kinds = _column_kinds(body)
    _mark_wordy(rows, kinds)
    start = _first_data_row(rows, body, kinds, header)
    above, body = rows[:start], [row for row in body if row.number >= rows[start].number]
    if more_may_come and len(body) < _MOST_DETAILS and _could_be_details(body, above):
        return None
    if header is None and not _header_block(above) and _names_are_numbers(body, kinds):
        header, above, body, start = body[0].number, [body[0]], body[1:], start + 1
    extent = max(row.extent for row in body)
    names_row = _names_row(above, kinds, separator, header, rows[start].number)
    if names_row is None:
        return Layout([""] * extent, rows[start].number)
    try:
        names = _fit_names(names_row, body[0], extent, separator)
    except TableError:
        if more_may_come and len(body) < 3:  # the first row of a feed may be the broken one
            return None
        raise
    return Layout([cells.tidy(name) for name in names], rows[start].number)


def _usual_width(valued: list[_Row], rows: list[_Row], separator: str) -> int:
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


def _column_kinds(body: list[_Row]) -> str:
    """What each column mostly holds, judged from the later rows, which are surely no titles."""
    later = body[len(body) // 2 :]
    columns = ("".join(column) for column in zip(*(row.kinds for row in later), strict=True))
    return "".join(max("ntw", key=c.count) if c.strip(" s") else " " for c in columns)


def _first_data_row(rows: list[_Row], body: list[_Row], kinds: str, header: int | None) -> int:
    def is_solid(row: _Row) -> bool:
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


def _has_data(row: _Row) -> bool:
    """Whether a row holds values or status words, unlike a rule of dashes."""
    has_statuses = "w" not in row.kinds and any(map(str.isalpha, row.text))
    return not row.is_comment and (row.n_values > 0 or has_statuses)


def _is_like_data(row: _Row, kinds: str) -> bool:
    """Whether a row of a table without names is data, in spite of some words."""
    return len(row.cells) == len(kinds) and "t" not in kinds and row.n_values > 1


def _mark_wordy(rows: list[_Row], kinds: str) -> None:
    under_names = False
    for row in rows:
        # Under names, and with no time to tell by, a number shows a row of unknown status words.
        is_data = under_names and row.n_values and "t" not in kinds
        row.is_wordy = not is_data and _has_words_for_values(row, kinds)
        under_names = row.is_wordy and row.extent >= len(kinds) and not row.n_values


def _has_words_for_values(row: _Row, kinds: str) -> bool:
    """Whether a row has words where the table has values, as names and units do."""
    over_values = [k for kind, k in zip(kinds, row.kinds, strict=False) if kind in "nt"]
    n_filled = len(over_values) - over_values.count(" ")
    n_due = kinds.count("n") - row.kinds.startswith(" ")  # an index goes unnamed
    if 2 * n_filled <= n_due or len(row.kinds) < len(kinds.rstrip()) - 1:
        return False
    if ("t", "w") in zip(kinds, row.kinds, strict=False):
        return n_filled > 1 or len(kinds) == 1
    return "w" in row.kinds and "t" not in over_values and 2 * over_values.count("n") < n_filled


def _header_block(above: list[_Row]) -> list[_Row]:
    """The last run of adjacent wordy lines: groups, names, descriptions and units."""
    block: list[_Row] = []
    for row in above:
        if row.is_wordy:
            is_adjacent = block and row.number <= block[-1].number + 1 + block[-1].text.count("\n")
            block = [*block, row] if is_adjacent or _is_units(row) else [row]
    return block


def _is_units(row: _Row) -> bool:
    filled = [cell for cell in row.cells if cell]
    units = list(filter(cells.is_unit, filled))
    # Single letters are as likely to be names.
    return 2 * len(units) > len(filled) and not all(len(u) == 1 and u.isalpha() for u in units)


def _names_row(
    above: list[_Row], kinds: str, separator: str, header: int | None, first_line: int
) -> _Row | None:
    if header == 0:
        return None
    if header:
        if given := [row for row in above if row.number == header]:
            return given[0]
        raise TableError(f"line {header} holds no names; {_HOW_TO_SAY}")

    def rank(row: _Row) -> tuple[float, ...]:
        names = {c for c, kind in zip(row.cells, kinds, strict=False) if c and kind != "t"}
        return (
            not row.cells[0].endswith(":"),
            row.extent <= len(kinds) or separator == SPACES,
            any(map(cells.is_time_name, row.cells)),
            not _is_units(row) or row is block[0],
            # Between spaces, any title has cells enough, so the nearest line is the likeliest.
            row.number if separator == SPACES else len(names),
            not row.is_comment,
        )

    if block := _header_block(above):
        best = max(block, key=rank)
        # Between spaces or in a comment, only its length tells a sentence from the names.
        stands_apart = separator == SPACES and above[-1].number + 1 < first_line
        return (
            None
            if (best.is_comment or stands_apart)
            and best.extent != len(kinds)
            and not any(map(cells.is_time_name, best.cells))
            else best
        )
    # A line that names too few columns is not passed over as a title.
    last = above[-1] if above else None
    is_names = last and not last.is_comment and last.kinds.count("w") > 1 and not last.n_values
    return last if is_names and separator != SPACES else None


def _fit_names(header: _Row, first: _Row, extent: int, separator: str) -> list[str]:
    """One name for each column that is in use."""
    names, width = header.cells, len(first.cells)
    if separator == SPACES and len(names) > width:
        if len(aligned := re.split(r"\s{2,}", header.text.strip())) in (width, width - 1):
            names = aligned
        elif all(map(cells.is_time_name, names[:2])):
            names = [" ".join(names[:2]), *names[2:]]
    is_row_name = first.kinds[0] in "tw" or first.cells[0] in ("0", "1")
    if len(names) == extent - 1 and is_row_name and not cells.is_time_name(names[0]):
        names = ["", *names]  # as R and pandas print tables
    n_named = max((i + 1 for i, name in enumerate(names) if name), default=0)
    if n_named > width or len(names) < extent:
        raise TableError(
            f"line {header.number} names {n_named} columns, but line {first.number} has {width}; "
            f"mend the line, or {_HOW_TO_SAY}"
        )
    return names[: max(n_named, extent)]


def _could_be_details(body: list[_Row], above: list[_Row]) -> bool:
    """Whether the rows so far could be like `Interval, 5` or `Exported, 2024-01-31`."""
    has_names = any(row.is_wordy for row in above)
    if all(row.kinds[0] == "w" for row in body):
        return not has_names or all(row.extent < 3 for row in body)
    return not has_names and not any("n" in row.kinds for row in body)


def _names_are_numbers(body: list[_Row], kinds: str) -> bool:
    """Whether the first row numbers the columns, as pandas does, or gives wavelengths."""
    if len(body) < 2:
        return False
    top = [cell for cell, kind in zip(body[0].cells, kinds, strict=True) if kind == "n" and cell]
    below = [c for row in body[1:] for c, k in zip(row.cells, row.kinds, strict=True) if k == "n"]
    if len(top) < 2 or not all(cell.isdecimal() and len(cell) < 10 for cell in top):
        return False
    numbers = list(map(int, top))
    counts_from_zero = numbers == list(range(len(numbers)))
    if counts_from_zero and not body[0].cells[0]:
        return True
    if len(top) < 3 or 2 * sum(cell.lstrip("-").isdecimal() for cell in below) > len(below):
        return False
    if counts_from_zero:
        return True
    if len(body) > 5 and all(a < b for a, b in pairwise(numbers)):
        raise TableError(f"line {body[0].number} could be names or a row; {_HOW_TO_SAY}")
    return False
