"""A solution is stale once the new rows matter, however few they are."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array, random_array

import streampca as sp
from streampca.core.labels import Supervised
from tests.contract.subjects import (
    fitted,
    learn_each,
    learn_one,
    make,
    read,
    stream,
)

ROBUST = "RobustPCA", "RobustTracker", "GPCA"


def test_a_glitch_makes_the_solution_stale_unless_the_model_resists_it(transformer):
    model, (X, y) = fitted(transformer, 100, max_stale=0.2), stream(3, seed=3)
    before = read(model)
    learn_each(model, X[:2], y[:2])
    model = copy.deepcopy(model)
    assert_array_equal(read(model), before)
    learn_one(model, X[2] + [0, 3000, 0, 0, 0, 0], y[2])
    assert np.array_equal(read(model), before) == (transformer in ROBUST)


def test_so_do_a_few_rows_at_another_level():
    model, X = fitted("PCA", 20_000, standardize=True), stream(20, seed=3)[0]
    read(model)
    learn_each(model, X + 100, np.zeros(20))
    scale = model.scale_
    model.refresh()
    assert np.allclose(scale, model.scale_, rtol=0.1)


@pytest.mark.parametrize("name", ["PCA", "LDA", "RidgeDCA", "FactorAnalysis"])
def test_so_does_a_heavy_row(name):
    model = fitted(name, 1000)
    row = model.mean_ + 1
    model.learn_one(row, 0, weights=1e6)
    assert np.allclose(model.mean_, row, atol=0.01)


def test_so_does_a_large_sparse_row():
    model, row = sp.PCA(2), np.eye(1, 500) * 1e4
    model.learn_many(random_array((300, 500), density=0.05, random_state=0, format="csr"))
    model.refresh()
    model.learn_one(csr_array(row))
    assert model.components_[0, 0] ** 2 > 0.99


def test_a_class_counts_by_its_own_growth(transformer):
    model, (X, y) = make(transformer, max_stale=0.1), stream(3, seed=3)
    if not isinstance(model, Supervised) or not model.needs_labels:
        pytest.skip("the model has no classes")
    model = fitted(transformer, 120, max_stale=0.1)
    learn_one(model, X[0], "new")
    before = read(model)
    model = copy.deepcopy(model)
    learn_one(model, X[1], y[1])
    assert_array_equal(read(model), before)
    learn_one(model, X[2], "new")
    assert not np.array_equal(read(model), before)


def test_a_mature_classifier_learns_a_new_class_as_one_that_is_always_current():
    rng, recalls = np.random.default_rng(0), []
    y = rng.integers(3, size=100_000)
    X, new = (
        rng.normal(size=(len(y), 10)) + 3 * np.eye(10)[y],
        rng.normal(size=(200, 10)) + 6 * np.eye(10)[5],
    )
    for max_stale in 0.01, 0:
        model, n_right = sp.LDA(max_stale=max_stale), 0
        model.learn_many(X, y)
        for x in new:
            n_right += model.predict_one(x) == 3
            model.learn_one(x, 3)
        recalls.append(n_right / len(new))
    assert recalls[0] >= recalls[1] - 0.01 > 0.7
