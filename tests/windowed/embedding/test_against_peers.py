"""The models against scikit-learn, dense scipy solves and each other, and the accuracy targets."""

from functools import partial

import numpy as np
import pytest
import skimage.data
from numpy.testing import assert_allclose
from scipy.linalg import eigh
from scipy.sparse.csgraph import laplacian
from scipy.spatial.distance import cdist, pdist
from sklearn import datasets, decomposition, manifold
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph

import streampca as sp
from benchmarks.embedding import PEERS, error_against, error_up_to_sign, rings, sandwich, swiss_roll
from benchmarks.measures import five_folds, sine

WINE, GRAPES = datasets.load_wine(return_X_y=True)
SCALED_WINE = (WINE - WINE.mean(axis=0)) / WINE.std(axis=0)


def fitted(model, X, y=None):
    model.learn_many(X, y)
    return model


def city_blocks(a, b):
    return np.exp(-np.abs(a - b).mean())


def output_sine(first, second, X):
    return sine(first.transform_many(X).T, second.transform_many(X).T)


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize("n_rows", [60, 1300])  # a dense solve; Lanczos on a window that has slid
def test_equals_scikit_learn(name, n_rows):
    make_model, make_peer = PEERS[name]
    X, _ = swiss_roll(n_rows + 50, seed=n_rows)
    model = fitted(make_model(), X[:n_rows])
    peer = make_peer()
    assert error_against(peer, model, X[:n_rows][-1000:], X[n_rows:]) < 1e-6
    if hasattr(peer, "embedding_"):
        assert error_up_to_sign(model.embedding_, peer.embedding_) < 1e-6


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"kernel": "poly"}, {"kernel": "poly"}),
        ({"kernel": "polynomial", "degree": 2, "gamma": 0.3, "coef0": 2}, {"kernel": "poly"}),
        ({"kernel": "linear"}, {"kernel": "linear"}),
        ({"kernel": laplacian_kernel}, {"kernel": city_blocks}),
        ({"kernel": city_blocks}, {}),
        ({}, {"kernel": "rbf", "gamma": 1 / np.median(pdist(SCALED_WINE[::2], "sqeuclidean"))}),
    ],
)
def test_each_kernel_equals_scikit_learn(ours, theirs):
    theirs = ours | theirs
    model, peer = fitted(sp.KernelPCA(3, **ours), SCALED_WINE[::2]), decomposition.KernelPCA(3)
    assert error_against(peer.set_params(**theirs), model, SCALED_WINE[::2], SCALED_WINE) < 1e-9
    assert model.gamma_ == pytest.approx(peer.gamma_)


@pytest.mark.filterwarnings("ignore")
def test_isomap_bridges_pieces_as_scikit_learn_does():
    X, _ = datasets.make_blobs(220, 3, centers=4, cluster_std=0.3, random_state=0)
    peer = manifold.Isomap(n_neighbors=5)
    assert error_against(peer, fitted(sp.Isomap(n_neighbors=5), X[:200]), X[:200], X[200:]) < 1e-6


def test_kernel_pca_finds_both_of_a_double_eigenvalue():
    angles = np.linspace(0, 2 * np.pi, 300, endpoint=False)
    values = fitted(sp.KernelPCA(4), np.c_[np.cos(angles), np.sin(angles)]).eigenvalues_
    assert_allclose(values[::2], values[1::2])


@pytest.mark.parametrize("n_rows", [178, 12])  # the second has more features than rows
def test_the_pca_and_lda_graphs_give_pca_and_lda(n_rows):
    some = np.random.default_rng(0).permutation(178)[:n_rows]
    X, y = WINE[some], GRAPES[some]
    pca = fitted(sp.GraphEmbedding(3, graph="pca"), X)
    peer = decomposition.PCA(3).fit(X)
    assert error_up_to_sign(pca.components_.T, peer.components_.T) < 1e-8
    assert_allclose(pca.eigenvalues_, peer.explained_variance_ * (1 - 1 / n_rows))
    lda = fitted(sp.GraphEmbedding(2, graph="lda"), X, y)
    assert sine(lda.components_, fitted(sp.LDA(2), X, y).components_) < 1e-8


@pytest.mark.parametrize(
    ("kernel_model", "linear_model"),
    [
        (sp.KernelPCA, sp.PCA),
        (partial(sp.KDA, ridge=0.1), partial(sp.LDA, ridge=0.1)),
        (partial(sp.KernelMFA, ridge=0.1), partial(sp.MFA, ridge=0.1)),
    ],
)
def test_a_linear_kernel_gives_the_linear_model(kernel_model, linear_model):
    for kernel, X in [("linear", WINE), (lambda A, B: A @ B.T, SCALED_WINE + 3)]:
        ours = fitted(kernel_model(2, kernel=kernel), X, GRAPES)
        assert output_sine(ours, fitted(linear_model(2), X, GRAPES), X) < 1e-7


def test_lpp_solves_its_eigenproblem():
    links = kneighbors_graph(SCALED_WINE, 10).toarray()
    links = np.maximum(links, links.T)
    degrees = links.sum(axis=1)
    X = SCALED_WINE - np.average(SCALED_WINE, axis=0, weights=degrees)
    _, axes = eigh(X.T @ laplacian(links) @ X, X.T * degrees @ X / degrees.sum())
    model = fitted(sp.LPP(3, ridge=1e-6), SCALED_WINE)
    assert error_up_to_sign(model.transform_many(SCALED_WINE), X @ axes[:, :3]) < 1e-4


@pytest.mark.parametrize("kind", [sp.MFA, sp.DATER, sp.TensorMFA])
def test_the_default_ridge_lets_a_quiet_difference_through(kind):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=6000)
    X = rng.normal(size=(6000, 1)) + 0.02 * rng.normal(size=(6000, 2)) + np.outer(y, [0.15, 0])
    assert held_out_accuracy(kind(1), X, y, np.arange(6000) >= 1200) > 0.99  # the best is 0.996


def test_the_default_ridge_keeps_lpp_from_overfitting_wide_rows():
    faces = skimage.data.lfw_subset().reshape(200, -1)
    folds = np.arange(200) % 5 == np.arange(5)[:, None]
    is_face = np.arange(200) < 100
    assert np.mean([held_out_accuracy(sp.LPP(2), faces, is_face, held) for held in folds]) > 0.9


def held_out_accuracy(model, X, y, held):
    outputs = fitted(model, X[~held], y[~held]).transform_many(X)
    return KNeighborsClassifier(5).fit(outputs[~held], y[~held]).score(outputs[held], y[held])


def plain_margin_graphs(X, y, n_neighbors, n_pairs):
    distances, same = cdist(X, X), y[:, None] == y
    np.fill_diagonal(distances, np.inf)
    pull, push = np.zeros((2, len(X), len(X)))
    for i in range(len(X)):
        pull[i, np.argsort(np.where(same[i], distances[i], np.inf))[:n_neighbors]] = 1
    for label in np.unique(y):
        leaving = np.where((y == label)[:, None] & ~same, distances, np.inf)
        quota = n_pairs or min(400, 10 * np.sum(y == label))
        push[np.isfinite(leaving) & (leaving <= np.sort(leaving, None)[quota - 1])] = 1
    return np.maximum(pull, pull.T), np.maximum(push, push.T)


@pytest.mark.parametrize("n_pairs", [None, 20, 3000, 20_000])
def test_mfa_solves_its_eigenproblem(n_pairs):
    X = SCALED_WINE
    pull, push = (
        X.T @ laplacian(S) @ X / S.sum() for S in plain_margin_graphs(X, GRAPES, 5, n_pairs)
    )
    _, axes = eigh(push, pull + 0.1 * np.eye(13))
    model = fitted(sp.MFA(4, n_pairs=n_pairs, ridge=0.1), X, GRAPES)
    assert error_up_to_sign(model.components_.T, axes[:, :-5:-1]) < 1e-8


def test_kda_solves_its_eigenproblem():
    X, y, n = SCALED_WINE, GRAPES, len(GRAPES)
    centring = np.eye(n) - 1 / n
    K = centring @ np.exp(-0.1 * cdist(X, X, "sqeuclidean")) @ centring
    S = (y[:, None] == y) / np.bincount(y)[y]
    ridge = 0.1 * np.trace(K) / n / (n - 1)
    within = K @ (np.eye(n) - S) @ K / n + ridge * K + 1 / n  # the last term fills K's null space
    _, weights = eigh(K @ S @ K / n, within)
    model = fitted(sp.KDA(2, gamma=0.1), X, y)
    assert error_up_to_sign(model.transform_many(X), K @ weights[:, :-3:-1]) < 1e-6


def class_weights(X, y):
    within = (y[:, None] == y) / np.sum(y[:, None] == y, axis=1)
    return within, 1 / len(X) - within


@pytest.mark.parametrize("form", ["direct", "linear", "kernel", "tensor"])
@pytest.mark.parametrize(
    ("name", "graph"),
    [
        ("lda", class_weights),
        ("mfa", lambda X, y: plain_margin_graphs(X, y, 5, None)),
        ("laplacian", lambda X, y: (links := kneighbors_graph(X, 10)).maximum(links.T)),
    ],
)
def test_a_users_graph_equals_the_named_one(form, name, graph):
    labels = np.array(["b", "c", "a"])[GRAPES]
    options = {"form": form, "ridge": 1e-7 if (name, form) == ("lda", "kernel") else 0.1}
    named = fitted(sp.GraphEmbedding(2, graph=name, **options), SCALED_WINE, labels)
    own = fitted(sp.GraphEmbedding(2, graph=graph, **options), SCALED_WINE, labels)
    assert output_sine(named, own, SCALED_WINE) < 1e-6


@pytest.mark.parametrize("form", ["linear", "kernel"])
@pytest.mark.parametrize("given_as", [np.asarray, laplacian])
def test_a_penalty_graph_alone_gives_pca(form, given_as):
    def everything_apart(X, y):
        return None, given_as(np.ones((len(X), len(X))))

    own = fitted(sp.GraphEmbedding(2, graph=everything_apart, form=form), SCALED_WINE)
    named = fitted(sp.GraphEmbedding(2, graph="pca", form=form), SCALED_WINE)
    assert error_up_to_sign(own.transform_many(WINE / 500), named.transform_many(WINE / 500)) < 1e-8


@pytest.mark.parametrize(
    ("model", "size", "least"),
    [
        (sp.MFA, 14, 0.91),
        (sp.TensorMFA, (10, 10), 0.79),
        (sp.DATER, (10, 10), 0.74),
        (sp.CSA, (10, 10), 0.69),
    ],
)
def test_yale_faces(reference, model, size, least):
    with np.load(reference("yale64.npz")) as yale:
        faces, people = yale["images"], yale["labels"]
    faces = faces.reshape(len(faces), -1) if model is sp.MFA else faces
    assert five_folds(partial(model, size), faces, people) >= least


@pytest.mark.parametrize("seed", range(3))
def test_classes_that_no_mean_separates(seed):
    assert five_folds(partial(sp.MFA, 1), *sandwich(seed)) >= 0.97
    assert five_folds(partial(sp.KDA, 1), *rings(seed=seed)) >= 0.97
    assert five_folds(partial(sp.KernelMFA, 1), *rings(seed=seed)) >= 0.97
