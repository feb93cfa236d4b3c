"""A fleet is whole after an interrupt or an error, and never saves what it could not load."""

import signal
from functools import cache
from pathlib import Path

import pytest

import streampca
from streampca.plant import Fleet, metrics_text, report_page
from streampca.plant.journal import Journal
from tests.plant.tables import at, healthy, pumps, watch, watched

FRAME = pumps(north=healthy(800), south=healthy(800, seed=1))
FRAME.loc[FRAME.time >= at(600), "flow"] += 6
STEPS = [
    (streampca.Monitor, "explain_many"),
    (streampca.Monitor, "learn_normal"),
    (streampca.Monitor, "notices"),
    (Journal, "add_rows"),
    (Journal, "add_notice"),
]
OPTIONS = {"healthy": [f"..{at(499)}"]}


def outputs(fleet):
    assert fleet.events()
    return repr(fleet.events()), metrics_text(fleet), report_page(fleet)


@cache
def uninterrupted():
    watch(fleet := Fleet("pump"), FRAME, **OPTIONS)
    return outputs(fleet)


@pytest.mark.parametrize(("owner", "step"), STEPS)
def test_a_fleet_goes_on_after_ctrl_c_as_if_there_had_been_none(monkeypatch, owner, step):
    original, fleet = getattr(owner, step), Fleet("pump")

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        return original(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, step, interrupted)
        watch(fleet, FRAME, **OPTIONS)
    fleet.save("state.npz")
    for resumed in (Fleet.load("state.npz"), fleet):
        watch(resumed, FRAME, **OPTIONS)
        assert outputs(resumed) == uninterrupted()


def test_an_error_at_one_asset_loses_no_row_of_another(monkeypatch):
    original, fleet = streampca.Monitor.explain_many, Fleet("pump")

    def failing(monitor, rows):
        if len(fleet.assets) == 2:
            raise MemoryError
        return original(monitor, rows)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(streampca.Monitor, "explain_many", failing)
        watch(fleet, FRAME)
    fleet.save("state.npz")
    watch(fleet := Fleet.load("state.npz"), FRAME)
    assert metrics_text(fleet) == metrics_text(watched(FRAME))


@pytest.mark.parametrize("frame", [FRAME, healthy(600)], ids=["group", "single"])
def test_a_state_that_would_not_load_replaces_no_good_one(frame):
    fleet = watched(frame)
    fleet.save("state.npz")
    before = Path("state.npz").read_bytes()
    next(iter(fleet.assets.values())).journal.n_read = -1
    with pytest.raises(streampca.ModelFileError, match="was not written"):
        fleet.save("state.npz")
    assert Path("state.npz").read_bytes() == before


def test_a_users_own_metadata_is_kept():
    monitor = streampca.Monitor(feature_names=["flow", "pressure", "heat"])
    monitor.metadata["site"] = "Unit 7"
    monitor.save("state.npz")
    watch(fleet := Fleet.load("state.npz"), healthy(50))
    fleet.save("state.npz")
    assert Fleet.load("state.npz").assets[None].monitor.metadata == {"site": "Unit 7"}
