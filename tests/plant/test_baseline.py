"""A bad warm-up is named, and the option that is advised really helps."""

import re
import shlex

import numpy as np
import pytest
from scipy.signal import lfilter

from streampca.plant import Fleet, Mark, wording
from tests.plant.tables import at, healthy, watch, watched


def doubts(results):
    notices = (notice for each in results for notice in each.notices)
    return [n.text for n in notices if isinstance(n, Mark) and n.kind == "baseline"]


def flagged(fleet):
    totals = fleet.assets[None].journal.totals
    return max(totals["alarm"], totals["drift"]) / totals["scored"]


@pytest.mark.parametrize("memory", [0, 0.9, 0.97])
def test_steady_plants_raise_no_doubt(memory):
    frame = healthy(600)
    noise = lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(900, 20)), axis=0)
    frame[[f"s{j}" for j in range(20)]] = noise[300:]
    assert wording.advice(watched(frame)) == []


def test_a_trend_is_named_when_the_warm_up_ends():
    frame = healthy(520)
    frame["heat"] += np.linspace(0, 12, 520)
    (doubt,) = doubts(watch(Fleet(), frame))
    assert "a trend in heat," in doubt and "--warmup 2000" in doubt


@pytest.mark.parametrize("options", [{}, {"healthy": [f"..{at(499)}"]}])
def test_an_upset_is_named_and_the_advised_periods_leave_it_out(options):
    frame = healthy()
    frame.loc[200:259, "pressure"] += 12
    (doubt,) = doubts(watch(Fleet(), frame, **options))
    assert f"an upset of pressure from {at(200)} to {at(259)}" in doubt
    periods = shlex.split(doubt.partition("Start again with")[2].rstrip("."))[1::2]
    assert periods == [f"{at(0)}..{at(199)}", f"{at(260)}..{at(499)}"]
    assert not doubts(watch(fleet := Fleet(), frame, healthy=periods))
    assert fleet.events()[-1].start == 200


def test_a_missed_cycle_is_named_and_the_advised_warm_up_covers_it():
    frame = healthy(12_000)
    frame["heat"] += 15 * np.cos(np.arange(12_000) * 2 * np.pi / 6000)
    fleet = watched(frame, adapt=False)
    (doubt,) = [line for line in wording.advice(fleet) if "cycle" in line]
    assert "heat left its range" in doubt
    better = watched(frame, adapt=False, warmup=re.search(r"--warmup (\d+)", doubt)[1])
    assert flagged(fleet) > 0.5 and flagged(better) < 0.1


def test_a_fault_that_stands_is_not_taken_for_a_cycle():
    frame = healthy(2000)
    frame.loc[900:, "heat"] += 15
    (line,) = wording.advice(watched(frame))
    assert "streampca answer" in line


def test_a_sensor_that_goes_further_than_the_inputs_explain_is_not_taken_for_a_cycle():
    frame = healthy(3000)
    frame.loc[900:2000, "heat"] += 15
    assert wording.advice(watched(frame, inputs="flow")) == []
