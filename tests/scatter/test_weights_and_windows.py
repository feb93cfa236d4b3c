import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import streampca as sp
from benchmarks.measures import spiked

pytestmark = pytest.mark.filterwarnings("ignore:Heywood")
models = st.sampled_from([sp.PCA, sp.LDA, sp.DCA, sp.RidgeDCA, sp.FactorAnalysis])


def labelled(n_rows, width, seed=0):
    X = spiked(n_rows, width, [6, 4, 3], noise=1, seed=seed)[0]
    y = np.random.default_rng(seed).integers(3, size=n_rows)
    X[:, :3] += 2 * np.eye(3)[y]
    return X, y


def fitted(model, X, y=None, **weights):
    model.learn_many(X, y, **weights)
    return model


def assert_alike(ours, theirs, X, tolerance=1e-8):
    """By the outputs' inner products, which signs and order do not change."""
    ours, theirs = ours.transform_many(X[-20:]), theirs.transform_many(X[-20:])
    assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=tolerance * np.square(theirs).max())


class TestWeights:
    @given(
        kind=models,
        width=st.sampled_from([9, 130]),
        half_life=st.sampled_from([None, 90]),
        seed=st.integers(0, 99),
    )
    def test_whole_weights_equal_repeated_rows(self, kind, width, half_life, seed):
        X, y = labelled(300, width, seed)
        weights = np.random.default_rng(seed).integers(seed % 2, 4, size=300)
        model = fitted(kind(2, half_life=half_life), X[:150], y[:150], weights=weights[:150, None])
        other = kind(2, half_life=half_life)
        for t in range(150, 300):
            other.learn_one(X[t], y[t], weights=weights[t])
        repeated = fitted(kind(2, half_life=half_life), X.repeat(weights, 0), y.repeat(weights))
        assert_alike(model.merge(other), repeated, X)
        assert_allclose(model.explained_variance_ratio_, repeated.explained_variance_ratio_)
        assert model.n_samples_seen_ == 300

    @pytest.mark.parametrize("unit", [1e-200, 1e-3, 1])
    def test_weights_below_one_give_numpys_weighted_covariance(self, unit):
        X, weights = labelled(200, 5)[0], np.random.default_rng(0).random(200)
        expected = np.linalg.eigvalsh(np.cov(X.T, aweights=weights))[::-1]
        assert_allclose(fitted(sp.PCA(), X, weights=unit * weights).explained_variance_, expected)

    @pytest.mark.parametrize("unit", [1e-12, 1e12])
    def test_their_unit_does_not_matter_to_a_late_sensor(self, unit):
        X = labelled(1500, 8)[0]
        gappy = np.where((np.arange(1500)[:, None] < 900) & (np.arange(8) < 2), np.nan, X)
        model = fitted(sp.PCA(3), gappy, weights=np.full(1500, unit))
        assert_alike(model, fitted(sp.PCA(3), X), X, 0.05)

    def test_a_row_without_weight_brings_no_class(self):
        X, y = labelled(50, 4)
        assert fitted(sp.LDA(), X, y, weights=y != 1).classes_.tolist() == [0, 2]
        assert not fitted(sp.LDA(), X, y, weights=0 * y).transform_many(X).any()

    @pytest.mark.parametrize("bad", [-1, np.nan, np.inf, None, "1", 1j, [1, 2]])
    def test_bad_weights_change_nothing(self, bad):
        X, y = labelled(3, 4)
        model = fitted(sp.LDA(), X, y)
        with pytest.raises((TypeError, ValueError), match="weights"):
            model.learn_many(X, [7, 8, 9], weights=[1, 1, bad])
        with pytest.raises((TypeError, ValueError), match="weights"):
            model.learn_one(X[0], 7, weights=[bad])
        assert model.n_samples_seen_ == 3 and 7 not in model.classes_


class TestWindow:
    @given(
        kind=models,
        length=st.sampled_from([40, 256, 300, 1100]),
        half_life=st.sampled_from([None, 200]),
        cuts=st.lists(st.integers(1400, 4000), min_size=1, max_size=4, unique=True),
    )
    def test_it_is_the_batch_answer_on_the_latest_rows(self, kind, length, half_life, cuts):
        X, y = labelled(4000, 9, seed=length)
        weights = np.random.default_rng(0).integers(3, size=4000)
        X[290], X[280, 1], X[500::97] = 1e12, np.nan, np.nan
        model = kind(2, window=length, half_life=half_life)
        for start, end in zip([0, *sorted(cuts)], sorted(cuts), strict=False):
            model.learn_many(X[start:end], y[start:end], weights=weights[start:end])
            last = slice(end - length, end)
            batch = fitted(kind(2, half_life=half_life), X[last], y[last], weights=weights[last])
            assert_alike(model, batch, X[:20])

    def test_missing_cells_new_features_and_merging(self):
        X, y = labelled(900, 6)
        X[:600, 5] = X[700::9, 0] = np.nan
        model = fitted(sp.LDA(window=500), X[:600, :5], y[:600])
        model.widen(6)
        model.merge(fitted(sp.LDA(window=500), X[600:], y[600:]))
        assert_alike(model, fitted(sp.LDA(), X[400:], y[400:]), X)

    def test_a_class_that_has_left_is_never_predicted(self):
        X, y = labelled(400, 4)
        model = fitted(fitted(sp.LDA(window=100), X + 1, 0 * y + 7), X, y)
        assert_array_equal(
            model.predict_many(X + 1), fitted(sp.LDA(), X[-100:], y[-100:]).predict_many(X + 1)
        )

    def test_wide_rows_need_no_matrix(self):
        X = labelled(60, 30_000)[0]
        assert_alike(fitted(sp.PCA(2, window=15), X), fitted(sp.PCA(2), X[-15:]), X)
