"""Evidence on the columns that could name a tag, an asset or a quality."""

from collections.abc import Sequence

import numpy as np

from streampca.streams.tables import words
from streampca.streams.tables.columns import Finder
from streampca.streams.tables.schema import FILE, Schema
from streampca.streams.tables.survey import Survey, rough_instants

WORTHWHILE = 1.3  # a key tells this many times more rows apart
_NEARLY_ALL = 0.9
OFTEN = 0.3  # of the rows: a state or a product changes far more seldom


class Evidence:
    """What a survey says of the columns that could be keys."""

    def __init__(self, schema: Schema, survey: Survey) -> None:
        self.schema, self.survey, self.sample = schema, survey, survey.sample()
        self.slots = {column: slot for slot, column in enumerate(schema.keys)}
        numeric = [c for c in np.flatnonzero(survey.n_numbers).tolist() if c not in schema.taken]
        self.counters = survey.counters(numeric)
        self.numeric = [c for c in numeric if c not in self.counters]
        self.qualities = [c for c in schema.keys if c != FILE and self._is_quality(c)]
        self.candidates = [
            column
            for column, vocabulary in schema.keys.items()
            if not vocabulary.is_full and column not in self.qualities + self.counters
        ]
        self.is_timed = schema.time_kind is not None and self.sample is not None

    def name(self, column: int) -> str:
        return self.schema.keys[column].name

    def has_columns(self, names: Sequence[str] | None) -> bool:
        """Whether any of these is a column of numbers."""
        finder = Finder(self.schema.names)
        return any(c in self.numeric for name in names or () for c in finder.named(name))

    def is_text(self, column: int) -> bool:
        return not self.schema.keys[column].is_numeric

    def counts(self, column: int) -> np.ndarray:
        return self.survey.counts[self.slots[column]]

    def n_words(self, column: int) -> int:
        return int(np.count_nonzero(self.counts(column)[1:]))

    def commonest(self, column: int) -> str:
        return self.schema.keys[column].words[self.counts(column).argmax()]

    def change_rate(self, column: int) -> float:
        return self.survey.changes[self.slots[column]] / max(self.survey.n_rows - 1, 1)

    def n_distinct(self, keys: list[int], *more: np.ndarray, timed: bool = True) -> int:
        """In the sample, of the asset, these keys and the time together."""
        rows = self.sample
        assert rows is not None
        parts = [rows.assets, *(rows.words[:, self.slots[key]] for key in keys), *more]
        numbers = np.zeros(len(rows), np.int64)
        for part in [*parts, rough_instants(rows)] if timed else parts:
            index = np.unique(part, return_inverse=True)[1]
            numbers = np.unique(numbers * len(rows) + index, return_inverse=True)[1]
        return int(numbers.max()) + 1

    def values_beside(self, keys: list[int]) -> list[int]:
        """The numeric columns that are more than a property of the key, such as its number."""
        free = [c for c in self.numeric if c not in keys + self.qualities]
        if len(free) == 1 or self.sample is None:
            return free
        n_keys, values = self.n_distinct(keys, timed=False), self.sample.values
        varying = (c for c in free if self.n_distinct(keys, values[:, c], timed=False) > n_keys)
        return [c for c, _ in zip(varying, range(5), strict=False)] or free

    def separating(self) -> list[int]:
        """The keys that tell apart the rows which share a time."""
        if not self.is_timed or not self.candidates:
            return []
        assert self.sample is not None
        # Where files overlap, whole rows come twice, and no key can tell those apart.
        numbers = np.nan_to_num(self.sample.values[:, self.numeric], posinf=0, neginf=0)
        with np.errstate(over="ignore", invalid="ignore"):
            fingerprint = (numbers * np.sqrt(np.arange(2, 2 + len(self.numeric)))).sum(axis=1)
        own = [c for c in self.candidates if c != FILE]
        n_rows, n_times = self.n_distinct(own, fingerprint), self.n_distinct([])
        keys: list[int] = []
        n_apart = n_times
        while n_rows >= WORTHWHILE * n_apart:
            gains = {c: self.n_distinct([*keys, c]) for c in self.candidates if c not in keys}
            useful = [
                c
                for c, n in gains.items()
                if n >= WORTHWHILE * n_apart and self._recurs(c, n / n_times)
            ]
            if not useful:
                break
            keys.append(max(useful, key=lambda c: (self._rank(c), gains[c])))
            n_apart = gains[keys[-1]]
        keys = [
            k for k in keys if WORTHWHILE * self.n_distinct([c for c in keys if c != k]) <= n_apart
        ] or keys[:1]
        is_named = any(words.is_tag_name(self.name(key)) for key in keys)
        return keys if n_apart >= _NEARLY_ALL * n_rows or is_named else []

    def is_flag(self, column: int) -> bool:
        """Whether a column of whole numbers has a few values, and mostly one of them."""
        if column not in self.slots or self.n_words(column) > 4:
            return False
        return bool(self.counts(column).max() > 0.7 * self.survey.n_rows)

    def runs_side_by_side(self, column: int) -> bool:
        """Whether a key's rows come one word after another, each from the start of time again."""
        slot, n_words = self.slots[column], self.n_words(column)
        changes, restarts = self.survey.changes[slot], self.survey.restarts[slot]
        return n_words > 1 and 2 * restarts > changes and self.change_rate(column) < OFTEN / 3

    def takes_turns(self, column: int) -> bool:
        """Whether a key's words come round in order, more strictly than chance would have it."""
        n_words, n_rows = self.n_words(column), self.survey.n_rows
        return n_rows >= 2 * n_words > 2 and 1 - self.change_rate(column) < 0.2 / n_words

    def _recurs(self, column: int, rows_a_time: float) -> bool:
        """Whether a column is like a key, and not like a serial number or a sensor."""
        name, n_words = self.name(column), self.n_words(column)
        if words.is_tag_name(name) or words.is_asset_name(name):
            return True
        is_full_house = 2 * rows_a_time > n_words
        return 2 * n_words <= self.survey.n_rows and (self.is_text(column) or is_full_house)

    def _rank(self, column: int) -> tuple[bool, ...]:
        name = self.name(column)
        is_named = words.is_tag_name(name) or words.is_asset_name(name)
        return column != FILE, not words.is_unit_name(name), self.is_text(column), is_named

    def _is_quality(self, column: int) -> bool:
        if column in self.schema.taken or self.n_words(column) > 50:
            return False
        is_named = words.is_quality_name(self.name(column))
        return is_named or words.looks_like_quality(self.commonest(column))
