"""A wrong clock never makes the reader skip a feed."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from streampca.plant import Fleet
from streampca.streams.tables import Bookmark, LastRow, clocks, with_landmarks

START, YEAR = 1_600_000_080, 365 * 1440  # in seconds, and in minutes
EVERY_WAY = pytest.mark.parametrize("how", ["file", "pipe", "slow pipe"])


def spelt(minute):
    return str(pd.Timestamp(START + 60 * minute, unit="s"))


def wide(minutes, first=0):
    """Column `a` tells each row's place."""
    rows = (f"{spelt(m)},{n}.5,{n % 7}.25\n" for n, m in enumerate(minutes, first))
    return "time,a,b\n" + "".join(rows)


def long(minutes, skews=(0, 0, 0)):
    return "".join(
        json.dumps({"time": spelt(m + skew), "tag": f"T{tag}", "value": n + 0.5}) + "\n"
        for n, m in enumerate(minutes)
        for tag, skew in enumerate(skews)
    )


def places(table, column=0):
    values = table.values[:, column]
    return (values[~np.isnan(values)] - 0.5).tolist()


def bookmark(table, gaps=()):
    last = LastRow(table.times[-1], table.instants[-1], 0.0, table.values[-1])
    spans = [(START + 60 * a, START + 60 * b) for a, b in gaps]
    landmarks = with_landmarks(np.empty((0, 2)), table.instants, table.values)
    return Bookmark(table.timing, {}, {"": last}, {"": spans}, {"": landmarks})


@EVERY_WAY
@pytest.mark.parametrize("shape", [wide, long])
@pytest.mark.parametrize("stray", [10 * YEAR, 1440, -50 * YEAR])
def test_a_few_stray_times_are_set_aside(read, how, shape, stray):
    table = read(shape([*range(30), 30 + stray, 31 + stray, *range(32, 45)]), how, timed=True)
    assert places(table) == [*range(30), *range(32, 45)]
    assert (table.live, table.gaps.any()) == (how != "file", False)
    assert len(table.warnings) == 1


@EVERY_WAY
@pytest.mark.parametrize("shape", [wide, long])
def test_a_clock_that_is_set_back_is_followed(read, how, shape):
    table = read(shape([*range(40), *range(10, 25)]), how, timed=True)
    assert places(table) == list(range(55))
    assert table.jumps[table.gaps].tolist() == [-29 * 60]
    assert "Times that the clock was set back: 1" in table.notes


@pytest.mark.parametrize("how", ["file", "slow pipe"])
def test_a_clock_that_is_set_back_is_followed_on_a_grid(read, how):
    table = read(wide([*range(60), *range(20, 50)]), how, every="2min")
    means = pd.Series(np.arange(90)).groupby(np.arange(90) // 2).mean()
    assert places(table) == means.tolist()
    assert np.count_nonzero(table.jumps) == 1


@EVERY_WAY
def test_a_clock_that_leaps_and_stays_is_followed_there_and_back(read, how):
    table = read(wide([*range(30), *range(YEAR, YEAR + 8), *range(38, 50)]), how, timed=True)
    assert sorted(places(table)) == list(range(50))


def test_a_late_row_and_a_replay_are_no_new_clock(read):
    header, *lines = wide(range(40)).splitlines(keepends=True)
    feed = [*lines[:30], f"{spelt(12)},0.1,0.1\n", *lines[10:30], *lines[30:]]
    table = read(header + "".join(feed), "slow pipe", timed=True)
    assert places(table) == list(range(40))
    assert sorted(table.notes) == ["Rows skipped as repeats: 20", "Rows skipped as too late: 1"]


@EVERY_WAY
@pytest.mark.parametrize("skews", [(5, 0, 0), (0, 0, 9), (5, 5, 0), (0, -3, 0)])
def test_one_tags_clock_costs_no_tag_a_reading(read, how, skews):
    table = read(long(range(40), skews), how, expected=["T0", "T1", "T2"])
    assert [places(table, tag) for tag in range(3)] == [list(range(40))] * 3
    assert (table.live, table.gaps.any()) == (how != "file", False)


@pytest.mark.parametrize("how", ["pipe", "slow pipe"])
def test_a_fast_clock_among_many_is_no_jump(read, how):
    table = read(long(range(50), (30, 0, 0, 0, 0, 0)), how, timed=True)
    assert [places(table, tag) for tag in range(6)] == [list(range(50))] * 6
    assert table.live and not table.jumps.any()


def test_a_tag_whose_clock_turns_fast_costs_the_others_nothing(read):
    table = read(long(range(30)) + long(range(30, 60), (600, 0, 0)), "slow pipe", timed=True)
    assert places(table, 1) == places(table, 2) == [*range(30)] * 2


@EVERY_WAY
@pytest.mark.parametrize("n_new", [1, 30])
@pytest.mark.parametrize(("stray", "is_known"), [(90 * YEAR, False), (YEAR, True), (300, True)])
def test_a_state_that_ends_at_a_stray_time_recovers(read, how, n_new, stray, is_known):
    earlier = read(wide([*range(30), *range(stray, stray + 6)]), "pipe", timed=True)
    after = bookmark(earlier, [(29, stray)] * is_known)
    assert places(read(wide(range(40, 40 + n_new)), how, after=after)) == list(range(n_new))
    if is_known:
        assert places(read(wide(range(40)), how, after=after)) == list(range(30, 40))


def test_a_clock_that_starts_again_years_earlier_is_no_history(read):
    after = bookmark(read(wide(range(30)), timed=True), [(-np.inf, -YEAR)])
    reset = range(-20 * YEAR, -20 * YEAR + 9)
    assert places(read(wide(reset), after=after)) == list(range(9))
    assert places(read(wide([*reset, *range(35)], -9), after=after)) == list(range(30, 35))


def test_a_resumed_feed_follows_a_clock_that_is_set_back_behind_the_state(read):
    after = bookmark(read(wide(range(30)), timed=True))
    table = read(wide([*range(25, 40), *range(10, 20)], 25), "slow pipe", after=after)
    assert places(table) == list(range(30, 50))


def test_a_long_step_averages_all_its_readings(read):
    assert places(read(wide(range(6000)), "pipe", every="10000d")) == [2999.5]


def test_a_feed_that_keeps_pace_behind_the_state_is_followed(read, monkeypatch):
    after = bookmark(read(wide(range(400)), timed=True))
    after.landmarks.clear()  # as in a state of an older version
    text = wide(range(100, 130))
    assert places(read(text, "slow pipe", after=after)) == []
    clock = iter(range(0, 10**6, 60))
    slow = SimpleNamespace(monotonic=lambda: next(clock), time=clocks.time.time)
    monkeypatch.setattr(clocks, "time", slow)
    assert places(read(text, "slow pipe", after=after)) == list(range(30))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (lambda n: f"{spelt(30 + n)},1.5\n", "it has 2 of 3 cells"),
        (lambda n: f"{spelt(29)},29.5,1.25\n", "rows skipped as repeats"),
        (lambda n: f"{spelt(-n)},0.5,0.5\n", "rows skipped as too late"),
    ],
)
@pytest.mark.parametrize("how", ["pipe", "slow pipe"])
def test_a_spell_of_mostly_skipped_rows_is_reported(read, line, reason, how):
    later = wide(range(70, 110)).partition("\n")[2]
    text = wide(range(30)) + "".join(map(line, range(30))) + later
    start, end = read(text, how, timed=True).skipping
    assert (start.is_open, start.reason, start.line, end.is_open) == (True, reason, 52, False)


def test_scattered_broken_lines_are_no_spell(read):
    lines = wide(range(200)).splitlines(keepends=True)
    lines[5::4] = ["1,2\n"] * len(lines[5::4])
    table = read("".join(lines), "pipe", timed=True)
    assert not table.skipping
    assert_array_equal(table.gaps, False)


def test_a_fast_tag_at_the_end_of_a_run_costs_the_next_run_nothing(tmp_path):
    fleet = Fleet()
    for minutes, n_new in ((range(30), 35), (range(30), 0), (range(30, 60), 35)):
        (path := tmp_path / "feed.jsonl").write_text(long(minutes, (5, 0, 0)))
        n_before = fleet.n_rows
        list(fleet.watch(path))
        assert fleet.n_rows - n_before == n_new


NOISE = np.random.default_rng(0).normal([120, 4], [2, 0.05], (2000, 2)).round(3)


def export(minutes, first, digits=3):
    times = pd.Index(map(spelt, minutes), name="time")
    return pd.DataFrame(NOISE[first:][: len(times)].round(digits), times, ["a", "b"]).to_csv()


@EVERY_WAY
@pytest.mark.parametrize(("start", "n_rows"), [(600, 30), (600.3, 30), (880, 60), (-500, 30)])
def test_a_clock_that_is_set_back_between_two_reads_is_followed(read, how, start, n_rows):
    after = bookmark(read(export(range(900), 0), timed=True), [(-np.inf, 0)])
    table = read(export(start + np.arange(n_rows), 900), how, after=after)
    assert_array_equal(table.values, NOISE[900:][:n_rows])
    assert table.jumps[table.gaps].tolist() == [pytest.approx(60 * (start - 899))]


@pytest.mark.parametrize("how", ["file", "slow pipe"])
@pytest.mark.parametrize(("start", "end"), [(0, 100), (300, 340), (860, 900), (860, 910)])
def test_rows_that_come_again_are_skipped_though_rounded_otherwise(read, how, start, end):
    after = bookmark(read(export(range(900), 0), timed=True), [(-np.inf, 0)])
    table = read(export(range(start, end), start, digits=2), how, after=after)
    assert_array_equal(table.values, NOISE[900:end].round(2))
    assert [spell.is_open for spell in table.skipping] == [True, False] * (end <= 900)


def test_rows_that_are_skipped_unrecognised_leave_an_open_spell(read):
    after = bookmark(read(export(range(900), 0), timed=True))
    table = read(export([97, 98], 900), after=after)
    assert (len(table.values), [spell.is_open for spell in table.skipping]) == (0, [True])


def test_after_a_set_back_no_file_is_taken_twice(tmp_path):
    before, after = export(range(300), 0), export(range(100, 150), 300)
    later = export(range(150, 170), 350)
    log = before + after.partition("\n")[2] + export(range(150, 180), 350).partition("\n")[2]
    fleet = Fleet()
    for text, n_new in (
        (before, 300),
        (after, 50),
        (before, 0),
        (after, 0),
        (later, 20),
        (log, 10),
    ):
        (path := tmp_path / "export.csv").write_text(text)
        n_before = fleet.n_rows
        list(fleet.watch(path))
        assert fleet.n_rows - n_before == n_new


def test_constant_first_sensors_hide_no_set_back(read):
    rows = (f"{spelt(m)},{'1.5,' * 20}{n}.5\n" for n, m in enumerate([*range(40), *range(10, 25)]))
    assert places(read("".join(rows), "pipe", timed=True), -1) == list(range(55))
