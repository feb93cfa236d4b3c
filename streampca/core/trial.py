"""Try a model out before trusting a record whose numbers may overflow.

Each field of a record is checked alone, but numbers that are each allowed can overflow together.
A trial costs a solve, so a record of ordinary numbers is spared it.
"""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from streampca.core.record import Record

Model = TypeVar("Model")
_HUGE = 1e30  # a product of ten smaller numbers is still finite


def restored(from_record: Callable[[Record], Model], record: Record) -> Model:
    """The model in a file's record. Raises `ValueError` or `TypeError` unless it works."""
    if record.get("n_features") and _is_huge(record.get("state")):
        copy: Any = from_record(record)
        try:
            with warnings.catch_warnings(action="ignore"):
                _try_out(copy)
        except (ArithmeticError, np.linalg.LinAlgError) as error:
            raise ValueError(f"its numbers overflow ({error})") from error
        from_record(copy.to_record())
    return from_record(record)


def _is_huge(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_is_huge, value.values() if isinstance(value, dict) else value))
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return bool((((value > _HUGE) | (value < -_HUGE)) & np.isfinite(value)).any())
    return isinstance(value, float) and abs(value) > _HUGE


def _try_out(model: Any) -> None:
    row = np.ones(model.n_features_in_)
    gappy = np.append(row[1:], np.nan)
    read = getattr(model, "transform_one", None) or model.score_one
    outputs = [read(row), read(gappy)]
    for x in (row, gappy):
        model.learn_one(x, *getattr(model, "classes_", [])[:1])
    model.refresh()
    if not np.isfinite([*outputs, read(row), read(gappy)]).all():
        raise FloatingPointError("an output is not finite")
