"""Layouts that loggers, gateways and spreadsheets write."""

import io
import json
import shlex
import subprocess
import sys
import uuid

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streampca.streams.tables import TableError, open_table

RNG = np.random.default_rng(0)
TIMES = pd.date_range("2025-06-30 22:00", periods=30, freq="10min", name="time")
FRAME = pd.DataFrame(RNG.normal([7, 70], 1, (30, 2)).round(2), TIMES, ["level", "speed"])
SECONDS = TIMES.as_unit("s").astype(int).to_numpy()
DAYS = SECONDS / 86400 + 25569


def with_times(separator=",", **columns):
    return (
        pd.DataFrame(columns).join(FRAME.reset_index(drop=True)).to_csv(index=False, sep=separator)
    )


def assert_is_frame(table, ahead=0):
    assert table.names == list(FRAME)
    assert_array_equal(table.values, FRAME)
    assert_allclose(table.instants, SECONDS - ahead, rtol=0, atol=1e-3)


def parts(**forms):
    return {name: TIMES.strftime(form) for name, form in forms.items()}


IN_PARTS = {
    "calendar": parts(Year="%Y", Month="%m", Day="%d", Hour="%H", Minute="%M", Second="%S"),
    "short calendar": parts(YY="%y", MM="%m", DD="%d", hh="%H", mm="%M"),
    "calendar and clock": parts(day="%d", month="%m", year="%Y", time="%H:%M"),
    "day of year": parts(Year="%Y", DOY="%j") | {"hhmm": TIMES.hour * 100 + TIMES.minute},
    "day of year, hour": parts(year="%Y", day="%j", hour="%H%M"),
    "date and hour": parts(Date="%m/%d/%Y", Hour="%H", Minute="%M"),
    "date and digits": parts(date="%Y-%m-%d", time="%H%M%S"),
    "day numbers": {"Timestamp": DAYS.round(6)},
    "day numbers, plain name": {"Time": DAYS},
    "day and fraction": {"Date": DAYS.astype(int), "Time": (DAYS % 1).round(6)},
    "day and clock": {"Date": DAYS.astype(int)} | parts(Time="%H:%M:%S"),
    "spaces": parts(when="%d %m %Y %H:%M"),
    "only spaces": parts(when="%Y %m %d %H %M %S"),
}


@pytest.mark.parametrize("form", IN_PARTS)
@pytest.mark.parametrize("separator", ",;")
def test_times_in_parts_and_numbers(read, form, separator):
    assert_is_frame(read(with_times(separator, **IN_PARTS[form]), timed=True))


def test_calendar_columns_under_a_line_of_units(read):
    body = with_times(" ", **IN_PARTS["short calendar"]).partition("\n")[2]
    table = read("#YY MM DD hh mm level speed\n#yr mo dy hr mn m rpm\n" + body, timed=True)
    assert_is_frame(table)
    assert table.units == {"level": "m", "speed": "rpm"}


@pytest.mark.parametrize("forms", [{"Date": "%Y-%m-%d", "Time": "%I:%M:%S %p"}, {"t": "%F %TZ"}])
def test_a_column_of_milliseconds(read, forms):
    text = with_times(
        **{name: [TIMES[0].strftime(f)] * 30 for name, f in forms.items()}, msec=range(0, 900, 30)
    )
    assert_is_frame(read(text, timed=True), SECONDS - SECONDS[0] - 0.03 * np.arange(30))


@pytest.mark.parametrize(
    ("form", "hours"),
    [
        ("%F %T +0200 CEST", 2),
        ("%F %T.000000001 -0300 -03 m=+%M.5", -3),
        ("%F %T +0000 UTC", 0),
        ("%F %T CET+01:00", 1),
        ("%F %T GMT-5", -5),
        ("%FT%H:%M+02:00[Europe/Paris]", 2),
        ("%a %b %d %T CEST %Y", 2),
        ("%a %b %d %Y %T GMT+0530 (India Standard Time)", 5.5),
        ("%b %d, %Y, %I:%M:%S\N{NARROW NO-BREAK SPACE}%p", 0),
        ("%d/%b/%Y:%T +0100", 1),
    ],
)
def test_times_as_programs_print_them(read, form, hours):
    assert_is_frame(read(with_times(**parts(at=form)), timed=True), 3600 * hours)


@pytest.mark.parametrize(
    ("name", "zone", "hours"),
    [("CST", "Asia/Shanghai", 8), ("IST", "Europe/Dublin", 1), ("PST", "Asia/Manila", 8)],
)
def test_the_given_zone_wins_over_a_shared_name(read, name, zone, hours):
    text = with_times(**parts(time=f"%F %T {name}"))
    assert f"--timezone {zone}" in read(text, timed=True).warnings[0]
    assert_is_frame(table := read(text, timed=True, timezone=zone), 3600 * hours)
    assert not table.warnings


@pytest.mark.parametrize("mark", "./ -")
def test_the_given_order_of_dates_wins(read, mark):
    text = f"time,a\n03{mark}04{mark}2025 10:00,1.5\n"
    for order, day in (("day-first", "2025-04-03"), ("month-first", "2025-03-04")):
        instant = pd.Timestamp(f"{day} 10:00").timestamp()
        assert read(text, timed=True, dates=order).instants.tolist() == [instant]


@pytest.mark.parametrize(
    "above",
    [
        "# exported,rig,north\n{names}",
        "# Date,12 May,morning\n{names}",
        "{names}# checked,by,JS\n",
        "{names}Time,m,rpm\n",
        "[UTC],[m],[1/min]\n{names}",
    ],
)
def test_comments_and_units_are_not_the_names(read, above):
    names, _, body = FRAME.rename_axis("when").to_csv().partition("\n")
    assert_is_frame(read(above.format(names=names + "\n") + body, timed=True))


@pytest.mark.parametrize(
    "comment", ["# written by rig", "# Pump test results", "# rig: north side"]
)
def test_a_sentence_with_as_many_words_as_columns_is_no_header(read, comment):
    assert read(f"{comment}\n1.5 2 3\n4 5 6\n").names == ["column1", "column2", "column3"]


@pytest.mark.parametrize("entry", ["P{n}:,room {n},,1 minute", "P{n},room,60"])
def test_a_legend_may_have_a_line_for_each_column(read, entry):
    wide = pd.DataFrame(RNG.normal(size=(30, 300)).round(2), TIMES).add_prefix("P")
    table = read("".join(entry.format(n=n) + "\n" for n in range(300)) + wide.to_csv())
    assert table.names == list(wide)
    assert_array_equal(table.values, wide)


def test_repeated_names_are_told_apart(read):
    body = pd.concat([FRAME, FRAME + 1], axis=1).to_csv()
    assert read(body).names == ["level", "speed", "level (2)", "speed (2)"]
    assert read(",A,,B,\n" + body).names == ["A level", "A speed", "B level", "B speed"]
    assert_array_equal(read(body, expected=["speed (2)"]).values[:, 0], FRAME.speed + 1)


@pytest.mark.parametrize("separator", ",\t")
def test_lists_in_a_table_of_points_are_text(read, separator):
    text = FRAME.assign(codes=["3,7", "4", "1,2,5"] * 10).to_csv(sep=separator)
    assert_is_frame(table := read(text, timed=True))
    assert "--decimal ," in table.warnings[0]
    assert read(text, decimal=",").values[0, 2] == 3.7


@pytest.mark.parametrize(("name", "good", "bad"), [("Quality", "Good", "Bad"), ("status", 192, 8)])
def test_the_quality_of_a_single_tag(read, name, good, bad):
    frame = FRAME[["level"]].assign(**{name: [good] * 27 + [bad] * 3})
    table = read(frame.to_csv())
    assert_array_equal(table.values.T, [FRAME.level.where(frame[name] == good)])


@pytest.mark.parametrize(
    "key", [{"id": RNG.choice([17, 803], 30)}, {"item name": ["left", "right"] * 15}]
)
def test_assets_that_share_no_times_are_named_in_a_line_to_paste(read, key):
    with pytest.raises(TableError, match="2 assets") as refusal:
        read(FRAME.assign(value=RNG.normal(size=30), **key).to_csv())
    assert shlex.split(str(refusal.value).split("`")[1])[2:] == ["--group", *key]


@pytest.mark.parametrize(
    "column",
    [
        {"status": ["OK"] * 25 + ["ALARM"] * 5},
        {"label": ["normal"] * 25 + ["fault"] * 5},
        {"flag": [0] * 25 + [1] * 5},
        {"ms": RNG.integers(900, size=30)},
        {"product_id": RNG.integers(3, size=30)},
    ],
)
def test_a_column_that_only_resembles_a_quality_a_time_or_a_key_changes_nothing(read, column):
    frame = FRAME[["level"]].set_axis(["value"], axis=1).assign(**column)
    table = read(frame.to_csv(), timed=True)
    assert_array_equal(table.values, frame.select_dtypes("number"))
    assert_array_equal(table.instants, SECONDS)


def test_tags_that_are_spelt_alike_are_named(read):
    text = FRAME.reset_index().melt("time").to_csv(index=False).replace("level", "LEVEL", 1)
    assert read(text).warnings == ["the tags 'LEVEL' and 'level' are taken as two sensors"]


def test_a_column_that_a_pivot_leaves_out_is_named(read):
    long = FRAME.reset_index().melt("time", var_name="tag").assign(max=RNG.normal(size=60))
    assert_is_frame(table := read(long.to_csv(index=False)))
    assert "Left out by the pivot: max" in table.notes


def test_without_a_monitor_wide_rows_are_taken_as_they_are(read, tmp_path):
    rated = FRAME.assign(unit=["x", "y", "z"] * 10).to_csv(index=False)
    assert_array_equal(read(rated).values, FRAME)
    with pytest.raises(TableError, match="--group unit"):
        read(rated, timed=True)
    sparse = FRAME.where(RNG.random((30, 2)) < 0.5).set_axis(TIMES[::-1].floor("h"))
    for name in ("a.csv", "b.csv"):
        sparse.to_csv(tmp_path / name)
    with open_table([tmp_path / "a.csv", tmp_path / "b.csv"]) as table:
        assert_array_equal(np.concatenate([b.values for b in table]), pd.concat([sparse] * 2))


@pytest.mark.parametrize("how", ["file", "slow pipe"])
def test_senders_with_sensors_of_their_own_share_a_row(read, how):
    readings = [
        (s, name, row[name])
        for s, (_, row) in zip(SECONDS.tolist(), FRAME.iterrows(), strict=True)
        for name in FRAME
    ]
    messages = (
        {"name": f"{name}_input", "tags": {"port": "502"}, name: value, "timestamp": second}
        for second, name, value in readings
    )
    assert_is_frame(read("".join(json.dumps(each) + "\n" for each in messages), how))


def test_line_protocol_is_named_with_a_way_out(read):
    with pytest.raises(TableError, match="line protocol; have Telegraf write JSON"):
        read("rig\\ 2,bay=7 level=1.5,speed=3i 1751320800000000000\n" * 3)


def test_hidden_sheets_and_far_cells_are_no_part_of_the_table(read):
    book = openpyxl.Workbook()
    for row in [["time", *FRAME], *FRAME.reset_index().to_numpy().tolist()]:
        book.active.append(row)
    hidden = book.create_sheet("Lookup")
    hidden.sheet_state = "hidden"
    for number in range(500):
        hidden.append([number, 1.5])
    for cell in (None, "XFD900000"):
        if cell:
            book.active[cell] = "x"
        book.save(file := io.BytesIO())
        assert_is_frame(table := read(file.getvalue(), timed=True))
        assert len(table.warnings) == bool(cell)
    assert len(read(file.getvalue(), sheet="lookup").values) == 500


def test_parquet_columns_that_are_no_sensors(read):
    others = {
        "__null_dask_index__": RNG.integers(99, size=30),
        "key": [uuid.UUID(int=n << 120 | 255).bytes for n in range(30)],
        "list": [[1, 2]] * 30,
    }
    assert_is_frame(read(FRAME.assign(**others).to_parquet(), timed=True))
    long = FRAME.reset_index().melt("time", var_name="tag")
    assert_is_frame(read(long.assign(tag=long.tag.str.encode("ascii")).to_parquet()))


def test_a_folder_of_parquet_files_with_partitions(tmp_path):
    fleet = pd.concat([FRAME.assign(pump=n, year=2025) for n in (4, 9)]).reset_index()
    pl.from_pandas(fleet).write_parquet(tmp_path / "own", partition_by="pump")
    fleet.to_parquet(tmp_path / "hive", partition_cols=["year", "pump"], index=False)
    (tmp_path / "hive" / "_SUCCESS").touch()
    for folder, ignore in (("own", ["year"]), ("hive", [])):
        with open_table(tmp_path / folder, group="pump", ignore=ignore) as table:
            blocks = list(table)
        assert table.names == list(FRAME)
        assert [asset for block in blocks for asset in block.assets] == ["4"] * 30 + ["9"] * 30


def test_a_saved_state_may_take_new_sensors(read):
    options = {"expected": ["speed"], "takes_new": True, "ignore": ["gone"]}
    assert read(FRAME.to_csv(), **options).names == ["speed", "level"]
    assert read(FRAME.reset_index().melt("time").to_csv(index=False), **options).names == [
        "speed",
        "level",
    ]


def test_the_package_does_not_load_polars():
    code = "import sys, streampca; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_real_exports(read, reference):
    air = read(reference("exports/airquality.csv").read_bytes(), timed=True)
    assert (len(air.names), np.nanmin(air.values), air.timing.step) == (
        13,
        pytest.approx(0, abs=2),
        3600,
    )
    logger = read(reference("exports/toa5.dat").read_bytes(), timed=True)
    assert (logger.values[0, 0], logger.units["PTemp_C_Avg"]) == (24.91, "Deg C")
    assert read(reference("exports/short.lvm").read_bytes()).values[0].tolist() == [
        0.914018,
        1.204792,
    ]
