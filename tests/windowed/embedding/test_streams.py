"""What the embeddings do as the window slides, and when the stream turns awkward."""

import copy
import inspect
import math
import re
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import spearmanr
from sklearn.datasets import make_blobs
from sklearn.neighbors import KNeighborsClassifier

import streampca as sp
from benchmarks.embedding import error_up_to_rotation, error_up_to_sign, rings, swiss_roll
from streampca.windowed.embedding import models
from streampca.windowed.embedding.base import FORMS, GRAPHS
from streampca.windowed.embedding.class_window import ClassWindow

MODELS = [getattr(sp, name) for name in sp.__all__ if hasattr(models, name)]
ROLL, ALONG = swiss_roll(2200)
HALVES = np.median(ALONG) < ALONG


def fitted(model, X, y=None):
    model.learn_many(X, y)
    return model


def readings(model, X, y, probes, step=100):
    for start in range(0, len(X), step):
        model.learn_many(X[start : start + step], y[start : start + step])
        yield model.transform_many(probes)


def change(before, after):
    return np.linalg.norm(after - before) / np.linalg.norm(before)


@pytest.mark.parametrize("kind", [sp.Isomap, sp.LaplacianEigenmap, sp.KernelPCA, sp.LPP, sp.MFA])
def test_the_embedding_does_not_jump(kind):
    model = fitted(kind(2), ROLL[:900], HALVES[:900])
    outputs = list(readings(model, ROLL[900:1800], HALVES[900:], ROLL[:200]))
    assert max(map(change, outputs, outputs[1:])) < 0.2


@pytest.mark.parametrize("step", [50, 600])  # with the second, no row is shared
@pytest.mark.parametrize("model", [sp.KernelPCA(2, window=500), sp.CSA((2, 1), window=500)])
def test_axes_with_tied_eigenvalues_do_not_wander(model, step):
    X, y = rings(3600)
    outputs = list(readings(copy.deepcopy(model), X, y, X[:200], step))[500 // step :]
    assert max(change(outputs[0], later) for later in outputs) < 0.15


def test_axes_with_distinct_eigenvalues_settle_on_the_solvers_own():
    X = np.random.default_rng(0).uniform(size=(600, 2)) * [3, 1]
    *_, streamed = readings(sp.Isomap(window=250), X, HALVES, X, step=15)
    assert error_up_to_sign(streamed, fitted(sp.Isomap(window=250), X).transform_many(X)) < 1e-8


@pytest.mark.parametrize("kind", MODELS)
def test_reads_only_rotate_the_answer(kind):
    *_, streamed = readings(kind(2, window=300), ROLL[:600], HALVES, ROLL[:50], step=100)
    fresh = fitted(kind(2, window=300), ROLL[:600], HALVES[:600]).transform_many(ROLL[:50])
    assert error_up_to_rotation(streamed, fresh) < 1e-6 * abs(fresh).max()


def test_a_refit_asks_the_kernel_only_about_new_rows():
    n_pairs = []

    def kernel(A, B):
        n_pairs.append(len(A) * len(B))
        return A @ B.T

    model = fitted(sp.KernelPCA(kernel=kernel, window=200), ROLL[:200])
    model.refresh()
    n_pairs.clear()
    fitted(model, ROLL[200:220]).refresh()
    assert 20 * 200 <= sum(n_pairs) < 21 * 200


@pytest.mark.parametrize("kind", [sp.Isomap, sp.LLE, sp.LaplacianEigenmap])
def test_new_rows_are_unrolled(kind):
    outputs = fitted(kind(2), ROLL[:1000]).transform_many(ROLL[1000:])
    assert abs(spearmanr(outputs[:, 0], ALONG[1000:]).statistic) > 0.98


def test_missing_cells_do_not_short_circuit_the_roll():
    X = ROLL[:1000].copy()
    X[np.random.default_rng(0).random(X.shape) < 0.05] = np.nan
    outputs = fitted(sp.Isomap(), X).transform_many(ROLL[1000:])
    assert abs(spearmanr(outputs[:, 0], ALONG[1000:]).statistic) > 0.98


@pytest.mark.parametrize("kind", MODELS)
def test_a_sensor_that_the_window_never_saw_is_ignored(kind):
    dead = fitted(kind(2), np.c_[ROLL[:150], np.full(150, np.nan)], HALVES[:150])
    assert_allclose(*(dead.transform_one([*ROLL[200], value]) for value in (np.nan, 1e6)))


@pytest.mark.parametrize("kind", MODELS)
def test_units_and_offsets_do_not_matter(kind):
    def outputs(scale, offset=0.0, **options):
        X = ROLL[:200] * scale + offset
        found = fitted(kind(2, **options), X[:150], HALVES[:150]).transform_many(X)
        return found / abs(found).max()

    for other in (outputs(1e-100), outputs(1e100), outputs(1, 1e7)):
        assert_allclose(other, outputs(1), atol=1e-6)
    assert_allclose(*(outputs(s, standardize=True) for s in (1, [1e-6, 1, 1e6])), atol=1e-6)


@pytest.mark.parametrize("kind", [sp.LLE, sp.LaplacianEigenmap])
def test_the_first_outputs_of_a_graph_in_pieces_name_the_pieces(kind):
    X, piece = make_blobs([90, 60, 40], 3, cluster_std=0.1, random_state=0)
    model = fitted(kind(3), X)
    outputs = model.transform_many(X + 1e-3)
    for members in (piece == 0, piece == 1, piece == 2):
        assert np.ptp(outputs[members, :2], axis=0).max() < 1e-12
    assert len(np.unique(outputs[:, :2].round(9), axis=0)) == 3
    assert model.eigenvalues_[:2].tolist() == [0, 0] and model.eigenvalues_[2] > 0


@pytest.mark.parametrize("kind", MODELS)
def test_equal_rows_get_equal_outputs(kind):
    X = np.repeat(ROLL[:40], 3, axis=0)
    outputs = fitted(kind(2), X, np.repeat(HALVES[:40], 3)).transform_many(X)
    assert outputs.any()
    assert_allclose(outputs[::3], outputs[1::3], atol=1e-9)


def test_fewer_rows_than_neighbours_are_all_linked():
    X = ROLL[:6]
    pca = fitted(sp.GraphEmbedding(2, graph="pca"), X)
    assert error_up_to_sign(fitted(sp.Isomap(), X).embedding_, pca.embedding_) < 1e-9


@pytest.mark.parametrize("kind", [sp.MFA, sp.KDA, sp.KernelMFA, sp.DATER, sp.TensorMFA])
def test_rows_sorted_by_class_still_separate_the_classes(kind):
    X, y = make_blobs(450, centers=[[0, 0, 0], [9, 0, 3], [0, 9, -3]], random_state=0)
    order = np.argsort(y[:360], kind="stable")
    model = kind(2, window=100)
    for part in np.array_split(order, 9):
        fitted(model, X[part], y[part]).refresh()
    judge = KNeighborsClassifier(5).fit(model.transform_many(X[:360]), y[:360])
    assert judge.score(model.transform_many(X[360:]), y[360:]) > 0.97


@given(
    capacity=st.integers(1, 12),
    blocks=st.lists(st.lists(st.integers(-1, 4), max_size=25), min_size=1, max_size=4),
)
def test_a_new_row_replaces_the_oldest_that_its_class_can_spare(capacity, blocks):
    window, held, n_added = ClassWindow(capacity, 1), [], 0
    for codes in blocks:
        numbers = n_added + np.arange(len(codes))
        window.append(numbers[:, None] * 1.0, np.array(codes, int))
        n_added += len(codes)
        for row in zip(numbers, codes, strict=True):
            held.append(row)
            if len(held) > capacity:
                counts = Counter(code for _, code in held)
                kept = math.ceil(capacity // len(counts) / 2)
                held.remove(next(each for each in held if counts[each[1]] > kept))
        assert list(zip(window.numbers, window.codes, strict=True)) == held
        assert_array_equal(window.ordered()[:, 0], window.numbers)


@pytest.mark.parametrize("model", [sp.KernelPCA(3, kernel="linear"), sp.CSA(3)], ids=repr)
def test_small_features_beside_a_huge_one_keep_their_variance(model):
    X = np.random.default_rng(0).normal(size=(300, 3)) * [1, 3e7, 0.1]
    expected = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2 / len(X)
    assert_allclose(fitted(model, X).transform_many(X).var(axis=0), expected, rtol=1e-5)


def test_without_steady_a_refit_gives_the_ordered_axes():
    model = sp.LPP(2, window=200, steady=False)
    for start in range(0, 600, 50):
        fitted(model, ROLL[start : start + 50]).refresh()
    assert error_up_to_sign(model.embedding_, fitted(sp.LPP(2), ROLL[400:600]).embedding_) < 1e-8


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.filterwarnings("error")
def test_a_hostile_stream_stays_finite_and_is_forgotten(graph, form):
    spiked, dead, gappy, huge, calm = np.random.default_rng(0).normal(size=(5, 120, 4))
    spiked[60, 1], dead[:, 2], huge[5] = 1e12, np.nan, 1e150
    gappy[gappy > 0.3] = np.nan
    frozen, repeated = np.tile(calm[0], (150, 1)), np.repeat(calm[:10], 12, axis=0)
    empty = np.full((30, 4), np.nan)
    X = np.vstack([empty, spiked, frozen, dead, gappy, repeated, huge, 1e-200 * calm, calm])
    y = np.arange(len(X)) % 4
    model, fresh = (sp.GraphEmbedding(3, graph=graph, form=form, window=110) for _ in range(2))
    for outputs in readings(model, X, y, X[::20], step=60):
        assert np.isfinite(outputs).all() and np.isfinite(model.eigenvalues_).all()
    assert_allclose(model.eigenvalues_, fitted(fresh, calm, y[-120:]).eigenvalues_, atol=1e-9)


@pytest.mark.parametrize(
    "kind", [sp.Isomap, sp.LLE, sp.LaplacianEigenmap, sp.KernelPCA, sp.KDA, sp.KernelMFA]
)
def test_a_window_too_large_is_refused_at_the_first_row(kind):
    model = kind(window=20_000)
    with pytest.raises(sp.TooLargeError, match="smaller window"):
        model.learn_one([1.0, 2.0], 0)
    assert not hasattr(model, "n_samples_seen_")


@pytest.mark.parametrize(
    ("kind", "window"),
    [(sp.LLE, 16_000), (sp.LaplacianEigenmap, 16_000), (sp.LPP, 20_000), (sp.MFA, 20_000)],
)
def test_the_sparse_forms_take_large_windows(kind, window):
    assert fitted(kind(window=window), ROLL[:50], HALVES[:50]).transform_one(ROLL[0]).all()


@pytest.mark.parametrize("kind", [sp.LLE, sp.LaplacianEigenmap])
@pytest.mark.parametrize("k", [2, 80])
def test_a_window_that_was_accepted_is_not_refused_at_a_refit(kind, k, monkeypatch):
    monkeypatch.setenv("STREAMPCA_MAX_GIB", "0.012")
    X = np.random.default_rng(0).normal(size=(1300, 12))  # such rows make a wide band
    for window in range(len(X), 0, -50):  # find the largest that is accepted
        with suppress(sp.TooLargeError):
            model = fitted(kind(k, window=window), X)
            break
    assert model.embedding_.shape == (window, k) and model.eigenvalues_.all()


@pytest.mark.parametrize("kind", MODELS)
def test_the_docstring_lists_its_options_and_graph_embedding_explains_them(kind):
    lines = re.findall(r"^    ([\w, ]+): ", inspect.getdoc(sp.GraphEmbedding), re.MULTILINE)
    explained = set(", ".join(lines).split(", "))
    listed = re.search(r"`GraphEmbedding`:([^.]+)\.", kind.__doc__)
    named = set(re.findall(r"\w+", listed[1])) - {"and"} if listed else explained
    assert named == set(kind().get_options()) <= explained


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graph": "knn"}, "graph must be one of"),
        ({"form": "dual"}, "form must be one of"),
        ({"n_neighbors": 0}, "n_neighbors must be at least 1"),
        ({"ridge": -1}, "ridge must be at least 0"),
        ({"n_components": (2, 2)}, "n_components must be a whole number"),
        ({"shape": (2, 2)}, "shape is for the tensor form"),
        ({"graph": lambda X, y: np.ones((2, 2))}, r"shape \(2, 2\) for 30 rows"),
        ({"graph": lambda X, y: np.full((30, 30), np.nan)}, "not finite"),
        ({"graph": lambda X, y: None}, "must return a weight matrix"),
        ({"graph": lambda X, y: -np.ones((30, 30))}, "negative weights"),
        ({"graph": lambda X, y: -np.ones((30, 30)), "form": "direct"}, "negative weights"),
        ({"kernel": lambda a, b: np.nan, "form": "kernel"}, "not NaN"),
    ],
)
def test_a_bad_option_graph_or_kernel_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fitted(sp.GraphEmbedding(**options), ROLL[:30]).refresh()


def test_a_users_graph_gets_the_windows_own_labels():
    seen = []

    def graph(X, y):
        seen.append(y if y is None else y.tolist())
        return np.ones((len(X), len(X)))

    model = sp.GraphEmbedding(graph=graph, window=3)
    fitted(model, ROLL[:2]).refresh()
    fitted(model, ROLL[:2], ["z", "a"]).refresh()
    fitted(model, ROLL[:1], ["m"]).refresh()
    assert seen == [None, [None, "z", "a"], ["z", "a", "m"]]


@pytest.mark.parametrize("kind", MODELS)
def test_a_frozen_window_determines_nothing(kind):
    frozen = fitted(kind(2), np.tile(ROLL[0], (120, 1)), HALVES[:120])
    assert not frozen.transform_many(ROLL[:5]).any()
