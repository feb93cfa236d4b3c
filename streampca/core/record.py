"""What a model saves: a record of named fields, and the checks that read one back."""

import math
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from streampca.core.arrays import Floats, Ints

Record = dict[str, Any]
Choice = TypeVar("Choice")
# The length of an axis: exactly this, one of these, or any.
Extent = int | range | None

_LARGEST_COUNT = 2**62  # leaves a kernel room to add two


class Fields:
    """Hands out a record's fields once each, and only if they have the type, shape and range asked.

    Kernels trust their arrays, so all that comes from a file passes through here.
    """

    def __init__(self, record: Any, path: str = "") -> None:
        if not isinstance(record, dict):
            raise ValueError(f"{path.rstrip('.') or 'its state'} must be a record")
        self._unread: Record = dict(record)
        self._path = path
        self._parts: list[Fields] = []

    def __contains__(self, name: str) -> bool:
        return name in self._unread

    def value(self, name: str, kind: type = object) -> Any:
        """A field of the user's own, such as a label."""
        if name not in self._unread:
            raise ValueError(f"{self._path}{name} is missing")
        value = self._unread.pop(name)
        self.require(isinstance(value, kind), name, f"must be a {kind.__name__}")
        return value

    def has(self, name: str) -> bool:
        """Whether an optional field is set. One that is None counts as read."""
        if self._unread.get(name, True) is None:
            del self._unread[name]
            return False
        return True

    def require(self, is_met: Any, name: str, rule: str) -> None:
        """Refuse the record unless a rule about field `name` is met."""
        if not is_met:
            raise ValueError(f"{self._path}{name} {rule}")

    def flag(self, name: str) -> bool:
        value = self.value(name)
        self.require(isinstance(value, bool | np.bool_), name, "must be true or false")
        return bool(value)

    def choice(self, name: str, allowed: Iterable[Choice]) -> Choice:
        value, allowed = self.value(name), tuple(allowed)
        self.require(value in allowed, name, f"must be one of {allowed}")
        return allowed[allowed.index(value)]

    def integer(self, name: str, least: int = 0, most: int = _LARGEST_COUNT) -> int:
        value = self.value(name)
        is_whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
        self.require(is_whole, name, "must be a whole number")
        self.require(least <= value <= most, name, f"must be from {least} to {most}")
        return int(value)

    def number(self, name: str, least: float = -math.inf, most: float = math.inf) -> float:
        """A finite number."""
        value = self.value(name)
        self.require(isinstance(value, int | float | np.floating), name, "must be a number")
        self.require(math.isfinite(value), name, "must be finite")
        self.require(least <= value <= most, name, f"must be from {least:g} to {most:g}")
        return float(value)

    def numbers(self, name: str, count: Extent = None, *, missing: bool = False) -> list[float]:
        """A short list of finite numbers, or also of NaN if `missing` is allowed."""
        values = self._list(name, float, count)
        is_met = all(math.isfinite(x) or (missing and math.isnan(x)) for x in values)
        self.require(is_met, name, "must be finite")
        return values

    def texts(self, name: str, count: Extent = None) -> list[str]:
        return self._list(name, str, count)

    def floats(
        self,
        name: str,
        shape: tuple[Extent, ...],
        least: float = -math.inf,
        most: float = math.inf,
        *,
        dtype: Any = "float64",
        missing: bool = False,
        infinite: bool = False,
    ) -> Floats:
        """Finite numbers, unless NaN (`missing`) or infinity is allowed."""
        array = self._array(name, shape, dtype)
        self.require(missing or not np.isnan(array).any(), name, "must not hold NaN")
        self.require(infinite or not np.isinf(array).any(), name, "must be finite")
        return self._within(name, array, least, most)

    def integers(
        self, name: str, shape: tuple[Extent, ...], least: int = 0, most: int = _LARGEST_COUNT
    ) -> Ints:
        return self._within(name, self._array(name, shape, "int64"), least, most)

    def flags(self, name: str, shape: tuple[Extent, ...]) -> NDArray[np.bool_]:
        return self._array(name, shape, "bool").view(np.uint8) != 0

    def part(self, name: str) -> "Fields":
        """A record inside this one."""
        self._parts.append(Fields(self.value(name), f"{self._path}{name}."))
        return self._parts[-1]

    def parts(self, name: str, count: Extent = None) -> list["Fields"]:
        """A list of records."""
        records = self._list(name, dict, count)
        parts = [Fields(each, f"{self._path}{name}[{i}].") for i, each in enumerate(records)]
        self._parts += parts
        return parts

    def names(self) -> list[str]:
        """The fields not read yet, for a record whose keys are the user's own."""
        self.require(all(type(name) is str for name in self._unread), "*", "must be named by text")
        return list(self._unread)

    def close(self) -> None:
        """Refuse a field that nobody read, since the model would not be whole without it."""
        for name in self._unread:
            raise ValueError(f"{self._path}{name} is not a known field")
        for part in self._parts:
            part.close()

    def _list(self, name: str, kind: type, count: Extent) -> list[Any]:
        items = self.value(name, list)
        self.require(_fits(len(items), count), name, f"must have a length of {count}")
        self.require(all(isinstance(x, kind) for x in items), name, f"must hold {kind.__name__}s")
        return list(items)

    def _array(self, name: str, shape: tuple[Extent, ...], dtype: Any) -> NDArray[Any]:
        """A copy in C order and this machine's byte order."""
        array = self.value(name, np.ndarray)
        self.require(np.can_cast(array.dtype, dtype, "equiv"), name, f"must hold {dtype}")
        is_shaped = array.ndim == len(shape) and all(map(_fits, array.shape, shape))
        self.require(is_shaped, name, f"has shape {array.shape}, where {shape} is expected")
        return np.array(array, dtype, order="C")

    def _within(self, name: str, array: NDArray[Any], least: float, most: float) -> NDArray[Any]:
        is_outside = (array < np.asarray(least)) | (array > np.asarray(most))
        self.require(not is_outside.any(), name, f"must be from {least:g} to {most:g}")
        return array


def _fits(length: int, extent: Extent) -> bool:
    return length in extent if isinstance(extent, range) else extent in (None, length)
