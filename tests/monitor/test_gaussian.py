"""The kernels and the estimator, against plain numpy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streampca.monitor import conditioning
from streampca.monitor.gaussian import Gaussian, _whitening
from streampca.scatter.covariance.products import outer_sum

cases = given(st.integers(0, 2**32), st.integers(1, 3), st.integers(1, 5), st.floats(0, 1))


def draw(seed, depth, d, missing):
    rng = np.random.default_rng(seed)
    root = rng.standard_normal((depth * d, depth * d + 3))
    window = np.where(rng.random((depth, d)) < missing, np.nan, rng.standard_normal((depth, d)))
    return root @ root.T, rng.standard_normal(depth * d), window


def marginal_distance(covariance, v):
    seen = np.flatnonzero(~np.isnan(v))
    return v[seen] @ np.linalg.solve(covariance[np.ix_(seen, seen)], v[seen])


@cases
def test_prediction_error_is_the_conditional_distance(seed, depth, d, missing):
    covariance, mean, window = draw(seed, depth, d, missing)

    def twin(window):
        v = window.ravel() - mean
        return marginal_distance(covariance, v) - marginal_distance(covariance, v[:-d])

    precisions = np.linalg.inv(covariance), np.linalg.inv(covariance[:-d, :-d])
    pushes = np.empty(d)
    distance, n_cells = conditioning.prediction_error(*precisions, mean, np.ones(d), window, pushes)
    assert distance == pytest.approx(twin(window), abs=1e-9)
    assert n_cells == np.isfinite(window).sum()
    slopes = [(twin(window + step) - twin(window - step)) / 4 for step in np.eye(d)]
    assert_allclose(pushes, slopes, atol=1e-9)


@cases
def test_a_sensors_distance_is_what_dropping_it_saves(seed, depth, d, missing):
    covariance, mean, window = draw(seed, depth, d, missing)
    distances = np.zeros(d)
    conditioning.add_sensor_distances(np.linalg.inv(covariance), mean, window, distances)
    whole = marginal_distance(covariance, window.ravel() - mean)
    for j in range(d):
        without = np.where(np.arange(d) == j, np.nan, window)
        saved = whole - marginal_distance(covariance, without.ravel() - mean)
        assert distances[j] == pytest.approx(0 if np.isnan(window[-1, j]) else saved, abs=1e-9)


@cases
def test_the_e_step_gives_the_conditional_mean_and_covariance(seed, depth, d, missing):
    covariance, _, window = draw(seed, depth, d, missing)
    rows, doubt = window.reshape(1, -1).copy(), np.zeros_like(covariance)
    seen = np.isfinite(rows[0])
    slopes = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen]).T
    conditioning.expect(np.linalg.inv(covariance), rows, doubt)
    assert_allclose(rows[0], slopes @ window.ravel()[seen], atol=1e-9)
    assert_allclose(doubt, covariance - slopes @ covariance[seen], atol=1e-9)


@pytest.mark.parametrize("size", [1, 30, 300])
def test_products_match_numpy_in_kernels_and_in_blas(size):
    rows = np.random.default_rng(0).standard_normal((2 * size, size))
    scatter = rows.T @ rows
    assert_allclose(outer_sum(rows), scatter, atol=1e-10)
    assert_allclose(_whitening(scatter), np.linalg.inv(np.linalg.cholesky(scatter)), atol=1e-10)


def windows_of(n, seed=0):
    mixing = np.random.default_rng(99).standard_normal((8, 8)) / 3
    return (np.random.default_rng(seed).standard_normal((n, 8)) @ mixing).reshape(n, 2, 4)


def test_learning_gives_the_weighted_moments():
    windows = windows_of(300) + 1
    model = Gaussian(np.zeros((2, 4))).fit(windows[:200])
    model.learn(windows[200:], keep=0.5)
    rows, weights = windows.reshape(300, 8), np.repeat([0.5, 1], [200, 100])
    assert_allclose(model.mean, np.average(rows, axis=0, weights=weights))
    assert_allclose(model.covariance, np.cov(rows.T, aweights=weights, bias=True))


def test_holes_do_not_bias_the_covariance():
    windows = windows_of(4000)
    holed = np.where(np.random.default_rng(1).random(windows.shape) < 0.25, np.nan, windows)
    model = Gaussian(np.zeros((2, 4))).fit(holed)
    assert_allclose(model.covariance, np.cov(windows.reshape(-1, 8).T), atol=0.05)


def test_a_fresh_row_averages_one_a_sensor_after_few_rows():
    models = [Gaussian(np.zeros((2, 4))).fit(windows_of(30, seed)) for seed in range(1, 200)]
    fresh = windows_of(10 * len(models)).reshape(len(models), 10, 2, 4)
    errors = [m.error(w)[0] for m, some in zip(models, fresh, strict=True) for w in some]
    assert np.mean(errors) == pytest.approx(4, rel=0.3)
