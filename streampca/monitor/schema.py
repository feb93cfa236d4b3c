"""What a monitor saves. The names that are declared here are the file format.

Each declaration maps names to their shape and range. A name is read from the attribute or field of
that name, or from another one if it is declared as "saved=attribute".
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streampca.core.record import Fields, Record
from streampca.monitor.baseline import Baseline
from streampca.monitor.events import KINDS, Event, EventLog
from streampca.monitor.history import MARK, History
from streampca.monitor.inputs import KNOTS, SINE, Curves, Regression, count_features
from streampca.monitor.loop import Stream
from streampca.monitor.mixture import MOST, SUMMARY, UNTAUGHT, Mixture
from streampca.monitor.sensors import MOST_DECIMALS
from streampca.monitor.tables import Table
from streampca.monitor.units import unwatched

Declaration = dict[str, tuple[Any, ...]]
_VALUE, _STANDARD, _SIZE = (-1e151, 1e151), (-1e130, 1e130), (0, 1e130)
_COUNT, _LOG, _ANY, _FLAG = (0, 2**62), (-200, 200), (-np.inf, np.inf), ()

_UNKNOWN = (*_ANY, True)  # it may be NaN

_STATUS: Declaration = {
    "error_chart=error distance_chart=distance departure": _LOG,
    "score_over_limit=ratio onset_score=onset": _SIZE,
    "center mode drift_mode rows_over rows_off rows_steady n_rounded": _COUNT,
    "decimals rounded_to": (0, MOST_DECIMALS),
    "alarm drift was_adrift arriving stacked follows_gap": _FLAG,
}
_HEALTH: Declaration = {
    "value finest_step spacing": _ANY,
    "rows_held longest_hold normal_holds n_changes rows_missing longest_gap n_values": _COUNT,
    "stuck lost": _FLAG,
}
_CHARTS: Declaration = {
    "offset shift evidence level jump drift bias": _STANDARD,
    "has_level blamed": _FLAG,
}
_SENSORS: Declaration = {
    "origin": _VALUE,
    "step": (0, np.inf),
    "scale": (1e-300, 1e151),
    "low high": _STANDARD,
    "speed wander noise": _SIZE,
    "spacing shift_limit evidence_limit drift_limit jump_limit": (1e-9, 1e130),
    "decimals anchor": _COUNT,
    "watched constant angle": _FLAG,
}
_LIMITS: Declaration = {
    "error_median distance_median gross_error": _LOG,
    "error_width distance_width": (1e-3, 200),
    "t2_limit spe_limit": (0, np.inf),
    "move_rows": _COUNT,
}
_MARKS: Declaration = {"alarm quiet follows_gap": _FLAG}
_EPISODES: Declaration = {
    "peak": _ANY,
    "id start last peak_row n_rows rows_quiet": _COUNT,
    "open": _FLAG,
}
_TALLIES: Declaration = {"blame weight": (0, np.inf), "deviation": _ANY, "expected": _UNKNOWN}
# Arrays also have a shape, in k centres, d sensors, p cells of a window, q inputs and f features.
_MIXTURE: Declaration = {
    "centers": ("k d", *_STANDARD),
    "trusts": ("k d", 1e-9, 1e9),
    "covariance": ("d d", *_STANDARD),
    "window_covariance": ("p p", *_STANDARD),
    "components": ("axes d+1", *_STANDARD),
}
_CURVES: Declaration = {
    "units": ("2 q", *_VALUE),
    "knots": ("knots q", *_STANDARD),
    "ranges": ("2 q", *_STANDARD),
    "precision": ("2q 2q", *_STANDARD),
    "coefficients": ("f d", *_ANY),
    "doubts": ("q+1 d", *_SIZE),
}
# What a lesson added to each of `Baseline.tolerances`, in their order.
_GAINS = "wander noise shift_limit evidence_limit drift_limit jump_limit error_width gross_error "
_GAINS += "distance_width coefficients ranges"
# A notice has the public names of an `Event`. This is the type of each, or of its items.
_NOTICE: Declaration = {
    "kind outcome": (str,),
    "id start end peak_row reported sensors onset_sensors": (int,),
    "peak shares deviations expected onset_shares onset_deviations": (float,),
}


def stream_record(stream: Stream) -> Record:
    return {
        "status": _columns(stream.status, _STATUS),
        "health": _columns(stream.health, _HEALTH),
        "charts": _columns(stream.charts, _CHARTS),
        "window": stream.window,
        "changes": stream.changes,
        "input_lags": stream.lags,
    }


def restore_stream(stream: Stream, saved: Fields) -> None:
    """Fill a stream that has the right shapes."""
    _fill(stream.status, saved.part("status"), _STATUS)
    _fill(stream.health, saved.part("health"), _HEALTH)
    _fill(stream.charts, saved.part("charts"), _CHARTS)
    stream.window[:] = saved.floats("window", stream.window.shape, missing=True)
    stream.changes[:] = saved.floats("changes", stream.changes.shape, *_STANDARD)
    stream.lags[:] = saved.floats("input_lags", stream.lags.shape, *_STANDARD, missing=True)
    saved.require((stream.lags[2:] >= 0).all(), "input_lags", "must end in two rows of sizes")


def baseline_record(baseline: Baseline, history: History) -> Record:
    mixture, curves = baseline.mixture, baseline.regression.curves
    return {
        **{name: getattr(mixture, attribute) for name, attribute, _ in _each(_MIXTURE)},
        "modes": mixture.modes,
        "events": mixture.events,
        "weight": float(mixture.weight),
        "limits": _columns(mixture.summary, _LIMITS),
        "sensors": _columns(mixture.sensors, _SENSORS),
        "inputs": {name: getattr(curves, attribute) for name, attribute, _ in _each(_CURVES)}
        | {"columns": curves.columns, "gram": baseline.regression.gram},
        "lessons": [
            {"event": event, **dict(zip(_GAINS.split(), gains, strict=True))}
            for event, gains in baseline.lessons
        ],
        "spare_rows": baseline.spare,
        "history": {"rows": history.rows, "marks": _columns(history.marks, _MARKS)},
    }


def restored_baseline(saved: Fields, depth: int, d: int) -> tuple[Baseline, History]:
    """The baseline has yet to be factored."""
    modes = saved.integers("modes", (range(1, 2**62),), 0, MOST - 1)
    inputs, events = saved.part("inputs"), saved.integers("events", modes.shape, UNTAUGHT)
    columns = inputs.integers("columns", (None, 2))
    q, f = len(columns), count_features(len(columns))
    sizes = {"k": len(modes), "d": d, "p": depth * d, "axes": range(d + 1), "d+1": d + 1, "f": f}
    sizes |= {"2": 2, "q": q, "2q": 2 * q, "q+1": q + 1, "knots": len(KNOTS)}
    curves, gram = Curves(columns, **_arrays(inputs, _CURVES, sizes)), inputs.floats("gram", (f, f))
    summary = _fill(np.zeros(1, SUMMARY), saved.part("limits"), _LIMITS)
    sensors = _fill(unwatched(d), saved.part("sensors"), _SENSORS)
    mixture = Mixture(summary, sensors, saved.number("weight", 1e-9, 1e18))
    vars(mixture).update(_arrays(saved, _MIXTURE, sizes), modes=modes, events=events)
    for matrix in mixture.covariance, mixture.window_covariance, curves.precision, gram:
        least = np.linalg.eigvalsh(matrix).min(initial=0.0)
        saved.require(least > -1e-9 * max(matrix.trace(), 1.0), "covariances", "must be valid")
    inputs.require((columns <= [d - 1, SINE]).all(), "columns", "must be known")
    inputs.require((curves.units[1] > 0).all(), "units", "must have scales above 0")
    saved.require((sensors["anchor"] <= np.arange(d)).all(), "sensors.anchor", "must come first")
    saved.require(events[0] == UNTAUGHT, "events", "must start with a centre of the warm-up")
    spare = saved.floats("spare_rows", (None, d), *_VALUE, missing=True)
    baseline = Baseline(Regression(curves, gram), mixture, spare, [])
    for lesson in saved.parts("lessons"):  # it may be from before a sensor was added
        pairs = zip(_GAINS.split(), baseline.tolerances(), strict=True)
        gains = [lesson.floats(name, tuple(range(n + 1) for n in x.shape)) for name, x in pairs]
        baseline.lessons.append((lesson.integer("event"), gains))
    past = saved.part("history")
    rows = past.floats("rows", (range(1, 2**62), d), *_VALUE, missing=True)
    marks = _fill(np.zeros(len(rows), MARK), past.part("marks"), _MARKS)
    return baseline, History(rows, marks)


def log_record(log: EventLog) -> Record:
    return {
        "episodes": _columns(log.episodes, _EPISODES),
        "tallies": _columns(log.tallies, _TALLIES),
        "notices": {
            name: [getattr(e, field) for e in log.notices] for name, field, _ in _each(_NOTICE)
        },
        "confirmed": np.array(sorted(log.confirmed), np.int64),
        "n_events": log.n_events,
    }


def restore_log(log: EventLog, saved: Fields) -> None:
    log.episodes["due"] = _fill(log.episodes, saved.part("episodes"), _EPISODES)["open"]
    _fill(log.tallies, saved.part("tallies"), _TALLIES)
    log.confirmed = set(saved.integers("confirmed", (None,)).tolist())
    log.n_events, notices = saved.integer("n_events"), saved.part("notices")
    columns = {
        field: [_typed(kind, value) for value in notices.value(name, list)]
        for name, field, (kind,) in _each(_NOTICE)
    }
    rows = zip(*columns.values(), strict=True)
    log.notices = [Event(**dict(zip(columns, row, strict=True))) for row in rows]
    saved.require(set(columns["kind"]) <= set(KINDS), "notices", "must be of a known kind")


def _each(declaration: Declaration) -> Iterator[tuple[str, str, Any]]:
    """Each saved name, the name in the running code, and what is declared of it."""
    for names, rule in declaration.items():
        for name in names.split():
            yield name.split("=")[0], name.split("=")[-1], rule


def _typed(kind: type, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(kind, value))
    return None if value is None else kind(value)


def _columns(table: Table, declaration: Declaration) -> Record:
    return {name: table[field] for name, field, _ in _each(declaration)}


def _fill(table: Table, saved: Fields, declaration: Declaration) -> Table:
    for name, field, bounds in _each(declaration):
        if table[field].dtype.kind == "f":
            table[field] = saved.floats(name, table.shape, *bounds[:2], missing=bounds == _UNKNOWN)
        else:
            table[field] = (saved.integers if bounds else saved.flags)(name, table.shape, *bounds)
    return table


def _arrays(saved: Fields, declaration: Declaration, sizes: dict[str, Any]) -> dict[str, Any]:
    return {
        attribute: saved.floats(name, tuple(map(sizes.get, shape.split())), *bounds)
        for name, attribute, (shape, *bounds) in _each(declaration)
    }
