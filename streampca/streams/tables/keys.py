"""Find the keys of a table: the columns whose words part its rows into tags or assets."""

import re

import numpy as np
import polars as pl

from streampca.streams.tables import names
from streampca.streams.tables.context import FILE
from streampca.streams.tables.qualities import looks_like_quality
from streampca.streams.tables.survey import ASSET, TIME, Survey

_MIN_GAIN = 1.3  # a key tells this many times more rows apart
_OFTEN = 0.3  # of the rows: a state or a product changes far more seldom


class Keys:
    """What a survey says of the columns that could be keys.

    Attributes:
        numeric: The columns of numbers, without the `counters`.
        words: For each column that could be a key or a quality, its words in the sample.
    """

    def __init__(self, survey: Survey) -> None:
        self.survey, context, sample = survey, survey.context, survey.sample
        self.is_text, self.is_timed = context.keys, context.guesses.timing.kind is not None
        numeric = [name for name in context.columns if name in context.numeric]
        self.counters = survey.counters(numeric)
        self.numeric = [name for name in numeric if name not in self.counters]
        present = [c for c in (*context.columns, FILE) if c in context.keys and c in sample]
        self.words = {c: [w for w in sample[c].unique(maintain_order=True) if w] for c in present}
        # Where exports overlap, whole rows come twice, and no key can tell those apart.
        own = [c for c in present if c not in (FILE, *self.counters)]
        own += [c for name in self.numeric[:20] if (c := f" {name}") in sample]
        is_first = pl.struct(TIME, ASSET, *own).is_first_distinct() | pl.col(TIME).is_null()
        self.sample = sample.filter(is_first)
        few = [name for name in present if name != FILE and 0 < len(self.words[name]) <= 50]
        self.qualities = [
            c for c in few if names.is_quality(c) or looks_like_quality(self.usual(c))
        ]
        others = [*self.qualities, *self.counters, *[FILE] * (len(self.words[FILE]) < 2)]
        self.candidates = [name for name in present if name not in others]

    def usual(self, name: str) -> str:
        return str(self.sample[name].drop_nulls().mode().min())

    def n_distinct(self, *columns: str) -> int:
        """In the sample, of the asset and these columns together."""
        return self.sample.select(ASSET, *{c for c in columns if c in self.sample}).n_unique()

    def change_rate(self, name: str) -> float:
        column = self.survey.first(name)
        return column.rle_id()[-1] / max(len(column) - 1, 1)

    def values_beside(self, keys: list[str]) -> list[str]:
        """The columns of numbers that are more than a property of the key, such as its number."""
        free = [name for name in self.numeric if name not in (*keys, *self.qualities)]
        n_keys = self.n_distinct(*keys)
        varying = [name for name in free[:20] if self.n_distinct(*keys, f" {name}") > n_keys]
        return varying + free[20:] or free

    def names_assets(self, name: str) -> bool:
        """Whether its name or its words say so."""
        words, is_named = (
            self.words[name],
            names.is_asset if self.is_text[name] else names.is_asset_number,
        )
        is_like = is_named(name) or all(map(names.is_asset_word, words))
        return bool(words) and is_like and name != FILE and not names.is_state(words[0])

    def find(self) -> list[str]:
        if found := self._separating() if self.is_timed and self.candidates else []:
            return found
        found = list(filter(self._is_interleaved, self.candidates))
        found.sort(key=lambda name: (not names.is_tag(name), -len(self.words[name])))
        more = [c for c in found[1:] if self.names_assets(c) or self._restarts(c)]
        least = _MIN_GAIN * self.n_distinct(*found[:1])
        return found[:1] + [c for c in more if self.n_distinct(found[0], c) >= least][:1]

    def _separating(self) -> list[str]:
        """The keys that tell apart the rows which share a time."""

        def rank(name: str) -> tuple[float, ...]:
            n, n_words = self.n_distinct(TIME, *keys, name), len(self.words[name])
            is_named, is_text = names.is_tag(name) or names.is_asset(name), self.is_text[name]
            # A serial number never recurs, and a sensor's numbers are not there at most times.
            recurs = 2 * n_words <= n_rows and (is_text or 2 * n / n_times > n_words)
            if n < _MIN_GAIN * n_apart or not (is_named or recurs):
                return ()
            return name != FILE, not names.is_unit(name), is_text, is_named, n

        keys, n_rows = list[str](), len(self.sample)
        n_apart = n_times = self.n_distinct(TIME)
        while n_rows >= _MIN_GAIN * n_apart and rank(best := max(self.candidates, key=rank)):
            keys.append(best)
            n_apart = self.n_distinct(TIME, *keys)
        needed = [k for k in keys if _MIN_GAIN * self.n_distinct(TIME, *{*keys} - {k}) <= n_apart]
        return needed or keys[:1] if n_apart >= 0.9 * n_rows or any(map(names.is_tag, keys)) else []

    def _is_interleaved(self, name: str) -> bool:
        """Whether a column is a key, although its rows share no times."""
        words, rate, is_text = self.words[name], self.change_rate(name), self.is_text[name]
        if names.is_tag(name) and self.is_timed and any(map(names.is_value, self.numeric)):
            return len(words) > 1 or is_text
        recurs, is_named = (
            len(words) <= len(self.sample) / 2,
            names.is_tag(name) or names.is_address(name),
        )
        if len(words) < 2 or names.is_category(name) or names.is_state(words[0]):
            return False
        if self.names_assets(name) or not (is_text or is_named):
            return self.names_assets(name) and (recurs or self.is_timed)
        takes_turns = is_text and recurs and 1 - rate < 0.2 / len(words)  # more than by chance
        is_mixed, is_lone = recurs and rate > _OFTEN, len(self.values_beside([name])) == 1
        if not self.is_timed:
            return is_lone and (takes_turns or (is_mixed and is_text and is_named))
        stems = {re.sub(r"(?:\d+|(?<=[\W_])\w)$", "#", word) for word in words}  # pump-1, pump-2
        is_series = len(stems) == 1 and not self.survey.is_even(TIME, 0.1, 0.5)  # not one logger
        is_mixed &= is_series or names.is_address(name) or (is_text and (is_lone or is_named))
        return (is_lone or name != FILE) and (takes_turns or is_mixed or self._restarts(name))

    def _restarts(self, name: str) -> bool:
        """Whether the words come one after another, each over the same stretch of time."""
        span, sample = pl.col(TIME).max() - pl.col(TIME).min(), self.sample
        overlap = sample.group_by(name).agg(span)[TIME].sum() > 1.5 * (
            sample.select(span).item() or 0
        )
        steps = np.diff(sample[TIME].to_numpy())[np.diff(sample[name].rle_id().to_numpy()) > 0]
        return overlap and 2 * sum(steps * (self.survey.direction() or 1) < 0) > len(steps)
