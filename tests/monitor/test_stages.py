"""Each stage alone, against plain numpy and scipy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from streampca.monitor import charts, gaussian, limits, sensors, states
from streampca.monitor.history import windows_of
from streampca.monitor.units import unwatched
from tests.monitor.plants import plant, stopping


def example(seed, p):
    rng = np.random.default_rng(seed)
    mixing = rng.standard_normal((p, p + 2))
    v = mixing @ rng.standard_normal(p + 2)
    return mixing @ mixing.T, np.where(rng.random(p) < 0.3, np.nan, v)


def distance(covariance, v):
    seen = np.isfinite(v)
    return v[seen] @ np.linalg.solve(covariance[np.ix_(seen, seen)], v[seen])


@given(st.integers(0, 2**32), st.integers(1, 6), st.integers(1, 3))
def test_the_prediction_error_marginalises_missing_cells(seed, d, depth):
    covariance, v = example(seed, d * depth)
    whole = gaussian.whitening(covariance)
    error = gaussian.prediction_error(whole[-d:].copy(), whole.T @ whole, v.copy(), np.empty(d))
    expected = distance(covariance, v) - distance(covariance[:-d, :-d], v[:-d])
    assert error == pytest.approx(expected, abs=1e-7)


@given(st.integers(0, 2**32), st.integers(1, 7))
def test_each_sensor_is_predicted_from_the_others(seed, d):
    covariance, z = example(seed, d)
    result, rest = gaussian.diagnose(np.linalg.inv(covariance), z, 0)
    assert rest == pytest.approx(distance(covariance, z), abs=1e-7)
    for j in range(d):
        others = np.isfinite(z) & (np.arange(d) != j)
        slopes = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, j])
        expected = [slopes @ z[others], covariance[j, j] - slopes @ covariance[others, j]]
        assert_allclose(result[:2, j], expected, atol=1e-7)


@given(st.integers(0, 2**32), st.integers(4, 9))
def test_suspects_are_left_out_like_missing_sensors(seed, d):
    covariance, z = example(seed, d)
    z[:2] = 1e5, -1e3
    precision = np.linalg.inv(covariance + np.eye(d))
    result, rest = gaussian.diagnose(precision, z, 2)
    z[:2] = np.nan
    expected, expected_rest = gaussian.diagnose(precision, z, 0)
    assert_allclose(result[:2], expected[:2], rtol=1e-4, atol=1e-4)
    assert rest == pytest.approx(expected_rest, abs=0.1)


@given(st.integers(0, 2**32), st.integers(1, 7), st.integers(1, 6))
def test_the_nearest_centre_goes_by_the_cells_that_are_there(seed, d, k):
    covariance, z = example(seed, d)
    z[0], precision = 1.0, np.linalg.inv(covariance)
    centers = np.random.default_rng(seed).normal(0, 3, (k, d))
    found = gaussian.nearest(z, precision, centers, centers @ precision)
    assert found == np.argmin([distance(covariance, z - center) for center in centers])


@given(st.integers(0, 9), st.integers(1, 27))
def test_a_product_of_any_shape_is_numpys(n_rows, width):
    rng = np.random.default_rng(width)
    matrix, x, out = rng.normal(size=(n_rows, width)), rng.normal(size=width), np.empty(n_rows)
    gaussian.transform(matrix, x, out)
    assert_allclose(out, matrix @ x, atol=1e-12)


def test_em_finds_the_covariance():
    X, covariance = plant(3000), np.eye(8)
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    for _ in range(10):
        filled, unseen = gappy.copy(), np.zeros((8, 8))
        gaussian.expectation_step(np.linalg.inv(covariance), filled, unseen)
        covariance = (filled.T @ filled + unseen) / len(X)
    assert_allclose(covariance, X.T @ X / len(X), atol=0.015)


def test_the_charts_are_ewmas():
    X, table = plant(200), unwatched(8)
    table["quick"], table["slow"] = 0.15, 0.03
    residuals = np.stack([100 + X, X, np.ones_like(X), -2 * X], axis=1)
    shift, evidence, drift, jump = charts.trace(X, residuals, table)
    assert_allclose(evidence, 2 * shift)
    assert_allclose(shift, np.abs(lfilter([0.15], [1, -0.85], X, axis=0)))
    assert_allclose(drift, np.abs(lfilter([0.03], [1, -0.97], X, axis=0)))
    level = X[0] + lfilter([0.15], [1, -0.85], X - X[0], axis=0)
    assert_allclose(jump[1:], np.abs(X[1:] - level[:-1]))


def test_only_sensors_that_wander_have_a_speed():
    X = plant(500)
    X[:, 0] += np.linspace(0, 10, 500)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    speeds = limits.wander_speeds(Z, np.linalg.inv(np.cov(Z.T)))
    assert speeds[0] > 10 / 500 / X[:, 0].std()
    assert not speeds[1:].any()


def test_decimals():
    assert sensors.count_decimals(np.float32([50.73, 0, np.nan]).astype(float), 9) == (2, 1)
    assert sensors.count_decimals(plant(1)[0], 9)[0] == 9


def test_states_are_found_only_where_they_are_clearly_apart():
    X, runs = stopping(600, ramp=10)
    labels, longest_move = states.find_states(X, np.zeros(8, bool))
    settled = labels != states.MOVING
    assert_array_equal(labels[settled], ~runs[settled])
    assert 8 <= longest_move <= 12
    assert not states.find_states(plant(600).round(), np.zeros(8, bool))[0].any()


def test_codes_are_removed_and_a_pump_that_stops_is_kept():
    X = 50 + plant(500)
    X[::25, 0], X[100, 1] = 0, 1e6
    X[7::12, 2:4] = 0
    windows = X[:, None].copy()
    states.remove_bad_cells(windows)
    assert np.isnan(windows[:, 0]).sum(axis=0).tolist() == [20, 1, 0, 0, 0, 0, 0, 0]


def test_no_window_reaches_over_a_gap_or_an_empty_row():
    rows = np.array([1, 2, 3, np.nan, 5, 6, 7, 8])[:, None]
    windows = windows_of(rows, 2, np.array([2, 4, 5, 6, 7]), np.arange(8) == 6)[:, :, 0]
    assert np.nan_to_num(windows).tolist() == [
        [1, 2, 3],
        [0, 0, 5],
        [0, 5, 6],
        [0, 0, 7],
        [0, 7, 8],
    ]


def test_limits_on_independent_rows_are_their_floors():
    table, Z = unwatched(4), np.random.default_rng(0).standard_normal((20_000, 4))
    table["quick"], table["slow"] = 0.15, 0.03
    limits.set_sensor_limits(table, Z, np.stack([Z, Z, np.ones_like(Z), Z], axis=1))
    assert_allclose([table["shift_limit"], table["evidence_limit"]], 2.7, rtol=0.02)
    spread = np.linalg.norm(lfilter([0.03], [1, -0.97], np.eye(1000)[0]))
    assert_allclose(table["drift_limit"], 5 * spread, rtol=0.01)
