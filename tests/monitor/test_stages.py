"""Each stage alone, against plain numpy and scipy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from streampca.monitor import chart, gaussian, limits, sensors, states, wander
from streampca.monitor.history import History
from streampca.monitor.mode import SUMMARY, unwatched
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
    result, rest, _ = gaussian.diagnose(np.linalg.inv(covariance), z, 0)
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
    result, rest, _ = gaussian.diagnose(precision, z, 2)
    z[:2] = np.nan
    expected, expected_rest, _ = gaussian.diagnose(precision, z, 0)
    assert_allclose(result[:2], expected[:2], rtol=1e-4, atol=1e-4)
    assert rest == pytest.approx(expected_rest, abs=0.1)


def test_moments_add_up_and_em_finds_the_covariance():
    X, empty = plant(3000), gaussian.Moments(np.zeros(8), np.eye(8))
    assert_allclose(empty.plus(X[:70]).plus(X[70:]).covariance, np.cov(X.T, bias=True))
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    moments = empty
    for _ in range(10):
        moments = empty.plus(gappy, guess=(moments.mean, np.linalg.inv(moments.covariance)))
    assert_allclose(moments.covariance, np.cov(X.T), atol=0.015)


def test_the_charts_are_ewmas():
    X, table = plant(200), unwatched(8)
    table["smoothing"] = 0.05
    residuals = np.stack([X, -2 * X], axis=1)
    levels, (shifts, apart, _, steps) = chart.trace(X[:, 0].copy(), residuals, X, table, 0.0)
    assert_allclose(apart, 2 * shifts)
    assert_allclose(levels, lfilter([0.15], [1, -0.85], X[:, 0]))
    assert_allclose(shifts, np.abs(lfilter([0.05], [1, -0.95], X, axis=0)))
    assert_allclose(steps[1:], np.abs(np.diff(X, axis=0)))


def test_only_sensors_that_wander_have_a_speed():
    X = plant(500)
    X[:, 0] += np.linspace(0, 10, 500)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    slowness, speeds = wander.measure(Z, np.linalg.inv(np.cov(Z.T)))
    assert slowness[0] == pytest.approx(1 - 1 / X[:, 0].var(), abs=0.08)
    assert speeds[0] > 10 / 500 / X[:, 0].std()
    assert not speeds[1:].any()


def test_resolution_and_decimals():
    X = plant(300)[:, :3]
    X[:, 1], X[:, 2] = (4 * X[:, 1]).round() / 4, np.arange(300) // 100
    assert sensors.resolutions(X.copy()).tolist() == [0, 0.25, 0]
    assert sensors.count_decimals(np.float32([50.73, 0, np.nan]).astype(float), 9) == (2, 1)
    assert sensors.count_decimals(X[0].copy(), 9)[0] == 9


def test_states_are_found_only_where_they_are_clearly_apart():
    X, runs = stopping(600, ramp=10)
    labels, longest_move = states.find_states(X)
    settled = labels != states.MOVING
    assert_array_equal(labels[settled], ~runs[settled])
    assert 8 <= longest_move <= 12
    assert not states.find_states(plant(600).round())[0].any()


def test_codes_are_removed_and_a_pump_that_stops_is_kept():
    X = 50 + plant(500)
    X[::25, 0], X[100, 1] = 0, 1e6
    X[7::12, 2:4] = 0
    windows = X[:, None].copy()
    states.remove_bad_cells(windows)
    assert np.isnan(windows[:, 0]).sum(axis=0).tolist() == [20, 1, 0, 0, 0, 0, 0, 0]


def test_rows_near_an_alarm_are_not_learned():
    history = History(delay=100, interval=100, lags=1, n_features=1)
    history.marks["settled"] = True
    history.marks["exceeded"][700 % len(history.marks)] = True
    assert history.quiet(600, 750, 850)[0].tolist() == [*range(600, 650), *range(711, 750)]


@given(st.integers(0, 9), st.integers(1, 27))
def test_a_product_of_any_shape_is_numpys(n_rows, width):
    rng = np.random.default_rng(width)
    matrix, x, out = rng.normal(size=(n_rows, width + 1)), rng.normal(size=width), np.empty(n_rows)
    length = gaussian.multiply(matrix, x, out)
    assert_allclose(out, matrix[:, :width] @ x, atol=1e-12)
    assert length == pytest.approx(out @ out)


@pytest.mark.parametrize(("slowness", "n_held"), [(0.0, 200), (1.0, 100)])
def test_a_jump_holds_until_it_fades_and_its_undoing_is_no_jump(slowness, n_held):
    (state,), (sensor,) = np.zeros(1, chart.SENSOR_CHART), unwatched(1)
    sensor["jump_limit"], sensor["step_limit"], sensor["slowness"] = 5, 4, slowness
    values = np.repeat([3.0, 13.0, 3.0], [50, 200, 50])
    ratios = [chart.jump_chart(state, sensor, z, 1.0, 1.0) for z in values]
    assert np.flatnonzero(ratios).tolist() == [*range(50, 50 + n_held)]


def test_limits_on_independent_rows_are_their_floors_and_tolerate_raises_them():
    rng, table, summary = np.random.default_rng(0), unwatched(4), np.zeros(1, SUMMARY)
    table["constant"], table["smoothing"], Z = False, 0.05, rng.standard_normal((2000, 4))
    errors, residuals = np.log((Z**2).mean(axis=1)) + 1 / 4, np.stack([Z, Z], axis=1)
    limits.calibrate(summary, table, Z, errors, residuals, 2000)
    assert_allclose(table["shift_limit"], limits.LEAST_SHIFT)
    settled = lfilter([0.0975], [1, -0.9025], lfilter([0.05], [1, -0.95], np.eye(400)[0]))
    assert_allclose(table["drift_limit"], 5 * np.linalg.norm(settled), rtol=0.01)
    limits.tolerate(summary, table, Z, errors, residuals + 4)
    assert (table["shift_limit"] > 4).all() and (table["residual_limit"] > 4).all()
