"""Checks on each sensor alone: whether it is stuck or lost, and how many decimals it has."""

import numpy as np

from streampca.core.arrays import Floats, Ints
from streampca.core.jit import inlined_kernel, kernel
from streampca.monitor.tables import Entry, fields

HEALTH = fields(
    floats="value finest_step spacing",
    integers="rows_held longest_hold normal_holds n_changes rows_missing longest_gap n_values",
    flags="stuck lost is_input muted",
)
MOST_DECIMALS = 9
LEAST_VALUES = 6  # from which a sensor can be learned
_LEAST_ROWS = 20  # before a sensor is stuck or lost; a tag with fewer changes may be a set point
_MARGIN = 4  # times the longest normal hold or gap
_FOLD_ROWS = 50
_ROUNDED_VALUES = 6  # at most two a row; each lacks its last decimal by a chance of one in ten


@inlined_kernel
def check(sensor: Entry, value: float, may_stick: bool, may_be_lost: bool) -> None:
    """Take in a value. Over the normal holds, and over the gaps between values:

        stuck = rows held > max(20, longest max(4, longest / mean))
        lost = rows missing > max(20, min(4 longest, 12 recent mean))

    An analyser's holds are all alike, while a coarse sensor's longest says little of the next.
    """
    if np.isnan(value):
        sensor["rows_missing"] += sensor["n_values"] > 0
        usual = min(_MARGIN * sensor["longest_gap"], 3 * _MARGIN * sensor["spacing"])
        sensor["lost"] = may_be_lost and sensor["rows_missing"] > max(_LEAST_ROWS, usual)
        sensor["stuck"] = sensor["stuck"] and may_stick
        return
    gap = sensor["rows_missing"]
    sensor["longest_gap"] = max(sensor["longest_gap"], gap)
    sensor["n_values"] += 1
    sensor["spacing"] += (gap + 1 - sensor["spacing"]) / min(sensor["n_values"], _LEAST_ROWS)
    sensor["rows_missing"], sensor["lost"] = 0, False

    held, step = sensor["rows_held"], abs(value - sensor["value"])
    if step and held:
        # A coarse sensor that leaves by its smallest step was only resting between levels.
        if not sensor["stuck"] or step < 1.5 * sensor["finest_step"]:
            sensor["longest_hold"] = max(sensor["longest_hold"], held)
            sensor["normal_holds"] += held
        sensor["finest_step"] = min(sensor["finest_step"], step) if sensor["n_changes"] else step
        sensor["n_changes"] += 1
        held = 0
    sensor["value"], sensor["rows_held"], sensor["stuck"] = value, held + 1, False
    if may_stick and held >= _LEAST_ROWS and sensor["n_changes"] >= _LEAST_ROWS:
        longest, mean = sensor["longest_hold"], sensor["normal_holds"] / sensor["n_changes"]
        sensor["stuck"] = held >= longest * max(_MARGIN, longest / max(mean, 1.0))


@kernel
def count_decimals(values: Floats, enough: int) -> tuple[int, int]:
    """The decimals that these values need, up to `enough`, and how many were not 0 or NaN."""
    decimals, power, count = 0, 1.0, 0
    for value in values:
        count += abs(value) > 0
        while not np.isnan(value):
            units = abs(value * power)
            # The tolerance lets in values that have passed through float32.
            if abs(units - np.rint(units)) <= units * (1e-7 if units < 1e5 else 1e-14):
                break
            decimals, power = decimals + 1, 10 * power
            if decimals >= enough:
                return enough, count
    return decimals, count


@inlined_kernel
def follow_decimals(status: Entry, row: Floats) -> None:
    """Keep `decimals` at the number that rows come with, since an export may start to round them.

    The latest `n_rounded` values have needed only `rounded_to`.
    """
    before = status["decimals"]
    decimals, n_values = count_decimals(row, min(before + 1, MOST_DECIMALS))
    if decimals > before:
        status["decimals"] = count_decimals(row, MOST_DECIMALS)[0]
    status["n_rounded"] += min(n_values, 2)
    status["rounded_to"] = max(status["rounded_to"], decimals)
    if decimals < before and status["n_rounded"] >= _ROUNDED_VALUES:
        status["decimals"] = status["rounded_to"]
    if status["decimals"] == status["rounded_to"] or decimals >= before:
        status["n_rounded"] = status["rounded_to"] = 0


def mean_angles(degrees: Floats) -> tuple[Floats, Floats]:
    """The mean direction of each column, and how closely the values keep to it, from 0 to 1."""
    arrows = np.exp(1j * np.radians(degrees))
    mean = np.nansum(arrows, axis=0) / np.maximum(np.isfinite(degrees).sum(axis=0), 1)
    return np.degrees(np.angle(mean)) % 360, np.abs(mean)


def mean_and_scale(column: Floats) -> tuple[float, float]:
    """The mean and standard deviation of the values that are there, however small they are."""
    values = column[np.isfinite(column)]
    if not len(values) or not (span := np.ptp(values)):
        return (values[0] if len(values) else 0.0), 1e-300
    unit = (values - values[0]) / span
    return values[0] + span * unit.mean(), max(span * unit.std(), 1e-300)


def folds_of(n_rows: int) -> Ints:
    """Five folds of interleaved blocks. One long stretch could be a set point of its own."""
    return np.arange(n_rows) // max(1, min(_FOLD_ROWS, n_rows // 10)) % 5
