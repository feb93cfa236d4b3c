"""The graph embeddings on a stream, against refitting scikit-learn. Also their accuracy table."""

import copy
import time
from functools import partial

import numpy as np
from scipy.linalg import orthogonal_procrustes
from sklearn import datasets, decomposition, manifold
from sklearn.metrics import pairwise_distances_argmin
from sklearn.neighbors import KNeighborsRegressor, kneighbors_graph

import streampca as sp
from benchmarks.harness import Row, print_table
from benchmarks.measures import five_folds, reference_path

WINDOW, N_ROWS, N_NEIGHBORS, GAMMA, MAX_STALE = 1000, 10_000, 10, 0.01, 0.1


def sandwich(seed=0):
    """One class lies on both sides of the other, so their means are the same."""
    i = np.arange(600)
    X = np.random.default_rng(seed).normal(size=(600, 5))
    X[:, 0] = 0.2 * X[:, 0] + 1.2 * np.array([0, 1, 0, -1])[i % 4]
    return X, i % 2


def rings(n_rows=600, seed=0):
    return datasets.make_circles(n_rows, noise=0.08, factor=0.5, random_state=seed)


def swiss_roll(n_rows, seed=0):
    return datasets.make_swiss_roll(n_rows, noise=0.05, random_state=seed)


def error_up_to_sign(ours, theirs):
    return np.abs(ours * np.sign(np.sum(ours * theirs, axis=0)) - theirs).max()


def error_up_to_rotation(ours, theirs):
    return np.abs(ours @ orthogonal_procrustes(ours, theirs)[0] - theirs).max()


class Eigenmap:
    """`SpectralEmbedding` on the graph that links rows if either is the other's neighbour."""

    def fit(self, X):
        links = kneighbors_graph(X, N_NEIGHBORS)
        peer = manifold.SpectralEmbedding(affinity="precomputed", random_state=0)
        self.embedding_ = peer.fit_transform(links.maximum(links.T))
        return self


class PlacingEigenmap(Eigenmap):
    """`SpectralEmbedding` has no transform, so this places a row at its neighbours' mean."""

    def fit(self, X):
        self.transform = KNeighborsRegressor(N_NEIGHBORS).fit(X, super().fit(X).embedding_).predict
        return self


PEERS = {
    "KernelPCA": (
        lambda: sp.KernelPCA(2, gamma=GAMMA),
        lambda: decomposition.KernelPCA(2, kernel="rbf", gamma=GAMMA, random_state=0),
    ),
    "Isomap": (sp.Isomap, lambda: manifold.Isomap(n_neighbors=N_NEIGHBORS)),
    "LLE": (
        sp.LLE,
        lambda: manifold.LocallyLinearEmbedding(n_neighbors=N_NEIGHBORS, random_state=0),
    ),
    "LaplacianEigenmap": (sp.LaplacianEigenmap, Eigenmap),
}


def error_against(peer, model, rows, new_rows, error=error_up_to_sign):
    """The largest difference from a peer fitted on `rows`; on new rows too, if it takes them."""
    peer.fit(rows)
    if not hasattr(peer, "transform"):
        return error(model.transform_many(rows), peer.embedding_)
    both = np.vstack([rows, new_rows])
    return error(model.transform_many(both), peer.transform(both))


def time_a_row(model, X, y):
    """Learn and transform each row of a stream, from an empty window on."""
    twin = copy.deepcopy(model)  # compiles the kernels
    for end in (WINDOW // 2, WINDOW):
        twin.learn_many(X[:end], y[:end])
        twin.transform_one(X[-1])
    start = time.process_time()
    for x, label in zip(X, y, strict=True):
        model.learn_one(x, label)
        model.transform_one(x)
    return (time.process_time() - start) / len(X)


def peer_time_a_row(peer, X, n_full=8):
    """Refit at the rows where a model of ours does, and transform each row.

    The peer starts once it has rows enough for its neighbours. Every stretch with a full window
    costs the same, so the first `n_full` stand for the rest.
    """
    peer.fit(X[:WINDOW])
    end, seconds, full = 1, 0.0, []
    while len(full) < n_full:
        n_served = 1 + int(MAX_STALE * min(end, WINDOW))
        start = time.process_time()
        if end > N_NEIGHBORS:
            peer.fit(X[max(0, end - WINDOW) : end])
            for x in X[end - 1 : end - 1 + n_served] if hasattr(peer, "transform") else ():
                peer.transform(x[None])
        spent = time.process_time() - start
        if end >= WINDOW:
            full.append(spent / n_served)
        seconds, end = seconds + spent, end + n_served
    return (seconds + np.mean(full) * (len(X) + 1 - end)) / len(X)


def rows():
    X, along = swiss_roll(N_ROWS)
    for name, (make_model, make_peer) in PEERS.items():
        model, peer = make_model(), make_peer()
        seconds = time_a_row(model, X, along)
        model.refresh()
        error = error_against(peer, model, X[-WINDOW:], X[:100], error_up_to_rotation)
        work = f"`{name}`, learn and transform a row: 10,000 of a swiss roll, window 1000"
        rivals = [("scikit-learn, refitted as often", peer)]
        if make_peer is Eigenmap:
            rivals = [
                ("scikit-learn, refitted as often, plus a k-NN transform", PlacingEigenmap()),
                ("scikit-learn's refits alone", peer),
            ]
        for title, rival in rivals:
            peer_seconds = peer_time_a_row(rival, X)
            yield Row(work, seconds, title, peer_seconds, f"differs by {error:.0e}")
    digits = datasets.load_digits()
    for model in (
        *(kind(9) for kind in (sp.LPP, sp.MFA, sp.KDA, sp.KernelMFA)),
        *(kind((5, 5), shape=(8, 8)) for kind in (sp.CSA, sp.DATER, sp.TensorMFA)),
        sp.GraphEmbedding(9, graph="lda"),
    ):
        seconds = time_a_row(model, digits.data[:1505], digits.target[:1505])
        outputs = model.transform_many(digits.data[505:])
        nearest = pairwise_distances_argmin(outputs[WINDOW:], outputs[:WINDOW])
        accuracy = np.mean(digits.target[505 + nearest] == digits.target[1505:])
        work = f"`{type(model).__name__}`, learn and transform a digit: 1,505 of them, window 1000"
        yield Row(work, seconds, accuracy=f"{accuracy:.1%} of new digits right")


def accuracies():
    """The rows of the table in docs/graph-embedding.md."""
    X, _ = swiss_roll(WINDOW + 100)
    for name, (make_model, make_peer) in PEERS.items():
        model = make_model()
        model.learn_many(X[:WINDOW])
        error = error_against(make_peer(), model, X[:WINDOW], X[WINDOW:])
        yield f"`{name}`, largest difference from scikit-learn", f"{error:.0e}"
    cases = [
        ("One class on both sides of the other", sandwich(), [(sp.MFA, 1)]),
        ("Two noisy rings", rings(), [(sp.KDA, 1), (sp.KernelMFA, 1)]),
    ]
    if (path := reference_path("yale64.npz")).exists():
        with np.load(path) as yale:
            faces, people = yale["images"], yale["labels"]
        tensors = [(kind, (10, 10)) for kind in (sp.TensorMFA, sp.DATER, sp.CSA)]
        cases.append(("Yale faces", (faces.reshape(len(faces), -1), people), [(sp.MFA, 14)]))
        cases.append(("Yale faces", (faces, people), tensors))
    for title, data, models in cases:
        for kind, size in models:
            accuracy = five_folds(partial(kind, size), *data)
            yield f"{title}, `{kind.__name__}({size})`", f"{accuracy:.1%}"


if __name__ == "__main__":
    print("| Check | Result |\n|---|--:|")
    for check, result in accuracies():
        print(f"| {check} | {result} |", flush=True)
    print()
    print_table(rows())
