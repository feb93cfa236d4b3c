"""Refuse a union in which two adapters would write the same key.

A union merges its members' dicts, so equal keys would silently lose outputs. `a + b` is checked at
once. A union of pipelines or groupers is built without a word to the adapters in them, but it
always holds copies. So before its first output a copy looks for itself among the live unions.
Nothing here changes a key.
"""

import gc
from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import Any
from weakref import WeakSet

from river.compose import FuncTransformer, Grouper, Pipeline, TransformerProduct, TransformerUnion

# The live unions that lose a key. Finding them takes some 20 ms, so they are kept until the next
# clone: a grouper copies its adapter for every group.
_faulty: WeakSet[TransformerUnion] | None = None


def check(union: TransformerUnion) -> TransformerUnion:
    """`union`, unless two of its members write the same key."""
    if shared := _shared_keys(union):
        raise ValueError(
            f"two members of the union {union} both write the key {shared[0]!r}, so one would be "
            "lost: give each adapter its own prefix=, as in PCA(2, prefix='a')"
        )
    return union


def check_those_around(adapter: object) -> None:
    """Check each union that holds `adapter`, at any depth."""
    global _faulty
    if (faulty := _faulty) is None:
        live = (obj for obj in gc.get_referrers(TransformerUnion) if type(obj) is TransformerUnion)
        faulty = _faulty = WeakSet(union for union in live if _shared_keys(union))
    for union in list(faulty):
        if any(step is adapter for step in _steps_within(union)):
            check(union)


def expect_new_union() -> None:
    """Call it for every clone, since a union clones what joins it."""
    global _faulty
    _faulty = None


def _shared_keys(union: TransformerUnion) -> list[str]:
    counts = Counter(key for member in _parts(union) for key in _written(member, []))
    return [key for key, count in counts.items() if count > 1]


def _written(step: Any, given: list[str]) -> list[str]:
    """Those of a step's output keys that come from an adapter, if it is `given` such keys."""
    if hasattr(step, "_output_keys"):
        return list(step._output_keys())
    if isinstance(step, Pipeline):
        for part in _parts(step):
            given = _written(part, given)
        return given
    if isinstance(step, Grouper):
        return _written(step.transformer, given)
    if isinstance(step, TransformerUnion):
        each = [_written(part, given) for part in _parts(step)]
        if isinstance(step, TransformerProduct):
            return ["*".join(map(str, keys)) for keys in product(*each)]
        return list(dict.fromkeys(key for keys in each for key in keys))
    # A scaler passes keys on and a prefixer renames them. Users' code is not run to find out.
    if given and type(step).__module__.startswith("river.") and type(step) is not FuncTransformer:
        try:
            return list(step.clone().transform_one(dict.fromkeys(given, 0.0)))
        except Exception:  # it needs other keys, or to have learned
            pass
    return []


def _steps_within(step: Any) -> Iterator[Any]:
    yield step
    for part in _parts(step):
        yield from _steps_within(part)


def _parts(step: Any) -> list[Any]:
    if isinstance(step, Pipeline):
        return list(step.steps.values())
    if isinstance(step, TransformerUnion | Grouper):
        return list(getattr(step, "transformers", {}).values())  # it may be half built
    return []
