"""Kernels that explain a row: what was expected, what is to blame, and whether that is new.

z is a standardised row, and y the same less the offsets. A verdict has three rows: each sensor's
blame, its deviation from its expected value, and that value.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import inlined_kernel, kernel
from streampca.core.linalg import add_scaled
from streampca.monitor.charts import CLIP, QUICK, SLOW
from streampca.monitor.events import MOST_SUSPECTS, ONSET_ROWS, QUIET_ROWS
from streampca.monitor.gaussian import FAR, diagnose, nearest, transform
from streampca.monitor.residuals import BLIND, Scorer, beside, clip, count_seen
from streampca.monitor.tables import Entry, Table

# The rows of `changes`, for each sensor during an alarm event: its recent level, that level when a
# further fault came, and the chart and variance of its change, given the others' changes.
_MEAN, _ORIGIN, _CHART, _VARIANCE = range(4)
BAND = 3.0  # standard deviations


@inlined_kernel
def _blame(square: float) -> float:
    """A squared residual beyond noise. Past 10 sd it grows slowly, or one spike would lead."""
    return 100 * np.log1p((square - BAND**2) / 100) if square > 1.01 * BAND**2 else square / 100


@kernel
def is_moving(
    status: Entry, mixture: Scorer, residual: Floats, row: Floats, most_rows: int
) -> bool:
    """Whether a row that does not fit belongs to a move between modes.

    A move keeps within the warm-up's values, and soon takes more than one sensor can explain.
    """
    n_away, is_within = 0, True
    for j in range(len(row)):
        n_away += abs(residual[j]) > BAND * mixture.spreads[0, j]
        is_within &= not (row[j] < mixture.sensors[j]["low"] or row[j] > mixture.sensors[j]["high"])
    is_away = n_away >= min(2, len(row))
    if is_away and len(row) > 2:
        is_away = diagnose(mixture.precision, residual, 1)[1] > 2.5 * len(row)
    allowed = most_rows if is_away or status["arriving"] else min(most_rows, 3)
    return is_within and status["rows_off"] <= allowed


@kernel
def _predict(mixture: Scorer, z: Floats, center: Floats, trust: Floats, far: float) -> Floats:
    """What `diagnose` says of a row about a centre, with predictions of z itself.

    A sensor that is `far` from its centre, and further than from what the others imply, is measured
    from the centre, since sensors that leave together explain each other.
    """
    residual = (z - center) * trust
    result = diagnose(mixture.precision, residual, MOST_SUSPECTS)[0]
    for j in range(len(z)):
        variance = mixture.spreads[0, j] ** 2
        if residual[j] ** 2 > max(result[2, j], far**2) * variance:
            result[0, j], result[1, j], result[2, j] = 0.0, variance, residual[j] ** 2 / variance
        result[0, j] = center[j] + result[0, j] / trust[j]
    return result


@inlined_kernel
def _in_units(sensor: Entry, z: float, explained: float, actual: float) -> float:
    """`explained` is the inputs' share. An angle comes out within half a turn of the actual one."""
    value = explained + sensor["origin"] + sensor["scale"] * z
    return beside(value, 180.0 if np.isnan(actual) else actual) if sensor["angle"] else value


@kernel
def expect(
    mixture: Scorer, mode: int, z: Floats, row: Floats, effects: Floats, expected: Floats
) -> None:
    """Write each sensor's expected value and band into the three rows of `expected`.

    A row without values is taken to be in the present `mode`.
    """
    k = int(np.argmax(mixture.modes == mode))
    if count_seen(z, mixture.sensors)[1]:
        k = nearest(z, mixture.precision, mixture.centers, mixture.pulls)
    trust = mixture.trusts[k] * effects[1]
    result = _predict(mixture, z, mixture.centers[k], trust, np.inf)
    for j, sensor in enumerate(mixture.sensors):
        value = _in_units(sensor, result[0, j], effects[0, j], row[j])
        value = value if sensor["watched"] and mixture.trusts[k, j] > BLIND else np.nan
        band = BAND * np.sqrt(result[1, j]) * sensor["scale"] / trust[j]
        expected[0, j], expected[1, j], expected[2, j] = value, value - band, value + band


@kernel
def blame_alarm(
    stream: Entry, mixture: Scorer, y: Floats, row: Floats, errors: Floats, trust: Floats
) -> None:
    """Blame is the squared conditional residual, beyond what noise gives.

    A sensor that has jumped gets that height on top, or else the one that most surprised the
    predictor does. After a further fault only the change since then counts.
    """
    status, charts, verdict, d = stream.status[0], stream.charts, stream.verdicts[0], len(y)
    center = mixture.centers[status["center"]]
    result = _predict(
        mixture, y, stream.changes[_ORIGIN] if status["stacked"] else center, trust, FAR
    )
    first, gradient = len(mixture.window_precision) - d, np.zeros(d)
    for a in range(d):
        add_scaled(gradient, errors[a], mixture.whitener[a, first:])
    is_explained, abrupt, surprise, total = status["stacked"], 0, 0.0, 0.0
    for j in range(d):
        sensor, chart, verdict[0, j] = mixture.sensors[j], charts[j], 0.0
        if np.isnan(y[j]) or not sensor["watched"]:
            continue
        value = _in_units(sensor, chart["offset"] + result[0, j], stream.effects[0, j], row[j])
        verdict[0, j], verdict[1, j], verdict[2, j] = _blame(result[2, j]), row[j] - value, value
        if chart["jump"] and not status["stacked"]:
            is_explained = True  # a jump throws the others' predictions out too
            verdict[0, j] += _blame(((y[j] - chart["level"]) / mixture.spreads[0, j]) ** 2)
        square = gradient[j] ** 2 / mixture.window_precision[first + j, first + j]
        if square > surprise:
            abrupt, surprise = j, square
        total += verdict[0, j]
    verdict[0, abrupt] += 0.0 if is_explained else _blame(surprise)
    for j in range(d):
        if not np.isnan(y[j]):
            charts[j]["blamed"] = verdict[0, j] > max(total / 3, BAND**2)


@kernel
def blame_drift(charts: Table, mixture: Scorer, k: int, row: Floats, verdict: Floats) -> None:
    """The same for the sensors' smoothed residuals from the baseline, whose noise is smaller."""
    d, gain = len(charts), np.sqrt((2 - QUICK) / QUICK)
    bias = np.array([chart["bias"] for chart in charts])
    result = _predict(mixture, bias, np.zeros(d), np.full(d, gain), gain * BAND)
    for j, sensor in enumerate(mixture.sensors):
        deviation = (bias[j] - result[0, j]) * sensor["scale"] / mixture.trusts[k, j]
        verdict[0, j] = _blame(result[2, j] + BAND**2) * sensor["watched"]
        verdict[1, j], verdict[2, j] = deviation, row[j] - deviation


@kernel
def further_fault(
    status: Entry, changes: Floats, mixture: Scorer, y: Floats, n_rows: int, may_move: bool
) -> bool:
    """Whether an abrupt change during an alarm event starts a new one. Healing does not.

    A change is measured against the event's own changes so far, so a restless fault stays one.
    On a plant that `may_move` between modes, a change of most sensors is such a move.
    """
    d, spreads, center = len(y), mixture.spreads, mixture.centers[status["center"]]
    age = status["rows_steady"] = status["rows_steady"] + 1 if n_rows else 1
    mean, step, gradient = changes[_MEAN], np.zeros(d), np.empty(d)
    for j in range(d):
        if age == 1:
            mean[j] = center[j] if np.isnan(y[j]) else y[j]
            changes[_CHART, j], changes[_VARIANCE, j] = 0.0, 1.0
        step[j] = 0.0 if np.isnan(y[j]) else y[j] - mean[j]
    transform(mixture.precision, step, gradient)
    limit = FAR * max(np.log10(d), 1.0)  # more sensors give more chances
    leader, largest, is_changed, n_changed, growth = 0, 0.0, False, 0, 0.0
    for j in range(d):
        conditional = gradient[j] * spreads[1, j]
        height = 0.0 if np.isnan(y[j]) else abs(_follow_change(changes[:, j], conditional, age))
        is_changed |= height > limit
        n_changed += abs(step[j]) > BAND * spreads[0, j]
        growth += gradient[j] * (2 * (mean[j] - center[j]) + step[j])  # of the squared distance
        if height > limit / 2 and abs(conditional) > largest:
            leader, largest = j, abs(conditional)
    if not is_changed:
        add_scaled(mean, 0.0 if largest else max(2 / (age + 1), SLOW), step)
        return False
    status["rows_steady"] = 0
    if (may_move and 2 * n_changed > d) or not status["alarm"]:
        return False
    origin = changes[_ORIGIN, leader] if status["stacked"] else center[leader]
    before, after = mean[leader] - origin, y[leader] - origin
    is_back = abs(after) < BAND * spreads[0, leader] < abs(before)
    if status["stacked"] and is_back:
        status["stacked"] = False  # the further fault has cleared, and the first is news again
        return True
    is_inward = abs(after) < BAND * spreads[0, leader] or 0 < after / before < 1
    if (is_inward and growth < 0) or n_rows < QUIET_ROWS:
        return False
    status["stacked"], changes[_ORIGIN] = True, mean
    return True


@inlined_kernel
def _follow_change(change: Floats, step: float, age: int) -> float:
    """Once settled, a step is clipped: it must last a few rows, and cannot inflate its scale."""
    variance = max(change[_VARIANCE], 1.0)
    if age <= ONSET_ROWS:
        change[_VARIANCE] = variance + (step * step - variance) * 2 / (age + 1)
        return 0.0
    ratio = step / np.sqrt(variance)
    change[_VARIANCE] = variance * (1 + (clip(ratio, BAND) ** 2 - 1) * max(1 / age, SLOW))
    change[_CHART] += QUICK * (clip(ratio, CLIP * FAR) - change[_CHART])
    return change[_CHART]
