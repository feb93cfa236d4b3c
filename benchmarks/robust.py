"""RobustPCA against PyPI's `pyrpca` and `rpca`, and the data that its tests share.

`python -m benchmarks.robust` prints the accuracy table of docs/robust-pca.md, then the timings.
"""

import contextlib
import copy
import io
import tracemalloc
from importlib.util import find_spec

import numpy as np
from scipy.ndimage import gaussian_filter

import streampca as sp
from benchmarks.harness import Row, best_time, best_times, print_table
from benchmarks.measures import sine

CASES = [
    ("clean", 0.0),
    ("cells", 0.05),
    ("cells", 0.3),
    ("one-sided cells", 0.2),
    ("rows", 0.2),
    ("missing", 0.2),
    ("another plane", 0.2),
    ("a quieter plane", 0.2),
    ("a tight cluster", 0.2),
]


def low_rank(kind="clean", share=0.0, *, n=500, d=100, k=5, noise=0.05, seed=0):
    """Noisy rows of rank `k`, a `share` of them spoilt. Returns rows, true axes and true rows."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(d, k)))[0].T
    mean = rng.normal(size=d)
    truth = mean + rng.normal(size=(n, k)) * np.linspace(10, 5, k) @ axes
    errors = noise * rng.normal(size=(n, d))
    X = truth + errors
    cells, rows = rng.random((n, d)) < share, rng.random(n) < share
    if kind == "cells":
        X += cells * rng.uniform(-10, 10, (n, d))
    elif kind == "one-sided cells":
        X += cells * rng.uniform(5, 10, (n, d))
    elif kind == "missing":
        X[cells] = np.nan
    elif kind == "rows":
        X[rows] = mean + 5 * rng.normal(size=(rows.sum(), d))
    elif kind in ("another plane", "a quieter plane"):
        plane = np.linalg.qr(rng.normal(size=(d, 2)))[0].T
        spread = 30 if kind == "another plane" else 5
        X[rows] = mean + spread * rng.normal(size=(rows.sum(), 2)) @ plane + errors[rows]
    elif kind == "a tight cluster":
        X[rows] = mean + 3 * rng.normal(size=d) + errors[rows]
    return X, axes, truth


def occluded_video(n=256, shape=(120, 160), k=20, seed=0):
    """Flat frames of a changing background behind two grey squares, and that background."""
    rng = np.random.default_rng(seed)
    lights = gaussian_filter(rng.normal(size=(k, *shape)), (0, 6, 6)).reshape(k, -1)
    scene = gaussian_filter(rng.normal(size=shape), 4).ravel()
    scores = rng.normal(size=(n, k)) * np.geomspace(1500, 300, k)
    background = 128 + 25 * scene / scene.std() + scores @ np.linalg.qr(lights.T)[0].T
    frames = rng.normal(background, 2).reshape(n, *shape)
    side = shape[0] // 4
    for frame in frames:
        for top, left in rng.integers(0, np.subtract(shape, side), (2, 2)):
            frame[top : top + side, left : left + side] = rng.uniform(0, 255)
    return frames.reshape(n, -1), background


def fitted(X, k, **options):
    """A model whose window holds all of `X`."""
    model = sp.RobustPCA(k, window=len(X), **options)
    model.learn_many(X)
    model.refresh()
    return model


def leading_axes(X, k):
    return np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[2][:k]


def _pyrpca(X):
    from pyrpca import rpca_pcp_ialm

    return rpca_pcp_ialm(X, max(X.shape) ** -0.5, verbose=False)[0]


def _rpca(X):
    from rpca import RobustPCA

    model = RobustPCA(5, verbose=False)
    with contextlib.redirect_stdout(io.StringIO()):  # it prints even when told not to
        return model.fit(X).L_


# rpca has no release for Python 3.13 and later.
PEERS = {"pyrpca": _pyrpca} | ({"rpca": _rpca} if find_spec("rpca") else {})


def print_accuracy(n_seeds=10):
    """The median sine in each case. The others get column means in place of missing cells."""
    print(f"| Spoilt | RobustPCA | PCA | {' | '.join(PEERS)} |\n|---|--:|--:|{'--:|' * len(PEERS)}")
    for kind, share in CASES:
        sines = []
        for seed in range(n_seeds):
            X, axes, _ = low_rank(kind, share, seed=seed)
            full = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
            lows = [full, *(peer(full) for peer in PEERS.values())]
            peers = [leading_axes(low, 5) for low in lows]
            sines.append([sine(found, axes) for found in (fitted(X, 5).components_, *peers)])
        cells = " | ".join(f"{value:.4f}" for value in np.median(sines, axis=0))
        print(f"| {share:.0%} {kind} | {cells} |", flush=True)


def rows():
    X, axes, _ = low_rank("cells", 0.1)
    cold = best_time(lambda: fitted(X, 5), 20)
    model = fitted(X, 5)
    ours = f"sine {sine(model.components_, axes):.4f}"
    work = "RobustPCA cold fit, 500 x 100, k = 5, 10% bad cells"
    for name, peer in PEERS.items():
        accuracy = f"{ours}; peer {sine(leading_axes(peer(X), 5), axes):.4f}"
        yield Row(work, cold, name, best_time(lambda peer=peer: peer(X)), accuracy)

    yield _warm_row("clean data", "clean", 0.0)
    yield _warm_row("10% bad cells", "cells", 0.1)
    yield _warm_row("20% bad rows", "rows", 0.2)
    yield _warm_row("20% missing cells", "missing", 0.2)
    seconds = best_time(lambda: [model.transform_one(x) for x in X]) / len(X)
    yield Row("RobustPCA.transform_one, d = 100, k = 5", seconds)
    yield _video_row()


def _warm_row(title, kind, share):
    """Forty refits along a stream, against cold fits of the same windows."""
    stream, axes, _ = low_rank(kind, share, n=2500)
    ends, first = range(550, 2501, 50), fitted(stream[:500], 5)

    def follow():
        model = copy.deepcopy(first)
        for end in ends:
            model.learn_many(stream[end - 50 : end])
            model.refresh()
        return model

    warm, cold = best_times(
        follow, lambda: [fitted(stream[end - 500 : end], 5) for end in ends], repeats=3
    )
    work = f"RobustPCA warm refit after 50 rows, {title}"
    accuracy = f"sine {sine(follow().components_, axes):.4f}"
    return Row(work, warm / len(ends), "its cold fit", cold / len(ends), accuracy)


def _video_row():
    frames, background = occluded_video()
    errors = {}

    def timed(name, find_background):
        def work():
            errors[name] = np.sqrt(np.mean((find_background() - background) ** 2))

        return best_time(work, 1, warm_up=False)

    def ours():
        return fitted(frames, 20).decompose_many(frames)[0]

    tracemalloc.start()
    ours()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    seconds, peer_seconds = timed("ours", ours), timed("peer", lambda: _pyrpca(frames))
    accuracy = f"RMSE {errors['ours']:.2f} in {peak / 1e6:.0f} MB; peer {errors['peer']:.2f}"
    work = "RobustPCA fit and decompose, 256 frames of 120 x 160, k = 20"
    return Row(work, seconds, "pyrpca", peer_seconds, accuracy)


if __name__ == "__main__":
    print_accuracy()
    print()
    print_table(rows())
