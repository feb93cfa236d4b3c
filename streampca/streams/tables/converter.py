"""From the cells of one file to typed columns, without the lines that are no rows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePath

import numpy as np
import polars as pl

from streampca.core.arrays import Floats, Ints
from streampca.streams.tables import cells
from streampca.streams.tables.conditions import word_value
from streampca.streams.tables.context import FILE, Context
from streampca.streams.tables.dialect.split import COMMENT_MARK
from streampca.streams.tables.formats.source import HEAD_ROWS, Source
from streampca.streams.tables.ledger import COMMENT, EMPTY
from streampca.streams.tables.qualities import condemn
from streampca.streams.tables.roles import Roles
from streampca.streams.tables.rows import Piece, Rows, Words
from streampca.streams.tables.text import TOO_LONG, TableError

_TOTALS = r"(?i:^\s*(?:(?:grand |sub)?totals?|sum|summe|gesamt)\W*$)"
_STATISTICS = r"(?i:^\s*(?:average|avg|mean|min|max|minimum|maximum|count|std)\W*$)"
_HEADER_AGAIN = "the header again"


class Converter:
    def __init__(self, source: Source, context: Context, prefix: str) -> None:
        """`prefix` starts the messages about lines, if the file is one of several."""
        self._source, self._context, self._prefix = source, context, prefix
        name = PurePath(source.dialect.file.rpartition(", ")[2].removeprefix("sheet ")).name
        self._file = re.sub(r"(?i)(?:\.(?:csv|tsv|txt|dat|jsonl?|parquet|gz|bz2|xz))+$", "", name)

    def pieces(self) -> Iterator[Piece]:
        source, columns, seen = self._source, list[str](), Counter[str]()
        for lines, frame, faults in source.chunks:
            if not len(lines):
                self._report(lines, faults)
                continue
            n_known = len(columns)
            for number, name in enumerate(source.names[n_known:], n_known + 1):
                columns.append(self._context.column(name or f"column{number}", seen))
            frame.columns = columns
            if not n_known:
                self._roles = Roles(source, frame.head(HEAD_ROWS), self._context)
            yield from self._converted(lines, frame, [*faults])
            source.dialect.decimal = " and ".join(sorted(self._roles.numbers.marks))

    def _converted(self, lines: Ints, frame: pl.DataFrame, faults: list) -> Iterator[Piece]:
        roles, context, clocks = self._roles, self._context, self._roles.clocks
        times = [frame.select(text.fill_null("")).to_series() for text, _ in clocks]
        stamps = [clock.read(each) for each, (_, clock) in zip(times, clocks, strict=True)]
        unfit, numbers = self._non_rows(lines, frame, stamps), []
        named = ("asset", roles.group, context.assets), ("label", roles.label, context.labels)
        for what, name, numbering in named:
            none = np.broadcast_to(np.int32(0), len(lines))
            numbers.append(numbering.numbers(self._words(frame, name)) if name else none)
            if name and not context.options.every_row:
                nameless = np.flatnonzero(numbers[-1] == 0).tolist()
                unfit = dict.fromkeys(nameless, f"column {name} has no {what}") | unfit
        keep = np.ones(len(lines), bool)
        keep[list(unfit)] = False
        faults += [(lines[row], why) for row, why in unfit.items() if why != _HEADER_AGAIN]
        self._report(lines[keep], faults)
        if not keep.any():
            return
        values, columns, words, doubts = self._typed(frame.filter(keep) if unfit else frame)
        if not clocks:
            times = [pl.repeat("", len(lines), eager=True)]
            stamps = [np.broadcast_to([np.nan, np.nan, 0], (len(lines), 3))]
        for text, stamp, span in zip(
            times, stamps, [*roles.times.pairs.values()] or [[]], strict=True
        ):
            own = [c for c, name in enumerate(columns) if not span or name in span]
            walls, offsets, dates = stamp[:, 0], stamp[:, 1], stamp[:, 2].astype(np.int32)
            rows = Rows(
                lines, stamp[:, :0], text, walls, offsets, dates, ~keep, numbers[0], numbers[1]
            )
            rows = rows[keep].but(values=values[:, own] if span else values)
            context.has_open_dates |= bool(rows.dates.any())
            yield Piece(rows, [columns[c] for c in own], words, doubts)

    def _words(self, frame: pl.DataFrame, name: str) -> Words:
        if name == FILE:
            return Words(pl.Series([self._file]), np.zeros(len(frame), np.uint8))
        return Words.of(frame[name])

    def _typed(self, frame: pl.DataFrame) -> tuple[Floats, list[str], dict[str, Words], dict]:
        roles, context, every = self._roles, self._context, frame.columns
        named = {*context.keys, *roles.states, *roles.qualities} & {*every, FILE}
        words, text = {name: self._words(frame, name) for name in named}, {*roles.numbers.lists}
        for name in filter(context.keys.get, words.keys() - {FILE}):
            has_number = words[name].distinct.str.contains(r"^\W*\d[\W\deEdD]*$").any()
            text |= set() if has_number and name not in self._source.words else {name}
        for name in (name for name in text if not context.has_words(name)):
            context.words[name].update(frame[name].drop_nulls().head(20).cast(pl.String))
        columns = [name for name in every if name not in context.taken and name not in text]
        values, doubts = roles.numbers.read(frame, columns, context.words)
        for name, column in zip(columns, values.T, strict=True):
            if name not in context.numeric and np.isfinite(column).any():
                context.numeric.add(name)
        for name, (sensor, usual) in roles.qualities.items():
            if sensor in columns:
                condemn(values[:, columns.index(sensor)], words[name], usual, context.words[sensor])
        for name in roles.states:
            codes = np.array([word_value(w) if w.strip() else np.nan for w in words[name].distinct])
            values, columns = np.column_stack([values, codes[words[name].places]]), [*columns, name]
        return values, columns, words, doubts

    def _non_rows(self, lines: Ints, frame: pl.DataFrame, stamps: list[Floats]) -> dict[int, str]:
        """Lines of the right width that are no rows: empty ones, totals, words, a header again."""
        if not self._source.is_text:
            return {}

        def matches(name: str, pattern: str) -> np.ndarray:
            return frame[name].alias("").str.contains(pattern).fill_null(False).to_numpy()

        head, first = self._roles.head, frame.columns[0]
        if is_timed := stamps and self._roles.clocks[0][1].kind:
            is_doubtful = np.isnan([each[:, 0] for each in stamps]).all(axis=0)
        else:
            telltale = max([*head][:9], key=lambda name: sum(map(cells.is_number, head[name][:3])))
            is_doubtful = ~matches(telltale, r"^\W*\d")
        if not (is_timed and first in self._roles.times.parts.values()):
            is_doubtful |= matches(first, f"{_TOTALS}|{_STATISTICS}|^{COMMENT_MARK.pattern}")
        places = np.flatnonzero(is_doubtful).tolist()
        rows = zip(places, frame[places].fill_null("").rows() if places else (), strict=True)
        return {place: why for place, row in rows if (why := self._fault(lines[place], row))}

    def _fault(self, line: int, row: Sequence[str]) -> str | None:
        roles, header, has_values = self._roles, self._source.names, any(map(cells.is_value, row))
        name, first = next(iter(roles.head.items()))
        # In a column of names, `# 2 pump` is one, and so is a `Total` that comes like the others.
        has_names = name in (roles.label, roles.group) or self._context.keys.get(name, False)
        if COMMENT_MARK.match(row[0]) and not (has_names and has_values):
            return COMMENT
        is_total = re.match(_TOTALS, row[0]) and not (has_names and first.count(row[0]) > 2)
        if is_total or (re.match(_STATISTICS, row[0]) and not has_names):
            return f"{cells.quoted(row[0])} sums up other rows"
        if not any(map(str.strip, row)):
            return None if self._context.options.every_row else EMPTY
        if has_values and row[0].strip() != header[0]:
            return None
        own, header = (list(map(cells.folded, each)) for each in (row, header))
        if own == header:
            return _HEADER_AGAIN
        if 2 * len({*own} & {*header} - {""}) > len(own):
            raise TableError(f"line {line}: a second header has other columns than the first")
        # A row of statuses has only its sensors missing, but one with a time must say which.
        pairs = list(zip(roles.head, row, strict=False))[has_names:]
        are_statuses = all(n in self._context.taken or cells.is_status(cell) for n, cell in pairs)
        return None if has_values or (are_statuses and not roles.clocks) else "it holds no number"

    def _report(self, lines: Ints, faults: Sequence[tuple[int, str]]) -> None:
        ledger, broken = self._context.ledger, dict[int, str]()
        for line, fault in sorted(faults):
            if fault == TOO_LONG and not self._source.live:
                raise TableError(f"line {line}: {fault}")
            ledger.skip(line, fault, self._prefix)
            broken |= {} if fault in (COMMENT, EMPTY) else {line: fault}
        every = np.union1d(lines, [*broken]) if broken else lines
        ledger.watch("lines", every, np.isin(every, [*broken]), max(broken.values(), default=""))
