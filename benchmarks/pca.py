"""PCA beside scikit-learn's IncrementalPCA, on the windows of a photograph."""

import numpy as np
from sklearn.decomposition import IncrementalPCA

import streampca as sp
from benchmarks.harness import Row, best_time, print_table
from benchmarks.measures import gaps, photograph_windows, sine, spiked
from benchmarks.peers import best_batch, camera_windows, one_row

PEER_ROWS = 300  # one-row partial_fit is slow, and costs the same for every row


def fitted(X, k):
    model = sp.PCA(k)
    model.learn_many(X)
    model.refresh()
    return model


def worst_gap(model, X):
    return f"gap {max(gaps(model.components_, X).max(), 0):.3f} dB"


def batch_row(width, k, goal):
    X = camera_windows(width)
    peer, peer_seconds, peer_gap = best_batch(width, k)
    return Row(
        f"`PCA.learn_many` and solve, d = {width}, k = {k}, a row",
        best_time(lambda: fitted(X, k), 15) / len(X),
        peer,
        peer_seconds,
        f"{worst_gap(fitted(X, k), X)}; peer {peer_gap:.3f} dB",
        goal,
    )


def learn_one_row(width, k, goal):
    X = camera_windows(width)
    samples = list(X)

    def learn():
        model = sp.PCA(k)
        for x in samples:
            model.learn_one(x)
        model.refresh()
        return model

    return Row(
        f"`PCA.learn_one`, d = {width}, k = {k}",
        best_time(learn, 15) / len(X),
        "`partial_fit`, one row",
        one_row(width, k),
        worst_gap(learn(), X),
        goal,
    )


def learn_and_transform_row(k, goal):
    X = photograph_windows("camera", 8, stride=3)[:20_000]
    peer = IncrementalPCA(k).fit(X[:k])

    def ours():
        model = sp.PCA(k)
        for x in X:
            model.learn_one(x)
            model.transform_one(x)
        return model

    def theirs():
        for x in X[:PEER_ROWS, None]:
            peer.partial_fit(x).transform(x)

    return Row(
        f"`PCA.learn_one` then `transform_one`, 20,000 rows, d = 64, k = {k}",
        best_time(ours) / len(X),
        "`partial_fit` then `transform`, one row",
        best_time(theirs) / PEER_ROWS,
        worst_gap(ours(), X),
        goal,
    )


def missing_row(width):
    X, axes = spiked(5000, width, [width**0.5] * 5, noise=0.05)
    holed = np.where(np.random.default_rng(1).random(X.shape) < 0.2, np.nan, X)
    return Row(
        f"`PCA.learn_many`, 20% missing, d = {width}, k = 5, a row",
        best_time(lambda: fitted(holed, 5), 1, warm_up=width <= 512) / len(X),
        accuracy=f"sine {sine(fitted(holed, 5).components_, axes):.4f}; "
        f"nothing missing {sine(fitted(X, 5).components_, axes):.4f}",
    )


def rows():
    yield batch_row(64, 16, goal=8)
    yield batch_row(1024, 16, goal=5)
    yield learn_one_row(64, 8, goal=500)
    yield learn_and_transform_row(8, goal=25)
    yield missing_row(100)
    yield missing_row(1000)


if __name__ == "__main__":
    print_table(rows())
