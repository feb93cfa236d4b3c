"""A table as blocks of floats. This is where the stages are joined."""

import os
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, groupby, repeat
from typing import Any

import numpy as np

from streampca.core.arrays import Floats, padded
from streampca.streams.tables import cells, files, names
from streampca.streams.tables.cells import TableError
from streampca.streams.tables.clocks import UNUSED
from streampca.streams.tables.context import COMMENT, Context, Ledger, Options, holds
from streampca.streams.tables.converter import Converter
from streampca.streams.tables.guesses import ARRAY
from streampca.streams.tables.rows import Flags, Piece, Rows, Spool, widened
from streampca.streams.tables.sensors import Codes, Sensors
from streampca.streams.tables.shape import MOST_ROWS, Shape, Survey
from streampca.streams.tables.text import HeaderOnly, Source
from streampca.streams.tables.timeline import Timeline

FilePath = str | os.PathLike[str]
IN_MEMORY = 2**24  # numbers, of 8 bytes


@dataclass
class Block:
    """Consecutive rows.

    Attributes:
        values: (n_rows, n_columns), with NaN for a missing cell.
        times: Each row's time as typed, in ISO 8601 on a grid, or "" if the table has none.
        labels: Each row's label, if a label column was asked for.
        assets: Each row's asset, if a group column was asked for.
        instants: With `timed`, each row's time in seconds: for dates, since 1970. Otherwise None.
        offsets: Seconds to add to `instants` for the plant's own clock.
        gaps: Whether each row comes after a gap.
        jumps: Negative where the clock was set back by that many seconds, and is followed.
        running: With a condition, 1 where it holds, 0 where not, and NaN where a cell is missing.
        is_provisional: Whether `instants` rest on a date that may yet prove to be month-first.
    """

    values: Floats
    times: list[str]
    labels: list[str] = field(default_factory=list)
    assets: list[str] = field(default_factory=list)
    instants: Floats | None = None
    offsets: Floats | None = None
    gaps: Flags | None = None
    running: Floats | None = None
    is_provisional: bool = False
    jumps: Floats | None = None


def joined_blocks(blocks: Sequence[Block]) -> list[Block]:
    """The same rows in as few blocks as their widths allow."""

    def join(parts: Sequence[Any]) -> Any:
        if isinstance(parts[0], list):
            return list(chain.from_iterable(parts))
        return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else parts[0]

    joined = []
    for _, run in groupby(blocks, lambda block: (block.values.shape[1], block.is_provisional)):
        fields = zip(*(vars(block).values() for block in run), strict=True)
        joined.append(Block(*map(join, fields)))
    return joined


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

    def __init__(self, paths: list[str], options: Options, stack: ExitStack) -> None:
        self._context = context = Context(options)
        self._options, self._ledger, self._survey = options, context.ledger, Survey(context)
        self._spool, self._kept = stack.enter_context(closing(Spool(IN_MEMORY))), list[object]()
        self.name = cells.listed(list(map(files.file_name, paths)), 2)
        self.guesses, self.n_rows = context.guesses, 0
        self.tallies, self.skipping = self._ledger.tallies, self._ledger.skipping
        self._pieces = self._converted(stack.enter_context(closing(files.sources(paths, context))))
        with files.naming(self.name):
            self._is_whole = self._read_ahead()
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
        notes += [f"Lines skipped: {self.n_skipped:,}"] * bool(self.n_skipped)
        return notes + [f"{reason}: {n:,}" for reason, n in list(self.tallies.items())]

    def __iter__(self) -> Iterator[Block]:
        with files.naming(self.name):
            pieces = chain(self._again(), self._watching_for_assets(self._pieces))
            stream = map(self._codes.blanked, self._selected(pieces, not self._is_whole))
            yield from map(self._block, self._timeline.rows(stream) if self._timeline else stream)
            if not self.n_rows and not (self._options.after and self.tallies):
                raise TableError("no row could be read")

    def _read_ahead(self) -> bool:
        """Keep all of a file, or as much of a pipe as shows its shape. True if that is all."""
        context, options, survey = self._context, self._options, self._survey
        started = next_look = 0.0
        for piece in self._pieces:
            first, started = self.guesses.dialects[0], started or time.monotonic()
            survey.add(piece, is_only_file := first.file == self.name)
            self._kept.append(self._spool.put(piece, piece.rows.size))
            if is_only_file and first.format == ARRAY and not (options.time or options.group):
                return False  # it has no words or times to survey, and may be too large to copy
            if self._ledger.live and survey.n_rows >= next_look:
                next_look, shape = 1.02 * survey.n_rows, Shape(survey)
                if not shape.needs_more_rows():
                    shape.decide()
                    is_history = shape.is_history(time.monotonic() - started)
                    if not (is_history or context.has_pairs or context.doubts):
                        return False
                    self._ledger.live = False
        self._ledger.live = False
        if not self._kept:
            raise TableError("no row could be read")
        return True

    def _decide(self) -> None:
        context, options, guesses = self._context, self._options, self.guesses
        self._shape = shape = Shape(self._survey)
        shape.decide()
        self._sensors = Sensors(context, shape, self._again())
        self._codes, self._timeline = Codes(self._sensors.names, context), None
        if not shape.is_wide or options.every or (options.timed and guesses.timing.kind):
            self._timeline = Timeline(context, self._sensors, shape.is_wide, shape.direction())
        elif options.timed and guesses.time:
            options.warn(f"column {guesses.time} is not read as times, so rows keep their order")
        if self._is_whole:  # a first pass studies a file's codes and order, and reports nothing
            context.ledger, stream = Ledger(lambda _: None), self._selected(self._again(), True)
            self._timeline.study(stream) if self._timeline else deque(stream, maxlen=0)
            context.ledger = self._ledger
            self._codes.settle()

    def _converted(self, sources: Iterable[Source]) -> Iterator[Piece]:
        for dialect, chunks in sources:
            self.guesses.dialects.append(dialect)
            prefix = f"{dialect.file}: " * (dialect.file != self.name)
            with files.naming(dialect.file):
                yield from Converter(dialect, self._context, prefix).pieces(chunks)

    def _again(self) -> Iterator[Piece]:
        return map(self._spool.get, self._kept)

    def _watching_for_assets(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """A pipe's first rows may all be of one asset, so its shape is judged again."""
        options, survey, next_look = self._options, self._survey, 0.0
        is_watched = self._shape.is_wide and not (options.group or options.every_row)
        keys = [c for c, is_text in self._context.keys.items() if is_text or names.is_key(c)]
        for piece in pieces:
            if is_watched and len(keys) > 1 and survey.n_rows < MOST_ROWS:
                survey.add(piece)
                if survey.n_rows >= next_look:
                    next_look = 1.3 * survey.n_rows
                    Shape(survey).decide()
            yield piece

    def _selected(self, pieces: Iterable[Piece], are_new: bool) -> Iterator[Rows]:
        for rows in filter(len, map(self._sensors.rows, pieces)):
            if are_new:
                self._codes.study(rows)
            if not self._is_whole:
                self._codes.settle()
            yield rows

    def _block(self, rows: Rows) -> Block:
        sensors, context, options = self._sensors, self._context, self._options
        values = widened(rows.values, len(sensors.names))
        block = Block(values[:, sensors.n_hidden :], rows.times.to_list())
        block.gaps = np.zeros(len(rows), bool) if rows.gaps is None else rows.gaps
        if context.condition:
            columns = {name: values[:, c] for name, c in sensors.condition_columns.items()}
            block.running = holds(context.condition, columns)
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


@contextmanager
def open_table(path: FilePath | Sequence[FilePath], **options: Any) -> Iterator[Table]:
    """Open a table, or several as one. Iterating over it gives `Block`s.

    Args:
        path: A file, a folder, a list of those, or "-" for standard input.
        **options: The fields of `Options`.

    Raises:
        TableError: The table cannot be read, or can be read in two ways.
    """
    paths = [os.fspath(each) for each in ([path] if isinstance(path, str | os.PathLike) else path)]
    if not paths or ("-" in paths and len(paths) > 1):
        raise ValueError("give one or more files, or - alone for standard input")
    with ExitStack() as stack:
        yield Table(paths, Options(**options), stack)


@contextmanager
def read_cells(path: FilePath, **options: Any) -> Iterator[list[tuple[list[str], int, list[str]]]]:
    """The rows of a small table as text, each after the columns' names and its line."""
    rows: list[tuple[list[str], int, list[str]]] = []
    context = Context(Options(row_by_row=False, **options))
    with files.naming(files.file_name(file := os.fspath(path))):
        with suppress(HeaderOnly):
            for dialect, chunks in files.sources([file], context):
                for chunk in chunks:
                    for line, fault in (each for each in chunk.faults if each[1] != COMMENT):
                        raise TableError(f"line {line}: {fault}")
                    texts = chunk.rows(np.arange(len(chunk.lines)), len(dialect.names))
                    rows += zip(repeat(dialect.names), chunk.lines.tolist(), texts)
        yield [r for r in rows if "".join(r[2]).strip() and r[2] != r[0] and r[2][0][:2] != "# "]
