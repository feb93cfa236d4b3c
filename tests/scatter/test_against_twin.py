"""Every state, with weights, forgetting, a window and merging, against one plain numpy PCA."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import streampca as sp


def twin_variances(X, weights, half_life, window, k):
    """The leading variances of the rows, each repeated as often as its whole weight says."""
    X, weights = X[-(window or len(X)) :], weights[-(window or len(X)) :].astype(float)
    own, squares = weights, weights
    if half_life:
        decay, later = 0.5 ** (1 / half_life), weights[::-1].cumsum()[::-1] - weights
        own = decay**later * (1 - decay**weights) / (1 - decay)
        squares = decay ** (2 * later) * (1 - decay ** (2 * weights)) / (1 - decay**2)
    centred = (X - own @ X / own.sum()) * np.sqrt(own)[:, None]
    values = np.linalg.svd(centred, compute_uv=False)[:k] ** 2
    return values / (own.sum() - squares.sum() / own.sum())


def counts(n_rows, width, rng):
    """Sparse rows of rank 5, of which a sketch loses nothing."""
    topics = rng.poisson(2, (5, width)) * (rng.random((5, width)) < 12 / width)
    return (rng.poisson(3, (n_rows, 5)) * (rng.random((n_rows, 5)) < 0.7) @ topics).astype(float)


def merged(parts, **options):
    model = sp.PCA(2, **options)
    for rows, weights in parts:
        part = sp.PCA(2, **options)
        part.learn_many(rows, weights=weights)
        model.merge(part)
    return model


@settings(max_examples=60)
@given(
    seed=st.integers(0, 999),
    width=st.sampled_from([20, 300, 2100]),
    is_sparse=st.lists(st.booleans(), min_size=1, max_size=3),
    n_rows=st.sampled_from([30, 300]),
    heaviest=st.sampled_from([1, 4, 400]),
    half_life=st.sampled_from([None, 50, 5000]),
    window=st.sampled_from([None, None, 70]),
)
def test_any_mixture_equals_the_twin(seed, width, is_sparse, n_rows, heaviest, half_life, window):
    rng = np.random.default_rng(seed)
    X = counts(n_rows * len(is_sparse), width, rng)
    weights = rng.integers(heaviest // 4, heaviest + 1, len(X))
    rows = [csr_array(x) if s else x for x, s in zip(np.split(X, len(is_sparse)), is_sparse)]  # noqa: B905
    parts = zip(rows, np.split(weights, len(is_sparse)), strict=True)
    model = merged(parts, half_life=half_life, window=window)
    expected = twin_variances(X, weights, half_life, window, 2)
    assert_allclose(model.explained_variance_, expected, rtol=1e-6, atol=1e-9 * expected[0])


@pytest.mark.parametrize("seed", range(4))
def test_merging_heavy_sparse_rows_that_have_faded(seed):
    rng = np.random.default_rng(seed)
    X, weights = (
        rng.random((1200, 3000)) * (rng.random((1200, 3000)) < 0.01),
        rng.integers(100, 401, 1200),
    )
    parts = zip(map(csr_array, np.split(X, 2)), np.split(weights, 2), strict=True)
    expected = twin_variances(X[-40:], weights[-40:], 50, None, 2)
    assert_allclose(merged(parts, half_life=50).explained_variance_, expected, rtol=1e-6)
