"""What is read between full solves, against a twin that always solves in full."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import streampca as sp
from streampca.scatter.covariance.running import (
    CLASS_MEANS,
    FACTOR,
    MEAN,
    VARIANCE,
    RunningDirections,
    RunningMoments,
)

pytestmark = pytest.mark.filterwarnings("ignore:Heywood")
STREAMS = {
    "plain": ({}, 0),
    "forgetting": ({"half_life": 60}, 0),
    "window": ({"window": 150}, 0),
    "window and forgetting": ({"window": 150, "half_life": 100}, 0),
    "holes": ({}, 0.1),
    "holes and forgetting": ({"half_life": 200}, 0.1),
    "holes and window": ({"window": 300}, 0.1),
}
MODELS = {
    "PCA": lambda **options: sp.PCA(3, **options),
    "PCA, scaled": lambda **options: sp.PCA(
        3, standardize=True, whiten=True, steady=True, **options
    ),
    "PCA, nearly all": lambda **options: sp.PCA(17, **options),
    "PCA, uncentred": lambda **options: sp.PCA(3, center=False, **options),
    "LDA": lambda **options: sp.LDA(steady=True, **options),
    "DCA": lambda **options: sp.DCA(2, **options),
    "RidgeDCA": lambda **options: sp.RidgeDCA(1, **options),
    "factors": lambda **options: sp.FactorAnalysis(3, steady=True, **options),
    "principal factors": lambda **options: sp.FactorAnalysis(
        3, method="principal", rotation=None, **options
    ),
}


def labelled(n_rows, holes=0.0, seed=0, width=20):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=n_rows)
    X = (rng.normal(size=(n_rows, 3)) * [3, 2, 1.5] + 2 * np.eye(3)[y]) @ rng.normal(
        size=(3, width)
    )
    X = (X + rng.normal(size=X.shape)) * np.geomspace(1, 2, width) + 5
    X[:, -1] = 7
    return np.where(rng.random(X.shape) < holes, np.nan, X), y


def relative_error(model, exact, rows):
    """Of the outputs' inner products, which neither signs nor a rotation change."""
    ours, theirs = (each.transform_many(rows) for each in (model, exact))
    return np.linalg.norm(ours @ ours.T - theirs @ theirs.T) / np.linalg.norm(theirs @ theirs.T)


@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize("name", MODELS)
def test_steps_stay_near_the_full_solution_and_resume_exactly(name, stream, monkeypatch):
    options, holes = STREAMS[stream]
    (X, y), model, n_solves = labelled(800, holes), MODELS[name](max_stale=1e-4, **options), []
    model.learn_many(X[:400], y[:400])
    solve = type(model)._solve
    monkeypatch.setattr(type(model), "_solve", lambda *a: n_solves.append(a[0]) or solve(*a))
    resumed = copy.deepcopy(model)
    for t in range(400, 800):
        for each in model, resumed:
            each.learn_one(X[t], y[t])
        assert_array_equal(resumed.transform_one(X[t]), model.transform_one(X[t]))
        if t % 130 == 5:
            resumed, exact = copy.deepcopy(resumed), copy.deepcopy(model)
            exact.refresh()
            # A solution that lacks one row in a hundred is off by 0.04 to 0.09.
            assert relative_error(model, exact, X[:30]) < (0.04 if holes else 0.02)
            assert_allclose(model.mean_, exact.mean_, rtol=1e-9)
    assert sum(each is model for each in n_solves) <= 3


@pytest.mark.parametrize("stream", ["forgetting", "window", "holes and forgetting"])
@pytest.mark.parametrize("standardize", [False, True])
def test_wide_rows_are_stepped_from_a_few_directions(stream, standardize):
    options, holes = STREAMS[stream]
    X, model = labelled(560, holes, width=450)[0], sp.PCA(2, standardize=standardize, **options)
    model.learn_many(X[:400])
    resumed = copy.deepcopy(model)
    for t in range(400, 560):
        for each in model, resumed:
            each.learn_one(X[t])
        assert_array_equal(resumed.transform_one(X[t]), model.transform_one(X[t]))
        resumed = copy.deepcopy(resumed) if t % 50 == 5 else resumed
    assert isinstance(model._running, RunningDirections)
    resumed.refresh()
    assert relative_error(model, resumed, X[:30]) < 0.02


def test_wide_noise_is_stepped_from_the_whole_matrix():
    X, model = np.random.default_rng(0).normal(size=(500, 450)), sp.PCA(2, max_stale=1e-4)
    for x in X:
        model.learn_one(x)
        model.transform_one(x)
    assert type(model._running) is RunningMoments
    assert_allclose(model.explained_variance_, np.linalg.eigvalsh(np.cov(X.T))[:-3:-1], rtol=0.01)


@given(
    seed=st.integers(0, 99),
    half_life=st.sampled_from([None, 15]),
    window=st.sampled_from([None, 25, 300]),
)
def test_running_moments_equal_the_summary(seed, half_life, window):
    X, y = labelled(150, seed=seed, width=7)
    X, weights = X + 1e6, np.random.default_rng(seed).choice([0, 0.5, 1, 1, 3], len(X))
    X[::17] = np.nan
    model = sp.LDA(half_life=half_life, window=window)
    model.learn_many(X[:40], y[:40], weights=weights[:40])
    for t in range(40, 150):
        model.learn_one(X[t], y[t], weights=weights[t])
        running = model._caught_up() if t % 3 or t == 149 else None
    features, summary = running.features(True, False, False), copy.deepcopy(model)
    summary._flush()
    summary = summary._summary()
    within = running.matrix * np.outer(features[FACTOR], features[FACTOR])
    assert_allclose(within, summary.within.to_array(), atol=1e-7)
    assert_allclose(features[MEAN], summary.standardization()[0], rtol=1e-13)
    assert_allclose(features[VARIANCE], summary.marginals().variance, atol=1e-7)
    assert_allclose(running.shares, summary.shares, atol=1e-12)
    assert_allclose(
        [running.weight, running.concentration], [summary.weight, summary.concentration]
    )
    offsets = running.table[CLASS_MEANS:] * features[FACTOR]
    assert_allclose(offsets - running.shares @ offsets, summary.centered_means()[1], atol=1e-7)


@pytest.mark.parametrize("name", ["PCA", "LDA"])
def test_a_spike_that_leaves_the_window_leaves_no_trace(name):
    (X, y), model = labelled(500), MODELS[name](window=100, max_stale=1e-4)
    X[310, 2] = 1e12
    for t in range(412):
        model.learn_one(X[t], y[t])
        model.transform_one(X[t])
    exact = MODELS[name]()
    exact.learn_many(X[312:412], y[312:412])
    assert relative_error(model, exact, X[:30]) < 0.01


@pytest.mark.parametrize(("noise", "is_low_rank"), [(0.1, True), (3, False)])
@pytest.mark.parametrize("options", [{"half_life": 100}, {"window": 300}])
def test_wide_discriminants_drop_only_directions_below_the_ridge(options, noise, is_low_rank):
    rng, model = np.random.default_rng(0), sp.LDA(**options)
    y = rng.integers(3, size=560)
    X = (rng.normal(size=(560, 4)) + np.eye(4)[y]) @ rng.normal(size=(4, 512))
    X += noise * rng.normal(size=X.shape)
    model.learn_many(X[:540], y[:540])
    for t in range(540, 557):
        model.learn_one(X[t], y[t])
        model.predict_one(X[t])
    resumed = copy.deepcopy(model)
    for each in model, resumed:
        each.learn_one(X[557], y[557], weights=20)
    assert_array_equal(resumed.transform_many(X[:9]), model.transform_many(X[:9]))
    assert ("directions" in model.to_record()["state"]["running"]) == is_low_rank
    resumed.refresh()
    assert relative_error(model, resumed, X[:30]) < (0.01 if is_low_rank else 1e-8)


def test_factors_leave_a_peak_of_the_likelihood_that_another_has_overtaken():
    """One factor is fitted to two groups of variables, and the second group grows stronger."""
    rng, model = np.random.default_rng(0), sp.FactorAnalysis(1, half_life=100, standardize=True)
    noise = np.linspace([0.3, 0.6], [0.6, 0.3], 1500).repeat(8, axis=1)
    X = rng.normal(size=(1500, 2)).repeat(8, axis=1) + noise * rng.normal(size=noise.shape)
    model.learn_many(X[:300])
    assert abs(model.loadings_[:8]).min() > 0.8
    for x in X[300:]:
        model.learn_one(x)
        model.transform_one(x)
    assert abs(model.loadings_[8:]).min() > 0.8


def test_one_row_with_holes_is_judged_like_a_batch():
    (X, y), model = labelled(300, 0.3), sp.LDA()
    model.learn_many(X, y)
    assert_allclose([model.predict_proba_one(x) for x in X], model.predict_proba_many(X), atol=1e-9)
    assert_allclose([model.transform_one(x) for x in X], model.transform_many(X), atol=1e-9)
    assert_array_equal([model.predict_one(x) for x in X], model.predict_many(X))
