"""The table reader against pandas, in one process, with the times parsed."""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Row, print_table
from streampca.streams.tables import open_table


def ours(path: Path) -> None:
    with open_table(path, timed=True) as table:
        for _ in table:
            pass


def theirs(path: Path) -> None:
    frame = pd.read_csv(path, parse_dates=["time"], na_values=["Bad"])
    if "tag" in frame:
        frame.pivot(index="time", columns="tag", values="value")


def best(work: Callable[[], None]) -> tuple[float, float]:
    """The seconds on the clock and of CPU. polars uses every core, and pandas one."""
    spans = []
    for _ in range(7):
        start = np.array([time.perf_counter(), time.process_time()])
        work()
        spans.append([time.perf_counter(), time.process_time()] - start)
    return tuple(np.min(spans, axis=0))


def rows() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    times = pd.date_range("2025-01-01", periods=200_000, freq="min", name="time")
    wide = pd.DataFrame(rng.normal(50, 10, (len(times), 24)).round(3), times).add_prefix("TI")
    long = wide[:40_000].stack().rename_axis(["time", "tag"]).rename("value")
    with tempfile.TemporaryDirectory() as folder:
        for work, frame in (
            ("Read 200,000 x 24", wide),
            ("The same with 2% of the cells `Bad`", wide.mask(rng.random(wide.shape) < 0.02)),
            ("Read and pivot 960,000 readings", long),
        ):
            frame.to_csv(path := Path(folder, "table.csv"), na_rep="Bad")
            (seconds, cpu), (peer, peer_cpu) = (best(partial(f, path)) for f in (ours, theirs))
            yield Row(work, seconds, "pandas", peer, f"CPU {cpu:.2f} s, against {peer_cpu:.2f} s")


if __name__ == "__main__":
    print_table(rows())
