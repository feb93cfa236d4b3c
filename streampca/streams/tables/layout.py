"""How delimited text is laid out: its separator, its names and units, and where its rows start."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, dropwhile, filterfalse, groupby, pairwise
from typing import Any, NamedTuple

from streampca.streams.tables import cells, names
from streampca.streams.tables.cells import MAX_COLUMNS, TableError
from streampca.streams.tables.context import Options
from streampca.streams.tables.guesses import Dialect

SPACES = " "
# On a tie the earlier one wins: beside a tab or a semicolon, a comma is a decimal comma.
_SEPARATORS = "\t;|,"
_HINT = re.compile(r'"?sep=(.)"?', re.IGNORECASE)
COMMENT_MARK = re.compile(r"\s*(?:#(?:\s|$)|//|```|% )")
_TOKEN = re.compile(
    rf"""\"[^"]*" | -\S+ | \d+[.,]\d+(?!\S)  # the usual cases first, for speed
    | (?: {cells.TIME.pattern}
        | (?:scan|i/o|comm|inp|calc|pt|no|intf|over|under|out\ of|not|bad)
          \ (?:timeout|fail|failed|(?:out)?range|created|data|shut|serv|connect|input) ) (?!\S)
    | \S+""",
    re.IGNORECASE | re.VERBOSE,
)
_ENOUGH_TO_TELL = 1000  # characters of a line
_MOST_CELL_LINES = 10
_MOST_DETAILS = 10  # lines such as `Interval, 5` that a feed may send before its header
_SENTENCE = re.compile(
    r"(?i)\b(?:made|created|generated|export(?:ed)?|written|recorded|saved|results|version)\b"
    r"|^[^,;|\t]* (?:by|of|the|from|for|with|and|is|are|was|on|at) [^,;|\t]+$|[:.!]$|: "
)


class Line(NamedTuple):
    number: int
    text: str


def find_separator(texts: Iterable[str]) -> str | None:
    """The separator that most lines with values in them use. None if no line has a value."""
    votes: Counter[str] = Counter()
    hint, is_under_one_name = "", False
    for text in (text[:_ENOUGH_TO_TELL] for text in texts):
        if match := _HINT.fullmatch(text.strip(" ")):
            hint = match[1]
            continue
        tried = [separator for separator in hint or _SEPARATORS if separator in text]
        counts = {s: sum(map(cells.is_value, split(text, s))) for s in [*tried, SPACES]}
        best, tokens = max(tried, key=counts.__getitem__, default=SPACES), split(text, SPACES)
        may_be_decimals = best == "," and (len(tokens) > 1 or is_under_one_name)
        if may_be_decimals and all(cells.is_value(token) for token in tokens if "," in token):
            best = SPACES
        votes[best] += counts[best]
        if not votes.total():
            is_under_one_name = len(tokens) == 1 and "," not in text
    return max(reversed(votes), key=votes.__getitem__) if votes.total() else None


def split(text: str, separator: str, width: int = MAX_COLUMNS) -> list[str]:
    """Between spaces, a timestamp stays whole, and so do words where that gives the due `width`."""
    if separator == SPACES:
        tokens = [token.strip('"') for token in _TOKEN.findall(text)]
        runs = groupby(tokens, cells.is_value) if len(tokens) > width else ()
        joined = [cell for is_value, run in runs for cell in (run if is_value else [" ".join(run)])]
        return joined if len(joined) == width else tokens
    if '"' in text:
        with suppress(csv.Error):  # a cell of more than 128 KiB
            return next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    return text.split(separator)


def has_open_quote(text: str, separator: str) -> bool:
    """Whether the line ends inside a quoted cell. The quote in 6" pipe opens none."""
    if text.count('"') % 2 == 0:
        return False
    before = text.replace('""', "").rpartition('"')[0]
    starts_cell = not before.strip() or before.endswith((separator, separator + " "))
    return starts_cell and before.count('"') % 2 == 0


def whole_rows(lines: Iterable[Line], separator: str, held: list[Line]) -> Iterator[Line]:
    """Join the lines of a row that has line breaks in quoted cells. `held` keeps an open row."""
    for line in lines:
        if held:
            # The quote that closes a cell is followed by its end. Any other shows a row cut short.
            _, quote, rest = line.text.replace('""', "").partition('"')
            if quote and rest[:1] in ("", separator):
                line = Line(held[0].number, "\n".join(part.text for part in [*held, line]))
                held.clear()
            elif quote or len(held) == _MOST_CELL_LINES:
                yield from held
                held.clear()
        if held or has_open_quote(line.text, separator):
            held.append(line)
        else:
            yield line


class Row:
    """A line's cells, with a letter for each: number, time, status word, other word, or empty."""

    def __init__(self, line: Line, separator: str, is_comment: bool, width: int) -> None:
        self.number, self.is_comment = line.number, is_comment
        self.text = COMMENT_MARK.sub("", line.text, count=1) if is_comment else line.text
        self.cells = [cell.strip() for cell in split(self.text, separator, width)]
        cells.check_width(len(self.cells))
        self.kinds = "".join(map(_kind, self.cells))
        self.n_values = 0 if is_comment else self.kinds.count("n") + self.kinds.count("t")
        self.extent = len(self.kinds.rstrip())  # the cells up to the last that is filled
        self.is_wordy = False  # whether it has words where the table has values, as names do

    @property
    def names_a_time(self) -> bool:
        return any(map(names.is_time, self.cells))

    @property
    def is_units(self) -> bool:
        filled = [cell for cell in self.cells if cell and cell != "1"]  # 1 is a unit too
        units = list(filter(names.is_unit_word, filled))
        are_letters = all(len(unit) == 1 and unit.isalpha() for unit in units)  # as names may be
        is_mostly = 2 * len(units) > len(filled) - self.names_a_time
        return is_mostly and not are_letters and not any(map(cells.is_value, filled))


def _kind(cell: str) -> str:
    if not cell or cells.is_number(cell):
        return "n" if cell else " "
    return "t" if cells.is_time(cell) else "s" if cells.is_status(cell) else "w"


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
) -> Dialect | None:
    """None if the lines do not show it, or if `more_may_come` and these could be titles."""
    given, comments = options.header, comment_lines(lines)
    lines = [*whole_rows(lines, separator, held := list[Line]()), *held]
    rows = [Row(line, separator, line.number in comments, MAX_COLUMNS) for line in lines]
    if not (valued := [row for row in rows if row.n_values and row.number > (given or 0)]):
        return None
    width = _usual_width(valued, rows, separator)
    for row in (row for row in valued if separator == SPACES and len(row.cells) > width):
        rows[rows.index(row)] = Row(Line(row.number, row.text), separator, False, width)
    empty = {row.number for row in rows if not row.extent and len(row.cells) == width > 1}
    rows = [row for row in rows if row.extent]
    body = [r for r in rows if r.n_values and r.number > (given or 0) and len(r.cells) == width]
    # What each column mostly holds is judged from the later rows, which are surely no titles.
    columns = zip(*(row.kinds for row in body[len(body) // 2 :]), strict=True)
    kinds = "".join(max("ntw", key=c.count) if set(c) - set(" s") else " " for c in columns)
    for before, row in zip([None, *rows], rows, strict=False):
        row.is_wordy = _is_wordy(row, before, kinds)
    start = _first_data_row(rows, body, kinds, given)
    above, body = rows[:start], [row for row in body if row.number >= rows[start].number]
    if more_may_come and len(body) < _MOST_DETAILS and _could_be_details(body, above):
        return None

    block, found = _header_block(above), next((r for r in above if r.number == given), None)
    if given and not found:
        raise TableError(f"line {given} holds no names; --header 0 says that there are none")
    if given is None and not block and _has_numbers_for_names(body, kinds):
        found, body, start = body[0], body[1:], start + 1
    elif given is None and block:
        stands_apart = separator == SPACES and above[-1].number + 1 < rows[start].number
        found = _likeliest_names(block, kinds, separator, stands_apart, options.warn)
    elif given is None and above and separator != SPACES and above[-1].kinds.count("w") > 1:
        # A line that names too few columns is not passed over as a title.
        found = None if above[-1].is_comment or above[-1].n_values else above[-1]
    first_line, titles = rows[start].number, [""] * max(row.extent for row in body)
    while found and first_line - 1 in empty:  # `transform` answers these too
        first_line -= 1
    try:
        titles = _titles(found, above, body, separator) if found else titles
    except TableError:
        if more_may_come and len(body) < 3:  # the first row of a feed may be the broken one
            return None
        raise
    units = next((row.cells for row in block if found and row is not found and row.is_units), ())
    header_line = found.number if found else 0
    return Dialect("", "text", "", separator, header_line, first_line, titles, units, width)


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


def _is_wordy(row: Row, before: Row | None, kinds: str) -> bool:
    if before and before.is_wordy and before.extent >= len(kinds) and not before.n_values:
        if "w" in row.kinds and row.is_units:
            return True
        # Under names, and with no time to tell by, a number shows a row of unknown status words.
        if row.n_values and "t" not in kinds:
            return False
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


def _header_block(above: list[Row]) -> list[Row]:
    """The last run of adjacent wordy lines: groups, names, descriptions and units."""
    block: list[Row] = []
    for row in (row for row in above if row.is_wordy):
        is_adjacent = block and row.number <= block[-1].number + 1 + block[-1].text.count("\n")
        is_aside = row.is_units and not row.names_a_time
        is_aside |= row.is_comment and not all(r.is_comment for r in block)
        block = [*block, row] if is_adjacent or is_aside else [row]
    return block


def _likeliest_names(
    block: list[Row], kinds: str, separator: str, stands_apart: bool, warn: Callable[[str], None]
) -> Row | None:
    def is_prose(row: Row) -> bool:
        """In a comment, or apart between spaces, a sentence can have as many cells as a row."""
        is_like = row.extent != len(kinds) or _SENTENCE.search(row.text.strip())
        return bool(is_like and (row.is_comment or stands_apart) and not row.names_a_time)

    def rank(row: Row) -> tuple[float, ...]:
        filled = {c for c, kind in zip(row.cells, kinds, strict=False) if c and kind != "t"}
        return (
            not row.cells[0].endswith(":"),
            row.extent <= len(kinds) or separator == SPACES,
            not row.is_units,
            not re.fullmatch(r"[A-Z][a-z]+(?: [a-z]+)+", row.text),  # as a title is written
            not row.is_comment,
            row.names_a_time,
            # Between spaces, any title has cells enough, so the nearest line is the likeliest.
            row.number if separator == SPACES and not row.is_units else len(filled),
            -sum(" " in name for name in filled),
        )

    best, second, *_ = *sorted(filterfalse(is_prose, block), key=rank, reverse=True), None, None
    if best and second and rank(best) == rank(second):
        warn(f"line {best.number} is taken for the names; if not, say --header {second.number}")
    return best


def _titles(header: Row, above: list[Row], body: list[Row], separator: str) -> list[str]:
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
            "mend the line, or give the header's line with --header, or --header 0 if there is none"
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
    spread: Any = accumulate(groups.cells + [""] * len(titles), lambda left, cell: cell or left)
    joined = [
        title if title not in own else group if len(set(own)) == 1 else f"{group} {title}"
        for group, title in zip(spread, titles, strict=False)
    ]
    return joined if len(set(joined)) > len(set(titles)) else titles


def _has_numbers_for_names(body: list[Row], kinds: str) -> bool:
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
