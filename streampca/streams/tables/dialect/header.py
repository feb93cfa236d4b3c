"""Pick the names of the columns from the lines above a table's rows."""

import re
from collections.abc import Callable
from itertools import dropwhile, pairwise

from streampca.streams.tables import cells
from streampca.streams.tables.dialect.split import SPACES, split
from streampca.streams.tables.text import Line, TableError, check_width

COMMENT_MARK = re.compile(r"\s*(?:#(?=\s|$)|//|```|% )")
# A last column that loggers name, and then leave out of the rows that have nothing for it.
REMARKS = re.compile(r"(?:comment|note|remark|annotation|event|marker|message|kommentar)s?", re.I)
_HOW_TO_SAY = "give the header's line with --header, or --header 0 if there is none"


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


class Row:
    """A line's cells, with a letter for each: number, time, status word, other word, or empty."""

    def __init__(
        self, line: Line, separator: str, is_comment: bool, width: int | None = None
    ) -> None:
        self.number = line.number
        self.is_comment = is_comment
        self.text = COMMENT_MARK.sub("", line.text, count=1) if self.is_comment else line.text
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


def header_block(above: list[Row]) -> list[Row]:
    """The last run of adjacent wordy lines: groups, names, descriptions and units."""
    block: list[Row] = []
    for row in above:
        if row.is_wordy:
            is_adjacent = block and row.number <= block[-1].number + 1 + block[-1].text.count("\n")
            block = [*block, row] if is_adjacent or is_units(row) else [row]
    return block


def is_units(row: Row) -> bool:
    filled = [cell for cell in row.cells if cell and cell != "1"]  # 1 is a unit too
    units = list(filter(cells.is_unit, filled))
    # Single letters are as likely to be names.
    is_plain = all(len(unit) == 1 and unit.isalpha() for unit in units)
    has_values = any(map(cells.is_value, filled))
    return 2 * len(units) > len(filled) and not is_plain and not has_values


def find_names(
    above: list[Row],
    kinds: str,
    separator: str,
    header: int | None,
    first_line: int,
    warn: Callable[[str], None],
) -> Row | None:
    if header == 0:
        return None
    if header:
        if given := [row for row in above if row.number == header]:
            return given[0]
        raise TableError(f"line {header} holds no names; {_HOW_TO_SAY}")

    def rank(row: Row) -> tuple[float, ...]:
        names = {c for c, kind in zip(row.cells, kinds, strict=False) if c and kind != "t"}
        return (
            not row.cells[0].endswith(":"),
            row.extent <= len(kinds) or separator == SPACES,
            any(map(cells.is_time_name, row.cells)),
            not is_units(row) or row is block[0],
            # Between spaces, any title has cells enough, so the nearest line is the likeliest.
            row.number if separator == SPACES else len(names),
            not row.is_comment,
            -sum(" " in name for name in names),
        )

    if block := header_block(above):
        best = max(block, key=rank)
        if rivals := [row for row in block if row is not best and rank(row) == rank(best)]:
            warn(
                f"line {best.number} is taken for the names, and line {rivals[0].number} is "
                "passed over; --header chooses another"
            )
        # Between spaces or in a comment, only its length tells a sentence from the names.
        stands_apart = separator == SPACES and above[-1].number + 1 < first_line
        may_be_prose = best.is_comment or stands_apart
        fits = best.extent == len(kinds) or any(map(cells.is_time_name, best.cells))
        return None if may_be_prose and not fits else best
    # A line that names too few columns is not passed over as a title.
    last = above[-1] if above else None
    is_names = last and not last.is_comment and last.kinds.count("w") > 1 and not last.n_values
    return last if is_names and separator != SPACES else None


def fit_names(header: Row, first: Row, extent: int, separator: str) -> list[str]:
    """One name for each column that is in use."""
    names, width = header.cells, len(first.cells)
    if separator == SPACES and len(names) > width:
        if len(aligned := re.split(r"\s{2,}", header.text.strip())) in (width, width - 1):
            names = aligned
        elif all(map(cells.is_time_name, names[:2])):
            names = [" ".join(names[:2]), *names[2:]]
    is_row_name = first.kinds[0] in "tw" or first.cells[0] in ("0", "1")
    time_is_first = cells.is_time_name(names[0]) and first.kinds[:2] not in ("nt", "wt")
    if len(names) == extent - 1 and is_row_name and not time_is_first:
        names = ["", *names]  # as R and pandas print tables
    n_named = max((i + 1 for i, name in enumerate(names) if name), default=0)
    if n_required(names[:n_named]) > width or len(names) < extent:
        raise TableError(
            f"line {header.number} names {n_named} columns, but line {first.number} has {width}; "
            f"mend the line, or {_HOW_TO_SAY}"
        )
    return names[: max(n_named, extent)]


def n_required(names: list[str]) -> int:
    """How many cells a row must have."""
    return len(list(dropwhile(REMARKS.fullmatch, reversed(names))))


def told_apart(names: list[str], header: Row, above: list[Row]) -> list[str]:
    """Under a line of tags, each with its own `Time` and `Value`, the tags are the names."""
    filled = [name for name in names if name]
    block = [row for row in header_block(above) if row.number < header.number]
    tags = [r for r in above if r.number == header.number - 1 and not r.is_comment] or block
    if not tags or 2 * len(set(filled)) > len(filled):
        return names
    spread = [*tags[-1].cells, *[""] * len(names)]
    for column in range(1, len(spread)):
        spread[column] = spread[column] or spread[column - 1]
    is_lone = len({name for name in filled if not cells.is_time_name(name)}) == 1
    joined = [
        name if cells.is_time_name(name) or not name else tag if is_lone else f"{tag} {name}"
        for tag, name in zip(spread, names, strict=False)
    ]
    return joined if len(set(joined)) > len(set(names)) and all(spread[1:]) else names


def names_are_numbers(body: list[Row], kinds: str) -> bool:
    """Whether the first row numbers the columns, as pandas does. Wavelengths are left in doubt."""
    if len(body) < 2:
        return False
    top, *below = (
        [c for c, kind in zip(row.cells, kinds, strict=True) if kind == "n" and c] for row in body
    )
    counts_from_zero = len(top) > 1 and top == [str(n) for n in range(len(top))]
    if counts_from_zero and not body[0].cells[0]:
        return True
    are_whole = [cell.lstrip("-").isdecimal() for row in below for cell in row]
    stands_out = (
        len(top) > 2 and all(map(str.isdecimal, top)) and 2 * sum(are_whole) < len(are_whole)
    )
    if stands_out and counts_from_zero:
        return True
    is_long = len(top) >= 10 and not any(map(_is_ordered, below))
    if (stands_out or is_long) and len(below) >= 5 and _is_ordered(top):
        raise TableError(f"line {body[0].number} could be names or a row; {_HOW_TO_SAY}")
    return False


def _is_ordered(row: list[str]) -> bool:
    steps = [b - a for a, b in pairwise(cells.rough_values(row))]
    return len(steps) == len(row) - 1 > 0 and (min(steps) > 0 or max(steps) < 0)
