from pathlib import Path

import numpy as np
import pytest

from streampca.plant import Backtest, Incident, read_incidents
from tests.plant.tables import at, healthy, watched


def test_an_incident_that_names_its_sensors_is_caught_only_by_those():
    frame = healthy()
    frame.loc[600:640, "flow"] += 10
    cells = ["", "heat", "FLOW", '"heat, fl*"', "heat|pressure"]
    Path("log.csv").write_text(
        "name,tags,start,end\n" + "".join(f"x,{c},{at(600)},{at(640)}\n" for c in cells)
    )
    verdicts = Backtest(watched(frame), read_incidents("log.csv")).verdicts()
    assert [verdict.caught for verdict in verdicts] == [True, False, True, True, False]
    assert verdicts[1].remark == "the events during it blamed other sensors"


def test_a_misspelt_sensor_is_refused():
    with pytest.raises(ValueError, match="did you mean flow"):
        Backtest(watched(healthy(50)), [Incident(at(1), at(2), "x", sensors=["flwo"])]).verdicts()


@pytest.mark.parametrize(("length", "n_spikes"), [(20, 5), (100, 5), (100, 40)])
def test_the_chance_is_the_share_of_random_incidents_that_are_caught(length, n_spikes):
    frame, rng = healthy(4500), np.random.default_rng(1)
    frame.loc[rng.integers(700, 4300, n_spikes), "flow"] += 100
    incidents = [Incident(at(a), at(a + length), "") for a in range(500, 4500 - length, 13)]
    verdicts = Backtest(watched(frame), incidents).verdicts()
    caught = np.mean([verdict.caught for verdict in verdicts])
    assert caught > 0.02 and verdicts[0].chance == pytest.approx(caught, abs=0.03)
