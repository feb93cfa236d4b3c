"""Predict targets at every horizon, and screen rows for glitches before they are learned.

A table of ranges has a column for each target and then for each input. A glitch lies outside its
column's range by more than that range's width. The margin grows fourfold with each glitch in a row,
so a new level is soon taken in. A column that has never varied has no glitches, so that a rare flag
is learned.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import LazyRowKernel, borrowed, inlined_kernel, kernel
from streampca.core.linalg import fill_missing
from streampca.scatter.discriminants.class_rule import standardise
from streampca.scatter.horizons.bank import Bank, learn_row, standardised, units_of
from streampca.scatter.horizons.voting import VOTE, blend, charge
from streampca.scatter.regression.joint import extract

RANGE_FIELDS = "lowest", "highest", "latest", "n_changes", "n_refused"
_LOWEST, _HIGHEST, _LATEST, _N_CHANGES, _N_REFUSED = range(5)
# The range of a few values says little, so the margin is wide until about this many have come.
_FEW = 20.0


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
    d, m, rows = given.shape[1], answers.shape[2], given.copy()
    for t in range(len(rows)):
        for i in range(d):
            if not k and _is_glitch(rows[t, i], ranges, m + i):
                rows[t, i] = np.nan
    if bank.tally[VOTE, 0]:
        complete = filled(rows, units, loadings) if np.isnan(rows).any() else rows
        for t in range(len(rows)):
            _regress(complete[t], units, slopes, answers[t, 0])
    for h in range(len(bank.means)):
        if not bank.tally[VOTE, 1 + h]:
            continue
        units, factors, n_rows = units_of(h, bank), np.empty(m + d), 1 / bank.concentrations[h]
        for t in range(len(rows)):
            if t == 0 or (np.isnan(rows[t]) != np.isnan(rows[t - 1])).any():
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
    m = units.shape[1] - rows.shape[1]
    variances, patterns = loadings[:, 0].copy(), loadings[:, 1 + m :].copy()
    noise = max(1 - (variances @ patterns**2).mean(), 0.0)
    z = np.where(np.isnan(rows), np.nan, standardise(rows, units[0, m:], units[1, m:]))
    fill_missing(z, patterns, variances, noise)
    return np.where(np.isnan(rows), units[0, m:] + z * units[1, m:], rows)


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
            _screen(row, ranges, is_screened)
        for j in range(m):
            has_target |= row[j] == row[j]
            # Several targets count alike, whatever their units.
            unit = ranges[_HIGHEST, j] - ranges[_LOWEST, j] if m > 1 else 1.0
            for h in range(len(errors) if len(answers) and unit > 0 and row[j] == row[j] else 0):
                errors[h] += abs(answers[t, h, j] - row[j]) / unit
        if has_target:
            learn_row(row, 0, weights[t], bank)
        if has_target and len(answers):
            charge(errors, weights[t], 0.0, bank.tally)
        n_with_target += has_target
    return n_with_target


def new_ranges(n_columns: int, past: float = np.nan) -> Floats:
    """For columns whose earlier values were all `past`."""
    return np.tile([[past], [past], [past], [0.0], [0.0]], n_columns)


def merge_ranges(ranges: Floats, later: Floats) -> None:
    """`later` may lack the targets' columns."""
    mine = ranges[:, -later.shape[1] :]
    mine[_LOWEST] = np.fmin(mine[_LOWEST], later[_LOWEST])
    mine[_HIGHEST] = np.fmax(mine[_HIGHEST], later[_HIGHEST])
    mine[_N_CHANGES] += later[_N_CHANGES]
    mine[[_LATEST, _N_REFUSED]] = later[[_LATEST, _N_REFUSED]]


@inlined_kernel
def _is_glitch(value: float, ranges: Floats, i: int) -> bool:
    width = ranges[_HIGHEST, i] - ranges[_LOWEST, i]
    beyond = max(value - ranges[_HIGHEST, i], ranges[_LOWEST, i] - value)
    if not beyond > width > 0:
        return False
    doubt = 1 + (_FEW / max(ranges[_N_CHANGES, i], 1.0)) ** 2
    return beyond > width * doubt * 4.0 ** ranges[_N_REFUSED, i]


@kernel
def _screen(row: Floats, ranges: Floats, is_applied: bool) -> None:
    """Learn a row's ranges. If `is_applied`, its glitches are left out, and replaced by NaN."""
    for i in range(len(row)):
        value = row[i]
        if is_applied and _is_glitch(value, ranges, i):
            row[i] = np.nan
            ranges[_N_REFUSED, i] += 1
        elif value == value:
            if not value >= ranges[_LOWEST, i]:
                ranges[_LOWEST, i] = value
            if not value <= ranges[_HIGHEST, i]:
                ranges[_HIGHEST, i] = value
            ranges[_N_CHANGES, i] += abs(value - ranges[_LATEST, i]) > 0
            ranges[_LATEST, i], ranges[_N_REFUSED, i] = value, 0
