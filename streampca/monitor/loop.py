"""What happens at each row, as kernels. They hand back to Python when there is news."""

from typing import Any, NamedTuple

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import LazyRowKernel, borrowed, inlined_kernel, kernel
from streampca.core.linalg import dot
from streampca.monitor.charts import CLIP, QUICK, RELEASE, SLOW, follow_wander, update, update_jump
from streampca.monitor.diagnosis import blame_alarm, blame_drift, expect, further_fault, is_moving
from streampca.monitor.events import ALARM, DRIFT, LOST, QUIET_ROWS, STUCK, follow, tally
from streampca.monitor.gaussian import prediction_error, transform
from streampca.monitor.inputs import predict
from streampca.monitor.residuals import (
    BLIND,
    FARTHEST,
    Scorer,
    clip,
    count_seen,
    locate,
    log_distance,
    standardise,
    subtract,
)
from streampca.monitor.sensors import check, follow_decimals
from streampca.monitor.tables import Table, fields

# `error` is the alarm's chart of the prediction error, and `distance` drift's chart of the whole
# row. `departure` is the EWMA of both their signals, which ranks the rows within the limit.
# `ratio` is the score over its limit, and `onset` the peak of the alarm event's first rows.
# `rows_over` counts rows above the limit, and `rows_off` those that may be a move between modes.
STATUS = fields(
    floats="error distance departure ratio onset",
    integers="center mode drift_mode next_row rows_over rows_off rows_steady decimals rounded_to "
    "n_rounded",
    flags="alarm drift was_adrift arriving stacked follows_gap",
)
# The rows of the scratch array. What `locate` gives takes four, and the window takes the rest.
_Z, _Y, _ERRORS, _CENTER, _FOLLOWED, _, _, _, _VOUCHED, _, _, _, WINDOW = range(13)
_PATIENCE = 1000  # rows in alarm, over which offsets regain their speed
_ESCALATION = 10.0  # times the peak of its onset, at which an alarm event gives way to a new one


class Stream(NamedTuple):
    """All that a row changes, but for the history."""

    status: Table  # (1,)
    window: Floats  # (lags + 1, d) the latest rows, less what the inputs explain
    health: Table  # (d,)
    charts: Table  # (d,)
    changes: Floats  # (4, d) the state of `further_fault`
    lags: Floats  # (4, q) the state of `predict`
    episodes: Table
    tallies: Table
    effects: Floats  # (3, d) what the inputs explain of each sensor, the trust in that, and ones
    verdicts: Floats  # (2, 3, d) the latest for the alarm and for drift
    scratch: Floats  # (WINDOW + lags + 1, d)


class Policy(NamedTuple):
    sensitivity: float
    min_duration: int
    accept_after: int
    always_blame: bool
    may_wander: bool
    warmup: int


@kernel
def check_all(rows: Floats, stream: Stream) -> None:
    """Learn the sensors' habits from rows of a warm-up."""
    for row in rows:
        follow_decimals(stream.status[0], row)
        for j in range(len(row)):
            check(stream.health[j], row[j], False, False)


@LazyRowKernel
def observe(rows: Floats, now: int, state: Any, policy: Any, outputs: Any) -> tuple[int, bool]:
    """`_observe`, without numba's check of the arguments' types, which takes longer than a row."""
    return _observe(rows, now, state, Policy(*policy), outputs)


@kernel
def _observe(rows: Floats, now: int, state: Any, policy: Policy, outputs: Any) -> tuple[int, bool]:
    """Score rows from number `now` on. Returns how many, and whether the last brought news.

    The state is the stream, the mixture's `Scorer` and the inputs' `Curves`. The outputs are the
    history's rows and marks, the readings, and (n, 3, d) expected values, or (0, 3, d) for none.
    """
    rows, (stream, mixture, curves), outputs = borrowed((rows, state, outputs))
    history, marks, readings, expected = outputs
    status, summary, charts, d = stream.status[0], mixture.summary[0], stream.charts, rows.shape[1]
    z, y, v = stream.scratch[_Z], stream.scratch[_Y], stream.scratch[WINDOW:].reshape(-1)
    for t in range(len(rows)):
        row, reading, slot = rows[t], readings[t], (now + t) % len(history)
        decimals = min(status["decimals"], summary["most_decimals"])
        follow_decimals(status, row)
        is_news = decimals != min(status["decimals"], summary["most_decimals"])
        is_beyond = len(curves.columns) > 0 and predict(curves, stream.lags, row, stream.effects)
        _slide(stream, row)
        standardise(stream.window, mixture.sensors, mixture.units, v)
        kept, newest = history[slot], v[len(v) - d :]
        for j in range(d):
            kept[j], z[j], y[j] = row[j], newest[j], newest[j] - charts[j]["offset"]
        if len(expected):
            expect(mixture, status["mode"], z, row, stream.effects, expected[t])

        sensitivity = policy.sensitivity / (RELEASE if status["alarm"] else 1.0)
        limit = min(np.exp(summary["error_width"] / sensitivity) + 1e-9, FARTHEST)
        n_seen, has_values = count_seen(z, mixture.sensors)
        reading["t2"] = reading["spe"] = 0.0
        if has_values:
            _score(stream, mixture, n_seen, limit, policy)
            reading["t2"], reading["spe"] = _classic(stream, mixture)
            is_news |= _follow_events(stream, mixture, row, now + t, limit, policy)
        is_news |= _follow_sensors(stream, mixture, row, now + t)

        mark, is_amiss = marks[slot], status["ratio"] > 1 or status["drift"] or status["rows_off"]
        mark["alarm"], mark["quiet"] = status["alarm"], has_values and not (is_amiss or is_beyond)
        mark["follows_gap"], status["follows_gap"] = status["follows_gap"], False
        reading["ready"], reading["extrapolating"] = True, is_beyond
        reading["mode"], status["next_row"] = status["mode"], now + t + 1
        reading["score"], reading["limit"] = status["ratio"] * limit, limit
        reading["alarm"], reading["drift"] = status["alarm"], status["drift"]
        reading["t2_limit"], reading["spe_limit"] = summary["t2_limit"], summary["spe_limit"]
        if is_news:
            return t + 1, True
    return len(rows), False


@inlined_kernel
def _slide(stream: Stream, row: Floats) -> None:
    window, charts, newest = stream.window, stream.charts, stream.window[-1]
    for j in range(len(row)):
        if charts[j]["jump"]:  # a faulty value must not predict the next
            newest[j] = np.nan
    for lag in range(len(window) - 1):
        older, newer = window[lag], window[lag + 1]
        for j in range(len(row)):
            older[j] = newer[j]
    for j in range(len(row)):
        newest[j] = row[j] - stream.effects[0, j]


@kernel
def restart_alarm(stream: Stream) -> None:
    """Lower the alarm's charts, and score the next row without a past."""
    status = stream.status[0]
    status["error"], status["rows_steady"], status["follows_gap"] = 0.0, 0, True
    stream.window[:-1] = np.nan
    for chart in stream.charts:
        chart["shift"] = chart["evidence"] = chart["jump"] = 0.0
        chart["has_level"] = chart["blamed"] = False


@inlined_kernel
def _score(stream: Stream, mixture: Scorer, n_seen: int, limit: float, policy: Policy) -> None:
    """Update both tiers' charts with a row that has values, and settle `ratio` and `drift`."""
    status, summary, scratch = stream.status[0], mixture.summary[0], stream.scratch
    z, y, center, v = scratch[_Z], scratch[_Y], scratch[_CENTER], scratch[WINDOW:].reshape(-1)
    followed, vouched = scratch[_FOLLOWED:_VOUCHED], scratch[_VOUCHED:WINDOW]
    k, distance = locate(y, mixture, stream.effects[1], followed)
    distance = log_distance(distance, n_seen, summary["n_varying"]) - summary["distance_median"]
    fits, is_same = distance < CLIP * summary["distance_width"], True
    if mixture.modes[k] != status["mode"]:
        status["mode"], status["arriving"] = mixture.modes[k], True
        if fits:
            v[: len(v) - len(z)] = np.nan
            restart_alarm(stream)
    for j in range(len(z)):
        center[j] = mixture.centers[k, j] + stream.charts[j]["offset"]
        is_same &= stream.charts[j]["offset"] == 0 and stream.effects[1, j] == 1
    subtract(v, center, followed[2])
    error = prediction_error(mixture.whitener, mixture.window_precision, v, scratch[_ERRORS])
    error = log_distance(error, n_seen, summary["n_varying"]) - summary["error_median"]
    transform(mixture.bias_gain, scratch[_ERRORS], followed[3])
    if is_same:
        vouched = followed
    else:  # limits that an input has widened must not end a drift
        least = distance - summary["distance_width"]
        distance = locate(z, mixture, stream.effects[2 if status["drift"] else 1], vouched)[1]
        distance = log_distance(distance, n_seen, summary["n_varying"]) - summary["distance_median"]
        if distance < min(least, summary["distance_width"]):  # what was followed has gone away
            for chart in stream.charts:
                chart["level"], chart["offset"] = chart["level"] + chart["offset"], 0.0
    has_cleared = _update_jumps(stream, mixture, vouched[0], 1 / np.sqrt(policy.sensitivity))
    if has_cleared and error < summary["error_width"]:
        _end_echo(stream)
    ratio = _update_alarm(stream, mixture, error, policy.sensitivity)
    is_off = summary["move_rows"] > 0 and (ratio > 1 or not fits)
    status["center"], status["rows_off"] = k, status["rows_off"] + 1 if is_off else 0
    status["arriving"] &= is_off
    may_move = is_off and not status["alarm"]
    if may_move and is_moving(status, mixture, followed[0], z, summary["move_rows"]):
        if status["arriving"] or status["rows_off"] > CLIP:  # before that it may be a fault
            restart_alarm(stream)
            stream.window[-1] = np.nan
        status["ratio"] = 1 / limit
        return
    _update_drift(stream, mixture, distance, vouched, policy.sensitivity)
    signal = min((error + distance) / 2, np.log(FARTHEST))
    status["departure"] += QUICK * (signal - status["departure"])
    usual = np.exp(status["departure"])
    status["ratio"] = min(ratio, FARTHEST) if ratio > 1 else usual / (usual + limit - 1)
    if policy.may_wander:
        # In an alarm the offsets stop, so that a fault is not followed. An alarm that only wander
        # keeps up must end, so they start again slowly, but only while drift shows the fault.
        share = min((status["rows_over"] + 1) / _PATIENCE, 0.9) * status["drift"]
        outward = share if ratio > 1 else 1.0
        follow_wander(mixture, stream.charts, y, followed[1], outward, policy.warmup)


@inlined_kernel
def _update_jumps(stream: Stream, mixture: Scorer, residual: Floats, margin: float) -> bool:
    """Returns whether a sensor has just come back from a fault, and no other is away."""
    y, followed = stream.scratch[_Y], stream.scratch[_FOLLOWED:_VOUCHED]
    has_cleared = is_away = False
    for j in range(len(y)):
        chart, sensor, before = stream.charts[j], mixture.sensors[j], stream.charts[j]["jump"]
        if not np.isnan(y[j]):
            update_jump(chart, sensor, y[j], followed[:, j], sensor["jump_bound"] * margin)
            is_back = abs(chart["bias"]) > CLIP * max(abs(residual[j]), mixture.spreads[0, j])
            is_away |= stream.effects[1, j] < RELEASE  # a doubtful input proves nothing
            if is_back and stream.effects[1, j] >= RELEASE:
                chart["drift"], has_cleared = clip(chart["drift"], 0.5), True
        has_cleared |= before > 0
        is_away |= chart["jump"] > 0
    return has_cleared and not is_away


@inlined_kernel
def _end_echo(stream: Stream) -> None:
    """Lower the charts that a fault has left high, but for those of an earlier drift."""
    status = stream.status[0]
    most = np.inf if status["was_adrift"] else 0.5
    status["error"], status["distance"] = min(status["error"], 0.5), min(status["distance"], most)
    for chart in stream.charts:
        chart["shift"], chart["evidence"] = clip(chart["shift"], 0.5), clip(chart["evidence"], 0.5)
        chart["drift"] = clip(chart["drift"], most)


@inlined_kernel
def _update_alarm(stream: Stream, mixture: Scorer, error: float, sensitivity: float) -> float:
    """Returns the height of the highest chart."""
    status, summary, scratch = stream.status[0], mixture.summary[0], stream.scratch
    y, residuals = scratch[_Y], scratch[_FOLLOWED:_VOUCHED]
    # Sensitivity scales the signals, since the charts' heights are capped.
    width, level = summary["error_width"] / sensitivity, RELEASE if status["alarm"] else 1.0
    unclipped = status["error"] + QUICK * (error / width - status["error"])
    status["error"] = update(status["error"], error / width, QUICK)
    ratio = np.exp(error - summary["gross_error"] * np.sqrt(level / sensitivity))
    if status["error"] > level:
        ratio = max(ratio, np.exp(width * (max(unclipped, status["error"]) - level)))
    for j in range(len(y)):
        chart, sensor = stream.charts[j], mixture.sensors[j]
        if not np.isnan(y[j]):
            shift = sensitivity * residuals[1, j] / sensor["shift_limit"]
            evidence = sensitivity * residuals[3, j] / sensor["evidence_limit"]
            chart["shift"] = update(chart["shift"], shift, sensor["quick"])
            chart["evidence"] = update(chart["evidence"], evidence, sensor["quick"])
            chart["blamed"] = False
        elif status["alarm"] and chart["blamed"]:
            ratio = max(ratio, status["ratio"])  # a faulty sensor's silence is no recovery
        height = max(abs(chart["shift"]), abs(chart["evidence"]))
        ratio = max(ratio, chart["jump"], height / level)
    return ratio


@inlined_kernel
def _update_drift(
    stream: Stream, mixture: Scorer, distance: float, residuals: Floats, sensitivity: float
) -> None:
    status, z, width = stream.status[0], stream.scratch[_Z], mixture.summary[0]["distance_width"]
    height = status["distance"] = update(status["distance"], sensitivity * distance / width, SLOW)
    for j in range(len(z)):
        chart, sensor, residual = stream.charts[j], mixture.sensors[j], residuals[0, j]
        if not np.isnan(z[j]):
            signal = sensitivity * residuals[1, j] / sensor["drift_bound"]
            chart["drift"] = update(chart["drift"], signal, sensor["slow"])
            bias = chart["bias"] + sensor["quick"] * (residual - chart["bias"])
            chart["bias"] = clip(bias, abs(residual) + CLIP * mixture.spreads[0, j])
        height = max(height, abs(chart["drift"]))
    # What an alarm that has just stopped leaves in the charts must not start a drift event.
    episodes = stream.episodes
    is_echo = episodes[ALARM]["open"] and not (status["alarm"] or episodes[DRIFT]["open"])
    status["drift"] = height > (RELEASE if status["drift"] and not is_echo else 1.0)


@inlined_kernel
def _classic(stream: Stream, mixture: Scorer) -> tuple[float, float]:
    """With y = components z: T² = sum(y² / variances), and SPE = |z|² - |y|².

    Missing cells are filled, and a row in another mode than the first is taken about its centre.
    """
    center, residuals = stream.scratch[_CENTER], stream.scratch[_FOLLOWED:_VOUCHED]
    z, components, d = stream.scratch[_VOUCHED], mixture.components, len(center)
    for j in range(d):
        x = stream.scratch[_Z, j]
        z[j] = center[j] + residuals[0, j] / residuals[2, j] if np.isnan(x) else x
        z[j] -= center[j] if stream.status[0]["mode"] else 0.0
        if mixture.sensors[j]["constant"]:
            z[j] /= mixture.spreads[0, j]
    t2, spe = 0.0, dot(z, z)
    for a in range(len(components)):
        square = dot(z, components[a]) ** 2
        t2, spe = t2 + square / max(components[a, d], 1e-9), spe - square
    return t2, max(spe, 0.0)


@inlined_kernel
def _follow_events(
    stream: Stream, mixture: Scorer, row: Floats, now: int, limit: float, policy: Policy
) -> bool:
    """Extend the alarm and drift events by a row that has values. Returns whether that is news."""
    status, alarm, drift = stream.status[0], stream.episodes[ALARM], stream.episodes[DRIFT]
    scratch, y, verdicts = stream.scratch, stream.scratch[_Y], stream.verdicts
    status["rows_over"] = status["rows_over"] + 1 if status["ratio"] > 1 else 0
    status["alarm"] = status["rows_over"] >= policy.min_duration
    status["was_adrift"] = status["was_adrift"] if status["rows_over"] else status["drift"]
    score, is_due = status["ratio"] * limit, _is_due(alarm, status["alarm"], QUIET_ROWS)
    status["stacked"] &= is_due
    may_move = mixture.summary[0]["move_rows"] > 0  # and a move would dwarf any fault
    if is_due:
        age = alarm["n_rows"]
        status["onset"] = alarm["peak"] if age <= QUIET_ROWS else status["onset"]
        is_far_worse = age > 5 and score > _ESCALATION * status["onset"] and not may_move
        is_further = further_fault(status, stream.changes, mixture, y, age, may_move)
        alarm["renewed"] = is_further or (is_far_worse and status["alarm"])
    if status["alarm"] or policy.always_blame:
        blame_alarm(stream, mixture, y, row, scratch[_ERRORS], scratch[_FOLLOWED + 2])
    is_news = follow(alarm, is_due, status["alarm"], now, score)
    if status["alarm"] and not is_news:
        tally(stream.tallies[ALARM], now - alarm["start"], verdicts[ALARM])
        is_news = 0 < policy.accept_after <= alarm["n_rows"]

    # An alarm event says it all, so drift's event starts only outside one.
    is_adrift = status["drift"] and (drift["open"] or not (status["rows_over"] or is_due))
    is_tallied, height = is_adrift and (not drift["open"] or now % 8 == 0), 0.0
    for j in range(len(row) if is_adrift else 0):
        height = max(height, abs(stream.charts[j]["bias"]) / mixture.spreads[0, j])
    if is_tallied:  # not at every row, since its blame changes slowly
        blame_drift(stream.charts, mixture, status["center"], row, verdicts[DRIFT])
        if is_due:  # an alarm on other sensors is no part of this drift
            blames = np.array([entry["blame"] for entry in stream.tallies[DRIFT, 0]])
            verdicts[DRIFT, 0] *= blames > blames.max() / 2
    # A fault may show in only one of the modes that the plant moves between.
    is_held = is_adrift or (may_move and drift["open"] and status["mode"] != status["drift_mode"])
    if is_adrift and height >= drift["peak"] / 2 and not status["rows_off"]:
        status["drift_mode"] = status["mode"]
    if follow(drift, _is_due(drift, is_held, 4 * QUIET_ROWS), is_adrift, now, height):
        return True
    if is_tallied:
        tally(stream.tallies[DRIFT], now - drift["start"], verdicts[DRIFT])
    return is_news


@inlined_kernel
def _is_due(episode: Any, is_high: bool, quiet_rows: int) -> bool:
    episode["rows_quiet"] = 0 if is_high else episode["rows_quiet"] + 1
    return is_high or (episode["open"] and episode["rows_quiet"] < quiet_rows)


@inlined_kernel
def _follow_sensors(stream: Stream, mixture: Scorer, row: Floats, now: int) -> bool:
    healths, sensors, episodes, is_news = stream.health, mixture.sensors, stream.episodes, False
    trusts = mixture.trusts[min(stream.status[0]["center"], len(mixture.trusts) - 1)]
    for j in range(len(row)):
        health, sensor = healths[j], sensors[j]
        is_used = (sensor["watched"] and trusts[j] > BLIND) or health["is_input"]
        is_used &= not health["muted"]
        check(health, row[j], is_used and (health["is_input"] or not sensor["constant"]), is_used)
        stuck, lost = episodes[STUCK + 2 * j], episodes[LOST + 2 * j]
        if health["stuck"] | health["lost"] | stuck["open"] | lost["open"]:
            is_news |= follow(stuck, health["stuck"], True, now, float(health["rows_held"]))
            is_news |= follow(lost, health["lost"], True, now, float(health["rows_missing"]))
    return is_news
