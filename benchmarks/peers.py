"""The PCA family's races against scikit-learn's IncrementalPCA, on the windows of a photograph."""

from functools import cache, partial

import numpy as np
from sklearn.decomposition import IncrementalPCA

import streampca as sp
from benchmarks.harness import Row, best_time, best_times
from benchmarks.measures import gaps, photograph_windows

BATCH_SIZES = (64, 256, 1024, 4096)
PEER_ROWS = 50  # one-row partial_fit is slow, and costs the same for every row


@cache
def camera_windows(width):
    """16,129 windows of 8 x 8 at stride 4, or 3,721 of 32 x 32 at stride 8."""
    return photograph_windows("camera", *{64: (8, 4), 1024: (32, 8)}[width])


@cache
def _fastest_peer(width, k):
    peers = [IncrementalPCA(k, batch_size=size) for size in BATCH_SIZES]
    X, repeats = camera_windows(width), 5 if width <= 64 else 1
    return min(peers, key=lambda peer: best_time(partial(peer.fit, X), repeats, warm_up=False))


def _worst_gap(components, X):
    return f"{max(gaps(components, X).max(), 0.0):.3f}"


def batch_row(name, width, k=16):
    def ours():
        model = getattr(sp, name)(k)
        model.learn_many(camera_windows(width))
        return model.components_

    return race(f"`{name}.learn_many` and solve", ours, width, k)


def race(work, ours, width, k=16):
    """`ours()` learns the camera windows and returns its components."""
    X, peer = camera_windows(width), _fastest_peer(width, k)
    seconds, peer_seconds = best_times(ours, partial(peer.fit, X), repeats=25 if width <= 64 else 4)
    return Row(
        f"{work}, d = {width}, k = {k}, a row",
        seconds / len(X),
        f"`IncrementalPCA`, batches of {peer.batch_size}",
        peer_seconds / len(X),
        f"gap {_worst_gap(ours(), X)} dB; peer {_worst_gap(peer.components_, X)}",
    )


def single_row(name, transform=False, k=8):
    X = np.resize(camera_windows(64), (20_000, 64))
    samples, peer = list(X), IncrementalPCA(k).fit(X[:k])

    def ours():
        model = getattr(sp, name)(k)
        if transform:
            for x in samples:
                model.learn_one(x)
                model.transform_one(x)
        else:
            for x in samples:
                model.learn_one(x)
        model.refresh()
        return model.components_

    def theirs():
        for x in X[k : k + PEER_ROWS, None]:
            peer.partial_fit(x)

    seconds, peer_seconds = best_times(ours, theirs, repeats=20)
    return Row(
        f"`{name}.learn_one`{' then `transform_one`' * transform}, d = 64, k = {k}",
        seconds / len(X),
        "`IncrementalPCA.partial_fit`, one row",
        peer_seconds / PEER_ROWS,
        f"gap {_worst_gap(ours(), X)} dB",
    )
