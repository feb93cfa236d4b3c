"""Plain values and arrays, translated to JSON plus named arrays and back."""

import datetime
import json
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np

_LARGE_BYTES = 2**14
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


def encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """`value` in JSON's types. Its arrays are put into `arrays` and referred to by name."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [encode(item, arrays) for item in value]
    if kind is dict and all(type(key) is str for key in value):
        return {"record": {key: encode(item, arrays) for key, item in value.items()}}
    if kind is dict:
        return {"dict": [[encode(k, arrays), encode(v, arrays)] for k, v in value.items()]}
    if kind in _COLLECTIONS.values():
        return {kind.__name__: encode(list(value), arrays)}
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        name = f"array_{len(arrays)}"
        arrays[name] = np.asarray(value)
        return {"array" if isinstance(value, np.ndarray) else "scalar": name}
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
    if tag == "record":
        return {key: decode(item, arrays) for key, item in content.items()}
    if tag == "dict":
        return dict(decode(content, arrays))
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](decode(content, arrays))
    if tag in ("array", "scalar"):
        return arrays[content] if tag == "array" else arrays[content][()]
    return _TEXTS[tag][2](content)


def packed(record: Any) -> dict[str, Any]:
    """A record with its small arrays in one. A file pays for each, and a monitor has dozens.

    Large ones stay as they are, since a copy of them all would double a fleet's memory.
    """
    arrays: dict[str, np.ndarray] = {}
    state = encode(record, arrays)
    small = {name: array for name, array in arrays.items() if array.nbytes < _LARGE_BYTES}
    layout = {name: [array.dtype.str, *array.shape] for name, array in small.items()}
    return {
        "fields": np.frombuffer(
            json.dumps([state, layout], separators=(",", ":")).encode(), np.uint8
        ),
        "small": np.frombuffer(b"".join(array.tobytes() for array in small.values()), np.uint8),
        "large": {name: array for name, array in arrays.items() if name not in small},
    }


def unpacked(pack: Mapping[str, Any]) -> Any:
    """Undo `packed`."""
    state, layout = json.loads(pack["fields"].tobytes())
    start, arrays = 0, dict(pack["large"])
    for name, (kind, *shape) in layout.items():
        arrays[name] = np.frombuffer(pack["small"], kind, math.prod(shape), start).reshape(shape)
        start += arrays[name].nbytes
    return decode(state, arrays)
