"""The options that several models share mean the same in each of them."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streampca as sp
from streampca.core.linear import LinearModel
from tests.contract.subjects import (
    PROBES,
    accepts,
    assert_same_up_to_rotation,
    assert_same_up_to_sign,
    fitted,
    learn_each,
    learn_many,
    make,
    read,
    read_current,
    stream,
)

X, Y = stream()
LINEAR = [name for name in sp.MODELS if issubclass(getattr(sp, name), LinearModel)]
SCATTER = ["PCA", "LDA", "DCA", "RidgeDCA", "RDA", "PLS", "FactorAnalysis"]


def offered(name, **options):
    return {option: value for option, value in options.items() if accepts(name, option)}


def trading_places(n_rows=600):
    """Three classes and two factors, whose strengths cross half way."""
    rng, y = np.random.default_rng(0), np.arange(n_rows) % 3
    strengths = np.linspace([4, 2], [1.5, 5], n_rows)
    factors = rng.normal(size=(n_rows, 2)) * 0.5 + np.array([[1, 0], [-1, 0], [0, 1.7]])[y]
    axes = np.array([[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]])
    return factors * strengths @ axes + 0.5 * rng.normal(size=(n_rows, 6)), y


@pytest.mark.parametrize("name", LINEAR)
@pytest.mark.parametrize("scaled", [False, True])
class TestSteady:
    def pair(self, name, scaled):
        options = offered(name, half_life=100, whiten=scaled, standardize=scaled, max_stale=0)
        return make(name, steady=True, **options), make(name, **options)

    def test_outputs_are_the_rotation_that_moves_least(self, name, scaled):
        (steady, plain), (rows, y) = self.pair(name, scaled), trading_places()
        outputs = []
        for start in range(0, len(rows), 20):
            for model in steady, plain:
                learn_many(model, rows[start : start + 20], y[start : start + 20])
            outputs.append([read(steady, rows[::9]), read(plain, rows[::9])])
            assert_same_up_to_rotation(*outputs[-1])
            assert_allclose(steady.components_, plain.components_, atol=1e-9)
        steady_way, plain_way = np.linalg.norm(np.diff(outputs[3:], axis=0), axis=(2, 3)).sum(
            axis=0
        )
        assert steady_way < 1.02 * plain_way
        if name == "PCA":
            assert steady_way < 0.7 * plain_way

    def test_other_reads_saving_and_new_features_keep_in_step(self, name, scaled):
        (steady, plain), (rows, y) = self.pair(name, scaled), trading_places(120)
        for model in steady, plain:
            for start in range(0, 60, 6):
                learn_many(model, rows[start : start + 6, :5], y[start : start + 6])
                model.refresh()
            model.widen(6, "zero")
            learn_many(model, rows[60:], y[60:])
        probes = rows[:9].copy()
        probes[0, 1] = np.nan
        ours, theirs = read(steady, probes), read(plain, probes)
        assert_same_up_to_rotation(ours, theirs)
        assert not np.allclose(ours, theirs)
        assert_allclose([steady.transform_one(x) for x in probes], ours, atol=1e-9)
        assert_array_equal(read(copy.deepcopy(steady), probes), ours)
        if hasattr(steady, "inverse_transform_many"):
            rebuilt = plain.inverse_transform_many(theirs)
            assert_allclose(steady.inverse_transform_many(ours), rebuilt, atol=1e-7)


def test_steady_outputs_keep_their_places_as_the_width_grows():
    rng, model = np.random.default_rng(0), sp.PCA(0.99, steady=True)
    model.learn_many(rng.normal(size=(200, 3)) * [2, 1, 0])
    before = model.transform_many(np.eye(3)[:2]) - model.transform_one(np.zeros(3))
    model.learn_many(rng.normal(size=(200, 3)) * [2, 1, 9])
    after = model.transform_many(np.eye(3)[:2]) - model.transform_one(np.zeros(3))
    assert_allclose(after, np.column_stack([before, [0, 0]]), atol=1e-9)


@pytest.mark.parametrize("name", SCATTER)
def test_whole_weights_equal_repeated_rows(name):
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    weighted, repeated = make(name), make(name)
    weighted.learn_many(X[:150], Y[:150], weights=weights[:150])
    for x, y, weight in zip(X[150:], Y[150:], weights[150:], strict=True):
        weighted.learn_one(x, y, weights=weight)
    repeated.learn_many(X.repeat(weights, axis=0), Y.repeat(weights))
    assert_same_up_to_sign(read_current(weighted), read(repeated), 1e-5)
    for bad in (-1, np.nan, np.inf):
        with pytest.raises(ValueError, match="weight"):
            weighted.learn_many(X[:2], Y[:2], weights=[1, bad])
    assert weighted.n_samples_seen_ == len(X)


@pytest.mark.parametrize("name", SCATTER)
def test_a_window_gives_the_batch_answer_on_the_latest_rows(name):
    rows, y = stream(700)
    rows[300, 2] = 1e6
    model, batch = make(name, window=150), make(name)
    learn_many(model, rows[:400], y[:400])
    model = copy.deepcopy(model)
    learn_each(model, rows[400:], y[400:])
    learn_many(batch, rows[-150:], y[-150:])
    assert_same_up_to_sign(read_current(model), read(batch), 1e-8)


class TestSetOptions:
    def test_max_stale_takes_effect(self, transformer):
        model = fitted(transformer, 100, max_stale=0.5)
        read(model)
        model.set_options(max_stale=0)
        before = read(model)
        learn_each(model, X[100:101], Y[100:101])
        assert model.max_stale == 0 and not np.array_equal(read(model), before)

    @pytest.mark.parametrize("name", [name for name in LINEAR if accepts(name, "half_life")])
    def test_half_life_applies_from_then_on(self, name):
        model = fitted(name)
        before = model.mean_
        model.set_options(half_life=20)
        assert_allclose(model.mean_, before)
        rows, y = stream(600, seed=4)
        learn_many(model, rows + 30, y)
        assert_allclose(model.mean_, before + 30, atol=3)

    def test_any_other_change_is_refused_once_rows_are_learned(self, transformer):
        model, fresh = fitted(transformer), make(transformer)
        with pytest.raises(ValueError, match="dtype cannot change"):
            model.set_options(dtype="float32", max_stale=0)
        assert repr(model) == repr(fresh)
        fresh.set_options(dtype="float32")
        learn_many(fresh, X, Y)
        assert read(fresh, PROBES).dtype == np.float32
