"""Conditions such as `Current>0.5 and State==RUN`. They are parsed, and never evaluated as code."""

import operator
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from math import isfinite
from typing import NamedTuple

import numpy as np

from streampca.core.arrays import Floats
from streampca.streams.tables import cells

_RELATIONS = {
    **{">=": operator.ge, "<=": operator.le, "==": operator.eq, "!=": operator.ne},
    **{"<>": operator.ne, ">": operator.gt, "<": operator.lt, "=": operator.eq},
}
_COMPARISON = re.compile(rf"([^<>=!]+)({'|'.join(_RELATIONS)})([^<>=!()]+)")
# `and` and `or` join comparisons, but may also stand in a column's name.
_JOINT = r"([<>=][^<>=]*?)(?:\s+(?:{})\s+|\s*{}{{1,2}}\s*)"


def word_value(word: str) -> float:
    """A number that stands for a word, so that a column of states can pass as one of numbers."""
    return float(zlib.crc32(cells.folded(word).encode(errors="replace")))


class Comparison(NamedTuple):
    column: str
    relation: str
    value: float
    word: str | None


@dataclass(frozen=True)
class Condition:
    """Alternatives, each of which holds if all its comparisons do."""

    alternatives: list[list[Comparison]]

    @classmethod
    def parse(cls, text: str) -> "Condition":
        def parts(whole: str, word: str, sign: str) -> list[str]:
            marked = re.sub(_JOINT.format(word, sign), "\\1\n", whole, flags=re.IGNORECASE)
            return marked.split("\n")

        either = parts(cells.tidy(text[:1000]), "or", r"\|")
        return cls([[_comparison(each) for each in parts(part, "and", "&")] for part in either])

    @property
    def comparisons(self) -> list[Comparison]:
        return [each for alternative in self.alternatives for each in alternative]

    def holds(self, columns: Mapping[str, Floats]) -> Floats:
        """For each row 1, 0, or NaN where a missing cell leaves it open."""

        def truth(each: Comparison) -> Floats:
            values = columns[each.column]
            return np.where(np.isfinite(values), _RELATIONS[each.relation](values, each.value), 0.5)

        result = np.max([np.min(list(map(truth, all_)), axis=0) for all_ in self.alternatives], 0)
        return np.where(result == 0.5, np.nan, result)


def _comparison(text: str) -> Comparison:
    if match := _COMPARISON.fullmatch(text):
        column, relation, value = (part.strip().strip("\"'`") for part in match.groups())
        numbers = cells.rough_values([value])
        if column and numbers and isfinite(numbers[0]):
            return Comparison(column, relation, numbers[0], None)
        if column and value and _RELATIONS[relation] in (operator.eq, operator.ne):
            return Comparison(column, relation, word_value(value), value)
    raise ValueError(
        f"{cells.quoted(text)} is not a condition such as 'Current>0.5' or 'State==RUN'"
    )
