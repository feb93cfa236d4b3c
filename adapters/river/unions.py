"""Keep two adapters in one union from writing to the same keys.

A union merges its members' dicts, so equal keys would silently lose outputs. It tells a member
nothing, except that it clones it on the way in. An adapter that is being cloned therefore looks up
the call stack for the unions that it is joining.
"""

import inspect
from collections.abc import Iterator
from itertools import chain, count
from typing import Any


def free_prefix(wanted: str, stem: str) -> str:
    """`wanted`, unless a union that is being joined has it: then `stem` with a number."""
    taken = {name for union in _unions_being_joined() for name in _prefixes(union)}
    candidates = chain([wanted], (f"{stem}{number}" for number in count(1)))
    return next(name for name in candidates if name not in taken)


def _unions_being_joined() -> Iterator[Any]:
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_qualname == "TransformerUnion._add_step":
            yield frame.f_locals["self"]
        frame = frame.f_back


def _prefixes(step: Any) -> Iterator[str]:
    if hasattr(step, "_key_prefix"):
        yield step._key_prefix
    parts = [*getattr(step, "steps", {}).values(), *getattr(step, "transformers", {}).values()]
    for part in parts:
        yield from _prefixes(part)
