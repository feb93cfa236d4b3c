"""What plants do: dropouts, rounding, lab values, stops, stacked faults; and what users teach."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.monitor import warmed
from streampca.monitor import Monitor
from tests.monitor.plants import plant, stopping

SEEDS = pytest.mark.parametrize("seed", range(3))


def assert_caught(X, start, **options):
    monitor = Monitor(**options)
    alarm = monitor.observe_many(X).alarm
    assert alarm[start : start + 100].mean() >= 0.9
    assert np.r_[alarm[500:start], alarm[start + 100 :]].mean() <= 0.02
    assert any(event.sensors[0] == 2 for event in monitor.events_)
    return monitor


@SEEDS
@pytest.mark.parametrize("habit", ["zeros", "code", "rounded", "interpolated", "lab", "held"])
def test_a_step_is_caught_whatever_the_export_does(habit, seed):
    X, time = 50 + plant(2000, seed), np.arange(2000)
    X[1200:1300, 2] += 8
    if habit == "zeros":
        X[200:220, 2] = 0
    elif habit == "code":
        X[450:500, 2] = -9999
    elif habit == "rounded":
        X[:, 7] = 50.1234
        X[700:] = X[700:].round()
    elif habit == "interpolated":
        X = np.column_stack([np.interp(time, time[::10], x[::10]) for x in X.T])
    elif habit == "lab":
        X[time % 60 != 0, 2] = np.nan
    else:
        X = X[time - time % 3]
    monitor = assert_caught(X, 1200)
    assert monitor.n_modes_ == 1
    assert {event.kind for event in monitor.notices()} <= {"alarm", "drift"}


@SEEDS
@pytest.mark.parametrize("ramp", [1, 8])
@pytest.mark.parametrize(("start", "size"), [(1260, 8), (1396, 0.5)])
def test_stopped_and_running_each_have_their_limits(start, size, ramp, seed):
    X, runs = stopping(2000, seed, ramp)
    readings = Monitor().observe_many(X)
    assert not readings.alarm.any()
    assert (readings.mode == ~runs)[500:].mean() > 0.93
    X[start : start + 100, 2] += size
    assert assert_caught(X, start).n_modes_ == 2


@SEEDS
def test_a_further_fault_starts_its_own_event(seed):
    X = plant(1500, seed)
    X[700:, 1] += 8
    X[1000:1200, 4] -= 6
    monitor = Monitor()
    assert monitor.observe_many(X).alarm[701:].all()
    first, second, again = monitor.events_
    assert (first.sensors, first.directions, first.outcome) == ((1,), ("high",), "superseded")
    assert first.end + 1 == second.start < 1010
    assert (second.sensors[0], second.onset_directions[0], second.end) == (
        4,
        "low",
        again.start - 1,
    )
    assert 1200 <= again.start < 1210
    assert (again.sensors, again.end) == ((1,), None)
    assert_allclose([first.deviations[0], second.onset_deviations[0]], [8, -6], atol=0.4)
    assert first.id != second.id


@SEEDS
def test_the_repair_of_a_fault_within_the_usual_range_is_no_further_fault(seed):
    X = plant(1000, seed)
    X[700:820, 1] -= 2
    assert [event.outcome for event in warmed(X).events_] == ["recovered"]


def test_a_fault_that_dwarfs_a_young_event_starts_its_own():
    X = plant(800)
    X[700:, 1] += 8
    X[710:, 4] += 500
    assert [(e.start, e.sensors[0]) for e in warmed(X).events_] == [(700, 1), (710, 4)]


def test_a_blip_does_not_hide_a_fault_that_follows_it():
    X = plant(800)
    X[700, 1] += 50
    X[708:, 4] += 8
    assert [(e.start // 4, e.sensors[0]) for e in warmed(X).events_] == [(175, 1), (177, 4)]


def test_a_further_fault_is_announced_on_a_plant_with_modes():
    X, _ = stopping(1400, ramp=10)
    X[1230:, 2] += 8
    X[1300:, 5] += 300
    assert [(e.start // 10, e.sensors[0]) for e in warmed(X).events_] == [(123, 2), (130, 5)]


@pytest.mark.parametrize("n_seen", [15, 300])
def test_an_accepted_state_joins_the_earlier_ones(n_seen):
    X = plant(2000)
    X[700:1400, 1] += 8
    X[1200:1300, 5] += 8
    X[1800:1900, 5] += 8
    monitor = warmed(X[: 700 + n_seen])
    monitor.accept()
    assert monitor.events_[-1].outcome == "accepted"
    readings = monitor.observe_many(X[700 + n_seen :])
    time = np.arange(700 + n_seen, 2000)
    assert readings.ready.all()
    assert (readings.alarm != np.isin(time // 100, [12, 18])).mean() < 0.01
    assert (readings.mode == (time < 1400)).mean() > 0.99


def test_accepting_again_and_again_keeps_the_warm_up_and_bounded_memory():
    X = plant(2000)
    X[500:1700, 0] += 20 * (1 + np.arange(1200) // 60)
    monitor = Monitor(accept_after=30)
    readings = monitor.observe_many(X)
    assert monitor.n_modes_ == 16
    assert not (readings.alarm[1700:].any() or readings.mode[1700:].any())


@pytest.mark.parametrize("change", ["level", "noise"])
def test_a_false_alarm_that_was_vouched_for_does_not_return(change):
    X = plant(1600)
    for part in X[700:780], X[1100:1180]:
        part[:, 3] += 5 if change == "level" else np.random.default_rng(1).normal(0, 1.5, 80)
    X[1400:1500, 6] += 8
    monitor = warmed(X[:1000])
    assert monitor.events_
    monitor.learn_normal(X[700:780])
    alarm = monitor.observe_many(X[1000:]).alarm
    assert alarm[:400].mean() < 0.02
    assert alarm[400:500].mean() > 0.95


def test_vouched_rows_replace_a_warm_up_and_are_not_counted():
    X, monitor = plant(900), Monitor()
    monitor.learn_normal(X[:300])
    assert not monitor.ready_
    monitor.learn_normal(X[300:700])
    assert (monitor.ready_, monitor.n_samples_seen_) == (True, 0)
    X[800:, 0] += 8
    assert np.flatnonzero(monitor.observe_many(X[700:]).alarm).tolist() == [*range(100, 200)]


def test_sensitivity_and_duration_trade_detection_for_quiet():
    X = plant(1500)
    X[600:, 0] += np.linspace(0, 1.5, 900)
    counts = [Monitor(sensitivity=s).observe_many(X).alarm.sum() for s in (0.5, 1, 2)]
    assert counts[0] < counts[1] < counts[2]
    X = plant(900)
    X[600:603, 0] += 9
    X[700:800, 0] += 9
    assert [event.start for event in warmed(X, min_duration=15).events_] == [714]


def test_expected_values_ignore_the_faulty_sensor_and_bands_hold():
    X = 50 + 3 * plant(1500)
    faulty = X.copy()
    faulty[1200:, 2] += 30
    faulty[::5, 6] = np.nan
    monitor = warmed(faulty[:1300])
    single = monitor.expected(faulty[1300])
    readings, (value, low, high) = Monitor().explain_many(faulty)
    assert_array_equal(readings, Monitor().observe_many(faulty))
    assert_array_equal(single, [value[1300], low[1300], high[1300]])
    assert np.isnan(value[:500]).all()
    assert ((low < X) & (high > X))[500:].mean(axis=0).min() > 0.98
    assert (high - low)[500:].max() < 7


@pytest.mark.parametrize("columns", [np.s_[2], np.s_[:]])
def test_the_loss_of_a_faulty_sensor_is_no_recovery(columns):
    X = plant(1300)
    X[700:750, 2] += 8
    X[750:1000, columns] = np.nan
    monitor = warmed(X[:1000], accept_after=None if columns == 2 else 100)
    assert 2 in monitor.lost_
    assert {event.kind for event in monitor.open_events_} == {"alarm", "lost"}
    monitor.learn_many(X[1000:])
    assert (monitor.open_events_, monitor.lost_, monitor.n_modes_) == ([], (), 1)


def test_a_frame_names_the_sensors_and_an_unwatched_one_is_named():
    frame = pd.DataFrame(plant(700), columns=list("abcdefgh"))
    frame.loc[5:, "h"] = np.nan
    frame.loc[600:, "c"] += 8
    monitor = Monitor()
    monitor.learn_normal(frame[:500])
    monitor.observe_many(frame[500:].iloc[:, ::-1])
    assert (monitor.unwatched_, monitor.events_[0].sensors) == (("h",), ("c",))
    assert np.isnan(monitor.expected(frame.iloc[0]).value).tolist() == [False] * 7 + [True]


@SEEDS
def test_a_small_bias_is_drift_within_a_hundred_rows(seed):
    X = np.random.default_rng(seed).standard_normal((1500, 4))
    X[1400:, 3] += 1
    monitor = Monitor()
    drift = monitor.observe_many(X).drift
    assert drift[-1] and not drift[:1400].any()
    assert monitor.drifting_[0] == monitor.open_events_[0].sensors[0] == 3


@pytest.mark.parametrize("spread", [15, 200])
def test_angles_wrap(spread):
    X = plant(1500)
    wind = spread * X[:, 0]
    X[:, 0], X[:, 1] = wind % 360, (wind + 40 + 10 * plant(1500, 1)[:, 0]) % 360
    monitor = warmed(X[:1300], angles=[0, "yaw"], feature_names=["wind", "yaw", *"cdefgh"])
    assert monitor.events_ == []
    turned = copy.deepcopy(monitor).observe_many(X[1300:] + 360 * np.eye(8)[0])
    assert_allclose(turned.score, copy.deepcopy(monitor).observe_many(X[1300:]).score)
    X[1300:, 1] = (X[1300:, 1] + 120) % 360
    assert monitor.observe_many(X[1300:]).alarm.mean() > 0.9
    with pytest.raises(ValueError, match="angles has 'north'"):
        Monitor(angles=["north"]).learn_one(X[0])


def test_an_angle_that_goes_all_round_raises_no_alarm():
    X = plant(3000)
    X[:, 0] = np.cumsum(np.random.default_rng(1).normal(0.5, 4, 3000)) % 360
    assert len(set(X[500:, 0] // 30)) == 12
    assert Monitor(angles=[0]).observe_many(X).alarm.mean() < 0.01


def test_three_products_that_were_each_seen_once_are_three_modes():
    product = np.arange(1500) // 167 % 3
    monitor = Monitor()
    readings = monitor.observe_many(plant(1500) + 20 * product[:, None])
    assert (monitor.n_modes_, monitor.events_) == (3, [])
    assert len(set(zip(product[500:], readings.mode[500:], strict=True))) == 3


def test_slow_moves_are_not_learned_into_a_mode():
    X, runs = stopping(8000, ramp=20)
    monitor = warmed(X[:7950])
    assert runs[7950] and monitor.events_ == []
    _, low, high = monitor.expected(np.full(8, np.nan))
    assert_allclose(high - low, 6, rtol=0.2)


def test_usual_moves_start_no_event_during_a_standing_fault():
    X, _ = stopping(2000, ramp=10)
    X[660:, 2] += 8
    (event,) = warmed(X).events_
    assert event.start < 665 and event.end is None


@pytest.mark.parametrize("faulty", [[2], [0, 2, 4, 6]])
def test_faulty_sensors_that_are_lost_outlast_a_further_fault(faulty):
    X = plant(1300)
    X[700:, faulty] += 12
    X[850:1000, 5] += 8
    X[900:, faulty] = np.nan
    assert Monitor().observe_many(X).alarm[700:].all()


def test_a_sensor_added_during_an_alarm_is_saved():
    X = plant(800)
    X[700:, 2] += 8
    monitor = warmed(X[:750, :7])
    monitor.widen(8)
    monitor.learn_many(X[750:780])
    assert_array_equal(copy.deepcopy(monitor).observe_many(X[780:]), monitor.observe_many(X[780:]))
