"""Checks on constructor options. Each returns the value as a plain Python object."""

import math
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

Choice = TypeVar("Choice")


def integer(name: str, value: Any, least: int = 1) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def number(name: str, value: Any, least: float = -math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    if float(value) < least:
        raise ValueError(f"{name} must be at least {least:g}, not {value}")
    return float(value)


def positive(name: str, value: Any) -> float:
    if number(name, value) <= 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(name: str, value: Any, allowed: tuple[Choice, ...]) -> Choice:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return allowed[allowed.index(value)]


def half_life(value: Any) -> float | None:
    return None if value is None else positive("half_life", value)


def ridge(value: Any) -> float | str:
    if isinstance(value, str):
        return choice("ridge", value, ("auto",))
    return number("ridge", value, least=0)


def dtype(value: Any) -> str:
    for name in ("float64", "float32"):
        if np.dtype(name) == value:
            return name
    raise ValueError(f"dtype must be 'float64' or 'float32', not {value!r}")
