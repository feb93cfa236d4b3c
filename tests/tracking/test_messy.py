"""Missing, late, frozen and unscaled columns, against batch PCA of the whole data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streampca as sp
from benchmarks.measures import sine, spiked

pytestmark = pytest.mark.parametrize("rule", [sp.CRLS, sp.PSA, sp.Brockett])
seeds = pytest.mark.parametrize("seed", [11, 12])


def learned(rule, rows, k=3, **options):
    model = rule(k, **options)
    model.learn_many(rows)
    return model


def assert_like_batch(model, rows, angle, share):
    standard = rows / rows.std(axis=0) if model.standardize else rows
    variances, axes = np.linalg.eigh(np.cov(standard.T))
    assert sine(model.components_, axes[:, -3:].T) < angle
    assert_allclose(model.explained_variance_, variances[:-4:-1], rtol=share)


@seeds
@pytest.mark.parametrize("standardize", [False, True])
def test_columns_missing_for_the_first_half(rule, standardize, seed):
    rows, _ = spiked(4000, 20, [5, 4, 3], noise=0.1, seed=seed)
    gappy = rows.copy()
    gappy[:2000, :4] = np.nan
    assert_like_batch(learned(rule, gappy, standardize=standardize), rows, 0.02, 0.03)


def test_a_late_column_gets_the_mean_that_it_had_all_along(rule):
    rows, axes = spiked(4000, 20, [5, 4, 3], noise=0.1)
    rows[2000:] += 10 * axes[0]
    model = learned(rule, rows[:2000, :16])
    model.widen(20)
    model.learn_many(rows[2000:])
    assert_allclose(model.mean_, rows.mean(axis=0), atol=0.1)
    assert_like_batch(model, rows, 0.03, 0.1)


@seeds
def test_columns_that_start_late_and_others_that_die(rule, seed):
    rows, _ = spiked(6000, 20, [5, 4, 3], noise=0.05, seed=seed)
    gappy = rows.copy()
    gappy[:3000, :10] = gappy[3500:, 10:] = np.nan
    assert_like_batch(learned(rule, gappy), rows, 0.01, 0.03)


@seeds
@pytest.mark.parametrize("standardize", [False, True])
def test_columns_frozen_for_the_first_half(rule, standardize, seed):
    rows, _ = spiked(4000, 20, [5, 4, 3], noise=0.1, seed=seed)
    rows[:2000, :4] = rows[0, :4]
    assert_like_batch(learned(rule, rows, standardize=standardize), rows, 0.02, 0.03)
    if rule is sp.CRLS:
        staged = rule(3, standardize=standardize)
        staged.learn_staged(rows)
        assert_like_batch(staged, rows, 0.02, 0.03)


@pytest.mark.parametrize(("noise", "angle"), [(0.05, 0.02), (1, 0.1)])
@pytest.mark.parametrize("standardize", [False, True])
def test_most_cells_missing(rule, standardize, noise, angle):
    rows, _ = spiked(5000, 20, np.sqrt([25, 15, 9]), noise, seed=13)
    gappy = np.where(np.random.default_rng(0).random(rows.shape) < 0.7, np.nan, rows)
    model = learned(rule, gappy, standardize=standardize)
    assert_like_batch(model, rows, angle + 0.02 * standardize, 0.1)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("spreads", [(3e7, 1, 0.1), (1e17, 3e16, 1, 1e-3), (300, 200, 1)])
def test_the_units_of_the_columns_do_not_hide_a_variance(rule, spreads, dtype):
    rows = np.random.default_rng(0).normal(size=(1000, len(spreads) + 2))
    rows = (rows * [*spreads, spreads[-1] / 10, spreads[-1] / 10])[:, ::-1].astype(dtype)
    model = learned(rule, rows, len(spreads), whiten=True, dtype=dtype)
    assert_allclose(model.explained_variance_, np.square(spreads), rtol=0.15)
    assert_allclose(model.transform_many(rows).var(axis=0), 1, rtol=0.02)


@pytest.mark.parametrize("options", [{}, {"standardize": True, "half_life": 200}])
def test_chunks_and_saving_do_not_matter_on_a_messy_stream(rule, options):
    rng = np.random.default_rng(0)
    rows, _ = spiked(700, 9, [5, 4, 3], noise=0.1)
    rows[:200, 0], rows[:300, 1], rows[500:, 2], rows[50:53] = 7, np.nan, np.nan, np.nan
    rows[400:][rng.random((300, 9)) < 0.2] = np.nan
    whole, model = learned(rule, rows, **options), rule(3, **options)
    for part in np.split(rows, np.sort(rng.integers(len(rows), size=40))):
        model.learn_many(part)
        model = rule.from_record(model.to_record())
    assert_allclose(model.components_, whole.components_, atol=1e-10)
    assert_allclose(model.explained_variance_, whole.explained_variance_, rtol=1e-10)


@pytest.mark.parametrize("half_life", [1, 50])
def test_a_spike_among_missing_cells_fades(rule, half_life):
    rows, _ = spiked(500 + 300 * half_life, 12, [5, 4, 3], noise=0.1)
    rows[np.random.default_rng(0).random(rows.shape) < 0.4] = np.nan
    rows[500, 2] = 1e6
    model = learned(rule, rows, half_life=half_life)
    assert 5 < model.explained_variance_.sum() < 500 and np.abs(model.mean_).max() < 20


def test_a_float32_segment_may_end_early_and_hand_over_to_float64(rule):
    rows, _ = spiked(1500, 5, [5, 4, 3], noise=0.1)
    rows[:700, 0] = 2
    single = learned(rule, rows, standardize=True, dtype="float32")
    assert_allclose(
        single.components_, learned(rule, rows, standardize=True).components_, atol=1e-3
    )
