"""The monitor, unattended on a live feed."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streampca
from streampca.cli import main
from streampca.cli.monitor import command as monitor_command
from streampca.cli.monitor import run
from tests.cli.test_monitor_command import FRAME, NAMES, ROWS, TIMES, Page

HEADER, *LINES = FRAME.to_csv(lineterminator="\n").splitlines(keepends=True)
FILES = "--state s.npz --out scores.csv --report r.html"
DOCS = Path(__file__).parents[2] / "docs/plant.md"
SCRIPT = (
    "import sys; from streampca.cli import main; from streampca.cli.monitor import run; "
    "run.SAVE_SECONDS, run._LULL_SECONDS = 0.2, 0.5; sys.exit(main())"
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(monitor_command, "LOCK_SECONDS", 0)
    FRAME.to_csv("plant.csv")


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def next_with(process, **fields):
    while not fields.items() <= (notice := json.loads(process.stdout.readline())).items():
        pass
    return notice


@contextmanager
def started(options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", SCRIPT, "monitor", "--json", *options.split()]
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


class Threaded:
    """A command between two pipes, in a thread. That starts far sooner than a process."""

    def __init__(self, pool, patch, arguments):
        (fed, feed), (heard, said) = os.pipe(), os.pipe()
        self.stdin, self.stdout = os.fdopen(feed, "w", 1), os.fdopen(heard)
        patch.setattr(sys, "stdin", os.fdopen(fed))
        patch.setattr(sys, "stdout", output := os.fdopen(said, "w"))
        self.status = pool.submit(main, arguments)
        self.status.add_done_callback(lambda _: output.close())

    def finish(self, feed=""):
        """End the feed, and return the rest of the output."""
        self.stdin.write(feed)
        self.stdin.close()
        return self.stdout.read()


@contextmanager
def threaded(options, command="monitor --json"):
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr(run.Run, "_catching_signals", lambda _: nullcontext())
        patch.setattr(run, "SAVE_SECONDS", 0.2)
        patch.setattr(run, "_LULL_SECONDS", 0.5)
        thread = Threaded(pool, patch, f"{command} {options}".split())
        with sys.stdin, thread.stdout:
            try:
                yield thread
            finally:
                thread.stdin.close()
                thread.status.result(120)


@contextmanager
def in_alarm(options=FILES, start=started):
    """A monitor that has been fed through a pipe, up to the first row of the fault."""
    with start(f"- {options}") as process:
        process.stdin.write("".join([HEADER, *LINES[:550], '1,"2\n', *LINES[550:601]]))
        next_with(process, start_row=601)
        yield process


def saved_rows():
    return Path("s.npz").exists() and streampca.load("s.npz").n_samples_seen_


def test_a_signal_ends_a_live_feed_in_order():
    """The shift in test_shift.py ends with SIGINT."""
    with in_alarm() as process:
        assert len(pd.read_csv("scores.csv")) == 601
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
        assert json.loads(process.stdout.readlines()[-1])["skipped_lines"] == 1
        assert process.stderr.read() == (
            "streampca: warning: line 552 is skipped: a quote is not closed\n"
        )
    assert saved_rows() == 601
    assert "still open" in Page("r.html").text


def test_a_state_has_one_owner_and_a_kill_loses_nothing(capsys):
    with in_alarm():
        eventually(lambda: saved_rows() == 601)
        eventually(lambda: Path("r.html").exists() and "still open" in Page("r.html").text)
        assert main(["monitor", "plant.csv", "--state", "s.npz"]) == 1
        assert "in use by another process" in capsys.readouterr().err
    assert main(["monitor", "plant.csv", *FILES.split()]) == 0
    assert f"{TIMES[600]}  ALARM still open  TI2" in capsys.readouterr().out
    main(["monitor", "plant.csv", "--out", "whole.csv"])
    assert Path("scores.csv").read_text() == Path("whole.csv").read_text()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no device that is always full")
def test_a_full_disk_ends_neither_the_feed_nor_the_state(capsys):
    with in_alarm("--state s.npz --out /dev/full", threaded) as process:
        out = process.finish("".join(LINES[601:]))
    assert (process.status.result(), saved_rows()) == (1, 900)
    err = capsys.readouterr().err
    assert "/dev/full cannot be written" in err and "/dev/full lacks 900 rows" in err
    assert json.loads(out.splitlines()[-1])["rows"] == 900


@pytest.mark.parametrize("feed_ends", [True, False])
def test_a_closed_output_leaves_whole_scores_or_a_failure(feed_ends):
    with in_alarm(start=threaded) as process:
        process.stdout.close()
        process.stdin.write("".join(LINES[601:]))
        if feed_ends:
            process.stdin.close()
        assert process.status.result(60) == (0 if feed_ends else 1)
    assert saved_rows() == len(pd.read_csv("scores.csv")) == 900


def test_scores_go_on_in_a_file_that_is_emptied_meanwhile():
    FRAME[:100].to_csv("history.csv")
    assert main(["monitor", "history.csv", *FILES.split()]) == 0
    with in_alarm(start=threaded) as process:
        os.truncate("scores.csv", 0)  # as logrotate does
        process.finish("".join(LINES[601:]))
    assert process.status.result() == 0
    assert len(Path("scores.csv").read_text().splitlines()) == 299


def test_a_silent_feed_or_asset_raises_an_event():
    with threaded("- --group unit --timeout 0.5s") as process:
        first = next_with(process, kind="silence", event="start", asset=None)
        process.stdin.write(f"unit,{HEADER}a,{LINES[0]}b,{LINES[0]}")
        assert next_with(process, kind="silence", event="end")["id"] == first["id"]
        for line in LINES[1:20]:
            process.stdin.write(f"a,{line}")
            time.sleep(0.1)
        assert next_with(process, kind="silence", asset="b")["start_time"] == TIMES[0]


def test_a_pipe_waits_for_its_healthy_period():
    options = "--healthy 2024-01-01T02:00..2024-01-01T09:00 --min-duration 2min --out"
    with threaded(f"- {options} piped.csv") as process:
        process.finish(HEADER + "".join(LINES))
    main(["monitor", "plant.csv", *options.split(), "named.csv"])
    assert Path("piped.csv").read_text() == Path("named.csv").read_text()


def test_a_sensor_that_joins_a_feed_is_watched_and_fitted():
    fields = [dict(zip(NAMES, row, strict=True)) for row in ROWS.tolist()]
    early = np.random.default_rng(1).normal(size=(1100, 2))  # more rows than a block has
    feed = "".join(
        json.dumps(row) + "\n" for row in [{"FI1": a, "PI3": b} for a, b in early] + fields
    )

    def piped(line):
        with threaded(line, command="") as process:
            printed = process.finish(feed)
        assert process.status.result() == 0
        return printed

    assert "row 1,701  ALARM starts  TI2" in piped("monitor - --state s.npz")
    assert streampca.load("s.npz").feature_names == ["FI1", "PI3", "TI2"]
    piped("fit - --save m.npz")
    assert streampca.load("m.npz").mean_[2] == pytest.approx(ROWS[:, 1].mean(), abs=0.01)


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_the_documented_mqtt_recipe():
    broker = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
    if not (broker and shutil.which("mosquitto_sub")):
        pytest.skip("mosquitto and its clients are not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    Path("broker.conf").write_text(
        f"listener {port} 127.0.0.1\nallow_anonymous true\nlog_type all\n"
    )
    local = f"-h 127.0.0.1 -p {port}"
    recipe = re.search(
        r"^mosquitto_sub .*?mosquitto_pub [^\n]*", DOCS.read_text("utf-8"), re.M | re.S
    )[0]
    recipe = recipe.replace("-h broker", local).replace(
        "streampca", f"{sys.executable} -m streampca"
    )
    assert recipe.count(f"{local} -q 1") == 2
    FRAME[:580].to_csv("history.csv")
    assert main(["monitor", "history.csv", "--state", "pumps.npz"]) == 0
    messages = (
        FRAME[570:610].reset_index().melt("time", var_name="tag").sort_values("time", kind="stable")
    )

    with open("log", "w") as log, running([broker, "-c", "broker.conf"], stderr=log):
        eventually(lambda: " running" in Path("log").read_text())
        listener = f"mosquitto_sub {local} -W 120 -t alarms/#".split()
        with running(listener, stdout=subprocess.PIPE) as alarms, running(recipe, shell=True):
            eventually(lambda: Path("log").read_text().count("Sending SUBACK") == 2)
            publisher = f"mosquitto_pub {local} -q 1 -t plant/pumps/tags -l".split()
            feed = messages.to_json(orient="records", lines=True)
            subprocess.run(publisher, input=feed, text=True, check=True, timeout=60)
            alarm = next_with(alarms, kind="alarm")
    assert (alarm["start_time"], alarm["sensors"][0]) == (TIMES[600], "TI2")


def test_a_feed_whose_rows_are_skipped_raises_an_event():
    with threaded("- --metrics m.prom") as process:
        process.stdin.write("".join([HEADER, *LINES[:100]]))
        eventually(lambda: Path("m.prom").exists())
        process.stdin.write("".join(line.rpartition(",")[0] + ",1,2\n" for line in LINES[100:160]))
        start = next_with(process, kind="skipping", event="start")
        eventually(lambda: 'kind="skipping"} 1.0' in Path("m.prom").read_text())
        process.stdin.write("".join(LINES[160:260]))
        assert next_with(process, kind="skipping", event="end")["id"] == start["id"]


def test_a_clock_that_is_set_back_is_followed_with_a_notice():
    back = FRAME[700:].set_axis(TIMES[400:600]).to_csv(header=False, lineterminator="\n")
    with threaded(f"- {FILES}") as process:
        process.stdin.write("".join([HEADER, *LINES[:700]]))
        next_with(process, start_row=601)
        process.stdin.write(back)
        assert next_with(process, event="clock")["seconds"] == pytest.approx(5 * 3600, abs=120)
    assert saved_rows() == 900 and "row 600" in Page("r.html").text
