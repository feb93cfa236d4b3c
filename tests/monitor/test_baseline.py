"""Drift from the baseline, and the answers that change the baseline."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.monitor import rig, warmed
from streampca.monitor import Monitor
from tests.monitor.plants import plant, stopping


def flags(monitor, X):
    readings = monitor.observe_many(X)
    return readings.alarm | readings.drift


def outcomes(monitor):
    return [(event.kind, event.outcome) for event in monitor.notices() if event.outcome]


@pytest.mark.parametrize("kind", ["walking", "smooth", "settling"])
def test_a_step_on_a_wandering_sensor_is_flagged_while_it_stands(kind):
    X = rig(kind, 1, 6000)
    X[700:, 2] += 40 * X[:500, 2].std()
    monitor = Monitor()
    assert flags(monitor, X)[700:].all()
    assert not [e for e in monitor.notices(700) if e.outcome == "recovered" and e.sensors[0] == 2]


def test_a_slow_fault_on_a_wandering_sensor_is_one_drift_event_until_it_is_back():
    X, time = plant(9000), np.arange(9000)
    X[:, 3] += np.interp(time, [0, 4000, 6000, 8000], [0, 25, 25, 1.5])
    monitor = Monitor()
    readings = monitor.observe_many(X)
    assert readings.drift[1500:7000].all() and readings.alarm.mean() < 0.01
    (event,) = [e for e in monitor.notices() if e.kind == "drift" and e.outcome]
    assert (event.sensors[0], event.directions[0], event.outcome) == (3, "high", "recovered")
    assert event.end > 7500 and monitor.open_events_ == []


def test_an_alarm_that_stops_before_its_sensor_is_back_has_not_recovered():
    X = plant(1200)
    X[700:, 1] += np.where(np.arange(500) < 100, 8, 0.4)
    monitor = warmed(X)
    assert outcomes(monitor) == [("alarm", "drifting")]
    (event,) = monitor.open_events_
    assert (event.kind, event.sensors[0]) == ("drift", 1)
    assert event.deviations[0] == pytest.approx(0.4, abs=0.1)


def test_drift_that_shows_in_one_mode_stays_open_in_the_other():
    X, runs = stopping(2000)
    X[600:, 2] += 0.35 * runs[600:]
    monitor = warmed(X)
    assert ("drift", "recovered") not in outcomes(monitor)
    assert [(e.kind, e.sensors[0]) for e in monitor.open_events_] == [("drift", 2)]


@pytest.mark.parametrize("size", [0.4, 3, 1e8])
@pytest.mark.parametrize("how", ["accept", "learn_normal"])
def test_teaching_works_at_once_and_stays(how, size):
    X = plant(5000)
    X[600:, 1] += size
    X[4900:, 5] += 3
    monitor = warmed(X[:900])
    monitor.accept() if how == "accept" else monitor.learn_normal(X[700:900])
    assert monitor.open_events_ == [] and outcomes(monitor)[-1][1] == "accepted"
    later = flags(monitor, X[900:])
    assert not later[:100].any() and later[:4000].mean() < (0.03 if size < 1 else 0.001)
    assert later[4005:].all() and monitor.events_[-1].sensors[0] == 5


def test_other_rows_that_are_vouched_for_end_no_fault():
    X = plant(1000)
    X[700:, 1] += 3
    monitor = warmed(X[:800])
    monitor.learn_normal(plant(100, seed=1) + 5 * np.eye(8)[4])
    assert flags(monitor, X[800:]).all() and outcomes(monitor) == []


def test_a_constant_that_was_accepted_may_not_move_again():
    X = np.column_stack([plant(1000), np.repeat([0.0, 1.0, 2.0], [600, 200, 200])])
    monitor = warmed(X[:700])
    monitor.accept()
    assert flags(monitor, X[700:]).tolist() == [False] * 100 + [True] * 200


def test_an_accepted_stop_has_its_own_limits():
    X = np.vstack([50 + plant(1080), 5 + 0.05 * np.random.default_rng(0).standard_normal((400, 8))])
    X[1400:, 2] += 1
    monitor = warmed(X[:1300])
    monitor.accept()
    later = flags(monitor, X[1300:])
    assert not later[:100].any() and later[105:].all()


def test_an_ended_event_can_be_accepted_and_that_can_be_undone():
    X = plant(1400)
    X[700:780, 3] += 5
    X[1100:1180, 3] += 5
    monitor = warmed(X[:1000])
    untaught, (event,) = copy.deepcopy(monitor), monitor.events_
    monitor.accept(event.id)
    monitor = copy.deepcopy(monitor)
    assert not flags(copy.deepcopy(monitor), X[1000:]).any()
    monitor.retract(event.id)
    assert_allclose(monitor.observe_many(X[1000:]), untaught.observe_many(X[1000:]))
    for verb in monitor.retract, monitor.confirm, monitor.accept:
        with pytest.raises(ValueError, match="99"):
            verb(99)
    monitor.learn_many(plant(2000))
    with pytest.raises(ValueError, match="no longer held"):
        monitor.accept(event.id)


def test_a_confirmed_fault_is_never_accepted_unasked():
    X = plant(1400)
    X[700:, 1] += 8
    X[900:, 4] -= 8
    monitor = warmed(X[:720], accept_after=100)
    number = monitor.events_[0].id
    monitor.confirm(number)
    monitor = copy.deepcopy(monitor)
    assert flags(monitor, X[720:1200]).all()
    monitor.accept()
    assert monitor.open_events_ and monitor.n_modes_ == 1
    monitor.retract(number)
    assert not flags(monitor, X[1200:])[1:].any()


def test_a_muted_sensor_raises_nothing_until_it_is_unmuted():
    X = plant(1300)
    X[700:, 1] = 9
    monitor = warmed(X[:800], feature_names=list("abcdefgh"))
    monitor.set_options(muted=["b", "not there"])
    assert outcomes(monitor) == [("alarm", "muted"), ("stuck", "muted")]
    assert not flags(monitor, X[800:1200]).any() and monitor.notices(801) == []
    monitor.set_options(muted=None)
    assert flags(monitor, X[1200:]).all()


@pytest.mark.parametrize("case", ["in alarm", "only at first", "rare", "in one mode"])
def test_every_sensor_with_enough_values_is_watched(case):
    X, runs = stopping(6000) if case == "in one mode" else (plant(6000), None)
    time = np.arange(6000)
    missing = {
        "in alarm": time < 800,
        "only at first": (time > 150) & (time < 5900),
        "rare": time % 590 != 5999 % 590,
        "in one mode": time < 2000 if runs is None else ~runs & (time < 2000),
    }
    X[missing[case], 7] = np.nan
    X[600:, 0] += 8 * (case == "in alarm")
    monitor = warmed(X[:-1])
    assert monitor.unwatched_ == ()
    assert all(event.sensors[0] != 7 for event in monitor.events_)
    assert monitor.contributions(X[-1] + 30 * np.eye(8)[7]).argmax() == 7


@pytest.mark.parametrize("sensitivity", [1e-300, 1e300])
def test_any_sensitivity_gives_finite_scores(sensitivity):
    monitor = Monitor(sensitivity=sensitivity)
    assert np.isfinite(monitor.observe_many(plant(600))).all()
    assert copy.deepcopy(monitor).n_samples_seen_ == 600


@pytest.mark.parametrize("sensitivity", [0.2, 0.5])
def test_wide_limits_still_flag_a_large_fault_both_ways(sensitivity):
    X = plant(1000)
    X[700:, 1] += np.linspace(0, 12, 300)
    readings = Monitor(sensitivity=sensitivity).observe_many(X)
    assert readings.alarm[-50:].all() and readings.drift[-50:].all()
