"""The columns of all files of a table, and rows of one file in terms of them."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampca.core.arrays import Ints
from streampca.streams.tables import cells
from streampca.streams.tables.rows import Rows
from streampca.streams.tables.text import check_width
from streampca.streams.tables.words import Vocabulary

FILE = -1  # stands for a column that holds the name of each row's file


class Piece(NamedTuple):
    """Rows of one file, and the place of each of its columns among those of all files."""

    rows: Rows
    columns: Ints

    def spread(self, width: int) -> Rows:
        rows, columns = self
        if rows.tags is not None:
            return replace(rows, tags=columns[rows.tags])
        if len(columns) == width and (columns == np.arange(width)).all():
            return rows
        values = np.full((len(rows), width), np.nan)
        values[:, columns] = rows.values
        return replace(rows, values=values)


class Schema:
    """The columns of all files.

    Attributes:
        times: The columns that tell when or which a row is.
        numeric_times: Those of them that could have passed for sensors.
        keys: The columns that may name a tag, an asset or a quality, in the order of `Rows.words`.
        taken: The columns of labels, assets, qualities and states, which are no sensors.
        unread: Those that the user or the model has no use for.
        words: For each column, the texts that stood in place of numbers.
        files: The columns of numbers of each file.
    """

    def __init__(self) -> None:
        self.names: list[str] = []
        self.units: dict[int, str] = {}
        self.times: set[int] = set()
        self.numeric_times: list[int] = []
        self.time_name: str | None = None
        self.time_kind: str | None = None
        self.keys: dict[int, Vocabulary] = {FILE: Vocabulary("file")}
        self.assets = Vocabulary("assets", is_bounded=False)
        self.labels = Vocabulary("labels", is_bounded=False)
        self.taken: set[int] = set()
        self.unread: set[int] = set()
        self.words: dict[int, list[Counter[str]]] = defaultdict(list)
        self.files: list[set[int]] = []
        self._columns: dict[tuple[str, int], int] = {}

    def column(self, name: str, occurrence: int) -> int:
        key = cells.folded(name), occurrence
        if key not in self._columns:
            self._columns[key] = len(self.names)
            self.names.append(name)
            check_width(len(self.names))
        return self._columns[key]

    def word_counts(self, column: int) -> Counter[str]:
        return sum(self.words.get(column, ()), Counter())

    def has_words(self, column: int) -> bool:
        """Whether a column has held a word that is no well-known status."""
        return not all(cells.is_status(w) for each in self.words.get(column, ()) for w in each)
