"""How far from their mean the features of the samples learned can possibly be."""

from math import sqrt
from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.moments import Moments


class Bounds:
    """Samuelson's bound: none of n values is over sqrt(n) standard deviations from the mean."""

    def __init__(self) -> None:
        self.moments = Moments(0, half_life=None)
        self.least_weight = 1.0  # a lighter sample can lie farther out

    def learn(self, rows: Floats, weights: Any) -> None:
        """`weights` is None, or begins with those of the rows."""
        if weights is None:
            self.moments.update(rows)
            return
        for t, weight in enumerate(weights[: len(rows)]):
            if weight > 0:  # the row weighs 1 among earlier ones that are scaled down to match
                self.moments.fade(1 / weight)
                self.moments.update(rows[t : t + 1])
                self.moments.fade(weight)
                self.least_weight = min(self.least_weight, weight)

    def clipped(self, rows: Floats) -> Floats:
        moments = self.moments
        mean = moments.mean
        reach = np.sqrt(moments.variance) * sqrt(moments.weight / self.least_weight)
        reach[reach == 0] = np.inf
        return np.minimum(np.maximum(rows, mean - reach), mean + reach)
