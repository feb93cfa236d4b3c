"""From the cells of one file to typed columns with roles, without the lines that are no rows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import compress, pairwise
from pathlib import PurePath

import numpy as np
import polars as pl

from streampca.core.arrays import Floats, Ints
from streampca.streams.tables import cells, names
from streampca.streams.tables.context import COMMENT, EMPTY, FILE, Context, word_value
from streampca.streams.tables.guesses import JSON, UNKNOWN, Dialect, Timing
from streampca.streams.tables.layout import COMMENT_MARK
from streampca.streams.tables.rows import BAD, FEW, Flags, Piece, Rows, Words
from streampca.streams.tables.text import HEAD_ROWS, TOO_LONG, Chunk, Faults
from streampca.streams.tables.time_columns import Head, TimeColumns, find_times, joined_time
from streampca.streams.tables.times import Clock, zone_doubt

_TOTALS = r"(?i:^\s*(?:(?:grand |sub)?totals?|sum|summe|gesamt)\W*$)"
_STATISTICS = r"(?i:^\s*(?:average|avg|mean|min|max|minimum|maximum|count|std)\W*$)"
_HEADER_AGAIN = "the header again"
_MOST_TEXT_KEYS, _MOST_NUMERIC_KEYS = 16, 4
_MOST_WORDS = 100
_HUNDREDS = re.compile(r"[-+]?[1-9]\d\d")
_BLANKS = frozenset(["", "-", "na", "nan", "n/a", "#n/a", "<na>", "null", "none"])
_OPC_GOOD = range(192, 256)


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


class Numbers:
    """Reads the cells of one file that are no plain numbers, and settles its decimal mark.

    Only a number like 1,234 has two readings. The other numbers of its column decide between
    them, and failing those, the other columns.
    """

    def __init__(self, head: Head, dialect: Dialect, context: Context) -> None:
        self._dialect, self._context, self._given = dialect, context, context.options.decimal
        self._separator = "," if dialect.format == "workbook" else dialect.separator or ","
        self._provisional: dict[str, str] = {}  # a number with two readings, taken as a fraction
        self._own: dict[str, str] = {}  # the mark that a column has proved
        self._has_hundreds, self._has_commas = set(), False
        for name, column in head.items():
            for number in filter(None, map(cells.spelt_number, column)):
                self._has_commas |= "," in number
                self._has_hundreds |= {name} if _HUNDREDS.fullmatch(number) else set()
                if mark := cells.decimal_mark(number):
                    self._own[name] = mark
                    break
        votes = Counter(self._own.values())
        is_point = dialect.format == "text" and votes["."] + (self._separator == ",") > votes[","]
        commas = [n for n, mark in self._own.items() if mark == "," and "." not in "".join(head[n])]
        self.lists = commas if is_point and votes["."] and not self._given else []  # such as 3,7
        self._own = {n: m for n, m in self._own.items() if not (n in self.lists or self._given)}
        self._marks = {self._given} if self._given else set(self._own.values())
        dialect.decimal = max(self._marks, default="." if self._separator == "," else UNKNOWN)

    def read(self, chunk: Chunk, columns: dict[str, int], keep: Flags) -> Floats:
        """The numbers of the rows to keep. What stands in their place is counted."""
        titles, index, mark = list(columns), list(columns.values()), self._dialect.decimal
        values = chunk.floats(index, mark)
        if self._marks - {mark} and mark != UNKNOWN:
            values[:, [self._own.get(name) != mark for name in titles]] = np.nan
        elif self._provisional and not self._marks:  # any number unlike 1.234 may settle the mark
            is_like = (values != values.round(1)) & (values == values.round(3))
            is_like &= (abs(values) > 1) & (abs(values) < 1000)
            values[~(is_like & np.isin(titles, [*self._provisional]))] = np.nan
        places, rows = divmod(np.flatnonzero(np.isnan(values.T)), len(values))
        places, rows = places[keep[rows]], rows[keep[rows]]
        if len(rows):
            texts, words = chunk.cells(rows, np.take(index, places))
            pairs = places * len(texts) + words
            pairs, at, which, counts = np.unique(pairs, True, True, True)
            cases = zip(places[at], words[at], chunk.lines[rows[at]], counts.tolist(), strict=True)
            numbers = [self._value(titles[c], texts[w], line, n) for c, w, line, n in cases]
            values[rows, places] = np.take(numbers, which)
        return values if keep.all() else values[keep]

    def _value(self, name: str, cell: str, line: int, count: int) -> float:
        if not (number := cells.spelt_number(cell)):
            words, word = self._context.words[name], cell.strip()[:41]
            if word in words or len(words) < _MOST_WORDS:
                words[word] += count
            return np.nan if word.casefold() in _BLANKS else BAD
        if cells.TWO_READINGS.fullmatch(number):
            if not (mark := self._mark_of(name, number)):
                return self._doubt(name, line, number)
        elif not self._marks and name in self._provisional and _HUNDREDS.fullmatch(number):
            return self._doubt(name, line, self._provisional.pop(name))
        elif (mark := cells.decimal_mark(number)) and not self._given:
            self._marks.add(self._own.setdefault(name, mark))
        if mark and self._dialect.decimal == UNKNOWN:
            self._dialect.decimal = mark
        return cells.number_value(number, mark or ".")

    def _mark_of(self, name: str, number: str) -> str | None:
        typed = number[-4]
        if mark := self._given or self._own.get(name) or (self._marks == {typed} and typed):
            return mark
        if self._separator == "," and self._marks <= {"."} and (self._marks or typed == "."):
            return "."
        # Semicolons are used because the comma is taken. Beside 987, though, 1.012 may be 1012.
        usual = "," if self._separator == ";" and (self._has_commas or typed == ",") else "."
        if not self._marks and typed == usual and name not in self._has_hundreds:
            self._provisional[name] = number
            return typed
        return None

    def _doubt(self, name: str, line: int, number: str) -> float:
        """It is reported later, if the column is used."""
        mark, other = number[-4], ".,".replace(number[-4], "")
        self._context.doubts[name] = self._context.doubts.get(name) or (
            f"line {line}, column {name}: {number} could be {number.replace(mark, '')} or "
            f"{number[:-4]} and a fraction; say --decimal {other} or --decimal {mark}"
        )
        return BAD


def condemn(values: Floats, quality: Words, usual: str, counts: Counter[str]) -> None:
    """Blank the values of a bad quality, given its usual word, and add them to `counts`."""

    def is_bad(word: str) -> bool:
        if not word or names.is_good(word):
            return False
        if word.isdecimal() and ("192" in words or usual == "192"):
            return int(word) % 256 not in _OPC_GOOD
        # 0 and 1, or true and false, mean good in one system and bad in the next.
        is_flag = cells.is_number(word) or names.is_state(word) or names.is_good(usual)
        return names.is_bad(word) or cells.is_status(word) or (is_flag and word != usual)

    words, usual = list(map(cells.class_name, quality.distinct)), cells.class_name(usual)
    are_bad = np.array(list(map(is_bad, words)))[quality.places] & ~np.isnan(values)
    counts.update(f"quality {words[place]}" for place in quality.places[are_bad].tolist())
    values[are_bad] = BAD


def wide_qualities(head: Head) -> dict[str, tuple[str, str]]:
    """For each column of qualities, the column of numbers that it speaks of, and its usual word."""
    numeric, found = {name for name in head if any(map(cells.is_number, head[name]))}, {}
    for left, name in pairwise(head):
        first, is_named = head[name][:20], names.is_quality(re.split(r"[\W_]", name)[-1] or name)
        if left not in numeric or not first or not (is_named or first[0][0].isalpha()):
            continue
        usual = max(first, key=head[name].count)
        is_flag = "qual" in name.lower() and names.is_value(left) and usual.isalnum()
        is_worded = names.is_verdict(usual) and any(map(names.is_good, first))
        if is_flag or is_worded or usual == "192":
            found[name] = left, usual
    if len(found) != 1:
        return found
    # A lone column of statuses may be the plant's, and an alarm does not make a reading bad.
    ((name, (left, usual)),) = found.items()
    is_its = numeric <= {left, name} or (name.startswith(left) and len(left) > 1)
    is_sure = "qual" in name.lower() or usual.lower().startswith(("good", "192"))
    return {name: (left, usual * is_sure)} if is_its and (is_sure or names.is_quality(name)) else {}
