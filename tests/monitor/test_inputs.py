"""A machine whose temperatures follow its load and the weather."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from benchmarks.monitor import warmed
from streampca.monitor import Monitor

INPUTS = ["load", "air"]


def machine(n_rows=3000, seed=0, season=0.0):
    """The bearing heats with the square of the load, and lags it. `season` warms the later air."""
    rng, time = np.random.default_rng(seed), np.arange(n_rows)
    load = np.repeat(rng.uniform(0, 1, n_rows // 10), 10) + rng.normal(0, 0.02, n_rows)
    air = 15 + 5 * np.sin(time / 23) + season * (time >= 1500) + rng.normal(0, 0.1, n_rows)
    bearing = (
        air + lfilter([0.25], [1, -0.75], 10 * load**2 + 10 * load) + rng.normal(0, 0.3, n_rows)
    )
    flow = 40 * np.sqrt(np.abs(load) + 0.05) + rng.normal(0, 0.5, n_rows)
    return pd.DataFrame({"load": load, "air": air, "bearing": bearing, "flow": flow})


def flags(readings):
    return readings.alarm | readings.drift


@pytest.mark.parametrize("seed", range(3))
def test_a_slow_fault_within_the_usual_range_is_named_and_held(seed):
    table = machine(seed=seed)
    healthy = table["bearing"].to_numpy().copy()
    table["bearing"] += np.clip((np.arange(3000) - 1500) / 500, 0, 1) * 3
    monitor = Monitor(inputs=INPUTS)
    readings, expected = monitor.explain_many(table)
    assert flags(readings)[:1500].mean() < 0.01 and flags(readings)[2000:].all()
    assert monitor.drifting_[0] == "bearing" and monitor.unwatched_ == ()
    assert np.abs(expected.value[500:, 2] - healthy[500:]).mean() < 0.6
    assert np.isnan(expected.value[:, :2]).all()
    assert not monitor.contributions(table.iloc[-1])[:2].any()


def test_new_weather_is_said_and_widens_the_limits_until_it_is_taught():
    table = machine(season=12)
    monitor = Monitor(inputs=INPUTS)
    readings, (_, low, high) = monitor.explain_many(table[:2200])
    assert readings.extrapolating[1500:].all() and readings.extrapolating[:1500].mean() < 0.05
    assert "air" in monitor.extrapolating_ and flags(readings).mean() < 0.01
    width = (high - low)[:, 2]
    assert np.median(width[1500:]) > 3 * np.median(width[500:1500])
    monitor.learn_normal(table[1600:2200])
    table.loc[2800:, "bearing"] += 4
    readings = monitor.observe_many(table[2200:])
    assert readings.extrapolating.mean() < 0.1 and flags(readings)[:600].mean() < 0.01
    assert flags(readings)[620:].all()


@pytest.mark.parametrize("how", ["here and there", "one for long", "all for long"])
def test_a_missing_input_raises_no_alarm_and_hides_no_large_fault(how):
    table = machine()
    table.loc[2500:, "bearing"] += 8
    if how == "here and there":
        table[INPUTS] = table[INPUTS].mask(np.random.default_rng(1).random((3000, 2)) < 0.15)
    else:
        table.loc[1000:2000, INPUTS[: 1 if how == "one for long" else 2]] = np.nan
        table.loc[2700:, "load"] = np.nan
    monitor = Monitor(inputs=INPUTS)
    flagged = flags(monitor.observe_many(table))
    assert flagged[:2500].mean() < 0.01 and flagged[2520:].all()
    assert monitor.lost_ == (() if how == "here and there" else ("load",))


def test_a_spike_in_an_input_and_outages_in_the_warm_up_do_no_harm():
    table = machine()
    table.loc[[100, 900], "air"] = -9999
    is_out = (np.arange(3000) % 200 > 180) & (table["load"] > 0.2)
    table.loc[is_out, "flow"] = 0
    flagged = flags(Monitor(inputs=INPUTS).observe_many(table))[500:]
    assert flagged[is_out[500:]].mean() > 0.95 and flagged[~is_out[500:]].mean() < 0.03


def test_an_input_may_be_an_angle():
    rng = np.random.default_rng(0)
    wind = np.cumsum(rng.normal(0, 15, 1500)) % 360
    X = np.c_[wind, np.sin(np.radians(wind)) + rng.normal(0, 0.05, 1500)]
    X[1400:, 1] += 0.6
    flagged = flags(Monitor(inputs=[0], angles=[0]).observe_many(X))
    assert not flagged[:1400].any() and flagged[1405:].all()


def test_a_late_sensor_is_predicted_from_the_inputs_too():
    table = machine()
    table.loc[:800, "bearing"] = np.nan
    table.loc[2500:, "bearing"] += 4
    flagged = flags(Monitor(inputs=INPUTS).observe_many(table))
    assert flagged[:2500].mean() < 0.01 and flagged[2520:].all()


def test_rows_batches_units_and_a_resumed_monitor_agree():
    X = machine(1700, season=3).to_numpy(copy=True)
    X[::9, 0] = np.nan
    whole, monitor = Monitor(inputs=[0, 1]).observe_many(X), warmed(X[:1400], inputs=[0, 1])
    monitor = copy.deepcopy(monitor)
    singly = [monitor.observe_one(x) for x in X[1400:]]
    assert_array_equal(np.array(singly).T, np.array(whole)[:, 1400:])
    converted = Monitor(inputs=[0, 1]).observe_many((X + 300) * [1e-40, 1e9, 1e40, 3])
    assert_allclose(converted.score, whole.score, rtol=1e-4)


def test_an_input_that_is_not_there_is_refused():
    with pytest.raises(ValueError, match="inputs has 'speed'"):
        Monitor(inputs=["speed"]).learn_many(machine(10))


def test_an_input_that_never_moved_in_the_warm_up_is_outside_its_range_when_it_does():
    X = np.c_[np.repeat([50.0, 60.0], [800, 100]), np.random.default_rng(0).normal(0, 1, 900)]
    X[800:, 1] += 2
    readings = Monitor(inputs=[0]).observe_many(X)
    assert_array_equal(readings.extrapolating, np.arange(900) >= 800)
    assert not flags(readings).any()
