"""Columns in very different units keep their variances."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg.lapack import dgejsv

import streampca as sp


def true_variances(X):
    """By Jacobi's method, whose accuracy does not depend on the columns' units."""
    values, _, _, work, _, _ = dgejsv(X - X.mean(axis=0), joba=0)
    return (values * work[0] / work[1]) ** 2 / (len(X) - 1)


@given(powers=st.lists(st.integers(-25, 25), min_size=2, max_size=12), seed=st.integers(0, 99))
def test_variances_and_white_outputs(powers, seed):
    rng, d = np.random.default_rng(seed), len(powers)
    X = rng.normal(size=(300, d)) @ (np.eye(d) + 0.3) * 10.0 ** np.array(powers)
    for model in (
        sp.PCA(whiten=True),
        sp.PCA(d, whiten=True, window=300),
        sp.RidgeDCA(d, whiten=True),
    ):
        model.learn_many(X, np.zeros(300))
        assert_allclose(model.explained_variance_, true_variances(X), rtol=1e-8)
        assert_allclose(np.cov(model.transform_many(X).T), np.eye(d), atol=1e-7)


@pytest.mark.parametrize(
    "model",
    [
        sp.PCA(3, whiten=True),
        sp.PCA(3, whiten=True, dtype="float32"),
        sp.PCA(3, whiten=True, method="sketch"),
        sp.PCA(3, whiten=True, method="sketch", dtype="float32"),
        sp.RidgeDCA(3, whiten=True),
    ],
    ids=repr,
)
def test_two_huge_columns_among_many(model):
    rng, y = np.random.default_rng(0), np.arange(1500) % 2
    X = rng.normal(size=(1500, 150)) * np.r_[3e9, 0, 1e-1, 3e7, 1, np.full(145, 1e-3)]
    X[:, 1] = X[:, 0]
    X[:, 0] += 1e10 * y * isinstance(model, sp.RidgeDCA)
    model.learn_many(X.astype(model.dtype), y)
    assert_allclose(model.transform_many(X.astype(model.dtype)).std(axis=0), 1, rtol=1e-3)
    assert_allclose(model.explained_variance_[1:], [9e14, 1], rtol=0.15)


def test_ridge_dca_hides_classes_that_differ_in_small_columns():
    rng, y = np.random.default_rng(0), np.arange(900) % 3
    X = (rng.normal(size=(900, 6)) + rng.normal(size=(3, 6))[y]) * [1e-9, 3e7, 1, 1e-4, 1e12, 0.1]
    model = sp.RidgeDCA(4, whiten=True)
    model.learn_many(X, y)
    outputs = model.transform_many(X)
    assert_allclose(np.cov(outputs.T), np.eye(4), atol=1e-6)
    assert_allclose([outputs[y == c].mean(axis=0) for c in range(3)], 0, atol=1e-6)


@pytest.mark.parametrize("kind", [sp.LDA, sp.DCA, sp.FactorAnalysis])
def test_models_without_units(kind):
    rng, y = np.random.default_rng(0), np.arange(600) % 2
    X = rng.normal(size=(600, 4)) + rng.normal(size=(600, 1)) + y[:, None]
    outputs = []
    for rows in X, X * [3e7, 1, 0.1, 1e-20]:
        model = kind(1)
        model.learn_many(rows, y)
        outputs.append(abs(model.transform_many(rows)))
    assert_allclose(*outputs, atol=1e-7)
