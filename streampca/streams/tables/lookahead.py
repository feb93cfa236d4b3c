"""How much of a pipe must be seen before its shape is known."""

import time

import numpy as np

from streampca.streams.tables import words
from streampca.streams.tables.formats.source import HEAD_LINES
from streampca.streams.tables.keys import Evidence
from streampca.streams.tables.options import Options
from streampca.streams.tables.schema import FILE, Schema
from streampca.streams.tables.survey import ENOUGH_ROWS, Survey, rough_instants

_MOST_ROWS = 30_000  # three rounds of the most tags that a table may have
_ROUNDS = 3
_FAST_FORWARD = 10  # times that run this much faster than the clock are a history's


class Lookahead:
    def __init__(self, schema: Schema, survey: Survey, options: Options, is_json: bool) -> None:
        self._schema, self._survey, self._options, self._is_json = schema, survey, options, is_json
        self._start = time.monotonic()
        self._next_look = 0

    def needs_more(self) -> bool:
        n_rows = self._survey.n_rows
        if n_rows >= _MOST_ROWS or self._survey.has_pairs:
            return False
        if n_rows < self._next_look:
            return True
        self._next_look = n_rows + n_rows // 50
        n_numeric = int((self._survey.n_numbers > 0).sum())
        if self._is_json and self._survey.most_numbers <= 1 and n_rows <= max(n_numeric, 1):
            return True  # each message may hold one sensor
        evidence = Evidence(self._schema, self._survey)
        if evidence.has_columns(self._options.expected) or (
            self._options.expected and not any(map(self._schema.has_words, self._schema.keys))
        ):
            return False
        return self._has_doubtful_column(evidence) or self._has_unfinished_round(evidence)

    def _has_doubtful_column(self, evidence: Evidence) -> bool:
        """Words may yet give way to numbers, and whole numbers may be a counter's or an asset's."""
        schema, survey = self._schema, self._survey
        if survey.n_rows >= ENOUGH_ROWS or self._has_tags(evidence):
            return False
        numberless = set(np.flatnonzero(survey.n_numbers == 0).tolist()) - set(evidence.qualities)
        is_counting = any(map(survey.may_count, evidence.numeric)) and len(evidence.numeric) > 1
        return (
            any(map(schema.has_words, numberless))
            or (is_counting and self._options.timed)
            or any(words.is_asset_name(evidence.name(c)) for c in evidence.candidates)
        )

    def _has_unfinished_round(self, evidence: Evidence) -> bool:
        """Whether a column of tags or assets has yet to come round a few times."""
        n_rows = self._survey.n_rows
        keys = [c for c in evidence.candidates if c != FILE]
        shares_times = evidence.is_timed and evidence.n_distinct([]) < 0.75 * n_rows
        if not shares_times:
            keys = [
                c
                for c in keys
                if words.is_tag_name(evidence.name(c))
                or (evidence.is_text(c) and len(evidence.values_beside([c])) == 1)
            ]
        if keys and self._survey.has_stepped_back and n_rows < _ROUNDS * ENOUGH_ROWS:
            return True  # enough for `is_history`
        sizes = [evidence.n_words(c) for c in keys if evidence.is_text(c) or n_rows < HEAD_LINES]
        if n_rows >= HEAD_LINES and not self._has_tags(evidence):  # serial numbers never come round
            sizes = [size for size in sizes if size < n_rows]
        n_assets = max(len(self._schema.assets.words) - 1, 1) if shares_times else 1
        return n_rows < _ROUNDS * max(sizes, default=0) * n_assets

    def _has_tags(self, evidence: Evidence) -> bool:
        named = [c for c in evidence.candidates if words.is_tag_name(evidence.name(c))]
        return any(evidence.n_words(c) > 1 for c in named)

    def is_history(self, needs_order: bool) -> bool:
        """Whether this is a file that comes through a pipe and is not in time order."""
        evidence = Evidence(self._schema, self._survey)
        if self._schema.time_kind != "dates" or evidence.sample is None:
            return False
        instants = rough_instants(evidence.sample)
        instants = instants[~np.isnan(instants)]
        if len(np.unique(instants)) < ENOUGH_ROWS // 2:
            return False
        span = np.ptp(instants)
        if span < _FAST_FORWARD * (time.monotonic() - self._start):
            return False
        is_behind = np.maximum.accumulate(instants) - instants > span / 4
        if needs_order and is_behind.mean() > 0.4 and not evidence.sample.assets.any():
            return True
        keys = [c for c in evidence.candidates if c != FILE and evidence.is_text(c)]
        keys = [c for c in keys if not words.is_remark_name(evidence.name(c))]
        is_in_runs = all(evidence.change_rate(c) < 0.1 for c in keys)
        return bool(keys) and is_in_runs and len(evidence.values_beside(keys)) == 1
