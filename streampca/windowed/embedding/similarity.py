"""The kernel functions of the kernel form."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.checks import read_only
from streampca.windowed.embedding.pairwise import CEILING, inner_products, squared_distances

KERNELS = ("rbf", "poly", "polynomial", "linear")
_BANDWIDTH_ROWS = 200


@dataclass(eq=False)
class Similarity:
    """A kernel in two steps: a raw value for each pair, which can be kept, and a cheap finish.

    For the RBF kernel the raw value is the squared distance, so the bandwidth is free to follow
    the data.
    """

    kind: str | Callable[..., Any]
    gamma: float | None
    degree: int
    coef0: float

    def raw(self, queries: Floats, rows: Floats) -> Floats:
        if self.kind == "rbf":
            return squared_distances(queries, rows)
        if callable(self.kind):
            values = _call(self.kind, read_only(queries), read_only(rows))
        else:
            gamma = self.gamma or 1 / rows.shape[1]
            values = (gamma * inner_products(queries, rows) + self.coef0) ** self.degree
        return np.clip(values, -CEILING, CEILING)

    def finish(self, raw: Floats) -> Floats:
        if self.kind != "rbf" or self.gamma is None:
            return raw
        exponents = raw * -self.gamma
        return np.exp(exponents, out=exponents)

    def tuned(self, table: Floats) -> "Similarity":
        """With an RBF's open gamma set to 1 / the median squared distance of distinct rows."""
        if self.kind != "rbf" or self.gamma is not None:
            return self
        sample = table[:: max(1, len(table) // _BANDWIDTH_ROWS)]
        distinct = sample[sample > 1 / CEILING]
        return replace(self, gamma=1 / float(np.median(distinct)) if len(distinct) else 1.0)


def _call(function: Callable[..., Any], queries: Floats, rows: Floats) -> Floats:
    """A user's kernel, which takes either two blocks of rows or two single rows."""
    if _takes_blocks(function, rows[0]):
        values = np.asarray(function(queries, rows), dtype=float)
    else:
        values = np.array([[function(a, b) for b in rows] for a in queries], dtype=float)
    if values.shape != (len(queries), len(rows)) or np.isnan(values).any():
        raise ValueError(
            "kernel(A, B) must give a number, not NaN, for each pair of a row of A and a row of B"
        )
    return np.ascontiguousarray(values)


def _takes_blocks(function: Callable[..., Any], row: Floats) -> bool:
    with suppress(ValueError, TypeError, IndexError):
        return np.shape(function(np.tile(row, (2, 1)), np.tile(row, (3, 1)))) == (2, 3)
    return False
