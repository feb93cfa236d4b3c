"""`half_life="auto"` is about as good as the best fixed horizon, and keeps the contract."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streampca as sp
from streampca.scatter.discriminants.class_rule import learn_short
from streampca.scatter.horizons.bank import DECAYS, NO_BANK


@pytest.fixture(params=["LDA", "RDA", "PLS"])
def name(request):
    return request.param


def stream(name, n_rows=900, turn=0.0, holes=0.0):
    """Rows whose `y` follows a direction that turns by this angle with each row."""
    rng = np.random.default_rng(0)
    X, angles = rng.normal(size=(n_rows, 5)), turn * np.arange(n_rows)
    y = X[:, 0] * np.cos(angles) + X[:, 1] * np.sin(angles) + 0.3 * rng.normal(size=n_rows)
    X = np.where(rng.random(X.shape) < holes, np.nan, (X + 3) * [1, 1e3, 1e-3, 1, 1])
    return X, y if name == "PLS" else np.array(["low", "mid", "high"])[np.digitize(y, [-0.5, 0.5])]


def make(name, half_life="auto", **options):
    return getattr(sp, name)(half_life=half_life, **options)


def fitted(name, X, y, **options):
    model = make(name, **options)
    model.learn_many(X, y)
    return model


def loss(model, X, y):
    """Of predicting each row and then learning it."""
    model.learn_one(X[0], y[0])
    errors = []
    for x, truth in zip(X[1:], y[1:], strict=True):
        guess = model.predict_one(x)
        errors.append(abs(guess - truth) if isinstance(guess, float) else guess != truth)
        model.learn_one(x, truth)
    return np.mean(errors[100:])


def said(model, X):
    return getattr(model, "predict_proba_many", model.predict_many)(X)


@pytest.mark.parametrize(
    ("turn", "leaders", "holes"), [(0, {None, 200}, 0), (0.01, {20, 5}, 0.1), (0.06, {5}, 0)]
)
def test_it_follows_the_best_horizon(name, turn, leaders, holes):
    X, y = stream(name, turn=turn, holes=holes)
    fixed = [loss(make(name, half_life), X, y) for half_life in (None, 20, 5)]
    assert loss(model := make(name), X, y) < 1.07 * min(fixed) < max(fixed)
    assert model.half_life_ in leaders and model.half_life == "auto"


def test_the_lead_changes_when_a_stream_begins_to_drift(name):
    model = fitted(name, *stream(name, 5000))
    assert model.half_life_ in (None, 200)
    model.learn_many(*stream(name, 300, turn=0.03))
    assert model.half_life_ in (20, 5)


def test_a_short_horizon_predicts_as_the_model_with_its_half_life(name):
    X, y = stream(name, turn=0.06)
    ours, theirs = (fitted(name, X, y, half_life=h, max_stale=0) for h in ("auto", 5))
    assert abs(said(ours, X) - said(theirs, X)).mean() < 0.05


def test_batches_frames_and_reads_change_nothing(name):
    X, y = stream(name, 600, turn=0.01, holes=0.05)
    single, frame = make(name), pd.DataFrame(X, columns=list("abcde"))
    loss(single, X, y)
    batched = fitted(name, frame[:250], y[:250])
    batched.learn_many(frame[250:][list("edcba")], y[250:])
    assert_allclose(said(batched, frame[list("badce")]), said(single, X), atol=1e-6)
    one = getattr(single, "predict_proba_one", single.predict_one)
    assert_allclose([one(x) for x in X[:30]], said(single, X[:30]), atol=1e-9)


@pytest.mark.parametrize("stop", [0, 1, 450])
def test_resuming_is_exact(name, stop, tmp_path):
    X, y = stream(name, 600, turn=0.002, holes=0.02)
    model = make(name)
    for x, truth in zip(X[:stop], y[:stop], strict=True):
        model.learn_one(x, truth)
    model.save(tmp_path / "model.npz")
    resumed = sp.load(tmp_path / "model.npz")
    assert loss(resumed, X[stop:], y[stop:]) == loss(model, X[stop:], y[stop:])
    assert_array_equal(said(resumed, X), said(model, X))


def test_merging_and_widening_reach_every_horizon(name):
    X, y = stream(name, turn=0.01)
    whole, merged = fitted(name, X, y), fitted(name, X[:500], y[:500])
    whole.refresh()
    assert abs(said(merged.merge(fitted(name, X[500:], y[500:])), X) - said(whole, X)).mean() < 0.02
    for past in "missing", "zero":
        widened = fitted(name, X[:500, :1], y[:500])
        widened.widen(5, past)
        widened.learn_many(X[500:], y[500:])
        widened.refresh()
        assert abs(said(widened, X) - said(whole, X)).mean() < 0.05


def test_the_option_can_change_both_ways(name):
    X, y = stream(name, turn=0.01)
    model = fitted(name, X[:300], y[:300], half_life=None)
    before = said(model, X)
    model.set_options(half_life="auto")
    assert_allclose(said(model, X), before, atol=1e-9)
    model.learn_many(X[300:], y[300:])
    assert model.half_life_ in (20, 5)
    model.set_options(half_life=None)
    assert_allclose(said(model, X), said(fitted(name, X, y, half_life=None), X), atol=1e-9)


def test_a_window_is_the_only_horizon(name):
    X, y = stream(name, 200, turn=0.05)
    ours, theirs = (fitted(name, X, y, half_life=h, window=50) for h in ("auto", None))
    assert_array_equal(said(ours, X), said(theirs, X))


def test_bad_input_changes_nothing(name):
    X, y = stream(name, 500)
    model = fitted(name, X, y)
    model.refresh()
    before, bad = pickle.dumps(model), [*y[:9], [1, 2]]
    for attempt in (
        lambda: model.learn_many(X[:10], bad),
        lambda: model.learn_one(X[0], bad[-1]),
        lambda: model.learn_one([1, 2, 3, 4, np.inf], y[0]),
        lambda: model.learn_many(X[:2], y[:2], weights=[1, -1]),
    ):
        with pytest.raises((TypeError, ValueError)):
            attempt()
    assert pickle.dumps(model) == before
    with pytest.raises(ValueError, match="half_life"):
        make(name, "automatic")


@pytest.mark.parametrize("factor", [1e145, 1e-160])
def test_extreme_sizes_stay_finite(name, factor):
    X, y = stream(name, 80, holes=0.1)
    model = copy.deepcopy(fitted(name, X * factor, y))
    assert np.isfinite(said(model, np.vstack([X * factor, X, np.full(5, np.nan)]))).all()


def test_short_moments_are_the_weighted_ones():
    rng = np.random.default_rng(0)
    X, codes, counts = rng.normal(size=(80, 4)), rng.integers(3, size=80), rng.integers(3, size=80)
    first, second = NO_BANK.resized(3, 3, 4), NO_BANK.resized(3, 3, 4)
    learn_short.call(X[:50], codes[:50], counts[:50] * 1.0, first)
    learn_short.call(X[50:], 2 - codes[50:], counts[50:] * 1.0, second)
    first.merge(second, np.array([2, 1, 0]))
    X, codes = X.repeat(counts, axis=0), codes.repeat(counts)
    for h, decay in enumerate(DECAYS):
        w = decay ** np.arange(len(X))[::-1]
        means = np.array([np.average(X[codes == c], 0, w[codes == c]) for c in range(3)])
        assert_allclose(first.means[h], means)
        assert_allclose(first.matrices[h], np.cov((X - means[codes]).T, aweights=w, bias=True))
        assert first.concentrations[h] == pytest.approx(w @ w / w.sum() ** 2)
