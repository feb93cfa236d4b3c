"""The shift of docs/plant.md, on a monitor that reads a real pipe."""

import json
import signal
from pathlib import Path

import pandas as pd
import pytest

from streampca.cli import main
from tests.cli.test_monitor_command import Page
from tests.cli.test_monitor_feeds import eventually, next_with, started
from tests.plant.tables import at, healthy, pumps

FILES = "--state pumps.npz --report pumps.html --metrics pumps.prom --sensors-out sensors.csv"
NORTH, SOUTH = healthy(1100), healthy(1100, seed=1)
NORTH.loc[600:, "pressure"] += 6  # a new set point
SOUTH.loc[640:, "flow"] -= 12  # a blocked inlet
FRAME = pumps(north=NORTH, south=SOUTH)


def lines(first, end, header=False):
    rows = FRAME[(FRAME.time >= at(first)) & (FRAME.time < at(end))]
    return rows.to_csv(index=False, header=header, lineterminator="\n")


def metric(name, asset):
    return float(
        Path("pumps.prom").read_text().partition(f'{name}{{asset="{asset}"}}')[2].split()[0]
    )


@pytest.fixture
def say(tmp_path, monkeypatch, capsys):
    """Runs a command on the state, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def say(command, *arguments, status=0):
        assert main([command, *arguments, "--state", "pumps.npz"]) == status
        return "".join(capsys.readouterr())

    return say


def test_a_shift_from_the_first_alarm_to_its_answer(say):
    def events():
        return {
            event["id"]: event for event in map(json.loads, say("events", "--json").splitlines())
        }

    def open_on():
        return {event["asset"] for event in events().values() if event["end_row"] is None}

    Path("history.csv").write_text(lines(0, 580, header=True))
    say("monitor", "history.csv", "--group", "pump")
    assert "There is no event" in say("events")

    with started(f"- {FILES}") as monitor:
        monitor.stdin.write(lines(580, 750, header=True))
        north = next_with(monitor, kind="alarm", asset="north")["id"]
        alarm = next_with(monitor, kind="alarm", asset="south")
        south = alarm["id"]
        eventually(
            lambda: Path("pumps.prom").exists() and metric("rows_read_total", "south") == 750
        )
        assert open_on() == {"north", "south"} and alarm.keys() <= events()[south].keys()
        assert "below its expected 120" in say("events")

        # The feed is silent from here on.
        assert "open now" in say("answer", "north/alarm/1", "seen", status=1)
        assert "for north alone" in say("answer", north, "normal", "--note", "new set point")
        assert next_with(monitor, event="end", id=north)["outcome"] == "accepted"
        assert "confirmed as a fault" in say("answer", south, "fault", "--note", "inlet blocked")
        assert "undo that answer first" in say("answer", south, "normal", status=1)
        assert "sensitivity is 0.8" in say("set", "--asset", "north", "--sensitivity", "0.8")
        eventually(lambda: "inlet blocked" in Page("pumps.html").text)
        assert (metric("alarm", "north"), metric("alarm", "south")) == (0, 1)
        assert "1 thing needs attention now" in Page("pumps.html").text
        monitor.kill()

    assert (events()[north]["answer"], events()[south]["note"]) == ("normal", "inlet blocked")
    with started(f"- {FILES}") as monitor:
        assert next_with(monitor, resumed=True)["asset"] == "south"
        assert "muted: heat" in say("set", "--asset", "south", "--mute", "heat")  # before any row
        monitor.stdin.write(lines(700, 900, header=True))
        eventually(lambda: metric("rows_read_total", "south") == 900)
        assert open_on() == {"south"}
        assert "unlearned" in say("answer", north, "undo")
        assert "new warm-up" in say("set", "--asset", "south", "--rebaseline")
        monitor.stdin.write(lines(900, 1100))
        eventually(lambda: metric("rows_read_total", "south") == 1100)
        monitor.send_signal(signal.SIGINT)
        monitor.wait(60)
        assert json.loads(monitor.stdout.readlines()[-1])["rows"] == 2200
    assert monitor.returncode == 0 and open_on() == {"north"}
    assert len(pd.read_csv("sensors.csv")) == 2 * 3 * (1100 - 580)
    # No lock or request is left. The kill may have left the draft of a file that was being written.
    assert {path.suffix for path in Path().glob(".*")} <= {".tmp"}
