"""The monitor: 13 labelled data sets, machines with inputs, trials, simulated rigs, and speed.

`python -m benchmarks.monitor [PART ...]` prints those parts, or all. The parts are plants, peers,
trade, constants, inputs, trials and speed.
"""

import copy
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from unittest.mock import patch

import numpy as np
import pandas as pd
from river import anomaly
from scipy.signal import lfilter
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

from benchmarks.harness import Row, best_times, print_table
from benchmarks.measures import reference_path
from streampca.monitor import Monitor

ONSET = 160  # the first faulty row of each Tennessee Eastman run
# The constants were varied on the first half, and the second half was kept as a check.
FIRST_HALF = ("tep", "gecco", "gecco_short", "pronto", "battery", "wells", "servers_b")
SECOND_HALF = ("batadal", "cranfield", "lbnl", "wells_b", "wells_healthy", "servers")
PLANTS = FIRST_HALF + SECOND_HALF
ALONE = ("Found", "False", "Shown", "Adrift", "AUC", "Announced", "Nuisance")
ANSWERED = ("Flagged faulty", "Flagged healthy", "Margin", "Answers")
DAY, CRACK = 144, 10_594  # the wind turbine's rows in a day, and its first faulty row
ROUND = 100  # rows between an operator's looks
RIGS = ("settling", "walking", "smooth", "cycling", "coarse", "common", "heavy-tailed")
CONSTANTS = {
    "charts.ERROR_MARGIN": (1.5, 2.4),
    "charts.EVIDENCE_MARGIN": (1.8, 2.5),
    "charts.JUMP_MARGIN": (1.5, 2.4),
    "charts.DRIFT_MARGIN": (2.0, 3.0),
    "fitting.SPEED": (6.0, 24.0),
    "fitting.WANDER_ROWS": (15, 70),
}
Run = tuple[np.ndarray, np.ndarray, int]  # rows, which are faulty, and how many lead as healthy
Verdicts = tuple[np.ndarray, ...]  # score / limit, alarm, drift, and the start of an event


@cache
def plant_runs(name: str) -> list[Run]:
    if name == "tep":
        train, runs = _tennessee_eastman()
        is_late = np.arange(len(train) + runs.shape[1]) >= len(train) + ONSET
        return [(np.vstack([train, x]), is_late & (i > 0), len(train)) for i, x in enumerate(runs)]
    if name == "gecco_short":  # pieces of that plant, each with the default warm-up
        X, y, _ = plant_runs("gecco")[0]
        pieces = [(X[t : t + 5000], y[t : t + 5000], 500) for t in range(0, len(X) - 5000, 5000)]
        return [p for p in pieces if not p[1][:500].any() and np.isnan(p[0][:500]).mean() < 0.1]
    file = np.load(reference_path(f"plants/{name}.npz"))
    return [
        (file[f"X{r}"].astype(float), file[f"y{r}"], int(file[f"train{r}"]))
        for r in range(len(file.files) // 3)
    ]


def measure(detect: Callable[[np.ndarray, int], Verdicts], name: str) -> np.ndarray:
    """ALONE, over the rows after each run's healthy start. docs/monitor.md defines the measures."""
    pooled, areas, announced = [], [], []
    for X, labels, n in plant_runs(name):
        ratio, alarm, drift, starts = (column[n:] for column in detect(X, n))
        faulty = labels[n:]
        pooled.append([faulty, alarm, drift, starts])
        if faulty.any() and not faulty.all():
            areas.append(roc_auc_score(faulty, ratio))
        edges = np.flatnonzero(np.diff(np.r_[False, faulty, False]))
        announced += [starts[a:b].any() for a, b in zip(edges[::2], edges[1::2], strict=True)]
    faulty, alarm, drift, starts = np.hstack(pooled)
    rows = (alarm[faulty], alarm[~faulty], (alarm | drift)[faulty], drift[~faulty])
    return np.array([*map(_percent, (*rows, areas, announced)), 10 * _percent(starts[~faulty])])


def answered(name: str) -> np.ndarray:
    """ANSWERED, with an operator who calls a round's flags false if all its rows were healthy."""
    pooled, n_answers = [], 0
    for X, labels, n in plant_runs(name):
        monitor = warmed(X[:n], warmup=n)
        for start in range(n, len(X), ROUND):
            rows, faulty = X[start : start + ROUND], labels[start : start + ROUND]
            readings = monitor.observe_many(rows)
            flags = readings.alarm | readings.drift
            pooled.append([faulty, flags])
            if flags.any() and not faulty.any():
                monitor.accept() if flags[-1] else monitor.learn_normal(rows)
                n_answers += 1
    faulty, flags = np.hstack(pooled)
    found, false = _percent(flags[faulty]), _percent(flags[~faulty])
    return np.array([found, false, found - false, 1000 * n_answers / (~faulty).sum()])


def _percent(values) -> float:
    return 100 * np.mean(values) if len(values) else np.nan


def by_monitor(X: np.ndarray, n: int, **options) -> Verdicts:
    monitor, starts = Monitor(warmup=n, **options), np.zeros(len(X), bool)
    readings = monitor.observe_many(X)
    starts[[event.start for event in monitor.notices() if event.kind in ("alarm", "drift")]] = True
    return readings.score / readings.limit.clip(1e-9), readings.alarm, readings.drift, starts


def _by_peer(score: Callable, X: np.ndarray, n: int) -> Verdicts:
    """A peer is frozen after the healthy rows, and alarms above their 99th percentile.

    It gets standardised rows with missing cells filled forward. Its events are grouped as ours are.
    """
    X = X[:, np.isfinite(X[:n]).any(axis=0)]
    latest = np.maximum.accumulate(np.where(np.isnan(X), 0, np.arange(len(X))[:, None]))
    spread = np.nanstd(X[:n], axis=0)
    Z = (np.take_along_axis(X, latest, 0) - np.nanmean(X[:n], axis=0)) / np.where(spread, spread, 1)
    scores = score(np.nan_to_num(Z), n)
    ratio = scores / max(np.quantile(scores[:n], 0.99), 1e-9)
    high, starts = n + np.flatnonzero(ratio[n:] > 1), np.zeros(len(X), bool)
    starts[high[np.diff(high, prepend=-99) > 25]] = True
    return ratio, ratio > 1, np.zeros(len(X), bool), starts


def _pca(Z: np.ndarray, n: int, statistic: str) -> np.ndarray:
    _, values, axes = np.linalg.svd(Z[:n], full_matrices=False)
    k = min(np.searchsorted(np.cumsum(values**2), 0.9 * (values**2).sum()) + 1, len(axes) - 1)
    Y = Z @ axes.T
    return ((Y[:, :k] / values[:k] * n) ** 2 if statistic == "T²" else Y[:, k:] ** 2).sum(axis=1)


def _half_space_trees(Z: np.ndarray, n: int) -> np.ndarray:
    trees, dicts = anomaly.HalfSpaceTrees(window_size=min(n, 250), seed=0), _unit_dicts(Z, Z[:n])
    for x in dicts[:n]:
        trees.learn_one(x)
    return np.array([trees.score_one(x) for x in dicts])


PEERS = {
    "PCA's T²": partial(_pca, statistic="T²"),
    "PCA's SPE": partial(_pca, statistic="SPE"),
    "HalfSpaceTrees": _half_space_trees,
    "IsolationForest": lambda Z, n: -IsolationForest(random_state=0).fit(Z[:n]).score_samples(Z),
}


def _mean(detect: Callable, plants: tuple[str, ...] = PLANTS) -> np.ndarray:
    return np.nanmean([measure(detect, name) for name in plants], axis=0)


def _print_measures(title: str, names: tuple[str, ...], lines: dict[str, np.ndarray]) -> None:
    print(f"\n| {title} | {' | '.join(names)} |\n|---|{'--:|' * len(names)}")
    for name, cells in lines.items():
        print(
            f"| {name} | {' | '.join(f'{x:.1f}' for x in cells).replace('nan', '')} |", flush=True
        )


def print_plants() -> None:
    groups = {"First half": FIRST_HALF, "Second half": SECOND_HALF, "All": PLANTS}
    for names, score in (ALONE, partial(measure, by_monitor)), (ANSWERED, answered):
        lines = {name: score(name) for name in PLANTS}
        means = {f"**{k}**": np.nanmean([lines[x] for x in v], axis=0) for k, v in groups.items()}
        _print_measures("Data set", names, lines | means)


def print_peers() -> None:
    lines = {name: _mean(partial(_by_peer, score)) for name, score in PEERS.items()}
    _print_measures("Peer", ALONE, lines)


def print_trade() -> None:
    changes = [("sensitivity", 0.5), ("sensitivity", 2), ("min_duration", 5), ("adapt", False)]
    lines = {f"`{k}={v}`": _mean(partial(by_monitor, **{k: v})) for k, v in changes}
    _print_measures("Option", ALONE, lines)


def print_constants() -> None:
    lines = {"Defaults": _mean(by_monitor, FIRST_HALF)}
    for name, values in CONSTANTS.items():
        for value in values:
            with patch(f"streampca.monitor.{name}", value):
                lines[f"{name} = {value}"] = _mean(by_monitor, FIRST_HALF)
    _print_measures("First half", ALONE, lines)


def turbine(heat_from: int | None = None) -> tuple[Monitor, np.ndarray]:
    """Which rows are flagged after 30 days of warm-up. A bearing may gain 5 K over 14 days."""
    table = pd.read_csv(reference_path("machines/wind_turbine.csv"), index_col=0)
    if heat_from:
        table = table[:CRACK].copy()
        table["b_temp"] += 5 * ((np.arange(CRACK) - heat_from) / (14 * DAY)).clip(0, 1)
    monitor = Monitor(warmup=30 * DAY, inputs=["env_temp", "wind_speed", "hub_speed", "power"])
    readings = monitor.observe_many(table)
    return monitor, readings.alarm | readings.drift


def inverters() -> tuple[float, float]:
    """The flagged percentages of the rows at 0 kW in sun, and of the other rows."""
    table, pooled = pd.read_csv(reference_path("machines/solar.csv.gz"), index_col=0), []
    for _, own in table.groupby("inverter"):
        monitor = Monitor(inputs=["irradiation", "module_T", "ambient"])
        readings = monitor.observe_many(own.drop(columns="inverter"))
        is_out = (own["ac_kw"] == 0) & (own["irradiation"] > 0.2)
        columns = np.array([is_out, readings.alarm | readings.drift])
        pooled.append(columns[:, readings.ready & own["ac_kw"].notna()])
    is_out, flags = np.hstack(pooled)
    return _percent(flags[is_out]), _percent(flags[~is_out])


def print_inputs() -> None:
    flags = turbine()[1]
    healthy, cracked = _percent(flags[30 * DAY : CRACK]), _percent(flags[CRACK:])
    print(
        f"\nTurbine: {cracked:.1f}% of the crack's rows flagged, and {healthy:.1f}% of the healthy"
    )
    for start in range(32 * DAY, 58 * DAY, 5 * DAY):
        monitor, flags = turbine(start)
        (event,) = (event for event in monitor.open_events_ if event.kind == "drift")
        day, held = (event.start - start) / DAY, _percent(flags[start + 14 * DAY :])
        print(
            f"5 K from row {start}: {event.sensors[0]} on day {day:.1f}, then {held:.0f}% flagged"
        )
    print("Inverters: {:.1f}% of the outages' rows, and {:.1f}% of the others".format(*inverters()))


def rig(kind: str, seed: int, n_rows: int = 3500) -> np.ndarray:
    """A simulated, healthy rig with 8 sensors."""
    rng = np.random.default_rng(seed)
    time = np.arange(n_rows)[:, None]
    noise = rng.standard_normal((n_rows, 8))
    walk = np.cumsum(rng.standard_normal((n_rows, 8)), axis=0)
    load = lfilter([0.7], [1, -0.7], rng.standard_normal((n_rows, 2)), axis=0)
    mixing = rng.standard_normal((2, 8))
    warming = rng.uniform(-4, 4, 8) * np.exp(-time / rng.uniform(1000, 4000, 8))
    cycles = np.sin(2 * np.pi * (time / rng.uniform(1500, 6000, 8) + rng.random(8)))
    signal, step = {
        "settling": (load @ mixing + warming + 0.3 * noise, 0.2),
        "walking": (0.02 * walk + 0.1 * noise, 0.1),
        "smooth": (0.05 * walk, 0.1),
        "cycling": (cycles + 0.1 * noise, 0.1),
        "coarse": (rng.random(8) + 0.01 * walk + 0.1 * noise, 0.5),
        "common": ((0.02 * walk[:, :2] + 0.2 * load) @ mixing + 0.03 * noise, 0.02),
        "heavy-tailed": (rng.standard_t(3, (n_rows, 8)), 0.1),
    }[kind]
    return np.round(signal / step) * step


def warmed(rows: np.ndarray, **options) -> Monitor:
    monitor = Monitor(**options)
    monitor.learn_many(rows)
    return monitor


def fresh_run(monitor: Monitor) -> Monitor:
    """A copy that is ready for rows which do not continue the warm-up."""
    monitor = copy.deepcopy(monitor)
    monitor.mark_gap()
    return monitor


def alarms(train: np.ndarray, runs: np.ndarray, **options) -> np.ndarray:
    monitor = warmed(train, **options)
    return np.array([fresh_run(monitor).observe_many(run).alarm for run in runs])


def rates(flags: np.ndarray) -> tuple[float, float]:
    """Detection over the faults and false alarms on run 0, in percent."""
    return 100 * flags[1:, ONSET:].mean(), 100 * flags[0].mean()


def missing_sensor_alarms(monitor: Monitor, healthy: np.ndarray, n_draws: int = 10) -> float:
    """The worst false alarms, in percent, over random choices of 5 missing sensors."""
    rng = np.random.default_rng(0)
    worst = 0.0
    for _ in range(n_draws):
        run = healthy.copy()
        run[:, rng.choice(run.shape[1], 5, replace=False)] = np.nan
        worst = max(worst, 100 * fresh_run(monitor).observe_many(run).alarm.mean())
    return worst


def blame_accuracy(monitor: Monitor, healthy: np.ndarray, sd: np.ndarray) -> float:
    """How often, in percent, a sensor with a bias of 5 sd is ranked first."""
    monitor, hits = fresh_run(monitor), []
    for t, row in enumerate(healthy):
        if t % 5 == 0:
            biased = row + 5 * np.diag(sd)
            hits += [monitor.contributions(x).argmax() == j for j, x in enumerate(biased)]
        monitor.learn_one(row)
    return 100 * float(np.mean(hits))


def ramp_delays(monitor: Monitor, healthy: np.ndarray, sd: np.ndarray) -> list[float]:
    """For each sensor, the rows into a ramp of 10 sd at which drift or an alarm is reported."""
    delays, usual = [], fresh_run(monitor).observe_many(healthy)
    for j in range(len(sd)):
        run = healthy.copy()
        run[ONSET:, j] += np.linspace(0, 10 * sd[j], len(run) - ONSET)
        readings = fresh_run(monitor).observe_many(run)
        reported = ((readings.drift | readings.alarm) & ~(usual.drift | usual.alarm))[ONSET:]
        delays.append(int(reported.argmax()) if reported.any() else np.inf)
    return delays


def _tennessee_eastman() -> tuple[np.ndarray, np.ndarray]:
    data = np.load(reference_path("tep.npz"))
    return data["train"].astype(float), data["test"].astype(float)


def _unit_dicts(rows: np.ndarray, train: np.ndarray) -> list[dict[int, float]]:
    """Rows as river's detectors want them: dicts, scaled to the training range."""
    scaled = (rows - train.min(axis=0)) / np.ptp(train, axis=0).clip(1e-9)
    return [dict(enumerate(row)) for row in scaled.tolist()]


def print_trials() -> None:
    train, runs = _tennessee_eastman()
    for options in ({}, {"lags": 2, "adapt": False}):
        found, false = rates(alarms(train, runs, **options))
        print(f"Tennessee Eastman, {options}: {found:.1f}% found, {false:.1f}% false alarms")
    monitor, healthy, sd = warmed(train), runs[0], train.std(axis=0)
    spiked = train.copy()
    spiked[250, 8] = 1e6
    delays = ramp_delays(monitor, healthy, sd)
    drift = 100 * fresh_run(monitor).observe_many(healthy).drift.mean()
    print(f"\n5 sensors missing: {missing_sensor_alarms(monitor, healthy):.1f}% false alarms")
    print(f"A bias of 5 sd: ranked first {blame_accuracy(monitor, healthy, sd):.1f}% of the time")
    print(f"A spike in the warm-up: {rates(alarms(spiked, runs))[0]:.1f}% detection")
    print(f"A ramp: reported after {np.median(delays):.0f} rows, at worst {max(delays)}")
    print(f"Drift on run 0: {drift:.1f}% of rows")
    _print_rigs()


def _print_rigs(n_seeds: int = 8) -> None:
    print("\n| Rig | False alarms, mean | Worst | Steps found | Their rows in alarm |")
    print("|---|--:|--:|--:|--:|")
    for kind in RIGS:
        false, held = np.empty((2, n_seeds))
        for seed in range(n_seeds):
            run = rig(kind, seed)
            false[seed] = 100 * Monitor().observe_many(run).alarm[500:].mean()
            run[1500:, seed % 8] += 8 * run[:500, seed % 8].std()
            held[seed] = 100 * Monitor().observe_many(run[:1700]).alarm[1500:].mean()
        found = f"{np.count_nonzero(held)} of {n_seeds}"
        print(f"| {kind} | {false.mean():.1f} | {false.max():.1f} | {found} | {held.mean():.0f} |")


def rows() -> Iterator[Row]:
    if reference_path("tep.npz").exists():
        train, runs = _tennessee_eastman()
        healthy, faulty = runs[0], runs[1, ONSET:]
        accuracy = "detects {:.1f}% at {:.1f}% false alarms".format(*rates(alarms(train, runs)))
    else:
        train, healthy = np.split(np.random.default_rng(0).standard_normal((1460, 52)), [500])
        faulty, accuracy = healthy + 8 * np.eye(52)[0], ""
    monitor, trees = fresh_run(warmed(train)), anomaly.HalfSpaceTrees(seed=0)
    healthy = np.tile(healthy, (5, 1))  # long enough to pay for learning, which comes in blocks
    vectors, dicts = list(healthy), _unit_dicts(healthy, train)

    def singly() -> None:
        for x in vectors:
            monitor.observe_one(x)

    def theirs() -> None:
        for x in dicts:
            trees.score_one(x)
            trees.learn_one(x)

    alarmed = fresh_run(monitor)
    many, in_alarm = partial(monitor.observe_many, healthy), partial(alarmed.observe_many, faulty)
    *ours, alarmed_seconds, peer = best_times(singly, many, in_alarm, theirs, repeats=9)
    n, peer_name = len(healthy), "`HalfSpaceTrees`, score and learn"
    for verb, seconds in zip(("observe_one", "observe_many"), ours, strict=True):
        work = f"`Monitor.{verb}`, learning, d = 52, a row"
        yield Row(work, seconds / n, peer_name, peer / n, accuracy)
    yield Row("The same, in alarm", alarmed_seconds / len(faulty), peer_name, peer / n, "")


if __name__ == "__main__":
    parts = {
        "plants": print_plants,
        "peers": print_peers,
        "inputs": print_inputs,
        "trade": print_trade,
        "constants": print_constants,
        "trials": print_trials,
        "speed": lambda: print_table(rows()),
    }
    for part in sys.argv[1:] or parts:
        if part == "speed" or reference_path("tep.npz").exists():
            parts[part]()
        else:
            print(f"{part}: no data; set STREAMPCA_DATA to the reference data folder")
