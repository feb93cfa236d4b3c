"""scikit-learn's IncrementalPCA, the peer of the whole PCA family."""

from functools import cache

from sklearn.decomposition import IncrementalPCA

from benchmarks.harness import best_time
from benchmarks.measures import gaps, photograph_windows

BATCH_SIZES = (64, 256, 1024, 4096)


@cache
def camera_windows(width):
    """16,129 windows of 8 x 8 at stride 4, or 3,721 of 32 x 32 at stride 8."""
    return photograph_windows("camera", *{64: (8, 4), 1024: (32, 8)}[width])


@cache
def best_batch(width, k):
    """Its name at its fastest batch size on the camera windows, seconds a row, and worst gap."""
    X = camera_windows(width)
    models = [IncrementalPCA(k, batch_size=size) for size in BATCH_SIZES]
    repeats = 5 if width <= 64 else 2
    times = [best_time(lambda m=model: m.fit(X), repeats, warm_up=False) for model in models]
    best = models[times.index(min(times))]
    name = f"`IncrementalPCA`, batches of {best.batch_size}"
    return name, min(times) / len(X), gaps(best.components_, X).max()


@cache
def one_row(width, k):
    """Seconds for `partial_fit` on a single row."""
    X = camera_windows(width)
    model = IncrementalPCA(k).fit(X[:k])
    return best_time(lambda: [model.partial_fit(X[t : t + 1]) for t in range(k, k + 300)]) / 300
