import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca.adapters.dask import watch_fleet
from streampca.plant import Backtest, Event, Fleet, Incident, report_page
from streampca.plant.journal import ALONE
from tests.plant.tables import healthy, watch

RNG = np.random.default_rng(0)


def table(rows, **more):
    times = pd.date_range("2025-01-01", periods=len(rows), freq="min")
    return pd.DataFrame(rows, columns=list("abc")[: rows.shape[1]]).assign(time=times, **more)


def watched(fleet, frame, folder, **options):
    frame.to_parquet(folder / "rows")
    return list(fleet.watch(folder / "rows", **options))


def test_the_journal_is_bounded_and_a_backtest_is_not(tmp_path):
    rows = RNG.normal(size=(20_000, 2))
    rows[200::50, 0] = 50
    frame, fleet = table(rows), Fleet(warmup=100, adapt=False)
    backtest = Backtest(fleet, [Incident(str(frame.time[198]), str(frame.time[210]), "First")])
    stream = watched(fleet, frame, tmp_path, warn=lambda _: None)
    for results in stream:
        backtest.add(results.notices)
    journal = fleet.assets[None].journal
    alarms = [event for event in journal.ended if event.kind == "alarm"]
    assert journal.counts["alarm"] > ALONE.events == len(alarms)
    assert len(journal.evidence) <= ALONE.evidence
    assert all(e.end_time == str(frame.time[e.end_row - 1]) for e in alarms)
    assert backtest.verdicts()[0].delay == 120
    assert len(report_page(fleet, backtest=backtest)) < 2e6

    stretches, length = journal.overview.stretches, journal.overview.length
    assert ALONE.stretches / 2 <= len(stretches.starts) <= ALONE.stretches
    by_stretch = frame.groupby((frame.index + 1) // length).a
    assert_array_equal(stretches.least[:, 0], by_stretch.min())
    assert_array_equal(stretches.greatest[:, 0], by_stretch.max())
    assert_allclose(stretches.means()[0][:, 0], by_stretch.mean())


def test_evidence_is_what_the_monitor_expected(tmp_path):
    rows = RNG.normal(size=(800, 3))
    rows[600:630, 2] -= 10
    watched(fleet := Fleet(), table(rows), tmp_path)
    evidence = fleet.assets[None].journal.evidence["alarm/601"]
    _, expected = streampca.Monitor().explain_many(rows)
    assert (evidence.sensors[0], evidence.first_row) == ("c", 561)
    assert_array_equal(
        evidence.values[:, :, 0].T, [each[560:681, 2] for each in (rows, *expected[1:])]
    )


def test_a_standing_alarm_catches_nothing_but_an_early_one_does(tmp_path):
    rows = RNG.normal(size=(1000, 3))
    rows[600:, 0] += 10
    frame = table(rows)
    watched(fleet := Fleet(), frame, tmp_path)
    periods = [(605, 650), (900, 950)]
    incidents = [Incident(str(frame.time[a]), str(frame.time[b]), "") for a, b in periods]
    early, late = Backtest(fleet, incidents).verdicts()
    assert (early.caught, early.delay) == (True, 0)
    assert (late.caught, late.remark) == (False, "an earlier alarm was still standing")


@pytest.fixture(scope="module")
def history():
    parts = [table(RNG.normal(10 * n, 1, (700, 3)), unit=f"p{n}") for n in range(5)]
    parts[3].loc[600:, "b"] += 10
    return pd.concat(parts).sample(frac=1, random_state=0).reset_index(drop=True)


@pytest.mark.parametrize("is_long", [False, True])
def test_dask_gives_what_one_process_does(history, tmp_path, is_long):
    frame = history.melt(["time", "unit"]) if is_long else history
    alone, spread = Fleet("unit", warmup="5h"), Fleet("unit", warmup="5h")
    notices = [n for results in watched(alone, frame, tmp_path) for n in results.notices]
    entries = []
    for rows in (frame[frame.time < "2025-01-01 10:20"], frame):
        entries += watch_fleet(spread, dd.from_pandas(rows, npartitions=3))
    assert (
        {e.id for e in entries}
        == {n.id for n in notices if isinstance(n, Event)}
        >= {"p3/alarm/601"}
    )
    spread.save(tmp_path / "fleet.npz")
    for fleet in (streampca.load(tmp_path / "fleet.npz"), pickle.loads(pickle.dumps(spread))):
        assert fleet.n_rows == 3500
        for name, asset in alone.assets.items():
            row = np.full(3, 10.0 * int(name[1]))
            assert_allclose(fleet.assets[name].monitor.score_one(row), asset.monitor.score_one(row))


def test_dask_needs_times(history):
    with pytest.raises(ValueError, match="column of times"):
        watch_fleet(Fleet("unit"), dd.from_pandas(history.drop(columns="time"), npartitions=2))


def test_a_saved_state_takes_a_new_sensor_but_not_one_that_was_ignored():
    frame = healthy(2500).assign(setting=np.arange(2500) % 7)
    frame.loc[2300:, "heat"] += 10
    watch(fleet := Fleet(), frame[:700].drop(columns="heat"), ignore=["setting"])
    for rows in (frame[700:1500], frame[1500:].drop(columns="setting")):
        fleet.save("state.npz")
        watch(fleet := Fleet.load("state.npz"), rows)
    assert fleet.names == ["flow", "pressure", "heat"]
    assert {(e.sensors[0], e.start // 10) for e in fleet.events()} == {("heat", 230)}


def test_a_monitor_without_names_takes_its_columns_numbers():
    rows = RNG.normal(size=(700, 3))
    rows[600:, 1] += 10
    (monitor := streampca.Monitor()).learn_many(rows)
    monitor.save("state.npz")
    fleet = Fleet.load("state.npz")
    assert {event.sensors[0] for event in fleet.open_entries()} == {"column2"}
    assert "Ended: alarm/601" in fleet.set(mute=["column2"]).text


def test_inputs_explain_the_other_sensors_and_take_no_blame():
    frame = healthy()
    frame.loc[700:, "flow"] += 10
    watch(fleet := Fleet(inputs="FLO*"), frame)
    assert fleet.assets[None].monitor.inputs == ["flow"]
    assert not any("flow" in event.sensors for event in fleet.events())
