"""PCA of wide sparse rows, against the dense singular value decomposition."""

import copy
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, hstack, random_array

import streampca as sp
from streampca.core.sparse import SparseRow
from streampca.scatter.states import sparse as sparse_state
from tests.contract.subjects import assert_same_up_to_sign


def documents(n_rows, width, seed=0, n_topics=6, length=25):
    """Counts of words that follow Zipf's law, in another order for each topic."""
    rng = np.random.default_rng(seed)
    orders = np.array(
        [np.random.default_rng(topic).permutation(width) for topic in range(n_topics)]
    )
    zipf = 1 / np.arange(1, width + 1)
    ranks = rng.choice(width, (n_rows, length), p=zipf / zipf.sum())
    words = orders[rng.integers(n_topics, size=(n_rows, 1)), ranks].ravel()
    rows = np.repeat(np.arange(n_rows), length)
    return csr_array((np.ones(len(words)), (rows, words)), (n_rows, width))


def fitted(X, k=4, weights=None, **options):
    model = sp.PCA(k, **options)
    model.learn_many(X, weights=weights)
    return model


def exact_variances(X, k):
    return np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[:k] ** 2 / (len(X) - 1)


def assert_same_model(ours, theirs, tolerance=1e-7):
    assert_allclose(ours.explained_variance_, theirs.explained_variance_, rtol=tolerance)
    assert_allclose(
        ours.explained_variance_ratio_, theirs.explained_variance_ratio_, rtol=tolerance
    )
    assert_allclose(ours.mean_, theirs.mean_, rtol=1e-12, atol=1e-12)
    assert_allclose(ours.var_, theirs.var_, rtol=tolerance, atol=1e-12)
    assert_same_up_to_sign(ours.components_.T, theirs.components_.T, 10 * tolerance)


@pytest.fixture
def small_buffer(monkeypatch):
    monkeypatch.setattr(sparse_state, "_MOST_CELLS", 4000)


@pytest.mark.parametrize("n_rows", [30, 90, 200, 500])  # fewer than the columns, or more
@pytest.mark.parametrize(
    "options", [{}, {"center": False}, {"standardize": True, "whiten": True}, {"half_life": 90}]
)
def test_sparse_rows_give_the_dense_answer(n_rows, options):
    X, weights = documents(n_rows, 300), np.arange(n_rows) % 3 * 0.7
    ours, theirs = (fitted(rows, 4, weights, **options) for rows in (X, X.toarray()))
    assert_same_model(ours, theirs)
    assert_same_up_to_sign(ours.transform_many(X), theirs.transform_many(X.toarray()), 1e-6)


@pytest.mark.parametrize("n_rows", [200, 500])
@pytest.mark.parametrize("is_summarised", [False, True])
def test_large_and_constant_columns_hide_nothing(n_rows, is_summarised, request):
    if is_summarised:
        request.getfixturevalue("small_buffer")
    rng = np.random.default_rng(0)
    full = [
        3e7 * rng.normal(size=n_rows),
        1.7e9 + 5 * rng.normal(size=n_rows),
        np.full(n_rows, 1e9),
    ]
    X = hstack([documents(n_rows, 300), np.transpose(full)], format="csr")
    assert_allclose(fitted(X).explained_variance_, exact_variances(X.toarray(), 4), rtol=1e-6)


@pytest.mark.parametrize("factor", [1, 1e140, 1e-140, 0])
def test_what_few_distinct_rows_do_not_determine_is_zero(factor):
    X = documents(3, 400)[np.arange(300) % 3] * factor
    model = fitted(X)
    assert np.count_nonzero(model.explained_variance_) == (2 if factor else 0)
    assert_allclose(model.explained_variance_[:2], exact_variances(X.toarray(), 2), atol=1e-305)
    assert not model.components_[2:].any()


def test_a_flat_spectrum_and_tied_variances_are_found():
    X = random_array((700, 900), density=0.02, random_state=0, format="csr")
    assert fitted(X, 20).explained_variance_.sum() > 0.9995 * exact_variances(X.toarray(), 20).sum()
    one_hot = csr_array(np.eye(300)[np.arange(900) % 300])
    assert_allclose(fitted(one_hot, 20).explained_variance_, 3 / 899)


def test_rows_past_the_buffer_stay_exact_up_to_2048_columns(small_buffer):
    X = documents(700, 300)
    assert_same_model(fitted(X, half_life=300), fitted(X.toarray(), half_life=300))


@pytest.mark.parametrize("is_flat", [False, True])
def test_a_sketch_reports_the_variance_of_its_outputs(small_buffer, is_flat):
    X = (
        random_array((900, 600), density=0.04, random_state=0, format="csr")
        if is_flat
        else documents(900, 600)
    )
    model = fitted(X, method="sketch")
    kept = model.transform_many(X).var(axis=0, ddof=1)
    assert_allclose(model.explained_variance_, kept, rtol=0.1 if is_flat else 0.01)
    assert kept.sum() > (0.8 if is_flat else 0.999) * exact_variances(X.toarray(), 4).sum()
    assert_allclose(model.var_, X.toarray().var(axis=0), atol=1e-3 * model.var_.max())


@settings(max_examples=6)
@given(cuts=st.lists(st.integers(0, 400), min_size=1, max_size=4))
def test_splitting_reading_and_saving_change_nothing(cuts):
    X = documents(400, 300)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse_state, "_MOST_CELLS", 4000)
        whole, pieces = fitted(X, method="sketch"), sp.PCA(4, method="sketch")
        for number, part in enumerate(np.split(np.arange(400), sorted(cuts))):
            if number % 2:
                pieces.learn_many(X[part])
            for t in [] if number % 2 else part:
                cells = slice(*X.indptr[t : t + 2])
                twice = np.tile(X.indices[cells], 2), np.tile(X.data[cells] / 2, 2)
                pieces.learn_one(SparseRow(*twice, 300))
            if len(part):
                pieces.transform_many(X[:1])
            pieces = copy.deepcopy(pieces)
    pieces.refresh()
    assert_same_model(pieces, whole)


def test_a_growing_vocabulary_forces_no_solve_and_is_followed(monkeypatch):
    X = documents(600, 2000)
    X = X[:, np.argsort(np.where(X.toarray().any(axis=0), X.argmax(axis=0), 600), kind="stable")]
    model, n_solves = sp.PCA(4, steady=True), []
    solve = sp.PCA._solved_from
    monkeypatch.setattr(sp.PCA, "_solved_from", lambda *a: n_solves.append(1) or solve(*a))
    width = 1
    for t in range(600):
        cells = slice(*X.indptr[t : t + 2])
        width = max(width, X.indices[cells].max() + 1)
        row = SparseRow(X.indices[cells], X.data[cells], width)
        if t:
            model.widen(width, "zero")
        model.learn_one(row)
        outputs = model.transform_one(row)
        if t == 500:
            assert_array_equal(copy.deepcopy(model).transform_one(row), outputs)
    assert len(n_solves) < 70
    dense = X[:, :width].toarray()
    assert_allclose(model.transform_one(dense[-1]), outputs, atol=1e-12)
    exact = exact_variances(dense, 4)
    assert model.transform_many(dense).var(axis=0, ddof=1).sum() > 0.98 * exact.sum()
    model.refresh()
    assert_allclose(model.explained_variance_, exact)


@pytest.mark.parametrize("way", ["row", "batch", "gap", "column"])
def test_a_dense_row_or_a_gap_turns_the_state_dense_and_loses_nothing(way):
    X = documents(300, 300).toarray()
    X[290, 5] = np.nan if way == "gap" else 1.0
    ours, theirs = fitted(csr_array(X[:290])), fitted(X[:290])
    for model in ours, theirs:
        if way == "row":
            model.learn_one(X[290])
        elif way == "column":
            model.widen(301)
        else:
            model.learn_many(csr_array(X[290:]) if way == "gap" and model is ours else X[290:])
    assert_same_model(copy.deepcopy(ours), theirs, 1e-3 if way == "gap" else 1e-7)


@pytest.mark.parametrize(
    "spell", [(csr_array, csr_array), (csr_array, np.array), (np.array, csr_array)]
)
@pytest.mark.parametrize("width", [40, 300])
def test_merging_equals_one_pass(spell, width):
    X = documents(300, width).toarray()
    first, second = fitted(spell[0](X[:100])), fitted(spell[1](X[100:]))
    merged = sp.PCA(4).merge(first).merge(second)
    assert_same_model(merged, fitted(X))
    assert (merged.n_samples_seen_, second.n_samples_seen_) == (300, 200)


def test_bad_input_changes_nothing():
    X = documents(100, 300)
    model, bad = fitted(X), X.copy()
    bad.data[-1] = np.inf
    before = model.to_record()
    for rows, weights, message in [
        (bad, None, "row 99, column"),
        (bad.toarray(), None, "row 99, column"),
        (X.toarray(), -np.ones(100), "weight"),
        (X[:, 1:], None, "299 columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.learn_many(rows, weights=weights)
    np.testing.assert_equal(model.to_record(), before)


def test_memory_follows_the_cells():
    X = documents(2000, 200_000)
    tracemalloc.start()
    fitted(X, 2).transform_many(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6  # the dense rows would take 3,200 MB
