"""Pick the names of the columns from the lines above a table's rows."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import accumulate, dropwhile, pairwise

from streampca.streams.tables import cells, names
from streampca.streams.tables.dialect.split import COMMENT_MARK, SPACES, split
from streampca.streams.tables.text import Line, TableError, check_width

_HOW_TO_SAY = "give the header's line with --header, or --header 0 if there is none"
_SENTENCE = re.compile(
    r"(?i)\b(?:made|created|generated|export(?:ed)?|written|recorded|saved|results|version)\b"
    r"|^[^,;|\t]* (?:by|of|the|from|for|with|and|is|are|was|on|at) [^,;|\t]+$|[:.!]$|: "
)


class Row:
    """A line's cells, with a letter for each: number, time, status word, other word, or empty.

    Attributes:
        extent: The cells up to the last that is filled.
        is_wordy: Whether it has words where the table has values, as names and units do.
    """

    def __init__(
        self, line: Line, separator: str, is_comment: bool, width: int | None = None
    ) -> None:
        self.number, self.is_comment, self.is_wordy = line.number, is_comment, False
        self.text = COMMENT_MARK.sub("", line.text, count=1) if is_comment else line.text
        self.cells = [cell.strip() for cell in split(self.text, separator, width)]
        check_width(len(self.cells))
        self.kinds = "".join(map(_kind, self.cells))
        self.n_values = 0 if is_comment else self.kinds.count("n") + self.kinds.count("t")
        self.extent = len(self.kinds.rstrip())

    @property
    def is_units(self) -> bool:
        filled = [cell for cell in self.cells if cell and cell != "1"]  # 1 is a unit too
        units = list(filter(names.is_unit_word, filled))
        # Single letters are as likely to be names.
        is_plain = all(len(unit) == 1 and unit.isalpha() for unit in units)
        has_values = any(map(cells.is_value, filled))
        return 2 * len(units) > len(filled) - any(map(names.is_time, filled)) and not (
            is_plain or has_values
        )


@lru_cache(1024)
def _kind(cell: str) -> str:
    if not cell or cells.is_number(cell):
        return "n" if cell else " "
    return "t" if cells.is_time(cell) else "s" if cells.is_status(cell) else "w"


def header_block(above: list[Row]) -> list[Row]:
    """The last run of adjacent wordy lines: groups, names, descriptions and units."""
    block: list[Row] = []
    for row in (row for row in above if row.is_wordy):
        is_adjacent = block and row.number <= block[-1].number + 1 + block[-1].text.count("\n")
        is_aside = row.is_units and not any(map(names.is_time, row.cells))
        is_aside |= row.is_comment and not all(r.is_comment for r in block)
        block = [*block, row] if is_adjacent or is_aside else [row]
    return block


def find_header(
    above: list[Row], first: Row, kinds: str, separator: str, warn: Callable[[str], None]
) -> Row | None:
    def is_prose(row: Row) -> bool:
        """In a comment, or apart between spaces, a sentence can have as many cells as a row."""
        stands_apart = separator == SPACES and above[-1].number + 1 < first.number
        if not (row.is_comment or stands_apart) or any(map(names.is_time, row.cells)):
            return False
        return row.extent != len(kinds) or bool(_SENTENCE.search(row.text.strip()))

    def rank(row: Row) -> tuple[float, ...]:
        filled = {c for c, kind in zip(row.cells, kinds, strict=False) if c and kind != "t"}
        return (
            not row.cells[0].endswith(":"),
            row.extent <= len(kinds) or separator == SPACES,
            not row.is_units,
            not re.fullmatch(r"[A-Z][a-z]+(?: [a-z]+)+", row.text),  # as a title is written
            not row.is_comment,
            any(map(names.is_time, row.cells)),
            # Between spaces, any title has cells enough, so the nearest line is the likeliest.
            row.number if separator == SPACES and not row.is_units else len(filled),
            -sum(" " in name for name in filled),
        )

    if block := header_block(above):
        block = [row for row in block if not is_prose(row)]
        best = max(block, key=rank, default=None)
        if best and (rivals := [r for r in block if r is not best and rank(r) == rank(best)]):
            warn(
                f"line {best.number} is taken for the names; if they are on line "
                f"{rivals[0].number}, say --header {rivals[0].number}"
            )
        return best
    # A line that names too few columns is not passed over as a title.
    last = above[-1] if above and separator != SPACES else None
    is_names = last and not last.is_comment and last.kinds.count("w") > 1 and not last.n_values
    return last if is_names else None


def column_titles(header: Row, above: list[Row], body: list[Row], separator: str) -> list[str]:
    """One name for each column that is in use."""
    titles, first, extent = header.cells, body[0], max(row.extent for row in body)
    titles, width = [re.sub(r"^#(?=[^\W\d])", "", titles[0]), *titles[1:]], len(first.cells)
    if separator == SPACES and len(titles) > width:
        if len(aligned := re.split(r"\s{2,}", header.text.strip())) in (width, width - 1):
            titles = aligned
        elif all(map(names.is_time, titles[:2])):
            titles = [" ".join(titles[:2]), *titles[2:]]
    is_row_name = first.kinds[0] in "tw" or first.cells[0] in ("0", "1")
    time_is_first = names.is_time(titles[0]) and first.kinds[:2] not in ("nt", "wt")
    if len(titles) == extent - 1 and is_row_name and not time_is_first:
        titles = ["", *titles]  # as R and pandas print tables
    n_named = max((i + 1 for i, title in enumerate(titles) if title), default=0)
    if n_required(titles[:n_named]) > width or len(titles) < extent:
        raise TableError(
            f"line {header.number} names {n_named} columns, but line {first.number} has {width}; "
            f"mend the line, or {_HOW_TO_SAY}"
        )
    groups = [r for r in above if r.number < header.number and not r.is_comment]
    groups = [r for r in groups if r.number == header.number - 1 or r.is_wordy]
    titles = titles[: max(n_named, extent)]
    return list(map(cells.tidy, _with_groups(titles, groups[-1]) if groups else titles))


def n_required(titles: list[str]) -> int:
    """How many cells a row must have. Loggers name a last column of remarks, and leave it out."""
    return len(list(dropwhile(names.is_remark, reversed(titles))))


def _with_groups(titles: list[str], groups: Row) -> list[str]:
    """Names that repeat are told apart by the line above, where a merged cell spans each group."""
    own = [title for title in titles if title and not names.is_time(title)]
    above = groups.cells + [""] * len(titles)
    spread: Iterator[str] = accumulate(above, lambda left, cell: cell or left)
    joined = [
        title if title not in own else group if len(set(own)) == 1 else f"{group} {title}"
        for group, title in zip(spread, titles, strict=False)
    ]
    return joined if len(set(joined)) > len(set(titles)) else titles


def has_numbers_for_names(body: list[Row], kinds: str) -> bool:
    """Whether the first row numbers the columns, as pandas does. Wavelengths are left in doubt."""
    top, *below = (
        [c for c, kind in zip(row.cells, kinds, strict=True) if kind == "n" and c] for row in body
    )
    are_whole = [cell.lstrip("-").isdecimal() for row in below for cell in row]
    stands_out = len(top) > 2 and "".join(top).isdecimal() and 2 * sum(are_whole) < len(are_whole)
    counts_from_zero = len(top) > 1 and top == [str(n) for n in range(len(top))]
    if below and counts_from_zero and (stands_out or not body[0].cells[0]):
        return True
    is_long = len(top) >= 10 and not any(map(_is_ordered, below))
    if (stands_out or is_long) and len(below) >= 5 and _is_ordered(top):
        line = body[0].number
        raise TableError(f"line {line} could be names or a row; say --header {line} or --header 0")
    return False


def _is_ordered(row: list[str]) -> bool:
    steps = [b - a for a, b in pairwise(cells.rough_values(row))]
    return len(steps) == len(row) - 1 > 0 and (min(steps) > 0 or max(steps) < 0)
