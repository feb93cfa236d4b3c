import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import eigh

import streampca as sp
from benchmarks.discriminants import fitted, labelled, logistic_five_folds
from benchmarks.measures import five_folds


def blobs(n_rows, width, n_classes, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % n_classes
    noise = rng.normal(size=(n_rows, width)) * np.geomspace(3, 0.5, width)
    return 2 * rng.normal(size=(n_classes, width))[y] + noise, y


def test_it_is_the_limit_of_kungs_eigenproblem():
    X, y = blobs(600, 10, 4)
    model = fitted(sp.RidgeDCA(5), X, y)
    between = np.cov(np.array([X[y == c].mean(axis=0) for c in y]).T)
    signal_ridge, noise_ridge = 1e-7, 0.05
    values, vectors = eigh(
        between - signal_ridge * np.eye(10), np.cov(X.T) + noise_ridge * np.eye(10)
    )
    values, axes = values[::-1][3:8], vectors.T[::-1][3:8]  # after the classes - 1 that reveal
    cosines = (axes * model.components_).sum(axis=1) / np.linalg.norm(axes, axis=1)
    assert_allclose(abs(cosines), 1, atol=1e-8)
    assert_allclose(model.explained_variance_, -signal_ridge / values - noise_ridge, rtol=1e-5)


@given(
    n_rows=st.integers(6, 400),
    width=st.sampled_from([2, 9, 1100]),
    n_classes=st.integers(1, 5),
    standardize=st.booleans(),
)
def test_class_means_coincide_and_powers_are_the_outputs_variances(
    n_rows, width, n_classes, standardize
):
    X, y = blobs(min(n_rows, 40_000 // width), width, n_classes, seed=n_rows)
    model = fitted(sp.RidgeDCA(4, standardize=standardize), X + 100, y)
    outputs, powers = model.transform_many(X + 100), model.explained_variance_
    assert_allclose([outputs[y == c].mean(axis=0) for c in range(n_classes)], 0, atol=1e-9)
    assert_allclose(np.cov(outputs.T), np.diag(powers), atol=1e-9)
    assert np.count_nonzero(powers) == np.clip(min(width - n_classes + 1, len(X) - n_classes), 0, 4)


def test_with_one_class_it_is_pca():
    X, y = blobs(300, 6, 1)
    assert_allclose(fitted(sp.RidgeDCA(3), X, y).components_, fitted(sp.PCA(3), X, y).components_)


def test_yale_hides_identity_from_a_linear_classifier_only(reference):
    reference("yale64.npz")
    (X, person), condition = labelled("Yale"), np.arange(165) % 11
    pca, ridge = lambda: sp.PCA(20), lambda: sp.RidgeDCA(20)
    assert logistic_five_folds(pca, X, person, person) > 0.7
    assert logistic_five_folds(ridge, X, person, person) <= 0.1
    assert logistic_five_folds(ridge, X, person, condition) >= logistic_five_folds(
        pca, X, person, condition
    )
    assert five_folds(ridge, X, person) == pytest.approx(0.32, abs=0.02)
