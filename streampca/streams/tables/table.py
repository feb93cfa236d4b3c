"""A table as blocks of floats. This is where the stages are joined."""

import copy
import time
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from streampca.core.arrays import padded
from streampca.streams.tables import cells, names, shape
from streampca.streams.tables.blocks import Block
from streampca.streams.tables.codes import Codes
from streampca.streams.tables.conditions import Condition
from streampca.streams.tables.context import Context
from streampca.streams.tables.converter import Converter
from streampca.streams.tables.formats import naming, typed
from streampca.streams.tables.formats.source import Source
from streampca.streams.tables.guesses import Bookmark, Guesses
from streampca.streams.tables.ledger import UNUSED, Ledger
from streampca.streams.tables.options import Options
from streampca.streams.tables.rows import Piece, Rows, widened
from streampca.streams.tables.sensors import Sensors
from streampca.streams.tables.spool import Spool
from streampca.streams.tables.survey import MOST_ROWS, Survey
from streampca.streams.tables.text import TableError
from streampca.streams.tables.timing.timeline import Timeline


class Table:
    """Blocks of rows, and an account of what has been read.

    Attributes:
        name: The files, as messages call them.
        names: The sensors. A pipe may append some, and its blocks then widen.
        time_name: The time column, or None.
        guesses: How the table is understood.
        live: Whether rows come from a pipe as they happen.
        n_rows: The rows delivered.
        missing: The missing cells of each column.
        tallies: How many lines, rows or readings were left out or mended, by reason.
        skipping: The starts and ends of spells in which most rows are skipped, in a queue.
    """

    def __init__(
        self, name: str, sources: Iterator[Source], options: Options, spool: Spool
    ) -> None:
        after = options.after or Bookmark()
        self.guesses = Guesses(codes=copy.deepcopy(after.codes), timing=copy.deepcopy(after.timing))
        self._options, self._ledger, self._spool = options, Ledger(options.warn), spool
        self._context = Context(options, self._ledger, self.guesses)
        self._survey, self._kept = Survey(self._context), list[object]()
        self._condition = Condition.parse(options.running) if options.running else None
        self.name, self.n_rows = name, 0
        self.tallies, self.skipping = self._ledger.tallies, self._ledger.skipping
        with naming(name):
            self._read_ahead(sources)
            self._decide()
        self.names, self.time_name = self.guesses.sensors, self.guesses.time
        self.live, self.missing = self._ledger.live, np.zeros(len(self.names), np.int64)

    @property
    def n_skipped(self) -> int:
        """The broken lines."""
        return self._ledger.n_skipped

    @property
    def n_unused(self) -> int:
        """The broken lines, and the rows that were skipped as repeated, late or stray."""
        return self.n_skipped + sum(self.tallies[reason] for reason in UNUSED)

    def notes(self) -> list[str]:
        """A sentence for each thing that was guessed, left out, missing or skipped."""
        notes, missing = list(self.guesses.notes()), self.missing
        if n_missing := int(missing.sum()):
            counts = self._sensors.missing_words()
            is_apt = not self.guesses.timing.grid and 0 < counts.total() <= n_missing
            commonest = sorted(counts.items(), key=lambda item: item[::-1], reverse=True)
            words = [f"{cells.quoted(w) if w else 'empty'} {n:,}" for w, n in commonest]
            words += [f"other {n_missing - counts.total():,}"] * (n_missing > counts.total())
            worst = np.argsort(-missing, kind="stable")[: np.count_nonzero(missing)]
            why, where = f" ({cells.listed(words)})" * is_apt, [self.names[c] for c in worst]
            notes.append(f"Missing cells: {n_missing:,}{why}, in {cells.listed(where)}")
        return [*notes, *self._ledger.notes()]

    def __iter__(self) -> Iterator[Block]:
        with naming(self.name):
            pieces = chain(self._again(), self._watching_for_assets(self._pieces))
            stream = map(self._codes.blanked, self._selected(pieces, is_last_pass=True))
            yield from map(self._block, self._timeline.rows(stream) if self._timeline else stream)
            if not self.n_rows and not (self._options.after and self.tallies):
                raise TableError("no row could be read")

    def _read_ahead(self, sources: Iterator[Source]) -> None:
        """Keep all of a file, or as much of a pipe as shows its shape."""
        first, options = next(sources), self._options
        self._ledger.live, self._pieces = first.live, self._converted(chain([first], sources))
        # An array has no words or times to survey, and may be too large to copy.
        is_array = first.dialect.format == typed.ARRAY and first.dialect.file == self.name
        is_bare, self._is_whole = is_array and not (options.time or options.group), False
        started, next_look = time.monotonic(), 0.0
        for piece in self._pieces:
            self._survey.add(piece, first.dialect.file == self.name)
            self._kept.append(self._spool.put(piece, piece.rows.size))
            if is_bare:
                return
            if self._ledger.live and self._survey.n_rows >= next_look:
                next_look = 1.02 * self._survey.n_rows
                if not shape.needs_more_rows(self._survey):
                    is_history = shape.is_history(self._survey, time.monotonic() - started)
                    if not (is_history or self._context.has_pairs or piece.doubts):
                        return
                    self._ledger.live = False
        self._is_whole, self._ledger.live = True, False
        if not self._kept:
            raise TableError("no row could be read")

    def _decide(self) -> None:
        context, options, guesses = self._context, self._options, self.guesses
        found = shape.find_shape(self._survey)
        guesses.shape, self._is_wide = found.description, found.is_wide
        self._sensors = Sensors(context, found, self._again())
        self._codes, self._timeline = Codes(self._sensors.names, context), None
        if not found.is_wide or options.every or (options.timed and guesses.timing.kind):
            direction = shape.direction(self._survey, found)
            self._timeline = Timeline(context, self._sensors, found.is_wide, direction)
            self._timeline.study_dates(
                piece.rows for piece in self._again() if context.has_open_dates
            )
        elif options.timed and guesses.time:
            options.warn(f"column {guesses.time} is not read as times, so rows keep their order")
        if self._is_whole:
            stream = self._selected(self._again(), is_last_pass=False)
            self._timeline.study(stream) if self._timeline else deque(stream, maxlen=0)
            self._codes.settle()

    def _converted(self, sources: Iterable[Source]) -> Iterator[Piece]:
        for source in sources:
            self.guesses.dialects.append(source.dialect)
            with naming(file := source.dialect.file):
                yield from Converter(
                    source, self._context, f"{file}: " * (file != self.name)
                ).pieces()

    def _again(self) -> Iterator[Piece]:
        return map(self._spool.get, self._kept)

    def _watching_for_assets(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """A pipe's first rows may all be of one asset, so its shape is judged again."""
        options, survey, next_look = self._options, self._survey, 0.0
        is_watched = self._is_wide and not (options.group or options.every_row)
        keys = [c for c, is_text in self._context.keys.items() if is_text or names.is_key(c)]
        for piece in pieces:
            if is_watched and len(keys) > 1 and survey.n_rows < MOST_ROWS:
                survey.add(piece)
                if survey.n_rows >= next_look:
                    next_look = 1.3 * survey.n_rows
                    shape.find_shape(survey)
            yield piece

    def _selected(self, pieces: Iterable[Piece], is_last_pass: bool) -> Iterator[Rows]:
        for rows in filter(len, (self._sensors.rows(piece, is_last_pass) for piece in pieces)):
            if not (self._is_whole and is_last_pass):
                self._codes.study(rows)
            if not self._is_whole:
                self._codes.settle()
            yield rows

    def _block(self, rows: Rows) -> Block:
        sensors, context, options = self._sensors, self._context, self._options
        values = widened(rows.values, len(sensors.names))
        block = Block(values[:, sensors.n_hidden :], rows.times.to_list(), gaps=rows.gaps)
        if self._condition:
            columns = {name: values[:, c] for name, c in sensors.condition_columns.items()}
            block.running = self._condition.holds(columns)
        if options.label is not None:
            block.labels = [context.labels.names[number] for number in rows.labels.tolist()]
        if options.group is not None:
            block.assets = [context.assets.names[number] for number in rows.assets.tolist()]
        if self._timeline and self.guesses.timing.kind:
            block.instants, block.offsets, block.jumps = rows.instants, rows.offsets, rows.jumps
            block.is_provisional = self.guesses.timing.is_provisional
        self.missing = padded(self.missing, (len(self.names),), self.n_rows)
        self.missing += np.isnan(block.values).sum(axis=0)
        self.n_rows += len(rows)
        return block
