"""Control charts, and their limits, which come from how they behave on healthy rows.

A chart is an EWMA of some signal over its limit, so that a height above 1 is out of control. The
alarm's charts are quick, and see y, in which wander is followed. Drift's are slow, and see z.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import inlined_kernel, inner_kernel, kernel
from streampca.monitor.residuals import CONDITIONAL, EVIDENCE, FAR, PLAIN, TRUST, Scorer, clip
from streampca.monitor.schema import ALARM, CHART, DRIFT, FARTHEST, Entry, Stream, Table, blank

WARMUP = 500  # rows, by default; as many tell a late sensor's scale, or the present resolution
QUICK, SLOW = 0.15, 0.03  # the weights of the newest row
LEAD_ROWS = int(5 / SLOW)  # after which a slow chart has forgotten its start
RELEASE = 0.6  # a chart that is out of control stays so down to this height, or it would chatter
CLIP = 3.0  # the most that one row counts for, so that a spike does not echo
_CAP = 1.5  # the most that a chart keeps, so that it falls soon after a fault's end
_GROWTH = 8.0  # of its offset in a warm-up is added to a speed, since wander gathers pace slowly

# benchmarks/monitor.py varies these on half of the plants.
ERROR_MARGIN = 1.8  # times the height that the chart of the error seldom passes on healthy rows
EVIDENCE_MARGIN, JUMP_MARGIN, DRIFT_MARGIN = 2.0, 1.8, 2.4  # likewise

LIMITS = "evidence_limit", "drift_limit", "jump_limit"
_LEAST_EVIDENCE = 2.7  # standard deviations
_LEAST_WIDTH = 0.35
_LEAST_GROSS = 3.9  # the log of an error 50 times the usual; a seam between recordings gives less
_SIGMAS = 5.0  # the least limits, in standard deviations of a chart of independent rows
_TOLERANCE = 1.2  # times the height that rows reach once they are vouched for
_ROW_CHARTS = ("error", QUICK), ("distance", SLOW)


@inlined_kernel
def _update(height: float, signal: float, weight: float) -> float:
    return clip(height + weight * (clip(signal, CLIP) - height), _CAP)


@inlined_kernel
def _update_jump(chart: Entry, sensor: Entry, y: float, residuals: Floats, limit: float) -> float:
    """A smooth sensor's step surprises the predictor only once. This chart holds while it lasts.

    Returns the way from the level, unless that ends near a centre: that is a return to normal.
    """
    step = y - chart["level"] if chart["has_level"] else 0.0
    if sensor["angle"]:
        step -= 360 / sensor["scale"] * np.rint(step * sensor["scale"] / 360)
    way = min(abs(step) * residuals[TRUST], 2 * abs(residuals[PLAIN]))
    if way > (limit / 2 if chart["jump"] else limit):
        chart["jump"] = min(2 * way / limit, FARTHEST)
    else:
        chart["level"] = y if chart["jump"] else y - step * (1 - QUICK)
        chart["jump"], chart["has_level"] = 0.0, True
    return way


@inner_kernel
def update_alarm(stream: Stream, model: Scorer, error: float) -> float:
    """Returns the highest chart's height. Sensitivity scales the signals, as heights are capped."""
    status, summary, own = stream.status[0], model.summary[0], stream.residuals[0]
    y, gain, level = stream.rows[1], status["sensitivity"], RELEASE if status["alarm"] else 1.0
    width, margin = summary["error_width"] / gain, 1 / np.sqrt(gain)
    is_back, is_away = False, error > summary["error_width"]
    for j in range(len(y)):
        chart, sensor = stream.charts[j], model.sensors[j]
        is_back |= chart["jump"] > 0
        if not np.isnan(y[j]):
            _update_jump(chart, sensor, y[j], own[:, j], sensor["jump_bound"] * margin)
            way = max(abs(own[PLAIN, j] + chart["offset"] * own[TRUST, j]), model.spreads[0, j])
            if stream.widening[0, j] >= RELEASE and abs(chart["bias"]) > CLIP * way:
                chart["drift"], is_back = clip(chart["drift"], 0.5), True
        is_away |= chart["jump"] > 0 or stream.widening[0, j] < RELEASE  # doubt proves nothing
    # When the last sensor is back, its echo in the charts ends, unless drift was there before.
    most = 0.5 if is_back and not is_away else np.inf
    most_drift = np.inf if stream.episodes[DRIFT]["open"] else most
    before, status["distance"] = min(status["error"], most), min(status["distance"], most_drift)
    status["error"] = _update(before, error / width, QUICK)
    ratio = np.exp(error - summary["gross_error"] * np.sqrt(level / gain))
    if status["error"] > level:
        unclipped = max(before + QUICK * (error / width - before), status["error"])
        ratio = max(ratio, np.exp(width * (unclipped - level)))
    for j in range(len(y)):
        chart, sensor = stream.charts[j], model.sensors[j]
        if not np.isnan(y[j]):
            signal = gain * own[EVIDENCE, j] / sensor["evidence_limit"]
            chart["evidence"] = _update(clip(chart["evidence"], most), signal, sensor["quick"])
            chart["drift"], chart["blamed"] = clip(chart["drift"], most_drift), False
        elif status["alarm"] and chart["blamed"]:
            ratio = max(ratio, status["ratio"])  # a faulty sensor's silence is no recovery
        ratio = max(ratio, chart["jump"], abs(chart["evidence"]) / level)
    return ratio


@inner_kernel
def update_drift(stream: Stream, model: Scorer, distance: float, own: Floats) -> None:
    """By z's distance, over its limit, and its `own` residuals."""
    status, episodes, gain = stream.status[0], stream.episodes, stream.status[0]["sensitivity"]
    height = status["distance"] = _update(status["distance"], gain * distance, SLOW)
    for j in range(len(stream.charts)):
        chart, sensor = stream.charts[j], model.sensors[j]
        if not np.isnan(stream.rows[0, j]):
            signal = gain * own[CONDITIONAL, j] / sensor["drift_bound"]
            chart["drift"] = _update(chart["drift"], signal, sensor["slow"])
            bias = chart["bias"] + sensor["quick"] * (own[PLAIN, j] - chart["bias"])
            chart["bias"] = clip(bias, abs(own[PLAIN, j]) + CLIP * model.spreads[0, j])
        height = max(height, abs(chart["drift"]))
    # What an alarm that has just stopped leaves in the charts must not start a drift event.
    is_echo = episodes[ALARM]["open"] and not (status["alarm"] or episodes[DRIFT]["open"])
    status["drift"] = height > (RELEASE if status["drift"] and not is_echo else 1.0)


@inner_kernel
def follow_wander(stream: Stream, model: Scorer) -> None:
    """Move each sensor's offset the way of its conditional residual, at up to its speed.

    In an alarm, offsets stop moving away from the baseline, so that a fault is not followed. An
    alarm that only wander keeps up must end, so they start again slowly while drift shows it.
    """
    status, y, warmup = stream.status[0], stream.rows[1], stream.status[0]["warmup"]
    patience = min((status["rows_over"] + 1) / (2 * WARMUP), 0.9) * status["drift"]
    for j in range(len(y)):
        chart, speed, unit = stream.charts[j], model.sensors[j]["speed"], model.spreads[1, j]
        offset, pull = chart["offset"], stream.residuals[0, CONDITIONAL, j]
        outward = patience if status["ratio"] > 1 else 1.0
        if chart["jump"]:
            if outward and not np.isnan(y[j]):  # a jump ends when wander could explain it
                chart["level"] += clip(y[j] - chart["level"], speed * max(warmup / WARMUP, 1.0))
        elif speed or offset or abs(chart["drift"]) > RELEASE:
            outward *= speed > 0 or outward == 1  # a steady sensor may creep, but not in an alarm
            speed = speed + _GROWTH / warmup * abs(offset) if speed else unit / warmup
            # With a higher gain, sensors that are tied to each other would chase each other.
            step = clip(pull, 1.0) * min(speed, QUICK * unit * max(abs(pull), 1.0))
            is_inward = step * offset < 0
            chart["offset"] += clip(CLIP * step, abs(offset)) if is_inward else outward * step


def set_distance_limits(summary: Table, logs: Floats, n_varying: int) -> None:
    """From the log prediction errors and log distances of healthy rows, scored out of sample."""
    least, margins = _SIGMAS * np.sqrt(2 / n_varying) * _spread(QUICK), (ERROR_MARGIN, DRIFT_MARGIN)
    for (name, weight), signal, margin in zip(_ROW_CHARTS, logs.T, margins, strict=True):
        middle = np.median(signal)
        median, high = middle + np.quantile(_ewma(signal - middle, weight), [0.5, 0.95])
        # Below 0 the errors are smaller than the allowance for resolution, and must not count.
        width = max(margin * (high - median), _LEAST_WIDTH) + min(median, 0.0)
        summary[f"{name}_median"], summary[f"{name}_width"] = max(median, 0.0), max(width, least)
    # A long warm-up's very highest is a rare spike, which would hide every short fault below it.
    highest = np.quantile(logs[:, 0], 0.999, method="higher") - summary["error_median"][0]
    summary["gross_error"] = max(highest + 1, _LEAST_GROSS)


def set_sensor_limits(sensors: Table, rows: Floats, residuals: Floats) -> None:
    """From healthy, standardised rows, and their residuals out of sample."""
    heights = _heights(sensors, blank(len(sensors), CHART), rows.copy(), residuals)
    evidence, drift = np.quantile(heights[:2, :: 1 + len(rows) // 4000], 0.99, axis=1)
    quick, slow = _spread(sensors["quick"]), _spread(sensors["slow"])
    # The scale of a sensor with few values is uncertain, and so few have no percentiles.
    least, rarity = _SIGMAS * (1 + 3 / np.isfinite(rows).sum(0).clip(1)), quick / _spread(QUICK)
    usual = np.maximum(EVIDENCE_MARGIN * evidence / rarity, least * quick)
    sensors["evidence_limit"] = usual.clip(_LEAST_EVIDENCE)
    # Much of a steady sensor's percentile is chance, which the least limit already allows for.
    beyond = np.minimum(least * slow + FAR * (drift - CLIP * slow), DRIFT_MARGIN * drift)
    sensors["drift_limit"] = np.maximum(beyond, least * slow)
    jump = heights[2].max(axis=0)  # one beyond FAR is of a heavy tail, which has larger ones too
    usual = JUMP_MARGIN * jump + (jump - FAR).clip(0)
    sensors["jump_limit"] = np.maximum(usual, _SIGMAS * np.sqrt(rarity))


def tolerate(summary: Table, sensors: Table, rows: Floats, logs: Floats, residuals: Floats) -> None:
    """Raise the limits until these rows are within them."""
    for (name, weight), signal in zip(_ROW_CHARTS, logs.T, strict=True):
        width, excess = summary[f"{name}_width"], signal - summary[f"{name}_median"]
        for _ in range(3):  # a wider limit clips less
            highest = _ewma(np.minimum(excess, CLIP * width), weight).max()
            np.maximum(width, _TOLERANCE * highest, out=width)
    gross = _TOLERANCE * (logs[:, 0].max() - summary["error_median"])
    summary["gross_error"] = np.maximum(summary["gross_error"], gross)
    heights = _heights(sensors, blank(len(sensors), CHART), rows.copy(), residuals).max(axis=1)
    for name, height in zip(LIMITS, heights, strict=True):
        sensors[name] = np.maximum(sensors[name], _TOLERANCE * height)


@kernel
def _heights(sensors: Table, charts: Table, rows: Floats, residuals: Floats) -> Floats:
    """(3, n, d): each sensor's charts of evidence, drift and jump, with limits of 1."""
    heights = np.empty((3, len(rows), len(sensors)))
    for t in range(len(rows)):
        for j in range(len(sensors)):
            chart, sensor, own, way = charts[j], sensors[j], residuals[t, :, j], 0.0
            if not np.isnan(rows[t, j]):
                chart["evidence"] += sensor["quick"] * (own[EVIDENCE] - chart["evidence"])
                chart["drift"] += sensor["slow"] * (own[CONDITIONAL] - chart["drift"])
                way = _update_jump(chart, sensor, rows[t, j], own, np.inf)
            heights[0, t, j], heights[1, t, j] = abs(chart["evidence"]), abs(chart["drift"])
            heights[2, t, j] = way
    return heights


def _ewma(signal: Floats, weight: float) -> Floats:
    return np.convolve(signal, weight * (1 - weight) ** np.arange(20 // weight))[: len(signal)]


def _spread(weight: Floats | float) -> Floats:
    """The standard deviation of an EWMA of independent values of variance 1."""
    return np.sqrt(weight / (2 - np.asarray(weight)))
