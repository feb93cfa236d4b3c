"""RobustTracker on sensor rows, against the known truth and plain numpy."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import streampca as sp
from benchmarks.camera import sensor_figures, sensors, tracked_sine
from benchmarks.measures import sine
from benchmarks.robust import low_rank
from streampca.tracking.robust.scores import median_size

X, AXES, TRUTH = low_rank(n=3000, d=40, k=3)


def learned(rows, k=3, **options):
    model = sp.RobustTracker(k, **options)
    model.learn_many(rows)
    return model


@given(st.lists(st.sampled_from([0.0, 1.0, -1.0]) | st.floats(-1e9, 1e9), min_size=1, max_size=99))
def test_the_median_is_numpys(values):
    values = np.array(values)
    expected = np.quantile(np.abs(values), 0.5, method="lower")
    assert median_size(values, np.ones(len(values))) == expected


@pytest.mark.parametrize("half_life", [250, None])
@pytest.mark.parametrize(
    "case",
    [("cells", 0.05), ("cells", 0.3), ("one-sided cells", 0.2), ("rows", 0.2), ("missing", 0.2)],
    ids=str,
)
def test_the_subspace_is_found_through_outliers(case, half_life):
    assert tracked_sine(*case, seed=11, half_life=half_life) < 0.01


@pytest.mark.parametrize(
    ("kind", "seed"), [("a quieter plane", 4), ("another plane", 0), ("a tight cluster", 2)]
)
def test_bad_rows_that_lie_together_keep_no_component(kind, seed):
    rows, axes, _ = low_rank(kind, 0.2, n=2000, seed=seed)
    assert sine(learned(rows, 5).components_, axes) < 0.01


def test_a_poll_goes_on_after_saving():
    rows, axes, _ = low_rank("a tight cluster", 0.2, n=1000, d=20, k=3, seed=1)
    model = sp.RobustTracker(3)
    for part in np.array_split(rows, 20):
        model.learn_many(part)
        model = pickle.loads(pickle.dumps(model))
    assert sine(model.components_, axes) < 0.01
    assert_array_equal(model.mean_, learned(rows).mean_)


def test_a_minority_keeps_a_component_that_the_rest_do_not_need():
    rows, _, _ = low_rank("a tight cluster", 0.2, n=2000, d=20, k=2, seed=1)
    assert learned(rows).outlier_mask_many(rows).mean() < 0.005


def test_clean_rows_give_pca_and_the_noise():
    model = learned(X, half_life=None)
    variances, axes = np.linalg.eigh(np.cov(X.T))
    assert (np.abs((model.components_ * axes.T[:-4:-1]).sum(axis=1)) > 0.99).all()
    assert_allclose(model.explained_variance_, variances[:-4:-1], rtol=0.1)
    assert_allclose(1 - model.explained_variance_ratio_.sum(), 37 * 0.05**2 / 181, rtol=0.2)
    assert_allclose(model.noise_scale_, 0.05, rtol=0.3)
    assert_allclose(model.transform_many(X), (X - model.mean_) @ model.components_.T, atol=0.2)


@pytest.mark.parametrize(("k", "width"), [(1, 9), (2, 30), (3, 30), (5, 9000)])
@pytest.mark.parametrize("max_stale", [0, 0.1])
def test_the_reads_agree(k, width, max_stale):
    rows, _, truth = low_rank("cells", 0.05, n=200, d=width, k=k)
    model, probes = learned(rows, k, max_stale=max_stale), rows[-8:].copy()
    model.refresh()
    model.learn_one(rows[0])
    probes[:, 2] = np.nan
    low, rest = model.decompose_many(probes)
    assert_allclose(low, model.mean_ + model.transform_many(probes) @ model.components_, atol=1e-9)
    assert_allclose(low, model.inverse_transform_many(model.transform_many(probes)), atol=1e-9)
    assert_allclose(rest, np.nan_to_num(probes - low), atol=1e-12)
    assert np.quantile(np.abs(low - truth[-8:]), 0.9) < 0.1
    mask = model.outlier_mask_many(probes)
    assert_array_equal(mask, np.abs(rest) > 4 * model.noise_scale_)
    assert_array_equal(model.outlier_mask_one(probes[0]), mask[0])
    assert_array_equal(model.decompose_one(probes[0]), (low[0], rest[0]))
    assert_array_equal(pickle.loads(pickle.dumps(model)).decompose_many(probes)[0], low)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("where", ["first cell", "first row", "second row", "cells", "rows"])
def test_sentinels_do_no_harm_even_at_the_start(where, seed):
    rng, rows = np.random.default_rng(seed), X[seed : seed + 1000].copy()
    places = {"first cell": (0, 3), "first row": 0, "second row": 1}
    places |= {"cells": rng.random(rows.shape) < 0.1, "rows": rng.random(len(rows)) < 0.2}
    rows[places[where]] = -9999
    model = learned(rows)
    assert sine(model.components_, AXES) < 0.01
    assert model.outlier_mask_many(rows)[rows == -9999].all()


@pytest.mark.parametrize("width", [40, 400])
def test_a_bad_row_of_sensors_is_flagged_and_not_taken_for_light(width):
    rows, axes, truth = low_rank("rows", 0.2, n=1000, d=width, k=3)
    model, is_bad = learned(rows + 1000), np.abs(rows - truth).mean(axis=1) > 1
    assert sine(model.components_, axes) < 0.02
    assert model.outlier_mask_many(rows[is_bad] + 1000).mean() > 0.9


def test_features_keep_their_own_units():
    units, is_bad = np.geomspace(1e-3, 1e3, 40), np.random.default_rng(0).random(X.shape) < 0.02
    mask = learned(X * units).outlier_mask_many((X + 3 * is_bad) * units)
    assert mask[is_bad].mean() > 0.95 and mask[~is_bad.any(axis=1)].mean() < 0.02


@pytest.mark.parametrize("spread", [1e2, 1e4, 1e8])
@pytest.mark.parametrize(("width", "k"), [(8, 2), (20, 3), (100, 5)])
def test_mixed_units_do_not_matter(spread, width, k):
    angle, variance_error, precision, recall, low_rank_error = sensor_figures(spread, width, k)
    assert angle < 0.01 and variance_error < 0.2 and low_rank_error < 0.1
    assert precision > 0.9 and recall > 0.99


def test_a_wild_first_row_or_unlike_units_do_not_slow_the_start():
    units = np.geomspace(1e-4, 1e4, 20)
    for seed in range(12):
        rows, axes, _ = low_rank(n=300, d=20, k=3, seed=seed)
        assert sine(learned(rows * units).components_ / units, axes) < 0.01
        rows[seed % 2] = 1e12
        assert sine(learned(rows).components_, axes) < 0.01


def test_a_few_far_rows_inside_the_subspace_do_not_own_its_variances():
    rows = X + 1000 * np.outer(np.arange(len(X)) % 100 == 0, AXES[0])
    assert (learned(rows).explained_variance_ < 2 * learned(X).explained_variance_).all()


def test_a_small_variance_is_not_rounding_error():
    rows, spreads = np.random.default_rng(0).normal(size=(2000, 3)), np.array([1, 3e7, 0.1])
    model = learned(rows * spreads, whiten=True)
    assert_allclose(np.sqrt(model.explained_variance_), [3e7, 1, 0.1], rtol=0.06)
    assert_allclose(np.abs(model.components_), np.eye(3)[[1, 0, 2]], atol=0.02)
    assert_allclose(model.transform_many(rows * spreads).std(axis=0), 1, rtol=0.06)


@pytest.mark.parametrize(("n_related", "n_alone"), [(0, 1), (0, 3), (4, 1), (20, 2)])
def test_a_feature_may_be_a_component_by_itself(n_related, n_alone):
    rng, k = np.random.default_rng(0), n_alone + (n_related > 0)
    related = rng.normal(rng.normal(size=(3000, 1)) * np.full(n_related, 3), 0.05)
    rows = np.c_[related, rng.normal(size=(3000, n_alone)) * [3, 2, 1][:n_alone]]
    model = learned(rows, k, half_life=None)
    variances = np.linalg.eigvalsh(np.atleast_2d(np.cov(rows.T, aweights=np.arange(3000) ** 2)))
    assert_allclose(model.explained_variance_, variances[::-1][:k], rtol=0.08)
    outputs = model.transform_many(rows)
    assert_allclose(outputs.std(axis=0), (rows @ model.components_.T).std(axis=0), rtol=0.03)


def test_spikes_in_independent_columns_are_left_out():
    rng = np.random.default_rng(0)
    is_bad = rng.random((3000, 3)) < 0.02
    rows = np.where(is_bad, 15, rng.normal(size=is_bad.shape)) * [3, 2, 1]
    model = learned(rows, half_life=None)
    assert_allclose(model.explained_variance_, [9, 4, 1], rtol=0.15)
    assert model.outlier_mask_many(rows)[is_bad].mean() > 0.85


@pytest.mark.parametrize(("level", "offset"), [(0, 0), (0, 0.37), (0.3, 0), (20.3, 0)])
def test_a_coarse_sensor_may_rest_on_one_step(level, offset):
    rng, rows = np.random.default_rng(0), X.copy()
    signal = (TRUTH - TRUTH.mean(axis=0)) @ AXES[0]
    rows[:, 0] = clean = 0.7 * (np.round(signal / 35 + level) + offset)
    is_bad = rng.random(len(rows)) < 0.02
    rows[:, 0] += is_bad * rng.uniform(5, 20, len(rows))
    model = learned(rows, half_life=None)
    assert (clean == np.median(clean)).mean() > 0.7
    assert_array_equal(model.outlier_mask_many(rows)[:, 0], is_bad)
    fitted = model.decompose_many(rows)[0][:, 0]
    assert_allclose(np.polyfit(signal, fitted, 1)[0], np.polyfit(signal, clean, 1)[0], rtol=0.15)


@pytest.mark.parametrize("faults", [-9999, np.linspace(8, 9, 60)], ids=["code", "spikes"])
def test_a_stuck_sensors_faults_are_not_its_steps(faults):
    rows = X.copy()
    rows[:, 0] = 7
    rows[25::50, 0] = faults
    assert_array_equal(learned(rows).outlier_mask_many(rows)[:, 0], rows[:, 0] != 7)


@pytest.mark.parametrize("spread", [1, 1e8])
def test_copied_and_constant_sensors_do_not_take_over(spread):
    rows, units, loadings, _, is_bad = sensors(spread)
    copy = np.where(is_bad[:, 0] | is_bad[:, 1], np.nan, rows[:, 1] / units[1] * units[0])
    rows[:, 0], loadings[:, 0] = copy, loadings[:, 1]
    rows[:, 2:5], loadings[:, 2:5], is_bad[:, 2:5] = 7 * units[2:5], 0, False
    model = learned(rows)
    assert sine(model.components_ / units, loadings) < 0.01
    assert model.outlier_mask_many(rows)[~is_bad].mean() < 0.005


@pytest.mark.parametrize("spell", [1, 300])
@pytest.mark.parametrize("level", [0, 3])
def test_an_idle_machine_does_not_outvote_its_work(spell, level):
    rows = np.full((len(X) // spell, 5 * spell, 40), float(level))
    rows[:, -spell:] = X.reshape(-1, spell, 40)
    rows = rows.reshape(-1, 40)
    model = learned(rows)
    assert sine(model.components_, AXES) < 0.01
    assert_allclose(model.explained_variance_, learned(X).explained_variance_, rtol=0.05)
    resumed = pickle.loads(pickle.dumps(learned(rows[: -5 * spell])))
    resumed.learn_many(rows[-5 * spell :])
    assert_array_equal(resumed.mean_, model.mean_)


@pytest.mark.parametrize(("factor", "offset"), [(1e-100, 0), (1e100, 0), (1, 1e9)])
def test_scale_and_offset_do_not_matter(factor, offset):
    assert sine(learned(X * factor + offset).components_, learned(X).components_) < 1e-3


@pytest.mark.parametrize("half_life", [250, None])
def test_columns_may_start_late_and_die(half_life):
    rows = X.copy()
    rows[:1500, :5] = rows[2000:, 5:10] = np.nan
    assert sine(learned(rows, half_life=half_life).components_, AXES) < 0.01


def test_a_burst_is_ignored_and_a_lasting_change_is_followed():
    later, later_axes, _ = low_rank(n=500, d=40, k=3, seed=5)
    model = learned(np.vstack([X, later[:200]]))
    assert sine(model.components_, AXES) < 0.01
    model.learn_many(later[200:])
    assert sine(model.components_, later_axes) < 0.02


def test_a_frozen_spell_leaves_the_noise_scale():
    model = learned(np.vstack([X, np.tile(X[-1], (5000, 1))]))
    assert model.outlier_mask_many(X[-1] + 0.05 * np.eye(40)).sum() == 0


def test_a_wide_model_keeps_its_signs_when_it_is_widened():
    rows = low_rank(n=100, d=5000, k=3)[0]
    model = learned(rows[:, :4500])
    before = model.components_
    model.widen(5000)
    assert_allclose(model.components_[:, :4500], before, atol=1e-9)


@given(
    seed=st.integers(0, 10**6),
    width=st.sampled_from([1, 3, 20]),
    k=st.sampled_from([1, 5]),
    half_life=st.sampled_from([None, 1, 250]),
)
def test_sparse_rows_and_wild_ranges_stay_finite_and_can_be_saved(seed, width, k, half_life):
    rng, model = np.random.default_rng(seed), sp.RobustTracker(k, half_life=half_life)
    for shape in rng.permutation([(1, 1), (60, 1), (1, width), (60, width)]):
        rows = rng.normal(size=(60, width)) * 10 ** rng.uniform(-148, 148, shape)
        model.learn_many(rows * (rng.random(rows.shape) < rng.choice([0.4, 1])))
        assert np.isfinite(model.transform_many(rows)).all()
        model = pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize(("k", "seed"), [(2, 0), (5, 37), (5, 52)])
def test_wild_cells_with_gaps_do_not_overflow_the_scatter(k, seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(300, 6)) * 10 ** rng.uniform(-147, 147, (300, 6))
    rows[rng.random(rows.shape) < 0.5] = np.nan
    assert np.isfinite(learned(rows, k).components_).all()


@pytest.mark.parametrize(("width", "k", "seed"), [(6, 2, 6), (8, 3, 33), (10, 3, 47), (20, 3, 4)])
def test_most_cells_may_be_missing(width, k, seed):
    rows, axes, _ = low_rank("missing", 0.7, n=5000, d=width, k=k, seed=seed)
    model = learned(rows, k)
    assert sine(model.components_, axes) < 0.02
    assert_allclose(model.explained_variance_, np.linspace(10, 5, k) ** 2, rtol=0.3)
    assert np.median(model.noise_scale_) < 0.2


def test_rows_without_noise_are_fitted_exactly():
    assert_allclose(learned(TRUTH, k=5).decompose_many(TRUTH[:50])[0], TRUTH[:50], atol=1e-4)


def test_a_poll_does_not_bring_back_a_subspace_that_has_drifted_away():
    rng, angles = np.random.default_rng(0), np.linspace(0, 3, 3000)[:, None]
    first, second, third = AXES
    turning = np.cos(angles) * first + np.sin(angles) * second
    rows = 5 * rng.normal(size=(3000, 1)) * turning + 5 * rng.normal(size=(3000, 1)) * third
    model = sp.RobustTracker(2, half_life=20)
    for end in range(100, 3001, 100):
        model.learn_many(rng.normal(rows[end - 100 : end], 0.05))
        assert sine(model.components_, np.array([turning[end - 1], third])) < 0.1
