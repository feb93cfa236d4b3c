"""The classifier for classes whose covariances are blended with the pooled one.

Class c has the covariance (1 - b) A + b U'U, where A is the pooled one with its ridge. With
k = b / (1 - b), L L' = I + k U A^-1 U' and P = sqrt(k) L^-1 U A^-1, Woodbury's formula gives the
squared distance of z from the class mean m as

    D = ((z - m) A^-1 (z - m)' - |P (z - m)'|^2) / (1 - b)

A class is fitted again whenever it has changed.
"""

import numpy as np

from streampca.core.arrays import TINY, Floats, Ints
from streampca.core.jit import borrowed, kernel
from streampca.core.linalg import add_scaled, dot
from streampca.core.solvers import cholesky
from streampca.scatter.discriminants.class_rule import class_weights, normalise
from streampca.scatter.discriminants.shapes import (
    COVERAGE,
    IS_FITTED,
    LAST_WEIGHT,
    LOG_DETERMINANT,
    MEAN,
    OFFSETS,
    OWN_SHARE,
    ROWS,
    WEIGHT,
    Shapes,
)
from streampca.scatter.discriminants.short_rules import LEAST_WEIGHT, pooled_factor
from streampca.scatter.horizons.bank import Bank, standardised, units_of
from streampca.scatter.horizons.voting import VOTE, blend

# A class with this much weight gets half of the blend that a large one does.
_HALF_TRUSTED = 5.0
# Classes follow Student's t with so many degrees of freedom. A Gaussian's tails are too thin.
_DEGREES = 10.0
_WAITS = 32, 32, 8, 3  # for each horizon, how many rows its A may lack in any case
_BLOCK_ROWS = 64


@kernel
def is_due(h: int, taken_at: int, n_rows: int, n_classes: int, max_stale: float) -> bool:
    """A new A costs a fit of every class, so it waits for a row for each."""
    wait = min(max(n_classes, _WAITS[h]), n_rows // 5) if max_stale else 0
    return taken_at < 0 or n_rows - taken_at > wait


@kernel
def judge(
    rows: Floats,
    order: Ints,
    share: float,
    ridge: float,
    n_rows: int,
    max_stale: float,
    bank: Bank,
    shapes: Shapes,
) -> Floats:
    """The answers for complete rows, in this class order. A short horizon takes its A if due."""
    tables, totals, fits, units, precisions, taken_at = borrowed(shapes)
    d, answers = rows.shape[1], np.zeros((len(rows), len(tables) + 1, len(order)))
    for h in range(len(tables)):
        if not bank.tally[VOTE, h]:
            continue
        if h and is_due(h, taken_at[h], n_rows, len(order), max_stale):
            pooled = units_of(h - 1, bank)
            upper = pooled_factor(h - 1, pooled[1], ridge, bank)
            inverse = class_weights(upper, np.ones(d), np.eye(d))[0]
            for i in range(d):
                units[h, 0, i], units[h, 1, i] = pooled[0, i], pooled[1, i]
                for j in range(d):
                    precisions[h, i, j] = inverse[i, j]
            taken_at[h], totals[h, :, IS_FITTED] = n_rows, 0
        for c in range(len(order)):
            if not totals[h, c, IS_FITTED]:
                _fit(tables[h, c], share, units[h], precisions[h], totals[h, c], fits[h, c])
        arrays = totals[h], units[h], precisions[h], fits[h, : len(order)]
        for start in range(0, len(rows), _BLOCK_ROWS):
            part = slice(start, start + _BLOCK_ROWS)
            _score(rows[part], order, LEAST_WEIGHT if h else TINY, *arrays, answers[part, h])
    blend(answers, bank.tally)
    return answers


@kernel
def _fit(
    table: Floats, share: float, units: Floats, precision: Floats, total: Floats, fit: Floats
) -> None:
    """Put m A^-1 and then P in `fit`, and their products with m among the `total`."""
    r, d = len(fit) - 1, len(precision)
    share = min(share * total[LAST_WEIGHT] / (total[LAST_WEIGHT] + _HALF_TRUSTED), 1 - 1e-9)
    root, own = np.sqrt(share / (1 - share)), np.zeros(fit.shape)
    for i in range(d):
        if table[COVERAGE, i]:
            own[0, i] = standardised(table[MEAN, i] - units[0, i], units[1, i])
    for j in range(r):
        for i in range(d):
            own[1 + j, i] = root * standardised(table[ROWS + j, i], units[1, i])
    np.dot(own, precision, fit)
    factor = own[1:] @ fit[1:].T
    for j in range(r):
        factor[j, j] += 1
    cholesky(factor, r, 0.5)
    total[IS_FITTED], total[OWN_SHARE], total[LOG_DETERMINANT] = 1, share, 0.0
    for j in range(r):
        for earlier in range(j):
            add_scaled(fit[1 + j], -factor[j, earlier], fit[1 + earlier])
        for i in range(d):
            fit[1 + j, i] /= factor[j, j]
        total[LOG_DETERMINANT] += 2 * np.log(factor[j, j])
    for j in range(1 + r):
        total[OFFSETS + j] = dot(fit[j], own[0])


@kernel
def _score(
    rows: Floats,
    order: Ints,
    least_weight: float,
    totals: Floats,
    units: Floats,
    precision: Floats,
    fits: Floats,
    answers: Floats,
) -> None:
    """Probabilities in proportion to weight |covariance|^-1/2 (1 + D / v)^-(v + d)/2."""
    (n_classes, height, d), z = fits.shape, np.empty(rows.shape)
    n_varying = np.count_nonzero(units[1])
    for t in range(len(rows)):
        for i in range(d):
            z[t, i] = standardised(rows[t, i] - units[0, i], units[1, i])
    solved, products = z @ precision, z @ fits.reshape(n_classes * height, d).T
    for t in range(len(rows)):
        length = dot(z[t], solved[t])
        for place, c in enumerate(order):
            first, rest = c * height, 1 - totals[c, OWN_SHARE]
            distance = length - 2 * products[t, first] + totals[c, OFFSETS]
            for j in range(1, height):
                distance -= (products[t, first + j] - totals[c, OFFSETS + j]) ** 2
            spread = totals[c, LOG_DETERMINANT] + n_varying * np.log(rest)
            tail = (_DEGREES + n_varying) * np.log1p(max(distance, 0.0) / rest / _DEGREES)
            answers[t, place] = np.log(totals[c, WEIGHT] + least_weight) - (spread + tail) / 2
        normalise(answers[t])
