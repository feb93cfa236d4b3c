"""The monitor's verbs, by key."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import streampca
from streampca.adapters import river as sp

RNG = np.random.default_rng(0)
ROWS = 50 + RNG.normal(size=(900, 2)) @ RNG.normal(size=(2, 6)) + 0.1 * RNG.normal(size=(900, 6))
ROWS[600:, 3] += 2
NAMES = [f"x{i}" for i in range(6)]
SAMPLES = [dict(reversed(list(zip(NAMES, row, strict=True)))) for row in ROWS.tolist()]


def taught(monitor, samples):
    for x in samples:
        monitor.learn_one(x)
    return monitor


def test_it_does_not_learn_a_fault_and_names_its_sensor():
    monitor, scores = sp.Monitor(), []
    for x in SAMPLES:
        scores.append(monitor.score_one(x))
        monitor.learn_one(x)
    assert_allclose(scores, streampca.Monitor().observe_many(ROWS).score)
    assert monitor.model.events_[-1].sensors[0] == "x3"
    shares = monitor.contributions(x)
    assert max(shares, key=shares.get) == "x3" and monitor.observe_one(x).alarm


def test_it_names_late_sensors_too():
    monitor = sp.Monitor(feature_names=["z", "a"])
    monitor.learn_one({"b": 1.0, "a": 2.0})
    monitor.observe_one({7: 1.0})
    assert monitor.model.feature_names == ["z", "a", "b", "7"]
    assert monitor.clone().feature_names == ["z", "a"]


def test_expected_values_and_accepting_a_new_state():
    monitor, x = sp.Monitor(), SAMPLES[600]
    monitor.accept()
    assert monitor.expected(x) == {}
    band = taught(monitor, SAMPLES[:600]).expected(x)["x3"]
    assert band.low < band.value < band.high < x["x3"]
    assert band.value == pytest.approx(x["x3"] - 2, abs=0.6)
    assert taught(monitor, SAMPLES[600:800]).observe_one(SAMPLES[800]).alarm
    monitor.accept()
    assert np.mean([monitor.observe_one(x).alarm for x in SAMPLES[801:]]) < 0.05


@pytest.mark.parametrize("kind", [list, iter, pd.DataFrame, pl.DataFrame])
def test_samples_that_are_vouched_for_replace_the_warm_up(kind):
    monitor, core = sp.Monitor(), streampca.Monitor()
    with pytest.raises((TypeError, ValueError), match="'x1'"):
        monitor.learn_normal(kind([SAMPLES[0], SAMPLES[1] | {"x1": np.inf}]))
    assert monitor.feature_names_in_ == ()
    monitor.learn_normal(kind(SAMPLES[:550]))
    core.learn_normal(ROWS[:550])
    scores = [monitor.observe_one(x).score for x in SAMPLES[550:620]]
    assert scores[0] > 0
    assert_allclose(scores, core.observe_many(ROWS[550:620]).score)


@pytest.mark.parametrize("key", ["wind", 0])
def test_angles_are_keys_even_if_the_first_sample_lacks_them(key):
    wind = (3 * (ROWS[:600, 0] - 50) + RNG.normal(size=600)) % 360
    samples = [x | {key: angle} for x, angle in zip(SAMPLES, wind, strict=False)]
    monitor = taught(sp.Monitor(angles=[key, "mistyped"]), [SAMPLES[0], *samples[1:-1]])
    band = monitor.expected(samples[-1])[key]
    assert (band.high - band.low) % 360 < 15 and monitor.model.unwatched_ == ("mistyped",)


def test_the_limits_can_change_on_the_way():
    monitor, x = taught(sp.Monitor(), SAMPLES[:550]), SAMPLES[550]
    keen = pickle.loads(pickle.dumps(monitor))
    keen.mutate({"sensitivity": 2})
    assert keen.observe_one(x).limit < monitor.observe_one(x).limit
    assert keen.model.feature_names == NAMES
    with pytest.raises(ValueError, match="angles"):
        keen.angles = ["x0"]


@pytest.mark.parametrize("key", ["load", 0])
def test_inputs_and_muted_sensors_are_keys(key):
    load = np.random.default_rng(1).normal(size=700)
    samples = [x | {key: u, "x0": x["x0"] + 5 * u} for x, u in zip(SAMPLES, load, strict=False)]
    monitor = taught(sp.Monitor(inputs=[key]), [SAMPLES[0], *samples[1:]])
    assert monitor.model.inputs == [str(key)] and monitor.clone().inputs == [key]
    assert np.isnan(monitor.expected(samples[-1])[key].value)
    shares = monitor.contributions(samples[-1])
    assert max(shares, key=shares.get) == "x3" and shares[key] == 0
    monitor.muted = ["x3"]
    assert not taught(monitor, samples[-20:]).observe_one(samples[-1]).alarm


def test_events_are_answered_by_id():
    monitor = taught(sp.Monitor(), SAMPLES[:700])
    event = monitor.model.open_events_[0].id
    monitor.confirm(event)
    monitor.accept()
    assert monitor.observe_one(SAMPLES[700]).alarm
    monitor.retract(event)
    monitor.accept(event)
    assert np.mean([monitor.observe_one(x).alarm for x in SAMPLES[701:]]) < 0.05
