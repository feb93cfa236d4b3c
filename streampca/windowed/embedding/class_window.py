"""A window of the latest rows in which every class keeps a share."""

import numpy as np

from streampca.core.arrays import Floats, Ints, padded
from streampca.core.checks import read_only
from streampca.core.jit import kernel
from streampca.core.record import Fields, Record

# The columns of `_slots`: a row's class, its position in the stream, and its next classmate's slot.
_CODE, _NUMBER, _NEXT = range(3)
# The columns of `_classes`: how many rows a class holds, and the slots of its oldest and newest.
_COUNT, _OLDEST, _NEWEST = range(3)


class ClassWindow:
    """Holds `capacity` rows. A new one replaces the oldest whose class can spare it.

    A class keeps half of an equal share, so that rows sorted by class still show every class. Where
    all classes keep coming in fair numbers, or there are no labels, these are the latest rows.
    """

    def __init__(self, capacity: int, n_features: int) -> None:
        self._rows = np.zeros((capacity, n_features))
        self._slots = np.zeros((capacity, 3), np.int64)
        self._classes = np.zeros((1, 3), np.int64)  # by code + 1, since -1 is a row with no label
        self._n_added = 0

    def __len__(self) -> int:
        return min(self._n_added, len(self._rows))

    def append(self, rows: Floats, codes: Ints) -> None:
        if len(codes) != len(rows):
            raise ValueError(f"there are {len(rows)} rows but {len(codes)} labels")
        if (n_classes := codes.max(initial=0) + 2) > len(self._classes):
            self._classes = padded(self._classes, (n_classes, 3))
        _append(read_only(rows), codes, self._n_added, self._rows, self._slots, self._classes)
        self._n_added += len(rows)

    def ordered(self) -> tuple[Floats, Ints, Ints]:
        """Copies of the rows, their classes and their positions in the stream, oldest first."""
        order = self._slots[: len(self), _NUMBER].argsort(kind="stable")
        return self._rows[order], self._slots[order, _CODE], self._slots[order, _NUMBER]

    def counts(self, n_classes: int) -> Floats:
        """How many rows each class holds."""
        return padded(self._classes[1:, _COUNT], (n_classes,)).astype(float)

    def widen(self, n_features: int, past: float) -> None:
        self._rows = padded(self._rows, (len(self._rows), n_features), past)

    def record(self) -> Record:
        rows, codes, numbers = self.ordered()
        return {"rows": rows, "classes": codes, "positions": numbers, "n_added": self._n_added}

    def restore(self, saved: Fields, largest: float, n_classes: int) -> None:
        n_added = saved.integer("n_added")
        n, d = min(n_added, len(self._rows)), self._rows.shape[1]
        rows = saved.floats("rows", (n, d), -largest, largest, missing=True)
        self.append(rows, saved.integers("classes", (n,), -1, n_classes - 1))
        self._slots[:n, _NUMBER], self._n_added = restored_positions(saved, n, n_added), n_added


def restored_positions(saved: Fields, count: int, n_added: int) -> Ints:
    numbers = saved.integers("positions", (count,), 0, n_added - 1)
    saved.require((np.diff(numbers) > 0).all(), "positions", "must rise")
    return numbers


def places_in(numbers: Ints, earlier: Ints) -> Ints:
    """Where the rows that two windows share stood in the earlier. They lead the later one."""
    return np.searchsorted(earlier, numbers[numbers <= earlier.max(initial=-1)])


@kernel
def _append(
    new_rows: Floats, codes: Ints, n_added: int, rows: Floats, slots: Ints, classes: Ints
) -> None:
    for t in range(len(new_rows)):
        slot, c = n_added + t, codes[t] + 1
        classes[c, _COUNT] += 1
        if slot >= len(rows):
            giver = _class_to_trim(slots, classes, c)
            slot = classes[giver, _OLDEST]
            classes[giver, _OLDEST] = slots[slot, _NEXT]
            classes[giver, _COUNT] -= 1
        if classes[c, _COUNT] == 1:
            classes[c, _OLDEST] = slot
        else:
            slots[classes[c, _NEWEST], _NEXT] = slot
        classes[c, _NEWEST] = slot
        slots[slot, _CODE], slots[slot, _NUMBER] = codes[t], n_added + t
        for i in range(rows.shape[1]):
            rows[slot, i] = new_rows[t, i]


@kernel
def _class_to_trim(slots: Ints, classes: Ints, arriving: int) -> int:
    """Of the classes that hold more than they keep, the one with the oldest row.

    The counts include one row of class `arriving` that has no slot yet.
    """
    n_present = 0
    for c in range(len(classes)):
        n_present += classes[c, _COUNT] > 0
    kept = (len(slots) // n_present + 1) // 2
    giver, oldest = 0, np.iinfo(np.int64).max
    for c in range(len(classes)):
        if classes[c, _COUNT] > max(kept, int(c == arriving)):
            number = slots[classes[c, _OLDEST], _NUMBER]
            if number < oldest:
                giver, oldest = c, number
    return giver
