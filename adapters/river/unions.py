"""Refuse a union in which two adapters would write the same key.

A union merges its members' dicts, so equal keys would silently lose outputs. It never tells a
member that it has joined, and a pipeline or grouper may stand between them. So the check is added
to the two public methods through which a union gains members. It sees only our adapters' keys.
"""

from collections import Counter
from collections.abc import Iterable
from functools import wraps
from itertools import product
from typing import Any

from river.compose import FuncTransformer, Grouper, Pipeline, TransformerProduct, TransformerUnion


def check_every_union() -> None:
    """From now on, building a union that would lose an adapter's output raises `ValueError`."""
    build, add = TransformerUnion.__init__, TransformerUnion.__add__

    @wraps(build)
    def checked_build(union: TransformerUnion, *transformers: Any) -> None:
        if not isinstance(union, TransformerProduct):
            _check(transformers)
        build(union, *transformers)

    @wraps(add)
    def checked_add(union: TransformerUnion, other: Any) -> TransformerUnion:
        _check([union, other])
        return add(union, other)

    TransformerUnion.__init__ = checked_build  # type: ignore[method-assign, assignment]
    TransformerUnion.__add__ = checked_add  # type: ignore[method-assign]


def _check(members: Iterable[Any]) -> None:
    steps = (member[1] if isinstance(member, tuple) else member for member in members)
    counts = Counter(key for step in steps for key in _written(step, []))
    if shared := [key for key, count in counts.items() if count > 1]:
        raise ValueError(
            f"two members of this union both write the key {shared[0]!r}, so one would be lost: "
            "give each adapter its own prefix=, as in PCA(2, prefix='a')"
        )


def _written(step: Any, given: list[str]) -> list[str]:
    """Those of a step's output keys that come from an adapter, if it is `given` such keys."""
    if hasattr(step, "_output_keys"):
        return list(step._output_keys(step._first_width(1)))
    if isinstance(step, Pipeline):
        for part in step.steps.values():
            given = _written(part, given)
        return given
    if isinstance(step, Grouper):
        return _written(step.transformer, given)
    if isinstance(step, TransformerUnion):
        each = [_written(part, given) for part in step.transformers.values()]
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
