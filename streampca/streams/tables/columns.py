"""Find columns by name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from streampca.streams.tables import cells
from streampca.streams.tables.text import TableError


def column_names(model: Any) -> list[str]:
    """The columns that a model learned: by name if they were saved, else column1, column2, ..."""
    width = getattr(model, "n_features_in_", 0)
    names = getattr(model, "feature_names", None) or model.metadata.get("columns")
    names = names or list(getattr(model, "feature_names_in_", ()))
    if not isinstance(names, list | tuple) or len(names) != (width or len(names)):
        names = [""] * width
    return [cells.tidy(str(name)) or f"column{number}" for number, name in enumerate(names, 1)]


def is_positional(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"column\d+", name) for name in names)


class Finder:
    """Finds columns by name, forgiving case and spacing where that leaves no doubt."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self._loose = names, defaultdict[str, list[str]](list)
        for name in names:
            self._loose[cells.folded(name)].append(name)

    def named(self, name: str) -> list[str]:
        found = self._loose.get(cells.folded(name), [])
        return [name] if name in found else found

    def parts(self, patterns: Iterable[str]) -> list[str]:
        """The patterns, with lists taken apart."""
        lists = ([each] if self.named(each) else each.split(",") for each in patterns)
        return [part for parts in lists for part in parts if part.strip()]

    def matching(self, patterns: Iterable[str], strict: bool = True) -> list[str]:
        """The columns for names, wildcards such as `TI*`, and positions such as `column3`."""
        found: list[str] = []
        for part in self.parts(patterns):
            key = cells.folded(part)
            like = self.named(part) or [
                name
                for number, name in enumerate(self.names, 1)
                if key in ("*", f"column{number}") or fnmatchcase(cells.folded(name), key)
            ]
            if strict and not like:
                near = get_close_matches(part.strip(), self.names, n=1)
                there = f"there are {cells.listed(self.names, 8)}"
                hint = f"did you mean {near[0]}?" if near else there
                raise TableError(f"there is no column {cells.quoted(part)}; {hint}")
            found += like
        return list(dict.fromkeys(found))

    def outright(self, patterns: Iterable[str]) -> list[str]:
        """The columns that are named without wildcards: `TI*` is not meant for `time`."""
        plain = [p for p in self.parts(patterns) if self.named(p) or not set(p) & set("*?[")]
        return self.matching(plain, strict=False)

    def one(self, name: str) -> str:
        if len(found := self.matching([name])) != 1:
            raise TableError(f"{cells.quoted(name)} must name one column, not {len(found)}")
        return found[0]
