"""Give each column of a file its role, by the options and the file's first rows."""

import re

import polars as pl

from streampca.streams.tables import cells, names
from streampca.streams.tables.columns import Finder, is_positional
from streampca.streams.tables.conditions import Condition
from streampca.streams.tables.context import FILE, Context
from streampca.streams.tables.formats.source import Source
from streampca.streams.tables.guesses import Timing
from streampca.streams.tables.numbers import Numbers
from streampca.streams.tables.qualities import wide_qualities
from streampca.streams.tables.time_columns import Head, TimeColumns, find_times, joined_time
from streampca.streams.tables.timing.stamps import Clock, zone_doubt

_MOST_TEXT_KEYS, _MOST_NUMERIC_KEYS = 16, 4


class Roles:
    """Also enters them in the context.

    Attributes:
        clocks: The text of a row's time, and how it is read. Several if each tag has its own.
        states: The columns that a condition compares with a word.
    """

    def __init__(self, source: Source, first: pl.DataFrame, context: Context) -> None:
        self._options = options = context.options
        guesses = context.guesses
        texts = first.cast(pl.String).to_dict(as_series=False)
        self.head = head = {n: [c for t in texts[n] if t and (c := t.strip())] for n in texts}
        finder, self.group = Finder(first.columns), options.group
        self.label = None if options.label is None else finder.one(options.label)
        if (group := options.group) is not None:
            is_file = cells.folded(group) == "file" and not finder.named(group)
            self.group = FILE if is_file else finder.one(group)
        comparisons = Condition.parse(options.running).comparisons if options.running else []
        self.states = {finder.one(each.column) for each in comparisons if each.word}

        ignored = {*finder.outright(options.ignore)}
        self.times = times = self._find_times(finder, ignored)
        title = " ".join(name for name in times.parts.values() if not is_positional([name]))
        self.clocks = []
        for parts in [{"time": name} for name in times.pairs] or [times.parts] * bool(times.parts):
            times_typed = first.select(text := joined_time(parts, head)).to_series().to_list()
            examples = [*filter(None, times_typed)][:50]
            clock = Clock(title, examples, bool(options.dates), bool(options.timezone))
            self.clocks.append((text, clock))
            doubt = examples and zone_doubt(examples[0])
            if doubt and options.timed and not options.timezone:
                options.warn(doubt)
        kind = self.clocks[0][1].kind if self.clocks else None
        if not context.time_kinds:
            guesses.time = (title or "time") if times.parts else None
            guesses.timing = guesses.timing if guesses.timing.kind == kind else Timing(kind)
        context.time_kinds.add(kind)
        context.has_pairs |= bool(times.pairs)
        guesses.indices += [n for n in times.numeric if n not in (*guesses.indices, *ignored)]
        apart = {self.label or "", self.group or "", *self.states}
        context.taken |= {*times.stamped, *times.numeric, *times.parts.values(), *apart}

        free = {name: column for name, column in head.items() if name not in context.taken}
        self.qualities = wide_qualities({name: free[name] for name in free if name not in ignored})
        context.qualities |= self.qualities.keys()
        spelt = {name: free[name] for name in free if first[name].dtype == pl.String}
        self.numbers = Numbers(spelt, source.dialect.separator, options.decimal)
        for name in {*self.numbers.lists} - ignored:
            options.warn(
                f"column {name} is left out as text, since the other columns have a decimal point; "
                f"if cells such as {cells.quoted(free[name][0])} are numbers, say --decimal ,"
            )
        given = finder.matching([options.long])[::2] if options.long else []
        context.keys = _keys(free, source) | dict.fromkeys(given, True) | context.keys
        units = zip(head, (cells.tidy(unit).strip("[]() -") for unit in source.units), strict=False)
        guesses.units = {name: unit for name, unit in units if unit} | guesses.units

    def _find_times(self, finder: Finder, ignored: set[str]) -> TimeColumns:
        options, apart = self._options, {self.label or "", self.group or ""}
        # A wildcard may catch the time, but a column asked for by name is wanted as a number.
        expected = () if is_positional(options.expected or ()) else options.expected or ()
        needed = {
            c for name in [*finder.parts(options.columns), *expected] for c in finder.named(name)
        }
        times = find_times(self.head, apart | needed, apart | ignored)
        if options.time is None:
            return times
        given = finder.matching([options.time])
        parts = find_times({name: self.head[name] for name in given}, (), ()).parts
        if len(parts) < len(given):
            parts = dict(zip(("date", "clock"), given, strict=False))
        return TimeColumns(
            parts, times.stamped + given, [n for n in times.numeric if n not in given], {}
        )


def _keys(free: Head, source: Source) -> dict[str, bool]:
    """The columns that may name a tag, an asset or a quality, and whether each holds text."""
    text, whole = [], []
    usable = [name for name in free if not re.fullmatch(r"\*|\^.*\$", name)]  # patterns, to polars
    for name in sorted(usable, key=lambda name: not names.is_key(name)):
        first = free[name][:20]
        n_words = sum(not (cells.is_number(cell) or cells.is_status(cell)) for cell in first)
        is_bare = names.is_key(name) and not any(map(cells.is_number, first))
        if 2 * n_words > len(first) or is_bare or name in source.words:
            text.append(name)
        elif re.fullmatch(r"(?:\d{1,12}(?:\.0)? )+", " ".join([*free[name], ""])):
            whole.append(name)
    return {name: name in text for name in [*text[:_MOST_TEXT_KEYS], *whole[:_MOST_NUMERIC_KEYS]]}
