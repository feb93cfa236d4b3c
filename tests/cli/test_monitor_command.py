import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import streampca
from streampca.cli import main
from streampca.cli.monitor.journal import MOST_EVENTS, Journal

NAMES = ["FI1", "TI2", "PI3"]
ROWS = np.random.default_rng(0).normal(size=(900, 3)).round(4)
ROWS[600:640, 1] += 12
TIMES = list(pd.date_range("2024-01-01", periods=900, freq="min").strftime("%d.%m.%Y %H:%M"))
HEADER = "time," + ",".join(NAMES) + "\n"
LINES = [f"{t},{a},{b},{c}\n" for t, (a, b, c) in zip(TIMES, ROWS, strict=True)]


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch, capsys):
    """Runs `streampca monitor` in a folder with plant.csv, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    for name, lines in {"plant": LINES, "early": LINES[:620], "late": LINES[620:]}.items():
        Path(f"{name}.csv").write_text(HEADER + "".join(lines))

    def run(line, status=0):
        assert main(["monitor", *line.split()]) == status
        return capsys.readouterr()

    return run


def records(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


def test_scores_are_those_of_the_library(run):
    run("plant.csv --warmup 300 --lags 2 --no-adapt --out scores.csv")
    scores = pd.read_csv("scores.csv")
    assert list(scores.time) == TIMES
    readings = streampca.Monitor(300, lags=2, adapt=False).observe_many(ROWS)
    for field, expected in readings._asdict().items():
        assert_allclose(scores[field], expected, rtol=1e-12)


def test_events_come_with_times_and_tags(run):
    assert "01.01.2024 10:00  ALARM starts  TI2" in run("plant.csv").out
    *notices, summary = records(run("plant.csv --json"))
    start, end = (n for n in notices if n.get("start_row") == 601 and n["kind"] == "alarm")
    assert (start["event"], start["start_time"], start["sensors"][0]) == (
        "start",
        TIMES[600],
        "TI2",
    )
    assert end["end_time"] == TIMES[end["end_row"] - 1]
    assert 640 <= end["end_row"] < 670
    assert (summary["rows"], summary["scored_rows"]) == (900, 400)


def test_a_resumed_run_equals_one_that_never_stopped(run):
    whole = records(run("plant.csv --json --out whole.csv --report whole.html"))
    options = "--json --state s.npz --out parts.csv --report parts.html"
    parts = records(run(f"early.csv {options}"))[:-1]
    pd.read_csv("late.csv").iloc[:, ::-1].to_csv("plant.csv", index=False)
    assert parts + records(run(f"plant.csv {options}")) == whole
    assert Path("parts.csv").read_text() == Path("whole.csv").read_text()
    assert Path("parts.html").read_text() == Path("whole.html").read_text()


def test_a_resumed_run_says_what_it_cannot_do(run):
    run("early.csv --state s.npz --out scores.csv")
    with open("scores.csv", "a") as scores:
        scores.write("01.01.20")
    warnings = run("plant.csv --state s.npz --out scores.csv --lags 3").err
    assert "started with lags=1" in warnings
    assert "fed twice" in warnings
    assert len(Path("scores.csv").read_text().splitlines()) == 1 + 620 + 1 + 900


@pytest.mark.parametrize("option", ["--rebaseline", "--accept-after 25"])
def test_a_new_state_can_be_accepted(run, option):
    run("early.csv --state s.npz --warmup 200")
    notices = records(run(f"late.csv --state s.npz --json {option}"))
    kinds = [(notice["event"], notice.get("kind")) for notice in notices]
    accepted = kinds.index(("warmup", None))
    assert kinds[:accepted].count(("end", "alarm")) == 1
    assert kinds[accepted + 1] == ("ready", None)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("late.csv --out late.csv", "is the input"),
        ("late.csv --report link.csv", "is the input"),
        ("late.csv --state new.npz --out ./new.npz", "is the file of --state"),
        ("late.csv --report s.npz", "is a saved model"),
        ("late.csv --state plant.csv", "not a streampca model"),
        ("late.csv --state pca.npz", "holds a PCA"),
        ("late.csv --state s.npz --out plant.csv", "does not hold scores"),
        ("late.csv --state typo.npz --out scores.csv", "holds earlier scores"),
        ("late.csv --columns nothing --out scores.csv", "no column 'nothing'"),
        ("late.csv --lags 99999 --out scores.csv", "fewer lags"),
        ("late.csv --report nowhere/r.html", "a folder that exists"),
    ],
)
def test_a_mistake_destroys_nothing(run, tmp_path, line, message):
    run("early.csv --state s.npz --out scores.csv")
    streampca.PCA().save("pca.npz")
    os.link("late.csv", "link.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in run(line, 1).err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_tags_stay_text(run):
    tag = "</title><script>alert(1)</script>&amp;"
    lines = [line.replace(" ", "<img>\x1b[2J") for line in LINES]
    Path("<b>.csv").write_text(HEADER.replace("TI2", tag).replace("time", "=t") + "".join(lines))
    assert "\x1b" not in run("<b>.csv --time =t --report r.html --out scores.csv").out
    page = Page("r.html")
    assert tag in page.text
    assert {"svg", "table"} <= page.tags
    assert not page.tags & {"script", "img", "b", "link"}
    assert all(link.startswith("#") for link in page.links)
    assert Path("scores.csv").read_text().startswith("'=t,")


def test_too_few_rows_are_not_taken_for_a_clean_bill(run):
    printed = run("late.csv --report r.html").out
    assert "the warm-up of 500 rows is unfinished" in printed
    assert "Alarm" not in printed
    assert "No row has been scored" in Page("r.html").text


def test_the_journal_is_bounded_and_keeps_the_peak():
    rows = np.random.default_rng(1).normal(size=(16_000, 2))
    rows[200::40, 0] = 50
    journal = Journal(streampca.Monitor(100, adapt=False))
    scores = [journal.observe(row, f"t{n}")[0].score for n, row in enumerate(rows, 1)]
    assert journal.counts["alarm"] > MOST_EVENTS == len(journal.ended["alarm"])
    assert 400 < len(journal.points) <= 1000
    assert max(point[2] for point in journal.points) == max(scores)
    assert all(e["end_time"] == f"t{e['end_row']}" for e in journal.ended["alarm"])


@contextmanager
def live_monitor():
    """A monitor that has been fed through a pipe, up to the first row of the fault."""
    script = (
        "import sys; from streampca.cli import main; from streampca.cli.monitor import run; "
        "run.SAVE_SECONDS = float(sys.argv.pop()); sys.exit(main())"
    )
    options = [
        "monitor",
        "-",
        "--json",
        "--state",
        "s.npz",
        "--out",
        "scores.csv",
        "--report",
        "r.html",
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", script, *options, "2"]
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as process:
        try:
            process.stdin.write("".join([HEADER, *LINES[:550], '1,"2\n', *LINES[550:601]]))
            while json.loads(process.stdout.readline()).get("start_row") != 601:
                pass
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_live_feed_in_order(stop):
    with live_monitor() as process:
        assert len(pd.read_csv("scores.csv")) == 601
        process.send_signal(stop)
        assert process.wait(60) == 0
        assert json.loads(process.stdout.readlines()[-1])["skipped_lines"] == 1
        assert process.stderr.read() == (
            "streampca: warning: line 552 is skipped: a quote is not closed\n"
        )
    assert streampca.load("s.npz").n_samples_seen_ == 601
    assert "still open" in Page("r.html").text


def test_a_silent_feed_is_saved_so_that_a_kill_loses_nothing(run):
    with live_monitor():
        for _ in range(600):
            if streampca.load("s.npz").n_samples_seen_ == 601:
                break
            time.sleep(0.1)
    Path("rest.csv").write_text("".join(LINES[601:]))
    run("rest.csv --state s.npz --out scores.csv")
    run("plant.csv --out whole.csv")
    assert Path("scores.csv").read_text() == Path("whole.csv").read_text()


def test_a_closed_output_ends_it_quietly_with_the_state_saved():
    with live_monitor() as process:
        process.stdout.close()
        process.stdin.write("".join(LINES[601:]))
        assert process.wait(60) == 0
        assert "error" not in process.stderr.read().lower()
    assert streampca.load("s.npz").n_samples_seen_ == len(pd.read_csv("scores.csv")) > 601


def test_a_real_export_fits_on_two_screens(run, reference):
    lines = run(str(reference("plant_export.csv"))).out.splitlines()
    assert len(lines) <= 80
    assert any("3,169 rows of 108 sensors" in line for line in lines)


def test_a_sensor_that_joins_a_feed_is_watched_and_fitted(run):
    fields = [dict(zip(NAMES, row, strict=True)) for row in ROWS.tolist()]
    early = np.random.default_rng(1).normal(size=(1100, 2))  # more rows than a block has
    feed = "".join(
        json.dumps(row) + "\n" for row in [{"FI1": a, "PI3": b} for a, b in early] + fields
    )

    def piped(line):
        command = [sys.executable, "-m", "streampca", *line.split()]
        return subprocess.run(command, input=feed, text=True, capture_output=True, check=True)

    assert "row 1,701  ALARM starts  TI2" in piped("monitor - --state s.npz").stdout
    assert streampca.load("s.npz").feature_names == ["FI1", "PI3", "TI2"]
    piped("fit - --save m.npz")
    assert streampca.load("m.npz").mean_[2] == pytest.approx(ROWS[:, 1].mean(), abs=0.01)
