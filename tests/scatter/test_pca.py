import copy
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition

import streampca as sp
from benchmarks.measures import gaps, photograph_windows, sine, spiked
from benchmarks.real_sizes import embeddings


def fitted(X, n_components=None, **options):
    model = sp.PCA(n_components, **options)
    model.learn_many(X)
    return model


def correlated(n_rows, width, seed=0):
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(width, width)))[0]
    return rng.normal(size=(n_rows, width)) * np.geomspace(10, 0.1, width) @ rotation + 3


def assert_is_pca_of(model, covariance, tolerance=1e-9):
    k = model.n_components_
    variances, vectors = np.linalg.eigh(covariance)
    variances, axes = variances[::-1][:k], vectors.T[::-1][:k]
    assert_allclose(model.explained_variance_, variances, rtol=tolerance)
    assert_allclose(model.explained_variance_ratio_, variances / covariance.trace(), rtol=tolerance)
    signs = np.sign((model.components_ * axes).sum(axis=1))[:, None]
    assert_allclose(model.components_ * signs, axes, rtol=0, atol=tolerance)


class TestExact:
    @pytest.mark.parametrize(
        ("n_rows", "width", "k"), [(3000, 20, 20), (40, 64, 8), (900, 512, 10)]
    )
    def test_equals_scikit_learn(self, n_rows, width, k):
        X = correlated(n_rows, width)
        ours, theirs = fitted(X, k), decomposition.PCA(k, svd_solver="full").fit(X)
        assert_allclose(ours.components_, theirs.components_, atol=1e-9)
        assert_allclose(ours.explained_variance_, theirs.explained_variance_, rtol=1e-9)
        assert_allclose(ours.transform_many(X), theirs.transform(X), atol=1e-8)
        assert_allclose(ours.var_, X.var(axis=0), rtol=1e-12)
        assert_allclose(ours.total_variance_, X.var(axis=0, ddof=1).sum(), rtol=1e-12)

    def test_an_offset_costs_only_the_digits_that_the_input_lost(self):
        X = correlated(3000, 10) + 1e9
        assert_is_pca_of(fitted(X), np.cov(X - 1e9, rowvar=False))

    @given(
        n_rows=st.integers(20, 1500),
        half_life=st.sampled_from([None, 20, 400]),
        center=st.booleans(),
        standardize=st.booleans(),
        method=st.sampled_from(["exact", "sketch"]),
    )
    def test_equals_weighted_batch_pca(self, n_rows, half_life, center, standardize, method):
        X = correlated(n_rows, 6, seed=n_rows) @ correlated(6, 30)  # a sketch loses none of rank 6
        weights = 0.5 ** (np.arange(n_rows)[::-1] / (half_life or np.inf))
        scale = np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal()) ** standardize
        Z = X / scale
        covariance = np.cov(Z.T, aweights=weights) if center else Z.T * weights @ Z / weights.sum()
        model = fitted(
            X, 3, half_life=half_life, center=center, standardize=standardize, method=method
        )
        assert_is_pca_of(model, covariance)
        assert_allclose(model.scale_, scale)
        assert_allclose(model.mean_, center * np.average(X, axis=0, weights=weights))

    def test_columns_in_very_different_units_keep_their_small_variances(self):
        X = correlated(2000, 8) * np.geomspace(1e-3, 1e2, 8)
        exact = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2 / 1999
        assert_allclose(fitted(X).explained_variance_, exact, rtol=1e-9)

    @pytest.mark.parametrize("method", ["exact", "sketch"])
    def test_splitting_and_reading_change_no_bit(self, method):
        X = correlated(1500, 30)
        X[700:][np.random.default_rng(0).random((800, 30)) < 0.05] = np.nan
        X[::97] = np.nan
        model = sp.PCA(3, method=method, half_life=300)
        for part in np.split(X, [1, 2, 300, 301, 777, 1290]):
            model.learn_many(part)
            model.refresh()
        whole = fitted(X, 3, method=method, half_life=300)
        assert_array_equal(abs(model.components_), abs(whole.components_))

    @pytest.mark.parametrize("whiten", [True, "zca"])
    def test_whitening_gives_unit_or_zero_variance(self, whiten):
        X = np.c_[correlated(500, 4), np.full(500, 7.0)]
        outputs = fitted(X, whiten=whiten).transform_many(X)
        assert_allclose(np.cov(outputs.T), np.diag([1, 1, 1, 1, 0]), atol=1e-9)


class TestWidth:
    @pytest.mark.parametrize("share", [0.3, 0.95, 0.9999])
    def test_a_share_takes_as_many_components_as_scikit_learn(self, share):
        X = correlated(400, 25)
        assert fitted(X, share).n_components_ == decomposition.PCA(share).fit(X).n_components_

    def test_a_share_has_one_output_at_first_and_all_has_every_one(self):
        assert fitted([[1, 2, 3]], 0.9).transform_one([0, 0, 0]).tolist() == [0]
        assert fitted([[1, 2, 3]]).transform_one([0, 0, 0]).tolist() == [0, 0, 0]

    def test_a_share_of_very_wide_rows(self):
        X = spiked(60, 20_000, [30, 20, 10], noise=0.1)[0]
        assert fitted(X, 0.99).n_components_ == decomposition.PCA(0.99).fit(X).n_components_

    @pytest.mark.parametrize("name", ["camera", "astronaut", "grass", "brick"])
    def test_auto_denoises_nearly_as_well_as_the_best_number(self, name):
        clean = photograph_windows(name)
        X = clean + np.random.default_rng(0).normal(0, 25, clean.shape)
        model, whole = fitted(X, "auto"), fitted(X)
        scores, truth = whole.transform_many(X), whole.transform_many(clean)
        gains = np.cumsum((truth**2 - (scores - truth) ** 2).sum(axis=0))
        error = np.square(model.inverse_transform_many(model.transform_many(X)) - clean).sum()
        assert 10 * np.log10(error / (np.square(truth).sum() - gains.max())) < 0.5

    @pytest.mark.parametrize("method", ["exact", "sketch"])
    @pytest.mark.parametrize("noise", [0, 0.3])
    @pytest.mark.parametrize("shape", [(2000, 5), (500, 40), (60, 60), (40, 700), (600, 700)])
    def test_auto_finds_the_rank(self, shape, noise, method):
        X = np.c_[spiked(*shape, [9, 9, 6], noise)[0], np.ones((shape[0], 20))]
        assert fitted(X, "auto", method=method).n_components_ == 3

    @pytest.mark.parametrize("bad", [0, -1, 1.0, 2.5, "all", True])
    def test_other_values_are_refused(self, bad):
        with pytest.raises((TypeError, ValueError), match="n_components"):
            sp.PCA(bad)


class TestWide:
    @pytest.mark.parametrize("name", ["camera", "astronaut"])
    def test_gap_on_photographs(self, name):
        X = photograph_windows(name, 32, stride=8)
        assert gaps(fitted(X, 16, method="sketch").components_, X).max() <= 0.03

    @pytest.mark.parametrize("standardize", [False, True])
    def test_exact_while_rows_are_few(self, standardize):
        X = correlated(20, 600)
        covariance = np.cov((X / X.std(axis=0) ** standardize).T)
        assert_is_pca_of(fitted(X, 5, standardize=standardize), covariance)

    def test_a_hundred_thousand_features(self):
        X, axes = spiked(150, 100_000, [300, 200, 100], noise=0.01)
        fitted(X[:99, :999], 3).refresh()
        tracemalloc.start()
        model = fitted(X, 3)
        model.refresh()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 100e6
        assert sine(model.components_, axes) < 0.005
        assert model.explained_variance_ratio_.sum() <= 1

    def test_a_matrix_that_would_not_fit_is_refused(self):
        with pytest.raises(sp.TooLargeError, match="sketch"):
            fitted(np.zeros((1, 100_000)), 3, method="exact")

    def test_widening_past_the_exact_width_keeps_what_was_learned(self):
        X = spiked(900, 2100, [30, 20], noise=0.01)[0]
        X[:600, 200:] = 0
        model = fitted(X[:600, :200], 2)
        model.widen(2100, past="zero")
        model.learn_many(X[600:])
        batch = decomposition.PCA(2, random_state=0).fit(X)
        assert sine(model.components_, batch.components_) < 1e-4
        assert_allclose(model.explained_variance_, batch.explained_variance_, rtol=1e-4)

    def test_noise_is_exact_up_to_the_limit(self):
        X = np.random.default_rng(0).random((300, 2048))
        exact = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[:5] ** 2 / 299
        assert_allclose(fitted(X, 5).explained_variance_, exact, rtol=1e-9)

    @pytest.mark.parametrize("n_parts", [1, 5])
    @pytest.mark.parametrize("standardize", [False, True])
    def test_a_sketch_reports_the_variances_of_its_outputs(self, n_parts, standardize):
        X = np.random.default_rng(0).random((1500, 500)) * np.linspace(0.5, 2, 500)
        model = sp.PCA(5, method="sketch", standardize=standardize)
        for part in np.split(X, n_parts):
            model.merge(fitted(part, 5, method="sketch", standardize=standardize))
        assert_allclose(model.explained_variance_, model.transform_many(X).var(axis=0), rtol=0.05)


class TestFloat32:
    @pytest.mark.parametrize("method", ["exact", "sketch"])
    def test_embeddings_keep_their_variances(self, method):
        X = embeddings(6000, 260) + np.float32(100)
        model, batch = fitted(X, 10, method=method, dtype="float32"), fitted(X, 10)
        tolerance = 1e-5 if method == "exact" else 0.02
        assert_allclose(model.explained_variance_, batch.explained_variance_, rtol=tolerance)
        assert model.transform_many(X).var(axis=0).sum() > 0.998 * batch.explained_variance_.sum()
        resumed = copy.deepcopy(model)
        for each in model, resumed:
            each.learn_many(X[:900])
        assert_array_equal(resumed.components_, model.components_)

    @pytest.mark.parametrize("spreads", [[1e4, 1], [5, 2]])
    def test_what_it_could_not_resolve_is_summed_in_float64(self, spreads):
        X = spiked(900, 200, spreads, noise=0)[0].astype("float32")
        ours = fitted(X, 3, dtype="float32").explained_variance_
        assert_allclose(ours, fitted(X, 3).explained_variance_, rtol=1e-6)


class TestFollowing:
    """A read that is merely stale starts from the last solution."""

    @pytest.mark.parametrize(
        "options", [{}, {"whiten": True, "steady": True}, {"standardize": True}, {"window": 400}]
    )
    def test_it_is_nearer_than_a_stale_solution_and_refresh_is_exact(self, options):
        X = np.r_[correlated(700, 30), 2 * correlated(500, 30, seed=1)]
        model, twin = sp.PCA(4, **options), sp.PCA(4, **options, max_stale=0)
        n_checked = 0
        for t, x in enumerate(X):
            model.learn_one(x), twin.learn_one(x), model.transform_one(x)
            if t > 300 and t % 7 == 0 and np.allclose(model.mean_, twin.mean_, rtol=1e-12):
                n_checked += 1
                assert_allclose(model.explained_variance_, twin.explained_variance_, rtol=2e-3)
                assert_allclose(model.total_variance_, twin.total_variance_)
                assert_allclose(model.components_ @ model.components_.T, np.eye(4), atol=1e-12)
        assert n_checked > 5
        model.refresh()
        assert_allclose(abs(model.components_), abs(twin.components_), atol=1e-12)

    def test_a_new_direction_that_is_orthogonal_to_all_is_found(self):
        X = np.random.default_rng(0).normal(size=(1500, 40)) * np.linspace(2, 1, 40)
        X[:1000, -1], X[1000:, :-1] = 0, X[:1000, :-1].mean(axis=0)
        X[1000:, -1] *= 6
        model = sp.PCA(2)
        for x in X:
            model.learn_one(x), model.transform_one(x)
        assert abs(model.components_[0, -1]) > 0.999


class TestMerge:
    @given(
        cuts=st.lists(st.integers(0, 900), max_size=4),
        half_life=st.sampled_from([None, 100]),
        standardize=st.booleans(),
    )
    def test_equals_one_pass(self, cuts, half_life, standardize):
        X, options = correlated(900, 7) + 1e6, {"half_life": half_life, "standardize": standardize}
        model = sp.PCA(4, **options)
        for part in np.split(X, sorted(cuts)):
            assert model.merge(fitted(part, 4, **options)) is model
        whole = fitted(X, 4, **options)
        assert model.n_samples_seen_ == 900
        assert_allclose(model.transform_many(X), whole.transform_many(X), atol=1e-8)

    def test_wide_rows_keep_their_gap(self):
        X = photograph_windows("camera", 32, stride=8)
        first, *others = (fitted(part, 16, method="sketch") for part in np.array_split(X, 4))
        for other in others:
            first.merge(other)
        assert gaps(first.components_, X).max() <= 0.03

    def test_the_parts_stay_independent(self):
        X = correlated(700, 5)
        part = fitted(X[:400], 2)
        twin, merged = copy.deepcopy(part), sp.PCA(2).merge(part)
        merged.learn_many(X[400:])
        assert_array_equal(part.components_, twin.components_)

    @pytest.mark.parametrize(
        ("other", "message"),
        [
            (lambda: fitted(np.eye(4), 2), "features"),
            (lambda: fitted(np.eye(3), 2, half_life=9), "half_life"),
            (lambda: fitted(np.eye(3), 2, standardize=True), "standardize"),
            (lambda: sp.LDA(), "LDA"),
        ],
    )
    def test_incompatible_models_are_refused(self, other, message):
        model = fitted(np.eye(3), 2)
        with pytest.raises((TypeError, ValueError), match=message):
            model.merge(other())
        assert model.n_samples_seen_ == 3
