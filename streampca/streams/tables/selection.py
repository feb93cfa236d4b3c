"""From typed columns to the sensors that were asked for, as rows or as single readings."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from streampca.streams.tables import cells, words
from streampca.streams.tables.columns import Choice, Finder, choose, titles
from streampca.streams.tables.conditions import Condition
from streampca.streams.tables.dialect.header import REMARKS
from streampca.streams.tables.guesses import Guesses
from streampca.streams.tables.ledger import Ledger
from streampca.streams.tables.options import Options
from streampca.streams.tables.rows import BAD, Rows, widened
from streampca.streams.tables.schema import Piece, Schema
from streampca.streams.tables.shape import Shape
from streampca.streams.tables.survey import Survey
from streampca.streams.tables.text import TableError, check_width


class Selection:
    """A candidate is a column of a wide table, or a tag of a long one.

    Attributes:
        names: The columns of the rows that it gives. The first `n_hidden` only serve a condition.
        condition_columns: The place of each of the condition's columns in `names`.
    """

    def __init__(
        self,
        schema: Schema,
        survey: Survey,
        shape: Shape,
        options: Options,
        ledger: Ledger,
        guesses: Guesses,
    ) -> None:
        self._schema, self._survey, self._shape = schema, survey, shape
        self._options, self._ledger, self._guesses = options, ledger, guesses
        self._slots = {column: slot for slot, column in enumerate(schema.keys)}
        self._candidates = [] if shape.tags else schema.names
        self._tag_numbers: dict[tuple[int, ...], int] = {}
        self._is_bad: list[bool] = []
        self._bad_qualities: Counter[str] = Counter()
        self._waiting: list[int] = []  # left out as text, until a pipe brings a number
        self._n_known = 0
        self._asked: list[str] = []
        self._ignore: list[str] = []
        self._columns: list[int | None] = []
        self.names: list[str] = []
        self.n_hidden = 0
        self.condition_columns: dict[str, int] = {}

    def choose(self, pieces: Iterable[Piece], is_whole: bool) -> None:
        """Choose the sensors by a file's rows, or by the first of a pipe."""
        shape, options = self._shape, self._options
        self._asked, self._ignore = self._patterns(options.columns), self._patterns(options.ignore)
        text, never = (self._text_tags(pieces), set()) if shape.tags else self._text_and_others()
        # A tag that the user names may be yet to come on a pipe.
        finder, is_strict = Finder(self._candidates), is_whole or shape.is_wide
        by_name = [*finder.parts(self._asked), *(options.expected or ())]
        named = {column for name in by_name for column in finder.named(name)}
        counters = {c for c in shape.counters if shape.tags or c not in named}
        never |= set(finder.matching(self._ignore, is_strict)) | (set() if shape.tags else counters)
        wanted = (
            finder.matching(self._asked, is_strict) if self._asked else range(len(finder.titles))
        )
        free, may_lack = (
            [c for c in wanted if c not in never],
            bool(self._asked) or not shape.is_wide,
        )
        choice = choose(finder, free, text - named, options.expected or (), may_lack)
        absent = [name for name in choice.names if not finder.named(name)]
        if absent and is_whole and not shape.is_wide:
            self._ledger.warn(f"the table has no reading of {cells.listed(absent)}")

        self._columns, self.names, self._waiting = choice.columns, choice.names, choice.text
        self._n_known = len(self._candidates)
        self._note(choice, finder.titles, counters)
        self._add_condition(finder)

    def _patterns(self, given: Sequence[str]) -> list[str]:
        """Those that speak of candidates. In a long table, the others name its columns."""
        columns = Finder(self._schema.names)
        return [p for p in columns.parts(given) if not (self._shape.tags and columns.named(p))]

    def _note(self, choice: Choice, candidates: list[str], counters: set[int]) -> None:
        schema, guesses = self._schema, self._guesses
        columns = titles(schema.names)
        guesses.indices = [columns[c] for c in sorted({*schema.numeric_times, *counters})]
        guesses.sensors = list(choice.names)
        guesses.text = [candidates[c] for c in choice.text]
        guesses.unused = [candidates[c] for c in choice.unused]
        units = self._shape.units or {columns[c]: unit for c, unit in schema.units.items()}
        for name, column in zip(choice.names, choice.columns, strict=True):
            if column is not None and candidates[column] in units:
                guesses.units[name] = units[candidates[column]]

    def _text_tags(self, pieces: Iterable[Piece]) -> set[int]:
        """List the tags, and return those that have words for values and never a number."""
        numeric: set[int] = set()
        for piece in pieces:
            numeric.update(self._with_numbers(self._readings(piece, is_counted=False)))
        has_words = self._shape.value is not None and self._schema.has_words(self._shape.value)
        return set(range(len(self._candidates))) - numeric if has_words else set()

    def selected(self, piece: Piece, is_last_pass: bool = True) -> Rows:
        shape = self._shape
        if shape.tags:
            rows = self._readings(piece, is_last_pass)
        else:
            piece = Piece(piece.rows.readings(), piece.columns) if shape.by_column else piece
            rows = piece.spread(len(self._candidates))
        if self._waiting or len(self._candidates) > self._n_known:
            self._adopt_late(rows)
        rows = replace(rows, words=rows.words[:, :0])
        sources = np.array([-1 if c is None else c for c in self._columns])
        if rows.tags is None:
            values = rows.values.take(sources, axis=1)
            values[:, sources < 0] = np.nan
            return replace(rows, values=values)
        places = np.full(len(self._candidates) + 1, -1, np.int32)
        places[sources] = np.arange(len(sources))
        rows = replace(rows, tags=(tags := places[rows.tags]))
        return rows if tags.min(initial=0) >= 0 else rows[tags >= 0]

    def missing_words(self) -> Counter[str]:
        """What stood in the sensors' cells in place of numbers."""
        columns = [self._shape.value] if self._shape.tags else self._columns[self.n_hidden :]
        counts = (self._schema.word_counts(c) for c in columns if c is not None)
        return sum(counts, self._bad_qualities.copy())

    def _text_and_others(self) -> tuple[set[int], set[int]]:
        """The columns with words and no number, and those that are no sensors at all."""
        schema, n_numbers = self._schema, self._survey.n_numbers
        numberless = [
            c for c in range(len(schema.names)) if c >= len(n_numbers) or not n_numbers[c]
        ]
        text = set(filter(schema.has_words, numberless))  # nothing but `Bad` is a dead sensor
        text.update(c for c in numberless if REMARKS.fullmatch(schema.names[c]))
        blank = {c for c in numberless if not schema.names[c] and not any(schema.word_counts(c))}
        return text, schema.times | schema.taken | (
            blank - schema.unread if any(schema.names) else set()
        )

    def _add_condition(self, finder: Finder) -> None:
        if not self._options.running:
            return
        comparisons = Condition.parse(self._options.running).comparisons
        columns = {each.column: finder.one(each.column) for each in comparisons}
        for each in comparisons:
            if not each.word and columns[each.column] in self._waiting:
                raise TableError(f"column {each.column} holds words, so compare it with a word")
        hidden = sorted(set(columns.values()) - set(self._columns))
        self._columns[:0], self.n_hidden = hidden, len(hidden)
        self.names[:0] = [finder.titles[c] for c in hidden]
        self.condition_columns = {name: self._columns.index(c) for name, c in columns.items()}

    def _readings(self, piece: Piece, is_counted: bool) -> Rows:
        """A long table's rows as readings of candidates."""
        shape, keys, (rows, columns) = self._shape, self._schema.keys, piece
        numbers = widened(rows.words, len(keys))
        values = (
            rows.values[:, columns == shape.value]
            if shape.value in columns
            else np.full((len(rows), 1), BAD)
        )
        values = np.where(np.isnan(values), BAD, values)
        if shape.quality is not None:
            qualities = numbers[:, self._slots[shape.quality]]
            is_bad = self._verdicts(shape.quality)[qualities] & np.isfinite(values[:, 0])
            values[is_bad] = BAD
            if is_counted and is_bad.any():
                self._bad_qualities.update(
                    f"quality {keys[shape.quality].words[q]}" for q in qualities[is_bad].tolist()
                )
        parts = numbers[:, [self._slots[column] for column in shape.tags]]
        packed = np.ravel_multi_index(tuple(parts.T), [len(keys[c].words) for c in shape.tags])
        _, firsts, index = np.unique(packed, return_index=True, return_inverse=True)
        tags = np.empty(len(firsts), np.int32)
        for place in np.argsort(firsts).tolist():
            tags[place] = self._tag(tuple(parts[firsts[place]].tolist()))
        assets = rows.assets if shape.assets is None else numbers[:, self._slots[shape.assets]]
        rows = replace(rows, values=values, tags=tags[index], assets=assets)
        if tags.min() >= 0:
            return rows
        for line in rows.lines[tags[index] < 0].tolist() if is_counted else ():
            self._ledger.skip(line, "it names no sensor")
        return rows[tags[index] >= 0]

    def _tag(self, numbers: tuple[int, ...]) -> int:
        if numbers not in self._tag_numbers:
            keys = self._schema.keys
            parts = [keys[c].words[n] for c, n in zip(self._shape.tags, numbers, strict=True) if n]
            self._tag_numbers[numbers] = len(self._candidates) if parts else -1
            if parts:
                self._candidates.append(".".join(parts))
                check_width(len(self._candidates))
        return self._tag_numbers[numbers]

    def _verdicts(self, column: int) -> np.ndarray:
        known = self._schema.keys[column].words
        if len(self._is_bad) < len(known):
            commonest = known[self._survey.counts[self._slots[column]].argmax()]
            self._is_bad = words.bad_qualities(known, commonest)
        return np.array(self._is_bad)

    def _with_numbers(self, rows: Rows) -> list[int]:
        is_number = np.isfinite(rows.values)
        found = (
            np.flatnonzero(is_number.any(axis=0))
            if rows.tags is None
            else np.unique(rows.tags[is_number[:, 0]])
        )
        return found.tolist()

    def _adopt_late(self, rows: Rows) -> None:
        """A pipe cannot be searched ahead, so a sensor may join at its first number."""
        guesses, expected = self._guesses, self._options.expected
        if len(self._candidates) > self._n_known:
            finder = Finder(self._candidates)
            ignored = finder.matching(self._ignore, strict=False)
            asked = finder.matching(self._asked or ["*"], strict=False)
            late = [c for c in asked if c >= self._n_known and c not in ignored]
            self._waiting += late
            guesses.text += [finder.titles[c] for c in late]
            self._n_known = len(self._candidates)
        for column in [c for c in self._with_numbers(rows) if c in self._waiting]:
            name = titles(self._candidates)[column]
            self._waiting.remove(column)
            guesses.text.remove(name)
            known = Finder(self.names).named(name)
            if known and self._columns[known[0]] is None:
                self._columns[known[0]] = column
            elif cells.is_time_name(name) and not self._shape.tags:
                guesses.indices.append(name)
            elif expected or known:
                guesses.unused.append(name)
            else:
                is_its = (
                    np.isfinite(rows.values[:, column])
                    if rows.tags is None
                    else rows.tags == column
                )
                self._ledger.warn(
                    f"line {rows.lines[is_its.argmax()]}: column {name} joins, "
                    "with its first number"
                )
                self._columns.append(column)
                self.names.append(name)
                guesses.sensors.append(name)
