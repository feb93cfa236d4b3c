"""Find columns by name, and choose the sensors among them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from streampca.streams.tables import cells
from streampca.streams.tables.text import TableError

_POSITIONAL = re.compile(r"column\d+")


def titles(names: Sequence[str]) -> list[str]:
    return [name or f"column{number}" for number, name in enumerate(names, 1)]


def column_names(model: Any) -> list[str]:
    """The columns that a model learned: by name if they were saved, else column1, column2, ..."""
    width = getattr(model, "n_features_in_", 0)
    names = getattr(model, "feature_names", None) or model.metadata.get("columns")
    names = names or list(getattr(model, "feature_names_in_", ()))
    if not isinstance(names, list | tuple) or len(names) != (width or len(names)):
        names = [""] * width
    return titles([cells.tidy(str(name)) for name in names])


def is_positional(names: Sequence[str]) -> bool:
    return all(map(_POSITIONAL.fullmatch, names))


class Finder:
    """Finds columns by name, forgiving case and spacing where that leaves no doubt."""

    def __init__(self, names: Sequence[str]) -> None:
        self.titles = titles(names)
        self._exact, self._loose = defaultdict(list), defaultdict(list)
        for column, title in enumerate(self.titles):
            self._exact[title].append(column)
            self._loose[cells.folded(title)].append(column)

    def named(self, name: str) -> list[int]:
        return self._exact.get(name) or self._loose.get(cells.folded(name), [])

    def parts(self, patterns: Iterable[str]) -> list[str]:
        """The patterns, with lists taken apart."""
        lists = ([each] if self.named(each) else each.split(",") for each in patterns)
        return [part for parts in lists for part in parts if part.strip()]

    def like(self, pattern: str) -> list[int]:
        """The columns for a name, a wildcard such as `TI*`, or a position such as `column3`."""
        key = cells.folded(pattern)
        return self.named(pattern) or sorted(
            column
            for title, columns in self._loose.items()
            for column in columns
            if fnmatchcase(title, key) or key == f"column{column + 1}"
        )

    def matching(self, patterns: Iterable[str], strict: bool = True) -> list[int]:
        found: list[int] = []
        for part in self.parts(patterns):
            if not (columns := self.like(part)) and strict:
                near = get_close_matches(part.strip(), self.titles, n=1)
                there = cells.listed(self.titles, 8)
                hint = f"did you mean {near[0]}?" if near else f"there are {there}"
                raise TableError(f"there is no column {cells.quoted(part)}; {hint}")
            found += columns
        return list(dict.fromkeys(found))

    def outright(self, patterns: Iterable[str]) -> list[int]:
        """The columns that are named without wildcards: `TI*` is not meant for `time`."""
        plain = (
            part for part in self.parts(patterns) if self.named(part) or not set(part) & set("*?[")
        )
        return [column for part in plain for column in self.like(part)]

    def one(self, name: str) -> int:
        if len(found := self.matching([name])) != 1:
            raise TableError(f"{cells.quoted(name)} must name one column, not {len(found)}")
        return found[0]


@dataclass
class Choice:
    """The sensors' names and columns, and the columns left out. A sensor's may be None."""

    names: list[str]
    columns: list[int | None]
    text: list[int]
    unused: list[int]


def choose(
    finder: Finder, free: list[int], text: Collection[int], expected: Sequence[str], may_lack: bool
) -> Choice:
    """Choose among the `free` columns: a model's by name, or else all those of numbers."""
    if not is_positional(finder.titles) and not is_positional(expected):
        columns = _match(finder, expected, free, may_lack)
        return Choice(list(expected), columns, [], sorted(set(free) - set(columns)))
    kept = numeric = [c for c in free if c not in text]
    if not kept:
        raise TableError("no column of numbers is left to use")
    if expected and len(kept) != len(expected):
        # Numbered columns still match when the model was fitted on some of them.
        kept = [c for name in expected for c in finder.named(name)]
        if len(kept) != len(expected) or not is_positional(finder.titles):
            raise TableError(
                f"the model has {len(expected)} columns, but the table has "
                f"{len(numeric)} columns of numbers, and they cannot be matched by name; "
                "choose among them with --columns or --ignore"
            )
    _refuse_twins(finder.titles, kept)
    return Choice(
        list(expected) or [finder.titles[c] for c in kept],
        [*kept],
        sorted(c for c in free if c in text),
        sorted(set(numeric) - set(kept)),
    )


def _match(
    finder: Finder, expected: Sequence[str], free: list[int], may_lack: bool
) -> list[int | None]:
    usable = set(free)
    found = [finder.named(name) for name in expected]
    lacking = [name for name, columns in zip(expected, found, strict=True) if not columns]
    if lacking and (not may_lack or len(lacking) == len(expected)):
        raise TableError(f"the model needs columns that the table lacks: {cells.listed(lacking)}")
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
