"""The monitor: detection on the Tennessee Eastman process, simulated rigs, and speed."""

import copy
from collections.abc import Callable, Iterator

import numpy as np
from river import anomaly
from scipy.signal import lfilter

from benchmarks.harness import Row, best_times, print_table
from benchmarks.measures import reference_path
from streampca.monitor import Monitor

ONSET = 160  # the first faulty row of each fault run
RIGS = ("settling", "walking", "smooth", "cycling", "coarse", "common", "heavy-tailed")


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
    delays = []
    for j in range(len(sd)):
        run = healthy.copy()
        run[ONSET:, j] += np.linspace(0, 10 * sd[j], len(run) - ONSET)
        readings = fresh_run(monitor).observe_many(run)
        reported = (readings.drift | readings.alarm)[ONSET:]
        delays.append(int(reported.argmax()) if reported.any() else np.inf)
    return delays


def _tennessee_eastman() -> tuple[np.ndarray, np.ndarray]:
    data = np.load(reference_path("tep.npz"))
    return data["train"].astype(float), data["test"].astype(float)


def _unit_dicts(rows: np.ndarray, train: np.ndarray) -> list[dict[int, float]]:
    """Rows as river's detectors want them: dicts, scaled to the training range."""
    scaled = (rows - train.min(axis=0)) / np.ptp(train, axis=0)
    return [dict(enumerate(row)) for row in scaled.tolist()]


def _river_alarms(make: Callable, train: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Frozen after `train`, with the favour of a limit tuned to 2% on run 0."""
    detector = make(seed=0)
    for x in _unit_dicts(train, train):
        detector.learn_one(x)
    scores = np.array([[detector.score_one(x) for x in _unit_dicts(run, train)] for run in runs])
    return scores > np.quantile(scores[0], 0.98)


def print_faults(train: np.ndarray, runs: np.ndarray) -> None:
    monitor = warmed(train)
    readings = [fresh_run(monitor).observe_many(run) for run in runs]
    columns = {
        "Defaults": np.array([r.alarm for r in readings]),
        "With drift": np.array([r.alarm | r.drift for r in readings]),
        "2 lags, frozen": alarms(train, runs, lags=2, adapt=False, warmup=500),
        "T²": np.array([r.t2 > r.t2_limit for r in readings]),
        "SPE": np.array([r.spe > r.spe_limit for r in readings]),
        "HalfSpaceTrees": _river_alarms(anomaly.HalfSpaceTrees, train, runs),
        "LODA": _river_alarms(anomaly.LODA, train, runs),
    }
    table = {str(i): [100 * c[i, ONSET:].mean() for c in columns.values()] for i in range(1, 22)}
    table["Detection"], table["False alarms"] = np.array([*map(rates, columns.values())]).T
    print(f"| Fault | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, cells in table.items():
        print(f"| {name} | {' | '.join(f'{cell:.1f}' for cell in cells)} |")


def print_trials(train: np.ndarray, runs: np.ndarray) -> None:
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


def print_rigs(n_seeds: int = 8) -> None:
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
        healthy = runs[0]
        accuracy = "detects {:.1f}% at {:.1f}% false alarms".format(*rates(alarms(train, runs)))
    else:
        train, healthy = np.split(np.random.default_rng(0).standard_normal((1460, 52)), [500])
        accuracy = ""
    monitor, trees = fresh_run(warmed(train)), anomaly.HalfSpaceTrees(seed=0)
    vectors, dicts = list(healthy), _unit_dicts(healthy, train)

    def ours() -> None:
        for x in vectors:
            monitor.observe_one(x)

    def theirs() -> None:
        for x in dicts:
            trees.score_one(x)
            trees.learn_one(x)

    seconds, peer_seconds = best_times(ours, theirs, repeats=9)
    yield Row(
        "`Monitor.observe_one`, learning, d = 52",
        seconds / len(healthy),
        "`HalfSpaceTrees`, score and learn",
        peer_seconds / len(healthy),
        accuracy,
        goal=1,
    )


if __name__ == "__main__":
    if reference_path("tep.npz").exists():
        print_faults(*_tennessee_eastman())
        print_trials(*_tennessee_eastman())
    else:
        print("tep.npz is absent: set STREAMPCA_DATA to the reference data folder")
    print_rigs()
    print()
    print_table(rows())
