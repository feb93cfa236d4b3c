"""What the stages of one read share."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from streampca.core.arrays import Ints
from streampca.streams.tables import cells
from streampca.streams.tables.guesses import Guesses
from streampca.streams.tables.ledger import Ledger
from streampca.streams.tables.options import Options
from streampca.streams.tables.rows import Words
from streampca.streams.tables.text import check_width

FILE = "\0file"  # a column that holds the name of each row's file


class Numbering:
    """Numbers the assets, labels or tags of a table in their order of arrival. 0 is none."""

    def __init__(self) -> None:
        self.names, self._numbers = [""], {"": 0}

    def number(self, name: str) -> int:
        if (number := self._numbers.setdefault(name, len(self.names))) == len(self.names):
            self.names.append(name)
        return number

    def numbers(self, words: Words) -> Ints:
        own = [self._numbers.get(w) or self.number(cells.class_name(w)) for w in words.distinct]
        return np.array(own, np.int32)[words.places]


@dataclass
class Context:
    """The options, the accounts, and what is known of the columns of all files, by name."""

    options: Options
    ledger: Ledger
    guesses: Guesses
    columns: list[str] = field(default_factory=list)
    taken: set[str] = field(default_factory=set)  # times, labels, assets and states: no sensors
    qualities: set[str] = field(default_factory=set)
    numeric: set[str] = field(default_factory=set)  # those in which a number has been seen
    # The columns that may name a tag, an asset or a quality, and whether each holds text.
    keys: dict[str, bool] = field(default_factory=lambda: {FILE: True})
    # For each column, the texts that stood in place of numbers.
    words: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    time_kinds: set[str | None] = field(default_factory=set)
    has_pairs: bool = False  # whether each tag has a column of times
    has_open_dates: bool = False  # such as 01/02/2025
    assets: Numbering = field(default_factory=Numbering)
    labels: Numbering = field(default_factory=Numbering)
    _spellings: dict[tuple[str, int], str] = field(default_factory=dict)

    def column(self, name: str, seen: Counter[str]) -> str:
        """The name that all files share. `seen` counts a file's names, to number its twins."""
        seen[key := cells.folded(name)] += 1
        if (key, seen[key]) not in self._spellings:
            is_twin = seen[key] > 1 and name in self.columns
            self.columns.append(f"{name} ({seen[key]})" if is_twin else name)
            self._spellings[key, seen[key]] = self.columns[-1]
            check_width(len(self.columns))
        return self._spellings[key, seen[key]]

    def has_words(self, column: str) -> bool:
        """Whether a column has held a word that is no well-known status."""
        return not all(w.startswith("quality ") or cells.is_status(w) for w in self.words[column])
