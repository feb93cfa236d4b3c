"""The monitor command's saved states, and the tables that they were made from.

`python -m tests.plant.states` writes those that the current format version lacks. Beside each state
it puts a pickle of its fleet, and its events as JSON.
"""

import contextlib
import io
import json
import pickle
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from streampca.cli import main
from streampca.core.storage import FORMAT_VERSION
from streampca.plant import Fleet, Watchdog
from streampca.plant.notices import json_fields

SAVED = Path(__file__).parent / "saved"
STOP = pd.Timestamp("2025-03-13 05:30")
OPTIONS = {
    "single": "--warmup 100 --running on>0 --missing -1 "
    "--exclude 2025-03-13T04:20..2025-03-13T04:24",
    "group": "--group pump --every 1min --healthy ..2025-03-13T01:40 --timezone Europe/Berlin",
    "peers": "--group pump --peers --warmup 100",
}


def readings(seed):
    """By STOP, an alarm, a gap and a lost sensor have ended. An alarm and a stuck one are open."""
    rng = np.random.default_rng(seed)
    rows = (50 + rng.normal(size=(450, 1)) + 0.2 * rng.normal(size=(450, 3))).round(3)
    rows[130:145, 0] += 5
    rows[180:220, 2] = np.nan
    rows[290:370, 2] = rows[290, 2]
    rows[310:380, 1] -= 6
    frame = pd.DataFrame(rows, columns=["flow (l/s)", "pressure", "current"])
    times = pd.date_range("2025-03-13", periods=450, freq="min")
    return frame.assign(time=times).drop(range(235, 250))


def write_tables(name, folder):
    """Write early.csv and late.csv, which meet at STOP."""
    if name == "single":
        frame = readings(0).assign(on=lambda rows: 1 - rows.index.isin(range(270, 275)))
    else:
        frame = pd.concat([readings(1).assign(pump="north"), readings(2).assign(pump="south")])
        frame = frame.sort_values("time", kind="stable")
    frame[frame.time < STOP].to_csv(folder / "early.csv", index=False)
    frame[frame.time >= STOP].to_csv(folder / "late.csv", index=False)


def printed(table, state, options=""):
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())) as stream:
        assert main(["monitor", str(table), "--state", str(state), "--json", *options.split()]) == 0
    return stream.buffer.getvalue().decode()


def add_silences(fleet):
    """One that has ended, and one that is open."""
    watchdog = Watchdog(fleet, 0.001)
    for _ in range(2):
        watchdog.hear()
        time.sleep(0.01)
        watchdog.notices()


def add_answers(fleet):
    alarms = [event for event in fleet.events() if event.kind == "alarm"]
    fleet.answer(alarms[0].id, "fault", "seal")
    fleet.answer(alarms[-1].id, "normal")
    fleet.replies["1-request"] = ["done", "It is acknowledged."]


def event_fields(fleet):
    return [json_fields(e) | {"answer": fleet.answers.verdict(e)} for e in fleet.events()]


def write_missing_files(folder):
    for name, options in OPTIONS.items():
        if (path := SAVED / f"format-{FORMAT_VERSION}" / f"{name}.npz").exists():
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        write_tables(name, folder)
        printed(folder / "early.csv", path, options)
        fleet = Fleet.load(path)
        add_silences(fleet)
        add_answers(fleet)
        fleet.set_options(min_duration="2min")  # which waits for the next row
        fleet.save(path)
        path.with_suffix(".pickle").write_bytes(pickle.dumps(fleet))
        lines = (json.dumps(fields) + "\n" for fields in event_fields(fleet))
        path.with_suffix(".jsonl").write_text("".join(lines))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write_missing_files(Path(temporary))
