"""Saved states that only RobustPCA has."""

from pathlib import Path

import numpy as np
import pytest

import streampca as sp
from tests.windowed.released import assert_opens_whole

FOLDER = Path(__file__).parent / "format-1"


@pytest.mark.parametrize("name", ["weighted-and-stale", "widened-and-expired", "one-row"])
def test_a_released_file_opens_whole(name):
    assert_opens_whole(FOLDER / f"{name}.npz")


@pytest.mark.parametrize(
    "change",
    [
        lambda items, n: (-items, n),
        lambda items, n: (items * np.nan, n),
        lambda items, n: (items[:, 1:], n),
        lambda items, n: (items[1:], len(items) - 1),
    ],
)
def test_weights_that_do_not_fit_the_window_are_refused(change):
    record = sp.load(FOLDER / "weighted-and-stale.npz").to_record()
    weights = record["state"]["cell_weights"]
    weights["items"], weights["n_added"] = change(weights["items"], weights["n_added"])
    with pytest.raises(ValueError, match="cell_weights"):
        sp.RobustPCA.from_record(record)
