"""How time grows with rows, width and components, and how it varies from row to row."""

import gc
import time
import warnings

import numpy as np
from threadpoolctl import threadpool_limits

import streampca as sp
from benchmarks import peers
from benchmarks.harness import best_time, duration
from benchmarks.measures import PCA_FAMILY, spiked
from tests.contract import subjects


def batch_seconds(name, n_rows, d, k):
    X = np.resize(spiked(2000, d, np.geomspace(30, 10, k), noise=1)[0], (n_rows, d))

    def work():
        model = getattr(sp, name)(k)
        model.learn_many(X)
        model.refresh()

    return best_time(work, repeats=3)


def print_growth():
    sizes = [(100_000, 64, 8), (10_000, 256, 8), (10_000, 1024, 8), (10_000, 4096, 8)]
    sizes += [(10_000, 1024, 32)]
    print("| Model | 10 x the rows | d from 64 to 256 | d from 1024 to 4096 | k from 8 to 32 |")
    print("|---|--:|--:|--:|--:|")
    for name in PCA_FAMILY:
        base = batch_seconds(name, 10_000, 64, 8)
        long, middle, wide, wider, deep = (batch_seconds(name, *size) for size in sizes)
        ratios = (long / base, middle / base, wider / wide, deep / wide)
        print(f"| `{name}` | {' | '.join(f'{ratio:.1f}x' for ratio in ratios)} |", flush=True)


def latencies(model, X, y):
    is_monitor, times = isinstance(model, sp.Monitor), []
    for x, label in zip(X, y, strict=True):
        start = time.perf_counter()
        if is_monitor:
            model.observe_one(x)
        else:
            model.learn_one(x, label)
            model.transform_one(x)
        times.append(time.perf_counter() - start)
    return times


def print_latency():
    print("| Model | Median | 99th percentile | Worst |\n|---|--:|--:|--:|")
    for name in sp.MODELS:
        if name in PCA_FAMILY:
            X, options = peers.camera_windows(64), {"n_components": 8}
        else:
            X, options = subjects.stream(3000, width=16)[0], {}
        options |= {"window": 1000} if subjects.is_windowed(name) else {}
        y = (np.arange(len(X)) % 3).tolist()
        gc.collect()
        # Each row's better time of two runs: compiling and the machine's hiccups drop out.
        times = np.minimum(*(latencies(subjects.make(name, **options), X, y) for _ in range(2)))
        cells = map(duration, np.percentile(times, [50, 99, 100]))
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Heywood case")
    with threadpool_limits(1):
        print_growth()
        print()
        print_latency()
