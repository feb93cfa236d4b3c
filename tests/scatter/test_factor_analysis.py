import json
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import decomposition
from sklearn.datasets import load_wine
from statsmodels.multivariate.factor import Factor
from statsmodels.multivariate.factor_rotation import rotate_factors

import streampca as sp
from streampca.scatter.factors import extraction
from tests.scatter.test_rotation import assert_same_columns

METHODS = ["ml", "principal-axis", "principal"]
WINE = load_wine().data
PATTERN = np.kron(np.eye(3), [[0.8], [0.7], [0.6], [0.5]])


def sample(n, pattern=PATTERN, correlation=0.0, seed=0):
    """Rows of unit variance, and their factors."""
    rng = np.random.default_rng(seed)
    d, k = pattern.shape
    phi = correlation + (1 - correlation) * np.eye(k)
    factors = rng.normal(size=(n, k)) @ np.linalg.cholesky(phi).T
    noise = np.sqrt(1 - np.diag(pattern @ phi @ pattern.T)) * rng.normal(size=(n, d))
    return factors @ pattern.T + noise, factors


def fitted(X, k=3, **options):
    model = sp.FactorAnalysis(k, **options)
    model.learn_many(X)
    return model


@pytest.fixture
def harman(reference):
    return json.loads(reference("harman8.json").read_text())


def test_two_factors_reproduce_harman(harman):
    model = sp.FactorAnalysis.from_covariance(harman["corr"], harman["n"], n_components=2)
    np.testing.assert_allclose(model.uniquenesses_, harman["ml2_uniqueness"], atol=0.001)
    np.testing.assert_allclose(model.loadings_, harman["ml2_varimax_kaiser"], atol=0.01)
    test = model.fit_test()
    assert test.chi_square == pytest.approx(harman["ml2_chi2"], abs=0.005)
    assert test.degrees_of_freedom == harman["ml2_df"]


def test_three_factors_reproduce_harmans_heywood_case(harman):
    model = sp.FactorAnalysis.from_covariance(harman["corr"], harman["n"], 3)
    with pytest.warns(RuntimeWarning, match=r"Heywood.*\[1\]"):
        np.testing.assert_allclose(model.uniquenesses_, harman["ml3_uniqueness"], atol=0.001)


def test_maximum_likelihood_agrees_with_scikit_learn_in_the_datas_units():
    X = sample(500)[0] * np.geomspace(0.3, 3, 12) + 7
    peer = decomposition.FactorAnalysis(3, tol=1e-10, svd_method="lapack").fit(X)
    model, unbiased = fitted(X, rotation=None), 500 / 499
    np.testing.assert_allclose(model.uniquenesses_, peer.noise_variance_ * unbiased, rtol=1e-4)
    assert_same_columns(model.loadings_, peer.components_.T * unbiased**0.5, atol=1e-4)
    assert_same_columns(model.transform_many(X), peer.transform(X) / unbiased**0.5, atol=1e-4)


def test_principal_axes_are_the_limit_of_the_textbook_iteration():
    peer = Factor(WINE, 3, method="pa").fit(maxiter=5000, tol=1e-12)
    model = fitted(WINE, method="principal-axis", rotation=None, standardize=True)
    assert_same_columns(model.loadings_, peer.loadings, atol=1e-8)
    np.testing.assert_allclose(model.uniquenesses_, peer.uniqueness, atol=1e-8)


def test_principal_scores_are_whitened_principal_components():
    standard = (WINE - WINE.mean(axis=0)) / WINE.std(axis=0, ddof=1)
    peer = decomposition.PCA(3, whiten=True).fit(standard)
    model = fitted(WINE, method="principal", rotation=None)
    assert_same_columns(model.transform_many(WINE), peer.transform(standard), atol=1e-9)
    np.testing.assert_allclose(model.explained_variance_ratio_, peer.explained_variance_ratio_)
    restored = peer.inverse_transform(peer.transform(standard)) * WINE.std(axis=0, ddof=1)
    ours = model.inverse_transform_many(model.transform_many(WINE))
    np.testing.assert_allclose(ours, restored + WINE.mean(axis=0))


@pytest.mark.parametrize(
    ("rotation", "gamma", "theirs"),
    [
        ("varimax", None, ("varimax",)),
        ("quartimax", None, ("quartimax",)),
        ("equamax", None, ("CF", 3 / (2 * 13), "orthogonal")),
        ("orthomax", 0.5, ("orthomax", 0.5)),
        ("oblimin", None, ("quartimin",)),
        ("oblimin", -0.5, ("oblimin", -0.5, "oblique")),
    ],
)
def test_rotations_agree_with_statsmodels_after_kaiser_normalisation(rotation, gamma, theirs):
    unrotated = fitted(WINE, rotation=None, standardize=True).loadings_
    lengths = np.linalg.norm(unrotated, axis=1, keepdims=True)
    expected = rotate_factors(unrotated / lengths, *theirs)[0] * lengths
    model = fitted(WINE, rotation=rotation, gamma=gamma, standardize=True)
    assert_same_columns(model.loadings_, expected, atol=1e-4)
    assert (np.diff(model.explained_variance_) < 0).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("rotation", [None, "equamax", "oblimin"])
def test_attributes_and_scores_obey_the_model(method, rotation):
    model = fitted(WINE, method=method, rotation=rotation)
    pattern, phi = model.loadings_, model.factor_correlation_
    np.testing.assert_allclose(np.diag(pattern @ phi @ pattern.T), model.communalities_)
    np.testing.assert_allclose(model.communalities_ + model.uniquenesses_, WINE.var(axis=0, ddof=1))
    expected = (WINE - WINE.mean(axis=0)) @ np.linalg.solve(np.cov(WINE.T), pattern @ phi)
    np.testing.assert_allclose(model.transform_many(WINE), expected, atol=1e-9)


def test_oblimin_recovers_correlated_factors():
    model = fitted(sample(20_000, correlation=0.5)[0], rotation="oblimin")
    assert_same_columns(model.loadings_, PATTERN, atol=0.03)
    np.testing.assert_allclose(model.factor_correlation_, 0.5 + 0.5 * np.eye(3), atol=0.03)


def test_a_collapsing_oblimin_falls_back_to_quartimin():
    X = sample(2000, correlation=0.7)[0]
    with pytest.warns(RuntimeWarning, match="merges two factors"):
        loadings = fitted(X, rotation="oblimin", gamma=0.8).loadings_
    np.testing.assert_allclose(loadings, fitted(X, rotation="oblimin").loadings_)


@pytest.mark.parametrize("method", METHODS[:2])
@pytest.mark.parametrize("rotation", ["varimax", "oblimin"])
@pytest.mark.parametrize("k", [1, 3])
def test_an_exact_structure_is_found_beside_a_variable_with_no_communality(method, rotation, k):
    pattern = np.vstack([PATTERN[: 4 * k, :k], np.zeros(k)])
    matrix = pattern @ pattern.T
    np.fill_diagonal(matrix, 1.0)
    model = sp.FactorAnalysis.from_covariance(matrix, 100, k, method=method, rotation=rotation)
    assert_same_columns(model.loadings_, pattern, atol=1e-8)
    assert model.uniquenesses_[-1] == pytest.approx(1)


@pytest.mark.parametrize("method", METHODS[:2])
def test_a_heywood_case_stays_admissible_and_warns_once(method):
    matrix = [[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]]  # the exact fit has a loading of 1.13
    model = sp.FactorAnalysis.from_covariance(matrix, 200, 1, method=method)
    with pytest.warns(RuntimeWarning, match="Heywood"):
        assert model.uniquenesses_[0] == pytest.approx(0.005)
    assert 0.99 < model.communalities_[0] < 1
    model.learn_many(np.zeros((5, 3)))
    with warnings.catch_warnings(action="error"):
        assert model.uniquenesses_[0] < 0.005


def test_too_many_factors_are_fitted_with_a_warning():
    X = sample(500)[0][:, :4]
    model = fitted(X, 6)
    with pytest.warns(RuntimeWarning, match="cannot identify"):
        loadings = model.loadings_
    assert not loadings[:, 3:].any()
    fit = loadings @ loadings.T + np.diag(model.uniquenesses_)
    np.testing.assert_allclose(fit, np.cov(X.T), atol=1e-7)


@pytest.mark.parametrize("rotation", ["varimax", "oblimin"])
def test_factors_keep_their_place_and_sign_while_their_strengths_cross(rotation):
    early, late = PATTERN * [1, 0.9, 0.8], PATTERN * [0.8, 0.9, 1]
    model = fitted(sample(3000, early)[0], rotation=rotation, half_life=1000, max_stale=0.05)
    for x in sample(6000, late, seed=1)[0]:
        assert np.abs(model.loadings_ - PATTERN).max() < 0.35
        model.learn_one(x)
    assert model.explained_variance_.argmax() == 2


@pytest.mark.parametrize("seed", range(4))
def test_reads_of_the_first_rows_do_not_fix_the_order(seed):
    X = sample(600, np.kron(np.diag([0.9, 0.75, 0.55]), np.ones((5, 1))), seed=seed)[0]
    model = sp.FactorAnalysis(3, max_stale=0.2)
    for x in X:
        model.learn_one(x)
        with warnings.catch_warnings(action="ignore"):
            model.transform_one(x)
    model.refresh()
    np.testing.assert_allclose(abs(model.loadings_), abs(fitted(X).loadings_), atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_units_offsets_and_constant_columns_change_no_score(method):
    X = sample(300)[0]
    other = np.c_[(X + 1e3) * np.geomspace(1e-12, 1e12, 12), np.full(300, 0.1)]
    model = fitted(other, method=method)
    expected = fitted(X, method=method).transform_many(X)
    np.testing.assert_allclose(model.transform_many(other), expected, atol=1e-8)
    assert not model.loadings_[-1].any() and model.uniquenesses_[-1] == 0


def test_a_row_with_missing_cells_is_scored_from_the_others():
    model = fitted(WINE, rotation="oblimin")
    pattern, phi = model.loadings_, model.factor_correlation_
    covariance = pattern @ phi @ pattern.T + np.diag(model.uniquenesses_)
    seen = np.arange(13) % 3 > 0
    weights = np.linalg.solve(covariance[np.ix_(seen, seen)], (pattern @ phi)[seen])
    expected = (WINE[0] - model.mean_)[seen] @ weights
    np.testing.assert_allclose(model.transform_one(np.where(seen, WINE[0], np.nan)), expected)


def test_missing_cells_do_not_weaken_the_loadings():
    X = sample(20_000)[0]
    X[np.random.default_rng(1).random(X.shape) < 0.2] = np.nan
    assert_same_columns(fitted(X).loadings_, PATTERN, atol=0.04)


@pytest.mark.filterwarnings("ignore:Heywood")
def test_forgetting_recovers_from_spikes_frozen_rows_and_dead_sensors():
    X = sample(400)[0]
    spike, dead = X[:1] * 1e12, np.where(np.arange(12) < 2, np.nan, X)
    model = fitted(X, half_life=200, rotation="oblimin")
    for rows in (spike, dead, np.full((9, 12), np.nan), np.tile(X[0], (30_000, 1)), spike):
        model.learn_many(rows)
        assert np.isfinite(model.transform_many(dead)).all()
    model.learn_many(sample(20_000, PATTERN[::-1])[0])
    assert_same_columns(model.loadings_, PATTERN[::-1], atol=0.25)


def test_a_covariance_stands_for_its_rows():
    first = sp.FactorAnalysis.from_covariance(np.cov(WINE[:90].T), 90, 3, mean=WINE[:90].mean(0))
    first.learn_many(WINE[90:120])
    first.merge(fitted(WINE[120:]))
    assert first.n_samples_seen_ == len(WINE)
    np.testing.assert_allclose(first.transform_many(WINE), fitted(WINE).transform_many(WINE))


def test_the_test_of_fit_tells_enough_factors_from_too_few():
    X = sample(1000)[0]
    assert fitted(X, 2).fit_test().p_value < 1e-10 < 0.01 < fitted(X, 3).fit_test().p_value
    for model, message in (
        (fitted(X, method="principal"), 'method="ml"'),
        (fitted(X[:, :3], 1), "degrees of freedom"),
        (fitted(X[:8]), "more rows"),
    ):
        with pytest.raises(ValueError, match=message):
            model.fit_test()


@pytest.mark.filterwarnings("ignore:Heywood", "ignore:Too many factors")
@given(
    n=st.integers(1, 40),
    d=st.integers(1, 9),
    k=st.integers(1, 5),
    method=st.sampled_from(METHODS),
    rotation=st.sampled_from([None, "varimax", "oblimin"]),
)
def test_any_small_table_gives_an_admissible_model(n, d, k, method, rotation):
    rng = np.random.default_rng([n, d, k])
    X = rng.integers(0, 3, (n, d))[:, rng.integers(0, d, d)]  # with ties and repeated columns
    model = fitted(X, k, method=method, rotation=rotation, standardize=True)
    assert np.abs(model.transform_many(X)).max() < 20
    assert model.uniquenesses_.min() >= 0 and model.communalities_.max() <= 1 + 1e-9
    total = model.communalities_ + model.uniquenesses_
    np.testing.assert_allclose(total, np.ptp(X, axis=0) > 0, atol=0.006)


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        (np.ones((2, 3)), {}, "square"),
        ([], {}, "square"),
        ([[1, 0.5], [0.2, 1]], {}, "symmetric"),
        ([[1, 2], [2, 1]], {}, "negative eigenvalue"),
        ([[1, 0], [0, -1]], {}, "negative eigenvalue"),
        ([[1, np.nan], [np.nan, 1]], {}, "row 0, column 1"),
        (np.eye(2), {"mean": [0]}, "2 finite numbers"),
        (np.eye(2), {"method": "minres"}, "method"),
        (np.eye(2), {"rotation": "promax"}, "rotation"),
        (np.eye(2), {"gamma": 0.5}, "gamma goes with"),
        (np.eye(2), {"rotation": "oblimin", "gamma": 1}, "at most 0.8"),
    ],
)
def test_a_bad_matrix_or_option_is_refused(matrix, options, message):
    with pytest.raises(ValueError, match=message):
        sp.FactorAnalysis.from_covariance(matrix, 50, 1, **options)


def test_rows_too_wide_for_a_correlation_matrix_are_refused():
    with pytest.raises(sp.TooLargeError, match="use PCA"):
        sp.FactorAnalysis(2).learn_one(np.zeros(100_000))


@pytest.mark.filterwarnings("ignore:Heywood")
@pytest.mark.parametrize("method", ["ml", "principal-axis"])
@pytest.mark.parametrize(("n_rows", "k"), [(1000, 3), (1000, 5), (60, 3)])
def test_many_variables_get_the_answer_of_newtons_method(method, n_rows, k, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, k)) @ rng.normal(size=(k, 160)) + rng.normal(size=(n_rows, 160))
    X[:, 0] = X[:, 1:].sum(axis=1) + (k < 5) * 30 * rng.normal(size=n_rows)  # else a Heywood case
    models = []
    for width in extraction._WIDE, 1000:
        monkeypatch.setattr(extraction, "_WIDE", width)
        models.append(sp.FactorAnalysis(k, method=method, rotation=None, standardize=True))
        models[-1].learn_many(X)
        models[-1].refresh()
    wide, narrow = models
    np.testing.assert_allclose(wide.uniquenesses_, narrow.uniquenesses_, atol=1e-5)
    np.testing.assert_allclose(wide.transform_many(X), narrow.transform_many(X), atol=1e-3)
