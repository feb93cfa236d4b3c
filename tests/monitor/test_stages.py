"""Each stage alone, against plain numpy and scipy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from streampca.core.jit import DISPATCHERS
from streampca.monitor import Monitor, charts, diagnosis, fitting, residuals, schema, states
from streampca.monitor.rows import windows_of
from tests.monitor.plants import plant, stopping


def example(seed, p):
    rng = np.random.default_rng(seed)
    mixing = rng.standard_normal((p, p + 2))
    v = mixing @ rng.standard_normal(p + 2)
    return mixing @ mixing.T, np.where(rng.random(p) < 0.3, np.nan, v)


def distance(covariance, v):
    seen = np.isfinite(v)
    return v[seen] @ np.linalg.solve(covariance[np.ix_(seen, seen)], v[seen])


def scorer(covariance, depth=1):
    """For sensors that need no standardising, with this covariance of a window."""
    d, whole = len(covariance) // depth, residuals.whitening(covariance)
    monitor = Monitor(warmup=1, lags=0)
    monitor.learn_many(np.random.default_rng(0).standard_normal((50, d)))
    row = covariance[-d:, -d:]
    precision = np.linalg.inv(row)
    return monitor._baseline.scorer._replace(
        precision=precision,
        spreads=np.sqrt([row.diagonal(), 1 / precision.diagonal()]),
        whitener=whole[-d:].copy(),
        window_precision=whole.T @ whole,
    )


@pytest.mark.parametrize(("d", "depth"), [(1, 3), (2, 1), (5, 2), (6, 3)])
@pytest.mark.parametrize("has_past", [True, False])
def test_the_prediction_error_marginalises_missing_cells(d, depth, has_past):
    covariance, v = example(d, d * depth)
    v[-1], v[:-d] = 1.0, np.nan_to_num(v[:-d]) if has_past else v[:-d]
    z, ones, k = v[-d:].copy(), np.ones((4, d)), np.isfinite(v[-d:]).sum()
    log = residuals.surprise(scorer(covariance, depth), z, v.copy(), np.zeros(d), ones)
    error = k * (np.exp(log * np.sqrt(d / k) - 1 / k) - 0.05)
    exact = distance(covariance, v) - distance(covariance[:-d, :-d], v[:-d])
    assert error == pytest.approx(exact) if has_past else error <= exact + 1e-9


@pytest.mark.parametrize("d", [1, 2, 4, 7])
@pytest.mark.parametrize("n_wild", [0, 2])
def test_each_sensor_is_predicted_from_those_that_are_neither_missing_nor_wild(d, n_wild):
    covariance, z = example(d, d + n_wild)
    covariance += np.eye(len(z))
    z[:n_wild] = [1e5, -1e3][:n_wild]
    zeros, ones = np.zeros(len(z)), np.ones(len(z))
    result = diagnosis._predict(scorer(covariance), z, zeros, ones, np.inf)
    for j in range(len(z)):
        others = (np.abs(z) < 100) & (np.arange(len(z)) != j)
        slopes = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, j])
        variance = covariance[j, j] - slopes @ covariance[others, j]
        assert_allclose(result[:2, j], [slopes @ z[others], np.sqrt(variance)], atol=1e-6)


@given(st.integers(0, 2**32), st.integers(1, 7), st.integers(1, 6))
def test_the_nearest_centre_goes_by_the_cells_that_are_there(seed, d, k):
    covariance, z = example(seed, d)
    z[0], precision = 1.0, np.linalg.inv(covariance)
    centers = np.random.default_rng(seed).normal(0, 3, (k, d))
    (found,) = residuals.nearest(z[None], precision, centers, centers @ precision)
    assert found == np.argmin([distance(covariance, z - center) for center in centers])


def test_em_finds_the_covariance():
    X, covariance = plant(3000), np.eye(8)
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    for _ in range(10):
        filled, unseen = gappy.copy(), np.zeros((8, 8))
        residuals.expectation_step(np.linalg.inv(covariance), filled, unseen)
        covariance = (filled.T @ filled + unseen) / len(X)
    assert_allclose(covariance, X.T @ X / len(X), atol=0.015)


def test_the_charts_are_ewmas():
    X, table = plant(200), schema.blank(8, schema.SENSOR)
    table["quick"], table["slow"] = 0.15, 0.03
    own = np.stack([100 + X, X, np.ones_like(X), -2 * X], axis=1)
    evidence, drift, jump = charts._heights(table, schema.blank(8, schema.CHART), X, own)
    assert_allclose(evidence, 2 * np.abs(lfilter([0.15], [1, -0.85], X, axis=0)))
    assert_allclose(drift, np.abs(lfilter([0.03], [1, -0.97], X, axis=0)))
    level = X[0] + lfilter([0.15], [1, -0.85], X - X[0], axis=0)
    assert_allclose(jump[1:], np.abs(X[1:] - level[:-1]))


def test_only_sensors_that_wander_have_a_speed():
    X = plant(500)
    X[:, 0] += np.linspace(0, 10, 500)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    speeds = fitting._wander_speeds(Z, np.linalg.inv(np.cov(Z.T)))
    assert speeds[0] > 10 / 500 / X[:, 0].std()
    assert not speeds[1:].any()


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
    table, Z = schema.blank(4, schema.SENSOR), np.random.default_rng(0).standard_normal((20_000, 4))
    table["quick"], table["slow"] = 0.15, 0.03
    charts.set_sensor_limits(table, Z, np.stack([Z, Z, np.ones_like(Z), Z], axis=1))
    assert_allclose(table["evidence_limit"], 2.7, rtol=0.02)
    spread = np.linalg.norm(lfilter([0.03], [1, -0.97], np.eye(1000)[0]))
    assert_allclose(table["drift_limit"], 5 * spread, rtol=0.01)


def test_no_kernel_is_compiled_twice():
    X = plant(700)
    X[600:, 2] += 8
    X.flags.writeable = False
    monitor = Monitor(inputs=[0])
    monitor.explain_many(X)
    monitor.contributions(X[0].tolist())
    monitor.accept()
    ours = [each for each in DISPATCHERS if each.__module__.startswith("streampca.monitor")]
    assert [each.__name__ for each in ours if len(each.signatures) > 1] == []
