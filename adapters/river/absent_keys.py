"""Tell from a stream's first gaps whether a key that a sample lacks is zero or missing."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from copy import deepcopy
from math import hypot, inf, isclose
from typing import NamedTuple

import numpy as np

from streampca.adapters.river.inputs import Input
from streampca.adapters.river.rows import SPARSE, Features, Values
from streampca.core.record import Fields, Record

# If this share of the samples carry the keys, an absent one has dropped out. Between this share
# and SPARSE, the values decide.
_MOSTLY = 0.8
_HALF = 0.45  # with room for chance: river's own checks drop half of the keys
# The least share of ones and twos among counts, and three at least. Ages and the like have fewer.
_SMALL_COUNTS = 0.1
# A key stays away from zero if its mean is this many standard deviations from it.
_FAR_FROM_ZERO = 3
# How many samples a verdict takes: enough to know a share to about a tenth, and few enough to keep.
_FEWEST_SAMPLES, _MOST_SAMPLES = 20, 100


class Absence(NamedTuple):
    """What an absent key stands for.

    Attributes:
        usual: "zero" or "missing".
        counts: Keys that are zero whatever is usual, since they count something.
        largest_count: A key that comes later is one of those, if it is whole and no larger.
    """

    usual: str
    counts: frozenset[Hashable] = frozenset()
    largest_count: float = 0

    def record(self) -> Record:
        counts = sorted(self.counts, key=repr)
        return {"usual": self.usual, "counts": counts, "largest_count": self.largest_count}

    @classmethod
    def restored(cls, saved: Fields) -> "Absence":
        usual, counts = saved.choice("usual", ("zero", "missing")), saved.value("counts", list)
        return cls(usual, frozenset(counts), saved.choice("largest_count", (0, 1, inf)))

    def of_known(self, name: Hashable) -> str:
        return "zero" if name in self.counts else self.usual

    def of_new(self, name: Hashable, value: float, is_sample_whole: bool) -> tuple[str, str]:
        """What a new key stands for in the samples before it, and in later ones that lack it."""
        is_count = _is_count(value) and abs(value) <= self.largest_count
        later = "zero" if is_count else self.of_known(name)
        # A one-hot encoder that writes its zeros brings each new category as the integer 1.
        is_category = is_sample_whole and type(value) is int and value == 1
        return "zero" if is_category else later, later


class Trial(NamedTuple):
    """The samples from a stream's first gap on, kept until they tell what a gap means.

    A stream's very first samples are kept too, since a model chooses a sparse state by its first.

    Attributes:
        before: The adapter's record from before `inputs`, to go back to if the meaning changes.
        n_whole: How many samples came before the gap.
        samples: The last of those, and all since.
        inputs: The samples that were kept, with their labels and weights.
    """

    before: Record
    n_whole: int
    samples: list[Values]
    inputs: list[Input]

    def record(self) -> Record:
        return {
            "before": self.before,
            "n_whole": self.n_whole,
            "samples": self.samples,
            "inputs": [given.record() for given in self.inputs],
        }

    @classmethod
    def restored(cls, saved: Fields, features: Features) -> "Trial":
        return cls(
            deepcopy(saved.value("before", dict)),
            saved.integer("n_whole"),
            [features.checked(x) for x in saved.value("samples", list)],
            [Input.restored(part, features) for part in saved.parts("inputs")],
        )

    def without_last(self, n_rows: int) -> "Trial":
        return self._replace(inputs=self.inputs[: len(self.inputs) - n_rows])

    @property
    def has_gap(self) -> bool:
        return len(self.samples) > 1

    def still_without_gap(self, given: Input) -> "Trial | None":
        """The trial after an input with no gap; None once the stream is past its start."""
        n_whole = self.n_whole + len(given.samples(_FEWEST_SAMPLES))
        if n_whole >= _FEWEST_SAMPLES:
            return None
        inputs = self.inputs + given.split()
        return Trial(self.before, n_whole, inputs[-1].samples(1), inputs)

    def including(self, given: Input) -> "tuple[Absence, Trial | None]":
        """The likeliest meaning of an absent key; and the longer trial, unless that is final.

        Raises:
            ValueError: There is no verdict, and no more samples can be kept.
        """
        samples = self.samples + given.samples(_MOST_SAMPLES)
        first = min(max(len(self.samples) + 1, _FEWEST_SAMPLES), len(samples))
        for n in range(first, len(samples) + 1):
            absence, doubtful_share = _verdict(samples[:n], self.n_whole)
            if doubtful_share is None and n >= _FEWEST_SAMPLES:
                return absence, None
            if n >= _MOST_SAMPLES:
                raise ValueError(
                    f"samples carry {doubtful_share:.0%} of the known keys, which does not tell "
                    'what an absent key means: pass absent="zero" if zeros are left out, as with '
                    'counts, or absent="missing" if values are unknown, as when sensors drop out'
                )
        return absence, self._replace(samples=samples, inputs=self.inputs + given.split())


def _verdict(samples: Sequence[Values], n_whole: int) -> tuple[Absence, float | None]:
    """The likeliest meaning; and the share of keys carried, if that leaves it in doubt."""
    if all(isclose(hypot(*x.values()), 1, rel_tol=1e-6) for x in samples if x):
        return Absence("zero"), None  # TF-IDF
    keys = _Keys(samples, n_whole)
    counts, largest_count = _counts(keys)
    others = [name for name in keys.n_carried if name not in counts]
    share = keys.share_of_known(others)
    if _stay_away_from_zero([keys.values[name] for name in others if name in keys.values]):
        return Absence("missing", counts, largest_count), None
    if not others or share <= SPARSE:
        return Absence("zero"), None
    values = keys.all_values(others)
    # Weights such as unnormalised TF-IDF are positive, and reach below 1.
    are_readings = not 0 < min(values, default=0) < 1
    is_clear = share >= (_HALF if are_readings else _MOSTLY)
    usual = "missing" if share >= _HALF else "zero"
    return Absence(usual, counts, largest_count), None if is_clear else share


def _stay_away_from_zero(series: list[list[float]]) -> bool:
    """Whether these keys' values are readings about a level, for which a zero would be absurd."""
    pooled = [value for values in series for value in values]
    are_fractions = 2 * sum(0 < value < 1 for value in pooled) > len(pooled)
    if are_fractions and 10 * sum(len(values) == 1 for values in series) > len(pooled):
        return False  # new keys keep coming, as words do, and a word's weight hardly changes
    varying = [values for values in series if min(values) < max(values)]
    if len(varying) < 2 and len(set(pooled)) > 2:  # keys seldom come twice
        varying = [pooled]
    n_far = n_all = 0
    for values in varying:
        n = len(values)  # the spread of a few values is often too small, so they need more room
        n_far += n * (abs(np.mean(values)) > _FAR_FROM_ZERO * np.std(values, ddof=1) * n / (n - 1))
        n_all += n
    # Some sensors of a plant do read about zero, so a third is enough.
    return 3 * n_far > n_all


def _counts(keys: "_Keys") -> tuple[frozenset[Hashable], float]:
    """The keys that hold counts or one-hot flags, and how large such a value may be."""
    whole = {name for name, values in keys.values.items() if all(map(_is_count, values))}
    flags = {name for name in whole if max(map(abs, keys.values[name])) == 1}
    values = keys.all_values(whole - flags)
    is_small = sum(abs(value) <= 2 for value in values) >= max(_SMALL_COUNTS * len(values), 3)
    if is_small and keys.share(whole, with_past=not keys.has_late_key) < _MOSTLY:
        return frozenset(whole), inf
    changing = [name for name in flags if keys.n_carried[name] < keys.n_samples]
    if changing and keys.share(changing, with_past=False) < _MOSTLY:
        return frozenset(flags), 1
    return frozenset(), 0


def _is_count(value: float) -> bool:
    """A feature hasher gives half of its counts a minus sign."""
    return abs(value) >= 1 and value == int(value)


class _Keys:
    """How often each key came, from which sample on, and with which values."""

    def __init__(self, samples: Sequence[Values], n_whole: int) -> None:
        self.n_samples = len(samples)
        self.values: dict[Hashable, list[float]] = {}
        self.n_carried: dict[Hashable, int] = defaultdict(int)
        self._first: dict[Hashable, int] = {}
        for number, sample in enumerate(samples):
            for name, value in sample.items():
                self._first.setdefault(name, number)
                self.n_carried[name] += 1
                if value == value:
                    self.values.setdefault(name, []).append(value)
        self.has_late_key = any(self._first.values())
        self._n_earlier = max(n_whole - 1, 0)  # whole samples before the first of these

    def all_values(self, names: Collection[Hashable]) -> list[float]:
        return [value for name in names for value in self.values.get(name, ())]

    def share(self, names: Collection[Hashable], with_past: bool) -> float:
        """Of all the samples, counting the earlier whole ones if `with_past`."""
        past = self._n_earlier * len(names) * with_past
        carried = sum(self.n_carried[name] for name in names)
        return (past + carried) / (past + self.n_samples * len(names))

    def share_of_known(self, names: Collection[Hashable]) -> float:
        """Of the samples after each key's first, so that a sensor which starts late is no gap."""
        past = self._n_earlier * sum(not self._first[name] for name in names)
        carried = sum(self.n_carried[name] - 1 for name in names)
        chances = sum(self.n_samples - 1 - self._first[name] for name in names)
        return (past + carried) / (past + chances) if past + chances else 0.5
