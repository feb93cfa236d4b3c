import json
import os
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import streampca
from streampca.cli import main

NAMES = ["FI1", "TI2", "PI3"]
ROWS = np.random.default_rng(0).normal(size=(900, 3)).round(4)
ROWS[600:640, 1] += 12
INDEX = pd.date_range("2024-01-01", periods=900, freq="min", name="time")
TIMES = list(INDEX.strftime("%d.%m.%Y %H:%M"))
FRAME = pd.DataFrame(ROWS, pd.Index(TIMES, name="time"), NAMES)
SAVED = Path(__file__).parent / "saved"


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch, capsys):
    """Runs `streampca monitor` in a folder with plant.csv, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    for name, rows in {"plant": FRAME, "early": FRAME[:620], "late": FRAME[620:]}.items():
        rows.to_csv(f"{name}.csv")

    def run(line, status=0):
        assert main(["monitor", *line.split()]) == status
        return capsys.readouterr()

    return run


def records(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


def alarms(notices, event="start"):
    return [n for n in notices if n["event"] == event and n["kind"] == "alarm"]


def assert_scores(path, readings):
    scores = pd.read_csv(path)
    for field, expected in readings._asdict().items():
        assert_allclose(scores[field], expected, rtol=1e-12)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.ids, self.classes, self.text = set(), [], [], [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]
        self.ids += [value for name, value in attributes if name == "id"]
        self.classes += [value for name, value in attributes if name == "class"]

    def handle_data(self, data):
        self.text += data


def test_scores_are_those_of_the_library(run):
    tuning = "--lags 1 --no-adapt --sensitivity 1.5 --min-duration 3min --angles pi3"
    run(f"plant.csv --warmup 5h {tuning} --out scores.csv")
    assert list(pd.read_csv("scores.csv").time) == TIMES
    monitor = streampca.Monitor(300, 1, False, sensitivity=1.5, min_duration=3, angles=[2])
    assert_scores("scores.csv", monitor.observe_many(ROWS))


def test_events_come_with_times_tags_and_ids(run):
    assert "01.01.2024 10:00  ALARM starts  TI2 " in run("plant.csv").out
    *notices, summary = records(run("plant.csv --json"))
    (start,), (end,) = alarms(notices), alarms(notices, "end")
    assert (start["start_time"], start["sensors"][0], start["directions"][0]) == (
        TIMES[600],
        "TI2",
        "high",
    )
    assert (end["id"], end["end_time"]) == (start["id"], TIMES[end["end_row"] - 1])
    assert 640 <= end["end_row"] < 670
    assert (summary["rows"], summary["scored_rows"]) == (900, 400)


def test_any_layout_gives_the_same_scores(run):
    run("plant.csv --out clean.csv")
    FRAME[::-1].to_csv("backwards.csv.gz")
    FRAME.reset_index().melt("time").to_csv("long.csv", index=False)
    for data in ("backwards.csv.gz", "long.csv", "late.csv plant.csv early.csv"):
        run(f"{data} --out scores.csv")
        assert Path("scores.csv").read_text() == Path("clean.csv").read_text()


@pytest.mark.parametrize("second", ["late.csv", "plant.csv"])
def test_a_resumed_run_equals_one_that_never_stopped(run, second):
    *whole, summary = records(run("plant.csv --json --out whole.csv --report whole.html"))
    options = "--json --state s.npz --out parts.csv --report parts.html"
    *first, _ = records(run(f"early.csv {options}"))
    pd.read_csv(second).iloc[:, ::-1].to_csv("plant.csv", index=False)
    *rest, last = records(run(f"plant.csv {options}"))
    again = [notice for notice in rest if notice.get("resumed")]
    assert alarms(again)[0]["id"] == alarms(first)[0]["id"]
    assert first + rest[len(again) :] == whole
    assert last["seen_rows"] == (620 if second == "plant.csv" else 0)
    assert last | {"seen_rows": 0, "notes": []} == summary
    assert Path("parts.csv").read_text() == Path("whole.csv").read_text()
    assert (
        Path("whole.html").read_text().partition("What was read")[0]
        in Path("parts.html").read_text()
    )
    assert "already seen: 620" in run("early.csv --state s.npz --out parts.csv").out
    assert Path("parts.csv").read_text() == Path("whole.csv").read_text()


def test_a_resumed_run_keeps_its_options_and_mends_a_cut_line(run):
    run("early.csv --state s.npz --out scores.csv")
    with open("scores.csv", "a") as scores:
        scores.write("01.01.20")
    assert "started with lags=2" in run("late.csv --state s.npz --out scores.csv --lags 3").err
    assert len(Path("scores.csv").read_text().splitlines()) == 1 + 620 + 1 + 280


@pytest.mark.parametrize(
    ("zone", "start", "form"),
    [
        ("Europe/Berlin", "2025-10-25 20:00", "%Y-%m-%d %H:%M"),
        (None, "2025-02-03 17:00", "%m/%d/%Y %H:%M"),
    ],
)
@pytest.mark.parametrize("cut", [400, 420, 450])
def test_a_run_may_stop_in_the_repeated_hour_or_before_its_dates_are_settled(
    run, zone, start, form, cut
):
    frame = FRAME.set_axis(pd.date_range(start, periods=900, freq="min", tz=zone).strftime(form))
    for rows in (frame[:cut], frame[cut:]):
        rows.to_csv("part.csv")
        summary = records(run("part.csv --state s.npz --json"))[-1]
    assert (summary["rows"], summary["gaps"]) == (900, 0)


@pytest.mark.parametrize("start", [0, 620])
def test_rows_that_share_a_time_resume_whole(run, start):
    coarse = FRAME.set_axis(FRAME.index[np.arange(900) // 6])
    for rows in (coarse[:620], coarse[start:]):
        rows.to_csv("part.csv")
        run("part.csv --state s.npz --out scores.csv")
    assert_scores("scores.csv", streampca.Monitor().observe_many(ROWS))


def test_an_overlap_of_rows_without_dates_is_pointed_out(run):
    timed = FRAME.set_axis(pd.Index(np.arange(900) / 2, name="Time (s)"))
    timed[:620].to_csv("early.csv")
    timed[600:].to_csv("late.csv")
    run("early.csv --state s.npz")
    assert "may have come twice" in run("late.csv --state s.npz").err


def test_one_wild_time_does_not_make_later_rows_seen(run):
    FRAME[:620].rename(index={TIMES[100]: "01.01.2099 00:00"}).to_csv("early.csv")
    run("early.csv --state s.npz")
    # Only the row with the wild time is set aside.
    assert records(run("plant.csv --state s.npz --json"))[-1]["rows"] == 899


def test_a_gap_is_reported_and_the_next_row_has_no_past(run):
    FRAME.drop(TIMES[700:790]).to_csv("gappy.csv")
    assert f"{TIMES[790]}  gap of 1.5 h" in run("gappy.csv --out scores.csv").out
    monitor = streampca.Monitor()
    before = monitor.observe_many(ROWS[:700]).score
    monitor.mark_gap()
    assert_allclose(
        pd.read_csv("scores.csv").score, [*before, *monitor.observe_many(ROWS[790:]).score]
    )


def test_healthy_report_by_exception_data_is_quiet_and_resumes(run):
    from benchmarks.plant import plant

    rows, times = plant(4000, 6), pd.date_range("2024-01-01", periods=4000, freq="min")
    rows[3500:3600, 2] += 4
    sent, lines = np.full(6, np.inf), []
    for time, row in zip(times, rows, strict=True):
        for tag in np.flatnonzero(np.abs(row - sent) > 0.6):
            sent[tag] = row[tag]
            lines.append(f"{time},s{tag},{row[tag]}\n")
    Path("all.csv").write_text("time,tag,value\n" + "".join(lines))
    assert "grid of 1 min" in run("all.csv --out whole.csv").out
    scores = pd.read_csv("whole.csv")
    assert scores.alarm[500:3500].mean() < 0.02 and scores.alarm[3500:3600].mean() > 0.9
    cut = next(n for n, line in enumerate(lines) if line >= str(times[2000]))
    for part in (lines[:cut], lines[cut:]):
        Path("part.csv").write_text("time,tag,value\n" + "".join(part))
        run("part.csv --state s.npz --out parts.csv")
    assert_allclose(pd.read_csv("parts.csv").score, scores.score)


@pytest.mark.parametrize(
    ("option", "has_warmup"),
    [("--rebaseline", True), ("--accept", False), ("--accept-after 25min", False)],
)
def test_a_new_state_can_be_accepted(run, option, has_warmup):
    moved = FRAME.copy()
    moved.iloc[640:, 1] += 12
    moved[620:].to_csv("late.csv")
    run("early.csv --state s.npz --warmup 200")
    *notices, summary = records(run(f"late.csv --state s.npz --json {option}"))
    assert alarms(notices, "end")[0]["outcome"] == "accepted"
    turns = [notice["event"] for notice in notices if "kind" not in notice]
    assert turns == ["warmup", "ready"] * has_warmup
    assert summary["alarm_rows"] < 60


def test_healthy_periods_replace_the_warm_up(run):
    periods = "--healthy ..2024-01-01T04:59 --healthy 2024-01-01T12:00..2024-01-01 --out scores.csv"
    run(f"plant.csv {periods}")
    monitor = streampca.Monitor(480)
    monitor.learn_normal(np.vstack([ROWS[:300], np.full(3, np.nan), ROWS[720:]]))
    assert_scores("scores.csv", monitor.observe_many(ROWS))


def test_a_false_alarm_is_taught_from_rows_that_were_seen(run):
    twice = FRAME.copy()
    twice.iloc[800:840, 1] += 12
    twice[:700].to_csv("early.csv")
    twice.to_csv("plant.csv")
    run("early.csv --state s.npz")
    shutil.copy("s.npz", "untaught.npz")
    taught = records(
        run("plant.csv --state s.npz --json --healthy 2024-01-01T10:00..2024-01-01T10:39")
    )
    untaught = records(run("plant.csv --state untaught.npz --json"))
    assert taught[-1]["alarm_rows"] + 30 < untaught[-1]["alarm_rows"]


@pytest.mark.parametrize(
    ("option", "field"),
    [
        (
            "--exclude 2024-01-01T10:00..2024-01-01T10:19 "
            "--exclude 2024-01-01T10:20..2024-01-01T10:39",
            "excluded_rows",
        ),
        ("--running TI2<6", "stopped_rows"),
    ],
)
def test_rows_are_left_out_and_counted(run, option, field):
    summary = records(run(f"plant.csv --json {option}"))[-1]
    assert (summary[field], summary["rows"], summary["alarm_rows"], summary["gaps"]) == (
        40,
        860,
        0,
        0,
    )


INCIDENTS = {
    "clean": (
        "start,end,name\n"
        "2024-01-01 13:00,2024-01-01 13:30,Ghost\n2024-01-01 09:57,2024-01-01 10:40,Leak\n"
    ),
    "as saved": (
        "Incident log\n\nName;Start time;End time;Cost\n;;;\n"
        "Ghost;01.01.2024 13:00;01.01.2024 13:30;1,5\nLeak;01.01.2024 09:57;;3\n"
    ),
    "day numbers": "start,end,name\n45292.5416667,45292.5625,Ghost\n45292.4145833,45292.45,Leak",
    "no header": (
        "1/1/2024 1:00 PM\t1/1/2024 1:30 PM\tGhost\n1/1/2024 9:57 AM\t1/1/2024 10:40 AM\tLeak\n"
    ),
}


@pytest.mark.parametrize("form", INCIDENTS)
def test_a_backtest(run, form):
    Path("log.csv").write_text(INCIDENTS[form])
    summary = records(run("plant.csv --incidents log.csv --json"))[-1]
    verdicts = [
        (each["name"], each["caught"], each["delay_seconds"]) for each in summary["incidents"]
    ]
    assert verdicts == [("Ghost", False, None), ("Leak", True, 180)]
    assert summary["other_alarms"] == 0


def test_a_backtest_counts_other_alarms_and_says_what_it_could_not_see(run):
    Path("log.csv").write_text("start,end,name\n2024-01-01 01:00,2024-01-01 02:00,Early\n")
    printed = run("plant.csv --incidents log.csv").out
    assert "Early: missed (no row of it was scored)" in printed
    assert f"Other alarms: 1, or {7 * 1440 / 400:.3g} a week" in printed


def write_fleet():
    healthy = np.random.default_rng(1).normal(100, 5, (900, 3)).round(3)
    assets = {"north": FRAME, "=south": pd.DataFrame(healthy, FRAME.index, NAMES)}
    whole = pd.concat(assets, names=["unit"]).reset_index()
    whole.to_csv("fleet.csv", index=False)
    whole[whole.time.isin(TIMES[:620])].sort_values("time").to_csv("early.csv", index=False)
    return healthy


def test_a_fleet_keeps_a_monitor_for_each_asset(run, capsys):
    healthy = write_fleet()
    assert "--group unit" in run("fleet.csv", 1).err
    options = "--state s.npz --out scores.csv --report r.html --json"
    first = records(run(f"early.csv --group unit {options}"))
    (start,), (end,) = alarms(first), alarms(records(run(f"fleet.csv {options}")), "end")
    assert (start["asset"], start["id"]) == ("north", end["id"])
    scores = pd.read_csv("scores.csv")
    for asset, rows in (("north", ROWS), ("'=south", healthy)):
        assert_allclose(
            scores.score[scores.asset == asset], streampca.Monitor().observe_many(rows).score
        )
    text = Page("r.html").text
    assert text.index("Fleet") < text.index("north") < text.index("=south")
    assert main(["show", "s.npz"]) == 0
    assert "Assets:   2" in capsys.readouterr().out


@pytest.fixture(scope="module")
def earlier_run(tmp_path_factory):
    """A folder with its state and scores."""
    folder = tmp_path_factory.mktemp("earlier")
    FRAME[:620].to_csv(table := folder / "early.csv")
    files = ["--state", f"{folder}/s.npz", "--out", f"{folder}/scores.csv"]
    assert main(["monitor", str(table), *files]) == 0
    return folder


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("late.csv --out late.csv", 1, "is the input"),
        ("late.csv --report link.csv", 1, "is the input"),
        ("late.csv --state new.npz --out ./new.npz", 1, "is the file of --state"),
        ("late.csv --report s.npz", 1, "is a saved model"),
        ("late.csv --state plant.csv", 1, "not a streampca model"),
        ("late.csv --state pca.npz", 1, "holds a PCA"),
        ("late.csv --out plant.csv", 1, "does not hold scores"),
        ("late.csv --report scores.csv", 1, "is not a report"),
        ("late.csv --metrics plant.csv", 1, "will not overwrite"),
        ("late.csv --sensors-out scores.csv", 1, "does not hold sensor values"),
        ("late.csv --state typo.npz --out scores.csv", 1, "holds earlier rows"),
        ("late.csv --state s.npz --group FI1", 1, "needs a new state"),
        ("late.csv --columns nothing --out scores.csv", 1, "no column 'nothing'"),
        ("late.csv --lags 99999 --out scores.csv", 1, "fewer lags"),
        ("late.csv --report nowhere/r.html", 1, "a folder that exists"),
        ("late.csv --healthy 2020-01-01..2020-01-02 --out scores.csv", 1, "holds no row"),
        ("late.csv --exclude 2024-01-02..2024-01-01", 1, "later than its end"),
        ("late.csv --exclude 02/01/2024..", 1, "--dates"),
        ("late.csv --state s.npz --accept --incidents log.csv", 1, "in the incidents"),
        ("late.csv --running __import__('os')", 2, "not a condition"),
        ("late.csv --warmup soon", 2, "not a duration"),
        ("late.csv --healthy yesterday", 2, "not a period"),
    ],
)
def test_a_mistake_destroys_nothing(run, tmp_path, earlier_run, line, status, message):
    shutil.copytree(earlier_run, tmp_path, dirs_exist_ok=True)
    streampca.PCA().save("pca.npz")
    FRAME[:3].to_csv("log.csv")
    os.link("late.csv", "link.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in run(line, status).err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_report_says_why(run):
    header, _, body = FRAME.drop(TIMES[800:830]).to_csv().partition("\n")
    Path("units.csv").write_text(f"{header}\n,m3/h,°C,bar\n{body}", "utf-8")
    Path("log.csv").write_text(INCIDENTS["clean"])
    run("units.csv --report r.html --incidents log.csv")
    page = Page("r.html")
    size, rest = page.text.partition("TI2 was ")[2].split(" ", 1)
    assert float(size) == pytest.approx(12, abs=2) and rest.startswith("°C above its expected")
    assert all(words in page.text for words in ("At the onset", "Leak", "mode 0"))
    assert {"band", "actual", "gap", "caught", "missed"} <= set(page.classes)
    assert {link[1:] for link in page.links} <= set(page.ids)


def test_the_report_is_self_contained_and_text_stays_text(run):
    tag, name = "</title><script>alert(1)</script>&amp;", "<b>\x1b[2J.csv"
    frame = FRAME.rename(columns={"TI2": tag}, index=lambda t: t.replace(" ", "<img>\x1b[2J"))
    frame.assign(unit="<u>\x1b]0;x\x07").to_csv(name, index_label="=t")
    printed = run(f"{name} --time =t --group unit --report r.html --out scores.csv --guesses")
    assert "\x1b" not in printed.out + printed.err + Path("scores.csv").read_text()
    page = Page("r.html")
    assert tag in page.text
    assert {"svg", "table"} <= page.tags
    assert not page.tags & {"script", "img", "u", "link"}
    assert all(link.startswith("#") for link in page.links)
    assert Path("scores.csv").read_text().startswith("'=t,")


def test_too_few_rows_are_not_taken_for_a_clean_bill(run):
    printed = run("late.csv --report r.html").out
    assert "the warm-up of 500 rows is unfinished" in printed
    assert "Alarm" not in printed
    assert "No row has been scored" in Page("r.html").text


def test_a_real_export_is_read_and_reported(run, reference):
    printed = run(f"{reference('plant_export.csv')} --report r.html")
    assert "3,169 rows of 108 sensors" in printed.out and not printed.err
    assert Path("r.html").stat().st_size < 5e6


def test_a_state_of_the_first_release_resumes_whole(run):
    """Its run had read early.csv, with `--warmup 200`, after a first alarm at row 301."""
    for name in ("state.npz", "scores.csv"):
        shutil.copy(SAVED / name, name)
    old = Path("scores.csv").read_text()
    *notices, summary = records(
        run("plant.csv --state state.npz --out scores.csv --report r.html --json")
    )
    (again,), (end,) = alarms(notices), alarms(notices, "end")
    assert (again["resumed"], again["start_time"], again["sensors"][0]) == (True, TIMES[600], "TI2")
    assert (end["id"], end["start_time"]) == (again["id"], TIMES[600])
    assert (summary["rows"], summary["scored_rows"], summary["seen_rows"]) == (900, 700, 620)
    assert summary["events"]["alarm"] == 2
    scores = pd.read_csv("scores.csv")
    assert Path("scores.csv").read_text().startswith(old)
    assert list(scores.time[-290:]) == TIMES[610:] and scores.ready.all()
    assert scores.alarm[10:30].all() and not scores.alarm[80:].any()
    assert f"{TIMES[300]} to " in Page("r.html").text


def test_each_sensors_value_and_band_are_written_and_names_stay_text(run):
    for name, rows in {"early": FRAME[:620], "late": FRAME[620:]}.items():
        rows.rename(columns={"PI3": '=cmd("a,b")'}).to_csv(f"{name}.csv")
        run(f"{name}.csv --state s.npz --sensors-out sensors.csv --metrics m.prom")
    written = pd.read_csv("sensors.csv")
    assert list(written) == ["time", "asset", "sensor", "value", "expected", "low", "high"]
    assert list(written.time[::3]) == TIMES
    assert list(written.sensor[-3:]) == ["FI1", "TI2", '\'=cmd("a,b")']
    expected = streampca.Monitor().explain_many(ROWS)[1]
    assert_allclose(written.iloc[:, 3:].T, np.reshape([ROWS, *expected], (4, -1)))
    assert 'streampca_rows_read_total{asset=""} 900.0' in Path("m.prom").read_text()


def test_accepting_is_saved_without_new_rows_and_says_when_nothing_is_open(run):
    run("early.csv --state s.npz")
    Path("empty.csv").write_text("time,FI1,TI2,PI3\n")
    assert "accepted as normal" in run("empty.csv --state s.npz --accept", 1).out
    assert not streampca.load("s.npz").open_events_
    assert "nothing was accepted" in run("early.csv --state s.npz --accept").err


def test_a_bare_accept_asks_which_asset(run):
    pd.concat({"a": FRAME[:620], "b": FRAME[:620]}, names=["unit"]).to_csv("fleet.csv")
    run("fleet.csv --group unit --state s.npz")
    before = Path("s.npz").read_bytes()
    message = run("fleet.csv --state s.npz --accept", 1).err
    assert all(words in message for words in ("which event", "a/alarm/601", "b/alarm/601"))
    assert Path("s.npz").read_bytes() == before
