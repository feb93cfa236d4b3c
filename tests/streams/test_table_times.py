"""With `timed`, rows come in time order, once each, on a grid if they need one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streampca.streams.tables import TableError, duration
from streampca.streams.tables.context import condition

RNG = np.random.default_rng(0)


def export(times, form=None):
    """A table whose column `a` tells each row's place."""
    texts = times.strftime(form) if form else times.astype(str)
    return "time;a\n" + "".join(f"{text};{n}.5\n" for n, text in enumerate(texts))


def backwards(text):
    header, *lines = text.splitlines(keepends=True)
    return header + "".join(lines[::-1])


def seconds(times):
    return times.as_unit("ms").astype(int) / 1000


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S,000"),
        *("%d-%b-%y %H:%M:%S", "%B %d, %Y %I:%M %p", "%a %b %d %H:%M:%S %Y", "%Y%m%d%H%M%S"),
        *(
            "%Y/%m/%d %H:%M",
            "%d%b%Y:%H:%M:%S",
            "%Y%m%d_%H%M%S",
            "%d/%m/%y %H.%M.%S",
            "%y-%m-%d %H:%M",
        ),
        *(
            "%Y年%m月%d日 %H:%M",
            "%d. März %Y %H:%M",
            "%a, %d %b %Y %H:%M:%S GMT",
            "%m-%d-%Y %H:%M",
            "%d.%m.%y %H.%M.%S",
            "%Y-%m-%d_%H-%M-%S",
        ),
    ],
)
def test_times_in_any_spelling_are_put_in_order(read, form):
    times = pd.date_range("2025-03-02 22:00", periods=60, freq="h")  # no day is past the 12th
    table = read(backwards(export(times, form)), timed=True)
    assert_array_equal(table.instants, seconds(times))
    assert_array_equal(table.values[:, 0], np.arange(60) + 0.5)
    assert not table.gaps.any()


def test_a_newest_first_pipe_is_put_in_order(read):
    text = backwards(export(pd.date_range("2025-03-02", periods=60, freq="h")))
    assert_array_equal(read(text, "pipe", timed=True).values[:, 0], np.arange(60) + 0.5)
    assert read(text).values[0, 0] == 59.5


def test_the_order_of_dates_is_asked_for_where_it_matters(read):
    daily = export(times := pd.date_range("2025-03-02", periods=9), "%m/%d/%Y")
    with pytest.raises(TableError, match="--dates"):
        read(daily, timed=True)
    assert_array_equal(read(daily, timed=True, dates="month-first").instants, seconds(times))
    assert len(read(daily).values) == 9
    one_day = export(pd.date_range("2025-03-02", periods=9, freq="h"), "%m/%d/%Y %H:%M")
    assert "--dates" in read(one_day, timed=True).notes[0]


@pytest.mark.parametrize("form", ["%m/%d/%Y %H:%M", "%d/%m/%Y %H:%M"])
def test_a_feed_settles_its_dates_at_midnight(read, form):
    times = pd.date_range("2025-02-03 20:00", periods=9, freq="h")
    table = read(export(times, form), "slow pipe", timed=True)
    assert_array_equal(table.instants[4:], seconds(times[4:]))
    assert not table.gaps.any()


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        *(("Europe/Berlin", day) for day in ("2025-03-29", "2025-10-25")),
        *(("America/Chicago", day) for day in ("2025-03-08", "2025-11-01")),
        ("Europe/London", "2025-10-25"),
    ],
)
@pytest.mark.parametrize("step", ["10min", "1h"])
@pytest.mark.parametrize("how", ["offsets", "local", "zone", "newest first", "long", "slow pipe"])
def test_daylight_saving_nights(read, zone, day, step, how):
    times = pd.date_range(f"{day} 20:00", periods=60, freq=step, tz=zone)
    text = export(times, None if how == "offsets" else "%Y-%m-%d %H:%M")
    if how == "long":
        body = text.partition("\n")[2]
        text = "time;tag;value\n" + body.replace(";", ";a;") + body.replace(";", ";b;")
    table = read(
        backwards(text) if how == "newest first" else text,
        how if how == "slow pipe" else "file",
        timed=True,
        timezone=zone if how == "zone" else None,
    )
    assert_array_equal(table.values[:, -1], np.arange(60) + 0.5)
    assert set(np.diff(table.instants)) == {pd.Timedelta(step).seconds}
    if how in ("offsets", "zone"):
        assert_array_equal(table.instants, seconds(times))


@pytest.mark.parametrize("day", ["2025-03-29", "2025-10-25"])
def test_a_clock_that_does_not_change_is_left_alone(read, day):
    times = pd.date_range(f"{day} 20:00", periods=90, freq="10min")
    header, *lines = export(times).splitlines(keepends=True)
    for order in (range(90), RNG.permutation(90)):
        table = read(header + "".join(lines[n] for n in order), timed=True)
        assert_array_equal(table.instants, seconds(times))


@pytest.mark.parametrize("how", ["file", "slow pipe"])
def test_a_gap_is_marked_but_a_slower_rate_only_at_first(read, how):
    minutes = [*range(40), 41, *range(42, 80), *range(200, 240), *range(240, 300, 5)]
    table = read(export(pd.to_datetime(minutes, unit="m")), how, timed=True)
    assert [minutes[row] for row in np.flatnonzero(table.gaps)] == [200, 245, 250]


def test_coarse_and_undated_times_lose_no_row(read):
    coarse = export(pd.date_range("2025-03-02", periods=300, freq="10s"), "%d.%m.%Y %H:%M")
    clock = export(pd.date_range("2025-03-02 22:00", periods=300, freq="min"), "%H:%M")
    runs = "Time (s);a\n" + "".join(f"{n % 100 / 10};{n}.5\n" for n in range(300))
    for text, n_gaps in ((coarse, 0), (clock, 0), (runs, 2)):
        table = read(text, timed=True)
        assert_array_equal(table.values[:, 0], np.arange(300) + 0.5)
        assert table.gaps.sum() == n_gaps


@pytest.mark.parametrize("how", ["file", "slow pipe"])
def test_resampling_agrees_with_pandas(read, how):
    times = pd.date_range("2025-03-02 00:00:20", periods=200, freq="10s", name="time")
    frame = pd.DataFrame(RNG.normal(size=(200, 2)), times, ["a", "b"])
    table = read(frame.to_csv(), how, every="1min")
    assert_allclose(table.values, means := frame.resample("1min").mean())
    assert table.times == list(means.index.astype(str))
    assert_allclose(
        read(frame.to_csv(), every="1min", angles=["b"]).values[:, 1],
        frame.b.resample("1min").last(),
    )


@pytest.mark.parametrize("form", ["wide", "long"])
@pytest.mark.parametrize("how", ["file", "slow pipe"])
def test_report_by_exception_is_held_on_a_grid(read, form, how):
    times = pd.date_range("2025-03-02", periods=500, freq="min", name="time")
    frame = pd.DataFrame(RNG.normal(size=(500, 3)), times, ["a", "b", "c"])
    frame[1:-1] = frame[1:-1].where(RNG.random((498, 3)) < 0.4)
    long = frame.stack().dropna().reset_index().to_csv(index=False)
    text = frame.dropna(how="all").to_csv() if form == "wide" else long
    table = read(text, how, timed=True)
    assert_array_equal(table.values[-490:], frame.ffill()[-490:])
    assert any("grid of 1 min" in note for note in table.notes)


def test_a_value_is_held_for_a_bounded_time_and_not_over_a_gap_or_a_bad_reading(read):
    minutes = np.array([*range(300), *range(600, 700)])
    readings = [
        (
            60 * minute + 15 * tag + RNG.uniform(0, 3),
            "abc"[tag],
            "Bad" if (minute, tag) == (50, 0) else minute,
        )
        for minute in minutes
        for tag in range(3)
        if tag < 2 or minute < 100
    ]
    text = "".join(f"{pd.Timestamp(t, unit='s')},{tag},{value}\n" for t, tag, value in readings)
    table = read("time,tag,value\n" + text, timed=True)
    assert_array_equal(table.values[:, 0], np.where(minutes == 50, np.nan, minutes))
    assert_array_equal(table.values[:, 1], minutes)
    assert table.values[102, 2] == 99 and np.isnan(table.values[110:, 2]).all()
    assert np.flatnonzero(table.gaps).tolist() == [300]


def test_durations():
    assert list(map(duration, ["90s", "1h30min", "7d", "1.5 hours", "500ms"])) == [
        90,
        5400,
        604800,
        5400,
        0.5,
    ]
    for text in ("", "5", "0s", "-1h", "1 fortnight"):
        with pytest.raises(ValueError, match="not a duration"):
            duration(text)


def test_conditions(read):
    text = "Motor current,State,b\n0.2,RUN,1\n0.7,run,2\n,RUN,3\n0.9,STOP,4\n"
    assert_array_equal(read(text, running="motor current > 0.5").running, [0, 1, np.nan, 1])
    table = read(text, running="Motor current>0.5 and State==RUN or b=1", columns=["b"])
    assert_array_equal(table.running, [1, 1, np.nan, 0])
    assert table.values.tolist() == [[1], [2], [3], [4]]
    for code in ("__import__('os').system('x')", "a>b", "a>1; x()", "1<a<2", ""):
        with pytest.raises(ValueError, match="not a condition"):
            condition(code)


def test_dates_of_several_lengths(read):
    times = pd.date_range("2025-09-25", periods=900, freq="h")
    text = "".join(f"{t.year}/{t.month}/{t.day} {t.hour}:00;{n}.5\n" for n, t in enumerate(times))
    assert_array_equal(read(text, timed=True).instants, seconds(times))
