"""The drop-in against the class that it replaces."""

import inspect
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import decomposition

from streampca.adapters import sklearn as sp

ATTRIBUTES = "components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"
COUNTS = np.random.default_rng(0).poisson(3 / np.arange(1, 31), (200, 30))


def test_the_same_parameters():
    assert inspect.signature(sp.TruncatedSVD) == inspect.signature(decomposition.TruncatedSVD)


@pytest.mark.parametrize(
    "kind", [np.asarray, sparse.csr_matrix, sparse.csc_array, sparse.coo_array]
)
def test_every_attribute_and_method_whole_or_in_parts(kind):
    X = kind(COUNTS)
    theirs = decomposition.TruncatedSVD(4, algorithm="arpack").fit(X.astype(float))
    parts = sp.TruncatedSVD(4)
    for part in np.split(COUNTS, [1, 70]):
        parts = pickle.loads(pickle.dumps(parts.partial_fit(kind(part))))
        assert np.isfinite(parts.transform(X)).all()
    for ours in sp.TruncatedSVD(4).fit(X), parts:
        for name in ATTRIBUTES:
            assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8, err_msg=name)
        assert_allclose(ours.transform(X), outputs := theirs.transform(X), atol=1e-8)
        assert_allclose(
            ours.inverse_transform(outputs), theirs.inverse_transform(outputs), atol=1e-8
        )
        assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


@pytest.mark.parametrize("make", [sp.TruncatedSVD, sp.IncrementalPCA, sp.PCA])
def test_wide_sparse_rows_stay_sparse_and_keep_their_variance(make):
    rng = np.random.default_rng(0)
    topics = rng.integers(5, size=(1000, 1))
    words = (rng.zipf(1.5, (1000, 30)) + 4000 * topics) % 20_000
    X = sparse.csr_array((np.ones(words.size), words.ravel(), np.arange(1001) * 30), (1000, 20_000))
    make(5).fit_transform(X[:50])  # compiles
    tracemalloc.start()
    outputs = make(5).fit_transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.25 * 8 * np.prod(X.shape)
    exact = decomposition.TruncatedSVD if make is sp.TruncatedSVD else decomposition.PCA
    assert outputs.var(axis=0).sum() > 0.995 * exact(5).fit_transform(X).var(axis=0).sum()
