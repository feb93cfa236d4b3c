"""The table reader, a fleet and the report, each in a process of its own for its peak memory."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.signal import lfilter

from benchmarks.harness import Row, print_table

START = np.datetime64("2025-01-01", "ms")
READ = """
import sys
from streampca.streams.tables import open_table
with open_table(sys.argv[1]) as table:
    assert sum(block.values.size for block in table) == int(sys.argv[2])
"""
PANDAS = """
import sys, pandas
frame = pandas.read_csv(sys.argv[1], parse_dates=["time"])
assert frame.pivot(index="time", columns="tag", values="value").size == int(sys.argv[2])
"""


def plant(n_rows: int, n_sensors: int, seed: int = 0) -> np.ndarray:
    """Simulated sensors that follow two slow causes."""
    rng = np.random.default_rng(seed)
    causes = lfilter([0.44], [1, -0.9], rng.normal(size=(n_rows, 2)), axis=0)
    noise = 0.2 * rng.normal(size=(n_rows, n_sensors))
    return (50 + causes @ rng.normal(size=(2, n_sensors)) + noise).round(3)


def minutes(numbers: np.ndarray) -> np.ndarray:
    return START + numbers.astype("m8[m]")


def write(path: Path, **columns: object) -> Path:
    pl.DataFrame(columns).write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S")
    return path


def long_file(path: Path, n_readings: int, n_tags: int = 50) -> Path:
    n_times = n_readings // n_tags
    tags = pl.Series([f"TI{tag:03}.PV" for tag in range(n_tags)])
    return write(
        path,
        time=minutes(np.arange(n_readings) % n_times),
        tag=tags.gather(np.arange(n_readings) // n_times),
        value=plant(n_times, n_tags).T.ravel(),
    )


def fleet_file(path: Path, n_assets: int, n_times: int) -> Path:
    values = np.stack([plant(n_times, 8, seed) for seed in range(n_assets)], axis=1)
    rows, names = np.arange(n_assets * n_times), pl.Series([f"pump{n}" for n in range(n_assets)])
    sensors = {f"s{j}": values[..., j].ravel() for j in range(8)}
    return write(
        path, time=minutes(rows // n_assets), asset=names.gather(rows % n_assets), **sensors
    )


def year_file(path: Path, n_sensors: int = 30) -> Path:
    """A year of minute rows, with a fault every eight hours."""
    values = plant(n_rows := 525_600, n_sensors)
    for number, start in enumerate(range(2000, n_rows, 480)):
        values[start : start + 60, number % n_sensors] += 3
    sensors = {f"s{j}": values[:, j].round(3) for j in range(n_sensors)}
    return write(path, time=minutes(np.arange(n_rows)), **sensors)


def measured(*arguments: object, stdin: Any = None) -> tuple[float, str]:
    """A Python process's seconds of CPU, start-up included, and its peak memory."""
    # A child starts with its parent's peak, so a small process stands in between.
    launcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(used.ru_utime + used.ru_stime, used.ru_maxrss)"
    )
    command = [sys.executable, "-c", launcher, sys.executable, *map(str, arguments)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    seconds, peak = subprocess.check_output(command, stdin=stdin, env=environment).split()
    return float(seconds), f"{int(peak) / (2**20 if sys.platform == 'darwin' else 2**10):,.0f} MB"


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for n_readings in (10**6, 10**7):
            path = long_file(folder / "long.csv", n_readings)
            seconds, memory = measured("-c", READ, path, n_readings)
            peer, peer_memory = measured("-c", PANDAS, path, n_readings)
            work = f"Pivot {n_readings:,} long rows, sorted by tag"
            yield Row(work, seconds, "pandas", peer, f"{memory}, against {peer_memory}")

        monitor = ("-m", "streampca", "monitor")
        measured(*monitor, fleet_file(folder / "a.csv", 2, 2000), "--group", "asset")  # compiles
        path = fleet_file(folder / "fleet.csv", 1000, 2000)
        outputs = ("--group", "asset", "--out", folder / "out.csv", "--report", folder / "r.html")
        seconds, memory = measured(*monitor, path, *outputs, "--state", folder / "file.npz")
        work = "1,000 assets of 8 sensors, 2,000 rows each, with state, scores and report"
        yield Row(work, seconds, accuracy=f"{2e6 / seconds:,.0f} rows a second in {memory}")
        with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as feed:
            seconds, memory = measured(*monitor, "-", "--group", "asset", stdin=feed.stdout)
        work = "The same on a pipe, with events only"
        yield Row(work, seconds, accuracy=f"{2e6 / seconds:,.0f} rows a second in {memory}")

        seconds, memory = measured(
            *monitor, year_file(folder / "a.csv"), "--report", folder / "r.html"
        )
        size = (folder / "r.html").stat().st_size / 1e6
        work = "A year of minute rows, 30 sensors, 1,091 faults"
        yield Row(work, seconds, accuracy=f"{memory}; a report of {size:.1f} MB")


if __name__ == "__main__":
    print_table(rows())
