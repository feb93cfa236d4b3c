"""Tell a wide table from one with a row for each reading, and from one of several assets."""

from typing import NamedTuple

import numpy as np
import polars as pl

from streampca.streams.tables import cells, names
from streampca.streams.tables.columns import Finder
from streampca.streams.tables.context import FILE
from streampca.streams.tables.keys import Keys
from streampca.streams.tables.survey import ASSET, ENOUGH_ROWS, MOST_ROWS, TIME, Survey
from streampca.streams.tables.text import TableError

_ROUNDS = 3  # of a pipe's tags or assets, that are awaited
_FAST_FORWARD = 10  # times that run this much faster than the clock are a history's


class Shape(NamedTuple):
    counters: list[str]
    description: str = "wide"
    tags: tuple[str, ...] = ()  # the columns that together name a reading's sensor
    value: str = ""
    quality: tuple[str, str] | None = None  # its column, and its usual word
    assets: str = ""  # a column of assets that the user has chosen to pool

    @property
    def is_wide(self) -> bool:
        return self.description == "wide"


def find_shape(survey: Survey) -> Shape:
    keys, options, finder = Keys(survey), survey.context.options, Finder(survey.context.columns)
    shape, ignored = Shape(keys.counters), finder.outright(options.ignore)
    if options.long:
        if len(given := finder.matching([options.long])) not in (2, 3):
            raise TableError("--long takes the columns TAG,VALUE or TAG,VALUE,QUALITY")
        return _long(keys, given[:1], given[1], given[2:])
    sets = [own for each in survey.column_sets if (own := each & {*keys.numeric})]
    if keys.is_timed and len(sets) > 1 and not frozenset.intersection(*sets):
        return Shape(keys.counters, "the sensors have times of their own")
    if _have_own_sensors(keys, found := keys.find()):
        return Shape(keys.counters, "the messages hold different sensors")

    # With labels, or with a column for each of a model's sensors, a key can only name assets.
    may_be_long = not options.label and not _has_expected(keys)
    tags = [key for key in found if key not in ignored]
    if tags and may_be_long and (value := _value_column(keys, found, tags, ignored)):
        tags, found = _tags_and_assets(keys, found)
        shape = _long(keys, tags, value, [c for c in keys.qualities if c not in (value, *ignored)])
    elif may_be_long and len(keys.numeric) == 1 and names.is_value(keys.numeric[0]):
        for name in {*filter(names.is_tag, keys.candidates)} - {*ignored}:
            if 2 <= len(keys.words[name]) <= len(keys.sample) / 2:
                raise TableError(
                    f"column {name} names the sensor of each reading, but no times align them; "
                    f"name those with --time, or pool the rows: {cells.option('--ignore', name)}"
                )
    # Except to a monitor, a wide table's files, and its rows without times, are just samples.
    is_stream = options.timed or not shape.is_wide
    shape.counters.extend(c for c in found if not (is_stream or keys.is_timed or keys.is_text[c]))
    found = [c for c in found if keys.words[c][1:] and (is_stream or (keys.is_timed and c != FILE))]
    if options.group and shape.is_wide and keys.n_distinct(TIME) > 0.9 * len(keys.sample):
        return shape
    if found and not (found[0] in ignored or options.every_row):
        raise TableError(_ask_for_group(keys, found[0]))
    return shape._replace(assets=found[0]) if found and shape.tags else shape


def _has_expected(keys: Keys) -> bool:
    return any(map(Finder(keys.numeric).named, keys.survey.context.options.expected or ()))


def _have_own_sensors(keys: Keys, found: list[str]) -> bool:
    """Whether each message holds one sensor, or each sender has sensors that no other has."""
    has_keys, present = keys.survey.context.guesses.dialects[0].has_keys, {*keys.sample.columns}
    held = [pl.col(f" {c}").is_not_null() for c in keys.numeric if has_keys and f" {c}" in present]
    if not 1 < len(held) < len(keys.sample):
        return False
    if found and keys.is_timed:
        senders = keys.sample.group_by(found).agg(each.any() for each in held).drop(found)
        return senders.to_numpy().sum(axis=0).max() == 1
    return keys.sample.select(held).to_numpy().sum(axis=1).max() == 1


def _value_column(keys: Keys, found: list[str], tags: list[str], ignored: list[str]) -> str | None:
    values = [name for name in keys.values_beside(found) if name not in ignored]
    few = [c for c in values if 0 < len(keys.words.get(c, ())) <= 4 and not names.is_value(c)]
    flags = [c for c in few if (keys.sample[c] == keys.usual(c)).sum() > 0.7 * len(keys.sample)]
    if len(values) == 2 and len(flags) == 1:
        values.remove(flags[0])
        keys.qualities += flags
    named = [name for name in keys.numeric if names.is_value(name) and name not in found]
    if named and any(map(names.is_tag, tags)):
        others = [name for name in values if name != named[0] and not names.is_statistic(name)]
        return named[0] if not others or any(map(names.is_surely_tag, tags)) else None
    is_of_assets = not named and all(names.is_asset(c) and keys.names_assets(c) for c in tags)
    return values[0] if len(values) == 1 and not is_of_assets else None


def _tags_and_assets(keys: Keys, found: list[str]) -> tuple[list[str], list[str]]:
    """Of two keys, one names assets if they have much the same tags. If not, both name the tag."""
    found = [name for name in keys.candidates if name in found]
    asset = min(found, key=lambda name: (not keys.names_assets(name), names.is_tag(name)))
    tags = [name for name in found if name != asset]
    share_tags = 2 * keys.n_distinct(*found) > keys.n_distinct(*tags) * (len(keys.words[asset]) + 1)
    is_fleet = tags and (keys.names_assets(asset) or share_tags)
    return (tags, [asset]) if is_fleet else ([asset, *tags], [])


def _long(keys: Keys, tags: list[str], value: str, qualities: list[str]) -> Shape:
    guesses, where = keys.survey.context.guesses, " and ".join(tags).replace(FILE, "file")
    guesses.dropped = [name for name in keys.numeric if name not in (*tags, value, *qualities[:1])]
    for unit in [c for c in keys.words if names.is_unit(c) and c not in tags][: len(tags) == 1]:
        guesses.units = {tag: word for tag, word in keys.sample[tags[0], unit].rows() if word}
    description = f"a row for each reading, with its sensor in {where} and its value in {value}"
    quality = (qualities[0], keys.usual(qualities[0])) if qualities else None
    return Shape(keys.counters, description, tuple(tags), value, quality)


def _ask_for_group(keys: Keys, key: str) -> str:
    name, assets = key.replace(FILE, "file"), list(map(cells.class_name, keys.words[key]))
    whose = "the files hold" if key == FILE else f"column {name} names"
    others = "" if key == FILE else f", and {cells.option('--ignore', name)} pools them"
    if key != FILE and not keys.names_assets(key) and (values := keys.values_beside([key])):
        long = cells.option("--long", name, max(values, key=names.is_value))
        others += f". If they are tags, say {long}"
    return (
        f"{whose} {len(assets):,} assets ({cells.listed(assets, 3)}), whose rows would be mixed in "
        f"one model; `streampca monitor {cells.option('--group', name)}` keeps a model for each"
    ) + others


def needs_more_rows(survey: Survey) -> bool:
    """Whether the first rows of a pipe leave its shape open."""
    context, n_rows, keys = survey.context, survey.n_rows, Keys(survey)
    n_numbers = sum(survey.first(f" {name}").count() for name in keys.numeric)
    if context.guesses.dialects[0].has_keys and n_numbers <= n_rows <= max(len(keys.numeric), 1):
        return True  # each message may hold one sensor
    text = [name for name in keys.candidates if keys.is_text[name]]
    if n_rows >= MOST_ROWS or _has_expected(keys) or (context.options.expected and not text):
        return False
    has_tags = any(names.is_tag(name) and keys.words[name][1:] for name in keys.candidates)
    # Words may yet give way to numbers, and whole numbers may be a counter's or an asset's.
    counting = [c for c in {*keys.candidates} - {*text} if (survey.steps(f" {c}") == 1).all()]
    whole = any(map(names.is_key, keys.candidates)) or (context.options.timed and counting)
    has_words = any(map(context.has_words, {*context.columns} - {*keys.numeric, *keys.qualities}))
    if n_rows < ENOUGH_ROWS and not has_tags and (whole or has_words):
        return True
    shares_times = keys.is_timed and keys.n_distinct(TIME) < 0.75 * len(keys.sample)
    rounds = [
        len(keys.words[c]) * (survey.first(ASSET).n_unique() if shares_times else 1)
        for c in keys.candidates
        if shares_times or names.is_tag(c) or (c in text and len(keys.values_beside([c])) == 1)
        if n_rows < 200 or (c in text and (has_tags or len(keys.words[c]) < len(keys.sample)))
    ]
    rounds += [ENOUGH_ROWS] * (bool(rounds) and survey.direction() < 1)  # enough for `is_history`
    return n_rows < _ROUNDS * max(rounds, default=0)


def direction(survey: Survey, shape: Shape) -> int:
    """As `Survey.direction`, but for each sensor, since their clocks may differ."""
    columns = [] if shape.is_wide else [f" {name}" for name in survey.context.numeric]
    return survey.direction(shape.tags or columns[:50])


def is_history(survey: Survey, seconds: float) -> bool:
    """Whether a pipe that has run this long holds a file which is not in time order."""
    options, shape, keys = survey.context.options, find_shape(survey), Keys(survey)
    instants = survey.first(TIME).drop_nulls().unique().to_numpy()
    needs_order = options.timed or not shape.is_wide
    if survey.context.guesses.timing.kind != "dates" or len(instants) < ENOUGH_ROWS // 2:
        return False
    text = [c for c in keys.candidates if keys.is_text[c] and not names.is_category(c)]
    is_by_tag = text and max(map(keys.change_rate, text)) < 0.1 and not keys.values_beside(text)[1:]
    is_by_tag = is_by_tag and (needs_order or not options.expected)
    is_disordered = needs_order and direction(survey, shape) < 1
    return bool(is_by_tag or is_disordered) and np.ptp(instants) > _FAST_FORWARD * seconds
