"""Missing cells, late and dead sensors, and streams that mix every kind of trouble."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import streampca as sp
from benchmarks.measures import sine, spiked
from streampca.scatter.covariance.filling import fill_exactly, fill_from_directions
from streampca.scatter.covariance.matrix import Covariance

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
both_methods = pytest.mark.parametrize("method", ["exact", "sketch"])


def fitted(X, k=5, **options):
    model = sp.PCA(k, **options)
    model.learn_many(X)
    return model


def holed(X, share, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def conditional_gaussian(rows, weights, covariance):
    filled, uncertainty = rows.copy(), np.zeros(covariance.shape)
    for row, weight in zip(filled, weights, strict=True):
        m = np.isnan(row)
        slopes = np.linalg.solve(covariance[~m][:, ~m], covariance[~m][:, m])
        row[m] = row[~m] @ slopes
        uncertainty[np.ix_(m, m)] += weight * (covariance[m][:, m] - covariance[m][:, ~m] @ slopes)
    return filled, uncertainty


@given(seed=st.integers(0, 999), share=st.floats(0.05, 0.9))
def test_filling_equals_the_conditional_gaussian(seed, share):
    rng = np.random.default_rng(seed)
    model = Covariance(rng.normal(size=(3, 9)), rng.uniform(0.1, 1, 9))
    rows, weights = holed(rng.normal(size=(8, 9)), share, seed).repeat(2, axis=0), rng.random(16)
    filled, uncertainty = conditional_gaussian(rows, weights, model.to_array())
    for fill, expected in (
        (fill_exactly, uncertainty),
        (fill_from_directions, np.diag(uncertainty.diagonal())),
    ):
        ours, our_uncertainty = fill(rows, weights, model, 1e-13)
        assert_allclose(ours, filled, atol=1e-9)
        assert_allclose(our_uncertainty.to_array(), expected, atol=1e-9)


@pytest.mark.parametrize(("width", "method"), [(100, "exact"), (100, "sketch"), (700, "auto")])
def test_a_fifth_missing(width, method):
    X, axes = spiked(5000, width, [width**0.5 / 2] * 5, noise=0.05)
    Y = holed(X, 0.2)
    model = fitted(Y, method=method)
    assert sine(model.components_, axes) <= 0.005
    assert_allclose(model.mean_, np.nanmean(Y, axis=0), atol=1e-12)
    assert_allclose(model.var_, np.nanvar(Y, axis=0))
    assert_allclose(model.explained_variance_, fitted(X).explained_variance_, rtol=0.01)


def test_minor_variances_are_neither_shrunk_nor_inflated():
    X = spiked(20_000, 8, np.geomspace(8, 0.5, 8), noise=0)[0]
    ours = fitted(holed(X, 0.3), 8).explained_variance_
    # Only the 6% of rows that are whole say much of the last one, hence the margin.
    assert_allclose(ours, fitted(X, 8).explained_variance_, rtol=0.1)


@both_methods
@pytest.mark.parametrize("absent", [slice(0, 3333), slice(1000, 4000), slice(3, 3000)])
def test_sensors_that_are_late_or_dead_for_a_while(method, absent):
    X, axes = spiked(5000, 40, [9, 8, 7, 6, 5], noise=0.05)
    X += 1e6
    Y = X.copy()
    Y[absent, :4] = np.nan
    model = fitted(Y, method=method)
    assert sine(model.components_, axes) <= 0.01
    assert_allclose(model.explained_variance_, fitted(X).explained_variance_, rtol=0.01)


@both_methods
@pytest.mark.parametrize("cuts", [[], [3250], [3600], [1000, 2900, 3400, 5000]])
def test_sensors_that_take_over_from_others(method, cuts):
    X, axes = spiked(6000, 20, [5, 4, 3], noise=0.05)
    X[:3000, :10] = X[3500:, 10:] = np.nan
    model = sp.PCA(3, method=method)
    for part in np.split(X, cuts):
        model.merge(fitted(part, 3, method=method))
    assert sine(model.components_, axes) <= 0.01


@pytest.mark.parametrize("cuts", [[], [2500, 5000]])
def test_sensors_that_are_seen_in_turn_before_they_are_seen_together(cuts):
    X, axes = spiked(7000, 20, [5, 4, 3], noise=0.05)
    X[:2500, :10] = X[2500:5000, 10:] = np.nan
    model = sp.PCA(3)
    for part in np.split(X, cuts):
        model.merge(fitted(part, 3))
    assert sine(model.components_, axes) <= 0.02


@both_methods
def test_late_sensors_that_share_a_factor_of_their_own(method):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 30))
    X[:, :3] += 5 * rng.normal(size=(6000, 1))
    model = fitted(X[:4000, 3:], 1, method=method)
    model.widen(30)
    model.learn_many(np.roll(X[4000:], -3, axis=1))
    assert_allclose(model.explained_variance_, 76, rtol=0.1)
    assert_allclose(abs(model.components_[0, -3:]), 3**-0.5, atol=0.02)


@both_methods
def test_sensors_that_arrive_one_by_one(method):
    X, axes = spiked(3000, 60, [9, 8, 7, 6, 5], noise=0.05)
    for sensor in range(20):
        X[: 500 + 70 * sensor, sensor] = np.nan
    assert sine(fitted(X, method=method).components_, axes) <= 0.02


@both_methods
def test_merging_parts_that_each_lack_a_sensor(method):
    X, axes = spiked(4000, 40, [9, 8, 7, 6, 5], noise=0.05)
    X += 1e6
    X[:2500, 0] = X[2500:, 1] = np.nan
    model = fitted(X[:2500], method=method).merge(fitted(X[2500:], method=method))
    assert sine(model.components_, axes) <= 0.005
    assert_allclose(model.mean_, np.nanmean(X, axis=0), rtol=1e-12)


@both_methods
@pytest.mark.parametrize("standardize", [False, True])
def test_a_frozen_stream_fades_to_no_variance(method, standardize):
    X = spiked(500, 30, [3, 2], noise=0.1)[0]
    frozen = np.tile(X[-1], (8000, 1))
    model = fitted(np.r_[X, frozen], 2, half_life=5, method=method, standardize=standardize)
    assert not model.explained_variance_.any()
    assert model.mean_.tolist() == X[-1].tolist()


@both_methods
def test_a_sensor_that_spikes_and_dies_is_forgotten(method):
    X, axes = spiked(6000, 30, [3, 2], noise=0.01)
    X[600, 0], X[601:, 0], axes[:, 0] = 1e12, np.nan, 0
    assert sine(fitted(X, 2, half_life=40, method=method).components_, axes) < 0.01


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("jump", "n_late"), [(10, 320), (100, 370), (1e6, 288)])
def test_a_sensor_that_appears_as_the_scale_jumps_does_not_inflate_a_sketch(seed, jump, n_late):
    X = spiked(600, 100, [5, 4, 3], noise=1, seed=seed)[0]
    X[340:] *= jump
    gappy = holed(X, 0.3, seed)
    gappy[:n_late, :3] = np.nan
    ours = fitted(gappy, 3, method="sketch").explained_variance_
    assert_allclose(ours, fitted(X, 3).explained_variance_, rtol=0.3)


def troubled_stream(seed, width):
    rng = np.random.default_rng(seed)
    for trouble in rng.integers(7, size=8):
        n_rows = rng.integers(1, 400)
        X = spiked(n_rows, width, [5, 3], noise=0.05 * rng.integers(2), seed=rng.integers(99))[0]
        X *= rng.choice([1e-12, 1, 1, 1e12])
        if trouble == 0:
            X[:] = X[0]
        elif trouble == 1:
            X[rng.integers(n_rows), rng.integers(width)] = 1e12
        elif trouble == 2:
            X[:] = np.nan
        elif trouble == 3:
            X[:, rng.random(width) < 0.5] = np.nan
        yield holed(X, rng.choice([0, 0, 0.1, 0.9]), seed), rng.integers(trouble + 1, size=n_rows)


@given(
    seed=st.integers(0, 9999),
    half_life=st.sampled_from([None, 0.1, 10]),
    make=st.sampled_from(
        [
            lambda **options: sp.PCA(2, **options),
            lambda **options: sp.PCA(2, method="sketch", **options),
            lambda **options: sp.PCA(2, standardize=True, whiten=True, **options),
            lambda **options: sp.LDA(steady=True, **options),
            lambda **options: sp.RidgeDCA(2, **options),
        ]
    ),
)
def test_troubled_streams_stay_finite_and_are_forgotten(seed, half_life, make):
    model, fresh = make(half_life=half_life), make(half_life=half_life)
    X, y = spiked(3000, 20, [5, 3], noise=0.05)[0], np.arange(3000) % 3
    X[:, :3] += np.eye(3)[y]
    for rows, labels in troubled_stream(seed, 20):
        model.learn_many(rows, labels)
        assert np.isfinite(model.transform_many(np.r_[rows[-3:], X[:3]])).all()
    if half_life == 10:
        model.learn_many(X, y)
        fresh.learn_many(X, y)
        assert sine(model.components_[:2], fresh.components_[:2]) < 1e-3


@pytest.mark.parametrize("share", [0.1, 0.4])
def test_a_settled_stream_filled_once_is_as_accurate_as_with_many_rounds(share, monkeypatch):
    X = spiked(4000, 12, np.geomspace(8, 0.5, 12), noise=0)[0]
    X[2500:] = X[2500:, ::-1]
    exact, gappy = fitted(X, 12, half_life=300).explained_variance_, holed(X, share)
    once = fitted(gappy, 12, half_life=300).explained_variance_
    monkeypatch.setattr("streampca.scatter.covariance.incomplete._MOST_GROWTH", 0.0)
    often = fitted(gappy, 12, half_life=300).explained_variance_
    assert not np.array_equal(once, often)
    assert abs(np.log(once / exact)).mean() < abs(np.log(often / exact)).mean() + 0.02
