"""Control charts, and the offsets with which the alarm follows a wandering sensor.

A chart is an EWMA of some signal over its limit, so that a height above 1 is out of control. The
alarm's charts are quick, and see each sensor less its offset. Drift's charts are slow, and see the
sensors as they are.
"""

import numpy as np

from streampca.core.arrays import Floats
from streampca.core.jit import inlined_kernel, kernel
from streampca.monitor.residuals import FARTHEST, Scorer, beside, clip
from streampca.monitor.tables import Entry, Table, fields

# The alarm's charts of a sensor are `shift`, of its conditional residual, and `evidence`, of that
# given the whole window. `level` is the EWMA of its value, which waits while it has jumped; `jump`
# is then the height of that chart, and else 0. `drift` is drift's chart of the conditional
# residual, and `bias` the EWMA of the plain one.
SENSOR_CHART = fields("offset shift evidence level jump drift bias", flags="has_level blamed")
WARMUP = 500  # rows, by default; as many tell a late sensor's scale, or the present resolution
QUICK, SLOW = 0.15, 0.03  # the weights of the newest row
RELEASE = 0.6  # a chart that is out of control stays so down to this height, or it would chatter
CLIP = 3.0  # the most that one row counts for, so that a spike does not echo
_CAP = 1.5  # the most that a chart keeps, so that it falls soon after a fault's end
_GROWTH = 8.0  # of its offset in a warm-up is added to a speed, since wander gathers pace slowly


@inlined_kernel
def update(height: float, signal: float, weight: float) -> float:
    return clip(height + weight * (clip(signal, CLIP) - height), _CAP)


@inlined_kernel
def update_jump(chart: Entry, sensor: Entry, z: float, residuals: Floats, limit: float) -> float:
    """A smooth sensor's step surprises the predictor only once. This chart holds while it lasts.

    Returns the way from the level, unless that ends near a centre: that is a return to normal.
    `residuals` is the sensor's column of what `locate` gives.
    """
    step = z - chart["level"] if chart["has_level"] else 0.0
    if sensor["angle"]:
        step = beside(step * sensor["scale"], 0.0) / sensor["scale"]
    way = min(abs(step) * residuals[2], 2 * abs(residuals[0]))
    if way > (limit / 2 if chart["jump"] else limit):
        chart["jump"] = min(2 * way / limit, FARTHEST)
    else:
        chart["level"] = z if chart["jump"] else z - step * (1 - QUICK)
        chart["jump"], chart["has_level"] = 0.0, True
    return way


@kernel
def trace(rows: Floats, residuals: Floats, sensors: Table) -> Floats:
    """The (4, n, d) heights of each sensor's shift, evidence, drift and jump, with limits of 1."""
    n, d = rows.shape
    heights, charts = np.zeros((4, n, d)), np.zeros(d, SENSOR_CHART)
    for t, j in np.ndindex(n, d):
        chart, sensor, own, z = charts[j], sensors[j], residuals[t, :, j], float(rows[t, j])
        if not np.isnan(z):
            chart["shift"] += sensor["quick"] * (own[1] - chart["shift"])
            chart["evidence"] += sensor["quick"] * (own[3] - chart["evidence"])
            chart["drift"] += sensor["slow"] * (own[1] - chart["drift"])
            heights[3, t, j] = update_jump(chart, sensor, z, own, np.inf)
        heights[:3, t, j] = abs(chart["shift"]), abs(chart["evidence"]), abs(chart["drift"])
    return heights


@inlined_kernel
def follow_wander(
    mixture: Scorer, charts: Table, y: Floats, pulls: Floats, outward: float, warmup: int
) -> None:
    """Move each sensor's offset the way of its conditional residual in `pulls`, at up to its speed.

    Only the share `outward` of that speed leads away from the baseline. The way back is open.
    """
    for j in range(len(y)):
        chart, speed, unit = charts[j], mixture.sensors[j]["speed"], mixture.spreads[1, j]
        offset, share = chart["offset"], outward
        if speed:
            speed += _GROWTH / warmup * abs(offset)
        elif offset or abs(chart["drift"]) > RELEASE:  # a steady sensor may creep, outside alarms
            speed, share = unit / warmup, 1.0 * (outward == 1)
        if chart["jump"] and outward and not np.isnan(y[j]):  # it ends when wander could explain it
            pace = mixture.sensors[j]["speed"] * max(warmup / WARMUP, 1.0)
            chart["level"] += clip(y[j] - chart["level"], pace)
        elif speed and not chart["jump"]:
            # With a higher gain, sensors that are tied to each other would chase each other.
            step = clip(pulls[j], 1.0) * min(speed, QUICK * unit * max(abs(pulls[j]), 1.0))
            chart["offset"] += clip(CLIP * step, abs(offset)) if step * offset < 0 else share * step
