"""Decide which columns of a table are its time, its label and its numbers."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase

from streampca.streams.tables import cells
from streampca.streams.tables.text import TableError

Row = Sequence[str]
_POSITIONAL = re.compile(r"column\d+")
_INDEX_NAMES = ("", "#", "id", "index", "no", "no.", "row", "sample", "unnamed: 0")
_CLOCK = re.compile(r"\s*\d\d?:")
_EPOCH = re.compile(r"1\d{9}(?:\d{3}){0,3}(?:[.,]\d+)?")  # the years 2001 to 2033


@dataclass(frozen=True)
class Choice:
    """The columns that the user or a model asks for. Names may be lists with commas."""

    columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    time: str | None = None
    label: str | None = None
    expected: Sequence[str] | None = None

    def admits(self, name: str) -> bool:
        """Whether `columns` and `ignore` let in a column that the first rows did not show."""

        def catch(patterns: Sequence[str]) -> bool:
            parts = ",".join(patterns).split(",")
            return any(fnmatchcase(cells.folded(name), cells.folded(part)) for part in parts)

        return (not self.columns or catch(self.columns)) and not catch(self.ignore)


@dataclass
class Columns:
    """Positions in a row. An expected column that the user ignores has None."""

    names: list[str]
    numeric: list[int | None]
    time: list[int]
    label: int | None
    timelike: list[int]  # taken for a time or an index, and perhaps wrongly
    text: list[int]
    unused: list[int]


def titles(names: Sequence[str]) -> list[str]:
    return [name or f"column{number}" for number, name in enumerate(names, 1)]


def listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


class _Finder:
    """Finds columns by name, forgiving case and spacing where that leaves no doubt."""

    def __init__(self, names: Sequence[str]) -> None:
        self.titles = titles(names)
        self._exact, self._loose = defaultdict(list), defaultdict(list)
        for column, title in enumerate(self.titles):
            self._exact[title].append(column)
            self._loose[cells.folded(title)].append(column)

    def named(self, name: str) -> list[int]:
        return self._exact.get(name) or self._loose.get(cells.folded(name), [])

    def matching(self, patterns: Iterable[str]) -> list[int]:
        """The columns for names, wildcards such as `TI*`, and positions such as `column3`."""
        found: list[int] = []
        for pattern in patterns:
            parts = [pattern] if self.named(pattern) else filter(str.strip, pattern.split(","))
            for part in parts:
                found += self.named(part) or self._like(part)
        return list(dict.fromkeys(found))

    def one(self, name: str) -> int:
        if len(found := self.matching([name])) != 1:
            raise TableError(f"{cells.quoted(name)} must name one column, not {len(found)}")
        return found[0]

    def _like(self, pattern: str) -> list[int]:
        key = cells.folded(pattern)
        found = [
            column
            for column, title in enumerate(self.titles)
            if fnmatchcase(cells.folded(title), key) or key == f"column{column + 1}"
        ]
        if not found:
            near = get_close_matches(pattern.strip(), self.titles, n=1)
            hint = f"did you mean {near[0]}?" if near else f"there are {listed(self.titles, 8)}"
            raise TableError(f"there is no column {cells.quoted(pattern)}; {hint}")
        return found


def choose(
    names: Sequence[str], head: Sequence[Row], more: Callable[[], Iterator[Row]], choice: Choice
) -> Columns:
    """Sort the columns by their names and first rows. `more` gives rows to settle doubts."""
    finder = _Finder(names)
    label = None if choice.label is None else finder.one(choice.label)
    asked, ignored = finder.matching(choice.columns), set(finder.matching(choice.ignore))
    expected = choice.expected or ()
    by_name = not _is_positional(finder.titles) and not _is_positional(expected)
    needed = {column for name in expected for column in finder.named(name) if by_name}
    # A wildcard may catch the time, but a column asked for by name is wanted as a number.
    needed |= {c for p in choice.columns for part in p.split(",") for c in finder.named(part)}
    if choice.time is None:
        times = [c for c in _time_columns(names, head, needed) if c != label]
    else:
        times = finder.matching([choice.time])
    free = [c for c in asked or range(len(names)) if c != label and c not in times]
    free = [c for c in free if c not in ignored]
    timelike = [c for c in times if c not in ignored and choice.time is None]
    if choice.time is None:
        times = _best_time(timelike, head)
    timelike = [c for c in timelike if c not in times or not _are_timestamps(_filled(head[:20], c))]

    if by_name:
        numeric = _match(finder, expected, free, ignored, bool(asked))
        used = set(numeric)
        return Columns(
            list(expected), numeric, times, label, timelike, [], [c for c in free if c not in used]
        )
    text = _text_columns([c for c in free if c not in needed], head, more)
    empty = {c for c in free if not names[c] and not any(row[c].strip() for row in head)}
    if any(names):
        text -= empty
        free = [c for c in free if c not in empty]
    kept = [c for c in free if c not in text]
    if not kept:
        raise TableError("no column of numbers is left to use")
    if expected and len(kept) != len(expected):
        # Numbered columns still match when the model was fitted on some of them.
        kept = [c for name in expected for c in finder.named(name)]
        if len(kept) != len(expected) or not _is_positional(finder.titles):
            raise TableError(
                f"the model has {len(expected)} columns, but the table has "
                f"{len(free) - len(text)} columns of numbers, and they cannot be matched by name; "
                "choose among them with --columns or --ignore"
            )
    _refuse_twins(finder.titles, kept)
    unused = sorted(set(free) - set(kept) - text)
    used_names = [finder.titles[c] for c in kept]
    return Columns(
        list(expected) or used_names, [*kept], times, label, timelike, sorted(text), unused
    )


def _is_positional(names: Sequence[str]) -> bool:
    return all(map(_POSITIONAL.fullmatch, names))


def _match(
    finder: _Finder, expected: Sequence[str], free: list[int], ignored: set[int], narrowed: bool
) -> list[int | None]:
    usable = set(free)
    found = [finder.named(name) for name in expected]
    lacking = [name for name, columns in zip(expected, found, strict=True) if not columns]
    if lacking and not narrowed:
        raise TableError(f"the model needs columns that the table lacks: {listed(lacking)}")
    found = [[c for c in columns if c in usable] for columns in found]
    _refuse_twins([cells.folded(title) for title in finder.titles], *found)
    if not any(found):
        raise TableError("none of the model's columns is left to use")
    return [columns[0] if columns else None for columns in found]


def _refuse_twins(names: Sequence[str], *groups: list[int]) -> None:
    for group in groups:
        first: dict[str, int] = {}
        for column in group:
            if (twin := first.setdefault(names[column], column)) != column:
                raise TableError(
                    f"in the header, columns {twin + 1} and {column + 1} are both called "
                    f"{cells.quoted(names[column])}; rename one, or use --ignore column{column + 1}"
                )


def _time_columns(names: Sequence[str], head: Sequence[Row], needed: set[int]) -> list[int]:
    """Every column that tells when or which a row is, and so is no measurement."""

    def tells_time(column: int) -> bool:
        filled = _filled(head[:20], column)
        if _are_timestamps(filled):
            return True
        if column in needed:
            return False
        if cells.is_time_name(names[column]):
            return True
        if column or not filled or len(names) == 1:
            return False
        if all(map(_EPOCH.fullmatch, filled)):
            return filled == sorted(filled)
        if not names[0]:
            return any(names)
        return (names[0] == "t" or names[0].casefold() in _INDEX_NAMES) and _never_falls(filled)

    return [c for c in range(len(names)) if tells_time(c)]


def _never_falls(filled: list[str]) -> bool:
    values = cells.rough_values(filled)
    return values == sorted(values)


def _best_time(columns: list[int], head: Sequence[Row]) -> list[int]:
    """The first column of timestamps, or a date and the time of day beside it."""
    stamped = {c: filled[0] for c in columns if _are_timestamps(filled := _filled(head[:20], c))}
    dates = [c for c, cell in stamped.items() if ":" not in cell]
    clocks = [c for c, cell in stamped.items() if _CLOCK.match(cell)]
    if dates and clocks:
        return [dates[0], clocks[0]]
    return ([c for c in stamped if c not in dates] or dates or columns[::-1])[:1]


def _filled(rows: Sequence[Row], column: int) -> list[str]:
    return [cell for row in rows if (cell := row[column].strip())]


def _are_timestamps(filled: list[str]) -> bool:
    return 2 * sum(map(cells.is_time, filled)) > len(filled)


def _text_columns(
    columns: list[int], head: Sequence[Row], more: Callable[[], Iterator[Row]]
) -> set[int]:
    """The columns with words and no number. One with nothing but `Bad` is a dead sensor."""
    doubtful, words = set(columns), set()
    for rows in (lambda: iter(head), more):
        for row in rows() if doubtful else ():
            for column in list(doubtful):
                if cells.is_number(row[column]):
                    doubtful.remove(column)
                elif column not in words and not cells.is_status(row[column]):
                    words.add(column)
            if not doubtful:
                break
    return doubtful & words
