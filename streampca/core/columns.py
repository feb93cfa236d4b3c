"""The names of a data frame's columns, and how they match the names that a model has learned."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from streampca.core.arrays import Ints


def names_of(rows: Any) -> list[str] | None:
    """The column names of a pandas, polars or Arrow table, or the index of a pandas Series.

    Labels that are all numbers or times are no names: they number the columns of a plain array,
    or the moments of a signal.
    """
    if isinstance(rows, np.ndarray | list | tuple):
        return None
    if hasattr(rows, "iloc"):
        labels = rows.axes[-1].tolist()
    else:
        labels = getattr(rows, "column_names", None) or getattr(rows, "columns", ())
    if any(isinstance(label, str | tuple) for label in labels):
        return list(map(str, labels))
    return None


def column_order(given: list[str], known: Sequence[str], width: int) -> Ints | None:
    """Where each of a model's `width` columns stands in `given`; None if they are in order.

    Only the first columns may be `known`. Those that are not take the new names as they come.
    """
    if given[: len(known)] == known and len(given) == width:
        return None
    for names in (given, known):
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"columns cannot be matched by name: {_listed(repeated)} repeated")
    places, learned = {name: place for place, name in enumerate(given)}, set(known)
    absent = [name for name in known if name not in places]
    new = [name for name in given if name not in learned]
    faults = [f"{_listed(absent)} missing"] if absent else []
    if len(known) + len(new) > width:
        faults.append(f"{_listed(new)} unknown")
    if faults:
        raise ValueError(f"columns are matched by name, and {'; '.join(faults)}")
    return np.array([places[name] for name in (*known, *new)])


def _listed(names: list[str], most: int = 5) -> str:
    shown = ", ".join(f"{name!r:.60}" for name in names[:most])
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return f"{shown}{more} {'is' if len(names) == 1 else 'are'}"
