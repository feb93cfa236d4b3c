"""From typed columns to the sensors that were asked for, as rows or as single readings."""

from collections import Counter
from collections.abc import Iterable
from functools import reduce

import numpy as np

from streampca.core.arrays import Ints
from streampca.streams.tables import cells, names
from streampca.streams.tables.columns import Finder, is_positional
from streampca.streams.tables.conditions import Condition
from streampca.streams.tables.context import Context, Numbering
from streampca.streams.tables.qualities import condemn
from streampca.streams.tables.rows import BAD, Piece, Rows, Words
from streampca.streams.tables.shape import Shape
from streampca.streams.tables.text import TableError, check_width


class Sensors:
    """Chooses among the candidates: the columns of a wide table, or the tags of a long one.

    Attributes:
        names: The columns of the rows that it gives. The first `n_hidden` only serve a condition.
        condition_columns: The place of each of the condition's columns in `names`.
    """

    def __init__(self, context: Context, shape: Shape, pieces: Iterable[Piece]) -> None:
        """Choose by a file's rows, or by the first of a pipe."""
        self._context, self._shape, self._tags = context, shape, Numbering()
        options, guesses, columns = context.options, context.guesses, Finder(context.columns)
        self._numeric = set[str]() if shape.tags else context.numeric
        for piece in pieces if shape.tags else ():
            self._tag_numbers(piece)
        # In a long table, the patterns that name its columns do not speak of tags.
        self._asked, self._ignore = (
            [p for p in columns.parts(given) if not (shape.tags and columns.named(p))]
            for given in (options.columns, options.ignore)
        )
        finder, expected = Finder(self._candidates()), list(options.expected or ())
        self._known = {*finder.names}
        named = {c for name in [*finder.parts(self._asked), *expected] for c in finder.named(name)}
        guesses.indices += [name for name in shape.counters if shape.tags or name not in named]
        may_grow = context.ledger.live and (guesses.dialects[0].has_keys or not shape.is_wide)
        free = self._wanted(finder, not may_grow and not (expected and options.takes_new))
        if not shape.tags:
            others = {*context.taken, *guesses.indices, *context.qualities - named}
            free = [name for name in free if name not in others and not self._is_blank(name)]
        text = [name for name in free if self._is_text(name) and name not in named]
        numeric = [name for name in free if name in named or not self._is_text(name)]

        if expected and not is_positional(finder.names) and not is_positional(expected):
            sources = self._matched(finder, {*free}, may_grow or not shape.is_wide)
            matched = {*sources}
            new = [name for name in numeric if options.takes_new and name not in matched]
            sources, guesses.sensors, text = sources + new, expected + new, text * options.takes_new
        else:
            sources, guesses.sensors = _in_order(finder, numeric, expected), expected or numeric[:]
        spellings: dict[str, str] = {}
        for name in numeric if shape.tags else ():
            if (twin := spellings.setdefault(cells.folded(name).rstrip("."), name)) != name:
                options.warn(f"the tags {twin!r} and {name!r} are taken as two sensors")
        guesses.text, chosen = text, {*sources, *text}
        guesses.unused = [name for name in free if name not in chosen]
        pairs = zip(guesses.sensors, sources, strict=True)
        guesses.units = {name: guesses.units[c] for name, c in pairs if c in guesses.units}

        comparisons = Condition.parse(options.running).comparisons if options.running else []
        compared = {each.column: finder.one(each.column) for each in comparisons}
        for each in (
            each for each in comparisons if not each.word and compared[each.column] in text
        ):
            raise TableError(f"column {each.column} holds words, so compare it with a word")
        hidden = sorted({*compared.values()} - {*sources})
        self._sources, self.names = hidden + sources, hidden + guesses.sensors  # "" is no source
        self.n_hidden = len(hidden)
        self.condition_columns = {name: self._sources.index(c) for name, c in compared.items()}

    def _candidates(self) -> list[str]:
        return self._tags.names[1:] if self._shape.tags else self._context.columns

    def _wanted(self, finder: Finder, is_strict: bool) -> list[str]:
        ignored = {*finder.matching(self._ignore, is_strict)}
        asked = finder.matching(self._asked, is_strict) if self._asked else finder.names
        return [name for name in asked if name not in ignored]

    def _is_text(self, name: str) -> bool:
        """Whether a candidate has words and no number. Nothing but `Bad` is a dead sensor."""
        has_words = self._context.has_words(self._shape.value or name) or names.is_remark(name)
        return has_words and name not in self._numeric

    def _is_blank(self, name: str) -> bool:
        """Whether a column is only what the separators at the end of each line make."""
        is_unnamed = is_positional([name]) and not is_positional(self._context.columns)
        is_empty = name not in self._numeric and not any(
            map(str.isalnum, "".join(self._context.words[name]))
        )
        return is_empty and (is_unnamed or not any(map(str.isalnum, name)))

    def _matched(self, finder: Finder, free: set[str], may_lack: bool) -> list[str]:
        expected, ledger = self._context.options.expected or (), self._context.ledger
        lacking = [name for name in expected if not finder.named(name)]
        if lacking and (len(lacking) == len(expected) or not (may_lack or self._asked)):
            raise TableError(
                f"the model needs columns that the table lacks: {cells.listed(lacking)}"
            )
        if lacking and may_lack and (self._shape.is_wide or not ledger.live):
            ledger.warn(f"there is no reading so far of {cells.listed(lacking)}")
        sources = [next((c for c in finder.named(name) if c in free), "") for name in expected]
        if not any(sources):
            raise TableError("none of the model's columns is left to use")
        return sources

    def missing_words(self) -> Counter[str]:
        """What stood in the sensors' cells in place of numbers."""
        columns = [self._shape.value] if self._shape.tags else self._sources[self.n_hidden :]
        return sum((self._context.words[name] for name in columns), Counter())

    def rows(self, piece: Piece, is_last_pass: bool) -> Rows:
        context, shape, (rows, _, words, doubts) = self._context, self._shape, piece
        tags, keep = self._tag_numbers(piece) if shape.tags else None, np.ones(len(rows), bool)
        if context.ledger.live:
            self._admit_late(piece)
        used = [shape.value] if shape.tags else self._sources
        for name in doubts.keys() & used:
            for row, why in doubts[name].items():
                if not context.ledger.live:
                    raise TableError(f"line {rows.lines[row]}, column {name}: {why}")
                keep[row] = False
                context.ledger.skip(rows.lines[row], f"column {name}: {why}")
        rows = rows.but(values=piece.take(used))
        if tags is None:
            return rows[keep] if shape.is_wide else rows[keep].readings()

        values = np.where(np.isnan(rows.values), BAD, rows.values)
        if shape.quality and shape.quality[0] in words:
            counts = context.words[shape.value] if is_last_pass else Counter()
            condemn(values[:, 0], words[shape.quality[0]], shape.quality[1], counts)
        assets = (
            context.assets.numbers(words[shape.assets]) if shape.assets in words else rows.assets
        )
        for line in rows.lines[tags == 0].tolist() if is_last_pass else ():
            context.ledger.skip(line, "it names no sensor")
        places = {name: place for place, name in enumerate(self._sources) if name}
        tags = np.array([places.get(name, -1) for name in self._tags.names], np.int32)[tags]
        return rows.but(values=values, tags=tags, assets=assets)[keep & (tags >= 0)]

    def _tag_numbers(self, piece: Piece) -> Ints:
        if not (words := [piece.words[name] for name in self._shape.tags if name in piece.words]):
            return np.zeros(len(piece.rows), np.int32)
        tags = self._tags.numbers(reduce(Words.joined, words))
        check_width(len(self._tags.names) - 1)
        if len(self._numeric) < len(self._tags.names) - 1:
            counts = np.bincount(tags[np.isfinite(piece.take([self._shape.value])[:, 0])])
            self._numeric |= {self._tags.names[tag] for tag in np.flatnonzero(counts) if tag}
        return tags

    def _admit_late(self, piece: Piece) -> None:
        """A pipe cannot be searched ahead, so a sensor may join at its first number."""
        guesses, options = self._context.guesses, self._context.options
        if len(candidates := self._candidates()) > len(self._known):
            wanted = self._wanted(Finder(candidates), is_strict=False)
            guesses.text += [name for name in wanted if name not in self._known]
            self._known = {*candidates}
        for name in [name for name in guesses.text if name in self._numeric]:
            guesses.text.remove(name)
            known = [self.names.index(each) for each in Finder(self.names).named(name)]
            if known and not self._sources[known[0]]:
                self._sources[known[0]] = name
            elif names.is_time(name) and not self._shape.tags:
                guesses.indices.append(name)
            elif known or (options.expected and not options.takes_new):
                guesses.unused.append(name)
            else:
                line = piece.rows.lines[np.isfinite(piece.take([name])).argmax()]
                options.warn(f"line {line}: column {name} joins, with its first number")
                for each in (self._sources, self.names, guesses.sensors):
                    each.append(name)


def _in_order(finder: Finder, numeric: list[str], expected: list[str]) -> list[str]:
    if not numeric:
        raise TableError("no column of numbers is left to use")
    if not expected or len(numeric) == len(expected):
        return numeric
    # Numbered columns still match when the model was fitted on some of them.
    if is_positional(finder.names) and all(map(finder.named, expected)):
        return expected
    raise TableError(
        f"the model has {len(expected)} columns, but the table has {len(numeric)} columns of "
        "numbers, and they cannot be matched by name; choose among them with --columns or --ignore"
    )
