"""The machine's limits, how near CRLS comes to them, threads, and the time to start."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np

import streampca as sp
from benchmarks.harness import Row, best_time, best_times, print_table
from benchmarks.measures import sine, spiked

K = 16
FIRST_RESULT = """import streampca as sp
model = sp.CRLS(2)
model.learn_one([1, 2, 3])
model.transform_one([3, 2, 1])"""


def learned(name, X, **options):
    model = getattr(sp, name)(K, **options)
    model.learn_many(X)
    return model.components_


def flop_rate_rows():
    square = np.random.default_rng(0).normal(size=(1024, 1024))
    seconds = best_time(lambda: square @ square)
    rate = 2 * 1024**3 / seconds
    yield Row("Limit: dgemm, 1024 x 1024", seconds, accuracy=f"{rate / 1e9:.1f} Gflop/s")
    for d in (256, 1024, 4096):
        X, axes = spiked(max(2**24 // d, 16_384), d, np.geomspace(30, 10, K), noise=0.1)
        double = partial(learned, "CRLS", X)
        single = partial(learned, "CRLS", X.astype("float32"), dtype="float32")
        in_double, in_single = (time / len(X) for time in best_times(double, single, repeats=9))
        for dtype, work, time, peer, peer_time in (
            ("float64", double, in_double, "6dk flops at dgemm's rate", 6 * d * K / rate),
            ("float32", single, in_single, "the same in float64", in_double),
        ):
            label = f"`CRLS.learn_many`, {dtype}, d = {d}, k = {K}, a row"
            yield Row(label, time, peer, peer_time, f"sine {sine(work(), axes):.4f}")


def empty_call_row():
    empty, x = numba.njit(nogil=True)(lambda x: None), np.zeros(64)

    def calls():
        for _ in range(100_000):
            empty(x)

    return Row("Limit: an empty jitted call with one array", best_time(calls) / 100_000)


def thread_rows():
    X = spiked(40_000, 256, np.geomspace(30, 10, K), noise=0.1)[0]
    works = {
        f"`{name}` in two threads, 40,000 rows each, d = 256": partial(learned, name)
        for name in ("CRLS", "PCA")
    }
    works["Limit: dgemm in two threads"] = lambda X: X[:4096] @ X[:1024].T
    with ThreadPoolExecutor(2) as pool:
        for label, work in works.items():
            together, apart = best_times(
                *(partial(twice, mapper, work, X) for mapper in (pool.map, map)), repeats=9
            )
            yield Row(label, together, "one thread", apart)


def twice(mapper, work, X):
    return list(mapper(work, [X, X]))


def start_rows():
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        command = [sys.executable, "-c", FIRST_RESULT]
        start = partial(subprocess.run, command, env=environment, check=True)
        for label, repeats in (("cold", 1), ("warm", 3)):
            seconds = best_time(start, repeats, warm_up=False)
            yield Row(f"From process start to `CRLS`'s first result, {label} numba cache", seconds)


def rows():
    yield empty_call_row()
    yield from flop_rate_rows()
    yield from thread_rows()
    yield from start_rows()


if __name__ == "__main__":
    print_table(rows())
