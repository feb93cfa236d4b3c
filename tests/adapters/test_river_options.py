"""An option that is set on an adapter takes effect, or raises."""

import pickle

import numpy as np
import pytest
from river import linear_model

from streampca.adapters import river as sp

SAMPLES = [dict(zip("abc", row, strict=True)) for row in np.random.default_rng(0).random((40, 3))]


def taught(model, shift=0):
    for t, x in enumerate(SAMPLES):
        x = x | {"a": x["a"] + shift}
        model.learn_one(x, t % 2) if model._supervised else model.learn_one(x)
    return model


def assigned(model, changes):
    for name, value in changes.items():
        setattr(model, name, value)
    return model


def cloned(model, changes):
    return model.clone(changes, include_attributes=True)


def mutated(model, changes):
    model.mutate(changes)
    return model


@pytest.mark.parametrize("change", [assigned, cloned, mutated])
@pytest.mark.parametrize("make", [lambda: sp.PCA(2), lambda: sp.CRLS(2), sp.LDA])
def test_forgetting_can_begin_later(change, make):
    model = change(taught(make()), {"half_life": 3, "max_stale": 0})
    assert (model.half_life, model.model.max_stale, model.model.n_samples_seen_) == (3, 0, 40)
    assert taught(model, shift=10).model.mean_[0] == pytest.approx(10.5, abs=0.3)


@pytest.mark.parametrize("change", [assigned, cloned, mutated])
@pytest.mark.parametrize(
    "changes", [{"n_components": 1}, {"clip": False}, {"half_life": -1}, {"max_features": 2}]
)
def test_what_cannot_change_raises_and_changes_nothing(change, changes):
    model = taught(sp.LDA(2))
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=next(iter(changes))):
        change(model, changes)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("change", [assigned, cloned])
def test_anything_can_change_before_learning(change):
    model = change(sp.PCA(1), {"n_components": 3, "absent": "zero", "dtype": "float32"})
    assert len(taught(model).transform_one({})) == 3 and model.model.dtype == "float32"


def test_the_adapters_own_options_change_too():
    model = mutated(taught(sp.PCA(1, max_features=3)), {"absent": "zero", "max_features": 4})
    model.learn_one({"d": 41.0})
    assert model.model.mean_[3] == pytest.approx(1)
    detector = taught(sp.ReconstructionDetector())
    assert (
        detector.score_one({"a": 9}) > assigned(detector, {"warmup": 50}).score_one({"a": 9}) == 0
    )


def test_a_pipeline_mutates_its_step_and_a_clone_leaves_the_original():
    pipeline = taught(sp.PCA(2) | linear_model.LogisticRegression())
    clone = pipeline.clone({"PCA": {"half_life": 5}}, include_attributes=True)
    pipeline.mutate({"PCA": {"half_life": 9}})
    assert (pipeline["PCA"].model.half_life, clone["PCA"].model.half_life) == (9, 5)


def test_a_pickle_does_not_depend_on_the_latest_read():
    model = taught(sp.CRLS(2))
    model.transform_one(SAMPLES[0])
    before = pickle.dumps(model)
    model.transform_one(SAMPLES[1])
    assert pickle.dumps(model) == before
