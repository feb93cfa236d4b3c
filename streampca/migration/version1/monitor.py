"""Monitor from format version 1, as those fields of version 2 that the next step reads.

Its model becomes the only mode, with the limits that it had. Rows that were queued for learning are
dropped, and old events have no deviations.
"""

from typing import Any

import numpy as np

from streampca.core.arrays import padded
from streampca.core.record import Record
from streampca.migration.version1.models import Old, taken

_HOLDS = ("value", "rows_held", "longest_hold", "finest_step", "n_changes", "normal_holds")
_EPISODE = ("id", "start", "last", "peak_row", "n_rows")
_KINDS = ("alarm", "drift", "stuck")


def state(old: Old) -> Record:
    d, detector, opened = old["_n_features"], old["_detector"], old["_log"]["open"]
    collected = old["_collected"][: old["_n_collected"]]
    is_alarm = "alarm" in opened and opened["alarm"]["last"] == old["_n_rows"] - 1
    status = {"alarm": is_alarm, "drift": "drift" in opened, "rows_over": int(is_alarm)}
    status |= {"level": 0.0, "ratio": 1.01 * is_alarm, "mode": 0, "decimals": 9}
    charts = {name: np.zeros(d) for name in ("shift", "residual", "level", "rows_jumped")}
    normal = None
    if detector:
        mode, chart = _mode(old, detector), detector["chart"]
        columns = detector["sensors"]["columns"]
        normal = {"modes": [mode], "history": _history(old, collected), "move_rows": 0}
        normal |= {"move_range": np.full((2, d), np.nan), "steps": np.zeros(d)}
        status["level"] = 3 * np.log(max(chart["level"], 0.1))  # it held the error's cube root
        charts["shift"][columns] = chart["leans"] * chart["_lean_limits"]
        charts["rows_jumped"][columns] = detector["jumps"]["_table"][3]
        # For a sensor that had jumped, the window held its value from before.
        z = (old["_window"][-1] - mode["sensors"]["center"]) / mode["sensors"]["scale"]
        charts["level"] = np.nan_to_num(z - mode["mean"][-d:] - mode["offset"])
    return {
        "status": {name: np.array([value]) for name, value in status.items()},
        "health": _health(old),
        "charts": charts,
        "changes": {"blamed": np.zeros(d, bool)},
        "window": old["_window"],
        "warmup_windows": collected[:0] if detector else collected,
        "normal": normal,
        "events": _log(old),
    }


def _mode(old: Old, detector: Old) -> Record:
    units, model, baseline = detector["sensors"], detector["_model"], detector["baseline"]
    (depth, d), columns = old["_window"].shape, units["columns"]
    origin, shift_limit = baseline["_model"]["mean"], detector["chart"]["_lean_limits"]

    def spread_out(values: Any, elsewhere: Any) -> np.ndarray:
        column = np.full(d, elsewhere)
        column[columns] = values
        return column

    wander = detector["_wander"]
    wandered = wander["_table"][6, : len(columns)] > 0 if wander else False
    slowness = np.minimum(baseline["sway"], 1.0) ** 2 * wandered
    sensors = {
        "center": spread_out(units["center"] + units["scale"] * origin, 0.0),  # that of T² and SPE
        "scale": spread_out(units["scale"], 1.0),
        "resolution": spread_out(units["step"] * units["scale"], 0.0),
        "speed": spread_out(12 * (slowness - 0.035).clip(0) / detector["_least_weight"], 0.0),
        "smoothing": np.full(d, 0.05),
        "shift_limit": spread_out(shift_limit, 1.0),
        "drift_limit": spread_out(baseline["_table"][4], 1.0),
        "residual_limit": spread_out(2 * np.maximum(shift_limit, baseline["_table"][4]), 1.0),
        "jump_limit": spread_out(np.maximum(2 * detector["jumps"]["_table"][0], 5.0), 1.0),
        "decimals": np.zeros(d, np.int64),
        "anchor": np.zeros(d, np.int64),
        "watched": spread_out(True, False),
        "constant": spread_out(units["constant"], True),
        "angle": np.zeros(d, bool),
    }
    cells = (d * np.arange(depth)[:, None] + columns).ravel()
    mean, covariance = np.zeros(depth * d), np.zeros((depth * d, depth * d))
    mean[cells] = model["mean"] - np.tile(origin, depth)
    covariance[np.ix_(cells, cells)] = model["covariance"]
    components = np.zeros((len(baseline["_variances"]), d + 1))
    components[:, columns], components[:, d] = baseline["_components"], baseline["_variances"]
    limit, gross = 3 * np.log([detector["chart"]["line"], detector["chart"]["_spike"]])
    summary = {"baseline": limit / 4, "limit": limit, "gross": gross, "taught": False}
    summary |= {name: baseline[name] for name in ("t2_limit", "spe_limit")}
    return {
        "summary": {name: np.array([value]) for name, value in summary.items()},
        "sensors": sensors,
        "offset": spread_out(detector["_offset"], 0.0),
        "mean": mean,
        "covariance": covariance,
        "weight": model["weight"],
        "components": components,
    }


def _health(old: Old) -> Record:
    health = dict(zip(_HOLDS, old["_holds"]["_table"], strict=True))
    health["n_values"] = health["normal_holds"] + health["rows_held"]
    health["longest_gap"] = health["spacing"] = old["_n_rows"] / health["n_values"].clip(1)
    health["rows_missing"] = 0 * health["n_values"]
    for name in health.keys() - {"value", "finest_step", "spacing"}:
        health[name] = health[name].astype(np.int64)
    return health | {"stuck": old["_holds"]["stuck"], "lost": np.zeros(old["_n_features"], bool)}


def _history(old: Old, collected: np.ndarray) -> Record:
    """The rows collected for a late sensor, and in an alarm the latest values, for `accept`."""
    now, alarm = old["_n_rows"], old["_log"]["open"].get("alarm")
    rows = np.full((len(collected) + 1000, old["_n_features"]), np.nan)
    stop = max(alarm["start"] if alarm else now, now - 1000)
    rows[np.arange(stop - len(collected), stop) % len(rows)] = collected[:, -1]
    if alarm:
        values, n_held = old["_holds"]["_table"][:2]
        rows[alarm["last"] % len(rows)] = np.where(n_held > 0, values, np.nan)
    flags = np.zeros(len(rows), bool)
    return {"rows": rows, "marks": {"settled": flags, "exceeded": flags, "n_past": ~flags}}


def _log(old: Old) -> Record:
    d, names, notices = old["_n_features"], old["feature_names"] or [], []
    ids: dict[tuple[str, int, int], int] = {}

    def identify(kind: str, start: int, column: int) -> int:
        return ids.setdefault((kind, start, column if kind == "stuck" else 0), len(ids))

    for notice in old["_log"]["notices"]:
        kind, start, end = notice["kind"], notice["start"], notice["end"]
        columns = [names.index(s) if isinstance(s, str) else s for s in notice["sensors"]]
        fields = {"kind": _KINDS.index(kind), "outcome": int(end is not None), "last": end or start}
        fields["id"] = identify(kind, start, sum(columns))
        for name, part in ("columns", columns), ("shares", notice["shares"]), ("deviations", [0.0]):
            fields[name] = fields[f"onset_{name}"] = padded(np.array(part), (5,))
        notices.append(notice | fields)
    episodes = {name: np.zeros(2 + 2 * d, np.int64) for name in _EPISODE}
    episodes |= {"peak": np.zeros(2 + 2 * d), "open": np.zeros(2 + 2 * d, bool)}
    tallies = {name: np.zeros((2, 2, d)) for name in ("blame", "weight", "deviation")}
    for key, opened in old["_log"]["open"].items():
        i = _KINDS.index(key) if isinstance(key, str) else 2 + 2 * key
        number = identify(opened["kind"], opened["start"], key)
        values = opened | {"id": number, "open": True, "n_rows": old["_n_rows"] - opened["start"]}
        for name, column in episodes.items():
            column[i] = values[name]
        if isinstance(key, str):
            tallies["blame"][i][:, opened["columns"]] = opened["blame"]
    by_name = {name: [each[name] for each in notices] for name in notices[0]} if notices else {}
    return {"episodes": episodes, "tallies": tallies, "notices": by_name, "n_events": len(ids)}


def with_journal(metadata: Any, n_rows: int, n_sensors: int) -> Any:
    """The same metadata, with the journal of `streampca monitor --state` as version 2 kept it."""
    old = metadata.get("journal") if isinstance(metadata, dict) else None
    if not (isinstance(old, dict) and {"stretch", "totals", "recent"} <= old.keys()):
        return metadata
    ended = [entry for entries in old["ended"].values() for entry in entries]
    times = {1: old.get("first_time", ""), **{row: time for row, time, *_ in old["points"]}}
    for entry in ended:
        times |= {entry["start_row"]: entry["start_time"], entry["end_row"]: entry["end_time"]}
    times |= old["starts"] | old["recent"]
    timing, at, offset = _read_times(times)
    rows, last = sorted(old["recent"]), max(old["recent"], default=0)
    recent = {"last_row": last, "times": [times[row] for row in rows]}
    recent["instants"] = np.array([at[row] for row in rows], float)
    # The control chart carries over. The sensors' values were not kept.
    points = [[row, at[row], -at[row], -score / limit, 0] for row, _, score, limit in old["points"]]
    if not points or points[0][0] > 1:
        points.insert(0, [1, at[1], -at[1], np.nan, np.nan])
    journal: Record = taken(old, "totals counts") | {"n_read": last, "first_time": times[1]}
    journal |= {
        "is_running": True,
        "has_paused": False,
        "ended": [_entry(entry, at) for entry in ended],
        "starts": [[row, time, at[row]] for row, time in old["starts"].items()],
        "offsets": [[at[1], offset]] if timing["kind"] == "dates" else [],
        "overview": {"most": 640, "length": old["stretch"], "stretches": np.array(points, float)},
        "recent": recent | {"values": np.empty((len(rows), 3, 0))},
    }
    journal |= {"last": None, "awaited": {}, "evidence": [], "pauses": []}
    if last == n_rows > 0:
        journal["last"] = {"time": times[last], "instant": at[last], "offset": offset}
        journal["last"]["values"] = np.full(n_sensors, np.nan)
    plant: Record = {"settings": {"reading": {}, "monitor": {}, "pending": {}}, "timing": timing}
    plant |= {"units": {}, "codes": {}, "taught": [], "silences": []}
    return metadata | {"journal": journal, "plant": plant}


def _read_times(times: dict[int, str]) -> tuple[Record, dict[int, float], float]:
    """Version 1 kept times only as typed. Returns each row's instant, and the latest offset."""
    from streampca.streams.tables import guess_times  # which is slow to import

    rows = np.array(sorted(times))
    guess, instants, offsets = guess_times([times[row] for row in rows.tolist()])
    timing = taken(guess.record(), "kind dates is_provisional is_zoned")
    timing |= {"clock_changes": [], "step": None, "tick": None, "grid": None}
    is_known = np.isfinite(instants)
    instants = np.interp(rows, rows[is_known], instants[is_known]) if is_known.any() else 1.0 * rows
    return timing, dict(zip(rows.tolist(), instants.tolist(), strict=True)), float(offsets[-1])


def _entry(old: Old, instants: dict[int, float]) -> Record:
    sensor = old["sensors"][:1] if old["kind"] == "stuck" else []
    new: Record = {"id": "/".join([old["kind"], *sensor, str(old["start_row"])]), "asset": None}
    new |= {f"{edge}_instant": instants[old[f"{edge}_row"]] for edge in ("start", "end")}
    return old | new | {"outcome": "recovered"}
