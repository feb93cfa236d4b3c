"""The monitor, from format version 2.

Each mode had a normal distribution of its own. Now each is a centre, and the warm-up's modes pool
their covariances. The offsets stay with the alarm, so wander that was followed now shows as drift.
"""

from typing import Any

import numpy as np

Record = dict[str, Any]
_KINDS = ("alarm", "drift", "stuck", "lost")
_EPISODE = ("peak", "id", "start", "last", "peak_row", "open")
_OUTCOMES = (None, "recovered", "superseded", "accepted")


def upgrade(model: str, record: Record) -> Record:
    if model != "Monitor" or not (old := record["state"]):
        return record
    (depth, d), now, flags = old["window"].shape, record["n_rows"], old["status"]
    status = _zeros(1, float, "error_chart distance_chart departure onset_score")
    status |= _zeros(1, np.int64, "center rows_off rows_steady n_rounded rounded_to")
    status |= _zeros(1, bool, "arriving stacked follows_gap")
    status |= {name: flags[name] for name in ("mode", "rows_over", "decimals", "alarm", "drift")}
    status |= {
        "score_over_limit": flags["ratio"],
        "drift_mode": flags["mode"],
        "was_adrift": flags["drift"],
    }
    status["onset_score"] += old["events"]["episodes"]["peak"][0]
    charts = _zeros(d, float, "offset shift evidence level jump drift bias")
    charts |= {"has_level": old["charts"]["rows_jumped"] > 0, "blamed": old["changes"]["blamed"]}
    stream = {"status": status, "health": old["health"], "charts": charts, "window": old["window"]}
    state = {
        "lags": depth - 1,
        "warmup_rows": _warmup_rows(old["warmup_windows"]),
        "baseline": old["normal"] and _baseline(old, stream, now),
        "stream": stream | {"changes": np.zeros((4, d)), "input_lags": np.zeros((4, 0))},
        "events": _log(old["events"], now),
    }
    return record | {"state": state}


def _zeros(shape: Any, kind: type, names: str) -> Record:
    return {name: np.zeros(shape, kind) for name in names.split()}


def _warmup_rows(windows: np.ndarray) -> np.ndarray:
    """With an empty row before each that had no past."""
    gaps = np.flatnonzero(np.isnan(windows[:, -2:-1]).all(axis=(1, 2)) & (windows.shape[1] > 1))
    return np.insert(windows[:, -1], gaps, np.nan, axis=0)


def _baseline(old: Record, stream: Record, now: int) -> Record:
    """Also sets the `stream`'s charts, so that open events go on."""
    normal, (depth, d), m = old["normal"], old["window"].shape, old["status"]["mode"][0]
    modes, first = normal["modes"], normal["modes"][0]["sensors"]
    sensors, summary = (
        {k: np.array([x[part][k] for x in modes]) for k in modes[0][part]}
        for part in ("sensors", "summary")
    )
    is_warmup, watched = ~summary["taught"][:, 0], first["watched"]
    seen = sensors["watched"] & watched
    scale = np.where(watched, (sensors["scale"] * seen)[is_warmup].max(axis=0), 1.0)
    constant = (sensors["constant"] | ~seen)[is_warmup].all(axis=0)
    ratios = (sensors["scale"] / scale).clip(0, 1e50) * seen
    ways = sensors["center"] - first["center"]
    ways = np.where(first["angle"], (ways + 180) % 360 - 180, ways).clip(
        -1e50 * scale, 1e50 * scale
    )
    centers = ways / scale * seen + ratios * [x["mean"][-d:] for x in modes]
    covariances = [
        x["covariance"] * np.outer(r, r) for x, r in zip(modes, np.tile(ratios, depth), strict=True)
    ]
    weights = np.array([x["weight"] for x in modes]) * is_warmup
    pooled = np.average(covariances, axis=0, weights=weights)
    step = np.maximum(first["resolution"], normal["steps"])
    reach = np.abs(centers).max(axis=0) / 1e5  # a constant that was taught another value
    noise = reach**2 * (reach > 1)
    floor = 0.003 + constant + noise + (0.6 * np.minimum(step, 1e50 * scale) / scale) ** 2
    row, trusts = pooled[-d:, -d:] + np.diag(floor), np.ones((len(modes), d))
    for k, own in enumerate(c[-d:, -d:] for c in covariances if len(modes) > 1):
        trust = np.sqrt(row.diagonal() / (own.diagonal() + floor))
        trust = trust if is_warmup[k] else np.where(trust > 0.5, 1.0, trust)
        excess = np.linalg.solve(row, own * np.outer(trust, trust)).trace() / d
        trusts[k] = np.where(
            seen[k] | ~watched,
            (trust / np.sqrt(1.5 * excess if excess > 1.5 else 1)).clip(2e-6),
            1e-6,
        )

    highest = {
        name: (column * seen).max(axis=0).clip(0.5)
        for name, column in sensors.items()
        if "limit" in name
    }
    speed = (sensors["speed"] * ratios)[is_warmup].max(axis=0)
    low, high = (normal["move_range"] - first["center"]).clip(-1e16 * scale, 1e16 * scale) / scale
    table = {name: first[name] for name in ("decimals", "anchor", "watched", "angle")} | {
        "origin": first["center"],
        "scale": scale,
        "step": step,
        "spacing": np.rint(
            np.log1p(-first["smoothing"].clip(0.05, 1 - 1e-16) * watched) / np.log(0.95)
        ).clip(1),
        "speed": speed,
        "wander": (35 * speed) ** 2,
        "noise": noise,
        "low": np.nan_to_num(low, nan=-1e16),
        "high": np.nan_to_num(high, nan=1e16),
        "constant": constant,
        "shift_limit": highest["residual_limit"],
        "evidence_limit": 1.2 * highest["shift_limit"],
        "drift_limit": np.maximum(highest["drift_limit"], highest["residual_limit"] / 2),
        "jump_limit": highest["jump_limit"],
    }
    median, width = (
        summary["baseline"][0] + 0.05,
        (summary["limit"] - summary["baseline"]).max(axis=0).clip(0.3, 100),
    )
    limits = {
        "error_median": median,
        "error_width": width,
        "gross_error": summary["gross"].max(axis=0).clip(0, 100),
    }
    limits |= {
        "distance_median": median,
        "distance_width": 2 * width,
        "move_rows": np.array([normal["move_rows"]]),
    }
    limits |= {name: summary[name][0] for name in ("t2_limit", "spe_limit")}

    charts, before, status = stream["charts"], old["charts"], stream["status"]
    status["error_chart"] = ((old["status"]["level"] - median) / width).clip(-1.5, 1.5) * status[
        "alarm"
    ]
    status["distance_chart"] = 1.5 * status["drift"]
    charts["offset"], charts["jump"] = modes[m]["offset"] * ratios[m], 2.0 * charts["has_level"]
    charts["level"] = centers[m] + before["level"] * ratios[m]
    charts["shift"] = (before["residual"] / sensors["residual_limit"][m]).clip(-1.5, 1.5)
    charts["evidence"] = (before["shift"] / sensors["shift_limit"][m]).clip(-1.5, 1.5)
    history, spare = _history(normal["history"], now, watched)
    inputs = {
        name: np.zeros((n, 0))
        for name, n in [("units", 2), ("knots", 6), ("ranges", 2), ("precision", 0)]
    }
    inputs |= _zeros((1, d), float, "coefficients doubts") | _zeros((1, 1), float, "gram")
    return {
        "centers": centers,
        "trusts": trusts,
        "covariance": pooled[-d:, -d:],
        "window_covariance": pooled,
        "components": modes[0]["components"],
        "modes": np.arange(len(modes)),
        "events": np.full(len(modes), -1),
        "weight": float(weights.sum()),
        "limits": limits,
        "sensors": table,
        "inputs": inputs | _zeros((0, 2), np.int64, "columns"),
        "lessons": [],
        "spare_rows": spare,
        "history": history,
    }


def _history(old: Record, now: int, watched: np.ndarray) -> tuple[Record, np.ndarray]:
    """The history, with room for 2,000 rows; and its rows with values that are not watched."""
    n, marks = len(old["rows"]), old["marks"]
    numbers, capacity = np.arange(max(now - n, 0), now), max(n, 2000)

    def moved(column: np.ndarray, empty: Any) -> np.ndarray:
        longer = np.full((capacity, *column.shape[1:]), empty)
        longer[numbers % capacity] = column[numbers % n]
        return longer

    flags = {"alarm": marks["exceeded"], "quiet": marks["settled"] & ~marks["exceeded"]}
    flags["follows_gap"], rows = marks["n_past"] == 0, old["rows"][numbers % n]
    history = {
        "rows": moved(old["rows"], np.nan),
        "marks": {k: moved(v, False) for k, v in flags.items()},
    }
    return history, rows[np.isfinite(rows[:, ~watched]).any(axis=1)][-500:]


def _log(old: Record, now: int) -> Record:
    notices = {
        name: np.asarray(column).tolist()
        for name, column in old["notices"].items()
        if name not in ("sensors", "end")
    }
    new = {name: notices.get(name, []) for name in ("id", "start", "peak_row", "reported", "peak")}
    outcomes = [_OUTCOMES[k] for k in notices.get("outcome", [])]
    new |= {"kind": [_KINDS[k] for k in notices.get("kind", [])], "outcome": outcomes}
    new["end"] = [
        last if each else None for last, each in zip(notices.get("last", []), outcomes, strict=True)
    ]
    new["expected"] = [[] for _ in outcomes]
    for part in "", "onset_":
        counts = list(map(np.count_nonzero, notices.get(f"{part}shares", [])))
        for name, saved in (
            ("sensors", "columns"),
            ("shares", "shares"),
            ("deviations", "deviations"),
        ):
            new[part + name] = [
                x[:n] for x, n in zip(notices.get(part + saved, []), counts, strict=True)
            ]
    episodes = {name: old["episodes"][name] for name in _EPISODE}
    episodes["n_rows"] = old["episodes"]["n_rows"] * episodes["open"]
    episodes["rows_quiet"] = (now - 1 - episodes["last"]).clip(0) * episodes["open"]
    tallies = old["tallies"] | {"expected": np.where(old["tallies"]["blame"] > 0, np.nan, 0.0)}
    confirmed = np.zeros(0, np.int64)
    return {
        "episodes": episodes,
        "tallies": tallies,
        "notices": new,
        "confirmed": confirmed,
        "n_events": old["n_events"],
    }
