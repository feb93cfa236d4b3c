"""From typed columns to the sensors that were asked for, without the codes for a missing value."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import filterfalse

import numpy as np

from streampca.core.arrays import Floats, Ints, padded
from streampca.core.checks import LARGEST
from streampca.streams.tables import cells, names
from streampca.streams.tables.cells import TableError
from streampca.streams.tables.context import Context
from streampca.streams.tables.converter import condemn
from streampca.streams.tables.names import Finder, is_positional
from streampca.streams.tables.rows import BAD, Flags, Numbering, Piece, Rows, Words
from streampca.streams.tables.shape import Shape


class Sensors:
    """Chooses among the candidates: the columns of a wide table, or the tags of a long one.

    `names` are the columns of its rows, of which the first `n_hidden` only serve a condition.
    """

    def __init__(self, context: Context, shape: Shape, pieces: Iterable[Piece]) -> None:
        """Choose by a file's rows, or by the first of a pipe."""
        self._context, self._shape, self._tags = context, shape, Numbering()
        options, guesses, live = context.options, context.guesses, context.ledger.live
        self._numeric = set[str]() if shape.tags else context.numeric
        for piece in pieces if shape.tags else ():
            self._tag_numbers(piece)
        finder, expected = Finder(self._candidates()), list(options.expected or ())
        self._known = {*finder.names}
        named = finder.all_named([*finder.parts(options.columns), *expected])
        guesses.indices += [name for name in shape.counters if shape.tags or name not in named]
        may_grow = live and (shape.has_messages or not shape.is_wide)
        free = self._wanted(finder, not may_grow and not (expected and options.takes_new))
        if not shape.tags:
            others = {*context.taken, *guesses.indices, *context.qualities - named}
            free = [name for name in free if name not in others and not self._is_blank(name)]
        numeric = [name for name in free if name in named or not self._is_text(name)]
        if expected and not is_positional(finder.names) and not is_positional(expected):
            sources = self._matched(finder, {*free}, may_grow or not shape.is_wide)
            new = _without(numeric, sources) if options.takes_new else []
            sources, guesses.sensors = sources + new, expected + new
            guesses.text = _without(free, numeric) if options.takes_new else []
        else:
            sources, guesses.sensors = _in_order(finder, numeric, expected), expected or numeric[:]
            guesses.text = _without(free, numeric)
        guesses.unused = _without(free, sources + guesses.text)
        pairs = zip(guesses.sensors, sources, strict=True)
        guesses.units = {name: guesses.units[c] for name, c in pairs if c in guesses.units}
        for first, other in cells.spelt_alike(numeric if shape.tags else ()):
            options.warn(f"the tags {first!r} and {other!r} are taken as two sensors")

        compared = {each.column: finder.one(each.column) for each in context.comparisons}
        for each in context.comparisons:
            if not each.is_word and self._is_text(compared[each.column]):
                raise TableError(f"column {each.column} holds words, so compare it with a word")
        hidden = sorted({*compared.values()} - {*sources})
        self._sources, self.names = hidden + sources, hidden + guesses.sensors  # "" is no source
        self.n_hidden = len(hidden)
        self.condition_columns = {name: self._sources.index(c) for name, c in compared.items()}

    def _candidates(self) -> list[str]:
        return self._tags.names[1:] if self._shape.tags else self._context.columns

    def _wanted(self, finder: Finder, is_strict: bool) -> list[str]:
        # In a long table, the patterns that name its columns do not speak of tags.
        options, columns = self._context.options, Finder(self._context.columns)
        asked, ignored = (
            [p for p in columns.parts(given) if not (self._shape.tags and columns.named(p))]
            for given in (options.columns, options.ignore)
        )
        wanted = finder.matching(asked, is_strict) if asked else finder.names
        return _without(wanted, finder.matching(ignored, is_strict))

    def _is_text(self, name: str) -> bool:
        """Whether a candidate has words and no number. Nothing but `Bad` is a dead sensor."""
        has_words = self._context.has_words(self._shape.value or name) or names.is_remark(name)
        return has_words and name not in self._numeric

    def _is_blank(self, name: str) -> bool:
        """Whether a column is only what the separators at the end of each line make."""
        is_unnamed = is_positional([name]) and not is_positional(self._context.columns)
        text = "".join(self._context.words[name]) + ("" if is_unnamed else name)
        return name not in self._numeric and not any(map(str.isalnum, text))

    def _matched(self, finder: Finder, free: set[str], may_lack: bool) -> list[str]:
        options, ledger = self._context.options, self._context.ledger
        expected = options.expected or ()
        listing = cells.listed(lacking := [name for name in expected if not finder.named(name)])
        if lacking and (len(lacking) == len(expected) or not (may_lack or options.columns)):
            raise TableError(f"the model needs columns that the table lacks: {listing}")
        if lacking and may_lack and (self._shape.is_wide or not ledger.live):
            ledger.warn(f"there is no reading so far of {listing}")
        sources = [next((c for c in finder.named(name) if c in free), "") for name in expected]
        if not any(sources):
            raise TableError("none of the model's columns is left to use")
        return sources

    def missing_words(self) -> Counter[str]:
        """What stood in the sensors' cells in place of numbers."""
        columns = [self._shape.value] if self._shape.tags else self._sources[self.n_hidden :]
        words, qualities = self._context.words, self._context.ledger.bad_qualities
        return sum((words[name] + qualities[name] for name in columns), Counter())

    def rows(self, piece: Piece) -> Rows:
        context, shape, ledger = self._context, self._shape, self._context.ledger
        tags = self._tag_numbers(piece) if shape.tags else None
        if ledger.live:
            self._admit_late(piece)
        used = [shape.value] if shape.tags else self._sources
        for message in [context.doubts.pop(name) for name in used if name in context.doubts]:
            if not ledger.live:
                raise TableError(message)
            ledger.warn(f"{message}. It is taken as missing")
        rows, words = piece.rows.but(values=piece.take(used)), piece.words
        if tags is None:
            return rows if shape.is_wide else rows.readings()

        rows.values = np.where(np.isnan(rows.values), BAD, rows.values)
        if (quality := words.get(shape.quality[0])) is not None:
            condemn(rows.values[:, 0], quality, shape.quality[1], ledger.bad_qualities[shape.value])
        if shape.assets in words:
            rows.assets = context.assets.numbers(words[shape.assets])
        for line in rows.lines[tags == 0].tolist():
            ledger.skip(line, "it names no sensor")
        places = {name: place for place, name in enumerate(self._sources) if name}
        rows.tags = np.array([places.get(name, -1) for name in self._tags.names]).take(tags)
        return rows[rows.tags >= 0]

    def _tag_numbers(self, piece: Piece) -> Ints:
        if not (words := [piece.words[name] for name in self._shape.tags if name in piece.words]):
            return np.zeros(len(piece.rows), np.int32)
        tags = self._tags.numbers(reduce(Words.joined, words))
        cells.check_width(len(self._tags.names) - 1)
        if len(self._numeric) < len(self._tags.names) - 1:
            counts = np.bincount(tags[np.isfinite(piece.take([self._shape.value])[:, 0])])
            self._numeric |= {self._tags.names[tag] for tag in np.flatnonzero(counts) if tag}
        return tags

    def _admit_late(self, piece: Piece) -> None:
        """A pipe cannot be searched ahead, so a sensor may join at its first number."""
        guesses, options = self._context.guesses, self._context.options
        if len(candidates := self._candidates()) > len(self._known):
            guesses.text += _without(self._wanted(Finder(candidates), False), self._known)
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


def _without(items: Iterable[str], others: Iterable[str]) -> list[str]:
    return list(filterfalse({*others}.__contains__, items))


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


_NINES = [float(f"{'9' * whole}.{'9' * part}") for whole in range(2, 11) for part in range(5)]
_HUGE = [1e20, 1e30, 1e35, 1e36, 1e37, 1e38, 9.9e37, 9.91e37, 9.96921e36]
_HUGE += [float(f"{np.finfo(np.float32).max:.{digits}e}") for digits in range(1, 17)]
_IMPOSSIBLE = _HUGE + [-n for n in (*_HUGE, *_NINES, 999.25, 32767, 32768, 2**31) if n >= 999]
# Loggers write these for "no value" too, but so does a sensor at the end of its scale.
_POSSIBLE = [sign * n for sign in (1, -1) for n in (*_NINES, 3276.7, 3276.8, 6999, 7999, 8888)]
_POSSIBLE += [-digit * ones for digit in range(1, 10) for ones in (100, 111, 1000, 1111, 10_000)]
_POSSIBLE += [-1, -127, 32767, 65535, 6553.5, 2**31 - 1, 2**32 - 1]
_ENOUGH_SENSORS, _ENOUGH_ROWS = 3, 20


class Codes:
    """Follows each sensor's range, and the usual codes for a missing value that lie beyond it."""

    def __init__(self, names: Sequence[str], context: Context) -> None:
        self._names, self._found, self._warn = names, context.guesses.codes, context.options.warn
        with np.errstate(over="ignore"):  # a code may have been stored in single precision
            self._declared, self._impossible, self._usual = (
                np.union1d(codes, np.array(codes, np.float32))
                for codes in (context.options.missing, _IMPOSSIBLE, _IMPOSSIBLE + _POSSIBLE)
            )
        self._counts: Counter[tuple[int, float]] = Counter()
        self._range, self._told = np.empty((2, 0)), set[float]()
        self._n_rows, self._has_overflow = 0, False

    def study(self, rows: Rows) -> None:
        """The values are searched for codes only if some sensor's least or greatest is one."""
        values, self._n_rows = self._cleaned(rows.values), self._n_rows + len(rows)
        ends = self._ends(values, rows.tags)
        if (np.abs(ends) > LARGEST["float64"]).any():
            self._has_overflow = True
            ends = self._ends(values := self._cleaned(values), rows.tags)
        if self._is_usual(ends).any():
            places, columns = np.nonzero(is_code := self._is_usual(values))
            sensors = columns if rows.tags is None else rows.tags[places]
            self._counts.update(zip(sensors.tolist(), values[is_code].tolist(), strict=True))
            ends = self._ends(np.where(is_code, np.nan, values), rows.tags)
        low, high = padded(self._range, ends.shape, np.nan)
        self._range = np.array([np.fmin(low, ends[0]), np.fmax(high, ends[1])])

    def settle(self) -> None:
        far = [key for key in sorted(self._counts) if self._is_far(*key)]
        n_sensors = Counter(code for _, code in far)
        for sensor, code in far:
            name, text = self._names[sensor], repr(code).removesuffix(".0")
            # Sensors of a table do not share one end of scale, far below all their readings.
            is_low = code <= min(10 * self._range[0, sensor], -99)
            is_code = code in self._impossible or (is_low and n_sensors[code] >= _ENOUGH_SENSORS)
            if is_code and code not in self._found.get(name, ()):
                self._found.setdefault(name, []).append(code)
            recurs = self._counts[sensor, code] > 1 and self._n_rows >= _ENOUGH_ROWS
            if code not in self._told and (is_code or recurs):
                self._told.add(code)
                what = "taken as missing" if is_code else "kept"
                self._warn(
                    f"{text} lies far from the other values of {name}, and is {what}; "
                    f"--missing {text} declares it a code for a missing value"
                )

    def blanked(self, rows: Rows) -> Rows:
        values = self._cleaned(rows.values)
        for code in {code for codes in self._found.values() for code in codes}:
            has_it = np.array([code in self._found.get(name, ()) for name in self._names])
            has_it = has_it if rows.tags is None else has_it[rows.tags, None]
            values = np.where((values == code) & has_it, BAD, values)
        return rows.but(values=values)

    def _cleaned(self, values: Floats) -> Floats:
        if not (len(self._declared) or self._has_overflow):
            return values
        is_code = np.isin(values, self._declared) | (np.abs(values) > LARGEST["float64"])
        return np.where(is_code, BAD, values)

    def _ends(self, values: Floats, tags: Ints | None) -> Floats:
        if tags is None:
            return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
        ends = np.full((2, len(self._names)), np.nan)
        np.fmin.at(ends[0], tags, values[:, 0])
        np.fmax.at(ends[1], tags, values[:, 0])
        return ends

    def _is_usual(self, values: Floats) -> Flags:
        return self._usual[np.searchsorted(self._usual[:-1], values)] == values

    def _is_far(self, sensor: int, code: float) -> bool:
        low, high = self._range[:, sensor]
        if code in self._impossible:  # also where the sensor has had no other value
            return not (code >= 2 * low if code < 0 else code <= 2 * high)
        return bool(code <= -99 < 0 <= low or max(low - code, code - high) > 2 * (high - low) > 0)
