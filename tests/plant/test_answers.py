import pickle
from functools import cache

import numpy as np
import pytest

from streampca.plant import Fleet, report_page
from tests.plant.tables import at, healthy, pumps, watch, watched


def moved(first, last=None, seed=0):
    """A pump whose flow is high from one minute to another."""
    frame = healthy(1500, seed)
    frame.loc[first:last, "flow"] += 10
    return frame


def between(frame, first, end):
    return frame[(frame.time >= at(first)) & (frame.time < at(end))]


def flagged(fleet, frame):
    """The share of each asset's rows that are in alarm or adrift."""
    results = [each for each in watch(fleet, frame) if each.rows]
    flags = np.concatenate([each.readings.alarm | each.readings.drift for each in results])
    assets = np.concatenate([each.assets or [""] * len(each.rows) for each in results])
    return {name: flags[assets == name].mean() for name in sorted(set(assets.tolist()))}


def reloaded(fleet):
    fleet.save("state.npz")
    return Fleet.load("state.npz")


def test_normal_teaches_one_asset_and_undo_takes_it_back():
    frame = pumps(a=moved(600), b=moved(600, seed=1))
    fleet = watched(between(frame, 0, 750))
    reply = fleet.answer("a/alarm/601", "normal", "new set point")
    assert "for a alone" in reply.text and reply.notices[0].outcome == "accepted"
    assert {event.asset for event in fleet.open_entries()} == {"b"}
    fleet = reloaded(fleet)
    assert flagged(fleet, between(frame, 750, 1000)) == {"a": 0, "b": 1}

    assert "unlearned" in fleet.answer("a/alarm/601", "undo").text
    fleet = reloaded(fleet)
    assert flagged(fleet, between(frame, 1000, 1200))["a"] > 0.9
    assert [(a.verdict, a.note) for a in fleet.answers.log] == [
        ("normal", "new set point"),
        ("undo", ""),
    ]
    assert not fleet.answers.standing and "Undone at" in report_page(fleet)


@pytest.mark.parametrize(("verdict", "share"), [("normal", 0), ("seen", 1)])
def test_only_normal_teaches_an_event_that_has_ended(verdict, share):
    frame = moved(600, 700)
    frame.loc[1200:, "flow"] += 10
    fleet = watched(frame[:1200])
    assert not fleet.open_entries()
    fleet.answer("alarm/601", verdict)
    assert flagged(reloaded(fleet), frame[1200:])[""] == pytest.approx(share, abs=0.1)


def test_a_confirmed_fault_is_never_learned():
    frame = moved(600)
    fleet = watched(frame[:700], accept_after=200)
    fleet.answer("alarm/601", "fault", "<b>seal</b>")
    for event in fleet.open_entries():
        with pytest.raises(ValueError, match="undo that answer first"):
            fleet.answer(event.id, "normal")
    with pytest.raises(ValueError, match="confirmed as a fault"):
        fleet.accept()
    fleet = reloaded(fleet)
    assert flagged(fleet, frame[700:1200]) == {"": 1}
    watch(fleet, frame[:1200], healthy=[f"{at(400)}..{at(1100)}"])
    assert flagged(fleet, frame[1200:]) == {"": 1}
    assert "Answered fault" in (page := report_page(fleet)) and "&lt;b&gt;seal" in page


@cache
def troubled():
    lost = healthy(seed=1)
    lost.loc[600:, "heat"] = np.nan
    return watched(between(pumps(a=moved(600), b=lost), 0, 700))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda fleet: fleet.answer("a/alarm/7", "seen"), "no event 'a/alarm/7'; open now: .*601"),
        (lambda fleet: fleet.answer("a/alarm/601", "fine"), "one of normal, seen"),
        (lambda fleet: fleet.answer("a/alarm/601", "undo"), "no answer to undo"),
        (lambda fleet: fleet.answer("a/alarm/601", "normal", "x" * 10**4), "at most"),
        (lambda fleet: fleet.answer(fleet.assets["b"].open_events()[0].id, "normal"), "mute"),
        (lambda fleet: fleet.set("c", sensitivity=2), "no asset 'c'"),
        (lambda fleet: fleet.set(sensitivity=-1, mute=["flow"]), "sensitivity"),
        (lambda fleet: fleet.set(sensitivity=2, mute=["flwo"]), "did you mean flow"),
        (lambda fleet: fleet.set(rebaseline=True), "--asset"),
    ],
)
def test_a_refused_change_changes_nothing(change, message):
    fleet = troubled()
    before = pickle.dumps(fleet)
    with pytest.raises(ValueError, match=message):
        change(fleet)
    assert pickle.dumps(fleet) == before


def test_a_muted_sensor_raises_nothing_until_it_is_unmuted():
    frame = pumps(a=moved(600), b=moved(600, seed=1))
    fleet = watched(between(frame, 0, 700))
    assert "Ended: a/alarm/601" in fleet.set("a", mute=["FLOW"]).text
    shares = flagged(fleet := reloaded(fleet), between(frame, 700, 1000))
    assert shares["a"] < 0.05 and shares["b"] == 1
    assert "Muted: flow, on a" in report_page(fleet)
    fleet.set("a", unmute=["flow"])
    assert flagged(fleet, between(frame, 1000, 1200))["a"] > 0.9


def test_accepting_is_an_answer_and_can_be_undone():
    frame = moved(600)
    fleet = watched(frame[:750])
    assert fleet.accept()[0].outcome == "accepted" and not fleet.open_entries()
    fleet.answer("alarm/601", "undo")
    assert flagged(fleet, frame[750:900])[""] > 0.9


def test_a_setting_holds_for_one_asset_or_for_those_to_come():
    fleet = watched(pumps(a=healthy(10), b=healthy(10)))
    fleet.set_options(sensitivity=3)  # which waits for the next row
    fleet.set(sensitivity=2)
    fleet.set("a", sensitivity=0.5)
    watch(fleet := reloaded(fleet), pumps(a=healthy(20), b=healthy(20), c=healthy(20)))
    assert [asset.monitor.sensitivity for asset in fleet.assets.values()] == [0.5, 2, 2]


def test_a_new_baseline_is_one_assets():
    frame = pumps(a=moved(600), b=moved(600, seed=1))
    fleet = watched(between(frame, 0, 700))
    assert fleet.set("a", rebaseline=True).notices[-1].kind == "warmup"
    fleet = reloaded(fleet)
    assert flagged(fleet, between(frame, 700, 1500)) == {"a": 0, "b": 1}
    assert fleet.assets["a"].monitor.ready_
