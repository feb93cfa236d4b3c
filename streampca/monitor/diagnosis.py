"""Kernels that explain a row: what was expected, what is to blame, and whether that is new.

A verdict has three rows: each sensor's blame, its deviation from what was expected, and that value.
"""

import numpy as np

from streampca.core.arrays import TINY, Floats
from streampca.core.jit import inlined_kernel, inner_kernel, kernel
from streampca.core.linalg import add_scaled
from streampca.monitor.charts import QUICK, SLOW
from streampca.monitor.events import MOST_SUSPECTS, ONSET_ROWS, QUIET_ROWS, follow, tally
from streampca.monitor.residuals import BAND, FAR, TRUST, Scorer, beside, transform
from streampca.monitor.schema import ALARM, BLIND, DRIFT, Entry, Stream, Table

_VALUE, _SPREAD, _SIZE = range(3)  # the rows of a prediction
_ESCALATION = 10.0  # times the score that announced it, at which an event gives way to a new one


@kernel
def _predict(model: Scorer, z: Floats, center: Floats, trust: Floats, far: float) -> Floats:
    """Each sensor's value given the others, its standard deviation, and its residual in those.

    Missing and suspect sensors are left out, so that a fault does not smear onto its neighbours. A
    suspect is the one whose removal shortens the distance most, (Pv)_j² / P_jj, while that is
    large. Goodnight's sweep takes it out, and makes its diagonal negative. A sensor that is `far`
    from its centre may be measured from there, since those that leave together explain each other.
    """
    d, most, result = len(z), min(MOST_SUSPECTS, len(z) - 1), np.empty((3, len(z)))
    v, diagonal, gradient = result[0], result[1], result[2]
    for j in range(d):
        v[j] = 0.0 if np.isnan(z[j]) else (z[j] - center[j]) * trust[j]
        diagonal[j], most = model.precision[j, j], most + np.isnan(z[j])
    transform(model.precision, v, gradient)
    swept, rows = np.empty(most, np.int64), np.empty((most, d))
    for k in range(most):
        j, largest = -1, FAR**2
        for i in range(d):
            square = np.inf if np.isnan(z[i]) else gradient[i] ** 2 / diagonal[i]
            if square > largest and diagonal[i] > 0:
                j, largest = i, square
        if j < 0:
            break
        row, swept[k], own, reciprocal = rows[k], j, gradient[j], 1 / diagonal[j]
        for i in range(d):
            row[i] = model.precision[j, i]
        for i in range(k):
            ratio = rows[i, j] / rows[i, swept[i]]
            add_scaled(row, -ratio, rows[i])
            row[swept[i]] = ratio
        add_scaled(gradient, -reciprocal * own, row)
        for i in range(d):
            diagonal[i] -= row[i] * reciprocal * row[i]
        diagonal[j], gradient[j] = -reciprocal, own * reciprocal
    for j in range(d):
        is_out = diagonal[j] < 0
        variance = -diagonal[j] if is_out else 1 / max(diagonal[j], TINY)
        error, spread = gradient[j] * (1.0 if is_out else variance), np.sqrt(variance)
        if abs(v[j]) > max(abs(error) / spread, far) * model.spreads[0, j]:
            error, spread = v[j], model.spreads[0, j]
        result[_VALUE, j] = center[j] + (v[j] - error) / trust[j]
        result[_SPREAD, j], result[_SIZE, j] = spread / trust[j], abs(error) / spread
    return result


@inlined_kernel
def _in_units(sensor: Entry, z: float, explained: float, actual: float) -> float:
    """`explained` is the inputs' share. An angle comes out within half a turn of the actual one."""
    value = explained + sensor["origin"] + sensor["scale"] * z
    return beside(value, 180.0 if np.isnan(actual) else actual) if sensor["angle"] else value


@inlined_kernel
def _blame(size: float) -> float:
    """A squared residual beyond noise. Past 10 sd it grows slowly, or one spike would lead."""
    return 100 * np.log1p((size**2 - BAND**2) / 100) if size > 1.005 * BAND else size**2 / 100


@inner_kernel
def expect(stream: Stream, model: Scorer, k: int, row: Floats, expected: Floats) -> None:
    """Write each sensor's expected value and band about centre k into the rows of `expected`."""
    trust = np.empty(len(row))
    for j in range(len(row)):
        trust[j] = model.trusts[k, j] * stream.widening[0, j]
    result = _predict(model, stream.rows[0], model.centers[k], trust, np.inf)
    for j in range(len(row)):
        if model.trusts[k, j] > BLIND:
            value = _in_units(model.sensors[j], result[_VALUE, j], stream.explained[j], row[j])
            band = BAND * result[_SPREAD, j] * model.sensors[j]["scale"]
            expected[0, j], expected[1, j], expected[2, j] = value, value - band, value + band


@inner_kernel
def _blame_alarm(stream: Stream, model: Scorer, result: Floats, row: Floats) -> None:
    """By the residuals in `result`, and the jumps; after a further fault, by the growth since."""
    y, verdict, is_stacked = stream.rows[1], stream.verdicts[ALARM], stream.status[0]["stacked"]
    total = 0.0
    for j in range(len(row)):
        sensor, chart, verdict[0, j] = model.sensors[j], stream.charts[j], 0.0
        if np.isnan(y[j]) or not sensor["watched"]:
            continue
        value = _in_units(sensor, chart["offset"] + result[_VALUE, j], stream.explained[j], row[j])
        verdict[0, j] = _blame(max(result[_SIZE, j] - is_stacked * chart["standing"], 0.0))
        verdict[1, j], verdict[2, j] = row[j] - value, value
        if chart["jump"] and not is_stacked:
            verdict[0, j] += _blame(abs(y[j] - chart["level"]) / model.spreads[0, j])
        total += verdict[0, j]
    for j in range(len(row)):
        stream.charts[j]["blamed"] |= verdict[0, j] > max(total / 3, BAND**2)


@kernel
def blame_drift(model: Scorer, charts: Table, k: int, row: Floats, verdict: Floats) -> None:
    """The same for the sensors' smoothed residuals from the baseline, whose noise is smaller."""
    parts, gain = np.empty((3, len(row))), np.sqrt((2 - QUICK) / QUICK)
    for j in range(len(row)):
        parts[0, j], parts[1, j], parts[2, j] = charts[j]["bias"], 0.0, gain
    result = _predict(model, parts[0], parts[1], parts[2], gain * BAND)
    for j in range(len(row)):
        sensor = model.sensors[j]
        deviation = (parts[0, j] - result[_VALUE, j]) * sensor["scale"] / model.trusts[k, j]
        verdict[0, j] = _blame(np.hypot(result[_SIZE, j], BAND)) * sensor["watched"]
        verdict[1, j], verdict[2, j] = deviation, row[j] - deviation


@inner_kernel
def _is_further_fault(stream: Stream, result: Floats, score: float, patience: int) -> bool:
    """Whether an alarm row starts a new event: all is far worse, or a further fault comes or goes.

    A residual's growth is measured against its own changes in the event, so that a restless fault
    stays one. A change must also last for `patience` rows, if it may be a move between modes.
    """
    status, charts, grown, largest = stream.status[0], stream.charts, 0.0, 0.0
    # An event's onset ends when its alarm pauses, or a blip would hide a fault that follows it.
    age = status["rows_steady"] = max(status["rows_steady"], QUIET_ROWS * (not status["alarm"])) + 1
    status["onset"] = stream.episodes[ALARM]["peak"] if age <= 2 else status["onset"]
    has_cleared, weight = status["stacked"], max(2 / (age + 1), SLOW)
    for j in range(len(charts)):
        chart, limit = charts[j], 2 * BAND * np.sqrt(max(charts[j]["unrest"], 1.0))
        size = chart["usual"] if np.isnan(stream.rows[0, j]) else result[_SIZE, j]
        change, largest = size - chart["usual"], max(largest, size)
        if age <= ONSET_ROWS or change <= limit:
            chart["usual"] += weight * change
            chart["unrest"] += weight * (change**2 * (age > 1) - chart["unrest"])
        grown = max(grown, size if change > limit else 0.0)
        has_cleared &= size < chart["standing"] + BAND
    has_grown = age > QUIET_ROWS and grown > largest / 2
    is_far_worse = age > 5 and score > _ESCALATION * status["onset"]
    is_changed = has_grown or is_far_worse or (has_cleared and largest > 2 * FAR)
    status["rows_changed"] = status["rows_changed"] + 1 if is_changed and status["alarm"] else 0
    if status["rows_changed"] <= patience + (0 if is_far_worse else 2):
        return False
    status["stacked"], status["rows_steady"], status["rows_changed"] = has_grown, 0, 0
    for j in range(len(charts)):
        charts[j]["standing"] = charts[j]["usual"]
    return True


@inner_kernel
def follow_events(
    stream: Stream, model: Scorer, row: Floats, score: float, patience: int, must_blame: bool
) -> bool:
    """Extend the alarm and drift events by a row that has values. Returns whether that is news."""
    status, alarm, drift = stream.status[0], stream.episodes[ALARM], stream.episodes[DRIFT]
    k, now, height = status["center"], status["next_row"] - 1, 0.0
    if status["alarm"] or alarm["open"] or must_blame:
        result = _predict(model, stream.rows[1], model.centers[k], stream.residuals[0, TRUST], FAR)
        alarm["renewed"] = _is_further_fault(stream, result, score, patience)
        if status["alarm"] or must_blame:
            _blame_alarm(stream, model, result, row)
    is_news = follow(alarm, status["alarm"], float(QUIET_ROWS), now, score)
    if status["alarm"] and not is_news:
        tally(stream.tallies[ALARM], now - alarm["start"], stream.verdicts[ALARM])
    if not alarm["due"]:
        status["stacked"], status["rows_steady"] = False, 0

    # An alarm event says it all, so drift's event starts only outside one.
    is_adrift = status["drift"] and (drift["open"] or not (status["rows_over"] or alarm["due"]))
    for j in range(len(row) if is_adrift else 0):
        height = max(height, abs(stream.charts[j]["bias"]) / model.spreads[0, j])
    if is_adrift and height >= drift["peak"] / 2 and not status["rows_off"]:
        status["drift_mode"] = status["mode"]
    if model.summary[0]["move_rows"] and status["mode"] != status["drift_mode"]:
        drift["rows_quiet"] = 0  # a fault may show in only one of the modes
    is_drift_news = follow(drift, is_adrift, 4.0 * QUIET_ROWS, now, height)
    if is_adrift and (is_drift_news or (now % 8 == 0 and not alarm["due"])):  # blame changes slowly
        blame_drift(model, stream.charts, k, row, stream.verdicts[DRIFT])
        tally(stream.tallies[DRIFT], now - drift["start"], stream.verdicts[DRIFT])
    return is_news or is_drift_news
