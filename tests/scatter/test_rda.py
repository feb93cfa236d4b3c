"""RDA against a plain numpy twin, and where a covariance for each class pays."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import multivariate_t
from sklearn.datasets import load_digits

import streampca as sp


def shapes(n_rows, width=4, n_classes=3, seed=0):
    """Classes that each spread along two directions of their own, in features of many units."""
    rng, shape = np.random.default_rng(seed), np.random.default_rng(99)
    y, axes = rng.integers(n_classes, size=n_rows), shape.normal(size=(n_classes, 3, width))
    spread = np.einsum("tk,tki->ti", rng.normal(size=(n_rows, 2)), axes[y, 1:])
    X = 0.15 * axes[y, 0] + spread + 0.5 * rng.normal(size=(n_rows, width))
    return (X + 7) * 10.0 ** shape.integers(-3, 4, width), y


def twin(X, y, probes, blend, ridge, decay=1.0):
    w, classes = decay ** np.arange(len(y))[::-1], np.unique(y)
    scale = np.sqrt(np.cov(X.T, aweights=w, bias=True).diagonal())
    X, probes, scores = X / scale, probes / scale, []
    own = [np.cov(X[y == c].T, aweights=w[y == c], bias=True) for c in classes]
    pooled = np.average(own, 0, [w[y == c].sum() for c in classes]) + ridge * np.eye(X.shape[1])
    for c, covariance in zip(classes, own, strict=True):
        last_weight = w[y == c].sum() / w[y == c][-1]
        share = blend * last_weight / (last_weight + 5)
        mean, shape = np.average(X[y == c], 0, w[y == c]), (1 - share) * pooled + share * covariance
        scores.append(np.log(w[y == c].sum()) + multivariate_t(mean, shape, 10).logpdf(probes))
    return softmax(scores, axis=0).T


def fitted(X, y, **options):
    model = sp.RDA(**options)
    model.learn_many(X, y)
    return model


@given(st.integers(2, 32), st.sampled_from([0, 0.5, 1]), st.sampled_from([None, 30]), st.booleans())
def test_it_equals_the_twin_in_one_pass_and_merged(width, blend, half_life, is_merged):
    (X, y), probes = shapes(120, width), shapes(9, width, seed=1)[0]
    options = {"blend": blend, "ridge": 0.01, "half_life": half_life}
    if is_merged:
        model = fitted(X[:2], y[:2], **options).merge(fitted(X[2:], y[2:], **options))
    else:
        model = sp.RDA(**options)
        for x, label in zip(X, y, strict=True):
            model.learn_one(x, label)
            model.predict_one(x)
        model.refresh()
    expected = twin(X, y, probes, blend, 0.01, 0.5 ** (1 / half_life) if half_life else 1.0)
    assert_allclose(model.predict_proba_many(probes), expected, atol=1e-8)
    assert_allclose(model.predict_proba_one(probes[0]), expected[0], atol=1e-8)
    assert model.predict_one(probes[0]) == model.predict_many(probes)[0] == expected[0].argmax()


def test_weights_and_a_window_reach_the_classes_own_covariances():
    (X, y), weights = shapes(200), np.random.default_rng(0).integers(0, 4, 200)
    weighted, windowed = sp.RDA(half_life=50), sp.RDA(window=60)
    for x, label, weight in zip(X, y, weights, strict=True):
        weighted.learn_one(x, label, weights=weight)
        windowed.learn_one(x, label)
        windowed.predict_one(x)
    windowed.refresh()
    repeated = fitted(X.repeat(weights, axis=0), y.repeat(weights), half_life=50)
    for model, expected in (weighted, repeated), (windowed, fitted(X[-60:], y[-60:])):
        assert_allclose(model.predict_proba_many(X), expected.predict_proba_many(X), atol=1e-8)


def test_wide_classes_are_kept_at_low_rank_and_lose_little():
    (X, y), (probes, truth) = shapes(2000, 100, 20), shapes(500, 100, 20, seed=1)
    model, linear = fitted(X, y), sp.LDA()
    linear.learn_many(X, y)
    exact = (twin(X, y, probes, 0.5, 0.005).argmax(axis=1) == truth).mean()
    accuracy = (model.predict_many(probes) == truth).mean()
    assert accuracy > max(exact - 0.01, (linear.predict_many(probes) == truth).mean() + 0.05)
    assert len(pickle.dumps(model)) < 0.6 * 8 * 20 * 100**2


def test_it_beats_lda_on_digits_with_missing_pixels_and_a_late_one():
    X, y = load_digits(return_X_y=True)
    X = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
    accuracies = []
    for model in sp.LDA(), sp.RDA():
        model.learn_many(X[:400:2, :30], y[:400:2])
        model.widen(64)
        model.learn_many(X[400::2], y[400::2])
        accuracies.append((model.predict_many(X[1::2]) == y[1::2]).mean())
    assert accuracies[1] > accuracies[0] + 0.01 > 0.93


def test_too_many_wide_classes_are_refused(monkeypatch):
    monkeypatch.setenv("STREAMPCA_MAX_GIB", "0.01")
    with pytest.raises(sp.TooLargeError, match="use LDA"):
        fitted(np.ones((300, 100)), range(300))
