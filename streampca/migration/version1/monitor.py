"""Monitor from format version 1.

Its model becomes the only mode, with the limits that it had. The levels that it had followed go
into the mean. Rows that were queued for learning are dropped, and old events have no deviations.
"""

import numpy as np

from streampca.core.arrays import padded
from streampca.core.record import Record
from streampca.migration.version1 import common, journal
from streampca.migration.version1.common import Old
from streampca.monitor import events, limits, loop, mode, wander
from streampca.monitor.chart import SENSOR_CHART
from streampca.monitor.diagnosis import CHANGE
from streampca.monitor.gaussian import Moments
from streampca.monitor.history import History
from streampca.monitor.sensors import HEALTH, MOST_DECIMALS, count_decimals
from streampca.monitor.tables import Table, table_record

_OPTIONS = "warmup lags adapt feature_names half_life accept_after n_components"
_HOLDS = ("value", "rows_held", "longest_hold", "finest_step", "n_changes", "normal_holds")
_RIDGE = 1e-5
_SMOOTHING = 0.15  # of each sensor's chart


def upgrade(old: Old) -> Record:
    metadata = journal.upgrade(old["metadata"], old["_n_rows"], old["_n_features"])
    return common.learner(old, _OPTIONS, _state) | {"metadata": metadata}


def _state(old: Old) -> Record:
    d, detector = old["_n_features"], old["_detector"]
    status, charts = np.zeros(1, loop.STATUS), np.zeros(d, SENSOR_CHART)
    status["decimals"] = MOST_DECIMALS
    collected, normal = old["_collected"][: old["_n_collected"]], None
    if detector:
        only = _mode(old, detector)
        _resume_charts(old, only, status, charts)
        normal = {
            "modes": [only.record()],
            "history": _history(old, collected).record(),
            "move_rows": 0,
            "move_range": np.full((2, d), np.nan),
            "steps": np.zeros(d),
        }
    return {
        "status": table_record(status),
        "health": table_record(_health(old)),
        "charts": table_record(charts),
        "changes": table_record(np.zeros(d, CHANGE)),
        "window": old["_window"],
        "warmup_windows": collected[:0] if detector else collected,
        "normal": normal,
        "events": _log(old).record(),
    }


def _mode(old: Old, detector: Old) -> mode.Mode:
    units, model, baseline = detector["sensors"], detector["_model"], detector["baseline"]
    (depth, d), columns = old["_window"].shape, units["columns"]
    origin = baseline["_model"]["mean"]  # T² and SPE are measured from here
    known = mode.unwatched(len(columns))
    known["watched"], known["constant"], known["scale"] = True, units["constant"], units["scale"]
    known["center"] = units["center"] + units["scale"] * origin
    known["resolution"] = units["step"] * units["scale"]
    known["decimals"] = [count_decimals(x, MOST_DECIMALS)[0] for x in old["_window"].T[columns]]
    if followed := detector["_wander"]:
        speeds = followed["_table"][6, : len(columns)]
        known["slowness"] = np.minimum(baseline["sway"], 1.0) ** 2 * (speeds > 0)
        known["speed"] = wander.speed(known["slowness"], detector["_least_weight"])
    known["smoothing"], known["shift_limit"] = _SMOOTHING, detector["chart"]["_lean_limits"]
    known["drift_limit"] = baseline["_table"][4]
    known["jump_limit"] = np.maximum(2 * detector["jumps"]["_table"][0], limits.LEAST_JUMP)
    known["residual_limit"] = 2 * np.maximum(known["shift_limit"], known["drift_limit"])
    known["step_limit"] = known["jump_limit"]
    sensors = mode.unwatched(d)
    sensors[columns] = known

    cells = (d * np.arange(depth)[:, None] + columns).ravel()
    mean, covariance = np.zeros(depth * d), np.zeros((depth * d, depth * d))
    mean[cells] = model["mean"] + np.tile(detector["_offset"] - origin, depth)
    covariance[np.ix_(cells, cells)] = model["covariance"]
    components = np.zeros((len(baseline["_variances"]), d + 1))
    components[:, columns], components[:, d] = baseline["_components"], baseline["_variances"]
    limit = 3 * np.log(detector["chart"]["line"])  # the old chart held the error's cube root
    gross = 3 * np.log(detector["chart"]["_spike"])
    summary = (limit / 4, limit, gross, _RIDGE, baseline["t2_limit"], baseline["spe_limit"], False)
    moments = Moments(mean, covariance, model["weight"], model["squared_weight"])
    return mode.Mode(np.array([summary], mode.SUMMARY), sensors, moments, components)


def _resume_charts(old: Old, only: mode.Mode, status: Table, charts: Table) -> None:
    detector, d = old["_detector"], old["_n_features"]
    chart, columns = detector["chart"], detector["sensors"]["columns"]
    status["level"] = 3 * np.log(max(chart["level"], 0.1))
    status["ratio"] = max((chart["level"] / chart["line"]) ** 3, np.abs(chart["leans"]).max())
    status["drift"] = "drift" in old["_log"]["open"]
    if alarm := old["_log"]["open"].get("alarm"):
        status["quiet_rows"] = old["_n_rows"] - 1 - alarm["last"]
        status["alarm"] = status["rows_over"] = status["quiet_rows"] == 0
        status["ratio"] = np.maximum(status["ratio"], 1.01 * status["alarm"])
    charts["shift"][columns] = chart["leans"] * chart["_lean_limits"]
    # For a sensor that had jumped, the window held its value from before.
    level = only.standardised(old["_window"][None])[0, -d:] - only.moments.mean[-d:]
    charts["level"], charts["has_level"] = np.nan_to_num(level), ~np.isnan(level)
    charts["last"], charts["settled"] = charts["level"], charts["shift"]
    charts["rows_jumped"][columns] = detector["jumps"]["_table"][3]


def _health(old: Old) -> Table:
    health = np.zeros(old["_n_features"], HEALTH)
    for name, values in zip(_HOLDS, old["_holds"]["_table"], strict=True):
        health[name] = values
    health["stuck"] = old["_holds"]["stuck"]
    health["n_values"] = health["normal_holds"] + health["rows_held"]
    health["longest_gap"] = health["spacing"] = old["_n_rows"] / health["n_values"].clip(1)
    return health


def _history(old: Old, collected: np.ndarray) -> History:
    """The rows collected for a late sensor, and in an alarm the latest values, for `accept`."""
    now, lags, alarm = old["_n_rows"], old["lags"], old["_log"]["open"].get("alarm")
    history = History.after(old["_detector"]["_least_weight"], lags, old["_n_features"])
    stop = alarm["start"] if alarm else now
    numbers = history.held(stop - len(collected), now)
    slots = numbers[numbers < stop] % len(history.rows)
    history.rows[slots] = collected[len(collected) - len(slots) :, -1]
    history.marks["settled"][slots], history.marks["n_past"][slots] = True, lags
    if alarm:
        values, n_held = old["_holds"]["_table"][:2]
        history.rows[alarm["last"] % len(history.rows)] = np.where(n_held > 0, values, np.nan)
    return history


def _log(old: Old) -> events.EventLog:
    log, names = events.EventLog(old["_n_features"]), old["feature_names"] or []
    ids: dict[tuple[str, int, int], int] = {}

    def identify(kind: str, start: int, column: int) -> int:
        return ids.setdefault((kind, start, column if kind == "stuck" else 0), len(ids))

    for notice in old["_log"]["notices"]:
        kind, start, end = notice["kind"], notice["start"], notice["end"]
        columns = [names.index(s) if isinstance(s, str) else s for s in notice["sensors"]]
        parts = (np.array(columns, int), np.array(notice["shares"]), np.zeros(0))
        leaders = [padded(part, (events.MOST_LEADERS,)).tolist() for part in parts]
        head = (notice["reported"], events.KINDS.index(kind), int(end is not None))
        rows = (start, start if end is None else end, notice["peak_row"], notice["peak"])
        log.notices.append((*head, identify(kind, start, sum(columns)), *rows, *leaders, *leaders))
    for key, opened in old["_log"]["open"].items():
        i = events.KINDS.index(key) if isinstance(key, str) else events.STUCK + 2 * key
        episode = log.episodes[i]
        for name in ("start", "last", "peak", "peak_row"):
            episode[name] = opened[name]
        episode["id"] = identify(opened["kind"], opened["start"], key)
        episode["open"] = episode["due"] = True
        episode["n_rows"] = old["_n_rows"] - opened["start"]
        if i <= events.DRIFT:
            log.tallies["blame"][i][:, opened["columns"]] = opened["blame"]
    log.n_events = len(ids)
    return log
