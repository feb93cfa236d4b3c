"""What the stages of one read share: the user's options, and the account of what is left out."""

import operator
import re
import warnings
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.streams.tables import cells
from streampca.streams.tables.guesses import Bookmark, Guesses
from streampca.streams.tables.rows import Flags, Numbering
from streampca.streams.tables.times import DateOrder

FILE = "\0file"  # a column that holds the name of each row's file
# These lines are counted, but are nobody's mistake.
EMPTY, COMMENT = "Empty rows passed over", "Comment lines passed over"
_MOST_REPORTS = 10
_RECENT = 40  # rows
_RELATIONS = {
    **{">=": operator.ge, "<=": operator.le, "==": operator.eq, "!=": operator.ne},
    **{"<>": operator.ne, ">": operator.gt, "<": operator.lt, "=": operator.eq},
}
_COMPARISON = re.compile(rf"([^<>=!]+)({'|'.join(_RELATIONS)})([^<>=!()]+)")
# `and` and `or` join comparisons, but may also stand in a column's name.
_JOINT = r"([<>=][^<>=]*?)(?:\s+(?:{})\s+|\s*{}{{1,2}}\s*)"


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `open_table`. The first twelve are the commands' options of those names.

    Attributes:
        label: The column of class labels.
        group: The column of asset names.
        expected: A model's columns, to be delivered in this order.
        takes_new: Append the sensors that are not among `expected`.
        running: A condition such as "Current>0.5", for `Block.running`.
        angles: Columns that wrap at 360, and so are not averaged by `every`, which implies `timed`.
        timed: Put the rows in time order, mark gaps, and put irregular rows on a grid.
        after: Where an earlier read stopped. The rows that it saw are skipped.
        every_row: Deliver empty rows too, and the rows of several assets, as `transform` needs.
        row_by_row: Deliver each row of a pipe as it comes, rather than wait for its end.
        warn: Is told of each line that is skipped.
        heard: Is called whenever text has arrived, although it may complete no row.
    """

    columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    time: str | None = None
    long: str | None = None
    header: int | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    missing: Sequence[float] = ()
    dates: str | None = None
    timezone: str | None = None
    every: float | str | None = None
    label: str | None = None
    group: str | None = None
    expected: Sequence[str] | None = None
    takes_new: bool = False
    running: str | None = None
    angles: Sequence[str] = ()
    timed: bool = False
    after: Bookmark | None = None
    every_row: bool = False
    row_by_row: bool = True
    warn: Callable[[str], None] = warnings.warn
    heard: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"the decimal mark must be . or , and not {self.decimal!r}")
        if self.dates not in (None, "day-first", "month-first"):
            raise ValueError(f"dates must be day-first or month-first, not {self.dates!r}")
        checks = {"running": condition, "every": cells.duration, "timezone": time_zone}
        for name, check in checks.items():
            if (value := getattr(self, name)) is not None:
                check(value)
        for name in ("columns", "ignore", "angles"):
            if isinstance(names := getattr(self, name), str):
                object.__setattr__(self, name, [names])
        if self.every is not None or self.after is not None:
            object.__setattr__(self, "timed", True)


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name.upper() if name.lower() == "utc" else name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"there is no time zone {name!r}; name one like Europe/Berlin") from None


class Comparison(NamedTuple):
    column: str
    relation: str
    value: float
    is_word: bool


def condition(text: str) -> list[list[Comparison]]:
    """The alternatives in a text like `Current>0.5 and State==RUN`. It is never run as code."""

    def parts(whole: str, word: str, sign: str) -> list[str]:
        marked = re.sub(_JOINT.format(word, sign), "\\1\n", whole, flags=re.IGNORECASE)
        return marked.split("\n")

    either = parts(cells.tidy(text[:1000]), "or", r"\|")
    return [[_comparison(each) for each in parts(part, "and", "&")] for part in either]


def _comparison(text: str) -> Comparison:
    if match := _COMPARISON.fullmatch(text):
        column, relation, value = (part.strip().strip("\"'`") for part in match.groups())
        numbers = cells.rough_values([value])
        if column and numbers and np.isfinite(numbers[0]):
            return Comparison(column, relation, numbers[0], False)
        if column and value and _RELATIONS[relation] in (operator.eq, operator.ne):
            return Comparison(column, relation, word_value(value), True)
    examples = "'Current>0.5' or 'State==RUN'"
    raise ValueError(f"{cells.quoted(text)} is not a condition such as {examples}")


def word_value(word: str) -> float:
    """A number that stands for a word, so that a column of states can pass as one of numbers."""
    return zlib.crc32(cells.folded(word).encode(errors="replace")) if word else np.nan


def holds(alternatives: list[list[Comparison]], columns: Mapping[str, Floats]) -> Floats:
    """For each row 1, 0, or NaN where a missing cell leaves the condition open."""

    def truth(each: Comparison) -> Floats:
        values = columns[each.column]
        return np.where(np.isfinite(values), _RELATIONS[each.relation](values, each.value), 0.5)

    result = np.max([np.min(list(map(truth, all_of)), axis=0) for all_of in alternatives], axis=0)
    return np.where(result == 0.5, np.nan, result)


class Skipping(NamedTuple):
    """The start or the end of a spell in which most rows are skipped."""

    is_open: bool
    reason: str
    line: int


class Context:
    """The options, the accounts, and what is known of the columns of all files, by name."""

    def __init__(self, options: Options) -> None:
        self.options, self.after = options, options.after or Bookmark()
        self.guesses = Guesses(codes=deepcopy(self.after.codes), timing=deepcopy(self.after.timing))
        self.ledger = Ledger(options.warn)
        self.condition = condition(options.running) if options.running else []
        self.comparisons = [each for alternative in self.condition for each in alternative]
        self.columns: list[str] = []
        self.taken: set[str] = set()  # times, labels, assets and states, which are no sensors
        self.qualities: set[str] = set()
        self.numeric: set[str] = set()  # those in which a number has been seen
        self.keys = {FILE: True}  # those that may name a tag or an asset, and whether in words
        self.words = defaultdict[str, Counter[str]](Counter)  # what stood in place of numbers
        self.doubts: dict[str, str] = {}  # a message about a number that has two readings
        self.time_kinds: set[str | None] = set()
        self.has_pairs = False  # whether each tag has a column of times
        self.dates, self.assets, self.labels = DateOrder(), Numbering(), Numbering()
        self._spellings: dict[tuple[str, int], str] = {}

    def column(self, name: str, seen: Counter[str]) -> str:
        """The name that all files share. `seen` counts a file's names, to number its twins."""
        seen[key := cells.folded(name)] += 1
        if (key, seen[key]) not in self._spellings:
            is_twin = seen[key] > 1 and name in self.columns
            self.columns.append(f"{name} ({seen[key]})" if is_twin else name)
            self._spellings[key, seen[key]] = self.columns[-1]
            cells.check_width(len(self.columns))
        return self._spellings[key, seen[key]]

    def has_words(self, column: str) -> bool:
        """Whether a column has held a word that is no well-known status."""
        return not all(map(cells.is_status, self.words[column]))


class Ledger:
    """Counts what is left out or mended, and reports the first few."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self.warn, self.n_skipped = warn, 0
        self.live = False  # whether rows come from a pipe as they happen
        self.tallies: Counter[str] = Counter()  # by reason; `n_skipped` has the broken lines
        self.bad_qualities = defaultdict[str, Counter[str]](Counter)  # by column of values
        self.skipping: deque[Skipping] = deque(maxlen=1000)
        self._recent: dict[str, Flags] = {}
        self._failing: set[str] = set()

    def skip(self, line: int, fault: str, file: str = "") -> None:
        if fault in (COMMENT, EMPTY):
            self.count(fault)
            return
        self.n_skipped += 1
        if self.live or self.n_skipped <= _MOST_REPORTS:
            self.warn(f"{file}line {line} is skipped: {fault}")

    def count(self, reason: str, n: int = 1, first_warning: str = "") -> None:
        if n:
            if first_warning and reason not in self.tallies:
                self.warn(first_warning)
            self.tallies[reason] += int(n)

    def watch(self, stage: str, lines: Ints, is_skipped: Flags, reason: str) -> None:
        """A spell starts when a stage has skipped half its recent rows, and ends at a quarter."""
        if stage not in self._recent and not is_skipped.any():
            return
        flags = np.concatenate([self._recent.get(stage, np.zeros(_RECENT, bool)), is_skipped])
        self._recent[stage], totals = flags[-_RECENT:], np.cumsum(flags)
        counts = totals[_RECENT:] - totals[:-_RECENT]
        telling = np.flatnonzero((counts > _RECENT // 2) | (counts < _RECENT // 4))
        is_failing = counts[telling] > _RECENT // 2
        for row in telling[np.diff(is_failing, prepend=stage in self._failing)].tolist():
            self._failing ^= {stage}
            if self._failing <= {stage}:
                self.skipping.append(Skipping(bool(self._failing), reason, int(lines[row])))
