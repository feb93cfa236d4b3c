"""Hold features within the farthest that any sample learned so far can be from their mean."""

from itertools import islice
from typing import Any

import numpy as np

from streampca.core.arrays import TINY, Floats, padded
from streampca.core.checks import Batch
from streampca.core.jit import LazyRowKernel
from streampca.core.record import Fields, Record

_WEIGHT, _MEAN, _VARIANCE = range(3)
_N_ROWS, _TOTAL_WEIGHT, _LEAST_WEIGHT = range(3)


class Bounds:
    """Samuelson's bound: none of n values is over sqrt(n) standard deviations from the mean.

    With weights, n is their sum over the least of them, since a lighter sample can lie farther out.
    """

    def __init__(self) -> None:
        self._moments: Floats = np.zeros((3, 0))
        self._totals, self._row = np.array([0.0, 0.0, 1.0]), np.empty(0)

    @property
    def n_rows(self) -> int:
        return int(self._totals[_N_ROWS])

    def learn(self, row: Floats, weight: Any) -> None:
        _learn.call(row, 1.0 if weight is None else float(weight), self._moments, self._totals)

    def learn_many(self, rows: Any, weights: Any, n_rows: int) -> None:
        each = (row for _, block in Batch(rows).blocks() for row in block.copy())
        for t, row in enumerate(islice(each, n_rows)):
            self.learn(row, None if weights is None else weights[t])

    def clipped(self, row: Floats) -> Floats:
        """In an array that the next call overwrites."""
        _clip.call(row, self._moments, self._totals, self._row)
        return self._row

    def widen(self, n_features: int, past: str) -> None:
        width = self._moments.shape[1]
        self._moments, self._row = padded(self._moments, (3, n_features)), np.empty(n_features)
        self._moments[_WEIGHT, width:] = self._totals[_TOTAL_WEIGHT] * (past == "zero")

    def record(self) -> Record:
        _, weight, least_weight = self._totals.tolist()
        return {"weight": weight, "least_weight": least_weight, "moments": self._moments}

    def restore(self, saved: Fields, n_rows: int, n_features: int) -> None:
        self._totals[:] = n_rows, saved.number("weight", 0), saved.number("least_weight", TINY, 1)
        self._moments, self._row = saved.floats("moments", (3, n_features)), np.empty(n_features)


@LazyRowKernel
def _learn(x: Floats, weight: float, moments: Floats, totals: Floats) -> None:
    """Welford's update: mean += a z and variance = (1 - a)(variance + a z^2), with z = x - mean."""
    totals[_N_ROWS] += 1
    if weight == 0:
        return
    totals[_TOTAL_WEIGHT] += weight
    totals[_LEAST_WEIGHT] = min(totals[_LEAST_WEIGHT], weight)
    for i in range(len(x)):
        if x[i] == x[i]:
            moments[_WEIGHT, i] += weight
            a, z = weight / moments[_WEIGHT, i], x[i] - moments[_MEAN, i]
            moments[_MEAN, i] += a * z
            moments[_VARIANCE, i] = (1 - a) * (moments[_VARIANCE, i] + a * z * z)


@LazyRowKernel
def _clip(x: Floats, moments: Floats, totals: Floats, row: Floats) -> None:
    """Copy x to `row`, within the bounds. A feature that has never varied has none."""
    n = totals[_TOTAL_WEIGHT] / totals[_LEAST_WEIGHT]
    for i in range(len(x)):
        z, squared_reach = x[i] - moments[_MEAN, i], moments[_VARIANCE, i] * n
        row[i] = x[i]
        if z * z > squared_reach > 0:
            row[i] = moments[_MEAN, i] + np.copysign(np.sqrt(squared_reach), z)
