"""Accuracy on the Tennessee Eastman process, a real historian export and simulated rigs."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import monitor as trials
from streampca import Monitor


@pytest.fixture(scope="module")
def tep(reference):
    data = np.load(reference("tep.npz"))
    return data["train"].astype(float), data["test"].astype(float)


@pytest.fixture(scope="module")
def monitor(tep):
    return trials.warmed(tep[0])


@pytest.mark.parametrize(
    ("options", "least"), [({}, 82), ({"lags": 2, "adapt": False, "warmup": 500}, 83.3)]
)
def test_detection_and_false_alarms(tep, options, least):
    """The second case found 83.5% while an alarm lingered after its sensor was back.

    Rows between a fault's bursts count as faulty here, but on solar inverters they are false flags.
    """
    detection, false_alarms = trials.rates(trials.alarms(*tep, **options))
    assert detection >= least
    assert false_alarms <= 1


def test_missing_sensors_raise_no_alarms(tep, monitor):
    assert trials.missing_sensor_alarms(monitor, tep[1][0]) <= 3


def test_holes_everywhere_cost_little(tep):
    rng = np.random.default_rng(0)
    train, runs = (np.where(rng.random(X.shape) < 0.1, np.nan, X) for X in tep)
    detection, false_alarms = trials.rates(trials.alarms(train, runs))
    assert detection >= 76
    assert false_alarms <= 2


def test_a_biased_sensor_is_ranked_first(tep, monitor):
    assert trials.blame_accuracy(monitor, tep[1][0], tep[0].std(axis=0)) >= 95


@pytest.mark.parametrize("cells", [np.s_[499, 8], np.s_[0, :], np.s_[200:230, 20]])
def test_spikes_in_the_warm_up_do_no_harm(tep, cells):
    spiked = tep[0].copy()
    spiked[cells] = 1e6
    detection, false_alarms = trials.rates(trials.alarms(spiked, tep[1]))
    assert detection >= 78
    assert false_alarms <= 2


def test_the_margin_of_the_alarm_alone(reference):
    reference("plants/batadal.npz")
    found, false = trials.measure(trials.by_monitor, "batadal")[:2]
    assert found - false >= 60


@pytest.mark.parametrize(("name", "least"), [("pronto", 50), ("wells", 80)])
def test_the_margin_where_faults_are_slow(reference, name, least):
    """The alarm follows much of these faults as wander, so its own margin is only about 12 and 50.

    Drift shows them. It also shows the healthy wander until somebody answers, hence the operator.
    """
    reference(f"plants/{name}.npz")
    assert trials.answered(name)[2] >= least


def test_a_slow_fault_of_a_battery_is_shown(reference):
    reference("plants/battery.npz")
    assert trials.measure(trials.by_monitor, "battery")[2] >= 85


def test_a_cracked_bearing_and_a_warming_one_are_told_from_the_weather(reference):
    reference("machines/wind_turbine.csv")
    flags, start = trials.turbine()[1], 40 * trials.DAY
    assert flags[trials.CRACK :].mean() >= 0.8
    assert flags[30 * trials.DAY : trials.CRACK].mean() <= 0.05
    monitor, flags = trials.turbine(heat_from=start)
    (event,) = (event for event in monitor.open_events_ if event.kind == "drift")
    assert event.sensors[0] == "b_temp" and start < event.start < start + 14 * trials.DAY
    assert flags[start + 14 * trials.DAY :].all()


def test_inverters_that_stand_still_in_the_sun(reference):
    reference("machines/solar.csv.gz")
    found, false = trials.inverters()
    assert found >= 90 and false <= 5


def test_a_season_does_not_latch_the_alarm(reference):
    reference("plants/gecco.npz")
    (X, faulty, _), *_ = trials.plant_runs("gecco")
    alarm = Monitor(warmup=3000).observe_many(X).alarm
    assert alarm[faulty].mean() > 0.85
    assert alarm[~faulty].mean() < 0.06


def test_a_ramp_on_any_sensor_is_reported(tep, monitor):
    assert max(trials.ramp_delays(monitor, tep[1][0], tep[0].std(axis=0))) < 400


def test_a_healthy_run_has_no_drift_and_no_stuck_analyser(tep, monitor):
    monitor = trials.fresh_run(monitor)
    assert monitor.observe_many(tep[1][0]).drift.mean() <= 0.05
    assert not [event for event in monitor.notices() if event.kind == "stuck"]


def test_rows_rounded_to_four_digits_are_still_normal(tep, monitor):
    rounded = np.vectorize(lambda value: float(f"{value:.4g}"))(tep[1][0])
    assert trials.fresh_run(monitor).observe_many(rounded).alarm.mean() <= 0.02


@pytest.mark.parametrize("options", [{}, {"warmup": 1000}, {"accept_after": 200}])
def test_a_real_export_reads_as_its_separate_upsets(reference, options):
    table = pd.read_csv(reference("plant_export.csv"), index_col=0)
    monitor = trials.warmed(table.apply(pd.to_numeric, errors="coerce").to_numpy(), **options)
    lengths = [(event.end or len(table)) - event.start for event in monitor.events_]
    # Each acceptance ends an event, and the upset that goes on starts another.
    n_accepted = sum(event.outcome == "accepted" for event in monitor.events_)
    assert 5 <= len(lengths) - n_accepted <= 30
    assert max(lengths) < len(table) / 3


@pytest.mark.parametrize("kind", trials.RIGS)
@pytest.mark.parametrize("seed", [20, 21, 22])
def test_a_wandering_rig_is_quiet_until_a_sensor_jumps(kind, seed):
    run = trials.rig(kind, seed)
    run[3400:, 3] += 15 * run[:500, 3].std()
    monitor = Monitor()
    alarm = monitor.observe_many(run).alarm
    assert alarm[500:3400].mean() <= 0.02
    assert alarm[3405:3450].all()
    assert monitor.events_[-1].sensors[0] == 3
