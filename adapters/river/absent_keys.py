"""Tell from a stream's first samples whether a key that a sample lacks is zero or missing."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from itertools import chain, dropwhile
from math import hypot, inf
from operator import not_
from typing import NamedTuple, Self

import numpy as np

Values = Mapping[Hashable, float]

# Up to this share of the known keys, samples are sparse: they leave out what is zero. From the
# highest share on, an absent key has dropped out. In between, the values decide.
SPARSE, _HALF, _MOSTLY = 0.35, 0.45, 0.8  # river's own checks drop half of the keys, by chance
# The least share of ones and twos among counts, and three at least. Ages and the like have fewer.
_SMALL_COUNTS = 0.1
# A key stays away from zero if its mean is this many standard deviations from it.
_FAR_FROM_ZERO = 3
# How many samples a verdict takes: enough to know a share to about a tenth, and few enough to keep.
FEWEST_SAMPLES, MOST_SAMPLES = 20, 100


class Absence(NamedTuple):
    """What an absent key stands for.

    Attributes:
        usual: "zero" or "missing".
        counts: Keys that hold counts or one-hot flags, and so are zero whatever is usual.
        largest_count: A new key is one of those, if it is whole and no larger. While this is 0,
            `counts` are only suspects: a key that is always 1 may as well be a machine's switch.
    """

    usual: str
    counts: frozenset[Hashable] = frozenset()
    largest_count: float = 0

    def is_zero(self, name: Hashable) -> bool:
        return self.usual == "zero" or (self.largest_count > 0 and name in self.counts)

    def including(self, new: list[Hashable], sample: Values) -> Self:
        """With the counts among a sample's new keys. A category that replaces a flag proves it."""
        is_replaced = not all(map(sample.get, self.counts))
        is_proven = is_replaced and any(is_category(sample[name]) for name in new)
        largest = max(self.largest_count, int(is_proven))
        counts = [name for name in new if _is_count(sample[name]) and abs(sample[name]) <= largest]
        return self._replace(counts=self.counts.union(counts), largest_count=largest)


def is_category(first_value: float) -> bool:
    """A one-hot encoder brings each new category as the integer 1."""
    return type(first_value) is int and first_value == 1


def verdict(samples: Iterable[Values]) -> tuple[Absence, bool]:
    """The likeliest meaning, and whether that is final. Raises if it is in doubt for too long."""
    evidence = list(dropwhile(not_, samples))
    if len(evidence) < FEWEST_SAMPLES and all(x.keys() == evidence[0].keys() for x in evidence):
        return Absence("missing"), False
    absence, doubtful_share = _likeliest(evidence)
    if doubtful_share is not None and len(evidence) >= MOST_SAMPLES:
        raise ValueError(
            f"samples carry {doubtful_share:.0%} of the known keys, which does not tell what an "
            'absent key means: pass absent="zero" if zeros are left out, as with counts, or '
            'absent="missing" if values are unknown, as when sensors drop out'
        )
    return absence, doubtful_share is None and len(evidence) >= FEWEST_SAMPLES


def _likeliest(samples: Sequence[Values]) -> tuple[Absence, float | None]:
    """The likeliest meaning; and the share of keys carried, if that leaves it in doubt."""
    places: dict[Hashable, list[int]] = defaultdict(list)
    values: dict[Hashable, list[float]] = defaultdict(list)
    for place, sample in enumerate(samples):
        for name, value in sample.items():
            places[name].append(place)
            values[name] += [value] if value == value else []
    n = len(samples)
    has_gap = any(len(sample) < len(places) for sample in samples)
    is_one_text = all(sample == samples[0] for sample in samples)
    are_of_unit_length = all(abs(hypot(*x.values()) - 1) < 1e-6 for x in samples if x)
    if are_of_unit_length and (has_gap or is_one_text):
        return Absence("zero"), None  # TF-IDF

    def are_often_absent(names: Collection[Hashable]) -> bool:
        return sum(len(places[name]) for name in names) < _MOSTLY * n * len(names)

    whole = {name for name in values if values[name] and all(map(_is_count, values[name]))}
    flags = {name for name in whole if max(map(abs, values[name])) == 1}
    sizes = [abs(value) for name in whole - flags for value in values[name]]
    are_small = sum(size <= 2 for size in sizes) >= max(_SMALL_COUNTS * len(sizes), 3)
    if are_small and (are_often_absent(whole) or (is_one_text and len(whole) == len(values))):
        absence = Absence("missing", frozenset(whole), inf)
    else:
        changing = [name for name in flags if len(places[name]) < n]
        absence = Absence("missing", frozenset(flags), int(are_often_absent(changing)))

    others = [name for name in values if not absence.is_zero(name)]
    # Only the samples after a key's first count, so that a sensor which starts late is no gap.
    n_carried = sum(len(places[name]) - 1 for name in others)
    n_chances = sum(n - 1 - places[name][0] for name in others)
    share = n_carried / n_chances if n_chances else 0.5
    readings = [values[name] for name in others if values[name]]
    if share >= _MOSTLY or _stay_away_from_zero(readings):
        return absence, None
    if not others or share <= SPARSE:
        return Absence("zero"), None
    # Weights such as unnormalised TF-IDF are positive, and reach below 1.
    is_clear = share >= _HALF and not 0 < min(chain(*readings), default=0) < 1
    return absence if share >= _HALF else Absence("zero"), None if is_clear else share


def _stay_away_from_zero(series: list[list[float]]) -> bool:
    """Whether these keys' values are readings about a level, for which a zero would be absurd."""
    pooled = list(chain(*series))
    are_fractions = 2 * sum(0 < value < 1 for value in pooled) > len(pooled)
    if are_fractions and 10 * sum(len(values) == 1 for values in series) > len(pooled):
        return False  # new keys keep coming, as words do, and a word's weight hardly changes
    varying = [values for values in series if min(values) < max(values)]
    if len(varying) < 2 and len(set(pooled)) > 2:  # keys seldom come twice
        varying = [pooled]
    n_far = 0
    for values in varying:
        n = len(values)  # the spread of a few values is often too small, so they need more room
        n_far += n * (abs(np.mean(values)) > _FAR_FROM_ZERO * np.std(values, ddof=1) * n / (n - 1))
    # Some sensors of a plant do read about zero, so a third is enough.
    return 3 * n_far > sum(map(len, varying))


def _is_count(value: float) -> bool:
    """A feature hasher gives half of its counts a minus sign."""
    return abs(value) >= 1 and value == int(value)
