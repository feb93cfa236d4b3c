"""What can be saved, and its translation to JSON plus arrays."""

import datetime
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np

_CLASSES: dict[str, type["State"]] = {}
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
# Values, labels mostly, that are saved as text: the type, then how to write and read it.
_TEXTS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, str, Fraction),
    "uuid": (UUID, str, UUID),
}


class State:
    """An object that is saved attribute by attribute, under its class name.

    Attributes may be None, numbers, text, arrays, other states, and lists, tuples, sets and
    dicts of these. A class with scratch space drops it in `__getstate__` and rebuilds it in
    `__setstate__`; files, pickles and copies all go through those two.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _CLASSES.setdefault(cls.__name__, cls)

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def is_declared(model_class: type) -> bool:
    """Whether a model's family declares its record. The others still dump their attributes."""
    return getattr(model_class, "_declared", False)


def write(model: State, path: Any) -> None:
    import json

    from streampca.core import storage

    arrays: dict[str, Any] = {}
    state = encode(model, arrays)
    header = {"format": "streampca", "format_version": 1, "model": type(model).__name__}
    header |= {"checksum": storage._checksum(state, arrays), "state": state}
    with storage.replacing(path) as file:
        np.savez(file, header=np.array(json.dumps(header)), **arrays)


def encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """`value` in JSON's types. Its arrays are put into `arrays` and referred to by name."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [encode(item, arrays) for item in value]
    if kind is dict:
        return {"dict": [[encode(k, arrays), encode(v, arrays)] for k, v in value.items()]}
    if kind in _COLLECTIONS.values():
        return {kind.__name__: encode(list(value), arrays)}
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        name = f"array_{len(arrays)}"
        arrays[name] = np.asarray(value)
        return {"array" if isinstance(value, np.ndarray) else "scalar": name}
    if isinstance(value, State):
        if _CLASSES[kind.__name__] is not kind:
            raise TypeError(f"cannot save {kind!r}: another class has its name; use pickle")
        fields = {name: encode(item, arrays) for name, item in value.__getstate__().items()}
        return {"object": [kind.__name__, fields]}
    for tag, (text_kind, write, _) in _TEXTS.items():
        if kind is text_kind:
            return {tag: write(value)}
    raise TypeError(
        f"cannot save {value!r:.60}: a model file holds data only, not a {kind.__name__}; "
        "use pickle for this model"
    )


def decode(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Undo `encode`."""
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "dict":
        return dict(decode(content, arrays))
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](decode(content, arrays))
    if tag in ("array", "scalar"):
        return arrays[content] if tag == "array" else arrays[content][()]
    if tag == "object":
        class_name, fields = content
        state = object.__new__(_CLASSES[class_name])
        state.__setstate__({name: decode(item, arrays) for name, item in fields.items()})
        return state
    return _TEXTS[tag][2](content)
