"""Saved states that only GPCA has."""

from pathlib import Path

import pytest

import streampca as sp
from tests.windowed.released import assert_opens_whole

FOLDER = Path(__file__).parent / "format-1"


@pytest.mark.parametrize("name", ["one-departed-and-stale", "points", "no-structure"])
def test_a_released_file_opens_whole(name):
    assert_opens_whole(FOLDER / f"{name}.npz")


def test_a_label_that_is_used_twice_is_refused():
    record = sp.load(FOLDER / "one-departed-and-stale.npz").to_record()
    union = record["state"]["solution"]
    union["departed"][0]["label"] = union["present"][0]["label"]
    with pytest.raises(ValueError, match=r"departed\[0\].label"):
        sp.GPCA.from_record(record)
