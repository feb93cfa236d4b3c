"""What happens at each row, as kernels. They hand back to Python when there is news."""

from typing import Any, NamedTuple, cast

import numba
import numpy as np

from streampca.core.arrays import Floats
from streampca.core.checks import read_only
from streampca.core.jit import IS_COMPILED, inlined_kernel, kernel
from streampca.monitor.borrowing import borrowed
from streampca.monitor.chart import (
    RELEASE,
    center,
    classic,
    clip,
    departure,
    drift_chart,
    error_chart,
    ewma_chart,
    jump_chart,
    signal,
    standardise,
)
from streampca.monitor.diagnosis import (
    FIRST_MOVING_ROWS,
    assign_blame,
    best_mode,
    expect,
    further_fault,
    is_moving,
)
from streampca.monitor.events import ALARM, DRIFT, LOST, STUCK, follow, tally
from streampca.monitor.mode import Predictor, select
from streampca.monitor.sensors import MOST_DECIMALS, check, count_decimals
from streampca.monitor.tables import Table, fields
from streampca.monitor.wander import follow_levels

# `level` is the error chart's EWMA, and `ratio` the worst chart's. `decimals` is how many the rows
# come with, and the latest `n_rounded` values have needed only `rounded_to`.
STATUS = fields(
    floats="level ratio evidence",
    integers="mode n_in_window rows_over quiet_rows rows_moving rows_in_mode "
    "rows_steady decimals rounded_to n_rounded",
    flags="alarm drift stacked is_rounded_anew",
)
SCRATCH_ROWS = 6
QUIET_ROWS = 25  # an alarm event ends after this many rows without an alarm
_ROUNDED_VALUES = 6  # at most two a row; each lacks its last decimal by a chance of one in ten
_LASTING_ROWS = 10  # after which the end of a jump is the end of a fault, not a lull in a burst
_DEADBAND = 0.25  # the limits narrow by this share during an alarm, so that it does not chatter
_ESCALATION = 10.0  # times its peak so far, at which an event gives way to a new one
_RISING_ROWS = 5  # in which a rise is still the start of one fault
_HIGHEST_RATIO = 1e6
_compiled: list[Any] = []


class Stream(NamedTuple):
    """All that a row changes, but for the history."""

    status: Table  # (1,)
    window: Floats  # (lags + 1, d) the latest rows, in the plant's units
    health: Table  # (d,)
    charts: Table  # (d,)
    changes: Table  # (d,)
    episodes: Table
    tallies: Table
    verdict: Floats  # (2, d) the blame and the deviations of the latest row that needed them
    scratch: Floats  # (SCRATCH_ROWS + lags + 1, d)


class Policy(NamedTuple):
    sensitivity: float
    min_duration: int
    accept_after: int
    move_rows: int
    most_decimals: int
    always_blame: bool
    may_wander: bool
    warmup: int


@kernel
def collect(rows: Floats, stream: Stream, windows: Floats, n_collected: int) -> tuple[int, int]:
    """Keep the windows of a warm-up until they are full. Returns the rows taken, and the count."""
    for t in range(len(rows)):
        _slide(stream, rows[t])
        is_empty = True
        for j in range(rows.shape[1]):
            check(stream.health[j], rows[t, j], False, False)
            is_empty = is_empty and np.isnan(rows[t, j])
        if not is_empty:
            for lag in range(len(stream.window)):
                for j in range(rows.shape[1]):
                    windows[n_collected, lag, j] = stream.window[lag, j]
            n_collected += 1
            if n_collected == len(windows):
                return t + 1, n_collected
    return len(rows), n_collected


def observe(arguments: tuple[Any, ...]) -> tuple[int, bool]:
    """`_observe`, whose arguments always have the same types, without numba's check of those."""
    if not _compiled:
        types = (
            tuple(map(numba.typeof, (read_only(arguments[0]), *arguments[1:])))
            if IS_COMPILED
            else ()
        )
        _compiled.append(cast(Any, _observe).compile(types) if types else _observe)
    return _compiled[0](*arguments)


@kernel
def _observe(
    rows: Floats,
    now: int,
    stream: Stream,
    modes: Predictor,
    move_range: Floats,
    policy_parts: Any,
    history: Floats,
    marks: Table,
    readings: Table,
    expected: Floats,
) -> tuple[int, bool]:
    """Score rows from number `now` on. Returns how many, and whether the last brought news.

    `expected` is (n, 3, d), or has no rows if it is not wanted.
    """
    rows, stream, modes, history = borrowed((rows, stream, modes, history))
    policy, scratch = Policy(*policy_parts), stream.scratch
    status, window, d = stream.status[0], stream.window, rows.shape[1]
    mode = select(modes, status["mode"])
    z, errors, residuals = scratch[2], scratch[3], scratch[4:SCRATCH_ROWS]
    v = scratch[SCRATCH_ROWS:].reshape(-1)
    for t in range(len(rows)):
        row, slot = rows[t], (now + t) % len(history)
        decimals = min(status["decimals"], policy.most_decimals)
        _slide(stream, row)
        is_news = status["is_rounded_anew"] = decimals != min(
            status["decimals"], policy.most_decimals
        )
        best = best_mode(status, modes, window) if len(modes.mean) > 1 else 0
        if best != status["mode"]:
            enter(stream, best, modes.summary[best, 0]["baseline"], len(window) - 1)
            mode = select(modes, best)
        summary = mode.summary[0]
        sensitivity = policy.sensitivity * (1 + _DEADBAND * status["alarm"])
        limit = summary["baseline"] + (summary["limit"] - summary["baseline"]) / sensitivity

        standardise(window, mode.sensors, mode.units, v)
        center(v, mode.mean, mode.spread, mode.offset)
        has_values = False
        kept, newest, sensors = history[slot], v[len(v) - d :], mode.sensors
        for j in range(d):
            kept[j], z[j] = row[j], newest[j]
            has_values |= sensors[j]["watched"] and not np.isnan(z[j])
        if len(expected):
            expect(mode, z, row, expected[t])

        reading, mark, is_settled = readings[t], marks[slot], has_values
        reading["t2"] = reading["spe"] = 0.0
        if has_values:
            log_error = signal(v, mode, errors, residuals)
            reading["t2"], reading["spe"] = classic(mode, v, scratch)
            ratio = _update_charts(stream, mode, z, log_error, residuals, limit, sensitivity)
            if policy.move_rows:
                is_move = is_moving(status, mode, z, row, ratio, move_range, policy.move_rows)
                has_arrived = status["rows_in_mode"] >= policy.move_rows
                if is_move:
                    if status["rows_moving"] > FIRST_MOVING_ROWS or not has_arrived:
                        restart_charts(stream, summary["baseline"])
                    ratio = np.exp(summary["baseline"] - limit)
                if ratio <= 1:  # a move is no part of either mode
                    is_settled = has_arrived and not status["rows_moving"]
            # Within the limit, a plant that has been followed far from its warm-up scores higher.
            status["ratio"] = (
                ratio if ratio > 1 else 1 - (1 - ratio) / (1 + departure(stream.charts, mode))
            )
            is_news |= _follow_alarm(stream, mode, z, row, errors, now + t, limit, policy)
            if policy.may_wander and is_settled:
                follow_levels(
                    stream.charts, mode, z, residuals[1], status["rows_over"], policy.warmup
                )
        is_news |= _follow_sensors(stream, mode, row, now + t)

        mark["mode"], mark["n_past"] = status["mode"], max(status["n_in_window"] - 1, 0)
        mark["settled"], mark["exceeded"] = is_settled, status["ratio"] > 1
        reading["ready"], reading["mode"] = True, status["mode"]
        reading["limit"] = np.exp(limit)
        reading["score"] = status["ratio"] * reading["limit"]
        reading["alarm"], reading["drift"] = status["alarm"], status["drift"]
        reading["t2_limit"], reading["spe_limit"] = summary["t2_limit"], summary["spe_limit"]
        if is_news:
            return t + 1, True
    return len(rows), False


@kernel
def enter(stream: Stream, mode: int, baseline: float, n_forgotten: int) -> None:
    """Go on in another mode, without the oldest rows of the window."""
    status = stream.status[0]
    status["mode"], status["evidence"], status["stacked"] = mode, 0.0, False
    status["n_in_window"] = len(stream.window) - n_forgotten
    status["rows_in_mode"] = status["rows_moving"] = status["rows_steady"] = 0
    stream.window[:n_forgotten] = np.nan
    restart_charts(stream, baseline)


@kernel
def restart_charts(stream: Stream, baseline: float) -> None:
    stream.status[0]["level"] = baseline
    for chart in stream.charts:
        chart["shift"] = chart["settled"] = chart["residual"] = 0.0
        chart["level"] = chart["drift"] = 0.0
        chart["rows_jumped"], chart["has_level"] = 0, False


@inlined_kernel
def _slide(stream: Stream, row: Floats) -> None:
    """Move the window on by a row, and follow the number of decimals that rows come with."""
    status, window, charts = stream.status[0], stream.window, stream.charts
    newest = window[-1]
    for j in range(len(row)):
        if charts[j]["rows_jumped"]:  # a faulty value must not predict the next
            newest[j] = np.nan
    for lag in range(len(window)):
        older, newer = window[lag], window[min(lag + 1, len(window) - 1)]
        for j in range(len(row)):
            older[j] = newer[j]
    for j in range(len(row)):
        newest[j] = row[j]
    status["n_in_window"] = min(status["n_in_window"] + 1, len(window))

    before = status["decimals"]
    decimals, n_values = count_decimals(row, min(before + 1, MOST_DECIMALS))
    if decimals > before:
        status["decimals"] = count_decimals(row, MOST_DECIMALS)[0]
    if decimals >= before:
        status["n_rounded"] = status["rounded_to"] = 0
    else:
        status["n_rounded"] += min(n_values, 2)
        status["rounded_to"] = max(status["rounded_to"], decimals)
        if status["n_rounded"] >= _ROUNDED_VALUES:
            status["decimals"] = status["rounded_to"]
            status["n_rounded"] = status["rounded_to"] = 0


@inlined_kernel
def _update_charts(
    stream: Stream,
    mode: Predictor,
    z: Floats,
    log_error: float,
    residuals: Floats,
    limit: float,
    sensitivity: float,
) -> float:
    """Returns the worst ratio, and settles whether the plant is adrift."""
    status, baseline = stream.status[0], mode.summary[0]["baseline"]
    charts, changes, sensors, spreads = stream.charts, stream.changes, mode.sensors, mode.spread
    noises, offsets, jump, drift, has_cleared = mode.noise, mode.offset, 0.0, 0.0, False
    margin, biases, apart = 1 / sensitivity, residuals[0], residuals[1]
    for j in range(len(z)):
        if not np.isnan(z[j]):
            chart = charts[j]
            was_away = chart["rows_jumped"] > _LASTING_ROWS
            jump = max(jump, jump_chart(chart, sensors[j], z[j], noises[j], sensitivity))
            has_cleared |= was_away and not chart["rows_jumped"]
    if has_cleared:  # the EWMAs would echo; a fault that goes on takes them out again at once
        status["level"] = min(status["level"], limit)
        for j in range(len(z)):
            chart, sensor = charts[j], sensors[j]
            chart["shift"] = clip(chart["shift"], sensor["shift_limit"] * margin)
            chart["residual"] = clip(chart["residual"], sensor["residual_limit"] * margin)
    status["level"], ratio = error_chart(status["level"], log_error, baseline, limit)
    gross = np.exp(log_error - mode.summary[0]["gross"]) * sensitivity
    ratio = max(ratio, jump, gross if gross > 1 else 0.0)
    for j in range(len(z)):
        chart, sensor, spread = charts[j], sensors[j], spreads[j]
        if not np.isnan(z[j]):
            weight, bound = sensor["smoothing"], sensor["shift_limit"] * margin
            chart["shift"], ratio = ewma_chart(chart["shift"], biases[j], weight, bound, ratio)
            bound = sensor["residual_limit"] * margin
            chart["residual"], ratio = ewma_chart(chart["residual"], apart[j], weight, bound, ratio)
            drift_chart(chart, sensor, spread, offsets[j], sensitivity)
            changes[j]["blamed"] = False
        elif status["alarm"] and changes[j]["blamed"]:
            ratio = max(ratio, status["ratio"])  # a faulty sensor's silence is no recovery
        drift = max(drift, chart["drift"])
    is_free = not stream.episodes[ALARM]["open"]  # an alarm event says it all
    status["drift"] = drift > RELEASE if status["drift"] else is_free and drift > 1 >= ratio
    return min(ratio, _HIGHEST_RATIO)


@inlined_kernel
def _follow_alarm(
    stream: Stream,
    mode: Predictor,
    z: Floats,
    row: Floats,
    errors: Floats,
    now: int,
    limit: float,
    policy: Policy,
) -> bool:
    """Extend the alarm and drift events by a row that has values. Returns whether that is news."""
    status, alarm, drift = stream.status[0], stream.episodes[ALARM], stream.episodes[DRIFT]
    status["rows_over"] = status["rows_over"] + 1 if status["ratio"] > 1 else 0
    status["alarm"] = status["rows_over"] >= policy.min_duration
    status["quiet_rows"] = 0 if status["alarm"] else status["quiet_rows"] + 1
    score = status["ratio"] * np.exp(limit)
    is_due = status["alarm"] or (alarm["open"] and status["quiet_rows"] < QUIET_ROWS)
    if is_due:
        age = alarm["open"] * alarm["n_rows"]
        may_move = policy.move_rows > 0  # and a move would dwarf any fault
        is_far_worse = age > _RISING_ROWS and score > _ESCALATION * alarm["peak"] and not may_move
        is_further = further_fault(status, stream.changes, mode, z, age, may_move)
        alarm["renewed"] = is_further or is_far_worse
    elif alarm["open"]:  # what the fault left in the charts starts no drift
        status["stacked"] = False
        for chart in stream.charts:
            chart["shift"] *= status["drift"]
            chart["settled"] *= status["drift"]
    height = 0.0
    if status["alarm"] or status["drift"] or policy.always_blame:
        height = assign_blame(
            status, stream.charts, stream.changes, mode, z, row, errors, stream.verdict
        )

    is_news = follow(alarm, is_due, status["alarm"], now, score)
    if is_due and not is_news:
        alarm["n_rows"] += 1
        if status["alarm"]:
            tally(stream.tallies[ALARM], now - alarm["start"], stream.verdict)
            is_news = 0 < policy.accept_after <= alarm["n_rows"]
    if follow(drift, status["drift"], True, now, height):
        return True
    if status["drift"] and not is_due:
        tally(stream.tallies[DRIFT], now - drift["start"], stream.verdict)
    return is_news


@inlined_kernel
def _follow_sensors(stream: Stream, mode: Predictor, row: Floats, now: int) -> bool:
    healths, sensors, episodes, is_news = stream.health, mode.sensors, stream.episodes, False
    for j in range(len(row)):
        health, sensor = healths[j], sensors[j]
        check(health, row[j], not sensor["constant"], sensor["watched"] or health["lost"])
        stuck, lost = episodes[STUCK + 2 * j], episodes[LOST + 2 * j]
        if not (health["stuck"] | health["lost"] | stuck["open"] | lost["open"]):
            continue
        is_news |= follow(stuck, health["stuck"], True, now, float(health["rows_held"]))
        is_news |= follow(lost, health["lost"], True, now, float(health["rows_missing"]))
    return is_news
