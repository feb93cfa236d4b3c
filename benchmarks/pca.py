"""PCA beside scikit-learn's IncrementalPCA, on the windows of a photograph."""

import numpy as np

import streampca as sp
from benchmarks.harness import Row, best_time, print_table
from benchmarks.measures import gaps, sine, spiked
from benchmarks.peers import batch_row, camera_windows, single_row


def fitted(X, k, **options):
    model = sp.PCA(k, **options)
    model.learn_many(X)
    model.refresh()
    return model


def missing_row(width):
    X, axes = spiked(5000, width, [width**0.5] * 5, noise=0.05)
    holed = np.where(np.random.default_rng(1).random(X.shape) < 0.2, np.nan, X)
    return Row(
        f"`PCA.learn_many`, 20% missing, d = {width}, k = 5, a row",
        best_time(lambda: fitted(holed, 5), 1, warm_up=width <= 512) / len(X),
        accuracy=f"sine {sine(fitted(holed, 5).components_, axes):.4f}; "
        f"nothing missing {sine(fitted(X, 5).components_, axes):.4f}",
    )


def sketch_row(k=16):
    X = camera_windows(1024)
    return Row(
        f"`PCA.learn_many`, sketched, d = 1024, k = {k}, a row",
        best_time(lambda: fitted(X, k, method="sketch")) / len(X),
        accuracy=f"gap {gaps(fitted(X, k, method='sketch').components_, X).max():.3f} dB",
    )


def rows():
    yield batch_row("PCA", 64)
    yield batch_row("PCA", 1024)
    yield sketch_row()
    yield single_row("PCA")
    yield single_row("PCA", transform=True)
    yield missing_row(100)
    yield missing_row(1000)


if __name__ == "__main__":
    print_table(rows())
