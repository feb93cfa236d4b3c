"""The monitor, from format version 2.

Each mode had a normal distribution of its own. Now each is a centre, and the warm-up's modes pool
their covariances. The offsets stay with the alarm, so wander that was followed now shows as drift.
"""

import numpy as np

from streampca.core.record import Record

_KINDS = ("alarm", "drift", "stuck", "lost")
_OUTCOMES = (None, "recovered", "superseded", "accepted")


def upgrade(model: str, record: Record) -> Record:
    if model != "Monitor" or not (old := record["state"]):
        return record
    (depth, d), now, flags = old["window"].shape, record["n_rows"], old["status"]
    episodes, windows = old["events"]["episodes"], old["warmup_windows"]
    status = _zeros(1, float, "error distance departure") | {"onset": episodes["peak"][:1]}
    status |= _zeros(1, np.int64, "center next_row rows_off rows_steady rows_changed")
    status |= _zeros(1, bool, "arriving stacked follows_gap") | {"drift_mode": flags["mode"]}
    status |= {name: flags[name] for name in ("mode", "rows_over", "alarm", "drift", "ratio")}
    charts = _zeros(d, float, "offset evidence level jump drift bias usual unrest standing")
    charts |= {"has_level": old["charts"]["rows_jumped"] > 0, "blamed": old["changes"]["blamed"]}
    events = {name: episodes[name] for name in ("peak", "id", "start", "last", "peak_row", "open")}
    events |= {"height": events["peak"], "due": events["open"], "renewed": events["open"] & False}
    events["n_rows"] = episodes["n_rows"] * episodes["open"]
    events["rows_quiet"] = (now - 1 - episodes["last"]).clip(0) * episodes["open"]
    tallies = old["events"]["tallies"]
    stream = {"status": status, "health": old["health"], "charts": charts, "episodes": events}
    stream["window"] = old["window"] * (1.0 if old["normal"] else np.nan)
    stream["lags"] = _zeros(0, float, "quick slow doubt beyond")
    stream |= {"tallies": tallies | {"expected": np.where(tallies["blame"] > 0, np.nan, 0.0)}}
    stream |= _history(old["normal"], now, d)
    # An empty row goes before each of the warm-up's rows that had no past.
    gaps = np.flatnonzero(np.isnan(windows[:, -2:-1]).all(axis=(1, 2)) & (depth > 1))
    state = {"lags": depth - 1, "n_inputs": 0, "stream": stream, "events": _log(old["events"])}
    state["warmup_rows"] = np.insert(windows[:, -1], gaps, np.nan, axis=0)
    state["baseline"] = old["normal"] and _baseline(old, stream, now)
    return record | {"state": state}


def _zeros(shape: int | tuple[int, int], kind: type, names: str) -> Record:
    return {name: np.zeros(shape, kind) for name in names.split()}


def _baseline(old: Record, stream: Record, now: int) -> Record:
    """Also sets the `stream`'s charts, so that open events go on."""
    normal, (depth, d), m = old["normal"], old["window"].shape, old["status"]["mode"][0]
    modes, first = normal["modes"], normal["modes"][0]["sensors"]
    sensors = {k: np.array([mode["sensors"][k] for mode in modes]) for k in first}
    summary = {k: np.array([mode["summary"][k] for mode in modes]) for k in modes[0]["summary"]}
    is_warmup, seen = ~summary["taught"][:, 0], sensors["watched"] & first["watched"]
    scale = np.where(first["watched"], (sensors["scale"] * seen)[is_warmup].max(axis=0), 1.0)
    varies = (~sensors["constant"] & seen)[is_warmup].any(axis=0)
    ratios = (sensors["scale"] / scale).clip(0, 1e50) * seen
    ways = sensors["center"] - first["center"]
    ways = np.where(first["angle"], (ways + 180) % 360 - 180, ways)
    centers = ways.clip(-1e50 * scale, 1e50 * scale) / scale * seen
    centers += ratios * [mode["mean"][-d:] for mode in modes]
    tiled, weights = np.tile(ratios, depth), is_warmup * [mode["weight"] for mode in modes]
    covariances = tiled[:, None] * tiled[..., None] * [mode["covariance"] for mode in modes]
    pooled, decimals = np.average(covariances, axis=0, weights=weights), old["status"]["decimals"]
    rounding = (first["decimals"] > decimals) * 0.1**decimals
    step = np.max([first["resolution"], normal["steps"], rounding], axis=0)
    reach = np.abs(centers).max(axis=0) / 1e5  # a constant that was taught another value
    noise = reach**2 * (reach > 1)
    floor = 0.003 + ~varies + noise + (0.6 * np.minimum(step, 1e50 * scale) / scale) ** 2
    row, trusts = pooled[-d:, -d:] + np.diag(floor), np.ones((len(modes), d))
    for k, own in enumerate(covariances[:, -d:, -d:] if len(modes) > 1 else ()):
        trust = np.sqrt(row.diagonal() / (own.diagonal() + floor))
        trust = trust if is_warmup[k] else np.where(trust > 0.5, 1.0, trust)
        excess = np.linalg.solve(row, own * np.outer(trust, trust)).trace() / d
        trusts[k] = (trust / np.sqrt(1.5 * excess if excess > 1.5 else 1)).clip(2e-6)

    highest = {k: (sensors[k] * seen).max(axis=0).clip(0.5) for k in sensors if "limit" in k}
    low, high = (normal["move_range"] - first["center"]).clip(-1e16 * scale, 1e16 * scale) / scale
    spacing = np.log1p(-first["smoothing"].clip(0.05, 1 - 1e-16) * first["watched"]) / np.log(0.95)
    speed = (sensors["speed"] * ratios)[is_warmup].max(axis=0)
    table = {name: first[name] for name in ("anchor", "watched", "angle")} | {"varies": varies}
    table |= {"origin": first["center"], "scale": scale, "step": step, "noise": noise}
    table |= {"spacing": np.rint(spacing).clip(1), "speed": speed, "wander": (35 * speed) ** 2}
    table["middle"], table["reach"] = np.nan_to_num([(low + high) / 2, (high - low) / 2 + 1e-9])
    table |= {"evidence_limit": highest["shift_limit"], "jump_limit": highest["jump_limit"]}
    table["drift_limit"] = np.maximum(highest["drift_limit"], highest["residual_limit"] / 2)
    median = summary["baseline"][0] + 0.05
    width = (summary["limit"] - summary["baseline"]).max(axis=0).clip(0.3, 100)
    limits = {name: summary[name][0] for name in ("t2_limit", "spe_limit")}
    limits |= {"error_median": median, "error_width": width, "weight": weights.sum(keepdims=True)}
    limits |= {"distance_median": median, "distance_width": 2 * width}
    limits["gross_error"] = summary["gross"].max(axis=0).clip(0, 100)
    limits["move_rows"] = np.array([normal["move_rows"]])

    charts, before, status = stream["charts"], old["charts"], stream["status"]
    status["error"] = ((old["status"]["level"] - median) / width).clip(-1.5, 1.5) * status["alarm"]
    status["distance"], charts["jump"] = 1.5 * status["drift"], 2.0 * charts["has_level"]
    charts["offset"] = modes[m]["offset"] * ratios[m]
    charts["level"] = centers[m] + before["level"] * ratios[m]
    charts["evidence"] = (before["shift"] / sensors["shift_limit"][m]).clip(-1.5, 1.5)
    inputs = _zeros(0, np.int64, "column turn") | _zeros(0, float, "origin scale low high")
    curves = {"inputs": inputs, "knots": np.zeros((6, 0)), "precision": np.zeros((0, 0))}
    curves |= _zeros((1, d), float, "coefficients doubts") | {"gram": np.zeros((1, 1))}
    rows, components = np.roll(stream["history"], -now, axis=0), modes[0]["components"]
    return {
        "summary": limits,
        "sensors": table,
        "centers": centers,
        "trusts": np.where(seen, trusts, 1e-6),
        "modes": np.arange(len(modes)),
        "events": np.full(len(modes), -1),
        "covariance": pooled[-d:, -d:],
        "window_covariance": pooled.reshape(depth, d, depth, d),
        "axes": components[:, :d],
        "variances": components[:, d].clip(1e-9),
        "spare": rows[np.isfinite(rows[:, ~first["watched"]]).any(axis=1)][-500:],
        "curves": curves,
        "lessons": [],
    }


def _history(normal: Record | None, now: int, d: int) -> Record:
    """With room for 2,000 rows, unless it is in a warm-up."""
    n = len(normal["history"]["rows"]) if normal else 0
    rows = np.full((n and max(n, 2000), d), np.nan)
    marks = _zeros(len(rows), bool, "alarm drift follows_gap")
    if normal:
        numbers, old = np.arange(max(now - n, 0), now), normal["history"]
        slots, places = numbers % len(rows), numbers % n
        rows[slots], marks["alarm"][slots] = old["rows"][places], old["marks"]["exceeded"][places]
        marks["follows_gap"][slots] = old["marks"]["n_past"][places] == 0
    return {"history": rows, "marks": marks}


def _log(events: Record) -> Record:
    def column(name: str) -> list:
        return list(np.asarray(events["notices"].get(name, [])).tolist())

    new = {name: column(name) for name in ("id", "start", "peak_row", "reported", "peak")}
    new["kind"] = [_KINDS[k] for k in column("kind")]
    new["outcome"] = outcomes = [_OUTCOMES[k] for k in column("outcome")]
    new["end"] = [each and last for last, each in zip(column("last"), outcomes, strict=True)]
    new["expected"] = [() for _ in outcomes]
    for part in "", "onset_":
        counts = list(map(np.count_nonzero, column(part + "shares")))
        for name in "sensors", "shares", "deviations":
            saved = column(part + name.replace("sensors", "columns"))
            new[part + name] = [tuple(each[:n]) for each, n in zip(saved, counts, strict=True)]
    return {"notices": new, "confirmed": np.zeros(0, np.int64), "n_events": events["n_events"]}
