"""The drop-in against the class that it replaces."""

import inspect
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import decomposition

from benchmarks.measures import gaps
from streampca.adapters.sklearn import IncrementalPCA


def data(n, d):
    rng = np.random.default_rng(0)
    rank = min(d, 100)
    return rng.normal(size=(n, rank)) * 0.9 ** np.arange(rank) @ rng.normal(size=(rank, d)) + 5


def fitted_attributes(model):
    return [name for name in vars(model) if name.endswith("_") and name[0] != "_"]


def test_the_same_parameters():
    assert inspect.signature(IncrementalPCA) == inspect.signature(decomposition.IncrementalPCA)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(
    ("n", "d", "k"), [(40, 10, 3), (40, 10, None), (12, 30, 4), (100, 700, 5), (60, 2100, 20)]
)
def test_every_attribute_and_method_where_scikit_learn_is_exact(n, d, k, whiten):
    X = data(n, d)
    theirs = decomposition.IncrementalPCA(k, whiten=whiten).fit(X)
    ours = IncrementalPCA(k, whiten=whiten).fit(X)
    for name in fitted_attributes(theirs):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8, err_msg=name)
    assert_allclose(ours.transform(X), outputs := theirs.transform(X), atol=1e-7)
    assert_allclose(ours.inverse_transform(outputs), theirs.inverse_transform(outputs), atol=1e-7)
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-6)
    assert ours.get_feature_names_out().tolist() == theirs.get_feature_names_out().tolist()


@given(st.lists(st.integers(1, 99), max_size=6, unique=True), st.booleans())
def test_any_split_gives_batch_pca_with_its_signs(cuts, is_read_between):
    X, ours = data(100, 8), IncrementalPCA(3)
    for part in np.split(X, sorted(cuts)):
        ours.partial_fit(part)
        if is_read_between:
            assert np.isfinite(ours.transform(X)).all()
    ours, batch = pickle.loads(pickle.dumps(ours)), decomposition.PCA(3).fit(X)
    for name in "components_", "singular_values_", "explained_variance_ratio_", "noise_variance_":
        assert_allclose(getattr(ours, name), getattr(batch, name), atol=1e-9)


def test_wide_batches_are_no_less_accurate():
    X = np.random.default_rng(0).normal(size=(200, 2100)) / np.arange(1, 2101) ** 0.3
    ours = IncrementalPCA(10, batch_size=50).fit(X)
    theirs = decomposition.IncrementalPCA(10, batch_size=50).fit(X)
    assert gaps(ours.components_, X)[-1] <= gaps(theirs.components_, X)[-1]


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.lil_matrix])
def test_sparse_input(kind):
    X = np.maximum(data(60, 8) - 6, 0)
    expected = IncrementalPCA(3).fit_transform(X)
    assert_allclose(IncrementalPCA(3).fit_transform(kind(X)), expected, atol=1e-9)
    assert_allclose(IncrementalPCA(3).partial_fit(kind(X)).transform(kind(X)), expected, atol=1e-9)


def test_components_without_variance_are_still_orthonormal():
    ours = IncrementalPCA().fit(data(5, 9))
    assert_allclose(ours.components_ @ ours.components_.T, np.eye(5), atol=1e-12)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_float32_rows_far_from_zero_keep_their_digits(kind):
    X = (np.random.default_rng(0).normal(size=(500, 4)) * [0.5, 0.4, 0.3, 0.2] + 1e6).astype("f4")
    exact = decomposition.PCA(3, svd_solver="full").fit_transform(X.astype(float))
    assert_allclose(IncrementalPCA(3).fit(X).transform(kind(X)), exact, atol=1e-4)


def test_a_whitened_output_without_variance_is_zero():
    X = data(50, 2) @ [[1, 0, 1], [0, 1, 1]]
    assert not IncrementalPCA(whiten=True).fit(X).transform(X + 1)[:, 2].any()


def test_float32_stays_float32():
    X = data(40, 10).astype("float32")
    assert IncrementalPCA(2).fit_transform(X).dtype == np.float32


@pytest.mark.parametrize(
    "mistake",
    [
        lambda cls, X: cls(11).fit(X),
        lambda cls, X: cls(0).fit(X),
        lambda cls, X: cls(2).fit(X * np.nan),
        lambda cls, X: cls(2).fit(X).transform(abs(X) * np.inf),
        lambda cls, X: cls(2).fit(X).partial_fit(X[:, :4]),
        lambda cls, X: cls(2).fit(X).set_params(n_components=3).partial_fit(X),
        lambda cls, X: cls(2).transform(X),
    ],
)
def test_the_same_mistakes_are_refused(mistake):
    with pytest.raises(ValueError) as theirs:
        mistake(decomposition.IncrementalPCA, data(20, 10))
    with pytest.raises(theirs.type):
        mistake(IncrementalPCA, data(20, 10))


@pytest.mark.parametrize("spreads", [[3e7, 1, 0.1], [0.1, 3e7, 1], [1e-20, 1e-22, 1e-18]])
def test_whitening_gives_unit_outputs_whatever_the_units(spreads):
    X = np.random.default_rng(0).normal(size=(2000, 3)) * spreads
    model = IncrementalPCA(whiten=True).fit(X)
    assert_allclose(model.explained_variance_, np.sort(X.var(axis=0))[::-1], rtol=0.01)
    assert_allclose(np.cov(model.transform(X).T), np.eye(3), atol=1e-4)
