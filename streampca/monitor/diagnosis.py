"""Kernels that read a row: which mode it is in, what was expected, and which sensor is to blame.

z is the newest row, standardised, less its mode's mean.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import inlined_kernel, kernel
from streampca.monitor.chart import RELEASE, center, clip, standardise
from streampca.monitor.gaussian import diagnose, multiply
from streampca.monitor.mode import Predictor, select
from streampca.monitor.tables import Entry, Table, fields

# A sensor during an alarm event. `mean` is its recent level, and `origin` that level when a further
# fault came. Its change from `mean` is followed alone and given the others' changes, each with an
# EWMA and a variance.
CHANGE = fields(floats="mean origin own own_variance residual residual_variance", flags="blamed")
FIRST_MOVING_ROWS = 3  # before a move can be told from a fault
_MOST_SUSPECTS = 5
_BAND = 3.0  # standard deviations
_SWITCH_EVIDENCE = 10.0  # the log of the likelihood ratio at which the mode changes
_AWAY = 3.0  # standard deviations
_CHANGE_SMOOTHING = 0.3
_CHANGE_LIMIT = 4.5  # standard deviations of the changes during the event so far
_CHANGE_MEMORY = 50  # rows
_ONSET = 25  # rows in which changes are still the start of one upset
_SETTLING_ROWS = 12  # after a change, before the next can be told from it


@inlined_kernel
def _softened(square: float) -> float:
    """A squared residual whose growth slows past 10 sd, so that one spike outweighs no event."""
    return 100 * np.log1p(square / 100) if square > 1 else square


@kernel
def best_mode(status: Entry, modes: Predictor, window: Floats) -> int:
    """The present mode, until a CUSUM of log likelihood ratios favours one that the row fits.

    A few wild sensors count for little, so that a faulty plant is still followed.
    """
    d, current = window.shape[1], status["mode"]
    z, own_cost, best, best_cost = np.empty(d), 0.0, current, np.inf
    for m in range(len(modes.mean)):
        mode = select(modes, m)
        standardise(window[-1:], mode.sensors, mode.units, z)
        center(z, mode.mean[-d:], mode.spread, mode.offset)
        result, distance, cost = diagnose(mode.row_precision, z, min((d - 1) // 2, 3))
        cost += distance + mode.log_determinant[0]
        for j in range(d):
            sensor, present = mode.sensors[j], modes.sensors[current, j]
            if not np.isnan(window[-1, j]) and sensor["watched"] and present["watched"]:
                cost += 2 * (np.log(sensor["scale"]) - np.log(present["scale"]))
            cost += _softened(result[2, j]) if result[2, j] > 16 else 0.0
        if m == current:
            own_cost = cost
        elif cost < best_cost and distance < 3 * d + 20:
            best, best_cost = m, cost
    status["evidence"] = max(status["evidence"] + (own_cost - best_cost) / 2, 0.0)
    return best if status["evidence"] > _SWITCH_EVIDENCE else current


@kernel
def is_moving(
    status: Entry, mode: Predictor, z: Floats, row: Floats, ratio: float, bounds: Floats, most: int
) -> bool:
    """Whether a row beyond the limit belongs to a move between modes, of at `most` so many rows.

    A move keeps within the warm-up's `bounds`, and soon takes more than one sensor can explain.
    """
    n_away, is_within = 0, True
    for j in range(len(z)):
        n_away += abs(z[j]) > _AWAY * mode.spread[j]
        is_within &= not (row[j] < bounds[0, j] or row[j] > bounds[1, j])
    is_away = n_away >= min(2, len(z))
    if is_away and len(z) > 2:
        is_away = diagnose(mode.row_precision, z, 1)[1] > 2.5 * len(z)
    # The time allowed for arriving runs out fast once every sensor is there.
    status["rows_in_mode"] += 1 if n_away else 1 + most // _SETTLING_ROWS
    status["rows_moving"] = status["rows_moving"] + 1 if ratio > 1 or is_away else 0
    if ratio <= 1 or status["alarm"] or not is_within:
        return False
    allowed = most if is_away else min(most, FIRST_MOVING_ROWS)
    return status["rows_in_mode"] < most or status["rows_moving"] <= allowed


@kernel
def expect(mode: Predictor, z: Floats, row: Floats, expected: Floats) -> None:
    """Write each sensor's expected value and band into the three rows of `expected`."""
    result, _, _ = diagnose(mode.row_precision, z, min(_MOST_SUSPECTS, len(z) - 1))
    for j in range(len(z)):
        value = _in_units(mode, j, result[0, j], row[j]) if mode.sensors[j]["watched"] else np.nan
        band = _BAND * np.sqrt(result[1, j]) * mode.sensors[j]["scale"]
        expected[0, j], expected[1, j], expected[2, j] = value, value - band, value + band


@inlined_kernel
def _in_units(mode: Predictor, j: int, z: float, actual: float) -> float:
    """An angle comes out within half a turn of the actual one."""
    sensor = mode.sensors[j]
    value = sensor["center"] + sensor["scale"] * (
        z + mode.offset[j] + mode.mean[j - len(mode.sensors)]
    )
    if sensor["angle"]:
        value -= 360 * np.rint((value - (180.0 if np.isnan(actual) else actual)) / 360)
    return value


@kernel
def assign_blame(
    status: Entry,
    charts: Table,
    changes: Table,
    mode: Predictor,
    z: Floats,
    row: Floats,
    errors: Floats,
    verdict: Floats,
) -> float:
    """Write each sensor's blame and deviation into `verdict`. Returns the largest deviation, in sd.

    Blame is the squared residual given the other sensors, beyond what noise gives. The sensors that
    lead the error, shift and jump charts get those heights on top. After a further fault only the
    change since then counts.
    """
    d, first = len(z), len(mode.mean) - len(z)
    origin = np.zeros(d)
    for j in range(d if status["stacked"] else 0):
        origin[j] = changes[j]["origin"]
    result, _, _ = diagnose(mode.row_precision, z - origin, min(_MOST_SUSPECTS, d - 1))
    gradient, has_jumped = np.zeros(d), False
    for a in range(d):
        weights = mode.whitener[a, first:]
        for j in range(d):
            gradient[j] += weights[j] * errors[a]
    abrupt, shifted, surprise, drift, height = 0, 0, 0.0, 0.0, 0.0
    for j in range(d):
        verdict[0, j] = verdict[1, j] = 0.0
        if np.isnan(z[j]) or not mode.sensors[j]["watched"]:
            continue
        verdict[0, j] = _softened(max(result[2, j] - _BAND**2, 0.01 * result[2, j]))
        verdict[1, j] = row[j] - _in_units(mode, j, result[0, j] + origin[j], row[j])
        height = max(height, abs(z[j] - origin[j] - result[0, j]) / mode.spread[j])
        shifted = j if charts[j]["drift"] > drift else shifted
        drift = max(drift, charts[j]["drift"])
        if status["stacked"]:
            continue
        if charts[j]["rows_jumped"]:
            has_jumped = True
            verdict[0, j] += _softened(((z[j] - charts[j]["level"]) / mode.spread[j]) ** 2)
        square = gradient[j] ** 2 / mode.precision[first + j, first + j]
        abrupt = j if square > surprise else abrupt
        surprise = max(surprise, square)
    if not (has_jumped or status["stacked"]):  # a jump throws the other sensors' charts out too
        verdict[0, abrupt] += _softened(max(surprise - _BAND**2, 0.0))
        if drift > RELEASE and result[2].max() < (2 * _BAND) ** 2:  # else the row itself tells
            verdict[0, shifted] += _softened((_AWAY * drift) ** 2)
    total = verdict[0].sum()
    for j in range(d):
        if not np.isnan(z[j]):
            is_out = charts[j]["rows_jumped"] > 0 or (j == shifted and drift > 1)
            changes[j]["blamed"] = is_out or verdict[0, j] > max(total / 3, _BAND**2)
    return height


@kernel
def further_fault(
    status: Entry, changes: Table, mode: Predictor, z: Floats, n_rows: int, may_move: bool
) -> bool:
    """Whether an abrupt change during an alarm event starts a new one. Healing does not.

    A change is measured against the event's own changes so far, so a restless fault stays one.
    On a plant that `may_move` between modes, a change of most sensors is such a move.
    """
    d = len(z)
    age = status["rows_steady"] = status["rows_steady"] + 1 if n_rows else 1
    step, gradient = np.empty(d), np.empty(d)
    for j in range(d):
        step[j] = 0.0 if np.isnan(z[j]) or age == 1 else z[j] - changes[j]["mean"]
    multiply(mode.row_precision, step, gradient)
    limit = _CHANGE_LIMIT * np.sqrt(max(np.log10(d), 1.0))  # more sensors give more chances
    leader, largest, is_changed, n_changed = 0, 0.0, False, 0
    for j in range(d):
        change = changes[j]
        if age == 1:
            change["mean"] = 0.0 if np.isnan(z[j]) else z[j]
            change["own"] = change["residual"] = 0.0
            change["own_variance"] = change["residual_variance"] = 1.0
        elif not np.isnan(z[j]):
            residual = gradient[j] * mode.residual_spread[j]
            change["own"], change["own_variance"] = _follow_change(
                change["own"], change["own_variance"], step[j] / mode.spread[j], age
            )
            change["residual"], change["residual_variance"] = _follow_change(
                change["residual"], change["residual_variance"], residual, age
            )
            height = max(abs(change["own"]), abs(change["residual"]))
            is_changed |= height > limit
            n_changed += abs(step[j]) > _AWAY * mode.spread[j]
            if height > _CHANGE_LIMIT / 2 and abs(residual) > largest:
                leader, largest = j, abs(residual)
    if not (is_changed and age > _SETTLING_ROWS):
        for j in range(d):
            changes[j]["mean"] += step[j] * max(2 / (age + 1), 1 / _CHANGE_MEMORY)
        return False
    status["rows_steady"] = 0
    if (may_move and 2 * n_changed > d) or not status["alarm"]:
        return False
    origin = changes[leader]["origin"] if status["stacked"] else 0.0
    before = (changes[leader]["mean"] - origin) / mode.spread[leader]
    after = (z[leader] - origin) / mode.spread[leader]
    if status["stacked"] and abs(after) < _AWAY < abs(before):
        status["stacked"] = False  # the further fault has cleared, and the first is news again
        return True
    growth = 0.0  # of the row's squared distance
    for j in range(d):
        growth += gradient[j] * (2 * changes[j]["mean"] + step[j])
    is_inward = abs(after) < abs(before) and (after * before > 0 or abs(after) < _AWAY)
    if (is_inward and growth < 0) or n_rows < _ONSET:
        return False
    status["stacked"] = True
    for change in changes:
        change["origin"] = change["mean"]
    return True


@inlined_kernel
def _follow_change(ewma: float, variance: float, step: float, age: int) -> tuple[float, float]:
    """Once settled, a step is clipped: it must last a few rows, and cannot inflate its scale."""
    if age <= _SETTLING_ROWS:
        return 0.0, max(variance + (step * step - variance) * 2 / (age + 1), 1.0)
    variance = max(variance, 1.0)  # a sensor added during the event starts at 0
    ratio = step / np.sqrt(variance)
    variance *= 1 + (clip(ratio, _AWAY) ** 2 - 1) / min(age, _CHANGE_MEMORY)
    return ewma + _CHANGE_SMOOTHING * (clip(ratio, 2 * _CHANGE_LIMIT) - ewma), max(variance, 1.0)
