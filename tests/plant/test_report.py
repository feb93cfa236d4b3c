import re

import numpy as np

from streampca.plant import report_page
from tests.plant.tables import at, healthy, pumps, watched


def words(page):
    return " ".join(re.sub(r"<[^>]+>", "", page.partition("<body>")[2]).split())


def test_the_report_opens_with_the_worst_open_fault():
    small, large, over = healthy(), healthy(seed=1), healthy(seed=2)
    small.loc[900:, "heat"] += 5
    large.loc[900:, "flow"] -= 20
    over.loc[600:700, "flow"] += 50
    text = words(report_page(watched(pumps(a=over, b=small, c=large))))
    first, second = re.match(
        rf"Monitor report 2 things need attention now c: flow is (\S+) below its expected \S+, "
        rf"since {at(900)} \(1.7 h\).*? b: heat is (\S+) above",
        text,
    ).groups()
    assert abs(float(first) - 20) < 1 and abs(float(second) - 5) < 1


def test_a_quiet_plant_and_a_blind_one_say_different_things():
    assert "Nothing needs attention now" in report_page(watched(healthy()))
    assert "Nothing is being scored yet" in report_page(watched(healthy(100)))


def test_events_are_ranked_by_size_and_length_and_repeats_are_grouped():
    frame = healthy(3000)
    for start in (700, 1200, 1700):
        frame.loc[start : start + 5, "heat"] += 8
    frame.loc[2200:2300, "flow"] -= 8
    text = words(report_page(watched(frame)).partition("<h3>Events")[2].join(["<body>", ""]))
    assert text.index("flow was") < text.index("heat was")
    assert "2 more like it: alarm, heat high" in text


def test_a_slow_fault_is_drawn_against_its_expected_value_over_the_whole_period():
    frame = healthy(6000)
    frame["heat"] += np.clip(np.linspace(-3, 6, 6000), 0, None)
    fleet = watched(frame, adapt=False)
    stretches = fleet.assets[None].journal.overview.stretches
    actual, expected = (each[:, 2] for each in stretches.means())
    added = np.clip(-3 + 9 * stretches.first_rows / 6000, 0, None)
    assert np.nanmean(np.abs(actual - expected - added)) < 0.3
    assert 'aria-label="heat, actual and expected"' in report_page(fleet)


def test_only_a_live_report_refreshes_itself():
    fleet = watched(healthy(50))
    assert ['"refresh"' in report_page(fleet, is_live=live) for live in (False, True)] == [
        False,
        True,
    ]
