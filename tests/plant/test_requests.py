"""A request is carried out once, whoever holds the state and whenever a process dies."""

import os
from pathlib import Path

import pytest

from streampca.plant import Fleet, locked, request, requests
from tests.plant.tables import healthy, watched

STATE = Path("state.npz")


@pytest.fixture(autouse=True)
def state(folder, monkeypatch):
    monkeypatch.setattr(requests, "PATIENCE", 0)
    frame = healthy(650)
    frame.loc[600:, "flow"] += 10
    watched(frame).save(STATE)
    STATE.chmod(0o640)


def leave_a_request(verdict="seen"):
    """As when the holder of the state is killed before it looks."""
    with locked(STATE), pytest.raises(TimeoutError, match="has not confirmed"):
        request(STATE, "answer", id="alarm/601", verdict=verdict)
    return max(Path().glob("*.request"))


def verdicts():
    return [answer.verdict for answer in Fleet.load(STATE).answers.log]


def test_an_idle_state_is_changed_at_once_and_a_refusal_leaves_it_alone():
    before = STATE.read_bytes()
    with pytest.raises(ValueError, match="no event"):
        request(STATE, "answer", id="alarm/1", verdict="seen")
    assert STATE.read_bytes() == before
    assert "acknowledged" in request(STATE, "answer", id="alarm/601", verdict="seen")
    assert verdicts() == ["seen"] and not list(Path().glob(".*"))


def test_requests_that_were_left_come_first_and_have_the_states_permissions():
    assert leave_a_request().stat().st_mode & 0o777 == 0o640
    leave_a_request("fault")
    request(STATE, "answer", id="alarm/601", verdict="undo")
    assert verdicts() == ["seen", "fault", "undo"] and not list(Path().glob(".*"))


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_holder_that_dies_midway_neither_loses_nor_repeats_a_request(monkeypatch, is_saved):
    def die(*_):
        raise SystemExit

    path = leave_a_request()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(*(requests, "discard") if is_saved else (Fleet, "save"), die)
        requests.serve(Fleet.load(STATE), STATE, requests.waiting(STATE), print)
    assert path.exists()
    request(STATE, "set", sensitivity=2)
    assert verdicts() == ["seen"] and not path.exists()


@pytest.mark.parametrize("content", [b"", b"[]", b'{"verb": "save", "arguments": {"path": "x"}}'])
def test_a_broken_request_does_nothing(content):
    leave_a_request().write_bytes(content)
    request(STATE, "set", sensitivity=2)
    assert verdicts() == [] and sorted(os.listdir()) == ["rows.parquet", "state.npz"]


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="needs to change owners")
def test_owners_are_kept_and_a_strangers_request_is_ignored():
    os.chown(STATE, 1234, 1234)
    path = leave_a_request()
    assert path.stat().st_uid == 1234
    os.chown(path, 4321, 4321)
    request(STATE, "set", sensitivity=2)
    assert verdicts() == [] and STATE.stat().st_uid == 1234
