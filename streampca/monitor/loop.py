"""What happens at each row, as kernels. They hand back to Python when there is news."""

from typing import Any

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import LazyRowKernel, borrowed, inner_kernel, kernel
from streampca.core.linalg import dot
from streampca.monitor.charts import CLIP, QUICK, RELEASE, follow_wander, update_alarm, update_drift
from streampca.monitor.diagnosis import expect, follow_events
from streampca.monitor.events import ONSET_ROWS, follow_health
from streampca.monitor.inputs import predict
from streampca.monitor.residuals import BAND, PLAIN, TRUST, Scorer, locate, standardise, surprise
from streampca.monitor.schema import ALARM, FARTHEST, Stream


@LazyRowKernel
def observe(
    rows: Floats, now: int, accept_after: int, must_blame: bool, state: Any, outputs: Any
) -> tuple[int, bool]:
    """Score rows from number `now` on. Returns how many, and whether the last brought news.

    The outputs are the readings, and (n, 3, d) expected values, or (0, 3, d) for none.
    """
    rows, (stream, model, curves), (readings, expected) = borrowed((rows, state, outputs))
    status, summary, alarm = stream.status[0], model.summary[0], stream.episodes[ALARM]
    for t in range(len(rows)):
        row, reading, slot = rows[t], readings[t], (now + t) % len(stream.history)
        reading["extrapolating"] = len(stream.lags) > 0 and predict(stream, curves, row)
        has_values, status["next_row"] = _slide(stream, model, row, slot), now + t + 1
        sensitivity = status["sensitivity"] / (RELEASE if status["alarm"] else 1.0)
        limit = min(np.exp(summary["error_width"] / sensitivity) + 1e-9, FARTHEST)
        reading["t2"], reading["spe"], k = 0.0, 0.0, status["center"]
        is_news = status["next_row"] % status["interval"] == 0
        if has_values:
            k, patience = _score(stream, model, limit)
            reading["t2"], reading["spe"] = _classic(stream, model)
            status["rows_over"] = status["rows_over"] + 1 if status["ratio"] > 1 else 0
            status["alarm"] = status["rows_over"] >= status["min_duration"]
            score = status["ratio"] * limit
            is_news |= follow_events(stream, model, row, score, patience, must_blame)
            # A young alarm may only mean that the resolution has changed, which a review tells.
            is_news |= alarm["n_rows"] == ONSET_ROWS or 0 < accept_after <= alarm["n_rows"]
        if len(expected):
            expect(stream, model, k, row, expected[t])
        is_news |= follow_health(stream, model, row, now + t)
        mark = stream.marks[slot]
        mark["follows_gap"], status["follows_gap"] = status["follows_gap"], False
        reading["alarm"] = mark["alarm"] = status["alarm"]
        reading["drift"] = mark["drift"] = status["drift"]
        reading["ready"], reading["mode"] = True, status["mode"]
        reading["score"], reading["limit"] = status["ratio"] * limit, limit
        reading["t2_limit"], reading["spe_limit"] = summary["t2_limit"], summary["spe_limit"]
        if is_news:
            return t + 1, True
    return len(rows), False


@inner_kernel
def _slide(stream: Stream, model: Scorer, row: Floats, slot: int) -> bool:
    """Take a row into the window and standardise that. Returns whether it has a watched value."""
    window, (depth, d), has_values = stream.window.reshape(-1), stream.window.shape, False
    newest, cells = stream.window[-1], stream.cells.reshape((1, depth, d))
    for j in range(d):
        if stream.charts[j]["jump"]:  # a faulty value must not predict the next
            newest[j] = np.nan
    for i in range(len(window) - d):
        window[i] = window[i + d]
    for j in range(d):
        newest[j], stream.history[slot, j] = row[j] - stream.explained[j], row[j]
    standardise(window.reshape((1, depth, d)), model.sensors, model.units, cells)
    for j in range(d):
        z = stream.rows[0, j] = cells[0, depth - 1, j]
        stream.rows[1, j] = z - stream.charts[j]["offset"]
        has_values |= model.sensors[j]["watched"] & (z == z)
    return has_values


@kernel
def restart_alarm(stream: Stream) -> None:
    """Lower the alarm's charts, and score the next row without a past."""
    status, stream.window[:-1] = stream.status[0], np.nan
    status["error"], status["rows_steady"], status["follows_gap"] = 0.0, 0, True
    for chart in stream.charts:
        chart["evidence"] = chart["jump"] = 0.0
        chart["has_level"] = chart["blamed"] = False


@inner_kernel
def _score(stream: Stream, model: Scorer, limit: float) -> tuple[int, int]:
    """Update both tiers' charts with a row that has values, and settle `ratio` and `drift`.

    Returns z's nearest centre; and the rows that a move between modes may take, if this may be one.
    """
    status, summary, charts = stream.status[0], model.summary[0], stream.charts
    z, y, center, d = stream.rows[0], stream.rows[1], stream.rows[2], len(charts)
    median, width, own = summary["distance_median"], summary["distance_width"], stream.residuals[0]
    k, distance = locate(model, y, stream.widening[0], own)
    status["center"], fits = k, distance - median < CLIP * width
    if model.modes[k] != status["mode"]:
        status["mode"], status["arriving"], status["rows_steady"] = model.modes[k], True, 0
        if fits:
            stream.cells[:-d] = np.nan
            restart_alarm(stream)
    is_same, n_away, is_within = True, 0, True
    for j in range(d):
        center[j], sensor = model.centers[k, j] + charts[j]["offset"], model.sensors[j]
        is_same &= charts[j]["offset"] == 0 and stream.widening[0, j] == 1
        n_away += abs(own[PLAIN, j]) > BAND * model.spreads[0, j]
        is_within &= charts[j]["blamed"] or not 0 < sensor["reach"] < abs(z[j] - sensor["middle"])
    error = surprise(model, z, stream.cells, center, own) - summary["error_median"]
    if not is_same:  # limits that an input has widened must not end a drift
        least, own = min(distance - width, median + width), stream.residuals[1]
        k, distance = locate(model, z, stream.widening[int(status["drift"])], own)
        for chart in charts[: d if distance < least else 0]:  # what was followed has gone away
            chart["level"], chart["offset"] = chart["level"] + chart["offset"], 0.0
    ratio = update_alarm(stream, model, error)

    # A move between modes keeps within the warm-up's values, and soon takes several sensors.
    is_off = summary["move_rows"] > 0 and (ratio > 1 or not fits)
    status["rows_off"] = status["rows_off"] + 1 if is_off else 0
    status["arriving"] &= is_off
    is_young = status["rows_off"] <= CLIP and not status["arriving"]  # it may yet be a fault
    is_moving = is_within and (n_away >= min(2, d) or is_young or status["arriving"])
    if is_moving and 0 < status["rows_off"] <= summary["move_rows"] and not status["alarm"]:
        if not is_young:
            restart_alarm(stream)
            stream.window[-1] = np.nan
        status["ratio"] = 1 / limit
        return k, 0
    update_drift(stream, model, (distance - median) / width, own)
    signal = min((error + distance - median) / 2, np.log(FARTHEST))
    status["departure"] += QUICK * (signal - status["departure"])
    usual = np.exp(status["departure"])
    status["ratio"] = min(ratio, FARTHEST) if ratio > 1 else usual / (usual + limit - 1)
    if status["adapt"]:
        follow_wander(stream, model)
    return k, summary["move_rows"] if is_within and 2 * n_away > d else 0


@inner_kernel
def _classic(stream: Stream, model: Scorer) -> tuple[float, float]:
    """With u = axes v: T² = sum(u² / variances), and SPE = |v|² - |u|².

    v is z with missing cells filled. In another mode than the first, it is taken about its centre.
    """
    z, center, own, v = stream.rows[0], stream.rows[2], stream.residuals[0], stream.residuals[1, 0]
    for j in range(len(z)):
        v[j] = center[j] + own[PLAIN, j] / own[TRUST, j] if np.isnan(z[j]) else z[j]
        v[j] -= center[j] if stream.status[0]["mode"] else 0.0
        if not model.sensors[j]["varies"]:
            v[j] /= model.spreads[0, j]
    t2, spe = 0.0, dot(v, v)
    for a in range(len(model.axes)):
        square = dot(v, model.axes[a]) ** 2
        t2, spe = t2 + square / model.variances[a], spe - square
    return t2, max(spe, 0.0)
