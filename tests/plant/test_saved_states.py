"""The command's states and a fleet's pickles, of every format version, open and go on."""

import json
import pickle
import shutil
from contextlib import suppress

import numpy as np
import pytest

import streampca
from streampca.core import storage
from streampca.plant import Fleet, metrics_text, report_page
from tests.contract.test_saved_files import changed
from tests.plant.states import SAVED, event_fields, printed, write_tables

FILES = sorted([*SAVED.glob("format-*/*.npz"), *SAVED.glob("format-*/*.pickle")])


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_state_has_all_its_events_and_goes_on(path, tmp_path):
    state = tmp_path / "state.npz"
    if path.suffix == ".pickle":
        pickle.loads(path.read_bytes()).save(state)
    else:
        shutil.copy(path, state)
    old = {e["id"]: e for e in map(json.loads, path.with_suffix(".jsonl").read_text().splitlines())}
    fleet = Fleet.load(state)
    events = {each["id"]: each for each in json.loads(json.dumps(event_fields(fleet)))}
    assert {key: {name: events[key][name] for name in old[key]} for key in events} == old

    n_rows = fleet.n_rows
    write_tables(path.stem, tmp_path)
    *notices, summary = map(json.loads, printed(tmp_path / "late.csv", state).splitlines())
    were_open = {key for key, event in old.items() if event["end_row"] is None}
    assert {notice["id"] for notice in notices if notice.get("resumed")} == were_open
    # Of two pumps, each is the other's only peer, so the faults of one leave the other adrift.
    lasting = {key for key in were_open if "drift" in key and path.stem == "peers"}
    assert {notice["id"] for notice in notices if notice["event"] == "end"} >= were_open - lasting
    assert summary["rows"] == n_rows + 120 * len(fleet.assets)
    assert summary["gaps"] == len(fleet.assets)

    fleet = Fleet.load(state)
    page = report_page(fleet)
    for asset in fleet.assets.values():
        assert asset.monitor.min_duration == 2
        assert all(event.id in page for event in asset.events())


def edits(value):
    if isinstance(value, np.ndarray):
        return [value[:0], value[1:], -value, value + 1e300, value * np.nan, None]
    return [None, "text", -1, 2**61, 1e300, []] if value is not None else [0, "text"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["single", "group"])
def test_an_edited_state_is_refused_or_works(name, tmp_path):
    """The monitors' own fields are edited with those of the other models."""
    write_tables(name, tmp_path)
    rows = (tmp_path / "late.csv").read_text().splitlines(keepends=True)
    (tmp_path / "late.csv").write_text("".join(rows[:13]))
    fleet, path = Fleet.load(SAVED / "format-2" / f"{name}.npz"), tmp_path / "state.npz"
    record = fleet.to_record()
    first, *others = map(storage.unpacked, record.pop("assets"))
    monitor, others = first.pop("monitor"), list(map(storage.packed, others))
    # One edit of each field is tried, taking the kinds of edit in turn.
    by_field = {}
    for field, edited in changed({"fleet": record, "asset": first}, edits):
        by_field.setdefault("".join(filter(str.isalpha, field)), []).append((field, edited))
    n_refused = 0
    for turn, trials in enumerate(by_field.values()):
        field, edited = trials[turn % len(trials)]
        assets = [storage.packed(edited["asset"] | {"monitor": monitor}), *others]
        storage.write(path, "Fleet", edited["fleet"] | {"assets": assets})
        try:
            fleet = Fleet.load(path)
        except streampca.ModelFileError:
            n_refused += 1
            continue
        with suppress(streampca.streams.tables.TableError):  # the edit may ask for other columns
            list(fleet.watch(tmp_path / "late.csv"))
        assert report_page(fleet) and metrics_text(fleet), field
        Fleet.from_record(fleet.to_record())
    assert n_refused > len(by_field) / 2
