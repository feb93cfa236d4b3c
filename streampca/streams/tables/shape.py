"""Tell a wide table from one with a row for each reading, and from one of several assets.

Both of those have a key: a column whose words part the rows into series over the same times.
"""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from streampca.core.arrays import Floats
from streampca.streams.tables import cells, names
from streampca.streams.tables.cells import TableError, option
from streampca.streams.tables.context import FILE, Context
from streampca.streams.tables.guesses import JSON
from streampca.streams.tables.rows import Piece
from streampca.streams.tables.times import DAY

ENOUGH_ROWS = 20  # fewer than any monitor's warm-up
MOST_ROWS = 30_000  # three rounds of the most tags that a table may have
TIME, ASSET, _DRAW = "\0time", "\0asset", "\0draw"
_MOSTLY = 0.9  # a logger's counter starts again now and then
_MIN_GAIN = 1.3  # a key tells this many times more rows apart
_OFTEN = 0.3  # of the rows: a state or a product changes far more seldom
_ROUNDS = 3  # of a pipe's tags or assets, that are awaited
_FAST_FORWARD = 10  # times that run this much faster than the clock are a history's


class Survey:
    """The first rows of a table, and then all rows of some of its times, in bounded memory.

    In `sample`, a key has its own name, and a column of numbers has that name after a space.
    """

    def __init__(self, context: Context) -> None:
        self.context, self.n_rows = context, 0
        self.column_sets: set[frozenset[str]] = set()  # of a file, or under one column of times
        self.sample = pl.DataFrame(schema={_DRAW: pl.Float64})

    def add(self, piece: Piece, is_only_file: bool = False) -> None:
        rows, columns, words = piece
        most = max(200, min(MOST_ROWS, 2**16 // len(self.context.columns)) // 2)
        self.column_sets.add(frozenset(columns))
        n_before, self.n_rows = self.n_rows, self.n_rows + len(rows)
        if is_only_file and len(words) == 1 and n_before >= most:  # there is no key to look for
            return
        instants = rows.walls - np.where(np.isnan(rows.offsets), 0, rows.offsets)
        if (dates := rows.dates).any():  # nearly in order, while the order of dates is open
            instants += DAY * (372.0 * (dates // 10_000) + 31 * (dates // 100 % 100) + dates % 100)
        # The times with the least hashes are drawn, wherever their rows stand.
        hashes = pl.Series(np.where(np.isnan(instants), rows.lines, instants)).hash()
        draws = hashes.to_numpy() / 2.0**64
        draws[: max(most - n_before, 0)] = 0
        drawn = np.flatnonzero(draws < most / self.n_rows)
        new: dict = {_DRAW: draws[drawn], TIME: instants[drawn], ASSET: rows.assets[drawn]}
        new |= {f" {name}": each for name, each in zip(columns, rows.values[drawn].T, strict=True)}
        new |= {name: pl.Series(w.distinct)[w.places[drawn]] for name, w in words.items()}
        both = pl.concat([self.sample, pl.DataFrame(new, nan_to_null=True)], how="diagonal")
        self.sample = both.filter(both[_DRAW] < most / self.n_rows)[: 8 * most].rechunk()
        self.first = self.sample.filter(self.sample[_DRAW] == 0)

    def steps(self, column: str, by: Sequence[str] = ()) -> Floats:
        """From each first row to the next of its asset with the same words, or holes, in `by`."""
        keys = [pl.col(c).is_null() if c[0] == " " else pl.col(c) for c in by if c in self.first]
        steps = self.first.select(pl.col(column).diff().over(ASSET, *keys)).to_numpy()
        return steps[np.isfinite(steps)]

    def is_even(self, column: str, tolerance: float, share: float) -> bool:
        steps = self.steps(column)
        n_even = np.count_nonzero(np.abs(np.diff(steps)) < tolerance * np.abs(steps[1:]))
        return bool(len(steps) >= ENOUGH_ROWS and n_even >= share * len(steps))

    def counters(self, columns: list[str]) -> list[str]:
        """Those that number the rows. A counter rises steadily, so it would pass for a drift."""

        def counts_rows(name: str) -> bool:
            values, is_named = self.first[f" {name}"].to_numpy(), names.is_counter(name)
            values = values[np.isfinite(values)]
            if (values != values.round()).any() or len(values) < (1 if is_named else ENOUGH_ROWS):
                return False
            spans_rows = 0.98 * self.n_rows <= np.ptp(values) + 1 <= self.n_rows
            if len(np.unique(values)) == len(values) >= ENOUGH_ROWS and (is_named or spans_rows):
                return True  # however the rows are shuffled
            both = filter(len, (np.diff(values), self.steps(f" {name}")))
            rises = (np.array([steps == 1, steps == -1, (steps > 0) & is_named]) for steps in both)
            return any(each.mean(axis=1).max() >= _MOSTLY for each in rises)

        columns = [name for name in columns if f" {name}" in self.first]
        found, context = list(filter(counts_rows, columns)), self.context
        # A first column that goes up in even steps is a time, whatever its name.
        if context.guesses.time is None and context.columns[:1] == columns[:1] != found[:1]:
            ramps = (self.is_even(f" {name}", 1e-3, _MOSTLY) for name in columns)
            found += columns[:1] if next(ramps) and not all(ramps) else []
        return found if len(found) < len(context.numeric) else []


class Shape:
    """What a survey says of a table's keys. `decide` sets the first five attributes."""

    def __init__(self, survey: Survey) -> None:
        self.is_wide = True
        self.tags: list[str] = []  # the columns that together name a reading's sensor
        self.value = ""
        self.quality = "", ""  # its column, and its usual word
        self.assets = ""  # a column of assets that the user has chosen to pool
        self.survey, self.context = survey, (context := survey.context)
        self.is_text, self.is_timed = context.keys, context.guesses.timing.kind is not None
        self.has_messages, sample = context.guesses.dialects[0].format == JSON, survey.sample
        numeric = [name for name in context.columns if name in context.numeric]
        self.counters = survey.counters(numeric)
        self.numeric = [name for name in numeric if name not in self.counters]
        present = [c for c in (*context.columns, FILE) if c in context.keys and c in sample]
        self.words = {c: [*filter(None, dict.fromkeys(sample[c].to_list()))] for c in present}
        # Where exports overlap, whole rows come twice, and no key can tell those apart.
        own = [c for c in present if c not in (FILE, *self.counters)]
        own += [c for name in self.numeric[:20] if (c := f" {name}") in sample]
        is_first = pl.struct(TIME, ASSET, *own).is_first_distinct() | pl.col(TIME).is_null()
        self.sample = sample.filter(is_first)
        few = [c for c in present if c != FILE and 0 < len(self.words[c]) <= 50]
        self.usual = {c: str(self.sample[c].drop_nulls().mode().min()) for c in few}
        self.qualities = [c for c in few if names.is_quality(c) or names.is_verdict(self.usual[c])]
        others = [*self.qualities, *self.counters, *[FILE] * (len(self.words[FILE]) < 2)]
        self.candidates = [name for name in present if name not in others]
        self.expected = names.Finder(self.numeric).all_named(context.options.expected or ())

    def decide(self) -> None:
        """Raises TableError if the rows of several assets would be mixed."""
        options, finder = self.context.options, names.Finder(self.context.columns)
        keys, ignored = self._keys(), finder.outright(options.ignore)
        # With labels, or with a column for each of a model's sensors, a key can only name assets.
        may_be_long = not options.label and not self.expected
        if options.long:
            if len(given := finder.matching([options.long])) not in (2, 3):
                raise TableError("--long takes the columns TAG,VALUE or TAG,VALUE,QUALITY")
            self._make_long(given[:1], given[1], given[2:])
            keys = []
        elif why := self._why_sensors_come_apart(keys):
            self.is_wide, self.context.guesses.shape, keys = False, why, []
        elif may_be_long and (value := self._value_column(keys, ignored)):
            tags, keys = self._tags_and_assets(keys)
            self._make_long(tags, value, [c for c in self.qualities if c not in (value, *ignored)])
        elif not options.timed:  # a wide table's files, and its rows without times, are samples
            self.counters += [c for c in keys if not (self.is_timed or self.is_text[c])]
            keys = [c for c in keys if self.is_timed and c != FILE]
        elif options.group and self._n_distinct(TIME) > 0.9 * len(self.sample):
            keys = []
        self.assets = next((name for name in keys if self.words[name][1:]), "")
        if self.assets and not (self.assets in ignored or options.every_row):
            raise TableError(self._ask_for_group(self.assets))

    def needs_more_rows(self) -> bool:
        """Whether the first rows of a pipe leave its shape open."""
        survey, options, n_rows = self.survey, self.context.options, self.survey.n_rows
        n_numbers = survey.first.select(pl.col("^ .*$").count()).to_numpy().sum()
        if self.has_messages and n_numbers <= n_rows <= max(len(self.numeric), 1):
            return True  # each message may hold one sensor
        text = [name for name in self.candidates if self.is_text[name]]
        if n_rows >= MOST_ROWS or self.expected or (options.expected and not text):
            return False
        has_tags = any(names.is_tag(name) and self.words[name][1:] for name in self.candidates)
        has_keys = any(map(names.is_key, self.candidates))
        # Words may yet give way to numbers, and whole numbers may be a counter's or an asset's.
        whole = {*self.candidates} - {*text, FILE}
        may_count = options.timed and any((survey.steps(f" {c}") == 1).all() for c in whole)
        others = {*self.context.columns} - {*self.numeric, *self.qualities}
        is_open = may_count or any(map(self.context.has_words, others))
        if n_rows < ENOUGH_ROWS and not has_tags and (is_open or has_keys):
            return True
        shares_times = self.is_timed and self._n_distinct(TIME) < 0.75 * len(self.sample)
        rounds = [
            len(self.words[c]) * (survey.first[ASSET].n_unique() if shares_times else 1)
            for c in self.candidates
            if shares_times or names.is_tag(c) or (c in text and len(self._values_beside([c])) == 1)
            if n_rows < 200 or (c in text and (has_tags or len(self.words[c]) < len(self.sample)))
        ]
        if rounds and self.direction() < 1:  # `is_history` needs more
            rounds.append(ENOUGH_ROWS)
        return n_rows < _ROUNDS * max(rounds, default=0)

    def direction(self) -> int:
        """1 if each sensor's times rise, -1 if they fall, and 0 if they are shuffled."""
        columns = [] if self.is_wide else [f" {name}" for name in self.numeric[:50]]
        steps = self.survey.steps(TIME, self.tags or columns)
        n_up, n_down = np.sum(steps > 0), np.sum(steps < 0)
        return 1 if n_up >= 2 * n_down else -1 if n_down >= 2 * n_up else 0

    def is_history(self, seconds: float) -> bool:
        """Whether a pipe that has run this long holds a file which is not in time order."""
        options, instants = self.context.options, self.survey.first[TIME].drop_nulls().unique()
        if self.context.guesses.timing.kind != "dates" or len(instants) < ENOUGH_ROWS // 2:
            return False
        needs_order = options.timed or not self.is_wide
        text = [c for c in self.candidates if self.is_text[c] and not names.is_category(c)]
        is_by_tag = max(map(self._change_rate, text), default=1) < 0.1
        is_by_tag &= (needs_order or not options.expected) and not self._values_beside(text)[1:]
        is_fast = np.ptp(instants.to_numpy()) > _FAST_FORWARD * seconds
        return bool(is_fast and (is_by_tag or (needs_order and self.direction() < 1)))

    def _why_sensors_come_apart(self, keys: list[str]) -> str:
        """Empty unless each sensor has its own times or messages, or each sender its sensors."""
        sets = [own for each in self.survey.column_sets if (own := each & {*self.numeric})]
        if self.is_timed and len(sets) > 1 and not frozenset.intersection(*sets):
            return "the sensors have times of their own"
        held = [pl.col(f" {c}").is_not_null() for c in self.numeric if f" {c}" in self.sample]
        if not (self.has_messages and 1 < len(held) < len(self.sample)):
            return ""
        counts = self.sample.select(held).to_numpy().sum(axis=1)
        if keys and self.is_timed:
            senders = self.sample.group_by(keys).agg(each.any() for each in held).drop(keys)
            counts = senders.to_numpy().sum(axis=0)
        return "the messages hold different sensors" if counts.max() == 1 else ""

    def _value_column(self, keys: list[str], ignored: list[str]) -> str | None:
        """That of the readings, if the keys name tags."""
        named = [name for name in self.numeric if names.is_value(name) and name not in keys]
        if not (tags := [key for key in keys if key not in ignored]):
            for name in {*filter(names.is_tag, self.candidates)} - {*ignored}:
                recurs = 2 <= len(self.words[name]) <= len(self.sample) / 2
                if recurs and named and len(self.numeric) == 1:
                    raise TableError(
                        f"column {name} names the sensor of each reading, but no times align them; "
                        f"name those with --time, or pool the rows: {option('--ignore', name)}"
                    )
            return None
        values = [name for name in self._values_beside(keys) if name not in ignored]
        few = [c for c in values if c in self.usual and len(self.words[c]) <= 4 and c not in named]
        flags = [c for c in few if np.mean((self.sample[c] == self.usual[c]).to_numpy() == 1) > 0.7]
        if len(values) == 2 and len(flags) == 1:
            values.remove(flags[0])
            self.qualities += flags
        if named and any(map(names.is_tag, tags)):
            others = [name for name in values if name != named[0] and not names.is_statistic(name)]
            return named[0] if not others or any(map(names.is_surely_tag, tags)) else None
        is_of_assets = not named and all(names.is_asset(c) and self._names_assets(c) for c in tags)
        return values[0] if len(values) == 1 and not is_of_assets else None

    def _tags_and_assets(self, keys: list[str]) -> tuple[list[str], list[str]]:
        """Of two keys, one names assets if those share their tags. If not, both name the tag."""
        keys = [name for name in self.candidates if name in keys]
        asset = min(keys, key=lambda name: (not self._names_assets(name), names.is_tag(name)))
        tags = [name for name in keys if name != asset]
        assets_a_tag = self._n_distinct(*keys) / self._n_distinct(*tags)
        is_fleet = self._names_assets(asset) or 2 * assets_a_tag > len(self.words[asset]) + 1
        return (tags, [asset]) if tags and is_fleet else ([asset, *tags], [])

    def _make_long(self, tags: list[str], value: str, quality: list[str]) -> None:
        self.is_wide, self.tags, self.value, guesses = False, tags, value, self.context.guesses
        if quality:
            self.quality = quality[0], self.usual.get(quality[0], "")
        where = " and ".join(tags).replace(FILE, "file")
        guesses.shape = f"a row per reading, with its sensor in {where} and its value in {value}"
        guesses.dropped = [c for c in self.numeric if c not in (*tags, value, *quality[:1])]
        if len(tags) == 1 and (units := [c for c in self.words if names.is_unit(c) and c != where]):
            guesses.units = {tag: unit for tag, unit in self.sample[*tags, units[0]].rows() if unit}

    def _ask_for_group(self, key: str) -> str:
        name, assets = key.replace(FILE, "file"), list(map(cells.class_name, self.words[key]))
        whose = "the files hold" if key == FILE else f"column {name} names"
        others = "" if key == FILE else f", and {option('--ignore', name)} pools them"
        if key != FILE and not self._names_assets(key) and (values := self._values_beside([key])):
            value = max(values, key=names.is_value)
            others += f". If they are tags, say {option('--long', name, value)}"
        return (
            f"{whose} {len(assets):,} assets ({cells.listed(assets, 3)}), whose rows one model "
            f"would mix; `streampca monitor {option('--group', name)}` keeps a model for each"
        ) + others

    def _n_distinct(self, *columns: str) -> int:
        """In the sample, of the asset and these columns together."""
        return self.sample.select(ASSET, *{c for c in columns if c in self.sample}).n_unique()

    def _change_rate(self, name: str) -> float:
        column = self.survey.first[name]
        return column.rle_id()[-1] / max(len(column) - 1, 1)

    def _values_beside(self, keys: list[str]) -> list[str]:
        """The columns of numbers that are more than a property of the key, such as its number."""
        free = [name for name in self.numeric if name not in (*keys, *self.qualities)]
        n_keys = self._n_distinct(*keys)
        varying = [name for name in free[:20] if self._n_distinct(*keys, f" {name}") > n_keys]
        return varying + free[20:] or free

    def _names_assets(self, name: str) -> bool:
        """Whether its name or its words say so."""
        is_named = names.is_asset if self.is_text[name] else names.is_asset_number
        words = self.words[name]
        is_like = is_named(name) or all(map(names.is_asset_word, words))
        return bool(words) and is_like and name != FILE and not names.is_state(words[0])

    def _keys(self) -> list[str]:
        if found := self._separating() if self.is_timed and self.candidates else []:
            return found
        found = list(filter(self._is_interleaved, self.candidates))
        found.sort(key=lambda name: (not names.is_tag(name), -len(self.words[name])))
        more = [c for c in found[1:] if self._names_assets(c) or self._restarts(c)]
        least = _MIN_GAIN * self._n_distinct(*found[:1])
        return found[:1] + [c for c in more if self._n_distinct(found[0], c) >= least][:1]

    def _separating(self) -> list[str]:
        """The keys that tell apart the rows which share a time."""

        def rank(name: str) -> tuple[float, ...]:
            n, n_words = self._n_distinct(TIME, *keys, name), len(self.words[name])
            is_named, is_text = names.is_tag(name) or names.is_asset(name), self.is_text[name]
            # A serial number never recurs, and a sensor's numbers are not there at most times.
            recurs = 2 * n_words <= n_rows and (is_text or 2 * n / n_times > n_words)
            if n < _MIN_GAIN * n_apart or not (is_named or recurs):
                return ()
            return name != FILE, not names.is_unit(name), is_text, is_named, n

        keys, n_rows = list[str](), len(self.sample)
        n_apart = n_times = self._n_distinct(TIME)
        while n_rows >= _MIN_GAIN * n_apart and rank(best := max(self.candidates, key=rank)):
            keys.append(best)
            n_apart = self._n_distinct(TIME, *keys)
        needed = [k for k in keys if _MIN_GAIN * self._n_distinct(TIME, *{*keys} - {k}) <= n_apart]
        return needed or keys[:1] if n_apart >= 0.9 * n_rows or any(map(names.is_tag, keys)) else []

    def _is_interleaved(self, name: str) -> bool:
        """Whether a column is a key, although its rows share no times."""
        words, rate, is_text = self.words[name], self._change_rate(name), self.is_text[name]
        if names.is_tag(name) and self.is_timed and any(map(names.is_value, self.numeric)):
            return len(words) > 1 or is_text
        recurs = len(words) <= len(self.sample) / 2
        is_named = names.is_tag(name) or names.is_address(name)
        if len(words) < 2 or names.is_category(name) or names.is_state(words[0]):
            return False
        if self._names_assets(name) or not (is_text or is_named):
            return self._names_assets(name) and (recurs or self.is_timed)
        takes_turns = is_text and recurs and 1 - rate < 0.2 / len(words)  # more than by chance
        is_mixed, is_lone = recurs and rate > _OFTEN, len(self._values_beside([name])) == 1
        if not self.is_timed:
            return is_lone and (takes_turns or (is_mixed and is_text and is_named))
        stems = {re.sub(r"(?:\d+|(?<=[\W_])\w)$", "#", word) for word in words}  # pump-1, pump-2
        is_series = len(stems) == 1 and not self.survey.is_even(TIME, 0.1, 0.5)  # not one logger
        is_mixed &= is_series or names.is_address(name) or (is_text and (is_lone or is_named))
        return (is_lone or name != FILE) and (takes_turns or is_mixed or self._restarts(name))

    def _restarts(self, name: str) -> bool:
        """Whether the words come one after another, each over the same stretch of time."""
        span, sample = pl.col(TIME).max() - pl.col(TIME).min(), self.sample
        spans, whole = sample.group_by(name).agg(span)[TIME], sample.select(span).item() or 0
        steps = np.diff(sample[TIME].to_numpy())[np.diff(sample[name].rle_id().to_numpy()) > 0]
        n_back = np.sum(steps * (self.direction() or 1) < 0)
        return bool(spans.sum() > 1.5 * whole and 2 * n_back > len(steps))
