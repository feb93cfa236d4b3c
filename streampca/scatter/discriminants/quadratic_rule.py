"""The classifier for classes whose covariances are blended with the pooled one."""

import numpy as np

from streampca.core.arrays import TINY, Floats, Ints, padded
from streampca.core.jit import borrowed, kernel
from streampca.core.linalg import add_scaled, dot, multiply_transposed
from streampca.core.record import Fields, Record
from streampca.core.solvers import cholesky
from streampca.scatter.discriminants.class_covariances import (
    COVERAGE,
    IS_CHANGED,
    LAST_WEIGHT,
    MEAN,
    N_ROWS,
    ROWS,
    WEIGHT,
    ClassCovariances,
)
from streampca.scatter.discriminants.class_rule import normalise_scores
from streampca.scatter.horizons.moments import LEAST_WEIGHT, standardised

# A class with this much weight gets half of the blend that a large one does.
_HALF_TRUSTED = 5.0
# Classes follow Student's t with so many degrees of freedom. A Gaussian's tails are too thin.
_DEGREES = 10.0
_BLOCK_ROWS = 64
_SMALL_PRODUCT = 400  # multiplications
# The columns of `_terms`, and the first of a class's offsets P m.
_OWN_SHARE, _LOG_DETERMINANT, _MEAN_DISTANCE, _OFFSETS = range(4)


class QuadraticRules:
    """Class c has the covariance (1 - b) A + b U'U, where A is the pooled one with its ridge.

    With k = b / (1 - b), L L' = I + k U A^-1 U' and P = sqrt(k) L^-1 U A^-1, Woodbury's formula
    gives the squared distance of z from the class mean m as

        D = ((z - m) A^-1 (z - m)' - |P (z - m)'|^2) / (1 - b)

    There is a rule for each of H horizons. A class is fitted again whenever it has changed. A new A
    costs a fit of every class, so it is taken only every so many rows.

    Attributes:
        units: (H, 2, d), each feature's mean and 1 / its scale.
        precisions: (H, d, d), A^-1 in those units.
        taken_at: (H,), how many rows had been learned when A was taken; or -1.
    """

    def __init__(self, n_horizons: int, n_features: int) -> None:
        self.units = np.zeros((n_horizons, 2, n_features))
        self.precisions = np.zeros((n_horizons, n_features, n_features))
        self.taken_at = np.full(n_horizons, -1)
        self._fits, self._terms = np.empty((0, 0, 0, 0)), np.empty((0, 0, 0))

    def arrays(self, classes: ClassCovariances) -> tuple[Floats, ...]:
        """What `judge` takes after its options."""
        if self._fits.shape[1] != classes.tables.shape[1]:
            n, room, height, width = classes.tables.shape
            classes.totals[:, self._fits.shape[1] :, IS_CHANGED] = 1
            self._terms = padded(self._terms, (n, room, _OFFSETS + height - ROWS))
            self._fits = padded(self._fits, (n, room, 1 + height - ROWS, width))
        return classes.tables, classes.totals, self.units, self.precisions, self._fits, self._terms

    def record(self, h: int) -> Record | None:
        if self.taken_at[h] < 0:
            return None
        mean, inverse_scale = self.units[h]
        fields = {"mean": mean, "inverse_scale": inverse_scale, "precision": self.precisions[h]}
        return fields | {"n_rows": int(self.taken_at[h])}

    def restore(self, h: int, saved: Fields) -> None:
        d = self.units.shape[2]
        self.units[h] = saved.floats("mean", (d,)), saved.floats("inverse_scale", (d,), 0)
        self.precisions[h] = saved.floats("precision", (d, d))
        self.taken_at[h] = saved.integer("n_rows")


@kernel
def judge(
    h: int,
    rows: Floats,
    answers: Floats,
    order: Ints,
    blend: float,
    tables: Floats,
    totals: Floats,
    units: Floats,
    precisions: Floats,
    fits: Floats,
    terms: Floats,
) -> None:
    """Put horizon h's probabilities for complete rows in `answers[:, h]`, in this class order."""
    rows, answers, tables, totals = borrowed((rows, answers, tables, totals))
    units, precisions, fits, terms = borrowed((units, precisions, fits, terms))
    arrays = totals[h], units[h], precisions[h], fits[h], terms[h]
    _fit(tables[h], blend, *arrays)
    for start in range(0, len(rows), _BLOCK_ROWS):
        part = slice(start, start + _BLOCK_ROWS)
        _score(rows[part], answers[part, h], order, LEAST_WEIGHT if h else TINY, *arrays)


@kernel
def _product(left: Floats, right: Floats, product: Floats) -> None:
    """product = left right'. A call to BLAS does not pay for the smallest."""
    if left.size * len(right) > _SMALL_PRODUCT:
        np.dot(left, right.T, product)
    else:
        multiply_transposed(left, right, product)


@kernel
def _fit(
    tables: Floats,
    blend: float,
    totals: Floats,
    units: Floats,
    precision: Floats,
    fits: Floats,
    terms: Floats,
) -> None:
    """For each class that has changed, put m A^-1 and then P in its `fits`, and its `terms`."""
    d = len(precision)
    for c in range(len(totals)):
        if not totals[c, IS_CHANGED]:
            continue
        table, fit, r = tables[c], fits[c], fits.shape[1] - 1
        share = blend * totals[c, LAST_WEIGHT] / (totals[c, LAST_WEIGHT] + _HALF_TRUSTED)
        share = min(share, 1 - 1e-9)
        root, own, n = np.sqrt(share / (1 - share)), np.zeros((1 + r, d)), int(totals[c, N_ROWS])
        for i in range(d):
            if table[COVERAGE, i]:
                own[0, i] = standardised(table[MEAN, i] - units[0, i], units[1, i])
        for j in range(n):
            for i in range(d):
                own[1 + j, i] = root * standardised(table[ROWS + j, i], units[1, i])
        factor = np.empty((r, r))
        _product(own, precision, fit)
        _product(own[1:], fit[1:], factor)
        for j in range(n):
            factor[j, j] += 1
        cholesky(factor, n, 0.5)
        terms[c, _OWN_SHARE], terms[c, _MEAN_DISTANCE] = share, dot(own[0], fit[0])
        terms[c, _LOG_DETERMINANT] = 0.0
        for j in range(r):
            if j < n:
                for earlier in range(j):
                    add_scaled(fit[1 + j], -factor[j, earlier], fit[1 + earlier])
                for i in range(d):
                    fit[1 + j, i] /= factor[j, j]
                terms[c, _LOG_DETERMINANT] += 2 * np.log(factor[j, j])
            terms[c, _OFFSETS + j] = dot(fit[1 + j], own[0])
        totals[c, IS_CHANGED] = 0


@kernel
def _score(
    rows: Floats,
    answers: Floats,
    order: Ints,
    least_weight: float,
    totals: Floats,
    units: Floats,
    precision: Floats,
    fits: Floats,
    terms: Floats,
) -> None:
    """Probabilities in proportion to weight |covariance|^-1/2 (1 + D / v)^-(v + d)/2."""
    n_classes, height, d, n_varying = len(totals), fits.shape[1], len(precision), 0
    z = np.empty(rows.shape)
    for i in range(d):
        n_varying += units[1, i] > 0
        for t in range(len(rows)):
            z[t, i] = standardised(rows[t, i] - units[0, i], units[1, i])
    solved, products = np.empty(rows.shape), np.empty((len(rows), n_classes * height))
    _product(z, precision, solved)
    _product(z, fits[:n_classes].reshape(n_classes * height, d), products)
    scores = np.empty(n_classes)
    for t in range(len(rows)):
        length = dot(z[t], solved[t])
        for place, c in enumerate(order):
            first, rest = c * height, 1 - terms[c, _OWN_SHARE]
            distance = length - 2 * products[t, first] + terms[c, _MEAN_DISTANCE]
            for j in range(height - 1):
                distance -= (products[t, first + 1 + j] - terms[c, _OFFSETS + j]) ** 2
            spread = terms[c, _LOG_DETERMINANT] + n_varying * np.log(rest)
            tail = (_DEGREES + n_varying) * np.log1p(max(distance, 0.0) / rest / _DEGREES)
            scores[place] = np.log(totals[c, WEIGHT] + least_weight) - (spread + tail) / 2
        normalise_scores(scores, int(scores.argmax()))
        for place in range(n_classes):
            answers[t, place] = scores[place]
