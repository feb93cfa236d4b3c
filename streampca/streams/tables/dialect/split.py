"""Find what separates the cells of a table, and split its lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

from streampca.streams.tables import cells
from streampca.streams.tables.text import Line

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


def find_separator(texts: Iterable[str]) -> str | None:
    """The separator that most lines with values in them use. None if no line has a value."""
    votes: Counter[str] = Counter()
    hint = names = None
    for text in texts:
        if match := _HINT.fullmatch(text.strip(" ")):
            hint = match[1]
            continue
        start = text[:_ENOUGH_TO_TELL]
        counts = {s: _count_values(start, s) for s in hint or _SEPARATORS if s in start}
        best = max(counts, key=counts.__getitem__, default=SPACES)
        tokens = _tokens(start)
        # Under a single name, 21,5 is one number.
        may_be_decimals = len(tokens) > 1 or (names and "," not in names)
        if best == "," and may_be_decimals and all(cells.is_value(t) for t in tokens if "," in t):
            best = SPACES
        n_values = _count_values(start, best)
        votes[best] += n_values
        if not votes.total():
            names = start if len(tokens) == 1 else None
    return max(reversed(votes), key=votes.__getitem__) if votes.total() else None


def split(text: str, separator: str, width: int | None = None) -> list[str]:
    """The cells of a line. `width` says how many are due, which helps between spaces."""
    if separator == SPACES:
        return _join_words(_tokens(text), width)
    if '"' not in text:
        return text.split(separator)
    try:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a cell of more than 128 KiB
        return [text]


def has_open_quote(text: str, separator: str) -> bool:
    """Whether the line ends inside a quoted cell. The quote in 6" pipe opens none."""
    if text.count('"') % 2 == 0:
        return False
    before = text.replace('""', "").rpartition('"')[0]
    return before.count('"') % 2 == 0 and (
        not before.strip() or before.endswith((separator, separator + " "))
    )


def _count_values(text: str, separator: str) -> int:
    return sum(map(cells.is_value, split(text, separator)))


def _tokens(text: str) -> list[str]:
    """What stands between spaces, with quoted text, timestamps and usual statuses kept whole."""
    return [token.strip('"') for token in _TOKEN.findall(text)]


def _join_words(tokens: list[str], width: int | None) -> list[str]:
    """Put a status of several words together again, where that gives the due width."""
    if width is None or len(tokens) <= width:
        return tokens
    runs = groupby(tokens, cells.is_value)
    joined = [cell for is_value, run in runs for cell in (run if is_value else [" ".join(run)])]
    return joined if len(joined) == width else tokens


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
