"""LDA at the short horizons, which vote with their probabilities and pay for each wrong class."""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import LazyRowKernel, borrowed, kernel
from streampca.core.ridge import auto_ridge
from streampca.scatter.covariance.padded import factorise, padded_zeros
from streampca.scatter.discriminants.class_rule import LEAST_RIDGE, class_weights, score
from streampca.scatter.horizons.bank import Bank, hide_missing, learn_row, standardised, units_of
from streampca.scatter.horizons.voting import VOTE, blend, charge

MISTAKES_BY_CHANCE = 8.0  # a horizon rests only when it is so many behind
# However long ago a class came, it counts as this much of a row, since it may come back.
LEAST_WEIGHT = 0.001
# A few rows say little about a covariance, and those of one class say nothing about the others. So
# this share of it comes from the longest of the short horizons.
_BORROWED = 0.02


@LazyRowKernel
@kernel
def learn(rows: Floats, codes: Ints, weights: Floats, bank: Bank) -> None:
    for t in range(len(rows)):
        learn_row(rows[t], codes[t], weights[t], bank)


@kernel
def charge_mistakes(answers: Floats, order: Ints, code: int, weight: float, tally: Floats) -> None:
    """For one row, whose true class has this number."""
    errors = np.empty(tally.shape[1])
    for h in range(len(errors)):
        errors[h] = order[answers[0, h].argmax()] != code
    charge(errors, weight, MISTAKES_BY_CHANCE, tally)


@kernel
def pooled_factor(h: int, deviations: Floats, ridge: float, bank: Bank) -> Floats:
    """Cholesky's factor of horizon h's standardised covariance plus a ridge, "auto" if negative."""
    d, own, longest = len(deviations), bank.matrices[h], bank.matrices[0]
    matrix, factors = padded_zeros(-(-d // 4) * 4, d), np.empty(d)
    for i in range(d):
        factors[i] = 1 / deviations[i] if deviations[i] else 0.0
        for j in range(d):
            matrix[i, j] = (1 - _BORROWED) * own[i, j] + _BORROWED * longest[i, j]
    if ridge < 0:
        ridge = auto_ridge(int(np.count_nonzero(deviations)), 1 / bank.concentrations[h])
    upper = np.empty(matrix.shape)
    factorise(matrix, factors, max(ridge, LEAST_RIDGE), upper)
    return upper


@LazyRowKernel
@kernel
def judge(rows: Floats, order: Ints, ridge: float, bank: Bank, answers: Floats) -> None:
    """Add the short horizons' probabilities to `answers`, in this class order, and their blend."""
    rows, bank, answers = borrowed((rows, bank, answers))
    d, n_classes = rows.shape[1], len(order)
    z, offsets, priors = np.empty(d), np.empty((n_classes, d)), np.empty(n_classes)
    weights, biases = np.empty((n_classes, d)), np.empty(n_classes)
    for h in range(len(bank.means)):
        if not bank.tally[VOTE, 1 + h]:
            continue
        units, shown = units_of(h, bank), np.full(d, -1.0)
        for t in range(len(rows)):
            if hide_missing(rows[t], units[1], shown):  # as it is for the first row
                for place, c in enumerate(order):
                    priors[place] = bank.weights[h, c] + LEAST_WEIGHT
                    for i in range(d):
                        offset = bank.means[h, c, i] - units[0, i]
                        offsets[place, i] = standardised(offset, shown[i])
                class_weights(
                    pooled_factor(h, shown, ridge, bank), priors, offsets, weights, biases
                )
            score(rows[t], units[0], shown, weights, biases, z, answers[t, 1 + h])
    blend(answers, bank.tally)
