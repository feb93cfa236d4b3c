"""A monitor's state. The names, shapes and ranges that are declared here are its file format.

There are d sensors, k centres, q inputs and f features of those. A window is the latest `depth`
rows, oldest first, and has p cells. z is a standardised row, and y is z less the alarm's offsets.
"""

from functools import cache
from typing import Annotated, Any, NamedTuple, get_type_hints

import numpy as np
from numpy.typing import NDArray

from streampca.core.arrays import Floats, Ints
from streampca.core.record import Fields, Record

Table = NDArray[Any]  # an array with named columns, which keeps a kernel's arguments few
Entry = Any  # one element of a table. Writing to its fields writes to the table.
Flags = NDArray[np.bool_]
MOST = 16  # modes, lessons that can be undone, and centres from one state or lesson
UNTAUGHT = -1
ALARM, DRIFT, STUCK, LOST = range(4)  # episodes. Each further sensor has a stuck and a lost one.
FARTHEST = 1e6  # standard deviations; keeps sums exact enough to take a wild sensor out again
BLIND = 1 / FARTHEST  # the trust in a sensor, at a centre where it is not watched
KNOTS = np.linspace(0, 1, 6)  # quantiles. The ends bend nothing until a lesson goes beyond them.


class Range(NamedTuple):
    """What a field may hold. It has the type of its `start`, and may be NaN if that is."""

    low: float = -np.inf
    high: float = np.inf
    start: Any = 0.0
    is_saved: bool = True


REAL, MAYBE, DERIVED = Range(), Range(start=np.nan), Range(is_saved=False)
STANDARD, LOG, SIZE = Range(-1e130, 1e130), Range(-200, 200), Range(0, 1e130)
SCALE, LIMIT, VALUE = Range(1e-300, 1e151, 1.0), Range(1e-9, 1e130, 1.0), Range(-1e151, 1e151)
COUNT, FLAG, CELL = Range(0, 2**62, np.int64(0)), Range(start=False), Range(-1e151, 1e151, np.nan)

SUMMARY = {
    "error_median distance_median": LOG,  # the centre lines of the charts of a whole row
    "error_width distance_width": Range(1e-3, 200),  # the way from there to their limits
    "gross_error": LOG,  # above which a single row alarms
    "t2_limit spe_limit": Range(0),
    "weight": Range(1e-9, 1e18),  # the number of windows behind `window_covariance`
    "move_rows": COUNT,  # that a move between modes may take
}
SENSOR = {
    "origin step": VALUE,  # these and `scale` are in the plant's units. `step` is the resolution.
    "scale": SCALE,
    "spacing": LIMIT,  # its usual number of rows for each value
    "speed": SIZE,  # how far the alarm may follow it in a row
    "wander noise": SIZE,  # the variances that it is allowed: a slow one, and a white one
    "middle reach": STANDARD,  # of its values in a move between modes. No reach means any.
    "evidence_limit drift_limit jump_limit": LIMIT,
    "drift_bound jump_bound quick slow": DERIVED,
    "anchor": COUNT,  # 0, or 1 + the angle that this one is unwrapped beside
    "watched varies angle": FLAG,
}
# `turn` is 0, but 1 for an angle's cosine and 2 for its sine. The range learned is low to high.
INPUT = {"column turn": COUNT, "origin": VALUE, "scale": SCALE, "low high": STANDARD}
LAG = {"quick slow": CELL, "doubt beyond": SIZE}  # `beyond` is the way outside that range
STATUS = {
    "error distance": LOG,  # the alarm's and drift's charts of a whole row
    "departure": LOG,  # the EWMA of both their signals, which ranks rows within the limit
    "ratio onset": SIZE,  # the score over its limit; the score that announced the alarm event
    "center mode drift_mode": COUNT,
    "next_row": COUNT,  # the kernel's count of rows, until Python has caught up with it
    "rows_over rows_off": COUNT,  # above the limit; and perhaps in a move between modes
    "rows_steady rows_changed": COUNT,  # in an alarm event: since a change, and in one
    "alarm drift arriving stacked follows_gap": FLAG,
    "warmup adapt sensitivity min_duration interval": DERIVED,  # options; rows between reviews
}
HEALTH = {
    "value finest_step spacing": REAL,
    "rows_held longest_hold normal_holds n_changes rows_missing longest_gap n_values": COUNT,
    "stuck lost": FLAG,
    "inputs angles muted": Range(start=False, is_saved=False),  # whether that option names it
}
CHART = {
    "offset": STANDARD,  # how far the alarm has followed the sensor
    "evidence": STANDARD,  # the alarm's chart of a lasting bias, given the whole window
    "level jump": STANDARD,  # the EWMA of its value, and the height of a jump from that, or 0
    "drift bias": STANDARD,  # drift's chart, and the EWMA of the plain residual
    "usual unrest": STANDARD,  # the mean and variance of its residual's size in an alarm event
    "standing": STANDARD,  # that mean, when a further fault came
    "has_level blamed": FLAG,
}
EPISODE = {
    "height peak": REAL,
    "id start last peak_row n_rows rows_quiet": COUNT,
    "open due renewed": FLAG,  # the kernel says if it is due to be open, or to start anew
}
# `deviation` and `expected` are sums over rows, each times the sensor's share of the row's blame.
TALLY = {"blame weight deviation": REAL, "expected": MAYBE}
NOTICE = ["kind", "outcome", "id", "start", "end", "peak_row", "reported", "peak", "expected"]
NOTICE += [when + name for when in ("", "onset_") for name in ("sensors", "shares", "deviations")]


class Mixture:
    """Normal distributions about several centres, which share their covariances."""

    summary: Annotated[Table, "1", SUMMARY]
    sensors: Annotated[Table, "d", SENSOR]
    centers: Annotated[Floats, "k d", STANDARD]
    trusts: Annotated[Floats, "k d", Range(1e-9, 1e9, BLIND)]  # each multiplies a residual
    modes: Annotated[Ints, "k", COUNT._replace(high=MOST - 1)]
    events: Annotated[Ints, "k", COUNT._replace(low=UNTAUGHT)]  # that taught each centre
    covariance: Annotated[Floats, "d d", STANDARD]  # of a row, for drift. It never changes.
    window_covariance: Annotated[Floats, "depth d depth d", STANDARD]  # it may go on learning
    axes: Annotated[Floats, "axes d", STANDARD]  # the principal ones, for T² and SPE
    variances: Annotated[Floats, "axes", LIMIT]
    spare: Annotated[Floats, "spare d", CELL]  # the latest rows with a value not watched yet


class Curves(NamedTuple):
    """The regression of the sensors on the inputs."""

    inputs: Annotated[Table, "q", INPUT]
    knots: Annotated[Floats, "knots q", STANDARD]
    precision: Annotated[Floats, "2q 2q", STANDARD]  # of the inputs and their quick EWMAs
    gram: Annotated[Floats, "f f", REAL]  # of the features, with which a lesson extends the curves
    coefficients: Annotated[Floats, "f d", REAL]
    doubts: Annotated[Floats, "q+1 d", SIZE]  # the variance that losing one input adds, or several


class Stream(NamedTuple):
    """All that a row changes. What is derived is worked out afresh for each row."""

    status: Annotated[Table, "1", STATUS]
    health: Annotated[Table, "d", HEALTH]
    charts: Annotated[Table, "d", CHART]
    lags: Annotated[Table, "q", LAG]
    episodes: Annotated[Table, "episodes", EPISODE]
    tallies: Annotated[Table, "2 2 d", TALLY]  # for alarm and drift: of the whole, and the onset
    window: Annotated[Floats, "depth d", MAYBE]  # less what the inputs explain
    history: Annotated[Floats, "history d", CELL]  # row t is in slot t % its length
    marks: Annotated[Table, "history", {"alarm drift follows_gap": FLAG}]
    explained: Annotated[Floats, "d", DERIVED]  # by the inputs
    widening: Annotated[Floats, "2 d", DERIVED._replace(start=1.0)]  # the trust in that, and ones
    cells: Annotated[Floats, "p", DERIVED]  # the standardised window
    rows: Annotated[Floats, "3 d", DERIVED]  # z, y, and the centre nearest to y plus the offsets
    residuals: Annotated[Floats, "2 4 d", DERIVED]  # of y and of z
    verdicts: Annotated[Floats, "2 3 d", DERIVED]  # for the alarm and for drift


def sizes(d: int, depth: int = 1, q: int = 0) -> dict[str, int]:
    f = 1 + (3 + len(KNOTS)) * q + q * (q - 1) // 2
    axes = {"d": d, "depth": depth, "p": depth * d, "episodes": 2 + 2 * d, "knots": len(KNOTS)}
    return axes | {"q": q, "2q": 2 * q, "q+1": q + 1, "f": f, "1": 1, "2": 2, "3": 3, "4": 4}


def _columns(table: dict[str, Range]) -> list[tuple[str, Range]]:
    return [(name, rule) for names, rule in table.items() for name in names.split()]


def blank(shape: Any, rule: Range | dict[str, Range]) -> Table:
    if isinstance(rule, Range):
        return np.full(shape, rule.start)
    dtype = np.dtype([(name, type(each.start)) for name, each in _columns(rule)], align=True)
    return np.full(shape, np.array(tuple(each.start for _, each in _columns(rule)), dtype))


@cache
def _declared(owner: Any) -> list[tuple[str, list[str], Any]]:
    """Each array's name, the names of its axes, and what it holds."""
    hints = get_type_hints(owner, include_extras=True).items()
    return [(name, hint.__metadata__[0].split(), hint.__metadata__[1]) for name, hint in hints]


def allocated(owner: type, sizes: dict[str, int], earlier: Any = None) -> dict[str, Any]:
    """New arrays, which start with the `earlier` ones. An axis of no given size keeps theirs."""
    arrays = {}
    for name, axes, rule in _declared(owner):
        old = getattr(earlier, name) if earlier else blank([0] * len(axes), rule)
        arrays[name] = blank(list(map(sizes.get, axes, old.shape)), rule)
        arrays[name][tuple(map(slice, old.shape))] = old
    return arrays


def recorded(owner: type, part: Any) -> Record:
    record = {}
    for name, _, rule in _declared(owner):
        array = getattr(part, name)
        if not isinstance(rule, Range):
            record[name] = {x: array[x] for x, each in _columns(rule) if each.is_saved}
        elif rule.is_saved:
            record[name] = array
    return record


def restored(owner: type, sizes: dict[str, int], saved: Fields) -> dict[str, Any]:
    """Undo `recorded`. An axis of no given size takes it from the first array that has it."""
    arrays, sizes = {}, dict(sizes)
    for name, axes, rule in _declared(owner):
        arrays[name] = _read(saved, name, tuple(map(sizes.get, axes)), rule)
        sizes.update(zip(axes, arrays[name].shape, strict=True))
    return arrays


def _read(saved: Fields, name: str, shape: Any, rule: Any) -> Table:
    if not isinstance(rule, Range):
        table, part = blank(shape, rule), saved.part(name)
        for column, each in _columns(rule):
            table[column] = _read(part, column, shape, each)
        return table
    if not rule.is_saved:
        return blank(shape, rule)
    if isinstance(rule.start, float):
        return saved.floats(name, shape, rule.low, rule.high, missing=np.isnan(rule.start))
    if isinstance(rule.start, bool):
        return saved.flags(name, shape)
    return saved.integers(name, shape, int(rule.low), int(rule.high))
