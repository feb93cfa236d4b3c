"""The latest rows of a stream, in a ring."""

from typing import Any

import numpy as np

from streampca.core.arrays import Ints, padded
from streampca.core.record import Fields, Record


class Window:
    """Holds the last `capacity` items, each an array of `shape`. Item n lives in slot n % capacity.

    Attributes:
        slots: The ring itself.
        n_added: How many items have ever been added.
    """

    def __init__(self, capacity: int, shape: tuple[int, ...] = (), dtype: Any = "float64") -> None:
        self.slots = np.zeros((capacity, *shape), dtype)
        self.n_added = 0

    def __len__(self) -> int:
        return min(self.n_added, len(self.slots))

    def append(self, items: np.ndarray) -> None:
        capacity = len(self.slots)
        self.n_added += len(items)
        items = items[-capacity:]
        start = (self.n_added - len(items)) % capacity
        n_before_end = min(len(items), capacity - start)
        self.slots[start : start + n_before_end] = items[:n_before_end]
        self.slots[: len(items) - n_before_end] = items[n_before_end:]

    def numbers(self) -> Ints:
        """The positions in the stream of the items held, oldest first."""
        return np.arange(self.n_added - len(self), self.n_added)

    def ordered(self) -> np.ndarray:
        """A copy of the items held, oldest first."""
        return self.slots[self.numbers() % len(self.slots)]

    def record(self) -> Record:
        return {"items": self.ordered(), "n_added": self.n_added}

    def restore(self, saved: Fields, least: float, most: float) -> None:
        """Take back float64 items, which lie from `least` to `most` or are NaN."""
        n_added = saved.integer("n_added")
        shape = (min(n_added, len(self.slots)), *self.slots.shape[1:])
        items = saved.floats("items", shape, least, most, missing=True)
        self.n_added = n_added - len(items)
        self.append(items)

    def widen(self, n_features: int, past: float) -> None:
        self.slots = padded(self.slots, (len(self.slots), n_features), past)
