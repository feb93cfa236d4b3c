"""One window at a time, against the known truth and against ordinary PCA."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA

from benchmarks.measures import sine
from benchmarks.robust import CASES, fitted, leading_axes, low_rank, occluded_video


def sines(kind, share, n_seeds=7, outliers="both", **shape):
    problems = (low_rank(kind, share, seed=seed, **shape) for seed in range(n_seeds))
    return [sine(fitted(X, len(A), outliers=outliers).components_, A) for X, A, _ in problems]


@pytest.mark.parametrize(
    ("kind", "share"),
    [*CASES, ("another plane", 0.4), ("a quieter plane", 0.4)],
)
def test_the_subspace_is_found(kind, share):
    assert max(sines(kind, share)) <= 0.007


def test_one_sided_cells_near_the_limit():
    found = sines("one-sided cells", 0.3)
    assert np.median(found) <= 0.007 and max(found) < 0.01


@pytest.mark.parametrize("kind", ["cells", "rows", "another plane"])
@pytest.mark.parametrize(
    ("n", "d", "k"), [(50, 100, 5), (30, 1000, 2), (500, 10, 3), (3000, 30, 4)]
)
def test_other_shapes_come_near_pca_of_unspoilt_rows(kind, n, d, k):
    clean = [low_rank(n=n, d=d, k=k, seed=seed) for seed in range(3)]
    best = np.median([sine(leading_axes(X, k), axes) for X, axes, _ in clean])
    assert np.median(sines(kind, 0.15, 3, n=n, d=d, k=k)) < 1.5 * best


@pytest.mark.parametrize("noise", [0.05, 1.0])
def test_clean_data_costs_little(noise):
    for seed in range(5):
        X, axes, _ = low_rank(noise=noise, seed=seed)
        model, batch = fitted(X, 5), PCA(5, svd_solver="full").fit(X)
        assert sine(model.components_, axes) < 1.1 * sine(batch.components_, axes)
        assert_allclose(model.explained_variance_, batch.explained_variance_, rtol=0.02)
        assert_allclose(model.explained_variance_ratio_, batch.explained_variance_ratio_, 0.02)
        assert_allclose(model.mean_, batch.mean_, atol=0.1 * noise)


def test_each_mode_discounts_what_it_names():
    assert max(sines("cells", 0.1, 3, "cells")) < 0.007
    assert max(sines("another plane", 0.2, 3, "rows")) < 0.007
    assert min(sines("cells", 0.1, 3, "rows")) > 0.05
    assert min(sines("another plane", 0.2, 3, "none")) > 0.5
    assert max(sines("missing", 0.2, 3, "none")) < 0.007


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("center", [True, False])
def test_discounting_nothing_is_pca(center, standardize):
    X = load_wine().data
    model = fitted(X, 3, outliers="none", center=center, standardize=standardize)
    rows = X - X.mean(axis=0) * center
    rows /= np.sqrt(np.mean(rows**2, axis=0)) if standardize else 1
    _, lengths, axes = np.linalg.svd(rows, full_matrices=False)
    assert_allclose(np.abs(model.components_), np.abs(axes[:3]), atol=1e-4)
    assert_allclose(model.explained_variance_, lengths[:3] ** 2 / (len(X) - center), rtol=1e-4)
    assert_allclose(model.explained_variance_ratio_, lengths[:3] ** 2 / (lengths @ lengths), 1e-4)
    assert_allclose(model.transform_many(X), rows @ model.components_.T, atol=1e-4)


@pytest.mark.parametrize("k", [1, 2, 5, 12])
@pytest.mark.parametrize("cell", [(0, 0), (2, 3), (4, 9)])
def test_a_single_two_among_ones(k, cell):
    X = np.ones((5, 10))
    X[cell] = 2
    model = fitted(X, k)
    background, outliers = model.decompose_many(X)
    assert_array_equal(background, np.ones((5, 10)))
    assert_array_equal(outliers, X - 1)
    assert_array_equal(model.outlier_mask_many(X), X == 2)


@pytest.mark.parametrize("kind", ["cells", "rows", "missing"])
def test_data_without_noise_is_recovered_exactly(kind):
    X, axes, _ = low_rank(kind, 0.2, noise=0)
    assert sine(fitted(X, 5).components_, axes) < 1e-8


@pytest.mark.parametrize(("factor", "offset"), [(1e-100, 0), (3e-7, 0), (1e100, 0), (1, 1e6)])
def test_scale_and_offset_do_not_matter(factor, offset):
    X = low_rank("cells", 0.1)[0]
    model, moved = fitted(X, 5), fitted(X * factor + offset, 5)
    assert_allclose(moved.components_, model.components_, atol=1e-8)
    outputs = moved.transform_many(X * factor + offset) / factor
    assert_allclose(outputs, model.transform_many(X), atol=1e-6)


def test_standardizing_removes_each_features_unit():
    X, units = low_rank("cells", 0.1)[0], np.geomspace(1e-6, 1e6, 100)
    model, moved = (fitted(rows, 5, standardize=True) for rows in (X, X * units))
    assert_allclose(moved.decompose_many(X * units)[0] / units, model.decompose_many(X)[0], 0, 1e-6)


def test_new_rows_are_split_into_truth_and_outliers():
    X, _, truth = low_rank("cells", 0.2, n=700)
    model, rows, truth = fitted(X[:500], 5), X[500:], truth[500:]
    rows[0, 0], rows[1, :30] = 1e12, np.nan
    inside, outside = model.decompose_many(rows)
    assert np.abs(inside - truth).max() < 0.1
    assert_allclose(inside + outside, np.where(np.isnan(rows), inside, rows), atol=1e-12)
    assert_allclose(model.inverse_transform_many(model.transform_many(rows)), inside)
    assert_allclose(model.decompose_one(rows[1]), (inside[1], outside[1]))

    mask, errors = model.outlier_mask_many(rows), np.abs(rows - truth)
    assert mask[errors > 0.5].all() and not mask[errors < 0.1].any() and not mask[1, :30].any()
    assert_array_equal(model.outlier_mask_one(rows[0]), mask[0])


def test_each_feature_has_its_own_scale():
    X, _, truth = low_rank(noise=1)
    noise = np.repeat([0.1, 0.5], 50)
    X = truth + (X - truth) * noise
    X[0, [3, 77]] = truth[0, [3, 77]] + 1
    model = fitted(X, 5)
    assert_allclose(model.noise_scale_, noise, atol=0.13)
    assert model.outlier_mask_one(X[0])[[3, 77]].tolist() == [True, False]


def test_row_weights_name_the_bad_rows():
    X, _, truth = low_rank("rows", 0.2)
    X[7] = np.nan
    is_good = np.abs(X - truth).max(axis=1) < 1
    assert_array_equal(fitted(X, 5).row_weights_ > 0.5, is_good)


def test_a_far_row_inside_the_subspace_leaves_the_variances_alone():
    X, axes, _ = low_rank()
    expected = fitted(X, 5).explained_variance_
    X[0] += 1e4 * axes[0]
    assert_allclose(fitted(X, 5).explained_variance_, expected, rtol=0.05)


def test_spare_components_do_not_take_in_outliers():
    X, _, truth = low_rank("cells", 0.1)
    assert np.sqrt(np.mean((fitted(X, 8).decompose_many(X)[0] - truth) ** 2)) < 0.025


@pytest.mark.parametrize("shares", [[1] * 6, [10, 3, 3, 2, 1, 1]])
@pytest.mark.parametrize("seed", range(3))
def test_clusters_that_fit_are_not_outliers(shares, seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(6, 500, p=np.divide(shares, sum(shares)))
    X = 3 * rng.normal(size=(6, 50))[labels] + 0.1 * rng.normal(size=(500, 50))
    assert sine(fitted(X, 5).components_, leading_axes(X, 5)) < 0.01


@pytest.mark.parametrize("k", [1, 3, 13, 20])
def test_a_feature_that_is_a_component_is_not_an_outlier(k):
    X = load_wine().data  # proline's variance is 500 times the next feature's
    best = X - PCA(min(k, 13)).fit(X).inverse_transform(PCA(min(k, 13)).fit_transform(X))
    assert np.linalg.norm(fitted(X, k).decompose_many(X)[1]) < 1.1 * np.linalg.norm(best) + 1e-4


def test_constant_features_do_not_hide_bad_rows():
    X, axes, _ = low_rank("another plane", 0.2)
    components = fitted(np.hstack([X, np.full((500, 150), 7.0)]), 5).components_
    assert sine(components[:, :100], axes) < 0.007


@pytest.mark.parametrize(("n", "d"), [(20_000, 20), (20, 20_000)])
def test_tall_and_wide_windows_take_a_few_copies_of_themselves(n, d):
    X, axes, _ = low_rank("cells", 0.05, n=n, d=d, k=2, noise=0.001)
    fitted(X[:20, :20], 2)  # compile first
    tracemalloc.start()
    model = fitted(X, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * X.nbytes
    assert sine(model.components_, axes) < 0.02


@pytest.mark.parametrize(
    "spreads", [[3e7, 1, 0.1], [3e7, 2e7, 1e7, 0.1, 0.01], [1e12, 1, 1e-3], [1, 1e-10, 1e-11]]
)
@pytest.mark.parametrize("outliers", ["both", "none"])
def test_no_variance_is_lost_for_its_units(spreads, outliers):
    X = np.random.default_rng(0).normal(size=(500, len(spreads))) * spreads
    model = fitted(X, len(spreads), outliers=outliers, whiten=True)
    assert_allclose(model.explained_variance_, X.var(axis=0), rtol=0.03)
    assert_allclose(model.transform_many(X).std(axis=0), 1, rtol=0.02)


@pytest.mark.parametrize("outliers", ["both", "rows", "none"])
def test_related_columns_are_whitened_whatever_their_units(outliers):
    rng, units = np.random.default_rng(0), [1, 1e18, 1e9, 2, 1e12, 1e3]
    X = rng.normal(size=(200, 6)) @ (np.eye(6) + 0.3 * rng.normal(size=(6, 6))) * units
    outputs = fitted(X, 6, outliers=outliers, whiten=True).transform_many(X)
    assert_allclose(np.cov(outputs.T), np.eye(6), atol=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_rounding_error_in_unlike_units_is_no_component(seed):
    X = low_rank(n=200, d=6, k=2, noise=0, seed=seed)[0] * [5e3, 1e3, 500, 3e9, 400, 5e9]
    assert np.count_nonzero(fitted(X, 4).explained_variance_) == 2


@pytest.mark.parametrize("share_idle", [0.3, 0.5, 0.9])
@pytest.mark.parametrize("share_bad", [0, 0.01])
def test_a_machine_that_is_often_idle_has_its_subspace(share_idle, share_bad):
    rng = np.random.default_rng(0)
    X, axes, truth = low_rank(d=20, k=3)
    X = 7 + (X - truth.mean(axis=0)) * (rng.random((500, 1)) > share_idle)
    spoilt = X + (is_bad := rng.random(X.shape) < share_bad) * rng.choice([-20, 20], X.shape)
    model, batch = fitted(spoilt, 3), PCA(3).fit(X)
    assert sine(model.components_, axes) < 0.015
    assert_allclose(model.explained_variance_ratio_, batch.explained_variance_ratio_, rtol=0.05)
    assert (model.outlier_mask_many(spoilt) == is_bad).mean() > 0.995


@pytest.mark.parametrize("center", [True, False])
def test_sparse_topics_are_found_and_their_rows_rebuilt(center):
    rng = np.random.default_rng(0)
    topics = (np.arange(30) % 3 == np.arange(3)[:, None]) * rng.uniform(0.5, 1.5, 30)
    X = rng.exponential(size=(400, 3)) * (rng.random((400, 3)) < 0.25) @ topics
    assert_allclose(fitted(X, 3, center=center).decompose_many(X)[0], X, atol=1e-6)
    counts = rng.poisson(2 * X)
    best = sine(leading_axes(counts, 3), leading_axes(X, 3))
    assert sine(fitted(counts, 3, center=center).components_, leading_axes(X, 3)) < 1.3 * best


@pytest.mark.parametrize("law", ["standard_normal", "standard_cauchy", "random"])
def test_spikes_on_a_constant_background_are_all_outliers(law):
    rng = np.random.default_rng(0)
    X = 1 + (rng.random((300, 30)) < 0.05) * getattr(rng, law)((300, 30))
    assert_array_equal(fitted(X, 2).outlier_mask_many(X), X != 1)


def test_the_background_of_an_occluded_video():
    frames, background = occluded_video(shape=(60, 80))
    found = fitted(frames, 20).decompose_many(frames[::8])[0]
    assert np.sqrt(np.mean((found - background[::8]) ** 2)) <= 0.8


def test_people_are_lifted_from_a_real_video(reference):
    frames = np.load(reference("vtest_120x160.npz"))["frames"][::4].reshape(128, -1)
    empty = np.median(frames, axis=0)
    is_person = np.abs(frames - empty) > 40
    is_found = np.abs(fitted(frames, 2).decompose_many(frames)[1]) > 20
    assert is_found[is_person].mean() > 0.9
    assert is_found[np.abs(frames - empty) < 10].mean() < 0.005


@pytest.mark.parametrize("start", [0, 190, 350])
def test_the_mask_of_new_frames_holds_the_people_and_little_else(reference, start):
    frames = np.load(reference("vtest_120x160.npz"))["frames"][:, ::2, 1::2].reshape(512, -1)
    new = frames[start + 100 : start + 110]
    mask = fitted(frames[start : start + 100], 3).outlier_mask_many(new)
    assert mask.mean(axis=1).max() <= 0.06
    assert mask[np.abs(new - np.median(frames, axis=0)) > 25].mean() > 0.8


def test_only_a_gradual_departure_raises_the_noise_scale():
    X = low_rank(n=200, d=400, k=2)[0]
    offset, bump = 0.05 * np.random.default_rng(1).normal(size=400), np.zeros((200, 1))
    bump[100:140, 0] = np.hanning(40)

    def noise(departure):
        return np.median(fitted(X + departure * offset, 2).noise_scale_) / 0.05

    assert noise(5 * bump) > 5  # drift
    assert noise(5 * (bump > 0)) == pytest.approx(1, rel=0.1)  # a burst of bad rows
    assert noise(15 * bump) == pytest.approx(1, rel=0.1)  # a fault
