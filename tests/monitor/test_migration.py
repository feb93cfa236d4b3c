"""States that earlier releases saved. Each one's metadata has what that release said of it."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streampca as sp
from tests.monitor.plants import plant, stopping

FOLDER = Path(__file__).parent / "format-1"
STOPS = {"warming": 120, "ready": 400, "gappy": 400, "late": 400, "alarm": 400}


def rows_of(name):
    X = 50 + plant(900, seed=3)[:, ::2]
    X[260:280, 0] += 6
    X[800:850, 1] += 6
    if name == "gappy":
        X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    if name == "late":
        X[:330, 3] = np.nan
    if name == "alarm":
        X[360:450, 2] += 6
        X[340:500, 0] = X[340, 0]
    return X


@pytest.mark.parametrize("name", STOPS)
def test_a_state_goes_on_as_it_would_have(name):
    monitor, stop = sp.load(FOLDER / f"{name}.npz"), STOPS[name]
    old = monitor.metadata
    assert monitor.get_options().items() >= old["options"].items()
    assert (monitor.n_samples_seen_, monitor.ready_) == (stop, name != "warming")
    for events, told in [(monitor.notices(), old["notices"]), (monitor.open_events_, old["open"])]:
        assert sorted((e.kind, e.start, e.end or 0, e.peak, e.sensors) for e in events) == told

    readings = monitor.observe_many(rows_of(name)[stop:])
    assert_array_equal(readings.ready, old["ready"])
    assert (readings.alarm != old["alarm"]).mean() < 0.06
    quiet = readings.ready & ~readings.alarm & ~old["alarm"]
    assert np.median(np.abs(readings.score[quiet] / old["score"][quiet] - 1)) < 0.15
    if name == "ready":
        assert_allclose([readings.t2, readings.spe], [old["t2"], old["spe"]], rtol=1e-6)
    assert (monitor.events_[-1].start, monitor.events_[-1].sensors[0]) == (800, "b")
    assert monitor.unwatched_ == ()


def test_an_open_alarm_stays_one_event_and_can_be_accepted():
    X, monitor = rows_of("alarm"), sp.load(FOLDER / "alarm.npz")
    opened = monitor.events_[-1]
    assert monitor.observe_many(X[400:450]).alarm.all()
    (still,) = [event for event in monitor.events_ if event.start >= 340]
    assert (still.id, still.start, still.end) == (opened.id, opened.start, None)
    assert (still.sensors[0], still.directions[0], monitor.stuck_) == ("c", "high", ("a",))

    monitor = sp.load(FOLDER / "alarm.npz")
    monitor.accept()
    assert (monitor.n_modes_, monitor.events_[-1].outcome) == (2, "accepted")


def load_format_2(name):
    path = FOLDER.parent / "format-2" / name
    monitor = pickle.loads(path.read_bytes()) if name.endswith("pickle") else sp.load(path)
    fields = "id kind start end peak sensors shares deviations outcome"
    for key, events in ("notices", monitor.notices()), ("open", monitor.open_events_):
        assert [[getattr(e, f) for f in fields.split()] for e in events] == monitor.metadata[key]
    return monitor


@pytest.mark.parametrize("name", ["taught.npz", "taught.pickle"])
def test_format_2_keeps_its_events_and_what_it_was_taught(name):
    """It had accepted b 8 higher and a noisy d. Now c is 7 lower, and a is stuck."""
    X, monitor = 50 + plant(1800, seed=3)[:, ::2], load_format_2(name)
    X[700:900, 2] -= 7
    X[720:900, 0] = X[720, 0]
    X[1000:1200, 1] += 8
    X[1300:1380, 3] += np.random.default_rng(2).normal(0, 2, 80)
    X[1600:, 1] -= 8
    opened = monitor.events_[-1]
    assert monitor.observe_many(X[800:900]).alarm.all()
    assert (monitor.events_[-1].id, monitor.stuck_) == (opened.id, ("a",))
    readings = monitor.observe_many(X[900:])
    assert (readings.alarm | readings.drift)[30:700].mean() < 0.02
    assert readings.mode[110:300].all() and readings.alarm[702:].all()


def test_format_2_keeps_its_modes_and_its_warm_up():
    X, runs = stopping(1500, ramp=8)
    X[1396:, 2] += 1
    readings = load_format_2("stopping.npz").observe_many(X[700:, ::2])
    assert (readings.mode == ~runs[700:]).mean() > 0.93
    assert not (readings.alarm | readings.drift)[:696].any() and readings.alarm[710:].all()
    fresh, X[:700] = sp.Monitor(), stopping(700, ramp=8)[0]
    fresh.learn_many(X[:100, ::2])
    fresh.mark_gap()
    fresh.learn_many(X[100:200, ::2])
    later = X[200:1300, ::2]
    assert_array_equal(load_format_2("warming.npz").observe_many(later), fresh.observe_many(later))
