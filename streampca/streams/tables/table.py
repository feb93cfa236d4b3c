"""A table as blocks of floats. This is where the stages are joined."""

import copy
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, groupby

import numpy as np

from streampca.core.arrays import padded
from streampca.core.checks import LARGEST
from streampca.streams.tables import cells
from streampca.streams.tables.blocks import Block
from streampca.streams.tables.codes import Codes
from streampca.streams.tables.conditions import Condition
from streampca.streams.tables.formats import DAMAGE
from streampca.streams.tables.formats.json_lines import JsonLines
from streampca.streams.tables.formats.npy import Array
from streampca.streams.tables.formats.source import Source
from streampca.streams.tables.guesses import Bookmark, Guesses, Timing
from streampca.streams.tables.intake import Intake
from streampca.streams.tables.ledger import Ledger, Skipping
from streampca.streams.tables.lookahead import Lookahead
from streampca.streams.tables.options import Options
from streampca.streams.tables.rows import Rows, gathered, widened
from streampca.streams.tables.schema import Piece, Schema
from streampca.streams.tables.selection import Selection
from streampca.streams.tables.shape import find_shape
from streampca.streams.tables.spool import Spool
from streampca.streams.tables.survey import Survey
from streampca.streams.tables.text import TableError
from streampca.streams.tables.timing.timeline import Timeline
from streampca.streams.tables.words import is_asset_name

_BULK_SIZE = 2**18  # in units of `Rows.size`
_WATCHED_ROWS = 200_000  # of a pipe, for a second asset to turn up


class Table:
    """Blocks of rows, and an account of what has been read.

    Attributes:
        name: The files, as messages call them.
        guesses: How the table is understood.
        live: Whether rows come from a pipe as they happen.
        n_rows: The rows delivered.
        missing: The missing cells of each column.
    """

    def __init__(
        self, name: str, sources: Iterator[Source], options: Options, spool: Spool
    ) -> None:
        self.name, self._options, self._spool = name, options, spool
        after = copy.deepcopy(replace(options.after or Bookmark(), last_rows={}))
        self.guesses = Guesses(codes=after.codes, timing=after.timing)
        self._ledger, self._schema = Ledger(options.warn), Schema()
        self._survey = Survey(self._schema)
        self._reading = name
        self.skipping: deque[Skipping] = deque()
        self._places: list[int] = []  # in the spool
        with self._naming_the_file():
            self._open(sources)
        self.n_rows = 0
        self.missing = np.zeros(len(self.names), np.int64)

    @property
    def names(self) -> list[str]:
        """The sensors. A pipe may append some, and its blocks then widen."""
        return self.guesses.sensors

    @property
    def time_name(self) -> str | None:
        """The time column, or None."""
        return self.guesses.time

    @property
    def n_skipped(self) -> int:
        """The broken lines."""
        return self._ledger.n_skipped

    @property
    def n_unused(self) -> int:
        """The broken lines, and the rows that were skipped for their times."""
        return self.n_skipped

    @property
    def tallies(self) -> dict[str, int]:
        """How many other lines, rows or readings were left out or mended, by reason."""
        return dict(self._ledger.tallies)

    def notes(self) -> list[str]:
        """A sentence for each thing that was guessed, left out, missing or skipped."""
        notes, missing = list(self.guesses.notes()), self.missing
        if n_missing := int(missing.sum()):
            counts = self._selection.missing_words()
            if self.guesses.timing.grid or counts.total() > n_missing:  # cells and words differ
                counts.clear()
            commonest = sorted(counts.items(), key=lambda item: item[::-1], reverse=True)
            words = [f"{cells.quoted(w) if w else 'empty'} {n:,}" for w, n in commonest]
            if words and (n_other := n_missing - counts.total()):
                words.append(f"other {n_other:,}")
            worst = np.argsort(-missing, kind="stable")[: np.count_nonzero(missing)]
            why = f" ({cells.listed(words)})" if words else ""
            where = cells.listed([self.names[c] for c in worst])
            notes.append(f"Missing cells: {n_missing:,}{why}, in {where}")
        return [*notes, *self._ledger.notes()]

    def __iter__(self) -> Iterator[Block]:
        with self._naming_the_file():
            stream = self._selected()
            if self._timeline:
                stream = self._timeline.rows(stream, self._shape.is_wide)
            yield from map(self._block, stream)
            if not self.n_rows and not (self._options.after and self._ledger.tallies):
                raise TableError("no row could be read")

    def _open(self, sources: Iterator[Source]) -> None:
        schema, options, guesses = self._schema, self._options, self.guesses
        first = next(sources)
        self._is_json = isinstance(first, JsonLines)
        self.live = self._ledger.live = options.row_by_row and not first.is_file
        self._pieces = self._typed(chain([first], sources))
        self._head: list[Piece] = []
        # An array has no words or times to survey, and may be too large to copy.
        is_bare = (
            isinstance(first, Array)
            and not (options.time or options.group)
            and first.dialect.file == self.name
        )
        self._is_whole = not is_bare and (first.is_file or not self._look_ahead())
        if is_bare:
            self._head = [next(self._pieces)]
            self._survey.add(self._head[0])
        if self._is_whole:
            self.live = self._ledger.live = False
            self._keep_all()
        if not self._survey.n_rows:
            raise TableError("no row could be read")

        self._shape = shape = find_shape(schema, self._survey, options, self._is_json)
        guesses.shape, guesses.time = shape.description, schema.time_name
        if guesses.timing.kind != schema.time_kind:
            guesses.timing = Timing(schema.time_kind)
        self._selection = selection = Selection(
            schema, self._survey, shape, options, self._ledger, guesses
        )
        selection.choose(self._kept(), self._is_whole)
        self._condition = Condition.parse(options.running) if options.running else None
        self._codes = Codes(selection.names, options.missing, guesses.codes, options.warn)
        self._timeline = None
        is_history = len(guesses.dialects) > 1 and schema.time_kind == "dates"
        is_timed = options.timed or (is_history and not options.every_row)
        if not shape.is_wide or options.every or (is_timed and schema.time_kind):
            self._timeline = Timeline(
                guesses.timing,
                selection.names,
                selection.n_hidden,
                schema.assets,
                options,
                self._ledger,
                self._is_whole,
            )
        elif options.timed and schema.time_name:
            options.warn(
                f"column {schema.time_name} is not read as times, so rows keep their order"
            )
        if self._timeline and self._has_open_dates:
            self._timeline.study_dates(piece.rows for piece in self._kept())
        if self._is_whole:
            for rows in (selection.selected(piece, is_last_pass=False) for piece in self._kept()):
                self._codes.study(rows)
                if self._timeline:
                    self._timeline.study(rows)
            self._codes.settle(is_whole=True)

    def _typed(self, sources: Iterable[Source]) -> Iterator[Piece]:
        self._has_open_dates = False
        for source in sources:
            self._reading = source.dialect.file
            self._ledger.file = "" if self._reading == self.name else f"{self._reading}: "
            self.guesses.dialects.append(source.dialect)
            for piece in Intake(source, self._schema, self._options, self._ledger).pieces():
                self._has_open_dates |= bool(piece.rows.dates.any())
                yield piece
            self._reading, self._ledger.file = self.name, ""

    def _look_ahead(self) -> bool:
        """Survey the first rows of a pipe. Returns whether the others can be taken as they come."""
        options = self._options
        lookahead = Lookahead(self._schema, self._survey, options, self._is_json)
        for piece in self._pieces:
            self._head.append(piece)
            self._survey.add(piece)
            if not lookahead.needs_more():
                break
        else:
            return False
        has_keys = len(self._schema.keys) > 1
        if not self.live:
            return not (has_keys or options.timed or self._survey.has_pairs)
        is_wide = find_shape(self._schema, self._survey, options, self._is_json).is_wide
        if options.expected and is_wide and not options.timed:
            return True
        return not (self._survey.has_pairs or lookahead.is_history(options.timed or not is_wide))

    def _keep_all(self) -> None:
        self._places = list(map(self._spool.put, self._head))
        self._head = []
        for piece in self._in_bulk(self._pieces):
            self._survey.add(piece)
            self._places.append(self._spool.put(piece))

    def _in_bulk(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """Times bring several passes, each with a price for every piece."""
        for columns, run in groupby(
            pieces, lambda piece: (piece.rows.tags is None, *piece.columns)
        ):
            size = _BULK_SIZE if self._schema.time_kind else 0
            for rows in gathered((piece.rows for piece in run), size):
                yield Piece(rows, np.array(columns[1:]))

    def _kept(self) -> Iterator[Piece]:
        return chain(self._head, self._spool.get(self._places))

    def _selected(self) -> Iterator[Rows]:
        for piece in chain(self._kept(), self._watching_for_assets(self._pieces)):
            rows = self._selection.selected(piece)
            if not self._is_whole:
                self._codes.study(rows)
                self._codes.settle(is_whole=False)
            if len(rows):
                yield self._codes.blanked(rows)

    def _watching_for_assets(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """A pipe's first rows may all be of one asset."""
        schema, survey, options = self._schema, self._survey, self._options
        keys = [k for k in schema.keys.values() if not k.is_numeric or is_asset_name(k.name)]
        if options.group or options.every_row or len(keys) == 1 or not self._shape.is_wide:
            yield from pieces
            return
        n_words, next_look = sum(len(key.words) for key in keys), 0.0
        for piece in pieces:
            if survey.n_rows < _WATCHED_ROWS:
                survey.add(piece)
                has_grown = sum(len(key.words) for key in keys) > n_words
                if has_grown and survey.n_rows >= next_look:
                    next_look = 1.5 * survey.n_rows
                    find_shape(schema, survey, options, self._is_json)
            yield piece

    def _block(self, rows: Rows) -> Block:
        selection, schema, options = self._selection, self._schema, self._options
        values = widened(rows.values, len(selection.names))
        block = Block(
            np.array(values[:, selection.n_hidden :], order="C"),
            list(map(bytes.decode, rows.times.tolist())),
            gaps=rows.gaps,
        )
        if self._condition:
            columns = {name: values[:, c] for name, c in selection.condition_columns.items()}
            block.running = self._condition.holds(columns)
        if options.label is not None:
            block.labels = [schema.labels.words[number] for number in rows.labels.tolist()]
        if options.group is not None:
            block.assets = [schema.assets.words[number] for number in rows.assets.tolist()]
        if self._timeline and schema.time_kind:
            block.instants, block.offsets = rows.instants, rows.offsets
            block.is_provisional = self.guesses.timing.is_provisional
        is_missing = ~(np.abs(block.values) <= LARGEST["float64"])
        block.values[is_missing] = np.nan
        self.missing = padded(self.missing, (len(self.names),), self.n_rows) + is_missing.sum(
            axis=0
        )
        self.n_rows += len(rows)
        return block

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except TableError as error:
            raise error.of(self._reading) from None
        except DAMAGE as error:
            raise TableError(f"{self._reading}: it is damaged or cut short ({error})") from None
