import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import eigh
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import streampca as sp
from benchmarks.discriminants import fitted, labelled, peak_bytes, predict_then_learn
from benchmarks.measures import five_folds, sine

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
WINE = labelled("wine")


def blobs(n_rows, width, n_classes, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n_rows) % n_classes)
    X = rng.normal(size=(n_classes, width))[y] + rng.normal(size=(n_rows, width))
    return (X + rng.normal(size=(n_rows, 1))) * rng.uniform(0.1, 10, width) + 5, y


def covariances(X, y, weights):
    """Between classes, within them and in all."""
    means = np.array([np.average(X[y == c], axis=0, weights=weights[y == c]) for c in y])
    return [np.cov(Z.T, aweights=weights, ddof=0) for Z in (means, X - means, X)]


class TestEigenproblems:
    @given(
        n_rows=st.integers(12, 600),
        width=st.sampled_from([2, 7, 40]),
        n_classes=st.integers(2, 6),
        half_life=st.sampled_from([None, 100]),
    )
    def test_each_kind_solves_its_own(self, n_rows, width, n_classes, half_life):
        X, y = blobs(n_rows, width, n_classes, seed=n_rows)
        weights = 0.5 ** (np.arange(n_rows)[::-1] / (half_life or np.inf))
        between, within, total = covariances(X, y, weights)
        share = 0.1 * min(1, width * (weights @ weights) / weights.sum() ** 2)
        ridge, k = share * np.diag(total.diagonal()), min(n_classes - 1, width)
        for model, left, right in [
            (sp.LDA(half_life=half_life), between, within + ridge),
            (sp.DCA(half_life=half_life), between, total + ridge),
            (sp.DCA(half_life=half_life, kind="fisher"), total + ridge, within + ridge),
        ]:
            W, values = fitted(model, X, y).components_, eigh(left, right)[0][::-1][:k]
            assert_allclose(model.eigenvalues_, values, rtol=1e-7)
            assert_allclose(W @ right @ W.T, np.eye(k), atol=1e-7)
            assert_allclose(W @ left @ W.T, np.diag(values), atol=1e-7)
            assert_allclose(model.transform_many(X), (X - model.mean_) @ W.T, atol=1e-9)

    def test_the_two_kinds_of_eigenvalue_are_related(self):
        dim, fisher = (fitted(sp.DCA(3, kind=kind), *WINE) for kind in ("dim", "fisher"))
        assert_allclose(fisher.eigenvalues_, 1 / (1 - dim.eigenvalues_))

    @pytest.mark.parametrize("name", ["wine", "digits"])
    def test_a_tiny_ridge_gives_scikit_learns_answer(self, name):
        X, y = labelled(name)
        X = X[:, X.std(axis=0) > 0]
        ours = fitted(sp.LDA(ridge=1e-11), X, y)
        theirs = LinearDiscriminantAnalysis(solver="eigen").fit(X, y)
        assert sine(ours.components_, theirs.scalings_.T[: len(ours.components_)]) < 1e-6
        assert_array_equal(ours.predict_many(X), theirs.predict(X))
        assert_allclose(ours.predict_proba_many(X), theirs.predict_proba(X), atol=1e-6)
        assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_)
        assert_allclose(ours.priors_, theirs.priors_)

    def test_units_and_offsets_do_not_matter(self):
        X, y = WINE
        Z = (X + 1e4) * np.geomspace(1e-12, 1e12, 13)
        plain, scaled = fitted(sp.LDA(), X, y), fitted(sp.LDA(), Z, y)
        assert_allclose(scaled.predict_proba_many(Z), plain.predict_proba_many(X), atol=1e-8)
        assert_allclose(abs(scaled.transform_many(Z)), abs(plain.transform_many(X)), atol=1e-8)


class TestAccuracy:
    @pytest.mark.parametrize("model", [sp.LDA, sp.DCA])
    @pytest.mark.parametrize(
        ("name", "least"), [("wine", 0.97), ("digits", 0.96), ("ImageSegments", 0.96)]
    )
    def test_five_folds(self, model, name, least):
        assert five_folds(model, *labelled(name)) >= least

    @pytest.mark.parametrize(("name", "least"), [("ImageSegments", 0.88), ("digits", 0.91)])
    def test_predict_then_learn(self, name, least):
        assert predict_then_learn(sp.LDA(), *labelled(name)) >= least

    def test_yale(self, reference):
        reference("yale64.npz")
        X, y = labelled("Yale")
        assert five_folds(lambda: sp.DCA(14), X, y) >= 0.91
        assert peak_bytes(lambda: fitted(sp.DCA(), X, y)) < 50e6

    def test_a_long_wide_stream_stays_small_and_right(self):
        X, y = blobs(900, 2100, 5)
        model = fitted(sp.LDA(), X[:768], y[:768])
        assert len(pickle.dumps(model)) < 0.7 * 8 * 2100**2 / 2  # than a triangle
        assert_array_equal(model.predict_many(X[768:]), y[768:])

    @pytest.mark.parametrize("kind", [sp.LDA, sp.DCA])
    def test_a_small_difference_between_sensors_that_share_a_signal(self, kind):
        rng, y = np.random.default_rng(0), np.arange(4000) % 2
        X = rng.normal(size=(4000, 1)) + 0.02 * rng.normal(size=(4000, 2)) + np.outer(y, [0.15, 0])
        assert (fitted(kind(), X[:2000], y[:2000]).predict_many(X[2000:]) == y[2000:]).mean() > 0.99


class TestLabels:
    def test_any_hashable_label_in_any_order(self):
        X, y = WINE
        names = [("a", 1), "b", 3.5]
        model = sp.LDA(max_stale=0)
        for x, code in zip(X[::-1], y[::-1], strict=True):
            model.learn_one(x, names[code])
            assert len(model.transform_one(x)) == max(len(model.classes_) - 1, 1)
        batch = fitted(sp.LDA(), X, y)
        assert model.classes_.tolist() == names[::-1]
        assert [model.predict_one(x) for x in X] == [names[c] for c in batch.predict_many(X)]
        assert_allclose(model.predict_proba_one(X[70]), batch.predict_proba_one(X[70])[::-1])

    @pytest.mark.parametrize("half_life", [None, 80])
    @pytest.mark.parametrize("kind", [sp.LDA, sp.DCA, sp.RidgeDCA])
    def test_merging_parts_with_different_classes(self, kind, half_life):
        X, y = WINE[0], 2 - WINE[1]
        model = kind(2, half_life=half_life)
        for part in np.split(np.arange(len(X)), [40, 40, 100]):
            model.merge(fitted(kind(2, half_life=half_life), X[part], y[part]))
        whole = fitted(kind(2, half_life=half_life), X, y)
        assert_allclose(model.transform_many(X), whole.transform_many(X), atol=1e-8)

    def test_a_continuous_target_is_refused(self):
        with pytest.raises(ValueError, match="continuous"):
            sp.LDA().learn_many(np.zeros((5000, 2)), np.linspace(0, 1, 5000))


@pytest.mark.parametrize("ridge", [0.1, 0])
@pytest.mark.parametrize(
    ("X", "y"),
    [
        pytest.param([[1, 2], [3, 5]], [0, 0], id="one class"),
        pytest.param([[1, 2, 0], [3, 5, 1], [0, 9, 4]], [0, 1, 2], id="one sample a class"),
        pytest.param([[1, 2], [1, 2], [4, 0], [4, 0]], [0, 0, 1, 1], id="no spread"),
        pytest.param([[0, 0], [0, 0], [0, 0]], [0, 0, 0], id="all zero"),
        pytest.param([[7, 1, 1], [7, 2, 2], [7, 8, 8], [7, 9, 9]], [0, 0, 1, 1], id="repeats"),
    ],
)
def test_degenerate_data_gets_a_sensible_answer(X, y, ridge):
    model = fitted(sp.LDA(ridge=ridge), X, y)
    far = np.array([[1e150], [-1e12], [np.nan]]) * np.ones(len(X[0]))
    assert model.predict_many(X).tolist() == y
    assert np.isfinite(model.transform_many(far)).all()
    assert_allclose(model.predict_proba_many(far).sum(axis=1), 1)


def test_a_row_that_says_nothing_gets_the_priors():
    assert_allclose(
        fitted(sp.LDA(), np.zeros((4, 2)), [0, 1, 1, 1]).predict_proba_one([5, 5]), [0.25, 0.75]
    )
    model = fitted(sp.LDA(), *WINE)
    assert_allclose(model.predict_proba_one([None] * 13), model.priors_)


class TestMissing:
    @pytest.mark.parametrize("n_rows", [12, 400])  # fewer rows than features, and more
    def test_a_query_is_judged_on_the_features_that_it_has(self, n_rows):
        X, y = blobs(n_rows, 20, 3)
        queries, kept = blobs(9, 20, 3, seed=1)[0], np.arange(20) % 4 == 0
        holed = np.where(kept, queries, np.nan)
        model, narrow = (fitted(sp.LDA(ridge=0.1), rows, y) for rows in (X, X[:, kept]))
        assert_allclose(
            model.predict_proba_many(holed), narrow.predict_proba_many(queries[:, kept])
        )
        assert model.predict_one(holed[0]) == narrow.predict_one(queries[0, kept])

    def test_learning_with_holes_beats_filling_in_the_mean(self):
        X, y = labelled("digits")
        holed = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
        filled = np.where(np.isnan(holed), X.mean(axis=0), X)
        assert five_folds(sp.LDA, holed, y) > five_folds(sp.LDA, filled, y) + 0.02

    def test_a_late_feature_counts_in_full(self):
        X, y = blobs(6000, 4, 3)
        X[:, 3] += X[:, 3].std() * (y == 1) * 2
        model = fitted(sp.LDA(), X[:5000, :3], y[:5000])
        model.widen(4)
        fitted(model, X[5000:], y[5000:])
        assert_allclose(model.eigenvalues_, fitted(sp.LDA(), X, y).eigenvalues_, rtol=0.1)


@pytest.mark.parametrize("kind", [sp.LDA, sp.DCA])
def test_steady_outputs_are_a_rotation_that_moves_little(kind):
    rng = np.random.default_rng(0)
    y = np.arange(3000) % 4
    X = 4 * np.eye(4)[y] + rng.normal(size=(3000, 4))  # tied eigenvalues: the axes wander
    steady, plain = kind(steady=True), kind()
    outputs = np.array(
        [
            [fitted(model, X[part], y[part]).transform_many(X[:50]) for model in (steady, plain)]
            for part in np.split(np.arange(3000), 10)
        ]
    )
    steady_step, plain_step = abs(np.diff(outputs, axis=0)).max(axis=(0, 2, 3))
    assert steady_step < plain_step / 5
    assert_allclose(*(last @ last.T for last in outputs[-1]), atol=1e-9)
    assert_array_equal(steady.components_, plain.components_)
