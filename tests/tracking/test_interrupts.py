"""Ctrl-C in the verbs that only the trackers, RobustPCA and the tensor embeddings have."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streampca as sp
from tests.contract.test_interrupts import X, Y, calls_made, interrupted

WHOLE = np.nan_to_num(X, nan=10)


def learned(model, *rows, **weights):
    model.learn_many(*rows, **weights)
    return model


@pytest.mark.parametrize("kind", [sp.CRLS, sp.RobustTracker])
def test_a_model_goes_on_after_an_interrupt_at_any_call_of_a_read(kind):
    model, n_interrupts = learned(kind(2, half_life=10), X[:40]), 0
    for place, x in enumerate(X[40:]):
        model.learn_one(x)
        try:
            calls_made(lambda x=x: model.transform_one(x), place % 17 + 1)
        except KeyboardInterrupt:
            n_interrupts += 1
    assert n_interrupts > 100 and model.n_samples_seen_ == len(X)
    twin = learned(kind(2, half_life=10), X)
    assert_allclose(abs(model.transform_many(X)), abs(twin.transform_many(X)), atol=1e-8)


def test_rates_are_restarted_wholly_or_not_at_all():
    for model in interrupted(lambda: learned(sp.CRLS(2), X), sp.CRLS.restart_rates):
        state = model.to_record()["state"]
        restarted = state["rows_since_restart"] == 0
        assert state["moments"]["weight"] == pytest.approx(1 if restarted else len(X))


def test_staged_learning_keeps_its_first_pass_or_all():
    first_pass, staged = learned(sp.CRLS(2), WHOLE), sp.CRLS(2)
    staged.learn_staged(WHOLE)
    for model in interrupted(lambda: sp.CRLS(2), lambda model: model.learn_staged(WHOLE), 12):
        if model.to_record()["n_rows"]:
            errors = [
                model.explained_variance_ - m.explained_variance_ for m in (first_pass, staged)
            ]
            assert np.abs(errors).max(axis=1).min() < 1e-9


def test_a_frame_is_counted_if_it_is_learned():
    frames = np.random.default_rng(0).normal(size=(6, 5000))
    for model in interrupted(
        lambda: learned(sp.RobustTracker(2), frames[:5]), lambda model: model.learn_one(frames[5])
    ):
        twin = learned(sp.RobustTracker(2), frames[: model.n_samples_seen_])
        assert_array_equal(model.mean_, twin.mean_)


def test_rows_stay_with_their_weights():
    weights = np.arange(len(X)) % 3
    for model in interrupted(
        lambda: sp.RobustPCA(2), lambda model: model.learn_many(X, weights=weights), 12
    ):
        if n := model.to_record()["n_rows"]:
            assert_array_equal(
                model.mean_, learned(sp.RobustPCA(2), X[:n], weights=weights[:n]).mean_
            )


def test_matrices_keep_their_shape():
    matrices = WHOLE[:20].reshape(-1, 3, 2)
    models = interrupted(sp.DATER, lambda model: model.learn_many(matrices, Y[:20]), 30)
    shapes = {m.mode_components_[0].shape for m in models if m.to_record()["n_rows"]}
    assert shapes == {(2, 3)}
