"""Predict targets at every horizon, and learn how well each did."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import LazyRowKernel, borrowed, inlined_kernel, kernel
from streampca.core.linalg import dot
from streampca.core.missing import fill_missing
from streampca.scatter.horizons.bank import (
    VOTE,
    Bank,
    blend,
    charge,
    gaps_differ,
    learn_row,
    standardised,
    units_of,
)
from streampca.scatter.regression.glitches import HIGHEST, LOWEST, is_glitch, screen
from streampca.scatter.regression.joint import extract


@LazyRowKernel
@kernel
def predict(
    given: Floats, ranges: Floats, k: int, own: tuple[Floats, ...], bank: Bank, answers: Floats
) -> None:
    """Fill in `answers`, with k components, or 0 to choose them and to hide glitches.

    `own` has the units, loadings and slopes of horizon 0, if that has a vote. It fills in missing
    cells, whereas a short horizon is fitted to the inputs that a row has.
    """
    (units, loadings, slopes), bank, answers = borrowed((own, bank, answers))
    d, m, rows, n_missing = given.shape[1], answers.shape[2], given.copy(), 0
    for t in range(len(rows)):
        for i in range(d):
            if not k and is_glitch(rows[t, i], ranges, m + i):
                rows[t, i] = np.nan
            n_missing += rows[t, i] != rows[t, i]
    if bank.tally[VOTE, 0]:
        complete = filled(rows, units, loadings) if n_missing else rows
        for t in range(len(rows)):
            _regress(complete[t], units, slopes, answers[t, 0])
    for h in range(len(bank.means)):
        if not bank.tally[VOTE, 1 + h]:
            continue
        units, factors, n_rows = units_of(h, bank), np.empty(m + d), 1 / bank.concentrations[h]
        for t in range(len(rows)):
            if t == 0 or gaps_differ(rows[t], rows[t - 1]):
                for i in range(m + d):
                    is_used = units[1, i] and (i < m or rows[t, i - m] == rows[t, i - m])
                    factors[i] = 1 / units[1, i] if is_used else 0.0
                slopes = extract(bank.matrices[h], factors, m, n_rows, k)[2]
            _regress(rows[t], units, slopes, answers[t, 1 + h])
    blend(answers, bank.tally)


@inlined_kernel
def _regress(x: Floats, units: Floats, slopes: Floats, targets: Floats) -> None:
    m = len(targets)
    for j in range(m):
        total = 0.0
        for i in range(len(x)):
            total += slopes[j, i] * standardised(x[i] - units[0, m + i], units[1, m + i])
        targets[j] = units[0, j] + units[1, j] * total


@kernel
def filled(rows: Floats, units: Floats, loadings: Floats) -> Floats:
    """New rows, with each missing cell at the value that the components lead one to expect."""
    d, m, result = rows.shape[1], units.shape[1] - rows.shape[1], np.empty(rows.shape)
    variances, patterns, noise = loadings[:, 0].copy(), loadings[:, 1 + m :].copy(), 1.0
    for a in range(len(patterns)):
        noise -= variances[a] * dot(patterns[a], patterns[a]) / d
    for t in range(len(rows)):
        for i in range(d):
            z = standardised(rows[t, i] - units[0, m + i], units[1, m + i])
            result[t, i] = z if rows[t, i] == rows[t, i] else np.nan
    fill_missing(result, patterns, variances, max(noise, 0.0))
    for t in range(len(rows)):
        for i in range(d):
            expected = units[0, m + i] + result[t, i] * units[1, m + i]
            result[t, i] = rows[t, i] if rows[t, i] == rows[t, i] else expected
    return result


@LazyRowKernel
@kernel
def screen_and_learn(
    rows: Floats, weights: Floats, ranges: Floats, is_screened: bool, answers: Floats, bank: Bank
) -> int:
    """Screen rows of m targets and then inputs. Teach the bank those with a target, and count them.

    The horizons are charged their absolute errors, unless `answers` is an empty (0, 0, m).
    """
    n_with_target, m = 0, answers.shape[2]
    for t in range(len(rows)):
        row, errors, has_target = rows[t], np.zeros(bank.tally.shape[1]), False
        if weights[t]:
            screen(row, ranges, is_screened)
        for j in range(m):
            has_target |= row[j] == row[j]
            # Several targets count alike, whatever their units.
            unit = ranges[HIGHEST, j] - ranges[LOWEST, j] if m > 1 else 1.0
            for h in range(len(errors) if len(answers) and unit > 0 and row[j] == row[j] else 0):
                errors[h] += abs(answers[t, h, j] - row[j]) / unit
        if has_target:
            learn_row(row, 0, weights[t], bank)
        if has_target and len(answers):
            charge(errors, weights[t], 0.0, bank.tally)
        n_with_target += has_target
    return n_with_target
