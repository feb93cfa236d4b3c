"""Long tables, several assets, counters, codes and containers."""

import bz2
import gzip
import io
import json
import tarfile
import zipfile
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streampca.streams import tables
from streampca.streams.tables import TableError, open_table
from tests.streams.conftest import Feed

NAN = np.nan
RNG = np.random.default_rng(0)
TIMES = pd.date_range("2024-01-31 10:00", periods=60, freq="min")
WIDE = pd.DataFrame(
    RNG.normal([5, 50, 500], 1, (60, 3)).round(2),
    pd.Index(TIMES.astype(str), name="time"),
    ["flow", "level", "speed"],
)
BY_TAG = WIDE.reset_index().melt("time", var_name="tag")
BY_TIME = BY_TAG.sort_values("time", kind="stable")
ORDERS = {
    "by tag": BY_TAG,
    "by time": BY_TIME,
    "newest first": BY_TIME[::-1],
    "shuffled": BY_TAG.sample(frac=1, random_state=0),
}


def csv(frame):
    return frame.to_csv(index=False)


def assert_is_wide(table, wide=WIDE, times=True):
    assert sorted(table.names) == sorted(wide.columns)
    assert_allclose(table.values, wide[table.names], rtol=1e-7)
    assert not times or table.times == list(wide.index)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("how", ["file", "pipe", "slow pipe"])
@pytest.mark.parametrize("names", ["time,tag,value", "wann,was,wieviel"])
def test_a_long_table_is_pivoted_in_any_order(read, order, how, names):
    table = read(csv(ORDERS[order].set_axis(names.split(","), axis=1)), how)
    assert_is_wide(table)
    assert table.notes[0].startswith("Pivoted")


def as_json(frame):
    return frame.to_json(orient="records", lines=True)


LAYOUTS = {
    "value first": lambda f: csv(f[["value", "tag", "time"]]),
    "no header": lambda f: f.to_csv(index=False, header=False),
    "semicolons": lambda f: f.to_csv(index=False, sep=";", decimal=","),
    "with an index": lambda f: f.reset_index(drop=True).to_csv(),
    "more columns": lambda f: csv(
        f.assign(
            n=range(1000, 1180),
            eu=f.tag.map({"flow": "l/s", "level": "%", "speed": "%"}),
            limit=f.tag.map({"flow": 9.5, "level": 60.5, "speed": 700}),
            site="North",
            q=192,
        ).rename(columns={"tag": "x", "value": "y"})
    ),
    "InfluxDB": lambda f: (
        "#group,false,false,true,false,false,true,true\n#default,_result,,,,,,\n"
        ",result,table,_start,_time,_value,_field,_measurement\n"
        + "".join(
            f",,{list(WIDE).index(tag)},2024-01-01 00:00:00,{time},{value},{tag},rig\n"
            for time, tag, value in f.values
        )
    ),
    "JSON": as_json,
    "nested JSON": lambda f: "".join(
        json.dumps({"topic": tag, "payload": {"at": time, "x": value}}) + "\n"
        for time, tag, value in f.values
    ),
    "a key a message": lambda f: "".join(
        json.dumps({"time": time, tag: value}) + "\n" for time, tag, value in f.values
    ),
    "overlapping exports": lambda f: csv(pd.concat([f, f])),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("order", "how"), [("by tag", "file"), ("by time", "slow pipe")])
def test_long_layouts(read, layout, order, how):
    assert_is_wide(read(LAYOUTS[layout](ORDERS[order]), how))


@pytest.mark.parametrize("how", ["file", "slow pipe"])
def test_tags_by_number_and_readings_without_times(read, how):
    numbered = BY_TIME.assign(tag=BY_TIME.tag.map({"flow": 101, "level": 205, "speed": 207}))
    assert_is_wide(read(csv(numbered), how), WIDE.set_axis(["101", "205", "207"], axis=1))
    topics = "".join(f"{tag} {value}\n" for _, tag, value in BY_TIME.values)
    assert_is_wide(read(topics, how), times=False)
    keys = "".join(json.dumps({tag: value}) + "\n" for _, tag, value in BY_TIME.values)
    assert_is_wide(read(keys, how), times=False)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("x", "Good", "Bad"),
        ("x", "OK", "Sensor Failure"),
        ("x", "Good", "Uncertain"),
        ("x", 192, 0),
        ("Quality", 0, 2147483648),
        ("valid", True, False),
    ],
)
@pytest.mark.parametrize("how", ["file", "slow pipe"])
def test_bad_quality_makes_a_cell_missing(read, name, good, bad, how):
    long = BY_TIME.assign(**{name: [bad if n in (100, 104) else good for n in range(180)]})
    wide = WIDE.copy()
    wide.iloc[33, 1] = wide.iloc[34, 2] = NAN
    table = read(csv(long), how)
    assert_is_wide(table, wide)
    assert f"quality {bad}" in table.notes[1]


def test_a_quality_of_zeros_and_ones_needs_no_name(read):
    table = read(csv(BY_TAG.assign(x=[int(n != 30) for n in range(180)])))
    assert np.argwhere(np.isnan(table.values)).tolist() == [[30, 0]]


def test_tags_are_chosen_like_columns(read):
    text = csv(pd.concat([BY_TAG, BY_TAG[:60].assign(tag="pump", value="on")]))
    assert "Left out as text: pump" in read(text).notes
    assert_is_wide(read(text, ignore=["l*"]), WIDE[["flow", "speed"]])
    renamed = text.replace("flow", "TI1").replace("level", "VI2")
    assert read(renamed, columns=["T*"]).names == ["TI1"]
    assert_is_wide(read(renamed, ignore=["T*,V*"]), WIDE[["speed"]])
    assert read(text, columns=["speed,flow"]).names == ["speed", "flow"]
    for how in ("file", "slow pipe"):
        assert_array_equal(
            read(csv(BY_TIME), how, expected=["SPEED", "flow"]).values, WIDE[["speed", "flow"]]
        )
    other = csv(BY_TAG.assign(raw=RNG.normal(size=180)).set_axis(list("tabc"), axis=1))
    assert_is_wide(read(other, long="a,b"))


def test_a_large_table_is_sorted_in_stretches(read):
    with mock.patch.object(tables.clocks, "SORTED_AT_ONCE", 500):
        assert_is_wide(read(csv(ORDERS["shuffled"])))


def test_a_live_long_feed_is_answered_as_each_row_completes():
    feed = Feed(as_json(BY_TIME).encode().splitlines(keepends=True))
    with (
        mock.patch.object(tables.files, "open", return_value=io.BufferedReader(feed), create=True),
        open_table("feed") as table,
    ):
        waits = [180 - len(feed.pieces) - 3 * table.n_rows for _ in table]
    assert set(waits[1:]) == {0}


@pytest.mark.parametrize(
    "header",
    [
        "t1,flow,t2,level,t3,speed",
        "Time,flow,Time,level,Time,speed",
        "flow,,level,,speed,\nTime,Value,Time,Value,Time,Value",
    ],
)
def test_a_time_column_for_each_tag_is_aligned_by_time(read, header):
    wide = WIDE.copy()
    wide.iloc[:3, 1] = wide.iloc[20, 2] = NAN
    pairs = pd.concat([wide[tag].dropna().reset_index() for tag in wide], axis=1)
    assert_is_wide(read(header + "\n" + pairs.to_csv(index=False, header=False)), wide)


def fleet(order, name="what", assets=("north", "south", "west"), stagger=0):
    parts = [
        (WIDE + n)
        .reset_index()
        .assign(**{name: asset, "time": TIMES + pd.Timedelta(seconds=n * stagger)})
        for n, asset in enumerate(assets)
    ]
    whole = pd.concat(parts)
    return whole.sort_values("time", kind="stable") if order == "by time" else whole


@pytest.mark.parametrize("order", ["by time", "by asset"])
@pytest.mark.parametrize("how", ["file", "slow pipe"])
@pytest.mark.parametrize("kind", [{}, {"stagger": 7}, {"name": "unit", "assets": (1, 2, 3)}])
def test_assets_are_not_mixed_in_silence(read, order, how, kind):
    text, name = csv(fleet(order, **kind)), kind.get("name", "what")
    with pytest.raises(TableError, match=f"--group {name}"):
        read(text, how)
    assert read(text, how, group=name).names == read(text, how, ignore=[name]).names == list(WIDE)


def test_a_long_table_of_several_assets(read):
    text = csv(fleet("by time", "machine").melt(["time", "machine"]))
    with pytest.raises(TableError, match="--group machine"):
        read(text)
    table = read(text, group="machine")
    assert_allclose(table.values[np.array(table.assets) == "south"], WIDE + 1)


@pytest.mark.parametrize(
    "words", [["Running"] * 30 + ["Stopped"] * 30, RNG.choice(["op1", "op2", "op3"], 60)]
)
def test_other_text_is_no_asset(read, words):
    assert_is_wide(read(WIDE.assign(what=words).to_csv()))
    coarse = WIDE.assign(what=[word[::-1] for word in words]).set_axis(
        WIDE.index[np.arange(60) // 6]
    )
    assert_is_wide(read(coarse.to_csv()), WIDE.set_axis(coarse.index))


@pytest.mark.parametrize(
    "column",
    [
        {"RECORD": range(60)},
        {"x": range(500, 440, -1)},
        {"x": TIMES.as_unit("s").astype(int)},
        {"x": TIMES.as_unit("ms").astype(int)},
        {"x": TIMES.strftime("%Y%m%d")},
        {"x": TIMES.strftime("%Y%m%d%H%M%S")},
    ],
)
@pytest.mark.parametrize("index", [True, False])
def test_counters_and_numeric_times_are_no_sensors(read, column, index):
    table = read(WIDE.assign(**column).iloc[:, [0, 3, 1, 2]].to_csv(index=index))
    assert_is_wide(table, times=index)
    assert table.notes == [f"Taken as time or index: {next(iter(column))}"]


def test_a_meter_is_a_sensor_and_a_counter_can_be_asked_for(read):
    text = WIDE.assign(
        meter=1_200_000_000 + RNG.integers(9, size=60).cumsum(), n=range(60)
    ).to_csv()
    assert read(text).names == [*WIDE, "meter"]
    assert read(text, columns=["n"]).names == ["n"]


def coded(code, form, columns=(1,)):
    wide = WIDE.copy()
    wide.iloc[[30, 31, 50], list(columns)] = code
    text = csv(wide.reset_index().melt("time")) if form == "long" else wide.to_csv()
    return wide, text, "slow pipe" if form == "slow pipe" else "file"


@pytest.mark.parametrize(
    ("code", "is_impossible"),
    [
        *((code, True) for code in (-9999, -999.25, -32768, 3.4028235e38)),
        *((code, False) for code in (-200, -1, 999.9, 9999, 65535)),
    ],
)
@pytest.mark.parametrize("form", ["wide", "long", "slow pipe"])
def test_a_code_is_named_and_only_an_impossible_one_is_erased(read, code, is_impossible, form):
    wide, text, how = coded(code, form)
    table = read(text, how)
    assert_is_wide(table, wide.replace(code, NAN) if is_impossible else wide)
    assert [f"--missing {code} " in warning for warning in table.warnings] == [True]
    declared = read(text, how, missing=[code])
    assert_is_wide(declared, wide.replace(code, NAN))
    assert not declared.warnings


def test_a_negative_code_that_many_sensors_share_is_no_reading(read):
    wide, text, _ = coded(-200, "wide", range(3))
    assert_is_wide(read(text), wide.replace(-200, NAN))


def test_a_code_among_like_values_is_a_reading(read):
    wide = WIDE.assign(level=[-9999, *RNG.integers(-8000, 20_000, 58), -8500])
    assert_is_wide(table := read(wide.to_csv()), wide)
    assert not table.warnings


@pytest.mark.parametrize("value", [0, 120])
def test_other_far_values_stay(read, value):
    wide = WIDE.copy()
    wide.iloc[30:40, 1] = value
    assert_is_wide(table := read(wide.to_csv()), wide)
    assert not table.warnings


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return file.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, text in members.items():
            (member := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return file.getvalue()


def workbook(**sheets):
    with pd.ExcelWriter(file := io.BytesIO(), engine="openpyxl") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, startrow=2)
            writer.sheets[name]["A1"] = "Daily export"
    return file.getvalue()


TYPED = WIDE.set_axis(TIMES.rename("time"))
CONTAINERS = {
    "gzip": lambda: gzip.compress(WIDE.to_csv().encode("utf-16")),
    "zip": lambda: zipped(
        {
            "a.csv": WIDE[30:].to_csv(sep=";"),
            "b.csv": WIDE[:30].iloc[:, ::-1].to_csv(),
            "__MACOSX/a": "x",
        }
    ),
    "a file for each tag": lambda: zipped({f"{tag}.csv": WIDE[tag].to_csv() for tag in WIDE}),
    "tags in the files' names": lambda: zipped(
        {f"{tag}.csv": WIDE[tag].rename("value").to_csv() for tag in WIDE}
    ),
    "bzip2, level 1": lambda: bz2.compress(WIDE.to_csv().encode(), 1),
    "tar": lambda: gzip.compress(
        tarred({"x/a.csv": WIDE[:9].to_csv(), "x/b.csv": WIDE[9:].to_csv()})
    ),
    "Parquet": lambda: TYPED.astype("float32").to_parquet(),
    "long Parquet": lambda: BY_TAG.astype({"tag": "category", "time": "M8[ns]"}).to_parquet(),
    "Excel": lambda: workbook(January=TYPED[:30], February=TYPED[30:]),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("how", ["file", "pipe"])
def test_containers(read, container, how):
    data = CONTAINERS[container]()
    assert_is_wide(read(data, how, timed=True))
    with pytest.raises(TableError):
        read(data[: len(data) // 2], how)


def test_sheets(read):
    data = workbook(Limits=WIDE.describe().T, Data=TYPED)
    table = read(data)
    assert_is_wide(table)
    assert "not read: Limits" in table.warnings[0]
    assert "mean" in read(data, sheet="limits").names


def test_a_missing_library_is_named(read):
    data = workbook(Data=TYPED)
    with (
        mock.patch.dict("sys.modules", python_calamine=None),
        pytest.raises(ImportError, match="pip install python-calamine"),
    ):
        read(data)


def test_zoned_parquet_times_need_no_zone_rules_of_the_system(read):
    zoned = TYPED.tz_localize("Europe/Berlin")
    with mock.patch.dict("os.environ", TZDIR="/nowhere"):
        table = read(zoned.to_parquet(), timed=True)
    assert table.times[0] == "2024-01-31 10:00:00+0100"
    assert_array_equal(table.instants, zoned.index.as_unit("s").astype(int))


def test_to_a_monitor_several_files_are_one_history(tmp_path):
    WIDE[20:].to_csv(late := tmp_path / "a.csv")
    TYPED[:40].to_parquet(early := tmp_path / "b.parquet")
    with open_table([late, early], timed=True) as table:
        assert_array_equal(np.concatenate([block.values for block in table]), WIDE)
    assert table.notes() == ["Rows skipped as repeats: 20"]
    assert "a.csv: text, utf-8, commas" in str(table.guesses)
    (WIDE + 1).to_csv(other := tmp_path / "c.csv")
    with pytest.raises(TableError, match="--group file"), open_table([late, other], timed=True):
        pass


def test_a_pipe_that_claims_to_be_seekable_loses_no_row():
    class WindowsPipe(Feed):
        def seekable(self):
            return True

        def seek(self, *_):
            return 0

    lines = WIDE.assign(note="x").to_csv().encode().splitlines(keepends=True)
    pipe = io.BufferedReader(WindowsPipe(lines))
    with (
        mock.patch.object(tables.files, "open", return_value=pipe, create=True),
        open_table("p") as table,
    ):
        assert table.live
        assert_array_equal(np.concatenate([block.values for block in table]), WIDE)


@pytest.mark.parametrize("how", ["file", "slow pipe"])
def test_no_row_vanishes_uncounted(read, how):
    table = read("name,a,b\n# 2 pump,1,2\n# a remark\nfan,3,4\n,,\n# 3 pump,5,6\n", how)
    assert table.values.tolist() == [[1, 2], [3, 4], [5, 6]]
    assert {"Comment lines passed over: 1", "Empty rows passed over: 1"} <= set(table.notes)
    assert len(read("name,a\n# 2 pump,1\n# 3 pump,5\n", how, label="name").labels) == 2
    kept = read("a,b\n,\n1,2\n\n,\n3,4\n", how, every_row=True)
    assert_array_equal(kept.values, [[NAN, NAN], [1, 2], [NAN, NAN], [3, 4]])


def test_json_numbers_are_numbers(read):
    assert read('{"a": 1.234, "b": "1.234"}\n', decimal=",").values.tolist() == [[1.234, 1234]]
    assert read("[true, 1.5, 2]\n[false, 2.5, 3]\n").values.tolist() == [[1.5, 2], [2.5, 3]]


@pytest.mark.parametrize(
    ("text", "time"),
    [
        (
            '"date","a","b"\n"1","2020-02-01 00:00",1.5,2\n"2","2020-02-01 00:01",3,4\n',
            "2020-02-01 00:00",
        ),
        ("X_Value\ta\tb\tComment\n0.0\t1.5\t2\n0.1\t3\t4\tvalve opened\n", "0.0"),
        ("X_Value\ta\tb\tComment\n0.0\t1.5\t2\n0.1\t3\t4\n", "0.0"),
        (
            "Date;Time;a;b\n01/02/2020;00.00.00;1.5;2\n01/02/2020;01.00.00;3;4\n",
            "01/02/2020 00.00.00",
        ),
        ("year,month,day,hour,a,b\n2020,2,1,0,1.5,2\n2020,2,1,1,3,4\n", "2020-02-01 00:00:00"),
        ("date,time,a,b\n20200201,930,1.5,2\n20200201,1000,3,4\n", "20200201 09:30:00"),
    ],
)
def test_loggers_layouts(read, text, time):
    table = read(text)
    assert (table.names, table.values.tolist(), table.times[0]) == (
        ["a", "b"],
        [[1.5, 2], [3, 4]],
        time,
    )


@pytest.mark.parametrize(
    "speeds", ["987 995 1.012 1.234", "1,012 1,234 987", "987 " * 2000 + "1.012"], ids=len
)
def test_a_mark_that_may_group_thousands_is_not_guessed(read, speeds):
    with pytest.raises(TableError, match="--decimal"):
        read("speed;p\n" + "".join(f"{speed};12\n" for speed in speeds.split()))
