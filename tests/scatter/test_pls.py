"""PLS equals scikit-learn's, chooses its complexity, and survives what plants do to data."""

import copy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cross_decomposition import PLSRegression

import streampca as sp


def process(n_rows, width=12, n_targets=1, seed=0, noise=0.1):
    """Sensors in many units that follow three factors, and targets that follow those too."""
    rng, shape = np.random.default_rng(seed), np.random.default_rng(99)
    factors = rng.normal(size=(n_rows, 3))
    X = factors @ shape.normal(size=(3, width)) + noise * rng.normal(size=(n_rows, width))
    X = (X + 20) * 10.0 ** shape.integers(-3, 4, width)
    Y = factors @ shape.normal(size=(3, n_targets)) + noise * rng.normal(size=(n_rows, n_targets))
    Y = Y * 10.0 ** np.arange(n_targets) + 5
    return X, Y[:, 0] if n_targets == 1 else Y


X, Y = process(300)
X_TEST, Y_TEST = process(200, seed=1)


def fitted(rows=X, y=Y, **options):
    model = sp.PLS(**options)
    model.learn_many(rows, y)
    return model


def error(model, rows=X_TEST):
    return abs(model.predict_many(rows) - Y_TEST).mean()


@given(st.integers(1, 5), st.integers(1, 3), st.integers(8, 60), st.integers(0, 9))
def test_a_given_number_of_components_is_scikit_learns(k, n_targets, n_rows, seed):
    rows, y = process(n_rows, n_targets=n_targets, seed=seed)
    theirs, ours = PLSRegression(k, tol=1e-24, max_iter=10**4).fit(rows, y), sp.PLS(k)
    for x, target in zip(rows, y, strict=True):
        ours.learn_one(x, target)
    assert_allclose(ours.predict_many(X_TEST), theirs.predict(X_TEST), rtol=1e-6, atol=1e-6)
    assert_allclose(ours.predict_one(X_TEST[0]), theirs.predict(X_TEST[:1])[0], rtol=1e-6)
    assert_allclose(ours.transform_many(X_TEST), theirs.transform(X_TEST), atol=1e-6)
    assert_allclose(ours.coef_, theirs.coef_, rtol=1e-4)


@pytest.mark.parametrize("half_life", [None, "auto"])
def test_predictions_are_the_published_linear_form(half_life):
    model = fitted(*process(500, n_targets=2), half_life=half_life)
    assert_allclose(model.predict_many(X_TEST), X_TEST @ model.coef_.T + model.intercept_)
    assert model.predict_one(X_TEST[0]).shape == (2,) and type(fitted().predict_one(X[0])) is float


def test_it_chooses_about_the_best_number_of_components():
    rows, y = process(60, width=50, noise=0.5)
    test_rows, test_y = process(2000, width=50, noise=0.5, seed=1)
    errors = [
        abs(fitted(rows, y, n_components=k).predict_many(test_rows) - test_y).mean()
        for k in (None, *range(1, 30, 2))
    ]
    assert errors[0] < 1.1 * min(errors) and errors[-1] > 1.5 * errors[0]
    assert fitted(rows, np.random.default_rng(0).normal(size=60)).n_components_ <= 2


def test_an_exact_relation_is_found_in_spite_of_repeated_and_constant_columns():
    rows = np.column_stack([X[:, :3], X[:, 0], np.ones(len(X))])
    y = rows[:, :3] @ (1 / rows[:, :3].std(axis=0))
    assert_allclose(fitted(rows, y).predict_many(rows), y, rtol=1e-7)


@pytest.mark.parametrize("half_life", [None, "auto"])
@pytest.mark.parametrize("place", [5, 150, 299])
def test_glitches_do_no_harm(place, half_life):
    rows, y, probes = X.copy(), Y.copy(), X_TEST.copy()
    rows[place, 2], rows[place - 1 :: 9, 4], y[place - 1], probes[::2, 0] = 1e12, -1e9, 1e6, 1e30
    model = fitted(rows, y, half_life=half_life)
    assert max(error(model), error(model, probes)) < 1.25 * error(fitted(half_life=half_life))


def test_a_lasting_step_and_a_rare_flag_are_no_glitches():
    rows, y = process(900)
    rows[300:, 0] += 1e3 * rows[:, 0].std()
    assert fitted(rows, y, half_life=20).mean_[0] == pytest.approx(rows[-50:, 0].mean(), rel=1e-3)
    flag = np.arange(900) % 200 == 150
    model = fitted(np.column_stack([process(900)[0], flag]), y + 3 * flag)
    assert model.coef_[0, -1] == pytest.approx(3, abs=0.3)


def test_rows_without_a_target_teach_the_mean_and_scale_only():
    y = np.where(np.arange(len(Y)) % 10 == 0, Y, np.nan)
    model, single = fitted(y=y, n_components=12), sp.PLS(12)
    assert_allclose([model.mean_, model.scale_], [X.mean(axis=0), X.std(axis=0)])
    slopes = np.linalg.lstsq(X[::10] - X[::10].mean(axis=0), Y[::10] - Y[::10].mean())[0]
    assert_allclose(model.coef_[0], slopes, rtol=1e-5)
    for x, target in zip(X, y, strict=True):
        single.learn_one(x, None if np.isnan(target) else target)
        single.transform_one(x)
    twin = copy.deepcopy(single)
    assert_array_equal(twin.transform_many(X), single.transform_many(X))
    single.refresh()
    assert_allclose(single.predict_many(X), model.predict_many(X))
    assert single.n_samples_seen_ == len(X)


def test_before_the_first_target_it_transforms_to_zero_and_does_not_predict():
    model = fitted(y=None, half_life="auto")
    assert not copy.deepcopy(model).transform_many(X).any()
    assert_allclose(model.mean_, X.mean(axis=0))
    with pytest.raises(sp.NotFittedError, match="target"):
        model.predict_one(X[0])


def test_a_row_without_weight_counts_for_nothing_even_as_the_first():
    model = sp.PLS()
    model.learn_one(1e9 * X[0], 1e9, weights=0)
    assert copy.deepcopy(model).predict_one(X[0]) == 0
    model.learn_many(X, Y)
    assert_allclose(model.predict_many(X_TEST), fitted().predict_many(X_TEST))


@pytest.mark.parametrize("half_life", [None, "auto"])
def test_missing_inputs_are_made_up_from_the_others(half_life):
    rng = np.random.default_rng(0)
    rows, probes = (np.where(rng.random(a.shape) < 0.2, np.nan, a) for a in (X, X_TEST))
    assert error(fitted(rows, half_life=half_life), probes) < 1.4 * error(fitted())


@pytest.mark.parametrize("options", [{}, {"half_life": 40}, {"window": 70}])
def test_merging_equals_one_pass(options):
    y = np.where(np.arange(len(Y)) % 3 == 0, np.nan, Y)
    merged = sp.PLS(**options)
    for part in np.split(np.arange(len(X)), [1, 120]):
        merged.merge(fitted(X[part], y[part], **options))
    whole = fitted(X, y, **options)
    assert_allclose(merged.predict_many(X_TEST), whole.predict_many(X_TEST))
    assert merged.n_samples_seen_ == len(X)


@pytest.mark.parametrize("y", ["text", np.inf, [1.0, 2.0], 1j, pd.Timestamp(0)])
def test_a_bad_target_is_named_and_changes_nothing(y):
    model = fitted(half_life="auto")
    before = model.predict_many(X_TEST)
    with pytest.raises((TypeError, ValueError), match="y: "):
        model.learn_one(X[0], y)
    with pytest.raises((TypeError, ValueError), match="y: "):
        model.learn_many(X[:2], [1.0, y])
    assert_array_equal(model.predict_many(X_TEST), before)
    assert model.n_samples_seen_ == len(X)
