"""A whole weight counts as that many copies of the row, in both libraries' spelling."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from river import linear_model
from sklearn.datasets import load_wine

from streampca.adapters import river, sklearn

X, Y = (part[::3] for part in load_wine(return_X_y=True))
W = np.random.default_rng(0).integers(4, size=len(X))
FRAME = pd.DataFrame(X).add_prefix("x")
SAMPLES = FRAME.to_dict("records")
NAMES = ["PCA", "LDA", "DCA", "RidgeDCA", "FactorAnalysis"]


@pytest.mark.parametrize("name", NAMES)
def test_scikit_learn(name):
    make = getattr(sklearn, name)
    expected = make(2).fit(X.repeat(W, 0), Y.repeat(W)).transform(X)
    parts = make(2).partial_fit(X[:9], Y[:9], sample_weight=list(W[:9]))
    parts.partial_fit(X[9:], Y[9:], sample_weight=pd.Series(W[9:]))
    for model in make(2).fit(X, Y, sample_weight=W), parts:
        assert_allclose(model.transform(X), expected, atol=1e-5)


@pytest.mark.parametrize("name", [*NAMES, "LDAClassifier"])
def test_river(name):
    repeated, one, many = (getattr(river, name)(2) for _ in range(3))
    for x, y, w in zip(SAMPLES, Y, W, strict=True):
        label = [y] * one._supervised
        one.learn_one(x, *label, w=w)
        for _ in range(w):
            repeated.learn_one(x, *label)
    many.learn_many(FRAME, *[Y] * one._supervised, w=pl.Series(W))
    far = SAMPLES[0] | {"x0": 1e3}  # is clipped
    read = "predict_proba_one" if name == "LDAClassifier" else "transform_one"
    for model in one, many:
        for x in SAMPLES[0], far:
            assert getattr(model, read)(x) == pytest.approx(getattr(repeated, read)(x), abs=1e-4)


def test_light_samples_are_not_clipped():
    clipped, plain = river.LDA(), river.LDA(clip=False)
    for model in clipped, plain:
        model.learn_many(FRAME, Y, w=1e-3)
    assert_allclose(clipped.transform_many(FRAME), plain.transform_many(FRAME))


def test_a_pipeline_gives_the_weight_to_the_steps_that_take_it():
    pipeline = river.PCA(2) | river.CRLS(1) | linear_model.LinearRegression()
    pipeline.learn_one({"a": 0.0}, 0, w=3)
    pipeline.learn_one({"a": 4.0}, 1)
    assert pipeline[0].model.mean_.tolist() == pytest.approx([1])


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf, "2"])
def test_a_bad_weight_changes_nothing(bad):
    ours, theirs = river.PCA(1), sklearn.PCA(1).fit(X)
    ours.learn_one({"a": 1.0})
    before = pickle.dumps((ours, theirs))
    for learn in (
        lambda: ours.learn_one({"new": 1.0}, w=bad),
        lambda: ours.learn_many(FRAME[:2], w=[1, bad]),
        lambda: theirs.partial_fit(X[:2], sample_weight=bad),
    ):
        with pytest.raises((TypeError, ValueError), match=r"\bw\b|weight"):
            learn()
    assert pickle.dumps((ours, theirs)) == before
