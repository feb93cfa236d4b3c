import re

import pytest

from streampca.plant import Event, Fleet, wording
from tests.plant.tables import healthy, watched


@pytest.mark.parametrize(
    ("size", "expected", "words"),
    [
        (-12.41, 120.04, "12.4 below its expected 120"),
        (0.05, 120.034, "0.05 above its expected 120.03"),
        (7.72e7, 1250.0, "77,200,000 above its expected 1,250"),
        (0.00002, 0.0, "0.00002 above its expected 0"),
        (3.0, float("nan"), "3 above its expected value"),
    ],
)
def test_a_deviation_is_in_the_sensors_own_terms(size, expected, words):
    event = Event(
        "alarm", 0, sensors=("FI102",), shares=(1.0,), deviations=(size,), expected=(expected,)
    )
    assert wording.finding(Fleet(), event) == f"FI102 is {words}"


def test_a_sentence_has_the_unit_the_length_and_the_outcome():
    frame = healthy().rename(columns={"flow": "flow (l/s)"})
    frame.loc[600:659, "flow (l/s)"] -= 12
    fleet = watched(frame)
    alarm = next(event for event in fleet.events() if event.kind == "alarm")
    form = r"flow \(l/s\) was ([\d.]+) l/s below its expected \S+ for 1(\.\d)? h, and then it .*"
    assert float(re.fullmatch(form, wording.sentence(fleet, alarm))[1]) == pytest.approx(12, abs=1)
