"""From the cells of one file to typed columns with roles, without the lines that are no rows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import compress
from pathlib import PurePath

import numpy as np
import polars as pl

from streampca.core.arrays import Floats, Ints
from streampca.streams.tables import cells, names
from streampca.streams.tables.chunks import Chunk, Faults
from streampca.streams.tables.context import COMMENT, EMPTY, FILE, Context, word_value
from streampca.streams.tables.guesses import JSON, Dialect, Timing
from streampca.streams.tables.layout import COMMENT_MARK
from streampca.streams.tables.numbers import Numbers, condemn, wide_qualities
from streampca.streams.tables.rows import FEW, Flags, Piece, Rows, Words
from streampca.streams.tables.text import HEAD_ROWS, TOO_LONG
from streampca.streams.tables.time_columns import Head, TimeColumns, find_times, joined_time
from streampca.streams.tables.times import Clock, zone_doubt

_TOTALS = r"(?i:^\s*(?:(?:grand |sub)?totals?|sum|summe|gesamt)\W*$)"
_STATISTICS = r"(?i:^\s*(?:average|avg|mean|min|max|minimum|maximum|count|std)\W*$)"
_HEADER_AGAIN = "the header again"
_MOST_TEXT_KEYS, _MOST_NUMERIC_KEYS = 16, 4


class Converter:
    """`prefix` starts the messages about lines, if the file is one of several."""

    def __init__(self, dialect: Dialect, context: Context, prefix: str) -> None:
        self._dialect, self._context, self._prefix = dialect, context, prefix
        self._places: dict[str, int] = {}  # of the columns, by the names that all files share
        name = PurePath(dialect.file.rpartition(", ")[2].removeprefix("sheet ")).name
        self._file = re.sub(r"(?i)(?:\.(?:csv|tsv|txt|dat|jsonl?|parquet|gz|bz2|xz))+$", "", name)

    def pieces(self, chunks: Iterable[Chunk]) -> Iterator[Piece]:
        dialect, places, seen = self._dialect, self._places, Counter[str]()
        for chunk in chunks:
            if not len(chunk.lines):
                self._report(chunk.lines, chunk.faults)
                continue
            for place, name in enumerate(dialect.names[len(places) :], len(places)):
                places[self._context.column(name or f"column{place + 1}", seen)] = place
            if not dialect.text_columns:
                self._assign_roles(chunk)
            yield from self._converted(chunk)

    def _assign_roles(self, chunk: Chunk) -> None:
        """By the options and the file's first rows. The roles are entered in the context."""
        context, options, guesses = self._context, self._context.options, self._context.guesses
        first = {name: chunk.column(c, slice(HEAD_ROWS)) for name, c in self._places.items()}
        self._head = head = {name: [*filter(None, first[name].to_list())] for name in first}
        finder = names.Finder(list(head))
        is_by_file = cells.folded(options.group or "") == "file" and not finder.named("file")
        self._group = FILE if is_by_file else options.group and finder.one(options.group)
        self._label = options.label and finder.one(options.label)
        self._states = {finder.one(each.column) for each in context.comparisons if each.is_word}
        ignored = {*finder.outright(options.ignore)}
        self._times = times = self._find_times(finder, ignored)
        title = " ".join(name for name in times.parts.values() if not names.is_positional([name]))
        self._joined = joined_time(times.parts, head) if len(times.parts) > 1 else None
        self._clocks = []  # several if each tag has times of its own
        for texts in self._typed_times(chunk, slice(HEAD_ROWS)):
            examples = [*filter(None, texts.to_list())][:50]
            self._clocks.append(Clock(title, examples, bool(options.dates), bool(options.timezone)))
            if examples and options.timed and not options.timezone and zone_doubt(examples[0]):
                options.warn(zone_doubt(examples[0]))
        kind = self._clocks[0].kind
        if not context.time_kinds:
            guesses.time = (title or "time") if times.parts else None
            guesses.timing = guesses.timing if guesses.timing.kind == kind else Timing(kind)
        context.time_kinds.add(kind)
        context.has_pairs |= bool(times.pairs)
        guesses.indices += [n for n in times.numeric if n not in (*guesses.indices, *ignored)]
        apart = {self._label or "", self._group or "", *self._states}
        context.taken |= {*times.stamped, *times.numeric, *times.parts.values(), *apart}

        free = {name: column for name, column in head.items() if name not in context.taken}
        self._qualities = wide_qualities({name: free[name] for name in free if name not in ignored})
        context.qualities |= self._qualities.keys()
        self._numbers = Numbers(free, self._dialect, context)
        for name in {*self._numbers.lists} - ignored:
            context.words[name].update(free[name][:20])
            options.warn(
                f"column {name} is left out as text, since the other columns have a decimal point; "
                f"if cells such as {cells.quoted(free[name][0])} are numbers, say --decimal ,"
            )
        given = finder.matching([options.long])[::2] if options.long else []
        context.keys = self._keys(free) | dict.fromkeys(given, True) | context.keys
        for name, typed in zip(head, self._dialect.units, strict=False):
            if unit := cells.tidy(typed).strip("[]() -"):
                guesses.units.setdefault(name, unit)
        as_text = {*context.taken, *context.keys, *self._qualities, *self._numbers.lists}
        self._dialect.text_columns = {0} | {self._places.get(name, 0) for name in as_text}

    def _find_times(self, finder: names.Finder, ignored: set[str]) -> TimeColumns:
        options, apart = self._context.options, {self._label or "", self._group or ""}
        # A wildcard may catch the time, but a column asked for by name is wanted as a number.
        expected = () if names.is_positional(options.expected or ()) else options.expected or ()
        needed = finder.all_named([*finder.parts(options.columns), *expected])
        times = find_times(self._head, apart | needed, apart | ignored)
        if options.time is None:
            return times
        given = finder.matching([options.time])
        parts = find_times({name: self._head[name] for name in given}, (), ()).parts
        if len(parts) < len(given):
            parts = dict(zip(("date", "clock"), given, strict=False))
        others = [name for name in times.numeric if name not in given]
        return TimeColumns(parts, times.stamped + given, others, {})

    def _keys(self, free: Head) -> dict[str, bool]:
        """The columns that may name a tag, an asset or a quality, and whether each holds text."""
        text, whole = [], []
        usable = [name for name in free if not re.fullmatch(r"\*|\^.*\$", name)]  # polars' patterns
        for name in sorted(usable, key=lambda name: not names.is_key(name)):
            first = free[name][:20]
            n_words = sum(not (cells.is_number(cell) or cells.is_status(cell)) for cell in first)
            is_bare = names.is_key(name) and not any(map(cells.is_number, first))
            if 2 * n_words > len(first) or is_bare or self._is_declared(name):
                text.append(name)
            elif re.fullmatch(r"(?:\d{1,12}(?:\.0)? )+", " ".join([*free[name], ""])):
                whole.append(name)
        return {name: name in text for name in text[:_MOST_TEXT_KEYS] + whole[:_MOST_NUMERIC_KEYS]}

    def _is_declared(self, name: str) -> bool:
        """Whether a column holds names, even in digits, as folders and Telegraf's tags do."""
        is_tag = self._dialect.format == JSON and re.match(r"tags\.\D", name)
        return bool(is_tag) or name in self._dialect.key_names

    def _typed_times(self, chunk: Chunk, rows: slice = slice(None)) -> list[pl.Series]:
        times, places = self._times, self._places
        if self._joined is not None:
            parts = {part: chunk.column(places[name], rows) for part, name in times.parts.items()}
            return [pl.DataFrame(parts).select(self._joined.fill_null("")).to_series()]
        found = [chunk.column(places[name], rows) for name in times.pairs or times.parts.values()]
        return found or [pl.Series([""]).new_from_index(0, len(chunk.lines[rows]))]

    def _converted(self, chunk: Chunk) -> Iterator[Piece]:
        context, lines, times = self._context, chunk.lines, self._typed_times(chunk)
        stamps = [clock.read(texts) for clock, texts in zip(self._clocks, times, strict=True)]
        unfit, numbers = self._non_rows(chunk, stamps), []
        named = ("asset", self._group, context.assets), ("label", self._label, context.labels)
        for what, name, numbering in named:
            none = np.zeros(len(lines), np.int32)
            numbers.append(numbering.numbers(self._words(chunk, name)) if name else none)
            if name and not context.options.every_row:
                nameless = np.flatnonzero(numbers[-1] == 0).tolist()
                unfit = dict.fromkeys(nameless, f"column {name} has no {what}") | unfit
        keep = np.ones(len(lines), bool)
        keep[list(unfit)] = False
        faults = [(lines[row], why) for row, why in unfit.items() if why != _HEADER_AGAIN]
        self._report(lines[keep], [*chunk.faults, *faults])
        if len(unfit) == len(lines):
            return
        values, columns, words = self._typed(chunk, keep)
        spans, (assets, labels) = self._times.pairs.values() or [list[str]()], numbers
        for texts, stamp, span in zip(times, stamps, spans, strict=True):
            own = [c for c, name in enumerate(columns) if not span or name in span]
            walls, offsets, dates = stamp[:, 0], stamp[:, 1], stamp[:, 2].astype(np.int32)
            rows = Rows(lines, stamp[:, :0], texts, walls, offsets, dates, assets, labels)[keep]
            rows.values = values[:, own] if span else values
            context.dates.study(rows.dates, rows.walls, rows.times)
            yield Piece(rows, [columns[c] for c in own], words)

    def _words(self, chunk: Chunk, name: str, keep: Flags | None = None) -> Words:
        if name == FILE:
            return Words([self._file], np.zeros(len(chunk.lines), np.uint8)[keep].ravel())
        texts = chunk.column(self._places[name])
        return Words.of(texts if keep is None or keep.all() else texts.filter(keep))

    def _typed(self, chunk: Chunk, keep: Flags) -> tuple[Floats, list[str], dict[str, Words]]:
        context, text = self._context, {*self._numbers.lists}
        named = {*context.keys, *self._states, *self._qualities} & {*self._places, FILE}
        words = {name: self._words(chunk, name, keep) for name in named}
        for name in filter(context.keys.get, words.keys() - {FILE}):
            distinct = words[name].distinct
            if self._is_declared(name) or not any(map(cells.is_number, distinct)):
                text.add(name)
                context.words[name].update(() if context.has_words(name) else distinct[:20])
        places = {n: c for n, c in self._places.items() if n not in context.taken and n not in text}
        values, columns = self._numbers.read(chunk, places, keep), list(places)
        if not context.numeric.issuperset(columns):
            context.numeric.update(compress(columns, np.isfinite(values).sum(axis=0)))
        for name, (sensor, usual) in self._qualities.items():
            if sensor in columns:
                counts = context.ledger.bad_qualities[sensor]
                condemn(values[:, columns.index(sensor)], words[name], usual, counts)
        for name in self._states:
            codes = np.take(list(map(word_value, words[name].distinct)), words[name].places)
            values, columns = np.column_stack([values, codes]), [*columns, name]
        return values, columns, words

    def _non_rows(self, chunk: Chunk, stamps: list[Floats]) -> dict[int, str]:
        """Lines of the right width that are no rows: empty ones, totals, words, a header again."""
        if not self._dialect.encoding:
            return {}
        head, width, is_timed = self._head, len(self._places), self._clocks[0].kind is not None
        if is_timed:
            is_doubtful = np.isnan([each[:, 0] for each in stamps]).all(axis=0)
        else:
            telltale = max([*head][:9], key=lambda name: sum(map(cells.is_number, head[name][:3])))
            values = chunk.floats([self._places[telltale]], self._dialect.decimal)
            is_doubtful = np.isnan(values[:, 0])
        if not (is_timed and next(iter(head)) in self._times.parts.values()):
            pattern = f"{_TOTALS}|{_STATISTICS}|^{COMMENT_MARK.pattern}"
            is_few = len(chunk.lines) <= FEW
            is_doubtful |= is_few or chunk.column(0).str.contains(pattern).to_numpy()
        if not len(rows := np.flatnonzero(is_doubtful)):
            return {}
        typed = zip(rows.tolist(), chunk.rows(rows, width), strict=True)
        return {at: why for at, row in typed if (why := self._fault(chunk.lines[at], row))}

    def _fault(self, line: int, row: list[str]) -> str | None:
        context, header = self._context, self._dialect.names
        (name, first), has_values = next(iter(self._head.items())), any(map(cells.is_value, row))
        # In a column of names, `# 2 pump` is one, and so is a `Total` that comes like the others.
        has_names = name in (self._label, self._group) or context.keys.get(name, False)
        if COMMENT_MARK.match(row[0]) and not (has_names and has_values):
            return COMMENT
        is_total = re.match(_TOTALS, row[0]) and not (has_names and first.count(row[0]) > 2)
        if is_total or (re.match(_STATISTICS, row[0]) and not has_names):
            return f"{cells.quoted(row[0])} sums up other rows"
        if not any(map(str.strip, row)):
            return None if context.options.every_row else EMPTY
        if has_values and row[0].strip() != header[0]:
            return None
        own, header = (list(map(cells.folded, each)) for each in (row, header))
        if own == header:
            return _HEADER_AGAIN
        if 2 * len({*own} & {*header} - {""}) > len(own):
            raise cells.TableError(f"line {line}: a second header has other columns than the first")
        # A row of statuses has only its sensors missing, but one with a time must say which.
        pairs = list(zip(self._head, row, strict=False))[has_names:]
        are_statuses = all(n in context.taken or cells.is_status(cell) for n, cell in pairs)
        is_row = has_values or (are_statuses and not self._times.parts)
        return None if is_row else "it holds no number"

    def _report(self, lines: Ints, faults: Faults) -> None:
        ledger, broken = self._context.ledger, dict[int, str]()
        for line, fault in sorted(faults):
            if fault == TOO_LONG and not ledger.live:
                raise cells.TableError(f"line {line}: {fault}")
            ledger.skip(line, fault, self._prefix)
            broken |= {} if fault in (COMMENT, EMPTY) else {line: fault}
        every = np.append(lines, np.array([*broken], int))
        order = np.argsort(every, kind="stable")
        ledger.watch("lines", every[order], order >= len(lines), max(broken.values(), default=""))
