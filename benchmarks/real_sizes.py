"""PCA at real sizes, against the fastest thing that a user would pick instead.

Run it with BLAS's own choice of kernels, so without OPENBLAS_CORETYPE. faiss is optional.
"""

import argparse
from functools import partial
from importlib.util import find_spec

import numpy as np
from sklearn import decomposition

import streampca as sp
from benchmarks.harness import Row, best_time, best_times, print_table

SHAPES = (
    (100_000, 64, 16, "float64"),
    (40_000, 384, 32, "float32"),
    (20_000, 768, 128, "float32"),
    (20_000, 1024, 96, "float32"),
    (12_000, 3072, 48, "float32"),
)


def embeddings(n_rows, width, dtype="float32", seed=0):
    """Rows whose variances fall as j^-0.8 in a random basis."""
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.standard_normal((width, width), np.float32))[0]
    basis *= np.arange(1, width + 1)[:, None] ** -0.4
    rows = rng.standard_normal((n_rows, width), dtype) @ basis
    rows += rng.normal(0, 0.1, width)
    return rows


def ours(X, k):
    model = sp.PCA(k, dtype=X.dtype.name)
    model.learn_many(X)
    model.refresh()
    return model


def scikit_learn(X, k, solver):
    return decomposition.PCA(k, svd_solver=solver, random_state=0).fit(X)


def faiss_axes(X, k):
    import faiss

    model = faiss.PCAMatrix(X.shape[1], k)
    model.train(X)
    return faiss.vector_to_array(model.A).reshape(k, -1)


def shape_rows(n_rows, width, k, dtype):
    X = embeddings(n_rows, width, dtype)
    centered = X - X.mean(axis=0)
    scatter = (centered.T @ centered).astype(float)
    best = np.linalg.eigvalsh(scatter)[-k:].sum()

    def kept(axes):
        return f"{np.vdot(axes @ scatter, axes) / best:.2%}"

    solvers = {
        name: partial(scikit_learn, X, k, name) for name in ("covariance_eigh", "randomized")
    }
    solver = min(solvers, key=lambda name: best_time(solvers[name], 1, warm_up=False))
    model, peer = ours(X, k), solvers[solver]()
    seconds, peer_seconds, limit = best_times(partial(ours, X, k), solvers[solver], lambda: X.T @ X)
    work = f"{n_rows:,} x {width}, {dtype}, k = {k}"
    accuracy = f"keeps {kept(model.components_)} of exact PCA's variance; peer "
    name = f"scikit-learn's `PCA`, `{solver}`"
    yield Row(f"`PCA` fit, {work}", seconds, name, peer_seconds, accuracy + kept(peer.components_))
    if find_spec("faiss"):
        axes = []  # it takes most of a minute at the largest size, so it runs once
        faiss_seconds = best_time(lambda: axes.append(faiss_axes(X, k)), 1, warm_up=False)
        accuracy += kept(axes[0])
        yield Row("The same", seconds, "faiss's `PCAMatrix`", faiss_seconds, accuracy)
    yield Row("The same", seconds, "Limit for an exact fit: `X.T @ X`", limit)
    seconds, peer_seconds = best_times(partial(model.transform_many, X), partial(peer.transform, X))
    yield Row(f"`PCA.transform_many`, {work}", seconds, "scikit-learn's `PCA`", peer_seconds)


def rows():
    for shape in SHAPES:
        yield from shape_rows(*shape)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--default-threads", action="store_true", help="do not hold BLAS to one")
    print_table(rows(), blas_threads=None if parser.parse_args().default_threads else 1)
