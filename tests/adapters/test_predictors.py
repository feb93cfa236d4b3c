"""The river predictors beside river's own, and scikit-learn's LDA beside its original."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from river import datasets, evaluate, linear_model, metrics, preprocessing
from scipy.special import softmax
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from streampca.adapters import river, sklearn

X, Y = load_wine(return_X_y=True)


def test_the_regressor_beats_a_scaled_linear_regression_and_tells_its_horizon():
    ours = river.PLSRegressor()
    theirs = preprocessing.StandardScaler() | linear_model.LinearRegression(intercept_lr=0.1)
    errors = [
        evaluate.progressive_val_score(datasets.TrumpApproval(), model, metrics.MAE()).get()
        for model in (ours, theirs)
    ]
    assert errors[0] < 0.6 * errors[1] and ours.half_life_ == 5


@pytest.mark.parametrize("cls", [river.LDAClassifier, river.RDAClassifier])
def test_the_classifiers_choose_their_horizon_by_default(cls):
    stream, model = datasets.ImageSegments().take(1000), cls()
    assert evaluate.progressive_val_score(stream, model, metrics.Accuracy()).get() > 0.87
    assert model.half_life == "auto" and model.half_life_ in (None, 200)
    model.mutate({"half_life": 50})
    assert model.half_life_ == 50


def test_a_target_may_be_absent_but_not_bad():
    model = river.PLSRegressor()
    model.learn_one({"a": 9.0}, None)
    assert model.predict_one({"a": 1.0}) == 0
    with pytest.raises(TypeError, match="y: "):
        model.learn_one({"a": 1.0, "new": 2.0}, "high")
    assert model.feature_names_in_ == ("a",)
    frame = pd.DataFrame({"a": np.arange(30.0)})
    model.learn_many(frame, (2 * frame.a).where(frame.a % 3 == 0))
    assert_allclose(model.predict_many(frame), 2 * frame.a, atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("has_priors", [False, True])
def test_lda_has_the_attributes_of_scikit_learns(n_classes, has_priors):
    rows, y = X[n_classes > Y], np.array(["b", "c", "a"])[Y[n_classes > Y]]
    priors = np.array([0.9, 0.1] if n_classes == 2 else [0.1, 0.2, 0.7]) if has_priors else None
    ours = sklearn.LDA(ridge=0, priors=priors).fit(rows, y)
    # scikit-learn would weight the pooled covariance by the priors too.
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(rows, y)
    shift = np.log(priors / theirs.priors_) if has_priors else 0
    expected = softmax(theirs.predict_log_proba(rows) + shift, axis=1)
    assert_allclose(ours.predict_proba(rows), expected, atol=1e-7)
    assert_allclose(np.exp(ours.predict_log_proba(rows)), expected, atol=1e-7)
    assert_array_equal(ours.predict(rows), theirs.classes_[expected.argmax(axis=1)])
    assert_allclose(ours.priors_, priors if has_priors else theirs.priors_)
    assert_allclose(ours.means_, theirs.means_)
    # Adding one vector to every class's coefficients changes nothing.
    assert_allclose(*(np.diff(m.coef_, axis=0) for m in (ours, theirs)), rtol=1e-6)
    assert n_classes == 3 or np.allclose(ours.coef_, theirs.coef_)
    scores = ours.decision_function(rows)
    assert scores.shape == theirs.decision_function(rows).shape
    assert_allclose(scores, np.squeeze(rows @ ours.coef_.T + ours.intercept_), atol=1e-7)


def test_priors_must_fit_the_classes_and_may_name_one_that_is_yet_to_come():
    with pytest.raises(ValueError, match="3 classes"):
        sklearn.LDA(priors=[0.5, 0.5]).fit(X, Y)
    model = sklearn.LDA(priors=[1, 1, 2]).partial_fit(X[:100], Y[:100], classes=[0, 1, 2])
    assert not model.predict_proba(X)[:, 2].any() and np.isnan(model.means_[2]).all()
    assert (model.predict(X[:100]) == Y[:100]).all()


def test_with_several_horizons_the_decision_agrees_with_the_prediction():
    model = sklearn.LDA(half_life="auto").fit(X, Y)
    assert_array_equal(model.decision_function(X).argmax(axis=1), model.predict(X))
