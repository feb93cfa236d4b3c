"""One call's worth of checked input: a sample or a table, with its labels and weights."""

from collections.abc import Collection, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from streampca.adapters.river.frames import Table
from streampca.adapters.river.rows import Features, Values
from streampca.core import options
from streampca.core.labels import checked_labels, plain_label
from streampca.core.record import Fields, Record
from streampca.scatter.weights import checked_row_weights

PLAIN_LABELS = frozenset({int, str, bool, float})


class Input(NamedTuple):
    """What one call gives to learn.

    Attributes:
        rows: A sample or a table.
        labels: Empty, or one item: the sample's label, or the table's series of them.
        weights: None, or the sample's weight, or an array of the table's.
    """

    rows: Values | Table
    labels: tuple[Any, ...]
    weights: Any

    @classmethod
    def of_table(cls, table: Table, labels: tuple[Any, ...], weights: Any) -> "Input":
        if labels and isinstance(labels[0], list):
            labels = ([checked_label(y, row) for row, y in enumerate(labels[0])],)
        labels = tuple(checked_labels(y, len(table)) for y in labels)
        if not hasattr(weights, "__len__"):
            weight = checked_weight(weights)
            return cls(table, labels, None if weight is None else np.full(len(table), weight))
        return cls(table, labels, checked_row_weights(weights, len(table)))

    def record(self) -> Record:
        """Of a single sample."""
        return {"sample": self.rows, "labels": list(self.labels), "weight": self.weights}

    @classmethod
    def restored(cls, saved: Fields, features: Features) -> "Input":
        sample, labels = features.checked(saved.value("sample", dict)), saved.value("labels", list)
        return cls(sample, tuple(labels), checked_weight(saved.value("weight")))

    @property
    def n_rows(self) -> int:
        return len(self.rows) if isinstance(self.rows, Table) else 1

    @property
    def names(self) -> Collection[Hashable]:
        return self.rows.names if isinstance(self.rows, Table) else self.rows

    def is_gap_in(self, known: Collection[Hashable]) -> bool:
        """Whether it lacks a known feature, or has one that earlier samples lacked."""
        return len(self.names) != len(known) or not all(name in known for name in self.names)

    def is_sparse_table(self) -> bool:
        return isinstance(self.rows, Table) and self.rows.is_encoded()

    def values(self) -> Values:
        """A value of each feature: a table's largest."""
        return self.rows.greatest() if isinstance(self.rows, Table) else self.rows

    def samples(self, most: int) -> list[Values]:
        """Copies of the first samples."""
        return self.rows.samples(slice(most)) if isinstance(self.rows, Table) else [{**self.rows}]

    def last_sample(self) -> Values:
        return self.rows.samples(slice(-1, None))[0] if isinstance(self.rows, Table) else self.rows

    def each_label(self) -> Iterable[Any]:
        return self.labels[0] if self.labels and isinstance(self.rows, Table) else self.labels

    def split(self) -> "list[Input]":
        """An input for each sample, which holds nothing of the caller's."""
        if not isinstance(self.rows, Table):
            return [self._replace(rows={**self.rows})]
        n_rows = len(self.rows)
        labels = zip(*self.labels, strict=True) if self.labels else [()] * n_rows
        weights = [None] * n_rows if self.weights is None else self.weights.tolist()
        return list(map(Input, self.samples(n_rows), labels, weights))


def checked_label(y: Any, row: int = 0) -> Any:
    """A sample's label as a plain value."""
    if type(y) in PLAIN_LABELS:
        return y
    if isinstance(y, list):
        raise TypeError(f"row {row}: the label {y!r:.40} is a list, but a sample has one class")
    return plain_label(y)


def checked_weight(w: Any) -> float | None:
    """A sample's weight, or None for the usual one."""
    if w is None or (type(w) is float and w == 1) or options.number("w", w, least=0) == 1:
        return None
    return float(checked_row_weights([w], 1)[0])
