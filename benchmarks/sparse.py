"""PCA of sparse rows against TruncatedSVD, and of data frames with a column of another type."""

import tracemalloc

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.decomposition import TruncatedSVD

import streampca as sp
from benchmarks.harness import Row, best_time, best_times


def scattered(n_rows, width, share, exponent=0.0):
    """Cells in random places. With an exponent, column j is filled in proportion to j^-exponent."""
    rng, length = np.random.default_rng(0), int(share * width)
    odds = np.cumsum(np.arange(1.0, width + 1) ** -exponent)
    columns = np.searchsorted(odds, odds[-1] * rng.random(n_rows * length)).astype(np.int32)
    starts = np.arange(n_rows + 1, dtype=np.int32) * length
    X = csr_array((rng.random(len(columns)), columns, starts), (n_rows, width))
    X.sum_duplicates()
    return X


def solved(X, k):
    model = sp.PCA(k)
    model.learn_many(X)
    model.refresh()
    return model


def against_truncated_svd(name, X, k=50):
    work = f"sparse, 3,000 x 30,000, 0.5% full, {name}, k = {k}"
    ours, peer = solved(X, k), TruncatedSVD(k, random_state=0).fit(X)
    gram = (X @ X.T).toarray()
    gram += gram.mean() - gram.mean(axis=0) - gram.mean(axis=1)[:, None]
    best = np.linalg.eigvalsh(gram)[-k:].sum() / len(gram)
    kept = [each.var(axis=0).sum() / best for each in (ours.transform_many(X), peer.transform(X))]
    times = best_times(lambda: solved(X, k), lambda: peer.fit(X), repeats=3)
    accuracy = f"keeps {kept[0]:.2%}; peer {kept[1]:.2%}"
    yield Row(f"`PCA` fit, {work}", times[0], "`TruncatedSVD`", times[1], accuracy)
    times = best_times(lambda: ours.transform_many(X), lambda: peer.transform(X))
    yield Row(f"`transform_many`, {work}", times[0], "its `transform`", times[1])


def large():
    X = scattered(100_000, 100_000, 0.001, exponent=0.7)
    tracemalloc.start()
    seconds = best_time(lambda: solved(X, 50), 1, warm_up=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    peer = best_time(lambda: TruncatedSVD(50).fit(X), 1, warm_up=False)
    work = "`PCA` fit, sparse, 100,000 x 100,000, 0.1% full, as words are, k = 50"
    yield Row(work, seconds, "`TruncatedSVD`", peer, f"in {peak / 1e6:.0f} MB")


def frames():
    plain = pd.DataFrame(np.random.default_rng(0).normal(size=(100_000, 20)))
    for kind in ("bool", "Float64"):
        mixed = plain.astype({3: kind})
        times = best_times(lambda mixed=mixed: solved(mixed, 3), lambda: solved(plain, 3))
        work = f"`PCA` fit, a pandas frame of 100,000 x 20 with one {kind} column"
        yield Row(work, times[0], "all float64", times[1])


def rows():
    yield from against_truncated_svd("evenly", scattered(3000, 30_000, 0.005))
    yield from against_truncated_svd("as words are", scattered(3000, 30_000, 0.005, exponent=0.9))
    yield from large()
    yield from frames()
