"""From the cells of each file to typed columns, under names that all files share."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.streams.tables import cells, roles, words
from streampca.streams.tables.columns import Finder, is_positional
from streampca.streams.tables.conditions import Condition, word_value
from streampca.streams.tables.formats.json_lines import JsonLines
from streampca.streams.tables.formats.source import COMMENT, EMPTY, Chunk, Source
from streampca.streams.tables.ledger import Ledger
from streampca.streams.tables.numbers import Numbers
from streampca.streams.tables.options import Options
from streampca.streams.tables.rows import BAD, Rows, as_bytes, joined
from streampca.streams.tables.schema import FILE, Piece, Schema
from streampca.streams.tables.strays import Strays
from streampca.streams.tables.text import TOO_LONG, TableError
from streampca.streams.tables.timing.stamps import NO_CLOCK, find_clock
from streampca.streams.tables.words import Vocabulary

_MOST_TEXT_KEYS, _MOST_NUMERIC_KEYS = 16, 4
_WHOLE = re.compile(r"\d{1,12}")
_GAP_LINES = 3  # broken lines in a row, after which a feed's next row has no past


class Intake:
    """Types the cells of one file."""

    def __init__(self, source: Source, schema: Schema, options: Options, ledger: Ledger) -> None:
        self._source, self._schema, self._options, self._ledger = source, schema, options, ledger
        condition = Condition.parse(options.running).comparisons if options.running else []
        if isinstance(source, JsonLines) and not source.is_file:
            wanted = [*(options.expected or ()), *",".join(options.columns).split(",")]
            source.expect(wanted, ",".join(options.ignore).split(","))
        names, head, finder = source.names, source.head, Finder(source.names)
        self._label = None if options.label is None else finder.one(options.label)
        self._group = self._group_column(finder)
        self._times = times = self._find_times(finder)
        self._clocks = {
            start: find_clock(names[start], self._time_texts(start))
            for start in times.pairs or times.columns[:1]
        }
        self._qualities = _qualities(head, times.all)
        self._states = {finder.one(each.column) for each in condition if each.word}

        taken = {self._label, self._group, *self._qualities, *self._states} - {None, FILE}
        free = {c for c in range(len(names)) if c not in taken and c not in times.all}
        conditional = {column for each in condition for column in finder.named(each.column)}
        numeric = sorted(free & (self._wanted(finder, free) | conditional))
        self._unread = set(range(len(names))) - set(numeric)
        self._columns: list[int] = []
        self._occurrences: Counter[str] = Counter()
        self._numbers = Numbers(source.dialect.separator, options.decimal)
        self._register(taken)
        self._choose_keys(finder, free)
        for column in numeric:
            self._numbers.study(column, (row[column] for row in head))
        self._strays = Strays(source, times, numeric, {self._label, self._group}, options.every_row)
        self._n_broken = self._n_rows = 0

    def pieces(self) -> Iterator[Piece]:
        for chunk in self._source.chunks():
            self._add_columns()
            if len(rows := self._typed(chunk)):
                self._n_rows += len(rows)
                yield Piece(rows, np.array(self._columns))
        self._source.dialect.decimal = " and ".join(sorted(self._numbers.marks))

    def _group_column(self, finder: Finder) -> int | None:
        if (group := self._options.group) is None:
            return None
        return (
            FILE if cells.folded(group) == "file" and not finder.named(group) else finder.one(group)
        )

    def _expected_columns(self, finder: Finder) -> set[int]:
        expected = self._options.expected or ()
        by_name = not is_positional(finder.titles) and not is_positional(expected)
        return {column for name in expected for column in finder.named(name) if by_name}

    def _wanted(self, finder: Finder, free: set[int]) -> set[int]:
        """The columns worth reading as numbers. A doubtful number in any other stops nothing."""
        options, head = self._options, self._source.head
        ignored = set(finder.matching(options.ignore, strict=False))
        if 2 * len(expected := self._expected_columns(finder)) >= len(options.expected or ()) > 0:
            return expected - ignored
        # The patterns may be meant for the tags of a long table, whose values are needed anyway.
        asked = set(finder.matching(options.columns, strict=False)) & free
        has_numbers = any(cells.is_number(row[column]) for row in head for column in asked)
        values = {column for column in free if words.is_value_name(finder.titles[column])}
        return (asked if has_numbers else free) - ignored | values - set(
            finder.outright(options.ignore)
        )

    def _find_times(self, finder: Finder) -> roles.Times:
        source, options = self._source, self._options
        apart = {column for column in (self._label, self._group) if column is not None}
        # A wildcard may catch the time, but a column asked for by name is wanted as a number.
        named = {c for part in finder.parts(options.columns) for c in finder.named(part)}
        needed = apart | named | self._expected_columns(finder)
        ignored = apart | set(finder.outright(options.ignore))
        found = roles.find_times(source.names, source.head, needed, ignored)
        if options.time is None:
            return found
        given = finder.matching([options.time])
        return roles.Times(given, given + found.all, [c for c in found.numeric if c not in given])

    def _time_texts(self, start: int) -> list[str]:
        columns = [start] if self._times.pairs else self._times.columns
        head = self._source.head[:50]
        return [t for t in self._times.spelt([[row[c] for row in head] for c in columns]) if t]

    def _add_columns(self) -> None:
        for local in range(len(self._columns), len(self._source.names)):
            name = self._source.names[local]
            self._occurrences[key := cells.folded(name)] += 1
            self._columns.append(column := self._schema.column(name, self._occurrences[key]))
            self._schema.words[column].append(self._numbers.words[local])

    def _register(self, taken: set[Any]) -> None:
        self._add_columns()
        schema, source, times, place = self._schema, self._source, self._times, self._columns
        schema.times.update(place[c] for c in times.all)
        schema.numeric_times += [
            place[c] for c in times.numeric if place[c] not in schema.numeric_times
        ]
        schema.taken.update(place[c] for c in taken)
        schema.unread.update(place[c] for c in self._unread)
        schema.files.append({place[c] for c in range(len(place)) if c not in self._unread})
        for column, unit in zip(place, source.units, strict=False):
            if unit := cells.tidy(unit).strip("[]() -"):
                schema.units.setdefault(column, unit)
        kind = next(iter(self._clocks.values()), NO_CLOCK).kind
        if len(schema.files) == 1:
            name = " ".join(source.names[c] for c in times.columns).strip() or "time"
            schema.time_name, schema.time_kind = name if times.columns else None, kind
        elif kind != schema.time_kind:
            raise TableError("its times are not of the same kind as those of the first file")
        self._file = schema.keys[FILE].number(_short_name(source.dialect.file))

    def _choose_keys(self, finder: Finder, free: set[int]) -> None:
        names, head, keys = self._source.names, self._source.head, self._schema.keys
        text, whole = [], []
        for column in sorted(free, key=lambda c: (not _is_key_name(names[c]), c)):
            texts = roles.filled(head, column)
            if texts and all(map(_WHOLE.fullmatch, texts)):
                whole += [column] if self._clocks or _is_key_name(names[column]) else []
            elif texts and not all(cells.is_number(t) or cells.is_status(t) for t in texts[:20]):
                n_numbers = sum(map(cells.is_number, texts))
                text += [column] if 2 * n_numbers < len(texts) else []
            elif _is_key_name(names[column]) and not any(map(cells.is_number, texts)):
                text.append(column)
        given = finder.matching([self._options.long]) if self._options.long else []
        for column in [*given[::2], *text[:_MOST_TEXT_KEYS], *whole[:_MOST_NUMERIC_KEYS]]:
            is_numeric = column in whole
            keys.setdefault(self._columns[column], Vocabulary(finder.titles[column], is_numeric))

    def _typed(self, chunk: Chunk) -> Rows:
        chunk = self._strays.without(chunk)
        values, faults = self._values(chunk)
        rows = self._rows(chunk, values)
        for name, column, numbers in (
            ("label", self._label, rows.labels),
            ("asset", self._group, rows.assets),
        ):
            if column is not None and not (self._options.every_row and name == "asset"):
                why = (
                    f"column {Finder(self._source.names).titles[column]} has no {name}"
                    if not numbers.all()
                    else ""
                )
                faults |= dict.fromkeys(np.flatnonzero(numbers == 0).tolist(), why)
        self._report(
            rows, sorted(chunk.faults + [(chunk.lines[r], why) for r, why in faults.items()])
        )
        keep = np.ones(len(rows), bool)
        keep[list(faults)] = False
        if self._times.pairs:
            return joined([self._pair(chunk, rows, keep, start) for start in self._times.pairs])
        if self._times.columns:
            rows = self._timed(rows, chunk, self._times.columns)
        return rows[keep] if faults else rows

    def _values(self, chunk: Chunk) -> tuple[Floats, dict[int, str]]:
        values, faults = np.full((len(chunk.lines), len(chunk.columns)), np.nan), {}
        for column, texts in enumerate(chunk.columns):
            if column in self._states:
                spelt = cells.texts(texts)
                known = {t: word_value(t) if t.strip() else np.nan for t in set(spelt)}
                values[:, column] = [known[text] for text in spelt]
            elif column in self._unread:
                continue
            elif isinstance(texts, np.ndarray):
                values[:, column] = texts
            else:
                values[:, column], errors = self._numbers.read(column, texts)
                for row, error in errors.items():
                    faults[row] = f"column {Finder(self._source.names).titles[column]}: {error}"
        if faults and not (self._ledger.live and self._n_rows):
            raise TableError(f"line {chunk.lines[min(faults)]}, {faults[min(faults)]}")
        for column in self._qualities:
            distinct = list(set(texts := cells.texts(chunk.columns[column])))
            verdicts = words.bad_qualities([word.strip() for word in distinct], "good")
            is_bad = dict(zip(distinct, verdicts, strict=True))
            values[np.array([is_bad[text] for text in texts], bool), column - 1] = BAD
        return values, faults

    def _rows(self, chunk: Chunk, values: Floats) -> Rows:
        schema, n = self._schema, len(values)
        numbers = np.zeros((n, len(schema.keys)), np.int32)
        numbers[:, 0] = self._file
        for slot, (column, vocabulary) in enumerate(schema.keys.items()):
            if column in self._columns:
                numbers[:, slot] = vocabulary.numbers(chunk.columns[self._columns.index(column)])

        def numbered(vocabulary: Vocabulary, column: int | None) -> Ints:
            if column == FILE:
                return np.full(n, vocabulary.number(schema.keys[FILE].words[self._file]), np.int32)
            return (
                np.zeros(n, np.int32)
                if column is None
                else vocabulary.numbers(chunk.columns[column])
            )

        return Rows(
            lines=np.asarray(chunk.lines, np.int64),
            values=values,
            times=np.zeros(n, "S1"),
            walls=np.full(n, np.nan),
            offsets=np.full(n, np.nan),
            dates=np.zeros(n, np.int32),
            gaps=np.zeros(n, bool),
            words=numbers,
            assets=numbered(schema.assets, self._group),
            labels=numbered(schema.labels, self._label),
        )

    def _timed(self, rows: Rows, chunk: Chunk, columns: Sequence[int]) -> Rows:
        texts = self._times.spelt([cells.texts(chunk.columns[c]) for c in columns])
        times = as_bytes(texts)
        walls, offsets, dates = self._clocks[columns[0]].read(times).T.copy()
        return replace(
            rows, times=times, walls=walls, offsets=offsets, dates=dates.astype(np.int32)
        )

    def _pair(self, chunk: Chunk, rows: Rows, keep: np.ndarray, start: int) -> Rows:
        span = self._times.pairs[start]
        rows = replace(rows, values=rows.values[:, span.start : span.stop])
        readings = self._timed(rows, chunk, [start])[keep].readings()
        assert readings.tags is not None
        return replace(readings, tags=readings.tags + span.start)

    def _report(self, rows: Rows, faults: list[tuple[int, str]]) -> None:
        for line, fault in faults:
            if fault == TOO_LONG and self._source.is_file:
                raise TableError(f"line {line}: {fault}")
            self._ledger.skip(line, fault)
        broken = [line for line, fault in faults if fault not in (COMMENT, EMPTY)]
        if self._ledger.live and (broken or self._n_broken):
            counts = np.bincount(
                np.searchsorted(rows.lines, broken, "right").astype(int), minlength=len(rows) + 1
            )
            counts[0] += self._n_broken
            rows.gaps[:], self._n_broken = counts[:-1] >= _GAP_LINES, counts[-1]


def _is_key_name(name: str) -> bool:
    return words.is_tag_name(name) or words.is_asset_name(name) or words.is_quality_name(name)


def _short_name(file: str) -> str:
    """A file, member or sheet, without its folder and endings."""
    name = PurePath(file.rpartition(", ")[2].removeprefix("sheet ")).name
    return re.sub(r"(?:\.(?:csv|tsv|txt|dat|jsonl?|parquet|gz|bz2|xz))+$", "", name, flags=re.I)


def _qualities(head: roles.Head, times: Sequence[int]) -> list[int]:
    """Where several sensors are each followed by their quality, those columns."""
    found = [
        column
        for column in range(1, len(head[0]))
        if column - 1 not in times
        and (texts := roles.filled(head[:20], column))
        and 2 * sum(words.is_good(text) for text in texts) > len(texts)
        and any(map(cells.is_number, roles.filled(head, column - 1)))
    ]
    return found if len(found) > 1 else []
