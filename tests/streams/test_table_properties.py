"""Any bytes give a table or a clear error, and any table that is written can be read back."""

import csv
import io
import tracemalloc
from itertools import pairwise
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from streampca.streams.tables import TableError
from streampca.streams.tables.cells import MAX_LINE

HOW = st.sampled_from(["file", "pipe", "slow pipe"])
PIECES = [
    *',,,;;\t |\n\n\n\r""#.-+e:{}[]()%\0\ufeff\u2212°',
    *("0", "1", "2", "1.5", "1,234", "1.234", "1e999", "nan", "Bad", "a", "b", "time", "Total"),
    *("2024-01-31", "10:00", "sep=", '{"a":', '"b":', "null", "1,2,3\n", "a,b,c\n", "\u0663"),
]
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "header": st.integers(0, 3),
        "decimal": st.sampled_from(".,"),
        "label": st.sampled_from(["a", "column1"]),
        "time": st.just("column2"),
        "expected": st.sampled_from([["a", "b"], ["column1"]]),
        "ignore": st.just(["column1"]),
        "timed": st.just(True),
    },
)


def saved(rows):
    np.save(file := io.BytesIO(), rows)
    return file.getvalue()


SEEDS = [
    b'Title\n\ntime;a;b\n;K;bar\n2024-01-31 10:00;1,5;Bad\n2024-01-31 10:01;"2,5";3\n',
    b'{"time": "10:00", "a": 1, "b": {"c": [2.5]}}\n{"time": "10:01", "a": null}\n',
    b"time,tag,value\n01/02/2024 10:00,a,1\n01/02/2024 10:00,b,2\n01/02/2024 10:01,a,3\n",
    b"year,doy,hhmm,a\n2024,31,930,1.5\n2024,31,1000,2.5\n",
    b"a b c\n1 Scan Timeout 3\n4 5 6\n",
    "a\tb\n1\t2\n".encode("utf-16"),
    saved(np.eye(3)),
    saved(np.ones((3, 2), np.int16, order="F")),
]


@st.composite
def damaged(draw):
    data = bytearray(draw(st.sampled_from(SEEDS)))
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(data)))
        patch = draw(st.binary(max_size=2) | st.sampled_from(PIECES).map(str.encode))
        data[start : start + draw(st.integers(0, 3))] = patch
    return bytes(data)


def check(read, data, how, **options):
    try:
        table = read(data, how, **options)
    except TableError as error:
        assert 0 < len(str(error)) < 2000
    else:
        assert table.values.shape == (len(table.times), len(table.names))
        assert not np.isinf(table.values).any()


@settings(max_examples=300)
@given(
    st.binary(max_size=200)
    | damaged()
    | st.lists(st.sampled_from(PIECES), max_size=40).map("".join),
    HOW,
    st.just({}) | OPTIONS,
)
def test_any_bytes_give_a_table_or_a_clear_error(read, data, how, options):
    check(read, data, how, **options)


@pytest.mark.parametrize(
    "unit", ["1", "1,", " ", '"', '""', '",', "1 ", "111.", "[", '{"a":', "a\n", "\0", "Jan 1 "]
)
@pytest.mark.parametrize("start", ["", "a,b\n1,2\n3,", "a b\n1 2\n"])
def test_hostile_lines_take_bounded_memory_and_do_not_hang(read, start, unit):
    # A pattern that backtracked would not get through a line of this length.
    tracemalloc.start()
    check(read, start + unit * (MAX_LINE // 10 // len(unit) // (20 if "\n" in unit else 1)), "pipe")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


@pytest.mark.parametrize("shape", [(10**12, 3), (3, 10**12), (-1, 3)])
@pytest.mark.parametrize("how", ["file", "pipe"])
def test_a_small_file_that_declares_a_huge_array_is_refused(read, shape, how):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    with pytest.raises(TableError):
        read(file.getvalue() + bytes(48), how)


NUMBERS = st.floats(-900, 1e9) | st.integers(-900, 10**6) | st.just(np.nan)
TIME_FORMS = [
    *("%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M:%S", "%d.%m.%Y %H:%M"),
    *("%m/%d/%Y %I:%M %p", "%d-%b-%Y %H:%M:%S.%f", "%Y%m%d%H%M%S"),
]


@settings(max_examples=100)
@given(
    st.integers(2, 5).flatmap(
        lambda width: st.lists(
            st.lists(NUMBERS, min_size=width, max_size=width), min_size=1, max_size=6
        )
    ),
    st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|.", " ."]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "Export of unit 7\r\n\r\n", "# rig 2\n"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["Bad", "", "NaN", "#N/A"]),
    st.sampled_from(TIME_FORMS),
    st.sampled_from(["file", "pipe"]),
)
def test_what_is_written_is_read_back(
    read, rows, marks, encoding, quoting, title, end, word, form, how
):
    rows, word = [*rows, [0.5] * len(rows[0])], word or "Bad" * (marks[0] == " ")
    names = [f"T{column} °C" for column in range(len(rows[0]))]
    times = pd.date_range("2024-01-31 11:58", periods=len(rows), freq="min")
    writer = csv.writer(
        text := io.StringIO(), delimiter=marks[0], quoting=quoting, lineterminator=end
    )
    writer.writerow(["time", *names])
    for time, row in zip(times.strftime(form), rows, strict=True):
        writer.writerow([time, *(word if x != x else repr(x).replace(".", marks[1]) for x in row)])
    table = read((title + text.getvalue()).encode(encoding), how, timed=True)
    assert (table.names, table.warnings) == (names, [])
    assert_array_equal(table.values, rows)
    assert_array_equal(table.instants, times.as_unit("s").astype(int))


@settings(max_examples=30)
@given(
    st.integers(0, 2**16),
    st.sampled_from(["wide", "long"]),
    st.sampled_from([1, 0.9, 0.6, 0.3]),
    st.sampled_from([0, 0.1, 3]),
    st.sampled_from([{}, {"timed": True}, {"timed": True}, {"every": "3min"}]),
)
def test_a_file_and_a_pipe_give_the_same_rows(read, seed, shape, share, jitter, options):
    rng = np.random.default_rng(seed)
    steps = 60 * (1 + jitter * rng.random(n := rng.integers(30, 300))) + 9000 * (
        rng.random(n) < 0.01
    )
    times = pd.to_datetime(1.7e9 + steps.cumsum().round(), unit="s").rename("time")
    frame = pd.DataFrame(rng.normal(size=(n, 4)).round(4), times, list("abcd"))
    frame[1:] = frame[1:].where(rng.random((n - 1, 4)) < share)
    long = frame.stack().dropna().rename_axis(["time", "tag"]).rename("value")
    data = (long if shape == "long" else frame.dropna(how="all")).to_csv().encode()
    cuts = [0, *sorted({*rng.integers(1, len(data), 12), *rng.integers(1, 400, 4)}), len(data)]
    file, pipe = (
        read(data, **options),
        read(data, [data[a:b] for a, b in pairwise(cuts)], **options),
    )
    assert (pipe.names, pipe.times, pipe.notes) == (file.names, file.times, file.notes)
    assert_array_equal(pipe.values, file.values)
    assert_array_equal(pipe.gaps, file.gaps)


@settings(max_examples=25)
@given(
    st.lists(st.lists(st.sampled_from([*PIECES, *',,,,"'])).map("".join), min_size=1, max_size=2),
    st.sampled_from(["1.5,2.5,x\n", '"1,5";2,5;x\n', "1\t2\tx\n"]),
)
def test_odd_cells_are_read_alike_in_bulk_and_line_by_line(read, cells, row):
    odd = [row.replace(old, cell.replace("\0", "")) for old, cell in zip("2x", cells, strict=False)]
    text = row.replace("1,5", "a").replace("1", "a").replace("2", "b") + row * 230 + "".join(odd)

    def outcome():
        try:
            table = read(text + row)
        except TableError as error:
            return str(error)
        return table.names, np.nan_to_num(table.values, nan=-7).tolist(), table.warnings

    in_bulk = outcome()
    with mock.patch("streampca.streams.tables.text._parsed", return_value=None):
        assert outcome() == in_bulk
