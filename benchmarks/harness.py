"""How every benchmark times its work and reports it."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

HEADER = "| Work | Time | Peer | Peer's time | Ratio | Accuracy |\n|---|--:|---|--:|--:|---|"


@dataclass
class Row:
    """One line of the table. Times are in seconds, for the unit of work that `work` names."""

    work: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    accuracy: str = ""

    def __str__(self) -> str:
        peer_time = ratio = ""
        if self.peer_seconds is not None:
            peer_time = duration(self.peer_seconds)
            ratio = f"{float(f'{self.peer_seconds / self.seconds:.3g}'):g}x"
        cells = (self.work, duration(self.seconds), self.peer, peer_time, ratio)
        return f"| {' | '.join(cells)} | {self.accuracy} |"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-9:.3g} ns"


def best_time(work: Callable[[], object], repeats: int = 5, warm_up: bool = True) -> float:
    """The shortest of several runs, in seconds, after one that compiles and fills caches."""
    if warm_up:
        work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def best_times(*works: Callable[[], object], repeats: int = 5) -> list[float]:
    """`best_time` of each, run in turn, so that a slow spell of the machine hits all alike."""
    rounds = [[best_time(work, 1, warm_up=False) for work in works] for _ in range(1 + repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


def print_table(rows: Iterable[Row], blas_threads: int | None = 1) -> None:
    """Run a generator of rows, and print each as it comes. None leaves BLAS its default threads."""
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded for the limit to reach it)

    print(HEADER)
    with threadpool_limits(blas_threads):
        for row in rows:
            print(row, flush=True)
