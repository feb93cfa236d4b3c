"""The table of sensors: each one's units, limits and allowances."""

import numpy as np

from streampca.core.arrays import Floats
from streampca.monitor.sensors import MOST_DECIMALS, count_decimals, mean_and_scale, mean_angles
from streampca.monitor.tables import Flags, Table, fields

# `anchor` is 0, or 1 + the angle that this one is unwrapped beside. `step` is its resolution, and
# `spacing` its usual number of rows for each value. The rest is standardised. It may be followed by
# `speed` in a row, and lie from `low` to `high` in a move between modes. The baseline allows it the
# variances `wander`, which is slow, and `noise`, which is white. The last four are derived.
LIMITS = "shift_limit", "evidence_limit", "drift_limit", "jump_limit"
SENSOR = fields(
    floats="origin scale step spacing speed low high wander noise shift_limit "
    "evidence_limit drift_limit jump_limit drift_bound jump_bound quick slow",
    integers="decimals anchor",
    flags="watched constant angle",
)


def unwatched(n_sensors: int) -> Table:
    """Sensors that count as constants which never move."""
    sensors = np.zeros(n_sensors, SENSOR)
    sensors[["scale", "spacing", "constant", *LIMITS]] = 1
    sensors[["low", "high"]] = (-1e16, 1e16)
    return sensors


def set_units(sensors: Table, rows: Floats, chosen: Flags, angles: Flags) -> None:
    """Watch the chosen sensors, in the units that these rows give them."""
    rows = rows.copy()
    sensors["angle"] |= angles & chosen
    sensors["watched"] |= chosen
    for j in np.flatnonzero(chosen):
        if angles[j]:
            _unwrap(rows, sensors, int(j))
        sensor, places = sensors[j], np.flatnonzero(np.isfinite(rows[:, j]))
        values = rows[places, j]
        sensor["origin"], sensor["scale"] = mean_and_scale(values)
        sensor["constant"] = np.ptp(values) <= 1e-12 * abs(values[0])  # no more than rounding
        if sensor["constant"]:  # with so small a scale, any change is far out
            sensor["origin"], sensor["scale"] = values[0], max(1e-9 * abs(values[0]), 1e-30)
        sensor["decimals"] = count_decimals(values, MOST_DECIMALS)[0]
        sensor["spacing"] = np.median(np.diff(places))


def _unwrap(rows: Floats, sensors: Table, j: int) -> None:
    """Unwrap angle j in place: about its mean, or beside an earlier angle that it follows."""
    earlier = np.flatnonzero(sensors["angle"][:j])
    bases = np.column_stack([np.zeros(len(rows)), rows[:, earlier]])
    offsets, closeness = mean_angles(rows[:, [j]] - bases)
    best = int(closeness.argmax())
    sensors["anchor"][j] = best and 1 + earlier[best - 1]
    middle = np.where(
        np.isnan(bases[:, best]), mean_angles(rows[:, j])[0], bases[:, best] + offsets[best]
    )
    rows[:, j] -= 360 * np.rint((rows[:, j] - middle) / 360)
