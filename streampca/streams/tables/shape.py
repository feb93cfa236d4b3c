"""Tell a wide table from one with a row for each reading, and from one of several assets."""

import re
from dataclasses import dataclass, field

import numpy as np

from streampca.streams.tables import cells, words
from streampca.streams.tables.columns import Finder, titles
from streampca.streams.tables.keys import OFTEN, WORTHWHILE, Evidence
from streampca.streams.tables.options import Options
from streampca.streams.tables.schema import FILE, Schema
from streampca.streams.tables.survey import Survey
from streampca.streams.tables.text import TableError


@dataclass
class Shape:
    """Columns, by their place in the schema. A wide table has only `counters`.

    Attributes:
        tags: The columns that together name a reading's sensor.
        by_column: Whether the sensors have columns, but not the same rows.
        assets: A column of assets that the user has chosen to pool.
    """

    counters: list[int] = field(default_factory=list)
    tags: list[int] = field(default_factory=list)
    value: int | None = None
    quality: int | None = None
    units: dict[str, str] = field(default_factory=dict)
    by_column: bool = False
    assets: int | None = None
    description: str = "wide"

    @property
    def is_wide(self) -> bool:
        return not (self.tags or self.by_column)


def find_shape(schema: Schema, survey: Survey, options: Options, is_json: bool) -> Shape:
    if survey.has_pairs:
        return Shape(by_column=True, description="each sensor has a time column of its own")
    evidence = Evidence(schema, survey)
    shape, finder = Shape(evidence.counters), Finder(schema.names)
    if options.long:
        given = finder.matching([options.long])
        if len(given) not in (2, 3):
            raise TableError("--long takes the columns TAG,VALUE or TAG,VALUE,QUALITY")
        shape.tags, shape.value, shape.quality = given[:1], given[1], [*given, None][2]
        return _described(shape, evidence)

    files = [sensors for file in schema.files if (sensors := file & set(evidence.numeric))]
    if schema.time_kind and len(files) > 1 and not set.intersection(*files):
        shape.by_column, shape.description = True, "each file has sensors of its own"
        return shape

    ignored = finder.outright(options.ignore)
    keys = evidence.separating()
    # With labels, or with a column for each of a model's sensors, a key can only name assets.
    may_be_long = not options.label and not evidence.has_columns(options.expected)
    tags = [key for key in keys if key not in ignored]
    tags = tags or _tags_without_shared_times(evidence, ignored)
    if tags and may_be_long:
        shape.value = _value_column(evidence, [*keys, *tags], tags)
    if shape.value is not None:
        shape.tags, keys = _tags_and_assets(evidence, list(dict.fromkeys(tags + keys)))
        qualities = [c for c in evidence.qualities if c != shape.value and c not in ignored]
        shape.quality = next(iter(qualities), None)
    elif not keys and not options.group:
        keys = [c for c in evidence.candidates if _names_assets(evidence, c)]

    if keys and not (keys[0] in ignored or options.every_row):
        raise TableError(_ask_for_group(evidence, keys[0]))
    if shape.tags:
        shape.assets = next(iter(keys), None)
        return _described(shape, evidence)
    if may_be_long:
        _refuse_unaligned_tags(evidence, ignored)
    if is_json and survey.most_numbers == 1 and survey.n_rows > len(evidence.numeric) > 1:
        shape.by_column, shape.description = True, "each message holds one sensor"
    return shape


def _refuse_unaligned_tags(evidence: Evidence, ignored: list[int]) -> None:
    names = [evidence.schema.names[column] for column in evidence.numeric]
    if len(names) != 1 or not words.is_value_name(names[0]):
        return
    for key in set(evidence.candidates) - set(ignored):
        recurs = 2 <= evidence.n_words(key) <= evidence.survey.n_rows / 2
        if words.is_tag_name(name := evidence.name(key)) and recurs:
            raise TableError(
                f"each row holds one reading of a sensor in column {name}, but there are no times "
                f"to align them by; name their column with --time, or pool them: --ignore {name}"
            )


def _tags_without_shared_times(evidence: Evidence, ignored: list[int]) -> list[int]:
    """Each reading may have a time of its own, or none."""

    def is_tag(column: int) -> bool:
        name, n_rows = evidence.name(column), evidence.survey.n_rows
        if column == FILE or column in ignored or words.is_remark_name(name):
            return column == FILE and evidence.runs_side_by_side(column)
        if (
            words.is_tag_name(name)
            and evidence.is_timed
            and (evidence.is_text(column) or evidence.n_words(column) > 1)
        ):
            is_alone = evidence.n_words(column) == 1
            return not is_alone or any(
                words.is_value_name(evidence.schema.names[c]) for c in evidence.numeric
            )
        if not evidence.is_text(column) or 2 * evidence.n_words(column) > n_rows:
            return False
        if not evidence.is_timed:
            return evidence.takes_turns(column) or (
                words.is_tag_name(name) and evidence.change_rate(column) > OFTEN
            )
        is_mixed = evidence.change_rate(column) > OFTEN and not words.is_state(
            evidence.commonest(column)
        )
        return is_mixed or evidence.runs_side_by_side(column)

    found = sorted(
        filter(is_tag, evidence.candidates),
        key=lambda c: (not words.is_tag_name(evidence.name(c)), -evidence.n_words(c)),
    )
    if not found or evidence.sample is None:
        return found[:1]
    n_tags = evidence.n_distinct(found[:1], timed=False)
    others = [
        c
        for c in found[1:]
        if evidence.n_distinct([found[0], c], timed=False) >= WORTHWHILE * n_tags
    ]
    return found[:1] + [c for c in others if _names_assets(evidence, c)][:1]


def _value_column(evidence: Evidence, keys: list[int], tags: list[int]) -> int | None:
    values, names = evidence.values_beside(keys), evidence.schema.names
    if len(values) == 2 and len(flags := list(filter(evidence.is_flag, values))) == 1:
        values.remove(flags[0])
        evidence.qualities += flags
    named = [c for c in evidence.numeric if words.is_value_name(names[c]) and c not in keys]
    if named and any(words.is_tag_name(evidence.name(tag)) for tag in tags):
        return named[0]
    is_of_assets = not named and all(_names_assets_by_name(evidence, tag) for tag in tags)
    return values[0] if len(values) == 1 and not is_of_assets else None


def _tags_and_assets(evidence: Evidence, keys: list[int]) -> tuple[list[int], list[int]]:
    """Of two keys, one names assets if they have much the same tags. If not, both name the tag."""
    if len(keys) == 1:
        return keys, []

    def is_like_tag(column: int) -> tuple[bool, ...]:
        name = evidence.name(column)
        return (
            not _names_assets_by_name(evidence, column),
            words.is_tag_name(name),
            column == max(keys),
        )

    asset = min(keys, key=is_like_tag)
    tags = sorted(key for key in keys if key != asset)
    n_pairs, n_tags = (evidence.n_distinct(each, timed=False) for each in (keys, tags))
    if _names_assets_by_name(evidence, asset) or 2 * n_pairs > n_tags * (
        evidence.n_words(asset) + 1
    ):
        return tags, [asset]
    return [asset, *tags], []


def _names_assets_by_name(evidence: Evidence, column: int) -> bool:
    is_named = words.is_asset_name if evidence.is_text(column) else words.is_asset_number_name
    return is_named(evidence.name(column)) and not words.is_state(evidence.commonest(column))


def _names_assets(evidence: Evidence, column: int) -> bool:
    """Whether a column names assets, although their rows share no times."""
    n_words, name = evidence.n_words(column), evidence.name(column)
    if n_words < 2 or (2 * n_words > evidence.survey.n_rows and not evidence.is_timed):
        return False
    vocabulary = evidence.schema.keys[column].words[1:]
    if _names_assets_by_name(evidence, column) or all(map(words.is_asset_word, vocabulary)):
        return True
    if not evidence.is_timed or not evidence.is_text(column) or words.is_remark_name(name):
        return False
    if column == FILE:  # files of one history may come in any order
        return False
    stems = {re.sub(r"(?:\d+|(?<=[\W_])\w)$", "#", word) for word in vocabulary}
    is_series = len(stems) == 1 or words.is_place_name(name)  # pump-1, pump-2
    is_mixed = 2 * n_words <= evidence.survey.n_rows and evidence.change_rate(column) > OFTEN
    is_mixed &= not evidence.survey.has_even_times  # as those of one logger are
    return (
        evidence.runs_side_by_side(column)
        or evidence.takes_turns(column)
        or (is_series and is_mixed)
    )


def _ask_for_group(evidence: Evidence, column: int) -> str:
    name, assets = evidence.name(column), evidence.schema.keys[column].words[1:]
    whose = "the files hold" if column == FILE else f"column {name} names"
    pooled = "" if column == FILE else f", and --ignore {name} pools them"
    if not _names_assets_by_name(evidence, column) and column != FILE and len(evidence.numeric) < 6:
        pooled += f". If they are tags, name the column of their values: --long {name},COLUMN"
    return (
        f"{whose} {len(assets):,} assets ({cells.listed(assets, 3)}), whose rows would be mixed in "
        f"one model; `streampca monitor --group {name}` keeps a model for each{pooled}"
    )


def _described(shape: Shape, evidence: Evidence) -> Shape:
    assert shape.value is not None
    keys, sample = evidence.schema.keys, evidence.sample
    names = " and ".join(evidence.name(column) for column in shape.tags)
    value = titles(evidence.schema.names)[shape.value]
    shape.description = (
        f"a row for each reading, with its sensor in {names} and its value in {value}"
    )
    unit = next(
        (c for c in keys if words.is_unit_name(evidence.name(c)) and c not in shape.tags), None
    )
    if unit is not None and unit != shape.assets and sample is not None and len(shape.tags) == 1:
        pairs = np.unique(
            sample.words[:, [evidence.slots[shape.tags[0]], evidence.slots[unit]]], axis=0
        )
        shape.units = {keys[shape.tags[0]].words[t]: keys[unit].words[u] for t, u in pairs if u}
    return shape
