"""A window of the latest rows in which every class keeps a share."""

import numpy as np

from streampca.core.arrays import Floats, Ints, padded
from streampca.core.jit import kernel
from streampca.core.record import Fields, Record


class ClassWindow:
    """Holds `capacity` rows. A new one replaces the oldest whose class can spare it.

    A class keeps half of an equal share, so that rows sorted by class still show every class. Where
    all classes keep coming in fair numbers, or there are no labels, these are the latest rows.

    Attributes:
        codes, numbers: Each row's class, or -1, and its position in the stream, oldest first.
    """

    def __init__(self, capacity: int, n_features: int) -> None:
        self._rows = np.zeros((capacity, n_features))
        self._slots: Ints = np.arange(capacity)  # those in use, oldest first, then the free ones
        self.codes: Ints = np.empty(0, np.int64)
        self.numbers: Ints = np.empty(0, np.int64)
        self._n_added = 0

    def append(self, rows: Floats, codes: Ints) -> None:
        codes = np.append(self.codes, codes)
        stays = _survivors(codes + 1, len(self._rows))
        old_stays, new_stays = stays[: len(self.codes)], stays[len(self.codes) :]
        used = self._slots[: len(old_stays)]
        used[:] = np.append(used[old_stays], used[~old_stays])
        self._rows[self._slots[old_stays.sum() : stays.sum()]] = rows.compress(new_stays, 0)
        self.codes = codes[stays]
        self.numbers = np.append(self.numbers, self._n_added + np.arange(len(rows)))[stays]
        self._n_added += len(rows)

    def ordered(self) -> Floats:
        """A copy of the rows, oldest first."""
        return self._rows[self._slots[: len(self.codes)]]

    def widen(self, n_features: int, past: float) -> None:
        self._rows = padded(self._rows, (len(self._rows), n_features), past)

    def record(self) -> Record:
        held = {"rows": self.ordered(), "classes": self.codes, "positions": self.numbers}
        return held | {"n_added": self._n_added}

    def restore(self, saved: Fields, largest: float, n_classes: int) -> None:
        self._n_added = saved.integer("n_added")
        n, d = min(self._n_added, len(self._rows)), self._rows.shape[1]
        self._rows[:n] = saved.floats("rows", (n, d), -largest, largest, missing=True)
        self.codes = saved.integers("classes", (n,), -1, n_classes - 1)
        self.numbers = restored_positions(saved, n, self._n_added)


def restored_positions(saved: Fields, count: int, n_added: int) -> Ints:
    numbers = saved.integers("positions", (count,), 0, n_added - 1)
    saved.require((np.diff(numbers) > 0).all(), "positions", "must rise")
    return numbers


def places_in(numbers: Ints, earlier: Ints) -> Ints:
    """Where the rows that two windows share stood in the earlier. They lead the later one."""
    return np.searchsorted(earlier, numbers[numbers <= earlier.max(initial=-1)])


@kernel
def _survivors(classes: Ints, capacity: int) -> np.ndarray:
    """Which rows are still held once rows of these classes, from 0 up, have arrived in turn."""
    stays = np.ones(len(classes), np.bool_)
    counts = np.zeros(classes.max() + 1 if len(classes) else 0, np.int64)
    oldest = np.zeros_like(counts)  # for each class, a row no later than its oldest
    for t in range(len(classes)):
        counts[classes[t]] += 1
        if t >= capacity:
            n_classes, leaving = 0, t
            for count in counts:
                n_classes += count > 0
            share = (capacity // n_classes + 1) // 2
            for c in range(len(counts)):
                if counts[c] > share:
                    while classes[oldest[c]] != c or not stays[oldest[c]]:
                        oldest[c] += 1
                    leaving = min(leaving, oldest[c])
            stays[leaving] = False
            counts[classes[leaving]] -= 1
    return stays
