import io
import json
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from streampca.streams.tables import TableError, open_table
from streampca.streams.tables.cells import MAX_COLUMNS, MAX_LINE

NAN = np.nan
NAMES = ["Kühler", "PI-2", "flow"]
TIMES = [f"2024-01-31 10:0{minute}:00" for minute in range(4)]
VALUES = [[1.5, -2, 1234.5], [2.25, 3, 0.125], [-0.5, 4, 1.234], [7, 5, 8.5]]
HEADER = "time," + ",".join(NAMES) + "\n"
BODY = "".join(f"{t},{a},{b},{c}\n" for t, (a, b, c) in zip(TIMES, VALUES, strict=True))
CLEAN = HEADER + BODY
LINES = CLEAN.splitlines(keepends=True)


def with_commas(separator):
    return CLEAN.replace(",", separator).replace(".", ",")


def quote_all(text, separator):
    return "".join('"' + line.replace(separator, '","') + '"\n' for line in text.splitlines())


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": CLEAN.replace(",", "    "),
    "comma and space": CLEAN.replace(",", ", "),
    "decimal commas": with_commas(";"),
    "decimal commas, tabs": with_commas("\t"),
    "decimal commas, spaces": with_commas(" "),
    "decimal commas, quoted": quote_all(with_commas(";"), ";"),
    "quoted": quote_all(CLEAN, ","),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "German thousands": with_commas(";").replace("1234,5", "1.234,5"),
    "French thousands": with_commas(";").replace("1234,5", "1\u202f234,5"),
    "other minus signs": CLEAN.replace(",-2", ",(2)").replace("-0.5", "\u22120.5"),
    "trailing minus": CLEAN.replace(",-2", ",2-"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "Windows": CLEAN.encode("cp1252"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16, big end first": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "UTF-16, no BOM": CLEAN.encode("utf-16-le"),
    "title": "Unit 7, daily export\n\n" + CLEAN,
    "title, as wide as the table": "Unit 7 daily export\n" + CLEAN.replace(",", " "),
    "padded title": "Report,,,\n,,,\n" + CLEAN,
    "details": "Exported,2024-02-01 08:00\nInterval,60\nRows,4\n" + CLEAN,
    "padded details": "Exported:,2024-02-01,,\nInterval:,60,,\n" + CLEAN,
    "separator hint": "sep=;\n" + with_commas(";"),
    "comments": "# logger 2, v1.5\n" + CLEAN + "# end\n",
    "code fence": "```csv\n" + CLEAN + "```\n",
    "units": HEADER + ",°C,bar,m³/h\n" + BODY,
    "a unit of 1": HEADER + ",1,1/s,%\n" + BODY,
    "descriptions": HEADER + "Time stamp,Cooler outlet,Feed pressure,Feed flow\n" + BODY,
    "unknown units": HEADER + "stamp,furlong,stone,gill\n" + BODY,
    "units, spaces": (HEADER + "- degC bar m3/h\n" + BODY).replace(",", " "),
    "groups and units": ",Reactor,Reactor,Pump\n" + HEADER + "\n,[K],[bar],[-]\n" + BODY,
    "rule": HEADER + "----,----,----,----\n" + BODY,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below": HEADER + BODY.replace("\n", ",\n"),
    "header again": "".join([*LINES[:3], "\ufeff" + HEADER, *LINES[3:]]),
    "text column": HEADER[:-1] + ",note\n" + BODY.replace("\n", ',"a, 1; 2"\n'),
    "inch mark": HEADER[:-1] + ",note\n" + BODY.replace("\n", ',6" pipe\n'),
    "date and time apart": "date," + CLEAN.replace("31 10", "31,10"),
    "date and time apart, spaces": "Date " + CLEAN.replace(",", " "),
    "index too": "".join(f"{n - 1 if n else ''},{line}" for n, line in enumerate(LINES)),
    "time last": "".join(re.sub(r"(.*?),(.*)", r"\2,\1", line) for line in LINES),
    "JSON Lines": "".join(
        json.dumps({"time": time, **dict(zip(NAMES, row, strict=True))}) + "\n"
        for time, row in zip(TIMES, VALUES, strict=True)
    ),
}


@pytest.mark.parametrize("form", SAME)
@pytest.mark.parametrize("how", ["file", "pipe", "slow pipe"])
def test_every_form_gives_the_clean_result(read, form, how):
    table = read(SAME[form], how)
    assert (table.names, table.times, table.warnings) == (NAMES, TIMES, [])
    assert_array_equal(table.values, VALUES)


def test_line_breaks_in_quoted_cells(read):
    table = read('a,"b\n(bar)",note\n1,2,"x\n\ny"\n3,4,"z"\n')
    assert (table.names, table.values.tolist()) == (["a", "b (bar)"], [[1, 2], [3, 4]])


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("title", ["", "The log of rig 2\n\n", "Rate,5\n"])
@pytest.mark.parametrize("header", ["", "x,y,z\n"])
def test_tables_without_time_or_header(read, separator, title, header):
    body = "".join(",".join(map(str, row)) + "\n" for row in VALUES)
    table = read((title + header + body).replace(",", separator))
    assert table.names == (["x", "y", "z"] if header else ["column1", "column2", "column3"])
    assert_array_equal(table.values, VALUES)


@pytest.mark.parametrize(
    "time",
    [
        *("2024-01-31T10:00:00.250+01:00", "2024-01-31T10:00Z", "31/01/2024 10:00", "10:00:00"),
        *("1/31/24 9:05:00 PM", "31.01.2024 10:00:00,5", "31-Jan-24 10:00:00", "31 Jan 2024"),
        *("January 31, 2024 10:00 AM", "Wed Jan 31 10:00:00 2024", "20240131T100000", "2024-01"),
        *("Wed, 31 Jan 2024 10:00:00 GMT", "2024年1月31日 10:00", "31. März 2024", "1706695200"),
        *("31JAN2024:10:00:00", "1706695200000", "0 days 00:00:05"),
    ],
)
@pytest.mark.parametrize("form", ["when;a;b\n{0};1;2\n{0};3;4", "{0}\t1\t2\n{0} \t3\t4", "{0} 1 2"])
def test_timestamps_are_carried_as_typed(read, time, form):
    table = read(form.format(time))
    assert set(table.times) == {time}
    assert table.values[0].tolist() == [1, 2]


@pytest.mark.parametrize("name", ["Time (s)", "timestamp", "t", "", "sample"])
def test_a_numeric_time_is_no_sensor(read, name):
    table = read(f"{name},a\n0.0,5.5\n0.50,6\n")
    assert (table.names, table.times) == (["a"], ["0.0", "0.50"])
    assert table.notes == [f"Taken as time or index: {name or 'column1'}"]


def test_two_lines_that_could_be_the_names_are_mentioned(read):
    assert read("Plant export, unit 7\nx,y\n1,2\n").names == ["x", "y"]
    assert "line 1 is taken for the names" in read("Export,North\nx,y\n1,2\n").warnings[0]


def test_one_column_with_decimal_commas(read):
    assert read("level\n21,5\n3,25\n").values.tolist() == [[21.5], [3.25]]


def test_tags_that_look_like_dates_are_names(read):
    table = read("10-FIC-101,21PIT10,3 Pump 20\n1,2,3\n")
    assert table.names == ["10-FIC-101", "21PIT10", "3 Pump 20"]


def test_a_temperature_is_no_time(read):
    assert read("T,runtime\n20,1\n21,2\n").names == ["T", "runtime"]


@pytest.mark.parametrize("separator", [",", ";", " "])
@pytest.mark.parametrize("how", ["file", "slow pipe"])
def test_status_words_are_missing_values_from_the_first_row_on(read, separator, how):
    text = "a,b,c\nBad,Scan Timeout,1\nKaputt,2,inf\nBad,Bad,Bad\n3,4,1e200\n"
    table = read(text.replace(",", separator), how)
    assert_array_equal(table.values, [[NAN, NAN, 1], [NAN, 2, NAN], [NAN] * 3, [3, 4, NAN]])
    assert "Missing cells: 8 ('Bad' 4, 'Scan Timeout' 1, 'Kaputt' 1, other 2)" in table.notes[0]


def test_a_first_row_of_status_words_is_a_row(read):
    assert len(read(HEADER + "2024-01-31 09:59:00,Bad,Kaputt,\n" + BODY).values) == 5
    assert_array_equal(read("a,b\nBad,Bad\n1,2\n3,4\n").values, [[NAN, NAN], [1, 2], [3, 4]])
    assert_array_equal(read("a,b,c\nKaputt,Kaputt,1\n2,3,4\n5,6,7\n").values[0], [NAN, NAN, 1])
    assert_array_equal(read("Bad,1,2\n3,4,5\n6,7,8\n").values[0], [NAN, 1, 2])


def test_a_sensor_that_wakes_late_is_kept(read):
    text = "a,dead,late,state\n" + "1,Bad,Kaputt,Running\n" * 5000 + "2,Bad,3.5,Running\n"
    table = read(text)
    assert table.names == ["a", "dead", "late"]
    assert_array_equal(table.values[-1], [2, NAN, 3.5])
    piped = read(text, "pipe")
    assert piped.names == table.names
    assert_array_equal(piped.values, table.values)
    assert piped.warnings == ["line 5002: column late joins, with its first number"]


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("2024-01-31 10:01:30,1.5", "it has 2 of 4 cells"),
        ("2024-01-31 10:01:30,1,2,3,4", "it has 5 of 4 cells"),
        ('2024-01-31 10:01:30,1,2,"3', "a quote is not closed"),
        ("Total,9,9,9", "'Total' sums up other rows"),
        ("Average,9,9,9", "'Average' sums up other rows"),
        ("time,Kühler,PI-2", "it has 3 of 4 cells"),
        ("lost,the,link,again", "it holds no number"),
    ],
)
@pytest.mark.parametrize("how", ["file", "slow pipe"])
def test_a_broken_line_is_reported_and_skipped(read, line, why, how):
    table = read("".join([*LINES[:3], line + "\n", *LINES[3:]]), how)
    assert table.warnings == [f"line 4 is skipped: {why}"]
    assert_array_equal(table.values, VALUES)


def test_a_broken_first_row_of_a_feed_is_skipped(read):
    table = read(HEADER + "1.5,2\n" + BODY, "slow pipe")
    assert table.warnings == ["line 2 is skipped: it has 2 of 4 cells"]
    assert (table.names, table.times) == (NAMES, TIMES)


def test_a_column_settles_its_own_thousands(read):
    assert read("a;b\n1.234;0,5\n12,5;1,234\n").values.tolist() == [[1234, 0.5], [12.5, 1.234]]
    assert read('a,b\n"1,234",0.5\n').values.tolist() == [[1234, 0.5]]
    assert read("a;b\n1.234;0,5\n", decimal=",").values.tolist() == [[1234, 0.5]]


WAVELENGTHS = "400,410,420\n" + "0.5,0.25,0.75\n" * 9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1;0,5\n1.234;2\n", "line 3, column a: 1.234 could be 1234 or 1 and a fraction"),
        ("a;b\n1,234;1.234\n", "line 2, column b: 1.234 could be"),
        ("a\tb\n1\t1,234\n", "line 2, column b: 1,234 could be"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 1 names 2 columns, but line 2 has 4"),
        ("a,b,c,d\n1,2,3\n", "line 1 names 4 columns, but line 2 has 3"),
        ("a,b,c\n1,2,3\nc,b,a\n3,2,1\n", "line 3: a second header"),
        (WAVELENGTHS, "line 1 could be names or a row"),
        (
            "".join(f"{400.5 + n}," for n in range(10)) + "\n" + ("0.5,0.25," * 5 + "\n") * 9,
            "line 1 could be names or a row",
        ),
        ('[\n{"a": 1}\n]\n', "one JSON document"),
        ("", "it is empty"),
        (HEADER, "no row of numbers"),
        (b"PK\x03\x04", "workbook"),
        ("1," * MAX_COLUMNS + "1\n", "the limit is 10,000"),
        (CLEAN + "1" * (MAX_LINE + 1), "line 6: it passes the limit of 1,000,000 characters"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_what_is_ambiguous_or_unreadable_is_named(read, text, message):
    with pytest.raises(TableError, match=re.escape(message)):
        read(text)


def test_the_header_can_be_given(read):
    assert read(WAVELENGTHS, header=1).names == ["400", "410", "420"]
    assert len(read(WAVELENGTHS, header=0).values) == 10
    assert read(HEADER + "when,x,y,z\n" + BODY, header=2).names == ["x", "y", "z"]


def test_a_feed_outlives_an_endless_line(read):
    table = read("".join([*LINES[:3], "1" * 3 * MAX_LINE + "\n", *LINES[3:]]), "slow pipe")
    assert table.times == TIMES
    assert "line 4 is skipped: it passes the limit" in table.warnings[0]


@pytest.mark.parametrize("index", [True, False])
def test_what_pandas_and_numpy_write(read, index):
    rows = np.random.default_rng(0).normal(size=(8, 3))
    table = read(pd.DataFrame(rows).to_csv(index=index))
    assert table.names == ["0", "1", "2"]
    assert_array_equal(table.values, rows)
    assert read(pd.DataFrame(rows, columns=NAMES).to_string(index=index)).names == NAMES
    np.savetxt(text := io.StringIO(), rows, header="x y z" if index else "made by a logger")
    table = read(text.getvalue())
    assert table.names[0] == ("x" if index else "column1")
    assert_array_equal(table.values, rows)


def test_numbered_tags_beside_a_time(read):
    assert read("time,101,102\n" + "10:00,1,2\n" * 2).names == ["101", "102"]


def test_columns_are_chosen_by_name_wildcard_or_position(read):
    assert read(CLEAN, columns=["FLOW, pi-2"]).names == ["flow", "PI-2"]
    assert read(CLEAN, columns=["time,flow"]).times == TIMES
    assert read(CLEAN, columns=["*"], ignore=["P*", "column2"]).names == ["flow"]
    assert read("T,t,c\n1,2,3\n", columns=["t"]).values.tolist() == [[2]]
    assert read(CLEAN, time="PI-2", ignore=["time"]).times == ["-2", "3", "4", "5"]
    with pytest.raises(TableError, match="no column 'flwo'; did you mean flow"):
        read(CLEAN, ignore=["flwo"])


def test_a_models_columns_are_matched(read):
    assert read(CLEAN, expected=["FLOW", "kühler"]).values[0].tolist() == [1234.5, 1.5]
    assert_array_equal(read(BODY, expected=NAMES).values, VALUES)
    assert_array_equal(read(CLEAN, expected=NAMES, ignore=["flow"]).values[0], [1.5, -2, NAN])
    with pytest.raises(TableError, match="lacks: level"):
        read(CLEAN, expected=["flow", "level"])
    with pytest.raises(TableError, match="the model has 2 columns, but the table has 3"):
        read(BODY, expected=["flow", "level"])


def test_labels(read):
    table = read("a,kind\n1, x \n2,\n3,2.0\n", label="Kind")
    assert (table.labels, table.values.tolist()) == (["x", "2"], [[1], [3]])
    assert table.warnings == ["line 3 is skipped: column kind has no label"]


def test_json_lines_nest_and_come_in_any_order(read):
    text = '1}\n{"ts": 1.50, "p": {"a": 1, "b": null}}\n{"p": {"b": "2"}, "c": [3]}\n{"p":\n'
    table = read(text)
    assert (table.names, table.times) == (["p.a", "p.b", "c.0"], ["1.50", ""])
    assert_array_equal(table.values, [[1, NAN, NAN], [NAN, 2, 3]])
    assert len(table.warnings) == 2
    assert_array_equal(read(text, "slow pipe").values, table.values)
    assert read(text, "slow pipe", columns=["p.a,c.0"]).values[1, 1] == 3
    assert read('{"a": 1,}\n{"a": 2},\n').values.tolist() == [[1], [2]]
    assert read("[1, 2]\n[3, 4]\n").values.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("options", "names", "notes"),
    [
        ({}, ["a", "TI2", "x"], ["Left out as text: word"]),
        ({"ignore": ["x,word"]}, ["a", "TI2"], []),
        ({"columns": ["a"]}, ["a"], []),
        ({"expected": ["a"]}, ["a"], ["Left out as text: word", "Not in the model: TI2, x"]),
    ],
)
def test_late_keys_in_a_feed_follow_the_choice_of_columns(read, options, names, notes):
    text = '{"a": 1}\n' * 30 + '{"a": 1, "TI2": 2, "x": 3, "word": "on"}\n'
    table = read(text, "slow pipe", **options)
    assert table.names == names
    assert table.values[-1].tolist() == [1, 2, 3][: len(names)]
    assert [note for note in table.notes if "Missing" not in note] == notes


def test_a_feed_of_ever_new_keys_stays_bounded(read):
    table = read("".join(f'{{"a": 1, "k{n}": 2}}\n' for n in range(300)), "slow pipe")
    assert table.values.shape == (300, 202)
    assert "'k201' and all later new keys are left out" in " ".join(table.warnings)


def test_other_messages_in_a_json_feed_are_no_rows(read):
    table = read('{"msg": "hello"}\n{"a": 1}\n' + '{"a": 2}\n{"ping": 1}\n', "slow pipe")
    assert table.values[~np.isnan(table.values)].tolist() == [1, 2]
    assert table.warnings[-1] == "line 4 is skipped: it has none of the table's keys"


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f8", ">f4", "i2"])
def test_npy(read, order, dtype):
    rows = np.arange(9000).reshape(-1, 3).astype(dtype, order=order)
    np.save(file := io.BytesIO(), rows)
    assert_array_equal(read(file.getvalue()).values, rows)
    table = read(file.getvalue(), "pipe" if order == "C" else "file", label="column1")
    assert table.labels[:2] == ["0", "3"]
    assert_array_equal(table.values, rows[:, 1:])
    with pytest.raises(TableError, match="too short"):
        read(file.getvalue()[:-1])


def test_memory_does_not_grow_with_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("streampca.streams.tables.table.IN_MEMORY", 0)
    monkeypatch.setattr("streampca.streams.tables.text._MOST_BYTES", 2**16)
    peaks = []
    for n_rows in (60_000, 240_000):
        (path := tmp_path / "long.csv").write_text("a,b,note\n" + "1.5,2,x\n" * n_rows)
        tracemalloc.start()
        with open_table(path) as table:
            assert sum(len(block.values) for block in table) == n_rows
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_a_real_export_agrees_with_pandas(read, reference):
    path = reference("plant_export.csv")
    frame = pd.read_csv(path, index_col=0, dtype=str)
    table = read(path.read_bytes())
    assert (table.names, table.times) == (list(frame.columns), list(frame.index))
    assert_array_equal(table.values, frame.apply(pd.to_numeric, errors="coerce"))
    assert table.notes[0].startswith("Missing cells: 498 ('Bad' 340, 'Inp OutRange' 156")


@pytest.mark.parametrize(
    ("marks", "form"),
    [(",.", "%Y-%m-%d %H:%M:%S%z"), (";,", "%d.%m.%Y %H:%M"), ("\t.", "%B %d, %Y %I:%M %p")],
)
@pytest.mark.parametrize("quoting", [0, 1])
def test_bulk_rows_are_read_like_the_first(read, marks, quoting, form):
    rng = np.random.default_rng(0)
    times = pd.date_range("2025-03-20", periods=600, freq="h", tz="Europe/Berlin")
    clean = pd.DataFrame(rng.normal(50, 9, (600, 3)).round(3), times.strftime(form), NAMES)
    clean[:300] = clean[:300].round()  # the decimal mark shows only later
    clean.iloc[[400, 500], 0] = clean.iloc[450, 2] = NAN
    typed = clean.map(lambda x: f"{x:g}".replace(".", marks[1]).replace("nan", "Bad"))
    typed.iloc[500, 0] = ""
    text = typed.assign(note="no. 1, north").to_csv(sep=marks[0], quoting=quoting)
    table = read(text, timed=True, timezone="Europe/Berlin")
    assert_array_equal(table.values, clean)
    assert_array_equal(table.instants, times.as_unit("s").astype(int))
    assert table.times == list(clean.index)
    assert "Missing cells: 3 ('Bad' 2, empty 1), in Kühler, flow" in table.notes


@pytest.mark.parametrize("line", ["1.5", "1.5,2,3,4", '"1,5",2', ""])
def test_an_odd_line_among_bulk_rows_shifts_no_cell(read, line):
    table = read("a,b,c\n" + "1.5,Bad,\n2.5,3.5,4.5\n" * 150 + line + "\n5.5,Bad,6.5\n")
    assert (len(table.values), len(table.warnings)) == (301, bool(line))
    assert_array_equal(table.values[-1], [5.5, NAN, 6.5])
